//! The agents, as models.

use axum::Json;
use axum::extract::State;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::Runtime;
use crate::server::ServerState;
use crate::server::error::ApiError;
use crate::server::extract::Path;

#[derive(Deserialize)]
pub(in crate::server) struct ModelPath {
    model: String,
}

pub(in crate::server) async fn models(State(server): ServerState) -> Json<Value> {
    let models = server.runtime.agents().map(|(name, _)| model_json(name));
    Json(json!({"object": "list", "data": models.collect::<Value>()}))
}

pub(in crate::server) async fn model(
    State(server): ServerState,
    Path(ModelPath { model }): Path<ModelPath>,
) -> Result<Json<Value>, ApiError> {
    require_agent(&server.runtime, &model)?;
    Ok(Json(model_json(&model)))
}

pub(super) fn require_agent(runtime: &Runtime, agent: &str) -> Result<(), ApiError> {
    if runtime.agents().any(|(name, _)| name == agent) {
        Ok(())
    } else {
        Err(ApiError::not_found("agent", agent))
    }
}

fn model_json(agent: &str) -> Value {
    json!({"id": agent, "object": "model", "created": 0, "owned_by": "greenroom"})
}
