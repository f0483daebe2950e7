//! Cleans streamed text. It lets text out only up to a place that no value can reach across, so a
//! value is found however the pieces fall.

use std::sync::Arc;

use regex_syntax::is_word_character;

use super::Rule;
use super::detect::STAND_INS;
use super::normalize::Unit;
use crate::middleware::TextFilter;

pub(super) struct Filter<F> {
    rules: Arc<Vec<Rule>>,
    clean: F,
    held: String,
    /// How many bytes of `held` have been searched for a place to cut.
    searched: usize,
    /// The last visible character of those bytes, normalized.
    last_visible: Option<char>,
}

impl<F> Filter<F> {
    pub(super) fn new(rules: Arc<Vec<Rule>>, clean: F) -> Self {
        Self {
            rules,
            clean,
            held: String::new(),
            searched: 0,
            last_visible: None,
        }
    }

    /// Whether the text on each side is cleaned as it would be in one piece.
    fn may_cut_between(&self, before: Option<char>, after: Option<char>) -> bool {
        let (Some(before), Some(after)) = (before, after) else {
            return false;
        };
        let in_one_word = is_word_character(before) && is_word_character(after);
        let in_one_value = STAND_INS.may_hold(before) && STAND_INS.may_hold(after)
            || self
                .rules
                .iter()
                .any(|rule| rule.detector.may_hold(before) && rule.detector.may_hold(after));
        // A find that begins or ends with a sign, as `+1` does, is judged by the letter beside it.
        let touches_letter = !before.is_whitespace()
            && !after.is_whitespace()
            && (before.is_ascii_alphanumeric() || after.is_ascii_alphanumeric());
        !in_one_word && !in_one_value && !touches_letter
    }
}

impl<F: Fn(String) -> String + Send> TextFilter for Filter<F> {
    fn push(&mut self, text: &str) -> String {
        self.held.push_str(text);
        let mut cut = 0;
        loop {
            let (before, after) = self.held.split_at(self.searched);
            let Some(unit) = Unit::first(after).filter(|_| !Unit::may_be_incomplete(after)) else {
                break;
            };
            // Detectors read both the normalized text and the text as it was written.
            if self.may_cut_between(self.last_visible, unit.meaning)
                && self.may_cut_between(before.chars().next_back(), after.chars().next())
            {
                cut = self.searched;
            }
            self.searched += unit.bytes;
            self.last_visible = unit.meaning.or(self.last_visible);
        }
        self.searched -= cut;
        (self.clean)(self.held.drain(..cut).collect())
    }

    fn finish(&mut self) -> String {
        self.searched = 0;
        (self.clean)(std::mem::take(&mut self.held))
    }
}
