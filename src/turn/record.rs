//! What the journal holds. The serde names in this file and in `stored` are the storage format.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use super::compaction::{LearnedWindow, Size, Summary, Trim};
use super::params::RunParams;
use super::prompt::Prompt;
use super::selection::Part;
use super::stored;
use super::wait::{OpenedWait, Resolution};
use crate::cut::cut_result;
use crate::id::{CallId, InboxId, InvocationId, RunId, TaskId, WaitId};
use crate::schema::Schema;
use crate::state::Updates;
use crate::{Attachment, Error, Message, ModelError, Status, StopReason, Usage};

const FORMAT: u32 = 1;

/// One fact about one invocation.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Record {
    /// An invocation is about to get its first actor. This goes into the log with its id, so that
    /// of a run's first owner marks where the run begins.
    Started,
    /// An agent died, and starts again from its records.
    Restarted {
        cause: String,
    },
    /// A subagent's caller stopped it, or turned its task down. It may still be resumed, if a
    /// workflow that is replayed asks it again.
    Aborted {
        ending: Ending,
    },
    /// A turn began with `message`. `params` is present if the turn is a run rather than a
    /// subagent's task.
    Opened {
        id: InvocationId,
        agent: Arc<str>,
        #[serde(with = "stored::message")]
        message: Message,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        #[serde(rename = "origin")]
        params: Option<RunParams>,
        /// The schema that a workflow wants its subagent's answer in.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        output: Option<Schema>,
    },
    /// A message from outside the thread joined the conversation, between two turns.
    Imported {
        #[serde(with = "stored::message")]
        message: Message,
    },
    /// The thread's state changed outside any call.
    Updated {
        updates: Updates,
    },
    /// The agent said something. A workflow's message has no prompt and no usage.
    Replied {
        #[serde(with = "stored::message")]
        message: Message,
        #[serde(with = "stored::StoredUsage")]
        usage: Usage,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        prompt: Option<Prompt>,
    },
    /// The last reply was blank or no answer of the type asked for, and `message` tells the model
    /// why.
    Corrected {
        #[serde(with = "stored::message")]
        message: Message,
    },
    /// A model call that is no step was paid for: a middleware or a tool made it, or its reply was
    /// not used.
    Consulted(Expense),
    /// The agent sees `view` in place of the first `upto` messages.
    Viewed {
        view: Vec<Part>,
        upto: usize,
    },
    /// A model was sent this, and gave no reply that was used.
    Unanswered(Prompt),
    /// A request of this size was too large, and showed what the model takes.
    Overflowed {
        window: LearnedWindow,
        size: Size,
    },
    /// From now on this is left out of the agent's requests.
    Trimmed(Trim),
    /// From now on the agent is sent this in place of its older messages.
    Summarized(Summary),
    #[serde(alias = "approval_requested")]
    WaitOpened(Box<OpenedWait>),
    #[serde(rename = "decided")]
    Resolved {
        #[serde(rename = "call")]
        wait: WaitId,
        #[serde(rename = "decision")]
        resolution: Box<Resolution>,
    },
    /// A wait has taken this signal, or this answer or decision with a key. This goes into a log with
    /// its id, where a repeat finds it.
    SignalTaken {
        signal: InboxId,
    },
    /// A tool is about to run, and may have had its effect from here on.
    CallStarted {
        call: CallId,
    },
    /// The tool has returned, and left its call to wait.
    CallSuspended {
        call: CallId,
        #[serde(default, skip_serializing_if = "Updates::is_empty")]
        updates: Updates,
    },
    CallFinished {
        call: CallId,
        result: CallResult,
    },
    /// Every call of the step has its result. The texts in `refused` replace the results of
    /// transfers that were not taken.
    Joined {
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        refused: Vec<(CallId, String)>,
    },
    /// The conversation has a new owner, who sees `view` and all that follows.
    Transferred {
        to: Arc<str>,
        reason: Option<String>,
        view: Vec<Part>,
    },
    /// The conversation has a new owner that the old one did not choose.
    Reassigned {
        to: Arc<str>,
    },
    /// A workflow calls a tool.
    StepCalled {
        step: CallId,
        tool: String,
        arguments: Value,
    },
    /// A workflow's ask, call, wait, step or race has its result.
    StepFinished {
        step: CallId,
        result: CallResult,
    },
    /// A workflow no longer waits for an ask, a call or a wait.
    StepDropped {
        step: CallId,
    },
    /// The workflow's cleanup gets this value if the workflow ends without an answer, unless it is
    /// null.
    CleanupSet {
        value: Value,
    },
    /// A background task or a queued turn was ended from outside. This goes into a log under its
    /// own id.
    Abandoned {
        id: InvocationId,
        ending: Ending,
    },
    /// A turn that a model's failure ended, or left without some results, is taken up again.
    Reopened,
    /// These calls of the latest step, or these forgotten asks, are open again. Their subagents are
    /// reopened in the same commit.
    Retried {
        calls: Vec<CallId>,
    },
    /// A workflow is about to end. It makes these failed asks again if it is reopened.
    Forgotten {
        asks: Vec<CallId>,
    },
    /// `call` began a background task, through `tool`.
    TaskStarted {
        task: TaskId,
        call: CallId,
        tool: String,
        text: String,
    },
    /// A message from the inbox joined the conversation.
    Delivered {
        #[serde(rename = "letter")]
        item: InboxId,
        #[serde(with = "stored::message")]
        message: Message,
        #[serde(default, skip_serializing_if = "Updates::is_empty")]
        updates: Updates,
    },
    /// A limit was reached, and the next reply is the turn's last.
    WindingUp {
        #[serde(with = "stored::StoredStopReason")]
        reason: StopReason,
    },
    /// Work that a crash interrupted is about to be tried again.
    Recovered,
    /// The interrupted work is left alone until someone asks for it.
    Parked,
    /// Nothing can go on until a wait ends.
    Paused,
    /// A new actor has taken up the open turn.
    Resumed,
    Ended {
        id: InvocationId,
        ending: Ending,
    },
}

