//! When the threads that nobody holds must be woken.
//!
//! A worker goes by the store's index, and so keeps nothing for a sleeping thread. Any other runtime
//! must leave other processes' threads alone, and remembers those that it has put to sleep itself.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};

use tokio::sync::Notify;

use crate::util::lock;

#[derive(Default)]
pub(super) struct Wakeups {
    state: Mutex<State>,
    sooner: Notify,
}

#[derive(Default)]
struct State {
    goes_by_store: bool,
    by_thread: HashMap<Arc<str>, u64>,
    by_time: BTreeSet<(u64, Arc<str>)>,
    /// The earliest time that has been set since it was last asked for.
    earliest_new: Option<u64>,
}

impl Wakeups {
    /// Notes when a thread that was just released is to be woken, if ever.
    pub(super) fn set(&self, thread: &Arc<str>, due: Option<u64>) {
        let mut state = lock(&self.state);
        state.set(thread, due);
        if let Some(due) = due {
            state.earliest_new = Some(state.earliest_new.map_or(due, |other| other.min(due)));
            self.sooner.notify_one();
        }
    }

    /// Forgets all threads, now and from now on.
    pub(super) fn go_by_store(&self) {
        *lock(&self.state) = State {
            goes_by_store: true,
            ..State::default()
        };
    }

    /// Does for the remembered threads what [`Store::take_due`](crate::Store::take_due) does.
    pub(super) fn take_due(
        &self,
        now: u64,
        retry_at: u64,
        limit: usize,
    ) -> (Vec<String>, Option<u64>) {
        let mut state = lock(&self.state);
        let due = state.by_time.iter().take_while(|(due, _)| *due <= now);
        let threads: Vec<_> = due.take(limit).map(|(_, thread)| thread.clone()).collect();
        for thread in &threads {
            state.set(thread, Some(retry_at));
        }
        let next = state.by_time.first().map(|(due, _)| *due);
        (threads.iter().map(ToString::to_string).collect(), next)
    }

    /// Waits until times have been set, and gives the earliest. Dropping the future loses none.
    pub(super) async fn new_time(&self) -> u64 {
        loop {
            if let Some(due) = lock(&self.state).earliest_new.take() {
                return due;
            }
            self.sooner.notified().await;
        }
    }
}

impl State {
    fn set(&mut self, thread: &Arc<str>, due: Option<u64>) {
        if let Some(old) = self.by_thread.remove(thread) {
            self.by_time.remove(&(old, thread.clone()));
        }
        if let Some(due) = due.filter(|_| !self.goes_by_store) {
            self.by_thread.insert(thread.clone(), due);
            self.by_time.insert((due, thread.clone()));
        }
    }
}
