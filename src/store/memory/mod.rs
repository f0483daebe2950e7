//! The store that lives and dies with the process.

mod cluster;
mod items;
mod leases;
mod log;
mod node;
mod schedules;
#[cfg(test)]
mod tests;
mod wake_times;

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use async_trait::async_trait;
pub(crate) use cluster::MemoryCluster;
use dashmap::DashMap;
use log::{Appended, Log};
pub(crate) use node::MemoryNode;
use wake_times::WakeTimes;

use super::{
    Batch, Claim, Due, Entry, Filter, ItemStore, Letter, Range, ScheduleStore, Search, Store,
    ThreadInfo, ThreadStatus,
};
use crate::StoreError;
use crate::util::lock;

/// Keeps threads in memory. It is the default store, and its clones share their threads.
///
/// A run on it survives the death of any actor, but not of the process.
#[derive(Clone, Default)]
pub struct Memory(Arc<Shared>);

#[derive(Default)]
struct Shared {
    threads: DashMap<Box<str>, Log>,
    epochs: AtomicU64,
    notices: Mutex<BTreeMap<Arc<str>, Letter>>,
    /// May be locked while a thread is, but not the other way round.
    wake_times: Mutex<WakeTimes>,
    items: items::Items,
    schedules: schedules::Schedules,
}

impl Shared {
    fn next_epoch(&self) -> u64 {
        self.epochs.fetch_add(1, Ordering::Relaxed) + 1
    }

    /// Sets the wake time of a thread that is claimed or about to be removed.
    fn set_wake_time(&self, thread: &str, log: &mut Log, wake_at: Option<SystemTime>) {
        if log.has_wake_time || wake_at.is_some() {
            log.has_wake_time = wake_at.is_some();
            lock(&self.wake_times).set(thread, wake_at);
        }
    }

    /// Follows every change to whether a thread is claimed, and to the status of one that is not.
    fn update_wake_queue(&self, thread: &str, log: &Log) {
        if !log.has_wake_time {
            return;
        }
        let mut wake_times = lock(&self.wake_times);
        if log.can_be_woken() {
            wake_times.enqueue(thread);
        } else {
            wake_times.dequeue(thread);
        }
    }

    /// Ends a claim. Returns whether the thread holds nothing, and so is to be removed.
    fn release(&self, thread: &str, log: &mut Log, status: Option<ThreadStatus>) -> bool {
        log.release(status);
        if log.is_unused() {
            self.set_wake_time(thread, log, None);
        }
        self.update_wake_queue(thread, log);
        log.is_unused()
    }

    fn append(&self, batch: &Batch) -> Result<Appended, StoreError> {
        let mut log = self
            .threads
            .get_mut(&*batch.thread)
            .filter(|log| log.is_claimed_with(batch.epoch))
            .ok_or_else(|| StoreError::Fenced(batch.thread.to_string()))?;
        let appended = log.append(batch);
        if let (Appended::New, Some(notice)) = (appended, &batch.notice) {
            lock(&self.notices).insert(notice.id.clone(), notice.clone());
        }
        Ok(appended)
    }

    fn delete(
        &self,
        thread: &str,
        unchanged_since: Option<SystemTime>,
    ) -> Result<bool, StoreError> {
        let mut claimed = false;
        let removed = self.threads.remove_if_mut(thread, |_, log| {
            claimed = log.claimed;
            let goes = !claimed && (unchanged_since.is_none() || log.updated <= unchanged_since);
            if goes {
                self.set_wake_time(thread, log, None);
            }
            goes
        });
        if claimed {
            Err(StoreError::Busy(thread.into()))
        } else {
            Ok(removed.is_some())
        }
    }
}

impl Memory {
    /// An empty store.
    pub fn new() -> Self {
        Self::default()
    }
}

impl std::fmt::Debug for Memory {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Memory")
            .field("threads", &self.0.threads.len())
            .finish()
    }
}

#[async_trait]
impl Store for Memory {
    async fn claim(&self, thread: &str) -> Result<Claim, StoreError> {
        let mut log = self.0.threads.entry(thread.into()).or_default();
        if log.claimed {
            return Err(StoreError::Busy(thread.into()));
        }
        let claim = log.claim(self.0.next_epoch());
        self.0.update_wake_queue(thread, &log);
        Ok(claim)
    }

