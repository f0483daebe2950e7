//! What a model is asked and what it answers, in no provider's format.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::message::text_of;
use crate::{Attachment, Block, Message, ToolCall, Usage, tokens};

/// One call of a model.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Request {
    /// The run that it belongs to. Runs take turns at a provider's limits.
    pub run: Arc<str>,
    /// The agent that makes it.
    pub agent: Arc<str>,
    /// The agent's instructions, filled in.
    pub instructions: Arc<str>,
    /// What the agent sees of its conversation. Every call in it is followed by its result.
    pub messages: Vec<Message>,
    /// The tools on offer.
    pub tools: Arc<[ToolSpec]>,
    /// The sampling temperature, if the agent sets one.
    pub temperature: Option<f64>,
    /// The cap on tokens in the reply, if the agent sets one.
    pub max_output_tokens: Option<u32>,
    /// Whether the model must call a tool, or may not.
    pub tool_choice: ToolChoice,
    /// How hard the model is to reason, if the agent says.
    pub effort: Option<Effort>,
    /// The JSON schema that an answer must match. The instructions say so too, for models that
    /// cannot enforce it.
    pub output: Option<Arc<Value>>,
    /// The message that opened this turn.
    pub(crate) prompt: Option<Message>,
}

impl Request {
    /// A request of one message, as a middleware [makes for itself](crate::Context::consult) under
    /// the name `agent`.
    pub fn new(agent: &str, instructions: &str, prompt: impl Into<String>) -> Self {
        let messages = vec![Message::user(prompt)];
        Self {
            agent: agent.into(),
            instructions: instructions.into(),
            messages,
            ..Self::default()
        }
    }

    /// The files that the user has attached in this turn.
    pub(crate) fn turn_attachments(&self) -> impl Iterator<Item = &Attachment> {
        self.prompt.iter().flat_map(Message::attachments)
    }

    /// The tool choice, if it needs to be sent. Providers refuse one that names no tool on offer.
    pub(super) fn explicit_choice(&self) -> Option<&ToolChoice> {
        let is_needed = match &self.tool_choice {
            ToolChoice::Auto => false,
            ToolChoice::Tool(name) => self.tools.iter().any(|tool| tool.name == *name),
            ToolChoice::None | ToolChoice::Required => !self.tools.is_empty(),
        };
        is_needed.then_some(&self.tool_choice)
    }

    /// Whether the model must call a tool.
    pub(super) fn forces_call(&self) -> bool {
        matches!(
            self.explicit_choice(),
            Some(ToolChoice::Required | ToolChoice::Tool(_))
        )
    }

    /// An estimate of the input tokens, plus the cap on output tokens if there is one.
    pub(super) fn estimate_tokens(&self) -> u64 {
        let tools: u64 = self.tools.iter().map(ToolSpec::estimate_tokens).sum();
        let messages: u64 = self.messages.iter().map(tokens::in_message).sum();
        let output = u64::from(self.max_output_tokens.unwrap_or(0));
        tokens::in_text(&self.instructions) + tools + messages + output
    }
}

/// Whether a model calls a tool.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ToolChoice {
    /// As it sees fit.
    #[default]
    Auto,
    /// It calls none.
    None,
    /// It calls at least one.
    Required,
    /// It calls this one.
    Tool(String),
}

/// How hard a model reasons before it replies. No model takes every level.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs)]
#[non_exhaustive]
pub enum Effort {
    None,
    Minimal,
    Low,
    Medium,
    High,
    XHigh,
    Max,
}

impl Effort {
    pub(super) const ALL: [Self; 7] = [
        Self::None,
        Self::Minimal,
        Self::Low,
        Self::Medium,
        Self::High,
        Self::XHigh,
        Self::Max,
    ];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Minimal => "minimal",
            Self::Low => "low",
            Self::Medium => "medium",
            Self::High => "high",
            Self::XHigh => "xhigh",
            Self::Max => "max",
        }
    }
}

/// A tool as a model sees it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ToolSpec {
    /// Up to 64 letters, digits, underscores and hyphens.
    pub name: String,
    /// What it is for.
    pub description: String,
    /// The JSON schema of its arguments, which are an object.
    pub parameters: Arc<Value>,
}

impl ToolSpec {
    /// A tool with this JSON schema for its arguments.
    pub fn new(name: impl Into<String>, description: impl Into<String>, parameters: Value) -> Self {
        Self {
            name: name.into(),
            description: description.into(),
            parameters: Arc::new(parameters),
        }
    }

    pub(crate) fn estimate_tokens(&self) -> u64 {
        const FRAME_TOKENS: u64 = 15;
        let texts = tokens::in_text(&self.name) + tokens::in_text(&self.description);
        FRAME_TOKENS + texts + tokens::in_json(&self.parameters)
    }

