//! A response that is streamed. Each reply of the run's owners is an item, as is its reasoning.

use axum::response::Response;
use axum::response::sse::Event as SseEvent;
use futures::{StreamExt, stream};
use serde_json::{Value, json};

use super::output::{Template, call_item, message_item, refusal_part, text_part};
use crate::server::follow::CancelOnDrop;
use crate::server::openai::chunks::STARTING_OVER;
use crate::server::openai::paused::Before;
use crate::server::openai::reply::{Call, Reply};
use crate::server::owner_reply::Delta;
use crate::server::sse;
use crate::{Event, EventKind, Outcome, Status};

pub(super) struct EventEncoder {
    template: Template,
    before: Before,
    /// A typed answer goes out whole, once it has been checked.
    is_typed: bool,
    /// The items that are done.
    output: Vec<Value>,
    open: Option<OpenItem>,
    /// The text of the latest message that is done.
    last_text: String,
    /// Where in `output` the latest reply is, if that has text.
    last_reply: Option<usize>,
    /// The events that are yet to be sent.
    events: Vec<SseEvent>,
    sequence_number: u64,
}

struct OpenItem {
    kind: Kind,
    id: String,
    text: String,
}

/// The kinds of item that have one part, whose text comes in pieces.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Text,
    Refusal,
    Reasoning,
}

/// What the events of a [`Kind`] are called.
struct Names {
    part: &'static str,
    text: &'static str,
    index_field: &'static str,
    text_field: &'static str,
}

impl Kind {
    fn names(self) -> Names {
        let (part, text, index_field, text_field) = match self {
            Self::Text => ("content_part", "output_text", "content_index", "text"),
            Self::Refusal => ("content_part", "refusal", "content_index", "refusal"),
            Self::Reasoning => (
                "reasoning_summary_part",
                "reasoning_summary_text",
                "summary_index",
                "text",
            ),
        };
        Names {
            part,
            text,
            index_field,
            text_field,
        }
    }
}

impl OpenItem {
    fn part(&self) -> Value {
        match self.kind {
            Kind::Text => text_part(&self.text),
            Kind::Refusal => refusal_part(&self.text),
            Kind::Reasoning => json!({"type": "summary_text", "text": self.text}),
        }
    }

    fn to_json(&self, status: &str, parts: &[Value]) -> Value {
        match self.kind {
            Kind::Text | Kind::Refusal => message_item(&self.id, status, parts),
            Kind::Reasoning => json!({"type": "reasoning", "id": self.id, "summary": parts}),
        }
    }
}

impl EventEncoder {
    pub(super) fn new(template: Template, before: Before, is_typed: bool) -> Self {
        Self {
            template,
            before,
            is_typed,
            output: Vec::new(),
            open: None,
            last_text: String::new(),
            last_reply: None,
            events: Vec::new(),
            sequence_number: 0,
        }
    }

    pub(super) fn respond(mut self, run: CancelOnDrop) -> Response {
        for name in ["created", "in_progress"] {
            self.emit(name, json!({"response": self.template.in_progress()}));
        }
        let first = std::mem::take(&mut self.events);
        let rest = run.into_events().flat_map(move |event| {
            self.encode(&event);
            stream::iter(std::mem::take(&mut self.events))
        });
        sse::stream(stream::iter(first).chain(rest))
    }

    fn encode(&mut self, event: &Event) {
        if let EventKind::RunFinished(outcome) = &event.kind {
            return self.finish(outcome);
        }
        match Delta::of(event) {
            Some(Delta::Text(text)) if !self.is_typed => self.write(Kind::Text, text),
            Some(Delta::Reasoning(text)) => self.write(Kind::Reasoning, text),
            Some(Delta::End) => {
                let has_text = self
                    .open
                    .as_ref()
                    .is_some_and(|open| open.kind == Kind::Text);
                self.last_reply = has_text.then_some(self.output.len());
                self.close("completed");
            }
            // A retry that is stored refuses a reply that was complete.
            Some(Delta::StartOver)
                if event.index.is_some() && matches!(event.kind, EventKind::ModelRetry { .. }) =>
            {
                if let Some(item) = self
                    .last_reply
                    .take()
                    .and_then(|at| self.output.get_mut(at))
                {
                    item["status"] = "incomplete".into();
                    item["content"] = json!([text_part("")]);
                    self.last_text.clear();
                }
            }
            Some(Delta::StartOver) => self.discard(),
            Some(Delta::Text(_)) | None => {}
        }
    }

