//! The spans of a run. The conventions (1.41) are not stable yet, so all their names stay within
//! this folder.
//!
//! Text from users, models and tools, that of errors included, is recorded only where `content` is
//! true. A warning that quotes an error is logged without a parent, so that it joins no span.

use std::time::Duration;

use serde_json::Value;
use tracing::Span;
use tracing::field::Empty;

use super::content;
use crate::turn::{CallResult, Record, Subject};
use crate::util::{excerpt, milliseconds};
use crate::{Error, ModelError, Status, Usage, WaitEnd};

macro_rules! span {
    ($parent:expr, $operation:literal, $subject:expr, $($fields:tt)*) => {
        tracing::info_span!(
            target: "greenroom",
            parent: $parent,
            $operation,
            otel.name = format_args!("{} {}", $operation, $subject),
            gen_ai.operation.name = $operation,
            otel.status_code = Empty,
            otel.status_description = Empty,
            "error.type" = Empty,
            $($fields)*
        )
    };
}
pub(super) use span;

/// The span of a run, until it ends, waits or crashes. When the run is resumed, its
/// new span links to the first.
pub(crate) fn run(parent: &Span, entry: &str, thread: &str, run: &str) -> Span {
    span!(
        parent,
        "invoke_workflow",
        entry,
        gen_ai.workflow.name = entry,
        gen_ai.conversation.id = thread,
        greenroom.run = run,
        greenroom.status = Empty,
        gen_ai.usage.input_tokens = Empty,
        gen_ai.usage.output_tokens = Empty
    )
}

/// The span of an agent's actor, from its start until it stops or dies.
pub(crate) fn agent(
    parent: &Span,
    name: &str,
    thread: &str,
    invocation: &str,
    provider: &str,
    restarts: usize,
) -> Span {
    span!(
        parent,
        "invoke_agent",
        name,
        gen_ai.agent.name = name,
        gen_ai.conversation.id = thread,
        gen_ai.provider.name = provider,
        greenroom.invocation = invocation,
        greenroom.restarts = restarts as i64,
        greenroom.status = Empty
    )
}

pub(crate) fn tool(
    parent: &Span,
    name: &str,
    call: &str,
    arguments: &Value,
    content: bool,
) -> Span {
    span!(
        parent,
        "execute_tool",
        name,
        gen_ai.tool.name = name,
        gen_ai.tool.call.id = call,
        mcp.method.name = Empty,
        gen_ai.tool.call.arguments = content.then(|| content::arguments(arguments)),
        gen_ai.tool.call.result = Empty
    )
}

pub(crate) fn wait_for_provider() -> Span {
    tracing::info_span!(target: "greenroom", "wait_for_provider")
}

#[cfg(feature = "mcp")]
pub(crate) fn calls_mcp(tool: &Span) {
    tool.record("mcp.method.name", "tools/call");
}

pub(crate) fn tool_ended(span: &Span, result: &CallResult, content: bool) {
    if result.is_error {
        fail(span, "tool_error", content.then_some(&result.text));
    } else if content {
        span.record(
            "gen_ai.tool.call.result",
            excerpt(&result.text, content::MAX_BYTES),
        );
    }
}

/// Records how a run or an agent ended. Only a failure marks the span as an error.
pub(crate) fn ended(span: &Span, status: &Status, content: bool) {
    let name = match status {
        Status::Answered => "answered",
        Status::Waiting => "waiting",
        Status::Stopped { .. } => "stopped",
        Status::Cancelled => "cancelled",
        Status::Failed { error } => {
            let kind = if let Error::Model(error) = error {
                error.kind().name()
            } else {
                error.code()
            };
            fail(span, kind, content.then(|| error.to_string()).as_deref());
            "failed"
        }
    };
    span.record("greenroom.status", name);
}

pub(crate) fn spent(run: &Span, usage: Usage) {
    run.record("gen_ai.usage.input_tokens", number(usage.input_tokens));
    run.record("gen_ai.usage.output_tokens", number(usage.output_tokens));
}

pub(crate) fn died(agent: &Span, class: &str, cause: &str, content: bool) {
    fail(agent, class, content.then_some(cause));
}

/// Shows one of an agent's records in its span, if it is of a kind that traces show.
pub(crate) fn note(agent: &Span, record: &Record, content: bool) {
    match record {
        Record::Transferred { to, reason, .. } => {
            agent.record("greenroom.status", "handed_off");
            tracing::info!(
                target: "greenroom",
                parent: agent,
                to = &**to,
                reason = reason.as_deref().filter(|_| content),
                "handoff"
            );
        }
        Record::WaitOpened(wait) => match &wait.subject {
            Subject::Approval { tool, .. } => tracing::info!(
                target: "greenroom",
                parent: agent,
                { gen_ai.tool.name = tool, gen_ai.tool.call.id = wait.id.as_str() },
                "approval_requested"
            ),
            _ => tracing::info!(
                target: "greenroom",
                parent: agent,
                { wait = wait.id.as_str(), kind = wait.to_wait().kind.as_str() },
                "wait_started"
            ),
        },
        Record::Resolved { wait, resolution } if wait.is_approval() => {
            let approved = resolution.verdict.end() == WaitEnd::Answered;
            tracing::info!(
                target: "greenroom",
                parent: agent,
                { approved, gen_ai.tool.call.id = wait.as_str() },
                "approval_decided"
            );
        }
        Record::Resolved { wait, resolution } => tracing::info!(
            target: "greenroom",
            parent: agent,
            { wait = wait.as_str(), end = resolution.verdict.end().as_str() },
            "wait_ended"
        ),
        Record::Paused => ended(agent, &Status::Waiting, content),
        Record::Ended { ending, .. } if !agent.is_disabled() => {
            ended(agent, &ending.status(), content)
        }
        _ => {}
    }
}

/// Logs that a model call failed and is retried, with the same model or with a fallback.
pub(crate) fn retry(error: &ModelError, delay: Duration) {
    let status = error.status().map(i64::from);
    let delay_ms = number(milliseconds(delay));
    tracing::info!(
        target: "greenroom",
        { "error.type" = error.kind().name(), http.response.status_code = status, delay_ms },
        "retry"
    );
}

pub(super) fn fail(span: &Span, kind: &str, message: Option<&str>) {
    span.record("error.type", kind)
        .record("otel.status_code", "ERROR");
    span.record(
        "otel.status_description",
        message.map(|message| excerpt(message, 1000)),
    );
}

/// Converts a count for a span, where an unsigned number would be exported as text.
pub(super) fn number(count: u64) -> i64 {
    count.try_into().unwrap_or(i64::MAX)
}
