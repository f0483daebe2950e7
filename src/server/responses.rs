//! What every response passes on its way out.

use std::panic::AssertUnwindSafe;

use axum::extract::{MatchedPath, Request, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use futures::FutureExt;

use super::App;
use super::fault::{Fault, Report};
use crate::util::panic_text;

/// Logs each 5xx, turns a panic into one, and keeps proxies from holding events back.
pub(super) async fn finish(State(server): App, request: Request, next: Next) -> Response {
    let method = request.method().clone();
    let route = request.extensions().get::<MatchedPath>().cloned();
    let mut response = AssertUnwindSafe(next.run(request))
        .catch_unwind()
        .await
        .unwrap_or_else(|panic| {
            let fault = Fault::new(
                StatusCode::INTERNAL_SERVER_ERROR,
                "internal",
                "the server failed",
            );
            fault
                .logged_as(format!("a panic: {}", panic_text(panic)))
                .into_response()
        });

    let status = response.status();
    if status.is_server_error() {
        let report = response
            .extensions()
            .get::<Report>()
            .cloned()
            .unwrap_or_default();
        let route = route.as_ref().map_or("", MatchedPath::as_str);
        tracing::warn!(parent: None, status = status.as_u16(), %method, route, error = %report.text, "a request failed");
        if let Some(error) = &report.error {
            server.health.observe(error);
        }
    }
    if response
        .headers()
        .get(header::CONTENT_TYPE)
        .is_some_and(|kind| kind == "text/event-stream")
    {
        response
            .headers_mut()
            .insert("x-accel-buffering", HeaderValue::from_static("no"));
    }
    response
}
