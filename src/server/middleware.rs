//! What happens around the routes' handlers.

use std::panic::AssertUnwindSafe;

use axum::extract::{MatchedPath, Request, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use futures::FutureExt;
use tracing::Instrument;

use super::error::{ApiError, LogDetails};
use super::{ServerState, spans};
use crate::util::panic_text;

/// For the API's routes: gives the handler its caller and its span.
pub(super) async fn authenticate(
    State(server): ServerState,
    route: MatchedPath,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    let (mut parts, body) = request.into_parts();
    let caller = server.auth.identify(&parts, &server.origins).await?;
    parts.extensions.insert(caller);
    let span = spans::start(&parts, route.as_str());

    let request = Request::from_parts(parts, body);
    let mut response = next.run(request).instrument(span.clone()).await;

    spans::record_status(&span, response.status());
    let headers = response.headers_mut();
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    headers.insert(
        header::X_CONTENT_TYPE_OPTIONS,
        HeaderValue::from_static("nosniff"),
    );
    Ok(response)
}

/// For all routes: turns a panic into a 500, logs each 5xx, and keeps proxies from buffering
/// events.
pub(super) async fn finish(State(server): ServerState, request: Request, next: Next) -> Response {
    let method = request.method().clone();
    let route = request.extensions().get::<MatchedPath>().cloned();

    let mut response = match AssertUnwindSafe(next.run(request)).catch_unwind().await {
        Ok(response) => response,
        Err(panic) => {
            let status = StatusCode::INTERNAL_SERVER_ERROR;
            ApiError::new(status, "internal", "the server failed")
                .logged_as(format!("a panic: {}", panic_text(panic)))
                .into_response()
        }
    };

    if response.status().is_server_error() {
        let details = response.extensions().get::<LogDetails>();
        let details = details.cloned().unwrap_or_default();
        tracing::warn!(
            parent: None,
            status = response.status().as_u16(),
            %method,
            route = route.as_ref().map_or("", MatchedPath::as_str),
            error = %details.text,
            "a request failed"
        );
        if let Some(error) = &details.error {
            server.health.observe(error);
        }
    }
    let headers = response.headers_mut();
    let content_type = headers.get(header::CONTENT_TYPE);
    if content_type.is_some_and(|kind| kind == "text/event-stream") {
        headers.insert("x-accel-buffering", HeaderValue::from_static("no"));
    }
    response
}
