//! A wait as an interrupt, and what a front end resumes it with.

use serde::Deserialize;
use serde_json::{Value, json};

use super::input::{Resume, ResumeStatus};
use super::wire::without_nulls;
use crate::server::error::ApiError;
use crate::server::{Caller, wait_text};
use crate::util::timestamp;
use crate::{Decide, Run, Thread, Wait, WaitKind};

/// `subagent` is the id of the subagent's run, if it is one that waits.
pub(super) fn interrupt(wait: &Wait, subagent: Option<&str>) -> Value {
    let mut message = wait_text::describe(wait);
    let (reason, schema) = match &wait.kind {
        WaitKind::Approval { .. } => ("tool_call", Some(approval_schema())),
        WaitKind::Question {
            question,
            choices,
            schema,
            ..
        } => {
            message.clone_from(question);
            let text = match &choices[..] {
                [] => json!({"type": "string"}),
                _ => json!({"type": "string", "enum": choices}),
            };
            ("input_required", Some(schema.clone().unwrap_or(text)))
        }
        WaitKind::Signal { schema, .. } => ("greenroom:signal", schema.clone()),
        WaitKind::Tool { .. } => ("greenroom:tool", None),
        _ => ("greenroom:timer", None),
    };
    // A timer's `due` is no deadline: a client would refuse to resume the run after it.
    let expires = wait.due.filter(|_| wait.needs_person());
    without_nulls(json!({
        "id": wait.id,
        "reason": reason,
        "message": message,
        "toolCallId": wait.approval().map(|_| wait.call()),
        "responseSchema": schema.filter(Value::is_object),
        "expiresAt": expires.map(timestamp),
        "subagentRunId": subagent,
        "metadata": {"wait": wait},
    }))
}

fn approval_schema() -> Value {
    json!({
        "type": "object",
        "properties": {
            "approved": {"type": "boolean"},
            "editedArgs": {"type": "object"},
            "reason": {"type": "string"},
        },
        "required": ["approved"],
    })
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Verdict {
    approved: bool,
    edited_args: Option<Value>,
    reason: Option<String>,
}

/// What ends a wait.
pub(super) enum Resolution {
    Decide(Box<Decide>),
    CancelTimer(String),
}

impl Resolution {
    /// `None` if the wait is to go on, as one for a time or for another system does if it is resumed
    /// without a value.
    pub(super) fn of(
        thread: &Thread,
        wait: &Wait,
        resume: &Resume,
    ) -> Result<Option<Self>, ApiError> {
        let id = &wait.id;
        let decision = match (&wait.kind, resume.status) {
            (WaitKind::Timer, ResumeStatus::Cancelled) => {
                return Ok(Some(Self::CancelTimer(id.clone())));
            }
            (_, ResumeStatus::Cancelled) => thread.reject(id, ""),
            (WaitKind::Approval { .. }, _) => decide(thread, id, &resume.payload)?,
            (WaitKind::Timer, _) => return Ok(None),
            _ if resume.payload.is_null() && !wait.needs_person() => return Ok(None),
            _ => thread.answer(id, &resume.payload),
        };
        Ok(Some(decision.into()))
    }

    /// What a front end's tool has come to, as its `message` says.
    pub(super) fn of_tool(thread: &Thread, wait: &Wait, message: &Value) -> Self {
        match message["error"].as_str().filter(|error| !error.is_empty()) {
            Some(error) => thread.reject(&wait.id, error).into(),
            None => thread
                .answer(&wait.id, super::input::as_chat(message).text())
                .into(),
        }
    }

    /// Gives it a [key](Decide::key), if it can have one.
    pub(super) fn key(self, key: &str) -> Self {
        match self {
            Self::Decide(decision) => decision.key(key).into(),
            Self::CancelTimer(_) => self,
        }
    }

    pub(super) fn send(self, thread: &Thread, caller: &Caller) -> Run {
        match self {
            Self::Decide(decision) => caller.sign(*decision).stream(),
            Self::CancelTimer(id) => thread.cancel_call(&id),
        }
    }
}

impl From<Decide> for Resolution {
    fn from(decision: Decide) -> Self {
        Self::Decide(Box::new(decision))
    }
}

fn decide(thread: &Thread, id: &str, payload: &Value) -> Result<Decide, ApiError> {
    let verdict = Verdict::deserialize(payload).map_err(|_| {
        ApiError::input(format!(
            r#"the interrupt `{id}` takes a payload such as {{"approved": true}}"#
        ))
    })?;
    Ok(match (verdict.approved, verdict.edited_args) {
        (true, Some(arguments)) => thread.approve(id).arguments(arguments),
        (true, None) => thread.approve(id),
        (false, _) => thread.reject(id, &verdict.reason.unwrap_or_default()),
    })
}
