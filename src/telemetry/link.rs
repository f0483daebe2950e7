//! A span's identity as a W3C `traceparent`. Without the feature `otel` no span has one.

use tracing::Span;

#[cfg(feature = "otel")]
mod otel {
    use std::collections::HashMap;

    use opentelemetry::Context;
    use opentelemetry::propagation::TextMapPropagator;
    use opentelemetry::trace::TraceContextExt;
    use opentelemetry_sdk::propagation::TraceContextPropagator;
    use tracing_opentelemetry::OpenTelemetrySpanExt;

    use super::Span;

    fn context(traceparent: &str) -> Option<Context> {
        let carrier = HashMap::from([("traceparent".to_owned(), traceparent.to_owned())]);
        let context = TraceContextPropagator::new().extract_with_context(&Context::new(), &carrier);
        context.span().span_context().is_valid().then(|| context.clone())
    }

    /// Makes a new span a child of the one that a `traceparent` header names. A header that is not valid changes nothing.
    pub fn continue_trace(span: &Span, traceparent: &str) {
        context(traceparent).map(|context| span.set_parent(context));
    }

    pub(crate) fn link(span: &Span, traceparent: &str) {
        context(traceparent).into_iter().for_each(|context| span.add_link(context.span().span_context().clone()));
    }

    pub(crate) fn traceparent(span: &Span) -> Option<String> {
        let mut carrier = HashMap::new();
        TraceContextPropagator::new().inject_context(&(!span.is_disabled()).then(|| span.context())?, &mut carrier);
        carrier.remove("traceparent")
    }
}

#[cfg(feature = "otel")]
pub use otel::continue_trace;
#[cfg(feature = "otel")]
pub(crate) use otel::{link, traceparent};

#[cfg(not(feature = "otel"))]
pub(crate) fn continue_trace(_: &Span, _: &str) {}

#[cfg(not(feature = "otel"))]
pub(crate) fn link(_: &Span, _: &str) {}

#[cfg(not(feature = "otel"))]
pub(crate) fn traceparent(_: &Span) -> Option<String> {
    None
}
