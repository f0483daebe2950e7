//! One agent at work: a thin actor around the [`Machine`], which commits its records and performs
//! its effects.

mod children;
mod desk;
mod effects;
mod model;
mod outbox;
mod post;

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use children::Children;
use futures::FutureExt;
use futures::future::BoxFuture;
use outbox::Outbox;
pub(super) use post::Invocation;
use ractor::{Actor, ActorCell, ActorProcessingErr, ActorRef, SpawnErr, SupervisionEvent};
use tokio::sync::oneshot;
use tokio_util::sync::{CancellationToken, DropGuard};
use tracing::{Instrument, Span};

use super::life::{DrainGuard, Drained, WeakDrainGuard};
use super::registry::{Activity, LiveActor, Registration};
use super::restart::ChildExit;
use super::shared::OwnedTask;
use super::thread::ThreadMessage;
use crate::agent::Blob;
use crate::id::CallId;
use crate::runtime::untyped::Retype;
use crate::telemetry::spans;
use crate::turn::{
    CallResult, Conversation, Effect, Ending, Exit, Expense, FlowInput, Input, Job, JobKind,
    Machine, ModelReply, Opening, Record, TaskInput,
};
use crate::util::panic_text;
use crate::{Agent, EventKind, State, StoreError, Usage};

pub(super) enum AgentMessage {
    /// The conversation itself. Whoever sent it has it no longer.
    Take {
        conversation: Box<Conversation>,
        opening: Option<Opening>,
        resumed: bool,
    },
    /// A subagent's task, which is all that it learns of its parent.
    Begin {
        task: TaskInput,
        state: State,
        resumed: bool,
    },
    Input(Input),
    /// What a model call came to, and the prompt that it was sent.
    ModelReply(ModelReply, Vec<Blob>),
    Flow(FlowInput, Option<oneshot::Sender<Option<CallResult>>>),
    /// The subagent that a workflow's next ask with this id means.
    Guest(CallId, Agent),
    Consulted(Expense),
    Committed,
    /// Nothing is left of this child's last actor, which died of the given cause.
    Restart(CallId, String),
    TimedOut(CallId),
    /// Middleware turned its task down.
    Refused(Ending),
    Quit(Report),
    /// One of its tasks panicked, which counts as the actor's own crash.
    Panicked(String),
}

#[cfg(feature = "cluster")]
impl ractor::Message for AgentMessage {}

/// Why an agent stopped of its own accord.
pub(super) enum Report {
    Exit(Exit),
    /// Middleware turned its task down. It has no records, so its caller records what that cost.
    Refused(Ending, Vec<Expense>),
    StoreFailed(StoreError),
}

/// A supervisor's hold on one agent's actor.
pub(super) struct ChildHandle {
    pub(super) actor: ActorRef<AgentMessage>,
    pub(super) ended: Drained,
    pub(super) span: Span,
}

impl ChildHandle {
    pub(super) fn note_death(&self, post: &Invocation, cause: &str) {
        spans::died(&self.span, cause, post.scope.traces_content());
        tracing::warn!(parent: None, thread = &*post.scope.info.thread, agent = post.source.agent, cause, "an agent died");
    }
}

/// Dropped the moment the actor ends, while its state may wait in the supervisor's mailbox.
struct AgentActor {
    life: DrainGuard,
    alive: DropGuard,
}

pub(super) struct AgentState {
    post: Arc<Invocation>,
    myself: ActorRef<AgentMessage>,
    life: WeakDrainGuard,
    /// Ends its tasks with it.
    dead: CancellationToken,
    machine: Machine,
    outbox: Outbox,
    children: Children,
    tools: HashMap<CallId, OwnedTask>,
    /// The model call or the workflow's code, or before those the reading of its records.
    main_task: Option<OwnedTask>,
    /// Where the workflow's code waits for each answer.
    answers: HashMap<CallId, oneshot::Sender<Option<CallResult>>>,
    guests: HashMap<CallId, Agent>,
    /// What middleware spent before the turn was opened.
    early_expenses: Vec<Expense>,
    report: Option<Report>,
    span: Span,
    listing: Registration,
}

