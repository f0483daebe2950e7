//! Turns a server's tools into ones that a model can be offered.

use std::collections::HashMap;
use std::sync::Arc;

use indexmap::IndexMap;
use serde_json::{Value, json};

use super::{McpService, bind};
use crate::agent::service::Service;
use crate::model::ToolSpec;
use crate::util::{excerpt, suggest};
use crate::{Context, Tool};

const DESCRIPTION_BYTES: usize = 16 << 10;

#[derive(Debug, Default)]
pub(super) struct Toolset {
    /// By the server's own names.
    pub(super) tools: IndexMap<String, Tool>,
    pub(super) skipped: Vec<String>,
}

impl Toolset {
    pub(super) fn new(
        mcp_service: &Arc<McpService>,
        listed: &[Value],
        instructions: &str,
    ) -> Result<Self, String> {
        let server = &mcp_service.connector.server;
        let mut toolset = Self::default();
        let takes =
            |argument: &str, tool: &Value| bind::hide(&mut tool["inputSchema"].clone(), argument);
        // A misspelt name would leave the real argument to the model.
        if let Some(unknown) = server
            .bound
            .keys()
            .find(|argument| !listed.iter().any(|tool| takes(argument, tool)))
        {
            let known = listed
                .iter()
                .filter_map(|tool| tool["inputSchema"]["properties"].as_object())
                .flatten();
            let hint = suggest(unknown, known.map(|(name, _)| name.as_str()));
            return Err(server.error_text(&format!(
                "has no tool with an argument `{unknown}` to bind; {hint}"
            )));
        }
        let guidance = guidance(&server.name, instructions);
        let own_names: Vec<_> = listed
            .iter()
            .map(|tool| tool["name"].as_str().unwrap_or_default())
            .collect();
        for ((own_name, name), listed) in own_names
            .iter()
            .zip(names(&server.name, &own_names))
            .zip(listed)
        {
            let tool = match *own_name {
                "" => Err("it has no name".to_owned()),
                _ if toolset.tools.contains_key(*own_name) => Err("it is listed twice".to_owned()),
                _ => tool(mcp_service, name, own_name, listed),
            };
            match tool {
                Ok(tool) => {
                    toolset
                        .tools
                        .insert((*own_name).to_owned(), tool.instructions(&guidance));
                }
                Err(fault) => {
                    let note = server.error_text(&format!(
                        "has a tool `{}` that is left out: {fault}",
                        excerpt(own_name, 128)
                    ));
                    tracing::warn!(parent: None, "{note}");
                    toolset.skipped.push(note);
                }
            }
        }
        Ok(toolset)
    }
}

/// The names that a model is offered. One that is legal as it stands never changes, whatever other
/// tools the server gains.
fn names(server: &str, tools: &[&str]) -> Vec<String> {
    let is_illegal = |c: char| !c.is_ascii_alphanumeric() && c != '-' && c != '_';
    let prefixed = |tool: &str| format!("{server}_{}", tool.replace(is_illegal, "_"));
    let mut uses = HashMap::<_, usize>::new();
    for tool in tools {
        *uses.entry(prefixed(tool)).or_default() += 1;
    }
    let mut names = Vec::new();
    for tool in tools {
        let name = prefixed(tool);
        let is_ambiguous = tool.contains(is_illegal) && uses[&name] > 1;
        if ToolSpec::is_legal_name(&name) && !is_ambiguous {
            names.push(name);
        } else {
            names.push(ToolSpec::distinct_name(&name, tool));
        }
    }
    names
}

/// What the server says about using its tools, for the instructions of each agent that has one.
fn guidance(server: &str, instructions: &str) -> String {
    match instructions.trim() {
        "" => String::new(),
        text => format!(
            "The MCP server `{server}`, whose tools' names begin with `{server}_`, says this \
             about them:\n{}",
            excerpt(text, DESCRIPTION_BYTES)
        ),
    }
}

fn tool(
    mcp_service: &Arc<McpService>,
    name: String,
    own_name: &str,
    listed: &Value,
) -> Result<Tool, String> {
    if listed["execution"]["taskSupport"] == "required" {
        return Err("it runs only as a task of MCP, which greenroom does not start".into());
    }
    let server = &mcp_service.connector.server;
    let mut schema = listed
        .get("inputSchema")
        .filter(|schema| !schema.is_null())
        .cloned()
        .unwrap_or_else(|| json!({}));
    for argument in server.bound.keys() {
        bind::hide(&mut schema, argument);
    }
    let description = ["description", "title"]
        .iter()
        .find_map(|key| listed[key].as_str())
        .unwrap_or_default();
    let service: Arc<dyn Service> = mcp_service.clone();
    let own_name: Arc<str> = own_name.into();
    let call = move |cx: Context, arguments: Value| {
        let service = service.clone();
        let own_name = own_name.clone();
        async move {
            let session = cx.services().connections.session(&service).await;
            session
                .map_err(|fault| format!("Not run: {fault}"))?
                .call(&cx, &own_name, arguments)
                .await
        }
    };
    let tool = Tool::with_schema(name, excerpt(description, DESCRIPTION_BYTES), schema, call)
        .served_by(mcp_service.clone())?;
    Ok(match server.timeout {
        Some(timeout) => tool.timeout(timeout),
        None => tool,
    })
}
