//! The three wire formats. Nothing here knows of addresses, keys or retries.

mod anthropic;
mod chat;
mod draft;
mod failure;
#[cfg(any(test, fuzzing))]
#[cfg_attr(not(fuzzing), allow(unreachable_pub))]
pub mod fuzz;
mod history;
mod json;
mod parsed;
mod quirk;
mod read;
mod responses;
mod surrogates;
#[cfg(test)]
mod tests;

use std::collections::HashMap;

use draft::Draft;
pub(super) use failure::{Failure, provider_error};
use history::History;
use parsed::Parsed;
pub use quirk::Quirk;
pub(super) use quirk::Quirks;
pub(super) use read::{Bounds, error_body, read, read_all};
use serde::Serializer;
use serde_json::{Map, Value};

use super::{Effort, Progress, Reply, Request};
use crate::Block;

/// A way to talk to a model server.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Format {
    /// OpenAI's Chat Completions, which most servers speak.
    Chat,
    /// OpenAI's Responses, with nothing stored at the provider.
    Responses,
    /// Anthropic's Messages.
    Anthropic,
}

/// Whom a request is written for, and how.
#[derive(Clone, Copy)]
pub(super) struct Target<'a> {
    pub(super) format: Format,
    pub(super) model: &'a str,
    /// Names the provider and the model. Opaque data goes back only under the same name.
    pub(super) origin: &'a str,
    pub(super) quirks: Quirks,
    pub(super) settings: Settings,
    pub(super) stream: bool,
    pub(super) allowed: Extras,
    /// Whether the last message is a reply that the provider paused.
    pub(super) resumes: bool,
}

/// Those of an agent's settings that a model may be sent differently, or not at all.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Settings {
    pub(super) temperature: Option<f64>,
    pub(super) effort: Option<Effort>,
    /// Whether the effort is the agent's own choice.
    pub(super) is_effort_asked: bool,
}

/// What a request can do without, if a server refuses it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Extras {
    /// Earlier reasoning, sent back.
    pub(super) reasoning: bool,
    /// The request for reasoning that can be sent back.
    pub(super) encryption: bool,
    /// Attachments, by their [importance](super::attachments::Importance).
    pub(super) older_files: bool,
    pub(super) latest_files: bool,
    /// The answer's schema, for the server to enforce.
    pub(super) schema: bool,
}

pub(super) struct Encoded {
    pub(super) carries: Extras,
    /// The tools' own names by their names on the wire, where those differ.
    names: HashMap<String, String>,
    /// A hash of all that precedes the reply, if reasoning is bound to that.
    prefix: Option<String>,
}

/// A request's fields. It serializes with the conversation after what never changes and before what
/// may.
pub(super) struct Body<'a>(Draft<'a>);

pub(super) struct Decoded {
    pub(super) reply: Reply,
    /// The provider wants the reply sent back, to go on with it.
    pub(super) paused: bool,
}

/// Servers omit, null, repeat and retype fields, so a decoder asks for little. It never takes a
/// failure for an answer.
trait Decoder: Send {
    fn whole(&mut self, body: &Parsed<'_>) -> Result<(), Failure>;

    fn event(&mut self, event: &Parsed<'_>, progress: &Progress) -> Result<Sign, Failure>;

    /// `is_marked`: whether the transport marked the end, as opposed to just stopping.
    fn finish(&mut self, is_marked: bool) -> Result<Decoded, Failure>;
}

/// What an event says of its stream.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Sign {
    KeepAlive,
    Progress,
    /// Only the usage may follow.
    Finished,
    End,
}

impl Format {
    pub(super) fn path(self) -> &'static str {
        match self {
            Self::Chat => "chat/completions",
            Self::Responses => "responses",
            Self::Anthropic => "messages",
        }
    }

    pub(super) fn headers(self) -> &'static [(&'static str, &'static str)] {
        if self == Self::Anthropic {
            &[("anthropic-version", anthropic::VERSION)]
        } else {
            &[]
        }
    }

    fn decoder(self) -> Box<dyn Decoder> {
        match self {
            Self::Chat => Box::<chat::Assembler>::default(),
            Self::Responses => Box::<responses::Assembler>::default(),
            Self::Anthropic => Box::<anthropic::Assembler>::default(),
        }
    }
}

