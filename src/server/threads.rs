//! Stored threads.

use axum::extract::State;
use axum::http::StatusCode;
use axum::{Extension, Json};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::error::ApiError;
use super::extract::{Body, Path, PathIds};
use super::{Caller, ServerState};
use crate::store::{ThreadInfo, ThreadStatus};
use crate::util::timestamp;
use crate::{Approval, Error, LiveActor, Message, Wait};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct EventsQuery {
    /// A position in the journal.
    #[serde(default)]
    pub(super) after: u64,
}

/// A copy of a thread.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ForkRequest {
    /// The id of the new thread.
    to: String,
    /// The position of the last step to copy. Default: all of them.
    at: Option<u64>,
}

/// An image or a PDF. It is sent as JSON, so that no browser opens it as a page of this origin.
#[derive(Serialize, JsonSchema)]
pub(super) struct AttachmentBody {
    media_type: String,
    base64: String,
}

/// A thread without its messages.
#[derive(Serialize, JsonSchema)]
pub(super) struct ThreadSummary {
    id: String,
    status: ThreadStatus,
    /// The agent that takes its next turn.
    owner: String,
    user: Option<String>,
    /// The start of its first prompt, on one line.
    title: Option<String>,
    /// In RFC 3339.
    created: String,
    /// In RFC 3339.
    updated: String,
    /// Those that are pending, oldest first.
    waits: Vec<Wait>,
}

/// A thread as it was last committed.
#[derive(Serialize, JsonSchema)]
pub(super) struct Thread {
    #[serde(flatten)]
    summary: ThreadSummary,
    messages: Vec<Message>,
    #[schemars(with = "serde_json::Map<String, serde_json::Value>")]
    state: crate::State,
    approvals: Vec<Approval>,
}

impl ThreadSummary {
    pub(super) fn new(info: ThreadInfo, waits: Vec<Wait>) -> Self {
        Self {
            id: info.id,
            status: info.status,
            owner: info.owner,
            user: info.user,
            title: info.title,
            created: timestamp(info.created),
            updated: timestamp(info.updated),
            waits,
        }
    }
}

pub(super) async fn read(
    State(server): ServerState,
    Extension(caller): Extension<Caller>,
    Path(PathIds { thread, .. }): Path<PathIds>,
) -> Result<Json<Thread>, ApiError> {
    let info = server.require_thread(&caller, &thread).await?;
    let snapshot = server.runtime.threads().read(&thread).await?;
    let waits = server.runtime.thread(&thread).waits().await?;
    let approvals = waits.iter().filter_map(Wait::approval).collect();
    Ok(Json(Thread {
        summary: ThreadSummary::new(info, waits),
        messages: snapshot.messages,
        state: snapshot.state,
        approvals,
    }))
}

pub(super) async fn delete(
    State(server): ServerState,
    Extension(caller): Extension<Caller>,
    Path(PathIds { thread, .. }): Path<PathIds>,
) -> Result<StatusCode, ApiError> {
    server.require_thread(&caller, &thread).await?;
    server.runtime.threads().delete(&thread).await?;
    server.rejected.forget(&thread);
    Ok(StatusCode::NO_CONTENT)
}

/// For operators alone: a copy can be resumed, and so would let a user repeat a call that an operator
/// has approved once.
pub(super) async fn fork(
    State(server): ServerState,
    Extension(caller): Extension<Caller>,
    Path(PathIds { thread, .. }): Path<PathIds>,
    Body(ForkRequest { to, at }): Body<ForkRequest>,
) -> Result<StatusCode, ApiError> {
    let info = server.require_thread(&caller, &thread).await?;
    caller.require_operator("fork a thread")?;
    let _reservation = server.reserve(&caller, &to, info.user).await?;
    server.runtime.threads().fork(&thread, &to, at).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub(super) async fn attachment(
    State(server): ServerState,
    Extension(caller): Extension<Caller>,
    Path(PathIds { thread, id }): Path<PathIds>,
) -> Result<Json<AttachmentBody>, ApiError> {
    server.require_thread(&caller, &thread).await?;
    let file = server.runtime.threads().attachment(&thread, &id).await?;
    Ok(Json(AttachmentBody {
        media_type: file.media_type().into(),
        base64: file.base64().into(),
    }))
}

pub(super) async fn discard_message(
    State(server): ServerState,
    Extension(caller): Extension<Caller>,
    Path(PathIds { thread, id }): Path<PathIds>,
) -> Result<StatusCode, ApiError> {
    server.require_thread(&caller, &thread).await?;
    server
        .runtime
        .threads()
        .discard_message(&thread, &id)
        .await?;
    Ok(StatusCode::NO_CONTENT)
}

pub(super) async fn history(
    State(server): ServerState,
    Extension(caller): Extension<Caller>,
    Path(PathIds { thread, id }): Path<PathIds>,
) -> Result<Json<Vec<Message>>, ApiError> {
    server.require_thread(&caller, &thread).await?;
    match server.runtime.threads().history(&thread, &id).await {
        Ok(messages) if !messages.is_empty() => return Ok(Json(messages)),
        Ok(_) | Err(Error::NotFound(_)) => {}
        Err(error) => return Err(error.into()),
    }
    // A live subagent may have no history yet, since it commits none before its first reply.
    let is_match = |actor: &LiveActor| {
        actor.thread() == thread && actor.source().is_some_and(|source| source.invocation == id)
    };
    if server.runtime.actors().iter().any(is_match) {
        Ok(Json(Vec::new()))
    } else {
        Err(ApiError::not_found("invocation", &id))
    }
}
