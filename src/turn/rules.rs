//! What the machine asks of an agent's definition when it decides something new.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::io::JobKind;
use super::record::TransferRequest;
use super::script::CallCounts;
use super::selection::Selection;
use crate::schema::Schema;
use crate::state::check_depth;
use crate::{Message, State, ToolCall};

/// An agent's definition. Every error is text for the model.
pub(crate) trait Rules: Send + Sync {
    fn settings(&self) -> &Settings;

    /// What a call means. `ordinal` counts the agent's calls of this tool in this turn.
    fn route(
        &self,
        tool: &str,
        arguments: &str,
        ordinal: u32,
        state: &State,
    ) -> Result<Route, String>;

    /// How often the agent may call each tool that has a limit.
    fn call_limits(&self) -> CallCounts;

    /// What serves a call of this tool.
    fn callee(&self, tool: &str) -> Callee;

    /// Whether the answer to this call is to be passed on as it is.
    fn is_verbatim(&self, call: &ToolCall) -> bool;

    /// Whether any middleware must see a result that has come from outside.
    fn has_middleware(&self) -> bool;

    /// Whether the tool waits or polls, so that the same call may come step after step.
    fn is_repeatable(&self, tool: &str) -> bool;

    /// Refuses a handoff to an agent that cannot take the conversation.
    fn may_hand_over(&self, to: &str) -> Result<(), String>;

    /// What `to` sees when it is handed the conversation.
    fn view(&self, to: &str, transcript: &[Message]) -> Result<Selection, String>;
}

/// An agent's own settings, merged with the runtime's [`Limits`](crate::Limits).
#[derive(Debug, Clone)]
pub(crate) struct Settings {
    pub(crate) name: Arc<str>,
    pub(crate) driver: Driver,
    pub(crate) fail_fast: bool,
    pub(crate) last_answer: bool,
    pub(crate) tasks: usize,
    pub(crate) model_calls: u32,
    pub(crate) output: Option<Schema>,
    pub(crate) output_retries: u32,
    pub(crate) handoffs: u32,
    pub(crate) calls_per_step: usize,
    pub(crate) scripts_per_step: usize,
    pub(crate) concurrency: usize,
    pub(crate) result_bytes: usize,
    pub(crate) approval_timeout: Option<Duration>,
    pub(crate) question_timeout: Option<Duration>,
    pub(crate) longest_wait: Duration,
}

/// What decides an agent's next step.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Driver {
    Model,
    Workflow,
    /// A workflow that its caller's model has written.
    Script,
}

/// What serves a call.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Callee {
    Subagent,
    Script,
    Other,
}

/// What a model's call means.
#[derive(Debug)]
pub(crate) enum Route {
    Run {
        job: JobKind,
        gate: Option<Gate>,
        idempotent: bool,
    },
    Transfer(TransferRequest),
}

/// The approval that a call needs before it runs.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Gate {
    /// Whether only an operator may give it.
    pub(crate) reserved: bool,
    pub(crate) timeout: Option<Duration>,
}

/// Reads a call's arguments. Servers send nothing, or null, for a tool that takes none.
pub(crate) fn parse_arguments(text: &str) -> Result<Value, String> {
    if matches!(text.trim(), "" | "null") {
        return Ok(Value::Object(serde_json::Map::new()));
    }
    let value = serde_json::from_str(text).map_err(|error| {
        // A model that hears only of a syntax error writes the same long call again.
        let advice = if error.is_eof() {
            ". The call was cut off, as happens at the limit on output tokens. If it was long, do \
             the work in several shorter calls"
        } else {
            ""
        };
        format!("they are not valid JSON: {error}{advice}")
    })?;
    check_depth(&value)?;
    if value.is_object() {
        Ok(value)
    } else {
        Err("they must be a JSON object".to_owned())
    }
}
