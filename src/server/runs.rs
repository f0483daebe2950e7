//! Starting, following, steering and cancelling runs, and deciding their approvals.

use std::sync::Arc;

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};

use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use base64::Engine;
use futures::stream;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tracing::Instrument;

use super::access::Claim;
use super::extract::{Body, Path, Place, Query};
use super::fault::Fault;
use super::follow::{self, Continuity, FollowedRun, is_cut_off};
use super::guard::header;
use super::{App, Caller, Server};
use crate::store::ThreadStatus;
use crate::{
    Attachment, Decide, Error, Event, EventId, EventKind, IfBusy, Outcome, Run, RunStatus,
};

/// A message to a thread's owner.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewRun {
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
    /// Images and PDFs, in base64.
    #[serde(default)]
    attachments: Vec<String>,
    /// The JSON schema that the answer must match.
    output: Option<Value>,
}

/// A person's word on a call that waits.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Decision {
    approved: bool,
    /// In place of the model's.
    arguments: Option<Value>,
    /// What the model is told of a rejection.
    #[serde(default)]
    reason: String,
}

/// A message to an agent at work.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Steering {
    message: String,
    /// The invocation of a subagent or task. Default: the owner.
    to: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Patience {
    /// Whether to answer only when the run has ended or waits for approval.
    #[serde(default)]
    wait: bool,
}

/// Where a run stands.
#[derive(Serialize, JsonSchema)]
#[serde(tag = "status", rename_all = "snake_case")]
pub(super) enum Standing {
    /// It is at work, or queued.
    Running { thread: String, run: String },
    /// The server stopped before its end. It goes on at the next start, or on another node.
    Interrupted { thread: String, run: String },
    #[serde(untagged)]
    Rested(Box<Outcome>),
}

/// How a request wants its run: as events if it accepts those, and otherwise as it stands now or at
/// its end.
struct Form {
    streams: bool,
    waits: bool,
}

impl Form {
    fn of(headers: &HeaderMap, Patience { wait }: Patience) -> Self {
        Self {
            streams: header(headers, "accept")
                .is_some_and(|kinds| kinds.contains("text/event-stream")),
            waits: wait,
        }
    }

    async fn respond(self, thread: String, (id, mut run): (String, FollowedRun)) -> Response {
        if self.streams {
            return follow::respond(run.into_events(), Continuity::Continues);
        }
        let is_known = self.waits || run.finished_at_once().is_some();
        let outcome = if is_known { run.outcome().await } else { None };
        match outcome {
            None => Standing::Running { thread, run: id },
            Some(outcome) if is_cut_off(&outcome) => Standing::Interrupted { thread, run: id },
            Some(outcome) => Standing::Rested(outcome.into()),
        }
        .into_response()
    }
}

impl IntoResponse for Standing {
    fn into_response(self) -> Response {
        let status = match self {
            Self::Running { .. } | Self::Interrupted { .. } => StatusCode::ACCEPTED,
            Self::Rested(_) => StatusCode::OK,
        };
        (status, Json(self)).into_response()
    }
}

/// A run that a caller may read.
enum Found {
    /// In the store, on a thread with this status.
    Stored(RunStatus, ThreadStatus),
    /// Its only event.
    Rejected(Event),
}

impl Server {
    /// Sees a request through to its acceptance in a task of its own, since its client may hang up
    /// first. `claim` is held that long. Gives the run's id too.
    async fn accept(
        self: &Arc<Self>,
        mut run: Run,
        claim: Claim,
    ) -> Result<(String, FollowedRun), Fault> {
        let server = self.clone();
        let accept = async move {
            let id = run.accepted().await?.to_owned();
            let mut run = FollowedRun::new(run, server.health.clone());
            if let Some(finished) = run
                .finished_at_once()
                .filter(|event| event.position.is_none())
            {
                server
                    .rejected
                    .remember(finished.clone(), claim.user.clone());
            }
            drop(claim);
            Ok((id, run))
        };
        Ok(tokio::spawn(accept.in_current_span())
            .await
            .unwrap_or(Err(Error::ShutDown))?)
    }

