//! Folds the committed records apart from the runtime, and checks each thing that the runtime does
//! against them.
//!
//! It takes records one by one, each into its own log, so a batch may mix logs. A record that it
//! has no rule for only has to pass [`Conversation::apply`].

use std::collections::{BTreeSet, HashMap, HashSet};

use super::claims::Claims;
use super::waits::Waits;
use super::{Broken, Invariant};
use crate::id::{InboxId, LogId};
use crate::model::Request;
use crate::store::Entry;
use crate::turn::{Conversation, Ending, Envelope, Record, paired};
use crate::{Context, Outcome, Status};

#[derive(Default)]
pub(super) struct Oracle {
    pub(super) claims: Claims,
    pub(super) waits: Waits,
    logs: HashMap<LogId, Conversation>,
    /// The keys of the model calls, tool calls and workflow steps whose results are committed.
    finished: HashSet<String>,
    /// For each tool call, the epochs under which its start was committed.
    starts: HashMap<String, Vec<u64>>,
    /// The calls whose tools have returned and left them to wait.
    suspended: HashSet<String>,
    /// The calls of tools that are not idempotent, once they have run.
    ran: HashSet<String>,
    /// The runs of which a caller was told that they are stored.
    accepted_runs: BTreeSet<String>,
    /// The runs that have begun, or were dropped from the queue.
    dequeued_runs: HashSet<String>,
    answered_runs: HashSet<String>,
    /// Whether the latest run has paused, and not been resumed.
    is_paused: bool,
    pub(super) position: u64,
    pub(super) reopened: u64,
    /// The first thing that went wrong.
    pub(super) broken: Option<Broken>,
}

/// A model or tool call that is about to be made.
pub(super) struct Call<'a> {
    pub(super) process: u64,
    pub(super) cx: &'a Context,
    /// How many of the process's actors own the thread.
    pub(super) live_owners: usize,
}

/// How often a tool may run for one call.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum ToolKind {
    Idempotent,
    AtMostOnce,
}

impl Oracle {
    pub(super) fn fail(&mut self, invariant: Invariant, detail: String) {
        tracing::trace!(parent: None, %invariant, detail, "violation");
        self.broken.get_or_insert((invariant, detail));
    }

    pub(super) fn check(&mut self, result: Result<(), Broken>) {
        if let Err((invariant, detail)) = result {
            self.fail(invariant, detail);
        }
    }

    /// The store has accepted a batch of `process`, which added these entries.
    pub(super) fn committed(&mut self, process: u64, epoch: u64, entries: &[Entry]) {
        if self.claims.is_stale(process) || self.claims.epoch_of(process) != Some(epoch) {
            let position = self.position;
            let detail = format!("after record {position}, a claim that had ended committed");
            self.fail(Invariant::OneWriter, detail);
        }
        for entry in entries {
            self.position = entry.position;
            let log = &LogId::new(entry.invocation.clone());
            let folded = match Envelope::decode(entry.position, log.clone(), &entry.body) {
                Ok(envelope) => self.fold(log, &envelope.record, epoch),
                Err(fault) => Err((Invariant::OneResultPerCall, fault.to_string())),
            };
            if let Err((invariant, fault)) = folded {
                let detail = format!("at record {}, of `{log}`, {fault}", entry.position);
                self.fail(invariant, detail);
            }
        }
    }

    /// The store has accepted a letter that `process` posted.
    pub(super) fn posted(&mut self, process: u64) {
        if self.claims.is_stale(process) {
            let detail = "a claim that had ended posted a letter".into();
            self.fail(Invariant::OneWriter, detail);
        }
    }

    fn fold(&mut self, log: &LogId, record: &Record, epoch: u64) -> Result<(), Broken> {
        tracing::trace!(parent: None, epoch, position = self.position, %log, ?record, "commit");
        if let Record::CallStarted { call }
        | Record::CallFinished { call, .. }
        | Record::StepFinished { step: call, .. } = record
        {
            self.check_not_handed_over(call.as_str(), epoch)?;
        }
        self.waits.fold(log, record)?;
        let conversation = self.logs.entry(log.clone()).or_default();
        match record {
            Record::Replied {
                message, prompt, ..
            } => {
                let author = message.author();
                let owner = conversation.owner().map(|owner| &**owner);
                if author != owner {
                    let detail = format!("{author:?} speaks for {owner:?}");
                    return Err((Invariant::OneOwner, detail));
                }
                if prompt.is_some() {
                    self.finished.insert(conversation.step_key().to_string());
                }
            }
            Record::CallStarted { call } => {
                self.starts.entry(call.to_string()).or_default().push(epoch);
                self.suspended.remove(call.as_str());
            }
            Record::CallSuspended { call, .. } => {
                self.suspended.insert(call.to_string());
            }
            Record::CallFinished { call, .. } => {
                self.finished.insert(call.to_string());
            }
            Record::StepFinished { step, .. } => {
                let is_first = self.finished.insert(step.to_string());
                if !is_first {
                    let detail = format!("the workflow's step `{step}` ran again");
                    return Err((Invariant::NoCommittedCallRepeated, detail));
                }
            }
            Record::Delivered { item, .. } if conversation.has_read(item) => {
                let detail = format!("`{item}` is delivered again");
                return Err((Invariant::OneResultPerCall, detail));
            }
            Record::Opened { id, .. } | Record::Abandoned { id, .. } => {
                self.dequeued_runs.insert(id.to_string());
                self.is_paused &= !log.is_main();
            }
            // The conversation's fold refuses this for a call that no outage has failed.
            Record::Retried { calls } => {
                for call in calls {
                    self.finished.remove(call.as_str());
                }
            }
            Record::Reopened if log.is_main() => self.reopened += 1,
            Record::Paused if log.is_main() => self.is_paused = true,
            Record::Resumed if log.is_main() => self.is_paused = false,
            Record::Ended {
                id,
                ending: Ending::Answered,
            } if log.is_main() => {
                self.answered_runs.insert(id.to_string());
            }
            _ => {}
        }
        conversation
            .apply(record)
            .map_err(|fault| (Invariant::OneResultPerCall, fault.to_string()))
    }

