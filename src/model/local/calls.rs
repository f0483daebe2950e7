//! Tool calls as the model writes them, and the guard against its repeats.

use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;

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
    allows_calls: bool,
}

impl PastCalls {
    pub(super) fn of(request: &Request) -> Self {
        let is_own_step = |message: &&Message| {
            message.role() == Role::Assistant && message.author() == Some(&request.agent)
        };
        let turn = request.messages.iter().rev();
        let turn = turn.take_while(|message| message.role() != Role::User);
        let steps: Vec<_> = turn.filter(is_own_step).collect();
        Self {
            calls: steps
                .iter()
                .flat_map(|step| step.calls())
                .cloned()
                .collect(),
            allows_calls: !request.tools.is_empty()
                && request.tool_choice != ToolChoice::None
                && steps.len() < MAX_STEPS
                && (request.forces_call() || !has_heard_from_every_tool(request)),
        }
    }

    pub(super) fn allows_calls(&self) -> bool {
        self.allows_calls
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

/// Whether the last step called each of several tools, and none failed. Left to choose after such a
/// fan-out, the model asks the same again in other words.
fn has_heard_from_every_tool(request: &Request) -> bool {
    let [.., step, results] = &request.messages[..] else {
        return false;
    };
    let was_called = |tool: &ToolSpec| step.calls().any(|call| call.tool == tool.name);
    request.tools.len() > 1
        && request.tools.iter().all(was_called)
        && !results.results().any(|result| result.is_error)
}

/// The complete calls at the beginning of a list that is being written.
pub(super) fn parse(list: &[u8]) -> Vec<ToolCall> {
    #[derive(Deserialize)]
    struct Written {
        name: String,
        arguments: Box<RawValue>,
    }
    let mut calls = Vec::new();
    let mut rest = list;
    // Each call follows one character of punctuation: the opening bracket, or a comma.
    while let Some((_, next)) = rest.split_first() {
        let mut values = serde_json::Deserializer::from_slice(next).into_iter::<Written>();
        let Some(Ok(call)) = values.next() else {
            break;
        };
        calls.push(ToolCall::new("", call.name, call.arguments.get()));
        rest = &next[values.byte_offset()..];
    }
    calls
}
