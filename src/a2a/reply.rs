//! What a remote agent has said, as text and files. None of it has been screened yet.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::wire::{Content, Part, Role, Status, Task};
use crate::Attachment;
use crate::util::{digest, excerpt};

const MAX_QUESTION_BYTES: usize = 16 << 10;
const MAX_CHOICES: usize = 100;
const MAX_CHOICE_BYTES: usize = 1024;

#[derive(Default)]
pub(super) struct Said {
    pub(super) text: String,
    pub(super) files: Vec<Attachment>,
}

impl Said {
    pub(super) fn in_parts(parts: &[Part]) -> Self {
        let mut said = Self::default();
        for part in parts {
            said.add(part, "\n");
        }
        said
    }

    pub(super) fn in_status(status: &Status) -> Self {
        Self::in_parts(parts_of(status))
    }

    /// A completed task's answer: its artifacts, or else its last message.
    pub(super) fn in_task(task: &Task) -> Self {
        let mut said = Self::default();
        for artifact in &task.artifacts {
            let mut previous: Option<&Part> = None;
            for part in &artifact.parts {
                let separator = match previous.replace(part) {
                    None => "\n\n",
                    // Texts that follow each other are the chunks of a stream.
                    Some(previous) if previous.text.is_some() && part.text.is_some() => "",
                    Some(_) => "\n",
                };
                said.add(part, separator);
            }
        }
        if !said.is_empty() {
            return said;
        }
        let mut history = task.history.iter().filter(|it| it.role == Role::Agent);
        let last = task.status.message.as_ref().or(history.next_back());
        last.map(|it| Self::in_parts(&it.parts)).unwrap_or_default()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.text.trim().is_empty() && self.files.is_empty()
    }

    fn add(&mut self, part: &Part, separator: &str) {
        let text = match part.content() {
            Ok(Content::File(file)) => return self.files.push(file),
            Ok(Content::Text(text)) => text,
            Err(fault) => format!("[Left out: {}.]", excerpt(&fault, 2000)),
        };
        if !self.text.is_empty() {
            self.text += separator;
        }
        self.text += &text;
    }
}

/// What an interrupted task asks.
#[derive(Serialize, Deserialize)]
pub(super) struct Question {
    pub(super) text: String,
    pub(super) choices: Vec<String>,
    /// Whether the answer may be JSON.
    pub(super) is_typed: bool,
    /// The [`fingerprint`] of the status that asks it.
    pub(super) status: String,
}

/// The data part in which greenroom's own server describes a wait.
#[derive(Default, Deserialize)]
#[serde(default)]
struct DescribedWait {
    kind: String,
    question: Option<String>,
    choices: Vec<String>,
    schema: Option<Value>,
    reserved: bool,
}

impl Question {
    /// `None` if the task does not wait for us. An approval that is reserved for the remote's
    /// operator is not our user's to give, whatever our token may do.
    pub(super) fn of(status: &Status) -> Option<Self> {
        let parts = parts_of(status);
        let described = parts.iter().find_map(|part| {
            let wait = DescribedWait::deserialize(part.data.as_ref()?).ok()?;
            matches!(&*wait.kind, "question" | "approval").then_some(wait)
        });
        let is_described = described.is_some();
        let mut wait = described.unwrap_or_default();
        if !status.state.is_interrupted() || wait.reserved {
            return None;
        }
        let shown = if is_described { &parts[..1] } else { parts };
        let mut text = wait.question.unwrap_or_else(|| Said::in_parts(shown).text);
        if text.trim().is_empty() {
            text = "The remote agent needs more input to go on.".into();
        }
        if let Some(schema) = &wait.schema {
            text += &format!("\nAnswer with JSON that matches this schema: {schema}");
        }
        if wait.kind == "approval" {
            wait.choices = vec!["approve".into(), "reject".into()];
        }
        let is_fit = |choice: &String| choice.len() <= MAX_CHOICE_BYTES && !choice.contains('\n');
        if wait.choices.len() > MAX_CHOICES || !wait.choices.iter().all(is_fit) {
            wait.choices.clear();
        }
        Some(Self {
            text: excerpt(&text, MAX_QUESTION_BYTES),
            choices: wait.choices,
            is_typed: wait.schema.is_some(),
            status: fingerprint(status),
        })
    }

    /// An answer to this question, which `status` asks. A choice goes back in the remote's own words,
    /// which a screen may have changed for our user.
    pub(super) fn part_for(&self, answer: &Value, status: &Status) -> Part {
        let Value::String(text) = answer else {
            return Part::data(answer.clone());
        };
        let offered = Self::of(status).map_or_else(Vec::new, |question| question.choices);
        match self.choices.iter().position(|choice| choice == text) {
            Some(chosen) if offered.len() == self.choices.len() => Part::text(&offered[chosen]),
            _ => Part::text(text),
        }
    }
}

/// Tells a question that has been answered from the next one, which may have the same text.
pub(super) fn fingerprint(status: &Status) -> String {
    let identity = match &status.message {
        Some(message) => json!([status.state, message]),
        None => json!([status.state, status.timestamp]),
    };
    digest(identity.to_string().as_bytes())
}

fn parts_of(status: &Status) -> &[Part] {
    status.message.as_ref().map_or(&[], |it| &it.parts)
}
