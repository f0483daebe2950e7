//! Events in a few words, for logs and for the live tree.

use greenroom::{Event, EventKind, Status, Wait, WaitKind};
use serde_json::Value;

use super::follow::time_left;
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
        EventKind::WaitStarted { wait, .. } => waiting(wait),
        EventKind::WaitEnded { end, .. } => format!("goes on ({})", end.as_str()),
        EventKind::ApprovalDecided { expired: true, .. } => "got no approval in time".to_owned(),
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

/// What an agent waits for, without its name.
pub(super) fn waiting(wait: &Wait) -> String {
    waiting_with(wait, terminal::json)
}

fn waiting_with(wait: &Wait, show: fn(&Value) -> String) -> String {
    let left = time_left(wait).map(|left| indicatif::HumanDuration(left).to_string());
    let what = match &wait.kind {
        WaitKind::Approval {
            tool, arguments, ..
        } => {
            format!("waits to call {tool} {}", show(arguments))
        }
        WaitKind::Question { .. } => "waits for an answer".to_owned(),
        WaitKind::Signal { name, .. } => format!("waits for the signal {name}"),
        WaitKind::Tool { tool, .. } => format!("waits for the result of {tool}"),
        _ => return format!("sleeps for {}", left.unwrap_or_default()),
    };
    match left {
        Some(left) => format!("{what} (for at most {left})"),
        None => what,
    }
}

/// A call's arguments for a person to decide on: as JSON, but each text of several lines below that,
/// with a bar before its lines so that none can pass for the program's own.
pub(super) fn arguments(arguments: &Value) -> String {
    let mut short = arguments.clone();
    let mut passages = String::new();
    for (name, value) in arguments.as_object().into_iter().flatten() {
        if let Some(text) = value.as_str().filter(|text| text.contains('\n')) {
            short[name] = "(below)".into();
            passages += &format!("\n    {}:", terminal::json(name));
            for line in text.split('\n') {
                let columns = Vec::from_iter(line.split('\t').map(terminal::escaped));
                passages += &format!("\n    | {}", columns.join("\t"));
            }
        }
    }
    terminal::json(&short) + &passages
}

/// What an agent waits for, in full.
pub(super) fn request(wait: &Wait) -> String {
    let agent = &wait.agent;
    question(wait).unwrap_or_else(|| format!("{agent} {}", waiting_with(wait, arguments)))
}

/// A question with the answers that it takes. All but its first line are indented, so that none can
/// pass for the program's own.
pub(super) fn question(wait: &Wait) -> Option<String> {
    let WaitKind::Question {
        question,
        choices,
        schema,
        ..
    } = &wait.kind
    else {
        return None;
    };
    let mut text = format!("{} asks: {}", wait.agent, question.trim());
    for choice in choices {
        text += &format!("\n- {choice}");
    }
    if let Some(schema) = schema {
        text += &format!("\nThe answer must match {}", terminal::json(schema));
    }
    if let Some(left) = time_left(wait) {
        text += &format!("\nIt expires in {}.", indicatif::HumanDuration(left));
    }
    Some(text.replace('\n', "\n    "))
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
        Status::Waiting => "waits",
        Status::Stopped { .. } => "stopped",
        Status::Cancelled => "cancelled",
        _ => "failed",
    }
}
