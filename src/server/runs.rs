//! Reading a run: its state and its events.

use axum::Extension;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use futures::stream;

use super::error::ApiError;
use super::extract::{Path, PathIds, Query, header};
use super::follow::FollowedRun;
use super::run_state::{ResponseMode, RunState, WaitQuery};
use super::sse::{self, Continuity};
use super::{Caller, Server, ServerState};
use crate::store::ThreadStatus;
use crate::{Error, Event, EventId, EventKind, RunStatus, Thread};

/// The one answer that keeps a browser from reconnecting to a stream.
const NO_MORE_EVENTS: StatusCode = StatusCode::NO_CONTENT;

/// A run that a caller may read.
pub(super) enum FoundRun {
    /// It is in the store, on a thread with this status.
    Stored(RunStatus, ThreadStatus),
    /// It was never stored, and this is its only event.
    Rejected(Box<Event>),
}

pub(super) async fn find(
    server: &Server,
    caller: &Caller,
    ids: &PathIds,
) -> Result<FoundRun, ApiError> {
    let PathIds { thread, id } = ids;
    let not_found = match server.find_thread(caller, thread).await? {
        Some(info) => match server.runtime.threads().run_status(thread, id).await {
            Ok(status) => return Ok(FoundRun::Stored(status, info.status)),
            Err(error @ Error::NotFound(_)) => error.into(),
            Err(error) => return Err(error.into()),
        },
        None => ApiError::not_found("thread", thread),
    };
    let rejected = server.rejected.find(caller, thread, id);
    Ok(FoundRun::Rejected(Box::new(rejected.ok_or(not_found)?)))
}

pub(super) async fn read(
    State(server): ServerState,
    Extension(caller): Extension<Caller>,
    Path(ids): Path<PathIds>,
    Query(query): Query<WaitQuery>,
) -> Result<Response, ApiError> {
    let found = find(&server, &caller, &ids).await?;
    let PathIds { thread, id: run } = ids;
    let state = match &found {
        FoundRun::Stored(RunStatus::Finished(outcome), _) => RunState::Finished(outcome.clone()),
        FoundRun::Rejected(event) if let EventKind::RunFinished(outcome) = &event.kind => {
            RunState::Finished(outcome.clone())
        }
        _ if query.wait => {
            let attached = server.runtime.thread(&thread).attach(&run);
            match FollowedRun::accepted(attached, server.health.clone()).await {
                Ok(followed) => return Ok(ResponseMode::Wait.respond(thread, followed).await),
                Err(Error::ShutDown) => RunState::Interrupted { thread, run },
                Err(error) => return Err(error.into()),
            }
        }
        FoundRun::Stored(RunStatus::Interrupted, _) => RunState::Interrupted { thread, run },
        _ => RunState::Running { thread, run },
    };
    Ok(state.into_response())
}

pub(super) async fn events(
    State(server): ServerState,
    Extension(caller): Extension<Caller>,
    Path(ids): Path<PathIds>,
    headers: HeaderMap,
) -> Result<Response, ApiError> {
    let (after, continuity) = match header(&headers, "last-event-id").map(str::parse) {
        None => (EventId::default(), Continuity::Continues),
        Some(Ok(after)) => (after, Continuity::Continues),
        Some(Err(_)) => (EventId::default(), Continuity::StartsOver),
    };
    let (status, thread_status) = match find(&server, &caller, &ids).await? {
        FoundRun::Stored(status, thread_status) => (status, thread_status),
        FoundRun::Rejected(event) if event.id() == after => {
            return Ok(NO_MORE_EVENTS.into_response());
        }
        FoundRun::Rejected(event) => return Ok(sse::respond(stream::iter([*event]), continuity)),
    };
    let attach = |thread: &Thread| {
        let run = thread.attach(&ids.id).events_after(after);
        FollowedRun::accepted(run, server.health.clone())
    };

    let thread = server.runtime.thread(&ids.thread);
    let mut run = attach(&thread).await?;
    if matches!(status, RunStatus::Finished(_)) {
        let mut end = next_id_if_last(&mut run).await;
        // A client that has had events from after the run's end was following the run's tasks.
        if end.is_some_and(|end| end.position() < after.position() && end.position() > 0) {
            run = attach(&thread.until_idle()).await?;
            end = match thread_status {
                ThreadStatus::Running => None,
                _ => next_id_if_last(&mut run).await,
            };
        }
        if end == Some(after) {
            return Ok(NO_MORE_EVENTS.into_response());
        }
    }
    Ok(sse::respond(run.into_events(), continuity))
}

/// Waits for the run's next event, and gives its id if it is the last.
async fn next_id_if_last(run: &mut FollowedRun) -> Option<EventId> {
    let next = run.peek().await?;
    matches!(next.kind, EventKind::RunFinished(_)).then(|| next.id())
}
