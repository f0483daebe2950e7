//! A response's id, which says where in which thread the response is.

use std::fmt;
use std::str::FromStr;

use crate::server::error::ApiError;
use crate::server::openai::paused::thread_in;
use crate::util::{digest, new_id};

const RUN: &str = "run";
const UNSTORED: &str = "none";

/// It is spelled `resp_THREAD_AFTER_START_MODEL`.
pub(super) struct ResponseId {
    pub(super) thread: String,
    /// All its events lie past this position.
    pub(super) after: u64,
    pub(super) start: Start,
    /// A digest of the agent's name that the request gave.
    model: String,
}

/// What a response begins with. It ends when the thread's owner next ends or waits.
#[derive(PartialEq, Eq)]
pub(super) enum Start {
    /// The next start of an owner.
    Run,
    /// The end of the wait whose id has this digest.
    Wait(String),
    /// Nothing, since a guardrail has turned its prompt away. The text only makes the id unique.
    Unstored(String),
}

impl Start {
    pub(super) fn wait(id: &str) -> Self {
        Self::Wait(format!("{:.8}", digest(id.as_bytes())))
    }

    pub(super) fn unstored() -> Self {
        Self::Unstored(format!("{:.6}", digest(new_id().as_bytes())))
    }
}

impl ResponseId {
    pub(super) fn new(thread: &str, after: u64, start: Start, model: &str) -> Self {
        Self {
            thread: thread.into(),
            after,
            start,
            model: model_digest(model),
        }
    }

    /// Whether it is a conversation's first response, and was not stored.
    pub(super) fn has_no_thread(&self) -> bool {
        self.after == 0 && matches!(self.start, Start::Unstored(_))
    }

    pub(super) fn was_asked_of(&self, model: &str) -> bool {
        self.model == model_digest(model)
    }
}

fn model_digest(model: &str) -> String {
    format!("{:.6}", digest(model.as_bytes()))
}

impl fmt::Display for ResponseId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let start = match &self.start {
            Start::Run => RUN,
            Start::Wait(digest) => digest,
            Start::Unstored(unique) => &format!("{UNSTORED}{unique}"),
        };
        write!(
            f,
            "resp_{}_{}_{start}_{}",
            self.thread, self.after, self.model
        )
    }
}

impl FromStr for ResponseId {
    type Err = ApiError;

    fn from_str(text: &str) -> Result<Self, ApiError> {
        let parse = || {
            let rest = text.strip_prefix("resp_")?;
            let [_, after, start, model] = *Vec::from_iter(rest.splitn(4, '_')) else {
                return None;
            };
            Some(Self {
                thread: thread_in(rest)?.into(),
                after: after.parse().ok()?,
                start: match start.strip_prefix(UNSTORED) {
                    Some(unique) => Start::Unstored(unique.into()),
                    None if start == RUN => Start::Run,
                    None => Start::Wait(start.into()),
                },
                model: model.into(),
            })
        };
        parse().ok_or_else(|| ApiError::not_found("response", text))
    }
}