    /// Only a fault may leave a tool that started under one claim to be closed, or run again, under
    /// another.
    fn check_not_handed_over(&self, call: &str, epoch: u64) -> Result<(), Broken> {
        match self.starts.get(call).and_then(|epochs| epochs.last()) {
            _ if self.suspended.contains(call) => Ok(()),
            Some(&start) if start != epoch && !self.claims.was_disturbed(start) => {
                let detail = format!("the thread was released while the tool of `{call}` ran");
                Err((Invariant::CleanHandover, detail))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn model_called(&mut self, call: &Call<'_>, request: &Request) {
        self.check_call(call, "the model");
        if paired(request.messages.clone()) != request.messages {
            let detail = format!("a request of `{}` has a broken pairing", call.cx.agent());
            self.fail(Invariant::OneResultPerCall, detail);
        }
    }

    pub(super) fn tool_called(&mut self, call: &Call<'_>, tool: &str, kind: ToolKind) {
        self.check_call(call, tool);
        let key = call.cx.idempotency_key();
        if kind == ToolKind::AtMostOnce && !self.ran.insert(key.into()) {
            let detail = format!("`{tool}` ran again for `{key}`");
            self.fail(Invariant::NoToolRunTwice, detail);
        }
        let start = self.claims.epoch_of(call.process).zip(self.starts.get(key));
        if !start.is_some_and(|(epoch, starts)| starts.contains(&epoch)) {
            let detail = format!("`{tool}` ran for `{key}`, whose start its claim never committed");
            self.fail(Invariant::OneWriter, detail);
        }
    }

    fn check_call(&mut self, call: &Call<'_>, callee: &str) {
        let agent = call.cx.agent();
        let key = call.cx.idempotency_key();
        if call.live_owners > 1 {
            let detail = format!("{} owners are alive", call.live_owners);
            self.fail(Invariant::OneOwner, detail);
        }
        if !self.claims.has_claim(call.process) {
            let detail = format!("`{agent}` called {callee} for `{key}` without a claim");
            self.fail(Invariant::OneWriter, detail);
        }
        // A thawed node cannot know what its successor has committed until the store fences it.
        if self.claims.is_stale(call.process) {
            return;
        }
        if self.finished.contains(key) {
            let detail = format!("`{agent}` called {callee} again for `{key}`");
            self.fail(Invariant::NoCommittedCallRepeated, detail);
        }
        let owner = self.main_log().and_then(Conversation::owner);
        let is_subagent = call.cx.path().len() > 1;
        if !is_subagent && owner.map(|owner| &**owner) != Some(agent) {
            let detail = format!("`{agent}` acts while the journal names {owner:?}");
            self.fail(Invariant::OneOwner, detail);
        }
    }

    /// A caller was told that `run` is stored.
    pub(super) fn accepted(&mut self, run: &str) {
        self.accepted_runs.insert(run.into());
    }

    /// A caller was given `outcome`.
    pub(super) fn reported(&mut self, outcome: &Outcome) {
        if outcome.status == Status::Answered && !self.answered_runs.contains(&outcome.run) {
            let detail = format!(
                "the answer of `{}` was given, but not committed",
                outcome.run
            );
            self.fail(Invariant::NothingAcceptedLost, detail);
        }
    }

    /// The thread is idle, and nobody will ask any more. These items are left in its inbox.
    pub(super) fn came_to_rest(&mut self, inbox: &HashSet<InboxId>) {
        self.check(self.waits.came_to_rest(inbox));
        if self.main_log().is_some_and(Conversation::is_open) {
            let detail = "an idle thread has an open run".into();
            self.fail(Invariant::EveryRunEnds, detail);
        }
        let mut accepted = self.accepted_runs.iter();
        if let Some(run) = accepted.find(|run| !self.is_dequeued(run)) {
            let detail = format!("`{run}` was accepted, and neither ran nor was cancelled");
            self.fail(Invariant::NothingAcceptedLost, detail);
        }
    }

    pub(super) fn is_dequeued(&self, run: &str) -> bool {
        self.dequeued_runs.contains(run)
    }

    /// Whether a run is open and has not paused.
    pub(super) fn has_working_run(&self) -> bool {
        self.main_log().is_some_and(Conversation::is_open) && !self.is_paused
    }

    pub(super) fn answers(&self) -> u64 {
        self.answered_runs.len() as u64
    }

    fn main_log(&self) -> Option<&Conversation> {
        self.logs.get(&LogId::main())
    }
}
