//! Splits text into the terms that a keyword search matches.
//!
//! Words are stemmed as Russian or English. Scripts without spaces are indexed by pairs of
//! characters, which needs no dictionary. Stored terms come from here, so a change to those of a
//! text needs a migration that indexes anew.

use std::collections::{BTreeSet, HashSet};

use serde_json::Value;

use crate::writing::{Script, fold, script, stems};

/// The field of a note that holds encrypted values, which mean nothing to a search.
pub(crate) const SEALED_FIELD: &str = "$sealed";
const MAX_QUERY_BYTES: usize = 4096;
const MAX_QUERY_TERMS: usize = 128;
const MAX_TERM_BYTES: usize = 64;

/// What a question is made of, and nearly every note has.
const STOP_WORDS: &str = "\
     a about an and any are as at be by can did do does for from had has have how i in is it me \
     my of on or our s that the their there they this to was we were what when where which who \
     why will with you your а бы был была были в вы где да для до же за и из или к как какая \
     какие какой когда кто ли мне мои мой моя мы на не но о об он она они от по про с у что это я";
const STOP_CHARACTERS: &str = "的了是在和与吗呢吧我你他她它们这那哪什么个有";
/// Japanese endings, pronouns and question words. One that contains another comes before it.
const STOP_HIRAGANA: &str = "について ください ありますか あります でしょう ています ていた \
                             ている ました ません でした ですか ますか です ます ある する した \
                             して から まで どこ どれ どの どんな なに なん いつ だれ これ それ \
                             あれ この その あの わたし";

/// What a search sees of an item.
pub(crate) fn text_of(key: &str, value: &Value) -> String {
    let mut text = key.replace(['-', '_'], " ");
    let mut rest = vec![value];
    while let Some(value) = rest.pop() {
        match value {
            Value::String(string) => text.extend(["\n", string]),
            Value::Number(number) => text += &format!("\n{number}"),
            Value::Array(items) => rest.extend(items.iter().rev()),
            Value::Object(fields) => {
                rest.extend(
                    fields
                        .iter()
                        .rev()
                        .filter(|(name, _)| *name != SEALED_FIELD)
                        .map(|(_, value)| value),
                );
            }
            Value::Null | Value::Bool(_) => {}
        }
    }
    text
}

/// The terms of a stored item, for a migration. A damaged value has none, so that it cannot keep
/// the store from opening.
#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub(super) fn stored_terms(key: &str, json: &[u8]) -> Vec<String> {
    let value = serde_json::from_slice(json).unwrap_or_default();
    of_text(&text_of(key, &value))
}

pub(crate) fn of_text(text: &str) -> Vec<String> {
    let mut terms = Vec::new();
    for (script, run) in runs(&fold(text)) {
        match script {
            Script::Spaced => terms.extend(word_terms(run)),
            // One character can be a word.
            Script::Han => terms.extend(
                run.chars()
                    .map(String::from)
                    .chain(pairs(run).filter(|pair| pair.chars().count() == 2)),
            ),
            _ => terms.extend(pairs(run)),
        }
    }
    terms
}

/// The terms that tell one note from another, or all if the query has no such.
pub(crate) fn of_query(query: &str) -> Vec<String> {
    let query = &query[..query.floor_char_boundary(MAX_QUERY_BYTES)];
    let mut telling = Vec::new();
    for (script, run) in runs(&fold(query)) {
        match script {
            Script::Spaced if STOP_WORDS.split(' ').any(|word| word == run) => {}
            Script::Spaced => telling.extend(word_terms(run)),
            Script::Han => {
                telling.extend(run.split(|c| STOP_CHARACTERS.contains(c)).flat_map(pairs))
            }
            Script::Hiragana => telling.extend(hiragana_terms(run)),
            Script::Katakana | Script::Other => telling.extend(pairs(run)),
        }
    }
    let terms = if telling.is_empty() {
        of_text(query)
    } else {
        telling
    };
    let mut seen = HashSet::new();
    terms
        .into_iter()
        .filter(|term| seen.insert(term.clone()))
        .take(MAX_QUERY_TERMS)
        .collect()
}

/// The characters of the Han pairs among `terms`, but for those of a pair that one of `texts` has.
pub(crate) fn lone_characters(
    terms: &[String],
    texts: impl Iterator<Item = String>,
) -> Vec<String> {
    let is_han_pair = |term: &&String| term.chars().map(script).eq([Some(Script::Han); 2]);
    let pairs: Vec<_> = terms.iter().filter(is_han_pair).collect();
    if pairs.is_empty() {
        return Vec::new();
    }
    let mut characters: BTreeSet<_> = pairs.iter().flat_map(|pair| pair.chars()).collect();
    for text in texts {
        let text = fold(&text);
        for pair in pairs.iter().filter(|pair| text.contains(pair.as_str())) {
            characters.retain(|&c| !pair.contains(c));
        }
    }
    characters
        .into_iter()
        .map(String::from)
        .filter(|character| !terms.contains(character))
        .collect()
}

/// Hiragana spells both words and grammar. A single character that is left over is a particle.
fn hiragana_terms(run: &str) -> Vec<String> {
    let mut words = run.to_owned();
    for stop in STOP_HIRAGANA.split(' ') {
        words = words.replace(stop, " ");
    }
    words
        .split(' ')
        .filter(|word| word.chars().count() > 1)
        .flat_map(pairs)
        .collect()
}

fn word_terms(word: &str) -> Vec<String> {
    stems(&word[..word.floor_char_boundary(MAX_TERM_BYTES)])
}

/// Each stretch of one script.
fn runs(mut text: &str) -> impl Iterator<Item = (Script, &str)> {
    std::iter::from_fn(move || {
        let (start, kind) = text
            .char_indices()
            .find_map(|(at, c)| Some((at, script(c)?)))?;
        let tail = &text[start..];
        let length = tail.find(|c| script(c) != Some(kind)).unwrap_or(tail.len());
        text = &tail[length..];
        Some((kind, &tail[..length]))
    })
}

/// Each character with the next, or the one that there is.
fn pairs(run: &str) -> impl Iterator<Item = String> {
    let single = run
        .chars()
        .nth(1)
        .is_none()
        .then(|| run.to_owned())
        .filter(|run| !run.is_empty());
    run.chars()
        .zip(run.chars().skip(1))
        .map(|(first, second)| String::from_iter([first, second]))
        .chain(single)
}
