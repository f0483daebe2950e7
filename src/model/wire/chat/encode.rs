//! Writes a request. No message has a `name`: providers disagree on what that may hold, so authors stay in the store.

use serde_json::Value;

use crate::model::wire::history::{Entry, History, Part, Returned, Said, wire_name};
use crate::model::wire::json::object;
use crate::model::wire::{Encoded, Quirk, Target};
use crate::model::{Effort, Request, ToolChoice, ToolSpec};

/// What Gemini takes in place of a signature, on a call that it did not make.
const NO_SIGNATURE: &str = "skip_thought_signature_validator";

pub(in crate::model::wire) fn encode(
    target: Target<'_>,
    request: &Request,
    history: History<'_>,
    schema: Option<Value>,
    encoded: &mut Encoded,
) {
    let mut writer = Writer { target, messages: Vec::new(), asking: Vec::new(), has_reasoning: false };
    if !request.instructions.trim().is_empty() {
        writer.messages.push(object!("role": "system", "content": &*request.instructions));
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

    let (body, has) = (&mut encoded.body, |quirk| target.quirks.has(quirk));
    body.set("messages", writer.messages);
    body.set("tools", request.tools.iter().map(tool).collect::<Value>());
    body.set(
        "tool_choice",
        request.choice().map(|choice| match choice {
            ToolChoice::Tool(name) => object!("type": "function", "function": object!("name": wire_name(name))),
            ToolChoice::Required => "required".into(),
            ToolChoice::None => "none".into(),
            ToolChoice::Auto => "auto".into(),
        }),
    );
    body.set(
        if has(Quirk::MaxCompletionTokens) { "max_completion_tokens" } else { "max_tokens" },
        request.max_output_tokens,
    );
    match request.effort.map(Effort::name) {
        Some(effort) if has(Quirk::NestedEffort) => body.set("reasoning", object!("effort": effort)),
        effort => body.set("reasoning_effort", effort),
    }
    let format = |schema: Value| object!("name": "answer", "strict": true, "schema": schema);
    body.set("response_format", schema.map(|schema| object!("type": "json_schema", "json_schema": format(schema))));
    body.set("stream_options", (target.stream && !has(Quirk::NoStreamUsage)).then(|| object!("include_usage": true)));
}

fn tool(tool: &ToolSpec) -> Value {
    let function = object!("name": wire_name(&tool.name), "description": &*tool.description, "parameters": Value::clone(&tool.parameters));
    object!("type": "function", "function": function)
}

struct Writer<'a> {
    target: Target<'a>,
    messages: Vec<Value>,
    /// The user's message that is being gathered.
    asking: Vec<Part<'a>>,
    has_reasoning: bool,
}

impl<'a> Writer<'a> {
    fn user(&mut self, parts: Vec<Part<'a>>) {
        if !self.target.quirks.has(Quirk::AlternatingRoles) {
            self.end_user();
        } else if self.messages.last().is_some_and(|last| last["role"] == "tool") {
            self.assistant(vec![Said::Text("[The results have come.]".into())]);
        }
        self.asking.extend(parts);
    }

    fn end_user(&mut self) {
        let parts = std::mem::take(&mut self.asking);
        let texts = parts.iter().map(|part| if let Part::Text(text) = part { Some(&**text) } else { None });
        let content = match texts.collect::<Option<Vec<_>>>() {
            _ if parts.is_empty() => return,
            Some(texts) => texts.join("\n\n").into(),
            None => parts.into_iter().map(part).collect::<Value>(),
        };
        self.messages.push(object!("role": "user", "content": content));
    }

    fn assistant(&mut self, said: Vec<Said<'_>>) {
        self.end_user();
        let (mut message, mut text, mut calls, mut extra) =
            (object!("role": "assistant"), String::new(), Vec::new(), None);
        let is_mere_text = |last: &mut Value| last["role"] == "assistant" && last.get("tool_calls").is_none();
        if let Some(earlier) =
            self.messages.pop_if(|last| self.target.quirks.has(Quirk::AlternatingRoles) && is_mere_text(last))
        {
            text = format!("{}\n\n", earlier["content"].as_str().unwrap_or_default());
        }
        let echoes = self.target.quirks.has(Quirk::EchoReasoning);
        for said in said {
            match said {
                Said::Text(part) => text.push_str(&part),
                Said::Call { id, name, arguments } => {
                    let signs = calls.is_empty() && self.target.quirks.has(Quirk::ThoughtSignatures);
                    let stand_in = signs.then(|| object!("google": object!("thought_signature": NO_SIGNATURE)));
                    self.has_reasoning |= extra.is_some();
                    let function = object!("name": name, "arguments": arguments);
                    calls.push(object!("id": id, "type": "function", "function": function, "extra_content": extra.take().or(stand_in)));
                }
                Said::Opaque(data) => {
                    extra = data.get("extra_content").cloned();
                    let echoed = ["reasoning_details"].into_iter().chain(echoes.then_some("reasoning_content"));
                    for field in echoed.filter(|field| !data[field].is_null()) {
                        (message[field], self.has_reasoning) = (data[field].clone(), true);
                    }
                }
            }
        }
        message["content"] = (!text.is_empty()).then_some(text).into();
        if !calls.is_empty() {
            message["tool_calls"] = calls.into();
            if echoes && message["reasoning_content"].is_null() {
                message["reasoning_content"] = "".into();
            }
        }
        self.messages.push(message);
    }

    /// A tool's message takes only text, so its files follow as the user's.
    fn results(&mut self, results: Vec<Returned<'a>>) {
        let mut files = Vec::new();
        for mut result in results {
            if !result.files.is_empty() {
                files.push(Part::Text(format!("[Attached to the result of call {}:]", result.id).into()));
                files.extend(result.files.drain(..).map(Part::File));
            }
            self.messages.push(object!("role": "tool", "content": result.flagged_text(), "tool_call_id": result.id));
        }
        if !files.is_empty() {
            self.user(files);
        }
    }
}

fn part(part: Part<'_>) -> Value {
    match part {
        Part::Text(text) => object!("type": "text", "text": text),
        Part::File(file) if file.is_image() => {
            object!("type": "image_url", "image_url": object!("url": file.data_url()))
        }
        Part::File(file) => {
            object!("type": "file", "file": object!("filename": file.file_name(), "file_data": file.data_url()))
        }
    }
}
