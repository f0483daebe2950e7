//! A memory store that several nodes in one process share, so that the runtime's work among nodes
//! can be tested without a database. It follows the rules of the PostgreSQL store's SQL.

use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, SystemTime};

use tokio::sync::broadcast;
use tokio::time::Instant;

use super::Memory;
use super::leases::{LeaseId, Leases};
use super::log::Appended;
use crate::StoreError;
use crate::store::{Batch, Claim, Letter, Sender, Signal, ThreadStatus};
use crate::util::lock;

/// Plays the database. Its clones are the same cluster.
#[derive(Clone)]
pub(crate) struct MemoryCluster {
    pub(super) memory: Memory,
    database: Arc<Mutex<Database>>,
}

/// Every write is made under the lock on this, as if in one transaction.
pub(super) struct Database {
    memory: Memory,
    pub(super) leases: Leases,
    rows: BTreeMap<Arc<str>, Row>,
    /// Counts the changes to threads.
    changes: u64,
    pub(super) listeners: Vec<broadcast::WeakSender<Signal>>,
}

/// What a cluster knows of a thread besides its log.
#[derive(Default)]
struct Row {
    holder: Option<LeaseId>,
    /// The ids of the letters in the inbox that were sent, and not posted by a holder.
    sent: HashSet<Arc<str>>,
    /// A letter was sent that the holder has not collected.
    unread: bool,
    /// A node that was refused the claim wants a signal for each change.
    watched: bool,
    /// Until then the thread is left to the node that it was offered to.
    offered_until: Option<Instant>,
    /// The number of its latest change. The thread that has waited longest is offered first.
    changed: u64,
}

impl MemoryCluster {
    /// Shares `memory` among nodes that may each be silent for `lease`. From then on it must be
    /// written only through them.
    pub(crate) fn new(memory: Memory, lease: Duration) -> Self {
        let database = Database {
            memory: memory.clone(),
            leases: Leases::new(lease),
            rows: BTreeMap::new(),
            changes: 0,
            listeners: Vec::new(),
        };
        Self {
            memory,
            database: Arc::new(Mutex::new(database)),
        }
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, Database> {
        lock(&self.database)
    }
}

impl Database {
    pub(super) fn claim(&mut self, lease: LeaseId, thread: &str) -> Result<Claim, StoreError> {
        let row = self.rows.entry(thread.into()).or_default();
        if row.holder.is_some() {
            row.watched = true;
            return Err(StoreError::Busy(thread.into()));
        }
        row.holder = Some(lease);
        row.unread = false;
        let mut log = self.memory.0.threads.entry(thread.into()).or_default();
        let mut claim = log.claim(self.memory.0.next_epoch());
        self.memory.0.update_wake_queue(thread, &log);
        claim.previous = claim.previous.filter(|_| log.has_entries());
        Ok(claim)
    }

    /// Makes the claim that a node had put off until its first batch, unless the thread exists.
    pub(super) fn create(&mut self, lease: LeaseId, thread: &str, epoch: u64) {
        if self.rows.contains_key(thread) {
            return;
        }
        self.rows.entry(thread.into()).or_default().holder = Some(lease);
        let mut log = self.memory.0.threads.entry(thread.into()).or_default();
        log.claim(epoch);
    }

    /// The thread's row, if the claim with this epoch stands under this lease.
    fn held(&mut self, lease: LeaseId, thread: &str, epoch: u64) -> Result<&mut Row, StoreError> {
        let log = self.memory.0.threads.get(thread);
        let stands = log.is_some_and(|log| log.is_claimed_with(epoch));
        self.rows
            .get_mut(thread)
            .filter(|row| stands && row.holder == Some(lease))
            .ok_or_else(|| StoreError::Fenced(thread.into()))
    }

    pub(super) fn release(
        &mut self,
        lease: LeaseId,
        thread: &str,
        epoch: u64,
        status: Option<ThreadStatus>,
    ) {
        let Ok(row) = self.held(lease, thread, epoch) else {
            return;
        };
        // The holder chose the status without knowing of an unread letter.
        let status = if row.unread {
            Some(ThreadStatus::Interrupted)
        } else {
            status
        };
        if self.free(thread, status) == ThreadStatus::Interrupted {
            self.signal(&Signal::Work);
        }
    }

    pub(super) fn set_wake_time(
        &mut self,
        lease: LeaseId,
        thread: &str,
        epoch: u64,
        wake_at: Option<SystemTime>,
    ) {
        if self.held(lease, thread, epoch).is_ok()
            && let Some(mut log) = self.memory.0.threads.get_mut(thread)
        {
            self.memory.0.set_wake_time(thread, &mut log, wake_at);
        }
    }

    pub(super) fn discard(&mut self, lease: LeaseId, thread: &str, epoch: u64) {
        match self.held(lease, thread, epoch) {
            Ok(row) if row.unread => self.release(lease, thread, epoch, None),
            Ok(_) => self.erase(thread),
            Err(_) => {}
        }
    }

    /// Ends the claim on a thread, and gives the status that this leaves it with.
    fn free(&mut self, thread: &str, status: Option<ThreadStatus>) -> ThreadStatus {
        self.signal_watchers(thread);
        let row = self.rows.entry(thread.into()).or_default();
        row.holder = None;
        row.watched = false;
        let mut log = self.memory.0.threads.entry(thread.into()).or_default();
        let is_unused = self.memory.0.release(thread, &mut log, status);
        let status = log.status;
        drop(log);
        if is_unused {
            self.erase(thread);
        }
        status
    }

