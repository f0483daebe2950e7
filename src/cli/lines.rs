//! Events in a few words, for logs and for the live tree.

use greenroom::{Event, EventKind, Status};

use super::terminal::{self, brief};

/// A line for a log, unless the event is too small for one.
pub(super) fn line(event: &Event) -> Option<String> {
    let what = match &event.kind {
        EventKind::AgentStarted => "started".to_owned(),
        EventKind::ToolCalled {
            tool, arguments, ..
        } => format!("calls {tool} {}", terminal::json(arguments)),
        EventKind::ToolFinished {
            tool,
            text,
            is_error: true,
            ..
        } => format!("{tool} failed: {text}"),
        kind @ EventKind::Progress { .. } => progress(kind)?,
        EventKind::ViewChanged { before, after, .. } => {
            format!("sees {after} messages in place of {before}")
        }
        EventKind::MessageRead { text, .. } => format!("reads {text}"),
        // The owner's end is the run's, which has a line of its own.
        EventKind::AgentFinished { status, .. } if event.source.as_ref()?.parent.is_some() => {
            status_text(status).to_owned()
        }
        kind => lasting_line(kind)?,
    };
    Some(brief(
        &format!("{}: {what}", event.source.as_ref()?.path.join("/")),
        200,
    ))
}

/// A report of progress, as in `3/10 reading`.
pub(super) fn progress(kind: &EventKind) -> Option<String> {
    let EventKind::Progress {
        message,
        done,
        total,
        ..
    } = kind
    else {
        return None;
    };
    let number = |number: &f64| brief(&((number * 100.0).round() / 100.0).to_string(), 16);
    Some(match (done, total) {
        (Some(done), Some(total)) => format!("{}/{} {message}", number(done), number(total)),
        (Some(done), None) => format!("{} {message}", number(done)),
        (None, _) => message.clone(),
    })
}

/// What is worth keeping on the screen after the agent has moved on.
pub(super) fn lasting_line(kind: &EventKind) -> Option<String> {
    Some(match kind {
        EventKind::ModelRetry {
            error, delay_ms, ..
        } => {
            format!("tries again in {:.1} s: {error}", *delay_ms as f64 / 1000.0)
        }
        EventKind::Handoff {
            to,
            reason: Some(reason),
            ..
        } => format!("hands off to {to}: {reason}"),
        EventKind::Handoff { to, .. } => format!("hands off to {to}"),
        EventKind::OwnerReplaced { previous, .. } => {
            format!("takes over from {previous}, who is no longer in the team")
        }
        EventKind::AgentRestarted { cause, .. } => format!("restarts ({cause})"),
        _ => return None,
    })
}

pub(super) fn status_text(status: &Status) -> &'static str {
    match status {
        Status::Answered => "answered",
        Status::Waiting => "waits for approval",
        Status::Stopped { .. } => "stopped",
        Status::Cancelled => "cancelled",
        _ => "failed",
    }
}
