//! The store that lives and dies with the process.

mod items;

use std::collections::{BTreeMap, HashMap};
use std::ops::Bound;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use async_trait::async_trait;
use dashmap::DashMap;

use super::{
    Batch, Claim, Entry, Filter, ItemStore, Letter, Range, Store, ThreadInfo, ThreadStatus,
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
    items: items::Items,
}

#[derive(Default)]
struct Log {
    epoch: Option<u64>,
    claimed: bool,
    status: ThreadStatus,
    owner: Arc<str>,
    user: Option<Arc<str>>,
    updated: Option<SystemTime>,
    entries: Vec<Entry>,
    invocations: HashMap<Arc<str>, Invocation>,
    blobs: HashMap<Arc<str>, Arc<str>>,
    inbox: Vec<Letter>,
}

#[derive(Default)]
struct Invocation {
    /// The epoch and id of its latest batch.
    latest: Option<(u64, u64)>,
    /// Indexes into the log's entries.
    entries: Vec<usize>,
}

impl Log {
    fn touch(&mut self) {
        (self.status, self.updated) = (ThreadStatus::Interrupted, Some(SystemTime::now()));
    }

    fn info(&self, id: &str) -> Option<ThreadInfo> {
        let (status, updated) = (
            if self.claimed {
                ThreadStatus::Running
            } else {
                self.status
            },
            self.updated?,
        );
        let user = self.user.as_deref().map(Into::into);
        (!self.entries.is_empty())
            .then(|| ThreadInfo::new(id.into(), status, self.owner.to_string(), user, updated))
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
        if std::mem::replace(&mut log.claimed, true) {
            return Err(StoreError::Busy(thread.into()));
        }
        let epoch = self.0.epochs.fetch_add(1, Ordering::Relaxed) + 1;
        Ok(Claim::new(
            epoch,
            log.epoch.replace(epoch),
            log.status,
            log.inbox.clone(),
        ))
    }

    async fn release(
        &self,
        thread: &str,
        epoch: u64,
        status: Option<ThreadStatus>,
    ) -> Result<(), StoreError> {
        self.0.threads.remove_if_mut(thread, |_, log| {
            if log.claimed && log.epoch == Some(epoch) {
                (log.claimed, log.status) = (false, status.unwrap_or(log.status));
            }
            !log.claimed && log.entries.is_empty() && log.inbox.is_empty()
        });
        Ok(())
    }

    async fn append(&self, batch: Arc<Batch>) -> Result<(), StoreError> {
        let log = self
            .0
            .threads
            .get_mut(&*batch.thread)
            .filter(|log| log.claimed && log.epoch == Some(batch.epoch));
        let mut log = log.ok_or_else(|| StoreError::Fenced(batch.thread.to_string()))?;
        let Log {
            entries,
            invocations,
            blobs,
            inbox,
            ..
        } = &mut *log;
        let invocation = invocations.entry(batch.invocation.clone()).or_default();
        if invocation.latest.replace((batch.epoch, batch.id)) == Some((batch.epoch, batch.id)) {
            return Ok(());
        }
        for (invocation, body) in &batch.records {
            invocations
                .entry(invocation.clone())
                .or_default()
                .entries
                .push(entries.len());
            entries.push(Entry::new(
                entries.len() as u64 + 1,
                invocation.clone(),
                body.clone(),
            ));
        }
        blobs.extend(batch.blobs.iter().cloned());
        inbox.retain(|letter| !batch.consumed.contains(&letter.id));
        if let Some(notice) = &batch.notice {
            lock(&self.0.notices).insert(notice.id.clone(), notice.clone());
        }
        log.owner = batch.owner.as_ref().unwrap_or(&log.owner).clone();
        log.user = batch.user.clone().or_else(|| log.user.take());
        log.touch();
        Ok(())
    }

    async fn read(&self, thread: &str, range: Range<'_>) -> Result<Vec<Entry>, StoreError> {
        let Some(log) = self.0.threads.get(thread) else {
            return Ok(Vec::new());
        };
        let skipped = usize::try_from(range.after).unwrap_or(usize::MAX);
        let Some(invocation) = range.invocation else {
            return Ok(log
                .entries
                .iter()
                .skip(skipped)
                .take(range.limit)
                .cloned()
                .collect());
        };
        let indexes = log
            .invocations
            .get(invocation)
            .map_or(&[][..], |invocation| &invocation.entries);
        let indexes = indexes
            .iter()
            .skip(indexes.partition_point(|&index| index < skipped))
            .take(range.limit);
        Ok(indexes
            .filter_map(|&index| log.entries.get(index).cloned())
            .collect())
    }

    async fn blob(&self, thread: &str, hash: &str) -> Result<Option<Vec<u8>>, StoreError> {
        Ok(self
            .0
            .threads
            .get(thread)
            .and_then(|log| Some(log.blobs.get(hash)?.as_bytes().to_vec())))
    }

    async fn post(&self, thread: &str, letter: Letter) -> Result<(), StoreError> {
        let mut log = self.0.threads.entry(thread.into()).or_default();
        if log.inbox.iter().all(|waiting| waiting.id != letter.id) {
            log.inbox.push(letter);
        }
        log.touch();
        Ok(())
    }

    async fn inbox(&self, thread: &str) -> Result<Vec<Letter>, StoreError> {
        Ok(self
            .0
            .threads
            .get(thread)
            .map(|log| log.inbox.clone())
            .unwrap_or_default())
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

    async fn delete(
        &self,
        thread: &str,
        unchanged_since: Option<SystemTime>,
    ) -> Result<bool, StoreError> {
        let mut claimed = false;
        let removed = self.0.threads.remove_if(thread, |_, log| {
            claimed = log.claimed;
            !claimed && (unchanged_since.is_none() || log.updated <= unchanged_since)
        });
        if claimed {
            Err(StoreError::Busy(thread.into()))
        } else {
            Ok(removed.is_some())
        }
    }

    async fn notices(&self, after: &str, limit: usize) -> Result<Vec<Letter>, StoreError> {
        let notices = lock(&self.0.notices);
        Ok(notices
            .range::<str, _>((Bound::Excluded(after), Bound::Unbounded))
            .take(limit)
            .map(|(_, notice)| notice.clone())
            .collect())
    }

    async fn acknowledge(&self, notice: &str) -> Result<(), StoreError> {
        lock(&self.0.notices).remove(notice);
        Ok(())
    }

    fn items(&self) -> Option<&dyn ItemStore> {
        Some(&self.0.items)
    }
}
