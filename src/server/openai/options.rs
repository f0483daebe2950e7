//! The fields that requests to both APIs have.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::Ask;
use crate::model::{ToolChoice, ToolSpec};
use crate::server::Caller;
use crate::server::error::ApiError;

#[derive(Serialize, Deserialize, JsonSchema)]
pub(super) struct Options {
    /// Whom an operator asks for. Ignored for any other caller.
    user: Option<String>,
    /// Stands for `user` if that is absent.
    safety_identifier: Option<String>,
    /// Functions that the client runs. Tools of other types are ignored.
    pub(super) tools: Option<Vec<Value>>,
    #[serde(default)]
    pub(super) tool_choice: Value,
}

impl Options {
    /// Chat programs send an id of their own for each user, so only an operator's is heeded.
    pub(super) fn user_for<'a>(&'a self, caller: &'a Caller) -> Option<&'a str> {
        if !caller.is_operator {
            return Some(&caller.name);
        }
        [&self.user, &self.safety_identifier]
            .into_iter()
            .filter_map(Option::as_deref)
            .find(|user| !user.is_empty())
    }

    /// Gives an ask the client's tools.
    pub(super) fn offer_tools(&self, ask: Ask) -> Result<Ask, ApiError> {
        let functions = self.tools.iter().flatten();
        let functions = functions.filter(|tool| tool["type"] == "function");
        let mut specs = Vec::from_iter(functions.map(function).map(spec));

        // Chat Completions has a choice's settings one level further down than Responses.
        let choice = self
            .tool_choice
            .get("allowed_tools")
            .unwrap_or(&self.tool_choice);
        if let Some(allowed) = choice["tools"].as_array() {
            specs.retain(|spec| allowed.iter().any(|it| function(it)["name"] == spec.name));
        }
        let choice = match choice.get("mode").unwrap_or(choice) {
            Value::Null => ToolChoice::Auto,
            mode if mode == "auto" => ToolChoice::Auto,
            mode if mode == "none" => ToolChoice::None,
            mode if mode == "required" => ToolChoice::Required,
            named => match function(named)["name"].as_str() {
                Some(name) => ToolChoice::Tool(name.into()),
                None => {
                    let why = "`tool_choice` must be auto, none, required or one of the functions";
                    return Err(ApiError::input(why));
                }
            },
        };
        Ok(ask.client_tools(specs).client_tool_choice(choice))
    }
}

/// The schema that a `response_format`, or the `format` of a response's `text`, asks for.
pub(super) fn output_schema(format: &Value) -> Option<Value> {
    match format["type"].as_str()? {
        "json_schema" => Some(format.get("json_schema").unwrap_or(format)["schema"].clone()),
        "json_object" => Some(json!({"type": "object"})),
        _ => None,
    }
}

fn function(tool: &Value) -> &Value {
    tool.get("function").unwrap_or(tool)
}

fn spec(function: &Value) -> ToolSpec {
    let text = |key: &str| function[key].as_str().unwrap_or_default();
    let parameters = match &function["parameters"] {
        Value::Null => json!({"type": "object"}),
        schema => schema.clone(),
    };
    ToolSpec::new(text("name"), text("description"), parameters)
}
