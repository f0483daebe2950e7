//! How a run ended.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::util::is_zero;
use crate::{Approval, Citation, Error, Wait};

/// The end of a run. It displays as its text.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Outcome {
    /// The thread's id.
    pub thread: String,
    /// The run's id.
    pub run: String,
    /// How it ended.
    #[serde(flatten)]
    pub status: Status,
    /// The agent that owns the conversation now.
    pub agent: String,
    /// The answer, or what had been said when the run stopped.
    pub text: String,
    /// The sources that the answer cites.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub citations: Vec<Citation>,
    /// What the whole tree spent, failed and cancelled subagents included.
    pub usage: Usage,
    /// The same, by the name of the agent that spent it.
    pub usage_by_agent: BTreeMap<String, Usage>,
    /// Every approval that is pending.
    pub approvals: Vec<Approval>,
    /// Every wait that is pending, approvals included, oldest first.
    #[serde(default)]
    pub waits: Vec<Wait>,
    /// The subagents and background tasks that failed, at any depth, in the order in which they
    /// did. An answer was given without their results. One that was asked again, and then did not
    /// fail, is not here.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub failed_subagents: Vec<FailedSubagent>,
    /// The trace that the run began in, if it was [traced](crate::telemetry).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trace_id: Option<String>,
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
            Status::Waiting => "it has no answer yet, and waits".to_owned(),
            Status::Stopped { reason } => reason.to_string(),
            Status::Cancelled => "it was cancelled".to_owned(),
            Status::Failed { error } => return Err(error.clone()),
        };
        Err(Error::Agent {
            agent: self.agent.clone(),
            message,
        })
    }

    pub(crate) fn with_waits(self, waits: Vec<Wait>) -> Self {
        Self {
            approvals: waits.iter().filter_map(Wait::approval).collect(),
            waits,
            ..self
        }
    }

    /// The outcome of a run that did nothing.
    pub(crate) fn blank(thread: &str, run: &str, status: Status) -> Self {
        Self {
            thread: thread.into(),
            run: run.into(),
            status,
            agent: String::new(),
            text: String::new(),
            citations: Vec::new(),
            usage: Usage::default(),
            usage_by_agent: BTreeMap::new(),
            approvals: Vec::new(),
            waits: Vec::new(),
            failed_subagents: Vec::new(),
            trace_id: None,
        }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// A subagent or background task that gave no result, because its model or its code failed, it
/// kept crashing or it timed out.
///
/// # When a subagent is asked again
///
/// A subagent whose model was unavailable, timed out or was rate limited is asked once more when
/// its caller's model next replies. It goes on from its own journal, and its new result replaces
/// the error. The caller's reply is paid for but discarded, and its model is called again after
/// the subagent. The caller's reply is used instead:
///
/// - if the caller has [`fail_fast`](crate::Agent::fail_fast);
/// - if the reply is a [last answer](crate::Limits::last_answer);
/// - if the budget lacks room for one more call by each such subagent and by each agent above it,
///   where every call is taken to be as large as that reply.
///
/// [`Thread::resume`](crate::Thread::resume) of a failed run also asks such subagents again, and
/// those that failed for a bad key or a spent quota.
///
/// Only the subagents of an agent's latest step are asked again, and none after a handoff. While a
/// workflow runs, its code decides what an error means. A background task is never asked again,
/// since its end is a message to its owner.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct FailedSubagent {
    /// Its name.
    pub agent: String,
    /// The agents from the thread's owner down to it.
    pub path: Vec<String>,
    /// Its [invocation](crate::Source::invocation), by which its history can be read.
    pub invocation: String,
    /// What failed. In JSON, `error` is its text and `error_info` has its class.
    #[serde(flatten, with = "crate::error_json")]
    #[schemars(with = "crate::error_json::ErrorJson")]
    pub error: Error,
}

/// How a run, or one agent's part in it, ended.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "status", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Status {
    /// With an answer.
    Answered,
    /// It goes on when its [waits](Outcome::waits) end.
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
        /// What failed. In JSON, `error` is its text and `error_info` has its class.
        #[serde(flatten, with = "crate::error_json")]
        #[schemars(with = "crate::error_json::ErrorJson")]
        error: Error,
    },
}

