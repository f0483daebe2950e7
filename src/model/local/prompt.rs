//! Writes a request as ChatML turns. The model's own template has no place for tools.

use super::calls;
use crate::model::Request;
use crate::model::attachments::placeholder;
use crate::{Message, Role};

/// Each turn's role and text, beginning with the system's. With `must_answer` it asks for text
/// after results, which it cannot always do, since the model would then never follow one call with
/// another.
pub(super) fn turns(request: &Request, must_answer: bool) -> Vec<(&'static str, String)> {
    let mut turns = vec![("system", system(request))];
    let mut previous: Option<&Message> = None;
    for message in &request.messages {
        turns.push(match message.role() {
            Role::User => ("user", message.text()),
            Role::Assistant => (
                "assistant",
                message.text() + &calls::render(message.calls()),
            ),
            Role::Tool => ("user", results(previous, message)),
        });
        if let Some((_, text)) = turns.last_mut() {
            text.extend(
                message
                    .attachments()
                    .map(|file| format!("\n{}", placeholder(file))),
            );
        }
        previous = Some(message);
    }
    if let Some((_, results)) = turns
        .last_mut()
        .filter(|_| must_answer && previous.is_some_and(|last| last.role() == Role::Tool))
    {
        results.push_str("\n\nNow answer my question in one paragraph of your own words.");
    }
    turns
}

fn system(request: &Request) -> String {
    let instructions = request.instructions.trim();
    if request.tools.is_empty() {
        return if instructions.is_empty() {
            "You are a helpful assistant."
        } else {
            instructions
        }
        .to_owned();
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
        format!(
            "{} {}: {}",
            call.tool,
            if result.is_error {
                "failed"
            } else {
                "returned"
            },
            result.text.trim()
        )
    });
    lines.collect::<Vec<_>>().join("\n")
}
