use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::response::{IntoResponse, Response};
use greenroom::model::{ChatCompletions, Progress, Reply, Request};
use greenroom::testing::Gate;
use greenroom::{Agent, Block, EventKind, Handoff, Message, Model, ModelError, ModelErrorKind as Kind, Runtime};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use crate::server::{self, FINISH, Server, delta, refuses, says, streams};
use crate::support::{Counter, assert_has, events};

const KEY: &str = "sk-test-0123456789abcdef";
const DONE: &str = "data: [DONE]\n\n";

fn model(url: &str) -> ChatCompletions {
    ChatCompletions::new(url, "m").unwrap().api_key(KEY)
}

async fn call(model: ChatCompletions) -> Result<Reply, ModelError> {
    let mut request = Request::default();
    request.messages.push(Message::user("hi"));
    model.reply(&request, &Progress::default()).await
}

async fn reply_to(respond: impl Fn() -> Response + Send + Sync + 'static) -> Result<Reply, ModelError> {
    let server = Server::replying(move |_, _| respond()).await;
    call(model(&server.url).retries(0).max_reply_bytes(100_000)).await
}

fn calls_of(reply: &Reply) -> Vec<String> {
    let call = |block: &Block| {
        if let Block::Call(call) = block { Some(format!("{} {}", call.tool, call.arguments)) } else { None }
    };
    reply.content.iter().filter_map(call).collect()
}

#[tokio::test]
async fn a_request_has_no_name_field_and_pairs_unique_ids() {
    let server = Server::replying(|_, number| match number {
        0 => server::calls(&[("work", json!({})), ("bad name", json!([])), ("sales", json!({}))]),
        _ => says("done"),
    })
    .await;
    let front = Agent::new("Front Desk")
        .tool(Counter::default().tool("work"))
        .handoff(Handoff::to("Sales Desk").tool_name("sales"));
    let sales = Agent::new("Sales Desk").instructions("Sell.").temperature(0.0).max_output_tokens(16);
    let runtime = Runtime::builder(model(&server.url)).agents([front, sales]).start().await.unwrap();

    assert_eq!(runtime.ask("hi").user("a user").await.unwrap().usage.tokens(), 24);

    let mut body = server.bodies().remove(1);
    let messages = body["messages"].take();
    assert_eq!(body, json!({"model": "m", "messages": null, "temperature": 0.0, "max_tokens": 16}));
    assert_eq!(
        (&messages[0], &messages[1]),
        (&json!({"role": "system", "content": "Sell."}), &json!({"role": "user", "content": "hi"}))
    );
    let call = |id, name| json!({"id": id, "type": "function", "function": {"name": name, "arguments": "{}"}});
    let calls = [call("call_0", "work"), call("c00000001", "invalid_name"), call("c00000002", "sales")];
    assert_eq!(messages[2], json!({"role": "assistant", "content": null, "tool_calls": calls}));
    assert_eq!(messages[3], json!({"role": "tool", "content": "work done", "tool_call_id": "call_0"}));
    assert_eq!(
        (&messages[4]["tool_call_id"], &messages[5]["tool_call_id"]),
        (&json!("c00000001"), &json!("c00000002"))
    );
    assert_eq!(server.authorization(), format!("Bearer {KEY}"));
}

#[tokio::test]
async fn replies_recorded_from_llama_cpp_and_ollama_are_read() {
    let experts = "ask_python ask_rust ask_go";
    for (file, expected) in [
        ("llama-cpp-calls.json", experts),
        ("llama-cpp-calls.sse", experts),
        ("ollama-calls.json", experts),
        ("ollama-calls.sse", "get_weather"),
    ] {
        let body = std::fs::read_to_string(format!("tests/wire/{file}")).unwrap();
        let respond = move || if file.ends_with("sse") { streams(&body, true) } else { body.clone().into_response() };
        let reply = reply_to(respond).await.unwrap();
        let calls = calls_of(&reply);
        let parts = calls.iter().map(|call| call.split_once(' ').unwrap());
        let names: Vec<_> =
            parts.filter(|(_, json)| serde_json::from_str::<Value>(json).is_ok()).map(|(name, _)| name).collect();
        assert_eq!(names.join(" "), expected);
        assert!(reply.input_tokens.unwrap() > 100);
    }
    let overflow = std::fs::read("tests/wire/llama-cpp-overflow.json").unwrap();
    let error = reply_to(move || refuses(400, serde_json::from_slice(&overflow).unwrap())).await.unwrap_err();
    assert_eq!(error.kind(), Kind::ContextOverflow);
}

