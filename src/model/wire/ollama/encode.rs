//! Builds a request.

use std::borrow::Cow;

use serde_json::Value;

use super::fields::{think, translate};
use super::request::{Call, ChatRequest, FunctionCall, Message, Options};
use crate::model::request::{Request, ToolChoice};
use crate::model::wire::body::{Body, to_json};
use crate::model::wire::history::{AssistantPart, Entry, ToolOutput, UserPart};
use crate::model::wire::preamble::Preamble;
use crate::model::wire::target::Target;

pub(crate) fn encode<'a>(
    request: &'a Request,
    target: Target<'a>,
    preamble: &'a Preamble<'a>,
    entries: Vec<Entry<'a>>,
    schema: Option<&'a Value>,
) -> Body {
    let mut messages = Vec::with_capacity(entries.len() + 1);
    if let Some(instructions) = preamble.system_prompt() {
        messages.push(Message {
            role: "system",
            content: instructions,
            ..Message::default()
        });
    }
    for entry in entries {
        match entry {
            Entry::User(parts) => messages.push(user(parts)),
            Entry::Assistant(parts) => messages.push(assistant(parts)),
            Entry::Results(outputs) => add_results(&mut messages, outputs),
        }
    }
    let has_reasoning = messages.iter().any(|message| message.thinking.is_some());
    let body = ChatRequest {
        model: target.model,
        // The format has no tool choice, so a model that may call no tool is offered none.
        tools: preamble
            .tools()
            .filter(|_| request.tool_choice != ToolChoice::None),
        messages,
        stream: target.stream,
        truncate: false,
        shift: false,
        think: target.settings.effort.map(think),
        format: schema,
        options: Options {
            num_ctx: target.settings.window,
            num_predict: request.max_output_tokens,
            temperature: target.settings.temperature,
        },
    };
    let patches = Vec::from_iter(target.patches.iter().map(translate));
    Body {
        json: to_json(&body, &patches),
        has_reasoning,
        prefix: None,
    }
}

fn user(parts: Vec<UserPart<'_>>) -> Message<'_> {
    let mut message = Message {
        role: "user",
        ..Message::default()
    };
    for part in parts {
        match part {
            UserPart::Text(text) if message.content.is_empty() => message.content = text,
            UserPart::Text(text) => message.content.to_mut().extend(["\n\n", &text]),
            UserPart::File(file) => message.images.push(file.base64()),
        }
    }
    message
}

fn assistant(parts: Vec<AssistantPart<'_>>) -> Message<'_> {
    let mut message = Message {
        role: "assistant",
        ..Message::default()
    };
    for part in parts {
        match part {
            AssistantPart::Text(text) => message.content += text,
            AssistantPart::Call {
                id,
                name,
                arguments,
            } => {
                let arguments = serde_json::from_str(&arguments).ok();
                let function = FunctionCall { name, arguments };
                message.tool_calls.push(Call { id, function });
            }
            AssistantPart::Opaque(data) => {
                message.thinking = data["reasoning_content"].as_str().or(message.thinking);
            }
        }
    }
    message
}

/// Not every model's template shows a tool's images, so they follow in a user's message.
fn add_results<'a>(messages: &mut Vec<Message<'a>>, outputs: Vec<ToolOutput<'a>>) {
    let calls = messages.last().map_or(&[][..], |reply| &reply.tool_calls);
    let names: Vec<Cow<'a, str>> = calls
        .iter()
        .map(|call| call.function.name.clone())
        .collect();
    let mut names = names.into_iter();
    let mut files = Vec::new();
    for mut output in outputs {
        files.extend(output.take_files());
        messages.push(Message {
            role: "tool",
            content: output.take_flagged_text(),
            tool_name: names.next(),
            tool_call_id: Some(output.call_id),
            ..Message::default()
        });
    }
    if !files.is_empty() {
        messages.push(user(files));
    }
}
