//! The runs of a thread, as its records tell of them.

use std::collections::BTreeMap;

use ahash::HashMap;

use crate::id::{CallId, LogId, RunId};
use crate::turn::{Ending, Envelope, Expense, Record, RunParams};
use crate::{Error, FailedSubagent, Outcome, Usage};

#[derive(Debug, Default)]
pub(crate) struct Runs {
    latest: Option<(RunId, Phase)>,
    extents: HashMap<RunId, Extent>,
    /// The position of the last record at which a run ended or paused.
    last_rest: u64,
    /// Of the latest run, and of those that have open tasks.
    ledgers: HashMap<RunId, Ledger>,
    /// Turns that left the queue without beginning. Old ones are here only once they are looked up.
    dropped: HashMap<RunId, Ending>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Phase {
    Working,
    Paused,
    /// It has ended, and needs only its model to answer in order to go on.
    Reopenable,
    /// It has failed for good.
    Failed,
    Ended,
}

/// Where a run's records are in the journal.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Extent {
    /// All of them lie past this position.
    pub(crate) start: u64,
    /// Where it last ended or paused. Only the records of its tasks may follow.
    pub(crate) end: u64,
    pub(super) was_cancelled: bool,
}

/// What it takes to carry a run on.
#[derive(Debug, Clone, Default)]
pub(crate) struct Ledger {
    pub(crate) params: RunParams,
    pub(crate) spending: Spending,
    pub(crate) worked_ms: u64,
    /// The subagents and tasks that have failed and not been taken up again, by their logs, each
    /// with the position of its end.
    pub(super) failures: HashMap<LogId, (u64, FailedSubagent)>,
    /// The failed asks that each workflow has forgotten, by its log.
    pub(super) forgotten: HashMap<LogId, Vec<CallId>>,
}

impl Ledger {
    /// Folds in a record of the run, as far as it tells of a subagent's failure.
    pub(super) fn note_failure(&mut self, envelope: &Envelope) {
        if let Some(failure) = envelope.failed_subagent() {
            self.failures
                .insert(envelope.log.clone(), (envelope.position, failure));
        }
        match &envelope.record {
            Record::Forgotten { asks } => {
                self.forgotten.insert(envelope.log.clone(), asks.clone());
            }
            Record::Reopened | Record::Resumed => {
                self.failures.remove(&envelope.log);
                // A reopened workflow makes those again, or others in their place.
                for ask in self.forgotten.remove(&envelope.log).unwrap_or_default() {
                    self.failures.remove(&LogId::from(ask));
                }
            }
            _ => {}
        }
    }

    /// In the order in which they failed.
    pub(crate) fn failed_subagents(&self) -> Vec<FailedSubagent> {
        let mut failures: Vec<_> = self.failures.values().cloned().collect();
        failures.sort_by_key(|(position, _)| *position);
        failures.into_iter().map(|(_, failure)| failure).collect()
    }
}

/// What a run has spent, in all and by agent.
#[derive(Debug, Clone, Default)]
pub(crate) struct Spending {
    pub(crate) total: Usage,
    pub(crate) by_agent: BTreeMap<String, Usage>,
}

impl Spending {
    pub(crate) fn of(expenses: &[Expense]) -> Self {
        let mut spending = Self::default();
        for expense in expenses {
            spending.charge(&expense.by, expense.usage);
        }
        spending
    }

    /// Puts it into a run's outcome.
    pub(crate) fn bill(&self, outcome: &mut Outcome) {
        outcome.usage = self.total;
        outcome.usage_by_agent.clone_from(&self.by_agent);
    }

    pub(crate) fn charge(&mut self, agent: &str, usage: Usage) {
        if usage == Usage::default() {
            return;
        }
        self.total.add(usage);
        self.by_agent
            .entry(agent.to_owned())
            .or_default()
            .add(usage);
    }
}

impl Runs {
    pub(crate) fn latest(&self) -> Option<&RunId> {
        self.latest.as_ref().map(|(run, _)| run)
    }

