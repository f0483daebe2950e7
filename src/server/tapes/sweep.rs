//! Drops the tapes of deleted threads.
//!
//! A thread can be deleted behind the server's back, even by another process. So the tape of a run
//! that rests is checked against the store before it is used, and every few seconds while it is
//! kept.

use std::cmp::Reverse;
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use tokio::time::Instant;

use super::{Key, Shared, Tape, Tapes};
use crate::store::Filter;
use crate::util::lock;
use crate::{Error, Outcome, Status, StopReason};

const PERIOD: Duration = Duration::from_secs(3);
/// A tape that has rested for a whole period costs a query in each sweep, so only this many of
/// those are kept.
const MAX_SWEPT: usize = 256;
/// Lets an idle server stop making queries.
const MAX_AGE: Duration = Duration::from_hours(1);

/// What is known of a run's thread from the time when the run came to rest.
#[derive(Clone)]
pub(super) struct Rest {
    since: Instant,
    /// Tells the thread from a later one with its id. `None` if there was no thread.
    fingerprint: Option<String>,
    /// A run that is turned away leaves no thread, so that its tape is all there is to read.
    needs_thread: bool,
    /// The thread's time of change when its fingerprint was last found to be the same.
    confirmed: Option<SystemTime>,
}

impl Rest {
    pub(super) fn new(fingerprint: Option<String>, outcome: &Outcome) -> Self {
        let needs_thread = match outcome.status {
            Status::Stopped {
                reason: StopReason::Guardrail { .. },
            } => false,
            Status::Failed { .. } | Status::Cancelled => outcome.usage.model_calls > 0,
            _ => true,
        };
        Self {
            since: Instant::now(),
            fingerprint,
            needs_thread,
            confirmed: None,
        }
    }
}

impl Tape {
    fn rest(&self) -> Option<Rest> {
        let reel = self.0.borrow();
        reel.outcome.as_ref().and(reel.rest.clone())
    }
}

impl Tapes {
    /// Drops the run's tape if its thread is gone, or has been replaced by another with the same
    /// id.
    pub(in crate::server) async fn forget_if_deleted(
        &self,
        thread: &str,
        run: &str,
    ) -> Result<(), Error> {
        let Some(tape) = self.get(thread, run) else {
            return Ok(());
        };
        let Some(rest) = tape.rest() else {
            return Ok(());
        };
        let threads = &self.0.threads;
        let updated = threads
            .list(&Filter::default().id(thread))
            .await?
            .pop()
            .map(|info| info.updated);
        if updated.is_some() && updated == rest.confirmed {
            return Ok(());
        }
        let fingerprint = threads.fingerprint(thread).await?;
        if fingerprint == rest.fingerprint && (fingerprint.is_some() || !rest.needs_thread) {
            tape.0.send_modify(|reel| {
                if let Some(rest) = &mut reel.rest {
                    rest.confirmed = updated;
                }
            });
        } else {
            self.forget_if_unchanged(&(thread.into(), run.into()), rest.since);
        }
        Ok(())
    }

    /// Leaves a tape alone that was taken up again, or replaced, after it came to rest at `since`.
    fn forget_if_unchanged(&self, key: &Key, since: Instant) {
        let mut shelf = lock(&self.0.shelf);
        if shelf
            .tapes
            .get(key)
            .and_then(Tape::rest)
            .is_some_and(|rest| rest.since == since)
        {
            shelf.tapes.remove(key);
        }
    }

    /// Sweeps until no tape rests or the server is dropped.
    pub(super) fn start_sweeping(&self) {
        let shared: Weak<Shared> = Arc::downgrade(&self.0);
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(PERIOD).await;
                let Some(tapes) = shared.upgrade().map(Tapes) else {
                    return;
                };
                tapes.sweep().await;
                let mut shelf = lock(&tapes.0.shelf);
                shelf.drop_stale_keys();
                if shelf.finished.is_empty() {
                    shelf.is_swept = false;
                    return;
                }
            }
        });
    }

    async fn sweep(&self) {
        let mut rested = Vec::new();
        for (key, tape) in &lock(&self.0.shelf).tapes {
            if let Some(rest) = tape.rest().filter(|rest| rest.since.elapsed() >= PERIOD) {
                rested.push((key.clone(), rest.since));
            }
        }
        rested.sort_by_key(|(_, since)| Reverse(*since));
        let kept = rested
            .iter()
            .take(MAX_SWEPT)
            .take_while(|(_, since)| since.elapsed() < MAX_AGE)
            .count();
        for (key, since) in rested.split_off(kept) {
            self.forget_if_unchanged(&key, since);
        }
        for ((thread, run), _) in rested {
            // A store that does not answer is asked again in the next sweep.
            self.forget_if_deleted(&thread, &run).await.ok();
        }
    }
}
