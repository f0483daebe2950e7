//! The claim on a thread, which is released however it is dropped, a kill included.

use std::sync::Arc;

use tokio::sync::OwnedMutexGuard;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::context::ThreadContext;
use crate::journal::{Journal, retry_store};
use crate::store::{Claim, ThreadStatus};
use crate::util::time_of;
use crate::{Error, StoreError};

pub(super) struct ClaimGuard(Option<Release>);

/// What is known of a thread that is claimed.
#[derive(Clone, Copy)]
pub(super) enum ClaimKind {
    /// A throw-away thread whose id was made up a moment ago, so the store has nothing on it.
    New,
    Any,
}

/// What becomes of a thread that is released.
#[derive(Clone, Copy)]
pub(super) enum ReleaseMode {
    /// With the time at which it is to be woken, in milliseconds since the Unix epoch.
    Keep(ThreadStatus, Option<u64>),
    /// Its status stays as the store has it, since nothing better is known.
    KeepAsItIs,
    Delete,
}

struct Release {
    thread: Arc<ThreadContext>,
    epoch: u64,
    /// Its staged commits are written first.
    journal: Option<Arc<Journal>>,
    _lock: OwnedMutexGuard<()>,
    _pending: TaskTrackerToken,
}

impl ClaimGuard {
    pub(super) async fn acquire(
        thread: &Arc<ThreadContext>,
        kind: ClaimKind,
    ) -> Result<(Self, Claim), Error> {
        let spawner = &thread.runtime.spawner;
        let thread = thread.clone();
        // In a task of its own, so that a claim which is granted after a kill is still released.
        let claiming = spawner.spawn_eagerly(async move {
            let lock = thread.claim_lock.clone().lock_owned().await;
            let claim = retry_store(|| match kind {
                ClaimKind::New => thread.store().claim_new(&thread.id),
                ClaimKind::Any => thread.store().claim(&thread.id),
            })
            .await?;
            let pending = thread.runtime.spawner.token();
            let release = Release {
                thread,
                epoch: claim.epoch,
                journal: None,
                _lock: lock,
                _pending: pending,
            };
            Ok::<_, StoreError>((Self(Some(release)), claim))
        });
        Ok(claiming.await.map_err(|_| Error::ShutDown)??)
    }

    pub(super) fn protect(&mut self, journal: Arc<Journal>) {
        if let Some(release) = &mut self.0 {
            release.journal = Some(journal);
        }
    }

    pub(super) async fn release(mut self, mode: ReleaseMode) {
        if let Some(release) = self.0.take() {
            release.begin(mode).await;
        }
    }
}

impl Drop for ClaimGuard {
    fn drop(&mut self) {
        if let Some(release) = self.0.take() {
            let _detached = release.begin(ReleaseMode::KeepAsItIs);
        }
    }
}

impl Release {
    /// The release goes on if the future that this gives is dropped.
    fn begin(self, mode: ReleaseMode) -> impl Future + use<> {
        let spawner = self.thread.runtime.spawner.clone();
        spawner.spawn_eagerly(self.run(mode))
    }

    async fn run(self, mode: ReleaseMode) {
        if let Some(journal) = &self.journal {
            journal.close();
            // A write that fails has been reported to the thread's actor.
            journal.sync().await.ok();
        }
        let store = self.thread.store();
        let thread = &*self.thread.id;
        let released = retry_store(|| match mode {
            ReleaseMode::Keep(status, due) => {
                store.release_until(thread, self.epoch, status, due.map(time_of))
            }
            ReleaseMode::KeepAsItIs => store.release(thread, self.epoch, None),
            ReleaseMode::Delete => store.discard(thread, self.epoch),
        });
        if let Err(error) = released.await {
            tracing::warn!(parent: None, thread, %error, "a thread's claim could not be released");
        }
        match mode {
            ReleaseMode::Keep(_, due) => self.thread.runtime.wakeups.set(&self.thread.id, due),
            ReleaseMode::Delete => self.thread.runtime.wakeups.set(&self.thread.id, None),
            ReleaseMode::KeepAsItIs => {}
        }
    }
}
