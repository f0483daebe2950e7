//! Fills `{{user}}`, `{{state.KEY}}` and `{{context.KEY}}` into instructions.

use serde_json::Value;

use super::Context;

/// Longer than any real placeholder. It keeps text that is full of braces from taking quadratic time.
const LONGEST: usize = 256;

/// One pass, so that a value that looks like a placeholder stays as it is.
pub(super) fn fill(template: &str, cx: &Context) -> String {
    let mut filled = String::with_capacity(template.len());
    let mut rest = template;
    while let Some((before, after)) = rest.split_once("{{") {
        filled.push_str(before);
        let name = after[..after.floor_char_boundary(LONGEST)].split_once("}}").map(|(name, _)| name);
        match name.and_then(|name| Some((name.len(), lookup(name.trim(), cx)?))) {
            Some((length, value)) => {
                filled.push_str(&value);
                rest = &after[length + 2..];
            }
            None => {
                filled.push('{');
                rest = &rest[before.len() + 1..];
            }
        }
    }
    filled + rest
}

/// `None` if `name` is no placeholder.
fn lookup(name: &str, cx: &Context) -> Option<String> {
    if name == "user" {
        return Some(cx.user().unwrap_or_default().to_owned());
    }
    let (source, path) = name.split_once('.').filter(|(_, path)| !path.contains(['{', '\n']))?;
    let (state, mut keys) = (cx.thread_state(), path.split('.'));
    let root = match source {
        "state" => state.value(keys.next()?),
        "context" => Some(cx.context_value()),
        _ => return None,
    };
    Some(match root.and_then(|root| keys.try_fold(root, |value, key| value.get(key))) {
        None | Some(Value::Null) => String::new(),
        Some(Value::String(text)) => text.clone(),
        Some(other) => other.to_string(),
    })
}
