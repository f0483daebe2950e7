//! Reads a Chat Completions reply, whole or in chunks. Servers omit, null and repeat fields, so it asks for little,
//! but it never takes a failure for an answer.

use std::collections::HashMap;

use serde_json::Value;

use crate::model::http::provider_error;
use crate::model::retry::Failure;
use crate::model::{Progress, Reply};
use crate::{Block, ModelErrorKind as Kind, ToolCall};

pub(super) struct Assembler<'a> {
    progress: &'a Progress,
    text: String,
    calls: Vec<ToolCall>,
    /// The call that each of the server's indexes last meant.
    by_index: HashMap<u64, usize>,
    by_id: HashMap<String, usize>,
    saw_choice: bool,
    finish_reason: Option<String>,
    reply: Reply,
}

impl<'a> Assembler<'a> {
    pub(super) fn new(progress: &'a Progress) -> Self {
        let (text, calls, by_index, by_id, reply) = Default::default();
        Self { progress, text, calls, by_index, by_id, saw_choice: false, finish_reason: None, reply }
    }

    pub(super) fn whole(&mut self, body: &[u8]) -> Result<Reply, Failure> {
        let body = self.envelope(body)?;
        let message = &body["choices"][0]["message"];
        self.saw_choice = message.is_object();
        self.add_text(message);
        self.calls.extend(calls_of(message).map(fragment));
        self.finish(true)
    }

    pub(super) fn chunk(&mut self, data: &str) -> Result<(), Failure> {
        let chunk = self.envelope(data.as_bytes())?;
        let delta = &chunk["choices"][0]["delta"];
        self.saw_choice |= chunk["choices"][0].is_object();
        self.add_text(delta);
        calls_of(delta).for_each(|call| self.add_fragment(call["index"].as_u64(), fragment(call)));
        Ok(())
    }

    pub(super) fn is_finished(&self) -> bool {
        self.finish_reason.is_some()
    }

    /// `complete`: whether the transport marked the end, as opposed to just stopping.
    pub(super) fn finish(&mut self, complete: bool) -> Result<Reply, Failure> {
        match self.finish_reason.as_deref() {
            None if !complete => return Err(Failure::new(Kind::Unavailable, "the reply broke off before its end")),
            Some("error") => return Err(Failure::new(Kind::Unavailable, "the reply ended in an error")),
            Some("content_filter") => return Err(Failure::new(Kind::Rejected, "a content filter stopped the reply")),
            _ if !self.saw_choice => return Err(Failure::new(Kind::Unavailable, "the reply holds no message")),
            _ => {}
        }
        let text = Some(std::mem::take(&mut self.text)).filter(|text| !text.is_empty()).map(Block::Text);
        Ok(Reply {
            content: text.into_iter().chain(self.calls.drain(..).map(Block::Call)).collect(),
            truncated: self.finish_reason.as_deref() == Some("length"),
            ..std::mem::take(&mut self.reply)
        })
    }

    /// Reads what whole replies and chunks have in common.
    fn envelope(&mut self, json: &[u8]) -> Result<Value, Failure> {
        let body: Value = serde_json::from_slice(json).map_err(|error| {
            Failure::new(Kind::BadReply, format!("the reply is not JSON ({error}): {}", String::from_utf8_lossy(json)))
        })?;
        let choice = &body["choices"][0];
        if let Some(failed) = [&body, choice].into_iter().find(|part| !part["error"].is_null()) {
            return Err(provider_error(None, failed));
        }
        // Some servers send running totals, so the latest value wins.
        self.reply.input_tokens = body["usage"]["prompt_tokens"].as_u64().or(self.reply.input_tokens);
        self.reply.output_tokens = body["usage"]["completion_tokens"].as_u64().or(self.reply.output_tokens);
        if let Some(reason) = choice["finish_reason"].as_str().filter(|reason| !reason.is_empty()) {
            self.finish_reason = Some(reason.to_owned());
        }
        Ok(body)
    }

    fn add_text(&mut self, message: &Value) {
        let parts = message["content"].as_array().into_iter().flatten().filter(|part| part["type"] == "text");
        let texts = [&message["content"], &message["refusal"]].into_iter().chain(parts.map(|part| &part["text"]));
        for text in texts.filter_map(Value::as_str) {
            self.progress.text(text);
            self.text.push_str(text);
        }
    }

    fn add_fragment(&mut self, index: Option<u64>, part: ToolCall) {
        let latest = match index {
            Some(index) => self.by_index.get(&index).copied(),
            None => self.by_id.get(&part.provider_id).copied().or(self.calls.len().checked_sub(1)),
        };
        // A fragment with no name can start nothing, whatever its index says.
        let latest =
            latest.or(self.calls.len().checked_sub(1).filter(|_| part.tool.is_empty() && part.provider_id.is_empty()));
        match latest.and_then(|at| self.calls.get_mut(at)).filter(|call| continues(call, &part)) {
            Some(call) => {
                call.arguments.push_str(&part.arguments);
                if call.tool.is_empty() {
                    call.tool = part.tool;
                }
            }
            None => {
                self.by_index.extend(index.map(|index| (index, self.calls.len())));
                self.by_id.extend((!part.provider_id.is_empty()).then(|| (part.provider_id.clone(), self.calls.len())));
                self.calls.push(part);
            }
        }
    }
}

/// Whether `part` adds to `call`. Blank means unchanged, and some servers give every call the same id and index.
fn continues(call: &ToolCall, part: &ToolCall) -> bool {
    let agrees = |old: &str, new: &str| old.is_empty() || new.is_empty() || old == new;
    let starts_over = || {
        !part.tool.is_empty()
            && part.arguments.starts_with('{')
            && call.arguments.ends_with('}')
            && serde_json::from_str::<serde::de::IgnoredAny>(&call.arguments).is_ok()
    };
    agrees(&call.provider_id, &part.provider_id) && agrees(&call.tool, &part.tool) && !starts_over()
}

fn calls_of(message: &Value) -> impl Iterator<Item = &Value> {
    message["tool_calls"].as_array().into_iter().flatten().filter(|call| call.is_object())
}

fn fragment(call: &Value) -> ToolCall {
    let text = |value: &Value| match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    ToolCall::new(text(&call["id"]), text(&call["function"]["name"]), text(&call["function"]["arguments"]))
}
