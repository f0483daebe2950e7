//! Every name of a span, an attribute and a metric, since the conventions (1.41) are not stable yet.
//!
//! Text from users, models and tools, that of errors included, is recorded only where `content` is true. A warning that
//! quotes an error is logged without a parent, so that it joins no span.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tracing::field::Empty;
use tracing::{Instrument, Span};

use crate::model::{Progress, Reply, Request};
use crate::turn::{CallResult, Record, Verdict};
use crate::util::{excerpt, milliseconds};
use crate::{Block, Error, Model, ModelError, Role, Status, Usage};

/// Of one attribute. Collectors refuse a whole batch that is too large.
const CONTENT_BYTES: usize = 32 << 10;

macro_rules! span {
    ($parent:expr, $operation:literal, $subject:expr, $($fields:tt)*) => {
        tracing::info_span!(
            target: "greenroom", parent: $parent, $operation,
            otel.name = format_args!("{} {}", $operation, $subject), gen_ai.operation.name = $operation,
            otel.status_code = Empty, otel.status_description = Empty, "error.type" = Empty, $($fields)*
        )
    };
}

/// One stretch of a run's work. A wait for approval or a crash ends it, and the next links to the first.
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

/// One life of an agent's actor.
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

pub(crate) fn tool(parent: &Span, name: &str, call: &str, arguments: &Value, content: bool) -> Span {
    span!(
        parent,
        "execute_tool",
        name,
        gen_ai.tool.name = name,
        gen_ai.tool.call.id = call,
        mcp.method.name = Empty,
        gen_ai.tool.call.arguments = content.then(|| cut(arguments)),
        gen_ai.tool.call.result = Empty
    )
}

pub(crate) fn wait_for_provider() -> Span {
    tracing::info_span!(target: "greenroom", "wait_for_provider")
}

#[cfg(feature = "server")]
pub(crate) fn request(method: &str, route: &str) -> Span {
    tracing::info_span!(target: "greenroom", "request", otel.name = format_args!("{method} {route}"), otel.kind = "server",
        http.request.method = method, http.route = route, http.response.status_code = Empty)
}

#[cfg(feature = "server")]
pub(crate) fn responded(request: &Span, status: u16) {
    request.record("http.response.status_code", i64::from(status));
}

#[cfg(feature = "mcp")]
pub(crate) fn calls_mcp(tool: &Span) {
    tool.record("mcp.method.name", "tools/call");
}

pub(crate) fn tool_ended(span: &Span, result: &CallResult, content: bool) {
    if result.is_error {
        fail(span, "tool_error", content.then_some(&result.text));
    } else if content {
        span.record("gen_ai.tool.call.result", excerpt(&result.text, CONTENT_BYTES));
    }
}

