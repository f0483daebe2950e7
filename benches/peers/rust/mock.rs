//! A stateless, scripted stand-in for the OpenAI chat-completions API. Loopback only.
//!
//! Usage: `mock [--port P] [--delay-ms D]`. Prints its address; port 0 picks a free one.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::serve::ListenerExt;
use axum::{Json, Router};
use peers::peer::{DOCUMENT_BYTES, DOCUMENT_TOOL};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::time::Instant;

/// Starts every expert reply, so that a real reply can be told from a tool error.
const EXPERT_MARK: &str = "EXPERT-REPLY";
const EXPERT_FILLER: &str = " The evidence on this question points one way on balance.";
const QUESTION: &str = "What is your view of the proposal?";

#[derive(Deserialize)]
struct Request<'a> {
    model: String,
    #[serde(borrow)]
    messages: Vec<Message<'a>>,
    tools: Option<Vec<Tool>>,
    stream: Option<bool>,
    stream_options: Option<Value>,
}

#[derive(Deserialize)]
struct Message<'a> {
    role: String,
    #[serde(borrow)]
    content: Option<&'a RawValue>,
    tool_calls: Option<Vec<ToolCall>>,
    tool_call_id: Option<String>,
}

#[derive(Deserialize)]
struct ToolCall {
    id: String,
}

#[derive(Deserialize)]
struct Tool {
    function: Function,
}

#[derive(Deserialize)]
struct Function {
    name: String,
    #[serde(default)]
    parameters: Schema,
}

#[derive(Default, Deserialize)]
struct Schema {
    #[serde(default)]
    required: Vec<String>,
}

enum Reply {
    Text(String),
    Calls(Vec<Value>),
}

/// Each tool call must be answered once, by the tool messages that directly follow it.
fn validate(messages: &[Message]) -> Result<(), String> {
    let mut open = HashSet::new();
    for message in messages {
        if message.role == "tool" {
            let id = message.tool_call_id.as_deref().unwrap_or_default();
            if !open.remove(id) {
                return Err(format!("tool message '{id}' answers no open tool call"));
            }
        } else if open.is_empty() {
            open.extend(message.tool_calls.iter().flatten().map(|c| c.id.as_str()));
        } else {
            break;
        }
    }
    match open.iter().next() {
        Some(id) => Err(format!("tool call '{id}' has no tool message")),
        None => Ok(()),
    }
}

fn script(request: &Request) -> Result<Reply, String> {
    let messages = &request.messages;
    let last = messages.last().ok_or("messages must not be empty")?;
    validate(messages)?;

    if last.role == "tool" {
        let results = messages.iter().rev().take_while(|m| m.role == "tool");
        let seen = results.clone().count();
        let real = results.filter(|m| m.content.is_some_and(|c| c.get().contains(EXPERT_MARK)));
        let real = real.count();
        let mut text = format!("Saw {seen} tool results, {real} from experts.");
        // A client that left out or shortened earlier turns would have less to do.
        let is_document = |m: &&Message| m.content.is_some_and(|c| c.get().len() > DOCUMENT_BYTES);
        if let documents @ 1.. = messages.iter().filter(is_document).count() {
            text += &format!(" {documents} documents so far.");
        }
        return Ok(Reply::Text(text));
    }
    if last.role == "user" {
        let tools = request.tools.iter().flatten().map(|t| &t.function);
        let asks = tools.filter(|f| f.name.starts_with("ask_") || f.name == DOCUMENT_TOOL);
        let calls = asks.enumerate().map(|(i, f)| {
            let key = f
                .parameters
                .required
                .first()
                .map_or("question", String::as_str);
            let arguments = match &*f.name {
                DOCUMENT_TOOL => json!({}),
                _ => json!({key: QUESTION}),
            };
            json!({
                "id": format!("call_{}_{i}", messages.len()),
                "type": "function",
                "function": {"name": f.name, "arguments": arguments.to_string()},
            })
        });
        let calls: Vec<_> = calls.collect();
        if !calls.is_empty() {
            return Ok(Reply::Calls(calls));
        }
    }
    Ok(Reply::Text(
        EXPERT_MARK.to_owned() + &EXPERT_FILLER.repeat(7),
    ))
}

