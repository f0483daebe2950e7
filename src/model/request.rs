//! What a model is asked and what it answers, in no provider's format.

use std::sync::Arc;

use serde::Serialize;
use serde_json::Value;

use crate::message::text_of;
use crate::{Block, Message, ToolCall, Usage};

/// One call of a model.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Request {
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
    /// The JSON schema that an answer must match. The instructions say so too, for models that cannot enforce it.
    pub output: Option<Arc<Value>>,
}

impl Request {
    /// A request of one message, as a middleware [makes for itself](crate::Context::consult) under the name `agent`.
    pub fn new(agent: &str, instructions: &str, prompt: impl Into<String>) -> Self {
        let messages = vec![Message::user(prompt)];
        Self { agent: agent.into(), instructions: instructions.into(), messages, ..Self::default() }
    }
}

/// A tool as a model sees it.
#[derive(Debug, Clone, PartialEq, Serialize)]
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
    /// The names that every provider takes. Call ids have the same alphabet.
    pub(crate) fn is_legal_name(name: &str) -> bool {
        (1..=64).contains(&name.len()) && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
    }

    /// An ASCII `name`, cut to fit and told from its namesakes by a hash of `origin`.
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
    /// Tokens read, if the provider said.
    pub input_tokens: Option<u64>,
    /// Tokens written, if the provider said.
    pub output_tokens: Option<u64>,
    /// Whether the cap on output tokens cut it off.
    pub truncated: bool,
}

impl Reply {
    /// A reply that is only text.
    pub fn text(text: impl Into<String>) -> Self {
        Self { content: vec![Block::Text(text.into())], ..Self::default() }
    }

    /// A reply that calls one tool.
    pub fn call(tool: impl Into<String>, arguments: Value) -> Self {
        Self::default().and_call(tool, arguments)
    }

    /// Adds a call, to run beside the others.
    #[must_use]
    pub fn and_call(mut self, tool: impl Into<String>, arguments: Value) -> Self {
        self.content.push(Block::Call(ToolCall::new("", tool, arguments.to_string())));
        self
    }

    /// Says how many tokens were read and written.
    #[must_use]
    pub fn tokens(self, input: u64, output: u64) -> Self {
        Self { input_tokens: Some(input), output_tokens: Some(output), ..self }
    }

    pub(crate) fn usage(&self) -> Usage {
        let (input_tokens, output_tokens) = (self.input_tokens.unwrap_or(0), self.output_tokens.unwrap_or(0));
        Usage { model_calls: 1, input_tokens, output_tokens }
    }

    /// The text of a reply that makes no call, and so ends its turn.
    pub fn answer(&self) -> Option<String> {
        self.content.iter().all(|block| !matches!(block, Block::Call(_))).then(|| text_of(&self.content))
    }
}
