//! Fills `{{user}}`, `{{state.KEY}}` and `{{context.KEY}}` into text, and `{{date}}` into
//! instructions.

#[cfg(any(feature = "files", feature = "mcp"))]
mod tool_settings;

use std::convert::Infallible;

use serde_json::Value;

use super::Context;
use crate::util::today;
#[cfg(feature = "mcp")]
pub(crate) use tool_settings::lookup;
#[cfg(any(feature = "files", feature = "mcp"))]
pub(crate) use tool_settings::{check, fill_with, required};

/// Longer than any real placeholder. It keeps text that is full of braces from taking quadratic
/// time.
const MAX_NAME_BYTES: usize = 256;

/// Fills in instructions, where a missing value is empty.
pub(super) fn fill(template: &str, cx: &Context) -> String {
    let value_of = |name: &str| match name {
        "date" => Some(today().into()),
        _ => stored(name, cx),
    };
    let Ok(filled) = fill_from(template, value_of, |_, value| {
        Ok::<_, Infallible>(text(value))
    });
    filled
}

/// One pass, so that a value that looks like a placeholder stays as it is.
fn fill_from<E>(
    template: &str,
    value_of: impl Fn(&str) -> Option<Value>,
    mut write: impl FnMut(&str, Value) -> Result<String, E>,
) -> Result<String, E> {
    let mut filled = String::with_capacity(template.len());
    let mut rest = template;
    while let Some((before, after)) = rest.split_once("{{") {
        filled.push_str(before);
        let name = after[..after.floor_char_boundary(MAX_NAME_BYTES)]
            .split_once("}}")
            .map(|(name, _)| name);
        match name.and_then(|name| Some((name, value_of(name.trim())?))) {
            Some((name, value)) => {
                filled.push_str(&write(name.trim(), value)?);
                rest = &after[name.len() + 2..];
            }
            None => {
                filled.push('{');
                rest = &rest[before.len() + 1..];
            }
        }
    }
    Ok(filled + rest)
}

pub(crate) fn text(value: Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text,
        other => other.to_string(),
    }
}

fn source_and_path(name: &str) -> Option<(&str, &str)> {
    let is_valid = |(source, path): &(_, &str)| {
        matches!(*source, "state" | "context") && !path.contains(['{', '\n'])
    };
    name.split_once('.').filter(is_valid)
}

fn stored(name: &str, cx: &Context) -> Option<Value> {
    if name == "user" {
        return Some(cx.user().into());
    }
    let (source, path) = source_and_path(name)?;
    let state = cx.thread_state();
    let mut keys = path.split('.');
    let root = if source == "state" {
        state.value(keys.next()?)
    } else {
        Some(cx.context_value())
    };
    Some(
        root.and_then(|root| keys.try_fold(root, |value, key| value.get(key)))
            .cloned()
            .unwrap_or_default(),
    )
}
