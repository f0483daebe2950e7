//! All events of a thread: those that are committed as a list, or those and all to come as a stream.
//!
//! No event tells that a process has died, or that a message waits to be read. So the stream also
//! has the thread's [`Overview`]: once its past is sent, and again whenever that changes.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response, sse::Event as SseEvent};
use axum::{Extension, Json};
use futures::stream;
use schemars::JsonSchema;
use serde::Serialize;
use tokio::time::{Instant, sleep_until};

use super::error::ApiError;
use super::extract::{Path, PathIds, Query, header};
use super::threads::EventsQuery;
use super::{Caller, Server, ServerState, sse};
use crate::store::ThreadStatus;
use crate::util::timestamp;
use crate::{Event, EventId, EventKind, Events, UnreadMessage};

/// How often the thread's overview is read while nothing is committed.
const PERIOD: Duration = Duration::from_secs(1);
/// How soon it is read after a commit, which often changes it.
const AFTER_COMMIT: Duration = Duration::from_millis(100);
/// The stream has no end, so its credentials are checked again this often.
const CREDENTIALS_PERIOD: Duration = Duration::from_secs(30);

/// What the stream sends.
#[derive(Serialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(super) enum Frame {
    Thread(Overview),
    #[serde(untagged)]
    Event(Box<Event>),
}

/// What the events do not tell of a thread.
#[derive(Clone, PartialEq, Serialize, JsonSchema)]
pub(super) struct Overview {
    status: ThreadStatus,
    user: Option<String>,
    title: Option<String>,
    /// In RFC 3339. It tells the thread from a deleted one that had its id.
    created: String,
    unread: Vec<UnreadMessage>,
}

pub(super) async fn read(
    State(server): ServerState,
    Extension(caller): Extension<Caller>,
    Path(PathIds { thread, .. }): Path<PathIds>,
    Query(EventsQuery { after }): Query<EventsQuery>,
    request: Parts,
) -> Result<Response, ApiError> {
    server.require_thread(&caller, &thread).await?;
    if !sse::is_wanted(&request.headers) {
        let events = server.runtime.threads().events(&thread, after).await?;
        return Ok(Json(events).into_response());
    }
    let after: EventId = match header(&request.headers, "last-event-id") {
        Some(id) => id.parse()?,
        None => after.into(),
    };
    let watch = Watch {
        events: server.runtime.thread(&thread).events(after),
        server,
        request,
        caller,
        thread,
        sent: None,
        overview_due: Instant::now(),
        credentials_due: Instant::now() + CREDENTIALS_PERIOD,
    };
    Ok(sse::stream(stream::unfold(watch, async |mut watch| {
        let frame = watch.next().await?;
        Some((frame.encode()?, watch))
    })))
}

impl Frame {
    fn encode(&self) -> Option<SseEvent> {
        match self {
            Self::Thread(_) => SseEvent::default().json_data(self).ok(),
            Self::Event(event) => sse::encode(event),
        }
    }
}

struct Watch {
    server: Arc<Server>,
    request: Parts,
    caller: Caller,
    thread: String,
    events: Events,
    /// `None` while the thread's past is being sent.
    sent: Option<Overview>,
    overview_due: Instant,
    credentials_due: Instant,
}

impl Watch {
    /// Any fault ends the stream. The client reconnects, and is then told what is wrong.
    async fn next(&mut self) -> Option<Frame> {
        if self.sent.is_none()
            && let Some(event) = self.events.next_at_hand().await
        {
            return self.pass_on(event.ok()?).await;
        }
        loop {
            if self.overview_due <= Instant::now() {
                let overview = self.overview().await.ok()?;
                self.overview_due = Instant::now() + PERIOD;
                if self.sent.as_ref() != Some(&overview) {
                    self.sent = Some(overview.clone());
                    return Some(Frame::Thread(overview));
                }
            }
            tokio::select! {
                event = self.events.next() => {
                    let event = event?.ok()?;
                    if event.index.is_some() {
                        self.overview_due = self.overview_due.min(Instant::now() + AFTER_COMMIT);
                    }
                    return self.pass_on(event).await;
                }
                () = sleep_until(self.overview_due) => {}
            }
        }
    }

    /// A run for another user may have made the thread theirs, which its prompt is the first to tell.
    async fn pass_on(&self, event: Event) -> Option<Frame> {
        if let EventKind::Prompted { from, .. } = &event.kind
            && !self.caller.may_access(from.as_deref())
        {
            self.server
                .require_thread(&self.caller, &self.thread)
                .await
                .ok()?;
        }
        Some(Frame::Event(event.into()))
    }

    async fn overview(&mut self) -> Result<Overview, ApiError> {
        let server = &self.server;
        if self.credentials_due <= Instant::now() {
            self.caller = server.auth.identify(&self.request, &server.origins).await?;
            self.credentials_due = Instant::now() + CREDENTIALS_PERIOD;
        }
        let info = server.require_thread(&self.caller, &self.thread).await?;
        Ok(Overview {
            status: info.status,
            user: info.user,
            title: info.title,
            created: timestamp(info.created),
            unread: server.runtime.threads().unread(&self.thread).await?,
        })
    }
}
