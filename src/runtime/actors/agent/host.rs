//! What the code that an agent runs, such as a tool or a middleware, can ask of its actor.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use ractor::ActorRef;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::invocation::Invocation;
use crate::agent::{ContextHost, Link};
use crate::id::{CallId, WaitId};
use crate::limits::CallKind;
use crate::middleware::Stack;
use crate::runtime::protocol::AgentMessage;
use crate::turn::{Expense, FlowInput, Input, Job, JobKind, Resumption, Subject, WaitRequest};
use crate::{Agent, Context, EventKind, Message, Model, State, StopReason};

pub(super) struct AgentHost {
    pub(super) invocation: Arc<Invocation>,
    /// The actor that records what the code spends.
    pub(super) actor: ActorRef<AgentMessage>,
    /// Present if the code stands around a model call.
    pub(super) view: Option<Arc<ViewSlot>>,
    /// Present if the code may report progress. It is cancelled before the code's end is recorded.
    pub(super) ended: Option<CancellationToken>,
    /// Present if the code is a tool, or stands around one.
    pub(super) job: Option<Job>,
}

/// Lets the middleware of one model call set the agent's view.
pub(super) struct ViewSlot {
    /// The length of the transcript.
    upto: usize,
    was_set: AtomicBool,
    ignores_changes: AtomicBool,
}

impl ViewSlot {
    pub(super) fn new(upto: usize) -> Arc<Self> {
        Arc::new(Self {
            upto,
            was_set: AtomicBool::new(false),
            ignores_changes: AtomicBool::new(false),
        })
    }

    /// A view that is made from a request which is only being tried must not outlast that.
    pub(super) fn ignore_changes(&self, ignores: bool) {
        self.ignores_changes.store(ignores, Relaxed);
    }

    pub(super) fn was_set(&self) -> bool {
        self.was_set.load(Relaxed)
    }
}

impl AgentHost {
    /// A context for code that runs under the idempotency key `key`, if it has one of its own.
    pub(super) fn into_context(self, key: Option<Arc<str>>, state: State) -> Context {
        let run = self.invocation.run.info.clone();
        let mut source = self.invocation.source.clone();
        // A script's calls are its caller's, or it would get past middleware that goes by the name.
        if self.invocation.agent.is_script() {
            let source = Arc::make_mut(&mut source);
            source.path.pop();
            source.agent = source.path.last().cloned().unwrap_or_default();
        }
        Context::new(run, source, key, state, Arc::new(self))
    }
}

impl ContextHost for AgentHost {
    fn middleware(&self) -> &Stack {
        &self.invocation.agent.middleware
    }

    fn middleware_from_owner(&self) -> Stack {
        let Invocation { run, source, .. } = &*self.invocation;
        run.runtime()
            .team
            .middleware_along(&source.path)
            .with(self.middleware())
    }

    fn own_model(&self) -> Option<&dyn Model> {
        self.invocation.own_model.as_deref()
    }

    fn reserve_call(&self) -> Result<(), StopReason> {
        self.invocation
            .run
            .reserve_call(self.invocation.agent.name(), CallKind::Ordinary)
    }

    fn charge(&self, expense: Expense) {
        self.invocation.run.charge(&expense.by, expense.usage);
        self.actor.cast(AgentMessage::Consulted(expense)).ok();
    }

    fn set_view(&self, messages: Vec<Message>) -> bool {
        let Some(view) = &self.view else {
            return false;
        };
        if view.ignores_changes.load(Relaxed) {
            return true;
        }
        view.was_set.store(true, Relaxed);
        let upto = view.upto;
        self.actor
            .cast(AgentMessage::input(Input::Viewed { messages, upto }))
            .ok();
        true
    }

    fn wants_progress(&self) -> bool {
        let ended = self.ended.as_ref();
        ended.is_some_and(|ended| !ended.is_cancelled())
            && self.invocation.run.claim.topic.is_watched()
    }

    fn publish_progress(&self, progress: EventKind) {
        let Invocation { run, source, .. } = &*self.invocation;
        if let Some(ended) = &self.ended {
            run.claim.topic.publish_progress(source, &progress, ended);
        }
    }

    fn defer(&self) -> Option<oneshot::Receiver<Result<WaitId, String>>> {
        let job = self.job.as_ref()?;
        let JobKind::Tool { tool, arguments } = &*job.kind else {
            return None;
        };
        let subject = Subject::Tool {
            tool: tool.clone(),
            arguments: arguments.clone(),
            client: self.invocation.agent.is_client_tool(tool),
        };
        let request = WaitRequest::new(subject, self.invocation.agent.timeout(tool));
        let (answer, opened) = oneshot::channel();
        self.actor
            .cast(AgentMessage::Defer(
                job.id.clone(),
                Box::new(request),
                answer,
            ))
            .ok();
        Some(opened)
    }

    #[cfg(feature = "mcp")]
    fn is_idempotent(&self) -> bool {
        let kind = self.job.as_ref().map(|job| &*job.kind);
        matches!(kind, Some(JobKind::Tool { tool, .. }) if self.invocation.agent.is_idempotent(tool))
    }

    fn is_received_result(&self) -> bool {
        let kind = self.job.as_ref().map(|job| &*job.kind);
        matches!(kind, Some(JobKind::Received { .. }))
    }

    fn resumption(&self) -> Option<&Resumption> {
        self.job.as_ref()?.resumption.as_deref()
    }
}

impl Link for ActorRef<AgentMessage> {
    fn send(&self, input: FlowInput) {
        self.cast(AgentMessage::Flow(input)).ok();
    }

    fn define(&self, ask: CallId, agent: Agent) {
        self.cast(AgentMessage::Define(ask, agent)).ok();
    }
}
