//! A caller's command, from its admission to its outcome.
//!
//! A shard keeps a request until it has its outcome, so it outlives a crash of the thread's actor,
//! and is served again by the next.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::task::{Context, Poll, Waker};

use tracing::Span;

use super::admission::{Permit, RunPermit};
use super::events::Subscription;
use crate::id::RunId;
use crate::telemetry::{link, spans};
use crate::thread::{Caller, CancelTarget, Command, Placement, RequestId, ResumeMode};
use crate::util::{lock, trace_id};
use crate::{Error, Outcome, Status};

pub(super) struct Request {
    pub(super) id: RequestId,
    pub(super) thread: Arc<str>,
    command: Command,
    until_idle: bool,
    response: Arc<Response>,
    /// Gone once its caller reads no events.
    subscription: Weak<Subscription>,
    /// The run that the thread has tied it to.
    run: OnceLock<RunId>,
    was_served: AtomicBool,
    permit: Mutex<Option<Permit>>,
    /// A new turn's own span, or else the one that its caller was in, until work begins under it.
    span: Mutex<Span>,
}

impl Request {
    pub(super) fn new(id: RequestId, thread: Arc<str>, command: Command) -> Self {
        Self {
            id,
            thread,
            command,
            until_idle: false,
            response: Arc::default(),
            subscription: Weak::new(),
            run: OnceLock::new(),
            was_served: AtomicBool::new(false),
            permit: Mutex::default(),
            span: Mutex::new(Span::none()),
        }
    }

    pub(super) fn set_until_idle(&mut self, until_idle: bool) {
        self.until_idle = until_idle;
    }

    pub(super) fn set_subscription(&mut self, subscription: &Arc<Subscription>) {
        self.subscription = Arc::downgrade(subscription);
    }

    pub(super) fn set_permit(&self, permit: Permit) {
        *lock(&self.permit) = Some(permit);
    }

    pub(super) fn response(&self) -> &Arc<Response> {
        &self.response
    }

    /// Whether anyone can still get its outcome.
    pub(super) fn has_caller(&self) -> bool {
        Arc::strong_count(&self.response) > 1
    }

    pub(super) fn subscription(&self) -> Option<Arc<Subscription>> {
        self.subscription.upgrade()
    }

    /// What is left to do for it. Once it is stored, that is to follow its run.
    pub(super) fn command(&self) -> (Caller, Command) {
        let run = self.run.get().cloned();
        let caller = Caller {
            request: self.id,
            until_idle: self.until_idle,
            is_repeat: run.is_some(),
        };
        if self.response.is_accepted() {
            (
                caller,
                Command::Resume {
                    run,
                    mode: ResumeMode::Attach,
                },
            )
        } else {
            (caller, self.command.clone())
        }
    }

    /// The run that it concerns, if that is known yet.
    pub(super) fn run(&self) -> Option<&RunId> {
        self.run.get().or(self.command.run())
    }

    /// The run or signal that it names, if that may be of any age.
    pub(super) fn named_run(&self) -> Option<&RunId> {
        match &self.command {
            Command::Ask(ask) if !ask.is_keyed => self.run.get(),
            Command::Cancel(CancelTarget::Run(run)) => Some(run),
            Command::Signal(signal) => Some(&signal.id),
            Command::Resolve(resolve) if resolve.resolution.key().is_some() => {
                self.run.get().or(Some(&resolve.id))
            }
            Command::Steer(_) => None,
            _ => self.run(),
        }
    }

    /// Ties it to `run`. Returns false if it was tied already.
    pub(super) fn tie(&self, run: RunId) -> bool {
        self.run.set(run).is_ok()
    }

    pub(super) fn is_turn(&self) -> bool {
        matches!(self.command, Command::Ask(_))
    }

    pub(super) fn is_steering(&self) -> bool {
        matches!(self.command, Command::Steer(_))
    }

    /// Whether it is a [`Run::cancel`](crate::Run::cancel) that needs no earlier request to find its run.
    pub(super) fn cancels_stored_run(&self) -> bool {
        matches!(
            self.command,
            Command::Cancel(CancelTarget::RunOf { run: Some(_), .. })
        )
    }

    pub(super) fn is_throwaway(&self) -> bool {
        matches!(&self.command, Command::Ask(ask) if ask.turn.params.throwaway)
    }

    pub(super) fn is_for_any_node(&self) -> bool {
        matches!(&self.command, Command::Ask(ask) if ask.placement == Placement::AnyNode)
    }

    /// Notes that it is being served, and says whether the store is sure to have no such thread.
    pub(super) fn opens_new_thread(&self) -> bool {
        !self.was_served.swap(true, Ordering::Relaxed) && self.is_throwaway()
    }

    /// Whether it can go on while another node has the thread, and someone cares that it does.
    pub(super) fn can_follow(&self) -> bool {
        match &self.command {
            // The caller of `Run::cancel` does not hear of a failure, so this must not fail.
            Command::Cancel(CancelTarget::RunOf { .. }) => true,
            Command::Resume {
                mode: ResumeMode::Adopt | ResumeMode::Restart,
                ..
            } => self.response.is_accepted() && self.subscription.strong_count() > 0,
            _ => self.response.is_accepted(),
        }
    }

