//! The JSON of a completion's parts, and a completion that is streamed.

use axum::response::Response;
use axum::response::sse::Event as SseEvent;
use futures::{StreamExt, stream};
use serde_json::{Value, json};

use super::paused::Before;
use super::reply::{Reply, Stop};
use crate::server::chat_messages::marked;
use crate::server::error::ApiError;
use crate::server::follow::CancelOnDrop;
use crate::server::owner_reply::Delta;
use crate::server::sse;
use crate::{Event, EventKind, Outcome, Status};

/// Neither API can take back text that it has streamed.
pub(super) const STARTING_OVER: &str = "\n\n[Starting over.]\n\n";
const NEXT_REPLY: &str = "\n\n";

/// Turns the replies of a run's owners into one stream of text, and their reasoning into another.
pub(super) struct ChunkEncoder {
    /// The fields that every chunk has.
    template: Value,
    before: Before,
    /// A typed answer goes out whole, once it has been checked.
    is_typed: bool,
    wants_usage: bool,
    /// What was sent of the latest reply.
    reply: String,
    /// Set once the latest reply is over, to what must stand between it and the next.
    separator: Option<&'static str>,
    reasoning: Reasoning,
}

/// How far the latest reasoning has come.
#[derive(Clone, Copy)]
enum Reasoning {
    None,
    Open,
    /// It is over, and this must stand between it and the next.
    Ended(&'static str),
}

impl ChunkEncoder {
    pub(super) fn new(template: Value, before: Before, is_typed: bool, wants_usage: bool) -> Self {
        Self {
            template,
            before,
            is_typed,
            wants_usage,
            reply: String::new(),
            separator: None,
            reasoning: Reasoning::None,
        }
    }

    pub(super) fn respond(mut self, run: CancelOnDrop) -> Response {
        let first = self.chunk(json!({"role": "assistant", "content": ""}), None);
        let rest = run
            .into_events()
            .flat_map(move |event| stream::iter(self.encode(&event)));
        let events = stream::iter([first])
            .chain(rest)
            .map(|chunk| chunk.to_string())
            .chain(stream::iter(["[DONE]".to_owned()]));
        sse::stream(events.map(|data| SseEvent::default().data(data)))
    }

    fn encode(&mut self, event: &Event) -> Vec<Value> {
        if let EventKind::RunFinished(outcome) = &event.kind {
            return self.finish(outcome);
        }
        match Delta::of(event) {
            Some(Delta::Text(text)) if !self.is_typed => return vec![self.text_chunk(text)],
            Some(Delta::Reasoning(text)) => return vec![self.reasoning_chunk(text)],
            Some(Delta::StartOver) => self.end_reply(STARTING_OVER),
            Some(Delta::End) => self.end_reply(NEXT_REPLY),
            Some(Delta::Text(_)) | None => {}
        }
        Vec::new()
    }

    fn end_reply(&mut self, separator: &'static str) {
        self.separator.get_or_insert(separator);
        if let Reasoning::Open = self.reasoning {
            self.reasoning = Reasoning::Ended(separator);
        }
    }

    fn text_chunk(&mut self, text: &str) -> Value {
        let mut prefix = "";
        if let Some(separator) = self.separator.take()
            && !self.reply.is_empty()
        {
            prefix = separator;
            self.reply.clear();
        }
        self.reply.push_str(text);
        self.chunk(json!({"content": format!("{prefix}{text}")}), None)
    }

    /// OpenAI's own chunks have no reasoning. This is the field that chat programs read.
    fn reasoning_chunk(&mut self, text: &str) -> Value {
        let prefix = match std::mem::replace(&mut self.reasoning, Reasoning::Open) {
            Reasoning::Ended(separator) => separator,
            Reasoning::None | Reasoning::Open => "",
        };
        let delta = json!({"reasoning_content": format!("{prefix}{text}")});
        self.chunk(delta, None)
    }

    fn finish(&mut self, outcome: &Outcome) -> Vec<Value> {
        if let Status::Failed { error } = &outcome.status {
            tracing::warn!(parent: None, thread = outcome.thread, %error, "a run failed");
            return vec![json!(ApiError::from(error.clone()))];
        }
        let mut chunks = Vec::new();
        let reply = Reply::of(outcome, &self.before, self.is_typed);
        let text = text_of(&reply);
        if reply.is_refusal {
            chunks.push(self.chunk(json!({"refusal": text}), None));
        } else if reply.calls.is_empty() && text != self.reply {
            self.separator = Some(NEXT_REPLY);
            chunks.push(self.text_chunk(&text));
        }
        for (index, mut call) in tool_calls(&reply).enumerate() {
            call["index"] = index.into();
            chunks.push(self.chunk(json!({"tool_calls": [call]}), None));
        }
        chunks.push(self.chunk(json!({}), Some(finish_reason(&reply))));
        if self.wants_usage {
            let mut chunk = self.template.clone();
            chunk["choices"] = json!([]);
            chunk["usage"] = usage(&reply);
            chunks.push(chunk);
        }
        chunks
    }

    fn chunk(&self, delta: Value, finish_reason: Option<&str>) -> Value {
        let mut chunk = self.template.clone();
        chunk["choices"] = json!([{"index": 0, "delta": delta, "finish_reason": finish_reason}]);
        chunk
    }
}

pub(super) fn text_of(reply: &Reply) -> String {
    match &reply.question {
        Some(reference) => marked(&reply.text, reference),
        None => reply.text.clone(),
    }
}

pub(super) fn tool_calls(reply: &Reply) -> impl Iterator<Item = Value> {
    reply.calls.iter().map(|call| {
        let function = json!({"name": call.name, "arguments": call.arguments});
        json!({"id": call.reference, "type": "function", "function": function})
    })
}

pub(super) fn finish_reason(reply: &Reply) -> &'static str {
    match reply.stop {
        Some(Stop::Guardrail) => "content_filter",
        Some(Stop::Limit) => "length",
        None if reply.calls.is_empty() => "stop",
        None => "tool_calls",
    }
}

pub(super) fn usage(Reply { usage, .. }: &Reply) -> Value {
    json!({
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.tokens(),
    })
}