    /// The run that is at work, waits or was interrupted.
    pub(crate) fn open(&self) -> Option<&RunId> {
        match &self.latest {
            Some((run, Phase::Working | Phase::Paused)) => Some(run),
            _ => None,
        }
    }

    pub(crate) fn is_paused(&self, run: &RunId) -> bool {
        matches!(&self.latest, Some((latest, Phase::Paused)) if latest == run)
    }

    /// Whether `run` is the latest, and a model's failure ended it.
    pub(super) fn may_reopen(&self, run: &RunId) -> bool {
        matches!(&self.latest, Some((latest, Phase::Reopenable)) if latest == run)
    }

    /// Whether the latest run has failed.
    pub(super) fn has_failed(&self) -> bool {
        matches!(self.latest, Some((_, Phase::Reopenable | Phase::Failed)))
    }

    /// `None` unless the run has begun.
    pub(crate) fn extent(&self, run: &RunId) -> Option<Extent> {
        self.extents.get(run).copied()
    }

    pub(crate) fn has_begun(&self, run: &RunId) -> bool {
        self.extents.contains_key(run)
    }

    pub(super) fn has_ended(&self, run: &RunId) -> bool {
        self.has_begun(run) && self.open() != Some(run)
    }

    /// How `run` ended, if it left the queue without beginning.
    pub(crate) fn dropped(&self, run: &RunId) -> Option<&Ending> {
        self.dropped.get(run)
    }

    /// The run that stands for `run`: the one that it was merged into, or else itself.
    pub(super) fn merged(&self, run: RunId) -> RunId {
        match self.dropped(&run) {
            Some(Ending::Merged(into)) => into.clone(),
            _ => run,
        }
    }

    pub(crate) fn has_left_queue(&self, run: &RunId) -> bool {
        self.has_begun(run) || self.dropped.contains_key(run)
    }

    pub(crate) fn ledger(&self, run: &RunId) -> Option<&Ledger> {
        self.ledgers.get(run)
    }

    /// Whether the thread is to be deleted once nothing is left to do on it.
    pub(crate) fn is_throwaway(&self) -> bool {
        let ledger = self.latest().and_then(|run| self.ledger(run));
        ledger.is_some_and(|ledger| ledger.params.throwaway)
    }

    pub(super) fn ledger_mut(&mut self, run: &RunId) -> Option<&mut Ledger> {
        self.ledgers.get_mut(run)
    }

    /// Begins `run`, and forgets the ledgers of earlier runs that have no tasks left.
    pub(super) fn begin(
        &mut self,
        run: RunId,
        params: RunParams,
        has_tasks: impl Fn(&RunId) -> bool,
    ) {
        let extent = Extent {
            start: self.last_rest,
            end: self.last_rest,
            was_cancelled: false,
        };
        self.extents.insert(run.clone(), extent);
        self.ledgers.retain(|earlier, _| has_tasks(earlier));
        self.ledgers.insert(
            run.clone(),
            Ledger {
                params,
                ..Ledger::default()
            },
        );
        self.latest = Some((run, Phase::Working));
    }

    pub(super) fn resume(&mut self) {
        if let Some((_, phase)) = &mut self.latest {
            *phase = Phase::Working;
        }
    }

    /// Ends the latest run at `position`, or without an ending pauses it.
    pub(super) fn rest(&mut self, position: u64, ending: Option<&Ending>) {
        let Some((run, phase)) = &mut self.latest else {
            return;
        };
        *phase = match ending {
            None => Phase::Paused,
            Some(Ending::Failed(Error::Model(_))) => Phase::Reopenable,
            Some(Ending::Failed(_)) => Phase::Failed,
            Some(_) => Phase::Ended,
        };
        self.last_rest = position;
        if let Some(extent) = self.extents.get_mut(run) {
            extent.end = position;
            extent.was_cancelled = matches!(ending, Some(Ending::Cancelled | Ending::Superseded));
        }
    }

    pub(super) fn drop_turn(&mut self, run: RunId, ending: Ending) {
        self.dropped.insert(run, ending);
    }
}
