//! Takes each call of a model or a workflow to exactly one result.

use std::sync::Arc;

use super::io::{CallCommand, Effect, FlowCall, Job, JobKind, Resumption, WaitRequest};
use super::join::handoff_note;
use super::machine::Machine;
use super::progress::{CallWait, Progress, ToolState};
use super::record::{CallResult, Ending, Record};
use super::rules::{Driver, Gate, Route, Rules};
use super::wait::{Subject, Verdict};
use super::waits::{result_for_code, result_for_model};
use crate::State;
use crate::id::{CallId, InvocationId, WaitId};

pub(crate) const OUTCOME_UNKNOWN: &str =
    "its outcome is unknown: it may or may not have taken effect";

/// Whether an earlier actor may have worked on a call, so that its subagent may have records.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Attempt {
    First,
    Resumed,
}

/// What an open call needs next.
enum Admission {
    Finish(CallResult),
    OpenWait(WaitRequest),
    KeepWaiting,
    Run(JobKind),
    /// The client that was to make the call has gone, so nobody would read an answer.
    CancelTurn,
}

impl Machine {
    pub(super) fn dispatch_all(&mut self, rules: &dyn Rules, attempt: Attempt) {
        if !self.is_retrying() {
            self.refuse_repeats(rules);
        }
        for id in self.conversation.unfinished_calls() {
            self.dispatch(rules, &id, attempt);
        }
        self.fail_fast(rules);
    }

    /// Applies the command that waits for a call, if any. Then finishes the call, makes it wait, or
    /// queues it.
    pub(super) fn dispatch(&mut self, rules: &dyn Rules, id: &CallId, attempt: Attempt) {
        if let Some(CallCommand::Cancel) = self.commands.get(id.as_str()) {
            self.commands.remove(id.as_str());
            return self.cancel_call(rules, id);
        }
        // A workflow's resolutions are applied in their own order, unless a crash would lose one.
        let progress = self.conversation.progress(id);
        let was_interrupted = progress.is_some_and(|it| it.tool == ToolState::Running);
        if rules.settings().driver == Driver::Model || was_interrupted {
            self.apply_resolution(id);
        }
        let state = self.state_of(id);
        match self.admission(rules, id, &state) {
            Some(Admission::Finish(result)) => self.finish(rules, id, result),
            Some(Admission::OpenWait(request)) => {
                if let Err(refusal) = self.open_wait(rules, id, request, state.vault()) {
                    self.finish(rules, id, CallResult::error(refusal));
                }
            }
            Some(Admission::KeepWaiting) => self.renew_wait(id),
            Some(Admission::CancelTurn) => self.end(Ending::Cancelled),
            Some(Admission::Run(job)) => {
                let kind = Arc::new(job);
                let is_retried = self.retry_if_forgotten(id, &kind);
                self.work.enqueue(Job {
                    id: id.clone(),
                    kind,
                    state,
                    attempt: if is_retried {
                        Attempt::Resumed
                    } else {
                        attempt
                    },
                    resumption: self.conversation.progress(id).and_then(resumption),
                    scope: self.script_scope(rules, id),
                });
            }
            None => {}
        }
    }

    /// The thread's state as the call with this id sees it.
    pub(super) fn state_of(&self, id: &CallId) -> State {
        let mut state = match self.workflow.calls.get(id) {
            Some((_, state)) => state.clone(),
            None => self.conversation.state().clone(),
        };
        if let Some(progress) = self.conversation.progress(id) {
            state.apply(&progress.changes());
        }
        state
    }

    /// The job that an open call stands for, if it is to run.
    pub(super) fn job_of(&self, rules: &dyn Rules, id: &CallId) -> Option<JobKind> {
        match self.route(rules, id, self.conversation.state())?.ok()? {
            Route::Run { job, .. } => Some(job),
            Route::Transfer(_) => None,
        }
    }