/// The cost of a model call that is no step of an agent.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Expense {
    pub(crate) by: Arc<str>,
    #[serde(with = "stored::StoredUsage")]
    pub(crate) usage: Usage,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct CallResult {
    pub(crate) text: String,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_error: bool,
    #[serde(default, skip_serializing_if = "Updates::is_empty")]
    pub(crate) updates: Updates,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) transfer: Option<Box<TransferRequest>>,
    #[serde(with = "stored::files", default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) attachments: Vec<Attachment>,
    /// The subagent's ending, if a guardrail stopped it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) block: Option<Box<Ending>>,
    /// A workflow that has answered without some of its subagents passes one of theirs on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) outage: Option<Box<Outage>>,
    /// The calls that a script has made, if this is its result.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) calls: BTreeMap<String, u32>,
    /// When it came, if it is for a script, whose clock it sets. In milliseconds since the Unix epoch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) at: Option<u64>,
}

/// A failure of a subagent's model that may pass or be mended.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Outage {
    #[serde(with = "stored::model_error")]
    error: ModelError,
    /// Whether the subagent may have had an effect before.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) has_acted: bool,
}

impl CallResult {
    pub(crate) fn ok(text: impl Into<String>) -> Self {
        Self {
            text: text.into(),
            ..Self::default()
        }
    }

    pub(crate) fn error(text: impl Into<String>) -> Self {
        Self {
            is_error: true,
            ..Self::ok(text)
        }
    }

    pub(crate) fn outage_error(&self) -> Option<&ModelError> {
        self.outage.as_ref().map(|outage| &outage.error)
    }

    /// False only if an outage has failed the subagent before it could have any effect.
    pub(super) fn may_have_acted(&self) -> bool {
        !self.is_error || self.outage.as_ref().is_none_or(|outage| outage.has_acted)
    }

    /// Puts a note in place of each attachment, for a reader that takes only text.
    pub(crate) fn leave_out_attachments(&mut self) {
        for file in std::mem::take(&mut self.attachments) {
            self.text += &format!("\n[Left out: the file {}.]", file.file_name());
        }
    }

    /// Keeps `limit` bytes from the two ends of the text, and says so in it.
    pub(crate) fn cut(&mut self, limit: usize) {
        cut_result(&mut self.text, limit);
    }
}

