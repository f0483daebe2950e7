//! The key `output`: the JSON schema of an agent's answer.

use serde_json::Value;

use crate::check_schema;

const KEYWORDS: &str = "type enum const title description default examples deprecated readOnly \
    writeOnly format properties required additionalProperties patternProperties propertyNames \
    minProperties maxProperties dependentRequired dependentSchemas dependencies \
    unevaluatedProperties items prefixItems additionalItems contains minContains maxContains \
    minItems maxItems uniqueItems unevaluatedItems minLength maxLength pattern minimum maximum \
    exclusiveMinimum exclusiveMaximum multipleOf allOf anyOf oneOf not if then else definitions \
    contentEncoding contentMediaType contentSchema";
const EXAMPLE: &str =
    r#"{ type = "object", properties = { name = { type = "string" } }, required = ["name"] }"#;

/// Also refuses an unknown keyword. JSON Schema ignores one, so a misspelt rule would enforce
/// nothing.
pub(super) fn check(schema: &Value) -> Result<(), String> {
    check_schema(schema).map_err(|error| format!("`output` is wrong: {error}"))?;
    match unknown_keyword(schema) {
        Some(unknown) => Err(format!(
            "`{unknown}` is no keyword of JSON Schema; `output` looks like {EXAMPLE}"
        )),
        None => Ok(()),
    }
}

fn unknown_keyword(root: &Value) -> Option<&str> {
    let mut schemas = vec![root];
    while let Some(schema) = schemas.pop() {
        let Some(rules) = schema.as_object() else {
            continue;
        };
        if let Some(unknown) = rules.keys().find(|key| !is_keyword(key)) {
            return Some(unknown);
        }
        if let Some(properties) = schema["properties"].as_object() {
            schemas.extend(properties.values());
        }
        schemas.extend(schema.get("items"));
    }
    None
}

fn is_keyword(key: &str) -> bool {
    key.starts_with('$') || key.starts_with("x-") || KEYWORDS.split(' ').any(|known| known == key)
}
