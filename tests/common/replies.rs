//! One reply as each API writes it, whole and as events.

use serde_json::{Value, json};

use super::Format;

pub(crate) const FORMATS: [Format; 3] = [Format::Chat, Format::Responses, Format::Anthropic];

/// Every reply reads 100 tokens, 60 of them cached, and writes 20, 5 of them reasoning.
#[derive(Debug, Clone, Default)]
pub(crate) struct Say {
    pub(crate) text: String,
    pub(crate) calls: Vec<(String, Value)>,
    /// What its reasoning is signed with, if it has any.
    pub(crate) signature: Option<String>,
}

impl Say {
    /// Ids begin anew in every reply, as those of some servers do.
    pub(crate) fn whole(&self, format: Format) -> Value {
        let calls = self
            .calls
            .iter()
            .enumerate()
            .map(|(at, (name, input))| (format!("call_{at}"), name, input));
        let (text, signature) = (
            Some(&self.text).filter(|text| !text.is_empty()),
            self.signature.as_ref(),
        );
        match format {
            Format::Chat => {
                let call = |(id, name, input): (_, _, &Value)| json!({"id": id, "type": "function", "function": {"name": name, "arguments": input.to_string()}});
                let mut message = json!({"role": "assistant", "content": text, "reasoning_content": signature, "tool_calls": Value::from_iter(calls.map(call))});
                if let Some((signature, first)) = signature.zip(message["tool_calls"].get_mut(0)) {
                    first["extra_content"] = json!({"google": {"thought_signature": signature}});
                }
                let usage = json!({"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120,
                    "prompt_tokens_details": {"cached_tokens": 60}, "completion_tokens_details": {"reasoning_tokens": 5}});
                let reason = if self.calls.is_empty() {
                    "stop"
                } else {
                    "tool_calls"
                };
                json!({"choices": [{"index": 0, "message": message, "finish_reason": reason}], "usage": usage})
            }
            Format::Responses => {
                let reasoning = signature.map(|signature| json!({"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": signature}));
                let phase = if self.calls.is_empty() {
                    "final_answer"
                } else {
                    "commentary"
                };
                let message = text.map(|text| json!({"type": "message", "id": "msg_1", "role": "assistant", "phase": phase, "content": [{"type": "output_text", "text": text}]}));
                let calls = calls.map(|(id, name, input)| json!({"type": "function_call", "id": format!("fc_{id}"), "call_id": id, "name": name, "arguments": input.to_string()}));
                let usage = json!({"input_tokens": 100, "output_tokens": 20,
                    "input_tokens_details": {"cached_tokens": 60}, "output_tokens_details": {"reasoning_tokens": 5}});
                let output = Value::from_iter(reasoning.into_iter().chain(message).chain(calls));
                json!({"status": "completed", "error": null, "incomplete_details": null, "output": output, "usage": usage})
            }
            _ => {
                let thinking = signature.into_iter().flat_map(|signature| {
                    [
                        json!({"type": "thinking", "thinking": "", "signature": signature}),
                        json!({"type": "redacted_thinking", "data": signature}),
                    ]
                });
                let calls =
                    calls.map(|(id, name, input)| json!({"type": "tool_use", "id": id, "name": name, "input": input}));
                let content = Value::from_iter(
                    thinking
                        .chain(text.map(|text| json!({"type": "text", "text": text})))
                        .chain(calls),
                );
                let usage = json!({"input_tokens": 40, "cache_read_input_tokens": 60, "output_tokens": 20, "output_tokens_details": {"thinking_tokens": 5}});
                let reason = if self.calls.is_empty() {
                    "end_turn"
                } else {
                    "tool_use"
                };
                json!({"type": "message", "role": "assistant", "content": content, "stop_reason": reason, "usage": usage})
            }
        }
    }

    /// Its text and arguments come in pieces of `size` characters.
    pub(crate) fn events(&self, format: Format, size: usize) -> Vec<Value> {
        let pieces = |text: &Value| -> Vec<String> {
            text.as_str()
                .unwrap_or_default()
                .chars()
                .collect::<Vec<_>>()
                .chunks(size)
                .map(String::from_iter)
                .collect()
        };
        match format {
            Format::Chat => chat(&self.whole(format), pieces),
            Format::Responses => responses(&self.whole(format), pieces),
            _ => anthropic(&self.whole(format), pieces),
        }
    }
}

pub(crate) fn sse(events: &[Value]) -> String {
    let event = |event: &Value| match (event["type"].as_str(), event.as_str()) {
        (Some(name), _) => format!("event: {name}\ndata: {event}\n\n"),
        (_, Some(marker)) => format!("data: {marker}\n\n"),
        _ => format!("data: {event}\n\n"),
    };
    events.iter().map(event).collect()
}