/// Waiting, stopping at a limit and being cancelled are no errors.
pub(crate) fn ended(span: &Span, status: &Status, content: bool) {
    let name = match status {
        Status::Answered => "answered",
        Status::Waiting => "waiting",
        Status::Stopped { .. } => "stopped",
        Status::Cancelled => "cancelled",
        Status::Failed { error } => {
            let kind = if let Error::Model(error) = error { error.kind().name() } else { error.code() };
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

pub(crate) fn died(agent: &Span, cause: &str, content: bool) {
    fail(agent, if cause.starts_with("panicked") { "panicked" } else { "killed" }, content.then_some(cause));
}

/// What one of an agent's records shows in its span.
pub(crate) fn note(agent: &Span, record: &Record, content: bool) {
    match record {
        Record::Transferred { to, reason, .. } => {
            agent.record("greenroom.status", "handed_off");
            tracing::info!(target: "greenroom", parent: agent, to = &**to, reason = reason.as_deref().filter(|_| content), "handoff");
        }
        Record::ApprovalRequested { call, tool, .. } => {
            tracing::info!(target: "greenroom", parent: agent, { gen_ai.tool.name = tool, gen_ai.tool.call.id = &**call }, "approval_requested");
        }
        Record::Decided { call, decision } => {
            let approved = !matches!(decision.verdict, Verdict::Rejected { .. });
            tracing::info!(target: "greenroom", parent: agent, { approved, gen_ai.tool.call.id = &**call }, "approval_decided");
        }
        Record::Paused => ended(agent, &Status::Waiting, content),
        Record::Ended { ending, .. } if !agent.is_disabled() => ended(agent, &ending.status(), content),
        _ => {}
    }
}

/// Another try follows, of this model or the next.
pub(crate) fn retry(error: &ModelError, delay: Duration) {
    let (status, delay_ms) = (error.status().map(i64::from), number(milliseconds(delay)));
    tracing::info!(target: "greenroom", { "error.type" = error.kind().name(), http.response.status_code = status, delay_ms }, "retry");
}

/// Says which model of a chain gave the reply.
pub(crate) fn answered_by(model: &str) {
    Span::current().record("gen_ai.response.model", model);
}

/// Calls `model` in a span of its own. `screen` is what the reply passes before anyone may see it.
pub(crate) async fn chat<E: From<ModelError>>(
    model: &dyn Model,
    thread: &str,
    request: &Request,
    progress: &Progress,
    content: bool,
    screen: impl FnOnce(&mut Reply) -> Result<(), E>,
) -> Result<Reply, E> {
    let (name, provider, started) = (model.name(), model.provider(), Instant::now());
    let messages = || request.messages.iter().map(|message| said(message.role(), message.content())).collect();
    let span = span!(
        &Span::current(),
        "chat",
        name,
        otel.kind = "client",
        gen_ai.provider.name = provider,
        gen_ai.request.model = name,
        gen_ai.agent.name = &*request.agent,
        gen_ai.conversation.id = thread,
        gen_ai.request.temperature = request.temperature,
        gen_ai.request.max_tokens = request.max_output_tokens.map(i64::from),
        gen_ai.system_instructions = content.then(|| cut(&json!([{"type": "text", "content": request.instructions}]))),
        gen_ai.input.messages = content.then(|| cut(&messages())),
        gen_ai.output.messages = Empty,
        gen_ai.response.model = Empty,
        gen_ai.response.finish_reasons = Empty,
        gen_ai.usage.input_tokens = Empty,
        gen_ai.usage.output_tokens = Empty,
        gen_ai.usage.cache_read.input_tokens = Empty,
        gen_ai.usage.cache_creation.input_tokens = Empty,
        gen_ai.usage.reasoning.output_tokens = Empty
    );
    let outcome = model.reply(request, progress).instrument(span.clone()).await;
    macro_rules! measure {
        ($($fields:tt)*) => {
            tracing::debug!(target: "greenroom::metrics", parent: None,
                { $($fields)*, gen_ai.operation.name = "chat", gen_ai.provider.name = provider, gen_ai.request.model = name }, "")
        };
    }
    let seconds = started.elapsed().as_secs_f64();
    measure!(
        histogram.gen_ai.client.operation.duration = seconds,
        "error.type" = outcome.as_ref().err().map(|error| error.kind().name())
    );
    let mut reply =
        outcome.inspect_err(|error| fail(&span, error.kind().name(), content.then(|| error.to_string()).as_deref()))?;
    for (kind, tokens) in [("input", reply.input_tokens), ("output", reply.output_tokens)] {
        tokens
            .into_iter()
            .for_each(|tokens| measure!(histogram.gen_ai.client.token.usage = tokens, "gen_ai.token.type" = kind));
    }
    let screened = screen(&mut reply);
    if !span.is_disabled() {
        describe(&span, &reply, content && screened.is_ok());
    }
    screened.map(|()| reply)
}

fn describe(span: &Span, reply: &Reply, content: bool) {
    for (field, tokens) in [
        ("gen_ai.usage.input_tokens", reply.input_tokens),
        ("gen_ai.usage.output_tokens", reply.output_tokens),
        ("gen_ai.usage.cache_read.input_tokens", reply.cached_tokens),
        ("gen_ai.usage.cache_creation.input_tokens", reply.cache_write_tokens),
        ("gen_ai.usage.reasoning.output_tokens", reply.reasoning_tokens),
    ] {
        span.record(field, tokens.map(number));
    }
    let reason = match reply.answer() {
        _ if reply.truncated => "length",
        Some(_) => "stop",
        None => "tool_call",
    };
    span.record("gen_ai.response.finish_reasons", json!([reason]).to_string());
    span.record("gen_ai.output.messages", content.then(|| cut(&json!([said(Role::Assistant, &reply.content)]))));
}

fn said(role: Role, blocks: &[Block]) -> Value {
    let part = |block: &Block| match block {
        Block::Text(text) => Some(json!({"type": "text", "content": text})),
        Block::Call(call) => {
            Some(json!({"type": "tool_call", "id": call.id, "name": call.tool, "arguments": call.arguments}))
        }
        Block::Result(result) => {
            Some(json!({"type": "tool_call_response", "id": result.call, "response": result.text}))
        }
        Block::Attachment(_) | Block::Opaque { .. } => None,
    };
    json!({"role": role, "parts": blocks.iter().filter_map(part).collect::<Value>()})
}

fn fail(span: &Span, kind: &str, message: Option<&str>) {
    span.record("error.type", kind).record("otel.status_code", "ERROR");
    span.record("otel.status_description", message.map(|message| excerpt(message, 1000)));
}

fn cut(json: &Value) -> String {
    excerpt(&json.to_string(), CONTENT_BYTES)
}

/// An unsigned number would be exported as text.
fn number(count: u64) -> i64 {
    count.try_into().unwrap_or(i64::MAX)
}
