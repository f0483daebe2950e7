//! Finds what each rule looks for, in the [normalized](super::normalize) text and in the text as it
//! was written.

use std::ops::Range;
use std::sync::LazyLock;

use super::key::TAG_LETTERS;
use super::mask::Mask;
use super::normalize::Normalized;
use super::pattern::Pattern;
use super::{Kind, Rule, email, numbers};

/// What this policy writes, which no pattern may take apart.
pub(super) static STAND_INS: LazyLock<Pattern> = LazyLock::new(|| {
    let tagged = format!("[a-z0-9_]{{1,32}}_[a-z]{{{TAG_LETTERS}}}");
    Pattern::new(&format!(
        r"<{tagged}>|\[{tagged}\]|\[REDACTED_[A-Z0-9_]{{1,32}}\]"
    ))
    .expect("the pattern is valid")
});

#[derive(Debug, Clone)]
pub(super) enum Detector {
    Email,
    Phone(Pattern),
    Card(Pattern),
    Ip(Pattern),
    Custom(Pattern),
}

impl Detector {
    pub(super) fn of(kind: Kind) -> Result<Self, String> {
        match kind {
            Kind::Email => Ok(Self::Email),
            Kind::Phone => Pattern::new(&numbers::phone_form()).map(Self::Phone),
            Kind::Card => Pattern::new(&numbers::card_runs()).map(Self::Card),
            Kind::Ip => Pattern::new(numbers::IP_RUNS).map(Self::Ip),
        }
    }

    /// The mask for what it finds.
    pub(super) fn mask(&self) -> Result<Mask, String> {
        match self {
            Self::Email => Ok(Mask::Address),
            Self::Card(_) => Mask::for_values(&numbers::card_form()),
            Self::Ip(_) => Mask::for_values(numbers::IP_FORM),
            Self::Phone(pattern) | Self::Custom(pattern) => Mask::for_values(pattern.as_str()),
        }
    }

    /// Whether `c` can be part of what it reads as one value.
    pub(super) fn may_hold(&self, c: char) -> bool {
        match self {
            Self::Email => email::may_hold(c),
            Self::Phone(pattern)
            | Self::Card(pattern)
            | Self::Ip(pattern)
            | Self::Custom(pattern) => pattern.may_hold(c),
        }
    }

    /// From left to right, and without overlaps.
    fn find(&self, text: &str) -> Vec<Range<usize>> {
        match self {
            Self::Email => email::find(text),
            Self::Phone(form) => numbers::phones(form, text),
            Self::Card(runs) => runs
                .matches(text)
                .flat_map(|run| numbers::cards(text, run))
                .collect(),
            Self::Ip(runs) => runs
                .matches(text)
                .flat_map(|run| numbers::ip_addresses(text, run))
                .collect(),
            Self::Custom(pattern) => pattern.matches(text).collect(),
        }
    }

    /// What normalizing `source` has hidden, given where the values are that it has not.
    fn find_as_written(&self, source: &str, known: &[Range<usize>]) -> Vec<Range<usize>> {
        let is_new = |found: &Range<usize>| {
            let next = known.partition_point(|known| known.end <= found.start);
            known.get(next).is_none_or(|known| known.start >= found.end)
        };
        match self {
            // This would take the `n` of `\n@app.route` for a name.
            Self::Email => Vec::new(),
            // A pattern may be written for the very characters that are changed.
            Self::Custom(_) => self.find(source),
            // A number may follow a percent sign, or have a footnote's mark.
            _ => self.find(source).into_iter().filter(is_new).collect(),
        }
    }
}

pub(super) struct Match<'a> {
    /// Where it is in the text as that was written.
    pub(super) range: Range<usize>,
    /// As the detector read it.
    pub(super) value: String,
    pub(super) rule: &'a Rule,
}

/// What the rules find outside earlier stand-ins, from left to right and the longest first.
pub(super) fn find_all<'a>(rules: &'a [Rule], text: &str) -> Vec<Match<'a>> {
    let mut finds = Vec::new();
    let mut start = 0;
    for stand_in in STAND_INS
        .matches(text)
        .chain(std::iter::once(text.len()..text.len()))
    {
        let source = &text[start..stand_in.start];
        let normalized = Normalized::new(source);
        for rule in rules {
            let mut add = |range: &Range<usize>, value: &str| {
                finds.push(Match {
                    range: start + range.start..start + range.end,
                    value: value.to_owned(),
                    rule,
                });
            };
            let mut known = Vec::new();
            for found in rule.detector.find(&normalized.text) {
                let range = normalized.source_range(&found);
                add(&range, &normalized.text[found]);
                known.push(range);
            }
            if normalized.differs() {
                for found in rule.detector.find_as_written(source, &known) {
                    add(&found, &source[found.clone()]);
                }
            }
        }
        start = stand_in.end;
    }
    finds.sort_by_key(|find| (find.range.start, std::cmp::Reverse(find.range.end)));
    finds
}
