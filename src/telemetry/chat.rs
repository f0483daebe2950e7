//! The span and the metrics of one model call.
//!
//! A chain of fallbacks may try several models for it. The span names the last, and each try is
//! measured under its own.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use reqwest::Url;
use tracing::field::Empty;
use tracing::{Instrument, Span};

use super::content;
use super::spans::{fail, number, span};
use crate::model::{Progress, Reply, Request};
use crate::util::lock;
use crate::{Model, ModelError, Usage};

tokio::task_local! {
    /// Lets a model report its try through whatever a host has wrapped around it.
    static ATTEMPT: Arc<Mutex<Attempt>>;
}

/// One model's try at a call, its retries included.
struct Attempt {
    model: String,
    provider: String,
    host: Option<String>,
    port: Option<i64>,
    /// Taken when the duration has been measured.
    started: Option<Instant>,
}

macro_rules! measure {
    ($attempt:expr, $($fields:tt)*) => {
        tracing::event!(target: "greenroom::metrics", parent: None, tracing::Level::DEBUG, {
            $($fields)*, gen_ai.operation.name = "chat", gen_ai.provider.name = &*$attempt.provider,
            gen_ai.request.model = &*$attempt.model, server.address = $attempt.host.as_deref(), server.port = $attempt.port
        })
    };
}

impl Attempt {
    fn begin(model: &dyn Model) -> Self {
        Self {
            model: model.name().to_owned(),
            provider: model.provider().to_owned(),
            host: None,
            port: None,
            started: Some(Instant::now()),
        }
    }

    fn end(&mut self, outcome: Result<&Reply, &ModelError>) {
        if let Some(started) = self.started.take() {
            let seconds = started.elapsed().as_secs_f64();
            let error = outcome.err().map(|error| error.kind().name());
            measure!(
                self,
                histogram.gen_ai.client.operation.duration = seconds,
                "error.type" = error
            );
        }
        let (input, output) = match outcome {
            Ok(reply) => (reply.input_tokens, reply.output_tokens),
            Err(error) => error
                .usage()
                .map(|usage| (usage.input_tokens, usage.output_tokens))
                .unzip(),
        };
        for (kind, tokens) in [("input", input), ("output", output)] {
            if let Some(tokens) = tokens {
                measure!(
                    self,
                    histogram.gen_ai.client.token.usage = tokens,
                    "gen_ai.token.type" = kind
                );
            }
        }
    }
}

/// Names the last model that was tried in the span, also if the call is cancelled.
struct Call {
    span: Span,
    attempt: Arc<Mutex<Attempt>>,
}

impl Drop for Call {
    fn drop(&mut self) {
        if self.span.is_disabled() {
            return;
        }
        let attempt = lock(&self.attempt);
        self.span
            .record("gen_ai.provider.name", &attempt.provider)
            .record("gen_ai.request.model", &attempt.model);
        self.span
            .record("server.address", &attempt.host)
            .record("server.port", attempt.port);
        rename(&self.span, format!("chat {}", attempt.model));
    }
}

/// A model that is called outside [`chat`], as a host may do, has nothing to report to.
fn update_attempt(change: impl FnOnce(&mut Attempt)) {
    ATTEMPT.try_with(|attempt| change(&mut lock(attempt))).ok();
}

/// A chain is about to try `model`.
pub(crate) fn trying(model: &dyn Model) {
    update_attempt(|attempt| *attempt = Attempt::begin(model));
}

/// The model that a chain was trying has failed.
pub(crate) fn failed(error: &ModelError) {
    update_attempt(|attempt| attempt.end(Err(error)));
}

/// The model that is being tried is served at `url`.
pub(crate) fn served_at(url: &Url) {
    update_attempt(|attempt| {
        attempt.host = url
            .host_str()
            .map(|host| host.trim_matches(['[', ']']).to_owned());
        attempt.port = url.port_or_known_default().map(i64::from);
    });
}

