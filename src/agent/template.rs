//! Fills `{{user}}`, `{{state.KEY}}` and `{{context.KEY}}` into text, and `{{date}}` into
//! instructions.

use std::convert::Infallible;

use serde_json::Value;

use super::Context;
use crate::util::today;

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

/// Puts in what `write` makes of each placeholder's name and value, as [`lookup`] gives it.
pub(crate) fn fill_with<E>(
    template: &str,
    cx: &Context,
    write: impl FnMut(&str, Value) -> Result<String, E>,
) -> Result<String, E> {
    fill_from(template, |name| lookup(name, cx), write)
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

/// Refuses braces that hold no placeholder. Where a template decides whose data is reached, a
/// misspelt name must not pass for text.
pub(crate) fn check(template: &str) -> Result<(), String> {
    for after in template.split("{{").skip(1) {
        let name = after.split_once("}}").map(|(name, _)| name.trim());
        if !name.is_some_and(is_placeholder) {
            return Err("only {{user}}, {{context.KEY}} and {{state.KEY}} can be filled in".into());
        }
    }
    Ok(())
}

fn is_placeholder(name: &str) -> bool {
    name == "user" || source_and_path(name).is_some()
}

/// The counterpart of [`check`] at run time.
pub(crate) fn required(name: &str, value: Value) -> Result<Value, String> {
    if value.is_null() || value == "" {
        Err(format!("this run has no value for {{{{{name}}}}}"))
    } else {
        Ok(value)
    }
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

/// The value for a tool, or `None` if `name` is no placeholder. It is null if it is missing, or if
/// a model has put a redacted, masked or hashed value into the state, which would lead every user
/// to the same folder or record.
pub(crate) fn lookup(name: &str, cx: &Context) -> Option<Value> {
    let value = stored(name, cx)?;
    let is_lost = name.starts_with("state.") && cx.find_lost_value(&text(value.clone())).is_some();
    Some(if is_lost { Value::Null } else { value })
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
