//! Bounds the work of a runtime, since mailboxes have no bound of their own.
//!
//! There are three pools, each of [`Limits::runs`](crate::Limits::runs) permits.
//!
//! - **Runs.** A thread holds one permit for as long as any of its agents is at work. A new turn
//!   takes that before it is sent, and is refused if there is none. Deciding, cancelling and
//!   following take none: if they put agents to work, the thread waits its turn for a permit.
//! - **Queued turns.** A turn behind another takes one of these instead, so no queue starves the
//!   other threads. A thread gets no more of them than it leaves free.
//! - **Messages** on their way to an inbox, which put no agent of this node to work.

use std::sync::Arc;
use std::time::Duration;

use dashmap::DashMap;
use tokio::sync::{Mutex, OwnedMutexGuard, OwnedSemaphorePermit, Semaphore};

use crate::Error;

/// Lets the suspects with fewer tries queue first, so that the innocent are cleared before the
/// guilty one crashes the process again.
const DELAY_PER_TRY: Duration = Duration::from_millis(100);

pub(super) struct Admission {
    limit: usize,
    runs: Arc<Semaphore>,
    queued: Arc<Semaphore>,
    messages: Arc<Semaphore>,
    /// How many admitted turns each thread has.
    turns: Arc<DashMap<Arc<str>, usize>>,
    probation: Arc<Mutex<()>>,
}

/// Room for one thread's agents. A request lends its permit to the thread by cloning it.
#[derive(Clone)]
pub(super) struct RunPermit {
    _permit: Arc<OwnedSemaphorePermit>,
}

/// What a request holds until it has its outcome.
#[derive(Default)]
pub(super) struct Permit {
    pub(super) run: Option<RunPermit>,
    _other: Option<OwnedSemaphorePermit>,
    _turn: Option<CountedTurn>,
}

struct CountedTurn {
    turns: Arc<DashMap<Arc<str>, usize>>,
    thread: Arc<str>,
}

/// The right to try work that is suspected of crashing the process. One thread has it at a time.
pub(super) type Probation = OwnedMutexGuard<()>;

impl Admission {
    pub(super) fn new(limit: usize) -> Self {
        Self {
            limit,
            runs: semaphore(limit),
            queued: semaphore(limit),
            messages: semaphore(limit),
            turns: Arc::default(),
            probation: Arc::default(),
        }
    }

    /// How many more runs it would admit now.
    pub(super) fn room(&self) -> usize {
        self.runs.available_permits()
    }

    pub(super) fn admit_turn(&self, thread: &Arc<str>) -> Result<Permit, Error> {
        let mut turns = self.turns.entry(thread.clone()).or_default();
        let earlier = *turns;
        *turns += 1;
        drop(turns);
        let turn = CountedTurn {
            turns: self.turns.clone(),
            thread: thread.clone(),
        };
        let permit = match earlier {
            0 => self.admit_only_turn()?,
            _ if earlier <= self.queued.available_permits() => self.admit_from(&self.queued)?,
            _ => return Err(self.overloaded()),
        };
        Ok(Permit {
            _turn: Some(turn),
            ..permit
        })
    }

    /// For a turn whose thread has no other.
    pub(super) fn admit_only_turn(&self) -> Result<Permit, Error> {
        self.try_run()
            .map(Permit::from)
            .ok_or_else(|| self.overloaded())
    }

    pub(super) fn admit_message(&self) -> Result<Permit, Error> {
        self.admit_from(&self.messages)
    }

    fn admit_from(&self, pool: &Arc<Semaphore>) -> Result<Permit, Error> {
        let permit = pool
            .clone()
            .try_acquire_owned()
            .map_err(|_| self.overloaded())?;
        Ok(Permit {
            _other: Some(permit),
            ..Permit::default()
        })
    }

    pub(super) fn try_run(&self) -> Option<RunPermit> {
        self.runs
            .clone()
            .try_acquire_owned()
            .ok()
            .map(RunPermit::new)
    }

    /// Waits for room. Those who wait are served in order, and before any new turn.
    pub(super) async fn run(&self) -> RunPermit {
        match self.runs.clone().acquire_owned().await {
            Ok(permit) => RunPermit::new(permit),
            Err(_) => unreachable!("the semaphore is never closed"),
        }
    }

    /// Waits until work that has been tried alone `tries` times may be tried again.
    pub(super) async fn probation(&self, tries: u32) -> Probation {
        if tries > 0 {
            tokio::time::sleep(DELAY_PER_TRY * tries.min(10)).await;
        }
        self.probation.clone().lock_owned().await
    }

    fn overloaded(&self) -> Error {
        Error::Overloaded { limit: self.limit }
    }
}

pub(super) fn semaphore(permits: usize) -> Arc<Semaphore> {
    Arc::new(Semaphore::new(permits.min(Semaphore::MAX_PERMITS)))
}

impl RunPermit {
    fn new(permit: OwnedSemaphorePermit) -> Self {
        Self {
            _permit: Arc::new(permit),
        }
    }
}

impl From<RunPermit> for Permit {
    fn from(permit: RunPermit) -> Self {
        Self {
            run: Some(permit),
            ..Self::default()
        }
    }
}

impl Drop for CountedTurn {
    fn drop(&mut self) {
        self.turns.remove_if_mut(&self.thread, |_, turns| {
            *turns -= 1;
            *turns == 0
        });
    }
}
