//! The loop itself: open the turn, call the model, wait for its calls, join their results, repeat.

use std::collections::HashSet;
use std::sync::Arc;

use ahash::HashMap;
use indexmap::IndexMap;

use super::calls::Attempt;
use super::conversation::Conversation;
use super::details::{Details, Shown};
use super::failed_asks::FailedAsks;
use super::flow::Workflow;
use super::inbox::InboxMessage;
use super::io::{CallCommand, Effect, Exit, Input, JobKind, ModelReply, Opening, Recorded, Step};
use super::record::{CallResult, Ending, Record};
use super::rules::{Driver, Rules};
use super::selection::Selection;
use super::work::Work;
use crate::id::{CallId, InboxId, InvocationId, WaitId};
use crate::state::Updates;
use crate::{Block, Message, Role, Source, StopReason};

/// One agent at work on one conversation.
#[derive(Debug)]
pub(crate) struct Machine {
    pub(super) conversation: Conversation,
    /// The agent's place in the run. `None` if the machine only closes a turn.
    pub(super) source: Option<Arc<Source>>,
    pub(super) work: Work,
    /// Commands for calls that the machine has not dispatched yet.
    pub(super) commands: HashMap<InvocationId, CallCommand>,
    /// Calls whose pending waits must be opened again.
    pub(super) withdrawn: HashSet<CallId>,
    /// Subagents that are known to wait still, and are not started again to find that out.
    pub(super) waiting: HashSet<InvocationId>,
    /// Inbox messages that the agent reads before its next model call.
    pub(super) unread: IndexMap<InboxId, InboxMessage>,
    pub(super) attempt: Attempt,
    pub(super) workflow: Workflow,
    pub(super) failed_asks: FailedAsks,
    /// The time of the current input, in milliseconds since the Unix epoch.
    pub(super) now: u64,
    /// What the current input has led to so far.
    pub(super) out: Step,
    phase: Phase,
}

/// The states in the table of the [module's header](super).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Phase {
    New,
    Acting,
    CallingModel,
    Exited,
}

impl Machine {
    pub(crate) fn new(conversation: Conversation, source: Option<Arc<Source>>) -> Self {
        Self {
            conversation,
            source,
            work: Work::default(),
            commands: HashMap::default(),
            withdrawn: HashSet::new(),
            waiting: HashSet::new(),
            unread: IndexMap::new(),
            attempt: Attempt::First,
            workflow: Workflow::default(),
            now: 0,
            failed_asks: FailedAsks::default(),
            out: Step::default(),
            phase: Phase::New,
        }
    }

    /// Takes one input, at the time `now`.
    pub(crate) fn step(&mut self, rules: &dyn Rules, now: u64, input: Input) -> Step {
        self.now = now;
        match (self.phase, input) {
            (
                Phase::New,
                Input::Start {
                    opening,
                    attempt,
                    commands,
                    open_waits,
                    waiting,
                },
            ) => {
                self.phase = Phase::Acting;
                self.attempt = attempt;
                self.commands.extend(commands);
                self.waiting = waiting;
                self.start(rules, opening, open_waits);
            }
            (Phase::New | Phase::Exited, _) => {}
            (Phase::Acting | Phase::CallingModel, input) => self.handle(rules, input),
        }
        self.advance(rules);
        std::mem::take(&mut self.out)
    }

    /// Takes an input while the turn is under way.
    fn handle(&mut self, rules: &dyn Rules, input: Input) {
        match input {
            Input::Replied(reply) if self.expects(&reply) => self.take_reply(rules, reply),
            Input::Viewed { messages, upto } if self.is_calling_model() => {
                let messages = self.conversation.working_context().originals(messages);
                let view = Selection::These(messages).into_parts(self.conversation.transcript());
                self.record(Record::Viewed { view, upto });
            }
            Input::Noted(record) if self.is_calling_model() => self.record(*record),
            Input::Consulted(expense) => {
                self.record(Record::Consulted(expense));
            }
            Input::JobHalted { id, result, ending } if self.work.is_running(&id) => {
                self.finish_job(rules, &id, result);
                self.halt(rules, ending);
            }
            Input::JobEnded { id, result } if self.work.is_running(&id) => {
                self.finish_job(rules, &id, result);
            }
            Input::Defer(id, request) if self.work.is_running(&id) => {
                self.defer(rules, id, *request)
            }
            Input::JobSuspended {
                id,
                question,
                updates,
            } if self.work.is_running(&id) => {
                self.suspend(rules, &id, question.map(|question| *question), updates);
            }
            Input::JobPaused(id) => self.work.pause(&id),
            Input::Command(target, command) => self.take_command(rules, target, command),
            Input::Flow(input) => self.flow(rules, input),
            Input::Halt(ending) => self.halt(rules, ending),
            // A second start, or late news of work that was aborted.
            Input::Start { .. }
            | Input::Replied(_)
            | Input::Noted(_)
            | Input::Viewed { .. }
            | Input::Defer(..)
            | Input::JobSuspended { .. }
            | Input::JobHalted { .. }
            | Input::JobEnded { .. } => {}
        }
    }

