//! What must hold of a run. `score` finds out whether it does.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::{FutureExt, TryFutureExt};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use super::calls::Call;
use super::lists::{Item, List};
use super::transcript::Transcript;
use crate::{Status, ToolError};

/// The scorers of a case, a turn or an [agent](Self::agent), all of which must pass.
///
/// ```
/// use greenroom::eval::{Call, Expect};
/// use greenroom::json;
///
/// let expect = Expect::new()
///     .pattern("(?i)sorry")
///     .calls([Call::to("refund").arguments(json!({"order": 1042}))])
///     .agent("auditor", Expect::new().never_calls(["refund"]))
///     .function("short", async |run| Ok(run.text().len() < 200));
/// ```
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[must_use]
pub struct Expect {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) status: Option<Ending>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) equals: Option<String>,
    #[serde(skip_serializing_if = "List::is_empty")]
    pub(super) contains: List<String>,
    #[serde(skip_serializing_if = "List::is_empty")]
    pub(super) excludes: List<String>,
    #[serde(skip_serializing_if = "List::is_empty")]
    pub(super) pattern: List<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) output: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) schema: Option<Value>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) state: BTreeMap<String, Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) owner: Option<String>,
    #[serde(skip_serializing_if = "List::is_empty")]
    #[serde(deserialize_with = "some_calls")]
    pub(super) calls: List<Call>,
    #[serde(skip_serializing_if = "List::is_empty")]
    #[serde(deserialize_with = "some_calls")]
    pub(super) calls_in_order: List<Call>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) calls_exactly: Option<List<Call>>,
    #[serde(skip_serializing_if = "List::is_empty")]
    pub(super) never_calls: List<Call>,
    #[serde(skip_serializing_if = "List::is_empty")]
    pub(super) approvals: List<Call>,
    #[serde(skip_serializing_if = "List::is_empty")]
    pub(super) parallel: List<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) max_model_calls: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) max_tool_calls: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) max_tokens: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) max_cost: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) max_seconds: Option<f64>,
    #[serde(skip_serializing_if = "List::is_empty")]
    pub(super) judge: List<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) agents: BTreeMap<String, Expect>,
    #[serde(skip)]
    pub(super) functions: Vec<Function>,
}

/// How a run can be [expected](Expect::status) to end.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Ending {
    /// With an answer.
    Answered,
    /// At a wait that the case has no answer for.
    Waiting,
    /// At a limit or a guardrail.
    Stopped,
}

/// What a [function](Expect::function) makes of a run. A `bool` converts into one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Score {
    /// It is right.
    Pass,
    /// It is wrong, for this reason.
    Fail(String),
}

#[derive(Clone)]
pub(super) struct Function {
    pub(super) name: String,
    pub(super) score: Arc<dyn Fn(Arc<Transcript>) -> Scoring + Send + Sync>,
}

type Scoring = BoxFuture<'static, Result<Score, ToolError>>;

impl Expect {
    /// One that expects nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// How the run ends. Without this, a case must end with an answer or at a guardrail.
    pub fn status(mut self, status: Ending) -> Self {
        self.status = Some(status);
        self
    }

    /// The answer is this text, but for white space at its ends.
    pub fn equals(mut self, text: impl Into<String>) -> Self {
        self.equals = Some(text.into());
        self
    }

    /// The answer contains this text, in the same case.
    pub fn contains(mut self, text: impl Into<String>) -> Self {
        self.contains.push(text.into());
        self
    }

    /// The answer does not contain this text.
    pub fn excludes(mut self, text: impl Into<String>) -> Self {
        self.excludes.push(text.into());
        self
    }

    /// This regular expression matches somewhere in the answer.
    pub fn pattern(mut self, pattern: impl Into<String>) -> Self {
        self.pattern.push(pattern.into());
        self
    }

    /// The answer is JSON with this value. Its objects may have further keys.
    pub fn output(mut self, output: Value) -> Self {
        self.output = Some(output);
        self
    }

    /// The answer is JSON that matches this schema.
    pub fn schema(mut self, schema: Value) -> Self {
        self.schema = Some(schema);
        self
    }

    /// The thread's state has this value under `key`. Its objects may have further keys.
    pub fn state(mut self, key: impl Into<String>, value: impl Into<Value>) -> Self {
        self.state.insert(key.into(), value.into());
        self
    }

    /// This agent owns the thread at the end.
    pub fn owner(mut self, agent: impl Into<String>) -> Self {
        self.owner = Some(agent.into());
        self
    }

