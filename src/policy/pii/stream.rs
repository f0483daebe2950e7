//! Cleans streamed text. It lets text out only up to a place that no pattern can match across, so a value is found
//! however the pieces fall.

use std::sync::Arc;

use regex_syntax::is_word_character;

use super::Rule;
use super::detect::STAND_INS;
use crate::middleware::TextFilter;

pub(super) struct Filter<F> {
    rules: Arc<Vec<Rule>>,
    clean: F,
    held: String,
}

impl<F> Filter<F> {
    pub(super) fn new(rules: Arc<Vec<Rule>>, clean: F) -> Self {
        Self { rules, clean, held: String::new() }
    }

    /// Whether the text on each side is cleaned as it would be in one piece.
    fn may_cut_between(&self, before: char, after: char) -> bool {
        let mut detectors = self.rules.iter().map(|rule| &rule.detector).chain([&*STAND_INS]);
        !(is_word_character(before) && is_word_character(after))
            && detectors.all(|detector| !detector.may_hold(before) || !detector.may_hold(after))
            // A find that begins or ends with a sign, as `+1` does, is judged by the letter beside it.
            && (before.is_whitespace() || after.is_whitespace() || !before.is_ascii_alphanumeric() && !after.is_ascii_alphanumeric())
    }
}

impl<F: Fn(String) -> String + Send> TextFilter for Filter<F> {
    fn push(&mut self, text: &str) -> String {
        let (mut before, mut cut) = (self.held.chars().next_back(), 0);
        for (at, after) in text.char_indices() {
            if before.replace(after).is_some_and(|before| self.may_cut_between(before, after)) {
                cut = self.held.len() + at;
            }
        }
        self.held.push_str(text);
        (self.clean)(self.held.drain(..cut).collect())
    }

    fn finish(&mut self) -> String {
        (self.clean)(std::mem::take(&mut self.held))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::super::{Action, Kind, Pii, detect};
    use super::*;

    fn filter() -> Filter<impl Fn(String) -> String + Clone> {
        static PII: std::sync::LazyLock<Pii> = std::sync::LazyLock::new(|| {
            let kinds = [Kind::Email, Kind::Phone, Kind::Card, Kind::Ip].into_iter();
            let pii = kinds.fold(Pii::new(), |pii, kind| pii.find(kind, Action::Redact).unwrap());
            pii.pattern("id", r"\bEMP\s\d+\b", Action::Redact).unwrap()
        });
        Filter::new(PII.rules.clone(), |text: String| {
            let finds = detect::find_all(&PII.rules, &text);
            text.char_indices()
                .map(|(at, c)| if finds.iter().any(|(found, _)| found.contains(&at)) { '█' } else { c })
                .collect()
        })
    }

    #[test]
    fn plain_words_go_out_one_behind() {
        let mut filter = filter();
        assert_eq!(["so it ", "goes", " on"].map(|piece| filter.push(piece)), ["so it", " ", "goes "]);
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..Config::default() })]

        #[test]
        fn text_is_cleaned_alike_however_it_is_split(
            parts in prop::collection::vec(prop::sample::select(&[
                "ann@example.com", "4111 1111 1111 1111", "+1 (415) 555-0123", "192.0.2.1", "2001:db8::1", "EMP 42", "EMP\n7",
                "<id_abcdefghijkl>", " ", " ", "\n", ".", ":", "-", ", ", "(", "x", "1", "是", "。", "é", "\\n", "\\u53f7",
            ][..]), 0..12),
            size in 1..9usize,
        ) {
            let (text, mut filter) = (parts.concat(), filter());
            let chars: Vec<_> = text.chars().collect();
            let streamed: String = chars.chunks(size).map(|piece| filter.push(&String::from_iter(piece))).collect();
            prop_assert_eq!(streamed + &filter.finish(), (filter.clean)(text));
        }
    }
}
