//! Builds a request.

use std::sync::LazyLock;

use serde_json::{Value, json};

use super::request::{
    AssistantMessage, CacheControl, Call, ChatRequest, ChosenTool, Content, ContentPart, File,
    FunctionCall, FunctionName, ImageUrl, JsonSchema, Message, Reasoning, ResponseFormat,
    StreamOptions,
};
use crate::model::request::{Effort, Request, ToolChoice};
use crate::model::wire::body::{Body, to_json};
use crate::model::wire::choice::Choice;
use crate::model::wire::history::{AssistantPart, Entry, ToolOutput, UserPart};
use crate::model::wire::preamble::Preamble;
use crate::model::wire::quirk::{Quirk, Quirks};
use crate::model::wire::target::Target;
use crate::model::wire::text::Text;

/// What Gemini accepts in place of a signature, on a call that it did not make.
static NO_SIGNATURE: LazyLock<Value> =
    LazyLock::new(|| json!({"google": {"thought_signature": "skip_thought_signature_validator"}}));

pub(crate) fn encode<'a>(
    request: &'a Request,
    target: Target<'a>,
    preamble: &'a Preamble<'a>,
    entries: Vec<Entry<'a>>,
    schema: Option<&'a Value>,
) -> Body {
    let quirks = target.quirks;
    let mut builder = MessagesBuilder {
        quirks,
        messages: Vec::with_capacity(entries.len() + 1),
        user_parts: Vec::new(),
        has_reasoning: false,
    };
    if let Some(content) = preamble.system_prompt() {
        builder.messages.push(Message::System { content });
    }
    for entry in entries {
        match entry {
            Entry::User(parts) => builder.add_user(parts),
            Entry::Assistant(parts) => builder.add_assistant(parts),
            Entry::Results(outputs) => builder.add_results(outputs),
        }
    }
    builder.flush_user();

    let mut body = ChatRequest {
        model: target.model,
        tools: preamble.tools(),
        messages: builder.messages,
        stream: target.stream,
        temperature: target.settings.temperature,
        tool_choice: request.explicit_choice().map(choice),
        max_tokens: None,
        max_completion_tokens: None,
        reasoning_effort: None,
        reasoning: None,
        response_format: schema.map(response_format),
        stream_options: None,
        cache_control: target
            .settings
            .marks_cache
            .then_some(CacheControl::Ephemeral),
    };
    if quirks.has(Quirk::MaxCompletionTokens) {
        body.max_completion_tokens = request.max_output_tokens;
    } else {
        body.max_tokens = request.max_output_tokens;
    }
    let effort = target.settings.effort.map(Effort::name);
    if quirks.has(Quirk::NestedEffort) {
        body.reasoning = effort.map(|effort| Reasoning { effort });
    } else {
        body.reasoning_effort = effort;
    }
    if target.stream && !quirks.has(Quirk::NoStreamUsage) {
        body.stream_options = Some(StreamOptions {
            include_usage: true,
        });
    }
    Body {
        json: to_json(&body, target.patches),
        has_reasoning: builder.has_reasoning,
        prefix: None,
    }
}

struct MessagesBuilder<'a> {
    quirks: Quirks,
    messages: Vec<Message<'a>>,
    /// The parts of a user's message that is not in `messages` yet, since more may join them.
    user_parts: Vec<UserPart<'a>>,
    has_reasoning: bool,
}

impl<'a> MessagesBuilder<'a> {
    fn add_user(&mut self, parts: Vec<UserPart<'a>>) {
        if !self.quirks.has(Quirk::AlternatingRoles) {
            self.flush_user();
        } else if matches!(self.messages.last(), Some(Message::Tool { .. })) {
            self.add_assistant(vec![AssistantPart::Text("[The results have come.]".into())]);
        }
        self.user_parts.extend(parts);
    }

    fn flush_user(&mut self) {
        if !self.user_parts.is_empty() {
            let content = content(std::mem::take(&mut self.user_parts), self.quirks);
            self.messages.push(Message::User { content });
        }
    }