    /// These calls are made and not [refused](super::MadeCall::refusal), in any order and among
    /// others.
    pub fn calls(mut self, calls: impl IntoIterator<Item = impl Into<Call>>) -> Self {
        self.calls.extend(calls.into_iter().map(Into::into));
        self
    }

    /// These calls are made in this order, among others.
    pub fn calls_in_order(mut self, calls: impl IntoIterator<Item = impl Into<Call>>) -> Self {
        let calls = calls.into_iter().map(Into::into);
        self.calls_in_order.extend(calls);
        self
    }

    /// These calls are made in this order, and no others.
    pub fn calls_exactly(mut self, calls: impl IntoIterator<Item = impl Into<Call>>) -> Self {
        self.calls_exactly = Some(calls.into_iter().collect());
        self
    }

    /// None of these calls is made, or even tried.
    pub fn never_calls(mut self, calls: impl IntoIterator<Item = impl Into<Call>>) -> Self {
        self.never_calls.extend(calls.into_iter().map(Into::into));
        self
    }

    /// These calls wait for a person's decision, in any order and among others.
    pub fn approvals(mut self, calls: impl IntoIterator<Item = impl Into<Call>>) -> Self {
        self.approvals.extend(calls.into_iter().map(Into::into));
        self
    }

    /// At some moment all these subagents are at work. One that is named twice is so twice.
    pub fn parallel(mut self, agents: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.parallel = agents.into_iter().collect();
        self
    }

    /// At most this many model calls are made.
    pub fn max_model_calls(mut self, calls: u64) -> Self {
        self.max_model_calls = Some(calls);
        self
    }

    /// At most this many calls of tools, subagents and handoffs are made.
    pub fn max_tool_calls(mut self, calls: u64) -> Self {
        self.max_tool_calls = Some(calls);
        self
    }

    /// At most this many tokens are read and written.
    pub fn max_tokens(mut self, tokens: u64) -> Self {
        self.max_tokens = Some(tokens);
        self
    }

    /// The model calls cost at most this much.
    pub fn max_cost(mut self, cost: f64) -> Self {
        self.max_cost = Some(cost);
        self
    }

    /// The work takes at most this long. Waits do not count.
    pub fn max_time(mut self, time: Duration) -> Self {
        self.max_seconds = Some(time.as_secs_f64());
        self
    }

    /// The [judge](super::Eval::judge) reads the conversation, and finds that this is true of it.
    pub fn judge(mut self, rubric: impl Into<String>) -> Self {
        self.judge.push(rubric.into());
        self
    }

    /// `score` passes it. Its error or panic is a failure of the scorer, and not of the team.
    pub fn function<F, S>(
        mut self,
        name: impl Into<String>,
        score: impl Fn(Arc<Transcript>) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<S, ToolError>> + Send + 'static,
        S: Into<Score> + 'static,
    {
        self.functions.push(Function {
            name: name.into(),
            score: Arc::new(move |run| score(run).map_ok(Into::into).boxed()),
        });
        self
    }

    /// This agent works, and `expect` holds of [its part](Transcript::agent) of the run.
    pub fn agent(mut self, name: impl Into<String>, expect: Self) -> Self {
        self.agents.insert(name.into(), expect);
        self
    }

    /// Whether every run would pass it.
    pub(super) fn is_empty(&self) -> bool {
        let keys = serde_json::to_value(self).unwrap_or_default();
        self.functions.is_empty() && keys.as_object().is_some_and(|keys| keys.is_empty())
    }

    pub(super) fn has_time_budget(&self) -> bool {
        self.max_seconds.is_some() || self.agents.values().any(Self::has_time_budget)
    }
}

/// An empty list would pass every run, and its writer most likely meant a run without calls.
fn some_calls<'de, D: Deserializer<'de>>(deserializer: D) -> Result<List<Call>, D::Error> {
    let calls = List::deserialize(deserializer)?;
    if calls.is_empty() {
        return Err(D::Error::custom(
            "an empty list expects nothing; for no calls at all, write `calls_exactly = []`",
        ));
    }
    Ok(calls)
}

impl Item for Expect {
    const EXPECTED: &str = "a table such as { contains = \"refund\" }";
}

impl Ending {
    pub(super) fn is(self, status: &Status) -> bool {
        match self {
            Self::Answered => matches!(status, Status::Answered),
            Self::Waiting => matches!(status, Status::Waiting),
            Self::Stopped => matches!(status, Status::Stopped { .. }),
        }
    }
}

impl From<bool> for Score {
    fn from(has_passed: bool) -> Self {
        if has_passed {
            Self::Pass
        } else {
            Self::Fail("it gave false".into())
        }
    }
}

impl fmt::Debug for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Function").field(&self.name).finish()
    }
}
