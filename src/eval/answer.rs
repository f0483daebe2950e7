//! What the people and the systems of a case say to a run that waits.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::case::Case;
use super::expect::Ending;
use super::lists::Item;
use crate::{Wait, WaitKind};

/// Stands for a question in `expire`, whichever tool or workflow has asked it.
pub(super) const ANY_QUESTION: &str = "ask_user";

/// An [answer](super::Case::answer) for a wait. A text converts into the answer to a question.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(try_from = "Table", into = "Table")]
#[must_use]
pub struct Answer(pub(super) Kind);

#[derive(Debug, Clone)]
pub(super) enum Kind {
    Reply {
        /// A part of the question that it is for.
        question: Option<String>,
        /// The answer, or else the reason for declining.
        value: Result<Value, String>,
    },
    Approve {
        tool: String,
        arguments: Option<Value>,
    },
    Reject {
        tool: String,
        reason: String,
    },
    Expire {
        tool: String,
    },
    Signal {
        name: String,
        value: Value,
    },
}

impl Answer {
    /// The answer to the next question.
    pub fn reply(value: impl Into<Value>) -> Self {
        Self(Kind::Reply {
            question: None,
            value: Ok(value.into()),
        })
    }

    /// The answer to the next question that contains `question`, in any case.
    pub fn reply_to(question: impl Into<String>, value: impl Into<Value>) -> Self {
        Self(Kind::Reply {
            question: Some(question.into()),
            value: Ok(value.into()),
        })
    }

    /// Declines the next question.
    pub fn decline(reason: impl Into<String>) -> Self {
        Self(Kind::Reply {
            question: None,
            value: Err(reason.into()),
        })
    }

    /// Approves a call of this tool. A tool's last decision also stands for its later calls,
    /// unless the case expects to end at a wait.
    pub fn approve(tool: impl Into<String>) -> Self {
        Self(Kind::Approve {
            tool: tool.into(),
            arguments: None,
        })
    }

    /// Like [`approve`](Self::approve), with these arguments in place of the model's.
    pub fn approve_with(tool: impl Into<String>, arguments: Value) -> Self {
        Self(Kind::Approve {
            tool: tool.into(),
            arguments: Some(arguments),
        })
    }

    /// Rejects a call of this tool.
    pub fn reject(tool: impl Into<String>, reason: impl Into<String>) -> Self {
        Self(Kind::Reject {
            tool: tool.into(),
            reason: reason.into(),
        })
    }

    /// Lets the deadline pass of an approval for this tool, or with `ask_user` that of a question.
    pub fn expire(tool: impl Into<String>) -> Self {
        Self(Kind::Expire { tool: tool.into() })
    }

    /// A signal for the next wait that wants one of this name.
    pub fn signal(name: impl Into<String>, value: impl Into<Value>) -> Self {
        Self(Kind::Signal {
            name: name.into(),
            value: value.into(),
        })
    }

    /// The tool whose call it decides, if it is a decision.
    pub(super) fn tool(&self) -> Option<&str> {
        match &self.0 {
            Kind::Approve { tool, .. } | Kind::Reject { tool, .. } | Kind::Expire { tool } => {
                Some(tool)
            }
            Kind::Reply { .. } | Kind::Signal { .. } => None,
        }
    }

    fn fits(&self, wait: &Wait, written_names: &HashMap<String, String>) -> bool {
        match (&self.0, &wait.kind) {
            (Kind::Expire { .. }, _) if wait.due.is_none() => false,
            (Kind::Expire { tool }, WaitKind::Question { .. }) => tool == ANY_QUESTION,
            (Kind::Reply { question: part, .. }, WaitKind::Question { question, .. }) => part
                .as_ref()
                .is_none_or(|part| question.to_lowercase().contains(&part.to_lowercase())),
            (Kind::Signal { name, .. }, WaitKind::Signal { name: wanted, .. }) => name == wanted,
            (_, WaitKind::Approval { tool, .. }) => self.tool().is_some_and(|own| {
                own == tool || written_names.get(tool).is_some_and(|name| own == name)
            }),
            _ => false,
        }
    }
}

/// The answers of a case, as one trial uses them up.
pub(super) struct Answers<'a> {
    all: &'a [Answer],
    written_names: &'a HashMap<String, String>,
    /// Not in a case that is to end at a wait.
    repeats_decisions: bool,
    is_used: Vec<bool>,
    /// By the id of the wait, which is met again if a restart loses its answer.
    given: HashMap<String, usize>,
}

