//! Turns the result of a call into what a model is shown.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use encoding_rs::{Encoding, UTF_8};
use serde_json::Value;

use super::incoming;
use crate::{Attachment, Output, ToolError};

pub(super) fn output(result: &Value) -> Result<Output, ToolError> {
    let blocks = match &result["content"] {
        Value::Array(blocks) => blocks.as_slice(),
        Value::Null => &[],
        block => std::slice::from_ref(block),
    };
    let is_error = result["isError"] == true;
    let mut parts = Vec::new();
    let mut files = Vec::new();
    for block in blocks {
        if is_for_user_alone(block) {
            parts.push("[Content that is meant for the user alone is left out.]".to_owned());
        } else if let Some(file) = attachment(block).filter(|_| !is_error) {
            files.push(file);
        } else {
            parts.push(text(block));
        }
    }
    // Some servers write `null` for "none".
    let structured = result
        .get("structuredContent")
        .filter(|data| !data.is_null() || blocks.is_empty());
    if let Some(structured) = structured
        && !blocks.iter().any(|block| is_same_json(block, structured))
    {
        parts.push(structured.to_string());
    }
    parts.retain(|part| !part.is_empty());
    let text = parts.join("\n");
    if is_error {
        return Err(ToolError::new(text));
    }
    let mut output = Output::text(text);
    for file in files {
        output = output.attach(file);
    }
    Ok(output)
}

fn is_same_json(block: &Value, structured: &Value) -> bool {
    block["text"]
        .as_str()
        .is_some_and(|text| incoming::parse(text).is_ok_and(|json| json == *structured))
}

fn is_for_user_alone(block: &Value) -> bool {
    let audience = [block, &block["resource"]]
        .into_iter()
        .find_map(|part| part["annotations"]["audience"].as_array());
    audience.is_some_and(|roles| !roles.is_empty() && roles.iter().all(|role| role != "assistant"))
}

fn bytes(block: &Value) -> Option<Vec<u8>> {
    STANDARD
        .decode(
            block["data"]
                .as_str()
                .or(block["resource"]["blob"].as_str())?,
        )
        .ok()
}

fn attachment(block: &Value) -> Option<Attachment> {
    Attachment::new(bytes(block)?).ok()
}

fn text(block: &Value) -> String {
    if let Some(text) = block.as_str() {
        return text.to_owned();
    }
    if block["type"] == "resource_link" {
        return link(block);
    }
    let content = block.get("resource").unwrap_or(block);
    let media_type = content["mimeType"].as_str();
    let text = content["text"]
        .as_str()
        .map(str::to_owned)
        .or_else(|| decode(&bytes(block)?, media_type?));
    let text = text.unwrap_or_else(|| {
        let kind = media_type.or(block["type"].as_str()).unwrap_or("unknown");
        format!("[Content of type {kind}, which cannot be shown.]")
    });
    match content["uri"].as_str() {
        Some(uri) => format!("[{uri}]\n{text}"),
        None => text,
    }
}

fn link(block: &Value) -> String {
    let field = |name: &str| block[name].as_str().filter(|value| !value.is_empty());
    let mut text = format!("[A link to {}", field("uri").unwrap_or_default());
    for name in ["name", "title", "mimeType"] {
        if let Some(value) = field(name) {
            text += &format!(", {name}: {value}");
        }
    }
    format!("{text}] {}", field("description").unwrap_or_default())
        .trim_end()
        .to_owned()
}

/// `bytes` in the character set that `media_type` names, or else in UTF-8. `None` if that is no
/// type of text.
fn decode(bytes: &[u8], media_type: &str) -> Option<String> {
    let media_type = media_type.to_ascii_lowercase();
    let mut parts = media_type.split(';').map(str::trim);
    let essence = parts.next()?;
    let format = essence.rsplit(['/', '+', '-']).next()?;
    let formats = [
        "json",
        "jsonl",
        "ndjson",
        "xml",
        "yaml",
        "toml",
        "csv",
        "sql",
        "javascript",
    ];
    if !essence.starts_with("text/") && !formats.contains(&format) {
        return None;
    }
    let label = parts.find_map(|part| part.strip_prefix("charset="));
    let encoding = label.and_then(|label| Encoding::for_label(label.trim_matches('"').as_bytes()));
    Some(encoding.unwrap_or(UTF_8).decode(bytes).0.into_owned())
}
