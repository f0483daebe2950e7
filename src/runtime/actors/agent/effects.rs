//! Slow work, which runs beside the actor and ends in a message to it.

use std::future::pending;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures::FutureExt;
use futures::channel::mpsc;
use ractor::ActorRef;
use serde_json::Value;
use tokio::sync::oneshot;

use super::invocation::Invocation;
use crate::agent::Answer;
use crate::id::{CallId, TaskId};
use crate::middleware::Stack;
use crate::runtime::protocol::{AgentMessage, ClaimMessage};
use crate::telemetry::spans;
use crate::turn::{
    Attempt, CallResult, Conversation, FlowInput, Input, OUTCOME_UNKNOWN, Subject, TaskCommand,
    TaskInput, WaitRequest,
};
use crate::util::panic_text;
use crate::{Context, Flow, ToolError};

/// Reads a subagent's records, and lets middleware see its task unless those show that it has begun.
pub(super) async fn prepare(
    invocation: Arc<Invocation>,
    cx: Context,
    task: TaskInput,
    attempt: Attempt,
) -> AgentMessage {
    let claim = &invocation.run.claim;
    let conversation = match attempt {
        Attempt::First => Ok(Conversation::with_state(cx.thread_state())),
        Attempt::Resumed => claim.read_log(&invocation.log, cx.thread_state()).await,
    };
    let conversation = match conversation {
        Ok(conversation) => Box::new(conversation),
        Err(error) => {
            // The thread ends its claim, and this agent with it.
            claim.send(ClaimMessage::StoreFailed(error));
            return pending().await;
        }
    };
    if conversation.turn_id().is_some() {
        return AgentMessage::Take {
            conversation,
            opening: None,
            attempt,
        };
    }
    match invocation.agent.screen_task(&cx, task.text).await {
        Ok(text) => {
            let opening = invocation.opening(TaskInput { text, ..task }, cx.updates());
            AgentMessage::Take {
                conversation,
                opening: Some(opening.into()),
                attempt,
            }
        }
        Err(halt) => AgentMessage::Refused(*halt.0),
    }
}

/// Runs a tool, or only its middleware if its result has been `received` from outside. Whatever they
/// do, the call gets a result.
pub(super) async fn tool(
    invocation: Arc<Invocation>,
    cx: Context,
    id: CallId,
    tool: String,
    arguments: Value,
    received: Option<Result<String, String>>,
) -> AgentMessage {
    let Invocation { agent, run, .. } = &*invocation;
    let timeout = agent
        .timeout(&tool)
        .unwrap_or(run.runtime().limits.tool_timeout);
    let call = AssertUnwindSafe(agent.call(&cx, &tool, arguments, received)).catch_unwind();
    let mut output = match tokio::time::timeout(timeout, call).await {
        Ok(Ok(output)) => output,
        Ok(Err(panic)) => Err(ToolError::new(format!(
            "A middleware panicked: {}",
            panic_text(panic)
        ))),
        Err(_) => {
            let server = agent
                .server(&tool)
                .map(|server| format!(" to the MCP server `{server}`"));
            let server = server.unwrap_or_default();
            let text =
                format!("The call{server} timed out after {timeout:?}, and {OUTCOME_UNKNOWN}.");
            Err(ToolError::new(text))
        }
    };
    if let Ok(output) = &mut output
        && output.waits()
    {
        let question = output.question_mut().map(|asked| WaitRequest {
            subject: Subject::Question(std::mem::take(&mut asked.question)),
            deadline: None,
            memo: Some(asked.memo.take()),
        });
        return AgentMessage::input(Input::JobSuspended {
            id,
            question: question.map(Box::new),
            updates: cx.updates(),
        });
    }
    let ending = output.as_mut().err().and_then(|error| error.ending.take());
    let result = cx.result(output);
    spans::tool_ended(&tracing::Span::current(), &result, run.traces_content());
    AgentMessage::input(match ending {
        Some(ending) => Input::JobHalted {
            id,
            result,
            ending: *ending,
        },
        None => Input::JobEnded { id, result },
    })
}

/// Asks the thread about a background task. A message first passes `reader`, the middleware of the
/// task's agent.
pub(super) async fn manage_task(
    invocation: Arc<Invocation>,
    call: CallId,
    task: TaskId,
    mut command: TaskCommand,
    reader: Option<(Stack, Context)>,
) -> AgentMessage {
    let ended = |result| {
        AgentMessage::input(Input::JobEnded {
            id: call.clone(),
            result,
        })
    };
    if let (TaskCommand::Message(text, updates), Some((middleware, cx))) = (&mut command, reader) {
        match middleware.before_run(&cx, std::mem::take(text)).await {
            Ok(passed) => *text = passed,
            Err(halt) => return ended(CallResult::error(format!("Not sent: {halt}"))),
        }
        updates.extend(&cx.updates());
    }
    let (answer, result) = oneshot::channel();
    let message = ClaimMessage::ManageTask {
        call: call.clone(),
        task,
        command,
        answer,
    };
    invocation.run.claim.send(message);
    match result.await {
        Ok(result) => ended(result),
        // Only a thread whose claim is ending does not answer, and that ends this agent too.
        Err(_) => pending().await,
    }
}

/// Runs a workflow's code from its start.
pub(super) fn workflow(
    invocation: Arc<Invocation>,
    cx: Context,
    conversation: &Conversation,
    actor: ActorRef<AgentMessage>,
    answers: mpsc::UnboundedReceiver<Answer>,
) -> impl Future<Output = AgentMessage> + use<> {
    let flow = Flow::new(
        cx,
        conversation.input(),
        conversation.visible(),
        conversation
            .expected_output(&invocation.agent.settings)
            .cloned(),
        Box::new(actor),
    );
    async move {
        let Invocation {
            agent,
            may_transfer,
            ..
        } = &*invocation;
        let output = match flow.drive(agent.run_workflow(flow.clone()), answers).await {
            Err(ToolError {
                ending: Some(ending),
                ..
            }) => {
                return AgentMessage::input(Input::Halt(*ending));
            }
            output => agent.middleware.screen_output(&flow, output),
        };
        let mut result = flow.result(output);
        let is_answer = !result.is_error && (result.transfer.is_none() || !result.text.is_empty());
        if is_answer && !agent.is_script() {
            match agent.middleware.after_run(&flow, result.text).await {
                Ok(text) => {
                    result = CallResult {
                        text,
                        updates: flow.updates(),
                        ..result
                    }
                }
                Err(halt) => return AgentMessage::input(Input::Halt(*halt.0)),
            }
        }
        AgentMessage::Flow(FlowInput::Returned {
            result,
            may_transfer: *may_transfer,
        })
    }
}
