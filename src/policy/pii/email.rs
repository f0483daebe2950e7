//! Finds e-mail addresses in any script, by reading outwards from each `@`.
//!
//! Chinese and Japanese have no spaces, and people leave out the one after a full stop. So an
//! address also ends where the script changes or a sentence begins.

use std::ops::Range;
use std::sync::LazyLock;

use super::pattern::CharSet;

static LETTERS: LazyLock<CharSet> = LazyLock::new(|| CharSet::of(r"[\p{L}\p{M}]"));
/// With the accents that can be put on a Latin letter.
static LATIN: LazyLock<CharSet> = LazyLock::new(|| CharSet::of(r"[\p{Latin}\x{300}-\x{36f}]"));
static UNSPACED: LazyLock<CharSet> = LazyLock::new(|| {
    CharSet::of(
        r"[\p{Han}\p{Hiragana}\p{Katakana}ーｰ\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]",
    )
});

/// The last characters of the Chinese words that lead up to an address: "to", "is", "contact",
/// "mailbox", "address".
const LEAD_INS: &str = "给給到至是为為系繫絡箱址";

/// Top-level domains that could be taken for the first word of a sentence.
const TOP_LEVEL: &[&str] = &[
    "com",
    "org",
    "net",
    "edu",
    "gov",
    "рф",
    "рус",
    "укр",
    "бел",
    "срб",
    "қаз",
    "мкд",
    "мон",
    "бг",
    "ею",
    "ком",
    "орг",
    "сайт",
    "онлайн",
    "москва",
    "дети",
    "ελ",
    "中国",
    "中國",
    "香港",
    "台湾",
    "台灣",
    "公司",
    "网络",
    "网址",
    "コム",
    "みんな",
    "한국",
    "ไทย",
];

/// A domain has at most 253 characters.
const MAX_DOMAIN_BYTES: usize = 253 * 4;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Script {
    Latin,
    /// One that puts no space between a word and an address.
    Unspaced,
    Other,
}

/// `None` if `c` is no letter.
fn script(c: char) -> Option<Script> {
    match c {
        _ if c.is_ascii() => c.is_ascii_alphabetic().then_some(Script::Latin),
        _ if !LETTERS.contains(c) => None,
        _ if LATIN.contains(c) => Some(Script::Latin),
        _ if UNSPACED.contains(c) => Some(Script::Unspaced),
        _ => Some(Script::Other),
    }
}

fn first_script(text: &str) -> Option<Script> {
    text.chars().find_map(script)
}

fn is_in_label(c: char) -> bool {
    c == '-' || c.is_ascii_digit() || script(c).is_some()
}

fn is_in_name(c: char) -> bool {
    is_in_label(c) || "._%+'".contains(c)
}

pub(super) fn may_hold(c: char) -> bool {
    c == '@' || is_in_name(c)
}

pub(super) fn find(text: &str) -> Vec<Range<usize>> {
    let mut finds: Vec<Range<usize>> = Vec::new();
    for (at, _) in text.match_indices('@') {
        let previous_end = finds.last().map_or(0, |previous| previous.end);
        let name = name(&text[previous_end..at]);
        if !name.is_empty()
            && let Some(length) = domain_length(&text[at + 1..])
        {
            finds.push(at - name.len()..at + 1 + length);
        }
    }
    finds
}

/// The end of `before` that belongs to an address.
fn name(before: &str) -> &str {
    let is_unspaced = |c: char| script(c) == Some(Script::Unspaced);
    let is_hiragana = |c: char| ('ぁ'..='ゖ').contains(&c);
    let start = if before.ends_with(is_unspaced) {
        // A Japanese name in other characters begins after a particle, which is in hiragana.
        let has_hiragana = before.ends_with(is_hiragana);
        let mut characters = before.char_indices().rev().enumerate();
        let outside = characters.find(|&(taken, (_, c))| {
            let leads_in = taken >= 2 && LEAD_INS.contains(c) || is_hiragana(c) && !has_hiragana;
            leads_in || !(is_unspaced(c) || "._-".contains(c))
        });
        outside.map_or(0, |(_, (at, c))| at + c.len_utf8())
    } else {
        before
            .trim_end_matches(|c| is_in_name(c) && !is_unspaced(c))
            .len()
    };
    before[start..].trim_start_matches(['.', '%', '+', '\'', '-'])
}

/// How many bytes of `after` are a domain, if it begins with one.
fn domain_length(after: &str) -> Option<usize> {
    let window = &after[..after.floor_char_boundary(MAX_DOMAIN_BYTES)];
    let run = window.split(|c| c != '.' && !is_in_label(c)).next()?;
    let mut labels = run.split('.').take_while(|label| !label.is_empty());
    let first = labels.next()?;
    let mut second = None;
    let mut start = first.len() + 1;
    let mut length = None;
    for label in labels {
        let second = *second.get_or_insert(label);
        let word = first_word(label);
        let is_top_level = match first_script(word) {
            _ if word.chars().count() < 2 => false,
            _ if TOP_LEVEL.contains(&word.to_lowercase().as_str()) => true,
            _ if length.is_some() => !begins_sentence(word, second),
            // Otherwise it is more likely a mention of a user, and then a sentence.
            Some(Script::Unspaced) => first_script(first) == Some(Script::Unspaced),
            _ => true,
        };
        if is_top_level {
            length = Some(start + word.len());
            if first_script(&label[word.len()..])
                .is_some_and(|next| Some(next) != first_script(word))
            {
                break;
            }
        }
        start += label.len() + 1;
    }
    length
}

/// The start of `label` that could be a top-level domain.
fn first_word(label: &str) -> &str {
    if label.starts_with("xn--") {
        return label
            .split(|c: char| !c.is_ascii())
            .next()
            .unwrap_or_default();
    }
    let own_script = label.chars().next().and_then(script);
    if own_script == Some(Script::Unspaced)
        && let Some(known) = TOP_LEVEL.iter().find(|known| label.starts_with(**known))
    {
        return known;
    }
    // A look-alike from another script among the first three letters, as a Cyrillic o in `com`,
    // does not end the word.
    let mut characters = label.char_indices().enumerate();
    let end = characters.find(|&(taken, (_, c))| match script(c) {
        None => true,
        Some(Script::Unspaced) => own_script != Some(Script::Unspaced),
        spaced => taken >= 3 && spaced != own_script,
    });
    let word = end.map_or(label, |(_, (at, _))| &label[..at]);
    let in_own_script = word.trim_end_matches(|c| script(c) != own_script);
    if in_own_script.chars().count() >= 2 {
        in_own_script
    } else {
        word
    }
}

/// Whether `word` is written unlike the domain that it follows, whose second label is `second`.
fn begins_sentence(word: &str, second: &str) -> bool {
    let is_capitalized =
        word.starts_with(char::is_uppercase) && !second.contains(char::is_uppercase);
    let word_script = first_script(word);
    is_capitalized || word_script != Some(Script::Latin) && word_script != first_script(second)
}
