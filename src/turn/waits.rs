//! Opens and resolves the waits of an agent's calls, and says what each result is.

use std::time::Duration;

use serde_json::Value;

use super::io::{CallCommand, Deadline, Effect, WaitRequest};
use super::machine::Machine;
use super::progress::ToolState;
use super::record::{CallResult, Record};
use super::rules::{Driver, Rules};
use super::script::SCRIPT;
use super::wait::{Memo, OpenedWait, Subject, Verdict};
use crate::id::{CallId, WaitId};
use crate::state::Updates;
use crate::util::milliseconds;
use crate::vault::Vault;

/// What a workflow's code gets in place of a value from a wait that fell due. It is no JSON.
pub(crate) const FELL_DUE: &str = "";

/// A signal's name is stored and compared as it is, so it cannot be concealed.
pub(crate) const SCREENED_SIGNAL_NAME: &str =
    "a signal's name may hold no data that a policy keeps out of the thread, and no placeholder";

impl Machine {
    /// Makes `call` wait. An error is the call's result.
    pub(super) fn open_wait(
        &mut self,
        rules: &dyn Rules,
        call: &CallId,
        request: WaitRequest,
        vault: &Vault,
    ) -> Result<WaitId, String> {
        let due = self.due(rules, &request)?;
        let id = match request.subject {
            Subject::Approval { .. } => call.clone().into(),
            _ => {
                let progress = self.conversation.progress(call);
                call.wait(progress.map_or(0, |progress| progress.waits.len()) + 1)
            }
        };
        let path = self.source.as_ref().map(|source| source.path.clone());
        let mut path = path.unwrap_or_default();
        // A script waits in its caller's name, by which a host knows whom to ask.
        if rules.settings().driver == Driver::Script {
            path.pop();
        }
        let shown = serde_json::to_string(&request.subject).unwrap_or_default();
        self.record(Record::WaitOpened(Box::new(OpenedWait {
            id: id.clone(),
            path,
            subject: request.subject,
            due,
            memo: request.memo.map(|value| Memo { value }),
            vault: vault.subset_for(&shown),
        })));
        Ok(id)
    }

    fn due(&self, rules: &dyn Rules, request: &WaitRequest) -> Result<Option<u64>, String> {
        let settings = rules.settings();
        let default = match request.subject {
            Subject::Approval { .. } => settings.approval_timeout,
            Subject::Question(_) => settings.question_timeout,
            Subject::Timer {} | Subject::Signal { .. } | Subject::Tool { .. } => None,
        };
        let due = match request.deadline.or(default.map(Deadline::After)) {
            Some(Deadline::After(time)) => {
                let rounded_up = time.saturating_add(Duration::from_nanos(999_999));
                self.now.saturating_add(milliseconds(rounded_up))
            }
            Some(Deadline::At(due)) => due,
            None => return Ok(None),
        };
        if due.saturating_sub(self.now) > milliseconds(settings.longest_wait) {
            let limit = settings.longest_wait.as_secs();
            return Err(format!(
                "Not run: a wait may last at most {limit} seconds ({} days).",
                limit / 86_400
            ));
        }
        Ok(Some(due))
    }

    pub(super) fn pending_wait(&self, call: &CallId) -> Option<&OpenedWait> {
        self.conversation.progress(call)?.pending()
    }

    /// Opens the pending wait of `call` again, if the thread has withdrawn it.
    pub(super) fn renew_wait(&mut self, call: &CallId) {
        if self.withdrawn.remove(call)
            && let Some(wait) = self.pending_wait(call)
        {
            self.record(Record::WaitOpened(Box::new(wait.clone())));
        }
    }

    /// Whether `wait` is the pending wait of one of this agent's own calls.
    pub(super) fn is_pending(&self, wait: &WaitId) -> bool {
        self.pending_wait(&wait.call())
            .is_some_and(|pending| pending.id == *wait)
    }

    /// Records the resolution that has come for the pending wait of `call`, if one has.
    pub(super) fn apply_resolution(&mut self, call: &CallId) {
        let Some(wait) = self.pending_wait(call).map(|wait| wait.id.clone()) else {
            return;
        };
        let Some(CallCommand::Resolve(mut resolution)) = self.commands.remove(wait.as_str()) else {
            return;
        };
        let expenses = std::mem::take(&mut resolution.expenses);
        self.record(Record::Resolved { wait, resolution });
        self.out.message_expenses.extend_from_slice(&expenses);
        for expense in expenses {
            self.record(Record::Consulted(expense));
        }
    }

