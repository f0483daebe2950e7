//! A thread's keyed JSON state, and changes to it.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

use crate::Error;
use crate::vault::Vault;

/// A snapshot of the JSON values that a thread keeps by key.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct State {
    values: Arc<BTreeMap<String, Value>>,
    vault: Arc<Vault>,
}

impl State {
    /// The value under `key`, or an error if it is not a `T`.
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>, Error> {
        let wrong_type = |error| {
            Error::Input(format!(
                "the thread's state has another type under `{key}`: {error}"
            ))
        };
        self.value(key)
            .map(|value| T::deserialize(value).map_err(wrong_type))
            .transpose()
    }

    /// All keys and values, in the order of the keys.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.values.iter().map(|(key, value)| (key.as_str(), value))
    }

    /// The [placeholders](crate::policy::Pii) that stand for a value in this thread.
    pub fn placeholders(&self) -> impl Iterator<Item = &str> {
        self.vault.iter().map(|(placeholder, _)| placeholder)
    }

    pub(crate) fn value(&self, key: &str) -> Option<&Value> {
        self.values.get(key)
    }

    pub(crate) fn vault(&self) -> &Vault {
        &self.vault
    }

    pub(crate) fn apply(&mut self, updates: &Updates) {
        // `make_mut` copies a map that is shared, so an empty change must not reach it.
        if !updates.values.is_empty() {
            Arc::make_mut(&mut self.values).extend(updates.values.clone());
        }
        if !updates.vault.is_empty() {
            Arc::make_mut(&mut self.vault).extend(&updates.vault);
        }
    }

    pub(crate) fn without_vault(&self) -> Self {
        Self {
            values: self.values.clone(),
            vault: Arc::default(),
        }
    }
}

impl From<Vault> for State {
    fn from(vault: Vault) -> Self {
        Self {
            values: Arc::default(),
            vault: Arc::new(vault),
        }
    }
}

impl Serialize for State {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.values.serialize(serializer)
    }
}

/// New values for a [`State`], and new entries for its vault.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Updates {
    pub(crate) values: BTreeMap<String, Value>,
    pub(crate) vault: Vault,
}

impl Updates {
    pub(crate) fn is_empty(&self) -> bool {
        self.values.is_empty() && self.vault.is_empty()
    }

    pub(crate) fn extend(&mut self, later: &Self) {
        self.values.extend(later.values.clone());
        self.vault.extend(&later.vault);
    }
}

impl From<Vault> for Updates {
    fn from(vault: Vault) -> Self {
        Self {
            values: BTreeMap::new(),
            vault,
        }
    }
}

impl FromIterator<(String, Value)> for Updates {
    fn from_iter<I: IntoIterator<Item = (String, Value)>>(values: I) -> Self {
        Self {
            values: values.into_iter().collect(),
            vault: Vault::default(),
        }
    }
}

/// `Updates` is stored as one JSON object, in which this character begins the vault's keys. A
/// value's key that begins with it is stored with a second one.
const VAULT_PREFIX: char = '\0';

impl Serialize for Updates {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        #[serde(untagged)]
        enum Entry<'a> {
            Value(&'a Value),
            Sealed(&'a str),
        }

        let mut stored = BTreeMap::new();
        for (key, value) in &self.values {
            let key = if key.starts_with(VAULT_PREFIX) {
                format!("{VAULT_PREFIX}{key}")
            } else {
                key.clone()
            };
            stored.insert(key, Entry::Value(value));
        }
        for (placeholder, sealed) in self.vault.iter() {
            stored.insert(
                format!("{VAULT_PREFIX}{placeholder}"),
                Entry::Sealed(sealed),
            );
        }
        stored.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Updates {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut updates = Self::default();
        for (key, value) in BTreeMap::<String, Value>::deserialize(deserializer)? {
            match (key.strip_prefix(VAULT_PREFIX), value) {
                (Some(escaped), value) if escaped.starts_with(VAULT_PREFIX) => {
                    updates.values.insert(escaped.to_owned(), value);
                }
                (Some(placeholder), Value::String(sealed)) => {
                    updates.vault.insert(placeholder.to_owned(), sealed);
                }
                (_, value) => {
                    updates.values.insert(key, value);
                }
            }
        }
        Ok(updates)
    }
}

/// A vault by itself is stored as `Updates` without values.
impl Serialize for Vault {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Updates::from(self.clone()).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Vault {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Updates::deserialize(deserializer)?.vault)
    }
}

/// serde_json writes any depth but reads only 128, so a deeper value would make its record
/// unreadable.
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
    if fits(value, MAX_DEPTH) {
        Ok(())
    } else {
        Err(format!("it is nested more than {MAX_DEPTH} levels deep"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_and_vault_entries_are_stored_in_one_object() {
        let stored = r#"{"":0,"\u0000<email_a>":"sealed","key":1}"#;

        let updates: Updates = serde_json::from_str(stored).unwrap();

        assert_eq!(updates.values.keys().collect::<Vec<_>>(), ["", "key"]);
        assert_eq!(
            updates.vault.iter().collect::<Vec<_>>(),
            [("<email_a>", "sealed")]
        );
        assert_eq!(serde_json::to_string(&updates).unwrap(), stored);
    }

    #[test]
    fn a_value_cannot_pass_for_a_vault_entry() {
        let updates = Updates::from_iter([("\0<email_a>".to_owned(), "plain".into())]);

        let stored = serde_json::to_string(&updates).unwrap();

        assert_eq!(serde_json::from_str::<Updates>(&stored).unwrap(), updates);
    }
}
