//! The claims that this node believes it holds. The database fences a write under one that it lost.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use super::database::{Database, scalar};
use crate::StoreError;
use crate::util::lock;

/// The step of the sequence `epochs`.
const EPOCHS_AT_ONCE: u64 = 1 << 20;

#[derive(Default)]
pub(super) struct Claims {
    /// A node picks its claims' epochs, so that it can end a claim whose answer it never got.
    reserved_epochs: tokio::sync::Mutex<Range<u64>>,
    by_thread: Mutex<HashMap<Arc<str>, LocalClaim>>,
}

#[derive(Clone, Copy)]
pub(super) struct LocalClaim {
    pub(super) epoch: u64,
    /// The lease that the claim was made under, until the claim is stored with its first batch.
    pub(super) unstored_lease: Option<i64>,
}

impl Claims {
    pub(super) async fn next_epoch(&self, database: &Database) -> Result<u64, StoreError> {
        if let Some(epoch) = self.reserved_epochs.lock().await.next() {
            return Ok(epoch);
        }
        let rows = database.query("SELECT nextval('@.epochs')", &[]).await?;
        let first = scalar::<i64>(&rows)?.cast_unsigned();
        *self.reserved_epochs.lock().await = first + 1..first + EPOCHS_AT_ONCE;
        Ok(first)
    }

    pub(super) fn get(&self, thread: &str) -> Option<LocalClaim> {
        lock(&self.by_thread).get(thread).copied()
    }

    pub(super) fn insert(&self, thread: Arc<str>, claim: LocalClaim) {
        lock(&self.by_thread).insert(thread, claim);
    }

    pub(super) fn note_stored(&self, thread: &str, epoch: u64) {
        if let Some(claim) = lock(&self.by_thread)
            .get_mut(thread)
            .filter(|claim| claim.epoch == epoch)
        {
            claim.unstored_lease = None;
        }
    }

    pub(super) fn remove(&self, thread: &str, epoch: u64) {
        let mut claims = lock(&self.by_thread);
        if claims.get(thread).is_some_and(|claim| claim.epoch == epoch) {
            claims.remove(thread);
        }
    }
}
