//! What a tool gives in a case, in place of running.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::calls::is_part_of;
use super::case::File;
use super::lists::{Item, List};
use crate::Attachment;

/// A [result](super::Case::result) that a case gives. A text converts into one.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[must_use]
pub struct Stub {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) arguments: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) all_arguments: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) result: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) error: Option<String>,
    #[serde(skip_serializing_if = "List::is_empty")]
    pub(super) attachments: List<File>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) state: BTreeMap<String, Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) transfer: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) reason: Option<String>,
}

impl Stub {
    /// A success. A model reads a string as it is, and any other value as JSON.
    pub fn result(result: impl Into<Value>) -> Self {
        Self {
            result: Some(result.into()),
            ..Self::default()
        }
    }

    /// A failure.
    pub fn error(message: impl Into<String>) -> Self {
        Self {
            error: Some(message.into()),
            ..Self::default()
        }
    }

    /// Keeps it for the calls that have these arguments, among others.
    pub fn arguments(mut self, arguments: Value) -> Self {
        self.arguments = Some(arguments);
        self
    }

    /// Keeps it for the calls that have these arguments, and no others but null.
    pub fn all_arguments(mut self, arguments: Value) -> Self {
        self.all_arguments = Some(arguments);
        self
    }

    /// Adds an image or a PDF.
    pub fn attach(mut self, attachment: Attachment) -> Self {
        self.attachments.push(attachment.into());
        self
    }

    /// Sets a key of the thread's state, as the tool would.
    pub fn set(mut self, key: impl Into<String>, value: impl Into<Value>) -> Self {
        self.state.insert(key.into(), value.into());
        self
    }

    /// [Hands the conversation](crate::Transfer) to this agent, as the tool would.
    pub fn transfer(mut self, agent: impl Into<String>) -> Self {
        self.transfer = Some(agent.into());
        self
    }

    /// How closely it fits a call with these arguments, if it does at all. More is closer.
    pub(super) fn fit(&self, actual: &Value) -> Option<usize> {
        match (&self.all_arguments, &self.arguments) {
            (Some(all), _) => {
                let [all, actual] = [all, actual].map(unquoted);
                (is_part_of(&all, &actual) && is_part_of(&actual, &all)).then_some(usize::MAX)
            }
            (None, Some(some)) => {
                let named = some.as_object().map_or(1, Map::len);
                is_part_of(some, actual).then_some(named)
            }
            (None, None) => Some(0),
        }
    }
}

/// A thread has the `"3"` that a model wrote, where the runtime gives the tool `3`.
fn unquoted(value: &Value) -> Value {
    match value {
        Value::String(text) => serde_json::from_str(text).unwrap_or_else(|_| value.clone()),
        Value::Array(items) => items.iter().map(unquoted).collect(),
        Value::Object(fields) => fields.iter().map(|(key, it)| (key, unquoted(it))).collect(),
        _ => value.clone(),
    }
}

impl From<&str> for Stub {
    fn from(text: &str) -> Self {
        Self::result(text)
    }
}

impl From<String> for Stub {
    fn from(text: String) -> Self {
        Self::result(text)
    }
}

impl Item for Stub {
    const EXPECTED: &str = "a text, a table such as { result = 42 }, or a list of them";

    fn from_text(text: &str) -> Option<Self> {
        Some(text.into())
    }
}
