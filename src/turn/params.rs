//! What a run's first record holds of its caller's request. The serde names in this file are part
//! of the storage format.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Budget;
use crate::id::RunId;
use crate::schema::Schema;
use crate::util::is_zero;

/// What it takes to rebuild a run's context.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct RunParams {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) user: Option<Arc<str>>,
    /// Whether `user` only takes part, and the thread stays with the user that it has.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) shared: bool,
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub(crate) context: Arc<Value>,
    /// The id by which the caller knows the prompt.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) message_id: Option<Arc<str>>,
    /// The answer's schema, whichever agent gives the answer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) output: Option<Schema>,
    /// The thread is deleted when the run ends.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) throwaway: bool,
    /// A throw-away thread stays after all if anyone but its asker ends a wait of its run.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) kept_after_wait: bool,
    /// A host wants to be told of the run's end, whichever process ends it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    #[serde(rename = "reported")]
    pub(crate) notifies_host: bool,
    /// A host wants to be told of the run's waits, whichever process opens them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) notifies_of_waits: bool,
    /// The agent that is to take the turn, whoever owns the thread.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) agent: Option<Arc<str>>,
    /// The name of the run's model, which the host resolves. `None` for the host's own model.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) model: Option<Arc<str>>,
    /// Boxed, since few runs have one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) budget: Option<Box<RunBudget>>,
    /// The tools that the caller offers to the run's owners, and runs itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) client_tools: Option<Arc<ClientTools>>,
    /// The `traceparent` of the run's first span, and after a space its `tracestate` if it has
    /// one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) trace: Option<Arc<str>>,
    /// How many runs in a row, up to this one, finished tasks have started.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub(crate) task_turns: u64,
    /// The id under which 0.1.0 began this run, if a fork has renamed it since. That release
    /// hashed the run's id into those of its races.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) original_id: Option<RunId>,
}

impl RunParams {
    pub(crate) fn budget(&self) -> Budget {
        self.budget
            .as_ref()
            .map_or_else(Budget::default, |budget| budget.0)
    }

    /// The thread's user from this run on. `None` if the run does not change it.
    pub(crate) fn thread_user(&self) -> Option<&Arc<str>> {
        self.user.as_ref().filter(|_| !self.shared)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct ClientTools {
    pub(crate) tools: Vec<ClientTool>,
    /// The call that the run must begin with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) first_call: Option<FirstCall>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct ClientTool {
    pub(crate) name: String,
    pub(crate) description: String,
    pub(crate) parameters: Schema,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum FirstCall {
    Any,
    Of(String),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct RunBudget(#[serde(with = "StoredBudget")] pub(crate) Budget);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Budget")]
struct StoredBudget {
    #[serde(rename = "calls", default, skip_serializing_if = "Option::is_none")]
    model_calls: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    tokens: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    cost: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    milliseconds: Option<u64>,
}
