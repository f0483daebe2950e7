//! The caller's end of a run, and the way of every command from a handle to its shard.

use std::fmt;
use std::future::{IntoFuture, poll_fn};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures::future::BoxFuture;
use futures::stream::FusedStream;
use futures::{FutureExt, Stream, StreamExt};
use ractor::{ActorRef, Message};
use tracing::Span;

use super::checks;
use super::thread::Thread;
use crate::id::{InvocationId, RunId};
use crate::runtime::admission::Permit;
use crate::runtime::events::{Reader, Subscription};
use crate::runtime::request::{Request, Response};
use crate::telemetry::{link, spans};
use crate::thread::{CancelTarget, Command, Placement, RequestId, ResumeMode};
use crate::{Error, Event, EventId, EventKind, Outcome, Status};

/// A turn at work. Read it as a stream of events, which ends with [`EventKind::RunFinished`], or
/// await its [`Outcome`], or do one after the other.
///
/// Dropping it lets the turn go on unwatched.
pub struct Run {
    thread: Thread,
    id: Option<Arc<str>>,
    /// Absent if the request was refused before it was sent.
    request: Option<RequestId>,
    response: Arc<Response>,
    /// Absent if the caller wants only the outcome.
    reader: Option<Reader>,

    has_ended: bool,
}

/// Whether a caller reads a run's events, which are made only for a reader.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Interest {
    Events,
    Outcome,
}

impl Thread {
    /// Carries the latest run and the background tasks on from their last steps, even if they are
    /// parked, or if a model's failure ended the run. If it ended otherwise or still waits, this
    /// gives that outcome.
    pub fn resume(&self) -> Run {
        self.submit(
            Command::Resume {
                run: None,
                mode: ResumeMode::Retry,
            },
            Interest::Events,
        )
    }

    /// Follows the run with this id from now on, or gives its outcome if it has one. An interrupted
    /// run is carried on.
    pub fn attach(&self, run: &str) -> Run {
        let command = Command::Resume {
            run: Some(RunId::new(run)),
            mode: ResumeMode::Attach,
        };
        self.submit(command, Interest::Events)
    }

    /// Cancels one subagent, background task, tool call or wait, by its
    /// [invocation](crate::Source::invocation) or id. Its caller is told so and carries on,
    /// which the run that this gives follows.
    pub fn cancel_call(&self, id: &str) -> Run {
        self.submit(
            Command::Cancel(CancelTarget::Call(InvocationId::new(id))),
            Interest::Events,
        )
    }

    /// Cancels the run that is at work, waits or was interrupted, all that are queued and all
    /// background tasks. Returns when that is stored.
    pub async fn cancel(&self) -> Result<(), Error> {
        self.submit(Command::Cancel(CancelTarget::Thread), Interest::Outcome)
            .await?;
        Ok(())
    }

    /// Like [`cancel`](Self::cancel), for one run and the tasks that it began. One that has ended
    /// stays as it is.
    pub async fn cancel_run(&self, run: &str) -> Result<(), Error> {
        let target = CancelTarget::Run(RunId::new(run));
        self.submit(Command::Cancel(target), Interest::Outcome)
            .await?;
        Ok(())
    }

    /// Admits a command and sends it. A refusal is the outcome of the run that this gives.
    pub(super) fn submit(&self, mut command: Command, interest: Interest) -> Run {
        let permit = match checks::id("thread", &self.id).and_then(|()| self.admit(&command)) {
            Ok(permit) => permit,
            Err(refusal) => return self.refuse(command.run().cloned(), refusal),
        };
        let span = self.span_for(&mut command);
        let (request, run) = self.request(command, interest);
        request.replace_span(span);
        if let Some(permit) = permit {
            request.set_permit(permit);
        }
        self.runtime().shards.serve(Arc::new(request));
        run
    }

    /// Both ends of a request that has not been sent.
    pub(super) fn request(&self, command: Command, interest: Interest) -> (Request, Run) {
        let runtime = self.runtime();
        let mut request = Request::new(runtime.next_request_id(), self.id.clone(), command);
        request.set_until_idle(self.until_idle);
        let mut run = Run::new(
            self.clone(),
            request.run().cloned(),
            request.response().clone(),
        );
        run.request = Some(request.id);
        if interest == Interest::Events {
            let subscription = Subscription::for_run(self.id.clone(), runtime.limits.event_bytes);
            request.set_subscription(&subscription);
            let topic = runtime.topics.get(&self.id);
            run.reader = Some(Reader::new(subscription, topic, runtime.clone()));
        }
        (request, run)
    }

    /// The run of a request that is never sent.
    pub(super) fn refuse(&self, run: Option<RunId>, error: Error) -> Run {
        let id = run.as_ref().map_or("", RunId::as_str);
        let response = Arc::new(Response::default());
        response.finish(Outcome::blank(&self.id, id, Status::Failed { error }), None);
        Run::new(self.clone(), run, response)
    }

    fn admit(&self, command: &Command) -> Result<Option<Permit>, Error> {
        let admission = &self.runtime().admission;
        let permit = match command {
            Command::Ask(_) if !self.handle.is_ready() => return Err(Error::ShutDown),
            Command::Ask(ask) if ask.placement == Placement::AnyNode => admission.admit_message(),
            Command::Ask(ask) if ask.turn.params.throwaway => admission.admit_only_turn(),
            Command::Ask(_) => admission.admit_turn(&self.id),
            Command::Steer(_) | Command::Signal(_) => admission.admit_message(),
            Command::Resolve(_) | Command::Cancel(_) | Command::Resume { .. } => {
                return Ok(None);
            }
        };
        permit.map(Some)
    }