/// What stopped a run.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema, thiserror::Error)]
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
    #[error(
        "the run's budget of {limit} model calls was spent when `{agent}` needed another; to \
         raise it, set `model_calls` under [limits] in the team file, or `Limits::model_calls`, \
         and in the run's own budget if it has one"
    )]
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
    /// The whole tree cost as much as the run may.
    #[error("the run's budget for cost, {limit}, was spent when `{agent}` needed more")]
    Cost {
        /// The agent that was refused a call.
        agent: String,
        /// The limit.
        limit: f64,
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
    /// An agent went on making one call whose result did not change, although it was told so.
    #[error(
        "`{agent}` kept making the same call of `{tool}`; if that tool waits or polls, mark it \
         `repeatable`"
    )]
    RepeatedCall {
        /// The agent.
        agent: String,
        /// The tool.
        tool: String,
    },
    /// A middleware ended the run.
    #[error("the guardrail `{name}` ended the run")]
    Guardrail {
        /// The name that the middleware gave.
        name: String,
    },
}

/// What model calls cost. In JSON, all but the calls and the input and output tokens are left out
/// while they are zero.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Usage {
    /// Calls that gave a reply.
    pub model_calls: u64,
    /// Those of them whose tokens the provider did not report, and which the counts below lack.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub unmetered_calls: u64,
    /// Tokens read.
    pub input_tokens: u64,
    /// Tokens written.
    pub output_tokens: u64,
    /// How many of the input tokens came from a provider's cache.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub cached_tokens: u64,
    /// How many of the input tokens went into a provider's cache.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub cache_write_tokens: u64,
    /// How many of the output tokens were reasoning.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub reasoning_tokens: u64,
    /// What the calls cost, if that is known of each.
    // A whole number, so that a sum is the same in any order.
    #[serde(
        rename = "cost",
        default,
        serialize_with = "as_cost",
        deserialize_with = "from_cost",
        skip_serializing_if = "Option::is_none"
    )]
    #[schemars(with = "Option<f64>")]
    pub(crate) billionths: Option<u64>,
    /// In place of the cost, if that is known of only some calls: what those cost.
    #[serde(
        rename = "cost_at_least",
        default,
        serialize_with = "as_cost",
        deserialize_with = "from_cost",
        skip_serializing_if = "Option::is_none"
    )]
    #[schemars(with = "Option<f64>")]
    pub(crate) known_billionths: Option<u64>,
}

fn as_cost<S: Serializer>(billionths: &Option<u64>, serializer: S) -> Result<S::Ok, S::Error> {
    Usage {
        billionths: *billionths,
        ..Usage::default()
    }
    .cost()
    .serialize(serializer)
}

fn from_cost<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<u64>, D::Error> {
    let cost = Option::<f64>::deserialize(deserializer)?;
    Ok(cost.map(|cost| (cost * 1e9).round() as u64))
}

impl Usage {
    /// Tokens read and written.
    pub fn tokens(&self) -> u64 {
        self.input_tokens.saturating_add(self.output_tokens)
    }

    /// What the calls cost, if there were any and the cost of each is known.
    pub fn cost(&self) -> Option<f64> {
        self.billionths.map(|billionths| billionths as f64 / 1e9)
    }

    /// What those calls cost whose cost is known.
    pub fn cost_at_least(&self) -> f64 {
        self.billionths.or(self.known_billionths).unwrap_or(0) as f64 / 1e9
    }

    fn has_unpriced_calls(&self) -> bool {
        self.model_calls > 0 && self.billionths.is_none()
    }

    /// Adds `other` to it.
    pub fn add(&mut self, other: Self) {
        let is_whole = !self.has_unpriced_calls() && !other.has_unpriced_calls();
        let known = [*self, other]
            .into_iter()
            .filter_map(|usage| usage.billionths.or(usage.known_billionths))
            .reduce(u64::saturating_add);
        self.billionths = known.filter(|_| is_whole);
        self.known_billionths = known.filter(|_| !is_whole);
        for (total, more) in [
            (&mut self.model_calls, other.model_calls),
            (&mut self.unmetered_calls, other.unmetered_calls),
            (&mut self.input_tokens, other.input_tokens),
            (&mut self.output_tokens, other.output_tokens),
            (&mut self.cached_tokens, other.cached_tokens),
            (&mut self.cache_write_tokens, other.cache_write_tokens),
            (&mut self.reasoning_tokens, other.reasoning_tokens),
        ] {
            *total = total.saturating_add(more);
        }
    }
}
