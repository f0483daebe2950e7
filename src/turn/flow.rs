//! The machine's side of a workflow.
//!
//! After a restart or a wait the code runs again from its start. Its finished asks, calls, waits
//! and steps are answered from the records, one at a time and in the order in which they finished,
//! so a race has the same winner as before. New work starts only when no such answer is due, so a
//! race's loser does not start again.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use indexmap::IndexMap;

use super::calls::Attempt;
use super::conversation::Turn;
use super::io::{CallCommand, Effect, FlowCall, FlowInput, Job, JobKind};
use super::machine::Machine;
use super::record::{CallResult, Ending, Record};
use super::rules::{Callee, Driver, Rules};
use super::script::DIVERGED;
use crate::id::{CallId, InvocationId, WaitId};
use crate::writing::is_blank;
use crate::{Block, Message, Role, State, Usage};

/// What the machine knows of a workflow's code. None of it is recorded.
#[derive(Debug, Default)]
pub(super) struct Workflow {
    /// Whether an earlier actor has left results or waits, which may decide a race.
    is_replay: bool,
    /// The recorded results that the code waits for, by the order in which they were recorded.
    recorded: BTreeMap<usize, CallId>,
    /// The new work that the code has asked for during a replay, which has not started.
    held: IndexMap<CallId, NewWork>,
    /// The calls and waits that the code waits for, each with the state that it was made in.
    pub(super) calls: IndexMap<CallId, (FlowCall, State)>,
    /// The asks, calls and waits that an earlier actor left waiting, until the code asks for them.
    left_waiting: HashSet<CallId>,
    /// The recorded calls that a script has yet to ask for again. A workflow's code may have been
    /// changed on purpose, so it has none.
    expected: HashSet<CallId>,
    answers_given: u64,
    /// The code's report that it can go no further, unless it has been heard from since.
    blocked: Option<Blocked>,
}

/// What a request of the code leads to if it has no recorded result.
#[derive(Debug)]
enum NewWork {
    Ask(Arc<JobKind>, State),
    Call(FlowCall, State),
    /// The code does the work itself.
    Step,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Blocked {
    /// How many answers the code has had.
    pub(crate) answers: u64,
    /// Whether a step of its own is running.
    pub(crate) is_working: bool,
}

impl Workflow {
    pub(super) fn new(driver: Driver, turn: &Turn, left_waiting: HashSet<CallId>) -> Self {
        let recorded = turn.steps.keys().chain(turn.open_steps.keys());
        let expected = recorded.filter(|_| driver == Driver::Script);
        Self {
            is_replay: !turn.steps.is_empty() || !left_waiting.is_empty(),
            left_waiting,
            expected: expected.cloned().collect(),
            ..Self::default()
        }
    }

    /// The code's report, if it has acted on every answer.
    fn settled(&self) -> Option<Blocked> {
        self.blocked
            .filter(|blocked| blocked.answers == self.answers_given)
    }
}

impl Machine {
    pub(super) fn flow(&mut self, rules: &dyn Rules, input: FlowInput) {
        self.workflow.blocked = None;
        match &input {
            FlowInput::Ask {
                id,
                is_keyed: false,
                ..
            } => self.failed_asks.on_ask(id),
            FlowInput::Call {
                id,
                call: FlowCall::Tool { tool, .. },
                ..
            } if rules.callee(tool) == Callee::Subagent => self.failed_asks.on_ask(id),
            FlowInput::Ask { .. }
            | FlowInput::Call { .. }
            | FlowInput::Recall { .. }
            | FlowInput::Record(..) => self.failed_asks.act_on_all(),
            FlowInput::ReceivedOutage(..)
            | FlowInput::SetCleanup(_)
            | FlowInput::Drop(_)
            | FlowInput::Blocked(_)
            | FlowInput::Returned { .. } => {}
        }
        match input {
            FlowInput::Ask {
                id,
                agent,
                task,
                state,
                ..
            } => {
                let kind = JobKind::Ask { agent, task };
                self.request(rules, id, None, NewWork::Ask(kind.into(), state));
            }
            FlowInput::Call { id, call, state } => {
                self.request(rules, id, None, NewWork::Call(call, state));
            }
            FlowInput::Recall { id, former_id } => {
                self.request(rules, id, former_id, NewWork::Step)
            }
            FlowInput::Record(id, result) => self.finish_step(rules, &id, result),
            FlowInput::ReceivedOutage(id, error) => self.failed_asks.on_received(id, error),
            FlowInput::SetCleanup(value) => self.record(Record::CleanupSet { value }),
            FlowInput::Drop(id) => self.drop_step(id),
            FlowInput::Blocked(blocked) => self.workflow.blocked = Some(blocked),
            FlowInput::Returned {
                result,
                may_transfer,
            } => {
                // Work that the code has spawned and left running ends with it.
                for id in self.work.ids() {
                    self.drop_step(id);
                }
                // The placeholders in a script's error must still stand for their values.
                if result.is_error && rules.settings().driver == Driver::Script {
                    self.update(result.updates.clone());
                }
                if result.transfer.is_some() && !may_transfer {
                    self.fail(rules, "a subagent cannot hand the conversation off".into());
                } else if !result.is_error && !self.workflow.expected.is_empty() {
                    self.fail(rules, DIVERGED.into());
                } else if let Err(fault) = self.finish_workflow(rules, result) {
                    self.fail_workflow(rules, fault);
                }
            }
        }
    }