    pub(super) fn run_permit(&self) -> Option<RunPermit> {
        lock(&self.permit).as_ref()?.run.clone()
    }

    pub(super) fn span(&self) -> Span {
        lock(&self.span).clone()
    }

    pub(super) fn replace_span(&self, span: Span) -> Span {
        std::mem::replace(&mut lock(&self.span), span)
    }

    /// Tells its caller that it is stored, or needs no storing.
    pub(super) fn accept(&self) {
        self.response
            .accept(self.run().cloned().unwrap_or_default());
    }

    /// Gives its caller the outcome, after the run's events up to the position `end`.
    pub(super) fn finish(&self, mut outcome: Outcome, end: Option<u64>) {
        let span = self.replace_span(Span::none());
        // No work has taken the turn's span, so the turn was refused or had been run before.
        if self.is_turn() && !span.is_disabled() {
            spans::ended(&span, &outcome.status, false);
            outcome.trace_id = outcome
                .trace_id
                .or_else(|| trace_id(&link::traceparent(&span)?));
        }
        drop(span);
        // The permit goes first, so that a caller who has the outcome has room for the next run.
        lock(&self.permit).take();
        self.response.finish(outcome, end);
    }

    pub(super) fn fail(&self, error: Error) {
        self.finish(self.outcome(Status::Failed { error }), None);
    }

    /// The outcome of a run that no agent worked on.
    pub(super) fn outcome(&self, status: Status) -> Outcome {
        Outcome::blank(&self.thread, self.run().map_or("", RunId::as_str), status)
    }
}

/// Whatever loses a request, its caller does not hang.
impl Drop for Request {
    fn drop(&mut self) {
        if !self.response.is_finished() {
            self.response.finish(
                self.outcome(Status::Failed {
                    error: Error::ShutDown,
                }),
                None,
            );
        }
    }
}

/// The caller's end of a request.
#[derive(Default)]
pub(super) struct Response(Mutex<ResponseState>);

#[derive(Default)]
struct ResponseState {
    /// The run, once the request is stored.
    accepted: Option<RunId>,
    outcome: Option<Outcome>,
    /// The position of the last record whose events come before the outcome.
    end: Option<u64>,
    waker: Option<Waker>,
    /// Most callers wait only for the outcome, and need not be woken before.
    awaits_acceptance: bool,
    is_cancelled: bool,
}

impl Response {
    pub(super) fn is_accepted(&self) -> bool {
        lock(&self.0).accepted.is_some()
    }

    pub(super) fn accepted_run(&self) -> Option<RunId> {
        lock(&self.0).accepted.clone()
    }

    pub(super) fn is_finished(&self) -> bool {
        lock(&self.0).outcome.is_some()
    }

    /// Notes that the caller has cancelled the run. Returns whether that is news.
    pub(super) fn note_cancel(&self) -> bool {
        let mut state = lock(&self.0);
        state.outcome.is_none() && !std::mem::replace(&mut state.is_cancelled, true)
    }

    pub(super) fn is_cancelled(&self) -> bool {
        lock(&self.0).is_cancelled
    }

    fn accept(&self, run: RunId) {
        let mut state = lock(&self.0);
        state.accepted = Some(run);
        if state.awaits_acceptance
            && let Some(waker) = state.waker.take()
        {
            waker.wake();
        }
    }

    /// The first outcome stands.
    pub(super) fn finish(&self, outcome: Outcome, end: Option<u64>) {
        let mut state = lock(&self.0);
        if state.outcome.is_some() {
            return;
        }
        state.outcome = Some(outcome);
        state.end = end;
        let waker = state.waker.take();
        drop(state);
        if let Some(waker) = waker {
            waker.wake();
        }
    }

    /// The run's id, or why the request was refused.
    pub(super) fn poll_accepted(&self, task: &Context<'_>) -> Poll<Result<RunId, Error>> {
        let mut state = lock(&self.0);
        match (&state.accepted, &state.outcome) {
            (Some(run), _) => Poll::Ready(Ok(run.clone())),
            (
                None,
                Some(Outcome {
                    status: Status::Failed { error },
                    ..
                }),
            ) => Poll::Ready(Err(error.clone())),
            (None, Some(outcome)) => Poll::Ready(Ok(RunId::new(outcome.run.as_str()))),
            (None, None) => {
                state.waker = Some(task.waker().clone());
                state.awaits_acceptance = true;
                Poll::Pending
            }
        }
    }

    /// Ready once there is an outcome, with the position at which the run's events end.
    pub(super) fn poll_end(&self, task: &Context<'_>) -> Poll<Option<u64>> {
        let mut state = lock(&self.0);
        if state.outcome.is_some() {
            return Poll::Ready(state.end);
        }
        state.waker = Some(task.waker().clone());
        Poll::Pending
    }

    pub(super) fn poll_outcome(&self, task: &Context<'_>) -> Poll<Outcome> {
        let mut state = lock(&self.0);
        if let Some(outcome) = &state.outcome {
            return Poll::Ready(outcome.clone());
        }
        state.waker = Some(task.waker().clone());
        Poll::Pending
    }
}