    /// Ends a turn in a conversation that no agent holds, opening it first if it has not begun.
    /// `finished` has the results that only the subagents' own records hold.
    pub(crate) fn close(
        conversation: Conversation,
        rules: &dyn Rules,
        opening: Option<Opening>,
        finished: Vec<(CallId, CallResult)>,
        ending: Ending,
    ) -> (Conversation, Step) {
        let mut machine = Self::new(conversation, None);
        if let Some(opening) = opening
            && !machine.has_opened(&opening)
        {
            machine.open(&rules.settings().name, opening);
        }
        for (call, result) in finished {
            machine.finish_call(rules, &call, result);
        }
        machine.end(ending);
        (machine.conversation, machine.out)
    }

    pub(crate) fn conversation(&self) -> &Conversation {
        &self.conversation
    }

    pub(crate) fn into_conversation(self) -> Conversation {
        self.conversation
    }

    /// Whether an effect that waited for a commit is still wanted.
    pub(crate) fn wants(&self, effect: &Effect) -> bool {
        match effect {
            Effect::Run(job) => self.work.is_running(&job.id),
            Effect::Manage { call, .. } | Effect::Lookup(call, _) | Effect::Deferred(call, _) => {
                self.work.is_running(call)
            }
            Effect::CallModel | Effect::PassOn(_) | Effect::RunWorkflow | Effect::Answer(..) => {
                !self.has_exited()
            }
            Effect::Reopen(..)
            | Effect::Abort(_)
            | Effect::Forward { .. }
            | Effect::Start(_)
            | Effect::Exit(_) => true,
        }
    }

    pub(crate) fn is_calling_model(&self) -> bool {
        self.phase == Phase::CallingModel
    }

    pub(crate) fn has_exited(&self) -> bool {
        self.phase == Phase::Exited
    }

    fn has_opened(&self, opening: &Opening) -> bool {
        self.conversation.turn_id() == Some(&opening.id)
    }

    /// Once a limit has asked for a last answer, a reply to the call before it is stale.
    fn expects(&self, reply: &ModelReply) -> bool {
        self.is_calling_model() && reply.is_last == self.conversation.winding_up().is_some()
    }

    fn start(&mut self, rules: &dyn Rules, opening: Option<Opening>, open_waits: Vec<WaitId>) {
        let name = &rules.settings().name;
        let opening = opening.filter(|opening| !self.has_opened(opening));
        if opening.is_none() && !self.conversation.is_open() {
            return self.exit(Exit::Ended);
        }
        if self.conversation.owner().is_some_and(|owner| owner != name) {
            self.record(Record::Reassigned { to: name.clone() });
        }

        let opens_run = opening
            .as_ref()
            .is_some_and(|opening| opening.params.is_some());
        if let Some(mut opening) = opening {
            // Messages that came between two runs go first, so that the user's prompt is the last.
            if opens_run {
                opening.expenses.extend(self.deliver_messages());
            }
            self.open(name, opening);
        }
        // A first start and a reopening have their own records, which the actor or its supervisor adds.
        if self.attempt == Attempt::Resumed && !opens_run && !self.conversation.was_reopened {
            self.record(Record::Resumed);
        }
        let open_waits = HashSet::<WaitId>::from_iter(open_waits);
        let pending = self.conversation.pending_waits();
        let withdrawn = pending.filter(|wait| !open_waits.contains(&wait.id));
        self.withdrawn = withdrawn.map(|wait| wait.id.call()).collect();
        match rules.settings().driver {
            Driver::Model => {
                // Steps wait only if a workflow owned this turn before the team changed.
                self.drop_steps(self.steps_above(&open_waits));
                self.retry_if_reopened(rules);
                self.dispatch_all(rules, self.attempt);
            }
            driver @ (Driver::Workflow | Driver::Script) => {
                // Calls are open only if a model owned this turn before the team changed.
                self.abandon_calls(&Ending::Superseded);
                let left_waiting = self.steps_above(&open_waits);
                self.workflow = Workflow::new(driver, &self.conversation.turn, left_waiting);
                self.out.effects.push(Effect::RunWorkflow);
            }
        }
    }

