//! When the memory store's threads are to be woken.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::SystemTime;

use crate::store::Due;

#[derive(Default)]
pub(super) struct WakeTimes {
    by_thread: HashMap<Arc<str>, SystemTime>,
    /// The part of `by_thread` that can be taken.
    queue: BTreeSet<(SystemTime, Arc<str>)>,
}

impl WakeTimes {
    /// Replaces a thread's time, and leaves the thread out of the queue.
    pub(super) fn set(&mut self, thread: &str, wake_at: Option<SystemTime>) {
        if let Some((thread, time)) = self.by_thread.remove_entry(thread) {
            self.queue.remove(&(time, thread));
        }
        if let Some(time) = wake_at {
            self.by_thread.insert(thread.into(), time);
        }
    }

    pub(super) fn enqueue(&mut self, thread: &str) {
        if let Some((thread, time)) = self.by_thread.get_key_value(thread) {
            self.queue.insert((*time, thread.clone()));
        }
    }

    pub(super) fn dequeue(&mut self, thread: &str) {
        if let Some((thread, time)) = self.by_thread.get_key_value(thread) {
            self.queue.remove(&(*time, thread.clone()));
        }
    }

    pub(super) fn take_due(&mut self, now: SystemTime, retry_at: SystemTime, limit: usize) -> Due {
        let due = self.queue.iter().take_while(|(time, _)| *time <= now);
        let threads: Vec<_> = due.take(limit).map(|(_, id)| id.to_string()).collect();
        for thread in &threads {
            self.set(thread, Some(retry_at));
            self.enqueue(thread);
        }
        Due::new(threads, self.queue.first().map(|(time, _)| *time))
    }
}
