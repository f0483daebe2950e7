//! The tokio tasks that do an agent's slow work. Each ends in a message to the actor, and is aborted
//! when it is dropped.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use ahash::HashMap;
use futures::FutureExt;
use futures::channel::mpsc;
use ractor::ActorRef;
use tokio_util::sync::{CancellationToken, DropGuard};
use tracing::{Instrument, Span};

use super::host::{AgentHost, ViewSlot};
use super::invocation::Invocation;
use super::{effects, model};
use crate::agent::Answer;
use crate::compaction::history::History;
use crate::compaction::tools;
use crate::id::{CallId, TaskId};
use crate::middleware::Stack;
use crate::runtime::protocol::AgentMessage;
use crate::spawner::OwnedTask;
use crate::telemetry::spans;
use crate::turn::{
    Attempt, CallResult, Conversation, Input, Job, JobKind, Lookup, TaskCommand, TaskInput,
};
use crate::util::panic_text;
use crate::{Context, State};

pub(super) struct Workers {
    invocation: Arc<Invocation>,
    actor: ActorRef<AgentMessage>,
    alive: CancellationToken,
    span: Span,
    calls: HashMap<CallId, Worker>,
    /// The model call or the workflow's code, or before those the reading of its records.
    main: Option<Worker>,
    /// Where the workflow's code gets its answers.
    answers: Option<mpsc::UnboundedSender<Answer>>,
}

struct Worker {
    _task: OwnedTask,
    /// Ends its reports of progress at once. An aborted task may run on until its next await.
    _progress: Option<DropGuard>,
}

impl Worker {
    fn reporting(self, progress: DropGuard) -> Self {
        Self {
            _progress: Some(progress),
            ..self
        }
    }
}

impl Workers {
    pub(super) fn new(
        invocation: Arc<Invocation>,
        actor: ActorRef<AgentMessage>,
        alive: CancellationToken,
        span: Span,
    ) -> Self {
        Self {
            invocation,
            actor,
            alive,
            span,
            calls: HashMap::default(),
            main: None,
            answers: None,
        }
    }

    /// The agent's span, within which all its work runs.
    pub(super) fn span(&self) -> &Span {
        &self.span
    }

    /// A context for code that is no call of a tool or model.
    pub(super) fn context(&self, state: State) -> Context {
        self.host().into_context(None, state)
    }

    pub(super) fn prepare(&mut self, task: TaskInput, state: State, attempt: Attempt) {
        let cx = self.context(state);
        let prepare = effects::prepare(self.invocation.clone(), cx, task, attempt);
        self.main = Some(self.spawn(prepare));
    }

    pub(super) fn call_model(&mut self, conversation: &Conversation) {
        // Only middleware can ask for the key, or set a view.
        let has_middleware = !self.invocation.agent.middleware.is_empty();
        let key = has_middleware.then(|| conversation.step_key());
        let view = has_middleware.then(|| ViewSlot::new(conversation.transcript().len()));
        let host = AgentHost {
            view: view.clone(),
            ..self.host()
        };
        let cx = host.into_context(key, conversation.state().clone());
        let call = model::call(
            self.invocation.clone(),
            cx,
            conversation,
            self.actor.clone(),
            view,
        );
        self.main = Some(self.spawn(call));
    }

    pub(super) fn pass_on(&mut self, conversation: &Conversation, answer: String) {
        let cx = self.context(conversation.state().clone());
        let retries = conversation.retries_after_reply(&self.invocation.agent.settings);
        let pass_on = model::pass_on(self.invocation.clone(), cx, answer, retries);
        self.main = Some(self.spawn(pass_on));
    }

    pub(super) fn run_workflow(&mut self, conversation: &Conversation) {
        let (host, progress) = self.reporting_host();
        let cx = host.into_context(None, conversation.state().clone());
        let invocation = self.invocation.clone();
        let (sender, answers) = mpsc::unbounded();
        let workflow = effects::workflow(invocation, cx, conversation, self.actor.clone(), answers);
        self.answers = Some(sender);
        self.main = Some(self.spawn(workflow).reporting(progress));
    }

    pub(super) fn answer_workflow(&self, answer: Answer) {
        if let Some(answers) = &self.answers {
            answers.unbounded_send(answer).ok();
        }
    }

