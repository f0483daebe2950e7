//! Writes to one thread's log under one claim.

use std::collections::HashSet;
use std::panic::AssertUnwindSafe;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use backon::{BackoffBuilder, ExponentialBuilder};
use futures::FutureExt;

use crate::agent::Blob;
use crate::store::{self, Batch};
use crate::turn::{Envelope, Id, Letter, Record};
use crate::util::{lock, panic_text};
use crate::{Store, StoreError};

/// The invocation under which the conversation of the thread's owners is kept.
pub(super) const MAIN: &str = "main";

pub(super) struct Journal {
    store: Arc<dyn Store>,
    thread: Arc<str>,
    pub(super) epoch: u64,
    batches: AtomicU64,
    /// The hashes of blobs that are known to be stored.
    stored: Mutex<HashSet<Arc<str>>>,
}

impl Journal {
    pub(super) fn new(store: Arc<dyn Store>, thread: Arc<str>, epoch: u64) -> Self {
        Self { store, thread, epoch, batches: AtomicU64::new(1), stored: Mutex::default() }
    }

    /// Commits `records`, and gives them back.
    pub(super) async fn append(
        &self,
        invocation: &Id,
        records: Vec<Record>,
        mut blobs: Vec<Blob>,
        worked: Duration,
    ) -> Result<Vec<Record>, StoreError> {
        let (at, worked) = (milliseconds(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()), milliseconds(worked));
        let consumed = records.iter().filter_map(Record::consumes).cloned().collect();
        let envelopes: Vec<_> = records.into_iter().map(|record| Envelope { at, worked, record }).collect();
        blobs.retain(|blob| !lock(&self.stored).contains(&blob.hash));
        self.commit(Batch {
            records: envelopes.iter().map(Envelope::encode).collect::<Result<_, _>>().map_err(StoreError::Failed)?,
            blobs: blobs.iter().map(|blob| (blob.hash.clone(), blob.body.clone())).collect(),
            consumed,
            ..self.batch(invocation.clone())
        })
        .await?;
        lock(&self.stored).extend(blobs.into_iter().map(|blob| blob.hash));
        Ok(envelopes.into_iter().map(|envelope| envelope.record).collect())
    }

    pub(super) async fn post(&self, id: &Id, letter: &Letter) -> Result<(), StoreError> {
        let letter = store::Letter::new(id.clone(), letter.encode().map_err(StoreError::Failed)?);
        patiently(|| self.store.post(&self.thread, letter.clone())).await
    }

    /// Takes letters out of the inbox that nothing will apply.
    pub(super) async fn discard(&self, letters: Vec<Id>) -> Result<(), StoreError> {
        // Under a name of its own, or it would pass for the latest batch of an agent that is trying one again.
        self.commit(Batch { consumed: letters, ..self.batch("inbox".into()) }).await
    }

    fn batch(&self, invocation: Id) -> Batch {
        let id = self.batches.fetch_add(1, Ordering::Relaxed);
        Batch { thread: self.thread.clone(), epoch: self.epoch, id, invocation, ..Batch::default() }
    }

    async fn commit(&self, batch: Batch) -> Result<(), StoreError> {
        let batch = Arc::new(batch);
        patiently(|| self.store.append(batch.clone())).await
    }
}

/// Tries a store operation again while its fault may pass. A store's panic is an error like any other.
pub(super) async fn patiently<T, F>(mut operation: impl FnMut() -> F) -> Result<T, StoreError>
where
    F: Future<Output = Result<T, StoreError>>,
{
    let mut delays = ExponentialBuilder::new().with_min_delay(Duration::from_millis(50)).with_max_times(4).build();
    loop {
        let result = AssertUnwindSafe(async { operation().await }).catch_unwind().await;
        let result = result.unwrap_or_else(|panic| Err(StoreError::Failed(format!("a panic: {}", panic_text(panic)))));
        match (result, delays.next()) {
            (Err(StoreError::Unavailable(_)), Some(delay)) => tokio::time::sleep(delay).await,
            (result, _) => return result,
        }
    }
}

fn milliseconds(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}
