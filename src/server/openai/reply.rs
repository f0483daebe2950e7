//! What a client is told of a run that has ended, or waits.

use serde::de::IgnoredAny;

use super::paused::{Before, reference};
use crate::server::wait_text;
use crate::{Outcome, Status, StopReason, Usage, Wait, WaitKind};

/// Begins a reply that asks its question again.
pub(super) const NOT_TAKEN: &str = "[Not taken: ";

/// The answer, the calls that the client is to make, a question, or a note of why there is none of
/// these.
#[derive(Default)]
pub(super) struct Reply {
    pub(super) text: String,
    /// Whether `text` is a note for a client that would parse any content as JSON.
    pub(super) is_refusal: bool,
    pub(super) calls: Vec<Call>,
    /// The question's reference, if `text` is one.
    pub(super) question: Option<String>,
    pub(super) stop: Option<Stop>,
    /// What was spent since the client's last reply.
    pub(super) usage: Usage,
}

pub(super) struct Call {
    pub(super) reference: String,
    pub(super) name: String,
    pub(super) arguments: String,
}

#[derive(Clone, Copy)]
pub(super) enum Stop {
    Guardrail,
    Limit,
}

impl Reply {
    pub(super) fn of(outcome: &Outcome, before: &Before, is_typed: bool) -> Self {
        let Outcome {
            thread,
            status,
            text,
            waits,
            ..
        } = outcome;
        let mut reply = Self::new(thread, status, text, waits);
        if !reply.calls.is_empty() && (is_typed || reply.text == before.text) {
            reply.text.clear();
        }
        if let Some(fault) = &before.fault {
            reply.text = format!("{NOT_TAKEN}{fault}.]\n\n{}", reply.text);
        }
        let is_answer = || serde_json::from_str::<IgnoredAny>(&reply.text).is_ok();
        Self {
            is_refusal: is_typed && reply.calls.is_empty() && !is_answer(),
            usage: spent_since(before.usage, outcome.usage),
            ..reply
        }
    }

    /// `text` is the last that the run's owners have said.
    pub(super) fn new(thread: &str, status: &Status, text: &str, waits: &[Wait]) -> Self {
        let mut reply = Self {
            text: text.into(),
            ..Self::default()
        };
        match status {
            Status::Waiting => match shown_wait(waits.iter()) {
                Some(wait) if wait.is_client_call() => {
                    reply.calls = waits.iter().filter_map(|it| call(thread, it)).collect();
                }
                Some(wait) if matches!(wait.kind, WaitKind::Question { .. }) => {
                    reply.text = wait_text::describe(wait);
                    reply.question = Some(reference(thread, &wait.id));
                }
                wait => reply.text = waiting_note(thread, wait),
            },
            Status::Stopped { reason } => {
                if text.is_empty() {
                    reply.text = format!("[Stopped: {reason}.]");
                }
                reply.stop = Some(match reason {
                    StopReason::Guardrail { .. } => Stop::Guardrail,
                    _ => Stop::Limit,
                });
            }
            Status::Cancelled => reply.text = "[Cancelled.]".into(),
            _ => {}
        }
        reply
    }
}

/// The wait that a reply tells of: one that the client can end, if there is any.
pub(super) fn shown_wait<'a>(waits: impl Iterator<Item = &'a Wait>) -> Option<&'a Wait> {
    waits.min_by_key(|wait| match wait.kind {
        WaitKind::Tool { client: true, .. } => 0,
        WaitKind::Question { .. } => 1,
        WaitKind::Approval { .. } => 2,
        _ => 3,
    })
}

fn call(thread: &str, wait: &Wait) -> Option<Call> {
    let WaitKind::Tool {
        tool,
        arguments,
        client: true,
        ..
    } = &wait.kind
    else {
        return None;
    };
    Some(Call {
        reference: reference(thread, &wait.id),
        name: tool.clone(),
        arguments: arguments.to_string(),
    })
}

fn waiting_note(thread: &str, wait: Option<&Wait>) -> String {
    match wait.map(|wait| &wait.kind) {
        Some(WaitKind::Approval { tool, .. }) => {
            format!("[A call of `{tool}` waits for a person's approval, in thread {thread}.]")
        }
        Some(WaitKind::Signal { name, .. }) => {
            format!("[The run waits for the signal `{name}`, in thread {thread}.]")
        }
        _ => format!("[The run waits, and goes on later in thread {thread}.]"),
    }
}

/// `usage`, less the tokens of `before`.
fn spent_since(before: Usage, mut usage: Usage) -> Usage {
    for (count, earlier) in [
        (&mut usage.input_tokens, before.input_tokens),
        (&mut usage.output_tokens, before.output_tokens),
        (&mut usage.cached_tokens, before.cached_tokens),
        (&mut usage.cache_write_tokens, before.cache_write_tokens),
        (&mut usage.reasoning_tokens, before.reasoning_tokens),
    ] {
        *count = count.saturating_sub(earlier);
    }
    usage
}
