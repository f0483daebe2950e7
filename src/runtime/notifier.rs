//! Tells the host of every finished run and of every new wait, at least once.
//!
//! A notice is committed together with the records that it tells of, and stays in the store until
//! its hook has returned `Ok`. A runtime leaves alone the notices that it has no hook for.

use std::collections::HashSet;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use dashmap::{DashMap, DashSet};
use futures::FutureExt;
use futures::future::{BoxFuture, join_all};

use crate::agent::CompiledTeam;
use crate::id::WaitId;
use crate::journal::retry_store;
use crate::spawner::Spawner;
use crate::store::Letter;
use crate::turn::{NewWait, NewWaits, Notice};
use crate::util::{panic_text, time_of};
use crate::{Outcome, PendingWait, Store, StoreError, ToolError};

/// How long a hook may take, and how long a notice that it failed on waits for the next try.
const PERIOD: Duration = Duration::from_mins(1);
const PAGE: usize = 64;

type Hook<T> = Arc<dyn Fn(T) -> BoxFuture<'static, Result<(), ToolError>> + Send + Sync>;

#[derive(Clone, Default)]
pub(super) struct Hooks {
    pub(super) on_finished: Option<Hook<Outcome>>,
    pub(super) on_wait: Option<Hook<PendingWait>>,
}

pub(super) struct Notifier {
    hooks: Hooks,
    team: Arc<CompiledTeam>,
    store: Arc<dyn Store>,
    spawner: Spawner,
    in_flight: DashSet<Arc<str>>,
    most_in_flight: usize,
    /// The waits that the hook has taken, by the notice that it has not taken whole. Not every store
    /// can take them out of that.
    delivered: DashMap<Arc<str>, HashSet<WaitId>>,
}

impl Notifier {
    pub(super) fn new(
        hooks: Hooks,
        team: Arc<CompiledTeam>,
        store: Arc<dyn Store>,
        spawner: Spawner,
        most_in_flight: usize,
    ) -> Arc<Self> {
        Arc::new(Self {
            hooks,
            team,
            store,
            spawner,
            in_flight: DashSet::new(),
            most_in_flight,
            delivered: DashMap::new(),
        })
    }

    pub(super) fn wants_finished_runs(&self) -> bool {
        self.hooks.on_finished.is_some()
    }

    pub(super) fn wants_waits(&self) -> bool {
        self.hooks.on_wait.is_some()
    }

    fn wants(&self, notice: &str) -> bool {
        if Notice::is_id_of_waits(notice) {
            self.wants_waits()
        } else {
            self.wants_finished_runs()
        }
    }

    /// Delivers a notice that was just committed. One that finds no room waits for the next sweep.
    pub(super) fn notify(self: &Arc<Self>, notice: Notice) {
        if self.wants(notice.id()) && self.in_flight.len() < self.most_in_flight {
            self.spawner.spawn(self.clone().deliver(notice));
        }
    }

    async fn deliver(self: Arc<Self>, notice: Notice) {
        let id = notice.id().clone();
        if !self.in_flight.insert(id.clone()) {
            return;
        }
        let (mut result, subject) = match notice {
            Notice::Finished(run) => (
                call(&self.hooks.on_finished, || run.into_outcome()).await,
                "a finished run",
            ),
            Notice::Waits(waits) => (self.deliver_waits(waits).await, "a wait"),
        };
        if result.is_ok() {
            let acknowledged = retry_store(|| self.store.acknowledge(&id)).await;
            result = acknowledged.map_err(Into::into);
        }
        match result {
            Ok(()) => {
                self.delivered.remove(&id);
            }
            Err(error) => {
                tracing::warn!(parent: None, notice = &*id, %error, "{subject} will be reported again");
            }
        }
        self.in_flight.remove(&id);
    }

    /// Calls the hook for each wait at once. If a call fails, the notice keeps only those that did.
    async fn deliver_waits(&self, mut notice: NewWaits) -> Result<(), ToolError> {
        let mut waits = std::mem::take(&mut notice.waits);
        let mut delivered = match self.delivered.remove(&notice.id) {
            Some((_, delivered)) => delivered,
            None => HashSet::new(),
        };
        waits.retain(|new| !delivered.contains(&new.wait.id));
        let calls = waits
            .iter()
            .map(|new| call(&self.hooks.on_wait, || self.pending(&notice.thread, new)));
        let results = join_all(calls).await;
        let mut failure = None;
        for (new, result) in waits.into_iter().zip(results) {
            match result {
                Ok(()) => {
                    delivered.insert(new.wait.id);
                }
                Err(error) => {
                    failure = Some(error);
                    notice.waits.push(new);
                }
            }
        }
        let has_shrunk = !delivered.is_empty();
        self.delivered.insert(notice.id.clone(), delivered);
        let Some(failure) = failure else {
            return Ok(());
        };
        if has_shrunk {
            let rest = Notice::Waits(notice);
            let rest = Letter::new(rest.id().clone(), rest.encode()?);
            retry_store(|| self.store.replace_notice(rest.clone())).await?;
        }
        Err(failure)
    }

    fn pending(&self, thread: &str, new: &NewWait) -> PendingWait {
        PendingWait {
            thread: thread.to_owned(),
            run: new.run.to_string(),
            since: time_of(new.since),
            user: new.user.as_deref().map(str::to_owned),
            wait: self.team.revealed(new.wait.to_wait()),
        }
    }

    /// Delivers what earlier tries and other processes left, at the start and then once a period.
    pub(super) async fn sweep_for_ever(self: Arc<Self>) {
        while self.wants_finished_runs() || self.wants_waits() {
            if let Err(error) = self.sweep().await {
                tracing::warn!(parent: None, %error, "the notices for the hooks could not be read");
            }
            tokio::time::sleep(PERIOD).await;
        }
    }

    async fn sweep(self: &Arc<Self>) -> Result<(), StoreError> {
        // Those that the store no longer has were delivered by another process, or erased.
        let mut gone: HashSet<_> = self.delivered.iter().map(|it| it.key().clone()).collect();
        let mut after = Arc::<str>::default();
        loop {
            let page = retry_store(|| self.store.notices(&after, PAGE)).await?;
            let Some(last) = page.last() else {
                self.delivered.retain(|id, _| !gone.contains(id));
                return Ok(());
            };
            after = last.id.clone();
            let mut deliveries = Vec::new();
            for letter in page.iter().filter(|letter| self.wants(&letter.id)) {
                gone.remove(&letter.id);
                match Notice::decode(&letter.id, &letter.body) {
                    // In a task of its own, so that a shutdown lets it finish.
                    Ok(notice) => deliveries.push(self.spawner.spawn(self.clone().deliver(notice))),
                    Err(fault) => {
                        let notice = &*letter.id;
                        tracing::warn!(parent: None, notice, fault, "a notice is unreadable");
                    }
                }
            }
            join_all(deliveries).await;
        }
    }
}

/// Calls a hook, which may fail, panic or hang.
async fn call<T>(hook: &Option<Hook<T>>, argument: impl FnOnce() -> T) -> Result<(), ToolError> {
    let hook = hook.as_ref().ok_or("this runtime has no such hook")?;
    let call = AssertUnwindSafe(async { hook(argument()).await }).catch_unwind();
    let result = tokio::time::timeout(PERIOD, call).await?;
    result.unwrap_or_else(|panic| Err(ToolError::new(panic_text(panic))))
}
