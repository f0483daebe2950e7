//! Finds personal data: a regular expression proposes, and for the built-in kinds code decides.
//!
//! That code looks at one neighbour on each side at most, and only asks whether it is an ASCII letter or digit. A word
//! boundary would miss data in scripts without spaces. An escape such as `\n` separates, since text may quote JSON.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;
use regex_syntax::hir::{Class, ClassUnicode, ClassUnicodeRange, Hir, HirKind};

use super::key::TAG_LETTERS;
use super::{Kind, Rule};

const LETTER: &str = r"\p{Latin}\p{Cyrillic}\p{Greek}";
const GAP: &str = r"[ .\-\x{a0}\x{2010}-\x{2013}\x{202f}]";

/// What this policy writes, which no pattern may take apart.
pub(super) static STAND_INS: LazyLock<Detector> = LazyLock::new(|| {
    let tagged = format!("[a-z0-9_]{{1,32}}_[a-z]{{{TAG_LETTERS}}}");
    Detector::custom(&format!(r"<{tagged}>|\[{tagged}\]|\[REDACTED_[A-Z0-9_]{{1,32}}\]")).expect("the pattern is valid")
});

static ESCAPES: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\\[nrt]|\\u[0-9A-Fa-f]{4}").expect("the pattern is valid"));

/// How far past a match the search for a longer one looks at least.
const LOOKAHEAD: usize = 128;

#[derive(Debug, Clone)]
pub(super) struct Detector {
    regex: Regex,
    kind: Option<Kind>,
    /// Every character that a match can hold.
    alphabet: ClassUnicode,
}

impl Detector {
    pub(super) fn of(kind: Kind) -> Result<Self, String> {
        let pattern = match kind {
            Kind::Email => format!(
                r"[{LETTER}0-9_][{LETTER}0-9._%+'\-]*@(?:[{LETTER}0-9\-]+\.)+(?:xn--[a-z0-9\-]+|[{LETTER}]{{2,}})"
            ),
            Kind::Card => format!("[0-9]+(?:{GAP}{{1,3}}[0-9]+)*"),
            Kind::Ip => r"[0-9A-Fa-f:.]*[:.][0-9A-Fa-f:.]+".to_owned(),
            Kind::Phone => [
                format!(r"\+[1-9](?:{GAP}?[()]?{GAP}?[0-9]){{6,14}}"),
                // North America, Russia, numbers with a trunk zero as in most of Europe and Japan, and Chinese mobiles.
                format!(r"(?:1{GAP})?(?:\([2-9][0-9]{{2}}\){GAP}?|[2-9][0-9]{{2}}{GAP})[0-9]{{3}}{GAP}[0-9]{{4}}"),
                format!(r"8{GAP}?\(?[0-9]{{3}}\)?{GAP}?[0-9]{{3}}{GAP}[0-9]{{2}}{GAP}?[0-9]{{2}}|89[0-9]{{9}}"),
                format!(r"(?:\(0[0-9]{{1,4}}\){GAP}?|0[1-9][0-9]{{0,3}}[ \-/])[0-9]{{3,4}}{GAP}?[0-9]{{3,4}}"),
                format!(r"0[1-9](?:{GAP}[0-9]{{2}}){{4}}"),
                format!(r"1[3-9][0-9]{GAP}?[0-9]{{4}}{GAP}?[0-9]{{4}}"),
            ]
            .join("|"),
        };
        Ok(Self { kind: Some(kind), ..Self::custom(&pattern)? })
    }

    pub(super) fn custom(pattern: &str) -> Result<Self, String> {
        let last_line =
            |error: String| error.lines().last().unwrap_or_default().trim_start_matches("error: ").to_owned();
        let regex = Regex::new(pattern).map_err(|error| last_line(error.to_string()))?;
        let syntax = regex_syntax::parse(pattern).map_err(|error| last_line(error.to_string()))?;
        if syntax.properties().minimum_len() == Some(0) {
            return Err("it matches empty text".into());
        }
        Ok(Self { regex, kind: None, alphabet: alphabet(&syntax) })
    }

