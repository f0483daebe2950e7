//! Writes a request. No message has a `name`: providers disagree on what that may hold, so authors
//! stay in the store.

use std::borrow::Cow;

use serde_json::Value;

use crate::model::wire::draft::{Draft, draft};
use crate::model::wire::history::{Entry, History, Part, Returned, Said, wire_name};
use crate::model::wire::{Body, Encoded, Quirk, Target};
use crate::model::{Effort, Request, ToolChoice, ToolSpec};

/// What Gemini takes in place of a signature, on a call that it did not make.
const NO_SIGNATURE: &str = "skip_thought_signature_validator";

pub(in crate::model::wire) fn encode<'a>(
    target: Target<'a>,
    request: &'a Request,
    history: History<'a>,
    schema: Option<Value>,
    body: &mut Body<'a>,
    encoded: &mut Encoded,
) {
    let mut writer = Writer {
        target,
        messages: Vec::new(),
        asking: Vec::new(),
        has_reasoning: false,
    };
    if !request.instructions.trim().is_empty() {
        writer
            .messages
            .push(draft!("role": "system", "content": &*request.instructions));
    }
    for entry in history.entries {
        match entry {
            Entry::User(parts) => writer.user(parts),
            Entry::Assistant(said) => writer.assistant(said),
            Entry::Results(results) => writer.results(results),
        }
    }
    writer.end_user();
    encoded.carries.reasoning = writer.has_reasoning;

    let has = |quirk| target.quirks.has(quirk);
    body.set("messages", writer.messages);
    body.set(
        "tools",
        request.tools.iter().map(tool).collect::<Draft<'_>>(),
    );
    body.set(
        "tool_choice",
        request.choice().map(|choice| match choice {
            ToolChoice::Tool(name) => {
                draft!("type": "function", "function": draft!("name": wire_name(name)))
            }
            ToolChoice::Required => "required".into(),
            ToolChoice::None => "none".into(),
            ToolChoice::Auto => "auto".into(),
        }),
    );
    body.set(
        if has(Quirk::MaxCompletionTokens) {
            "max_completion_tokens"
        } else {
            "max_tokens"
        },
        request.max_output_tokens,
    );
    match target.settings.effort.map(Effort::name) {
        Some(effort) if has(Quirk::NestedEffort) => body.set("reasoning", draft!("effort": effort)),
        effort => body.set("reasoning_effort", effort),
    }
    let format = |schema: Value| draft!("name": "answer", "strict": true, "schema": schema);
    body.set(
        "response_format",
        schema.map(|schema| draft!("type": "json_schema", "json_schema": format(schema))),
    );
    body.set(
        "stream_options",
        (target.stream && !has(Quirk::NoStreamUsage)).then(|| draft!("include_usage": true)),
    );
}

fn tool(tool: &ToolSpec) -> Draft<'_> {
    let function = draft!("name": wire_name(&tool.name), "description": &*tool.description, "parameters": &*tool.parameters);
    draft!("type": "function", "function": function)
}

struct Writer<'a> {
    target: Target<'a>,
    messages: Vec<Draft<'a>>,
    /// The user's message that is being gathered.
    asking: Vec<Part<'a>>,
    has_reasoning: bool,
}

impl<'a> Writer<'a> {
    fn user(&mut self, parts: Vec<Part<'a>>) {
        if !self.target.quirks.has(Quirk::AlternatingRoles) {
            self.end_user();
        } else if self
            .messages
            .last()
            .is_some_and(|last| last["role"].as_str() == Some("tool"))
        {
            self.assistant(vec![Said::Text("[The results have come.]".into())]);
        }
        self.asking.extend(parts);
    }

    fn end_user(&mut self) {
        let mut parts = std::mem::take(&mut self.asking);
        if let [Part::Text(text)] = &mut parts[..] {
            return self
                .messages
                .push(draft!("role": "user", "content": std::mem::take(text)));
        }
        let texts = parts.iter().map(|part| {
            if let Part::Text(text) = part {
                Some(&**text)
            } else {
                None
            }
        });
        let content = match texts.collect::<Option<Vec<_>>>() {
            _ if parts.is_empty() => return,
            Some(texts) => texts.join("\n\n").into(),
            None => parts.into_iter().map(part).collect::<Draft<'_>>(),
        };
        self.messages
            .push(draft!("role": "user", "content": content));
    }

    fn assistant(&mut self, said: Vec<Said<'a>>) {
        self.end_user();
        let (mut message, mut text, mut calls, mut extra) = (
            draft!("role": "assistant"),
            Cow::from(""),
            Vec::new(),
            None::<&Value>,
        );
        let is_mere_text = |last: &mut Draft<'_>| {
            last["role"].as_str() == Some("assistant") && last["tool_calls"].is_null()
        };
        if let Some(earlier) = self
            .messages
            .pop_if(|last| self.target.quirks.has(Quirk::AlternatingRoles) && is_mere_text(last))
        {
            text = format!("{}\n\n", earlier["content"].as_str().unwrap_or_default()).into();
        }
        let echoes = self.target.quirks.has(Quirk::EchoReasoning);
        for said in said {
            match said {
                Said::Text(part) => text += part,
                Said::Call {
                    id,
                    name,
                    arguments,
                } => {
                    let signs =
                        calls.is_empty() && self.target.quirks.has(Quirk::ThoughtSignatures);
                    let stand_in =
                        signs.then(|| draft!("google": draft!("thought_signature": NO_SIGNATURE)));
                    self.has_reasoning |= extra.is_some();
                    let function = draft!("name": name, "arguments": arguments);
                    calls.push(draft!("id": id, "type": "function", "function": function, "extra_content": extra.take().map(Draft::from).or(stand_in)));
                }
                Said::Opaque(data) => {
                    extra = data.get("extra_content");
                    let echoed = ["reasoning_details"]
                        .into_iter()
                        .chain(echoes.then_some("reasoning_content"));
                    for field in echoed.filter(|field| !data[field].is_null()) {
                        message.insert(field, &data[field]);
                        self.has_reasoning = true;
                    }
                }
            }
        }
        message.insert("content", (!text.is_empty()).then_some(text));
        if !calls.is_empty() {
            message.insert("tool_calls", calls);
            if echoes && message["reasoning_content"].is_null() {
                message.insert("reasoning_content", "");
            }
        }
        self.messages.push(message);
    }

    /// A tool's message takes only text, so its files follow as the user's.
    fn results(&mut self, results: Vec<Returned<'a>>) {
        let mut files = Vec::new();
        for mut result in results {
            if !result.files.is_empty() {
                files.push(Part::Text(
                    format!("[Attached to the result of call {}:]", result.id).into(),
                ));
                files.extend(result.files.drain(..).map(Part::File));
            }
            self.messages.push(
                draft!("role": "tool", "content": result.flagged_text(), "tool_call_id": result.id),
            );
        }
        if !files.is_empty() {
            self.user(files);
        }
    }
}

fn part(part: Part<'_>) -> Draft<'_> {
    match part {
        Part::Text(text) => draft!("type": "text", "text": text),
        Part::File(file) if file.is_image() => {
            draft!("type": "image_url", "image_url": draft!("url": file.data_url()))
        }
        Part::File(file) => {
            draft!("type": "file", "file": draft!("filename": file.file_name(), "file_data": file.data_url()))
        }
    }
}
