//! The text of a team file or a cases file, and errors that point into it.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use unicode_width::UnicodeWidthStr;

use crate::Error;
use crate::util::{excerpt, suggest};

/// An error gives the number of a longer line, and not its text.
const MAX_SHOWN_BYTES: usize = 300;
/// What serde calls a type, and what a user is told to write.
const TYPE_NAMES: [(&str, &str); 7] = [
    ("a nonzero usize", "a whole number above 0"),
    ("a nonzero u64", "a whole number above 0"),
    ("a nonzero u32", "a whole number above 0"),
    ("f64", "a number"),
    ("usize", "a whole number, 0 or more"),
    ("u64", "a whole number, 0 or more"),
    ("u32", "a whole number, 0 or more"),
];

#[derive(Clone)]
pub(crate) struct Source {
    path: PathBuf,
    text: Arc<str>,
}

impl Source {
    pub(crate) fn new(path: PathBuf, text: String) -> Self {
        Self {
            path,
            text: text.into(),
        }
    }

    pub(crate) fn text(&self) -> &str {
        &self.text
    }

    #[cfg(feature = "team")]
    pub(crate) fn path(&self) -> &std::path::Path {
        &self.path
    }

    /// Where a path in the file leads.
    pub(crate) fn resolve(&self, path: &str) -> PathBuf {
        self.path.with_file_name("").join(path)
    }

    /// `message` after the file's path and the number of the line that has this offset.
    pub(crate) fn locate(&self, offset: usize, message: impl std::fmt::Display) -> String {
        let number = self.line_number(offset);
        format!("{}:{number}: {message}", self.path.display())
    }

    fn line_number(&self, offset: usize) -> usize {
        let before = self.text.get(..offset).unwrap_or_default();
        before.matches('\n').count() + 1
    }

    /// An error that shows the line on which `span` starts, if that is safe and short enough.
    pub(crate) fn error(&self, span: Option<Range<usize>>, problem: impl ToString) -> Error {
        let problem = excerpt(&problem.to_string(), 1000);
        let Some(span) = span.filter(|span| self.text.is_char_boundary(span.start)) else {
            return Error::Config(format!("{}: {problem}", self.path.display()));
        };
        let mut message = self.locate(span.start, problem);
        let line_start = self.text[..span.start].rfind('\n').map_or(0, |end| end + 1);
        let line = self.text[line_start..].lines().next().unwrap_or_default();
        if line.contains(['\u{a0}', '“', '”']) && self.text.parse::<toml::Table>().is_err() {
            message += "; TOML takes no non-breaking spaces or curly quotes outside a string";
        }
        if line.len() <= MAX_SHOWN_BYTES && !line.trim().is_empty() && !may_hold_secret(line) {
            let within_line = span.start - line_start..span.end.saturating_sub(line_start);
            message += &underline(self.line_number(span.start), line, within_line);
        }
        Error::Config(message)
    }
}

fn may_hold_secret(line: &str) -> bool {
    let key = line.split('=').next().unwrap_or_default().to_lowercase();
    let is_secret_key = ["key", "secret", "headers", "env", "proxy"]
        .iter()
        .any(|word| key.trim_end().ends_with(word));
    is_secret_key && !line.contains("${")
}

/// Draws `line` after its number, and below it a mark under the bytes in `span`.
fn underline(number: usize, line: &str, span: Range<usize>) -> String {
    let without_tabs = |text: &str| text.replace('\t', "    ");
    let column = |offset| without_tabs(&line[..line.floor_char_boundary(offset)]).width();
    let start = column(span.start);
    let length = column(span.end).saturating_sub(start).max(1);

    let number = number.to_string();
    let margin = " ".repeat(number.len());
    let line = without_tabs(line);
    let indent = " ".repeat(start);
    let mark = "─".repeat(length);
    format!("\n {number} │ {line}\n {margin} · {indent}{mark}")
}

/// Without the text, which may hold a server's key.
impl std::fmt::Debug for Source {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Source").field(&self.path).finish()
    }
}

/// Puts a message of serde or the TOML parser into a user's words. Their errors carry nothing but
/// that text and a span.
pub(crate) fn reword(message: &str) -> String {
    if message.starts_with("invalid unquoted key") {
        return "a name with anything but ASCII letters, digits, `_` and `-` needs quotes, as in \
                [agents.\"経理\"]"
            .into();
    }
    if let Some(UnknownName { kind, wrong, valid }) = UnknownName::in_message(message) {
        let hint = suggest(wrong, valid);
        return format!("unknown {kind} `{}`; {hint}", excerpt(wrong, 100));
    }
    let mut message = message.trim().replace('\n', "; ");
    for (rust_type, words) in TYPE_NAMES {
        message = message.replace(
            &format!("expected {rust_type}"),
            &format!("expected {words}"),
        );
    }
    message
}

/// A key or a value that serde has refused.
pub(crate) struct UnknownName<'a> {
    kind: &'static str,
    pub(crate) wrong: &'a str,
    pub(crate) valid: Vec<&'a str>,
}

impl<'a> UnknownName<'a> {
    pub(crate) fn in_message(message: &'a str) -> Option<Self> {
        let (kind, rest) = match message.strip_prefix("unknown field `") {
            Some(rest) => ("key", rest),
            None => ("value", message.strip_prefix("unknown variant `")?),
        };
        let (wrong, expected) = rest.rsplit_once("`, expected ")?;
        let valid = expected.split('`').skip(1).step_by(2).collect();
        Some(Self { kind, wrong, valid })
    }
}