    async fn find_run(
        &self,
        caller: &Caller,
        Place { thread, id }: &Place,
    ) -> Result<Found, Fault> {
        let refusal = match self.find(caller, thread).await? {
            Some(listed) => match self.runtime.threads().run_status(thread, id).await {
                Ok(status) => return Ok(Found::Stored(status, listed.status)),
                Err(error @ Error::NotFound(_)) => error.into(),
                Err(error) => return Err(error.into()),
            },
            None => Fault::missing("thread", thread),
        };
        self.rejected
            .find(caller, thread, id)
            .map(Found::Rejected)
            .ok_or(refusal)
    }
}

pub(super) async fn start(
    State(server): App,
    Extension(caller): Extension<Caller>,
    Path(Place { thread, .. }): Path<Place>,
    Query(patience): Query<Patience>,
    headers: HeaderMap,
    Body(request): Body<NewRun>,
) -> Result<Response, Fault> {
    let NewRun {
        prompt,
        user,
        share,
        reassign,
        agent,
        context,
        key,
        if_busy,
        enqueue,
        attachments,
        output,
    } = request;
    if context.is_some() && !caller.is_operator {
        return Err(Fault::forbidden(
            "only an operator may give a run's context",
        ));
    }
    if (share || reassign) && !caller.is_operator {
        return Err(Fault::forbidden(
            "only an operator may share or reassign a thread",
        ));
    }
    if reassign && (share || user.is_none()) {
        return Err(Fault::input(
            "`reassign` needs a `user`, and excludes `share`",
        ));
    }
    let claim = server.claim(&caller, &thread, user).await?;
    let mut ask = server
        .runtime
        .thread(&thread)
        .ask(prompt)
        .context(context.unwrap_or(caller.context))
        .if_busy(if_busy);
    for base64 in &attachments {
        ask = ask.attach(attachment(base64)?);
    }
    if let Some(user) = &claim.user {
        ask = ask.user(user);
    }
    if share {
        ask = ask.share();
    }
    if reassign {
        ask = ask.reassign();
    }
    if let Some(agent) = &agent {
        ask = ask.agent(agent);
    }
    if let Some(schema) = output {
        ask = ask.output_schema(schema);
    }
    if let Some(key) = key {
        ask = ask.key(key);
    }
    let form = Form::of(&headers, patience);
    if enqueue && (form.streams || form.waits) {
        return Err(Fault::input(
            "an enqueued run is answered for at once; follow it by its id",
        ));
    }
    if enqueue {
        let standing = Standing::Running {
            thread,
            run: ask.enqueue().await?,
        };
        return Ok(standing.into_response());
    }
    // With a key, the run may have begun long ago.
    let run = if form.streams {
        ask.stream().events_after(0)
    } else {
        ask.stream()
    };
    Ok(form.respond(thread, server.accept(run, claim).await?).await)
}

pub(super) fn attachment(base64: &str) -> Result<Attachment, Fault> {
    let bytes = base64::engine::general_purpose::STANDARD
        .decode(base64.split_whitespace().collect::<String>());
    Ok(Attachment::new(bytes.map_err(|error| {
        Fault::input(format!("an attachment is not base64: {error}"))
    })?)?)
}

pub(super) async fn resume(
    State(server): App,
    Extension(caller): Extension<Caller>,
    Path(Place { thread, .. }): Path<Place>,
    Query(patience): Query<Patience>,
    headers: HeaderMap,
) -> Result<Response, Fault> {
    let claim = server.reach(&caller, &thread).await?.into();
    let accepted = server
        .accept(server.runtime.thread(&thread).resume(), claim)
        .await?;
    Ok(Form::of(&headers, patience).respond(thread, accepted).await)
}

pub(super) async fn decide(
    State(server): App,
    Extension(caller): Extension<Caller>,
    Path(Place { thread, id }): Path<Place>,
    Query(patience): Query<Patience>,
    headers: HeaderMap,
    Body(Decision {
        approved,
        arguments,
        reason,
    }): Body<Decision>,
) -> Result<Response, Fault> {
    let claim = server.reach(&caller, &thread).await?.into();
    let handle = server.runtime.thread(&thread);
    let decision = arguments.into_iter().fold(
        if approved {
            handle.approve(&id)
        } else {
            handle.reject(&id, &reason)
        },
        Decide::arguments,
    );
    let decision = if caller.is_operator {
        decision.by_operator(caller.name)
    } else {
        decision.by(caller.name)
    };
    let accepted = server.accept(decision.stream(), claim).await?;
    Ok(Form::of(&headers, patience).respond(thread, accepted).await)
}

