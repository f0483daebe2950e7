//! Bounds on the regular expressions of one schema.

use std::collections::BTreeSet;

use jsonschema::{FancyRegex, PatternOptions, Regex};
use regex_syntax::hir::{Hir, HirKind};

const MAX_PATTERNS: usize = 512;
const MAX_TEXT_BYTES: usize = 64 << 10;
/// For all compiled patterns together, and again for their caches.
const MAX_COMPILED_BYTES: usize = 64 << 20;
/// The regex crate's own default for one pattern.
const MAX_BYTES_EACH: usize = 10 << 20;
/// Wide classes in patterns that ignore case. Compiling each takes a pass over all of Unicode.
const MAX_FOLDED_CLASSES: usize = 16;
const MAX_BACKTRACKS: usize = 100_000;

pub(super) struct Patterns {
    count: usize,
    text_bytes: usize,
    /// About how many steps the worst of them can take for each byte that it reads.
    pub(super) width: usize,
}

impl Patterns {
    pub(super) fn of(patterns: &BTreeSet<String>) -> Result<Self, String> {
        let text_bytes = patterns.iter().map(String::len).sum();
        if patterns.len() > MAX_PATTERNS || text_bytes > MAX_TEXT_BYTES {
            return Err(format!(
                "it has more than {MAX_PATTERNS} patterns, or more than {MAX_TEXT_BYTES} bytes of \
                 them"
            ));
        }
        if patterns
            .iter()
            .map(|pattern| folded_classes(pattern))
            .sum::<usize>()
            > MAX_FOLDED_CLASSES
        {
            return Err(format!(
                "its patterns that ignore case have more than {MAX_FOLDED_CLASSES} wide classes"
            ));
        }
        let width = patterns
            .iter()
            .map(|pattern| width(pattern))
            .max()
            .unwrap_or_default();
        Ok(Self {
            count: patterns.len(),
            text_bytes,
            width,
        })
    }

    pub(super) fn linear(&self) -> PatternOptions<Regex> {
        let share = share(self.count);
        PatternOptions::regex()
            .size_limit(share)
            .dfa_size_limit(share)
    }

    /// This engine compiles a pattern in pieces, and limits each piece. A large piece takes eight
    /// bytes to write.
    pub(super) fn backtracking(&self) -> PatternOptions<FancyRegex> {
        let share = share(self.text_bytes / 8);
        PatternOptions::fancy_regex()
            .backtrack_limit(MAX_BACKTRACKS)
            .size_limit(share)
            .dfa_size_limit(share)
    }
}

fn share(parts: usize) -> usize {
    (MAX_COMPILED_BYTES / parts.max(1)).min(MAX_BYTES_EACH)
}

fn folded_classes(pattern: &str) -> usize {
    let sets_flag = |group: &str| {
        group
            .chars()
            .take_while(|c| !":)<=!".contains(*c))
            .any(|flag| flag == 'i')
    };
    if !pattern.split("(?").skip(1).any(sets_flag) {
        return 0;
    }
    let signs = [
        "[^", "[:^", r"\p", r"\P", r"\D", r"\S", r"\W", r"-\x{", r"-\u", r"-\U",
    ];
    let written: usize = signs.iter().map(|sign| pattern.matches(sign).count()).sum();
    let far_ranges = pattern
        .split('-')
        .skip(1)
        .filter(|rest| rest.starts_with(|end| end > '\u{1fff}'))
        .count();
    written + far_ranges
}

fn width(pattern: &str) -> usize {
    // The parser knows no looking around, and a plain group is as wide.
    let mut plain = pattern.to_owned();
    for opening in ["(?=", "(?!", "(?<=", "(?<!"] {
        plain = plain.replace(opening, "(?:");
    }
    regex_syntax::parse(&plain).map_or(pattern.len(), |parsed| states(&parsed))
}

fn states(pattern: &Hir) -> usize {
    match pattern.kind() {
        HirKind::Repetition(repetition) => {
            let copies = repetition.max.unwrap_or(repetition.min).max(1);
            states(&repetition.sub).saturating_mul(copies as usize)
        }
        HirKind::Literal(literal) => literal.0.len(),
        kind => kind
            .subs()
            .iter()
            .map(states)
            .fold(1, usize::saturating_add),
    }
}