impl Extras {
    pub(super) const ALL: Self = Self {
        reasoning: true,
        encryption: true,
        older_files: true,
        latest_files: true,
        schema: true,
    };
}

impl<'a> Target<'a> {
    pub(super) fn encode(self, request: &'a Request) -> Result<(Body<'a>, Encoded), Failure> {
        let history = History::of(request, self)?;
        let may_enforce = self.allowed.schema
            && !self.quirks.has(Quirk::NoJsonSchema)
            && (request.tools.is_empty() || self.quirks.has(Quirk::SchemaWithTools));
        let schema = request
            .output
            .as_deref()
            .filter(|_| may_enforce)
            .and_then(crate::schema::strict);
        let carries = Extras {
            schema: schema.is_some(),
            ..history.carries
        };
        let mut encoded = Encoded {
            carries,
            names: history::renamed(request),
            prefix: None,
        };
        let mut body = Body(Draft::Object(Vec::with_capacity(8)));
        body.set("model", self.model);
        body.set("stream", self.stream.then_some(true));
        body.set("temperature", self.settings.temperature);
        let write = match self.format {
            Format::Chat => chat::encode,
            Format::Responses => responses::encode,
            Format::Anthropic => anthropic::encode,
        };
        write(self, request, history, schema, &mut body, &mut encoded);
        Ok((body, encoded))
    }
}

impl Encoded {
    /// Gives the reply's calls their tools' own names, and marks its opaque data with where it is
    /// valid.
    pub(super) fn claim(&self, origin: &str, reply: &mut Reply) {
        for block in &mut reply.content {
            match block {
                Block::Call(call) => self
                    .names
                    .get(&call.tool)
                    .into_iter()
                    .for_each(|own| call.tool.clone_from(own)),
                Block::Opaque { provider, data } => {
                    origin.clone_into(provider);
                    self.prefix
                        .iter()
                        .for_each(|prefix| data["prefix"] = prefix.as_str().into());
                }
                _ => {}
            }
        }
    }
}

impl<'a> Body<'a> {
    /// Null and an empty list mean unset, and are left out.
    fn set(&mut self, field: &'static str, value: impl Into<Draft<'a>>) {
        match value.into() {
            Draft::Null => {}
            Draft::List(items) if items.is_empty() => {}
            value => self.0.insert(field, value),
        }
    }

    /// In `patches`, objects merge, null takes a field out, and `tools` are added to those on
    /// offer.
    pub(super) fn into_json(mut self, patches: &[Map<String, Value>]) -> Vec<u8> {
        if let (Draft::Object(fields), []) = (&mut self.0, patches) {
            fields.sort_by_key(|(name, _)| rank(name));
            return self.0.to_bytes();
        }
        let Ok(Value::Object(mut fields)) = serde_json::to_value(&self.0) else {
            return Vec::new();
        };
        patches.iter().for_each(|patch| merge(&mut fields, patch));
        if fields.get("stream") != Some(&Value::Bool(true)) {
            fields.remove("stream_options");
        }
        let (mut ordered, mut bytes) = (Vec::from_iter(fields), Vec::new());
        ordered.sort_by_key(|(name, _)| rank(name));
        serde_json::Serializer::new(&mut bytes)
            .collect_map(ordered)
            .map_or_else(|_| Vec::new(), |()| bytes)
    }
}

fn rank(field: &str) -> usize {
    const FIRST: [&str; 6] = [
        "model",
        "instructions",
        "system",
        "tools",
        "messages",
        "input",
    ];
    FIRST
        .iter()
        .position(|first| *first == field)
        .unwrap_or(FIRST.len())
}

fn merge(fields: &mut Map<String, Value>, patch: &Map<String, Value>) {
    for (name, value) in patch {
        match (fields.get_mut(name), value) {
            (_, Value::Null) => drop(fields.remove(name)),
            (Some(Value::Object(fields)), Value::Object(patch)) => merge(fields, patch),
            (Some(Value::Array(tools)), Value::Array(more)) if name == "tools" => {
                tools.extend_from_slice(more)
            }
            (_, Value::Object(patch)) => {
                let mut new = Map::new();
                merge(&mut new, patch);
                fields.extend(
                    (!new.is_empty() || patch.is_empty()).then(|| (name.clone(), new.into())),
                );
            }
            _ => drop(fields.insert(name.clone(), value.clone())),
        }
    }
}
