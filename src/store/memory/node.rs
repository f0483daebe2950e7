//! One node of a [`MemoryCluster`]: the store that its runtime is given.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use tokio::sync::broadcast;
use tokio::time::Instant;

use super::cluster::{Database, MemoryCluster};
use super::leases::LeaseId;
use crate::StoreError;
use crate::store::{
    Batch, Claim, Cluster, Due, Entry, Filter, ItemStore, Letter, Range, ScheduleStore, Search,
    Sender, Signal, Store, ThreadInfo, ThreadStatus,
};
use crate::util::lock;

/// It runs no task. Its owner calls [`heartbeat`](Self::heartbeat), and stops calling that to make
/// the node look frozen or dead to the others.
pub(crate) struct MemoryNode {
    cluster: MemoryCluster,
    /// Changed only under the lock on the database.
    lease: Mutex<LeaseId>,
    /// What this node believes that it holds. The database has the last word.
    claims: Mutex<HashMap<Box<str>, Held>>,
    signals: broadcast::Sender<Signal>,
}

#[derive(Clone, Copy)]
struct Held {
    epoch: u64,
    /// The lease that a claim on a new thread was made under, until its first batch stores it.
    unstored: Option<LeaseId>,
}

impl MemoryNode {
    /// How often a live node's [`heartbeat`](Self::heartbeat) is due.
    pub(crate) const HEARTBEAT_PERIOD: Duration = Duration::from_millis(250);
    /// A receiver that is further behind than this many signals has lost some.
    pub(crate) const SIGNAL_CAPACITY: usize = 64;

    pub(crate) fn join(cluster: &MemoryCluster) -> Self {
        let signals = broadcast::Sender::new(Self::SIGNAL_CAPACITY);
        let mut database = cluster.lock();
        database.listeners.push(signals.downgrade());
        Self {
            cluster: cluster.clone(),
            lease: Mutex::new(database.leases.grant(None)),
            claims: Mutex::default(),
            signals,
        }
    }

    /// Renews this node's lease, ends those that have lapsed, and signals this node's unread
    /// letters again, in case their signals were lost.
    pub(crate) fn heartbeat(&self) {
        let (mut database, lease) = self.begin_write();
        for thread in database.heartbeat(lease) {
            self.signals.send(Signal::Thread(thread)).ok();
        }
    }

    /// Locks the database and renews the lease. If another node has ended the lease, this takes a
    /// new one, under which none of the old claims stand.
    fn begin_write(&self) -> (MutexGuard<'_, Database>, LeaseId) {
        let mut database = self.cluster.lock();
        let mut lease = lock(&self.lease);
        if !database.leases.renew(*lease) {
            *lease = database.leases.grant(Some(Instant::now()));
            self.signals.send(Signal::All).ok();
        }
        (database, *lease)
    }

    fn lease(&self) -> LeaseId {
        *lock(&self.lease)
    }

    fn held(&self, thread: &str) -> Option<Held> {
        lock(&self.claims).get(thread).copied()
    }

    fn unstored(&self, thread: &str, epoch: u64) -> Option<LeaseId> {
        let held = self.held(thread).filter(|held| held.epoch == epoch)?;
        held.unstored
    }

    fn remember(&self, thread: &str, epoch: u64, unstored: Option<LeaseId>) {
        lock(&self.claims).insert(thread.into(), Held { epoch, unstored });
    }

    fn forget(&self, thread: &str, epoch: u64) {
        let mut claims = lock(&self.claims);
        if claims.get(thread).is_some_and(|held| held.epoch == epoch) {
            claims.remove(thread);
        }
    }
}

#[async_trait]
impl Store for MemoryNode {
    async fn claim(&self, thread: &str) -> Result<Claim, StoreError> {
        let (mut database, lease) = self.begin_write();
        let claim = database.claim(lease, thread)?;
        self.remember(thread, claim.epoch, None);
        Ok(claim)
    }

    async fn claim_new(&self, thread: &str) -> Result<Claim, StoreError> {
        let epoch = self.cluster.memory.0.next_epoch();
        self.remember(thread, epoch, Some(self.lease()));
        Ok(Claim::new(epoch, None, ThreadStatus::Idle, Vec::new()))
    }

    async fn release(
        &self,
        thread: &str,
        epoch: u64,
        status: Option<ThreadStatus>,
    ) -> Result<(), StoreError> {
        self.forget(thread, epoch);
        let (mut database, lease) = self.begin_write();
        database.release(lease, thread, epoch, status);
        Ok(())
    }

