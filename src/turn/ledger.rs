//! The fold of a whole run's records, across all its invocations.

use std::collections::BTreeMap;

use indexmap::IndexMap;

use super::record::{Decision, Envelope, Record};
use super::{Conversation, Id, is_within};
use crate::{Approval, Outcome, Usage};

/// What a run has spent and what it waits for.
#[derive(Debug, Default)]
pub(crate) struct Ledger {
    pub(crate) usage: Usage,
    pub(crate) usage_by_agent: BTreeMap<String, Usage>,
    pub(crate) worked_ms: u64,
    approvals: IndexMap<Id, Pending>,
}

#[derive(Debug)]
struct Pending {
    approval: Approval,
    /// Made and posted, but not yet applied by the agent that asked.
    decision: Option<Decision>,
}

impl Ledger {
    /// Folds in a record that was read back from the journal.
    pub(crate) fn replay(&mut self, envelope: &Envelope) {
        self.worked_ms = self.worked_ms.max(envelope.worked);
        if let Record::Replied { message, usage, .. } = &envelope.record {
            self.charge(message.author().unwrap_or_default(), *usage);
        }
        self.committed(&envelope.record);
    }

    /// Counts a reply. A live run does so on arrival, since a reply that is never committed was still paid for.
    pub(crate) fn charge(&mut self, agent: &str, usage: Usage) {
        if usage != Usage::default() {
            self.usage.add(usage);
            self.usage_by_agent.entry(agent.to_owned()).or_default().add(usage);
        }
    }

    /// Tracks approvals, which exist only once committed.
    pub(crate) fn committed(&mut self, record: &Record) {
        match record {
            Record::ApprovalRequested { call, .. } => {
                self.approvals
                    .extend(record.approval().map(|approval| (call.clone(), Pending { approval, decision: None })));
            }
            Record::Decided { call: id, .. }
            | Record::CallFinished { call: id, .. }
            | Record::StepFinished { step: id, .. }
            | Record::StepDropped { step: id }
            | Record::Ended { id, .. } => self.approvals.retain(|call, _| !is_within(call, id)),
            Record::Transferred { .. } => self.approvals.clear(),
            _ => {}
        }
    }

    /// The approvals that nobody has decided.
    pub(crate) fn undecided(&self) -> impl Iterator<Item = &Approval> {
        self.approvals.values().filter(|pending| pending.decision.is_none()).map(|pending| &pending.approval)
    }

    /// Notes a posted decision. The first one stands.
    pub(crate) fn decide(&mut self, id: &str, decision: Decision) {
        if let Some(pending) = self.approvals.get_mut(id) {
            pending.decision.get_or_insert(decision);
        }
    }

    /// Whether approvals are pending and none has been decided, so that taking the run up would change nothing.
    pub(crate) fn only_waits(&self) -> bool {
        !self.approvals.is_empty() && self.approvals.values().all(|pending| pending.decision.is_none())
    }

    /// Where `run` stands, given the conversation whose latest turn it is.
    pub(crate) fn outcome(&self, thread: &str, run: &str, conversation: &Conversation) -> Outcome {
        Outcome {
            agent: conversation.owner().map(ToString::to_string).unwrap_or_default(),
            text: conversation.text(),
            usage: self.usage,
            usage_by_agent: self.usage_by_agent.clone(),
            approvals: self.undecided().cloned().collect(),
            ..Outcome::blank(thread, run, conversation.status())
        }
    }

    /// The decisions that wait to be applied in the subtree of `ancestor`.
    pub(crate) fn decisions_within(&self, ancestor: &str) -> Vec<(Id, Decision)> {
        let within = self.approvals.iter().filter(|(id, _)| is_within(id, ancestor));
        within.filter_map(|(id, pending)| Some((id.clone(), pending.decision.clone()?))).collect()
    }
}
