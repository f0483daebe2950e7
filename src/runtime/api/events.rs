//! All events of a thread, past and to come.

use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt};

use super::checks;
use super::thread::Thread;
use super::threads::no_such_thread;
use crate::journal::read;
use crate::runtime::context::RuntimeContext;
use crate::runtime::events::{Reader, Subscription};
use crate::util::lock;
use crate::{Error, Event, EventId};

/// How often the store is read for what other nodes and processes have committed.
const PERIOD: Duration = Duration::from_secs(1);

/// The events of all runs and tasks of a thread, from [`Thread::events`].
///
/// After a fault of the store it can be read on, and has missed nothing. It ends with
/// [`Error::NotFound`] if the thread is deleted, and with [`Error::ShutDown`] if the runtime stops.
pub struct Events {
    thread: Thread,
    reader: Reader,
    /// Says when to look into the store. The mutex only makes this `Sync`.
    ticks: Mutex<BoxStream<'static, Result<(), Error>>>,
    /// The error to end with, once the events before it are read.
    last: Option<Error>,
    has_ended: bool,
}

impl Thread {
    /// The events that follow the one with this [id](Event::id) or [position](Event::position), and
    /// then those to come, whichever node commits them. After `0` come all of them.
    ///
    /// Each committed event comes once, however slowly they are read. This wakes nothing and resumes
    /// nothing, and the thread need not exist yet.
    pub fn events(&self, after: impl Into<EventId>) -> Events {
        let runtime = self.runtime();
        let topic = runtime.topics.get(&self.id);
        let limit = runtime.limits.event_bytes;
        let subscription = Subscription::for_thread(self.id.clone(), limit, after.into());
        topic.subscribe(&subscription);
        let ticks = ticks(runtime.clone(), self.id.clone(), subscription.clone());
        let mut reader = Reader::new(subscription, topic, runtime.clone());
        let last = checks::id("thread", &self.id).err();
        if last.is_none() {
            reader.probe();
            reader.include_unfinished();
        }
        Events {
            thread: self.clone(),
            reader,
            ticks: Mutex::new(ticks),
            last,
            has_ended: false,
        }
    }
}

/// Ticks once a period, for as long as the runtime lives and the thread is the one that it was.
fn ticks(
    runtime: Arc<RuntimeContext>,
    thread: Arc<str>,
    subscription: Arc<Subscription>,
) -> BoxStream<'static, Result<(), Error>> {
    let pauses = stream::iter([Duration::ZERO]).chain(stream::repeat(PERIOD));
    let tick = move |pause| {
        let runtime = runtime.clone();
        let thread = thread.clone();
        let subscription = subscription.clone();
        async move {
            let sleep = runtime
                .stopped
                .run_until_cancelled(tokio::time::sleep(pause));
            sleep.await.ok_or(Error::ShutDown)?;
            // Asked before the read, since the thread may begin while that is under way.
            let has_existed = subscription.has_seen_thread();
            let store = runtime.store.clone();
            let id = thread.clone();
            let first = async move { read::first(&*store, &id).await };
            let is_deleted = match read::detached(&runtime.spawner, first).await? {
                // A damaged record is for the reader to report.
                Some(entry) => {
                    read::decode(&entry).is_ok_and(|first| !subscription.identify(&first))
                }
                None => has_existed,
            };
            if is_deleted {
                return Err(no_such_thread(&thread));
            }
            Ok(())
        }
    };
    pauses.then(tick).boxed()
}

impl Events {
    /// The next event. None is lost if this future is dropped.
    pub async fn next(&mut self) -> Option<Result<Event, Error>> {
        StreamExt::next(self).await
    }

    /// Like [`next`](Self::next), but gives `None` as soon as the reader has caught up with the
    /// store. That tells a thread's past from what is yet to come.
    pub async fn next_at_hand(&mut self) -> Option<Result<Event, Error>> {
        let next = poll_fn(|task| self.reader.poll_next(task)).await;
        next.map_err(Error::from).transpose()
    }
}

impl Stream for Events {
    type Item = Result<Event, Error>;

    fn poll_next(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        while !self.has_ended {
            if let Some(event) = ready!(self.reader.poll_next(task)).transpose() {
                return Poll::Ready(Some(event.map_err(Error::from)));
            }
            if let Some(error) = self.last.take() {
                self.has_ended = true;
                return Poll::Ready(Some(Err(error)));
            }
            let tick = ready!(lock(&self.ticks).poll_next_unpin(task));
            match tick {
                Some(Err(error @ Error::Store(_))) => return Poll::Ready(Some(Err(error))),
                Some(Err(error)) => self.last = Some(error),
                Some(Ok(())) | None => self.reader.probe(),
            }
        }
        Poll::Ready(None)
    }
}

impl fmt::Debug for Events {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Events")
            .field("thread", &self.thread.id())
            .finish_non_exhaustive()
    }
}