    fn erase(&mut self, thread: &str) {
        self.signal_watchers(thread);
        self.rows.remove(thread);
        if let Some((_, mut log)) = self.memory.0.threads.remove(thread) {
            self.memory.0.set_wake_time(thread, &mut log, None);
        }
    }

    pub(super) fn delete(
        &mut self,
        thread: &str,
        unchanged_since: Option<SystemTime>,
    ) -> Result<bool, StoreError> {
        let removed = self.memory.0.delete(thread, unchanged_since)?;
        if removed {
            self.rows.remove(thread);
        }
        Ok(removed)
    }

    pub(super) fn append(&mut self, lease: LeaseId, batch: &Batch) -> Result<(), StoreError> {
        self.held(lease, &batch.thread, batch.epoch)?;
        if self.memory.0.append(batch)? == Appended::New {
            let row = self.mark_changed(&batch.thread);
            row.sent.retain(|id| !batch.consumed.contains(id));
            self.signal_watchers(&batch.thread);
        }
        Ok(())
    }

    /// Adds a letter from the thread's holder.
    pub(super) fn post(
        &mut self,
        lease: LeaseId,
        thread: &str,
        epoch: u64,
        letter: Letter,
    ) -> Result<(), StoreError> {
        self.held(lease, thread, epoch)?;
        self.mark_changed(thread);
        let mut log = self.memory.0.threads.entry(thread.into()).or_default();
        log.post(letter);
        Ok(())
    }

    pub(super) fn send(&mut self, thread: &str, letter: Letter, sender: Sender) {
        let row = self.rows.entry(thread.into()).or_default();
        let mut log = self.memory.0.threads.entry(thread.into()).or_default();
        let is_held = row.holder.is_some();
        let waits_for_a_node = !is_held && log.status == ThreadStatus::Interrupted;
        row.unread = true;
        row.offered_until = None;
        if !log.has_letter(&letter.id) {
            row.sent.insert(letter.id.clone());
        }
        log.post(letter);
        self.memory.0.update_wake_queue(thread, &log);
        log.user = log.user.take().or(sender.user);
        if log.owner.is_empty() {
            log.owner = sender.owner.unwrap_or_default();
        }
        drop(log);
        // A thread that already waits keeps its place in the order of offers.
        if !waits_for_a_node {
            self.mark_changed(thread);
        }
        if is_held {
            self.signal(&Signal::Thread(thread.into()));
        } else {
            self.signal(&Signal::Work);
        }
    }

    pub(super) fn collect(
        &mut self,
        lease: LeaseId,
        thread: &str,
        epoch: u64,
    ) -> Result<Vec<Letter>, StoreError> {
        let log = self.memory.0.threads.get(thread);
        let mut letters = log.map(|log| log.inbox.clone()).unwrap_or_default();
        let row = self.held(lease, thread, epoch)?;
        row.unread = false;
        letters.retain(|letter| row.sent.contains(&letter.id));
        Ok(letters)
    }

    pub(super) fn offer(&mut self, lease: LeaseId, room: usize) -> Vec<String> {
        if !self.leases.look_for_work(lease) {
            return Vec::new();
        }
        let now = Instant::now();
        let is_interrupted = |thread: &str| {
            let log = self.memory.0.threads.get(thread);
            log.is_some_and(|log| log.status == ThreadStatus::Interrupted)
        };
        let mut waiting: Vec<_> = self
            .rows
            .iter_mut()
            .filter(|(_, row)| row.offered_until.is_none_or(|until| until < now))
            .filter(|(thread, row)| row.holder.is_none() && is_interrupted(thread))
            .collect();
        waiting.sort_by_key(|(_, row)| row.changed);
        let mut offered = Vec::new();
        for (thread, row) in waiting.into_iter().take(room) {
            row.offered_until = Some(now + self.leases.duration);
            offered.push(thread.to_string());
        }
        offered
    }

    /// Frees the threads of the nodes whose leases have lapsed. Gives this node's threads that have
    /// letters to collect.
    pub(super) fn heartbeat(&mut self, lease: LeaseId) -> Vec<Arc<str>> {
        for lapsed in self.leases.heartbeat(lease) {
            for thread in self.threads_where(|row| row.holder == Some(lapsed)) {
                self.rows.entry(thread.clone()).or_default().offered_until = None;
                self.free(&thread, None);
                self.signal(&Signal::Work);
            }
        }
        self.threads_where(|row| row.holder == Some(lease) && row.unread)
    }

    fn threads_where(&self, is_chosen: impl Fn(&Row) -> bool) -> Vec<Arc<str>> {
        let chosen = self.rows.iter().filter(|(_, row)| is_chosen(row));
        chosen.map(|(thread, _)| thread.clone()).collect()
    }

    fn mark_changed(&mut self, thread: &str) -> &mut Row {
        self.changes += 1;
        let row = self.rows.entry(thread.into()).or_default();
        row.changed = self.changes;
        row.offered_until = None;
        row
    }

    fn signal_watchers(&mut self, thread: &str) {
        if self.rows.get(thread).is_some_and(|row| row.watched) {
            self.signal(&Signal::Thread(thread.into()));
        }
    }

    /// Sends a signal to every node, and forgets the nodes that were dropped.
    fn signal(&mut self, signal: &Signal) {
        self.listeners.retain(|node| node.strong_count() > 0);
        for node in self.listeners.iter().filter_map(|node| node.upgrade()) {
            node.send(signal.clone()).ok();
        }
    }
}
