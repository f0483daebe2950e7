//! Writes masks, and knows them again in a call's arguments.

use std::sync::LazyLock;

use regex::Regex;
use regex_syntax::hir::{Class, ClassUnicode, ClassUnicodeRange, Hir, HirKind};

use super::pattern::{alphabet, last_line};

const MAX_SHOWN: usize = 4;
/// Fewer stars could not be told from Markdown or code.
const MIN_HIDDEN: usize = 4;
/// How many characters of a mask, its separators included, may follow its last star.
const MAX_TAIL: usize = 16;

static MASKED_ADDRESS: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\w?\*\*\*@[\w\-]+(?:\.[\w\-]+)+").expect("the pattern is valid"));

#[derive(Debug, Clone)]
pub(super) enum Mask {
    /// Leaves an e-mail address its first letter and its domain.
    Address,
    /// Leaves a value its separators, and at most four characters and a third of all. The
    /// expression matches a masked value at the end of a text.
    Value(Regex),
}

impl Mask {
    /// The mask for the values that the pattern `form` matches.
    pub(super) fn for_values(form: &str) -> Result<Self, String> {
        let syntax = regex_syntax::parse(form).map_err(last_line)?;
        Regex::new(&format!(r"(?:{})\z", with_stars(&syntax)))
            .map(Self::Value)
            .map_err(last_line)
    }

    /// `None` if `value` is too short for a mask that can be known again.
    pub(super) fn apply(&self, value: &str) -> Option<String> {
        if let Self::Address = self {
            let (name, domain) = value.rsplit_once('@')?;
            let initial: String = name
                .chars()
                .take(usize::from(name.chars().count() > 2))
                .collect();
            return Some(format!("{initial}***@{domain}"));
        }
        let total = value.matches(is_counted).count();
        let mut to_hide = total - shown_of(total);
        if to_hide < MIN_HIDDEN {
            return None;
        }
        let mut masked = String::new();
        for c in value.chars() {
            let is_hidden = to_hide > 0 && is_counted(c);
            to_hide -= usize::from(is_hidden);
            masked.push(if is_hidden { '*' } else { c });
        }
        (!is_between_bold_spans(&masked)).then_some(masked)
    }

    /// The first text in `text` that this mask could have written.
    pub(super) fn find<'a>(&self, text: &'a str) -> Option<&'a str> {
        let Self::Value(masked_value) = self else {
            return MASKED_ADDRESS.find(text).map(|found| found.as_str());
        };
        // Stars stand between two letters or digits, so each such stretch is read a bounded number
        // of times.
        let mut start = 0;
        for (at, c) in text.char_indices().filter(|(_, c)| c.is_alphanumeric()) {
            let stretch = &text[start..at];
            if stretch.matches('*').count() >= MIN_HIDDEN && !is_between_bold_spans(stretch) {
                let ends = text[at..]
                    .char_indices()
                    .take(MAX_TAIL)
                    .map(|(offset, c)| at + offset + c.len_utf8());
                let candidates = ends.filter_map(|end| masked_value.find(&text[start..end]));
                let masks = candidates
                    .map(|found| found.as_str())
                    .filter(|found| has_proportions(found));
                if let Some(found) = masks.last() {
                    return Some(found);
                }
            }
            start = at + c.len_utf8();
        }
        None
    }
}

fn is_counted(c: char) -> bool {
    c == '*' || c.is_alphanumeric()
}

fn shown_of(total: usize) -> usize {
    (total / 3).min(MAX_SHOWN)
}

/// Whether `candidate` shows as much as a mask does. Two of its stars may be Markdown's.
fn has_proportions(candidate: &str) -> bool {
    let hidden = candidate.matches('*').count();
    let shown = candidate.matches(char::is_alphanumeric).count();
    hidden >= MIN_HIDDEN
        && (shown_of(hidden + shown - 2).max(1)..=shown_of(hidden + shown)).contains(&shown)
}

/// Whether the stars of `text` are two pairs, as before the number in `**Total:** **15**`.
fn is_between_bold_spans(text: &str) -> bool {
    text.split(|c| c != '*')
        .filter(|stars| !stars.is_empty())
        .eq(["**", "**"])
}

/// `syntax`, with a star allowed for each letter and digit, and without its assertions, which a
/// star would break.
fn with_stars(syntax: &Hir) -> Hir {
    let or_star = |mut class: ClassUnicode| {
        if class
            .iter()
            .any(|range| (range.start()..=range.end()).any(char::is_alphanumeric))
        {
            class.push(ClassUnicodeRange::new('*', '*'));
        }
        Hir::class(Class::Unicode(class))
    };
    match syntax.kind() {
        HirKind::Empty | HirKind::Look(_) => Hir::empty(),
        HirKind::Literal(literal) => {
            let text = String::from_utf8_lossy(&literal.0);
            Hir::concat(
                text.chars()
                    .map(|c| or_star(ClassUnicode::new([ClassUnicodeRange::new(c, c)])))
                    .collect(),
            )
        }
        HirKind::Class(_) => or_star(alphabet(syntax)),
        HirKind::Repetition(repetition) => {
            Hir::repetition(repetition.with(with_stars(&repetition.sub)))
        }
        HirKind::Capture(capture) => with_stars(&capture.sub),
        HirKind::Concat(parts) => Hir::concat(parts.iter().map(with_stars).collect()),
        HirKind::Alternation(choices) => Hir::alternation(choices.iter().map(with_stars).collect()),
    }
}
