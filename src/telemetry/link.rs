//! A span's identity in W3C's `traceparent` and `tracestate`. Without the feature `otel` no span
//! has one.
//!
//! A run stores both in one string: the `traceparent`, and then a space and the `tracestate` if
//! there is one.

use tracing::Span;

/// What a request carries so that its receiver can continue a trace.
pub(crate) struct Headers {
    pub(crate) traceparent: String,
    pub(crate) tracestate: Option<String>,
}

/// The headers `traceparent` and `tracestate`, with which a request that is made now continues the
/// current trace. There are none unless the current span is exported.
pub fn trace_headers() -> impl Iterator<Item = (&'static str, String)> {
    headers(&Span::current()).into_iter().flat_map(|headers| {
        let state = headers.tracestate.map(|state| ("tracestate", state));
        [("traceparent", headers.traceparent)]
            .into_iter()
            .chain(state)
    })
}

pub(crate) fn traceparent(span: &Span) -> Option<String> {
    headers(span).map(|headers| headers.traceparent)
}

/// The identity of `span` as a run stores it.
pub(crate) fn stored(span: &Span) -> Option<String> {
    let Headers {
        traceparent,
        tracestate,
    } = headers(span)?;
    Some(match tracestate {
        Some(tracestate) => format!("{traceparent} {tracestate}"),
        None => traceparent,
    })
}

/// Makes a new span a child of one that was [`stored`].
pub(crate) fn continue_stored(span: &Span, stored: &str) {
    let (traceparent, tracestate) = split(stored);
    continue_trace_with_state(span, traceparent, tracestate);
}

fn split(stored: &str) -> (&str, &str) {
    stored.split_once(' ').unwrap_or((stored, ""))
}

#[cfg(feature = "otel")]
mod otel {
    use std::collections::HashMap;

    use opentelemetry::Context;
    use opentelemetry::propagation::TextMapPropagator;
    use opentelemetry::trace::TraceContextExt;
    use opentelemetry_sdk::propagation::TraceContextPropagator;
    use tracing_opentelemetry::OpenTelemetrySpanExt;

    use super::{Headers, Span, split};

    fn context(traceparent: &str, tracestate: &str) -> Option<Context> {
        let carrier = HashMap::from([
            ("traceparent".to_owned(), traceparent.to_owned()),
            ("tracestate".to_owned(), tracestate.to_owned()),
        ]);
        let context = TraceContextPropagator::new().extract_with_context(&Context::new(), &carrier);
        let is_valid = context.span().span_context().is_valid();
        is_valid.then_some(context)
    }

    /// Makes a new span a child of the one that a `traceparent` header names. A header that is not
    /// valid changes nothing.
    pub fn continue_trace(span: &Span, traceparent: &str) {
        continue_trace_with_state(span, traceparent, "");
    }

    /// Like [`continue_trace`], with the `tracestate` header of the same request, which may be
    /// empty.
    pub fn continue_trace_with_state(span: &Span, traceparent: &str, tracestate: &str) {
        if let Some(context) = context(traceparent, tracestate) {
            // This fails only for a span that is not exported, or that has started.
            span.set_parent(context).ok();
        }
    }

    /// Links `span` to one that was [`stored`](super::stored).
    pub(crate) fn link(span: &Span, stored: &str) {
        let (traceparent, tracestate) = split(stored);
        if let Some(context) = context(traceparent, tracestate) {
            span.add_link(context.span().span_context().clone());
        }
    }

    pub(crate) fn headers(span: &Span) -> Option<Headers> {
        if span.is_disabled() {
            return None;
        }
        let mut carrier = HashMap::new();
        TraceContextPropagator::new().inject_context(&span.context(), &mut carrier);
        let tracestate = carrier
            .remove("tracestate")
            .filter(|state| !state.is_empty());
        Some(Headers {
            traceparent: carrier.remove("traceparent")?,
            tracestate,
        })
    }
}

#[cfg(feature = "otel")]
pub use otel::{continue_trace, continue_trace_with_state};
#[cfg(feature = "otel")]
pub(crate) use otel::{headers, link};

#[cfg(not(feature = "otel"))]
fn continue_trace_with_state(_: &Span, _: &str, _: &str) {}

#[cfg(not(feature = "otel"))]
pub(crate) fn link(_: &Span, _: &str) {}

#[cfg(not(feature = "otel"))]
pub(crate) fn headers(_: &Span) -> Option<Headers> {
    None
}