    fn add_assistant(&mut self, parts: Vec<AssistantPart<'a>>) {
        self.flush_user();
        let echoes_reasoning = self.quirks.has(Quirk::EchoReasoning);
        let mut message = AssistantMessage::default();
        let mut text = self.take_text_to_merge();
        // A call's signature is stored in the opaque block before it.
        let mut signature = None;
        let mut thinking = None;
        for part in parts {
            match part {
                AssistantPart::Text(more) => text += more,
                AssistantPart::Call {
                    id,
                    name,
                    arguments,
                } => {
                    self.has_reasoning |= signature.is_some();
                    if signature.is_none()
                        && message.tool_calls.is_empty()
                        && self.quirks.has(Quirk::ThoughtSignatures)
                    {
                        signature = Some(&*NO_SIGNATURE);
                    }
                    message.tool_calls.push(Call {
                        id,
                        function: FunctionCall { name, arguments },
                        extra_content: signature.take(),
                    });
                }
                AssistantPart::Opaque(data) => {
                    signature = data.get("extra_content");
                    let has_details = !data["reasoning_details"].is_null();
                    if has_details {
                        message.reasoning_details = Some(&data["reasoning_details"]);
                        self.has_reasoning = true;
                    }
                    let Some(reasoning) = data["reasoning_content"].as_str() else {
                        continue;
                    };
                    match data["field"].as_str() {
                        _ if echoes_reasoning => message.reasoning_content = Some(reasoning),
                        _ if has_details => {}
                        Some("reasoning_content") => message.reasoning_content = Some(reasoning),
                        Some("reasoning") => message.reasoning = Some(reasoning),
                        Some("thinking") => {
                            let text = reasoning.into();
                            thinking = Some(ContentPart::Thinking {
                                thinking: vec![ContentPart::Text { text }],
                                signature: data["signature"].as_str(),
                            });
                        }
                        _ => continue,
                    }
                    self.has_reasoning = true;
                }
            }
        }
        let text = Some(text).filter(|text| !text.is_empty());
        message.content = match thinking {
            Some(thinking) => {
                let text = text.map(|text| ContentPart::Text { text });
                Some(Content::Parts([thinking].into_iter().chain(text).collect()))
            }
            None => text.map(Content::Text),
        };
        if echoes_reasoning && !message.tool_calls.is_empty() {
            message.reasoning_content.get_or_insert("");
        }
        self.messages.push(Message::Assistant(message));
    }

    /// Where roles must alternate, removes a last message that is only the assistant's text, and
    /// returns that text for the next message to begin with.
    fn take_text_to_merge(&mut self) -> Text<'a> {
        if self.quirks.has(Quirk::AlternatingRoles)
            && let Some(Message::Assistant(last)) = self.messages.last()
            && last.tool_calls.is_empty()
        {
            let text = match &last.content {
                Some(Content::Text(text)) => &**text,
                Some(Content::Parts(parts)) => match parts.last() {
                    Some(ContentPart::Text { text }) => &**text,
                    _ => "",
                },
                None => "",
            };
            let text = format!("{text}\n\n");
            self.messages.pop();
            return text.into();
        }
        "".into()
    }

    /// A tool's message takes only text, so its files follow in a user's message.
    fn add_results(&mut self, outputs: Vec<ToolOutput<'a>>) {
        let mut files = Vec::new();
        for mut output in outputs {
            files.extend(output.take_files());
            self.messages.push(Message::Tool {
                content: output.take_flagged_text(),
                tool_call_id: output.call_id,
            });
        }
        if !files.is_empty() {
            self.add_user(files);
        }
    }
}

/// One string if all the parts are text, since not every server accepts a list.
fn content(mut parts: Vec<UserPart<'_>>, quirks: Quirks) -> Content<'_> {
    if let [UserPart::Text(text)] = &mut parts[..] {
        return Content::Text(std::mem::take(text));
    }
    let texts: Option<Vec<&str>> = parts
        .iter()
        .map(|part| match part {
            UserPart::Text(text) => Some(&**text),
            UserPart::File(_) => None,
        })
        .collect();
    match texts {
        Some(texts) => Content::Text(texts.join("\n\n").into()),
        None => {
            let parts = parts.into_iter().map(|part| content_part(part, quirks));
            Content::Parts(parts.collect())
        }
    }
}

fn content_part(part: UserPart<'_>, quirks: Quirks) -> ContentPart<'_> {
    match part {
        UserPart::Text(text) => ContentPart::Text { text },
        UserPart::File(file) if file.is_image() => ContentPart::ImageUrl {
            image_url: ImageUrl {
                url: file.data_url(),
            },
        },
        UserPart::File(file) if quirks.has(Quirk::DocumentUrls) => ContentPart::DocumentUrl {
            document_url: file.data_url(),
        },
        UserPart::File(file) => ContentPart::File {
            file: File {
                filename: file.file_name(),
                file_data: file.data_url(),
            },
        },
    }
}

fn choice(choice: &ToolChoice) -> Choice<ChosenTool<'_>> {
    Choice::new(choice, |name| ChosenTool {
        function: FunctionName { name },
    })
}

fn response_format(schema: &Value) -> ResponseFormat<'_> {
    ResponseFormat {
        json_schema: JsonSchema {
            name: "answer",
            strict: true,
            schema,
        },
    }
}
