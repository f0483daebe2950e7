//! What a thread's inbox holds. The serde names in this file are part of the storage format.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::params::RunParams;
use super::record::{Expense, decode, encode};
use super::stored;
use super::wait::Resolution;
use crate::id::{InvocationId, LogId, RunId, TaskId, WaitId};
use crate::state::Updates;
use crate::vault::Vault;
use crate::{Attachment, Message};

/// An input that waits in a thread's inbox, under the id of the run or call that will consume it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum InboxItem {
    Ask(TurnRequest),
    #[serde(rename = "decision")]
    Resolution(Box<Resolution>),
    Signal(InboxSignal),
    #[serde(rename = "mail")]
    Message(InboxMessage),
    /// Cancels these runs and their tasks.
    Cancel(Vec<RunId>),
    CancelCall(InvocationId),
}

/// A signal that no wait has taken yet.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct InboxSignal {
    pub(crate) name: String,
    pub(crate) value: Value,
    pub(crate) by: Option<String>,
    pub(crate) operator: bool,
    /// When it came, in milliseconds since the Unix epoch.
    pub(crate) at: u64,
    /// The sealed values of the placeholders in `value`.
    #[serde(default, skip_serializing_if = "Vault::is_empty")]
    pub(crate) vault: Vault,
}

/// Something for an agent to read before its next model call.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct InboxMessage {
    /// The log of the agent that is to read the message.
    pub(crate) to: LogId,
    pub(crate) from: Option<Arc<str>>,
    pub(crate) text: String,
    #[serde(
        serialize_with = "stored::files::with_bodies",
        deserialize_with = "stored::files::deserialize"
    )]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) attachments: Vec<Attachment>,
    pub(crate) updates: Updates,
    /// What middleware spent when it saw the message. The run that reads it pays.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) expenses: Vec<Expense>,
    /// Whether it is a background task's result rather than someone's message.
    pub(crate) is_result: bool,
    /// Whether it is a result that ends its reader's sleep, as someone's message does.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) wakes: bool,
}

/// A user's message, and what middleware set and spent when it saw it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct TurnRequest {
    pub(crate) prompt: String,
    #[serde(
        serialize_with = "stored::files::with_bodies",
        deserialize_with = "stored::files::deserialize"
    )]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) attachments: Vec<Attachment>,
    /// Messages to import first. They are not stored: only a thread's first turn has any, and it
    /// never waits in the inbox.
    #[serde(skip)]
    pub(crate) earlier: Vec<Message>,
    #[serde(rename = "origin")]
    pub(crate) params: RunParams,
    pub(crate) updates: Updates,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) expenses: Vec<Expense>,
    /// Whether this turn supersedes the run before it.
    pub(crate) replaces: bool,
    /// Whether this turn is refused if the thread is another user's.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) own_only: bool,
    /// Whether this turn leaves a run that waits alone, and queues until that has ended.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) defers: bool,
    /// Whether it came while the open run slept. It may wake that run, but never takes its place.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) came_in_sleep: bool,
    /// The question that the prompt answers, if that is still pending when the holder sees it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) answers: Option<Box<Answering>>,
    /// The task whose result this turn is for. It is not needed once another turn has read that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) for_task: Option<TaskId>,
}

/// Makes a prompt the answer to a question.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Answering {
    pub(crate) wait: WaitId,
    /// Whether the prompt is the JSON of a typed answer, and not the text itself.
    pub(crate) is_json: bool,
    /// When it came, in milliseconds since the Unix epoch.
    pub(crate) at: u64,
}

impl InboxMessage {
    pub(crate) fn ends_sleep(&self) -> bool {
        !self.is_result || self.wakes
    }
}

impl TurnRequest {
    /// Whether it must not take the place of a run that waits, for whatever that may be.
    pub(crate) fn leaves_run_open(&self) -> bool {
        self.defers || self.came_in_sleep || self.answers.is_some()
    }

    /// The turn in which the owner reads the result of `task`, whose run had these `params`.
    pub(crate) fn for_task(task: &TaskId, params: RunParams) -> Self {
        Self {
            prompt: "[A background task has ended. Go on with its result.]".into(),
            params: RunParams {
                shared: true,
                output: None,
                message_id: None,
                client_tools: None,
                agent: None,
                trace: None,
                original_id: None,
                task_turns: params.task_turns + 1,
                ..params
            },
            defers: true,
            for_task: Some(task.clone()),
            ..Self::default()
        }
    }
}

impl InboxItem {
    pub(crate) fn encode(&self) -> Result<Vec<u8>, String> {
        encode(self)
    }

    pub(crate) fn decode(bytes: &[u8]) -> Result<Self, String> {
        decode(bytes)
    }
}
