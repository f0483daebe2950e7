//! The actor itself: messages go into the machine, and its steps go out through the outbox.

use std::sync::Arc;

use ahash::HashMap;
use futures::FutureExt;
use futures::future::BoxFuture;
use ractor::{Actor, ActorCell, ActorProcessingErr, ActorRef, SpawnErr, SupervisionEvent};
use tokio::sync::oneshot;
use tokio_util::task::task_tracker::TaskTrackerToken;
use tracing::Span;

use super::invocation::Invocation;
use super::outbox::{Outbox, Urgency};
use super::spec::{AgentSpec, Report};
use super::subagents::Subagents;
use super::workers::Workers;
use crate::State;
use crate::agent::Blob;
use crate::id::{CallId, WaitId};
use crate::journal::Commit;
use crate::middleware::Boundary;
use crate::runtime::protocol::{AgentMessage, ClaimMessage};
use crate::runtime::registry::{Activity, Registration, Role};
use crate::runtime::supervise::{ChildExit, Due, Link};
use crate::telemetry::spans;
use crate::turn::{
    Attempt, CallResult, Conversation, Effect, Ending, Exit, Expense, FlowInput, Input, JobKind,
    Machine, ModelReply, Opening, Record, Step, TaskInput,
};

/// Starts an actor for `spec`. The future is boxed, because agents spawn agents.
pub(in crate::runtime::actors) fn spawn(
    spec: &mut AgentSpec,
    link: Link,
) -> BoxFuture<'static, Result<ActorCell, SpawnErr>> {
    let invocation = spec.invocation.clone();
    spec.span = spans::agent(
        &invocation.parent_span,
        &invocation.source.agent,
        &invocation.run.info.thread,
        &invocation.source.invocation,
        invocation.provider(),
        link.restarts,
    );
    let first_message = spec.first_message();
    let actor = AgentActor {
        _running: invocation.run.runtime().spawner.token(),
    };
    let supervisor = link.supervisor.clone();
    let spawned = Actor::spawn_linked(
        None,
        actor,
        (invocation, link, spec.span.clone()),
        supervisor,
    );
    let spawned = spawned.map(|spawned| {
        let (actor, _) = spawned?;
        if let Some(message) = first_message {
            actor.cast(message).ok();
        }
        Ok(actor.get_cell())
    });
    spawned.boxed()
}

struct AgentActor {
    /// Keeps a shutdown waiting until the actor has ended.
    _running: TaskTrackerToken,
}

#[cfg_attr(feature = "async-trait", ractor::async_trait)]
impl Actor for AgentActor {
    type Msg = AgentMessage;
    /// Boxed, since ractor moves it from future to future.
    type State = Box<AgentState>;
    type Arguments = (Arc<Invocation>, Link, Span);

    async fn pre_start(
        &self,
        myself: ActorRef<AgentMessage>,
        (invocation, link, span): Self::Arguments,
    ) -> Result<Self::State, ActorProcessingErr> {
        let role = Role::Agent(
            invocation.run.info.thread.clone(),
            invocation.source.clone(),
        );
        Ok(Box::new(AgentState {
            registration: invocation.run.runtime().registry.register(
                myself.get_cell(),
                role,
                &link,
            ),
            machine: Machine::new(Conversation::default(), None),
            outbox: Outbox::new(invocation.journal().clone(), link.alive.clone()),
            subagents: Subagents::new(invocation.clone(), &myself, link.alive.clone()),
            workers: Workers::new(invocation.clone(), myself.clone(), link.alive, span),
            deferring: HashMap::default(),
            early_expenses: Vec::new(),
            stop: None,
            invocation,
            myself,
        }))
    }

