//! Turns a client's messages into a prompt and what was said before it.

use std::collections::HashMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::error::ApiError;
use super::extract::attachment;
use crate::util::base64_in_url;
use crate::{Ask, Attachment, Block, Message, Steer, Thread};

const UNREADABLE_PART: &str = "[An attachment, which you cannot be shown.]";
/// The prompt of a message that has attachments and no text.
pub(super) const ONLY_ATTACHMENTS: &str = "[See what is attached.]";
/// Begins the last line of a question, which names its wait. Markdown does not show such a line.
const MARK: &str = "\n\n[//]: # (greenroom:";
/// Each message passes the guardrails, which may cost a model call.
const MAX_MESSAGES: usize = 1000;

/// A message as Chat Completions has it. Those of Responses and AG-UI are converted to this.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
pub(super) struct ChatMessage {
    pub(super) role: String,
    #[serde(default)]
    pub(super) content: Value,
    pub(super) refusal: Option<String>,
    #[serde(default)]
    pub(super) tool_calls: Value,
    #[serde(default)]
    pub(super) tool_call_id: Value,
}

impl ChatMessage {
    pub(super) fn new(role: &str, content: impl Into<Value>) -> Self {
        Self {
            role: role.into(),
            content: content.into(),
            ..Self::default()
        }
    }

    pub(super) fn is_instruction(&self) -> bool {
        matches!(&*self.role, "system" | "developer")
    }

    /// Its text, with a note in place of each part that is none.
    pub(super) fn text(&self) -> String {
        let texts = self
            .parts()
            .map(|part| text_in(part).unwrap_or(UNREADABLE_PART));
        Vec::from_iter(texts).join("\n")
    }

    pub(super) fn is_only_text(&self) -> bool {
        self.parts().all(|part| text_in(part).is_some())
    }

    /// What the question that it ends with was [marked](marked) with.
    pub(super) fn mark(&self) -> Option<&str> {
        let last = self
            .parts()
            .filter_map(text_in)
            .chain(self.refusal.as_deref())
            .last()?;
        split_mark(last).1
    }

    fn parts(&self) -> impl Iterator<Item = &Value> {
        let parts = match &self.content {
            Value::Array(parts) => parts,
            part => std::slice::from_ref(part),
        };
        parts.iter().filter(|part| !part.is_null())
    }
}

/// `question` with a line by which it is known again, when a client sends it back.
pub(super) fn marked(question: &str, mark: &str) -> String {
    format!("{question}{MARK}{mark})")
}

fn split_mark(text: &str) -> (&str, Option<&str>) {
    let parts = text
        .trim_end()
        .strip_suffix(')')
        .and_then(|rest| rest.rsplit_once(MARK));
    match parts {
        Some((question, mark)) if !mark.contains(char::is_whitespace) => (question, Some(mark)),
        _ => (text, None),
    }
}

fn text_in(part: &Value) -> Option<&str> {
    let texts = [part, &part["text"], &part["refusal"]];
    texts.into_iter().find_map(Value::as_str)
}

pub(super) struct Chat {
    earlier: Vec<Message>,
    prompt: String,
    attachments: Vec<Attachment>,
}

/// The text and the attachments of one message, or of several that are merged.
#[derive(Default)]
struct Content {
    lines: Vec<String>,
    attachments: Vec<Attachment>,
    /// Why the first part that could not be read was left out.
    fault: Option<ApiError>,
}

/// The calls that another model made earlier in the chat and that have no result yet, by their ids.
type UnansweredCalls<'a> = HashMap<&'a str, &'a Value>;

impl Chat {
    pub(super) fn read(messages: &[ChatMessage]) -> Result<Self, ApiError> {
        if messages.len() > MAX_MESSAGES {
            let why = format!("there are more than {MAX_MESSAGES} messages");
            return Err(ApiError::input(why).for_too_long_a_conversation());
        }
        let (before, last) = messages.split_at(prompt_start(messages));
        Self::of(before, last)
    }

    /// Makes one prompt of all `messages`, for a thread that has the conversation before them.
    pub(super) fn merge(messages: &[ChatMessage]) -> Result<Self, ApiError> {
        Self::of(&[], messages)
    }

    /// The ask that `ask` makes of the prompt, with all that goes with that.
    pub(super) fn into_ask(self, ask: impl FnOnce(String) -> Ask) -> Ask {
        let ask = ask(self.prompt).earlier(self.earlier);
        self.attachments.into_iter().fold(ask, Ask::attach)
    }

    /// The prompt, as a message to the run that is open in `thread`.
    pub(super) fn into_steer(self, thread: &Thread) -> Steer {
        let steer = thread.steer(self.prompt);
        self.attachments.into_iter().fold(steer, Steer::attach)
    }

