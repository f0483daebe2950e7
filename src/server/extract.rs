//! The parts of a request. One that is malformed is a 400 that says why.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use futures::StreamExt;
use serde::de::DeserializeOwned;

use super::Server;
use super::fault::Fault;

const PATIENCE: Duration = Duration::from_mins(1);

pub(super) struct Body<T>(pub(super) T);
pub(super) struct Path<T>(pub(super) T);
pub(super) struct Query<T>(pub(super) T);

impl<T: DeserializeOwned> FromRequest<Arc<Server>> for Body<T> {
    type Rejection = Fault;

    async fn from_request(request: Request, server: &Arc<Server>) -> Result<Self, Fault> {
        // No form of another site can send this type.
        let kind = request.headers().get(header::CONTENT_TYPE).and_then(|kind| kind.to_str().ok()).unwrap_or_default();
        if !kind.trim_start().to_ascii_lowercase().starts_with("application/json") {
            return Err(Fault::input("the body must be JSON, with the header `Content-Type: application/json`"));
        }
        let (mut chunks, mut body, limit) = (request.into_body().into_data_stream(), Vec::new(), server.body_bytes);
        let read = async {
            // A client that is still sending would see a broken connection in place of the refusal.
            let mut length = 0usize;
            while let Some(chunk) = chunks.next().await.filter(|_| length / 4 <= limit) {
                let chunk = chunk.map_err(|_| Fault::input("the body broke off"))?;
                length += chunk.len();
                body.extend(if length <= limit { &chunk[..] } else { &[] });
            }
            let too_long = || {
                Fault::new(
                    StatusCode::PAYLOAD_TOO_LARGE,
                    "input",
                    format!("the body is longer than the limit of {limit} bytes"),
                )
            };
            if length > limit { Err(too_long()) } else { Ok(()) }
        };
        let late = |_| Fault::new(StatusCode::REQUEST_TIMEOUT, "input", "the body did not come within a minute");
        tokio::time::timeout(PATIENCE, read).await.map_err(late)??;
        let body = body.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&body);
        if !body.trim_ascii_start().starts_with(b"{") {
            return Err(Fault::input("the body must be a JSON object"));
        }
        let mut json = serde_json::Deserializer::from_slice(body);
        let wrong = |error: &dyn std::fmt::Display| Fault::input(format!("the body is wrong: {error}"));
        let value = serde_path_to_error::deserialize(&mut json).map_err(|error| wrong(&error))?;
        json.end().map(|()| Self(value)).map_err(|error| wrong(&error))
    }
}

impl<S: Send + Sync, T: DeserializeOwned + Send> FromRequestParts<S> for Path<T> {
    type Rejection = Fault;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Fault> {
        let path = axum::extract::Path::from_request_parts(parts, state).await;
        path.map(|path| Self(path.0)).map_err(|error| Fault::input(error.body_text()))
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

/// The parameters of a route. They are read by name, since a host may nest the routes under parameters of its own.
#[derive(serde::Deserialize)]
pub(super) struct Place {
    pub(super) thread: String,
    /// Of the run, approval or invocation, if the route has one.
    #[serde(default)]
    pub(super) id: String,
}
