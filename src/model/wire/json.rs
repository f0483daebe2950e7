//! Reads fields whatever type a server gave them.

use std::borrow::Cow;

use serde_json::Value;

use super::Parsed;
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
pub(super) fn text<'a>(value: &'a Parsed<'_>) -> Cow<'a, str> {
    match value {
        Parsed::Null => "".into(),
        Parsed::String(text) => (**text).into(),
        other => other.to_value().to_string().into(),
    }
}

/// The same, of a value that was kept.
pub(super) fn kept_text(value: &Value) -> String {
    text(&value.into()).into_owned()
}

/// Blank, null and absent mean the same.
pub(super) fn word<'a>(value: &'a Parsed<'_>) -> Option<&'a str> {
    value.as_str().filter(|word| !word.is_empty())
}

pub(super) fn kept_word(value: &Value) -> Option<&str> {
    value.as_str().filter(|word| !word.is_empty())
}

pub(super) fn count(value: &Parsed<'_>) -> Option<u64> {
    let whole = |number: f64| (number >= 0.0).then_some(number as u64);
    match value {
        Parsed::Number(number) => number.as_u64().or_else(|| whole(number.as_f64()?)),
        other => whole(other.as_str()?.trim().parse().ok()?),
    }
}

/// Some servers send running totals, so the latest value wins.
pub(super) fn recount(total: &mut Option<u64>, value: &Parsed<'_>) {
    *total = count(value).or(*total);
}

/// The items of a list. One value stands for a list of itself.
pub(super) fn items<'a, 'b>(value: &'a Parsed<'b>) -> &'a [Parsed<'b>] {
    match value {
        Parsed::Null => &[],
        Parsed::Array(items) => items,
        one => std::slice::from_ref(one),
    }
}

/// Its origin is filled in when the reply is [claimed](super::Encoded::claim).
pub(super) fn opaque(data: Value) -> Block {
    Block::Opaque {
        provider: String::new(),
        data,
    }
}

/// Keeps a call that the reply's end may have cut off from running. Servers close its brackets, so
/// it can look complete.
pub(super) fn spoil_cut_call(content: &mut [Block]) {
    if let Some(Block::Call(call)) = content.last_mut() {
        call.arguments = Some(call.arguments.trim_end().trim_end_matches('}'))
            .filter(|rest| !matches!(*rest, "" | "null"))
            .unwrap_or("{")
            .into();
    }
}