    async fn release_until(
        &self,
        thread: &str,
        epoch: u64,
        status: ThreadStatus,
        wake_at: Option<SystemTime>,
    ) -> Result<(), StoreError> {
        self.forget(thread, epoch);
        let (mut database, lease) = self.begin_write();
        database.set_wake_time(lease, thread, epoch, wake_at);
        database.release(lease, thread, epoch, Some(status));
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
        self.cluster.memory.take_due(now, retry_at, limit).await
    }

    async fn discard(&self, thread: &str, epoch: u64) -> Result<(), StoreError> {
        self.forget(thread, epoch);
        let (mut database, lease) = self.begin_write();
        database.discard(lease, thread, epoch);
        Ok(())
    }

    async fn append(&self, batch: Arc<Batch>) -> Result<(), StoreError> {
        let (mut database, lease) = self.begin_write();
        let is_first = self.unstored(&batch.thread, batch.epoch) == Some(lease);
        if is_first {
            database.create(lease, &batch.thread, batch.epoch);
        }
        database.append(lease, &batch)?;
        if is_first {
            self.remember(&batch.thread, batch.epoch, None);
        }
        Ok(())
    }

    async fn read(&self, thread: &str, range: Range<'_>) -> Result<Vec<Entry>, StoreError> {
        self.cluster.memory.read(thread, range).await
    }

    async fn blob(&self, thread: &str, hash: &str) -> Result<Option<Vec<u8>>, StoreError> {
        self.cluster.memory.blob(thread, hash).await
    }

    /// What a holder posts is fenced like its batches.
    async fn post(&self, thread: &str, letter: Letter) -> Result<(), StoreError> {
        let Some(held) = self.held(thread).filter(|held| held.unstored.is_none()) else {
            return self.send(thread, letter, Sender::default()).await;
        };
        let (mut database, lease) = self.begin_write();
        database.post(lease, thread, held.epoch, letter)
    }

    async fn inbox(&self, thread: &str) -> Result<Vec<Letter>, StoreError> {
        self.cluster.memory.inbox(thread).await
    }

    async fn list(&self, filter: &Filter) -> Result<Vec<ThreadInfo>, StoreError> {
        self.cluster.memory.list(filter).await
    }

    async fn search(&self, search: &Search) -> Result<Vec<ThreadInfo>, StoreError> {
        self.cluster.memory.search(search).await
    }

    async fn delete(
        &self,
        thread: &str,
        unchanged_since: Option<SystemTime>,
    ) -> Result<bool, StoreError> {
        self.cluster.lock().delete(thread, unchanged_since)
    }

    async fn notices(&self, after: &str, limit: usize) -> Result<Vec<Letter>, StoreError> {
        self.cluster.memory.notices(after, limit).await
    }

    async fn replace_notice(&self, notice: Letter) -> Result<(), StoreError> {
        self.cluster.memory.replace_notice(notice).await
    }

    async fn acknowledge(&self, notice: &str) -> Result<(), StoreError> {
        self.cluster.memory.acknowledge(notice).await
    }

    fn schedules(&self) -> Option<&dyn ScheduleStore> {
        self.cluster.memory.schedules()
    }

    fn items(&self) -> Option<&dyn ItemStore> {
        self.cluster.memory.items()
    }

    fn cluster(&self) -> Option<&dyn Cluster> {
        Some(self)
    }
}

#[async_trait]
impl Cluster for MemoryNode {
    async fn send(&self, thread: &str, letter: Letter, sender: Sender) -> Result<(), StoreError> {
        let (mut database, _) = self.begin_write();
        database.send(thread, letter, sender);
        Ok(())
    }

    async fn collect(&self, thread: &str, epoch: u64) -> Result<Vec<Letter>, StoreError> {
        if self.unstored(thread, epoch).is_some() {
            return Ok(Vec::new());
        }
        let (mut database, lease) = self.begin_write();
        database.collect(lease, thread, epoch)
    }

    async fn offer(&self, room: usize) -> Result<Vec<String>, StoreError> {
        Ok(self.cluster.lock().offer(self.lease(), room))
    }

    async fn has_takers(&self) -> Result<bool, StoreError> {
        Ok(self.cluster.lock().leases.has_takers_besides(self.lease()))
    }

    fn signals(&self) -> broadcast::Receiver<Signal> {
        self.signals.subscribe()
    }
}
