//! Reads fields whatever type a server gave them, and writes objects without copying their parts.

use serde_json::Value;

use crate::Block;

/// An object of these fields, without those that are null. Unlike `json!` it moves the values in.
macro_rules! object {
    ($($name:literal: $value:expr),* $(,)?) => {{
        let fields = [$(($name, serde_json::Value::from($value))),*].into_iter().filter(|(_, value)| !value.is_null());
        fields.collect::<serde_json::Value>()
    }};
}
pub(super) use object;

/// A string as it is, nothing for null, and anything else as JSON.
pub(super) fn text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

/// Blank, null and absent mean the same.
pub(super) fn word(value: &Value) -> Option<&str> {
    value.as_str().filter(|word| !word.is_empty())
}

pub(super) fn count(value: &Value) -> Option<u64> {
    let number = || value.as_f64().or_else(|| value.as_str()?.trim().parse().ok());
    value.as_u64().or_else(|| number().filter(|number| *number >= 0.0).map(|number| number as u64))
}

/// Some servers send running totals, so the latest value wins.
pub(super) fn recount(total: &mut Option<u64>, value: &Value) {
    *total = count(value).or(*total);
}

/// The items of a list. One value stands for a list of itself.
pub(super) fn items(value: &Value) -> &[Value] {
    match value {
        Value::Null => &[],
        Value::Array(items) => items,
        one => std::slice::from_ref(one),
    }
}

/// Its origin is filled in when the reply is [claimed](super::Encoded::claim).
pub(super) fn opaque(data: Value) -> Block {
    Block::Opaque { provider: String::new(), data }
}

/// Keeps a call that the reply's end may have cut off from running. Servers close its brackets, so it can look complete.
pub(super) fn spoil_cut_call(content: &mut [Block]) {
    if let Some(Block::Call(call)) = content.last_mut() {
        call.arguments = Some(call.arguments.trim_end().trim_end_matches('}'))
            .filter(|rest| !matches!(*rest, "" | "null"))
            .unwrap_or("{")
            .into();
    }
}
