//! The claim on a thread, held only while there is work, so that another process can take the next
//! turn.

use std::collections::HashSet;
use std::sync::Arc;

use super::ThreadState;
use crate::agent::RunInfo;
use crate::runtime::journal::{Journal, retry_store};
use crate::runtime::life::{DrainGuard, Drained};
use crate::runtime::replay::{self, History};
use crate::runtime::root::Rest;
use crate::runtime::scope::{ClaimContext, RunContext};
use crate::runtime::shared::RuntimeContext;
use crate::runtime::untyped::{Id, Retype, run_of};
use crate::store::ThreadStatus;
use crate::turn::{CallCommand, InboxItem, Ledger, RunParams};
use crate::{Error, StoreError};

/// Releases its claim however it is dropped, a kill included.
pub(super) struct ClaimGuard {
    pub(super) journal: Arc<Journal>,
    /// Held by all that writes under the claim.
    pub(super) writers: DrainGuard,
    /// The letters that have been read from the inbox.
    pub(super) seen: HashSet<Id>,
    release: Release,
}

struct Release {
    shared: Arc<RuntimeContext>,
    thread: Arc<str>,
    epoch: u64,
    farewell: ReleaseMode,
    /// The end of all writers, and the life of the thread's actor, until the release has begun.
    pending: Option<(Drained, DrainGuard)>,
}

/// What becomes of a thread that is let go.
#[derive(Clone, Copy)]
pub(super) enum ReleaseMode {
    Keep(Option<ThreadStatus>),
    Discard,
}

impl Release {
    fn begin(&mut self) -> Option<impl Future + use<>> {
        let (writers, life) = self.pending.take()?;
        let (store, thread, epoch, farewell) = (
            self.shared.store.clone(),
            self.thread.clone(),
            self.epoch,
            self.farewell,
        );
        Some(self.shared.detach_eagerly(life.during(async move {
            writers.wait().await;
            let release = || match farewell {
                ReleaseMode::Keep(status) => store.release(&thread, epoch, status),
                ReleaseMode::Discard => store.discard(&thread, epoch),
            };
            if let Err(error) = retry_store(release).await {
                tracing::warn!(parent: None, thread = &*thread, %error, "a thread's claim could not be released");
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
    pub(super) async fn claim(&mut self, is_new: bool) -> Result<(), Error> {
        if self.hold.is_some() {
            return Ok(());
        }
        let (shared, thread, life) = (
            self.seat.shared.clone(),
            self.seat.id.clone(),
            self.life.hold(),
        );
        // Detached, so that a claim that is granted after a kill is still released.
        let claiming = self.seat.shared.detach_eagerly(async move {
            let claim = retry_store(|| {
                if is_new {
                    shared.store.claim_new(&thread)
                } else {
                    shared.store.claim(&thread)
                }
            })
            .await?;
            let journal = Arc::new(Journal::new(
                shared.store.clone(),
                thread.clone(),
                claim.epoch,
            ));
            let (writers, ended) = DrainGuard::root();
            let release = Release {
                shared,
                thread,
                epoch: claim.epoch,
                farewell: ReleaseMode::Keep(None),
                pending: Some((ended, life)),
            };
            Ok::<_, StoreError>((
                ClaimGuard {
                    journal,
                    writers,
                    seen: HashSet::new(),
                    release,
                },
                claim,
            ))
        });
        let (hold, claim) = claiming.await.map_err(|_| Error::ShutDown)??;
        (self.hold, self.next_rest) = (Some(hold), Rest::Evict);
        match claim.previous {
            None => self.history = History::default(),
            previous if previous == self.history_epoch => {}
            Some(_) => self.reload().await?,
        }
        self.history_epoch = Some(claim.epoch);
        self.read_inbox(claim.inbox).await?;
        if self.guest.is_some() {
            Box::pin(self.welcome_followers()).await
        } else {
            Ok(())
        }
    }

    pub(super) async fn reload(&mut self) -> Result<(), Error> {
        self.history = replay::thread(&*self.seat.shared.store, &self.seat.id).await?;
        Ok(())
    }

    /// The scope of a run that has begun, rebuilt from the journal unless it is at hand.
    pub(super) async fn load_scope(
        &mut self,
        run: Id,
        params: RunParams,
    ) -> Result<Arc<RunContext>, Error> {
        if let Some(scope) = self.scopes.get(&run) {
            return Ok(scope.clone());
        }
        let after = self.history.runs.get(&run).copied().unwrap_or_default();
        let mut ledger =
            replay::ledger(&*self.seat.shared.store, &self.seat.id, &run, after).await?;
        for (approval, decision) in &self.decisions {
            ledger.order(&approval.retype(), CallCommand::Decide(decision.clone()));
        }
        self.new_scope(run, params, ledger)
    }

    pub(super) fn new_scope(
        &mut self,
        run: Id,
        params: RunParams,
        ledger: Ledger,
    ) -> Result<Arc<RunContext>, Error> {
        let (shared, journal) = (self.seat.shared.clone(), self.hold()?.journal.clone());
        let stage = ClaimContext {
            shared,
            thread: self.myself.clone(),
            journal,
            audience: self.audience.clone(),
        };
        let scope = RunContext::new(stage, self.run_info(run.clone(), params), ledger);
        self.scopes.insert(run, scope.clone());
        Ok(scope)
    }

    pub(super) fn run_info(&self, run: Id, params: RunParams) -> RunInfo {
        RunInfo {
            thread: self.seat.id.clone(),
            run: run.retype(),
            params,
            services: self.seat.shared.services.clone(),
        }
    }

    /// Keeps a thread that is never idle from collecting the scopes of all its runs.
    pub(super) fn forget_scopes(&mut self) {
        let open = self.open_run();
        self.scopes.retain(|run, _| {
            open.as_ref().is_some_and(|scope| scope.run() == run)
                || self.tasks.open().any(|task| run_of(task) == &**run)
                || self.outcomes.iter().any(|held| held.ticket.run() == *run)
        });
    }

    pub(super) async fn post(&mut self, id: Id, letter: InboxItem) -> Result<(), Error> {
        self.write(|journal| async move { journal.post(&id, letter).await })
            .await
    }

    /// Writes in a task that a kill does not interrupt, and that the claim outlasts.
    pub(super) async fn write<F>(
        &mut self,
        write: impl FnOnce(Arc<Journal>) -> F,
    ) -> Result<(), Error>
    where
        F: Future<Output = Result<(), StoreError>> + Send + 'static,
    {
        let hold = self.hold()?;
        let writing = self
            .seat
            .shared
            .detach_eagerly(hold.writers.clone().during(write(hold.journal.clone())));
        Ok(writing.await.map_err(|_| Error::ShutDown)??)
    }

    pub(super) fn hold(&self) -> Result<&ClaimGuard, StoreError> {
        self.hold
            .as_ref()
            .ok_or_else(|| StoreError::Fenced(self.seat.id.to_string()))
    }

    /// What is still queued stays in the inbox, and is read again with the next claim.
    pub(super) async fn release(&mut self, farewell: ReleaseMode) {
        self.driving = false;
        self.decisions.clear();
        self.queue.clear();
        self.scopes.clear();
        self.tasks.abandon();
        let Some(mut release) = self.hold.take().map(|hold| hold.release) else {
            return;
        };
        release.farewell = farewell;
        if let Some(releasing) = release.begin() {
            releasing.await;
        }
    }
}
