//! The span and the metrics of one model call.
//!
//! A chain of fallbacks may try several models for one call. The span names the last of them, and
//! each attempt is measured under its own model.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use reqwest::Url;
use tracing::field::Empty;
use tracing::{Instrument, Span};

use super::content;
use super::spans::{fail, number, span};
use crate::util::lock;
use crate::{Block, Message, ModelError};

tokio::task_local! {
    /// Lets a model report its attempt through whatever a host has wrapped around it.
    static ATTEMPT: Arc<Mutex<Attempt>>;
}

/// What a span shows of a request.
pub(crate) struct ChatRequest<'a> {
    pub(crate) model: &'a str,
    pub(crate) provider: &'a str,
    pub(crate) agent: &'a str,
    pub(crate) thread: &'a str,
    pub(crate) temperature: Option<f64>,
    pub(crate) max_output_tokens: Option<u32>,
    /// `None` unless content is traced.
    pub(crate) instructions: Option<&'a str>,
    /// `None` unless content is traced.
    pub(crate) messages: Option<&'a [Message]>,
}

/// The token counts that a provider has reported.
#[derive(Default)]
pub(crate) struct Tokens {
    pub(crate) input: Option<u64>,
    pub(crate) output: Option<u64>,
    pub(crate) cache_read: Option<u64>,
    pub(crate) cache_write: Option<u64>,
    pub(crate) reasoning: Option<u64>,
}

pub(crate) enum FinishReason {
    Stop,
    ToolCall,
    Length,
}

/// The span of one model call.
pub(crate) struct ChatSpan {
    span: Span,
    attempt: Arc<Mutex<Attempt>>,
}

impl ChatSpan {
    /// Opens the span, as a child of the current one.
    pub(crate) fn open(request: &ChatRequest<'_>) -> Self {
        let span = span!(
            &Span::current(),
            "chat",
            request.model,
            otel.kind = "client",
            gen_ai.provider.name = Empty,
            gen_ai.request.model = Empty,
            server.address = Empty,
            server.port = Empty,
            gen_ai.agent.name = request.agent,
            gen_ai.conversation.id = request.thread,
            gen_ai.request.temperature = request.temperature,
            gen_ai.request.max_tokens = request.max_output_tokens.map(i64::from),
            gen_ai.system_instructions = request.instructions.map(content::instructions),
            gen_ai.input.messages = request.messages.map(content::input),
            gen_ai.output.messages = Empty,
            gen_ai.response.model = Empty,
            gen_ai.response.finish_reasons = Empty,
            gen_ai.usage.input_tokens = Empty,
            gen_ai.usage.output_tokens = Empty,
            gen_ai.usage.cache_read.input_tokens = Empty,
            gen_ai.usage.cache_creation.input_tokens = Empty,
            gen_ai.usage.reasoning.output_tokens = Empty
        );
        let attempt = Attempt::start(request.model, request.provider);
        Self {
            span,
            attempt: Arc::new(Mutex::new(attempt)),
        }
    }

    pub(crate) fn is_enabled(&self) -> bool {
        !self.span.is_disabled()
    }

    /// Runs `call` within the span, where it can report its attempts.
    pub(crate) fn scope<F: Future>(&self, call: F) -> impl Future<Output = F::Output> {
        ATTEMPT.scope(self.attempt.clone(), call.instrument(self.span.clone()))
    }

    /// Measures the last attempt, which has succeeded.
    pub(crate) fn replied(&self, tokens: &Tokens) {
        lock(&self.attempt).measure(tokens, None);
    }

    /// Measures the last attempt, which has failed, and marks the span as an error.
    pub(crate) fn failed(&self, error: &ModelError, content: bool) {
        lock(&self.attempt).measure_failure(error);
        let message = content.then(|| error.to_string());
        fail(&self.span, error.kind().name(), message.as_deref());
    }

