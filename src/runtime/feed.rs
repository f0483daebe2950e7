//! The events that one reader has not read yet, in bounded memory. A slow reader never slows the
//! run.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};

use serde_json::Value;

use crate::runtime::untyped::Id;
use crate::util::lock;
use crate::{Error, Event, EventKind, Outcome, Status};

pub(super) struct Subscription(Mutex<Inner>);

#[derive(Default)]
struct Inner {
    /// `None` while nobody wants events.
    unread: Option<Unread>,
    /// The run, once the request for it is stored.
    accepted: Option<Id>,
    outcome: Option<Outcome>,
    reader: Option<Waker>,
    awaits_acceptance: bool,
    is_cancelled: bool,
}

#[derive(Default)]
struct Unread {
    events: VecDeque<Event>,
    /// How many have been read, which is the number of the first one here.
    read: usize,
    /// For each agent whose latest event is unread text, that event's number.
    open_text: HashMap<usize, usize>,
    bytes: usize,
    limit: usize,
}

impl Subscription {
    /// Keeps up to `limit` bytes of events, or only the outcome if there is none.
    pub(super) fn new(limit: Option<usize>) -> Arc<Self> {
        let unread = limit.map(|limit| Unread {
            limit,
            ..Unread::default()
        });
        Arc::new(Self(Mutex::new(Inner {
            unread,
            ..Inner::default()
        })))
    }

    pub(super) fn is_listening(&self) -> bool {
        lock(&self.0).unread.is_some()
    }

    pub(super) fn is_accepted(&self) -> bool {
        lock(&self.0).accepted.is_some()
    }

    pub(super) fn is_finished(&self) -> bool {
        lock(&self.0).outcome.is_some()
    }

    /// Notes that its reader wants the run cancelled, and says whether that is news to a run that
    /// has not ended.
    pub(super) fn cancel(&self) -> bool {
        let mut inner = lock(&self.0);
        inner.outcome.is_none() && !std::mem::replace(&mut inner.is_cancelled, true)
    }

    pub(super) fn is_cancelled(&self) -> bool {
        lock(&self.0).is_cancelled
    }

    pub(super) fn mute(&self) {
        lock(&self.0).unread = None;
    }

    pub(super) fn push(&self, event: Event) {
        self.change(|inner| {
            inner
                .unread
                .as_mut()
                .map(|unread| unread.push(event))
                .is_some()
        });
    }

    pub(super) fn accept(&self, run: Id) {
        self.change(|inner| {
            inner.accepted = Some(run);
            inner.awaits_acceptance
        });
    }

    /// The run's id, or why the request was refused.
    pub(super) fn poll_accepted(&self, task: &Context<'_>) -> Poll<Result<Id, Error>> {
        let mut inner = lock(&self.0);
        match (&inner.accepted, &inner.outcome) {
            (Some(run), _) => Poll::Ready(Ok(run.clone())),
            (
                None,
                Some(Outcome {
                    status: Status::Failed { error },
                    ..
                }),
            ) => Poll::Ready(Err(error.clone())),
            (None, Some(outcome)) => Poll::Ready(Ok(outcome.run.as_str().into())),
            (None, None) => {
                (inner.reader, inner.awaits_acceptance) = (Some(task.waker().clone()), true);
                Poll::Pending
            }
        }
    }

    /// The first outcome stands.
    pub(super) fn finish(&self, outcome: impl FnOnce() -> Outcome) {
        self.change(|inner| inner.outcome.replace(outcome()).is_none());
    }

    /// `change` says whether the reader may be waiting for it.
    fn change(&self, change: impl FnOnce(&mut Inner) -> bool) {
        let mut inner = lock(&self.0);
        let reader = if inner.outcome.is_none() && change(&mut inner) {
            inner.reader.take()
        } else {
            None
        };
        drop(inner);
        reader.into_iter().for_each(Waker::wake);
    }

    /// The next event. Once the run is over and all else is read, that is always its last one.
    pub(super) fn poll_next(&self, task: &Context<'_>) -> Poll<Event> {
        let mut inner = lock(&self.0);
        let event = inner
            .unread
            .as_mut()
            .and_then(Unread::pop)
            .or_else(|| inner.outcome.clone().map(last_event));
        if event.is_none() {
            inner.reader = Some(task.waker().clone());
        }
        event.map_or(Poll::Pending, Poll::Ready)
    }
}

fn last_event(outcome: Outcome) -> Event {
    let (thread, run) = (outcome.thread.as_str().into(), outcome.run.as_str().into());
    Event::new(EventKind::RunFinished(Box::new(outcome)), thread, run, None)
}

impl Unread {
    fn push(&mut self, event: Event) {
        let weight = weight(&event.kind);
        if self.bytes > 0 && self.bytes.saturating_add(weight) > self.limit {
            return self.lag(event);
        }
        let open = self.open_text.remove(&speaker(&event));
        if let EventKind::Text { text } = &event.kind {
            let number = open.unwrap_or(self.read + self.events.len());
            self.open_text.insert(speaker(&event), number);
            if let Some(Event {
                kind: EventKind::Text { text: earlier },
                ..
            }) = self.events.get_mut(number - self.read)
            {
                self.bytes += text.len();
                return earlier.push_str(text);
            }
        }
        self.bytes += weight;
        self.events.push_back(event);
    }

    fn lag(&mut self, dropped: Event) {
        // Text from after the gap must not pass for the rest of what came before it.
        self.open_text.clear();
        match self.events.back_mut() {
            Some(Event {
                kind: EventKind::Lagged { missed },
                ..
            }) => *missed += 1,
            _ => {
                let event = Event {
                    kind: EventKind::Lagged { missed: 1 },
                    source: None,
                    ..dropped
                };
                self.bytes += weight(&event.kind);
                self.events.push_back(event);
            }
        }
    }

    fn pop(&mut self) -> Option<Event> {
        let event = self.events.pop_front()?;
        if self.open_text.get(&speaker(&event)) == Some(&self.read) {
            self.open_text.remove(&speaker(&event));
        }
        self.read += 1;
        self.bytes -= weight(&event.kind);
        Some(event)
    }
}

/// Tells agents apart for as long as an event of theirs is held.
fn speaker(event: &Event) -> usize {
    event
        .source
        .as_ref()
        .map_or(0, |source| Arc::as_ptr(source).addr())
}

/// About how many bytes an event holds.
fn weight(kind: &EventKind) -> usize {
    let held = match kind {
        EventKind::Text { text }
        | EventKind::ToolFinished { text, .. }
        | EventKind::MessageRead { text, .. } => text.len(),
        EventKind::ToolCalled {
            tool, arguments, ..
        } => tool.len() + json_weight(arguments),
        EventKind::ApprovalRequested { approval } => json_weight(&approval.arguments),
        EventKind::Handoff { reason, .. } => reason.as_ref().map_or(0, String::len),
        _ => 0,
    };
    held + 2 * size_of::<Event>()
}

fn json_weight(value: &Value) -> usize {
    let held = match value {
        Value::String(text) => text.len(),
        Value::Array(items) => items.iter().map(json_weight).sum(),
        Value::Object(fields) => fields
            .iter()
            .map(|(key, field)| key.len() + json_weight(field))
            .sum(),
        _ => 0,
    };
    held + size_of::<Value>()
}
