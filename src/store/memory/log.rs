//! All that the memory store keeps of one thread.

use std::sync::Arc;
use std::time::SystemTime;

use ahash::HashMap;

use crate::StoreError;
use crate::store::{Batch, Claim, Entry, Letter, Range, ThreadInfo, ThreadStatus};
use crate::turn::Envelope;

#[derive(Default)]
pub(super) struct Log {
    /// The epoch of the latest claim, whether or not that still stands.
    epoch: Option<u64>,
    pub(super) claimed: bool,
    pub(super) status: ThreadStatus,
    pub(super) owner: Arc<str>,
    pub(super) user: Option<Arc<str>>,
    title: Option<Arc<str>>,
    created: Option<SystemTime>,
    pub(super) updated: Option<SystemTime>,
    /// Spares the other threads the lock on the store's wake times.
    pub(super) has_wake_time: bool,
    entries: Vec<Stored>,
    invocations: HashMap<Arc<str>, Invocation>,
    blobs: HashMap<Arc<str>, Arc<str>>,
    pub(super) inbox: Vec<Letter>,
}

enum Stored {
    Encoded(Arc<str>, Vec<u8>),
    /// The record at this index of a batch.
    Value(Arc<[Envelope]>, usize),
}

#[derive(Default)]
struct Invocation {
    /// The epoch and id of its latest batch.
    latest_batch: Option<(u64, u64)>,
    /// Indexes into the log's entries.
    entries: Vec<usize>,
}

/// What became of a batch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Appended {
    New,
    /// The batch had been committed before, so nothing changed.
    Repeated,
}

impl Log {
    pub(super) fn claim(&mut self, epoch: u64) -> Claim {
        self.claimed = true;
        let previous = self.epoch.replace(epoch);
        Claim::new(epoch, previous, self.status, self.inbox.clone())
    }

    pub(super) fn is_claimed_with(&self, epoch: u64) -> bool {
        self.claimed && self.epoch == Some(epoch)
    }

    pub(super) fn release(&mut self, status: Option<ThreadStatus>) {
        self.claimed = false;
        self.status = status.unwrap_or(self.status);
    }

    pub(super) fn can_be_woken(&self) -> bool {
        !self.claimed
            && matches!(
                self.status,
                ThreadStatus::Waiting | ThreadStatus::Interrupted
            )
    }

    pub(super) fn has_entries(&self) -> bool {
        !self.entries.is_empty()
    }

    /// Whether the thread is free and holds nothing, so that the store can forget it.
    pub(super) fn is_unused(&self) -> bool {
        !self.claimed && self.entries.is_empty() && self.inbox.is_empty()
    }

    /// Adds all of `batch` but its notice. The caller has checked the epoch.
    pub(super) fn append(&mut self, batch: &Batch) -> Appended {
        let writer = self.invocations.entry(batch.invocation.clone());
        let key = (batch.epoch, batch.id);
        if writer.or_default().latest_batch.replace(key) == Some(key) {
            return Appended::Repeated;
        }
        for (name, body) in &batch.records {
            self.push(name, Stored::Encoded(name.clone(), body.clone()));
        }
        if batch.records.is_empty() {
            for (index, value) in batch.values.iter().enumerate() {
                self.push(
                    value.log.as_ref(),
                    Stored::Value(batch.values.clone(), index),
                );
            }
        }
        self.blobs.extend(batch.blobs.iter().cloned());
        self.inbox
            .retain(|letter| !batch.consumed.contains(&letter.id));
        if let Some(owner) = &batch.owner {
            self.owner = owner.clone();
        }
        if let Some(user) = &batch.user {
            self.user = Some(user.clone());
        }
        if self.title.is_none() {
            self.title.clone_from(&batch.title);
        }
        self.mark_changed();
        Appended::New
    }

    fn push(&mut self, invocation: &Arc<str>, entry: Stored) {
        let invocation = self.invocations.entry(invocation.clone()).or_default();
        invocation.entries.push(self.entries.len());
        self.entries.push(entry);
    }

    pub(super) fn has_letter(&self, id: &str) -> bool {
        self.inbox.iter().any(|letter| *letter.id == *id)
    }

    pub(super) fn post(&mut self, letter: Letter) {
        if !self.has_letter(&letter.id) {
            self.inbox.push(letter);
        }
        self.mark_changed();
    }

    fn mark_changed(&mut self) {
        self.status = ThreadStatus::Interrupted;
        self.updated = Some(SystemTime::now());
        self.created = self.created.or(self.updated);
    }

    pub(super) fn read(&self, range: Range<'_>) -> Result<Vec<Entry>, StoreError> {
        let skipped = usize::try_from(range.after).unwrap_or(usize::MAX);
        let Some(name) = range.invocation else {
            let later = (skipped..self.entries.len()).take(range.limit);
            return later.map(|index| self.entry(index)).collect();
        };
        let Some(Invocation { entries, .. }) = self.invocations.get(name) else {
            return Ok(Vec::new());
        };
        entries
            .iter()
            .skip(entries.partition_point(|&index| index < skipped))
            .take(range.limit)
            .map(|&index| self.entry(index))
            .collect()
    }

    fn entry(&self, index: usize) -> Result<Entry, StoreError> {
        let position = index as u64 + 1;
        Ok(match &self.entries[index] {
            Stored::Encoded(name, body) => Entry::new(position, name.clone(), body.clone()),
            Stored::Value(batch, index) => {
                let value = &batch[*index];
                let body = value.encode().map_err(StoreError::Failed)?;
                Entry::new(position, value.log.clone(), body)
            }
        })
    }

    pub(super) fn blob(&self, hash: &str) -> Option<Vec<u8>> {
        self.blobs.get(hash).map(|body| body.as_bytes().to_vec())
    }

    /// The thread's line in a listing. In a cluster, a thread whose first run is still in the inbox
    /// has an owner and is listed too.
    pub(super) fn info(&self, id: &str) -> Option<ThreadInfo> {
        if self.entries.is_empty() && self.owner.is_empty() {
            return None;
        }
        let status = if self.claimed {
            ThreadStatus::Running
        } else {
            self.status
        };
        Some(ThreadInfo {
            id: id.into(),
            status,
            owner: self.owner.to_string(),
            user: self.user.as_deref().map(Into::into),
            title: self.title.as_deref().map(Into::into),
            created: self.created?,
            updated: self.updated?,
        })
    }
}
