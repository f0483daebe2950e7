//! A request for a response.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::server::chat_messages::{ChatMessage, marked};
use crate::server::error::ApiError;
use crate::server::openai::options::{Options, output_schema};
use crate::server::openai::paused::thread_in;
use crate::util::excerpt;

/// Other fields, such as `temperature` and `reasoning`, are ignored, since the agents have their own
/// settings.
#[derive(Serialize, Deserialize, JsonSchema)]
pub(in crate::server) struct ResponseRequest {
    /// An agent's name.
    pub(super) model: String,
    /// A text, or a list of items.
    #[serde(default)]
    input: Value,
    /// They have a user's standing, below the agent's own.
    pub(super) instructions: Option<String>,
    pub(super) previous_response_id: Option<String>,
    /// Whether the conversation is kept, as it is by default.
    store: Option<bool>,
    pub(super) stream: Option<bool>,
    #[serde(default)]
    text: Value,
    /// It is given back, and not stored.
    #[serde(default)]
    pub(super) metadata: Value,
    #[serde(flatten)]
    pub(super) options: Options,
    /// Refused if it is true.
    background: Option<bool>,
    /// Refused. Use `previous_response_id`.
    conversation: Option<Value>,
}

impl ResponseRequest {
    pub(super) fn check(&self) -> Result<(), ApiError> {
        let why = if self.background == Some(true) {
            "there is no `background` mode; for a run that outlives its request, use \
             /v1/threads/{thread}/runs"
        } else if self.conversation.is_some() {
            "there are no `conversation` objects; use `previous_response_id`"
        } else if self.previous_response_id.is_some() && !self.is_stored() {
            "what follows a stored response is stored too, so `previous_response_id` excludes \
             `store: false`"
        } else {
            return Ok(());
        };
        Err(ApiError::input(why))
    }

    pub(super) fn is_stored(&self) -> bool {
        self.store != Some(false)
    }

    pub(super) fn output_schema(&self) -> Option<Value> {
        output_schema(&self.text["format"])
    }

    /// Its input, followed by its instructions.
    pub(super) fn messages(&self) -> Result<Vec<ChatMessage>, ApiError> {
        let mut messages = Vec::new();
        match &self.input {
            Value::String(text) => messages.push(ChatMessage::new("user", text.as_str())),
            Value::Array(items) => {
                for item in items {
                    messages.extend(message(item)?);
                }
            }
            _ => return Err(ApiError::input("`input` must be a text or a list of items")),
        }
        let instructions = self
            .instructions
            .as_deref()
            .filter(|it| !it.trim().is_empty());
        messages.extend(instructions.map(|text| ChatMessage::new("developer", text)));
        Ok(messages)
    }
}

/// `None` for an item that says nothing to an agent.
fn message(item: &Value) -> Result<Option<ChatMessage>, ApiError> {
    Ok(Some(match item["type"].as_str().unwrap_or("message") {
        "message" => {
            let role = item["role"].as_str().unwrap_or_default();
            let message = ChatMessage::new(role, item["content"].clone());
            // The id of a question's item has its reference.
            let id = item["id"].as_str().and_then(|id| id.strip_prefix("msg_"));
            match id.filter(|id| thread_in(id).is_some()) {
                Some(reference) => ChatMessage::new(role, marked(&message.text(), reference)),
                None => message,
            }
        }
        "function_call" => ChatMessage {
            tool_calls: json!([{"id": item["call_id"], "function": item}]),
            ..ChatMessage::new("assistant", Value::Null)
        },
        "function_call_output" => ChatMessage {
            tool_call_id: item["call_id"].clone(),
            ..ChatMessage::new("tool", item["output"].clone())
        },
        "reasoning" => return Ok(None),
        other => {
            let kind = excerpt(other, 100);
            return Err(ApiError::input(format!(
                "`input` cannot have an item of the type `{kind}`"
            )));
        }
    }))
}