    /// A turn's span begins here, so that it covers the guardrails and the queue.
    fn span_for(&self, command: &mut Command) -> Span {
        let Command::Ask(ask) = command else {
            return Span::current();
        };
        let entry = self.runtime().team.entry.name();
        let span = spans::run(&Span::current(), entry, &self.id, ask.run.as_str());
        ask.turn.params.trace = link::stored(&span).map(Into::into);
        span
    }
}

impl Run {
    fn new(thread: Thread, id: Option<RunId>, response: Arc<Response>) -> Self {
        Self {
            thread,
            id: id.map(Into::into),
            request: None,
            response,
            reader: None,

            has_ended: false,
        }
    }

    /// The run's id, to [attach](Thread::attach) by. That of an ask is known at once, and any other
    /// with its first event. If the ask answers a question or wakes the owner, its events and its
    /// outcome are those of the run that waited, which this id then stands for.
    pub fn id(&self) -> Option<&str> {
        self.id.as_deref()
    }

    pub(super) fn response(&self) -> &Arc<Response> {
        &self.response
    }

    /// The thread that it runs on.
    pub fn thread(&self) -> &Thread {
        &self.thread
    }

    /// Waits until the request is stored, so that it will outlast a crash, and gives the run's id.
    /// An error is a refusal.
    pub async fn accepted(&mut self) -> Result<&str, Error> {
        let id = poll_fn(|task| self.response.poll_accepted(task)).await?;
        Ok(self.id.insert(id.into()))
    }

    /// Gives the run's events that follow the one with this [id](Event::id), which may be long past.
    /// After `0` come all of them.
    ///
    /// Each committed event comes once, however slowly they are read. If the store then cannot be
    /// read, the last event has that error in place of the outcome, which awaiting the run still
    /// gives.
    #[must_use]
    pub fn events_after(self, id: impl Into<EventId>) -> Self {
        if let Some(reader) = &self.reader {
            reader.subscription().go_to(id.into());
        }
        self
    }

    /// Sends its events to one of the host's actors, which need not wait in a handler. The last is
    /// [`RunFinished`](EventKind::RunFinished). An event for which `message` gives `None` is left
    /// out.
    pub fn send_to<M: Message>(
        mut self,
        actor: ActorRef<M>,
        message: impl Fn(Event) -> Option<M> + Send + 'static,
    ) {
        let spawner = self.thread.runtime().spawner.clone();
        spawner.spawn(async move {
            while let Some(event) = self.next().await {
                if message(event).is_some_and(|message| actor.cast(message).is_err()) {
                    return;
                }
            }
        });
    }

    /// The next event, or `None` after the last. No event is lost if this future is dropped.
    pub async fn next(&mut self) -> Option<Event> {
        StreamExt::next(self).await
    }

    /// Stops the run's agents, background tasks, tools and requests at their next await. Unless it
    /// ends first, its status will be [`Status::Cancelled`]. The thread stays usable.
    pub fn cancel(&self) {
        if let Some(request) = self.request
            && self.response.note_cancel()
        {
            let run = self.response.accepted_run();
            self.thread.submit(
                Command::Cancel(CancelTarget::RunOf { request, run }),
                Interest::Outcome,
            );
        }
    }

    /// The events up to the place at which the outcome was reached, and then the outcome.
    fn poll_event(&mut self, task: &mut Context<'_>) -> Poll<Event> {
        let end = self.response.poll_end(task);
        let mut failure = None;
        if let Some(reader) = &mut self.reader {
            if let Poll::Ready(end) = end {
                reader.subscription().end_at(end);
            }
            loop {
                match ready!(reader.poll_next(task)) {
                    Ok(Some(event)) => return Poll::Ready(event),
                    Ok(None) => break,
                    // While the run goes on, its thread decides whether a fault of the store ends it.
                    Err(_) if end.is_pending() => {}
                    Err(error) => break failure = Some(Error::from(error)),
                }
            }
        }
        let mut end = ready!(end);
        let mut outcome = ready!(self.response.poll_outcome(task));
        if let Some(error) = failure {
            outcome.status = Status::Failed { error };
            end = None;
        }
        Poll::Ready(Event::run_finished(outcome, end))
    }
}

impl Stream for Run {
    type Item = Event;

    fn poll_next(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Option<Event>> {
        if self.has_ended {
            return Poll::Ready(None);
        }
        let event = ready!(self.poll_event(task));
        if self.id.is_none() && !event.run.is_empty() {
            self.id = Some(event.run.clone());
        }
        self.has_ended = matches!(event.kind, EventKind::RunFinished(_));
        Poll::Ready(Some(event))
    }
}

impl FusedStream for Run {
    fn is_terminated(&self) -> bool {
        self.has_ended
    }
}

impl IntoFuture for Run {
    type Output = Result<Outcome, Error>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(mut self) -> Self::IntoFuture {
        self.reader = None;
        // The future holds all of the run, and with its thread keeps the runtime alive.
        let run = self;
        let outcome = poll_fn(move |task| run.poll_outcome(task));
        outcome.boxed()
    }
}

impl Run {
    fn poll_outcome(&self, task: &Context<'_>) -> Poll<Result<Outcome, Error>> {
        self.response
            .poll_outcome(task)
            .map(|outcome| match outcome.status {
                Status::Failed { error } => Err(error),
                _ => Ok(outcome),
            })
    }
}

impl fmt::Debug for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Run")
            .field("thread", &self.thread.id())
            .finish_non_exhaustive()
    }
}
