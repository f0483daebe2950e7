//! What threads wait for, and the requests that end it: decisions, answers and signals.

use std::collections::HashMap;

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use super::access::Reservation;
use super::commands::accept;
use super::error::ApiError;
use super::extract::{Body, Path, PathIds, Query};
use super::run_state::{ResponseMode, WaitQuery};
use super::{Caller, ServerState};
use crate::store::Filter;
use crate::util::timestamp;
use crate::{Approval, PendingApproval, PendingWait, Threads, Wait};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct PendingQuery {
    user: Option<String>,
    /// The greatest thread id of the page before.
    #[serde(default)]
    after: String,
    /// Those of at most this many threads. Default: of all.
    limit: Option<usize>,
}

/// A pending wait, with its thread.
#[derive(Serialize, JsonSchema)]
pub(super) struct ListedWait {
    thread: String,
    /// The thread's title.
    title: Option<String>,
    run: String,
    user: Option<String>,
    /// In RFC 3339.
    since: String,
    #[serde(flatten)]
    wait: Wait,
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

/// A decision on a tool call that waits for approval.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct DecisionRequest {
    approved: bool,
    /// Arguments to use in place of the model's.
    arguments: Option<Value>,
    /// What the model is told of a rejection.
    #[serde(default)]
    reason: String,
    /// Makes the request safe to repeat.
    key: Option<String>,
}

/// What ends a question or a deferred call: either `value` or `reject`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct AnswerRequest {
    /// The answer, or the call's result.
    #[serde(default, deserialize_with = "even_if_null")]
    value: Option<Value>,
    /// Declines the question or fails the call, for this reason.
    reject: Option<String>,
    /// Makes the request safe to repeat.
    key: Option<String>,
}

fn even_if_null<'de, D: Deserializer<'de>>(json: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(json).map(Some)
}

/// A signal for whatever waits for its name, now or later.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct SignalRequest {
    #[serde(default)]
    value: Value,
    /// Makes the request safe to repeat.
    key: Option<String>,
}

#[derive(Deserialize)]
pub(super) struct SignalPath {
    thread: String,
    signal: String,
}

impl PendingQuery {
    fn into_filter(self, caller: &Caller) -> Result<Filter, ApiError> {
        let mut filter = Filter::default()
            .after(self.after)
            .limit(self.limit.unwrap_or(usize::MAX));
        filter.user = caller.acting_for(self.user)?;
        Ok(filter)
    }
}

impl ListedWait {
    fn new(pending: PendingWait, title: Option<String>) -> Self {
        Self {
            thread: pending.thread,
            title,
            run: pending.run,
            user: pending.user,
            since: timestamp(pending.since),
            wait: pending.wait,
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

pub(super) async fn list(
    State(server): ServerState,
    Extension(caller): Extension<Caller>,
    Query(query): Query<PendingQuery>,
) -> Result<Json<Vec<ListedWait>>, ApiError> {
    let filter = query.into_filter(&caller)?;
    let threads = server.runtime.threads();
    let mut titles = HashMap::new();
    let mut listed = Vec::new();
    for pending in threads.waits_in(&filter).await? {
        if !titles.contains_key(&pending.thread) {
            let info = threads
                .list(&Filter::default().id(&pending.thread))
                .await?
                .pop();
            titles.insert(pending.thread.clone(), info.and_then(|info| info.title));
        }
        let title = titles[&pending.thread].clone();
        listed.push(ListedWait::new(pending, title));
    }
    Ok(Json(listed))
}

pub(super) async fn approvals(
    State(server): ServerState,
    Extension(caller): Extension<Caller>,
    Query(query): Query<PendingQuery>,
) -> Result<Json<Vec<ListedApproval>>, ApiError> {
    let filter = query.into_filter(&caller)?;
    let pending = server.runtime.threads().approvals_in(&filter).await?;
    Ok(Json(pending.into_iter().map(Into::into).collect()))
}

pub(super) async fn decide(
    State(server): ServerState,
    Extension(caller): Extension<Caller>,
    Path(PathIds { thread, id }): Path<PathIds>,
    Query(query): Query<WaitQuery>,
    headers: HeaderMap,
    Body(request): Body<DecisionRequest>,
) -> Result<Response, ApiError> {
    let info = server.require_thread(&caller, &thread).await?;
    let handle = server.runtime.thread(&thread);
    let mut decision = if request.approved {
        handle.approve(&id)
    } else {
        handle.reject(&id, &request.reason)
    };
    if let Some(arguments) = request.arguments {
        decision = decision.arguments(arguments);
    }
    if let Some(key) = request.key {
        decision = decision.key(key);
    }
    let followed = accept(
        server,
        caller.sign(decision).stream(),
        Reservation::of_stored(info),
    )
    .await?;
    Ok(ResponseMode::of(&headers, query)
        .respond(thread, followed)
        .await)
}

pub(super) async fn answer(
    State(server): ServerState,
    Extension(caller): Extension<Caller>,
    Path(PathIds { thread, id }): Path<PathIds>,
    Query(query): Query<WaitQuery>,
    headers: HeaderMap,
    Body(request): Body<AnswerRequest>,
) -> Result<Response, ApiError> {
    let info = server.require_thread(&caller, &thread).await?;
    let handle = server.runtime.thread(&thread);
    let mut answer = match (request.value, request.reject) {
        (Some(value), None) => handle.answer(&id, value),
        (None, Some(reason)) => handle.reject(&id, &reason),
        _ => return Err(ApiError::input("the body needs either `value` or `reject`")),
    };
    if let Some(key) = request.key {
        answer = answer.key(key);
    }
    let followed = accept(
        server,
        caller.sign(answer).stream(),
        Reservation::of_stored(info),
    )
    .await?;
    Ok(ResponseMode::of(&headers, query)
        .respond(thread, followed)
        .await)
}

pub(super) async fn signal(
    State(server): ServerState,
    Extension(caller): Extension<Caller>,
    Path(SignalPath {
        thread,
        signal: name,
    }): Path<SignalPath>,
    Query(query): Query<WaitQuery>,
    headers: HeaderMap,
    Body(request): Body<SignalRequest>,
) -> Result<Response, ApiError> {
    let info = server.require_thread(&caller, &thread).await?;
    let mut signal = server.runtime.thread(&thread).signal(name, request.value);
    if let Some(key) = request.key {
        signal = signal.key(key);
    }
    signal = if caller.is_operator {
        signal.by_operator(caller.name)
    } else {
        signal.by(caller.name)
    };
    let Some(run) = signal.await? else {
        return Ok(StatusCode::NO_CONTENT.into_response());
    };
    let followed = accept(server, run, Reservation::of_stored(info)).await?;
    Ok(ResponseMode::of(&headers, query)
        .respond(thread, followed)
        .await)
}

/// A thread's pending waits. Those of its latest run come after those of earlier runs' tasks.
pub(super) async fn latest_run_last(
    threads: &Threads,
    thread: &str,
) -> Result<Vec<PendingWait>, crate::Error> {
    let mut waits = threads.waits_of(thread).await?;
    if waits.windows(2).any(|pair| pair[0].run != pair[1].run)
        && let Some(latest) = threads.runs(thread).await?.pop()
    {
        waits.sort_by_key(|pending| pending.run == latest.id);
    }
    Ok(waits)
}
