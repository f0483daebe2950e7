//! Builds a request.
//!
//! Anthropic binds thinking to all that preceded it. So each reply is stored with a hash of that
//! prefix, and its thinking is sent back only while the hash still matches.

use serde::Serialize;
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::request::{
    CacheControl, Choice, ContentBlock, HashedPreamble, Message, MessagesRequest, OutputConfig,
    OutputFormat, ResultContent, Source, SystemBlock, Thinking, Tool,
};
use crate::model::request::{Effort, Request, ToolChoice, ToolSpec};
use crate::model::wire::body::{Body, to_json, write_json};
use crate::model::wire::history::{AssistantPart, Entry, ToolOutput, UserPart, wire_name};
use crate::model::wire::preamble::Preamble;
use crate::model::wire::quirk::Quirk;
use crate::model::wire::target::{Settings, Target};
use crate::model::wire::text::to_raw;
use crate::util::hexadecimal;

/// The format requires a cap. This one, for a model of which nothing is known, leaves room to think
/// and needs no stream.
pub(crate) const MODEST_CAP: u32 = 16_384;
const MIN_THINKING_BUDGET: u32 = 1024;
/// A request with a higher cap must be streamed.
const MAX_UNSTREAMED_TOKENS: u32 = 21_000;

pub(crate) fn encode<'a>(
    request: &'a Request,
    target: Target<'a>,
    preamble: &'a Preamble<'a>,
    entries: Vec<Entry<'a>>,
    schema: Option<&'a Value>,
) -> Body {
    let no_tools = to_raw(&[(); 0]);
    let mut builder = MessagesBuilder::default();
    builder.hash.add(&HashedPreamble {
        system: preamble.instructions(),
        tools: preamble.tools().unwrap_or(&no_tools),
    });
    let is_paused = matches!(entries.last(), Some(Entry::Assistant(_)));
    for entry in entries {
        match entry {
            Entry::User(parts) => builder.add("user", parts.into_iter().map(user_block).collect()),
            Entry::Assistant(parts) => builder.add_assistant(parts),
            Entry::Results(outputs) => {
                builder.add("user", outputs.into_iter().map(result_block).collect());
            }
        }
    }
    // The rest of a paused reply is stored in one message with its start, so it has that prefix.
    let prefix = if is_paused {
        builder.last_reply_prefix
    } else {
        builder.hash.so_far()
    };

    // The request's cache mark moves along with the conversation. The system prompt's lets all of
    // an agent's threads share its instructions.
    let is_cached = !target.quirks.has(Quirk::NoPromptCache);
    let cache_control = is_cached.then_some(CacheControl::Ephemeral);
    let system = preamble.system_prompt().map(|text| SystemBlock {
        text,
        cache_control,
    });
    let settings = target.settings;
    let max_tokens = request.max_output_tokens.or(settings.default_cap);
    let max_tokens = max_tokens.unwrap_or(MODEST_CAP);
    let effort = settings.effort.filter(|_| !settings.thinks_by_budget);
    let body = MessagesRequest {
        model: target.model,
        system: system.map(|block| [block]),
        tools: preamble.tools(),
        messages: builder.messages,
        stream: target.stream || max_tokens > MAX_UNSTREAMED_TOKENS,
        temperature: target.settings.temperature,
        cache_control,
        max_tokens,
        tool_choice: request.explicit_choice().map(choice),
        thinking: thinking(settings, request, max_tokens),
        output_config: OutputConfig {
            effort: effort.and_then(effort_name),
            format: schema.map(|schema| OutputFormat { schema }),
        },
    };
    Body {
        json: to_json(&body, target.patches),
        has_reasoning: builder.has_thinking,
        prefix: Some(prefix),
    }
}

/// A running hash of the JSON of a request's parts.
#[derive(Default)]
struct PrefixHash {
    hasher: Sha256,
    buffer: Vec<u8>,
}

impl PrefixHash {
    fn add(&mut self, part: &impl Serialize) {
        self.buffer.clear();
        write_json(&mut self.buffer, part);
        self.hasher.update(&self.buffer);
    }

    fn add_block(&mut self, role: &str, block: &ContentBlock<'_>) {
        self.hasher.update(role);
        self.add(block);
    }

    fn so_far(&self) -> String {
        hexadecimal(&self.hasher.clone().finalize()[..16])
    }
}

#[derive(Default)]
struct MessagesBuilder<'a> {
    messages: Vec<Message<'a>>,
    hash: PrefixHash,
    /// The hash of all that precedes the latest reply.
    last_reply_prefix: String,
    has_thinking: bool,
}