    /// Answers a request of the code from the records, or else does its `work`, each in its turn.
    fn request(&mut self, rules: &dyn Rules, id: CallId, former_id: Option<CallId>, work: NewWork) {
        self.workflow.expected.remove(&id);
        let steps = &self.conversation.turn.steps;
        let former = former_id.and_then(|id| steps.get_index_of(&id));
        if let Some(order) = former.or(steps.get_index_of(&id)) {
            self.workflow.recorded.insert(order, id);
        } else if self.workflow.is_replay {
            self.workflow.held.insert(id, work);
        } else {
            self.begin_work(rules, id, work);
        }
    }

    fn begin_work(&mut self, rules: &dyn Rules, id: CallId, work: NewWork) {
        match work {
            NewWork::Ask(kind, state) => {
                self.workflow.left_waiting.remove(&id);
                if let Some(CallCommand::Cancel) = self.commands.remove(id.as_str()) {
                    return self.cancel_call(rules, &id);
                }
                self.retry_if_forgotten(&id, &kind);
                self.work.enqueue(Job {
                    id,
                    kind,
                    state,
                    attempt: self.attempt,
                    resumption: None,
                    scope: None,
                });
            }
            NewWork::Call(call, state) => {
                self.workflow.left_waiting.remove(&id);
                let is_new = self.conversation.progress(&id).is_none()
                    || self.conversation.turn.forgotten.contains(&id);
                if let FlowCall::Tool { tool, arguments } = &call
                    && is_new
                {
                    self.record(Record::StepCalled {
                        step: id.clone(),
                        tool: tool.clone(),
                        arguments: arguments.clone(),
                    });
                }
                self.workflow.calls.insert(id.clone(), (call, state));
                self.dispatch(rules, &id, self.attempt);
            }
            NewWork::Step => self.answer_code(id, None),
        }
    }

    /// Gives the code what is next, each time that it has acted on all that it was given.
    pub(super) fn advance_workflow(&mut self, rules: &dyn Rules) {
        while let Some(blocked) = self.workflow.settled() {
            if let Some((order, id)) = self.workflow.recorded.pop_first() {
                let step = self.conversation.turn.steps.get_index(order);
                let result = step.map(|(_, result)| result.clone());
                if let Some(result) = &result {
                    self.failed_asks.on_result(&id, result);
                }
                self.answer_code(id, result);
            } else if !self.workflow.expected.is_empty() {
                return self.fail(rules, DIVERGED.into());
            } else if !self.workflow.held.is_empty() {
                for (id, work) in std::mem::take(&mut self.workflow.held) {
                    self.begin_work(rules, id, work);
                }
            } else if let Some(call) = self.first_resolved_call() {
                self.apply_resolution(&call);
                if !self.work.has(&call) {
                    self.dispatch(rules, &call, Attempt::First);
                }
            } else {
                self.launch_jobs(rules);
                if !blocked.is_working && self.workflow_only_waits() {
                    self.pause_workflow();
                }
                return;
            }
        }
        if !self.workflow.is_replay {
            self.launch_jobs(rules);
        }
    }

    /// The call whose wait was resolved first. The others' resolutions stay unapplied until the code
    /// has acted on this one, so that a race's loser takes no signal.
    fn first_resolved_call(&self) -> Option<CallId> {
        let resolved = self.commands.iter().filter_map(|(target, command)| {
            let CallCommand::Resolve(resolution) = command else {
                return None;
            };
            let wait = WaitId::new(target.clone());
            let call = wait.call();
            let is_awaited = self.workflow.calls.contains_key(&call) && self.is_pending(&wait);
            is_awaited.then_some((resolution.at, call))
        });
        resolved.min().map(|(_, call)| call)
    }

    fn workflow_only_waits(&self) -> bool {
        let waits = self.work.paused() > 0 || !self.workflow.calls.is_empty();
        waits && self.work.all_paused() && self.workflow.settled().is_some()
    }

