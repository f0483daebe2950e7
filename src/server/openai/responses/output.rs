//! The JSON of a response and of its items.

use std::time::SystemTime;

use serde_json::{Value, json};

use super::id::ResponseId;
use super::request::ResponseRequest;
use crate::server::error::ApiError;
use crate::server::openai::reply::{Call, Reply, Stop};
use crate::util::{digest, milliseconds_of};

/// The fields that a response has from its start.
pub(super) struct Template(Value);

impl Template {
    pub(super) fn new(id: &ResponseId, model: &str, created: SystemTime) -> Self {
        Self(json!({
            "id": id.to_string(),
            "object": "response",
            "created_at": milliseconds_of(created) / 1000,
            "model": model,
            "status": "in_progress",
            "output": [],
            "error": null,
            "incomplete_details": null,
            "parallel_tool_calls": true,
            "tool_choice": "auto",
            "tools": [],
        }))
    }

    pub(super) fn of(id: &ResponseId, request: &ResponseRequest) -> Self {
        let Self(mut json) = Self::new(id, &request.model, SystemTime::now());
        json["instructions"] = json!(request.instructions);
        json["previous_response_id"] = json!(request.previous_response_id);
        json["metadata"] = request.metadata.clone();
        json["store"] = request.is_stored().into();
        if let Some(tools) = &request.options.tools {
            json["tools"] = json!(tools);
        }
        if !request.options.tool_choice.is_null() {
            json["tool_choice"] = request.options.tool_choice.clone();
        }
        Self(json)
    }

    /// The id of the item at `index`.
    pub(super) fn item_id(&self, prefix: &str, index: usize) -> String {
        let unique = format!("{} {index}", self.0["id"]);
        format!("{prefix}_{:.32}", digest(unique.as_bytes()))
    }

    /// The id of the message with `reply`'s text. A question's has its reference, for a client that
    /// sends the items back.
    pub(super) fn message_id(&self, reply: &Reply, index: usize) -> String {
        match &reply.question {
            Some(reference) => format!("msg_{reference}"),
            None => self.item_id("msg", index),
        }
    }

    pub(super) fn in_progress(&self) -> Value {
        self.0.clone()
    }

    /// A response that was not streamed.
    pub(super) fn whole(&self, reply: &Reply) -> Value {
        let mut output = Vec::new();
        if !reply.text.is_empty() {
            let part = if reply.is_refusal {
                refusal_part(&reply.text)
            } else {
                text_part(&reply.text)
            };
            output.push(message_item(
                &self.message_id(reply, 0),
                "completed",
                &[part],
            ));
        }
        output.extend(reply.calls.iter().map(call_item));
        self.finished(output, reply)
    }

    pub(super) fn finished(&self, output: Vec<Value>, reply: &Reply) -> Value {
        let mut json = self.in_progress();
        json["output"] = output.into();
        json["status"] = "completed".into();
        if let Some(stop) = reply.stop {
            let reason = match stop {
                Stop::Guardrail => "content_filter",
                Stop::Limit => "max_output_tokens",
            };
            json["status"] = "incomplete".into();
            json["incomplete_details"] = json!({"reason": reason});
        }
        let usage = &reply.usage;
        json["usage"] = json!({
            "input_tokens": usage.input_tokens,
            "input_tokens_details": {
                "cached_tokens": usage.cached_tokens,
                "cache_write_tokens": usage.cache_write_tokens,
            },
            "output_tokens": usage.output_tokens,
            "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
            "total_tokens": usage.tokens(),
        });
        json
    }

    pub(super) fn failed(&self, output: Vec<Value>, error: &ApiError) -> Value {
        let code = if error.status().is_server_error() {
            "server_error"
        } else {
            "invalid_prompt"
        };
        let mut json = self.in_progress();
        json["output"] = output.into();
        json["status"] = "failed".into();
        json["error"] = json!({"code": code, "message": error.message()});
        json
    }
}

pub(super) fn text_part(text: &str) -> Value {
    json!({"type": "output_text", "text": text, "annotations": []})
}

pub(super) fn refusal_part(text: &str) -> Value {
    json!({"type": "refusal", "refusal": text})
}

pub(super) fn message_item(id: &str, status: &str, parts: &[Value]) -> Value {
    json!({"type": "message", "id": id, "role": "assistant", "status": status, "content": parts})
}

pub(super) fn call_item(call: &Call) -> Value {
    json!({
        "type": "function_call",
        "id": format!("fc_{}", call.reference),
        "call_id": call.reference,
        "name": call.name,
        "arguments": call.arguments,
        "status": "completed",
    })
}
