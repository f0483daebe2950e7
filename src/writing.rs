//! Text as it is compared, whatever its script.

use caseless::Caseless;
use rust_stemmers::{Algorithm, Stemmer};
use unicode_normalization::UnicodeNormalization;

/// The case endings of Russian nouns.
const NOUN_ENDINGS: [&str; 25] = [
    "а", "я", "ы", "и", "у", "ю", "е", "о", "ь", "й", "ом", "ем", "ой", "ей", "ою", "ею", "ью",
    "ам", "ям", "ах", "ях", "ов", "ев", "ами", "ями",
];
/// Too many unrelated words share anything shorter.
const MIN_STEM_LETTERS: usize = 3;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Script {
    /// Its words stand between spaces.
    Spaced,
    Han,
    Hiragana,
    Katakana,
    /// Hangul, whose particles join the word, and the scripts of South-East Asia.
    Other,
}

/// `None` for what is no part of a word.
pub(crate) fn script(c: char) -> Option<Script> {
    match c {
        '\u{3005}'
        | '\u{3400}'..='\u{9fff}'
        | '\u{f900}'..='\u{faff}'
        | '\u{20000}'..='\u{3ffff}' => Some(Script::Han),
        '\u{3041}'..='\u{309f}' => Some(Script::Hiragana),
        '\u{30a1}'..='\u{30fa}' | '\u{30fc}' => Some(Script::Katakana),
        '\u{e00}'..='\u{eff}'
        | '\u{1000}'..='\u{109f}'
        | '\u{1780}'..='\u{17ff}'
        | '\u{ac00}'..='\u{d7af}' => Some(Script::Other),
        _ => (c.is_alphanumeric() || unicode_normalization::char::is_combining_mark(c))
            .then_some(Script::Spaced),
    }
}

fn is_invisible(c: char) -> bool {
    matches!(
        c,
        '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{20e3}' | '\u{fe00}'..='\u{fe0f}' | '\u{feff}'
    )
}

/// Whether a reader would see nothing of `text`.
pub(crate) fn is_blank(text: &str) -> bool {
    text.chars().all(|c| c.is_whitespace() || is_invisible(c))
}

/// In one case (`ß` is `ss`) and of one width, without accents and invisible characters. The breve
/// of `й` makes another letter.
pub(crate) fn fold(text: &str) -> String {
    let mut base = ' ';
    let is_kept = |c: &char| match c {
        '\u{306}' => base == 'и',
        '\u{300}'..='\u{36f}' => false,
        _ if is_invisible(*c) => false,
        _ => {
            base = *c;
            true
        }
    };
    text.nfkd()
        .default_case_fold()
        .filter(is_kept)
        .nfc()
        .collect()
}

/// Whether a folded word is stemmed as Russian. Any other is stemmed as English.
pub(crate) fn is_russian(word: &str) -> bool {
    word.starts_with(|c| ('а'..='я').contains(&c))
}

/// What a folded word may be a form of. Two words are forms of one if they have any of these in
/// common.
pub(crate) fn stems(word: &str) -> Vec<String> {
    if !is_russian(word) {
        return vec![Stemmer::create(Algorithm::English).stem(word).into_owned()];
    }
    // Snowball takes the end of some nouns for that of a verb: it cuts `ресторан` to `рестора`, and
    // `ресторане` to `ресторан`. So each way to read the word as a noun counts too.
    let mut stems = vec![Stemmer::create(Algorithm::Russian).stem(word).into_owned()];
    let mut noun_stems: Vec<_> = NOUN_ENDINGS
        .iter()
        .filter_map(|ending| word.strip_suffix(ending))
        .map(String::from)
        .collect();
    if !word.ends_with(|c| "аяыиуюеоэьй".contains(c)) {
        noun_stems.push(word.to_owned());
        noun_stems.extend(without_fleeting_vowel(word));
    }
    for stem in noun_stems {
        if stem.chars().count() >= MIN_STEM_LETTERS && !stems.contains(&stem) {
            stems.push(stem);
        }
    }
    stems
}

/// `подарок` is `подарк` before an ending, and `отец` is `отц`.
fn without_fleeting_vowel(word: &str) -> Option<String> {
    let endings = [("ок", "к"), ("ек", "к"), ("ец", "ц")];
    endings
        .into_iter()
        .find_map(|(full, short)| Some(format!("{}{short}", word.strip_suffix(full)?)))
}