/// Calls `model` in a span of its own. `charge` gets what the call cost, and `screen` the reply
/// before anyone may see it.
pub(crate) async fn chat<E: From<ModelError>>(
    model: &dyn Model,
    thread: &str,
    request: &Request,
    progress: &Progress,
    has_content: bool,
    charge: impl FnOnce(Usage),
    screen: impl FnOnce(&mut Reply) -> Result<(), E>,
) -> Result<Reply, E> {
    let span = open_span(model, thread, request, has_content);
    let call = Call {
        span,
        attempt: Arc::new(Mutex::new(Attempt::begin(model))),
    };
    let replying = model.reply(request, progress).instrument(call.span.clone());
    let outcome = ATTEMPT.scope(call.attempt.clone(), replying).await;
    lock(&call.attempt).end(outcome.as_ref());
    if let Some(usage) = outcome
        .as_ref()
        .map_or_else(ModelError::usage, |reply| Some(reply.usage()))
    {
        charge(usage);
    }
    let mut reply = outcome.inspect_err(|error| {
        fail(
            &call.span,
            error.kind().name(),
            has_content.then(|| error.to_string()).as_deref(),
        );
    })?;
    let screened = screen(&mut reply);
    if !call.span.is_disabled() {
        call.span
            .record("gen_ai.response.model", &lock(&call.attempt).model);
        describe(&call.span, &reply, has_content && screened.is_ok());
    }
    screened.map(|()| reply)
}

fn open_span(model: &dyn Model, thread: &str, request: &Request, has_content: bool) -> Span {
    span!(
        &Span::current(),
        "chat",
        model.name(),
        otel.kind = "client",
        gen_ai.provider.name = Empty,
        gen_ai.request.model = Empty,
        server.address = Empty,
        server.port = Empty,
        gen_ai.agent.name = &*request.agent,
        gen_ai.conversation.id = thread,
        gen_ai.request.temperature = request.temperature,
        gen_ai.request.max_tokens = request.max_output_tokens.map(i64::from),
        gen_ai.system_instructions =
            has_content.then(|| content::instructions(&request.instructions)),
        gen_ai.input.messages = has_content.then(|| content::input(&request.messages)),
        gen_ai.output.messages = Empty,
        gen_ai.response.model = Empty,
        gen_ai.response.finish_reasons = Empty,
        gen_ai.usage.input_tokens = Empty,
        gen_ai.usage.output_tokens = Empty,
        gen_ai.usage.cache_read.input_tokens = Empty,
        gen_ai.usage.cache_creation.input_tokens = Empty,
        gen_ai.usage.reasoning.output_tokens = Empty
    )
}

fn describe(span: &Span, reply: &Reply, has_content: bool) {
    for (field, tokens) in [
        ("gen_ai.usage.input_tokens", reply.input_tokens),
        ("gen_ai.usage.output_tokens", reply.output_tokens),
        ("gen_ai.usage.cache_read.input_tokens", reply.cached_tokens),
        (
            "gen_ai.usage.cache_creation.input_tokens",
            reply.cache_write_tokens,
        ),
        (
            "gen_ai.usage.reasoning.output_tokens",
            reply.reasoning_tokens,
        ),
    ] {
        span.record(field, tokens.map(number));
    }
    let reason = match reply.answer() {
        _ if reply.truncated => "length",
        Some(_) => "stop",
        None => "tool_call",
    };
    record_list(span, "gen_ai.response.finish_reasons", reason);
    span.record(
        "gen_ai.output.messages",
        has_content.then(|| content::output(&reply.content, reason)),
    );
}

/// `tracing` has no lists, so this goes to OpenTelemetry's span directly.
#[cfg(feature = "otel")]
fn record_list(span: &Span, field: &'static str, only_item: &'static str) {
    use opentelemetry::{Array, Value};
    use tracing_opentelemetry::OpenTelemetrySpanExt;

    span.set_attribute(field, Value::Array(Array::String(vec![only_item.into()])));
}

#[cfg(not(feature = "otel"))]
fn record_list(span: &Span, field: &'static str, only_item: &'static str) {
    span.record(field, serde_json::json!([only_item]).to_string());
}

/// The field `otel.name` has no effect on a span that has started.
#[cfg(feature = "otel")]
fn rename(span: &Span, name: String) {
    use opentelemetry::trace::TraceContextExt;
    use tracing_opentelemetry::OpenTelemetrySpanExt;

    span.context().span().update_name(name);
}

#[cfg(not(feature = "otel"))]
fn rename(_: &Span, _: String) {}
