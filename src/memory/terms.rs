//! Splits text into the terms that a keyword search matches.
//!
//! Words are stemmed as Russian or English. Scripts without spaces are indexed by pairs of characters, which needs no
//! dictionary. Stored terms come from here, so a change must keep old ones findable.

use std::collections::HashSet;

use rust_stemmers::{Algorithm, Stemmer};

use crate::script::{Script, fold, script};

const MAX_QUERY_TERMS: usize = 64;
const MAX_TERM_BYTES: usize = 64;

/// What a question is made of, and nearly every note has.
const STOP_WORDS: &str = "a about an and any are as at be by can did do does for from had has have how i in is it me my \
    of on or our s that the their there they this to was we were what when where which who why will with you your \
    а бы был была были в вы где да для до же за и из или к как какая какие какой когда кто ли мне мои мой моя мы на не но о \
    об он она они от по про с у что это я";
const STOP_CHARACTERS: &str = "的了是在和与吗呢吧我你他她它们这那哪什么个有";

pub(super) fn of_text(text: &str) -> Vec<String> {
    let mut terms = Vec::new();
    for (script, run) in runs(&fold(text)) {
        match script {
            Script::Spaced => terms.push(stem(run)),
            // One character can be a word.
            Script::Han => {
                terms.extend(run.chars().map(String::from).chain(pairs(run).filter(|pair| pair.chars().count() == 2)))
            }
            _ => terms.extend(pairs(run)),
        }
    }
    terms
}

/// The terms that tell one note from another, or all if the query has no such.
pub(super) fn of_query(query: &str) -> Vec<String> {
    let (mut telling, query) = (Vec::new(), &query[..query.floor_char_boundary(MAX_QUERY_TERMS * MAX_TERM_BYTES)]);
    for (script, run) in runs(&fold(query)) {
        match script {
            Script::Spaced if STOP_WORDS.split(' ').any(|word| word == run) => {}
            Script::Spaced => telling.push(stem(run)),
            Script::Han => telling.extend(run.split(|c| STOP_CHARACTERS.contains(c)).flat_map(pairs)),
            // Beside other scripts it is mostly particles and endings.
            Script::Hiragana => {}
            Script::Katakana | Script::Other => telling.extend(pairs(run)),
        }
    }
    let (terms, mut seen) = (if telling.is_empty() { of_text(query) } else { telling }, HashSet::new());
    terms.into_iter().filter(|term| seen.insert(term.clone())).take(MAX_QUERY_TERMS).collect()
}

/// Each stretch of one script.
fn runs(mut text: &str) -> impl Iterator<Item = (Script, &str)> {
    std::iter::from_fn(move || {
        let (start, kind) = text.char_indices().find_map(|(at, c)| Some((at, script(c)?)))?;
        let (run, rest) = (&text[start..], text[start..].find(|c| script(c) != Some(kind)));
        text = &run[rest.unwrap_or(run.len())..];
        Some((kind, &run[..rest.unwrap_or(run.len())]))
    })
}

/// Each character with the next, or the one that there is.
fn pairs(run: &str) -> impl Iterator<Item = String> {
    let single = run.chars().nth(1).is_none().then(|| run.to_owned()).filter(|run| !run.is_empty());
    run.chars().zip(run.chars().skip(1)).map(|(first, second)| String::from_iter([first, second])).chain(single)
}

fn stem(word: &str) -> String {
    let word = &word[..word.floor_char_boundary(MAX_TERM_BYTES)];
    let is_cyrillic = word.starts_with(|c| ('а'..='я').contains(&c));
    Stemmer::create(if is_cyrillic { Algorithm::Russian } else { Algorithm::English }).stem(word).into_owned()
}