    fn open(&mut self, agent: &Arc<str>, opening: Opening) {
        for message in opening.earlier {
            self.record(Record::Imported { message });
        }

        self.record(Record::Opened {
            id: opening.id,
            agent: agent.clone(),
            message: opening.message,
            params: opening.params,
            output: opening.output,
        });
        self.update(opening.updates);
        for expense in opening.expenses {
            self.record(Record::Consulted(expense));
        }
    }

    fn take_reply(&mut self, rules: &dyn Rules, reply: ModelReply) {
        if reply.is_discarded {
            self.phase = Phase::Acting;
            return self.discard_and_retry(rules, reply);
        }
        let name = &rules.settings().name;
        let reached_limit = self.conversation.winding_up().cloned();
        self.update(reply.updates);

        let mut content = reply.content;
        content.retain(|block| match block {
            Block::Result(_) => false,
            Block::Call(_) => reached_limit.is_none(),
            _ => true,
        });
        let has_calls = self.assign_call_ids(&mut content) > 0;
        let is_answer = !has_calls && reached_limit.is_none() && !reply.truncated;
        let mut checked = if is_answer {
            self.check_answer(rules, &mut content)
        } else {
            Ok(None)
        };
        // Readers have been streamed the words around a typed answer too.
        let uncut = checked.as_mut().ok().and_then(Option::take);
        let uncut = uncut.map(|text| Shown {
            text,
            unscreened: None,
        });
        let replied = Record::Replied {
            message: Message::new(Role::Assistant, Some(name.clone()), content),
            usage: reply.usage,
            prompt: reply.prompt,
        };
        self.record_with(replied, reply.shown.or(uncut).map(Details::Shown));
        self.phase = Phase::Acting;

        if let Some(reason) = reached_limit {
            self.end(reason.into());
        } else if has_calls {
            self.dispatch_all(rules, Attempt::First);
        } else if self.has_urgent_message() {
            // The turn goes on: `advance` reads the message and calls the model again.
        } else if reply.truncated {
            let agent = name.to_string();
            self.end(StopReason::OutputTokens { agent }.into());
        } else if let Err(fault) = checked {
            self.correct(rules, &fault);
        } else if self.conversation.turn.blank_replies > 0 {
            self.ask_again(rules);
        } else {
            self.end(Ending::Answered);
        }
    }

    /// Gives each call in `content` the turn's next id. Returns how many calls there are.
    fn assign_call_ids(&self, content: &mut [Block]) -> usize {
        let turn = &self.conversation.turn;
        let mut count = 0;
        for block in content {
            if let Block::Call(call) = block {
                count += 1;
                call.id = turn.id.call(turn.calls_made + count).to_string();
            }
        }
        count
    }

    /// Ends the turn. At a limit of the run, an owner that is set up for it gives a last answer
    /// first.
    fn halt(&mut self, rules: &dyn Rules, ending: Ending) {
        let settings = rules.settings();
        let gives_last_answer =
            settings.last_answer && settings.driver == Driver::Model && self.conversation.is_run();
        match (ending, self.conversation.winding_up().cloned()) {
            // A last answer that fails leaves the run stopped at its limit.
            (Ending::Failed(_) | Ending::Stopped { text: None, .. }, Some(reason)) => {
                self.end(reason.into());
            }
            (Ending::Stopped { reason, .. }, None)
                if gives_last_answer && is_run_limit(&reason) =>
            {
                self.abandon_calls(&reason.clone().into());
                self.wind_up(reason);
            }
            (ending, _) => self.end(ending),
        }
    }

    /// Makes the next reply the turn's last.
    fn wind_up(&mut self, reason: StopReason) {
        self.record(Record::WindingUp { reason });
        self.phase = Phase::Acting;
    }

    /// Runs after every input: starts queued jobs, then calls the model or pauses if that is due.
    fn advance(&mut self, rules: &dyn Rules) {
        if self.phase != Phase::Acting {
            return;
        }
        if rules.settings().driver != Driver::Model {
            return self.advance_workflow(rules);
        }
        self.launch_jobs(rules);
        if self.conversation.turn.unfinished == 0 {
            self.join(rules);
            if !self.has_exited() {
                self.call_model(rules);
            }
        } else if self.work.all_paused() {
            self.pause();
        }
    }

