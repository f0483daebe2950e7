//! Slow work, which runs beside the actor so that its mailbox stays open.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures::FutureExt;
use ractor::ActorRef;
use serde_json::Value;
use tokio::sync::oneshot;

use super::{AgentMessage, Invocation, Report};
use crate::agent::Link;
use crate::id::{CallId, TaskId};
use crate::middleware::Stack;
use crate::runtime::replay;
use crate::runtime::thread::ThreadMessage;
use crate::runtime::untyped::Retype;
use crate::telemetry::spans;
use crate::turn::{
    CallResult, Conversation, FlowInput, Input, OUTCOME_UNKNOWN, TaskCommand, TaskInput,
};
use crate::util::panic_text;
use crate::{Agent, Context, Flow, ToolError};

/// Reads a subagent's records, and lets middleware see its task unless those show that it has
/// begun.
pub(super) async fn prepare(
    post: Arc<Invocation>,
    cx: Context,
    task: TaskInput,
    resumed: bool,
) -> AgentMessage {
    let (scope, state) = (&post.scope, cx.thread_state());
    let conversation = match resumed {
        true => {
            replay::subagent(&*scope.shared().store, &scope.info.thread, &post.log, state).await
        }
        false => Ok(Conversation::with_state(state)),
    };
    let conversation = match conversation {
        Ok(conversation) => Box::new(conversation),
        Err(error) => return AgentMessage::Quit(Report::StoreFailed(error)),
    };
    if conversation.turn_id().is_some() {
        return AgentMessage::Take {
            conversation,
            opening: None,
            resumed,
        };
    }
    match post.plan.screen_task(&cx, task.text).await {
        Ok(text) => AgentMessage::Take {
            conversation,
            opening: Some(post.opening(TaskInput { text, ..task }, cx.updates())),
            resumed,
        },
        Err(halt) => AgentMessage::Refused(*halt.0),
    }
}

/// Whatever the tool does, its call gets a result.
pub(super) async fn tool(
    post: Arc<Invocation>,
    cx: Context,
    id: CallId,
    tool: String,
    arguments: Value,
) -> AgentMessage {
    let timeout = post
        .plan
        .timeout(&tool)
        .unwrap_or(post.scope.shared().limits.tool_timeout);
    let call = AssertUnwindSafe(post.plan.call(&cx, &tool, arguments)).catch_unwind();
    let mut output = match tokio::time::timeout(timeout, call).await {
        Ok(Ok(output)) => output,
        Ok(Err(panic)) => Err(ToolError::new(format!(
            "A middleware panicked: {}",
            panic_text(panic)
        ))),
        Err(_) => {
            let at = post
                .plan
                .server(&tool)
                .map(|server| format!(" to the MCP server `{server}`"))
                .unwrap_or_default();
            Err(ToolError::new(format!(
                "The call{at} timed out after {timeout:?}, and {OUTCOME_UNKNOWN}."
            )))
        }
    };
    let ending = output.as_mut().err().and_then(|error| error.ending.take());
    let result = cx.result(output);
    spans::tool_ended(
        &tracing::Span::current(),
        &result,
        post.scope.traces_content(),
    );
    AgentMessage::Input(match ending {
        Some(ending) => Input::JobHalted {
            id,
            result,
            ending: *ending,
        },
        None => Input::JobEnded {
            id,
            result,
            journaled: false,
        },
    })
}

/// Asks the thread about a background task. A message passes the middleware of `reader`, the task's
/// agent.
pub(super) async fn manage(
    post: Arc<Invocation>,
    call: CallId,
    task: TaskId,
    mut order: TaskCommand,
    reader: Option<(Stack, Context)>,
) -> AgentMessage {
    let ended = |result| {
        AgentMessage::Input(Input::JobEnded {
            id: call.clone(),
            result,
            journaled: false,
        })
    };
    if let (TaskCommand::Message(text, updates), Some((middleware, cx))) = (&mut order, reader) {
        match middleware.before_run(&cx, std::mem::take(text)).await {
            Ok(passed) => *text = passed,
            Err(halt) => return ended(CallResult::error(format!("Not sent: {halt}"))),
        }
        updates.extend(&cx.updates());
    }
    let (answer, result) = oneshot::channel();
    post.scope
        .stage
        .thread
        .cast(ThreadMessage::Manage {
            call: call.retype(),
            task: task.retype(),
            order,
            answer,
        })
        .ok();
    // Only a thread that is going down does not answer, and it takes this agent along.
    let Ok(result) = result.await else {
        return std::future::pending().await;
    };
    ended(result)
}

pub(super) fn workflow(
    post: Arc<Invocation>,
    cx: Context,
    conversation: &Conversation,
    actor: ActorRef<AgentMessage>,
) -> impl Future<Output = AgentMessage> + use<> {
    let flow = Flow::new(
        cx,
        conversation.input(),
        conversation.visible(),
        Box::new(actor),
    );
    async move {
        let output = match flow.drive(post.plan.run_workflow(flow.clone())).await {
            Err(ToolError {
                ending: Some(ending),
                ..
            }) => return AgentMessage::Input(Input::Halt(*ending)),
            output => post.plan.middleware.screen_output(&flow, output),
        };
        let mut result = flow.result(output);
        if !result.is_error && (result.transfer.is_none() || !result.text.is_empty()) {
            match post.plan.middleware.after_run(&flow, result.text).await {
                Ok(text) => {
                    result = CallResult {
                        text,
                        updates: flow.updates(),
                        ..result
                    }
                }
                Err(halt) => return AgentMessage::Input(Input::Halt(*halt.0)),
            }
        }
        AgentMessage::Flow(
            FlowInput::Returned {
                result,
                may_transfer: post.may_transfer,
            },
            None,
        )
    }
}

impl Link for ActorRef<AgentMessage> {
    fn send(&self, input: FlowInput, answer: Option<oneshot::Sender<Option<CallResult>>>) {
        self.cast(AgentMessage::Flow(input, answer)).ok();
    }

    fn define(&self, ask: CallId, agent: Agent) {
        self.cast(AgentMessage::Guest(ask, agent)).ok();
    }
}
