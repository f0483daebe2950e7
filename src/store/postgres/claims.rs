//! What this node believes that it holds. The database has the last word.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use super::database::{Database, only};
use crate::StoreError;
use crate::util::lock;

/// The step of the sequence `epochs`.
const EPOCHS_AT_ONCE: u64 = 1 << 20;

#[derive(Default)]
pub(super) struct Claims {
    /// A node picks its claims' epochs, so that it can end a claim whose answer it never got.
    spare: tokio::sync::Mutex<Range<u64>>,
    held: Mutex<HashMap<Arc<str>, Held>>,
}

#[derive(Clone, Copy)]
pub(super) struct Held {
    pub(super) epoch: u64,
    /// The lease that it was made under, until the database has heard of it.
    pub(super) unstored: Option<i64>,
}

impl Claims {
    pub(super) async fn next_epoch(&self, database: &Database) -> Result<u64, StoreError> {
        if let Some(epoch) = self.spare.lock().await.next() {
            return Ok(epoch);
        }
        let first =
            only::<i64>(&database.query("SELECT nextval('@.epochs')", &[]).await?)?.cast_unsigned();
        *self.spare.lock().await = first + 1..first + EPOCHS_AT_ONCE;
        Ok(first)
    }

    pub(super) fn get(&self, thread: &str) -> Option<Held> {
        lock(&self.held).get(thread).copied()
    }

    pub(super) fn remember(&self, thread: Arc<str>, held: Held) {
        lock(&self.held).insert(thread, held);
    }

    pub(super) fn note_stored(&self, thread: &str, epoch: u64) {
        if let Some(held) = lock(&self.held)
            .get_mut(thread)
            .filter(|held| held.epoch == epoch)
        {
            held.unstored = None;
        }
    }

    pub(super) fn forget(&self, thread: &str, epoch: u64) {
        let mut held = lock(&self.held);
        if held.get(thread).is_some_and(|held| held.epoch == epoch) {
            held.remove(thread);
        }
    }
}
