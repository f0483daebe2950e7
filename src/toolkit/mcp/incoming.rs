//! Prepares each message of a server for rmcp, on either transport.
//!
//! rmcp passes over a message that it cannot parse, so that the call waits for ever. It also drops
//! the fields that it does not know, and refuses a whole result for one unknown block. So JSON is
//! repaired here first, a reply that is still unreadable becomes an error for its request, and
//! tools and results travel whole inside `_meta`.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use rmcp::ErrorData;
use rmcp::model::{RequestId, ServerJsonRpcMessage};
use serde_json::{Value, json};

pub(super) const MAX_MESSAGE_BYTES: usize = 16 << 20;
const ORIGINAL: &str = "greenroom/original";
const UNREADABLE: &str = "greenroom/unreadable";

/// A string or a number, including those that Python writes although JSON lacks them.
static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r#"(?s)"(?:[^"\\]|\\.)*"|NaN|-?Infinity|-?[0-9]+(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?"#)
});
static MANY_DIGITS: LazyLock<Regex> = LazyLock::new(|| pattern("[0-9.]{19}"));
static REPLY_START: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"\{\s*"(?:jsonrpc|id|result|error)""#));
/// Within a string: a whole surrogate pair, half of one, any other escape, or a control character.
static ESCAPE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}",
        r"|(?<half>\\u[dD][89a-fA-F][0-9a-fA-F]{2})|\\.|(?<control>[\x00-\x1f])",
    ))
});
/// A reply whose id is its first or its last field, apart from the version.
static REPLY_ID: LazyLock<Regex> = LazyLock::new(|| {
    let version = r#""jsonrpc"\s*:\s*"2\.0""#;
    let before = format!(r"\s*(?:{version}\s*,\s*)?");
    let id = r#""id"\s*:\s*"?([0-9]+)"?\s*"#;
    let body = r#""(?:result|error)""#;
    pattern(&format!(
        r"(?s)^\{{{before}(?:{id},{before}{body}|{body}.*{id}(?:,\s*{version}\s*)?\}}$)"
    ))
});

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("the pattern is valid")
}

/// The message in `bytes` as JSON that rmcp can read, or `None` if they hold none that anyone waits
/// for.
///
/// `request` is the one that they must answer, if the transport knows it.
pub(super) fn prepare(bytes: &[u8], request: Option<&RequestId>) -> Option<String> {
    let (text, _) = encoding_rs::UTF_8.decode_with_bom_removal(bytes);
    let text = text.trim();
    let mut message = match parse(text) {
        Ok(message) => message,
        Err(error) => match reply_after_other_text(text) {
            Some(reply) => reply,
            None => return Some(unreadable(&id_in_broken_reply(text, request)?, &error)),
        },
    };
    if message.get("method").is_some() {
        return Some(message.to_string());
    }
    // A line of a log can be JSON too.
    message.get("jsonrpc").or(message.get("result"))?;
    let id = request
        .cloned()
        .or_else(|| serde_json::from_value(message["id"].clone()).ok())?;
    let reply = match message.get_mut("result").map(Value::take) {
        Some(result) if message["error"].is_null() => {
            json!({"jsonrpc": "2.0", "id": id, "result": wrap(result)})
        }
        _ => json!({"jsonrpc": "2.0", "id": id, "error": message["error"]}),
    };
    let reply = reply.to_string();
    match serde_json::from_str::<ServerJsonRpcMessage>(&reply) {
        Ok(_) => Some(reply),
        Err(error) if message["error"].is_null() => Some(unreadable(&id, &error)),
        Err(_) => Some(unreadable(
            &id,
            &format!("its error is {}", message["error"]),
        )),
    }
}

/// A program that prints its progress without a line end puts that in front of its next reply.
fn reply_after_other_text(text: &str) -> Option<Value> {
    let reply = parse(&text[REPLY_START.find(text)?.start()..]).ok()?;
    reply.get("method").is_none().then_some(reply)
}

