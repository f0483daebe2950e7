//! Follows the runs that requests give, and turns their events into server-sent ones.
//!
//! The server keeps no events. A stream is a [`Run`], and an event's id is its place in the journal.

use std::convert::Infallible;
use std::sync::Arc;

use axum::response::sse::{self, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures::{FutureExt, Stream, StreamExt, stream};

use super::probes::StoreHealth;
use crate::{Error, Event, EventKind, Outcome, Run, Status};

/// A run whose request has been accepted.
///
/// If it is dropped early, a task reads it to its end. So its failure is still logged, and its
/// replies are still streamed, for a client that comes back.
pub(super) struct FollowedRun {
    /// Absent after its last event.
    run: Option<Run>,
    peeked: Option<Event>,
    health: Arc<StoreHealth>,
}

impl FollowedRun {
    pub(super) fn new(run: Run, health: Arc<StoreHealth>) -> Self {
        Self {
            run: Some(run),
            peeked: None,
            health,
        }
    }

    async fn next(&mut self) -> Option<Event> {
        if let Some(event) = self.peeked.take() {
            return Some(event);
        }
        let event = self.run.as_mut()?.next().await?;
        if let EventKind::RunFinished(outcome) = &event.kind {
            self.run = None;
            note_end(&self.health, outcome);
        }
        Some(event)
    }

    pub(super) async fn peek(&mut self) -> Option<&Event> {
        self.peeked = self.next().await;
        self.peeked.as_ref()
    }

    /// The last event, if that is the only one and has come already.
    pub(super) fn finished_at_once(&mut self) -> Option<&Event> {
        let first = self.peek().now_or_never().flatten();
        first.filter(|event| matches!(event.kind, EventKind::RunFinished(_)))
    }

    pub(super) async fn outcome(mut self) -> Option<Outcome> {
        loop {
            if let EventKind::RunFinished(outcome) = self.next().await?.kind {
                return Some(*outcome);
            }
        }
    }

    pub(super) fn into_events(self) -> impl Stream<Item = Event> {
        stream::unfold(self, async |mut run| Some((run.next().await?, run)))
    }
}

impl Drop for FollowedRun {
    fn drop(&mut self) {
        let (Some(mut run), Ok(tokio)) = (self.run.take(), tokio::runtime::Handle::try_current())
        else {
            return;
        };
        let health = self.health.clone();
        tokio.spawn(async move {
            while let Some(event) = run.next().await {
                if let EventKind::RunFinished(outcome) = &event.kind {
                    note_end(&health, outcome);
                }
            }
        });
    }
}

fn note_end(health: &StoreHealth, outcome: &Outcome) {
    if let Status::Failed { error } = &outcome.status
        && !is_cut_off(outcome)
    {
        tracing::warn!(parent: None, thread = outcome.thread, run = outcome.run, %error, "a run failed");
        health.observe(error);
    }
}

/// Such a run has not failed, since the next start carries it on. Its stream just ends, and its
/// reader comes back.
pub(super) fn is_cut_off(outcome: &Outcome) -> bool {
    matches!(
        outcome.status,
        Status::Failed {
            error: Error::ShutDown
        }
    )
}

/// Whether a stream goes on from where its client was.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Continuity {
    Continues,
    /// The client's last id was none of ours, so it must forget what it has.
    StartsOver,
}

pub(super) fn respond(
    events: impl Stream<Item = Event> + Send + 'static,
    continuity: Continuity,
) -> Response {
    let reset = sse::Event::default().data(r#"{"type":"reset"}"#);
    let reset = stream::iter((continuity == Continuity::StartsOver).then_some(reset));
    let events = events.filter_map(async |event| server_sent(&event));
    Sse::new(reset.chain(events).map(Ok::<_, Infallible>))
        .keep_alive(KeepAlive::default())
        .into_response()
}

fn server_sent(event: &Event) -> Option<sse::Event> {
    let has_id = match &event.kind {
        EventKind::RunFinished(outcome) if is_cut_off(outcome) => return None,
        // The journal does not have this failure, so a client that comes back goes on from the
        // event before it.
        EventKind::RunFinished(outcome) if matches!(outcome.status, Status::Failed { .. }) => {
            event.position.is_some()
        }
        _ => true,
    };
    let sent = sse::Event::default();
    let sent = if has_id {
        sent.id(event.id().to_string())
    } else {
        sent
    };
    sent.json_data(event).ok()
}
