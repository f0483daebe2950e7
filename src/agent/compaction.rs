//! The settings that keep an agent's requests within its model's window.

use std::sync::Arc;

use super::middleware::Middleware;
use crate::Model;

/// How an agent's requests are kept within its model's window. All of it is on by default, and none
/// of it changes the stored history.
///
/// 1. Of a large result the model is sent the head and the tail, and gets tools to read and search
///    the rest.
/// 2. Near the window, old results are cleared. They can be read and searched too.
/// 3. If that is not enough, the older messages are replaced with a summary.
/// 4. An agent with many tools is offered a search over them, in place of all their schemas.
///
/// The tools that read and search the history do not pass the `tool` hooks of middleware, since the
/// text that they give has passed those hooks before.
///
/// ```
/// use greenroom::{Agent, Compaction};
///
/// let frugal = Agent::new("frugal").compaction(Compaction::default().window(50_000));
/// let verbatim = Agent::new("verbatim").compaction(Compaction::off());
/// ```
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Compaction {
    pub(crate) window: Option<u64>,
    pub(crate) threshold: f64,
    pub(crate) shorten_results: bool,
    pub(crate) result_tokens: Option<u64>,
    pub(crate) clear_results: bool,
    pub(crate) summarize: bool,
    pub(crate) search_tools: bool,
    pub(crate) tool_tokens: Option<u64>,
}

impl Default for Compaction {
    fn default() -> Self {
        Self {
            shorten_results: true,
            clear_results: true,
            summarize: true,
            search_tools: true,
            ..Self::off()
        }
    }
}

impl Compaction {
    /// Sends every message and tool as it is. Single parts can be turned on again.
    pub fn off() -> Self {
        Self {
            window: None,
            threshold: 0.8,
            shorten_results: false,
            result_tokens: None,
            clear_results: false,
            summarize: false,
            search_tools: false,
            tool_tokens: None,
        }
    }

    /// Keeps to this many tokens even if the model takes more, or if its window is unknown.
    #[must_use]
    pub fn window(self, tokens: u64) -> Self {
        let window = Some(tokens);
        Self { window, ..self }
    }

    /// The share of the window that a request may fill, from 0.1 to 1. Default: 0.8.
    #[must_use]
    pub fn threshold(self, threshold: f64) -> Self {
        Self { threshold, ..self }
    }

    /// Whether a large result is sent as its head and tail.
    #[must_use]
    pub fn shorten_results(mut self, is_on: bool) -> Self {
        self.shorten_results = is_on;
        self
    }

    /// The size past which a result is large, at three bytes to a token. Head and tail then have
    /// about a quarter as much. Default: an eighth of the window, and at most 25,000.
    #[must_use]
    pub fn result_tokens(mut self, tokens: u64) -> Self {
        self.result_tokens = Some(tokens);
        self
    }

    /// Whether old results are cleared near the window.
    #[must_use]
    pub fn clear_results(mut self, is_on: bool) -> Self {
        self.clear_results = is_on;
        self
    }

    /// Whether older messages are summarized near the window. An agent with
    /// [`Summarize`](crate::policy::Summarize) does that in any case.
    #[must_use]
    pub fn summarize(mut self, is_on: bool) -> Self {
        self.summarize = is_on;
        self
    }

    /// Whether many tools are offered through a search.
    #[must_use]
    pub fn search_tools(mut self, is_on: bool) -> Self {
        self.search_tools = is_on;
        self
    }

    /// The size of all tools' schemas past which they are many. By default it takes more than 20
    /// tools with more than 10,000 tokens or a fifth of the window, or more than 100 tools.
    #[must_use]
    pub fn tool_tokens(mut self, tokens: u64) -> Self {
        self.tool_tokens = Some(tokens);
        self
    }

    pub(crate) fn check(&self) -> Result<(), String> {
        if !(0.1..=1.0).contains(&self.threshold) {
            return Err("has a threshold for compaction that is not from 0.1 to 1".into());
        }
        if self.window == Some(0) || self.result_tokens == Some(0) {
            return Err("has a window or a size of results of 0 tokens".into());
        }
        Ok(())
    }
}

/// Says when and how an agent's older messages are summarized. Without it they are summarized near
/// the window, by the agent's own model.
///
/// What the user asked in this turn and loaded skills stay as they are, and a call stays with its
/// results. It is added as middleware, and an agent's own wins over the runtime's.
///
/// ```
/// use greenroom::policy::Summarize;
///
/// let summarize = Summarize::new().after_tokens(50_000).keep(10);
/// let agent = greenroom::Agent::new("assistant").middleware(summarize);
/// ```
#[derive(Clone)]
pub struct Summarize {
    pub(crate) tokens: usize,
    pub(crate) messages: usize,
    pub(crate) keep: usize,
    pub(crate) instructions: Option<String>,
    pub(crate) model: Option<Arc<dyn Model>>,
}

impl Default for Summarize {
    fn default() -> Self {
        Self {
            tokens: usize::MAX,
            messages: usize::MAX,
            keep: 20,
            instructions: None,
            model: None,
        }
    }
}

impl Summarize {
    /// One that acts only near the window. Its calls are recorded under the name `summarizer`.
    pub fn new() -> Self {
        Self::default()
    }

    /// Also acts when the messages have more tokens than this, by an estimate.
    #[must_use]
    pub fn after_tokens(self, tokens: usize) -> Self {
        Self { tokens, ..self }
    }

    /// Also acts when there are more messages than this. The results of one step are one message.
    #[must_use]
    pub fn after_messages(self, messages: usize) -> Self {
        Self { messages, ..self }
    }

    /// How many of the latest messages stay as they are, as far as they fit in half of each limit.
    /// Default: 20.
    #[must_use]
    pub fn keep(self, keep: usize) -> Self {
        Self { keep, ..self }
    }

    /// The summarizer's instructions.
    #[must_use]
    pub fn instructions(self, instructions: impl Into<String>) -> Self {
        Self {
            instructions: Some(instructions.into()),
            ..self
        }
    }

    /// The model that summarizes. Default: the agent's.
    #[must_use]
    pub fn model(self, model: impl Model) -> Self {
        Self {
            model: Some(Arc::new(model)),
            ..self
        }
    }
}

impl Middleware for Summarize {
    fn summaries(&self) -> Option<&Summarize> {
        Some(self)
    }
}

impl std::fmt::Debug for Summarize {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Summarize")
            .field("tokens", &self.tokens)
            .field("messages", &self.messages)
            .field("keep", &self.keep)
            .finish_non_exhaustive()
    }
}