    /// Opens the wait for the result of a call whose tool is still running, so that the result can
    /// come as soon as the tool has handed the work over.
    pub(super) fn defer(&mut self, rules: &dyn Rules, call: CallId, request: WaitRequest) {
        let last = self
            .conversation
            .progress(&call)
            .and_then(|it| it.waits.last());
        let earlier = last.filter(|wait| matches!(wait.opened.subject, Subject::Tool { .. }));
        let opened = match earlier.map(|wait| wait.opened.id.clone()) {
            Some(wait) => {
                self.renew_wait(&call);
                Ok(wait)
            }
            None => {
                let state = self.state_of(&call);
                self.open_wait(rules, &call, request, state.vault())
            }
        };
        self.out.effects.push(Effect::Deferred(call, opened));
    }

    /// Takes a tool's word that its call waits: for `question`, or else for its deferred result.
    pub(super) fn suspend(
        &mut self,
        rules: &dyn Rules,
        call: &CallId,
        question: Option<WaitRequest>,
        updates: Updates,
    ) {
        let mut state = self.state_of(call);
        state.apply(&updates);
        let opened = match question {
            Some(question) => self
                .open_wait(rules, call, question, state.vault())
                .map(drop),
            None if self.has_deferred(call) => Ok(()),
            None => Err("The tool returned the `Deferred` of another call.".into()),
        };
        if let Err(fault) = opened {
            return self.finish_job(rules, call, CallResult::error(fault));
        }
        self.work.remove(call);
        self.record(Record::CallSuspended {
            call: call.clone(),
            updates,
        });
        self.dispatch(rules, call, self.attempt);
        if rules.settings().driver == Driver::Model {
            self.fail_fast(rules);
        }
    }

    fn has_deferred(&self, call: &CallId) -> bool {
        let last = self
            .conversation
            .progress(call)
            .and_then(|it| it.waits.last());
        last.is_some_and(|wait| matches!(wait.opened.subject, Subject::Tool { .. }))
    }

    /// Why a call has no result although it was closed because of `cause`.
    pub(super) fn interruption(&self, call: &CallId, cause: &str) -> String {
        let progress = self.conversation.progress(call);
        let has_started = progress.is_some_and(|it| it.tool != ToolState::NotStarted);
        match self.pending_wait(call) {
            _ if has_started => {
                let unknown = super::OUTCOME_UNKNOWN;
                format!("The call was interrupted because {cause}, and {unknown}.")
            }
            Some(wait) if wait.is_approval() => {
                format!("Not run: {cause} before anyone approved the call.")
            }
            _ if self.conversation.tool_of(call) == Some(SCRIPT) => {
                format!(
                    "The script was interrupted because {cause}. Its calls may have taken effect."
                )
            }
            _ => format!("The call was interrupted because {cause}, and has no result."),
        }
    }
}

/// What a model is told of a wait that was no approval.
pub(super) fn result_for_model(subject: &Subject, verdict: &Verdict) -> CallResult {
    match (subject, verdict) {
        (Subject::Signal { name, .. }, Verdict::Answered { value: Value::Null }) => {
            CallResult::ok(format!("The signal `{name}` came, without a value."))
        }
        (_, Verdict::Answered { value }) => CallResult::ok(match value {
            Value::String(text) => text.clone(),
            value => value.to_string(),
        }),
        (Subject::Timer {}, Verdict::Due) => CallResult::ok("The time has passed."),
        (Subject::Signal { name, .. }, Verdict::Due) => {
            CallResult::ok(format!("No signal `{name}` came in time."))
        }
        (Subject::Question(_), Verdict::Due) => CallResult::ok("No answer came in time."),
        (_, Verdict::Due) => {
            let unknown = super::OUTCOME_UNKNOWN;
            CallResult::error(format!(
                "The call's result did not come in time, and {unknown}."
            ))
        }
        (_, Verdict::Woken) => CallResult::ok("Woken early by a message, which follows."),
        (_, verdict) => rejection(subject, verdict),
    }
}

/// What a workflow's code is told of a wait of its own: the value as JSON, or [`FELL_DUE`].
pub(super) fn result_for_code(subject: &Subject, verdict: &Verdict) -> CallResult {
    match verdict {
        Verdict::Answered { value } => CallResult::ok(value.to_string()),
        Verdict::Due | Verdict::Woken => CallResult::ok(FELL_DUE),
        verdict => rejection(subject, verdict),
    }
}

fn rejection(subject: &Subject, verdict: &Verdict) -> CallResult {
    let what = match subject {
        Subject::Tool { .. } => "The call failed.",
        Subject::Signal { .. } => "The signal was refused.",
        _ => "The person declined to answer.",
    };
    CallResult::error(match verdict {
        Verdict::Rejected {
            reason: Some(reason),
        } => format!("{what} The reason: {reason}"),
        _ => what.to_owned(),
    })
}
