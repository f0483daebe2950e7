//! Arguments that the host fills in, and that a model neither sees nor chooses.

use indexmap::IndexMap;
use serde_json::Value;

use crate::agent::template;
use crate::{Context, ToolError};

/// How many references are followed. They can form cycles.
const MAX_REFERENCES: usize = 64;

/// Takes `argument` out of a tool's schema, and says whether it was there.
pub(super) fn hide(schema: &mut Value, argument: &str) -> bool {
    hide_in(schema, argument, &schema.clone(), &mut 0)
}

fn hide_in(schema: &mut Value, argument: &str, root: &Value, followed: &mut usize) -> bool {
    let mut was_there = false;
    // The definition is copied, since others may point there too.
    let target = schema["$ref"]
        .as_str()
        .and_then(|to| root.pointer(to.strip_prefix('#')?));
    if let Some(mut target) = target.filter(|_| *followed < MAX_REFERENCES).cloned() {
        *followed += 1;
        was_there = hide_in(&mut target, argument, root, followed);
        if was_there
            && let Value::Object(target) = target
            && let Some(fields) = schema.as_object_mut()
        {
            fields.remove("$ref");
            fields.extend(target);
        }
    }
    let properties = schema.get_mut("properties").and_then(Value::as_object_mut);
    was_there |= properties.is_some_and(|properties| properties.remove(argument).is_some());
    if let Some(Value::Array(required)) = schema.get_mut("required") {
        was_there |= required.iter().any(|name| name == argument);
        required.retain(|name| name != argument);
    }
    for union in ["allOf", "anyOf", "oneOf"] {
        for member in schema
            .get_mut(union)
            .and_then(Value::as_array_mut)
            .into_iter()
            .flatten()
        {
            was_there |= hide_in(member, argument, root, followed);
        }
    }
    was_there
}

/// Puts into `arguments` those of `bound` that a tool with this `schema` takes.
pub(super) fn fill(
    cx: &Context,
    bound: &IndexMap<String, Value>,
    mut schema: Value,
    arguments: &mut Value,
) -> Result<(), ToolError> {
    let Some(arguments) = arguments.as_object_mut() else {
        return Ok(());
    };
    for (name, template) in bound {
        // Remove the model's value even if the schema lacks the argument: a server may read it.
        arguments.remove(name);
        if hide(&mut schema, name) {
            arguments.insert(name.clone(), value(cx, template)?);
        }
    }
    Ok(())
}

/// A placeholder that stands alone keeps its value's type.
fn value(cx: &Context, bound: &Value) -> Result<Value, ToolError> {
    let Value::String(text) = bound else {
        return Ok(bound.clone());
    };
    let alone = text
        .strip_prefix("{{")
        .and_then(|rest| rest.strip_suffix("}}"))
        .filter(|name| !name.contains("}}"));
    let value = match alone
        .map(str::trim)
        .and_then(|name| Some((name, template::lookup(name, cx)?)))
    {
        Some((name, value)) => template::required(name, value),
        None => template::fill_with(text, cx, |name, value| {
            template::required(name, value).map(template::text)
        })
        .map(Value::from),
    };
    match value.map_err(|fault| format!("Not run: {fault}."))? {
        Value::String(text) => Ok(cx.reveal(&text)?.into()),
        other => Ok(other),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn an_argument_is_hidden_behind_references_and_unions_and_stays_in_nested_values() {
        let order = json!({
            "properties": {"customer": {}, "gift": {"$ref": "#/$defs/Order"}},
            "required": ["customer"],
        });
        let mut schema = json!({"anyOf": [{"$ref": "#/$defs/Order"}], "$defs": {"Order": order}});
        assert!(super::hide(&mut schema, "customer"));
        assert_eq!(
            schema["anyOf"],
            json!([{"properties": {"gift": {"$ref": "#/$defs/Order"}}, "required": []}])
        );
        assert_eq!(schema["$defs"]["Order"], order);
        assert!(!super::hide(
            &mut json!({"allOf": [{"$ref": "#"}, {"$ref": "#"}]}),
            "customer"
        ));
    }
}