    /// What an open call of a tool means, or the refusal for its caller to read.
    fn route(
        &self,
        rules: &dyn Rules,
        id: &CallId,
        state: &State,
    ) -> Option<Result<Route, String>> {
        let turn = &self.conversation.turn;
        if let Some((FlowCall::Tool { arguments, .. }, _)) = self.workflow.calls.get(id) {
            let open = turn.open_steps.get(id)?;
            let (tool, ordinal) = open.tool.as_ref()?;
            let route = |arguments: &str| rules.route(tool, arguments, *ordinal, state);
            return Some(as_decided(&open.progress, &arguments.to_string(), route));
        }
        let (position, _, open) = turn.calls.get_full(id)?;
        let limit = rules.settings().calls_per_step;
        let tool = &open.call.tool;
        Some(if position >= limit {
            Err(format!("Not run: one step may make at most {limit} calls."))
        } else if self.conversation.withheld_tools().contains(tool) {
            Err(format!("Not run: `{tool}` is not on offer now."))
        } else if self.is_surplus_script(rules, position) {
            let limit = rules.settings().scripts_per_step;
            Err(format!(
                "Not run: the limit on scripts in one step is {limit}. Do the work in one."
            ))
        } else {
            let route = |arguments: &str| rules.route(tool, arguments, open.ordinal, state);
            as_decided(&open.progress, &open.call.arguments, route)
        })
    }

    /// `None` if there is no such open call.
    fn admission(&self, rules: &dyn Rules, id: &CallId, state: &State) -> Option<Admission> {
        let untouched = Progress::default();
        let progress = self.conversation.progress(id).unwrap_or(&untouched);
        let code_wait = match self.workflow.calls.get(id) {
            Some((FlowCall::Wait(request), _)) => Some(request),
            _ => None,
        };
        let last_wait = progress.waits.last();
        match last_wait.filter(|wait| !wait.opened.is_approval()) {
            Some(CallWait {
                opened,
                resolution: Some(resolution),
            }) if opened.memo.is_none() => {
                let subject = &opened.subject;
                let verdict = &resolution.verdict;
                return Some(match code_wait {
                    Some(_) => Admission::Finish(result_for_code(subject, verdict)),
                    None => self.take_result(rules, id, state, subject, verdict),
                });
            }
            Some(CallWait {
                resolution: None, ..
            }) if progress.tool != ToolState::Running => return Some(Admission::KeepWaiting),
            _ => {}
        }
        Some(match code_wait {
            Some(request) => Admission::OpenWait((**request).clone()),
            None => admit(progress, self.route(rules, id, state)?),
        })
    }

    /// What comes of the wait that a tool's call has ended with. Whatever another system has sent
    /// passes the hooks for tools, as the result of a function does.
    fn take_result(
        &self,
        rules: &dyn Rules,
        id: &CallId,
        state: &State,
        subject: &Subject,
        verdict: &Verdict,
    ) -> Admission {
        if let (Subject::Tool { client: true, .. }, Verdict::Due) = (subject, verdict) {
            return Admission::CancelTurn;
        }
        let result = result_for_model(subject, verdict);
        let is_from_outside = matches!(subject, Subject::Tool { .. } | Subject::Signal { .. })
            && matches!(verdict, Verdict::Answered { .. } | Verdict::Rejected { .. });
        if !is_from_outside || !rules.has_middleware() {
            return Admission::Finish(result);
        }
        let Some(Ok(Route::Run {
            job:
                JobKind::Tool { tool, arguments }
                | JobKind::Wait {
                    tool, arguments, ..
                },
            ..
        })) = self.route(rules, id, state)
        else {
            let fault = "The call's result has come, but is withheld: its tool has changed since.";
            return Admission::Finish(CallResult::error(fault));
        };
        let result = if result.is_error {
            Err(result.text)
        } else {
            Ok(result.text)
        };
        Admission::Run(JobKind::Received {
            tool,
            arguments,
            result,
        })
    }

