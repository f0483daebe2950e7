//! Slow work, which runs beside the actor so that its mailbox stays open.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures::FutureExt;
use ractor::ActorRef;
use serde_json::Value;
use tokio::sync::oneshot;

use super::{AgentMessage, Post, Report};
use crate::agent::Link;
use crate::runtime::replay;
use crate::runtime::thread::ThreadMessage;
use crate::turn::{CallResult, Conversation, FlowInput, Id, Input, OUTCOME_UNKNOWN, TaskOrder};
use crate::util::panic_text;
use crate::{Flow, State, ToolError};

/// Reads a subagent's records, and lets middleware see its task unless those show that it has begun.
pub(super) async fn prepare(post: Arc<Post>, task: String, state: State, resumed: bool) -> AgentMessage {
    let scope = &post.scope;
    let conversation = match resumed {
        true => replay::subagent(&*scope.shared().store, &scope.info.thread, &post.log, state.clone()).await,
        false => Ok(Conversation::with_state(state.clone())),
    };
    let conversation = match conversation {
        Ok(conversation) => Box::new(conversation),
        Err(error) => return AgentMessage::Quit(Report::StoreFailed(error)),
    };
    if conversation.turn_id().is_some() {
        return AgentMessage::Take { conversation, opening: None, resumed };
    }
    let cx = post.context(None, state);
    match post.plan.middleware.before_run(&cx, task).await {
        Ok(task) => AgentMessage::Take { conversation, opening: Some(post.opening(task, cx.updates())), resumed },
        Err(halt) => AgentMessage::Quit(Report::Refused(*halt.0)),
    }
}

/// Whatever the tool does, its call gets a result.
pub(super) async fn tool(post: Arc<Post>, id: Id, tool: String, arguments: Value, state: State) -> AgentMessage {
    let (cx, plan, default_timeout) =
        (post.context(Some(id.clone()), state), &post.plan, post.scope.shared().limits.tool_timeout);
    let call = async {
        let (function, timeout) = plan.function(&tool).ok_or("there is no such tool")?;
        let (call, timeout) =
            (plan.middleware.tool(&cx, &tool, &function).run(arguments), timeout.unwrap_or(default_timeout));
        let late = |_| format!("The call timed out after {timeout:?}, and {OUTCOME_UNKNOWN}.");
        tokio::time::timeout(timeout, call).await.map_err(late)?
    };
    let output = AssertUnwindSafe(call).catch_unwind().await;
    let output =
        output.unwrap_or_else(|panic| Err(ToolError::new(format!("The tool panicked: {}", panic_text(panic)))));
    AgentMessage::Input(Input::JobEnded { id, result: cx.result(output), journaled: false })
}

/// Asks the thread about a background task.
pub(super) fn manage(post: &Post, call: Id, task: Id, order: TaskOrder) -> impl Future<Output = AgentMessage> + use<> {
    let (answer, result) = oneshot::channel();
    post.scope.stage.thread.cast(ThreadMessage::Manage { call: call.clone(), task, order, answer }).ok();
    async move {
        // Only a thread that is going down does not answer, and it takes this agent along.
        let Ok(result) = result.await else { return std::future::pending().await };
        AgentMessage::Input(Input::JobEnded { id: call, result, journaled: false })
    }
}

pub(super) fn workflow(
    post: Arc<Post>,
    conversation: &Conversation,
    actor: ActorRef<AgentMessage>,
) -> impl Future<Output = AgentMessage> + use<> {
    let cx = post.context(None, conversation.state().clone());
    let flow = Flow::new(cx, conversation.input(), conversation.visible(), Box::new(actor));
    async move {
        let mut result = flow.result(flow.drive(post.plan.run_workflow(flow.clone())).await);
        if !result.is_error && result.transfer.is_none() {
            match post.plan.middleware.after_run(&flow, result.text).await {
                Ok(text) => result = CallResult { text, updates: flow.updates(), ..result },
                Err(halt) => return AgentMessage::Input(Input::Halt(*halt.0)),
            }
        }
        AgentMessage::Flow(FlowInput::Returned { result, may_transfer: post.may_transfer }, None)
    }
}

impl Link for ActorRef<AgentMessage> {
    fn send(&self, input: FlowInput, answer: Option<oneshot::Sender<Option<CallResult>>>) {
        self.cast(AgentMessage::Flow(input, answer)).ok();
    }
}
