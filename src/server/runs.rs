//! Starting, following, steering and cancelling runs, and deciding their approvals.

use std::convert::Infallible;
use std::sync::Arc;

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::sse::{self, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use base64::Engine;
use futures::{StreamExt, stream};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tracing::Instrument;

use super::access::Claim;
use super::extract::{Body, Path, Place, Query};
use super::fault::Fault;
use super::guard::header;
use super::tapes::{Entry, Tape, is_cut_off};
use super::{App, Caller, Server};
use crate::{Attachment, Decide, Error, IfBusy, Outcome, Run};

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

    async fn give(self, thread: String, (run, tape, start): (String, Tape, u64)) -> Response {
        if self.streams {
            return play(&tape, start, false);
        }
        let outcome = if self.waits {
            tape.finished().await
        } else {
            tape.outcome()
        };
        let (status, standing) = match outcome {
            None => (StatusCode::ACCEPTED, Standing::Running { thread, run }),
            Some(outcome) if is_cut_off(&outcome) => {
                (StatusCode::ACCEPTED, Standing::Interrupted { thread, run })
            }
            Some(outcome) => (StatusCode::OK, Standing::Rested(outcome.into())),
        };
        (status, Json(standing)).into_response()
    }
}

impl Server {
    /// Sees a request through to its acceptance in a task of its own, since its client may hang up
    /// first. `claim` is held that long.
    async fn take(
        self: &Arc<Self>,
        mut run: Run,
        entry: Entry,
        claim: Claim,
    ) -> Result<(String, Tape, u64), Fault> {
        let server = self.clone();
        let accept = async move {
            let id = run.accepted().await?.to_owned();
            // A key gives a new thread's run the id that it had in a deleted one.
            server
                .tapes
                .forget_if_deleted(run.thread().id(), &id)
                .await?;
            let (tape, start) = server.tapes.record(run, entry, claim.user.clone());
            drop(claim);
            Ok((id, tape, start))
        };
        tokio::spawn(accept.in_current_span())
            .await
            .unwrap_or(Err(Error::ShutDown))
            .map_err(Fault::from)
    }

    async fn tape(
        self: &Arc<Self>,
        caller: &Caller,
        Place { thread, id }: &Place,
    ) -> Result<Tape, Fault> {
        let known = self.find(caller, thread).await?;
        self.tapes.forget_if_deleted(thread, id).await?;
        let pauses = |tape: Tape| {
            tape.outcome()
                .is_some_and(|outcome| !outcome.approvals.is_empty())
        };
        if self.tapes.get(thread, id).is_some_and(pauses) {
            let pending = if known.is_some() {
                self.runtime.thread(thread).approvals().await?
            } else {
                Vec::new()
            };
            self.tapes.forget_if_stale(thread, id, &pending);
        }
        // Another node may have resumed it since.
        if self.runtime.thread(thread).is_clustered() {
            self.tapes.forget_if_failed(thread, id);
        }
        // The run that a guardrail turns away may have no thread.
        if let Some(tape) = self
            .tapes
            .get(thread, id)
            .filter(|tape| caller.may_reach(tape.user().as_deref()))
        {
            return Ok(tape);
        }
        let known = known.ok_or_else(|| Fault::missing("thread", thread))?;
        let mut run = self.runtime.thread(thread).attach(id);
        run.accepted().await?;
        Ok(self.take(run, Entry::Resumption, known.into()).await?.1)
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
    // With a key, the run may have begun long ago.
    let entry = if key.is_some() {
        Entry::Resumption
    } else {
        Entry::Beginning
    };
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
        return Ok((StatusCode::ACCEPTED, Json(standing)).into_response());
    }
    let (run, tape, _) = server.take(ask.stream(), entry, claim).await?;
    Ok(form.give(thread, (run, tape, 0)).await)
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
    let taken = server
        .take(
            server.runtime.thread(&thread).resume(),
            Entry::Resumption,
            claim,
        )
        .await?;
    Ok(Form::of(&headers, patience).give(thread, taken).await)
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
    let taken = server
        .take(decision.stream(), Entry::Decision(id), claim)
        .await?;
    Ok(Form::of(&headers, patience).give(thread, taken).await)
}

pub(super) async fn read(
    State(server): App,
    Extension(caller): Extension<Caller>,
    Path(place): Path<Place>,
    Query(Patience { wait }): Query<Patience>,
) -> Result<Response, Fault> {
    let tape = server.tape(&caller, &place).await?;
    // A tape that was only just made does not show yet that its run is long over.
    tokio::time::timeout(std::time::Duration::from_millis(100), tape.finished())
        .await
        .ok();
    Ok(Form {
        streams: false,
        waits: wait,
    }
    .give(place.thread, (place.id, tape, 0))
    .await)
}

pub(super) async fn events(
    State(server): App,
    Extension(caller): Extension<Caller>,
    Path(place): Path<Place>,
    headers: HeaderMap,
) -> Result<Response, Fault> {
    let tape = server.tape(&caller, &place).await?;
    if tape.outcome().as_ref().is_some_and(is_cut_off) {
        return Err(Error::ShutDown.into());
    }
    let start = header(&headers, "last-event-id").map(|id| tape.after(id));
    // The one answer that keeps a browser from connecting again.
    if start.flatten().is_some_and(|start| tape.is_over_at(start)) {
        return Ok(StatusCode::NO_CONTENT.into_response());
    }
    Ok(play(
        &tape,
        start.flatten().unwrap_or(0),
        start == Some(None),
    ))
}

fn play(tape: &Tape, start: u64, starts_over: bool) -> Response {
    let reset =
        starts_over.then(|| sse::Event::default().data(json!({"type": "reset"}).to_string()));
    let events = tape
        .play(start)
        .map(|(id, json)| sse::Event::default().id(id).data(&*json));
    Sse::new(stream::iter(reset).chain(events).map(Ok::<_, Infallible>))
        .keep_alive(KeepAlive::default())
        .into_response()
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
