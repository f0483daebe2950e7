//! OpenAI's Responses. A stored conversation is a thread, and each response a stretch of its events.

mod events;
mod id;
mod output;
mod request;
mod start;
mod stored;

use std::sync::Arc;

use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use events::EventEncoder;
use id::ResponseId;
use output::Template;
pub(in crate::server) use request::ResponseRequest;
use serde::Deserialize;
use serde_json::Value;
use stored::StoredResponse;

use super::models::require_agent;
use super::reply::Reply;
use crate::server::error::ApiError;
use crate::server::extract::{Body, Path};
use crate::server::pending::{ClientTry, Unstreamed};
use crate::server::{Caller, ServerState};

#[derive(Deserialize)]
pub(in crate::server) struct ResponsePath {
    response: String,
}

pub(in crate::server) async fn create_response(
    State(server): ServerState,
    Extension(caller): Extension<Caller>,
    headers: HeaderMap,
    Body(request): Body<ResponseRequest>,
) -> Result<Response, ApiError> {
    require_agent(&server.runtime, &request.model)?;
    request.check()?;
    let is_typed = request.output_schema().is_some();
    if request.stream == Some(true) {
        let (id, started) = start::start(&server, &caller, &request).await?;
        let encoder = EventEncoder::new(Template::of(&id, &request), started.before, is_typed);
        return Ok(encoder.respond(started.run));
    }

    let attempt = ClientTry::of(&headers, &caller, &request);
    let starter = Arc::clone(&server);
    let start = async move {
        let (id, started) = start::start(&starter, &caller, &request).await?;
        let template = Template::of(&id, &request);
        Ok(Unstreamed::new(started.run, move |outcome| {
            template.whole(&Reply::of(outcome, &started.before, is_typed))
        }))
    };
    Ok(Json(server.pending.body(start, attempt).await?).into_response())
}

pub(in crate::server) async fn read_response(
    State(server): ServerState,
    Extension(caller): Extension<Caller>,
    Path(ResponsePath { response }): Path<ResponsePath>,
) -> Result<Json<Value>, ApiError> {
    let id: ResponseId = response.parse()?;
    let stored = StoredResponse::read(&server, &caller, &id).await?;
    let mut agents = server.runtime.agents().map(|(name, _)| name);
    let model = agents
        .find(|name| id.was_asked_of(name))
        .unwrap_or_default();
    stored.to_json(&server, &id, model).await.map(Json)
}
