//! The parts of a request. One that is malformed is a 400 that says why.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use futures::StreamExt;
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use super::fault::Fault;
use super::{STALL, Server};

/// A body that comes more slowly than this, beyond one [`STALL`], only holds its connection.
const MIN_BYTES_PER_SECOND: usize = 8 << 10;
/// A parsed value takes up to a hundred times the bytes of its text, so a limit on bytes alone does
/// not bound memory.
const MAX_VALUES: usize = 100_000;

pub(super) struct Body<T>(pub(super) T);
pub(super) struct Path<T>(pub(super) T);
pub(super) struct Query<T>(pub(super) T);

impl<T: DeserializeOwned> FromRequest<Arc<Server>> for Body<T> {
    type Rejection = Fault;

    async fn from_request(request: Request, server: &Arc<Server>) -> Result<Self, Fault> {
        // No form of another site can send this type.
        let kind = request
            .headers()
            .get(header::CONTENT_TYPE)
            .and_then(|kind| kind.to_str().ok())
            .unwrap_or_default();
        if !kind
            .trim_start()
            .to_ascii_lowercase()
            .starts_with("application/json")
        {
            return Err(Fault::input(
                "the body must be JSON, with the header `Content-Type: application/json`",
            ));
        }
        let body = read(request.into_body(), server.body_bytes).await?;
        let body = body.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&body);
        if !body.trim_ascii_start().starts_with(b"{") {
            return Err(Fault::input("the body must be a JSON object"));
        }
        if count_values(body) > MAX_VALUES {
            return Err(too_large(format!(
                "the body has more than {MAX_VALUES} JSON values"
            )));
        }
        let mut json = serde_json::Deserializer::from_slice(body);
        let wrong =
            |error: &dyn std::fmt::Display| Fault::input(format!("the body is wrong: {error}"));
        let value = serde_path_to_error::deserialize(&mut json).map_err(|error| wrong(&error))?;
        json.end()
            .map(|()| Self(value))
            .map_err(|error| wrong(&error))
    }
}

async fn read(body: axum::body::Body, limit: usize) -> Result<Vec<u8>, Fault> {
    let started = Instant::now();
    let mut chunks = body.into_data_stream();
    let mut bytes = Vec::new();
    let mut length = 0;
    // Reads on past the limit: a client that is still sending would see a broken connection in
    // place of the refusal.
    while length / 4 <= limit {
        let earned = Duration::from_secs((length / MIN_BYTES_PER_SECOND) as u64);
        let deadline = Instant::now().min(started + earned) + STALL;
        let late = |_| {
            Fault::new(
                StatusCode::REQUEST_TIMEOUT,
                "input",
                "the body came too slowly",
            )
        };
        let Some(chunk) = tokio::time::timeout_at(deadline, chunks.next())
            .await
            .map_err(late)?
        else {
            break;
        };
        let chunk = chunk.map_err(|_| Fault::input("the body broke off"))?;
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

fn too_large(message: String) -> Fault {
    Fault::new(StatusCode::PAYLOAD_TOO_LARGE, "input", message)
}

/// About how many values `json` holds, without building them: each follows a comma or an opening
/// bracket.
fn count_values(json: &[u8]) -> usize {
    let mut bytes = json.iter();
    let mut is_in_string = false;
    let mut count = 0;
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => is_in_string = !is_in_string,
            b'\\' => {
                bytes.next();
            }
            b',' | b'[' | b'{' if !is_in_string => count += 1,
            _ => {}
        }
    }
    count
}

impl<S: Send + Sync, T: DeserializeOwned + Send> FromRequestParts<S> for Path<T> {
    type Rejection = Fault;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Fault> {
        let path = axum::extract::Path::from_request_parts(parts, state).await;
        path.map(|path| Self(path.0))
            .map_err(|error| Fault::input(error.body_text()))
    }
}

impl<S: Send + Sync, T: DeserializeOwned> FromRequestParts<S> for Query<T> {
    type Rejection = Fault;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Fault> {
        axum::extract::Query::try_from_uri(&parts.uri)
            .map(|query| Self(query.0))
            .map_err(|error| Fault::input(error.body_text()))
    }
}

/// The parameters of a route. They are read by name, since a host may nest the routes under
/// parameters of its own.
#[derive(serde::Deserialize)]
pub(super) struct Place {
    pub(super) thread: String,
    /// Of the run, approval or invocation, if the route has one.
    #[serde(default)]
    pub(super) id: String,
}
