//! What a store adds if several nodes share its threads. It is not open to stores from outside the
//! crate.

use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::broadcast;

use super::log::Letter;
use crate::StoreError;

/// The operations between the nodes of one store.
///
/// When such a store refuses a claim, it signals that thread's changes until its release.
#[async_trait]
#[allow(unreachable_pub, reason = "a hidden method of `Store` gives it")]
pub trait Cluster: Send + Sync {
    /// Posts a letter for whoever holds the thread or claims it next. Until one of them has read
    /// it, no release can make the thread anything but interrupted.
    async fn send(&self, thread: &str, letter: Letter, sender: Sender) -> Result<(), StoreError>;

    /// The letters in the inbox that were sent, oldest first. Fenced like a batch.
    async fn collect(&self, thread: &str, epoch: u64) -> Result<Vec<Letter>, StoreError>;

    /// Up to `room` interrupted threads for this node to claim, which for a while no other is
    /// offered.
    async fn offer(&self, room: usize) -> Result<Vec<String>, StoreError>;

    /// Whether another node has just been looking for work.
    async fn has_takers(&self) -> Result<bool, StoreError>;

    /// Subscribes to the store's signals. Any signal may be lost.
    fn signals(&self) -> broadcast::Receiver<Signal>;
}

/// What to list a thread under that has no entries yet.
#[derive(Debug, Clone, Default)]
#[allow(unreachable_pub, reason = "`Cluster` takes it")]
pub struct Sender {
    pub owner: Option<Arc<str>>,
    pub user: Option<Arc<str>>,
}

/// A hint that something in the store has changed.
#[derive(Debug, Clone)]
#[allow(unreachable_pub, reason = "`Cluster` gives it")]
pub enum Signal {
    /// This thread has a letter, new entries or no holder any more.
    Thread(Arc<str>),
    /// Any thread may have changed.
    All,
    /// There is something to be offered.
    Work,
}
