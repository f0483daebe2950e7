//! What a client is told of a run's outcome.

use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::{Outcome, Status, StopReason, WaitKind};

/// The answer, or a note of why there is none.
pub(super) enum FinalReply {
    Content(String),
    /// A note for a client that would parse any content as JSON.
    Refusal(String),
}

impl FinalReply {
    pub(super) fn of(outcome: &Outcome, is_typed: bool) -> Self {
        let text = final_text(outcome);
        let is_answer = || {
            outcome.status == Status::Answered || serde_json::from_str::<IgnoredAny>(&text).is_ok()
        };
        if is_typed && !is_answer() {
            Self::Refusal(text)
        } else {
            Self::Content(text)
        }
    }

    pub(super) fn message(&self) -> Value {
        match self {
            Self::Content(text) => json!({"role": "assistant", "content": text}),
            Self::Refusal(text) => json!({"role": "assistant", "content": null, "refusal": text}),
        }
    }
}

fn final_text(outcome: &Outcome) -> String {
    match &outcome.status {
        Status::Waiting => waiting_text(outcome),
        Status::Stopped { reason } if outcome.text.is_empty() => format!("[Stopped: {reason}.]"),
        Status::Cancelled => "[Cancelled.]".into(),
        _ => outcome.text.clone(),
    }
}

/// Tells of the first wait for a person, or else of the first of all.
fn waiting_text(Outcome { waits, thread, .. }: &Outcome) -> String {
    let first = waits
        .iter()
        .find(|wait| wait.needs_person())
        .or(waits.first());
    match first.map(|wait| &wait.kind) {
        Some(WaitKind::Question {
            question, choices, ..
        }) => {
            let choices = choices.iter().map(|choice| format!("\n- {choice}"));
            format!("{question}{}", String::from_iter(choices))
        }
        Some(WaitKind::Approval { tool, .. }) => {
            format!("[A call of `{tool}` waits for a person's approval, in thread {thread}.]")
        }
        Some(WaitKind::Signal { name, .. }) => {
            format!("[The run waits for the signal `{name}`, in thread {thread}.]")
        }
        _ => format!("[The run waits, and goes on later in thread {thread}.]"),
    }
}

pub(super) fn finish_reason(outcome: &Outcome) -> &'static str {
    match outcome.status {
        Status::Stopped {
            reason: StopReason::Guardrail { .. },
        } => "content_filter",
        Status::Stopped { .. } => "length",
        _ => "stop",
    }
}

pub(super) fn usage(outcome: &Outcome) -> Value {
    json!({
        "prompt_tokens": outcome.usage.input_tokens,
        "completion_tokens": outcome.usage.output_tokens,
        "total_tokens": outcome.usage.tokens(),
    })
}