/// Reads JSON as servers write it. Half a surrogate pair becomes U+FFFD. `NaN` and `Infinity`
/// become strings, and so do numbers that would lose digits, except in a list of tools, whose
/// schemas need them as numbers.
pub(super) fn parse(text: &str) -> serde_json::Result<Value> {
    let message: Value = serde_json::from_str(text)
        .or_else(|_| serde_json::from_str(&repair(text, LongNumbers::Keep)))?;
    if message["result"]["tools"].is_null() && MANY_DIGITS.is_match(text) {
        return serde_json::from_str(&repair(text, LongNumbers::Quote));
    }
    Ok(message)
}

/// Whether `number` fits an integer of 64 bits, or has no more digits than a float holds.
fn is_exact(number: &str) -> bool {
    let mantissa = number.split(['e', 'E']).next().unwrap_or(number);
    let digits = mantissa
        .trim_matches(['-', '0', '.'])
        .bytes()
        .filter(u8::is_ascii_digit)
        .count();
    digits <= 17 || number.parse::<u64>().is_ok() || number.parse::<i64>().is_ok()
}

/// What becomes of a number that would lose digits.
#[derive(Clone, Copy, PartialEq)]
enum LongNumbers {
    Keep,
    Quote,
}

fn repair(text: &str, long_numbers: LongNumbers) -> Cow<'_, str> {
    let repair_escape = |escape: &Captures<'_>| match (escape.name("half"), escape.name("control"))
    {
        (Some(_), _) => r"\ufffd".to_owned(),
        (_, Some(control)) => format!(r"\u{:04x}", control.as_str().as_bytes()[0]),
        _ => escape[0].to_owned(),
    };
    TOKEN.replace_all(text, |token: &Captures<'_>| match &token[0] {
        string if string.starts_with('"') => ESCAPE.replace_all(string, repair_escape).into_owned(),
        number
            if number.ends_with(|c: char| c.is_ascii_digit())
                && (long_numbers == LongNumbers::Keep || is_exact(number)) =>
        {
            number.to_owned()
        }
        number => format!("\"{number}\""),
    })
}

fn id_in_broken_reply(text: &str, request: Option<&RequestId>) -> Option<RequestId> {
    let found = REPLY_ID.captures(text);
    if let Some(request) = request {
        // On a request's own stream, what is no notification and no filler must be the reply.
        let is_reply = found.is_some() || text.starts_with('{') && !text.contains(r#""method""#);
        return is_reply.then(|| request.clone());
    }
    let id = found?.iter().skip(1).flatten().next()?;
    Some(RequestId::Number(id.as_str().parse().ok()?))
}

fn wrap(mut result: Value) -> Value {
    let is_complete = result
        .get("resultType")
        .is_none_or(|kind| kind == "complete");
    if is_complete
        && ["content", "structuredContent", "isError"]
            .iter()
            .any(|key| result.get(key).is_some())
    {
        return json!({"content": [], "_meta": {ORIGINAL: result}});
    }
    for tool in result
        .get_mut("tools")
        .and_then(Value::as_array_mut)
        .into_iter()
        .flatten()
    {
        // rmcp needs the name and the schema, to send the headers that `x-mcp-header` asks for.
        let name = tool["name"].as_str().unwrap_or_default();
        let schema = tool["inputSchema"].as_object().cloned().unwrap_or_default();
        *tool = json!({"name": name, "inputSchema": schema, "_meta": {ORIGINAL: tool}});
    }
    result
}

/// A tool or a call's result as the server sent it, from what rmcp has made of it.
pub(super) fn original(mut wrapped: Value) -> Value {
    match wrapped
        .get_mut("_meta")
        .and_then(|meta| meta.get_mut(ORIGINAL))
    {
        Some(original) => original.take(),
        None => wrapped,
    }
}

/// The message that fails the request `id`, whose reply cannot be read.
pub(super) fn unreadable(id: &RequestId, fault: &dyn std::fmt::Display) -> String {
    let error = ErrorData::parse_error(fault.to_string(), Some(UNREADABLE.into()));
    json!({"jsonrpc": "2.0", "id": id, "error": error}).to_string()
}

/// Whether `error` was made by [`unreadable`], not sent by the server.
pub(super) fn is_unreadable(error: &ErrorData) -> bool {
    error.data.as_ref().is_some_and(|data| data == UNREADABLE)
}