    async fn handle(
        &self,
        _: ActorRef<AgentMessage>,
        message: AgentMessage,
        state: &mut Self::State,
    ) -> Result<(), ActorProcessingErr> {
        match message {
            AgentMessage::Take {
                conversation,
                opening,
                attempt,
            } => {
                state.take(*conversation, opening.map(|opening| *opening), attempt);
            }
            AgentMessage::Begin {
                task,
                state: thread_state,
                attempt,
            } => {
                state.begin(task, thread_state, attempt);
            }
            AgentMessage::Input(input) => state.step(*input),
            AgentMessage::Replied(reply, blobs) => {
                let reply = ModelReply {
                    usage: state.invocation.take_unrecorded(),
                    ..*reply
                };
                state.step_with(Input::Replied(reply), blobs, Urgency::Now);
            }
            AgentMessage::Noted(record, blobs) => {
                state.step_with(Input::Noted(record), blobs, Urgency::Now)
            }
            AgentMessage::Flow(input) => state.on_flow(input),
            AgentMessage::Defer(call, request, answer) => {
                state
                    .deferring
                    .entry(call.clone())
                    .or_default()
                    .push(answer);
                state.step(Input::Defer(call, request));
            }
            AgentMessage::Define(ask, agent) => state.subagents.define(ask, agent),
            AgentMessage::Consulted(expense) => state.on_consulted(expense),
            // Only wakes the actor, so that it performs the effects that waited for the commit.
            AgentMessage::Committed => {}
            // Boxed, or every actor would carry room for the spawning of another.
            AgentMessage::Tick => Box::pin(state.on_tick()).await?,
            AgentMessage::Refused(ending) => state.stop(Stop::Refused(ending)),
            AgentMessage::Panicked(cause) => return Err(state.screened(cause).into()),
        }
        Ok(state.perform_effects().await?)
    }

    async fn handle_supervisor_evt(
        &self,
        _: ActorRef<AgentMessage>,
        event: SupervisionEvent,
        state: &mut Self::State,
    ) -> Result<(), ActorProcessingErr> {
        let Some(exit) = ChildExit::<Box<AgentState>>::from_event(event) else {
            return Ok(());
        };
        let report = exit.state.and_then(AgentState::into_report);
        // The results of siblings that end together share a write, where that costs a sync.
        let has_syncs = !state.invocation.run.runtime().store.keeps_values();
        let urgency = if has_syncs && state.subagents.count() > 1 {
            Urgency::Soon
        } else {
            Urgency::Now
        };
        for input in state.subagents.on_exit(exit.actor, report, &exit.cause) {
            state.step_with(input, Vec::new(), urgency);
        }
        Ok(state.perform_effects().await?)
    }
}

pub(in crate::runtime::actors) struct AgentState {
    invocation: Arc<Invocation>,
    myself: ActorRef<AgentMessage>,
    machine: Machine,
    outbox: Outbox,
    subagents: Subagents,
    workers: Workers,
    /// Where tools wait for the ids of their calls' waits.
    deferring: HashMap<CallId, Vec<oneshot::Sender<Result<WaitId, String>>>>,
    /// What middleware spent before the turn was opened.
    early_expenses: Vec<Expense>,
    stop: Option<Stop>,
    registration: Registration,
}

enum Stop {
    Exit(Exit),
    Refused(Ending),
}

impl AgentState {
    /// Why it stopped, unless it was killed first.
    pub(in crate::runtime::actors) fn into_report(self: Box<Self>) -> Option<Report> {
        Some(match self.stop? {
            Stop::Exit(exit) => Report::Exit(exit, Box::new(self.machine.into_conversation())),
            Stop::Refused(ending) => Report::Refused(ending, self.early_expenses),
        })
    }

    /// The supervisor finds the report in this state, so it cannot get lost as a message could.
    fn stop(&mut self, stop: Stop) {
        self.stop.get_or_insert(stop);
        self.myself.stop(None);
    }

    fn begin(&mut self, task: TaskInput, state: State, attempt: Attempt) {
        if attempt == Attempt::First && self.invocation.agent.middleware.is_empty() {
            let opening = self.invocation.opening(task, Default::default());
            self.take(Conversation::with_state(state), Some(opening), attempt);
        } else {
            self.workers.prepare(task, state, attempt);
        }
    }