    /// `output` is `None` unless content is traced.
    pub(crate) fn record_reply(
        &self,
        tokens: &Tokens,
        reason: FinishReason,
        output: Option<&[Block]>,
    ) {
        let span = &self.span;
        span.record("gen_ai.response.model", &lock(&self.attempt).model);
        for (field, count) in [
            ("gen_ai.usage.input_tokens", tokens.input),
            ("gen_ai.usage.output_tokens", tokens.output),
            ("gen_ai.usage.cache_read.input_tokens", tokens.cache_read),
            (
                "gen_ai.usage.cache_creation.input_tokens",
                tokens.cache_write,
            ),
            ("gen_ai.usage.reasoning.output_tokens", tokens.reasoning),
        ] {
            span.record(field, count.map(number));
        }
        let reason = match reason {
            FinishReason::Stop => "stop",
            FinishReason::ToolCall => "tool_call",
            FinishReason::Length => "length",
        };
        record_list(span, "gen_ai.response.finish_reasons", reason);
        let output = output.map(|blocks| content::output(blocks, reason));
        span.record("gen_ai.output.messages", output);
    }
}

/// The last model that was tried is recorded on drop, so that a cancelled call names it too.
impl Drop for ChatSpan {
    fn drop(&mut self) {
        if self.span.is_disabled() {
            return;
        }
        let attempt = lock(&self.attempt);
        self.span
            .record("gen_ai.provider.name", &attempt.provider)
            .record("gen_ai.request.model", &attempt.model)
            .record("server.address", &attempt.host)
            .record("server.port", attempt.port);
        rename(&self.span, format!("chat {}", attempt.model));
    }
}

/// One model's attempt at a call, its retries included.
struct Attempt {
    model: String,
    provider: String,
    host: Option<String>,
    port: Option<i64>,
    /// `None` once the duration has been measured.
    started: Option<Instant>,
}

macro_rules! metric {
    ($attempt:expr, $($fields:tt)*) => {
        tracing::event!(target: "greenroom::metrics", parent: None, tracing::Level::DEBUG, {
            $($fields)*,
            gen_ai.operation.name = "chat",
            gen_ai.provider.name = &*$attempt.provider,
            gen_ai.request.model = &*$attempt.model,
            server.address = $attempt.host.as_deref(),
            server.port = $attempt.port
        })
    };
}

impl Attempt {
    fn start(model: &str, provider: &str) -> Self {
        Self {
            model: model.to_owned(),
            provider: provider.to_owned(),
            host: None,
            port: None,
            started: Some(Instant::now()),
        }
    }

    fn measure(&mut self, tokens: &Tokens, error_type: Option<&str>) {
        if let Some(started) = self.started.take() {
            let seconds = started.elapsed().as_secs_f64();
            metric!(
                self,
                histogram.gen_ai.client.operation.duration = seconds,
                "error.type" = error_type
            );
        }
        for (kind, count) in [("input", tokens.input), ("output", tokens.output)] {
            if let Some(count) = count {
                metric!(
                    self,
                    histogram.gen_ai.client.token.usage = count,
                    "gen_ai.token.type" = kind
                );
            }
        }
    }

    fn measure_failure(&mut self, error: &ModelError) {
        let billed = Tokens {
            input: error.usage().map(|usage| usage.input_tokens),
            output: error.usage().map(|usage| usage.output_tokens),
            ..Tokens::default()
        };
        self.measure(&billed, Some(error.kind().name()));
    }
}

/// Does nothing outside [`ChatSpan::scope`], as when a host calls a model itself.
fn update_attempt(change: impl FnOnce(&mut Attempt)) {
    ATTEMPT.try_with(|attempt| change(&mut lock(attempt))).ok();
}

/// Reports that a chain of fallbacks is about to try `model`.
pub(crate) fn attempt_started(model: &str, provider: &str) {
    update_attempt(|attempt| *attempt = Attempt::start(model, provider));
}

/// Reports that the model which a chain of fallbacks was trying has failed.
pub(crate) fn attempt_failed(error: &ModelError) {
    update_attempt(|attempt| attempt.measure_failure(error));
}

/// Reports the address of the model that is being tried.
pub(crate) fn served_at(url: &Url) {
    update_attempt(|attempt| {
        attempt.host = url
            .host_str()
            .map(|host| host.trim_matches(['[', ']']).to_owned());
        attempt.port = url.port_or_known_default().map(i64::from);
    });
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
