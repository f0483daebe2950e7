//! A run's events as server-sent events.
//!
//! The server keeps none of them: an event's id is its place in the journal.

use std::convert::Infallible;

use axum::http::HeaderMap;
use axum::response::sse::{self, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures::{Stream, StreamExt, stream};
use serde::Serialize;
use serde_json::json;

use super::extract::header;
use super::follow::is_interrupted;
use crate::{Event, EventKind, Status};

/// Whether a stream goes on from where its client was.
#[derive(Clone, Copy)]
pub(super) enum Continuity {
    Continues,
    /// The client's last id was none of ours, so it must forget what it has.
    StartsOver,
}

pub(super) fn is_wanted(headers: &HeaderMap) -> bool {
    header(headers, "accept").is_some_and(|types| types.contains("text/event-stream"))
}

pub(super) fn respond(
    events: impl Stream<Item = Event> + Send + 'static,
    continuity: Continuity,
) -> Response {
    let reset = match continuity {
        Continuity::Continues => None,
        Continuity::StartsOver => Some(sse::Event::default().data(r#"{"type":"reset"}"#)),
    };
    let events = events.filter_map(async |event| encode(&event));
    stream(stream::iter(reset).chain(events))
}

/// Each value as the data of one event.
pub(super) fn stream_json(values: impl Stream<Item = impl Serialize> + Send + 'static) -> Response {
    stream(values.map(|value| sse::Event::default().data(json!(value).to_string())))
}

pub(super) fn stream(events: impl Stream<Item = sse::Event> + Send + 'static) -> Response {
    Sse::new(events.map(Ok::<_, Infallible>))
        .keep_alive(KeepAlive::default())
        .into_response()
}

pub(super) fn encode(event: &Event) -> Option<sse::Event> {
    let has_id = match &event.kind {
        // The stream just ends, so that its client reconnects.
        EventKind::RunFinished(outcome) if is_interrupted(outcome) => return None,
        // A failure without a position is not in the journal, so a client that reconnects goes on
        // from the event before it.
        EventKind::RunFinished(outcome) if matches!(outcome.status, Status::Failed { .. }) => {
            event.position.is_some()
        }
        _ => true,
    };
    let mut encoded = sse::Event::default();
    if has_id {
        encoded = encoded.id(event.id().to_string());
    }
    encoded.json_data(event).ok()
}
