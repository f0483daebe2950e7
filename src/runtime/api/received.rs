//! What the agents of a stored thread were given by the world outside their team.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use serde_json::Value;

use super::threads::Threads;
use crate::id::{CallId, WaitId};
use crate::journal::{events, read};
use crate::turn::{CallResult, Envelope, Record, Subject, Verdict, edit_note, handoff_note};
use crate::{Attachment, Error, Source};

/// One thing that an agent has [received](Threads::received), as policies left it.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Received {
    /// The agent.
    pub source: Arc<Source>,
    /// What gave it.
    pub kind: ReceivedKind,
    /// Its text. That of a step or a signal is JSON, unless it is an error.
    pub text: String,
    /// Whether it is a failure.
    pub is_error: bool,
    /// The files that came with it.
    pub attachments: Vec<Attachment>,
    /// The keys of the thread's state that it set.
    pub state: BTreeMap<String, Value>,
    /// The agent that it [handed the conversation to](crate::Transfer).
    pub transfer: Option<String>,
    /// The reason that it gave for that.
    pub reason: Option<String>,
}

/// What gave something that was [`Received`].
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum ReceivedKind {
    /// A tool's function.
    #[non_exhaustive]
    Tool {
        /// The id of the call, as events give it.
        call: String,
    },
    /// A workflow's [step](crate::Flow::step), or one of its [races](crate::Flow::first).
    #[non_exhaustive]
    Step {
        /// The hash of its key. The key itself is not stored.
        digest: String,
    },
    /// A [signal](crate::Thread::signal).
    #[non_exhaustive]
    Signal {
        /// Its name.
        name: String,
    },
}

impl Threads {
    /// What tools, workflow steps and signals have given the agents of a thread, in the order in
    /// which it came. Together with its prompts and decisions, that is all it takes to
    /// [run it again](crate::RuntimeBuilder::stubs) without the world.
    pub async fn received(&self, thread: &str) -> Result<Vec<Received>, Error> {
        let mut reader = Reader::default();
        let mut all = Vec::new();
        let mut after = 0;
        loop {
            let page = events::page(&*self.store, thread, after, None).await?;
            let Some(last) = page.last() else { break };
            after = last.position;
            all.extend(page.into_iter().filter_map(|record| reader.read(record)));
        }
        for received in &all {
            read::attachments(&*self.store, thread, &received.attachments).await?;
        }
        Ok(all)
    }
}

/// Tells the results that came from outside from those that the runtime made itself.
#[derive(Default)]
struct Reader {
    /// The calls whose functions have run.
    started: HashSet<CallId>,
    /// The ids of a workflow's asks, calls and waits, which end with the same record as its steps.
    other_work: HashSet<CallId>,
    /// The name of the signal that each wait wants.
    signals: HashMap<WaitId, String>,
    /// What the result of each edited call begins with.
    edit_notes: HashMap<CallId, String>,
}

impl Reader {
    fn read(&mut self, envelope: Envelope) -> Option<Received> {
        let source = envelope.source?;
        if let Some(call) = &source.parent_call {
            self.other_work.insert(CallId::new(call.as_str()));
        }
        let (kind, result) = match envelope.record {
            Record::CallStarted { call } => {
                self.started.insert(call);
                return None;
            }
            Record::StepCalled { step, .. } => {
                self.other_work.insert(step);
                return None;
            }
            Record::WaitOpened(opened) => {
                self.other_work.insert(opened.id.call());
                if let Subject::Signal { name, .. } = opened.subject {
                    self.signals.insert(opened.id, name);
                }
                return None;
            }
            Record::Resolved { wait, resolution } => {
                if let Verdict::Edited { arguments } = &resolution.verdict {
                    self.edit_notes.insert(wait.call(), edit_note(arguments));
                }
                let name = self.signals.remove(&wait)?;
                let value = resolution.verdict.value()?;
                (
                    ReceivedKind::Signal { name },
                    CallResult::ok(value.to_string()),
                )
            }
            Record::CallFinished { call, result } | Record::StepFinished { step: call, result }
                if self.started.contains(&call) =>
            {
                let result = self.without_notes(&call, &source, result);
                let call = call.to_string();
                (ReceivedKind::Tool { call }, result)
            }
            // A result with a time is a script's, whose only step notes its start.
            Record::StepFinished { step, result }
                if !self.other_work.contains(&step) && result.at.is_none() =>
            {
                let digest = step.step_digest().to_owned();
                (ReceivedKind::Step { digest }, result)
            }
            _ => return None,
        };
        let mut received = Received {
            source,
            kind,
            text: result.text,
            is_error: result.is_error,
            attachments: result.attachments,
            state: result.updates.values,
            transfer: None,
            reason: None,
        };
        if let Some(transfer) = result.transfer {
            received.state.extend(transfer.updates.values);
            received.transfer = Some(transfer.to.to_string());
            received.reason = transfer.reason;
        }
        Some(received)
    }

    /// The result as the tool gave it, without what the runtime tells the model besides.
    fn without_notes(&self, call: &CallId, source: &Source, mut result: CallResult) -> CallResult {
        let mut text = result.text.as_str();
        if let Some(note) = self.edit_notes.get(call) {
            text = text.strip_prefix(note).unwrap_or(text);
        }
        if let Some(transfer) = &result.transfer {
            let note = handoff_note(&source.agent, &transfer.to, transfer.reason.as_deref());
            if let Some(own) = text.strip_suffix(&note) {
                text = own.strip_suffix('\n').unwrap_or(own);
            }
        }
        result.text = text.to_owned();
        result
    }
}
