//! A caller's request, from its admission to its outcome. It outlives a crash of the thread that
//! serves it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use tokio::sync::OwnedSemaphorePermit;
use tracing::Span;

use super::feed::Subscription;
use crate::runtime::untyped::Id;
use crate::telemetry::{link, spans};
use crate::turn::{CallCommand, RunParams};
use crate::util::{lock, trace_id};
use crate::{Attachment, Error, Event, EventKind, IfBusy, Message, Outcome, Status};

pub(super) struct Request {
    pub(super) thread: Arc<str>,
    /// The run that it concerns. An ask has one from the start, and others once the thread has
    /// looked.
    pub(super) run: OnceLock<Id>,
    pub(super) command: Command,
    pub(super) feed: Arc<Subscription>,
    /// Whether its outcome waits until nothing is at work on the thread.
    pub(super) until_idle: bool,
    served: AtomicBool,
    announced: AtomicBool,
    permit: Mutex<Option<OwnedSemaphorePermit>>,
    /// For a new turn the span of its run, and otherwise the one that its caller was in, until
    /// work begins under it.
    span: Mutex<Span>,
}

pub(super) enum Command {
    Say {
        prompt: String,
        attachments: Vec<Attachment>,
        earlier: Vec<Message>,
        params: RunParams,
        purpose: Purpose,
        keyed: bool,
        /// Left to whichever node has room.
        enqueued: bool,
        own_only: bool,
    },
    /// Follows a run, and carries it on unless it is parked.
    Attach,
    /// The same, even if it is parked.
    Resume,
    /// The same, after the thread's own actor died, which the restart policy counts.
    Recover,
    /// Carries on a thread that this node was offered, unless another has claimed it.
    Adopt,
    CallCommand(Id, CallCommand),
    /// Cancels the run of another ticket.
    CancelRun(Arc<Subscription>),
    /// Cancels the run with this id.
    CancelId(Id),
    /// Cancels the open run, all that are queued and all background tasks.
    CancelAll,
}

#[derive(Clone)]
pub(super) enum Purpose {
    Turn(IfBusy),
    /// A message for the agent with this invocation, or else the owner.
    Steer(Option<Id>),
}

impl Request {
    pub(super) fn new(
        thread: Arc<str>,
        run: Option<Id>,
        command: Command,
        feed: Arc<Subscription>,
        until_idle: bool,
    ) -> Arc<Self> {
        let run = run.map(OnceLock::from).unwrap_or_default();
        Arc::new(Self {
            thread,
            run,
            command,
            feed,
            until_idle,
            served: false.into(),
            announced: false.into(),
            permit: Mutex::default(),
            span: Span::none().into(),
        })
    }

    pub(super) fn is_turn(&self) -> bool {
        matches!(
            self.command,
            Command::Say {
                purpose: Purpose::Turn(_),
                ..
            }
        )
    }

    /// Notes that it is being served, and says whether the store is sure to have nothing on its
    /// thread.
    pub(super) fn opens_new_thread(&self) -> bool {
        !self.served.swap(true, Ordering::Relaxed) && self.is_throwaway()
    }

    pub(super) fn is_throwaway(&self) -> bool {
        matches!(&self.command, Command::Say { params, .. } if params.throwaway)
    }

    pub(super) fn is_enqueued(&self) -> bool {
        matches!(self.command, Command::Say { enqueued: true, .. })
    }

    /// Whether its request is stored, and someone waits for what another node might make of it.
    pub(super) fn may_follow(&self) -> bool {
        let is_durable = match self.command {
            Command::Say { .. }
            | Command::Attach
            | Command::Resume
            | Command::CallCommand(_, CallCommand::Decide(_)) => true,
            Command::Adopt => self.feed.is_listening(),
            _ => false,
        };
        is_durable && self.feed.is_accepted()
    }

    /// Sends the first event of its run, once.
    pub(super) fn announce(&self) {
        if !self.announced.swap(true, Ordering::Relaxed) {
            self.feed.push(Event::new(
                EventKind::RunStarted,
                self.thread.clone(),
                self.run(),
                None,
            ));
        }
    }

    /// A caller who waited for tasks as well is not done while one of them waits for a person.
    pub(super) fn wait_for_tasks(&self, outcome: &mut Outcome, waited_for_one: bool) {
        if outcome.status == Status::Answered
            && !outcome.approvals.is_empty()
            && (self.until_idle || waited_for_one)
        {
            outcome.status = Status::Waiting;
        }
    }

    pub(super) fn span(&self) -> Span {
        lock(&self.span).clone()
    }

    pub(super) fn swap_span(&self, span: Span) -> Span {
        std::mem::replace(&mut lock(&self.span), span)
    }

    /// Tells its caller that the request is stored, or needs no storing.
    pub(super) fn accept(&self) {
        self.feed.accept(self.run());
    }

    pub(super) fn admit(&self, permit: OwnedSemaphorePermit) {
        *lock(&self.permit) = Some(permit);
    }

    pub(super) fn run(&self) -> Id {
        self.run.get().cloned().unwrap_or_default()
    }

    pub(super) fn finish(&self, mut outcome: Outcome) {
        let span = self.swap_span(Span::none());
        // The turn was refused, or had been run before.
        if self.is_turn() && !span.is_disabled() {
            spans::ended(&span, &outcome.status, false);
            outcome.trace_id = outcome
                .trace_id
                .or_else(|| trace_id(&link::traceparent(&span)?));
        }
        drop(span);
        // First, so that a caller who has the outcome has room for the next run.
        lock(&self.permit).take();
        self.feed.finish(|| outcome);
    }

    pub(super) fn fail(&self, error: Error) {
        self.finish(self.outcome(Status::Failed { error }));
    }

    /// The outcome of a run that no agent worked on.
    pub(super) fn outcome(&self, status: Status) -> Outcome {
        Outcome::blank(&self.thread, &self.run(), status)
    }
}

/// Whatever loses a ticket, its caller does not hang.
impl Drop for Request {
    fn drop(&mut self) {
        self.feed.finish(|| {
            self.outcome(Status::Failed {
                error: Error::ShutDown,
            })
        });
    }
}
