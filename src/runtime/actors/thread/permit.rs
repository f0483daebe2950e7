//! A held thread's right to have agents at work.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::requests::Requests;
use crate::runtime::admission::{Probation, RunPermit};
use crate::runtime::protocol::ClaimMessage;
use crate::runtime::run_context::ClaimContext;
use crate::spawner::OwnedTask;

/// How long a suspect is tried alone if no call of it succeeds, so that a slow one does not hold
/// the others up for good.
const LONGEST_PROBATION: Duration = Duration::from_secs(30);

/// The thread takes a permit first, and then its turn among the suspects if it is one.
pub(super) struct WorkPermit {
    claim: Arc<ClaimContext>,
    permit: Option<RunPermit>,
    /// How often its work has been tried alone, if it must be now.
    solo_tries: Option<u32>,
    probation: Option<(Probation, Instant)>,
    /// Waits for whichever of the two is missing.
    waiting: Option<OwnedTask>,
}

impl WorkPermit {
    pub(super) fn new(claim: Arc<ClaimContext>) -> Self {
        Self {
            claim,
            permit: None,
            solo_tries: None,
            probation: None,
            waiting: None,
        }
    }

    /// Returns whether agents may start now. If not, the thread's actor is told when there is news.
    pub(super) fn request(&mut self, requests: &Requests, solo_tries: Option<u32>) -> bool {
        self.solo_tries = solo_tries;
        if self.permit.is_none() {
            let admission = &self.claim.runtime.admission;
            if let Some(permit) = requests.any_permit().or_else(|| admission.try_run()) {
                return self.on_permitted(permit);
            }
        }
        self.advance()
    }

    pub(super) fn on_permitted(&mut self, permit: RunPermit) -> bool {
        if self.permit.is_none() {
            self.permit = Some(permit);
            self.waiting = None;
        }
        self.advance()
    }

    pub(super) fn on_probation(&mut self, probation: Probation) -> bool {
        self.probation = Some((probation, Instant::now()));
        self.advance()
    }

    fn advance(&mut self) -> bool {
        let tries = self.solo_tries.filter(|_| self.probation.is_none());
        if self.permit.is_some() && tries.is_none() {
            self.waiting = None;
            return true;
        }
        if self.waiting.is_none() {
            let claim = self.claim.clone();
            let tries = tries.filter(|_| self.permit.is_some());
            self.waiting = Some(self.claim.runtime.spawner.spawn_owned(async move {
                let admission = &claim.runtime.admission;
                claim.send(match tries {
                    Some(tries) => ClaimMessage::OnProbation(admission.probation(tries).await),
                    None => ClaimMessage::Permitted(admission.run().await),
                });
            }));
        }
        false
    }

    /// Works under the permit of a new run, so that the last run's is free when that has ended.
    pub(super) fn replace(&mut self, permit: RunPermit) {
        self.permit = Some(permit);
    }

    /// Lets the next suspect be tried if this one is cleared. Returns whether it is still on trial.
    pub(super) fn review_probation(&mut self) -> bool {
        let Some((_, since)) = &self.probation else {
            return false;
        };
        if self.claim.journal.view().recoveries() == 0 || since.elapsed() >= LONGEST_PROBATION {
            self.probation = None;
            self.solo_tries = None;
        }
        self.probation.is_some()
    }
}
