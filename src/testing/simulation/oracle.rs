//! Folds the committed records apart from the runtime, and holds each thing that the runtime does
//! against them.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::Invariant;
use crate::id::LogId;
use crate::model::Request;
use crate::store::Entry;
use crate::turn::{Conversation, Ending, Envelope, Record, paired};
use crate::{Context, Runtime};

#[derive(Default)]
pub(super) struct Oracle {
    logs: HashMap<LogId, Conversation>,
    /// The keys of the model calls, tool calls and workflow steps whose results are committed.
    committed: HashSet<Arc<str>>,
    ran_once: HashSet<String>,
    pub(super) position: u64,
    pub(super) answers: u64,
    pub(super) reopened: u64,
    /// The first thing that went wrong.
    pub(super) broken: Option<(Invariant, String)>,
}

impl Oracle {
    pub(super) fn check(
        &mut self,
        holds: bool,
        invariant: Invariant,
        detail: impl FnOnce() -> String,
    ) {
        if !holds {
            self.broken.get_or_insert_with(|| (invariant, detail()));
        }
    }

    pub(super) fn commit(
        &mut self,
        Entry {
            position,
            invocation,
            body,
            ..
        }: &Entry,
    ) {
        self.position = *position;
        let folded = Envelope::decode(body).map_err(|fault| (Invariant::OneResultPerCall, fault));
        if let Err((invariant, fault)) =
            folded.and_then(|envelope| self.fold(&LogId::new(invocation.clone()), &envelope.record))
        {
            self.check(false, invariant, || {
                format!("at record {position}, of `{invocation}`, {fault}")
            });
        }
    }

    fn fold(&mut self, log: &LogId, record: &Record) -> Result<(), (Invariant, String)> {
        let conversation = self.logs.entry(log.clone()).or_default();
        match record {
            Record::Replied { message, .. }
                if message.author() != conversation.owner().map(|owner| &**owner) =>
            {
                return Err((
                    Invariant::OneOwner,
                    format!(
                        "{:?} speaks for {:?}",
                        message.author(),
                        conversation.owner()
                    ),
                ));
            }
            Record::Replied {
                prompt: Some(_), ..
            } => drop(self.committed.insert(conversation.step_key())),
            Record::CallFinished { call, .. } => drop(self.committed.insert(call.clone().into())),
            Record::StepFinished { step, .. } if !self.committed.insert(step.clone().into()) => {
                return Err((
                    Invariant::NoCommittedCallRepeated,
                    format!("the workflow's step `{step}` ran again"),
                ));
            }
            Record::Reopened => self.reopened += 1,
            Record::Delivered { item, .. } if conversation.has_read(item) => {
                return Err((
                    Invariant::OneResultPerCall,
                    format!("`{item}` is delivered again"),
                ));
            }
            Record::Ended {
                ending: Ending::Answered,
                ..
            } if log.is_main() => self.answers += 1,
            _ => {}
        }
        conversation
            .apply(record)
            .map_err(|fault| (Invariant::OneResultPerCall, fault.into()))
    }

    pub(super) fn model_call(&mut self, runtime: &Runtime, cx: &Context, request: &Request) {
        self.call(runtime, cx, "the model");
        let is_paired = paired(request.messages.clone()) == request.messages;
        self.check(is_paired, Invariant::OneResultPerCall, || {
            format!("a request of `{}` has a broken pairing", cx.agent())
        });
    }

    pub(super) fn tool_call(&mut self, runtime: &Runtime, cx: &Context, tool: &str) {
        self.call(runtime, cx, tool);
        let is_allowed = runtime.is_idempotent(cx.path(), tool)
            || self.ran_once.insert(cx.idempotency_key().into());
        self.check(is_allowed, Invariant::NoToolRunTwice, || {
            format!("`{tool}` ran again for `{}`", cx.idempotency_key())
        });
    }

    fn call(&mut self, runtime: &Runtime, cx: &Context, callee: &str) {
        let (agent, key) = (cx.agent(), cx.idempotency_key());
        let is_new = !self.committed.contains(key);
        self.check(is_new, Invariant::NoCommittedCallRepeated, || {
            format!("`{agent}` called {callee} again for `{key}`")
        });

        let owner = self
            .logs
            .get(&LogId::main())
            .and_then(|main| main.owner())
            .map(ToString::to_string);
        let may_act = cx.path().len() > 1 || owner.as_deref() == Some(agent);
        self.check(may_act, Invariant::OneOwner, || {
            format!("`{agent}` acts while the journal names {owner:?}")
        });
        let owners = runtime
            .actors()
            .iter()
            .filter(|actor| actor.source().is_some_and(|source| source.parent.is_none()))
            .count();
        self.check(owners <= 1, Invariant::OneOwner, || {
            format!("{owners} owners are alive")
        });
    }

    pub(super) fn has_open_run(&self) -> bool {
        self.logs
            .get(&LogId::main())
            .is_some_and(Conversation::is_open)
    }
}
