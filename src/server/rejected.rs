//! The runs that ended before anything of them was stored, as when a guardrail stops the prompt.
//!
//! Their requests may be answered before they are read, so the server remembers the latest.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::time::Duration;

use tokio::time::Instant;

use super::access::Caller;
use crate::Event;
use crate::util::lock;

const MOST: usize = 256;
const LONGEST: Duration = Duration::from_hours(1);

/// Oldest first.
#[derive(Default)]
pub(super) struct RejectedRuns(Mutex<VecDeque<RejectedRun>>);

struct RejectedRun {
    /// Its only event, which has the outcome.
    finished: Event,
    user: Option<String>,
    since: Instant,
}

impl RejectedRuns {
    pub(super) fn remember(&self, finished: Event, user: Option<String>) {
        let mut runs = lock(&self.0);
        if runs.len() == MOST {
            runs.pop_front();
        }
        runs.push_back(RejectedRun {
            finished,
            user,
            since: Instant::now(),
        });
    }

    pub(super) fn find(&self, caller: &Caller, thread: &str, run: &str) -> Option<Event> {
        let mut runs = lock(&self.0);
        runs.retain(|rejected| rejected.since.elapsed() < LONGEST);
        let is_it = |rejected: &&RejectedRun| {
            let Event {
                thread: its_thread,
                run: its_run,
                ..
            } = &rejected.finished;
            **its_thread == *thread
                && **its_run == *run
                && caller.may_reach(rejected.user.as_deref())
        };
        runs.iter()
            .rev()
            .find(is_it)
            .map(|rejected| rejected.finished.clone())
    }

    pub(super) fn forget(&self, thread: &str) {
        lock(&self.0).retain(|rejected| *rejected.finished.thread != *thread);
    }
}
