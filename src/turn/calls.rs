//! Sees each call of a step through to exactly one result.

use super::conversation::OpenCall;
use super::io::{CallCommand, Effect, Job, JobKind};
use super::machine::Machine;
use super::record::{CallResult, Decision, Ending, Record, Verdict};
use super::rules::{Gate, Route, Rules};
use crate::id::{CallId, InvocationId};

pub(crate) const OUTCOME_UNKNOWN: &str =
    "its outcome is unknown: it may or may not have taken effect";
pub(super) const EDITED: &str = "[A person changed the arguments to";

impl Machine {
    pub(super) fn admit_all(&mut self, rules: &dyn Rules, resumed: bool) {
        self.refuse_repeats(rules);
        for id in self.conversation.unfinished_calls() {
            self.admit(rules, &id, resumed);
        }
        self.fail_fast(rules);
    }

    /// Refuses a call, asks a person about it or queues it, whichever its records leave to do.
    fn admit(&mut self, rules: &dyn Rules, id: &CallId, resumed: bool) {
        match self.orders.remove(id.as_str()) {
            Some(CallCommand::Cancel) => return self.cancel_call(rules, id),
            Some(CallCommand::Decide(decision)) if self.awaits_decision(id) => {
                self.record(Record::Decided {
                    call: id.clone(),
                    decision,
                });
                self.out.commit = true;
            }
            _ => {}
        }
        let Some((position, _, open)) = self.conversation.turn.calls.get_full(id) else {
            return;
        };
        let limit = rules.settings().calls_per_step;
        let route = |arguments: &str| {
            rules.route(
                &open.call.tool,
                arguments,
                open.ordinal,
                self.conversation.state(),
            )
        };
        let route = match open.decision.as_ref().map(|decision| &decision.verdict) {
            _ if position >= limit => {
                Err(format!("Not run: one step may make at most {limit} calls."))
            }
            _ if open.withheld => Err(format!(
                "Not run: `{}` is not on offer now.",
                open.call.tool
            )),
            Some(Verdict::Rejected { reason }) => Err(declined(reason.as_deref())),
            Some(Verdict::Edited { arguments }) => route(&arguments.to_string()),
            Some(Verdict::Approved) | None => route(&open.call.arguments),
        };
        let result = match route {
            Ok(
                Route::Run {
                    idempotent: false, ..
                }
                | Route::Transfer(_),
            )
            | Err(_)
                if open.started =>
            {
                CallResult::error(format!("The call was interrupted, and {OUTCOME_UNKNOWN}."))
            }
            Err(refusal) => CallResult::error(refusal),
            Ok(Route::Transfer(proposal)) => CallResult {
                transfer: Some(proposal.into()),
                ..CallResult::default()
            },
            Ok(Route::Run { job, gate, .. }) if open.requested && open.decision.is_none() => {
                if self.withdrawn.contains(id) {
                    self.request_approval(id, job, gate);
                }
                return;
            }
            Ok(Route::Run { job, gate, .. })
                if gate != Gate::Nobody && !open.requested && !open.started =>
            {
                return self.request_approval(id, job, gate);
            }
            Ok(Route::Run { job, .. }) => {
                let state = self.conversation.state().clone();
                return self.work.enqueue(Job {
                    id: id.clone(),
                    kind: job.into(),
                    state,
                    resumed,
                });
            }
        };
        self.finish_call(rules, id, result);
        self.out.commit = true;
    }

    fn request_approval(&mut self, id: &CallId, job: JobKind, gate: Gate) {
        if let JobKind::Tool { tool, arguments }
        | JobKind::Delegate {
            tool, arguments, ..
        }
        | JobKind::Start {
            tool, arguments, ..
        } = job
        {
            let (path, reserved) = (
                self.source
                    .iter()
                    .flat_map(|source| source.path.clone())
                    .collect(),
                gate == Gate::Operator,
            );
            let vault = self.conversation.state().vault_for(&arguments.to_string());
            self.record(Record::ApprovalRequested {
                call: id.clone(),
                path,
                tool,
                arguments,
                reserved,
                vault,
            });
            self.out.commit = true;
        }
    }

    fn awaits_decision(&self, id: &CallId) -> bool {
        self.conversation
            .turn
            .calls
            .get(id)
            .is_some_and(OpenCall::awaits_decision)
    }

