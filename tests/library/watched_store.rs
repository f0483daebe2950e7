//! A store that counts what passes through it, and that a test can hold up or break.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, SystemTime};

use greenroom::store::{
    Batch, Claim, Due, Entry, Filter, Letter, Memory, Range, ThreadInfo, ThreadStatus,
};
use greenroom::testing::Gate;
use greenroom::{Store, StoreError, async_trait};

#[derive(Clone, Default)]
pub(crate) struct Watched {
    pub(crate) inner: Memory,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    traffic: Traffic,
    faults: Faults,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Traffic {
    pub(crate) reads: usize,
    pub(crate) records_read: usize,
    pub(crate) threads_read: BTreeSet<String>,
    pub(crate) records_written: usize,
    pub(crate) writes: usize,
}

#[derive(Clone, Default)]
pub(crate) enum Faults {
    #[default]
    None,
    /// Appends and posts wait for the gate before they take effect.
    WritesWait(Gate),
    /// Each read takes a fifth of a second.
    ReadsAreSlow,
    AppendsFail,
    /// Appends fail once a letter has been posted.
    DiesAfterPost,
    ReadsFail,
    /// Only reads from a thread's very start fail.
    ReadsFromStartFail,
}

impl Watched {
    pub(crate) fn set(&self, faults: Faults) {
        self.state().faults = faults;
    }

    /// The traffic while `work` runs.
    pub(crate) async fn measure(&self, work: impl Future<Output = ()>) -> Traffic {
        self.state().traffic = Traffic::default();
        work.await;
        std::mem::take(&mut self.state().traffic)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    fn faults(&self) -> Faults {
        self.state().faults.clone()
    }
}

fn broken() -> StoreError {
    StoreError::Failed("the disk is broken".into())
}

#[async_trait]
impl Store for Watched {
    async fn append(&self, batch: Arc<Batch>) -> Result<(), StoreError> {
        match self.faults() {
            Faults::WritesWait(gate) => gate.pass().await,
            Faults::AppendsFail => return Err(broken()),
            _ => {}
        }
        self.state().traffic.records_written += batch.records.len();
        self.state().traffic.writes += 1;
        self.inner.append(batch).await
    }

    async fn post(&self, thread: &str, letter: Letter) -> Result<(), StoreError> {
        match self.faults() {
            Faults::WritesWait(gate) => gate.pass().await,
            Faults::DiesAfterPost => self.set(Faults::AppendsFail),
            _ => {}
        }
        self.inner.post(thread, letter).await
    }

    async fn read(&self, thread: &str, range: Range<'_>) -> Result<Vec<Entry>, StoreError> {
        match self.faults() {
            Faults::ReadsAreSlow => tokio::time::sleep(Duration::from_millis(200)).await,
            Faults::ReadsFail => return Err(broken()),
            Faults::ReadsFromStartFail if range.after == 0 && range.invocation.is_none() => {
                return Err(broken());
            }
            _ => {}
        }
        let entries = self.inner.read(thread, range).await?;
        let traffic = &mut self.state().traffic;
        traffic.reads += 1;
        traffic.records_read += entries.len();
        traffic.threads_read.insert(thread.into());
        Ok(entries)
    }

    async fn claim(&self, thread: &str) -> Result<Claim, StoreError> {
        self.inner.claim(thread).await
    }

    async fn release(
        &self,
        thread: &str,
        epoch: u64,
        status: Option<ThreadStatus>,
    ) -> Result<(), StoreError> {
        self.inner.release(thread, epoch, status).await
    }

    async fn release_until(
        &self,
        thread: &str,
        epoch: u64,
        status: ThreadStatus,
        wake_at: Option<SystemTime>,
    ) -> Result<(), StoreError> {
        self.inner
            .release_until(thread, epoch, status, wake_at)
            .await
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
        self.inner.take_due(now, retry_at, limit).await
    }

    async fn blob(&self, thread: &str, hash: &str) -> Result<Option<Vec<u8>>, StoreError> {
        self.inner.blob(thread, hash).await
    }

    async fn inbox(&self, thread: &str) -> Result<Vec<Letter>, StoreError> {
        self.inner.inbox(thread).await
    }

    async fn list(&self, filter: &Filter) -> Result<Vec<ThreadInfo>, StoreError> {
        self.inner.list(filter).await
    }

    async fn delete(&self, thread: &str, since: Option<SystemTime>) -> Result<bool, StoreError> {
        self.inner.delete(thread, since).await
    }

    async fn notices(&self, after: &str, limit: usize) -> Result<Vec<Letter>, StoreError> {
        self.inner.notices(after, limit).await
    }

    async fn acknowledge(&self, notice: &str) -> Result<(), StoreError> {
        self.inner.acknowledge(notice).await
    }
}