    pub(super) fn may_hold(&self, c: char) -> bool {
        let ranges = self.alphabet.ranges();
        ranges.get(ranges.partition_point(|range| range.end() < c)).is_some_and(|range| range.start() <= c)
    }

    fn find(&self, text: &str) -> Vec<Range<usize>> {
        let is_letter =
            |escape: &str| u32::from_str_radix(&escape[2..], 16).is_ok_and(|code| (0xc0..0x500).contains(&code));
        let separates = |escape: &regex::Match<'_>| match self.kind {
            None => false,
            Some(Kind::Email) => !is_letter(escape.as_str()),
            Some(_) => true,
        };
        let escapes = ESCAPES.find_iter(text).filter(separates).map(|escape| escape.range());
        between(text, escapes).flat_map(|(start, text)| shifted(start, self.find_plain(text))).collect()
    }

    fn find_plain(&self, text: &str) -> Vec<Range<usize>> {
        let stands_alone = |found: &Range<usize>| {
            !is_joined(text[..found.start].bytes().next_back()) && !is_joined(text[found.end..].bytes().next())
        };
        let proposals = std::iter::successors(self.next_match(text, 0), |last| self.next_match(text, last.end));
        match self.kind {
            None | Some(Kind::Email) => proposals.collect(),
            Some(Kind::Phone) => proposals.filter_map(|found| self.phone(text, found)).collect(),
            Some(Kind::Card) => proposals.flat_map(|run| cards(text, run)).filter(stands_alone).collect(),
            Some(Kind::Ip) => proposals.flat_map(|run| addresses(text, run, &stands_alone)).collect(),
        }
    }

    /// Reads on only in proportion to the match. Otherwise a pattern such as `a.*b|a` would read all the rest of the
    /// text for each of its finds.
    fn next_match(&self, text: &str, from: usize) -> Option<Range<usize>> {
        let (earliest, mut room) = (self.regex.shortest_match_at(text, from)?, 2 * LOOKAHEAD);
        loop {
            let window = &text[..text.ceil_char_boundary(earliest + room)];
            match self.regex.find_at(window, from) {
                Some(found) if found.end() <= earliest + room / 2 => return Some(found.range()),
                found if window.len() == text.len() => return found.map(|found| found.range()),
                _ => room *= 2,
            }
        }
    }

    /// A number may have an extension, or be followed by another number that the pattern has run into.
    fn phone(&self, text: &str, Range { start, mut end }: Range<usize>) -> Option<Range<usize>> {
        let is_digit = |c: char| c.is_ascii_digit();
        if text[end..].starts_with(is_digit) {
            let whole_groups = text[start..end].trim_end_matches(is_digit).trim_end_matches(|c| !is_digit(c));
            end = start + self.regex.find(whole_groups).filter(|found| found.len() == whole_groups.len())?.end();
        }
        let has_extension = text[end..].starts_with("ext")
            || text[end..].strip_prefix('x').is_some_and(|rest| rest.starts_with(is_digit));
        let ends_here = has_extension || !is_joined(text[end..].bytes().next());
        (ends_here && !is_joined(text[..start].bytes().next_back())).then_some(start..end)
    }
}

fn is_joined(neighbour: Option<u8>) -> bool {
    neighbour.is_some_and(|byte| byte.is_ascii_alphanumeric())
}

/// The stretches of `text` around `gaps`, and where each begins.
fn between(text: &str, gaps: impl IntoIterator<Item = Range<usize>>) -> impl Iterator<Item = (usize, &str)> {
    gaps.into_iter().chain(std::iter::once(text.len()..text.len())).scan(0, move |next, gap| {
        let start = std::mem::replace(next, gap.end);
        Some((start, &text[start..gap.start]))
    })
}