impl<'a> Answers<'a> {
    pub(super) fn new(case: &'a Case, written_names: &'a HashMap<String, String>) -> Self {
        Self {
            all: &case.answers,
            written_names,
            repeats_decisions: case.final_status() != Some(Ending::Waiting),
            is_used: vec![false; case.answers.len()],
            given: HashMap::new(),
        }
    }

    pub(super) fn take(&mut self, wait: &Wait) -> Option<&'a Answer> {
        if let Some(&index) = self.given.get(&wait.id) {
            return Some(&self.all[index]);
        }
        let fitting =
            (0..self.all.len()).filter(|&index| self.all[index].fits(wait, self.written_names));
        let fitting: Vec<_> = fitting.collect();
        let unused = fitting.iter().find(|&&index| !self.is_used[index]);
        let may_repeat = self.repeats_decisions && wait.approval().is_some();
        let last_decision = fitting.last().filter(|_| may_repeat);
        let &index = unused.or(last_decision)?;
        self.is_used[index] = true;
        self.given.insert(wait.id.clone(), index);
        Some(&self.all[index])
    }

    pub(super) fn unused(&self) -> impl Iterator<Item = &Answer> {
        let answers = self.all.iter().zip(&self.is_used);
        answers.filter_map(|(answer, is_used)| (!is_used).then_some(answer))
    }
}

impl From<&str> for Answer {
    fn from(text: &str) -> Self {
        Self::reply(text)
    }
}

impl Item for Answer {
    const EXPECTED: &str = "a text, a table such as { answer = 42 }, or a list of them";

    fn from_text(text: &str) -> Option<Self> {
        Some(text.into())
    }

    fn as_text(&self) -> Option<&str> {
        match &self.0 {
            Kind::Reply {
                question: None,
                value: Ok(value),
            } => value.as_str(),
            _ => None,
        }
    }
}

/// An answer as a file has it.
#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Table {
    #[serde(skip_serializing_if = "Option::is_none")]
    question: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    answer: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    decline: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    approve: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    arguments: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reject: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    expire: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    signal: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<Value>,
}

impl TryFrom<Table> for Answer {
    type Error = &'static str;

    fn try_from(mut table: Table) -> Result<Self, Self::Error> {
        const FORMS: &str = "an answer is one of { answer, question }, { decline, question }, \
                             { approve, arguments }, { reject, reason }, { expire } and \
                             { signal, value }, whose second keys are optional";
        let kind = if let Some(tool) = table.approve.take() {
            let arguments = table.arguments.take();
            Kind::Approve { tool, arguments }
        } else if let Some(tool) = table.reject.take() {
            let reason = table.reason.take().unwrap_or_default();
            Kind::Reject { tool, reason }
        } else if let Some(tool) = table.expire.take() {
            Kind::Expire { tool }
        } else if let Some(name) = table.signal.take() {
            let value = table.value.take().unwrap_or_default();
            Kind::Signal { name, value }
        } else {
            let question = table.question.take();
            let value = match table.answer.take() {
                Some(answer) => Ok(answer),
                None => Err(table.decline.take().ok_or(FORMS)?),
            };
            Kind::Reply { question, value }
        };
        if table != Table::default() {
            return Err(FORMS);
        }
        Ok(Self(kind))
    }
}

impl From<Answer> for Table {
    fn from(Answer(kind): Answer) -> Self {
        let mut table = Self::default();
        match kind {
            Kind::Reply { question, value } => {
                table.question = question;
                match value {
                    Ok(answer) => table.answer = Some(answer),
                    Err(reason) => table.decline = Some(reason),
                }
            }
            Kind::Approve { tool, arguments } => {
                table.approve = Some(tool);
                table.arguments = arguments;
            }
            Kind::Reject { tool, reason } => {
                table.reject = Some(tool);
                table.reason = Some(reason).filter(|reason| !reason.is_empty());
            }
            Kind::Expire { tool } => table.expire = Some(tool),
            Kind::Signal { name, value } => {
                table.signal = Some(name);
                table.value = Some(value).filter(|value| !value.is_null());
            }
        }
        table
    }
}
