//! Spawns a runtime's tasks, and knows when the last of them is over.

use std::task::{Context, Poll, Waker};

use futures::future::{self, Either};
use tokio::runtime::Handle;
use tokio::task::{JoinError, JoinHandle};
use tokio_util::task::task_tracker::TaskTrackerToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

/// A task that ends with whatever holds it.
pub(crate) type OwnedTask = AbortOnDropHandle<()>;

#[derive(Clone)]
pub(crate) struct Spawner {
    tracker: TaskTracker,
    tokio: Handle,
}

impl Spawner {
    pub(crate) fn new(tokio: Handle) -> Self {
        Self {
            tracker: TaskTracker::new(),
            tokio,
        }
    }

    /// Runs work that must finish even if the actor that began it is killed.
    pub(crate) fn spawn<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> JoinHandle<T> {
        self.tracker.spawn_on(work, &self.tokio)
    }

    pub(crate) fn spawn_owned(&self, work: impl Future<Output = ()> + Send + 'static) -> OwnedTask {
        AbortOnDropHandle::new(self.spawn(work))
    }

    /// Like [`spawn`](Self::spawn), but begins at once, and needs no task if `work` never waits.
    /// On the memory store that spares waking a second worker.
    pub(crate) fn spawn_eagerly<T, F>(
        &self,
        work: F,
    ) -> Either<future::Ready<Result<T, JoinError>>, JoinHandle<T>>
    where
        T: Send + 'static,
        F: Future<Output = T> + Send + 'static,
    {
        let mut work = Box::pin(work);
        let _within_tokio = self.tokio.enter();
        match work.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(output) => Either::Left(future::ok(output)),
            Poll::Pending => Either::Right(self.spawn(work)),
        }
    }

    /// Makes [`wait`](Self::wait) wait for something that is no task of this spawner.
    pub(crate) fn token(&self) -> TaskTrackerToken {
        self.tracker.token()
    }

    /// Returns when no task or token is left.
    pub(crate) async fn wait(&self) {
        self.tracker.close();
        self.tracker.wait().await;
    }
}