fn shifted(by: usize, finds: Vec<Range<usize>>) -> impl Iterator<Item = Range<usize>> {
    finds.into_iter().map(move |found| by + found.start..by + found.end)
}

/// What the rules find outside earlier stand-ins, from left to right and the longest first.
pub(super) fn find_all<'a>(rules: &'a [Rule], text: &str) -> Vec<(Range<usize>, &'a Rule)> {
    let mut finds = Vec::new();
    for (start, text) in between(text, STAND_INS.find(text)) {
        for rule in rules {
            finds.extend(shifted(start, rule.detector.find(text)).map(|found| (found, rule)));
        }
    }
    finds.sort_by_key(|(found, _)| (found.start, std::cmp::Reverse(found.end)));
    finds
}

/// Where each stretch of `run` is that has no separator.
fn parts(text: &str, run: Range<usize>, is_separator: impl Fn(char) -> bool) -> Vec<Range<usize>> {
    let at = |part: &str| part.as_ptr().addr() - text.as_ptr().addr();
    text[run].split(is_separator).filter(|part| !part.is_empty()).map(|part| at(part)..at(part) + part.len()).collect()
}

/// The card numbers in a run of groups of digits, which may hold an expiry date or a second card too.
fn cards(text: &str, run: Range<usize>) -> Vec<Range<usize>> {
    let (groups, mut found) = (parts(text, run.clone(), |c| !c.is_ascii_digit()), Vec::new());
    let mut rest = &groups[..];
    while let Some(first) = rest.first() {
        let is_fraction = first.len() > 6 && text[run.start..first.start].ends_with('.');
        let is_card = |count: &usize| {
            let digits: Vec<_> = rest[..*count].iter().flat_map(|group| text[group.clone()].bytes().take(20)).collect();
            rest[..*count].iter().all(|group| group.len() >= 3) && !is_fraction && is_card_number(&digits)
        };
        let count = (1..=rest.len().min(5)).find(is_card);
        found.extend(count.map(|count| first.start..rest[count - 1].end));
        rest = &rest[count.unwrap_or(1)..];
    }
    found
}

fn is_card_number(digits: &[u8]) -> bool {
    let weigh = |(at, digit): (usize, &u8)| {
        let weighted = u32::from(digit - b'0') << (at % 2);
        weighted / 10 + weighted % 10
    };
    (13..=19).contains(&digits.len())
        && (b'2'..=b'6').contains(&digits[0])
        && digits.iter().rev().enumerate().map(weigh).sum::<u32>() % 10 == 0
}

/// The addresses in a run of hexadecimal digits, colons and dots, which may hold a port or end a sentence.
fn addresses(text: &str, run: Range<usize>, stands_alone: &impl Fn(&Range<usize>) -> bool) -> Vec<Range<usize>> {
    let trimmed = |part: Range<usize>, marks: &[char]| {
        let start = part.end - text[part.clone()].trim_start_matches(marks).len();
        start..start + text[part].trim_matches(marks).len()
    };
    // A label such as `source:` can end in hexadecimal digits.
    let unlabelled = text[run.clone()].find(':').map_or(run.start, |colon| run.start + colon + 1)..run.end;
    let mut forms =
        [run.clone(), unlabelled].into_iter().flat_map(|run| [trimmed(run.clone(), &['.']), trimmed(run, &['.', ':'])]);
    // Without a digit it is more likely a path in code, such as `a::b`.
    let is_v6 = |form: &Range<usize>| {
        let address = &text[form.clone()];
        address.parse::<Ipv6Addr>().is_ok() && address.contains(|c: char| c.is_ascii_digit()) && stands_alone(form)
    };
    if let Some(address) = forms.find(is_v6) {
        return vec![address];
    }
    let dotted = parts(text, run, |c| c != '.' && !c.is_ascii_digit()).into_iter().map(|part| trimmed(part, &['.']));
    dotted.filter(|part| text[part.clone()].parse::<Ipv4Addr>().is_ok() && stands_alone(part)).collect()
}

