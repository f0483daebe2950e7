//! What each agent was sent. It is for operators alone, since it holds the team's instructions and
//! whatever middleware has added.

use axum::extract::State;
use axum::{Extension, Json};

use super::error::ApiError;
use super::extract::{Path, PathIds, Query};
use super::threads::EventsQuery;
use super::{Caller, Server, ServerState};
use crate::{ModelCall, SentRequest};

pub(super) async fn list(
    State(server): ServerState,
    Extension(caller): Extension<Caller>,
    Path(PathIds { thread, .. }): Path<PathIds>,
    Query(EventsQuery { after }): Query<EventsQuery>,
) -> Result<Json<Vec<ModelCall>>, ApiError> {
    check_access(&server, &caller, &thread).await?;
    let threads = server.runtime.threads();
    Ok(Json(threads.model_calls(&thread, after).await?))
}

pub(super) async fn read(
    State(server): ServerState,
    Extension(caller): Extension<Caller>,
    Path(PathIds { thread, id }): Path<PathIds>,
) -> Result<Json<SentRequest>, ApiError> {
    check_access(&server, &caller, &thread).await?;
    let position = id.parse();
    let position = position.map_err(|_| ApiError::not_found("model call", &id))?;
    let threads = server.runtime.threads();
    Ok(Json(threads.sent_request(&thread, position).await?))
}

async fn check_access(server: &Server, caller: &Caller, thread: &str) -> Result<(), ApiError> {
    server.require_thread(caller, thread).await?;
    caller.require_operator("read what a model was sent")
}
