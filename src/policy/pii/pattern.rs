//! Regular expressions whose search takes time in proportion to the text, and the sets of
//! characters that they match.

use std::ops::Range;

use regex::Regex;
use regex_syntax::hir::{Class, ClassUnicode, ClassUnicodeRange, Hir, HirKind};

/// How far past a match the search for a longer one looks at least.
const LOOKAHEAD: usize = 128;

#[derive(Debug, Clone)]
pub(super) struct Pattern {
    regex: Regex,
    /// Every character that a match can hold.
    alphabet: CharSet,
}

impl Pattern {
    pub(super) fn new(pattern: &str) -> Result<Self, String> {
        let regex = Regex::new(pattern).map_err(last_line)?;
        let syntax = regex_syntax::parse(pattern).map_err(last_line)?;
        if syntax.properties().minimum_len() == Some(0) {
            return Err("it matches empty text".into());
        }
        Ok(Self {
            regex,
            alphabet: CharSet(alphabet(&syntax)),
        })
    }

    pub(super) fn as_str(&self) -> &str {
        self.regex.as_str()
    }

    pub(super) fn may_hold(&self, c: char) -> bool {
        self.alphabet.contains(c)
    }

    pub(super) fn matches_whole(&self, text: &str) -> bool {
        self.regex
            .find(text)
            .is_some_and(|found| found.len() == text.len())
    }

    pub(super) fn matches(&self, text: &str) -> impl Iterator<Item = Range<usize>> {
        std::iter::successors(self.next_match(text, 0), |last| {
            self.next_match(text, last.end)
        })
    }

    /// Reads on only in proportion to the match. Otherwise a pattern such as `a.*b|a` would read
    /// all the rest of the text for each of its finds.
    pub(super) fn next_match(&self, text: &str, from: usize) -> Option<Range<usize>> {
        let earliest = self.regex.shortest_match_at(text, from)?;
        let mut room = 2 * LOOKAHEAD;
        loop {
            let window = &text[..text.ceil_char_boundary(earliest + room)];
            match self.regex.find_at(window, from) {
                Some(found) if found.end() <= earliest + room / 2 => return Some(found.range()),
                found if window.len() == text.len() => return found.map(|found| found.range()),
                _ => room *= 2,
            }
        }
    }
}

/// The last line of the `regex` crate's report names the fault, and the lines before it draw the
/// pattern.
pub(super) fn last_line(error: impl ToString) -> String {
    error
        .to_string()
        .lines()
        .last()
        .unwrap_or_default()
        .trim_start_matches("error: ")
        .to_owned()
}

#[derive(Debug, Clone)]
pub(super) struct CharSet(ClassUnicode);

impl CharSet {
    /// The characters of a class that is written in this crate, such as `\p{Han}`.
    pub(super) fn of(class: &str) -> Self {
        Self(alphabet(
            &regex_syntax::parse(class).expect("the class is valid"),
        ))
    }

    pub(super) fn contains(&self, c: char) -> bool {
        let ranges = self.0.ranges();
        ranges
            .get(ranges.partition_point(|range| range.end() < c))
            .is_some_and(|range| range.start() <= c)
    }
}

/// Every character that `syntax` can match.
pub(super) fn alphabet(syntax: &Hir) -> ClassUnicode {
    let mut all = match syntax.kind() {
        HirKind::Literal(literal) => ClassUnicode::new(
            String::from_utf8_lossy(&literal.0)
                .chars()
                .map(|c| ClassUnicodeRange::new(c, c)),
        ),
        HirKind::Class(Class::Unicode(class)) => class.clone(),
        HirKind::Class(Class::Bytes(class)) => {
            class.to_unicode_class().unwrap_or_else(ClassUnicode::empty)
        }
        _ => ClassUnicode::empty(),
    };
    for part in syntax.kind().subs() {
        all.union(&alphabet(part));
    }
    all
}

#[cfg(test)]
mod tests {
    use super::Pattern;

    #[test]
    fn a_long_match_is_found_whole_and_a_pattern_reads_on_only_so_far() {
        let long = format!("<{}>", "a".repeat(5000));
        assert_eq!(
            Pattern::new("a+").unwrap().next_match(&long, 0),
            Some(1..5001)
        );
        assert_eq!(
            Pattern::new("a.*>|a").unwrap().next_match(&long, 0),
            Some(1..2)
        );
    }
}
