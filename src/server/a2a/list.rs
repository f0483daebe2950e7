//! `ListTasks`. The store has no index of runs, so this reads those of the caller's newest threads.

use std::cmp::Reverse;
use std::time::SystemTime;

use serde::Deserialize;
use serde_json::{Value, json};

use super::error::RpcError;
use super::task::{Detail, TaskId, Tasks, state_of};
use crate::a2a::wire::{State, Task};
use crate::server::extract::parse_time;
use crate::store::{Search, ThreadInfo};
use crate::util::milliseconds_of;
use crate::{Error, Status, StoreError};

const MAX_THREADS: usize = 1000;
const DEFAULT_PAGE: usize = 50;
const MAX_PAGE: usize = 100;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ListParams {
    #[serde(alias = "context_id")]
    context_id: String,
    status: State,
    #[serde(alias = "status_timestamp_after")]
    status_timestamp_after: Option<String>,
    #[serde(alias = "page_size")]
    page_size: Option<usize>,
    #[serde(alias = "page_token")]
    page_token: String,
    #[serde(alias = "history_length")]
    history_length: Option<usize>,
    #[serde(alias = "include_artifacts")]
    include_artifacts: bool,
}

/// A task's place in the list: when it last changed, in milliseconds, and its id.
type Place = Reverse<(u64, String)>;

pub(super) async fn list(tasks: &Tasks, params: ListParams) -> Result<Value, RpcError> {
    let page_size = params.page_size.unwrap_or(DEFAULT_PAGE);
    if !(1..=MAX_PAGE).contains(&page_size) {
        let why = format!("`pageSize` must be from 1 to {MAX_PAGE}");
        return Err(RpcError::invalid_params(why));
    }
    let after = parse_token(&params.page_token)?;
    let since = parse_time("statusTimestampAfter", params.status_timestamp_after)?;
    let since = since.unwrap_or(SystemTime::UNIX_EPOCH);

    let mut places = Vec::new();
    for thread in threads(tasks, &params.context_id).await? {
        match places_in(tasks, &thread.id, params.status, since).await {
            Ok(found) => places.extend(found),
            Err(Error::Store(error @ StoreError::Damaged(_))) => {
                tracing::warn!(parent: None, thread = thread.id, %error, "a thread's runs are unreadable");
            }
            Err(error) => return Err(error.into()),
        }
    }
    places.sort();
    let rest = &places[places.partition_point(|place| Some(place) <= after.as_ref())..];

    let detail = Detail {
        has_artifacts: params.include_artifacts,
        ..Detail::with_history(params.history_length)
    };
    let ids = rest
        .iter()
        .take(page_size)
        .map(|Reverse((_, id))| id.parse());
    let ids: Vec<TaskId> = ids.collect::<Result<_, _>>()?;
    let mut page = Vec::new();
    for ids in ids.chunk_by(|one, next| one.thread == next.thread) {
        match read_neighbours(tasks, ids, &detail).await {
            Ok(found) => page.extend(found),
            // Their thread has been deleted meanwhile.
            Err(error) if error.is_no_task() => {}
            Err(error) => return Err(error),
        }
    }
    let last = rest.get(page_size - 1).filter(|_| rest.len() > page_size);
    let token = last.map(|Reverse((updated, id))| format!("{updated}:{id}"));
    Ok(json!({
        "tasks": page,
        "nextPageToken": token.unwrap_or_default(),
        "pageSize": page_size,
        "totalSize": places.len(),
    }))
}

/// Reads some tasks of one thread, and that thread only once.
async fn read_neighbours(
    tasks: &Tasks,
    ids: &[TaskId],
    detail: &Detail,
) -> Result<Vec<Task>, RpcError> {
    let context = tasks.context(&ids[0].thread).await?;
    let mut found = Vec::new();
    for id in ids {
        let phase = tasks.phase(id).await?;
        found.push(tasks.describe_in(&context, id, &phase, detail).await?);
    }
    Ok(found)
}

async fn threads(tasks: &Tasks, context: &str) -> Result<Vec<ThreadInfo>, RpcError> {
    let Tasks { server, caller } = tasks;
    if context.is_empty() {
        let mut search = Search::default().limit(MAX_THREADS);
        search.user = caller.acting_for(None)?;
        return Ok(server.runtime.threads().search(&search).await?);
    }
    match server.find_thread(caller, context).await {
        Ok(thread) => Ok(Vec::from_iter(thread)),
        Err(error) if error.status().is_client_error() => Ok(Vec::new()),
        Err(error) => Err(error.into()),
    }
}

async fn places_in(
    tasks: &Tasks,
    thread: &str,
    wanted: State,
    since: SystemTime,
) -> Result<Vec<Place>, Error> {
    let runtime = &tasks.server.runtime;
    let mut places = Vec::new();
    for run in runtime.threads().runs(thread).await? {
        let state = match &run.status {
            _ if wanted == State::Unspecified => wanted,
            None => State::Working,
            Some(status @ Status::Waiting) => {
                let waits = runtime.thread(thread).waits().await?;
                state_of(status, &waits, &tasks.caller)
            }
            Some(status) => state_of(status, &[], &tasks.caller),
        };
        if state == wanted && run.updated >= since {
            let id = TaskId {
                thread: thread.into(),
                run: run.id,
            };
            places.push(Reverse((milliseconds_of(run.updated), id.to_string())));
        }
    }
    Ok(places)
}

fn parse_token(token: &str) -> Result<Option<Place>, RpcError> {
    if token.is_empty() {
        return Ok(None);
    }
    let parts = token.split_once(':');
    let place = parts.and_then(|(updated, id)| Some(Reverse((updated.parse().ok()?, id.into()))));
    let wrong = || RpcError::invalid_params("`pageToken` is none that this agent has given");
    place.map(Some).ok_or_else(wrong)
}