    pub(super) fn launch_jobs(&mut self, rules: &dyn Rules) {
        while let Some(job) = self.work.launch(rules.settings().concurrency) {
            match &*job.kind {
                JobKind::Start { tool, task, .. } => self.start_task(rules, &job.id, tool, task),
                JobKind::Manage { task, command } => {
                    self.manage_task(rules, &job.id, task, command)
                }
                JobKind::Lookup(lookup) => {
                    let lookup = Effect::Lookup(job.id.clone(), lookup.clone());
                    self.out.effects.push(lookup);
                }
                JobKind::Tool { .. } => {
                    self.record(Record::CallStarted {
                        call: job.id.clone(),
                    });
                    self.out.effects.push(Effect::Run(job));
                }
                JobKind::Received { .. } => self.out.effects.push(Effect::Run(job)),
                JobKind::Wait { .. } => unreachable!("a wait is opened, and never queued"),
                _ if self.waiting.remove(job.id.as_str()) => self.work.pause(&job.id),
                JobKind::Delegate { .. } | JobKind::Ask { .. } => {
                    self.out.effects.push(Effect::Run(job))
                }
            }
        }
    }

    fn call_model(&mut self, rules: &dyn Rules) {
        if let Some(answer) = self.answer_to_pass_on(rules) {
            self.phase = Phase::CallingModel;
            self.out.effects.push(Effect::PassOn(answer));
            return;
        }
        let settings = rules.settings();
        let limit = settings.model_calls;
        let calls_left = limit.saturating_sub(self.conversation.model_calls_of(&settings.name));
        let reason = || StopReason::AgentModelCalls {
            agent: settings.name.to_string(),
            limit,
        };
        if calls_left == 0 {
            return self.end(reason().into());
        }
        let is_last_of_several = calls_left == 1 && limit > 1;
        if is_last_of_several && settings.last_answer && self.conversation.winding_up().is_none() {
            self.wind_up(reason());
        }
        self.read_messages();
        self.phase = Phase::CallingModel;
        self.out.effects.push(Effect::CallModel);
    }

    pub(super) fn pause(&mut self) {
        self.record(Record::Paused);
        self.exit(Exit::Paused);
    }

    pub(super) fn fail(&mut self, rules: &dyn Rules, message: String) {
        let agent = rules.settings().name.to_string();
        self.end(Ending::Failed(crate::Error::Agent { agent, message }));
    }

    pub(super) fn end(&mut self, ending: Ending) {
        if self.conversation.is_open() {
            self.abandon_calls(&ending);
            self.forget_failed_asks(&ending);
            self.record(Record::Ended {
                id: self.conversation.turn.id.clone(),
                ending,
            });
        }
        self.exit(Exit::Ended);
    }

    pub(super) fn exit(&mut self, exit: Exit) {
        for id in self.work.ids() {
            self.abort(&id);
        }
        self.phase = Phase::Exited;
        self.out.effects.push(Effect::Exit(exit));
    }

    pub(super) fn abort(&mut self, id: &CallId) {
        if self.work.is_running(id) {
            self.out.effects.push(Effect::Abort(id.clone()));
        }
        self.work.remove(id);
    }

    pub(super) fn update(&mut self, updates: Updates) {
        if !updates.is_empty() {
            self.record(Record::Updated { updates });
        }
    }

    /// Folds `record` in and adds it to the step. The conversation changes in no other way.
    pub(super) fn record(&mut self, record: Record) {
        let details = self.conversation.details(&record);
        self.record_with(record, details);
    }

    fn record_with(&mut self, record: Record, details: Option<Details>) {
        // No input can cause this, only a bug. Crashing the actor keeps the record out of the
        // journal.
        if let Err(fault) = self.conversation.apply(&record) {
            panic!("the machine made a record that does not fit: {fault}");
        }
        self.out.records.push(Recorded { record, details });
    }
}

/// Whether `reason` is a limit on the whole run, as opposed to one agent's or a guardrail.
fn is_run_limit(reason: &StopReason) -> bool {
    use StopReason::{Cost, ModelCalls, Time, Tokens};
    matches!(
        reason,
        ModelCalls { .. } | Tokens { .. } | Cost { .. } | Time { .. }
    )
}
