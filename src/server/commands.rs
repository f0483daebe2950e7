//! The requests that change a thread's work: ask, resume, steer and cancel.

use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use tracing::Instrument;

use super::access::Reservation;
use super::error::ApiError;
use super::extract::{Body, Path, PathIds, Query, attachment};
use super::follow::FollowedRun;
use super::run_state::{ResponseMode, RunState, WaitQuery};
use super::{Caller, Server, ServerState};
use crate::{Ask, Attachment, Budget, Error, IfBusy, Run, Thread};

/// A message to a thread's owner.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct AskRequest {
    prompt: String,
    /// Whom an operator asks for. Default: the thread's user.
    user: Option<String>,
    /// Lets `user` ask on another user's thread, which stays theirs. Only an operator may set it.
    #[serde(default)]
    share: bool,
    /// Makes another user's thread that of `user`. Only an operator may set it.
    #[serde(default)]
    reassign: bool,
    /// The agent that is to own the thread and take the turn.
    agent: Option<String>,
    /// A value for the run's tools and instructions. Only an operator may give one.
    context: Option<Value>,
    /// Makes the request safe to repeat.
    key: Option<String>,
    #[serde(default)]
    if_busy: IfBusy,
    /// Leaves it to whichever node has room, and answers once it is stored.
    #[serde(default)]
    enqueue: bool,
    /// Images and PDFs.
    #[serde(default)]
    attachments: Vec<Upload>,
    /// The JSON schema that the answer must match.
    output: Option<Value>,
    /// The name of the model for the agents that name none. Only one that the team file or the
    /// host offers is taken, never a spec or an address.
    model: Option<String>,
    budget: Option<BudgetRequest>,
}

/// A file in base64, with or without its name.
#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "base64, or an object with `name` and `base64`")]
enum Upload {
    Bare(String),
    Named { name: String, base64: String },
}

impl Upload {
    fn decode(&self) -> Result<Attachment, ApiError> {
        match self {
            Self::Bare(base64) => attachment(base64),
            Self::Named { name, base64 } => Ok(attachment(base64)?.named(name)),
        }
    }
}

/// What a run may spend, with its subagents, tasks, judges and summarizers. It can only lower the
/// server's limits.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct BudgetRequest {
    model_calls: Option<u64>,
    /// Read and written.
    tokens: Option<u64>,
    /// In the currency of the models' prices.
    cost: Option<f64>,
    /// Working time. Waits and downtime do not count.
    seconds: Option<f64>,
}

impl BudgetRequest {
    fn into_budget(self) -> Result<Budget, ApiError> {
        let mut budget = Budget::default();
        if let Some(calls) = self.model_calls {
            budget = budget.model_calls(calls);
        }
        if let Some(tokens) = self.tokens {
            budget = budget.tokens(tokens);
        }
        if let Some(cost) = self.cost {
            budget = budget.cost(cost);
        }
        if let Some(seconds) = self.seconds {
            let time = Duration::try_from_secs_f64(seconds)
                .map_err(|_| ApiError::input("the budget's `seconds` are out of range"))?;
            budget = budget.time(time);
        }
        Ok(budget)
    }
}

/// A message to an agent at work.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct SteerRequest {
    message: String,
    /// The invocation of a subagent or task. Default: the owner.
    to: Option<String>,
    /// Makes the request safe to repeat.
    key: Option<String>,
    /// Images and PDFs.
    #[serde(default)]
    attachments: Vec<Upload>,
}

impl AskRequest {
    fn check(&self, caller: &Caller) -> Result<(), ApiError> {
        if self.context.is_some() {
            caller.require_operator("give a run's context")?;
        }
        if self.share || self.reassign {
            caller.require_operator("share or reassign a thread")?;
        }
        if self.reassign && (self.share || self.user.is_none()) {
            return Err(ApiError::input(
                "`reassign` needs a `user`, and excludes `share`",
            ));
        }
        Ok(())
    }

