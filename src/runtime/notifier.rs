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

use super::journal::retry_store;
use super::shared::RuntimeContext;
use crate::runtime::untyped::Id;
use crate::turn::FinishedRun;
use crate::util::panic_text;
use crate::{Outcome, StoreError, ToolError};

/// How long a hook may take, and how long a notice that it failed on waits for the next try.
const PERIOD: Duration = Duration::from_mins(1);
const PAGE: usize = 64;

pub(super) type Hook =
    Box<dyn Fn(Outcome) -> BoxFuture<'static, Result<(), ToolError>> + Send + Sync>;

pub(super) struct Notifier {
    hook: Hook,
    in_flight: DashSet<Id>,
}

impl Notifier {
    pub(super) fn new(hook: Hook) -> Self {
        Self {
            hook,
            in_flight: DashSet::new(),
        }
    }
}

impl RuntimeContext {
    /// Delivers a notice that was just committed. One that finds no room waits for the next sweep.
    pub(super) fn report(self: &Arc<Self>, notice: FinishedRun) {
        if self
            .notifier
            .as_ref()
            .is_some_and(|notifier| notifier.in_flight.len() < self.limits.runs)
        {
            self.detach(self.clone().deliver(notice));
        }
    }

    async fn deliver(self: Arc<Self>, notice: FinishedRun) {
        let id = notice.id.clone();
        let Some(notifier) = self
            .notifier
            .as_ref()
            .filter(|notifier| notifier.in_flight.insert(id.clone()))
        else {
            return;
        };
        let call =
            AssertUnwindSafe(async { (notifier.hook)(notice.into_outcome()).await }).catch_unwind();
        let result = match tokio::time::timeout(PERIOD, call).await {
            Ok(Ok(Ok(()))) => retry_store(|| self.store.acknowledge(&id))
                .await
                .map_err(ToolError::from),
            Ok(Ok(Err(error))) => Err(error),
            Ok(Err(panic)) => Err(ToolError::new(panic_text(panic))),
            Err(late) => Err(late.into()),
        };
        if let Err(error) = result {
            tracing::warn!(parent: None, notice = &*id, %error, "a finished run will be reported again");
        }
        notifier.in_flight.remove(&id);
    }

    /// Delivers what earlier tries and other processes left, at the start and then once a period.
    pub(super) async fn sweep_notices(self: Arc<Self>) {
        loop {
            if let Err(error) = self.sweep().await {
                tracing::warn!(parent: None, %error, "the finished runs could not be read");
            }
            tokio::time::sleep(PERIOD).await;
        }
    }

    async fn sweep(self: &Arc<Self>) -> Result<(), StoreError> {
        let mut after = Id::default();
        loop {
            let page = retry_store(|| self.store.notices(&after, PAGE)).await?;
            let Some(last) = page.last() else {
                return Ok(());
            };
            after = last.id.clone();
            let readable = page.iter().filter_map(|letter| {
                let unreadable = |fault: &String| tracing::warn!(parent: None, notice = &*letter.id, fault, "a notice is unreadable");
                FinishedRun::decode(&letter.body).inspect_err(unreadable).ok()
            });
            // Detached, so that a shutdown lets them finish.
            let deliveries: Vec<_> = readable
                .map(|notice| self.detach(self.clone().deliver(notice)))
                .collect();
            futures::future::join_all(deliveries).await;
        }
    }
}