    pub(super) fn ordered(&mut self, rules: &dyn Rules, target: InvocationId, order: CallCommand) {
        let call = target.as_call();
        let is_own = self.work.has(&call) || self.awaits_decision(&call);
        match order {
            CallCommand::Cancel if is_own => self.cancel_call(rules, &call),
            CallCommand::Decide(_) if self.awaits_decision(&call) => {
                self.orders.insert(target, order);
                self.admit(rules, &call, false);
            }
            order => {
                let forward = |child| Effect::Forward {
                    child,
                    call: target.clone(),
                    order: order.clone(),
                };
                self.out
                    .effects
                    .extend(self.work.forward(&target).map(forward));
                // Code that is being replayed may not have got to its ask yet.
                if rules.settings().is_workflow {
                    self.orders.insert(target, order);
                }
            }
        }
        self.fail_fast(rules);
    }

    pub(super) fn cancel_call(&mut self, rules: &dyn Rules, id: &CallId) {
        if rules.settings().is_workflow {
            self.abort(id);
            self.finish_step(id, Ending::Cancelled.refusal());
            self.out.commit = true;
        } else {
            self.close_call(id.clone(), "a person cancelled it");
        }
    }

    pub(super) fn job_ended(
        &mut self,
        rules: &dyn Rules,
        id: &CallId,
        result: CallResult,
        journaled: bool,
    ) {
        if !self.work.is_running(id) {
            return;
        }
        self.work.remove(id);
        self.out.commit |= !journaled;
        if rules.settings().is_workflow {
            return self.finish_step(id, result);
        }
        let failed = result.is_error;
        self.finish_call(rules, id, result);
        if failed {
            self.fail_fast(rules);
        }
    }

    pub(super) fn finish_call(&mut self, rules: &dyn Rules, id: &CallId, mut result: CallResult) {
        result.cut(rules.settings().result_bytes);
        if let Some(proposal) = &result.transfer {
            let (from, to) = (&rules.settings().name, &proposal.to);
            let note = super::join::handoff_note(from, to, proposal.reason.as_deref());
            result.text = if result.text.is_empty() {
                note
            } else {
                format!("{}\n{note}", result.text)
            };
        }
        let decision = self
            .conversation
            .turn
            .calls
            .get(id)
            .and_then(|open| open.decision.as_ref());
        if let Some(Decision {
            verdict: Verdict::Edited { arguments },
            ..
        }) = decision
        {
            let note = "Do not repeat the call with your own arguments.";
            result.text = format!("{EDITED} {arguments}. {note}]\n{}", result.text);
        }
        self.record(Record::CallFinished {
            call: id.clone(),
            result,
        });
    }

    fn fail_fast(&mut self, rules: &dyn Rules) {
        let mut results = self
            .conversation
            .turn
            .calls
            .values()
            .filter_map(|open| open.result.as_ref());
        if rules.settings().fail_fast && results.any(|result| result.is_error) {
            self.close_calls("another call of this step failed");
        }
    }

    /// Gives every open call a result and joins them, so that the transcript can take any next
    /// message.
    pub(super) fn abandon_calls(&mut self, ending: &Ending) {
        if self.conversation.turn.calls.is_empty() {
            return;
        }
        let cause = match ending {
            Ending::Superseded => "a new message superseded the run",
            Ending::Cancelled => "the run was cancelled",
            Ending::Stopped { .. } => "the run reached a limit",
            _ => "the run ended",
        };
        self.close_calls(cause);
        let refused = self
            .proposals()
            .map(|(id, _)| (id.clone(), format!("Not transferred: {cause}.")))
            .collect();
        self.record(Record::Joined { refused });
    }

    fn close_calls(&mut self, cause: &str) {
        for id in self.conversation.unfinished_calls() {
            self.close_call(id, cause);
        }
    }

    fn close_call(&mut self, id: CallId, cause: &str) {
        let text = if self
            .conversation
            .turn
            .calls
            .get(&id)
            .is_some_and(|open| open.started)
        {
            format!("The call was interrupted because {cause}, and {OUTCOME_UNKNOWN}.")
        } else if self.awaits_decision(&id) {
            format!("Not run: {cause} before anyone approved the call.")
        } else {
            format!("The call was interrupted because {cause}, and has no result.")
        };
        self.abort(&id);
        self.record(Record::CallFinished {
            call: id,
            result: CallResult::error(text),
        });
        self.out.commit = true;
    }
}

fn declined(reason: Option<&str>) -> String {
    let reason = reason
        .map(|reason| format!(" Their reason: {reason}"))
        .unwrap_or_default();
    format!("Not run: a person declined this call. Do not try it again.{reason}")
}
