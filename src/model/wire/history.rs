//! A conversation in a form that every provider accepts, whichever model wrote it.
//!
//! What a message becomes depends only on those before it, so the start of a request stays the same
//! from step to step.

use std::borrow::Cow;

use ahash::HashSet;
use serde_json::Value;
use serde_json::value::RawValue;

use super::failure::Failure;
use super::format::Format;
use super::quirk::Quirk;
use super::target::{Extras, Target};
use super::text::{Text, is_worth_keeping, to_raw};
use crate::message::ArgumentsAs;
use crate::model::attachments::{Importance, importance, placeholder};
use crate::model::request::{Request, ToolSpec};
use crate::turn::parse_arguments;
use crate::{Attachment, Block, Message, ModelErrorKind, Role, ToolCall, ToolResult};

pub(super) struct History<'a> {
    /// The first entry is the user's, and none is empty. The last is the assistant's only if the
    /// target resumes a paused reply.
    pub(super) entries: Vec<Entry<'a>>,
    /// Which of the optional attachments are in the entries.
    pub(super) files: Extras,
}

pub(super) enum Entry<'a> {
    User(Vec<UserPart<'a>>),
    Assistant(Vec<AssistantPart<'a>>),
    Results(Vec<ToolOutput<'a>>),
}

pub(super) enum UserPart<'a> {
    Text(Text<'a>),
    File(&'a Attachment),
}

pub(super) enum AssistantPart<'a> {
    Text(Text<'a>),
    Call {
        id: Cow<'a, str>,
        name: Cow<'a, str>,
        /// Always a JSON object. It serializes as the target's format writes arguments.
        arguments: Text<'a>,
    },
    /// Data that came from the target's own provider and model.
    Opaque(&'a Value),
}

pub(super) struct ToolOutput<'a> {
    pub(super) call_id: Cow<'a, str>,
    pub(super) text: Text<'a>,
    pub(super) is_error: bool,
    pub(super) files: Vec<&'a Attachment>,
}

struct Builder<'a> {
    target: Target<'a>,
    /// The position of the message at hand.
    position: usize,
    /// Whether calls and results are written as text. Anthropic is reported to refuse calls in a
    /// request that has no tools.
    calls_as_text: bool,
    arguments_as: ArgumentsAs,
    used_ids: HashSet<Cow<'a, str>>,
    /// The ids of the last reply's calls, for their results. With `calls_as_text`, their names.
    pending_ids: Vec<Cow<'a, str>>,
    files: Extras,
}

impl<'a> History<'a> {
    pub(super) fn of(request: &'a Request, target: Target<'a>) -> Result<Self, Failure> {
        let mut builder = Builder {
            target,
            position: 0,
            calls_as_text: target.format == Format::Anthropic && request.tools.is_empty(),
            arguments_as: match target.format {
                Format::Anthropic => ArgumentsAs::Object,
                _ => ArgumentsAs::String,
            },
            used_ids: HashSet::default(),
            pending_ids: Vec::new(),
            files: Extras::default(),
        };
        let mut entries = Vec::with_capacity(request.messages.len());
        for (message, importance) in request.messages.iter().zip(importance(request)) {
            let entry = match message.role() {
                Role::User => builder.user(message, importance)?,
                Role::Assistant => builder.assistant(message),
                Role::Tool => builder.results(message, importance)?,
            };
            entries.extend(entry);
            builder.position += 1;
        }
        let note = |text: &'static str| Entry::User(vec![UserPart::Text(text.into())]);
        if !matches!(entries.first(), Some(Entry::User(_))) {
            entries.insert(0, note("[The conversation begins.]"));
        }
        if matches!(entries.last(), Some(Entry::Assistant(_))) && !target.resumes {
            entries.push(note("[Go on.]"));
        }
        Ok(Self {
            entries,
            files: builder.files,
        })
    }
}

impl<'a> Builder<'a> {
    fn user(
        &mut self,
        message: &'a Message,
        importance: Importance,
    ) -> Result<Option<Entry<'a>>, Failure> {
        let mut parts = Vec::new();
        for (block, json) in message.blocks_with_json(self.arguments_as, serialize) {
            match block {
                Block::Text(text) if !text.trim().is_empty() => {
                    parts.push(UserPart::Text(Text::new(text, json)));
                }
                Block::Attachment(file) => parts.push(self.file(file, importance)?),
                _ => {}
            }
        }
        Ok((!parts.is_empty()).then_some(Entry::User(parts)))
    }

    /// The file itself, or a note in its place if it is left out.
    fn file(
        &mut self,
        file: &'a Attachment,
        importance: Importance,
    ) -> Result<UserPart<'a>, Failure> {
        let quirks = self.target.quirks;
        let is_unsupported = match file.media_type() {
            "image/gif" if quirks.has(Quirk::NoGifs) => true,
            _ if file.is_image() => quirks.has(Quirk::NoImages),
            _ => quirks.has(Quirk::NoPdfs),
        };
        let is_allowed = match importance {
            Importance::Required | Importance::HandedOver => true,
            _ if self.position < self.target.left_out.files => false,
            Importance::Latest => self.target.allowed.latest_files,
            Importance::Older => self.target.allowed.older_files,
        };
        if is_allowed && !is_unsupported {
            self.files.latest_files |= importance == Importance::Latest;
            self.files.older_files |= importance == Importance::Older;
            Ok(UserPart::File(file))
        } else if importance == Importance::Required {
            let message = format!("it takes no {}", file.media_type());
            Err(Failure::new(ModelErrorKind::Rejected, message))
        } else {
            Ok(UserPart::Text(placeholder(file).into()))
        }
    }

    fn assistant(&mut self, message: &'a Message) -> Option<Entry<'a>> {
        self.pending_ids.clear();
        let keeps_reasoning =
            self.target.allowed.reasoning && self.position >= self.target.left_out.reasoning;
        let mut parts = Vec::new();
        for (block, json) in message.blocks_with_json(self.arguments_as, serialize) {
            match block {
                Block::Text(text) if !text.trim().is_empty() => {
                    parts.push(AssistantPart::Text(Text::new(text, json)));
                }
                Block::Call(call) => parts.push(self.call(call, json)),
                Block::Opaque { provider, data }
                    if provider == self.target.origin && keeps_reasoning =>
                {
                    parts.push(AssistantPart::Opaque(data));
                }
                _ => {}
            }
        }
        let is_paused = self.target.resumes && !parts.is_empty();
        let has_content = parts.iter().any(|part| !part.is_opaque());
        (is_paused || has_content).then_some(Entry::Assistant(parts))
    }

    /// Replaces an invalid name, id or arguments, or servers would refuse the thread from then on.
    fn call(&mut self, call: &'a ToolCall, json: Option<&'a RawValue>) -> AssistantPart<'a> {
        let name = wire_name(&call.tool);
        let arguments = match (json, self.arguments_as) {
            (Some(_), _) => Text::new(&call.arguments, json),
            (None, ArgumentsAs::String) => "{}".into(),
            (None, ArgumentsAs::Object) => Text::new("{}", serde_json::from_str("{}").ok()),
        };
        if self.calls_as_text {
            let text = format!("[Called {name} with {}]", &*arguments);
            self.pending_ids.push(name);
            return AssistantPart::Text(text.into());
        }
        let id = self.unique_id(&call.provider_id);
        self.pending_ids.push(id.clone());
        AssistantPart::Call {
            id,
            name,
            arguments,
        }
    }

    /// The provider's own id if the target accepts it and it is new, or else a numbered one.
    fn unique_id(&mut self, provider_id: &'a str) -> Cow<'a, str> {
        let is_legal = if self.target.quirks.has(Quirk::ShortCallIds) {
            provider_id.len() == 9 && provider_id.bytes().all(|byte| byte.is_ascii_alphanumeric())
        } else {
            provider_id.len() <= 40 && ToolSpec::is_legal_name(provider_id)
        };
        if is_legal && self.used_ids.insert(provider_id.into()) {
            return provider_id.into();
        }
        let mut number = self.used_ids.len();
        loop {
            let id = Cow::from(format!("c{number:08}"));
            if self.used_ids.insert(id.clone()) {
                return id;
            }
            number += 1;
        }
    }

    fn results(
        &mut self,
        message: &'a Message,
        importance: Importance,
    ) -> Result<Option<Entry<'a>>, Failure> {
        let mut outputs = Vec::new();
        let blocks = message.blocks_with_json(self.arguments_as, serialize);
        let results = blocks.filter_map(|(block, json)| match block {
            Block::Result(result) => Some((result, json)),
            _ => None,
        });
        for ((result, json), call_id) in results.zip(std::mem::take(&mut self.pending_ids)) {
            let mut output = ToolOutput {
                call_id,
                text: Text::new(&result.text, json),
                is_error: result.is_error,
                files: Vec::new(),
            };
            for file in &result.attachments {
                match self.file(file, importance)? {
                    UserPart::File(file) => output.files.push(file),
                    UserPart::Text(note) => output.text.to_mut().extend(["\n", &note]),
                }
            }
            outputs.push(output);
        }
        if outputs.is_empty() {
            Ok(None)
        } else if self.calls_as_text {
            let parts = outputs.into_iter().flat_map(ToolOutput::into_user_parts);
            Ok(Some(Entry::User(parts.collect())))
        } else {
            Ok(Some(Entry::Results(outputs)))
        }
    }
}

