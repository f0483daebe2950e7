//! The events that one reader has not read yet. A slow reader never slows the run, so this has a
//! limit, and merges text to stay below it.
//!
//! Reasoning and progress each have room of their own, so that they never push another event out.

use std::collections::VecDeque;

use ahash::HashMap;
use serde_json::Value;

use crate::{Event, EventKind};

/// The room for reasoning, and that for progress, is the limit divided by this.
const ROOM_DIVISOR: usize = 4;

pub(super) struct Buffer {
    events: VecDeque<Event>,
    /// How many have been read, which is the number of the first one here.
    read: usize,
    /// For each invocation whose latest event is an unread delta, that event's number.
    open_deltas: HashMap<String, usize>,
    /// For each call with unread progress, that event's number.
    open_progress: HashMap<String, usize>,
    /// The weight of all events but reasoning and progress.
    bytes: usize,
    reasoning_bytes: usize,
    progress_bytes: usize,
    limit: usize,
}

impl Buffer {
    pub(super) fn new(limit: usize) -> Self {
        Self {
            events: VecDeque::new(),
            read: 0,
            open_deltas: HashMap::default(),
            open_progress: HashMap::default(),
            bytes: 0,
            reasoning_bytes: 0,
            progress_bytes: 0,
            limit,
        }
    }

    pub(super) fn clear(&mut self) {
        *self = Self::new(self.limit);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.events.is_empty()
    }

    pub(super) fn is_full(&self) -> bool {
        self.bytes > self.limit
    }

    /// Adds an event, or if there is no room counts it in a [`EventKind::Lagged`].
    pub(super) fn push_or_drop(&mut self, event: Event) {
        if self.bytes == 0 || self.bytes.saturating_add(weight(&event.kind)) <= self.limit {
            return self.push(event);
        }
        // Text from after the gap must not pass for the rest of what came before it.
        self.open_deltas.clear();
        match self.events.back_mut() {
            Some(Event {
                kind: EventKind::Lagged { missed },
                ..
            }) => *missed += 1,
            _ => {
                let kind = EventKind::Lagged { missed: 1 };
                self.push(Event {
                    kind,
                    source: None,
                    index: None,
                    ..event
                });
            }
        }
    }

    /// Adds an event, whatever the limit.
    pub(super) fn push(&mut self, event: Event) {
        let invocation = invocation(&event);
        let is_delta = matches!(
            event.kind,
            EventKind::Text { .. } | EventKind::Reasoning { .. }
        );
        if is_delta && event.index.is_none() {
            let number = self.read + self.events.len();
            self.open_deltas.insert(invocation.to_owned(), number);
        } else {
            self.open_deltas.remove(invocation);
        }
        *self.total_for(&event.kind) += weight(&event.kind);
        self.events.push_back(event);
    }

    /// Adds a piece of reasoning to the invocation's unread one, or else as an event. It is left out
    /// if there is no room.
    pub(super) fn push_reasoning(&mut self, event: Event) {
        let EventKind::Reasoning { text } = &event.kind else {
            return;
        };
        let room = (self.limit / ROOM_DIVISOR).saturating_sub(self.reasoning_bytes);
        let has_room = self.reasoning_bytes == 0 || weight(&event.kind) <= room;
        if let Some(number) = self.open_deltas.get(invocation(&event))
            && let EventKind::Reasoning { text: delta } = &mut self.events[number - self.read].kind
        {
            if has_room {
                delta.push_str(text);
                self.reasoning_bytes += text.len();
            } else {
                // Reasoning from after the gap must not pass for the rest of what came before it.
                self.open_deltas.remove(invocation(&event));
            }
        } else if has_room {
            self.push(event);
        }
    }

    /// Puts progress in the place of its call's unread one, or else adds it if there is room.
    pub(super) fn push_progress(&mut self, event: Event) {
        let EventKind::Progress { call, .. } = &event.kind else {
            return;
        };
        let added = weight(&event.kind);
        let room = (self.limit / ROOM_DIVISOR).saturating_sub(self.progress_bytes);
        if let Some(number) = self.open_progress.get(call) {
            // The older event keeps its position, since ids must not go back.
            let unread = &mut self.events[number - self.read];
            self.progress_bytes = self.progress_bytes - weight(&unread.kind) + added;
            unread.kind = event.kind;
        } else if self.progress_bytes == 0 || added <= room {
            let number = self.read + self.events.len();
            self.open_progress.insert(call.clone(), number);
            self.push(event);
        }
    }

    /// Adds `text` to the invocation's unread delta. Returns false if there is none, or no room.
    pub(super) fn extend_delta(&mut self, invocation: &str, text: &str) -> bool {
        if self.bytes.saturating_add(text.len()) <= self.limit
            && let Some(number) = self.open_deltas.get(invocation)
            && let EventKind::Text { text: delta } = &mut self.events[number - self.read].kind
        {
            delta.push_str(text);
            self.bytes += text.len();
            return true;
        }
        false
    }

    pub(super) fn pop(&mut self) -> Option<Event> {
        let event = self.events.pop_front()?;
        if self.open_deltas.get(invocation(&event)) == Some(&self.read) {
            self.open_deltas.remove(invocation(&event));
        }
        if let EventKind::Progress { call, .. } = &event.kind {
            self.open_progress.remove(call);
        }
        self.read += 1;
        *self.total_for(&event.kind) -= weight(&event.kind);
        Some(event)
    }

    /// The total that the weight of such an event counts towards.
    fn total_for(&mut self, kind: &EventKind) -> &mut usize {
        match kind {
            EventKind::Reasoning { .. } => &mut self.reasoning_bytes,
            EventKind::Progress { .. } => &mut self.progress_bytes,
            _ => &mut self.bytes,
        }
    }
}

fn invocation(event: &Event) -> &str {
    event
        .source
        .as_ref()
        .map_or("", |source| &source.invocation)
}

/// About how many bytes an event holds.
fn weight(kind: &EventKind) -> usize {
    let held = match kind {
        EventKind::Text { text }
        | EventKind::Reasoning { text }
        | EventKind::ToolFinished { text, .. }
        | EventKind::Prompted { text, .. }
        | EventKind::MessageImported { text, .. }
        | EventKind::MessageRead { text, .. } => text.len(),
        EventKind::ApprovalDecided {
            reason,
            arguments: value,
            ..
        }
        | EventKind::WaitEnded {
            reason,
            answer: value,
            ..
        } => reason.as_ref().map_or(0, String::len) + value.as_ref().map_or(0, json_weight),
        EventKind::ToolCalled {
            tool, arguments, ..
        } => tool.len() + json_weight(arguments),
        EventKind::ApprovalRequested { approval } => json_weight(&approval.arguments),
        EventKind::Progress { call, message, .. } => call.len() + message.len(),
        EventKind::WaitStarted { wait } => json_weight(&serde_json::json!(wait.kind)),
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