    fn finish(&mut self, outcome: &Outcome) {
        if let Status::Failed { error } = &outcome.status {
            tracing::warn!(parent: None, thread = outcome.thread, %error, "a run failed");
            self.close("incomplete");
            let response = self
                .template
                .failed(self.output.clone(), &error.clone().into());
            return self.emit("failed", json!({"response": response}));
        }
        self.close("completed");
        let reply = Reply::of(outcome, &self.before, self.is_typed);
        if reply.calls.is_empty() && (reply.text != self.last_text || reply.question.is_some()) {
            let kind = if reply.is_refusal {
                Kind::Refusal
            } else {
                Kind::Text
            };
            self.begin(kind, self.template.message_id(&reply, self.output.len()));
            self.write(kind, &reply.text);
            self.close("completed");
        }
        for call in &reply.calls {
            self.call(call);
        }
        let response = self.template.finished(self.output.clone(), &reply);
        let name = if reply.stop.is_some() {
            "incomplete"
        } else {
            "completed"
        };
        self.emit(name, json!({"response": response}));
    }

    fn begin(&mut self, kind: Kind, id: String) {
        let item = OpenItem {
            kind,
            id,
            text: String::new(),
        };
        self.emit_of_item(
            "output_item.added",
            json!({"item": item.to_json("in_progress", &[])}),
        );
        self.emit_of_part(
            &item,
            &format!("{}.added", kind.names().part),
            json!({"part": item.part()}),
        );
        self.open = Some(item);
    }

    fn write(&mut self, kind: Kind, text: &str) {
        if self.open.as_ref().is_none_or(|open| open.kind != kind) {
            self.close("completed");
            let prefix = if kind == Kind::Reasoning { "rs" } else { "msg" };
            self.begin(kind, self.template.item_id(prefix, self.output.len()));
        }
        if let Some(mut item) = self.open.take() {
            item.text += text;
            let name = format!("{}.delta", kind.names().text);
            self.emit_of_part(&item, &name, json!({"delta": text, "logprobs": []}));
            self.open = Some(item);
        }
    }

    /// A client that shows the pieces is told in words. The item ends up empty, so that the response's
    /// text is right.
    fn discard(&mut self) {
        if let Some(kind) = self.open.as_ref().map(|open| open.kind) {
            self.write(kind, STARTING_OVER);
        }
        if let Some(item) = &mut self.open {
            item.text.clear();
        }
        self.close("incomplete");
    }

    fn close(&mut self, status: &str) {
        let Some(item) = self.open.take() else {
            return;
        };
        let names = item.kind.names();
        let text = json!({names.text_field: item.text, "logprobs": []});
        self.emit_of_part(&item, &format!("{}.done", names.text), text);
        self.emit_of_part(
            &item,
            &format!("{}.done", names.part),
            json!({"part": item.part()}),
        );
        self.add_done(item.to_json(status, &[item.part()]));
        if item.kind == Kind::Text {
            self.last_text = item.text;
        }
    }

    fn call(&mut self, call: &Call) {
        let item = call_item(call);
        let mut begun = item.clone();
        begun["arguments"] = "".into();
        begun["status"] = "in_progress".into();
        self.emit_of_item("output_item.added", json!({"item": begun}));
        let delta = json!({"item_id": item["id"], "delta": call.arguments});
        self.emit_of_item("function_call_arguments.delta", delta);
        let done = json!({"item_id": item["id"], "name": call.name, "arguments": call.arguments});
        self.emit_of_item("function_call_arguments.done", done);
        self.add_done(item);
    }

    fn add_done(&mut self, item: Value) {
        self.emit_of_item("output_item.done", json!({"item": item}));
        self.output.push(item);
    }

    fn emit_of_part(&mut self, item: &OpenItem, name: &str, mut event: Value) {
        event["item_id"] = item.id.as_str().into();
        event[item.kind.names().index_field] = 0.into();
        self.emit_of_item(name, event);
    }

    fn emit_of_item(&mut self, name: &str, mut event: Value) {
        event["output_index"] = self.output.len().into();
        self.emit(name, event);
    }

    fn emit(&mut self, name: &str, mut event: Value) {
        let name = format!("response.{name}");
        event["type"] = name.as_str().into();
        event["sequence_number"] = self.sequence_number.into();
        self.sequence_number += 1;
        self.events
            .push(SseEvent::default().event(name).data(event.to_string()));
    }
}