#[tokio::test]
async fn fragments_join_however_a_server_numbers_them() {
    let part = |index: Value, id: Value, name: Value, arguments| {
        delta(json!({"tool_calls": [{"index": index, "id": id, "function": {"name": name, "arguments": arguments}}]}))
    };
    let (zero, null) = (|| json!(0), || Value::Null);
    for (parts, expected) in [
        (
            vec![part(zero(), json!("a"), json!("f"), "{}"), part(zero(), json!("b"), json!("g"), "{}")],
            vec!["f {}", "g {}"],
        ),
        (vec![part(null(), json!("a"), json!("f"), "{"), part(null(), null(), null(), "}")], vec!["f {}"]),
        (vec![part(zero(), json!("a"), json!("f"), "{"), part(zero(), json!(""), json!(""), "}")], vec!["f {}"]),
        (vec![part(zero(), json!("a"), json!("f"), "{"), part(zero(), json!("a"), json!("f"), "}")], vec!["f {}"]),
        (vec![part(json!(u64::MAX), json!("a"), json!("f"), "{}")], vec!["f {}"]),
    ] {
        let events = parts.join(": waiting\n\n:\n\ndata: \n\ndata: : keepalive\n\n") + FINISH + DONE;
        assert_eq!(calls_of(&reply_to(move || streams(&events, true)).await.unwrap()), expected);
    }
}

#[tokio::test]
async fn a_failure_never_passes_for_an_answer() {
    let text = delta(json!({"content": "half"}));
    for (events, kind) in [
        (text.clone(), Kind::Unavailable),
        (text.clone() + "data: {\"error\":{\"message\":\"x\"}}\n\n", Kind::Unavailable),
        (text.clone() + "data: nonsense\n\n", Kind::BadReply),
        (text.repeat(10_000), Kind::BadReply),
        ("x".repeat(200_000), Kind::BadReply),
        (DONE.into(), Kind::Unavailable),
    ] {
        assert_eq!(reply_to(move || streams(&events, true)).await.unwrap_err().kind(), kind);
    }
    assert_eq!(reply_to(|| "<html>".into_response()).await.unwrap_err().kind(), Kind::BadReply);
    assert_eq!(
        reply_to(|| refuses(200, json!({"id": null, "choices": null}))).await.unwrap_err().kind(),
        Kind::Unavailable
    );
}

#[tokio::test]
async fn a_quiet_server_times_out_and_a_finished_stream_needs_no_end_marker() {
    let patience = Duration::from_millis(100);
    let silent = Server::start(|_, _| std::future::pending()).await;
    assert_eq!(
        call(model(&silent.url).retries(0).first_byte_timeout(patience)).await.unwrap_err().kind(),
        Kind::Timeout
    );

    let stalled = Server::replying(|_, _| streams(delta(json!({"content": "half"})), false)).await;
    assert_eq!(call(model(&stalled.url).retries(0).idle_timeout(patience)).await.unwrap_err().kind(), Kind::Timeout);

    assert_eq!(
        reply_to(|| streams(delta(json!({"content": "all"})) + FINISH, false)).await.unwrap(),
        Reply::text("all")
    );
}

