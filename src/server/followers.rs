//! Counts the streams of each run. A page may come again before the server notices that its first
//! connection has broken, and that must not stop the run under the second.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use crate::util::lock;

/// By the ids of the thread and the run.
#[derive(Default)]
pub(super) struct Followers(Mutex<HashMap<(String, String), Weak<()>>>);

/// One stream among those of a run.
pub(super) struct Follower(Arc<()>);

impl Followers {
    pub(super) fn join(&self, thread: &str, run: &str) -> Follower {
        let mut runs = lock(&self.0);
        if runs.len() == runs.capacity() {
            runs.retain(|_, streams| streams.strong_count() > 0);
        }
        let entry = runs.entry((thread.into(), run.into())).or_default();
        let streams = entry.upgrade().unwrap_or_default();
        *entry = Arc::downgrade(&streams);
        Follower(streams)
    }
}

impl Follower {
    /// Returns whether it was the last.
    pub(super) fn leave(self) -> bool {
        Arc::into_inner(self.0).is_some()
    }
}
