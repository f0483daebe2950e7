//! What a run waits for.

use std::time::SystemTime;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::id::WaitId;
use crate::vault::Vault;

/// Something that a call or a workflow waits for. It holds no actor meanwhile.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Wait {
    /// The id to [answer](crate::Thread::answer) or decide it by, which never changes. It begins
    /// with the id of its run.
    pub id: String,
    /// The agent that waits.
    pub agent: String,
    /// The agents from the thread's owner down to that one.
    pub path: Vec<String>,
    /// What it waits for, with real values in place of [placeholders](crate::middleware::Screen)
    /// if the key is at hand.
    #[serde(flatten)]
    pub kind: WaitKind,
    /// When it ends by itself. In JSON, this is the milliseconds since the Unix epoch.
    #[serde(default, with = "due", skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<u64>")]
    pub due: Option<SystemTime>,
    #[serde(skip)]
    pub(crate) vault: Vault,
}

/// A [`Wait`] with its whereabouts.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct PendingWait {
    /// The thread to answer or decide it on.
    pub thread: String,
    /// The run that waits, or that started the background task that does.
    pub run: String,
    /// Who asked for that run.
    pub user: Option<String>,
    /// When it began.
    pub since: SystemTime,
    /// The wait.
    pub wait: Wait,
}

/// The kinds of [`Wait`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[non_exhaustive]
pub enum WaitKind {
    /// A person's decision on a call.
    #[non_exhaustive]
    Approval {
        /// The tool.
        tool: String,
        /// Its arguments.
        arguments: Value,
        /// Whether only an operator may decide.
        reserved: bool,
    },
    /// A person's answer.
    #[non_exhaustive]
    Question {
        /// The question.
        question: String,
        /// The answers to choose from. If there are none, any will do.
        #[serde(default)]
        choices: Vec<String>,
        /// The JSON schema of the answer, unless that is text.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        schema: Option<Value>,
    },
    /// The time at which it is [due](Wait::due).
    Timer,
    /// A [signal](crate::Thread::signal).
    #[non_exhaustive]
    Signal {
        /// The signal's name.
        name: String,
        /// The JSON schema of its value, unless any will do.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        schema: Option<Value>,
    },
    /// The result of a call that its tool has [deferred](crate::Context::defer), or that the run's
    /// caller is to make.
    #[non_exhaustive]
    Tool {
        /// The tool.
        tool: String,
        /// Its arguments.
        arguments: Value,
        /// Whether it is one of the run's [client tools](crate::Ask::client_tools).
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        client: bool,
    },
}

/// How a wait other than an approval ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum WaitEnd {
    /// The answer, the signal or the tool's result came.
    Answered,
    /// A person declined to answer, or the deferred call failed.
    Rejected,
    /// It fell due.
    Due,
    /// A message woke the agent.
    Woken,
}

/// A call that waits for a person.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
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
    /// Its arguments, with real values in place of [placeholders](crate::middleware::Screen) if
    /// the key is at hand.
    pub arguments: Value,
    /// Whether only an operator may decide.
    pub reserved: bool,
    /// When it counts as rejected. In JSON, this is the milliseconds since the Unix epoch.
    #[serde(default, with = "due", skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<u64>")]
    pub due: Option<SystemTime>,
}

impl Wait {
    /// The approval that it is, if it is one.
    pub fn approval(&self) -> Option<Approval> {
        let WaitKind::Approval {
            tool,
            arguments,
            reserved,
        } = &self.kind
        else {
            return None;
        };
        Some(Approval {
            id: self.id.clone(),
            agent: self.agent.clone(),
            path: self.path.clone(),
            tool: tool.clone(),
            arguments: arguments.clone(),
            reserved: *reserved,
            due: self.due,
        })
    }

    /// The id of the call or the workflow's step that waits, as events give it.
    pub fn call(&self) -> String {
        WaitId::new(self.id.as_str()).call().to_string()
    }

    /// Whether it waits for the result of one of its run's [client tools](crate::Ask::client_tools).
    pub fn is_client_call(&self) -> bool {
        matches!(self.kind, WaitKind::Tool { client: true, .. })
    }

    /// Whether it waits for a person: it is an approval or a question.
    pub fn needs_person(&self) -> bool {
        matches!(
            self.kind,
            WaitKind::Approval { .. } | WaitKind::Question { .. }
        )
    }
}

impl WaitKind {
    /// Its name, as it serializes.
    pub fn as_str(&self) -> &'static str {
        match self {
            Self::Approval { .. } => "approval",
            Self::Question { .. } => "question",
            Self::Timer => "timer",
            Self::Signal { .. } => "signal",
            Self::Tool { .. } => "tool",
        }
    }
}

impl WaitEnd {
    /// Its name, as it serializes.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Answered => "answered",
            Self::Rejected => "rejected",
            Self::Due => "due",
            Self::Woken => "woken",
        }
    }
}

mod due {
    use std::time::SystemTime;

    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use crate::util::{milliseconds_of, time_of};

    pub(super) fn serialize<S: Serializer>(
        due: &Option<SystemTime>,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        due.map(milliseconds_of).serialize(serializer)
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Option<SystemTime>, D::Error> {
        Ok(Option::deserialize(deserializer)?.map(time_of))
    }
}
