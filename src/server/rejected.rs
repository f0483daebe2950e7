//! The runs that ended before anything of them was stored, as when a guardrail stops the prompt.
//!
//! A client may ask for such a run by its id afterwards, so the server remembers the latest ones.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::time::Duration;

use tokio::time::Instant;

use super::access::Caller;
use crate::Event;
use crate::util::lock;

const MAX_RUNS: usize = 256;
const TTL: Duration = Duration::from_hours(1);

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
        if runs.len() == MAX_RUNS {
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
        runs.retain(|rejected| rejected.since.elapsed() < TTL);
        let found = runs.iter().rev().find(|rejected| {
            *rejected.finished.thread == *thread
                && *rejected.finished.run == *run
                && caller.may_access(rejected.user.as_deref())
        })?;
        Some(found.finished.clone())
    }

    pub(super) fn forget(&self, thread: &str) {
        lock(&self.0).retain(|rejected| *rejected.finished.thread != *thread);
    }
}
