//! Asks a workflow's subagents again that an outage has failed.
//!
//! A workflow that ends forgets the failed asks that its code has not acted on, and makes them again
//! if it is reopened. The code has acted on a failure once something that it began afterwards may
//! have had an effect, or has a result that a replay would be given whatever its input. Such a
//! failure must stay: with another result the code could take another path, and have the effect
//! again under another id.

use std::collections::HashSet;
use std::sync::Arc;

use ahash::HashMap;

use super::conversation::{Conversation, OpenStep};
use super::io::{Effect, JobKind};
use super::machine::Machine;
use super::record::{CallResult, Ending, Outage, Record};
use crate::id::CallId;
use crate::{Error, ModelError};

/// The asks that an outage has failed in this run of a workflow's code.
#[derive(Debug, Default)]
pub(super) struct FailedAsks {
    /// In the order in which the code received them.
    failures: Vec<(CallId, ModelError)>,
    /// How many of the first of those it is known to have acted on.
    acted_on: usize,
    /// How many it had received when it began each ask that has no result, unless that is none.
    known_to: HashMap<CallId, usize>,
}

impl FailedAsks {
    pub(super) fn on_ask(&mut self, ask: &CallId) {
        if !self.failures.is_empty() {
            self.known_to.insert(ask.clone(), self.failures.len());
        }
    }

    pub(super) fn on_result(&mut self, id: &CallId, result: &CallResult) {
        if let Some(known) = self.known_to.remove(id)
            && result.may_have_acted()
        {
            self.acted_on = self.acted_on.max(known);
        }
    }

    pub(super) fn on_received(&mut self, ask: CallId, error: ModelError) {
        self.failures.push((ask, error));
    }

    pub(super) fn act_on_all(&mut self) {
        self.acted_on = self.failures.len();
    }

    /// The failures that the code has not acted on. An ask that was dropped or still runs may have
    /// done anything.
    fn open(&self) -> &[(CallId, ModelError)] {
        let unfinished = self.known_to.values().copied();
        &self.failures[unfinished.fold(self.acted_on, usize::max)..]
    }

    /// The first failure that the code has not acted on.
    pub(super) fn first(&self) -> Option<&ModelError> {
        self.open().first().map(|(_, error)| error)
    }
}

/// The part of a turn's fold that tells which asks a workflow has forgotten.
#[derive(Debug, Default, PartialEq)]
pub(super) struct ForgottenAsks {
    /// They have no result any more, and their subagents are still failed.
    asks: HashSet<CallId>,
    /// The calls that an outage has failed. One that is forgotten is open again, with its approval.
    pub(super) failed_calls: HashMap<CallId, OpenStep>,
    /// What failed the first of those that were forgotten at the turn's latest end.
    pub(super) outage: Option<Box<Outage>>,
}

impl ForgottenAsks {
    pub(super) fn contains(&self, ask: &CallId) -> bool {
        self.asks.contains(ask)
    }

    /// Returns whether `ask` was forgotten.
    pub(super) fn remove(&mut self, ask: &CallId) -> bool {
        self.asks.remove(ask)
    }
}

impl Conversation {
    pub(super) fn forget(&mut self, asks: &[CallId]) -> Result<(), &'static str> {
        for ask in asks {
            let result = self.turn.steps.shift_remove(ask);
            let outage = result.and_then(|result| result.outage);
            let outage = outage.ok_or("an ask is forgotten that no outage has failed")?;
            let call = self.turn.forgotten.failed_calls.remove_entry(ask);
            self.turn.open_steps.extend(call);
            self.turn.forgotten.outage.get_or_insert(outage);
            self.turn.forgotten.asks.insert(ask.clone());
        }
        Ok(())
    }
}

impl Machine {
    /// Forgets the failed asks of a workflow that is about to end, if it can be reopened then.
    pub(super) fn forget_failed_asks(&mut self, ending: &Ending) {
        let can_reopen = match ending {
            Ending::Failed(Error::Model(_)) => true,
            Ending::Answered => !self.conversation.is_run(),
            _ => false,
        };
        let failed = self.failed_asks.open().iter();
        let asks: Vec<_> = failed.map(|(id, _)| id.clone()).collect();
        if can_reopen && !asks.is_empty() {
            self.record(Record::Forgotten { asks });
        }
    }

    /// Reopens the subagent of an ask that the workflow has made before, and forgotten. Returns
    /// whether it is one.
    pub(super) fn retry_if_forgotten(&mut self, ask: &CallId, job: &Arc<JobKind>) -> bool {
        let is_forgotten = self.conversation.turn.forgotten.contains(ask);
        if is_forgotten {
            self.record(Record::Retried {
                calls: vec![ask.clone()],
            });
            self.out
                .effects
                .push(Effect::Reopen(ask.clone(), job.clone()));
        }
        is_forgotten
    }
}