/// Boxed, because agents spawn agents.
pub(super) fn spawn(
    post: Arc<Invocation>,
    supervisor: ActorCell,
    supervisor_life: DrainGuard,
    restarts: usize,
) -> BoxFuture<'static, Result<ChildHandle, SpawnErr>> {
    let (life, ended) = supervisor_life.child();
    let (
        Invocation {
            above,
            source,
            model,
            ..
        },
        thread,
    ) = (&*post, &post.scope.info.thread);
    let span = spans::agent(
        above,
        &source.agent,
        thread,
        &source.invocation,
        model.provider(),
        restarts,
    );
    let spawned = Actor::spawn_linked(
        None,
        AgentActor {
            life,
            alive: CancellationToken::new().drop_guard(),
        },
        (post, restarts, span.clone()),
        supervisor,
    );
    spawned
        .map(|spawned| {
            Ok(ChildHandle {
                actor: spawned?.0,
                ended,
                span,
            })
        })
        .boxed()
}

#[cfg_attr(feature = "async-trait", ractor::async_trait)]
impl Actor for AgentActor {
    type Msg = AgentMessage;
    /// Boxed, since ractor moves it from future to future.
    type State = Box<AgentState>;
    type Arguments = (Arc<Invocation>, usize, Span);

    async fn pre_start(
        &self,
        myself: ActorRef<AgentMessage>,
        (post, restarts, span): Self::Arguments,
    ) -> Result<Self::State, ActorProcessingErr> {
        let (thread, source) = (post.scope.info.thread.clone(), Some(post.source.clone()));
        let listing = post.scope.shared().registry.list(LiveActor {
            cell: myself.get_cell(),
            thread,
            source,
            server: None,
            restarts,
            activity: Activity::Starting,
        });
        let (outbox, children, tools, answers) = Default::default();
        let (life, machine) = (
            self.life.downgrade(),
            Machine::new(Conversation::default(), None),
        );
        Ok(Box::new(AgentState {
            post,
            myself,
            life,
            dead: self.alive.token().clone(),
            machine,
            outbox,
            children,
            tools,
            main_task: None,
            answers,
            guests: HashMap::new(),
            early_expenses: Vec::new(),
            report: None,
            span,
            listing,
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
                resumed,
            } => state.take(*conversation, opening, resumed),
            AgentMessage::Begin {
                task,
                state: thread_state,
                resumed,
            } => state.begin(task, thread_state, resumed),
            AgentMessage::Input(input) => state.step(input),
            AgentMessage::ModelReply(thought, blobs) => {
                state.outbox.attach(blobs);
                state.step(Input::Replied(ModelReply {
                    usage: state.post.take_unrecorded(),
                    ..thought
                }));
            }
            AgentMessage::Flow(input, answer) => state.flow(input, answer),
            AgentMessage::Guest(id, agent) => drop(state.guests.insert(id, agent)),
            AgentMessage::Consulted(expense)
                if state.machine.conversation().turn_id().is_none() =>
            {
                state.early_expenses.push(expense);
            }
            AgentMessage::Consulted(expense) => state.step(Input::Consulted(expense)),
            AgentMessage::Committed => state.outbox.committed(),
            AgentMessage::Restart(id, cause) => Box::pin(state.restart_child(&id, cause)).await?,
            AgentMessage::TimedOut(id) => state.time_out(id),
            AgentMessage::Refused(ending) => {
                let expenses = std::mem::take(&mut state.early_expenses);
                state.quit(Report::Refused(ending, expenses));
            }
            AgentMessage::Quit(report) => state.quit(report),
            AgentMessage::Panicked(cause) => return Err(cause.into()),
        }
        Ok(state.proceed().await?)
    }

    async fn handle_supervisor_evt(
        &self,
        _: ActorRef<AgentMessage>,
        event: SupervisionEvent,
        state: &mut Self::State,
    ) -> Result<(), ActorProcessingErr> {
        if let Some(departure) = ChildExit::from_event(event) {
            state.child_left(departure);
            state.proceed().await?;
        }
        Ok(())
    }
}

impl AgentState {
    /// Why it stopped, and the conversation as committed, unless it was killed first.
    pub(super) fn into_report(self: Box<Self>) -> Option<(Report, Conversation)> {
        Some((self.report?, self.machine.into_conversation()))
    }

