//! Finds card numbers, phone numbers and IP addresses: a regular expression proposes, and code
//! decides.
//!
//! That code reads only the ASCII letters and digits that touch a find. A word boundary would miss
//! data in scripts without spaces.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::ops::Range;

use super::pattern::Pattern;

/// Japanese is often typed with the long vowel mark for a dash.
const DASH: &str = r"[\p{Dash}ーｰ]";
const GAP: &str = r"[ .\p{Dash}ーｰ]";
/// A form in a URL has `+` for a space, and a mail program wraps lines.
const CARD_GAP: &str = r"[ .+\r\n\p{Dash}ーｰ]";

/// How many of the letters and digits that touch a number are read.
const NEIGHBOURS: usize = 16;

/// A run of groups of digits, in which [`cards`] looks.
pub(super) fn card_runs() -> String {
    format!("[0-9]+(?:{CARD_GAP}{{1,3}}[0-9]+)*")
}

/// The form of one card number.
pub(super) fn card_form() -> String {
    format!("[0-9](?:{CARD_GAP}{{0,3}}[0-9]){{12,18}}")
}

/// A run of hexadecimal digits, colons and dots, in which [`ip_addresses`] looks.
pub(super) const IP_RUNS: &str = r"[0-9A-Fa-f:.]*[:.][0-9A-Fa-f:.]+";

/// The form of one IP address.
pub(super) const IP_FORM: &str =
    r"[0-9]{1,3}(?:\.[0-9]{1,3}){3}|(?:[0-9A-Fa-f]{0,4}:){2,7}[0-9A-Fa-f.]{1,15}";

pub(super) fn phone_form() -> String {
    let forms = [
        format!(r"\+[1-9](?:(?:{GAP}|[()]){{0,3}}[0-9]){{6,14}}"),
        // North America. Three digits, a space and seven more are too often two numbers to count
        // without the 1.
        format!(
            r"(?:1{GAP})?(?:\([2-9][0-9]{{2}}\){GAP}?|[2-9][0-9]{{2}}{DASH})[0-9]{{3}}{GAP}?[0-9]{{4}}"
        ),
        format!(
            r"(?:1{GAP})?[2-9][0-9]{{2}}{GAP}[0-9]{{3}}{GAP}[0-9]{{4}}|1 [2-9][0-9]{{2}} [0-9]{{7}}"
        ),
        // Russia.
        format!(r"8{GAP}?\(?[0-9]{{3}}\)?{GAP}?[0-9]{{3}}{GAP}[0-9]{{2}}{GAP}?[0-9]{{2}}"),
        format!(
            r"[78]{GAP}?(?:\([3489][0-9]{{2}}\){GAP}?|[3489][0-9]{{2}}(?: |{DASH}))[0-9]{{3}}(?:{GAP}?[0-9]{{2}}){{2}}"
        ),
        format!(
            r"(?:\([3489][0-9]{{2}}\){GAP}?|9[0-9]{{2}}{GAP})[0-9]{{3}}(?:{GAP}[0-9]{{2}}){{2}}"
        ),
        format!(r"8{GAP}?\([0-9]{{4}}\)(?:{GAP}?[0-9]{{2}}){{3}}|[78](?: |{DASH})?9[0-9]{{9}}"),
        // Numbers with a trunk zero, as in most of Europe and in Japan.
        format!(
            r"(?:\(0[0-9]{{1,4}}\){GAP}?|0[1-9][0-9]{{0,3}}(?:[ /]|{DASH}))[0-9]{{3,4}}{GAP}?[0-9]{{3,4}}"
        ),
        format!(
            r"0[1-9](?:{GAP}[0-9]{{2}}){{4}}|0[1-9][0-9]{{0,3}}\([0-9]{{2,4}}\)[0-9]{{4}}|0[789]0[0-9]{{8}}"
        ),
        // Chinese mobiles.
        format!(r"1[3-9][0-9]{GAP}?[0-9]{{4}}{GAP}?[0-9]{{4}}"),
    ];
    forms.join("|")
}

/// The ASCII letters and digits that touch a find.
struct Neighbours<'a> {
    before: &'a str,
    after: &'a str,
}

impl<'a> Neighbours<'a> {
    fn of(text: &'a str, found: &Range<usize>) -> Self {
        let before = text[..found.start]
            .bytes()
            .rev()
            .take(NEIGHBOURS)
            .take_while(u8::is_ascii_alphanumeric)
            .count();
        let after = text[found.end..]
            .bytes()
            .take(NEIGHBOURS)
            .take_while(u8::is_ascii_alphanumeric)
            .count();
        Self {
            before: &text[found.start - before..found.start],
            after: &text[found.end..found.end + after],
        }
    }

    /// Whether they are words or absent. Otherwise the find is part of a longer number, or of a
    /// hexadecimal id.
    fn are_words(&self) -> bool {
        let is_digit = |c: char| c.is_ascii_digit();
        let is_id = |side: &str| {
            side.contains(is_digit) && side.bytes().all(|byte| byte.is_ascii_hexdigit())
        };
        let continues_before =
            self.before.ends_with(is_digit) || is_id(self.before) || self.before == "0x";
        let continues_after = self.after.starts_with(is_digit) || is_id(self.after);
        !continues_before && !continues_after
    }
}

