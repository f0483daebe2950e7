//! Writes a request as ChatML turns. The model's own template has no place for tools.

use super::calls;
use crate::model::attachments::placeholder;
use crate::model::request::Request;
use crate::{Message, Role};

/// What the model may write next.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Expected {
    CallsOrText,
    Text,
}

/// Each turn's role and text, beginning with the system's.
pub(super) fn turns(request: &Request, expected: Expected) -> Vec<(&'static str, String)> {
    let mut turns = vec![("system", system(request))];
    let mut previous: Option<&Message> = None;
    for message in &request.messages {
        let (role, mut text) = match message.role() {
            Role::User => ("user", message.text()),
            Role::Assistant => (
                "assistant",
                message.text() + &calls::render(message.calls()),
            ),
            Role::Tool => ("user", results(previous, message)),
        };
        for file in message.attachments() {
            text.push('\n');
            text.push_str(&placeholder(file));
        }
        turns.push((role, text));
        previous = Some(message);
    }
    // If this followed all results, the model would never follow one call with another.
    if expected == Expected::Text
        && previous.is_some_and(|last| last.role() == Role::Tool)
        && let Some((_, results)) = turns.last_mut()
    {
        results.push_str("\n\nNow answer my question in one paragraph of your own words.");
    }
    turns
}

fn system(request: &Request) -> String {
    let instructions = request.instructions.trim();
    if request.tools.is_empty() {
        return match instructions {
            "" => "You are a helpful assistant.".to_owned(),
            _ => instructions.to_owned(),
        };
    }
    let example =
        |name| format!(r#"{{"name": "{name}_function", "arguments": {{"parameter": "value"}}}}"#);
    format!(
        "You can call functions. These are available:\n<tools>{}</tools>\n\nTo call one or \
         several, reply with exactly this form and nothing else:\n{}[{}, {}]{}\n\n{instructions}",
        serde_json::to_string(&*request.tools).unwrap_or_default(),
        calls::OPEN,
        example("first"),
        example("second"),
        calls::CLOSE,
    )
}

fn results(calls: Option<&Message>, results: &Message) -> String {
    let pairs = calls
        .into_iter()
        .flat_map(Message::calls)
        .zip(results.results());
    let lines = pairs.map(|(call, result)| {
        let outcome = if result.is_error {
            "failed"
        } else {
            "returned"
        };
        format!("{} {outcome}: {}", call.tool, result.text.trim())
    });
    lines.collect::<Vec<_>>().join("\n")
}
