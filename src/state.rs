//! A thread's keyed JSON state.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::Error;

/// Keys and their new values.
pub(crate) type Updates = BTreeMap<String, Value>;

/// A snapshot of the JSON values that a thread keeps by key.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[serde(transparent)]
pub struct State(Arc<Updates>);

impl State {
    /// The value under `key`, or an error if it is not a `T`.
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>, Error> {
        let wrong_type = |error| Error::Input(format!("the thread's state has another type under `{key}`: {error}"));
        self.0.get(key).map(|value| T::deserialize(value).map_err(wrong_type)).transpose()
    }

    /// All keys and values, in the order of the keys.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.0.iter().map(|(key, value)| (key.as_str(), value))
    }

    pub(crate) fn value(&self, key: &str) -> Option<&Value> {
        self.0.get(key)
    }

    pub(crate) fn apply(&mut self, updates: &Updates) {
        if !updates.is_empty() {
            Arc::make_mut(&mut self.0).extend(updates.clone());
        }
    }
}

/// serde_json writes any depth but reads only 128, so a deeper value would make its record unreadable.
const MAX_DEPTH: usize = 64;

/// Turns `value` into JSON that a record can hold.
pub(crate) fn storable(value: impl Serialize) -> Result<Value, String> {
    let value = serde_json::to_value(value).map_err(|error| format!("it is not JSON: {error}"))?;
    check_depth(&value).map(|()| value)
}

pub(crate) fn check_depth(value: &Value) -> Result<(), String> {
    fn fits(value: &Value, room: usize) -> bool {
        match value {
            Value::Array(items) => room > 0 && items.iter().all(|item| fits(item, room - 1)),
            Value::Object(fields) => room > 0 && fields.values().all(|field| fits(field, room - 1)),
            _ => true,
        }
    }
    if fits(value, MAX_DEPTH) { Ok(()) } else { Err(format!("it is nested more than {MAX_DEPTH} levels deep")) }
}
