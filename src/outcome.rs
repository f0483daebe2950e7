//! How a run ended.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::Error;
use crate::state::Updates;

/// The end of a run. It displays as its text.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Outcome {
    /// The thread's id.
    #[serde(skip)]
    pub thread: String,
    /// The run's id.
    #[serde(skip)]
    pub run: String,
    /// How it ended.
    #[serde(flatten)]
    pub status: Status,
    /// The agent that owns the conversation now.
    pub agent: String,
    /// The answer, or what had been said when the run stopped.
    pub text: String,
    /// What the whole tree spent, failed and cancelled subagents included.
    pub usage: Usage,
    /// The same, by the name of the agent that spent it.
    pub usage_by_agent: BTreeMap<String, Usage>,
    /// Every approval that is pending.
    pub approvals: Vec<Approval>,
}

impl Outcome {
    /// The answer as a `T`, for a run that was [asked for one](crate::Ask::output), or whose agent
    /// [gives one](crate::Agent::output). A run that has not answered gives an error that says why.
    pub fn output<T: DeserializeOwned>(&self) -> Result<T, Error> {
        let message = match &self.status {
            Status::Answered => match serde_json::from_str(&self.text) {
                Ok(output) => return Ok(output),
                Err(error) => format!("its answer is no `{}`: {error}", std::any::type_name::<T>()),
            },
            Status::Waiting => "it has no answer yet, and waits for approval".to_owned(),
            Status::Stopped { reason } => reason.to_string(),
            Status::Cancelled => "it was cancelled".to_owned(),
            Status::Failed { error } => return Err(error.clone()),
        };
        Err(Error::Agent { agent: self.agent.clone(), message })
    }

    /// The outcome of a run that did nothing.
    pub(crate) fn blank(thread: &str, run: &str, status: Status) -> Self {
        let (agent, text, usage, usage_by_agent, approvals) = Default::default();
        Self { thread: thread.into(), run: run.into(), status, agent, text, usage, usage_by_agent, approvals }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// How a run, or one agent's part in it, ended.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(tag = "status", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Status {
    /// With an answer.
    Answered,
    /// It goes on when the pending approvals are decided.
    Waiting,
    /// A limit or a middleware ended it.
    Stopped {
        /// Which one.
        reason: StopReason,
    },
    /// It was cancelled, or a new message took its place.
    Cancelled,
    /// Only events have this status: awaiting a failed run gives the error itself.
    Failed {
        /// What failed.
        #[serde(serialize_with = "as_text")]
        error: Error,
    },
}

fn as_text<S: serde::Serializer>(error: &Error, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(error)
}

/// What stopped a run.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, thiserror::Error)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[non_exhaustive]
pub enum StopReason {
    /// The conversation changed hands too often in one turn.
    #[error("the limit of {limit} handoffs in one turn was reached: {}", path.join(" → "))]
    Handoffs {
        /// The limit.
        limit: u32,
        /// The owners, in order.
        path: Vec<String>,
    },
    /// One agent made as many model calls as it may in one turn.
    #[error("`{agent}` reached its limit of {limit} model calls in one turn")]
    AgentModelCalls {
        /// The agent.
        agent: String,
        /// The limit.
        limit: u32,
    },
    /// The whole tree made as many model calls as the run may.
    #[error("the run's budget of {limit} model calls was spent when `{agent}` needed another")]
    ModelCalls {
        /// The agent that was refused a call.
        agent: String,
        /// The limit.
        limit: u64,
    },
    /// The whole tree used as many tokens as the run may.
    #[error("the run's budget of {limit} tokens was spent when `{agent}` needed more")]
    Tokens {
        /// The agent that was refused a call.
        agent: String,
        /// The limit.
        limit: u64,
    },
    /// The run worked for as long as it may.
    #[error("the run's time limit of {} s was reached", *milliseconds as f64 / 1000.0)]
    Time {
        /// The limit.
        milliseconds: u64,
    },
    /// The answer was cut off at the model's output cap.
    #[error("the answer of `{agent}` was cut off at the limit on output tokens")]
    OutputTokens {
        /// The agent.
        agent: String,
    },
    /// A middleware ended the run.
    #[error("the guardrail `{name}` ended the run")]
    Guardrail {
        /// The name that the middleware gave.
        name: String,
    },
}

/// What model calls cost. Tokens that a provider does not report are not counted.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Usage {
    /// Calls that gave a reply.
    pub model_calls: u64,
    /// Tokens read.
    pub input_tokens: u64,
    /// Tokens written.
    pub output_tokens: u64,
}

impl Usage {
    /// Tokens read and written.
    pub fn tokens(&self) -> u64 {
        self.input_tokens.saturating_add(self.output_tokens)
    }

    pub(crate) fn add(&mut self, other: Self) {
        self.model_calls = self.model_calls.saturating_add(other.model_calls);
        self.input_tokens = self.input_tokens.saturating_add(other.input_tokens);
        self.output_tokens = self.output_tokens.saturating_add(other.output_tokens);
    }
}

/// A call that waits for a person.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Approval {
    /// The id to decide it by, which is the call's id and never changes.
    pub id: String,
    /// The agent that made the call.
    pub agent: String,
    /// The agents from the thread's owner down to that one.
    pub path: Vec<String>,
    /// The tool.
    pub tool: String,
    /// Its arguments, with real values in place of [placeholders](crate::middleware::Screen) if the key is at hand.
    pub arguments: Value,
    /// Whether only an operator may decide.
    pub reserved: bool,
    #[serde(skip)]
    pub(crate) vault: Updates,
}