#[tokio::test]
async fn a_broken_stream_is_tried_again_and_readers_are_told_to_discard_it() {
    let server = Server::replying(|_, number| match number {
        0 => streams(delta(json!({"content": "half"})), true),
        1 => ([("retry-after", "1")], refuses(429, json!({}))).into_response(),
        _ => streams(delta(json!({"content": "whole"})) + FINISH + DONE, true),
    })
    .await;
    let mut run = Runtime::builder(model(&server.url)).agent(Agent::new("a")).start().await.unwrap().ask("hi").stream();

    let seen = events(&mut run).await.into_iter().filter_map(|event| match event.kind {
        EventKind::Text { text, .. } => Some(text),
        EventKind::ModelRetry { delay_ms, .. } => Some(if delay_ms >= 1000 { "long wait" } else { "wait" }.into()),
        _ => None,
    });

    assert_eq!(seen.collect::<Vec<_>>(), ["half", "wait", "long wait", "whole"]);
    assert_eq!(run.await.unwrap().text, "whole");
    assert_eq!(server.bodies()[0]["stream_options"], json!({"include_usage": true}));
}

#[tokio::test]
async fn what_cannot_pass_is_not_tried_again() {
    for (status, code, wait, kind) in [
        (401, "", "0", Kind::Auth),
        (400, "", "0", Kind::Rejected),
        (429, "insufficient_quota", "0", Kind::Quota),
        (429, "", "10800", Kind::RateLimited),
        (307, "", "0", Kind::Rejected),
    ] {
        let headers = [("retry-after", wait), ("location", "/v1/chat/completions")];
        let server =
            Server::replying(move |_, _| (headers, refuses(status, json!({"error": {"code": code}}))).into_response())
                .await;
        let error = call(model(&server.url)).await.unwrap_err();
        assert_eq!((error.kind(), error.status(), server.bodies().len()), (kind, Some(status), 1));
    }
}

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl std::io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

#[tokio::test]
async fn a_key_that_a_server_echoes_reaches_no_error_event_log_or_debug_output() {
    let log = Log::default();
    let writer = log.clone();
    let subscriber =
        tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE).with_writer(move || writer.clone());
    let _logging = tracing::subscriber::set_default(subscriber.finish());
    let echoes: [fn() -> Response; 4] = [
        || refuses(401, json!({"error": {"message": format!("Incorrect API key: {KEY}")}})),
        || refuses(400, json!({"detail": [format!("{}{KEY}", "x".repeat(470))]})),
        || format!("<html>{KEY}").into_response(),
        || streams(format!("data: {}\n\n", json!({"error": KEY})), true),
    ];
    for echo in echoes {
        let server = Server::replying(move |_, _| echo()).await;
        let model = model(&server.url).retries(1);
        let runtime =
            Runtime::builder(model.clone()).agent(Agent::new("a").model(model.clone())).start().await.unwrap();
        let mut run = runtime.ask("hi").stream();
        let shown = format!("{:?} {model:?} {runtime:?} {:?}", events(&mut run).await, run.await.unwrap_err());
        assert!(!shown.contains(&KEY[..6]), "{shown}");
    }
    let log = String::from_utf8(log.0.lock().unwrap().clone()).unwrap();
    assert!(!log.is_empty() && !log.contains(KEY));
}

#[tokio::test]
async fn an_unreachable_server_is_named_without_its_password() {
    let (url, _socket) = server::dead_address();
    let error = call(model(&url.replace("//", "//me:hunter2@")).retries(0)).await.unwrap_err();

    assert_eq!(error.kind(), Kind::Unavailable);
    assert_has(&error, &format!("model `m` at {} failed: no connection", url.trim_end_matches("/v1")));
    assert!(!error.to_string().contains("hunter2"));
}

#[tokio::test]
async fn a_cancel_closes_the_request_in_flight() {
    let (arrived, closed) = (Gate::new(), CancellationToken::new());
    let (gate, token) = (arrived.clone(), closed.clone());
    let server = Server::start(move |_, _| {
        let (gate, connection) = (gate.clone(), token.clone().drop_guard());
        async move {
            let _connection = connection;
            gate.pass().await;
            says("too late")
        }
    })
    .await;
    let run = Runtime::builder(model(&server.url)).agent(Agent::new("a")).start().await.unwrap().ask("hi").stream();

    arrived.reached(1).await;
    run.cancel();

    tokio::time::timeout(Duration::from_secs(60), closed.cancelled())
        .await
        .expect("the server saw the connection close");
}
