//! A caller's request, from its admission to its outcome. It outlives a crash of the thread that serves it.

use std::sync::{Arc, Mutex, OnceLock};

use tokio::sync::OwnedSemaphorePermit;

use super::feed::Feed;
use crate::turn::{Decision, Id, Origin};
use crate::util::lock;
use crate::{Error, Outcome, Status};

pub(super) struct Ticket {
    pub(super) thread: Arc<str>,
    /// The run that it concerns. An ask has one from the start, and others once the thread has looked.
    pub(super) run: OnceLock<Id>,
    pub(super) wish: Wish,
    pub(super) feed: Arc<Feed>,
    permit: Mutex<Option<OwnedSemaphorePermit>>,
}

pub(super) enum Wish {
    Ask {
        prompt: String,
        origin: Origin,
    },
    Resume,
    Decide {
        approval: Id,
        decision: Decision,
    },
    /// Cancels the run of another ticket.
    CancelRun(Arc<Feed>),
    /// Cancels the open run and all that are queued.
    CancelAll,
}

impl Ticket {
    pub(super) fn new(thread: Arc<str>, run: Option<Id>, wish: Wish, feed: Arc<Feed>) -> Arc<Self> {
        let run = run.map(OnceLock::from).unwrap_or_default();
        Arc::new(Self { thread, run, wish, feed, permit: Mutex::default() })
    }

    pub(super) fn admit(&self, permit: OwnedSemaphorePermit) {
        *lock(&self.permit) = Some(permit);
    }

    pub(super) fn run(&self) -> Id {
        self.run.get().cloned().unwrap_or_default()
    }

    pub(super) fn finish(&self, outcome: Outcome) {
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
impl Drop for Ticket {
    fn drop(&mut self) {
        self.feed.finish(|| self.outcome(Status::Failed { error: Error::ShutDown }));
    }
}