    /// Applies a command to one of this agent's calls, or passes it down to the subagent above
    /// `target`.
    pub(super) fn take_command(
        &mut self,
        rules: &dyn Rules,
        target: InvocationId,
        command: CallCommand,
    ) {
        let call = target.as_call();
        let wait = WaitId::new(target.clone());
        let is_model = rules.settings().driver == Driver::Model;
        let is_waiting = if is_model {
            self.pending_wait(&call).is_some()
        } else {
            self.workflow.calls.contains_key(&call)
        };
        match command {
            CallCommand::Cancel if self.work.has(&call) || is_waiting => {
                self.cancel_call(rules, &call);
            }
            CallCommand::Resolve(_) if self.is_pending(&wait) => {
                self.commands.insert(target, command);
                let call = wait.call();
                // A tool that has deferred its call may still be running.
                if is_model && self.work.has(&call) {
                    self.apply_resolution(&call);
                } else if is_model {
                    self.dispatch(rules, &call, Attempt::First);
                }
            }
            command => {
                self.waiting.retain(|subagent| !target.is_within(subagent));
                if let Some(child) = self.work.forward(&target) {
                    self.out.effects.push(Effect::Forward {
                        child,
                        call: target.clone(),
                        command: command.clone(),
                    });
                }
                // A workflow that is being replayed may not have reached that ask yet.
                if !is_model {
                    self.commands.insert(target, command);
                }
            }
        }
        self.fail_fast(rules);
    }

    pub(super) fn cancel_call(&mut self, rules: &dyn Rules, id: &CallId) {
        match rules.settings().driver {
            Driver::Model => self.close_call(id.clone(), "a person cancelled it"),
            Driver::Workflow | Driver::Script => {
                self.abort(id);
                self.finish_step(rules, id, Ending::Cancelled.refusal());
            }
        }
    }

    /// Records the result of a running job.
    pub(super) fn finish_job(&mut self, rules: &dyn Rules, id: &CallId, result: CallResult) {
        self.work.remove(id);
        let failed = result.is_error;
        self.finish(rules, id, result);
        if failed {
            self.fail_fast(rules);
        }
    }

    /// Records the result of a model's or a workflow's call, with what it has changed on its way.
    fn finish(&mut self, rules: &dyn Rules, id: &CallId, mut result: CallResult) {
        if let Some(progress) = self.conversation.progress(id)
            && !progress.waits.is_empty()
        {
            let mut changes = progress.changes();
            if result.is_error {
                changes = changes.vault.into();
            }
            changes.extend(&result.updates);
            result.updates = changes;
        }
        match rules.settings().driver {
            Driver::Model => self.finish_call(rules, id, result),
            Driver::Workflow | Driver::Script => {
                if let Some((FlowCall::Tool { .. }, _)) = self.workflow.calls.get(id) {
                    result.cut(rules.settings().result_bytes);
                }
                self.finish_step(rules, id, result);
            }
        }
    }

    /// Records a call's result, with notes for the model on a transfer and on edited arguments.
    pub(super) fn finish_call(&mut self, rules: &dyn Rules, id: &CallId, mut result: CallResult) {
        result.cut(rules.settings().result_bytes);
        if let Some(transfer) = &result.transfer {
            let note = handoff_note(
                &rules.settings().name,
                &transfer.to,
                transfer.reason.as_deref(),
            );
            if !result.text.is_empty() {
                result.text.push('\n');
            }
            result.text.push_str(&note);
        }
        if let Some(arguments) = self
            .conversation
            .progress(id)
            .and_then(Progress::edited_arguments)
        {
            result.text.insert_str(0, &edit_note(arguments));
        }
        self.record(Record::CallFinished {
            call: id.clone(),
            result,
        });
    }

    /// Closes the step's other calls once one has failed, if the agent is set up for that.
    pub(super) fn fail_fast(&mut self, rules: &dyn Rules) {
        let calls = self.conversation.turn.calls.values();
        let mut results = calls.filter_map(|open| open.result.as_ref());
        let fails_fast = rules.settings().fail_fast && !self.is_retrying();
        if fails_fast && results.any(|result| result.is_error) {
            self.close_calls("another call of this step failed");
        }
    }

