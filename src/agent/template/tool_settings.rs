//! Placeholders in a tool's settings, such as a folder or a bound argument. They decide whose data
//! is reached, so a misspelt name or a missing value is an error.

use serde_json::Value;

use super::{fill_from, source_and_path, stored, text};
use crate::agent::Context;

/// Puts in what `write` makes of each placeholder's name and value, as [`lookup`] gives it.
pub(crate) fn fill_with<E>(
    template: &str,
    cx: &Context,
    write: impl FnMut(&str, Value) -> Result<String, E>,
) -> Result<String, E> {
    fill_from(template, |name| lookup(name, cx), write)
}

/// Refuses braces that hold no placeholder.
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

/// The value for a tool, or `None` if `name` is no placeholder. It is null if it is missing, or if
/// a model has put a redacted, masked or hashed value into the state, which would lead every user
/// to the same folder or record.
pub(crate) fn lookup(name: &str, cx: &Context) -> Option<Value> {
    let value = stored(name, cx)?;
    let is_lost = name.starts_with("state.") && cx.find_lost_value(&text(value.clone())).is_some();
    Some(if is_lost { Value::Null } else { value })
}
