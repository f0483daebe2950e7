//! What the code that an agent runs can ask of its actor.

use std::sync::Arc;

use ractor::ActorRef;

use super::{AgentMessage, AgentState, Invocation};
use crate::agent::ContextHost;
use crate::limits::CallKind;
use crate::middleware::Stack;
use crate::runtime::untyped::Id;
use crate::turn::{Expense, Input};
use crate::{Context, Message, Model, State, StopReason};

struct AgentHost {
    post: Arc<Invocation>,
    actor: ActorRef<AgentMessage>,
    /// The length of the transcript, if the code stands around a model call.
    transcript: Option<usize>,
}

impl AgentState {
    pub(super) fn context(&self, call: Option<Id>, state: State) -> Context {
        self.context_at(self.post.clone(), call, state, None)
    }

    /// For the next model call.
    pub(super) fn step_context(&self) -> Context {
        let conversation = self.machine.conversation();
        // Only middleware can ask for the key.
        let key = (!self.post.plan.middleware.is_empty()).then(|| conversation.step_key());
        self.context_at(
            self.post.clone(),
            key,
            conversation.state().clone(),
            Some(conversation.transcript().len()),
        )
    }

    /// The middleware of a background task's agent, and a context for it. What that spends is this
    /// agent's to record.
    pub(super) fn task_reader(&self, task: &str) -> Option<(Stack, Context)> {
        let (scope, assignment) = (
            &self.post.scope,
            self.machine.conversation().tasks().get(task)?,
        );
        let child = scope
            .shared()
            .team
            .named(&assignment.starter)?
            .background(&assignment.tool)?;
        let post = Invocation::task(scope.clone(), assignment, child);
        Some((
            post.plan.middleware.clone(),
            self.context_at(post, None, assignment.state.clone(), None),
        ))
    }

    fn context_at(
        &self,
        post: Arc<Invocation>,
        call: Option<Id>,
        state: State,
        transcript: Option<usize>,
    ) -> Context {
        let (run, source) = (post.scope.info.clone(), post.source.clone());
        Context::new(
            run,
            source,
            call,
            state,
            Arc::new(AgentHost {
                post,
                actor: self.myself.clone(),
                transcript,
            }),
        )
    }
}

impl ContextHost for AgentHost {
    fn middleware(&self) -> &Stack {
        &self.post.plan.middleware
    }

    fn model(&self) -> &dyn Model {
        &*self.post.model
    }

    fn reserve_call(&self) -> Result<(), StopReason> {
        self.post
            .scope
            .reserve_call(self.post.plan.name(), CallKind::Ordinary)
    }

    fn charge(&self, expense: Expense) {
        self.post.scope.ledger().charge(&expense.by, expense.usage);
        self.actor.cast(AgentMessage::Consulted(expense)).ok();
    }

    fn set_view(&self, messages: Vec<Message>) -> bool {
        let view = |upto| {
            self.actor
                .cast(AgentMessage::Input(Input::Viewed { messages, upto }))
                .ok()
        };
        self.transcript.map(view).is_some()
    }
}