pub(super) async fn read(
    State(server): App,
    Extension(caller): Extension<Caller>,
    Path(place): Path<Place>,
    Query(Patience { wait }): Query<Patience>,
) -> Result<Response, Fault> {
    let found = server.find_run(&caller, &place).await?;
    let Place { thread, id: run } = place;
    let standing = match found {
        Found::Rejected(Event {
            kind: EventKind::RunFinished(outcome),
            ..
        })
        | Found::Stored(RunStatus::Finished(outcome), _) => Standing::Rested(outcome),
        _ if wait => {
            let mut attached = server.runtime.thread(&thread).attach(&run);
            if attached.accepted().await == Err(Error::ShutDown) {
                return Ok(Standing::Interrupted { thread, run }.into_response());
            }
            let accepted = server.accept(attached, Claim::default()).await?;
            return Ok(Form {
                streams: false,
                waits: true,
            }
            .respond(thread, accepted)
            .await);
        }
        Found::Stored(RunStatus::Interrupted, _) => Standing::Interrupted { thread, run },
        _ => Standing::Running { thread, run },
    };
    Ok(standing.into_response())
}

pub(super) async fn events(
    State(server): App,
    Extension(caller): Extension<Caller>,
    Path(place): Path<Place>,
    headers: HeaderMap,
) -> Result<Response, Fault> {
    let (after, continuity) = match header(&headers, "last-event-id").map(str::parse::<EventId>) {
        None => (EventId::default(), Continuity::Continues),
        Some(Ok(after)) => (after, Continuity::Continues),
        Some(Err(_)) => (EventId::default(), Continuity::StartsOver),
    };
    // The one answer that keeps a browser from connecting again.
    let nothing_left = StatusCode::NO_CONTENT.into_response();
    let (status, thread_status) = match server.find_run(&caller, &place).await? {
        Found::Stored(status, thread_status) => (status, thread_status),
        Found::Rejected(finished) if finished.id() == after => return Ok(nothing_left),
        Found::Rejected(finished) => {
            return Ok(follow::respond(stream::iter([finished]), continuity));
        }
    };
    let thread = server.runtime.thread(&place.thread);
    let attach = async |thread: &crate::Thread| {
        let mut run = thread.attach(&place.id).events_after(after);
        run.accepted().await?;
        Ok::<_, Error>(FollowedRun::new(run, server.health.clone()))
    };
    let mut run = attach(&thread).await?;
    if matches!(status, RunStatus::Finished(_)) {
        let mut end = last_event_id(&mut run).await;
        // The client has had events from after the run's end, so it was following the run's tasks.
        if end.is_some_and(|end| end.position() < after.position() && end.position() > 0) {
            run = attach(&thread.until_idle()).await?;
            end = if thread_status == ThreadStatus::Running {
                None
            } else {
                last_event_id(&mut run).await
            };
        }
        if end == Some(after) {
            return Ok(nothing_left);
        }
    }
    Ok(follow::respond(run.into_events(), continuity))
}

/// Waits for the run's next event, and gives its id if it is the last.
async fn last_event_id(run: &mut FollowedRun) -> Option<EventId> {
    let next = run.peek().await?;
    matches!(next.kind, EventKind::RunFinished(_)).then(|| next.id())
}

pub(super) async fn cancel(
    State(server): App,
    Extension(caller): Extension<Caller>,
    Path(Place { thread, id }): Path<Place>,
) -> Result<StatusCode, Fault> {
    server.reach(&caller, &thread).await?;
    if id.is_empty() {
        server.runtime.thread(&thread).cancel().await?;
    } else {
        server.runtime.thread(&thread).cancel_run(&id).await?;
    }
    Ok(StatusCode::NO_CONTENT)
}

pub(super) async fn steer(
    State(server): App,
    Extension(caller): Extension<Caller>,
    Path(Place { thread, .. }): Path<Place>,
    Body(Steering { message, to }): Body<Steering>,
) -> Result<StatusCode, Fault> {
    server.reach(&caller, &thread).await?;
    let mut steer = server
        .runtime
        .thread(&thread)
        .steer(message)
        .user(caller.name);
    // Operators steer in their own name, whoever's the thread is.
    if caller.is_operator {
        steer = steer.share();
    }
    if let Some(invocation) = &to {
        steer = steer.to(invocation);
    }
    steer.await?;
    Ok(StatusCode::NO_CONTENT)
}
