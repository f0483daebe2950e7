//! The waits that are pending in stored threads.

use std::collections::BTreeSet;
use std::time::SystemTime;

use super::thread::Thread;
use super::threads::Threads;
use crate::journal::replay;
use crate::store::{Filter, ThreadInfo, ThreadStatus};
use crate::thread::ThreadView;
use crate::util::time_of;
use crate::{Approval, Error, PendingWait, StoreError, Wait};

/// An [`Approval`] with its whereabouts.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct PendingApproval {
    /// The thread to decide it on.
    pub thread: String,
    /// Who asked for the run that made the call.
    pub user: Option<String>,
    /// When it was requested.
    pub since: SystemTime,
    /// The request.
    pub approval: Approval,
}

impl PendingWait {
    fn into_approval(self) -> Option<PendingApproval> {
        Some(PendingApproval {
            approval: self.wait.approval()?,
            thread: self.thread,
            user: self.user,
            since: self.since,
        })
    }
}

impl Thread {
    /// The waits that are pending in it, oldest first, without waking it.
    pub async fn waits(&self) -> Result<Vec<Wait>, Error> {
        let pending = Threads::of(self.runtime()).waits_of(&self.id).await?;
        Ok(pending.into_iter().map(|pending| pending.wait).collect())
    }

    /// The approvals among its [waits](Self::waits).
    pub async fn approvals(&self) -> Result<Vec<Approval>, Error> {
        let waits = self.waits().await?;
        Ok(waits.iter().filter_map(Wait::approval).collect())
    }
}

impl Threads {
    /// Every wait that is pending in any thread, oldest first. A damaged thread is logged and left
    /// out.
    pub async fn waits(&self) -> Result<Vec<PendingWait>, Error> {
        self.waits_in(&Filter::default().limit(usize::MAX)).await
    }

    /// The pending waits of one page of threads, oldest first.
    ///
    /// The page has the first `filter.limit` threads that pass `filter` and have any, whatever their
    /// status. The greatest thread id in it leads to the next page.
    pub async fn waits_in(&self, filter: &Filter) -> Result<Vec<PendingWait>, Error> {
        self.page_of_waits(filter, |_| true).await
    }

    /// Like [`waits`](Self::waits), for approvals alone.
    pub async fn approvals(&self) -> Result<Vec<PendingApproval>, Error> {
        self.approvals_in(&Filter::default().limit(usize::MAX))
            .await
    }

    /// Like [`waits_in`](Self::waits_in), for approvals alone.
    pub async fn approvals_in(&self, filter: &Filter) -> Result<Vec<PendingApproval>, Error> {
        let waits = self
            .page_of_waits(filter, |wait| wait.approval().is_some())
            .await?;
        Ok(waits
            .into_iter()
            .filter_map(PendingWait::into_approval)
            .collect())
    }

    /// The pending waits of one thread, oldest first.
    pub async fn waits_of(&self, thread: &str) -> Result<Vec<PendingWait>, Error> {
        let view = replay::view(&*self.store, thread).await?;
        let pending = view.pending_waits().into_iter().map(|entry| {
            let run = entry.run();
            let ledger = view.runs().ledger(&run);
            let user = ledger.and_then(|ledger| ledger.params.user.as_deref());
            PendingWait {
                thread: thread.into(),
                run: run.to_string(),
                user: user.map(Into::into),
                since: time_of(entry.since),
                wait: self.revealed(entry.opened.to_wait()),
            }
        });
        Ok(pending.collect())
    }

    /// Gives each thread of a [page](Self::search) its pending waits. Only threads with open work are
    /// read. A damaged one is logged, and has none.
    pub async fn with_waits(
        &self,
        page: Vec<ThreadInfo>,
    ) -> Result<Vec<(ThreadInfo, Vec<Wait>)>, Error> {
        let mut listed = Vec::with_capacity(page.len());
        for thread in page {
            let mut waits = Vec::new();
            if !thread.status.is_at_rest() {
                let pending = self.waits_unless_damaged(&thread.id).await?;
                waits.extend(pending.into_iter().map(|pending| pending.wait));
            }
            listed.push((thread, waits));
        }
        Ok(listed)
    }

    async fn waits_unless_damaged(&self, thread: &str) -> Result<Vec<PendingWait>, Error> {
        match self.waits_of(thread).await {
            Err(Error::Store(error @ StoreError::Damaged(_))) => {
                tracing::warn!(parent: None, thread, %error, "a thread's waits are unreadable");
                Ok(Vec::new())
            }
            waits => waits,
        }
    }

    pub(super) fn waits_in_view(&self, view: &ThreadView) -> Vec<Wait> {
        let pending = view.pending_waits().into_iter();
        pending
            .map(|entry| self.revealed(entry.opened.to_wait()))
            .collect()
    }

    async fn page_of_waits(
        &self,
        filter: &Filter,
        is_wanted: fn(&Wait) -> bool,
    ) -> Result<Vec<PendingWait>, Error> {
        let mut wanted = filter.limit;
        let mut filter = filter.clone();
        let mut pending = Vec::new();
        while wanted > 0 {
            filter.limit = wanted.clamp(16, 1000);
            let threads = self.unfinished(&filter).await?;
            let Some(last) = threads.last() else { break };
            filter.after.clone_from(last);
            for thread in threads {
                let mut waits = self.waits_unless_damaged(&thread).await?;
                waits.retain(|pending| is_wanted(&pending.wait));
                wanted -= usize::from(!waits.is_empty());
                pending.extend(waits);
                if wanted == 0 {
                    break;
                }
            }
        }
        pending.sort_by_key(|pending| pending.since);
        Ok(pending)
    }

    /// The ids of one page of the threads that pass `filter` and have open work.
    async fn unfinished(&self, filter: &Filter) -> Result<Vec<String>, Error> {
        use ThreadStatus::{Interrupted, Parked, Running, Waiting};
        let mut threads = BTreeSet::new();
        // Running first, since that is the status that turns into the others.
        for status in [Running, Interrupted, Parked, Waiting] {
            let page = self.list(&filter.clone().status(status)).await?;
            threads.extend(page.into_iter().map(|thread| thread.id));
        }
        Ok(threads.into_iter().take(filter.limit).collect())
    }
}