fn alphabet(syntax: &Hir) -> ClassUnicode {
    let mut all = match syntax.kind() {
        HirKind::Literal(literal) => {
            ClassUnicode::new(String::from_utf8_lossy(&literal.0).chars().map(|c| ClassUnicodeRange::new(c, c)))
        }
        HirKind::Class(Class::Unicode(class)) => class.clone(),
        HirKind::Class(Class::Bytes(class)) => class.to_unicode_class().unwrap_or_else(ClassUnicode::empty),
        _ => ClassUnicode::empty(),
    };
    syntax.kind().subs().iter().for_each(|part| all.union(&alphabet(part)));
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each case marks what must be found with `«` and `»`.
    fn check(kind: Kind, cases: &[&str]) {
        let detector = Detector::of(kind).unwrap();
        for case in cases {
            let mut text = case.replace(['«', '»'], "");
            for found in detector.find(&text).into_iter().rev() {
                text.insert(found.end, '»');
                text.insert(found.start, '«');
            }
            assert_eq!(text, *case);
        }
    }

    #[test]
    fn addresses_are_found_in_any_script() {
        check(
            Kind::Email,
            &[
                "Write to «ann.o'neil+x@mail.example.co.uk».",
                "'«a@b.io»', <«Bob@Example.COM»>",
                "请联系«ann@example.com»谢谢",
                r"{to: 'a\n«bob@example.com»', cc: '\u003c«eve@example.com»\u003e'}",
                "«иван@пример.рф», «josé@exämple.de»",
                "@handle, a@b, pkg@1.2.3, a***@example.com",
            ],
        );
    }

    #[test]
    fn a_card_needs_its_check_digit_and_may_stand_among_other_numbers() {
        check(
            Kind::Card,
            &[
                "«4111 1111 1111 1111» 123 12 26",
                "«4111111111111111» «5500-0055-5555-5559», 2 «3782 822463 10005»",
                "卡号«4111111111111111»。«4111  1111 - 1111  1111»",
                r"card:\n«4111111111111111»\t, \u53f7«4111111111111111»",
                "4111 1111 1111 1112, 0.4111111111111111, a4111111111111111, 1735689600000, 4 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1",
            ],
        );
    }

    #[test]
    fn a_phone_number_is_no_date_amount_or_id() {
        check(
            Kind::Phone,
            &[
                "«+1 (415) 555-0123», «(415) 555-0123», «415.555.0123», «+14155550123»",
                "«+7 999 123-45-67», «8 (999) 123-45-67», «+44 20 7946 0958», «020 7946 0958», «06 12 34 56 78»",
                "電話は«03-1234-5678»です，手机«13800138000»",
                r"«+1 415 555 0123» 94103, «415-555-0123»x12, «415-555-0123»ext. 4, call:\n«415-555-0123», 415-555-01234",
                "2026-12-25, 01-02-2026, 12:30:45, 1,234,567.89, 1735689600, order 4155550123, +5, 1 000 000 000",
            ],
        );
    }

    #[test]
    fn a_long_match_is_found_whole_and_a_pattern_reads_on_only_so_far() {
        let long = format!("<{}>", "a".repeat(5000));
        assert_eq!(Detector::custom("a+").unwrap().find(&long), vec![1..5001; 1]);
        assert_eq!(Detector::custom("a.*>|a").unwrap().find(&long)[0], 1..2);
    }

    #[test]
    fn an_ip_address_is_no_version_time_or_path() {
        check(
            Kind::Ip,
            &[
                "From «192.0.2.1». To «192.0.2.2»:8080, source:«192.0.2.3», «198.51.100.0»/24",
                "[«2001:db8::1»]:443, «::1», source:«2001:db8::2», «fe80::1»: down, «::ffff:192.0.2.1»",
                "1.2.3, 1.2.3.4.5, v1.2.3.4, 999.1.1.1, 12:30:45, std::vec, a::b, 00:1a:2b:3c:4d:5e",
            ],
        );
    }
}
