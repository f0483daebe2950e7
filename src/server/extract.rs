//! The parts of a request. One that is malformed is a 400 that says why.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures::StreamExt;
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use super::error::ApiError;
use super::{CLIENT_TIMEOUT, Server};
use crate::Attachment;
use crate::util::count_json_values;

/// A body may fall one [`CLIENT_TIMEOUT`] behind this rate, so that a slow one cannot hold its
/// connection for ever.
const MIN_BYTES_PER_SECOND: usize = 8 << 10;
/// A parsed value takes up to a hundred times the bytes of its text, so a limit on bytes alone does
/// not bound memory.
const MAX_VALUES: usize = 100_000;
const JSON_TYPES: [&str; 2] = ["application/json", "application/a2a+json"];
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

pub(super) struct Body<T>(pub(super) T);
pub(super) struct Path<T>(pub(super) T);
pub(super) struct Query<T>(pub(super) T);

impl<T: DeserializeOwned> FromRequest<Arc<Server>> for Body<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, server: &Arc<Server>) -> Result<Self, ApiError> {
        let body = read_json(request, server).await?;
        if !body.trim_ascii_start().starts_with(b"{") {
            return Err(ApiError::input("the body must be a JSON object"));
        }
        let mut json = serde_json::Deserializer::from_slice(&body);
        let wrong =
            |error: &dyn std::fmt::Display| ApiError::input(format!("the body is wrong: {error}"));
        let value = serde_path_to_error::deserialize(&mut json).map_err(|error| wrong(&error))?;
        json.end().map_err(|error| wrong(&error))?;
        Ok(Self(value))
    }
}

/// The text of a body that is said to be JSON, and is within the limits.
pub(super) async fn read_json(request: Request, server: &Server) -> Result<Vec<u8>, ApiError> {
    // Requiring these types keeps out the forms of other sites, which cannot send them.
    let content_type = header(request.headers(), "content-type").unwrap_or_default();
    let content_type = content_type.trim_start().to_ascii_lowercase();
    if !JSON_TYPES.iter().any(|json| content_type.starts_with(json)) {
        return Err(ApiError::input(
            "the body must be JSON, with the header `Content-Type: application/json`",
        ));
    }
    let mut body = read(request.into_body(), server.max_body_bytes).await?;
    if body.starts_with(BYTE_ORDER_MARK) {
        body.drain(..BYTE_ORDER_MARK.len());
    }
    if count_json_values(&body) > MAX_VALUES {
        return Err(too_large(format!(
            "the body has more than {MAX_VALUES} JSON values"
        )));
    }
    Ok(body)
}

async fn read(body: axum::body::Body, limit: usize) -> Result<Vec<u8>, ApiError> {
    let started = Instant::now();
    let mut chunks = body.into_data_stream();
    let mut bytes = Vec::new();
    let mut length = 0;
    // Reads on past the limit: a client that is still sending would see a broken connection in
    // place of the refusal.
    while length / 4 <= limit {
        let allowance = Duration::from_secs((length / MIN_BYTES_PER_SECOND) as u64);
        let deadline = Instant::now().min(started + allowance) + CLIENT_TIMEOUT;
        let Ok(next) = tokio::time::timeout_at(deadline, chunks.next()).await else {
            let message = "the body came too slowly";
            return Err(ApiError::new(StatusCode::REQUEST_TIMEOUT, "input", message));
        };
        let Some(chunk) = next else { break };
        let chunk = chunk.map_err(|_| ApiError::input("the body broke off"))?;
        length += chunk.len();
        if length <= limit {
            bytes.extend_from_slice(&chunk);
        }
    }
    if length > limit {
        return Err(too_large(format!(
            "the body is longer than the limit of {limit} bytes"
        )));
    }
    Ok(bytes)
}

fn too_large(message: String) -> ApiError {
    ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "input", message)
}

impl<S: Send + Sync, T: DeserializeOwned + Send> FromRequestParts<S> for Path<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, ApiError> {
        let path = axum::extract::Path::from_request_parts(parts, state).await;
        path.map(|path| Self(path.0))
            .map_err(|error| ApiError::input(error.body_text()))
    }
}

impl<S: Send + Sync, T: DeserializeOwned> FromRequestParts<S> for Query<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        axum::extract::Query::try_from_uri(&parts.uri)
            .map(|query| Self(query.0))
            .map_err(|error| ApiError::input(error.body_text()))
    }
}

/// The parameters of a route. They are read by name, since a host may nest the routes under
/// parameters of its own.
#[derive(serde::Deserialize)]
pub(super) struct PathIds {
    pub(super) thread: String,
    /// The id of the run, approval or invocation. Empty if the route has none.
    #[serde(default)]
    pub(super) id: String,
}

/// A header's value, which is empty if it is not ASCII.
pub(super) fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    Some(headers.get(name)?.to_str().unwrap_or_default())
}

pub(super) fn attachment(base64: &str) -> Result<Attachment, ApiError> {
    let bytes = STANDARD
        .decode(base64.split_whitespace().collect::<String>())
        .map_err(|error| ApiError::input(format!("an attachment is not base64: {error}")))?;
    Ok(Attachment::new(bytes)?)
}

pub(super) fn parse_time(name: &str, text: Option<String>) -> Result<Option<SystemTime>, ApiError> {
    let Some(text) = text else {
        return Ok(None);
    };
    match text.parse::<jiff::Timestamp>().map(SystemTime::try_from) {
        Ok(Ok(time)) => Ok(Some(time)),
        _ => Err(ApiError::input(format!(
            "`{name}` must be a time in RFC 3339, such as 2026-03-01T09:00:00Z"
        ))),
    }
}
