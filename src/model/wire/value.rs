//! Reads the parts of a reply that have no struct, as leniently as the parts that have one.
//!
//! Those are errors, whose shape differs from server to server, and blocks that may have to be sent
//! back with all their fields.

use std::borrow::Cow;

use serde_json::Value;

/// A string as it is, nothing for null, and any other value as JSON.
pub(super) fn text(value: &Value) -> Cow<'_, str> {
    match value {
        Value::Null => "".into(),
        Value::String(text) => text.into(),
        other => other.to_string().into(),
    }
}

/// The value, if it is a string and not empty.
pub(super) fn non_empty(value: &Value) -> Option<&str> {
    value.as_str().filter(|text| !text.is_empty())
}

/// A whole number, which may also be sent as a float or in a string.
pub(super) fn count(value: &Value) -> Option<u64> {
    let number = match value {
        Value::Number(number) if number.is_u64() => return number.as_u64(),
        Value::Number(number) => number.as_f64()?,
        Value::String(text) => text.trim().parse().ok()?,
        _ => return None,
    };
    (number >= 0.0).then_some(number as u64)
}

/// The items of an array. A single value stands for an array of that value.
pub(super) fn items(value: &Value) -> &[Value] {
    match value {
        Value::Null => &[],
        Value::Array(items) => items,
        one => std::slice::from_ref(one),
    }
}

/// An object of one field. Unlike `json!`, this does not copy the value.
pub(super) fn object(name: &str, value: impl Into<Value>) -> Value {
    Value::from_iter([(name, value.into())])
}
