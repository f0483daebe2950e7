//! Writes a request. Nothing is stored at the provider, so each one holds the whole conversation
//! and its reasoning.

use serde_json::Value;

use crate::model::wire::draft::{Draft, draft};
use crate::model::wire::history::{Entry, History, Part, Returned, Said, wire_name};
use crate::model::wire::{Body, Encoded, Target};
use crate::model::{Request, ToolChoice, ToolSpec};

pub(in crate::model::wire) fn encode<'a>(
    target: Target<'a>,
    request: &'a Request,
    history: History<'a>,
    schema: Option<Value>,
    body: &mut Body<'a>,
    encoded: &mut Encoded,
) {
    let mut input = Vec::new();
    for entry in history.entries {
        match entry {
            Entry::User(parts) => {
                input.push(draft!("type": "message", "role": "user", "content": content(parts)))
            }
            Entry::Assistant(said) => encoded.carries.reasoning |= assistant(said, &mut input),
            Entry::Results(results) => input.extend(results.into_iter().map(result)),
        }
    }
    encoded.carries.encryption = target.allowed.encryption;

    body.set(
        "instructions",
        Some(&*request.instructions).filter(|text| !text.trim().is_empty()),
    );
    body.set("input", input);
    body.set(
        "tools",
        request.tools.iter().map(tool).collect::<Draft<'_>>(),
    );
    body.set(
        "tool_choice",
        request.choice().map(|choice| match choice {
            ToolChoice::Tool(name) => draft!("type": "function", "name": wire_name(name)),
            ToolChoice::Required => "required".into(),
            ToolChoice::None => "none".into(),
            ToolChoice::Auto => "auto".into(),
        }),
    );
    body.set("store", false);
    body.set(
        "include",
        target
            .allowed
            .encryption
            .then(|| vec!["reasoning.encrypted_content".into()]),
    );
    body.set("max_output_tokens", request.max_output_tokens);
    body.set(
        "reasoning",
        target
            .settings
            .effort
            .map(|effort| draft!("effort": effort.name())),
    );
    let format = |schema: Value| draft!("type": "json_schema", "name": "answer", "strict": true, "schema": schema);
    body.set(
        "text",
        schema.map(|schema| draft!("format": format(schema))),
    );
}

/// Not strict, which is the default here and would refuse most schemas. The runtime checks the
/// arguments.
fn tool(
    ToolSpec {
        name,
        description,
        parameters,
    }: &ToolSpec,
) -> Draft<'_> {
    draft!("type": "function", "name": wire_name(name), "description": &**description, "parameters": &**parameters, "strict": false)
}

/// Says whether any reasoning went in. The provider refuses reasoning that nothing follows.
fn assistant<'a>(mut said: Vec<Said<'a>>, input: &mut Vec<Draft<'a>>) -> bool {
    said.truncate(
        said.iter()
            .rposition(|said| !matches!(said, Said::Opaque(_)))
            .map_or(0, |last| last + 1),
    );
    let (mut phase, mut has_reasoning) = (None::<&Value>, false);
    for said in said {
        input.push(match said {
            Said::Text(text) => draft!("type": "message", "role": "assistant", "content": text, "phase": phase.take()),
            Said::Call { id, name, arguments } => {
                draft!("type": "function_call", "call_id": id, "name": name, "arguments": arguments)
            }
            Said::Opaque(data) if data["item"].is_object() => {
                has_reasoning = true;
                Draft::from(&data["item"])
            }
            Said::Opaque(data) => {
                phase = data.get("phase");
                continue;
            }
        });
    }
    has_reasoning
}

fn result(mut result: Returned<'_>) -> Draft<'_> {
    let text =
        Some(result.flagged_text()).filter(|text| !text.is_empty() || result.files.is_empty());
    let parts = text
        .map(Part::Text)
        .into_iter()
        .chain(result.files.into_iter().map(Part::File));
    draft!("type": "function_call_output", "call_id": result.id, "output": content(parts.collect()))
}

fn content(mut parts: Vec<Part<'_>>) -> Draft<'_> {
    let part = |part| match part {
        Part::Text(text) => draft!("type": "input_text", "text": text),
        Part::File(file) if file.is_image() => {
            draft!("type": "input_image", "image_url": file.data_url(), "detail": "auto")
        }
        Part::File(file) => {
            draft!("type": "input_file", "filename": file.file_name(), "file_data": file.data_url())
        }
    };
    if let [Part::Text(text)] = &mut parts[..] {
        std::mem::take(text).into()
    } else {
        parts.into_iter().map(part).collect()
    }
}
