//! Checks a value against the wait that it is for.

use serde_json::Value;

use crate::WaitKind;
use crate::schema::Schema;
use crate::state::check_depth;
use crate::util::{excerpt, list};
use crate::writing::{fold, is_blank};

/// Gives `value` in the form that the wait takes, or says why that cannot take it. `kind` has real
/// values in place of placeholders.
pub(super) fn check(kind: &WaitKind, value: Value) -> Result<Value, String> {
    match kind {
        WaitKind::Question {
            schema: Some(schema),
            ..
        } => typed(&schema.clone().into(), value),
        WaitKind::Question { choices, .. } => match value {
            Value::String(text) if is_blank(&text) => Err("it is empty".into()),
            Value::String(text) if choices.is_empty() => Ok(text.into()),
            Value::String(text) => choice(choices, &text),
            Value::Number(_) | Value::Bool(_) if !choices.is_empty() => {
                choice(choices, &value.to_string())
            }
            _ => Err("it must be text".into()),
        },
        WaitKind::Signal {
            schema: Some(schema),
            ..
        } => Schema::from(schema.clone()).check(&value).map(|()| value),
        WaitKind::Signal { .. } | WaitKind::Tool { .. } => Ok(value),
        WaitKind::Approval { .. } => Err("an approval is approved or rejected".into()),
        WaitKind::Timer => Err("a timer takes none".into()),
    }
}

/// People type text, so a string may hold the JSON of the answer.
fn typed(schema: &Schema, value: Value) -> Result<Value, String> {
    let Err(fault) = schema.check(&value) else {
        return Ok(value);
    };
    let Some(json) = value
        .as_str()
        .and_then(|text| serde_json::from_str(text).ok())
    else {
        return Err(fault);
    };
    check_depth(&json)?;
    schema.check(&json).map(|()| json)
}

/// The choice that `text` names, in whatever case and width unless that leaves a doubt.
fn choice(choices: &[String], text: &str) -> Result<Value, String> {
    let typed = fold(text.trim());
    let exact = choices.iter().find(|choice| choice.trim() == text.trim());
    let mut alike = choices.iter().filter(|choice| fold(choice.trim()) == typed);
    let only = alike.next().filter(|_| alike.next().is_none());
    let chosen = exact.or(only).ok_or_else(|| {
        let choices = list(choices.iter().map(String::as_str));
        format!("it must be one of: {}", excerpt(&choices, 1000))
    })?;
    Ok(chosen.as_str().into())
}
