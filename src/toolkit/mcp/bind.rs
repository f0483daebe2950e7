//! Arguments that the host fills in, and that a model neither sees nor chooses.

use serde_json::Value;

use crate::agent::template;
use crate::{Context, ToolError};

/// Takes `argument` out of a tool's schema, and says whether it was there.
pub(super) fn hide(schema: &mut Value, argument: &str) -> bool {
    // A root that only points to its definition gets a copy, since others may point there too.
    let target = schema["$ref"].as_str().and_then(|to| schema.pointer(to.strip_prefix('#')?)?.as_object().cloned());
    if let (Some(target), Some(root)) = (target, schema.as_object_mut()) {
        root.remove("$ref");
        root.extend(target);
    }
    hide_in(schema, argument)
}

fn hide_in(schema: &mut Value, argument: &str) -> bool {
    let properties = schema.get_mut("properties").and_then(Value::as_object_mut);
    let mut was_there = properties.is_some_and(|properties| properties.remove(argument).is_some());
    if let Some(Value::Array(required)) = schema.get_mut("required") {
        was_there |= required.iter().any(|name| name == argument);
        required.retain(|name| name != argument);
    }
    for union in ["allOf", "anyOf", "oneOf"] {
        for member in schema.get_mut(union).and_then(Value::as_array_mut).into_iter().flatten() {
            was_there |= hide_in(member, argument);
        }
    }
    was_there
}

/// A placeholder that stands alone keeps its value's type.
pub(super) fn value(cx: &Context, bound: &Value) -> Result<Value, ToolError> {
    let Value::String(text) = bound else { return Ok(bound.clone()) };
    let alone = text.strip_prefix("{{").and_then(|rest| rest.strip_suffix("}}")).filter(|name| !name.contains("}}"));
    let value = match alone.map(str::trim).and_then(|name| Some((name, template::lookup(name, cx)?))) {
        Some((name, value)) => template::required(name, value),
        None => template::fill_with(text, cx, |name, value| template::required(name, value).map(template::text))
            .map(Value::from),
    };
    match value.map_err(|fault| format!("Not run: {fault}."))? {
        Value::String(text) => Ok(cx.reveal(&text)?.into()),
        other => Ok(other),
    }
}