    /// Gives every open call a result and joins them, so that any message can come next.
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
            .requested_transfers()
            .map(|(id, _)| (id.clone(), format!("Not transferred: {cause}.")))
            .collect();
        self.record(Record::Joined { refused });
    }

    fn close_calls(&mut self, cause: &str) {
        for id in self.conversation.unfinished_calls() {
            self.close_call(id, cause);
        }
    }

    /// Aborts a call, and tells the model how far it had got.
    fn close_call(&mut self, id: CallId, cause: &str) {
        let mut result = CallResult::error(self.interruption(&id, cause));
        if let Some(scope) = self.work.script_scope(&id) {
            result.calls.clone_from(&scope.limits);
        }
        self.abort(&id);
        self.record(Record::CallFinished { call: id, result });
    }
}

/// What a call of a tool needs next, given how far it has got.
fn admit(progress: &Progress, route: Result<Route, String>) -> Admission {
    let may_run_again = matches!(
        route,
        Ok(Route::Run {
            idempotent: true,
            ..
        })
    );
    if progress.tool == ToolState::Running && !may_run_again {
        let text = format!("The call was interrupted, and {OUTCOME_UNKNOWN}.");
        return Admission::Finish(CallResult::error(text));
    }
    let (job, gate) = match route {
        Ok(Route::Run { job, gate, .. }) => (job, gate),
        Ok(Route::Transfer(transfer)) => {
            return Admission::Finish(CallResult {
                transfer: Some(transfer.into()),
                ..CallResult::default()
            });
        }
        Err(refusal) => return Admission::Finish(CallResult::error(refusal)),
    };
    if progress.pending().is_some_and(|wait| wait.is_approval()) {
        return Admission::KeepWaiting;
    }
    let gate = gate.filter(|_| progress.is_untouched());
    match (gate.and_then(|gate| approval(&job, gate)), job) {
        (Some(approval), _) => Admission::OpenWait(approval),
        (None, JobKind::Wait { request, .. }) => Admission::OpenWait(*request),
        (None, job) => Admission::Run(job),
    }
}

fn approval(job: &JobKind, gate: Gate) -> Option<WaitRequest> {
    let (JobKind::Tool { tool, arguments }
    | JobKind::Delegate {
        tool, arguments, ..
    }
    | JobKind::Start {
        tool, arguments, ..
    }
    | JobKind::Wait {
        tool, arguments, ..
    }) = job
    else {
        return None;
    };
    let subject = Subject::Approval {
        tool: tool.clone(),
        arguments: arguments.clone(),
        reserved: gate.reserved,
    };
    Some(WaitRequest::new(subject, gate.timeout))
}

/// Routes a call with the arguments that its approval has left it, unless that has refused it.
fn as_decided(
    progress: &Progress,
    arguments: &str,
    route: impl FnOnce(&str) -> Result<Route, String>,
) -> Result<Route, String> {
    match progress.approval() {
        Some(Verdict::Approved) | None => route(arguments),
        Some(Verdict::Edited { arguments }) => route(&arguments.to_string()),
        Some(Verdict::Rejected { reason }) => Err(declined(reason.as_deref())),
        Some(_) => Err("Not run: nobody approved this call before its deadline.".into()),
    }
}

/// What the tool is called again with, if it has asked a question that has ended.
fn resumption(progress: &Progress) -> Option<Arc<Resumption>> {
    let wait = progress.waits.last()?;
    let Subject::Question(question) = &wait.opened.subject else {
        return None;
    };
    Some(Arc::new(Resumption {
        question: question.clone(),
        memo: wait.opened.memo.clone()?.value,
        verdict: wait.resolution.as_ref()?.verdict.clone(),
    }))
}

/// What the result of an edited call begins with.
pub(crate) fn edit_note(arguments: &serde_json::Value) -> String {
    format!(
        "[A person changed the arguments to {arguments}. Do not repeat the call with your own \
         arguments.]\n"
    )
}

fn declined(reason: Option<&str>) -> String {
    let reason = reason
        .map(|reason| format!(" Their reason: {reason}"))
        .unwrap_or_default();
    format!("Not run: a person declined this call. Do not try it again.{reason}")
}
