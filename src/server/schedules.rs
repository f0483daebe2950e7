//! The team's schedules. They are the host's, so only an operator sees or changes them.

use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::Response;
use axum::{Extension, Json};
use serde::Deserialize;

use super::error::ApiError;
use super::extract::{Path, Query};
use super::follow::FollowedRun;
use super::run_state::{ResponseMode, WaitQuery};
use super::{Caller, Server, ServerState};
use crate::{ScheduleInfo, Schedules};

#[derive(Deserialize)]
pub(super) struct SchedulePath {
    schedule: String,
}

fn schedules_for(server: &Server, caller: &Caller) -> Result<Schedules, ApiError> {
    caller.require_operator("use schedules")?;
    Ok(server.runtime.schedules())
}

pub(super) async fn list(
    State(server): ServerState,
    Extension(caller): Extension<Caller>,
) -> Result<Json<Vec<ScheduleInfo>>, ApiError> {
    Ok(Json(schedules_for(&server, &caller)?.list().await?))
}

pub(super) async fn pause(
    State(server): ServerState,
    Extension(caller): Extension<Caller>,
    Path(SchedulePath { schedule }): Path<SchedulePath>,
) -> Result<Json<ScheduleInfo>, ApiError> {
    let schedules = schedules_for(&server, &caller)?;
    schedules.pause(&schedule).await?;
    Ok(Json(schedules.get(&schedule).await?))
}

pub(super) async fn resume(
    State(server): ServerState,
    Extension(caller): Extension<Caller>,
    Path(SchedulePath { schedule }): Path<SchedulePath>,
) -> Result<Json<ScheduleInfo>, ApiError> {
    let schedules = schedules_for(&server, &caller)?;
    schedules.resume(&schedule).await?;
    Ok(Json(schedules.get(&schedule).await?))
}

pub(super) async fn fire(
    State(server): ServerState,
    Extension(caller): Extension<Caller>,
    Path(SchedulePath { schedule }): Path<SchedulePath>,
    Query(query): Query<WaitQuery>,
    headers: HeaderMap,
) -> Result<Response, ApiError> {
    let run = schedules_for(&server, &caller)?.fire(&schedule).await?;
    let thread = run.thread().id().to_owned();
    let followed = FollowedRun::accepted(run, server.health.clone()).await?;
    let mode = ResponseMode::of(&headers, query);
    Ok(mode.respond(thread, followed).await)
}
