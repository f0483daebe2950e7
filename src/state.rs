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
#[derive(Debug, Clone, Default, PartialEq)]
pub struct State(Arc<Updates>);

/// Begins the keys of the vault, which travels with the state but is not shown as part of it.
const VAULT: char = '\0';
const MAX_PLACEHOLDER_BYTES: usize = 96;

impl State {
    /// The value under `key`, or an error if it is not a `T`.
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>, Error> {
        let wrong_type = |error| {
            Error::Input(format!(
                "the thread's state has another type under `{key}`: {error}"
            ))
        };
        self.0
            .get(key)
            .map(|value| T::deserialize(value).map_err(wrong_type))
            .transpose()
    }

    /// All keys and values, in the order of the keys.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.0
            .iter()
            .filter(|(key, _)| !is_in_vault(key))
            .map(|(key, value)| (key.as_str(), value))
    }

    pub(crate) fn value(&self, key: &str) -> Option<&Value> {
        self.0.get(key)
    }

    pub(crate) fn apply(&mut self, updates: &Updates) {
        if !updates.is_empty() {
            Arc::make_mut(&mut self.0).extend(updates.clone());
        }
    }

    /// Each name in angle brackets in `text`: where it begins, itself, and its sealed value if the
    /// vault has one.
    pub(crate) fn placeholders<'a>(
        &'a self,
        text: &'a str,
    ) -> impl Iterator<Item = (usize, &'a str, Option<&'a str>)> {
        text.match_indices('<').filter_map(|(start, _)| {
            let window = &text[start..text.floor_char_boundary(start + MAX_PLACEHOLDER_BYTES)];
            let placeholder = &window[..=window.find('>')?];
            Some((
                start,
                placeholder,
                self.0.get(&vault_key(placeholder)?).and_then(Value::as_str),
            ))
        })
    }

    /// A placeholder of the vault that is in `text`, perhaps without its brackets.
    pub(crate) fn find_vault_name<'a>(&'a self, text: &'a str) -> Option<&'a str> {
        let whole = self
            .placeholders(text)
            .find_map(|(_, placeholder, sealed)| sealed.and(Some(placeholder)));
        let is_in_vault = |word: &str| {
            vault_key(&format!("<{word}>")).is_some_and(|key| self.0.contains_key(&key))
        };
        // Without an underscore, a name could be an ordinary word.
        let mut words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        whole.or_else(|| words.find(|word| word.contains('_') && is_in_vault(word)))
    }

    /// The part of the vault that `text` needs.
    pub(crate) fn vault_for(&self, text: &str) -> Updates {
        self.placeholders(text)
            .filter_map(|(_, name, sealed)| Some((vault_key(name)?, sealed?.into())))
            .collect()
    }

    pub(crate) fn without_vault(&self) -> Self {
        Self(Arc::new(
            self.iter()
                .map(|(key, value)| (key.to_owned(), value.clone()))
                .collect(),
        ))
    }
}

impl From<Updates> for State {
    fn from(values: Updates) -> Self {
        Self(Arc::new(values))
    }
}

impl Serialize for State {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

pub(crate) fn is_in_vault(key: &str) -> bool {
    key.starts_with(VAULT)
}

/// `None` unless `placeholder` is a short name in angle brackets.
pub(crate) fn vault_key(placeholder: &str) -> Option<String> {
    let name = placeholder.strip_prefix('<')?.strip_suffix('>')?;
    (placeholder.len() <= MAX_PLACEHOLDER_BYTES && !name.contains(['<', '>']))
        .then(|| format!("{VAULT}{placeholder}"))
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
