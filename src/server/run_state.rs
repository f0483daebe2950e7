//! The response to a request that gives a run.

use axum::Json;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::follow::{FollowedRun, is_interrupted};
use super::sse::{self, Continuity};
use crate::Outcome;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct WaitQuery {
    /// Whether to answer only when the run has ended or waits.
    #[serde(default)]
    pub(super) wait: bool,
}

/// Where a run stands.
#[derive(Serialize, JsonSchema)]
#[serde(tag = "status", rename_all = "snake_case")]
pub(super) enum RunState {
    /// It is at work, or queued.
    Running { thread: String, run: String },
    /// The server stopped before its end. It goes on at the next start, or on another node.
    Interrupted { thread: String, run: String },
    /// It has ended, or waits.
    #[serde(untagged)]
    Finished(Box<Outcome>),
}

impl IntoResponse for RunState {
    fn into_response(self) -> Response {
        let status = match self {
            Self::Running { .. } | Self::Interrupted { .. } => StatusCode::ACCEPTED,
            Self::Finished(_) => StatusCode::OK,
        };
        (status, Json(self)).into_response()
    }
}

/// What a client wants to be told of its run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ResponseMode {
    /// Its state now.
    Immediate,
    /// Its state once it has finished.
    Wait,
    /// Its events.
    Stream,
}

impl ResponseMode {
    pub(super) fn of(headers: &HeaderMap, query: WaitQuery) -> Self {
        if sse::is_wanted(headers) {
            Self::Stream
        } else if query.wait {
            Self::Wait
        } else {
            Self::Immediate
        }
    }

    pub(super) async fn respond(self, thread: String, mut followed: FollowedRun) -> Response {
        let run = followed.id().to_owned();
        let outcome = match self {
            Self::Stream => return sse::respond(followed.into_events(), Continuity::Continues),
            Self::Immediate if followed.finished_at_once().is_none() => None,
            Self::Immediate | Self::Wait => followed.outcome().await,
        };
        let state = match outcome {
            None => RunState::Running { thread, run },
            Some(outcome) if is_interrupted(&outcome) => RunState::Interrupted { thread, run },
            Some(outcome) => RunState::Finished(outcome.into()),
        };
        state.into_response()
    }
}
