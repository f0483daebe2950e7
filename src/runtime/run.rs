//! The caller's end of a run.

use std::future::{IntoFuture, poll_fn};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures::future::BoxFuture;
use futures::stream::FusedStream;
use futures::{FutureExt, Stream};
use ractor::{ActorRef, Message};

use super::Thread;
use super::feed::Subscription;
use super::ticket::Command;
use crate::runtime::untyped::Id;
use crate::{Error, Event, EventKind, Outcome, Status};

/// A turn at work. Read it as a stream of events, which ends with [`EventKind::RunFinished`], or
/// await its [`Outcome`], or do one after the other.
///
/// Dropping it lets the turn go on unwatched.
pub struct Run {
    thread: Thread,
    id: Option<Id>,
    feed: Arc<Subscription>,
    ended: bool,
}

impl Run {
    pub(super) fn new(thread: Thread, id: Option<Id>, feed: Arc<Subscription>) -> Self {
        Self {
            thread,
            id,
            feed,
            ended: false,
        }
    }

    /// The run's id, to [attach](Thread::attach) by. That of an ask is known at once, and any other
    /// with its first event.
    pub fn id(&self) -> Option<&str> {
        self.id.as_deref()
    }

    /// The thread that it runs on.
    pub fn thread(&self) -> &Thread {
        &self.thread
    }

    /// Waits until the request is stored, so that it will outlast a crash, and gives the run's id.
    /// An error is a refusal.
    pub async fn accepted(&mut self) -> Result<&str, Error> {
        let id = poll_fn(|task| self.feed.poll_accepted(task)).await?;
        Ok(self.id.insert(id))
    }

    /// Sends its events to one of the host's actors, which need not wait in a handler. The last is
    /// [`RunFinished`](EventKind::RunFinished). An event for which `message` gives `None` is left
    /// out.
    pub fn send_to<M: Message>(
        mut self,
        actor: ActorRef<M>,
        message: impl Fn(Event) -> Option<M> + Send + 'static,
    ) {
        self.thread.clone().spawn(async move {
            while let Some(event) = self.next().await {
                if message(event).is_some_and(|message| actor.cast(message).is_err()) {
                    return;
                }
            }
        });
    }

    /// The next event, or `None` after the last. No event is lost if this future is dropped.
    pub async fn next(&mut self) -> Option<Event> {
        futures::StreamExt::next(self).await
    }

    /// Stops the run's agents, background tasks, tools and requests at their next await. Unless it
    /// ends first, its status will be [`Status::Cancelled`]. The thread stays usable.
    pub fn cancel(&self) {
        if self.feed.cancel() {
            self.thread
                .submit(None, Ok(Command::CancelRun(self.feed.clone())), false);
        }
    }
}

impl Stream for Run {
    type Item = Event;

    fn poll_next(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Option<Event>> {
        if self.ended {
            return Poll::Ready(None);
        }
        let event = ready!(self.feed.poll_next(task));
        self.id = self
            .id
            .take()
            .or_else(|| Some(event.run.clone()).filter(|run| !run.is_empty()));
        self.ended = matches!(event.kind, EventKind::RunFinished(_));
        Poll::Ready(Some(event))
    }
}

impl FusedStream for Run {
    fn is_terminated(&self) -> bool {
        self.ended
    }
}

impl IntoFuture for Run {
    type Output = Result<Outcome, Error>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        self.feed.mute();
        let outcome = async move {
            loop {
                if let EventKind::RunFinished(outcome) =
                    poll_fn(|task| self.feed.poll_next(task)).await.kind
                {
                    return if let Status::Failed { error } = outcome.status {
                        Err(error)
                    } else {
                        Ok(*outcome)
                    };
                }
            }
        };
        outcome.boxed()
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        self.feed.mute();
    }
}

impl std::fmt::Debug for Run {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Run")
            .field("thread", &self.thread.id())
            .finish_non_exhaustive()
    }
}