    fn of(before: &[ChatMessage], last: &[ChatMessage]) -> Result<Self, ApiError> {
        if last.is_empty() {
            return Err(ApiError::input("the last message must be the user's"));
        }
        let mut calls = UnansweredCalls::new();
        let mut earlier = Vec::new();
        for message in before {
            // A fault is no refusal here: the client would send that message again with every turn.
            let mut content = Content::default();
            content.add(message, &mut calls)?;
            earlier.push(content.into_message(&message.role));
        }

        let mut content = Content::default();
        for message in last {
            content.add(message, &mut calls)?;
        }
        if let Some(fault) = content.fault {
            return Err(fault);
        }
        let mut prompt = content.lines.join("\n");
        if prompt.trim().is_empty() && !content.attachments.is_empty() {
            prompt = ONLY_ATTACHMENTS.into();
        }
        Ok(Self {
            earlier,
            prompt,
            attachments: content.attachments,
        })
    }
}

/// The prompt is the last message, unless that is the assistant's, with any instructions after it.
fn prompt_start(messages: &[ChatMessage]) -> usize {
    let last_spoken = messages.iter().rposition(|it| !it.is_instruction());
    match last_spoken {
        Some(last) if messages[last].role == "assistant" => last + 1,
        Some(last) => last,
        None => 0,
    }
}

impl Content {
    fn add<'a>(
        &mut self,
        message: &'a ChatMessage,
        calls: &mut UnansweredCalls<'a>,
    ) -> Result<(), ApiError> {
        match message.role.as_str() {
            "user" => {}
            "assistant" => {
                let made = message.tool_calls.as_array().into_iter().flatten();
                calls.extend(made.filter_map(|call| Some((call["id"].as_str()?, call))));
            }
            // A client's instructions rank as a user's message, below the agent's own.
            "system" | "developer" => self.lines.push(Message::INSTRUCTIONS.into()),
            "tool" | "function" => {
                let id = message.tool_call_id.as_str();
                let call = id.and_then(|id| calls.remove(id));
                self.lines.push(result_heading(call));
            }
            other => {
                return Err(ApiError::input(format!(
                    "a message cannot have the role `{other}`"
                )));
            }
        }
        for part in message.parts() {
            self.add_part(part);
        }
        let refusal = message.refusal.as_deref();
        self.lines
            .extend(refusal.map(|text| split_mark(text).0.into()));
        Ok(())
    }

    fn add_part(&mut self, part: &Value) {
        if let Some(text) = text_in(part) {
            self.lines.push(split_mark(text).0.into());
            return;
        }
        match inline_data(part).and_then(attachment) {
            Ok(file) => self.attachments.push(file),
            Err(fault) => {
                self.lines.push(UNREADABLE_PART.into());
                self.fault.get_or_insert(fault);
            }
        }
    }

    fn into_message(self, role: &str) -> Message {
        let blank = if role == "assistant" {
            Message::assistant("")
        } else {
            Message::user("")
        };
        let mut blocks = vec![Block::Text(self.lines.join("\n"))];
        blocks.extend(self.attachments.into_iter().map(Block::Attachment));
        blank.with_content(blocks)
    }
}

/// A call is told with its result, in the user's message. In the assistant's, a model would take it
/// for the way to make calls.
fn result_heading(call: Option<&Value>) -> String {
    let described = call.and_then(|call| {
        let tool = call.get("function").or(call.get("custom"))?;
        let arguments = tool["arguments"].as_str().or(tool["input"].as_str())?;
        Some(format!(
            "its tool `{}` with {arguments}",
            tool["name"].as_str()?
        ))
    });
    let what = described.as_deref().unwrap_or("a tool of its own");
    format!("[The user's program called {what}. The result:]")
}

/// The base64 of an image or a file. A file's may come without the `data:` URL around it.
fn inline_data(part: &Value) -> Result<&str, ApiError> {
    let source = &part["source"];
    let urls = [
        &part["image_url"]["url"],
        &part["image_url"],
        &source["value"],
    ];
    let in_any_url = urls
        .into_iter()
        .find_map(|url| base64_in_url(url.as_str()?));
    let files = [&part["file"]["file_data"], &part["file_data"]];
    let file = files.into_iter().find_map(Value::as_str);
    let file = file.map(|data| base64_in_url(data).unwrap_or(data));
    let bytes = source["value"]
        .as_str()
        .filter(|_| source["type"] == "data");
    in_any_url.or(file).or(bytes).ok_or_else(|| {
        ApiError::input(
            "a message's content must be text, or an image or a PDF in a `data:` URL; this server \
             fetches no address",
        )
    })
}