/// A transfer that was asked for. At most one of a step's is taken, and only its updates apply.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct TransferRequest {
    pub(crate) to: Arc<str>,
    pub(crate) reason: Option<String>,
    pub(crate) updates: Updates,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Ending {
    /// The last message is the answer.
    Answered,
    /// A workflow that stands as a tool asks its caller to hand off.
    #[serde(rename = "proposed")]
    TransferRequested(Box<TransferRequest>),
    /// `text` stands in for what the agent last said.
    Stopped {
        #[serde(with = "stored::StoredStopReason")]
        reason: StopReason,
        text: Option<String>,
    },
    Cancelled,
    /// A new message took the run's place.
    Superseded,
    /// A queued turn went into this open run, as an answer or as the message that woke its owner.
    Merged(RunId),
    Failed(#[serde(with = "stored::failure")] Error),
}

impl From<StopReason> for Ending {
    fn from(reason: StopReason) -> Self {
        Self::Stopped { reason, text: None }
    }
}

impl Ending {
    pub(crate) fn status(&self) -> Status {
        match self {
            Self::Answered | Self::TransferRequested(_) => Status::Answered,
            Self::Stopped { reason, .. } => Status::Stopped {
                reason: reason.clone(),
            },
            Self::Cancelled | Self::Superseded | Self::Merged(_) => Status::Cancelled,
            Self::Failed(error) => Status::Failed {
                error: error.clone(),
            },
        }
    }

    /// What a guardrail says in place of an answer.
    pub(crate) fn text(&self) -> Option<&str> {
        if let Self::Stopped { text, .. } = self {
            text.as_deref()
        } else {
            None
        }
    }

    /// Why a message or a value was not taken, where that leaves the run as it is.
    pub(crate) fn objection(&self) -> String {
        match self {
            Self::Stopped {
                reason: StopReason::Guardrail { name },
                text: Some(text),
            } => format!("the guardrail `{name}` blocked it: {text}"),
            _ => self.refusal().text,
        }
    }

    /// The error result for the caller of a subagent that ended this way.
    pub(crate) fn refusal(&self) -> CallResult {
        let text = match self {
            Self::Stopped {
                reason,
                text: Some(text),
            } => format!("{reason}: {text}"),
            Self::Stopped { reason, text: None } => reason.to_string(),
            Self::Failed(Error::Agent { message, .. }) => message.clone(),
            Self::Failed(error) => error.to_string(),
            _ => "it was cancelled before it finished".to_owned(),
        };
        let outage = match self {
            Self::Failed(Error::Model(error)) if error.may_be_mended() => Some(Box::new(Outage {
                error: error.clone(),
                has_acted: false,
            })),
            _ => None,
        };
        CallResult {
            outage,
            block: self.text().map(|_| self.clone().into()),
            ..CallResult::error(text)
        }
    }
}

impl Record {
    /// The attachments that this record names. Their bytes are stored as blobs.
    pub(crate) fn attachments(&self) -> Vec<&Attachment> {
        match self {
            Self::Opened { message, .. }
            | Self::Imported { message }
            | Self::Delivered { message, .. } => message.attachments().collect(),
            Self::Replied {
                message, prompt, ..
            } => {
                let sent = prompt.iter().flat_map(Prompt::attachments);
                message.attachments().chain(sent).collect()
            }
            Self::Unanswered(prompt) => prompt.attachments().collect(),
            Self::CallFinished { result, .. } => result.attachments.iter().collect(),
            Self::Viewed { view, .. } | Self::Transferred { view, .. } => {
                let new = view.iter().filter_map(|part| match part {
                    Part::New(message) => Some(message),
                    Part::Whole(..) | Part::Text(..) => None,
                });
                new.flat_map(Message::attachments).collect()
            }
            _ => Vec::new(),
        }
    }

    /// What a model was sent, if this record is of such a call.
    pub(crate) fn prompt(&self) -> Option<&Prompt> {
        match self {
            Self::Replied { prompt, .. } => prompt.as_ref(),
            Self::Unanswered(prompt) => Some(prompt),
            _ => None,
        }
    }

    /// The call, step or run that this record ends, along with all that it called.
    pub(crate) fn closes(&self) -> Option<InvocationId> {
        match self {
            Self::CallFinished { call, .. } => Some(call.invocation()),
            Self::StepFinished { step, .. } | Self::StepDropped { step } => Some(step.invocation()),
            Self::Abandoned { id, .. } | Self::Ended { id, .. } => Some(id.clone()),
            _ => None,
        }
    }

    /// The wait that this record opens.
    pub(crate) fn wait(&self) -> Option<&OpenedWait> {
        match self {
            Self::WaitOpened(wait) => Some(wait),
            _ => None,
        }
    }

    /// The queued turn that this record merges into an open run, and that run.
    pub(crate) fn merge(&self) -> Option<(RunId, &RunId)> {
        match self {
            Self::Abandoned {
                id,
                ending: Ending::Merged(into),
            } => Some((id.run(), into)),
            _ => None,
        }
    }

    /// The inbox item that this record applies, if the inbox has it.
    pub(crate) fn consumes(&self) -> Option<InboxId> {
        match self {
            Self::Opened {
                id,
                params: Some(_),
                ..
            } => Some(id.run().into()),
            Self::Resolved { wait, .. } => Some(wait.clone().into()),
            Self::Delivered { item, .. } | Self::SignalTaken { signal: item } => Some(item.clone()),
            _ => None,
        }
    }
}

pub(super) fn encode(value: &impl Serialize) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::with_capacity(1000);
    serde_json::to_writer(&mut bytes, &(FORMAT, value))
        .map(|()| bytes)
        .map_err(|error| error.to_string())
}

pub(super) fn decode<T: serde::de::DeserializeOwned>(bytes: &[u8]) -> Result<T, String> {
    match serde_json::from_slice::<(u32, &RawValue)>(bytes).map_err(|error| error.to_string())? {
        (FORMAT, body) => serde_json::from_str(body.get()).map_err(|error| error.to_string()),
        (format, _) => Err(format!(
            "it has format {format}, and this version of greenroom reads format {FORMAT}"
        )),
    }
}
