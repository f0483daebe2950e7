//! What a front end sends.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::model::ToolSpec;
use crate::server::chat_messages::ChatMessage;
use crate::server::error::ApiError;

/// AG-UI's `RunAgentInput`.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(in crate::server) struct RunInput {
    pub(super) thread_id: String,
    pub(super) run_id: String,
    pub(super) messages: Vec<Value>,
    /// Those that the front end runs.
    tools: Option<Vec<Tool>>,
    /// The agent reads it with the prompt.
    context: Option<Vec<Context>>,
    /// The agent reads it with the prompt, where it differs from the thread's.
    #[serde(default)]
    pub(super) state: Value,
    /// Its `agent` takes the turn, and an operator asks for its `user`.
    #[serde(default)]
    forwarded_props: Value,
    resume: Option<Vec<Resume>>,
}

#[derive(Deserialize, JsonSchema)]
struct Tool {
    name: String,
    #[serde(default)]
    description: String,
    parameters: Option<Value>,
}

#[derive(Deserialize, JsonSchema)]
struct Context {
    description: String,
    value: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Resume {
    pub(super) interrupt_id: String,
    pub(super) status: ResumeStatus,
    #[serde(default)]
    pub(super) payload: Value,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum ResumeStatus {
    Resolved,
    Cancelled,
}

impl RunInput {
    pub(super) fn check(&self) -> Result<(), ApiError> {
        let is_message = |it: &Value| it["id"].is_string() && it["role"].is_string();
        if !self.messages.iter().all(is_message) {
            return Err(ApiError::input(
                "each of `messages` needs an `id` and a `role`",
            ));
        }
        Ok(())
    }

    pub(super) fn property(&self, name: &str) -> Option<&str> {
        self.forwarded_props[name].as_str()
    }

    pub(super) fn resume(&self) -> &[Resume] {
        self.resume.as_deref().unwrap_or_default()
    }

    pub(super) fn tools(&self) -> impl Iterator<Item = ToolSpec> {
        self.tools.iter().flatten().map(|tool| {
            let parameters = tool.parameters.clone().unwrap_or(json!({"type": "object"}));
            ToolSpec::new(&tool.name, &tool.description, parameters)
        })
    }

    /// The conversation, without subagents' messages, reasoning and progress.
    pub(super) fn conversation(&self) -> Vec<&Value> {
        let is_spoken = |message: &&Value| {
            message["subagentRunId"].is_null()
                && message["role"] != "reasoning"
                && message["role"] != "activity"
        };
        self.messages.iter().filter(is_spoken).collect()
    }

    /// What the front end tells the agent besides the prompt. `known` is the thread's state.
    pub(super) fn notes(&self, known: &Value) -> Option<ChatMessage> {
        let context = self.context.iter().flatten();
        let mut lines =
            Vec::from_iter(context.map(|it| format!("{}: {}", it.description, it.value)));
        let mut state = self.state.clone();
        if let Value::Object(fields) = &mut state {
            fields.retain(|key, value| known.get(key) != Some(value));
        }
        if !state.is_null() && state != json!({}) {
            lines.push(format!("The state of the page: {state}"));
        }
        (!lines.is_empty()).then(|| ChatMessage::new("developer", lines.join("\n")))
    }
}

pub(super) fn as_chat(message: &Value) -> ChatMessage {
    let role = message["role"].as_str().unwrap_or_default();
    ChatMessage {
        tool_calls: message["toolCalls"].clone(),
        tool_call_id: message["toolCallId"].clone(),
        ..ChatMessage::new(role, message["content"].clone())
    }
}
