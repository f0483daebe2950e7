//! Writes a request. Nothing is stored at the provider, so each one holds the whole conversation and its reasoning.

use serde_json::Value;

use crate::model::wire::history::{Entry, History, Part, Returned, Said, wire_name};
use crate::model::wire::json::object;
use crate::model::wire::{Encoded, Target};
use crate::model::{Request, ToolChoice, ToolSpec};

pub(in crate::model::wire) fn encode(
    target: Target<'_>,
    request: &Request,
    history: History<'_>,
    schema: Option<Value>,
    encoded: &mut Encoded,
) {
    let mut input = Vec::new();
    for entry in history.entries {
        match entry {
            Entry::User(parts) => input.push(object!("type": "message", "role": "user", "content": content(parts))),
            Entry::Assistant(said) => encoded.carries.reasoning |= assistant(said, &mut input),
            Entry::Results(results) => input.extend(results.into_iter().map(result)),
        }
    }
    encoded.carries.encryption = target.allowed.encryption;

    let body = &mut encoded.body;
    body.set("instructions", Some(&*request.instructions).filter(|text| !text.trim().is_empty()));
    body.set("input", input);
    body.set("tools", request.tools.iter().map(tool).collect::<Value>());
    body.set(
        "tool_choice",
        request.choice().map(|choice| match choice {
            ToolChoice::Tool(name) => object!("type": "function", "name": wire_name(name)),
            ToolChoice::Required => "required".into(),
            ToolChoice::None => "none".into(),
            ToolChoice::Auto => "auto".into(),
        }),
    );
    body.set("store", false);
    body.set("include", target.allowed.encryption.then_some(["reasoning.encrypted_content"]));
    body.set("max_output_tokens", request.max_output_tokens);
    body.set("reasoning", request.effort.map(|effort| object!("effort": effort.name())));
    let format = |schema: Value| object!("type": "json_schema", "name": "answer", "strict": true, "schema": schema);
    body.set("text", schema.map(|schema| object!("format": format(schema))));
}

/// Not strict, which is the default here and would refuse most schemas. The runtime checks the arguments.
fn tool(ToolSpec { name, description, parameters }: &ToolSpec) -> Value {
    let parameters = Value::clone(parameters);
    object!("type": "function", "name": wire_name(name), "description": &**description, "parameters": parameters, "strict": false)
}

/// Says whether any reasoning went in. The provider refuses reasoning that nothing follows.
fn assistant(mut said: Vec<Said<'_>>, input: &mut Vec<Value>) -> bool {
    said.truncate(said.iter().rposition(|said| !matches!(said, Said::Opaque(_))).map_or(0, |last| last + 1));
    let (mut phase, mut has_reasoning) = (Value::Null, false);
    for said in said {
        input.push(match said {
            Said::Text(text) => object!("type": "message", "role": "assistant", "content": text, "phase": phase.take()),
            Said::Call { id, name, arguments } => {
                object!("type": "function_call", "call_id": id, "name": name, "arguments": arguments)
            }
            Said::Opaque(data) if data["item"].is_object() => {
                has_reasoning = true;
                data["item"].clone()
            }
            Said::Opaque(data) => {
                phase = data["phase"].clone();
                continue;
            }
        });
    }
    has_reasoning
}

fn result(mut result: Returned<'_>) -> Value {
    let text = Some(result.flagged_text()).filter(|text| !text.is_empty() || result.files.is_empty());
    let parts = text.map(|text| Part::Text(text.into())).into_iter().chain(result.files.into_iter().map(Part::File));
    object!("type": "function_call_output", "call_id": result.id, "output": content(parts.collect()))
}

fn content(parts: Vec<Part<'_>>) -> Value {
    let part = |part| match part {
        Part::Text(text) => object!("type": "input_text", "text": text),
        Part::File(file) if file.is_image() => {
            object!("type": "input_image", "image_url": file.data_url(), "detail": "auto")
        }
        Part::File(file) => object!("type": "input_file", "filename": file.file_name(), "file_data": file.data_url()),
    };
    if let [Part::Text(text)] = &parts[..] { (**text).into() } else { parts.into_iter().map(part).collect() }
}
