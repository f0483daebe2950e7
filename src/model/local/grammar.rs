//! Grammars that hold the model to the schemas of its tools and of its answer.
//!
//! A schema that no grammar can express is left to the runtime, which checks every call and answer.

use llguidance::api::TopLevelGrammar;
use llguidance::{Matcher, ParserFactory};
use serde_json::{Value, json};

use super::BoxError;
use crate::model::request::ToolSpec;

/// Accepts a list of calls of `tools`.
pub(super) fn calls<'a>(
    factory: &ParserFactory,
    tools: impl IntoIterator<Item = &'a ToolSpec>,
) -> Result<Matcher, BoxError> {
    let calls = tools.into_iter().map(|tool| {
        let opening = json!(format!(r#"{{"name": "{}", "arguments": "#, tool.name));
        let schema = arguments(factory, tool);
        format!(r#"{opening} %json {schema} "}}""#)
    });
    let calls = calls.collect::<Vec<_>>().join("\n    | ");
    let rules = format!("start: \"[\" call (\", \" call)* \"]\"\ncall: {calls}\n");
    let parser = factory.create_parser(TopLevelGrammar::from_lark(rules))?;
    Ok(Matcher::new(Ok(parser)))
}

/// Accepts JSON that matches `schema`.
pub(super) fn answer(factory: &ParserFactory, schema: &Value) -> Result<Matcher, BoxError> {
    let compile = |schema| factory.create_parser(TopLevelGrammar::from_json_schema(closed(schema)));
    let parser = compile(schema.clone()).or_else(|_| compile(json!({})))?;
    Ok(Matcher::new(Ok(parser)))
}

/// The schema for a call's arguments, which is any object if no grammar can express the tool's.
fn arguments(factory: &ParserFactory, tool: &ToolSpec) -> Value {
    let schema = closed(Value::clone(&tool.parameters));
    match factory.create_parser(TopLevelGrammar::from_json_schema(schema.clone())) {
        Ok(_) => schema,
        Err(_) => closed(json!({"type": "object"})),
    }
}

/// The schema with fixed spacing, and without room for the fields that this model likes to invent.
fn closed(mut schema: Value) -> Value {
    if let Some(fields) = schema.as_object_mut() {
        let options = json!({
            "item_separator": ", ",
            "key_separator": ": ",
            "whitespace_flexible": false,
            "lenient": true,
        });
        fields.insert("x-guidance".into(), options);
        if fields.contains_key("properties") {
            fields.entry("additionalProperties").or_insert(false.into());
        }
    }
    schema
}
