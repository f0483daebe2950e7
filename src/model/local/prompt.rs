//! Writes a request as ChatML turns. The model's own template has no place for tools.

use super::llama::WINDOW;
use super::vocabulary::Vocabulary;
use super::{BoxError, calls};
use crate::model::attachments::placeholder;
use crate::model::request::Request;
use crate::util::excerpt;
use crate::{Message, ModelError, ModelErrorKind, Role};

/// A prompt must leave room for at least this much of a reply.
const LEAST_ROOM: usize = 64;
/// No text that fits the window is longer, so a longer one is not even tokenized.
const MAX_BYTES: usize = WINDOW * 128;

/// How much of the user's message is repeated after results.
const REMINDER_BYTES: usize = 400;

/// What the model may write next.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Expected {
    CallsOrAnswer,
    Answer,
}

/// The tokens of the prompt, up to the opening of the model's own turn.
pub(super) fn encode(
    request: &Request,
    expected: Expected,
    vocabulary: &Vocabulary,
) -> Result<Vec<u32>, BoxError> {
    let turns = turns(request, expected);
    if turns.iter().map(|(_, text)| text.len()).sum::<usize>() > MAX_BYTES {
        return Err(overflow(None).into());
    }
    let mut tokens = Vec::new();
    for (role, text) in turns {
        tokens.push(vocabulary.turn_start);
        tokens.extend(vocabulary.encode(&format!("{role}\n{text}"))?);
        tokens.push(vocabulary.turn_end);
        tokens.extend(vocabulary.encode("\n")?);
    }
    tokens.push(vocabulary.turn_start);
    tokens.extend(vocabulary.encode("assistant\n")?);
    if tokens.len() + LEAST_ROOM > WINDOW {
        return Err(overflow(Some(tokens.len() as u64)).into());
    }
    Ok(tokens)
}

fn overflow(input_tokens: Option<u64>) -> ModelError {
    let message = format!(
        "the conversation is longer than the {WINDOW} tokens that the embedded model can read"
    );
    ModelError::new(ModelErrorKind::ContextOverflow, message)
        .with_sizes(Some(WINDOW as u64), input_tokens)
}

/// Each turn's role and text, beginning with the system's.
fn turns(request: &Request, expected: Expected) -> Vec<(&'static str, String)> {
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
    if ends_with_results(request)
        && let Some((_, results)) = turns.last_mut()
    {
        results.push_str("\n\n");
        results.push_str(&next_step(request, expected));
    }
    turns
}

pub(super) fn ends_with_results(request: &Request) -> bool {
    let last = request.messages.last();
    last.is_some_and(|last| last.role() == Role::Tool)
}

/// What the model is told after results. Without it, the model asks again for what it has just got.
/// To decide and to answer it needs different words: a reminder of the question keeps it from
/// making a further call, and any mention of calls derails its answer.
fn next_step(request: &Request, expected: Expected) -> String {
    if expected == Expected::CallsOrAnswer {
        return "Now write your answer, or make the next call.".into();
    }
    let mut latest_first = request.messages.iter().rev();
    let question = latest_first.find(|message| message.role() == Role::User);
    let question = question.map(Message::text).unwrap_or_default();
    let question = excerpt(&question, REMINDER_BYTES);
    match request.output {
        Some(_) => format!("With these results, answer in JSON: {question}"),
        None => format!("With these results, answer in your own words: {question}"),
    }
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
