//! Asks a model's subagents again that an outage has failed. Each goes on from its own records.
//!
//! The step is taken apart: its failed calls are open again, and its next join replaces its
//! results in the transcript. That happens when the turn is reopened, and once when the agent's own
//! model replies, since that shows that the outage is over.

use super::calls::Attempt;
use super::conversation::{Conversation, OpenCalls};
use super::io::{Effect, ModelReply};
use super::machine::Machine;
use super::record::{Expense, Record};
use super::rules::{Rules, Settings};
use super::view::View;
use crate::id::CallId;
use crate::state::Updates;
use crate::{ModelError, Usage};

/// The part of a turn's fold that tells what can be asked again.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Retries {
    /// The latest step, if an outage has failed some of its calls and no reply has followed it.
    step: Option<Box<JoinedStep>>,
    /// Where the open calls' earlier results stand in the transcript, if they have had any.
    pub(super) replaces: Option<usize>,
    due: Due,
}

#[derive(Debug, PartialEq)]
struct JoinedStep {
    calls: OpenCalls,
    /// The position of its results in the transcript.
    at: usize,
    /// As it was before those results, which a later summary may quote.
    view: View,
}

/// When the latest step's failed calls are made again.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
enum Due {
    #[default]
    AfterReply,
    /// The turn has been reopened.
    Now,
    /// They have had their try after a reply.
    Never,
}

impl Retries {
    pub(super) fn on_reopened(&mut self) {
        self.due = Due::Now;
    }

    /// Ends the chance to ask again, since the turn has moved on. Calls that are open stay so.
    pub(super) fn clear(&mut self) {
        *self = Self {
            replaces: self.replaces,
            ..Self::default()
        };
    }
}

/// The fold.
impl Conversation {
    /// Keeps the calls of the step that is being joined, if any of them can be made again.
    pub(super) fn keep_for_retry(&mut self, at: usize) {
        let calls = &self.turn.calls;
        let mut results = calls.values().filter_map(|open| open.result.as_ref());
        if results.any(|result| result.outage.is_some()) {
            let mut calls = calls.clone();
            // This join applies the updates. A second one would undo what has been set since.
            for result in calls.values_mut().filter_map(|open| open.result.as_mut()) {
                result.updates = Updates::default();
            }
            self.turn.retries.step = Some(Box::new(JoinedStep {
                calls,
                at,
                view: self.view.clone(),
            }));
        }
    }

    pub(super) fn retry(&mut self, calls: &[CallId]) -> Result<(), &'static str> {
        const UNFIT: &str = "a call is made again that no outage has failed";
        let retries = &mut self.turn.retries;
        let Some(step) = retries.step.take() else {
            let were_forgotten = calls.iter().all(|ask| self.turn.forgotten.remove(ask));
            return if were_forgotten { Ok(()) } else { Err(UNFIT) };
        };
        retries.replaces = Some(step.at);
        retries.due = match retries.due {
            Due::Now => Due::AfterReply,
            Due::AfterReply | Due::Never => Due::Never,
        };
        self.view.restore(step.view);
        self.turn.retried_steps += 1;
        self.turn.calls = step.calls;
        self.turn.unfinished = calls.len();
        for call in calls {
            let open = self.turn.calls.get_mut(call);
            let result = open.and_then(|open| open.result.take());
            let result = result.filter(|it| it.outage.is_some()).ok_or(UNFIT)?;
            self.count_script_calls(&result.calls, u32::saturating_sub);
        }
        Ok(())
    }

    /// The calls of the latest step that an outage has failed, with its error.
    fn failed_by_outage(&self) -> impl Iterator<Item = (&CallId, &ModelError)> {
        let calls = self.turn.retries.step.iter().flat_map(|step| &step.calls);
        calls.filter_map(|(id, open)| Some((id, open.result.as_ref()?.outage_error()?)))
    }

    /// How many subagents are due to be asked again in place of using the model's next reply, which
    /// then only shows that the model can be reached again.
    pub(crate) fn retries_after_reply(&self, settings: &Settings) -> usize {
        let is_due = self.turn.retries.due == Due::AfterReply
            && !settings.fail_fast
            && self.winding_up().is_none();
        self.failed_by_outage()
            .filter(|(_, error)| is_due && error.may_pass())
            .count()
    }
}

impl Machine {
    /// Whether the open calls have been joined before.
    pub(super) fn is_retrying(&self) -> bool {
        self.conversation.turn.retries.replaces.is_some()
    }

    /// Opens the calls again that an outage has failed, if the turn has been reopened since.
    pub(super) fn retry_if_reopened(&mut self, rules: &dyn Rules) {
        if self.conversation.turn.retries.due == Due::Now {
            self.retry_calls(rules, |_| true);
        }
    }

    /// Pays for a reply that was written without some results, and goes after those again.
    pub(super) fn discard_and_retry(&mut self, rules: &dyn Rules, reply: ModelReply) {
        if let Some(prompt) = reply.prompt {
            self.record(Record::Unanswered(prompt));
        }
        if reply.usage != Usage::default() {
            self.record(Record::Consulted(Expense {
                by: rules.settings().name.clone(),
                usage: reply.usage,
            }));
        }
        self.retry_calls(rules, ModelError::may_pass);
        self.dispatch_all(rules, Attempt::Resumed);
    }

    fn retry_calls(&mut self, rules: &dyn Rules, is_chosen: impl Fn(&ModelError) -> bool) {
        let failed = self.conversation.failed_by_outage();
        let chosen = failed.filter(|(_, error)| is_chosen(error));
        let calls: Vec<_> = chosen.map(|(id, _)| id.clone()).collect();
        if calls.is_empty() {
            return;
        }
        self.record(Record::Retried {
            calls: calls.clone(),
        });
        for call in calls {
            if let Some(job) = self.job_of(rules, &call) {
                self.out.effects.push(Effect::Reopen(call, job.into()));
            }
        }
    }
}