/// A block's long text as JSON, or a call's arguments if they are an object.
fn serialize(block: &Block, form: ArgumentsAs) -> Option<Box<RawValue>> {
    match block {
        Block::Text(text) | Block::Result(ToolResult { text, .. }) => {
            is_worth_keeping(text).then(|| to_raw(text))
        }
        Block::Call(ToolCall { arguments, .. }) => {
            let object = parse_arguments(arguments).ok();
            let object = object.filter(|_| arguments.trim_start().starts_with('{'))?;
            Some(match form {
                ArgumentsAs::String => to_raw(arguments),
                ArgumentsAs::Object => to_raw(&object),
            })
        }
        _ => None,
    }
}

impl AssistantPart<'_> {
    pub(super) fn is_opaque(&self) -> bool {
        matches!(self, Self::Opaque(_))
    }
}

impl<'a> ToolOutput<'a> {
    /// Takes the text, with a prefix if the call failed, for a format that has no flag for that.
    pub(super) fn take_flagged_text(&mut self) -> Text<'a> {
        let text = std::mem::take(&mut self.text);
        if self.is_error {
            format!("Error: {}", &*text).into()
        } else {
            text
        }
    }

    /// Takes the files, under a heading, for a format in which they follow in a user's message.
    pub(super) fn take_files(&mut self) -> Vec<UserPart<'a>> {
        if self.files.is_empty() {
            return Vec::new();
        }
        let heading = format!("[Attached to the result of call {}:]", self.call_id);
        let mut parts = vec![UserPart::Text(heading.into())];
        parts.extend(self.files.drain(..).map(UserPart::File));
        parts
    }

    fn into_user_parts(mut self) -> impl Iterator<Item = UserPart<'a>> {
        let text = self.take_flagged_text();
        let text = UserPart::Text(format!("[Result of {}]\n{}", self.call_id, &*text).into());
        std::iter::once(text).chain(self.files.into_iter().map(UserPart::File))
    }
}

/// A tool's name in a form that every provider accepts. Gemini wants a letter or an underscore
/// first.
pub(super) fn wire_name(name: &str) -> Cow<'_, str> {
    let starts_well = name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_');
    if starts_well && ToolSpec::is_legal_name(name) {
        return name.into();
    }
    let ascii = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    ToolSpec::distinct_name(&format!("_{ascii}"), name).into()
}