    fn take(&mut self, conversation: Conversation, mut opening: Option<Opening>, attempt: Attempt) {
        if let Some(opening) = &mut opening {
            opening.expenses.append(&mut self.early_expenses);
        }
        let Invocation { turn, source, .. } = &*self.invocation;
        let view = self.invocation.journal().view();
        let commands = view.commands_within(turn);
        let start = Input::Start {
            opening,
            attempt,
            commands: commands
                .map(|(_, call, command)| (call.clone(), command.clone()))
                .collect(),
            open_waits: view.open_waits_within(turn).cloned().collect(),
            waiting: view.waiting_within(turn),
        };
        drop(view);
        self.machine = Machine::new(conversation, Some(source.clone()));
        self.step(start);
    }

    /// A panic's message may quote anything, and is stored with the restart.
    fn screened(&self, mut cause: String) -> String {
        let state = self.machine.conversation().state().clone();
        let cx = self.workers.context(state);
        match self
            .invocation
            .agent
            .middleware
            .screen(&cx, Boundary::Results, &mut cause)
        {
            Ok(()) => cause,
            Err(_) => "its message was withheld".into(),
        }
    }

    fn on_consulted(&mut self, expense: Expense) {
        match self.machine.conversation().turn_id() {
            Some(_) => self.step(Input::Consulted(expense)),
            None => self.early_expenses.push(expense),
        }
    }

    fn on_flow(&mut self, input: FlowInput) {
        if let FlowInput::Drop(id) = &input {
            self.subagents.undefine(id);
        }
        // Code that asks on, or fails, once the budget is spent has met a limit like any agent.
        let meets_limit = matches!(
            &input,
            FlowInput::Ask { .. }
                | FlowInput::Returned {
                    result: CallResult { is_error: true, .. },
                    ..
                }
        );
        match self.invocation.run.budget_refusal().filter(|_| meets_limit) {
            Some(reason) => self.step(Input::Halt(reason.into())),
            None => self.step(Input::Flow(input)),
        }
    }

    async fn on_tick(&mut self) -> Result<(), SpawnErr> {
        self.outbox.end_deferral();
        while let Some((call, due)) = self.subagents.next_due() {
            match due {
                Due::Restart => self.subagents.start(&call, spawn).await?,
                Due::Deadline => {
                    for input in self.subagents.time_out(call) {
                        self.step(input);
                    }
                }
            }
        }
        Ok(())
    }

    fn step(&mut self, input: Input) {
        self.step_with(input, Vec::new(), Urgency::Now);
    }

    /// `urgency` holds unless the step's records can wait for someone else's.
    fn step_with(&mut self, input: Input, blobs: Vec<Blob>, urgency: Urgency) {
        match &input {
            Input::JobEnded { id, .. }
            | Input::JobHalted { id, .. }
            | Input::JobSuspended { id, .. } => {
                self.workers.stop_call(id);
            }
            Input::Halt(_) => {
                let unused = self
                    .subagents
                    .unused_replies()
                    .chain(self.invocation.unused_reply());
                for expense in unused.collect::<Vec<_>>() {
                    self.step(Input::Consulted(expense));
                }
            }
            _ => {}
        }
        for (id, message) in self
            .invocation
            .journal()
            .view()
            .messages_for(&self.invocation.log)
        {
            self.machine.receive(id, message);
        }
        let now = self
            .invocation
            .run
            .runtime()
            .services
            .clock
            .now_rounded_up();
        let step = self.machine.step(&*self.invocation.agent, now, input);
        let is_thinking = self.machine.is_calling_model();
        self.registration.show(if is_thinking {
            Activity::Thinking
        } else {
            Activity::Working
        });
        for refusal in self.stage(step, blobs, urgency) {
            self.step(refusal);
        }
    }

