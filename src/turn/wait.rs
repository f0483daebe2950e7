//! The two records of a wait: the one that opens it, and the one that resolves it. The serde names
//! in this file are part of the storage format.

use std::mem::discriminant;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::record::Expense;
use crate::id::{InboxId, RunId, WaitId};
use crate::schema::Schema;
use crate::state::Updates;
use crate::util::{is_zero, time_of};
use crate::vault::Vault;
use crate::{Wait, WaitEnd, WaitKind};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct OpenedWait {
    #[serde(rename = "call")]
    pub(crate) id: WaitId,
    pub(crate) path: Vec<String>,
    #[serde(flatten)]
    pub(crate) subject: Subject,
    /// In milliseconds since the Unix epoch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) due: Option<u64>,
    /// Present if a tool has asked, and is to be called again with this and the answer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) memo: Option<Memo>,
    /// The sealed values of the placeholders in the subject.
    #[serde(default, skip_serializing_if = "Vault::is_empty")]
    pub(crate) vault: Vault,
}

/// What a tool needs to go on after its question. The field keeps a null from reading as no memo.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Memo {
    pub(crate) value: Value,
}

/// What is waited for.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Subject {
    Question(Question),
    Timer {},
    Signal {
        name: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        schema: Option<Schema>,
    },
    #[serde(rename = "deferred")]
    Tool {
        tool: String,
        arguments: Value,
        /// Whether the run's caller has offered the tool.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        client: bool,
    },
    /// It has no tag, since it was the only kind in 0.1.0.
    #[serde(untagged)]
    Approval {
        tool: String,
        arguments: Value,
        reserved: bool,
    },
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Question {
    pub(crate) text: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) choices: Vec<String>,
    /// `None` if the answer is text.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) schema: Option<Schema>,
}

/// How a wait ends.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Resolution {
    pub(crate) verdict: Verdict,
    pub(crate) by: Option<String>,
    pub(crate) operator: bool,
    /// Whether it comes from whoever asked for the run, and so will get its outcome.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) from_asker: bool,
    /// When it happened, in milliseconds since the Unix epoch. This orders the waits of a race.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub(crate) at: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) origin: Option<Origin>,
    /// The sealed values of the placeholders in the verdict.
    #[serde(default, skip_serializing_if = "Vault::is_empty")]
    pub(crate) vault: Vault,
    /// What middleware set when it saw an answer.
    #[serde(default, skip_serializing_if = "Updates::is_empty")]
    pub(crate) updates: Updates,
    /// What middleware spent when it saw an answer.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) expenses: Vec<Expense>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Verdict {
    Approved,
    Edited {
        arguments: Value,
    },
    /// A person refuses a call or declines a question, or a deferred call has failed.
    Rejected {
        reason: Option<String>,
    },
    /// An answer, a signal's value or a deferred call's result.
    Answered {
        value: Value,
    },
    Due,
    /// A message has come for the agent that waits.
    Woken,
}

/// The inbox item or the keyed request that a resolution was made from.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Origin {
    Signal(InboxId),
    Turn(RunId),
    Keyed(InboxId),
}

impl OpenedWait {
    pub(crate) fn is_approval(&self) -> bool {
        matches!(self.subject, Subject::Approval { .. })
    }

    pub(crate) fn is_due(&self, now: u64) -> bool {
        self.due.is_some_and(|due| due <= now)
    }

    /// Its public form, which still has the placeholders.
    pub(crate) fn to_wait(&self) -> Wait {
        let kind = match self.subject.clone() {
            Subject::Approval {
                tool,
                arguments,
                reserved,
            } => WaitKind::Approval {
                tool,
                arguments,
                reserved,
            },
            Subject::Question(question) => WaitKind::Question {
                question: question.text,
                choices: question.choices,
                schema: question.schema.map(Into::into),
            },
            Subject::Timer {} => WaitKind::Timer,
            Subject::Signal { name, schema } => WaitKind::Signal {
                name,
                schema: schema.map(Into::into),
            },
            Subject::Tool {
                tool,
                arguments,
                client,
            } => WaitKind::Tool {
                tool,
                arguments,
                client,
            },
        };
        Wait {
            id: self.id.to_string(),
            agent: self.path.last().cloned().unwrap_or_default(),
            path: self.path.clone(),
            kind,
            due: self.due.map(time_of),
            vault: self.vault.clone(),
        }
    }
}

impl Verdict {
    /// The answer, or the edited arguments.
    pub(crate) fn value(&self) -> Option<&Value> {
        match self {
            Self::Edited { arguments: value } | Self::Answered { value } => Some(value),
            _ => None,
        }
    }

    pub(crate) fn reason(&self) -> Option<&str> {
        match self {
            Self::Rejected { reason } => reason.as_deref(),
            _ => None,
        }
    }

    /// An approval that is given counts as answered.
    pub(crate) fn end(&self) -> WaitEnd {
        match self {
            Self::Approved | Self::Edited { .. } | Self::Answered { .. } => WaitEnd::Answered,
            Self::Rejected { .. } => WaitEnd::Rejected,
            Self::Due => WaitEnd::Due,
            Self::Woken => WaitEnd::Woken,
        }
    }
}

impl Resolution {
    /// One that nobody has signed.
    pub(crate) fn new(verdict: Verdict, at: u64) -> Self {
        Self {
            verdict,
            by: None,
            operator: false,
            from_asker: false,
            at,
            origin: None,
            vault: Vault::default(),
            updates: Updates::default(),
            expenses: Vec::new(),
        }
    }

    /// Whether the same person has said the same, at whatever time.
    pub(crate) fn repeats(&self, other: &Self) -> bool {
        self.verdict == other.verdict && self.by == other.by && self.operator == other.operator
    }

    /// Whether this can be what was stored of `sent`, whose texts middleware may have changed.
    pub(crate) fn may_come_from(&self, sent: &Self) -> bool {
        let is_same_kind = discriminant(&self.verdict) == discriminant(&sent.verdict);
        is_same_kind && self.by == sent.by && self.operator == sent.operator
    }

    /// The signal that it hands to its wait.
    pub(crate) fn signal(&self) -> Option<&InboxId> {
        match &self.origin {
            Some(Origin::Signal(signal)) => Some(signal),
            Some(Origin::Turn(_) | Origin::Keyed(_)) | None => None,
        }
    }

    /// The id under which a repeat of its request is known, if it has a key.
    pub(crate) fn key(&self) -> Option<&InboxId> {
        match &self.origin {
            Some(Origin::Keyed(key)) => Some(key),
            Some(Origin::Signal(_) | Origin::Turn(_)) | None => None,
        }
    }
}
