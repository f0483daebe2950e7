//! Builds a request. Nothing is stored at the provider, so each one holds the whole conversation
//! and its reasoning.

use serde_json::Value;

use super::item::COMMENTARY;
use super::request::{
    ChosenTool, Content, ContentPart, InputItem, JsonSchema, Reasoning, ResponsesRequest,
    TextConfig, Tool,
};
use crate::model::request::{Effort, Request, ToolChoice, ToolSpec};
use crate::model::wire::body::{Body, to_json};
use crate::model::wire::choice::Choice;
use crate::model::wire::history::{AssistantPart, Entry, ToolOutput, UserPart, wire_name};
use crate::model::wire::preamble::Preamble;
use crate::model::wire::target::Target;

pub(crate) fn encode<'a>(
    request: &'a Request,
    target: Target<'a>,
    preamble: &'a Preamble<'a>,
    entries: Vec<Entry<'a>>,
    schema: Option<&'a Value>,
) -> Body {
    let mut input = Vec::with_capacity(entries.len() + 1);
    let mut instructions = preamble.system_prompt();
    if let Some(text) = instructions.take_if(|_| target.settings.instructions_as_input) {
        input.push(InputItem::Message {
            role: "developer",
            content: Content::Text(text),
            phase: None,
        });
    }
    for entry in entries {
        match entry {
            Entry::User(parts) => input.push(InputItem::Message {
                role: "user",
                content: content(parts),
                phase: None,
            }),
            Entry::Assistant(parts) => add_assistant(&mut input, parts),
            Entry::Results(outputs) => input.extend(outputs.into_iter().map(call_output)),
        }
    }
    let has_reasoning = input
        .iter()
        .any(|item| matches!(item, InputItem::Opaque(_)));

    let effort = target.settings.effort.map(Effort::name);
    let summary = target.settings.summaries.then_some("auto");
    let body = ResponsesRequest {
        model: target.model,
        instructions,
        tools: preamble.tools(),
        input,
        stream: target.stream,
        temperature: target.settings.temperature,
        tool_choice: request.explicit_choice().map(choice),
        store: false,
        include: target
            .allowed
            .encryption
            .then_some(["reasoning.encrypted_content"]),
        max_output_tokens: request.max_output_tokens,
        reasoning: effort.or(summary).map(|_| Reasoning { effort, summary }),
        text: schema.map(text_config),
    };
    Body {
        json: to_json(&body, target.patches),
        has_reasoning,
        prefix: None,
    }
}

fn add_assistant<'a>(input: &mut Vec<InputItem<'a>>, mut parts: Vec<AssistantPart<'a>>) {
    // The provider refuses reasoning that nothing follows.
    while let Some(AssistantPart::Opaque(data)) = parts.last()
        && !data[COMMENTARY].is_string()
    {
        parts.pop();
    }
    // A message's phase is stored in the opaque block before its text.
    let mut phase = None;
    for part in parts {
        match part {
            AssistantPart::Text(text) => input.push(InputItem::Message {
                role: "assistant",
                content: Content::Text(text),
                phase: phase.take(),
            }),
            AssistantPart::Call {
                id,
                name,
                arguments,
            } => input.push(InputItem::FunctionCall {
                call_id: id,
                name,
                arguments,
            }),
            AssistantPart::Opaque(data) if data["item"].is_object() => {
                input.push(InputItem::Opaque(&data["item"]));
            }
            AssistantPart::Opaque(data) => match data[COMMENTARY].as_str() {
                Some(text) => input.push(InputItem::Message {
                    role: "assistant",
                    content: Content::Text(text.into()),
                    phase: Some(COMMENTARY),
                }),
                None => phase = data["phase"].as_str(),
            },
        }
    }
}

fn call_output(mut output: ToolOutput<'_>) -> InputItem<'_> {
    let text = output.take_flagged_text();
    let mut parts = Vec::new();
    if !text.is_empty() || output.files.is_empty() {
        parts.push(UserPart::Text(text));
    }
    parts.extend(output.files.into_iter().map(UserPart::File));
    InputItem::FunctionCallOutput {
        call_id: output.call_id,
        output: content(parts),
    }
}

fn content(mut parts: Vec<UserPart<'_>>) -> Content<'_> {
    if let [UserPart::Text(text)] = &mut parts[..] {
        return Content::Text(std::mem::take(text));
    }
    Content::Parts(parts.into_iter().map(content_part).collect())
}

fn content_part(part: UserPart<'_>) -> ContentPart<'_> {
    match part {
        UserPart::Text(text) => ContentPart::Text { text },
        UserPart::File(file) if file.is_image() => ContentPart::Image {
            image_url: file.data_url(),
            detail: "auto",
        },
        UserPart::File(file) => ContentPart::File {
            filename: file.file_name(),
            file_data: file.data_url(),
        },
    }
}

pub(in crate::model::wire) fn tool(tool: &ToolSpec) -> Tool<'_> {
    Tool {
        name: wire_name(&tool.name),
        description: &tool.description,
        parameters: &tool.parameters,
        // The format's default is strict, which refuses most schemas. The runtime checks arguments.
        strict: false,
    }
}

fn choice(choice: &ToolChoice) -> Choice<ChosenTool<'_>> {
    Choice::new(choice, |name| ChosenTool { name })
}

fn text_config(schema: &Value) -> TextConfig<'_> {
    TextConfig {
        format: JsonSchema {
            name: "answer",
            strict: true,
            schema,
        },
    }
}
