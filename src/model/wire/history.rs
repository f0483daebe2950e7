//! A conversation as any provider will take it, whoever wrote it.
//!
//! What a message becomes depends only on those before it, so the start of a request stays the same
//! from step to step.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use serde_json::Value;

use super::{Extras, Failure, Format, Quirk, Target};
use crate::model::attachments::{Importance, importance, placeholder};
use crate::model::{Request, ToolSpec};
use crate::turn::parse_arguments;
use crate::{Attachment, Block, Message, ModelErrorKind, Role, ToolCall};

pub(super) struct History<'a> {
    /// The first is the user's, the last is not the assistant's unless that resumes, and none is
    /// empty.
    pub(super) entries: Vec<Entry<'a>>,
    pub(super) carries: Extras,
}

pub(super) enum Entry<'a> {
    User(Vec<Part<'a>>),
    Assistant(Vec<Said<'a>>),
    Results(Vec<Returned<'a>>),
}

pub(super) enum Part<'a> {
    Text(Cow<'a, str>),
    File(&'a Attachment),
}

pub(super) enum Said<'a> {
    Text(Cow<'a, str>),
    /// Its arguments are a JSON object.
    Call {
        id: String,
        name: Cow<'a, str>,
        arguments: &'a str,
    },
    /// From this same provider and model.
    Opaque(&'a Value),
}

pub(super) struct Returned<'a> {
    pub(super) id: String,
    pub(super) text: Cow<'a, str>,
    pub(super) is_error: bool,
    pub(super) files: Vec<&'a Attachment>,
}

struct Writer<'a> {
    target: Target<'a>,
    /// Anthropic is reported to refuse calls in a request that has no tools.
    spells_out_calls: bool,
    taken_ids: HashSet<String>,
    open_ids: Vec<String>,
    /// That of the attachments of the message at hand.
    importance: Importance,
    carries: Extras,
}

impl<'a> History<'a> {
    pub(super) fn of(request: &'a Request, target: Target<'a>) -> Result<Self, Failure> {
        let spells_out_calls = target.format == Format::Anthropic && request.tools.is_empty();
        let mut writer = Writer {
            target,
            spells_out_calls,
            taken_ids: HashSet::new(),
            open_ids: Vec::new(),
            importance: Importance::Older,
            carries: Extras::default(),
        };
        let mut entries = Vec::with_capacity(request.messages.len());
        for (message, importance) in request.messages.iter().zip(importance(request)) {
            writer.importance = importance;
            entries.extend(match message.role() {
                Role::User => writer.user(message)?,
                Role::Assistant => writer.assistant(message),
                Role::Tool => writer.results(message)?,
            });
        }
        let note = |text: &'static str| Entry::User(vec![Part::Text(text.into())]);
        if !matches!(entries.first(), Some(Entry::User(_))) {
            entries.insert(0, note("[The conversation begins.]"));
        }
        if matches!(entries.last(), Some(Entry::Assistant(_))) && !target.resumes {
            entries.push(note("[Go on.]"));
        }
        Ok(Self {
            entries,
            carries: writer.carries,
        })
    }
}

impl<'a> Writer<'a> {
    fn user(&mut self, message: &'a Message) -> Result<Option<Entry<'a>>, Failure> {
        let mut parts = Vec::new();
        for block in message.content() {
            parts.push(match block {
                Block::Text(text) if !text.trim().is_empty() => Part::Text(text.into()),
                Block::Attachment(file) => self.file(file)?,
                _ => continue,
            });
        }
        Ok((!parts.is_empty()).then_some(Entry::User(parts)))
    }

    /// The file itself, or a note in its place if it is left out.
    fn file(&mut self, file: &'a Attachment) -> Result<Part<'a>, Failure> {
        let is_taken = !self.target.quirks.has(if file.is_image() {
            Quirk::NoImages
        } else {
            Quirk::NoPdfs
        });
        let allowed = self.target.allowed;
        let (is_allowed, is_carried) = match self.importance {
            Importance::Required | Importance::HandedOver if is_taken => {
                return Ok(Part::File(file));
            }
            Importance::Required => {
                return Err(Failure::new(
                    ModelErrorKind::Rejected,
                    format!("it takes no {}", file.media_type()),
                ));
            }
            Importance::HandedOver => return Ok(Part::Text(placeholder(file).into())),
            Importance::Latest => (allowed.latest_files, &mut self.carries.latest_files),
            Importance::Older => (allowed.older_files, &mut self.carries.older_files),
        };
        let is_sent = is_allowed && is_taken;
        *is_carried |= is_sent;
        Ok(if is_sent {
            Part::File(file)
        } else {
            Part::Text(placeholder(file).into())
        })
    }

    fn assistant(&mut self, message: &'a Message) -> Option<Entry<'a>> {
        self.open_ids.clear();
        let said = message.content().iter().filter_map(|block| match block {
            Block::Text(text) if !text.trim().is_empty() => Some(Said::Text(text.into())),
            Block::Call(call) => Some(self.call(call)),
            Block::Opaque { provider, data }
                if provider == self.target.origin && self.target.allowed.reasoning =>
            {
                Some(Said::Opaque(data))
            }
            _ => None,
        });
        let said: Vec<_> = said.collect();
        let is_paused = self.target.resumes && !said.is_empty();
        (is_paused || said.iter().any(|said| !matches!(said, Said::Opaque(_))))
            .then_some(Entry::Assistant(said))
    }

    /// A call that a model botched must not make servers refuse the thread for good.
    fn call(&mut self, call: &'a ToolCall) -> Said<'a> {
        let is_object = call.arguments.trim_start().starts_with('{')
            && parse_arguments(&call.arguments).is_ok();
        let (name, arguments) = (
            wire_name(&call.tool),
            if is_object { &call.arguments } else { "{}" },
        );
        if self.spells_out_calls {
            self.open_ids.push(name.to_string());
            return Said::Text(format!("[Called {name} with {arguments}]").into());
        }
        let is_legal = |id: &&String| match self.target.quirks.has(Quirk::ShortCallIds) {
            true => id.len() == 9 && id.bytes().all(|byte| byte.is_ascii_alphanumeric()),
            false => id.len() <= 40 && ToolSpec::is_legal_name(id),
        };
        let numbered = (self.taken_ids.len()..).map(|number| format!("c{number:08}"));
        let mut ids = Some(&call.provider_id)
            .filter(is_legal)
            .cloned()
            .into_iter()
            .chain(numbered);
        let id = ids
            .find(|id| self.taken_ids.insert(id.clone()))
            .unwrap_or_default();
        self.open_ids.push(id.clone());
        Said::Call {
            id,
            name,
            arguments,
        }
    }

    fn results(&mut self, message: &'a Message) -> Result<Option<Entry<'a>>, Failure> {
        let mut results = Vec::new();
        for (result, id) in message.results().zip(std::mem::take(&mut self.open_ids)) {
            let mut returned = Returned {
                id,
                text: result.text.as_str().into(),
                is_error: result.is_error,
                files: Vec::new(),
            };
            for file in &result.attachments {
                match self.file(file)? {
                    Part::File(file) => returned.files.push(file),
                    Part::Text(note) => returned.text.to_mut().extend(["\n", &note]),
                }
            }
            results.push(returned);
        }
        Ok(match results {
            _ if results.is_empty() => None,
            _ if !self.spells_out_calls => Some(Entry::Results(results)),
            _ => Some(Entry::User(
                results.into_iter().flat_map(Returned::spelt_out).collect(),
            )),
        })
    }
}

impl<'a> Returned<'a> {
    /// Its text, for a format that has no flag for a failure.
    pub(super) fn flagged_text(&mut self) -> Cow<'a, str> {
        let text = std::mem::take(&mut self.text);
        if self.is_error {
            format!("Error: {text}").into()
        } else {
            text
        }
    }

    fn spelt_out(mut self) -> impl Iterator<Item = Part<'a>> {
        let text = self.flagged_text();
        let heading = Part::Text(format!("[Result of {}]\n{text}", self.id).into());
        std::iter::once(heading).chain(self.files.into_iter().map(Part::File))
    }
}

/// A name that every provider takes. Gemini wants a letter or an underscore first.
pub(super) fn wire_name(name: &str) -> Cow<'_, str> {
    if ToolSpec::is_legal_name(name)
        && name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
    {
        return name.into();
    }
    ToolSpec::distinct_name(
        &format!(
            "_{}",
            name.replace(|c: char| !c.is_ascii_alphanumeric(), "_")
        ),
        name,
    )
    .into()
}

pub(super) fn renamed(request: &Request) -> HashMap<String, String> {
    let names = request
        .tools
        .iter()
        .map(|tool| (wire_name(&tool.name), &tool.name));
    names
        .filter(|(wire, own)| wire != *own)
        .map(|(wire, own)| (wire.into_owned(), own.clone()))
        .collect()
}