fn list(value: &Value) -> impl Iterator<Item = (usize, &Value)> {
    value.as_array().unwrap().iter().enumerate()
}

fn chat(whole: &Value, pieces: impl Fn(&Value) -> Vec<String>) -> Vec<Value> {
    let (choice, chunk) = (
        &whole["choices"][0],
        |delta| json!({"choices": [{"index": 0, "delta": delta, "finish_reason": null}]}),
    );
    let mut events = vec![chunk(json!({"role": "assistant"}))];
    for field in ["reasoning_content", "content"] {
        events.extend(
            pieces(&choice["message"][field])
                .iter()
                .map(|piece| chunk(json!({field: piece}))),
        );
    }
    for (index, call) in list(&choice["message"]["tool_calls"]) {
        let mut start = call.clone();
        (start["index"], start["function"]["arguments"]) = (index.into(), "".into());
        let rest = pieces(&call["function"]["arguments"])
            .into_iter()
            .map(|piece| json!({"index": index, "function": {"arguments": piece}}));
        events.extend(
            [start]
                .into_iter()
                .chain(rest)
                .map(|part| chunk(json!({"tool_calls": [part]}))),
        );
    }
    let finish =
        json!({"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]});
    [
        events,
        vec![
            finish,
            json!({"choices": [], "usage": whole["usage"]}),
            "[DONE]".into(),
        ],
    ]
    .concat()
}

/// The reasoning's content is only in the event that ends it.
fn responses(whole: &Value, pieces: impl Fn(&Value) -> Vec<String>) -> Vec<Value> {
    let (mut events, mut last) = (
        vec![json!({"type": "response.created", "response": {"status": "in_progress"}})],
        whole.clone(),
    );
    for (index, item) in list(&whole["output"]) {
        let (mut start, kind) = (item.clone(), item["type"].as_str().unwrap());
        let (name, text, field, empty) = match kind {
            "message" => (
                "response.output_text.delta",
                &item["content"][0]["text"],
                "content",
                json!([]),
            ),
            "function_call" => (
                "response.function_call_arguments.delta",
                &item["arguments"],
                "arguments",
                json!(""),
            ),
            _ => ("", &Value::Null, "encrypted_content", Value::Null),
        };
        start[field] = empty;
        if kind == "reasoning" {
            last["output"][index] = start.clone();
        }
        events.push(
            json!({"type": "response.output_item.added", "output_index": index, "item": start}),
        );
        events.extend(
            pieces(text)
                .iter()
                .map(|piece| json!({"type": name, "output_index": index, "item_id": item["id"], "delta": piece})),
        );
        events.push(
            json!({"type": "response.output_item.done", "output_index": index, "item": item}),
        );
    }
    [
        events,
        vec![json!({"type": "response.completed", "response": last})],
    ]
    .concat()
}

fn anthropic(whole: &Value, pieces: impl Fn(&Value) -> Vec<String>) -> Vec<Value> {
    let usage = json!({"input_tokens": 40, "cache_read_input_tokens": 60, "output_tokens": 1});
    let mut events = vec![
        json!({"type": "message_start", "message": {"content": [], "usage": usage}}),
        json!({"type": "ping"}),
    ];
    for (index, block) in list(&whole["content"]) {
        let mut start = block.clone();
        let deltas: Vec<_> = match block["type"].as_str().unwrap() {
            "text" => pieces(&std::mem::replace(&mut start["text"], json!("")))
                .iter()
                .map(|piece| json!({"type": "text_delta", "text": piece}))
                .collect(),
            "thinking" => vec![
                json!({"type": "signature_delta", "signature": std::mem::replace(&mut start["signature"], json!(""))}),
            ],
            "tool_use" if block["input"] != json!({}) => {
                let input = std::mem::replace(&mut start["input"], json!({})).to_string();
                pieces(&input.into())
                    .iter()
                    .map(|piece| json!({"type": "input_json_delta", "partial_json": piece}))
                    .collect()
            }
            _ => Vec::new(),
        };
        events.push(json!({"type": "content_block_start", "index": index, "content_block": start}));
        events.extend(
            deltas.iter().map(
                |delta| json!({"type": "content_block_delta", "index": index, "delta": delta}),
            ),
        );
        events.push(json!({"type": "content_block_stop", "index": index}));
    }
    let finish = json!({"type": "message_delta", "delta": {"stop_reason": whole["stop_reason"]}, "usage": whole["usage"]});
    [events, vec![finish, json!({"type": "message_stop"})]].concat()
}
