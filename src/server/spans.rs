//! The span of a request, after OpenTelemetry's conventions for HTTP servers.

use axum::http::request::Parts;
use axum::http::{Method, StatusCode};
use tracing::Span;
use tracing::field::Empty;

pub(super) fn start(request: &Parts, route: &str) -> Span {
    // A console's polling is not worth a trace, and a host's own span stands for the request.
    if request.method != Method::POST || !Span::current().is_none() {
        return Span::none();
    }
    let method = request.method.as_str();
    let span = tracing::info_span!(
        target: "greenroom",
        "request",
        otel.name = format_args!("{method} {route}"),
        otel.kind = "server",
        http.request.method = method,
        http.route = route,
        http.response.status_code = Empty,
        otel.status_code = Empty,
        "error.type" = Empty
    );
    #[cfg(feature = "otel")]
    continue_trace(&span, &request.headers);
    span
}

#[cfg(feature = "otel")]
fn continue_trace(span: &Span, headers: &axum::http::HeaderMap) {
    if let Some(traceparent) = super::extract::header(headers, "traceparent") {
        let states = headers.get_all("tracestate").iter();
        let states: Vec<_> = states.filter_map(|value| value.to_str().ok()).collect();
        crate::telemetry::continue_trace_with_state(span, traceparent, &states.join(","));
    }
}

pub(super) fn record_status(span: &Span, status: StatusCode) {
    span.record("http.response.status_code", i64::from(status.as_u16()));
    if status.is_server_error() {
        span.record("error.type", status.as_str());
        span.record("otel.status_code", "ERROR");
    }
}
