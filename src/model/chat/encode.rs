//! Writes a request in the Chat Completions format.

use std::borrow::Cow;
use std::collections::HashSet;

use serde::Serialize;
use serde_json::Value;

use crate::model::retry::Failure;
use crate::model::{Request, ToolSpec};
use crate::turn::parse_arguments;
use crate::{Message, ModelErrorKind, Role, ToolCall};

#[derive(Serialize)]
struct Body<'a> {
    model: &'a str,
    messages: Vec<WireMessage<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tools: Vec<Function<&'a ToolSpec>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    temperature: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_tokens: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_completion_tokens: Option<u32>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    stream: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    stream_options: Option<Value>,
}

/// It has no `name`: providers disagree on what that may hold, so authors stay in the store.
#[derive(Default, Serialize)]
struct WireMessage<'a> {
    role: &'static str,
    content: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tool_calls: Vec<Function<WireCall<'a>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tool_call_id: Option<String>,
}

#[derive(Serialize)]
struct Function<T> {
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<String>,
    r#type: &'static str,
    function: T,
}

#[derive(Serialize)]
struct WireCall<'a> {
    name: &'a str,
    arguments: &'a str,
}

pub(super) fn body(model: &str, request: &Request, stream: bool, is_openai: bool) -> Result<Vec<u8>, Failure> {
    let body = Body {
        model,
        messages: messages(&request.instructions, &request.messages),
        tools: request.tools.iter().map(|function| Function { id: None, r#type: "function", function }).collect(),
        temperature: request.temperature,
        max_tokens: request.max_output_tokens.filter(|_| !is_openai),
        max_completion_tokens: request.max_output_tokens.filter(|_| is_openai),
        stream,
        stream_options: stream.then(|| serde_json::json!({"include_usage": true})),
    };
    serde_json::to_vec(&body).map_err(|error| Failure::new(ModelErrorKind::Rejected, error.to_string()))
}

fn messages<'a>(instructions: &'a str, history: &'a [Message]) -> Vec<WireMessage<'a>> {
    let plain = |role, text| WireMessage { role, content: Some(text), ..WireMessage::default() };
    let mut wire = Vec::with_capacity(history.len() + 1);
    wire.extend((!instructions.trim().is_empty()).then(|| plain("system", instructions.into())));
    let (mut taken, mut open_ids) = (HashSet::new(), Vec::new());
    for message in history {
        match message.role() {
            Role::User => wire.push(plain("user", message.text().into())),
            Role::Assistant => {
                let tool_calls: Vec<_> = message.calls().map(|call| wire_call(call, &mut taken)).collect();
                open_ids = tool_calls.iter().map(|call| call.id.clone()).collect();
                let content = Some(message.text()).filter(|text| !text.trim().is_empty()).map(Cow::from);
                if content.is_some() || !tool_calls.is_empty() {
                    wire.push(WireMessage { role: "assistant", content, tool_calls, tool_call_id: None });
                }
            }
            Role::Tool => wire.extend(message.results().zip(open_ids.drain(..)).map(|(result, tool_call_id)| {
                // The format has no flag for a failure.
                let text =
                    if result.is_error { format!("Error: {}", result.text).into() } else { Cow::from(&result.text) };
                WireMessage { tool_call_id, ..plain("tool", text) }
            })),
        }
    }
    wire
}

/// A call that a model botched must not make servers refuse the thread for good.
fn wire_call<'a>(call: &'a ToolCall, taken: &mut HashSet<String>) -> Function<WireCall<'a>> {
    let own = Some(call.provider_id.clone()).filter(|id| id.len() <= 40 && ToolSpec::is_legal_name(id));
    let numbered = (taken.len()..).map(|number| format!("c{number:08}"));
    let id = own.into_iter().chain(numbered).find(|id| taken.insert(id.clone()));
    let name = if ToolSpec::is_legal_name(&call.tool) { &call.tool } else { "invalid_name" };
    let is_object = call.arguments.trim_start().starts_with('{') && parse_arguments(&call.arguments).is_ok();
    Function {
        id,
        r#type: "function",
        function: WireCall { name, arguments: if is_object { &call.arguments } else { "{}" } },
    }
}
