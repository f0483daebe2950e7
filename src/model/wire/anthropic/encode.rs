//! Writes a request. Thinking is bound to all that preceded it, so it goes back only behind that
//! same start.

use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::model::wire::draft::{Draft, draft};
use crate::model::wire::history::{Entry, History, Part, Returned, Said, wire_name};
use crate::model::wire::{Body, Encoded, Quirk, Target};
use crate::model::{Effort, Request, ToolChoice, ToolSpec};
use crate::util::hexadecimal;

/// The format needs a cap. This one leaves room to think, and is below the one that needs a stream.
const DEFAULT_MAX_TOKENS: u32 = 16_384;
const MAX_PLAIN_TOKENS: u32 = 21_000;

pub(in crate::model::wire) fn encode<'a>(
    target: Target<'a>,
    request: &'a Request,
    history: History<'a>,
    schema: Option<Value>,
    body: &mut Body<'a>,
    encoded: &mut Encoded,
) {
    let tools: Draft<'_> = request.tools.iter().map(tool).collect();
    let mut writer = Writer {
        messages: Vec::new(),
        hash: Sha256::new(),
        prefix: String::new(),
        has_thinking: false,
    };
    writer
        .hash
        .update(draft!("system": &*request.instructions, "tools": tools.clone()).to_bytes());
    let is_paused = matches!(history.entries.last(), Some(Entry::Assistant(_)));
    for entry in history.entries {
        match entry {
            Entry::User(parts) => writer.add("user", parts.into_iter().map(part).collect()),
            Entry::Assistant(said) => writer.assistant(said),
            Entry::Results(results) => {
                writer.add("user", results.into_iter().map(result).collect())
            }
        }
    }
    encoded.prefix = Some(if is_paused {
        writer.prefix.clone()
    } else {
        writer.so_far()
    });
    encoded.carries.reasoning = writer.has_thinking;

    let max_tokens = request.max_output_tokens.unwrap_or(DEFAULT_MAX_TOKENS);
    // One mark moves along with the conversation. The other lets all of an agent's threads share
    // its instructions.
    let cache = (!target.quirks.has(Quirk::NoPromptCache)).then(|| draft!("type": "ephemeral"));
    let system = Some(&*request.instructions).filter(|text| !text.trim().is_empty());
    body.set(
        "system",
        system
            .map(|text| vec![draft!("type": "text", "text": text, "cache_control": cache.clone())]),
    );
    body.set("cache_control", cache);
    body.set("tools", tools);
    body.set(
        "messages",
        writer
            .messages
            .into_iter()
            .map(|(role, content)| draft!("role": role, "content": content))
            .collect::<Draft<'_>>(),
    );
    body.set("max_tokens", max_tokens);
    body.set("stream", (max_tokens > MAX_PLAIN_TOKENS).then_some(true));
    body.set(
        "tool_choice",
        request.choice().map(|choice| match choice {
            ToolChoice::Tool(name) => draft!("type": "tool", "name": wire_name(name)),
            ToolChoice::Required => draft!("type": "any"),
            ToolChoice::None => draft!("type": "none"),
            ToolChoice::Auto => draft!("type": "auto"),
        }),
    );
    // A model that is made to call a tool does not think first, and some servers refuse to be asked
    // for both.
    let is_forced = matches!(
        request.choice(),
        Some(ToolChoice::Required | ToolChoice::Tool(_))
    );
    let thinking = target.settings.effort.filter(|_| !is_forced).map(|effort| {
        if effort == Effort::None {
            "disabled"
        } else {
            "adaptive"
        }
    });
    body.set("thinking", thinking.map(|kind| draft!("type": kind)));
    let effort = target
        .settings
        .effort
        .filter(|effort| *effort != Effort::None)
        .map(|effort| effort.max(Effort::Low).name());
    let format = schema.map(|schema| draft!("type": "json_schema", "schema": schema));
    body.set(
        "output_config",
        (effort.is_some() || format.is_some()).then(|| draft!("effort": effort, "format": format)),
    );
}

fn tool(
    ToolSpec {
        name,
        description,
        parameters,
    }: &ToolSpec,
) -> Draft<'_> {
    draft!("name": wire_name(name), "description": &**description, "input_schema": &**parameters)
}

struct Writer<'a> {
    messages: Vec<(&'static str, Vec<Draft<'a>>)>,
    hash: Sha256,
    /// The hash before the latest reply.
    prefix: String,
    has_thinking: bool,
}

impl<'a> Writer<'a> {
    fn so_far(&self) -> String {
        hexadecimal(&self.hash.clone().finalize()[..16])
    }

    fn add(&mut self, role: &'static str, blocks: Vec<Draft<'a>>) {
        blocks.iter().for_each(|block| {
            [role.as_bytes(), &block.to_bytes()]
                .into_iter()
                .for_each(|bytes| self.hash.update(bytes))
        });
        match self.messages.last_mut() {
            Some((last, content)) if *last == role => content.extend(blocks),
            _ if blocks.is_empty() => {}
            _ => self.messages.push((role, blocks)),
        }
    }

    fn assistant(&mut self, said: Vec<Said<'a>>) {
        self.prefix = self.so_far();
        let block = |said| match said {
            Said::Text(text) => Some(draft!("type": "text", "text": text)),
            Said::Call {
                id,
                name,
                arguments,
            } => {
                let input = serde_json::from_str::<Value>(arguments).unwrap_or_default();
                Some(draft!("type": "tool_use", "id": id, "name": name, "input": input))
            }
            Said::Opaque(data) => {
                let block = data
                    .get("block")
                    .filter(|_| data["prefix"] == self.prefix)
                    .map(Draft::from);
                self.has_thinking |= block.is_some();
                block
            }
        };
        let blocks = said.into_iter().filter_map(block).collect();
        self.add("assistant", blocks);
    }
}

/// An empty text block is refused, and so is a failure without content.
fn result(
    Returned {
        id,
        text,
        is_error,
        files,
    }: Returned<'_>,
) -> Draft<'_> {
    let text = Some(text)
        .filter(|text| !text.trim().is_empty())
        .or_else(|| is_error.then(|| "The call failed.".into()));
    let content = match files.is_empty() {
        true => Draft::from(text),
        false => text
            .map(Part::Text)
            .into_iter()
            .chain(files.into_iter().map(Part::File))
            .map(part)
            .collect(),
    };
    draft!("type": "tool_result", "tool_use_id": id, "content": content, "is_error": is_error.then_some(true))
}

fn part(part: Part<'_>) -> Draft<'_> {
    match part {
        Part::Text(text) => draft!("type": "text", "text": text),
        Part::File(file) => {
            let source =
                draft!("type": "base64", "media_type": file.media_type(), "data": file.base64());
            draft!("type": if file.is_image() { "image" } else { "document" }, "source": source)
        }
    }
}