    /// Whether every provider accepts `name`. Call ids have the same alphabet.
    pub(crate) fn is_legal_name(name: &str) -> bool {
        (1..=64).contains(&name.len())
            && name
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
    }

    /// An ASCII `name`, cut to fit and made unique by a hash of `origin`.
    pub(crate) fn distinct_name(name: &str, origin: &str) -> String {
        format!("{name:.55}_{:.8}", crate::util::digest(origin.as_bytes()))
    }
}

/// A model's complete reply.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Reply {
    /// Its text, calls and provider data, in order.
    pub content: Vec<Block>,
    /// Tokens read, cached ones included, if the provider said.
    pub input_tokens: Option<u64>,
    /// Tokens written, reasoning included, if the provider said.
    pub output_tokens: Option<u64>,
    /// How many of the input tokens came from the provider's cache.
    pub cached_tokens: Option<u64>,
    /// How many of the input tokens went into the provider's cache.
    pub cache_write_tokens: Option<u64>,
    /// How many of the output tokens were reasoning.
    pub reasoning_tokens: Option<u64>,
    /// What it cost, if that is known.
    pub cost: Option<f64>,
    /// Whether the cap on output tokens cut it off.
    pub truncated: bool,
    /// The input tokens of the first request, if the reply took several.
    pub(super) first_input_tokens: Option<u64>,
}

impl Reply {
    /// A reply that is only text.
    pub fn text(text: impl Into<String>) -> Self {
        Self {
            content: vec![Block::Text(text.into())],
            ..Self::default()
        }
    }

    /// A reply that calls one tool.
    pub fn call(tool: impl Into<String>, arguments: Value) -> Self {
        Self::default().and_call(tool, arguments)
    }

    /// A reply that makes all these calls at once.
    pub fn calls(calls: impl IntoIterator<Item = (impl Into<String>, Value)>) -> Self {
        calls
            .into_iter()
            .fold(Self::default(), |reply, (tool, arguments)| {
                reply.and_call(tool, arguments)
            })
    }

    /// Adds a call, to run beside the others.
    #[must_use]
    pub fn and_call(mut self, tool: impl Into<String>, arguments: Value) -> Self {
        self.content
            .push(Block::Call(ToolCall::new("", tool, arguments.to_string())));
        self
    }

    /// Says how many tokens were read and written.
    #[must_use]
    pub fn tokens(self, input: u64, output: u64) -> Self {
        Self {
            input_tokens: Some(input),
            output_tokens: Some(output),
            ..self
        }
    }

    pub(crate) fn usage(&self) -> Usage {
        Usage {
            model_calls: 1,
            unmetered_calls: u64::from(self.input_tokens.is_none() || self.output_tokens.is_none()),
            input_tokens: self.input_tokens.unwrap_or(0),
            output_tokens: self.output_tokens.unwrap_or(0),
            cached_tokens: self.cached_tokens.unwrap_or(0),
            cache_write_tokens: self.cache_write_tokens.unwrap_or(0),
            reasoning_tokens: self.reasoning_tokens.unwrap_or(0),
            billionths: self.cost.map(|cost| (cost * 1e9).round() as u64),
            known_billionths: None,
        }
    }

    /// The size of the request that it answers, if the provider said.
    pub(crate) fn request_tokens(&self) -> Option<u64> {
        self.first_input_tokens.or(self.input_tokens)
    }

    /// Adds the rest of a reply that came in two parts.
    pub(super) fn extend(&mut self, rest: Self) {
        self.first_input_tokens = self.request_tokens();
        for (total, more) in [
            (&mut self.input_tokens, rest.input_tokens),
            (&mut self.output_tokens, rest.output_tokens),
            (&mut self.cached_tokens, rest.cached_tokens),
            (&mut self.cache_write_tokens, rest.cache_write_tokens),
            (&mut self.reasoning_tokens, rest.reasoning_tokens),
        ] {
            if let Some(more) = more {
                *total = Some(total.unwrap_or(0).saturating_add(more));
            }
        }
        self.cost = self.cost.zip(rest.cost).map(|(first, rest)| first + rest);
        self.content.extend(rest.content);
        self.truncated = rest.truncated;
    }

    /// The text of a reply that makes no call, and so ends its turn.
    pub fn answer(&self) -> Option<String> {
        (!self.has_calls()).then(|| text_of(&self.content))
    }

    pub(super) fn has_calls(&self) -> bool {
        self.content
            .iter()
            .any(|block| matches!(block, Block::Call(_)))
    }
}
