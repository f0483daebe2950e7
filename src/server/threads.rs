//! Stored threads and their approvals.

use axum::extract::State;
use axum::http::StatusCode;
use axum::{Extension, Json};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::error::ApiError;
use super::extract::{Path, PathIds, Query};
use super::{Caller, ServerState};
use crate::store::{Filter, ThreadInfo, ThreadStatus};
use crate::util::timestamp;
use crate::{Approval, Error, Event, LiveActor, Message, PendingApproval};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct EventsQuery {
    /// A position in the journal.
    #[serde(default)]
    pub(super) after: u64,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ApprovalsQuery {
    user: Option<String>,
    /// The greatest thread id of the page before.
    #[serde(default)]
    after: String,
    /// The approvals of at most this many threads. Default: of all.
    limit: Option<usize>,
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

/// A pending approval, with its thread.
#[derive(Serialize, JsonSchema)]
pub(super) struct ListedApproval {
    thread: String,
    user: Option<String>,
    /// In RFC 3339.
    since: String,
    #[serde(flatten)]
    approval: Approval,
}

impl From<ThreadInfo> for ThreadSummary {
    fn from(info: ThreadInfo) -> Self {
        Self {
            id: info.id,
            status: info.status,
            owner: info.owner,
            user: info.user,
            title: info.title,
            created: timestamp(info.created),
            updated: timestamp(info.updated),
        }
    }
}

impl From<PendingApproval> for ListedApproval {
    fn from(pending: PendingApproval) -> Self {
        Self {
            thread: pending.thread,
            user: pending.user,
            since: timestamp(pending.since),
            approval: pending.approval,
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
    let approvals = server.runtime.thread(&thread).approvals().await?;
    Ok(Json(Thread {
        summary: info.into(),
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

pub(super) async fn events(
    State(server): ServerState,
    Extension(caller): Extension<Caller>,
    Path(PathIds { thread, .. }): Path<PathIds>,
    Query(EventsQuery { after }): Query<EventsQuery>,
) -> Result<Json<Vec<Event>>, ApiError> {
    server.require_thread(&caller, &thread).await?;
    Ok(Json(server.runtime.threads().events(&thread, after).await?))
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

pub(super) async fn approvals(
    State(server): ServerState,
    Extension(caller): Extension<Caller>,
    Query(query): Query<ApprovalsQuery>,
) -> Result<Json<Vec<ListedApproval>>, ApiError> {
    let mut filter = Filter::default()
        .after(query.after)
        .limit(query.limit.unwrap_or(usize::MAX));
    filter.user = caller.acting_for(query.user)?;
    let pending = server.runtime.threads().approvals_in(&filter).await?;
    Ok(Json(pending.into_iter().map(Into::into).collect()))
}