    fn begin(&mut self, task: TaskInput, state: State, resumed: bool) {
        if resumed || !self.post.plan.middleware.is_empty() {
            let cx = self.context(None, state);
            self.main_task =
                Some(self.supervise(effects::prepare(self.post.clone(), cx, task, resumed)));
        } else {
            self.take(
                Conversation::with_state(state),
                Some(self.post.opening(task, Default::default())),
                false,
            );
        }
    }

    fn take(&mut self, conversation: Conversation, mut opening: Option<Opening>, resumed: bool) {
        opening
            .iter_mut()
            .for_each(|opening| opening.expenses.append(&mut self.early_expenses));
        let Invocation { scope, source, .. } = &*self.post;
        // A child that had finished only hands its result over again.
        if opening.is_some() || conversation.is_open() {
            scope.emit(source, [EventKind::AgentStarted]);
        }
        let orders = if resumed {
            scope.ledger().orders_within(&self.post.turn().retype())
        } else {
            Vec::new()
        };
        let withdrawn = if resumed {
            scope.ledger().withdrawn_from(&conversation)
        } else {
            Vec::new()
        };
        self.machine = Machine::new(conversation, Some(source.clone()));
        self.step(Input::Start {
            opening,
            resumed,
            commands: orders,
            withdrawn,
        });
    }

    fn flow(&mut self, input: FlowInput, answer: Option<oneshot::Sender<Option<CallResult>>>) {
        match (&input, answer) {
            (
                FlowInput::Ask { id, .. } | FlowInput::Recall(id) | FlowInput::Record(id, _),
                Some(answer),
            ) => {
                self.answers.insert(id.clone(), answer);
            }
            (FlowInput::Drop(id), _) => drop(self.forget_ask(id)),
            _ => {}
        }
        // Code that asks on, or fails, once the budget is spent has met a limit like any agent.
        let at_limit = matches!(
            &input,
            FlowInput::Ask { .. }
                | FlowInput::Returned {
                    result: CallResult { is_error: true, .. },
                    ..
                }
        );
        match self.post.scope.spent().filter(|_| at_limit) {
            Some(reason) => self.step(Input::Halt(reason.into())),
            None => self.step(Input::Flow(input)),
        }
    }

    fn forget_ask(&mut self, id: &CallId) -> Option<oneshot::Sender<Option<CallResult>>> {
        self.guests.remove(id);
        self.answers.remove(id)
    }

    fn step(&mut self, input: Input) {
        if let Input::JobEnded { id, .. } | Input::JobHalted { id, .. } = &input {
            self.tools.remove(id);
        }
        if let Input::Halt(_) = input {
            for post in self.children.posts().into_iter().chain([self.post.clone()]) {
                self.record_unused_reply(&post);
            }
        }
        let (
            Invocation {
                scope, plan, log, ..
            },
            had_exited,
        ) = (&*self.post, self.machine.has_exited());
        scope
            .stage
            .journal
            .show_mail(log, |id, mail| self.machine.receive(&id.retype(), mail));
        let mut step = self.machine.step(&**plan, input, scope.is_watched());
        if self.machine.has_exited() && !had_exited && self.post.is_owner() && scope.is_reported() {
            self.outbox
                .notify(self.machine.conversation().finished_run(&scope.info.thread));
        }
        for effect in step
            .effects
            .extract_if(.., |effect| matches!(effect, Effect::Abort(_)))
        {
            if let Effect::Abort(id) = effect {
                self.tools.remove(&id);
                self.cancel_child(&id);
            }
        }
        if self.machine.has_exited()
            || step
                .records
                .iter()
                .any(|record| matches!(record, Record::WindingUp { .. }))
        {
            self.main_task = None;
        }
        step.records
            .iter()
            .for_each(|record| spans::note(&self.span, record, self.post.scope.traces_content()));
        self.listing.show(if self.machine.is_calling_model() {
            Activity::Thinking
        } else {
            Activity::Working
        });
        self.outbox.push(step);
    }

    /// Records the cost of a reply to the agent at `post` that will never be committed, because a
    /// guardrail has blocked it or the agent is stopped while it is checked.
    fn record_unused_reply(&mut self, post: &Invocation) {
        let usage = post.take_unrecorded();
        if usage != Usage::default() {
            self.step(Input::Consulted(Expense {
                by: post.plan.name().clone(),
                usage,
            }));
        }
    }

