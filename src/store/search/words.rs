//! Matches a search's text against titles.
//!
//! A word matches by its stems. Text in a script without spaces matches as a substring, and is
//! indexed by each character and each pair. Stores keep the terms, so a change to those of a title
//! needs a migration that indexes anew.

use std::collections::{BTreeSet, HashSet};

use crate::writing::{Script, fold, is_blank, script, stems};

/// Several times the longest title.
const MAX_QUERY_BYTES: usize = 4096;

/// The words of a search, all of which a title must have.
pub(in crate::store) struct Query {
    /// The stems of each word.
    words: BTreeSet<Vec<String>>,
    substrings: BTreeSet<String>,
}

enum Word<'a> {
    Spaced(&'a str),
    Unspaced(&'a str),
}

impl Query {
    /// `None` for a blank text.
    pub(super) fn parse(text: &str) -> Option<Self> {
        if is_blank(text) {
            return None;
        }
        let mut query = Self {
            words: BTreeSet::new(),
            substrings: BTreeSet::new(),
        };
        for word in words(&fold(&text[..text.floor_char_boundary(MAX_QUERY_BYTES)])) {
            match word {
                Word::Spaced(word) => query.words.insert(stems(word)),
                Word::Unspaced(run) => query.substrings.insert(run.into()),
            };
        }
        Some(query)
    }

    /// A text without any word, such as `%`, matches no title.
    fn is_empty(&self) -> bool {
        self.words.is_empty() && self.substrings.is_empty()
    }

    pub(super) fn matches(&self, title: &str) -> bool {
        let title = fold(title);
        if self.is_empty() || !self.substrings.iter().all(|run| title.contains(run)) {
            return false;
        }
        let mut present = HashSet::new();
        for word in words(&title) {
            if let Word::Spaced(word) = word {
                present.extend(stems(word));
            }
        }
        let is_present = |stems: &Vec<String>| stems.iter().any(|stem| present.contains(stem));
        self.words.iter().all(is_present)
    }
}

fn words(mut text: &str) -> impl Iterator<Item = Word<'_>> {
    let is_spaced = |c| script(c).map(|script| script == Script::Spaced);
    std::iter::from_fn(move || {
        let (start, spaced) = text
            .char_indices()
            .find_map(|(at, c)| Some((at, is_spaced(c)?)))?;
        let tail = &text[start..];
        let length = tail.find(|c| is_spaced(c) != Some(spaced));
        let (word, rest) = tail.split_at(length.unwrap_or(tail.len()));
        text = rest;
        Some(if spaced {
            Word::Spaced(word)
        } else {
            Word::Unspaced(word)
        })
    })
}

/// What an index keeps of a title.
#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub(in crate::store) mod terms {
    use sha2::{Digest, Sha256};

    use super::*;

    /// A hash, since an index may keep the start of a deleted key to steer by. Two terms may have
    /// the same one, so whatever an index gives is checked against its title.
    pub(in crate::store) type Term = i32;

    pub(in crate::store) fn of_title(title: &str) -> Vec<Term> {
        let mut terms = BTreeSet::new();
        for word in words(&fold(title)) {
            match word {
                Word::Spaced(word) => terms.extend(stems(word).iter().map(|stem| hash(stem))),
                Word::Unspaced(run) => terms.extend(windows(run, 1).chain(windows(run, 2))),
            }
        }
        terms.into_iter().collect()
    }

    /// A title that matches has a term of each list.
    pub(in crate::store) fn of_query(query: &Query) -> Vec<Vec<Term>> {
        let mut lists = Vec::new();
        for stems in &query.words {
            lists.push(stems.iter().map(|stem| hash(stem)).collect());
        }
        for run in &query.substrings {
            let width = run.chars().take(2).count();
            lists.extend(windows(run, width).map(|term| vec![term]));
        }
        lists
    }

    /// The term of each stretch of `width` characters.
    fn windows(run: &str, width: usize) -> impl Iterator<Item = Term> {
        let starts = run.char_indices().map(|(at, _)| at);
        let ends = starts.clone().chain([run.len()]).skip(width);
        starts.zip(ends).map(|(start, end)| hash(&run[start..end]))
    }

    fn hash(term: &str) -> Term {
        let digest = Sha256::digest(term);
        Term::from_be_bytes([digest[0], digest[1], digest[2], digest[3]])
    }
}