    async fn release(
        &self,
        thread: &str,
        epoch: u64,
        status: Option<ThreadStatus>,
    ) -> Result<(), StoreError> {
        self.0.threads.remove_if_mut(thread, |_, log| {
            log.is_claimed_with(epoch) && self.0.release(thread, log, status)
        });
        Ok(())
    }

    async fn release_until(
        &self,
        thread: &str,
        epoch: u64,
        status: ThreadStatus,
        wake_at: Option<SystemTime>,
    ) -> Result<(), StoreError> {
        self.0.threads.remove_if_mut(thread, |_, log| {
            if !log.is_claimed_with(epoch) {
                return false;
            }
            self.0.set_wake_time(thread, log, wake_at);
            self.0.release(thread, log, Some(status))
        });
        Ok(())
    }

    fn keeps_wake_times(&self) -> bool {
        true
    }

    async fn take_due(
        &self,
        now: SystemTime,
        retry_at: SystemTime,
        limit: usize,
    ) -> Result<Due, StoreError> {
        Ok(lock(&self.0.wake_times).take_due(now, retry_at, limit))
    }

    async fn append(&self, batch: Arc<Batch>) -> Result<(), StoreError> {
        self.0.append(&batch)?;
        Ok(())
    }

    async fn read(&self, thread: &str, range: Range<'_>) -> Result<Vec<Entry>, StoreError> {
        let log = self.0.threads.get(thread);
        log.map_or(Ok(Vec::new()), |log| log.read(range))
    }

    async fn blob(&self, thread: &str, hash: &str) -> Result<Option<Vec<u8>>, StoreError> {
        Ok(self.0.threads.get(thread).and_then(|log| log.blob(hash)))
    }

    async fn post(&self, thread: &str, letter: Letter) -> Result<(), StoreError> {
        let mut log = self.0.threads.entry(thread.into()).or_default();
        log.post(letter);
        self.0.update_wake_queue(thread, &log);
        Ok(())
    }

    async fn inbox(&self, thread: &str) -> Result<Vec<Letter>, StoreError> {
        let log = self.0.threads.get(thread);
        Ok(log.map(|log| log.inbox.clone()).unwrap_or_default())
    }

    async fn list(&self, filter: &Filter) -> Result<Vec<ThreadInfo>, StoreError> {
        if let Some(id) = &filter.id {
            let thread = self.0.threads.get(&**id).and_then(|log| log.info(id));
            return Ok(thread
                .into_iter()
                .filter(|thread| filter.matches(thread))
                .take(filter.limit)
                .collect());
        }
        let threads = self.0.threads.iter().filter_map(|log| log.info(log.key()));
        let mut threads: Vec<_> = threads.filter(|thread| filter.matches(thread)).collect();
        threads.sort_unstable_by(|one, other| one.id.cmp(&other.id));
        threads.truncate(filter.limit);
        Ok(threads)
    }

    async fn search(&self, search: &Search) -> Result<Vec<ThreadInfo>, StoreError> {
        let threads = self.0.threads.iter().filter_map(|log| log.info(log.key()));
        Ok(search.page_of(threads))
    }

    async fn delete(
        &self,
        thread: &str,
        unchanged_since: Option<SystemTime>,
    ) -> Result<bool, StoreError> {
        self.0.delete(thread, unchanged_since)
    }

    async fn notices(&self, after: &str, limit: usize) -> Result<Vec<Letter>, StoreError> {
        let notices = lock(&self.0.notices);
        Ok(notices
            .range::<str, _>((Bound::Excluded(after), Bound::Unbounded))
            .take(limit)
            .map(|(_, notice)| notice.clone())
            .collect())
    }

    async fn replace_notice(&self, notice: Letter) -> Result<(), StoreError> {
        if let Some(kept) = lock(&self.0.notices).get_mut(&notice.id) {
            *kept = notice;
        }
        Ok(())
    }

    async fn acknowledge(&self, notice: &str) -> Result<(), StoreError> {
        lock(&self.0.notices).remove(notice);
        Ok(())
    }

    fn schedules(&self) -> Option<&dyn ScheduleStore> {
        Some(&self.0.schedules)
    }

    fn items(&self) -> Option<&dyn ItemStore> {
        Some(&self.0.items)
    }

    fn keeps_values(&self) -> bool {
        true
    }
}