impl<'a> MessagesBuilder<'a> {
    /// Roles must alternate, so blocks join the last message if that has the same role.
    fn add(&mut self, role: &'static str, content: Vec<ContentBlock<'a>>) {
        for block in &content {
            self.hash.add_block(role, block);
        }
        match self.messages.last_mut() {
            Some(last) if last.role == role => last.content.extend(content),
            _ if content.is_empty() => {}
            _ => self.messages.push(Message { role, content }),
        }
    }

    fn add_assistant(&mut self, parts: Vec<AssistantPart<'a>>) {
        self.last_reply_prefix = self.hash.so_far();
        let mut blocks = Vec::with_capacity(parts.len());
        // A text's citations are stored in the opaque block before it.
        let mut citations = None;
        for part in parts {
            match part {
                AssistantPart::Text(text) => blocks.push(ContentBlock::Text {
                    text,
                    citations: citations.take(),
                }),
                AssistantPart::Call {
                    id,
                    name,
                    arguments: input,
                } => blocks.push(ContentBlock::ToolUse { id, name, input }),
                AssistantPart::Opaque(data) if data["prefix"] == self.last_reply_prefix => {
                    let block = data.get("block");
                    citations = data.get("citations");
                    self.has_thinking |= block.or(citations).is_some();
                    blocks.extend(block.map(ContentBlock::Opaque));
                }
                AssistantPart::Opaque(_) => {}
            }
        }
        self.add("assistant", blocks);
    }
}

fn user_block(part: UserPart<'_>) -> ContentBlock<'_> {
    let file = match part {
        UserPart::Text(text) => {
            return ContentBlock::Text {
                text,
                citations: None,
            };
        }
        UserPart::File(file) => file,
    };
    let source = Source {
        media_type: file.media_type(),
        data: file.base64(),
    };
    if file.is_image() {
        ContentBlock::Image { source }
    } else {
        ContentBlock::Document { source }
    }
}

/// Anthropic refuses an empty text block, and a failed result without content.
fn result_block(output: ToolOutput<'_>) -> ContentBlock<'_> {
    let text = if !output.text.trim().is_empty() {
        Some(output.text)
    } else if output.is_error {
        Some("The call failed.".into())
    } else {
        None
    };
    let content = if output.files.is_empty() {
        text.map(ResultContent::Text)
    } else {
        let files = output.files.into_iter().map(UserPart::File);
        let parts = text.map(UserPart::Text).into_iter().chain(files);
        Some(ResultContent::Blocks(parts.map(user_block).collect()))
    };
    ContentBlock::ToolResult {
        tool_use_id: output.call_id,
        content,
        is_error: output.is_error,
    }
}

pub(in crate::model::wire) fn tool(tool: &ToolSpec) -> Tool<'_> {
    Tool {
        name: wire_name(&tool.name),
        description: &tool.description,
        input_schema: &tool.parameters,
    }
}

fn choice(choice: &ToolChoice) -> Choice<'_> {
    match choice {
        ToolChoice::Auto => Choice::Auto,
        ToolChoice::None => Choice::None,
        ToolChoice::Required => Choice::Any,
        ToolChoice::Tool(name) => Choice::Tool {
            name: wire_name(name),
        },
    }
}

fn thinking(settings: Settings, request: &Request, max_tokens: u32) -> Option<Thinking> {
    let display = settings.summaries.then_some("summarized");
    match settings.effort {
        Some(Effort::None) if settings.thinks_between_tools => Some(Thinking::BetweenTools),
        Some(Effort::None) => Some(Thinking::Disabled),
        effort if settings.thinks_by_budget => {
            // The budget is part of the cap, and must leave room for the answer.
            let budget_tokens = budget(effort?).min(max_tokens / 4 * 3);
            // A model that thinks by a budget cannot be made to call a tool.
            let is_possible = budget_tokens >= MIN_THINKING_BUDGET && !request.forces_call();
            is_possible.then_some(Thinking::Enabled { budget_tokens })
        }
        None if display.is_none() => None,
        _ => Some(Thinking::Adaptive { display }),
    }
}

fn budget(effort: Effort) -> u32 {
    match effort {
        Effort::None | Effort::Minimal => MIN_THINKING_BUDGET,
        Effort::Low => 2048,
        Effort::Medium => 8192,
        Effort::High => 16_384,
        Effort::XHigh => 32_768,
        Effort::Max => 48_000,
    }
}

/// The format's lowest level is `low`. No effort at all is said by [`Thinking::Disabled`].
fn effort_name(effort: Effort) -> Option<&'static str> {
    match effort {
        Effort::None => None,
        level => Some(level.max(Effort::Low).name()),
    }
}
