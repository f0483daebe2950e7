//! What a conversation is made of.

use std::sync::{Arc, OnceLock};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::Citation;
use crate::attachment::{Attachment, exported};

/// One message of a conversation. Cloning it copies no text.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Message(Arc<Inner>);

#[derive(Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(inline)]
struct Inner {
    role: Role,
    #[serde(skip_serializing_if = "Option::is_none")]
    author: Option<Arc<str>>,
    content: Vec<Block>,
    #[serde(skip)]
    json: JsonCache,
}

/// The JSON that a request needs for each block, where it is worth keeping. A message is sent again
/// with every later step of its conversation.
#[derive(Default)]
struct JsonCache {
    strings: OnceLock<BlocksJson>,
    objects: OnceLock<BlocksJson>,
}

type BlocksJson = Box<[Option<Box<RawValue>>]>;

/// How a wire format writes a call's arguments. A message keeps its JSON for each.
#[derive(Clone, Copy)]
pub(crate) enum ArgumentsAs {
    String,
    Object,
}

impl PartialEq for JsonCache {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl std::fmt::Debug for JsonCache {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("..")
    }
}

/// Which side a [`Message`] comes from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Role {
    /// A person's prompt, a subagent's task or a note that comes with a handoff.
    User,
    /// An agent's reply.
    Assistant,
    /// The results of all calls in the message before it, in call order.
    Tool,
}

/// A part of a [`Message`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Block {
    /// Plain text.
    Text(String),
    /// A request to run a tool.
    Call(ToolCall),
    /// What came of a call.
    Result(ToolResult),
    /// An image or a PDF.
    Attachment(
        #[serde(
            serialize_with = "exported::one",
            deserialize_with = "exported::read_one"
        )]
        #[schemars(with = "exported::Exported<'static>")]
        Attachment,
    ),
    /// A source that the text before it cites.
    Citation(Citation),
    /// Data that only the provider that sent it understands, such as reasoning.
    Opaque {
        /// The provider and the model that sent it, and alone get it back.
        provider: String,
        /// The data, as received.
        data: Value,
    },
}

/// A model's request to run a tool.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ToolCall {
    /// The runtime's id for the call, unique in its thread. Empty until the runtime takes the
    /// reply.
    pub id: String,
    /// The id that the provider gave, which may be blank or repeated.
    #[serde(skip)]
    pub provider_id: String,
    /// The tool's name.
    pub tool: String,
    /// The arguments as the model wrote them, which may not be valid JSON.
    pub arguments: String,
}

impl ToolCall {
    /// A call as a [`Model`](crate::Model) reports it.
    pub fn new(
        provider_id: impl Into<String>,
        tool: impl Into<String>,
        arguments: impl Into<String>,
    ) -> Self {
        Self {
            id: String::new(),
            provider_id: provider_id.into(),
            tool: tool.into(),
            arguments: arguments.into(),
        }
    }
}

/// The one result of a [`ToolCall`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ToolResult {
    /// The id of the call.
    pub call: String,
    /// What the model is told.
    pub text: String,
    /// Whether the call failed or was refused.
    pub is_error: bool,
    /// What the model is shown besides.
    #[serde(
        default,
        serialize_with = "exported::all",
        deserialize_with = "exported::read_all",
        skip_serializing_if = "Vec::is_empty"
    )]
    #[schemars(with = "Vec<exported::Exported<'static>>")]
    pub attachments: Vec<Attachment>,
}

impl Message {
    /// The first line of an [earlier](crate::Ask::earlier) message that holds a client's
    /// instructions. A conversation that begins with such messages keeps them when others are left
    /// out to get past a provider's refusal, unless the thread cannot go on otherwise.
    pub const INSTRUCTIONS: &str = "[Instructions from the user's program:]";

    pub(crate) fn new(role: Role, author: Option<Arc<str>>, content: Vec<Block>) -> Self {
        Self(Arc::new(Inner {
            role,
            author,
            content,
            json: JsonCache::default(),
        }))
    }

