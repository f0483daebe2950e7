//! OpenAI's Chat Completions and Responses, with an agent's name as the model.

mod chat;
mod chunks;
mod options;
mod paused;
mod pending;
mod reply;
mod responses;

use axum::Json;
use axum::extract::State;
pub(super) use chat::{CompletionRequest, complete};
pub(super) use pending::PendingRuns;
pub(super) use responses::{ResponseRequest, create_response, read_response};
use serde::Deserialize;
use serde_json::{Value, json};

use super::ServerState;
use super::error::ApiError;
use super::extract::Path;
use crate::Runtime;

#[derive(Deserialize)]
pub(super) struct ModelPath {
    model: String,
}

pub(super) async fn models(State(server): ServerState) -> Json<Value> {
    let models = server.runtime.agents().map(|(name, _)| model_json(name));
    Json(json!({"object": "list", "data": models.collect::<Value>()}))
}

pub(super) async fn model(
    State(server): ServerState,
    Path(ModelPath { model }): Path<ModelPath>,
) -> Result<Json<Value>, ApiError> {
    require_agent(&server.runtime, &model)?;
    Ok(Json(model_json(&model)))
}

fn require_agent(runtime: &Runtime, agent: &str) -> Result<(), ApiError> {
    if runtime.agents().any(|(name, _)| name == agent) {
        Ok(())
    } else {
        Err(ApiError::not_found("agent", agent))
    }
}

fn model_json(agent: &str) -> Value {
    json!({"id": agent, "object": "model", "created": 0, "owned_by": "greenroom"})
}
