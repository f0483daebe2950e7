//! Stored threads and their approvals.

use axum::extract::State;
use axum::http::StatusCode;
use axum::{Extension, Json};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::extract::{Path, Place, Query};
use super::fault::Fault;
use super::{App, Caller};
use crate::store::{Filter, ThreadInfo, ThreadStatus};
use crate::util::timestamp;
use crate::{Approval, Error, Event, LiveActor, Message};

const MAX_PAGE: usize = 1000;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Page {
    user: Option<String>,
    status: Option<ThreadStatus>,
    /// The last id of the page before.
    #[serde(default)]
    after: String,
    /// Default: 100. At most 1,000.
    limit: Option<usize>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Since {
    /// A position in the journal.
    #[serde(default)]
    after: u64,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ApprovalsPage {
    user: Option<String>,
    /// The greatest thread id of the page before.
    #[serde(default)]
    after: String,
    /// The approvals of at most this many threads. Default: of all.
    limit: Option<usize>,
}

/// A thread without its messages.
#[derive(Serialize, JsonSchema)]
pub(super) struct Summary {
    id: String,
    status: ThreadStatus,
    /// The agent that takes its next turn.
    owner: String,
    user: Option<String>,
    /// In RFC 3339.
    updated: String,
}

/// A thread as it was last committed.
#[derive(Serialize, JsonSchema)]
pub(super) struct Thread {
    #[serde(flatten)]
    summary: Summary,
    messages: Vec<Message>,
    #[schemars(with = "serde_json::Map<String, serde_json::Value>")]
    state: crate::State,
    approvals: Vec<Approval>,
}

/// An approval and its whereabouts.
#[derive(Serialize, JsonSchema)]
pub(super) struct Pending {
    thread: String,
    user: Option<String>,
    /// In RFC 3339.
    since: String,
    #[serde(flatten)]
    approval: Approval,
}

impl From<ThreadInfo> for Summary {
    fn from(
        ThreadInfo {
            id,
            status,
            owner,
            user,
            updated,
        }: ThreadInfo,
    ) -> Self {
        Self {
            id,
            status,
            owner,
            user,
            updated: timestamp(updated),
        }
    }
}

pub(super) async fn list(
    State(server): App,
    Extension(caller): Extension<Caller>,
    Query(Page {
        user,
        status,
        after,
        limit,
    }): Query<Page>,
) -> Result<Json<Vec<Summary>>, Fault> {
    let filter = Filter {
        user: caller.acting_for(user)?,
        status,
        after,
        limit: limit.unwrap_or(100).min(MAX_PAGE),
        ..Filter::default()
    };
    Ok(Json(
        server
            .runtime
            .threads()
            .list(&filter)
            .await?
            .into_iter()
            .map(Summary::from)
            .collect(),
    ))
}

pub(super) async fn read(
    State(server): App,
    Extension(caller): Extension<Caller>,
    Path(Place { thread, .. }): Path<Place>,
) -> Result<Json<Thread>, Fault> {
    let (summary, thread) = (
        server.reach(&caller, &thread).await?.into(),
        server.runtime.thread(&thread),
    );
    let (snapshot, approvals) = (thread.snapshot().await?, thread.approvals().await?);
    Ok(Json(Thread {
        summary,
        messages: snapshot.messages,
        state: snapshot.state,
        approvals,
    }))
}

pub(super) async fn delete(
    State(server): App,
    Extension(caller): Extension<Caller>,
    Path(Place { thread, .. }): Path<Place>,
) -> Result<StatusCode, Fault> {
    server.reach(&caller, &thread).await?;
    server.runtime.threads().delete(&thread).await?;
    server.rejected.forget(&thread);
    Ok(StatusCode::NO_CONTENT)
}

pub(super) async fn events(
    State(server): App,
    Extension(caller): Extension<Caller>,
    Path(Place { thread, .. }): Path<Place>,
    Query(Since { after }): Query<Since>,
) -> Result<Json<Vec<Event>>, Fault> {
    server.reach(&caller, &thread).await?;
    Ok(Json(server.runtime.threads().events(&thread, after).await?))
}

pub(super) async fn history(
    State(server): App,
    Extension(caller): Extension<Caller>,
    Path(Place { thread, id }): Path<Place>,
) -> Result<Json<Vec<Message>>, Fault> {
    server.reach(&caller, &thread).await?;
    match server.runtime.threads().history(&thread, &id).await {
        Ok(messages) if !messages.is_empty() => return Ok(Json(messages)),
        Ok(_) | Err(Error::NotFound(_)) => {}
        Err(error) => return Err(error.into()),
    }
    // A subagent commits nothing before its first reply.
    let is_meant = |actor: &LiveActor| {
        actor.thread() == thread && actor.source().is_some_and(|source| source.invocation == id)
    };
    if server.runtime.actors().iter().any(is_meant) {
        Ok(Json(Vec::new()))
    } else {
        Err(Fault::missing("invocation", &id))
    }
}

pub(super) async fn approvals(
    State(server): App,
    Extension(caller): Extension<Caller>,
    Query(page): Query<ApprovalsPage>,
) -> Result<Json<Vec<Pending>>, Fault> {
    let mut filter = Filter::default()
        .after(page.after)
        .limit(page.limit.unwrap_or(usize::MAX));
    filter.user = caller.acting_for(page.user)?;
    let pending = server
        .runtime
        .threads()
        .approvals_in(&filter)
        .await?
        .into_iter();
    let listed = |crate::PendingApproval {
                      thread,
                      user,
                      since,
                      approval,
                  }| Pending {
        thread,
        user,
        since: timestamp(since),
        approval,
    };
    Ok(Json(pending.map(listed).collect()))
}