    /// Starts the commit that is due, and performs the effects that wait for none.
    async fn proceed(&mut self) -> Result<(), SpawnErr> {
        while self.report.is_none() {
            match self.outbox.next(&self.post, &self.myself, &self.life) {
                Some(effect) if !self.machine.wants(&effect) => {}
                // Boxed, or every actor would carry room for the spawning of another.
                Some(Effect::Run(job)) => Box::pin(self.run(job)).await?,
                Some(effect) => self.perform(effect),
                None => break,
            }
        }
        Ok(())
    }

    async fn run(&mut self, job: Job) -> Result<(), SpawnErr> {
        let post = self.post.clone();
        let (team, depth) = (&self.post.scope.shared().team, post.source.path.len());
        match &*job.kind {
            JobKind::Tool { tool, arguments } => {
                let (tool, arguments) = (tool.clone(), arguments.clone());
                let cx = self.context(Some(job.id.retype()), job.state);
                let span = spans::tool(
                    &self.span,
                    &tool,
                    &job.id,
                    &arguments,
                    post.scope.traces_content(),
                );
                let call = self.supervise(
                    effects::tool(post, cx, job.id.clone(), tool, arguments).instrument(span),
                );
                self.tools.insert(job.id, call);
            }
            JobKind::Delegate {
                tool,
                arguments,
                task,
            } => {
                self.spawn_child(
                    post.plan.delegate(tool, arguments, team, depth),
                    task.clone().into(),
                    &job,
                )
                .await?;
            }
            JobKind::Ask { agent, task } => {
                let guest = self
                    .guests
                    .get(&job.id)
                    .map(|guest| team.dynamic_agent(guest, &post.plan, depth));
                self.spawn_child(
                    guest.unwrap_or_else(|| post.plan.child(agent)),
                    task.clone(),
                    &job,
                )
                .await?;
            }
            // The machine turns these into effects of their own.
            JobKind::Start { .. } | JobKind::Manage { .. } => {}
        }
        Ok(())
    }

    fn perform(&mut self, effect: Effect) {
        let (post, conversation) = (self.post.clone(), self.machine.conversation());
        match effect {
            Effect::CallModel => {
                let call = model::call_model(post, self.step_context(), conversation);
                // Its text and its cost belong to this life, and must not arrive in the next.
                self.main_task = Some(self.supervise(self.life.hold().during(call)));
            }
            Effect::PassOn(answer) => {
                let cx = self.context(None, conversation.state().clone());
                self.main_task = Some(self.supervise(model::pass_on(post, cx, answer)));
            }
            Effect::RunWorkflow => {
                let cx = self.context(None, conversation.state().clone());
                self.main_task = Some(self.supervise(effects::workflow(
                    post,
                    cx,
                    conversation,
                    self.myself.clone(),
                )));
            }
            Effect::Forward {
                child,
                call,
                command: order,
            } => self.children.send(&child, Input::Command(call, order)),
            Effect::Start(assignment) => drop(
                post.scope
                    .stage
                    .thread
                    .cast(ThreadMessage::StartTask(assignment)),
            ),
            Effect::Manage {
                call,
                task,
                command: order,
            } => {
                let reader = self.task_reader(&task);
                self.tools.insert(
                    call.clone(),
                    self.supervise(effects::manage(post, call, task, order, reader)),
                );
            }
            Effect::Answer(id, result) => {
                drop(self.forget_ask(&id).map(|answer| answer.send(result)))
            }
            Effect::Exit(exit) => self.quit(Report::Exit(exit)),
            Effect::Run(_) | Effect::Abort(_) => {}
        }
    }

    fn supervise(&self, work: impl Future<Output = AgentMessage> + Send + 'static) -> OwnedTask {
        let (actor, dead, work) = (
            self.myself.clone(),
            self.dead.clone(),
            Box::pin(work).instrument(self.span.clone()),
        );
        OwnedTask::new(self.post.scope.shared().detach(async move {
            tokio::select! {
                biased;
                () = dead.cancelled() => {}
                message = AssertUnwindSafe(work).catch_unwind() => {
                    actor.cast(message.unwrap_or_else(|panic| AgentMessage::Panicked(panic_text(panic)))).ok();
                }
            }
        }))
    }

    /// The supervisor finds the report in this state, so none is lost between a message and the
    /// stop.
    fn quit(&mut self, report: Report) {
        self.report.get_or_insert(report);
        self.myself.stop(None);
    }
}