pub(super) fn phones(form: &Pattern, text: &str) -> Vec<Range<usize>> {
    let mut finds = Vec::new();
    let mut from = 0;
    while let Some(candidate) = form.next_match(text, from) {
        match phone(form, text, candidate.clone()) {
            Some(found) => {
                from = found.end;
                finds.push(found);
            }
            // A real number may begin inside the candidate, after its first group.
            None => {
                let rest =
                    text[candidate.start + 1..].trim_start_matches(|c: char| c.is_ascii_digit());
                from = text.len() - rest.len();
            }
        }
    }
    finds
}

/// A number may have an extension, or be followed by another number that the pattern has run into.
fn phone(form: &Pattern, text: &str, mut found: Range<usize>) -> Option<Range<usize>> {
    let is_digit = |c: char| c.is_ascii_digit();
    if text[found.end..].starts_with(is_digit) {
        let whole_groups = text[found.clone()]
            .trim_end_matches(is_digit)
            .trim_end_matches(|c| !is_digit(c));
        if !form.matches_whole(whole_groups) {
            return None;
        }
        found.end = found.start + whole_groups.len();
    }
    let neighbours = Neighbours::of(text, &found);
    let Neighbours { before, after } = neighbours;
    let has_extension = after.starts_with("ext")
        || after
            .strip_prefix('x')
            .is_some_and(|rest| rest.starts_with(is_digit));
    let stands_alone = before.is_empty() && (after.is_empty() || has_extension);
    // Beside a word, a short or a long number is more likely a sum or the date of a build.
    let has_usual_length = (10..=13).contains(&text[found.clone()].matches(is_digit).count());
    (stands_alone || has_usual_length && neighbours.are_words()).then_some(found)
}

/// Where each stretch of `run` is that has no separator.
fn parts(text: &str, run: Range<usize>, is_separator: impl Fn(char) -> bool) -> Vec<Range<usize>> {
    let at = |part: &str| part.as_ptr().addr() - text.as_ptr().addr();
    text[run]
        .split(is_separator)
        .filter(|part| !part.is_empty())
        .map(|part| at(part)..at(part) + part.len())
        .collect()
}

/// The card numbers in a run of groups of digits, which may hold an expiry date or a second card
/// too.
pub(super) fn cards(text: &str, run: Range<usize>) -> Vec<Range<usize>> {
    let groups = parts(text, run.clone(), |c| !c.is_ascii_digit());
    let mut finds = Vec::new();
    let mut rest = &groups[..];
    while let Some(first) = rest.first() {
        let is_fraction = first.len() > 6 && text[run.start..first.start].ends_with('.');
        let count =
            (1..=rest.len().min(5)).find(|count| !is_fraction && is_card(text, &rest[..*count]));
        if let Some(count) = count {
            finds.push(first.start..rest[count - 1].end);
        }
        rest = &rest[count.unwrap_or(1)..];
    }
    finds
}

fn is_card(text: &str, groups: &[Range<usize>]) -> bool {
    let length: usize = groups.iter().map(Range::len).sum();
    if !(13..=19).contains(&length) || groups.iter().any(|group| group.len() < 3) {
        return false;
    }
    let whole = groups[0].start..groups[groups.len() - 1].end;
    let number = &text[whole.clone()];
    // More line breaks than one, or other groups than the usual, make it a column of numbers.
    let is_on_its_lines = match number.matches('\n').count() {
        0 => true,
        1 => groups.iter().all(|group| group.len() == 4),
        _ => false,
    };
    is_on_its_lines
        && number.starts_with(['2', '3', '4', '5', '6'])
        && passes_luhn(number)
        && Neighbours::of(text, &whole).are_words()
}

fn passes_luhn(number: &str) -> bool {
    let weigh = |(at, digit): (usize, u32)| {
        let weighted = digit << (at % 2);
        weighted / 10 + weighted % 10
    };
    number
        .chars()
        .rev()
        .filter_map(|c| c.to_digit(10))
        .enumerate()
        .map(weigh)
        .sum::<u32>()
        .is_multiple_of(10)
}

/// The addresses in a run of hexadecimal digits, colons and dots, which may hold a port or end a
/// sentence.
pub(super) fn ip_addresses(text: &str, run: Range<usize>) -> Vec<Range<usize>> {
    // After any other word it is more likely a version, such as `v1.2.3.4`.
    let stands_alone = |found: &Range<usize>| {
        let Neighbours { before, after } = Neighbours::of(text, found);
        (before.is_empty() || before.eq_ignore_ascii_case("ip")) && after.is_empty()
    };
    let trimmed = |part: Range<usize>, marks: &[char]| {
        let start = part.end - text[part.clone()].trim_start_matches(marks).len();
        start..start + text[part].trim_matches(marks).len()
    };
    // A label such as `source:` can end in hexadecimal digits.
    let unlabelled = text[run.clone()]
        .find(':')
        .map_or(run.start, |colon| run.start + colon + 1)..run.end;
    let mut forms = [run.clone(), unlabelled]
        .into_iter()
        .flat_map(|run| [trimmed(run.clone(), &['.']), trimmed(run, &['.', ':'])]);
    // Without a digit it is more likely a path in code, such as `a::b`.
    let is_v6 = |form: &Range<usize>| {
        let address = &text[form.clone()];
        address.parse::<Ipv6Addr>().is_ok()
            && address.contains(|c: char| c.is_ascii_digit())
            && stands_alone(form)
    };
    if let Some(address) = forms.find(is_v6) {
        return vec![address];
    }
    let dotted = parts(text, run, |c| c != '.' && !c.is_ascii_digit())
        .into_iter()
        .map(|part| trimmed(part, &['.']));
    dotted
        .filter(|part| text[part.clone()].parse::<Ipv4Addr>().is_ok() && stands_alone(part))
        .collect()
}