    pub(super) fn run_tool(&mut self, job: Job) {
        let (tool, arguments, received) = match &*job.kind {
            JobKind::Tool { tool, arguments } => (tool, arguments, None),
            JobKind::Received {
                tool,
                arguments,
                result,
            } => (tool, arguments, Some(result.clone())),
            _ => return,
        };
        let traces_content = self.invocation.run.traces_content();
        let span = spans::tool(&self.span, tool, job.id.as_str(), arguments, traces_content);
        let key = job.id.clone().into();
        let (host, progress) = self.reporting_host();
        let host = AgentHost {
            job: Some(job.clone()),
            ..host
        };
        let call = effects::tool(
            self.invocation.clone(),
            host.into_context(Some(key), job.state),
            job.id.clone(),
            tool.clone(),
            arguments.clone(),
            received,
        );
        let worker = self.spawn(call.instrument(span)).reporting(progress);
        self.calls.insert(job.id, worker);
    }

    pub(super) fn look_up(&mut self, conversation: &Conversation, id: CallId, lookup: Lookup) {
        let found = match lookup {
            Lookup::ReadHistory { id, offset } => {
                let history = History::of(conversation);
                async move { history.read(&id, offset) }.boxed()
            }
            Lookup::SearchHistory { query, id } => {
                let history = History::of(conversation);
                async move { history.search(&query, id.as_deref()).await }.boxed()
            }
            Lookup::SearchTools { query } => {
                let agent = self.invocation.agent.clone();
                let withheld = conversation.withheld_tools().to_vec();
                async move { Ok(tools::search(&agent, &withheld, &query)) }.boxed()
            }
        };
        let call = id.clone();
        let answer = async move {
            let result = found.await.map_or_else(CallResult::error, CallResult::ok);
            AgentMessage::input(Input::JobEnded { id, result })
        };
        self.calls.insert(call, self.spawn(answer));
    }

    pub(super) fn manage_task(
        &mut self,
        conversation: &Conversation,
        call: CallId,
        task: TaskId,
        command: TaskCommand,
    ) {
        let reader = self.task_middleware(conversation, &task);
        let invocation = self.invocation.clone();
        let manage = effects::manage_task(invocation, call.clone(), task, command, reader);
        self.calls.insert(call, self.spawn(manage));
    }

    pub(super) fn stop_call(&mut self, call: &CallId) {
        self.calls.remove(call);
    }

    pub(super) fn stop_main(&mut self) {
        self.main = None;
    }

    fn host(&self) -> AgentHost {
        AgentHost {
            invocation: self.invocation.clone(),
            actor: self.actor.clone(),
            view: None,
            ended: None,
            job: None,
        }
    }

    /// A host whose code may report progress until the guard is dropped, or the agent is killed.
    fn reporting_host(&self) -> (AgentHost, DropGuard) {
        let ended = self.alive.child_token();
        let host = AgentHost {
            ended: Some(ended.clone()),
            ..self.host()
        };
        (host, ended.drop_guard())
    }

    /// The middleware of a task's agent, and a context for it. This agent records what that spends.
    fn task_middleware(
        &self,
        conversation: &Conversation,
        task: &TaskId,
    ) -> Option<(Stack, Context)> {
        let task = conversation.tasks().get(task)?;
        let invocation = self.invocation.of_task(task)?;
        let middleware = invocation.agent.middleware.clone();
        let host = AgentHost {
            invocation,
            ..self.host()
        };
        Some((middleware, host.into_context(None, task.state.clone())))
    }

    fn spawn(&self, work: impl Future<Output = AgentMessage> + Send + 'static) -> Worker {
        let actor = self.actor.clone();
        let alive = self.alive.clone();
        let work = AssertUnwindSafe(Box::pin(work).instrument(self.span.clone())).catch_unwind();
        let spawner = &self.invocation.run.runtime().spawner;
        let task = spawner.spawn_owned(async move {
            tokio::select! {
                biased;
                () = alive.cancelled() => {}
                result = work => {
                    let panicked = |panic| AgentMessage::Panicked(panic_text(panic));
                    actor.cast(result.unwrap_or_else(panicked)).ok();
                }
            }
        });
        Worker {
            _task: task,
            _progress: None,
        }
    }
}
