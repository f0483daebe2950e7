//! The subagents and tasks that have not ended, and what they and the owner wait for.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::Value;

use crate::Source;
use crate::id::{InvocationId, LogId, RunId};
use crate::turn::{Ending, Envelope, InboxSignal, OpenedWait, Record, Subject};

#[derive(Debug, Default)]
pub(super) struct Tree {
    agents: BTreeMap<InvocationId, Node>,
    /// By their ids, which lie within those of their calls.
    waits: BTreeMap<InvocationId, WaitEntry>,
    /// Those of `waits` that fall due, by when.
    deadlines: BTreeSet<(u64, InvocationId)>,
    cleanups: BTreeMap<InvocationId, PendingCleanup>,
}

/// What a workflow wants undone if it ends without an answer.
#[derive(Debug, Clone)]
pub(crate) struct PendingCleanup {
    pub(crate) source: Arc<Source>,
    pub(crate) value: Value,
    log: LogId,
}

#[derive(Debug, Default)]
struct Node {
    /// Absent in the records of 0.1.0.
    source: Option<Arc<Source>>,
    is_paused: bool,
}

#[derive(Debug)]
pub(crate) struct WaitEntry {
    pub(crate) opened: OpenedWait,
    /// The log of the agent that waits.
    pub(super) log: LogId,
    /// In milliseconds since the Unix epoch.
    pub(crate) since: u64,
    pub(super) position: u64,
}

impl WaitEntry {
    pub(crate) fn run(&self) -> RunId {
        InvocationId::from(self.opened.id.clone()).run()
    }

    /// Whether it waits for a signal of this name, and this one came in time.
    pub(super) fn takes(&self, signal: &InboxSignal) -> bool {
        matches!(&self.opened.subject, Subject::Signal { name, .. } if *name == signal.name)
            && !self.opened.is_due(signal.at)
    }

    /// Whether a message to its agent ends it. Only a model can read one.
    pub(super) fn can_be_woken(&self) -> bool {
        matches!(
            self.opened.subject,
            Subject::Timer {} | Subject::Signal { .. }
        ) && !self.opened.id.call().is_step()
    }
}

impl Tree {
    pub(super) fn apply(&mut self, envelope: &Envelope) {
        let record = &envelope.record;
        if let Some(closed) = record.closes() {
            self.close(&closed);
        }
        if let Some(opened) = record.wait() {
            let id = InvocationId::from(opened.id.clone());
            self.remove_wait(id.clone());
            self.deadlines
                .extend(opened.due.map(|due| (due, id.clone())));
            let wait = WaitEntry {
                opened: opened.clone(),
                log: envelope.log.clone(),
                since: envelope.at,
                position: envelope.position,
            };
            self.waits.insert(id, wait);
        }
        if let Record::Resolved { wait, .. } = record {
            self.remove_wait(wait.clone().into());
        }
        if let (Record::CleanupSet { value }, Some(source)) = (record, &envelope.source) {
            let cleanup = PendingCleanup {
                source: source.clone(),
                value: value.clone(),
                log: envelope.log.clone(),
            };
            self.cleanups
                .insert(InvocationId::new(source.invocation.as_str()), cleanup);
        }
        if matches!(
            record,
            Record::Started | Record::Resumed | Record::Reopened | Record::Paused
        ) && let Some(agent) = envelope.log.invocation().filter(|agent| !agent.is_owner())
        {
            let is_paused = matches!(record, Record::Paused);
            self.agents.insert(
                agent,
                Node {
                    source: envelope.source.clone(),
                    is_paused,
                },
            );
        }
    }

    /// The cleanups of the workflows that `envelope`, the next record, ends without an answer.
    pub(super) fn cleanups_due(&self, envelope: &Envelope) -> Vec<PendingCleanup> {
        let Some(closed) = envelope.record.closes() else {
            return Vec::new();
        };
        let is_answer = matches!(
            envelope.record,
            Record::Ended {
                ending: Ending::Answered | Ending::TransferRequested(_),
                ..
            }
        );
        let within = closed.subtree(&self.cleanups).map(|(_, cleanup)| cleanup);
        let has_answered = |cleanup: &PendingCleanup| is_answer && cleanup.log == envelope.log;
        within
            .filter(|cleanup| !cleanup.value.is_null() && !has_answered(cleanup))
            .cloned()
            .collect()
    }

    /// Forgets `root` and all below it.
    pub(super) fn close(&mut self, root: &InvocationId) {
        root.remove_subtree(&mut self.cleanups);
        root.remove_subtree(&mut self.agents);
        let waits: Vec<_> = root
            .subtree(&self.waits)
            .map(|(id, _)| id.clone())
            .collect();
        for wait in waits {
            self.remove_wait(wait);
        }
    }

    fn remove_wait(&mut self, id: InvocationId) {
        if let Some(due) = self.waits.remove(&id).and_then(|wait| wait.opened.due) {
            self.deadlines.remove(&(due, id));
        }
    }

    /// The earliest first.
    pub(super) fn deadlines(&self) -> impl Iterator<Item = (u64, &WaitEntry)> {
        let deadlines = self.deadlines.iter();
        deadlines.filter_map(|(due, id)| Some((*due, self.waits.get(id)?)))
    }

    pub(super) fn is_paused(&self, agent: &InvocationId) -> bool {
        self.agents.get(agent).is_some_and(|node| node.is_paused)
    }

    pub(super) fn source(&self, agent: &InvocationId) -> Option<&Arc<Source>> {
        self.agents.get(agent)?.source.as_ref()
    }

    pub(super) fn agents_within(
        &self,
        root: &InvocationId,
    ) -> impl Iterator<Item = &InvocationId> + use<'_> {
        root.subtree(&self.agents).map(|(agent, _)| agent)
    }

    pub(super) fn wait(&self, id: &str) -> Option<&WaitEntry> {
        self.waits.get(id)
    }

    pub(super) fn waits(&self) -> impl Iterator<Item = &WaitEntry> {
        self.waits.values()
    }

    pub(super) fn waits_within(
        &self,
        root: &InvocationId,
    ) -> impl Iterator<Item = &WaitEntry> + use<'_> {
        root.subtree(&self.waits).map(|(_, wait)| wait)
    }
}
