//! What an event means to a client that is shown only the replies of the thread's owners.

use crate::{Event, EventKind};

pub(super) enum Delta<'a> {
    Text(&'a str),
    Reasoning(&'a str),
    /// The reply is complete, and any further text begins another.
    End,
    /// The reply so far is void, unless it is complete.
    StartOver,
}

impl<'a> Delta<'a> {
    pub(super) fn of(event: &'a Event) -> Option<Self> {
        if event.source.as_ref()?.parent.is_some() {
            return None;
        }
        Some(match &event.kind {
            EventKind::Text { text, .. } => Self::Text(text),
            EventKind::Reasoning { text, .. } => Self::Reasoning(text),
            EventKind::ModelReplied { .. } | EventKind::Handoff { .. } => Self::End,
            EventKind::ModelRetry { .. } | EventKind::AgentRestarted { .. } => Self::StartOver,
            _ => return None,
        })
    }
}