    /// Withdraws the waits that the code has not come back to, as after a change to it, and pauses.
    fn pause_workflow(&mut self) {
        let abandoned = std::mem::take(&mut self.workflow.left_waiting);
        self.drop_steps(abandoned);
        self.pause();
    }

    /// This agent's own asks, calls and waits that have any of `waits` at or below them.
    pub(super) fn steps_above(&self, waits: &HashSet<WaitId>) -> HashSet<CallId> {
        let Some(source) = &self.source else {
            return HashSet::new();
        };
        let step_above = |wait: &WaitId| {
            std::iter::successors(Some(wait.clone().into()), InvocationId::parent)
                .find(|above| InvocationId::is_call_of(above.as_str(), &source.invocation))
                .map(|above| above.as_call())
        };
        waits
            .iter()
            .filter_map(step_above)
            .filter(CallId::is_step)
            .collect()
    }

    pub(super) fn drop_steps(&mut self, steps: HashSet<CallId>) {
        for step in BTreeSet::from_iter(steps) {
            self.record(Record::StepDropped { step });
        }
    }

    fn drop_step(&mut self, id: CallId) {
        self.workflow.held.shift_remove(&id);
        let was_called = self.workflow.calls.swap_remove(&id).is_some();
        let was_left = self.workflow.left_waiting.remove(&id);
        if was_called || was_left || self.work.has(&id) {
            self.abort(&id);
            self.record(Record::StepDropped { step: id });
        }
    }

    fn answer_code(&mut self, id: CallId, result: Option<CallResult>) {
        self.workflow.answers_given += 1;
        self.out.effects.push(Effect::Answer(id, result));
    }

    /// After an outage the failure counts as the model's, so that the workflow can be resumed.
    fn fail_workflow(&mut self, rules: &dyn Rules, mut fault: String) {
        let Some(outage) = self.failed_asks.first().cloned() else {
            return self.fail(rules, fault);
        };
        // A subagent's caller knows whose failure it is.
        if self.conversation.is_run() {
            fault = format!("`{}` failed: {fault}", rules.settings().name);
        }
        self.end(Ending::Failed(outage.map_message(|_| fault).into()));
    }

    pub(super) fn finish_step(&mut self, rules: &dyn Rules, id: &CallId, mut result: CallResult) {
        let is_script = rules.settings().driver == Driver::Script;
        if is_script {
            result.leave_out_attachments();
        }
        if self.workflow.calls.swap_remove(id).is_some()
            && (result.transfer.is_some() || !result.attachments.is_empty())
        {
            let fault = "the tool ran, but a workflow can take neither a transfer nor an \
                         attachment from it";
            result = CallResult::error(fault);
        }
        result.at = is_script.then_some(self.now);
        self.failed_asks.on_result(id, &result);
        self.record(Record::StepFinished {
            step: id.clone(),
            result: result.clone(),
        });
        self.answer_code(id.clone(), Some(result));
    }

    /// Ends the turn or hands off, as the workflow's `result` says. An error records nothing.
    fn finish_workflow(&mut self, rules: &dyn Rules, result: CallResult) -> Result<(), String> {
        if result.transfer.is_some() && !result.attachments.is_empty() {
            return Err("a workflow cannot hand off with an attachment".into());
        }
        if result.is_error {
            return Err(result.text);
        }
        let Some(transfer) = result.transfer else {
            if is_blank(&result.text) {
                return Err("it gave no answer".into());
            }
            let mut content = vec![Block::Text(result.text)];
            self.check_answer(rules, &mut content)
                .map_err(|fault| format!("its answer is not of the type asked for: {fault}"))?;
            content.extend(result.attachments.into_iter().map(Block::Attachment));
            self.update(result.updates);
            self.record_workflow_reply(rules, content);
            self.end(Ending::Answered);
            return Ok(());
        };

        let is_owner = self.conversation.is_run();
        if is_owner {
            rules.may_hand_over(&transfer.to)?;
        }
        self.update(result.updates);
        if !result.text.is_empty() {
            self.record_workflow_reply(rules, vec![Block::Text(result.text)]);
        }
        if !is_owner {
            self.end(Ending::TransferRequested(transfer));
        } else if let Some(reason) = self.handoff_limit(rules) {
            self.end(reason.into());
        } else {
            self.transfer(rules, *transfer);
        }
        Ok(())
    }

    fn record_workflow_reply(&mut self, rules: &dyn Rules, content: Vec<Block>) {
        let author = rules.settings().name.clone();
        self.record(Record::Replied {
            message: Message::new(Role::Assistant, Some(author), content),
            usage: Usage::default(),
            prompt: None,
        });
    }
}