fn render(request: &Request, reply: Reply) -> Response {
    let usage = json!({"prompt_tokens": 50, "completion_tokens": 50, "total_tokens": 100});
    let finish = if matches!(reply, Reply::Calls(_)) {
        "tool_calls"
    } else {
        "stop"
    };
    let envelope = |object: &str, choices: Vec<Value>| {
        let mut body =
            json!({"id": "chatcmpl-mock", "object": object, "created": 1, "model": request.model});
        body["choices"] = choices.into();
        body
    };

    if request.stream != Some(true) {
        let mut choice = json!({"index": 0, "finish_reason": finish, "message": {"role": "assistant", "content": null}});
        match reply {
            Reply::Text(text) => choice["message"]["content"] = text.into(),
            Reply::Calls(calls) => choice["message"]["tool_calls"] = calls.into(),
        }
        let mut body = envelope("chat.completion", vec![choice]);
        body["usage"] = usage;
        return Json(body).into_response();
    }

    // One event per word; each tool call is a header and then two argument fragments.
    let mut deltas = vec![json!({"role": "assistant"})];
    match reply {
        Reply::Text(text) => {
            deltas.extend(text.split_inclusive(' ').map(|w| json!({"content": w})))
        }
        Reply::Calls(calls) => {
            for (index, mut call) in calls.into_iter().enumerate() {
                let arguments = std::mem::replace(&mut call["function"]["arguments"], "".into());
                call["index"] = index.into();
                deltas.push(json!({"tool_calls": [call]}));
                let (head, tail) = arguments.as_str().unwrap_or_default().split_at(2);
                for part in [head, tail] {
                    deltas.push(
                        json!({"tool_calls": [{"index": index, "function": {"arguments": part}}]}),
                    );
                }
            }
        }
    }
    let chunk = |choices| envelope("chat.completion.chunk", choices);
    let choice =
        |delta, finish: Option<&str>| json!({"index": 0, "delta": delta, "finish_reason": finish});
    let mut chunks: Vec<_> = deltas
        .into_iter()
        .map(|d| chunk(vec![choice(d, None)]))
        .collect();
    chunks.push(chunk(vec![choice(json!({}), Some(finish))]));
    if request
        .stream_options
        .as_ref()
        .is_some_and(|o| o["include_usage"] == true)
    {
        let mut last = chunk(vec![]);
        last["usage"] = usage;
        chunks.push(last);
    }
    let events: String = chunks.iter().map(|c| format!("data: {c}\n\n")).collect();
    (
        [(header::CONTENT_TYPE, "text/event-stream")],
        events + "data: [DONE]\n\n",
    )
        .into_response()
}

#[derive(Default)]
struct Server {
    delay: Duration,
    requests: AtomicU64,
    streamed: AtomicU64,
    rejected: AtomicU64,
    trace_bytes: AtomicU64,
}

async fn complete(State(server): State<Arc<Server>>, body: Bytes) -> Response {
    let due = Instant::now() + server.delay;
    server.requests.fetch_add(1, Relaxed);
    let response = serde_json::from_slice::<Request>(&body)
        .map_err(|e| e.to_string())
        .inspect(|request| {
            _ = server
                .streamed
                .fetch_add(u64::from(request.stream == Some(true)), Relaxed)
        })
        .and_then(|request| Ok(render(&request, script(&request)?)));
    match response {
        Ok(response) => {
            if !server.delay.is_zero() {
                tokio::time::sleep_until(due).await;
            }
            response
        }
        Err(message) => {
            server.rejected.fetch_add(1, Relaxed);
            let error = json!({"error": {"message": message, "type": "invalid_request_error"}});
            (StatusCode::BAD_REQUEST, Json(error)).into_response()
        }
    }
}

/// Takes spans as a collector does, at next to no cost to the cores that the client runs on.
async fn collect(State(server): State<Arc<Server>>, body: Bytes) {
    server.trace_bytes.fetch_add(body.len() as u64, Relaxed);
}

async fn stats(State(server): State<Arc<Server>>) -> Json<Value> {
    Json(json!({
        "requests": server.requests.load(Relaxed),
        "streamed": server.streamed.load(Relaxed),
        "rejected": server.rejected.load(Relaxed),
        "traced": server.trace_bytes.load(Relaxed) > 0,
    }))
}

// One thread, so that the other cores are left to the client under test.
#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (mut port, mut server) = (0u16, Server::default());
    let mut args = std::env::args().skip(1);
    while let Some(flag) = args.next() {
        match (flag.as_str(), args.next()) {
            ("--port", Some(v)) => port = v.parse()?,
            ("--delay-ms", Some(v)) => server.delay = Duration::from_millis(v.parse()?),
            _ => return Err("usage: mock [--port P] [--delay-ms D]".into()),
        }
    }
    let app = Router::new()
        .route("/v1/chat/completions", post(complete))
        .route("/v1/traces", post(collect))
        .route("/v1/metrics", post(async |_: Bytes| {}))
        .route("/stats", get(stats))
        .layer(DefaultBodyLimit::max(64 << 20))
        .with_state(Arc::new(server));

    let socket = tokio::net::TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket.bind(([127, 0, 0, 1], port).into())?;
    let listener = socket.listen(4096)?; // thousands of clients connect at once
    println!("http://{}", listener.local_addr()?);
    let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
    Ok(axum::serve(listener, app).await?)
}