    /// A message from the user.
    pub fn user(text: impl Into<String>) -> Self {
        Self::new(Role::User, None, vec![Block::Text(text.into())])
    }

    /// A reply that no agent of the team made, for [`Ask::earlier`](crate::Ask::earlier).
    pub fn assistant(text: impl Into<String>) -> Self {
        Self::new(Role::Assistant, None, vec![Block::Text(text.into())])
    }

    /// A message of the same side and author with other content.
    #[must_use]
    pub fn with_content(&self, content: Vec<Block>) -> Self {
        Self::new(self.role(), self.0.author.clone(), content)
    }

    /// Which side it comes from.
    pub fn role(&self) -> Role {
        self.0.role
    }

    /// The agent that wrote it, or the user id of a prompt that had one.
    pub fn author(&self) -> Option<&str> {
        self.0.author.as_deref()
    }

    /// Its parts, in order.
    pub fn content(&self) -> &[Block] {
        &self.0.content
    }

    /// Its text blocks, joined.
    pub fn text(&self) -> String {
        text_of(self.content())
    }

    /// The calls that it makes.
    pub fn calls(&self) -> impl Iterator<Item = &ToolCall> {
        self.content().iter().filter_map(|block| match block {
            Block::Call(call) => Some(call),
            _ => None,
        })
    }

    /// The results that it holds.
    pub fn results(&self) -> impl Iterator<Item = &ToolResult> {
        self.content().iter().filter_map(|block| match block {
            Block::Result(result) => Some(result),
            _ => None,
        })
    }

    /// The sources that it cites, in order.
    pub fn citations(&self) -> impl Iterator<Item = &Citation> {
        self.content().iter().filter_map(|block| match block {
            Block::Citation(citation) => Some(citation),
            _ => None,
        })
    }

    /// Its own attachments and those of its results.
    pub fn attachments(&self) -> impl Iterator<Item = &Attachment> {
        self.content().iter().flat_map(|block| match block {
            Block::Attachment(file) => std::slice::from_ref(file),
            Block::Result(result) => &result.attachments,
            _ => &[],
        })
    }

    pub(crate) fn asking(
        author: Option<Arc<str>>,
        text: String,
        attachments: Vec<Attachment>,
    ) -> Self {
        Self::new(
            Role::User,
            author,
            std::iter::once(Block::Text(text))
                .chain(attachments.into_iter().map(Block::Attachment))
                .collect(),
        )
    }

    /// Each block, with what `serialize` made of it when this was first called for `form`.
    pub(crate) fn blocks_with_json(
        &self,
        form: ArgumentsAs,
        serialize: fn(&Block, ArgumentsAs) -> Option<Box<RawValue>>,
    ) -> impl Iterator<Item = (&Block, Option<&RawValue>)> {
        let Inner { content, json, .. } = &*self.0;
        let slot = match form {
            ArgumentsAs::String => &json.strings,
            ArgumentsAs::Object => &json.objects,
        };
        let json = slot.get_or_init(|| content.iter().map(|it| serialize(it, form)).collect());
        content.iter().zip(json.iter().map(Option::as_deref))
    }

    /// Equal for clones of one message and for no others.
    pub(crate) fn identity(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    /// The message without calls, results and provider data, unless nothing is left of it.
    pub(crate) fn spoken(&self) -> Option<Self> {
        let is_spoken = |block: &&Block| match block {
            Block::Text(text) => !text.trim().is_empty(),
            Block::Attachment(_) => true,
            _ => false,
        };
        let content: Vec<_> = self.content().iter().filter(is_spoken).cloned().collect();
        (!content.is_empty()).then(|| self.with_content(content))
    }
}

pub(crate) fn text_of(blocks: &[Block]) -> String {
    let texts = blocks.iter().filter_map(|block| match block {
        Block::Text(text) => Some(text.as_str()),
        _ => None,
    });
    texts.collect()
}
