//! The team and its live actors.

use axum::extract::State;
use axum::http::StatusCode;
use axum::{Extension, Json};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::error::ApiError;
use super::extract::{Body, Path, PathIds};
use super::{Caller, ServerState};
use crate::{Activity, LiveActor, Member};

/// The team, and what the caller may do.
#[derive(Serialize, JsonSchema)]
pub(super) struct Team {
    /// The agents that can own a thread, the entry first.
    agents: Vec<TeamAgent>,
    /// The named models that the caller may ask for. The host may have others for them.
    models: Vec<String>,
    /// The caller's name.
    caller: String,
    operator: bool,
    /// How many bytes the attachments of one message may have.
    attachment_bytes: usize,
    /// Where Jaeger's pages are.
    jaeger: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct TeamAgent {
    name: String,
    description: String,
    /// Whether code drives it. Such an agent reads no steering message.
    is_workflow: bool,
}

/// All agents of the team, and its connections to MCP servers.
#[derive(Serialize, JsonSchema)]
pub(super) struct Members {
    members: Vec<Member>,
    connections: Vec<Actor>,
}

/// The actor of an agent, of an MCP connection, or else of the thread itself.
#[derive(Serialize, JsonSchema)]
pub(super) struct Actor {
    agent: Option<String>,
    invocation: Option<String>,
    parent: Option<String>,
    server: Option<String>,
    activity: Activity,
    restarts: usize,
}

impl From<LiveActor> for Actor {
    fn from(actor: LiveActor) -> Self {
        Self {
            agent: actor.agent().map(Into::into),
            invocation: actor.source().map(|source| source.invocation.clone()),
            parent: actor.source().and_then(|source| source.parent.clone()),
            server: actor.server().map(Into::into),
            activity: actor.activity(),
            restarts: actor.restarts(),
        }
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct KillRequest {
    /// An agent's name or invocation.
    agent: String,
}

pub(super) async fn read(
    State(server): ServerState,
    Extension(caller): Extension<Caller>,
) -> Json<Team> {
    let owners = server
        .runtime
        .members()
        .into_iter()
        .filter(|member| member.is_owner);
    let agents = owners.map(|member| TeamAgent {
        name: member.name,
        description: member.description,
        is_workflow: member.is_workflow,
    });
    let models = server
        .runtime
        .named_models()
        .filter(|name| caller.may_name(name));
    Json(Team {
        agents: agents.collect(),
        models: models.map(Into::into).collect(),
        caller: caller.name.clone(),
        operator: caller.is_operator,
        attachment_bytes: server.runtime.max_attachment_bytes(),
        jaeger: server.jaeger.clone(),
    })
}

/// For operators alone, since the tools are part of what a model is sent.
pub(super) async fn members(
    State(server): ServerState,
    Extension(caller): Extension<Caller>,
) -> Result<Json<Members>, ApiError> {
    caller.require_operator("read the team's subagents and tools")?;
    let mut actors = server.runtime.actors();
    actors.retain(|actor| actor.server().is_some());
    Ok(Json(Members {
        members: server.runtime.members(),
        connections: actors.into_iter().map(Actor::from).collect(),
    }))
}

pub(super) async fn actors(
    State(server): ServerState,
    Extension(caller): Extension<Caller>,
    Path(PathIds { thread, .. }): Path<PathIds>,
) -> Result<Json<Vec<Actor>>, ApiError> {
    server.require_thread(&caller, &thread).await?;
    let mut actors = server.runtime.actors();
    actors.retain(|actor| {
        actor.thread() == thread || (actor.server().is_some() && caller.is_operator)
    });
    Ok(Json(actors.into_iter().map(Actor::from).collect()))
}

pub(super) async fn kill(
    State(server): ServerState,
    Extension(caller): Extension<Caller>,
    Path(PathIds { thread, .. }): Path<PathIds>,
    Body(KillRequest { agent }): Body<KillRequest>,
) -> Result<StatusCode, ApiError> {
    caller.require_operator("kill an agent")?;
    if server.runtime.kill(&thread, &agent) == 0 {
        Err(ApiError::not_found("live agent", &agent))
    } else {
        Ok(StatusCode::NO_CONTENT)
    }
}
