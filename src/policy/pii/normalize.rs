//! The text that detectors read: escapes decoded, invisible characters dropped, and other forms of
//! ASCII characters made plain. What is found there maps back to the text as it was written.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::LazyLock;

use unicode_normalization::UnicodeNormalization;

use super::pattern::CharSet;

/// The longest escape is an HTML entity that was escaped twice.
const MAX_ESCAPE_BYTES: usize = 40;
/// JSON inside JSON doubles the backslashes of an escape.
const MAX_BACKSLASHES: usize = 4;

/// With the frame that makes a digit a keycap emoji.
static INVISIBLE: LazyLock<CharSet> =
    LazyLock::new(|| CharSet::of(r"[\p{Default_Ignorable_Code_Point}\x{20e3}]"));
static DIGITS: LazyLock<CharSet> = LazyLock::new(|| CharSet::of(r"\p{Nd}"));

pub(super) struct Normalized<'a> {
    pub(super) text: Cow<'a, str>,
    /// In the order of the text.
    changes: Vec<Change>,
}

struct Change {
    normalized: Range<usize>,
    source_end: usize,
}

impl<'a> Normalized<'a> {
    pub(super) fn new(source: &'a str) -> Self {
        let is_plain =
            |byte: u8| matches!(byte, b' '..=b'~' | b'\n') && !matches!(byte, b'%' | b'&' | b'\\');
        let mut text = String::new();
        let mut changes = Vec::new();
        let mut copied = 0;
        let mut at = 0;
        while let Some(plain) = source[at..].bytes().position(|byte| !is_plain(byte)) {
            let start = at + plain;
            let Some(unit) = Unit::first(&source[start..]) else {
                break;
            };
            at = start + unit.bytes;
            if !source[start..at].chars().eq(unit.meaning) {
                text.push_str(&source[copied..start]);
                let normalized_start = text.len();
                text.extend(unit.meaning);
                changes.push(Change {
                    normalized: normalized_start..text.len(),
                    source_end: at,
                });
                copied = at;
            }
        }
        let text = if changes.is_empty() {
            Cow::Borrowed(source)
        } else {
            Cow::Owned(text + &source[copied..])
        };
        Self { text, changes }
    }

    pub(super) fn differs(&self) -> bool {
        !self.changes.is_empty()
    }

    /// Where `found` is in the source, without the invisible characters at its ends.
    pub(super) fn source_range(&self, found: &Range<usize>) -> Range<usize> {
        let before_start = self
            .changes
            .partition_point(|change| change.normalized.end <= found.start);
        let before_end = self
            .changes
            .partition_point(|change| change.normalized.start < found.end);
        let shift = |offset: usize, earlier: &[Change]| {
            earlier.last().map_or(offset, |change| {
                change.source_end + offset - change.normalized.end
            })
        };
        shift(found.start, &self.changes[..before_start])
            ..shift(found.end, &self.changes[..before_end])
    }
}

/// One character of the source, or one escape.
pub(super) struct Unit {
    /// `None` if it is invisible.
    pub(super) meaning: Option<char>,
    pub(super) bytes: usize,
}

impl Unit {
    /// `None` if `text` is empty.
    pub(super) fn first(text: &str) -> Option<Self> {
        let first = text.chars().next()?;
        let escape = match first {
            '%' => percent_escape(text),
            '&' => html_escape(text),
            '\\' => backslash_escape(text),
            _ => None,
        };
        let (decoded, bytes) = escape.unwrap_or((first, first.len_utf8()));
        Some(Self {
            meaning: plain_form(decoded),
            bytes,
        })
    }

    /// Whether more text could change the unit that `text` begins with.
    pub(super) fn may_be_incomplete(text: &str) -> bool {
        text.starts_with(['%', '&', '\\'])
            && text.len() < MAX_ESCAPE_BYTES
            && text
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || b"%&#;\\".contains(&byte))
    }
}

/// `%40`, the UTF-8 bytes of `%D0%B8`, or `%2540`, which a URL inside a URL has.
fn percent_escape(text: &str) -> Option<(char, usize)> {
    let hexadecimal_byte = |digits: &str| u8::try_from(hexadecimal(digits.get(..2)?)?).ok();
    let mut utf8 = [0; 4];
    let mut rest = text;
    for length in 1..=utf8.len() {
        let digits = rest.strip_prefix('%')?;
        let digits = digits
            .strip_prefix("25")
            .filter(|inner| hexadecimal_byte(inner).is_some())
            .unwrap_or(digits);
        utf8[length - 1] = hexadecimal_byte(digits)?;
        rest = &digits[2..];
        if let Ok(decoded) = str::from_utf8(&utf8[..length]) {
            return Some((decoded.chars().next()?, text.len() - rest.len()));
        }
    }
    None
}

/// `&#64;`, `&#x40;`, `&commat;`, or `&amp;#64;`, which was escaped twice.
fn html_escape(text: &str) -> Option<(char, usize)> {
    let window = &text[..text.floor_char_boundary(MAX_ESCAPE_BYTES)];
    let entity_from = |start: usize| {
        let length = window[start..].find(|c: char| !c.is_ascii_alphanumeric() && c != '#')?;
        let end = start + length + 1;
        let name = window.get(start..end).filter(|name| name.ends_with(';'))?;
        let decoded = html_escape::decode_html_entities(&format!("&{name}"))
            .parse::<char>()
            .ok()?;
        Some((decoded, end))
    };
    let escaped_twice = if window.starts_with("&amp;") {
        entity_from("&amp;".len())
    } else {
        None
    };
    escaped_twice.or_else(|| entity_from("&".len()))
}

/// `\n`, `\r`, `\t` or `\u0040`, since text may quote JSON, and the `\@` of Markdown and Perl.
fn backslash_escape(text: &str) -> Option<(char, usize)> {
    let backslashes = text
        .bytes()
        .take(MAX_BACKSLASHES)
        .take_while(|byte| *byte == b'\\')
        .count();
    let after_letter = backslashes + 1;
    match text.as_bytes().get(backslashes)? {
        b'n' => Some(('\n', after_letter)),
        b'r' => Some(('\r', after_letter)),
        b't' => Some(('\t', after_letter)),
        b'@' => Some(('@', after_letter)),
        b'u' => {
            let code = hexadecimal(text.get(after_letter..after_letter + 4)?)?;
            Some((
                char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER),
                after_letter + 4,
            ))
        }
        _ => None,
    }
}

fn hexadecimal(digits: &str) -> Option<u32> {
    digits
        .chars()
        .try_fold(0, |number, digit| Some(number * 16 + digit.to_digit(16)?))
}

/// The ASCII character that `c` is another form of, or else `c`. `None` if it is invisible.
fn plain_form(c: char) -> Option<char> {
    match c {
        '\n' | '\r' => Some(c),
        _ if c.is_whitespace() => Some(' '),
        // Most text is in these ranges, which have nothing to change.
        ' '..='~' | 'Ѐ'..='ӿ' | 'ぁ'..='ヿ' | '一'..='鿿' => Some(c),
        // Only the hyphens and the minus sign. A longer dash separates words, and must not join one
        // to an address.
        '\u{2010}'..='\u{2012}' | '\u{2212}' => Some('-'),
        _ if INVISIBLE.contains(c) => None,
        _ if DIGITS.contains(c) => Some(any_ascii::any_ascii_char(c).parse().unwrap_or(c)),
        _ => {
            let mut compatible = c.nfkc();
            match (compatible.next(), compatible.next()) {
                (Some(plain), None) if plain.is_ascii() => Some(plain),
                _ => Some(c),
            }
        }
    }
}
