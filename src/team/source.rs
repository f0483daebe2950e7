//! Reads a team file, and points at the values in it.

use std::path::Path;

use serde::de::DeserializeOwned;
use toml::Spanned;

use crate::source::{Source, UnknownName, reword};
use crate::toolkit::open_unless_store;
use crate::{Error, text};

const MAX_BYTES: usize = 1 << 20;

pub(super) fn read(path: &Path) -> Result<String, String> {
    text::read(
        open_unless_store(path).map_err(|error| error.to_string())?,
        MAX_BYTES,
    )
}

impl Source {
    pub(super) fn parse<T: DeserializeOwned>(&self) -> Result<T, Error> {
        toml::from_str(self.text()).map_err(|error| {
            let message = error.message();
            let problem = misplaced_key(message).unwrap_or_else(|| reword(message));
            self.error(error.span(), problem)
        })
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
}

/// What to say if serde's message is about a key of the whole team that stands in a table.
fn misplaced_key(message: &str) -> Option<String> {
    let UnknownName { wrong, valid, .. } = UnknownName::in_message(message)?;
    let is_in_agent_limits = valid.contains(&"tool_calls");
    (wrong == "entry" || wrong == "tokens" && is_in_agent_limits).then(|| {
        format!("`{wrong}` is for the whole team, and belongs at the top, before the first table")
    })
}