    /// The ask, still without its user.
    fn into_ask(self, thread: &Thread, caller: Caller) -> Result<Ask, ApiError> {
        let mut ask = caller
            .apply_to(thread.ask(self.prompt), self.model.as_deref())?
            .context(self.context.unwrap_or(caller.context))
            .if_busy(self.if_busy);
        if let Some(budget) = self.budget {
            ask = ask.budget(budget.into_budget()?);
        }
        for upload in &self.attachments {
            ask = ask.attach(upload.decode()?);
        }
        if self.share {
            ask = ask.share();
        }
        if self.reassign {
            ask = ask.reassign();
        }
        if let Some(agent) = &self.agent {
            ask = ask.agent(agent);
        }
        if let Some(schema) = self.output {
            ask = ask.output_schema(schema);
        }
        if let Some(key) = self.key {
            ask = ask.key(key);
        }
        Ok(ask)
    }
}

pub(super) async fn ask(
    State(server): ServerState,
    Extension(caller): Extension<Caller>,
    Path(PathIds { thread, .. }): Path<PathIds>,
    Query(query): Query<WaitQuery>,
    headers: HeaderMap,
    Body(request): Body<AskRequest>,
) -> Result<Response, ApiError> {
    request.check(&caller)?;
    let reservation = server
        .reserve(&caller, &thread, request.user.clone())
        .await?;
    let is_enqueued = request.enqueue;
    let mut ask = request.into_ask(&server.runtime.thread(&thread), caller)?;
    if let Some(user) = &reservation.user {
        ask = ask.user(user);
    }

    let mode = ResponseMode::of(&headers, query);
    if is_enqueued {
        if mode != ResponseMode::Immediate {
            return Err(ApiError::input(
                "an enqueued run is answered for at once; follow it by its id",
            ));
        }
        let run = ask.enqueue().await?;
        return Ok(RunState::Running { thread, run }.into_response());
    }
    let mut run = ask.stream();
    if mode == ResponseMode::Stream {
        // A request that is repeated with its key gets a run that may have begun long ago.
        run = run.events_after(0);
    }
    let followed = accept(server, run, reservation).await?;
    Ok(mode.respond(thread, followed).await)
}

pub(super) async fn resume(
    State(server): ServerState,
    Extension(caller): Extension<Caller>,
    Path(PathIds { thread, .. }): Path<PathIds>,
    Query(query): Query<WaitQuery>,
    headers: HeaderMap,
) -> Result<Response, ApiError> {
    let info = server.require_thread(&caller, &thread).await?;
    let run = server.runtime.thread(&thread).resume();
    let followed = accept(server, run, Reservation::of_stored(info)).await?;
    Ok(ResponseMode::of(&headers, query)
        .respond(thread, followed)
        .await)
}

pub(super) async fn steer(
    State(server): ServerState,
    Extension(caller): Extension<Caller>,
    Path(PathIds { thread, .. }): Path<PathIds>,
    Body(request): Body<SteerRequest>,
) -> Result<StatusCode, ApiError> {
    server.require_thread(&caller, &thread).await?;
    let handle = server.runtime.thread(&thread);
    let mut steer = handle.steer(request.message).user(caller.name);
    // Operators steer any user's thread, in their own name.
    if caller.is_operator {
        steer = steer.share();
    }
    if let Some(invocation) = &request.to {
        steer = steer.to(invocation);
    }
    if let Some(key) = request.key {
        steer = steer.key(key);
    }
    for upload in &request.attachments {
        steer = steer.attach(upload.decode()?);
    }
    steer.await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Cancels the run that the path names, or else all of the thread's work.
pub(super) async fn cancel(
    State(server): ServerState,
    Extension(caller): Extension<Caller>,
    Path(PathIds { thread, id }): Path<PathIds>,
) -> Result<StatusCode, ApiError> {
    server.require_thread(&caller, &thread).await?;
    let handle = server.runtime.thread(&thread);
    if id.is_empty() {
        handle.cancel().await?;
    } else {
        handle.cancel_run(&id).await?;
    }
    Ok(StatusCode::NO_CONTENT)
}

/// Waits until the runtime has accepted a request, and holds `reservation` that long. That takes a
/// task of its own, since the client may disconnect first.
pub(super) async fn accept(
    server: Arc<Server>,
    run: Run,
    reservation: Reservation,
) -> Result<FollowedRun, Error> {
    let task = async move {
        let mut followed = FollowedRun::accepted(run, server.health.clone()).await?;
        if let Some(finished) = followed.finished_at_once()
            && finished.position.is_none()
        {
            server
                .rejected
                .remember(finished.clone(), reservation.user.clone());
        }
        drop(reservation);
        Ok(followed)
    };
    tokio::spawn(task.in_current_span())
        .await
        .unwrap_or(Err(Error::ShutDown))
}
