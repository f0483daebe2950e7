//! The team and its live actors.

use axum::extract::State;
use axum::http::StatusCode;
use axum::{Extension, Json};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::extract::{Body, Path, Place};
use super::fault::Fault;
use super::{App, Caller};
use crate::{Activity, LiveActor};

/// The team, and what the caller may do.
#[derive(Serialize, JsonSchema)]
pub(super) struct Team {
    /// Those that can own a thread, the entry first.
    agents: Vec<Member>,
    operator: bool,
    /// Where Jaeger's pages are.
    jaeger: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct Member {
    name: String,
    description: String,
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

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Victim {
    /// An agent's name or invocation.
    agent: String,
}

pub(super) async fn team(State(server): App, Extension(caller): Extension<Caller>) -> Json<Team> {
    let agents = server.runtime.agents().map(|(name, description)| Member {
        name: name.into(),
        description: description.into(),
    });
    Json(Team {
        agents: agents.collect(),
        operator: caller.is_operator,
        jaeger: server.jaeger.clone(),
    })
}

pub(super) async fn actors(
    State(server): App,
    Extension(caller): Extension<Caller>,
    Path(Place { thread, .. }): Path<Place>,
) -> Result<Json<Vec<Actor>>, Fault> {
    server.reach(&caller, &thread).await?;
    let is_shown = |actor: &LiveActor| {
        actor.thread() == thread || actor.server().is_some() && caller.is_operator
    };
    let listed = |actor: LiveActor| Actor {
        agent: actor.agent().map(Into::into),
        invocation: actor.source().map(|source| source.invocation.clone()),
        parent: actor.source().and_then(|source| source.parent.clone()),
        server: actor.server().map(Into::into),
        activity: actor.activity(),
        restarts: actor.restarts(),
    };
    Ok(Json(
        server
            .runtime
            .actors()
            .into_iter()
            .filter(is_shown)
            .map(listed)
            .collect(),
    ))
}

pub(super) async fn kill(
    State(server): App,
    Extension(caller): Extension<Caller>,
    Path(Place { thread, .. }): Path<Place>,
    Body(Victim { agent }): Body<Victim>,
) -> Result<StatusCode, Fault> {
    if !caller.is_operator {
        return Err(Fault::forbidden("only an operator may kill an agent"));
    }
    if server.runtime.kill(&thread, &agent) == 0 {
        Err(Fault::missing("live agent", &agent))
    } else {
        Ok(StatusCode::NO_CONTENT)
    }
}
