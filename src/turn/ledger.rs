//! The fold of a whole run's records, across all its invocations and background tasks.

use std::collections::BTreeMap;

use indexmap::{IndexMap, IndexSet};

use super::Conversation;
use super::io::CallCommand;
use super::record::{CallResult, Decision, Envelope, Expense, Record};
use crate::id::{CallId, InvocationId, RunId};
use crate::util::trace_id;
use crate::{Approval, Outcome, Usage};

/// What a run has spent and what it waits for.
#[derive(Debug, Default)]
pub(crate) struct Ledger {
    pub(crate) usage: Usage,
    pub(crate) usage_by_agent: BTreeMap<String, Usage>,
    pub(crate) worked_ms: u64,
    /// How often it has been taken up after a crash since a call last succeeded.
    pub(crate) recoveries: u32,
    approvals: IndexMap<CallId, Pending>,
    /// Calls that are to be cancelled.
    cancels: IndexSet<InvocationId>,
}

#[derive(Debug)]
struct Pending {
    approval: Approval,
    /// In milliseconds since the Unix epoch.
    since: u64,
    /// Made and posted, but not yet applied by the agent that asked.
    decision: Option<Decision>,
}

impl Ledger {
    /// The ledger of a run that has not begun.
    pub(crate) fn of(expenses: &[Expense]) -> Self {
        let mut ledger = Self::default();
        expenses
            .iter()
            .for_each(|expense| ledger.charge(&expense.by, expense.usage));
        ledger
    }

    /// Folds in a record that was read back from the journal.
    pub(crate) fn replay(&mut self, envelope: &Envelope) {
        self.worked_ms = self.worked_ms.max(envelope.worked);
        match &envelope.record {
            Record::Replied { message, usage, .. } => {
                self.charge(message.author().unwrap_or_default(), *usage)
            }
            Record::Consulted(expense) => self.charge(&expense.by, expense.usage),
            Record::Recovered => self.recoveries = self.recoveries.saturating_add(1),
            Record::CallFinished {
                result: CallResult {
                    is_error: false, ..
                },
                ..
            }
            | Record::StepFinished {
                result: CallResult {
                    is_error: false, ..
                },
                ..
            }
            | Record::Ended { .. }
            | Record::Parked => self.recoveries = 0,
            _ => {}
        }
        self.committed(envelope);
    }

    /// Counts a reply. A live run does so on arrival, since a reply that is never committed was
    /// still paid for.
    pub(crate) fn charge(&mut self, agent: &str, usage: Usage) {
        if usage != Usage::default() {
            self.usage.add(usage);
            self.usage_by_agent
                .entry(agent.to_owned())
                .or_default()
                .add(usage);
        }
    }

    /// Tracks approvals, which exist only once committed.
    pub(crate) fn committed(&mut self, Envelope { at, record, .. }: &Envelope) {
        if let Some(id) = record.closes() {
            self.approvals
                .retain(|call, _| !call.invocation().is_within(&id));
            self.cancels.retain(|call| !call.is_within(&id));
        }
        match record {
            Record::ApprovalRequested { call, .. } => {
                let pending = |approval| {
                    (
                        call.clone(),
                        Pending {
                            approval,
                            since: *at,
                            decision: None,
                        },
                    )
                };
                self.approvals.extend(record.approval().map(pending));
            }
            Record::Decided { call, .. } => drop(self.approvals.shift_remove(call)),
            // Only those of background tasks outlast the owner.
            Record::Transferred { .. } => self
                .approvals
                .retain(|call, _| call.invocation().task().is_some()),
            _ => {}
        }
    }

    /// The approvals that nobody has decided, and since when each has waited.
    pub(crate) fn undecided(&self) -> impl Iterator<Item = (&Approval, u64)> {
        let undecided = self
            .approvals
            .values()
            .filter(|pending| pending.decision.is_none());
        undecided.map(|pending| (&pending.approval, pending.since))
    }

    /// Notes an order until the agent that it concerns has applied it. The first decision on a call
    /// stands.
    pub(crate) fn order(&mut self, call: &InvocationId, order: CallCommand) {
        match (order, self.approvals.get_mut(call.as_str())) {
            (CallCommand::Cancel, _) => drop(self.cancels.insert(call.clone())),
            (CallCommand::Decide(decision), Some(pending)) => {
                pending.decision.get_or_insert(decision);
            }
            (CallCommand::Decide(_), None) => {}
        }
    }

    /// The orders that wait to be applied in the subtree of `ancestor`.
    pub(crate) fn orders_within(
        &self,
        ancestor: &InvocationId,
    ) -> Vec<(InvocationId, CallCommand)> {
        let decided = |(id, pending): (&CallId, &Pending)| {
            Some((
                id.invocation(),
                CallCommand::Decide(pending.decision.clone()?),
            ))
        };
        let orders = self.approvals.iter().filter_map(decided).chain(
            self.cancels
                .iter()
                .map(|id| (id.clone(), CallCommand::Cancel)),
        );
        orders.filter(|(id, _)| id.is_within(ancestor)).collect()
    }

    /// The calls of `conversation` that wait for a decision which nobody can make, because the run
    /// no longer lists them.
    pub(crate) fn withdrawn_from(&self, conversation: &Conversation) -> Vec<CallId> {
        let waiting = conversation
            .turn
            .calls
            .iter()
            .filter(|(_, open)| open.awaits_decision());
        waiting
            .map(|(id, _)| id)
            .filter(|id| !self.approvals.contains_key(*id))
            .cloned()
            .collect()
    }

    /// Whether anything in the subtree of `ancestor` waits for a person.
    pub(crate) fn waits(&self, ancestor: &InvocationId) -> bool {
        self.approvals.iter().any(|(call, pending)| {
            pending.decision.is_none() && call.invocation().is_within(ancestor)
        })
    }

    /// Whether taking up `ancestor`, which has paused, would change nothing.
    pub(crate) fn only_waits(&self, ancestor: &InvocationId) -> bool {
        self.waits(ancestor) && self.orders_within(ancestor).is_empty()
    }

    /// Drops cancels that an agent has looked at and found no call for.
    pub(crate) fn forget_cancels(&mut self, ancestor: &InvocationId) {
        self.cancels.retain(|call| !call.is_within(ancestor));
    }

    /// Where `run` stands, given the conversation whose latest turn it is.
    pub(crate) fn outcome(
        &self,
        thread: &str,
        run: &RunId,
        conversation: &Conversation,
    ) -> Outcome {
        Outcome {
            agent: conversation
                .speaker()
                .map(ToString::to_string)
                .unwrap_or_default(),
            text: conversation.text(),
            trace_id: conversation
                .params()
                .and_then(|params| trace_id(params.trace.as_ref()?)),
            usage: self.usage,
            usage_by_agent: self.usage_by_agent.clone(),
            approvals: self
                .undecided()
                .map(|(approval, _)| approval.clone())
                .collect(),
            ..Outcome::blank(thread, run.as_str(), conversation.status())
        }
    }
}