    /// Puts a step into the outbox. Gives the results of the subagents that cannot be started.
    fn stage(&mut self, step: Step, blobs: Vec<Blob>, urgency: Urgency) -> Vec<Input> {
        let Invocation { run, .. } = &*self.invocation;
        let urgency = if self.can_wait(&step) {
            Urgency::Later
        } else {
            urgency
        };
        if !step.message_expenses.is_empty() {
            run.charge_unreserved(&step.message_expenses);
        }
        for recorded in &step.records {
            spans::note(self.workers.span(), &recorded.record, run.traces_content());
            if matches!(recorded.record, Record::WindingUp { .. }) {
                self.workers.stop_main();
            }
        }
        let mut commit = Commit {
            blobs,
            ..Commit::of(self.invocation.envelopes(step.records))
        };
        commit.waits = run.new_waits(&commit.records);
        let mut refusals = Vec::new();
        for effect in &step.effects {
            match effect {
                // Stopping work is the one thing that does not wait for the commit.
                Effect::Abort(call) => {
                    self.workers.stop_call(call);
                    self.subagents.cancel(call);
                }
                Effect::Run(job) if self.machine.wants(effect) => {
                    match self.subagents.add(job, self.workers.span()) {
                        Ok(started) => commit.records.extend(started),
                        Err(refusal) => {
                            let result = CallResult::error(refusal);
                            refusals.push(Input::JobEnded {
                                id: job.id.clone(),
                                result,
                            });
                        }
                    }
                }
                Effect::Reopen(call, job) => {
                    commit.records.extend(self.subagents.reopening(call, job));
                }
                Effect::Start(task) => {
                    let task = self.invocation.of_task(task);
                    commit
                        .records
                        .extend(task.map(|task| task.envelope(Record::Started)));
                }
                Effect::Exit(_) => {
                    self.workers.stop_main();
                    if self.invocation.is_owner() && !commit.is_empty() {
                        commit.finished = run.finished(self.machine.conversation());
                    }
                }
                _ => {}
            }
        }
        self.outbox
            .push(commit, urgency, step.effects, &self.myself);
        refusals
    }

    fn can_wait(&self, step: &Step) -> bool {
        // A subagent's task is in its caller's records already.
        let only_opens = !step.records.is_empty()
            && step.records.iter().all(|recorded| {
                matches!(
                    recorded.record,
                    Record::Opened { params: None, .. } | Record::Updated { .. }
                )
            });
        // Its caller commits its result next, and acts on nothing before.
        let ends_subagent = self.invocation.is_subagent()
            && matches!(step.effects.last(), Some(Effect::Exit(Exit::Ended)));
        only_opens || ends_subagent
    }

    /// Performs the effects whose records are committed.
    async fn perform_effects(&mut self) -> Result<(), SpawnErr> {
        while self.stop.is_none()
            && let Some(effect) = self.outbox.next(&self.myself)
        {
            match effect {
                _ if !self.machine.wants(&effect) => {}
                Effect::Run(job)
                    if matches!(*job.kind, JobKind::Delegate { .. } | JobKind::Ask { .. }) =>
                {
                    Box::pin(self.subagents.start(&job.id, spawn)).await?;
                }
                effect => self.perform(effect),
            }
        }
        Ok(())
    }

    fn perform(&mut self, effect: Effect) {
        let conversation = self.machine.conversation();
        match effect {
            Effect::CallModel => self.workers.call_model(conversation),
            Effect::PassOn(answer) => self.workers.pass_on(conversation, answer),
            Effect::RunWorkflow => self.workers.run_workflow(conversation),
            Effect::Run(job) => self.workers.run_tool(job),
            Effect::Lookup(call, lookup) => self.workers.look_up(conversation, call, lookup),
            Effect::Forward {
                child,
                call,
                command,
            } => {
                self.subagents.send(&child, Input::Command(call, command));
            }
            Effect::Start(task) => {
                let claim = &self.invocation.run.claim;
                claim.send(ClaimMessage::TaskStarted(task));
            }
            Effect::Manage {
                call,
                task,
                command,
            } => self.workers.manage_task(conversation, call, task, command),
            Effect::Answer(ask, result) => {
                self.subagents.undefine(&ask);
                self.workers.answer_workflow((ask, result));
            }
            Effect::Deferred(call, wait) => {
                for answer in self.deferring.remove(&call).unwrap_or_default() {
                    answer.send(wait.clone()).ok();
                }
            }
            Effect::Exit(exit) => self.stop(Stop::Exit(exit)),
            // Done when the step was staged.
            Effect::Abort(_) | Effect::Reopen(..) => {}
        }
    }
}
