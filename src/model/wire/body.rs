//! Serializes a request's body, with the user's extra fields merged in.

use std::collections::BTreeMap;

use serde::{Serialize, Serializer};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::text::to_raw;

/// The fields that begin a body. What never changes comes before the conversation, and all else
/// after it, so that each request of a thread begins with the bytes of the one before. The request
/// structs declare their fields in the same order.
const LEADING_FIELDS: [&str; 6] = [
    "model",
    "instructions",
    "system",
    "tools",
    "messages",
    "input",
];

/// What a format's encoder returns.
pub(super) struct Body {
    pub(super) json: Vec<u8>,
    /// Whether the body holds any of the model's earlier reasoning.
    pub(super) has_reasoning: bool,
    /// A hash of all that precedes the reply, if the format binds reasoning to that.
    pub(super) prefix: Option<String>,
}

/// Serializes `request`. In `patches`, objects merge, null removes a field, and `tools` are added
/// to the request's own.
pub(super) fn to_json(request: &impl Serialize, patches: &[Map<String, Value>]) -> Vec<u8> {
    let mut json = Vec::with_capacity(1024);
    write_json(&mut json, request);
    if patches.is_empty() {
        return json;
    }
    let mut fields: BTreeMap<String, &RawValue> =
        serde_json::from_slice(&json).expect("a request is an object");
    // Only the fields that a patch names are parsed, which spares the conversation.
    let mut patched = Map::new();
    for name in patches.iter().flat_map(Map::keys) {
        if let Some(value) = fields.remove(name) {
            let value = serde_json::from_str(value.get()).unwrap_or_default();
            patched.insert(name.clone(), value);
        }
    }
    for patch in patches {
        merge(&mut patched, patch);
    }
    let patched = Vec::from_iter(patched.iter().map(|(name, value)| (name, to_raw(value))));
    for (name, value) in &patched {
        fields.insert((*name).clone(), value);
    }
    // A patch may have turned streaming off, and servers refuse these options without it.
    if fields
        .get("stream")
        .is_none_or(|stream| stream.get() != "true")
    {
        fields.remove("stream_options");
    }
    let mut ordered = Vec::from_iter(fields);
    ordered.sort_by_key(|(name, _)| position(name));
    let mut merged = Vec::with_capacity(json.len());
    serde_json::Serializer::new(&mut merged)
        .collect_map(ordered)
        .expect("JSON values serialize");
    merged
}

pub(super) fn write_json(buffer: &mut Vec<u8>, part: &impl Serialize) {
    serde_json::to_writer(buffer, part).expect("every key in a request is a string");
}

/// For serde's `skip_serializing_if`, which passes a reference.
pub(super) fn is_false(flag: &bool) -> bool {
    !flag
}

fn position(field: &str) -> usize {
    LEADING_FIELDS
        .iter()
        .position(|leading| *leading == field)
        .unwrap_or(LEADING_FIELDS.len())
}

fn merge(fields: &mut Map<String, Value>, patch: &Map<String, Value>) {
    for (name, value) in patch {
        match (fields.get_mut(name), value) {
            (_, Value::Null) => {
                fields.remove(name);
            }
            (Some(Value::Object(fields)), Value::Object(patch)) => merge(fields, patch),
            (Some(Value::Array(tools)), Value::Array(more)) if name == "tools" => {
                tools.extend_from_slice(more);
            }
            (_, Value::Object(patch)) => {
                let mut added = Map::new();
                merge(&mut added, patch);
                // A patch that only removes fields must not create their parent.
                if !added.is_empty() || patch.is_empty() {
                    fields.insert(name.clone(), added.into());
                }
            }
            _ => {
                fields.insert(name.clone(), value.clone());
            }
        }
    }
}
