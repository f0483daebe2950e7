//! Tells the host of every finished run, at least once.
//!
//! A notice is committed together with the run's end, and stays in the store until the hook has
//! returned `Ok`.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use dashmap::DashSet;
use futures::FutureExt;
use futures::future::BoxFuture;

use crate::journal::retry_store;
use crate::spawner::Spawner;
use crate::turn::FinishedRun;
use crate::util::panic_text;
use crate::{Outcome, Store, StoreError, ToolError};

/// How long a hook may take, and how long a notice that it failed on waits for the next try.
const PERIOD: Duration = Duration::from_mins(1);
const PAGE: usize = 64;

pub(super) type Hook =
    Box<dyn Fn(Outcome) -> BoxFuture<'static, Result<(), ToolError>> + Send + Sync>;

pub(super) struct Notifier {
    hook: Hook,
    store: Arc<dyn Store>,
    spawner: Spawner,
    in_flight: DashSet<Arc<str>>,
    most_in_flight: usize,
}

impl Notifier {
    pub(super) fn new(
        hook: Hook,
        store: Arc<dyn Store>,
        spawner: Spawner,
        most_in_flight: usize,
    ) -> Arc<Self> {
        Arc::new(Self {
            hook,
            store,
            spawner,
            in_flight: DashSet::new(),
            most_in_flight,
        })
    }

    /// Delivers a notice that was just committed. One that finds no room waits for the next sweep.
    pub(super) fn notify(self: &Arc<Self>, run: FinishedRun) {
        if self.in_flight.len() < self.most_in_flight {
            self.spawner.spawn(self.clone().deliver(run));
        }
    }

    async fn deliver(self: Arc<Self>, run: FinishedRun) {
        let id = run.id.clone();
        if !self.in_flight.insert(id.clone()) {
            return;
        }
        let call = AssertUnwindSafe(async { (self.hook)(run.into_outcome()).await }).catch_unwind();
        let result = match tokio::time::timeout(PERIOD, call).await {
            Ok(Ok(Ok(()))) => retry_store(|| self.store.acknowledge(&id))
                .await
                .map_err(Into::into),
            Ok(Ok(Err(error))) => Err(error),
            Ok(Err(panic)) => Err(ToolError::new(panic_text(panic))),
            Err(late) => Err(late.into()),
        };
        if let Err(error) = result {
            tracing::warn!(parent: None, notice = &*id, %error, "a finished run will be reported again");
        }
        self.in_flight.remove(&id);
    }

    /// Delivers what earlier tries and other processes left, at the start and then once a period.
    pub(super) async fn sweep_for_ever(self: Arc<Self>) {
        loop {
            if let Err(error) = self.sweep().await {
                tracing::warn!(parent: None, %error, "the finished runs could not be read");
            }
            tokio::time::sleep(PERIOD).await;
        }
    }

    async fn sweep(self: &Arc<Self>) -> Result<(), StoreError> {
        let mut after = Arc::<str>::default();
        loop {
            let page = retry_store(|| self.store.notices(&after, PAGE)).await?;
            let Some(last) = page.last() else {
                return Ok(());
            };
            after = last.id.clone();
            let mut deliveries = Vec::new();
            for notice in &page {
                match FinishedRun::decode(&notice.body) {
                    // In a task of its own, so that a shutdown lets it finish.
                    Ok(run) => deliveries.push(self.spawner.spawn(self.clone().deliver(run))),
                    Err(fault) => {
                        let notice = &*notice.id;
                        tracing::warn!(parent: None, notice, fault, "a notice is unreadable");
                    }
                }
            }
            futures::future::join_all(deliveries).await;
        }
    }
}
