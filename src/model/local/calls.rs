//! Tool calls as the model writes them. A small model needs a grammar to get them right, and a stop
//! to its repeats.

use llguidance::api::TopLevelGrammar;
use llguidance::{Matcher, ParserFactory};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::BoxError;
use crate::model::request::{Request, ToolChoice, ToolSpec};
use crate::turn::parse_arguments;
use crate::{Message, Role, ToolCall};

pub(super) const OPEN: &str = "<tool_call>";
pub(super) const CLOSE: &str = "</tool_call>";

/// After this many steps with calls in one turn, an agent has to answer.
const MAX_STEPS: usize = 6;

pub(super) fn render<'a>(calls: impl Iterator<Item = &'a ToolCall>) -> String {
    let calls: Vec<_> = calls
        .map(|call| {
            format!(
                r#"{{"name": {}, "arguments": {}}}"#,
                json!(call.tool),
                call.arguments
            )
        })
        .collect();
    if calls.is_empty() {
        String::new()
    } else {
        format!("{OPEN}[{}]{CLOSE}", calls.join(", "))
    }
}

/// The calls that the agent has made since the user's last message.
pub(super) struct PastCalls {
    calls: Vec<ToolCall>,
    /// The tools that succeeded in its last step. Unless it is stopped, the model keeps calling
    /// them with the same question in other words.
    just_used: Vec<String>,
}

impl PastCalls {
    /// `None` if the agent may make no more calls.
    pub(super) fn of(request: &Request) -> Option<Self> {
        let is_own_step = |message: &&Message| {
            message.role() == Role::Assistant && message.author() == Some(&request.agent)
        };
        let turn = request
            .messages
            .iter()
            .rev()
            .take_while(|message| message.role() != Role::User);
        let steps: Vec<_> = turn.filter(is_own_step).collect();
        let just_used = match request.messages.last_chunk() {
            Some([step, results]) if is_own_step(&step) => {
                let worked = step
                    .calls()
                    .zip(results.results())
                    .filter(|(_, result)| !result.is_error);
                worked.map(|(call, _)| call.tool.clone()).collect()
            }
            _ => Vec::new(),
        };
        let calls = steps
            .iter()
            .flat_map(|message| message.calls())
            .cloned()
            .collect();
        let may_call = !request.tools.is_empty()
            && request.tool_choice != ToolChoice::None
            && steps.len() < MAX_STEPS;
        may_call.then_some(Self { calls, just_used })
    }

    /// Whether the list that is being written has come to the name of a tool that was just used.
    pub(super) fn repeats_last_step(&self, list: &[u8]) -> bool {
        let list = String::from_utf8_lossy(list);
        self.just_used
            .iter()
            .any(|tool| list.contains(&format!(r#"{{"name": "{tool}""#)))
    }

    /// Adds a call. Returns false, and adds nothing, if the same call was made before.
    pub(super) fn add(&mut self, call: &ToolCall) -> bool {
        let is_same = |other: &ToolCall| {
            other.tool == call.tool
                && parse_arguments(&other.arguments) == parse_arguments(&call.arguments)
        };
        let is_new = !self.calls.iter().any(is_same);
        if is_new {
            self.calls.push(call.clone());
        }
        is_new
    }
}

/// Accepts a list of calls of `tools`. A schema that the grammar cannot express is checked later,
/// like any other.
pub(super) fn grammar(factory: &ParserFactory, tools: &[ToolSpec]) -> Result<Matcher, BoxError> {
    let parser = |schema| factory.create_parser(TopLevelGrammar::from_json_schema(schema));
    let lark = |rules| factory.create_parser(TopLevelGrammar::from_lark(rules));
    let calls = tools.iter().map(|tool| {
        let schema = Some(closed(&tool.parameters)).filter(|schema| parser(schema.clone()).is_ok());
        let opening = json!(format!(r#"{{"name": "{}", "arguments": "#, tool.name));
        format!(
            r#"{opening} %json {} "}}""#,
            schema.unwrap_or_else(|| closed(&json!({"type": "object"})))
        )
    });
    let calls = calls.collect::<Vec<_>>().join("\n    | ");
    Ok(Matcher::new(Ok(lark(format!(
        "start: \"[\" call (\", \" call)* \"]\"\ncall: {calls}\n"
    ))?)))
}

/// The schema with fixed spacing, and without room for the arguments that this model likes to
/// invent.
fn closed(schema: &Value) -> Value {
    let mut schema = schema.clone();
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

/// The calls in a list that was written up to the end of one of them.
pub(super) fn parse(list: &[u8]) -> Option<Vec<ToolCall>> {
    #[derive(Deserialize)]
    struct Written {
        name: String,
        arguments: Box<RawValue>,
    }
    let list = str::from_utf8(list).ok()?.trim_end_matches([' ', ',', ']']);
    let calls: Vec<Written> = serde_json::from_str(&format!("{list}]")).ok()?;
    Some(
        calls
            .into_iter()
            .map(|call| ToolCall::new("", call.name, call.arguments.get()))
            .collect(),
    )
}
