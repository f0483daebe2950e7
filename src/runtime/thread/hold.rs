//! The claim on a thread, held only while there is work, so that another process can take the next turn.

use std::sync::Arc;

use tokio::task::JoinHandle;

use super::{ThreadState, Turn};
use crate::runtime::journal::{Journal, patiently};
use crate::runtime::life::{Ended, Life};
use crate::runtime::replay::{self, History};
use crate::runtime::shared::Shared;
use crate::store;
use crate::turn::{Letter, is_within};
use crate::{Error, StoreError};

/// Releases its claim however it is dropped, a kill included.
pub(super) struct Hold {
    pub(super) journal: Arc<Journal>,
    /// Held by all that writes under the claim.
    pub(super) writers: Life,
    release: Release,
}

struct Release {
    shared: Arc<Shared>,
    thread: Arc<str>,
    epoch: u64,
    /// The end of all writers, and the life of the thread's actor, until the release has begun.
    pending: Option<(Ended, Life)>,
}

impl Release {
    fn begin(&mut self) -> Option<JoinHandle<()>> {
        let (writers, life) = self.pending.take()?;
        let (store, thread, epoch) = (self.shared.store.clone(), self.thread.clone(), self.epoch);
        Some(self.shared.detach(life.during(async move {
            writers.wait().await;
            if let Err(error) = patiently(|| store.release(&thread, epoch)).await {
                tracing::warn!(thread = &*thread, %error, "a thread's claim could not be released");
            }
        })))
    }
}

impl Drop for Release {
    fn drop(&mut self) {
        self.begin();
    }
}

impl ThreadState {
    /// Claims the thread unless it is held, and catches up with what other holders did.
    pub(super) async fn claim(&mut self) -> Result<(), Error> {
        if self.hold.is_some() {
            return Ok(());
        }
        let (shared, thread, life) = (self.seat.shared.clone(), self.seat.id.clone(), self.life.hold());
        // Detached, so that a claim that is granted after a kill is still released.
        let claiming = self.seat.shared.detach(async move {
            let claim = patiently(|| shared.store.claim(&thread)).await?;
            let journal = Arc::new(Journal::new(shared.store.clone(), thread.clone(), claim.epoch));
            let (writers, ended) = Life::root();
            let release = Release { shared, thread, epoch: claim.epoch, pending: Some((ended, life)) };
            Ok::<_, StoreError>((Hold { journal, writers, release }, claim))
        });
        let (hold, claim) = claiming.await.map_err(|_| Error::ShutDown)??;
        self.hold = Some(hold);
        match claim.previous {
            None => self.history = History::default(),
            previous if previous == self.history_epoch => {}
            Some(_) => self.reload().await?,
        }
        self.history_epoch = Some(claim.epoch);
        self.read_inbox(claim.inbox).await
    }

    pub(super) async fn reload(&mut self) -> Result<(), Error> {
        self.history = replay::thread(&*self.seat.shared.store, &self.seat.id).await?;
        Ok(())
    }

    async fn read_inbox(&mut self, inbox: Vec<store::Letter>) -> Result<(), Error> {
        let conversation = &self.history.conversation;
        let open_run = conversation.turn_id().filter(|_| conversation.is_open());
        let mut stale = Vec::new();
        for store::Letter { id, body, .. } in inbox {
            let damaged = |fault| format!("the letter `{id}` of thread `{}` is unreadable: {fault}", self.seat.id);
            match Letter::decode(&body).map_err(|fault| StoreError::Damaged(damaged(fault)))? {
                Letter::Ask(question) => self.queue.push_back(Turn { run: id, question, tickets: Vec::new() }),
                Letter::Decision(decision) if open_run.is_some_and(|run| is_within(&id, run)) => {
                    self.decisions.insert(id, decision);
                }
                Letter::Decision(_) => stale.push(id),
            }
        }
        if stale.is_empty() { Ok(()) } else { self.write(|journal| async move { journal.discard(stale).await }).await }
    }

    /// Writes in a task that a kill does not interrupt, and that the claim outlasts.
    pub(super) async fn write<F>(&mut self, write: impl FnOnce(Arc<Journal>) -> F) -> Result<(), Error>
    where
        F: Future<Output = Result<(), StoreError>> + Send + 'static,
    {
        let hold = self.hold()?;
        let writing = self.seat.shared.detach(hold.writers.clone().during(write(hold.journal.clone())));
        Ok(writing.await.map_err(|_| Error::ShutDown)??)
    }

    pub(super) fn hold(&self) -> Result<&Hold, StoreError> {
        self.hold.as_ref().ok_or_else(|| StoreError::Fenced(self.seat.id.to_string()))
    }

    /// What is still queued stays in the inbox, and is read again with the next claim.
    pub(super) async fn release(&mut self) {
        self.driving = false;
        self.decisions.clear();
        self.queue.clear();
        if let Some(releasing) = self.hold.take().and_then(|Hold { mut release, .. }| release.begin()) {
            releasing.await.ok();
        }
    }
}
