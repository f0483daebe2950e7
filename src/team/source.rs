//! A team file's text, and errors that point into it.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use miette::{GraphicalReportHandler, GraphicalTheme, LabeledSpan, MietteDiagnostic, Report};
use serde::de::DeserializeOwned;
use toml::Spanned;

use crate::toolkit::open_unless_store;
use crate::util::{excerpt, suggest};
use crate::{Error, text};

const MAX_BYTES: usize = 1 << 20;
/// A longer line is named but not shown.
const MAX_SHOWN_BYTES: usize = 300;

#[derive(Clone)]
pub(super) struct Source {
    path: PathBuf,
    text: Arc<str>,
}

pub(super) fn read(path: &Path) -> Result<String, String> {
    text::read(
        open_unless_store(path).map_err(|error| error.to_string())?,
        MAX_BYTES,
    )
}

impl Source {
    pub(super) fn new(path: PathBuf, text: String) -> Self {
        Self {
            path,
            text: text.into(),
        }
    }

    pub(super) fn parse<T: DeserializeOwned>(&self) -> Result<T, Error> {
        toml::from_str(&self.text)
            .map_err(|error| self.error(error.span(), reword(error.message())))
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    /// Where a path in the file leads.
    pub(super) fn resolve(&self, path: &str) -> PathBuf {
        self.path.with_file_name("").join(path)
    }

    pub(super) fn at<T>(&self, place: &Spanned<T>, problem: impl ToString) -> Error {
        self.error(Some(place.span()), problem)
    }

    /// Like [`at`](Self::at), without showing the line.
    pub(super) fn on_line_of<T>(
        &self,
        place: &Spanned<T>,
        problem: impl std::fmt::Display,
    ) -> Error {
        Error::Config(self.locate(place.span().start, problem))
    }

    /// `message` after the file's path and the number of the line that has this offset.
    pub(super) fn locate(&self, offset: usize, message: impl std::fmt::Display) -> String {
        let number = self
            .text
            .get(..offset)
            .unwrap_or_default()
            .matches('\n')
            .count()
            + 1;
        format!("{}:{number}: {message}", self.path.display())
    }

    pub(super) fn error(&self, span: Option<Range<usize>>, problem: impl ToString) -> Error {
        let (path, problem) = (self.path.display(), excerpt(&problem.to_string(), 1000));
        let Some((before, span)) = span.and_then(|span| Some((self.text.get(..span.start)?, span)))
        else {
            return Error::Config(format!("{path}: {problem}"));
        };
        let number = before.matches('\n').count() + 1;
        let mut message = format!("{path}:{number}: {problem}");
        let line_start = before.rfind('\n').map_or(0, |end| end + 1);
        let line = self.text[line_start..].lines().next().unwrap_or_default();
        if line.contains(['\u{a0}', '“', '”']) && self.text.parse::<toml::Table>().is_err() {
            message
                .push_str("; TOML takes no non-breaking spaces or curly quotes outside a string");
        }
        let key = line.split('=').next().unwrap_or_default().to_lowercase();
        let may_be_secret = !line.contains("${")
            && ["key", "secret", "headers", "env", "proxy"]
                .iter()
                .any(|word| key.trim_end().ends_with(word));
        if line.len() <= MAX_SHOWN_BYTES && !line.trim().is_empty() && !may_be_secret {
            // The line alone, under its own number.
            let source = "\n".repeat(number - 1) + line;
            let moved = |offset: usize| {
                number - 1 + line.floor_char_boundary(offset.saturating_sub(line_start))
            };
            let label = LabeledSpan::underline(moved(span.start)..moved(span.end));
            let report =
                Report::new(MietteDiagnostic::new("").with_label(label)).with_source_code(source);
            let mut drawn = String::new();
            GraphicalReportHandler::new_themed(GraphicalTheme::unicode_nocolor())
                .render_report(&mut drawn, report.as_ref())
                .ok();
            let rows = drawn
                .lines()
                .filter(|row| row.trim_end().contains(" │ ") || row.contains(" · "));
            message.extend(rows.map(|row| format!("\n{row}")));
        }
        Error::Config(message)
    }
}

/// Without the text, which may hold a server's key.
impl std::fmt::Debug for Source {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Source").field(&self.path).finish()
    }
}

/// serde lists every valid name, also where one is near and would help more.
fn reword(message: &str) -> String {
    if message.starts_with("invalid unquoted key") {
        return "a name with anything but ASCII letters, digits, `_` and `-` needs quotes, as in \
                [agents.\"経理\"]"
            .into();
    }
    let unknown = [("unknown field `", "key"), ("unknown variant `", "value")]
        .into_iter()
        .find_map(|(prefix, kind)| {
            let (wrong, valid) = message.strip_prefix(prefix)?.rsplit_once("`, expected ")?;
            if wrong == "entry" || wrong == "tokens" && valid.contains("`tool_calls`") {
                return Some(format!(
                    "`{wrong}` is for the whole team, and belongs at the top, before the first \
                     table"
                ));
            }
            Some(format!(
                "unknown {kind} `{}`; {}",
                excerpt(wrong, 100),
                suggest(wrong, valid.split('`').skip(1).step_by(2))
            ))
        });
    let plain = [
        ("a nonzero usize", "a whole number above 0"),
        ("a nonzero u64", "a whole number above 0"),
        ("a nonzero u32", "a whole number above 0"),
        ("f64", "a number"),
    ];
    let whole = ["usize", "u64", "u32"].map(|name| (name, "a whole number, 0 or more"));
    let reword_type = |text: String, (name, words)| {
        text.replace(&format!("expected {name}"), &format!("expected {words}"))
    };
    unknown.unwrap_or_else(|| {
        plain
            .into_iter()
            .chain(whole)
            .fold(message.trim().replace('\n', "; "), reword_type)
    })
}
