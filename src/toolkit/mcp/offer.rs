//! Turns a server's tools into ones that a model can be offered, and their results into text.

use std::collections::HashMap;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use indexmap::IndexMap;
use serde_json::{Value, json};

use super::{Remote, bind};
use crate::agent::service::Service;
use crate::model::ToolSpec;
use crate::util::{excerpt, suggest};
use crate::{Attachment, Context, Output, Tool, ToolError};

const DESCRIPTION_BYTES: usize = 16 << 10;

#[derive(Debug, Default)]
pub(super) struct Offer {
    /// By the server's own names.
    pub(super) tools: IndexMap<String, Tool>,
    pub(super) skipped: Vec<String>,
}

impl Offer {
    pub(super) fn new(remote: &Arc<Remote>, listed: Vec<Value>) -> Result<Self, String> {
        let (server, mut offer) = (&remote.dialer.server, Self::default());
        let takes = |argument: &str, tool: &Value| bind::hide(&mut tool["inputSchema"].clone(), argument);
        // A misspelt name would leave the real argument to the model.
        if let Some(unknown) = server.bound.keys().find(|argument| !listed.iter().any(|tool| takes(argument, tool))) {
            let known = listed.iter().filter_map(|tool| tool["inputSchema"]["properties"].as_object()).flatten();
            let hint = suggest(unknown, known.map(|(name, _)| name.as_str()));
            return Err(server.blame(&format!("has no tool with an argument `{unknown}` to bind; {hint}")));
        }
        let own_names: Vec<_> = listed.iter().map(|tool| tool["name"].as_str().unwrap_or_default()).collect();
        for ((own_name, name), listed) in own_names.iter().zip(names(&server.name, &own_names)).zip(&listed) {
            let tool = match *own_name {
                "" => Err("it has no name".to_owned()),
                _ if offer.tools.contains_key(*own_name) => Err("it is listed twice".to_owned()),
                _ => tool(remote, name, own_name, listed),
            };
            match tool {
                Ok(tool) => drop(offer.tools.insert((*own_name).to_owned(), tool)),
                Err(fault) => {
                    let note =
                        server.blame(&format!("has a tool `{}` that is left out: {fault}", excerpt(own_name, 128)));
                    tracing::warn!(parent: None, "{note}");
                    offer.skipped.push(note);
                }
            }
        }
        Ok(offer)
    }
}

/// A name that is legal as it stands never changes, whatever other tools the server gains.
fn names(server: &str, tools: &[&str]) -> Vec<String> {
    let legal =
        |tool: &&str| format!("{server}_{}", tool.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_"));
    let mut uses = HashMap::<_, usize>::new();
    tools.iter().for_each(|tool| *uses.entry(legal(tool)).or_default() += 1);
    let name = |tool: &&str| match legal(tool) {
        name if ToolSpec::is_legal_name(&name) && (name.ends_with(tool) || uses[&name] == 1) => name,
        name => ToolSpec::distinct_name(&name, tool),
    };
    tools.iter().map(name).collect()
}

fn tool(remote: &Arc<Remote>, name: String, own_name: &str, listed: &Value) -> Result<Tool, String> {
    let server = &remote.dialer.server;
    let mut schema = listed.get("inputSchema").filter(|schema| !schema.is_null()).cloned().unwrap_or_else(|| json!({}));
    let bound: Arc<[_]> =
        server.bound.clone().into_iter().filter(|(argument, _)| bind::hide(&mut schema, argument)).collect();
    let description = ["description", "title"].iter().find_map(|key| listed[key].as_str()).unwrap_or_default();
    let (service, own_name): (Arc<dyn Service>, Arc<str>) = (remote.clone(), own_name.into());
    let remote = remote.clone();
    let call = move |cx: Context, mut arguments: Value| {
        let (remote, own_name, bound) = (remote.clone(), own_name.clone(), bound.clone());
        async move {
            // Also where the schema does not name them, since a server may read them all the same.
            if let Some(arguments) = arguments.as_object_mut() {
                arguments.retain(|argument, _| !remote.dialer.server.bound.contains_key(argument));
            }
            for (argument, value) in &*bound {
                arguments[argument] = bind::value(&cx, value)?;
            }
            let session = cx.facilities().lines.session(&(remote as _)).await;
            session.map_err(|fault| format!("Not run: {fault}"))?.call(&cx, &own_name, arguments).await
        }
    };
    let tool = Tool::with_schema(name, excerpt(description, DESCRIPTION_BYTES), schema, call).served_by(service)?;
    Ok(server.timeout.into_iter().fold(tool, Tool::timeout))
}

pub(super) fn output(result: &Value) -> Result<Output, ToolError> {
    let blocks = result["content"].as_array().map_or(&[][..], Vec::as_slice);
    let (mut parts, mut files, is_error) = (Vec::new(), Vec::new(), result["isError"] == true);
    for block in blocks {
        match attachment(block).filter(|_| !is_error) {
            Some(file) => files.push(file),
            None => parts.push(text(block)),
        }
    }
    let mut text = parts.join("\n");
    // A server is meant to repeat it as text, and some do not.
    if let Some(structured) =
        result.get("structuredContent").filter(|data| text.is_empty() || !is_in(&text, data, &mut 0))
    {
        text = format!("{text}\n{structured}").trim_start().to_owned();
    }
    if is_error { Err(ToolError::new(text)) } else { Ok(files.into_iter().fold(Output::text(text), Output::attach)) }
}

/// Whether `text` has the values of `data`, judged by the first few.
fn is_in(text: &str, data: &Value, seen: &mut usize) -> bool {
    *seen += 1;
    match data {
        _ if *seen > 64 => true,
        Value::Object(fields) => fields.values().all(|field| is_in(text, field, seen)),
        Value::Array(items) => items.iter().all(|item| is_in(text, item, seen)),
        Value::String(word) => text.contains(word) || !word.is_ascii() || text.contains(&data.to_string()),
        Value::Number(number) => text.contains(&number.to_string()),
        Value::Null | Value::Bool(_) => true,
    }
}

fn attachment(block: &Value) -> Option<Attachment> {
    Attachment::new(STANDARD.decode(block["data"].as_str().or(block["resource"]["blob"].as_str())?).ok()?).ok()
}

fn text(block: &Value) -> String {
    let content = block.get("resource").unwrap_or(block);
    let field = |name: &str| content[name].as_str();
    match (field("text"), field("uri")) {
        (Some(text), None) => text.to_owned(),
        (Some(text), Some(uri)) => format!("[{uri}]\n{text}"),
        (None, Some(uri)) if block["type"] == "resource_link" => {
            format!("[A link to {uri}] {}", field("description").unwrap_or_default())
        }
        (None, _) => format!("[Content of type {}, which cannot be shown.]", field("mimeType").unwrap_or("unknown")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn structured_content_is_added_unless_the_text_has_it() {
        let said = |text: &str| output(&json!({"content": [{"text": text}], "structuredContent": {"rows": [17, "b"]}}));
        assert_eq!(said("Two rows."), Ok(Output::text("Two rows.\n{\"rows\":[17,\"b\"]}")));
        assert_eq!(said("17 and b"), Ok(Output::text("17 and b")));
    }
}
