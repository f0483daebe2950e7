//! What a model is shown of a server's reply, on stdio and in both forms of HTTP.

use axum::Json;
use axum::http::header::CONTENT_TYPE;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use greenroom::toolkit::mcp::Server;
use serde_json::{Value, json};

use super::{bench, discovery, scripted, serve};
use crate::support::*;

/// Answers as `scripted_server.py` does. An event has an id, so a client that misses the reply
/// would try to resume.
async fn on_http(media_type: &'static str, tools: Value) -> Server {
    let respond = move |Json(request): Json<Value>| async move {
        let answer = |result: Value| {
            json!({"jsonrpc": "2.0", "id": request["id"], "result": result}).to_string()
        };
        let reply = match request["method"].as_str().unwrap() {
            "server/discover" => answer(discovery()),
            "tools/list" => answer(tools),
            "tools/call" => {
                let reply = request["params"]["arguments"]["reply"].as_str().unwrap();
                reply.replace("ID", &request["id"].to_string()).replace("FLOOD", &"x".repeat(17 << 20))
            }
            _ => {
                json!({"jsonrpc": "2.0", "id": request["id"], "error": {"code": -32601, "message": "No."}}).to_string()
            }
        };
        let body = if media_type == "text/event-stream" {
            format!("id: 1\ndata: {reply}\n\n")
        } else {
            reply
        };
        (
            [(CONTENT_TYPE, media_type)],
            body.split("BYTE")
                .map(str::as_bytes)
                .collect::<Vec<_>>()
                .join(&0xff),
        )
    };
    Server::http("s", serve(axum::routing::post(respond)).await)
}

fn one_tool() -> Value {
    json!({"tools": [{"name": "say", "inputSchema": {"type": "object"}}]})
}

/// Checks on each transport that the model's result for each reply begins as expected.
async fn check_replies(cases: &[(String, &str)]) -> Vec<Vec<String>> {
    let folder = tempfile::tempdir().unwrap();
    let mut shown = Vec::new();
    for server in [
        scripted(&folder, one_tool()),
        on_http("application/json", one_tool()).await,
        on_http("text/event-stream", one_tool()).await,
    ] {
        let bench = bench(server.timeout(std::time::Duration::from_secs(30))).await;
        let mut results = Vec::new();
        for (reply, expected) in cases {
            let result = bench.call("s_say", json!({"reply": reply})).await;
            assert!(
                result.starts_with(expected),
                "transport {}: {reply} gave {result}",
                shown.len()
            );
            results.push(result);
        }
        shown.push(results);
    }
    shown
}

/// Checks on each transport that the model is shown exactly this of each result.
async fn check_results(cases: &[(impl ToString, &str)]) {
    let reply = |result: String| format!(r#"{{"jsonrpc":"2.0","id":ID,"result":{result}}}"#);
    let replies: Vec<_> = cases
        .iter()
        .map(|(result, expected)| (reply(result.to_string()), *expected))
        .collect();
    for shown in check_replies(&replies).await {
        assert_eq!(
            shown,
            Vec::from_iter(cases.iter().map(|(_, expected)| *expected))
        );
    }
}

fn text(text: &str) -> Value {
    json!({"type": "text", "text": text})
}

#[tokio::test]
async fn structured_content_is_left_out_only_if_a_text_block_is_the_same_json() {
    let result =
        |said: &str, data: Value| json!({"content": [text(said)], "structuredContent": data});
    check_results(&[
        (
            result("Клиент найден.", json!({"city": "Тверь"})),
            "Клиент найден.\n{\"city\":\"Тверь\"}",
        ),
        (
            result("Checked order 17.", json!({"fraud": true, "order": 17})),
            "Checked order 17.\n{\"fraud\":true,\"order\":17}",
        ),
        (
            result(r#"{"a": 1}"#, json!({"a": 1, "b": null})),
            "{\"a\": 1}\n{\"a\":1,\"b\":null}",
        ),
        (
            result(r#"{ "b": "\u044f", "a": 1 }"#, json!({"a": 1, "b": "я"})),
            r#"{ "b": "\u044f", "a": 1 }"#,
        ),
        (result("Done.", Value::Null), "Done."),
        (json!({"structuredContent": [1], "isError": true}), "![1]"),
    ])
    .await;
}

#[tokio::test]
async fn text_is_decoded_lossily() {
    check_results(&[
        (
            r#"{"content":[{"type":"text","text":"cut \ud83d"}]}"#,
            "cut \u{fffd}",
        ),
        (
            r#"{"content":[{"type":"text","text":"\ude00 \ud83d\ude00 \\ud83d NaN"}]}"#,
            "\u{fffd} 😀 \\ud83d NaN",
        ),
        (
            r#"{"content":[{"type":"text","text":"a BYTE b"}]}"#,
            "a \u{fffd} b",
        ),
        (
            "{\"content\":[{\"type\":\"text\",\"text\":\"a\tb\"}]}",
            "a\tb",
        ),
        (
            r#"{"structuredContent":[NaN,-Infinity,"NaN"]}"#,
            r#"["NaN","-Infinity","NaN"]"#,
        ),
    ])
    .await;
}

#[tokio::test]
async fn a_long_number_keeps_its_digits() {
    let result = r#"{"structuredContent":[123456789012345678901234567890,12345678901234567.89,9007199254740993,0.25]}"#;
    check_results(&[(
        result,
        r#"["123456789012345678901234567890","12345678901234567.89",9007199254740993,0.25]"#,
    )])
    .await;
}

#[tokio::test]
async fn a_reply_is_found_after_other_text_on_its_line() {
    let reply = json!({"jsonrpc": "2.0", "id": 0, "result": {"content": [text("Done.")]}});
    check_replies(&[(
        format!("working {{1 of 2}}...{reply}").replace(":0", ":ID"),
        "Done.",
    )])
    .await;
}

#[tokio::test]
async fn a_reply_that_cannot_be_read_fails_its_call_and_no_other() {
    let unreadable = "!the MCP server `s` sent a reply that cannot be read";
    let deep = format!("{}{}", "[".repeat(500), "]".repeat(500));
    check_replies(&[
        (
            r#"{"jsonrpc": "2.0", "id": ID, "result": {"content": [{"text": "cut"#.into(),
            unreadable,
        ),
        (
            r#"{"result":{"structuredContent":{"id":99,"n":1e999}},"jsonrpc":"2.0","id":ID}"#
                .into(),
            unreadable,
        ),
        (
            format!(r#"{{"id":ID,"jsonrpc":"2.0","result":{{"structuredContent":{deep}}}}}"#),
            unreadable,
        ),
        (
            r#"{"jsonrpc":"2.0","id":ID,"error":"boom"}"#.into(),
            unreadable,
        ),
        (r#"{"jsonrpc":"2.0","id":ID}"#.into(), unreadable),
        (
            r#"{"jsonrpc":"2.0","id":ID,"error":{"code":1,"message":"\ud83d"}}"#.into(),
            "!the MCP server `s` refused",
        ),
        (
            r#"{"id":ID,"result":{"content":"Fine."},"error":null}"#.into(),
            "Fine.",
        ),
    ])
    .await;
}

#[tokio::test]
async fn a_reply_over_the_limit_fails_its_call_on_http() {
    for media_type in ["application/json", "text/event-stream"] {
        let bench = bench(on_http(media_type, one_tool()).await).await;
        assert_has(
            bench.call("s_say", json!({"reply": "FLOOD"})).await,
            "16777216 bytes",
        );
    }
}

#[tokio::test]
async fn each_kind_of_block_gives_what_a_model_can_use() {
    let content = |blocks: Value| json!({"content": blocks});
    let embedded = |media_type: &str, bytes: &[u8]| {
        let resource =
            json!({"uri": "file:///a", "mimeType": media_type, "blob": STANDARD.encode(bytes)});
        content(json!([{"type": "resource", "resource": resource}]))
    };
    let for_whom = |audience: Value| json!({"type": "text", "text": "Hello.", "annotations": {"audience": audience}});
    let link = json!({"type": "resource_link", "uri": "db://7", "name": "Invoice 7", "description": "Unpaid."});
    check_results(&[
        (
            embedded("text/csv", "город,n".as_bytes()),
            "[file:///a]\nгород,n",
        ),
        (
            embedded("text/csv; charset=windows-1251", b"\xe4\xe0"),
            "[file:///a]\nда",
        ),
        (embedded("application/ld+json", b"{}"), "[file:///a]\n{}"),
        (
            embedded("application/zip", b"PK"),
            "[file:///a]\n[Content of type application/zip, which cannot be shown.]",
        ),
        (
            content(json!([link])),
            "[A link to db://7, name: Invoice 7] Unpaid.",
        ),
        (
            content(json!([text("Sent."), {"type": "video"}])),
            "Sent.\n[Content of type video, which cannot be shown.]",
        ),
        (
            content(json!([for_whom(json!(["user"]))])),
            "[Content that is meant for the user alone is left out.]",
        ),
        (
            content(json!([for_whom(json!(["user", "assistant"]))])),
            "Hello.",
        ),
    ])
    .await;
}

#[tokio::test]
async fn a_tool_that_runs_only_as_a_task_is_not_offered() {
    let tool = |name: &str| json!({"name": name, "inputSchema": {"type": "object"}, "execution": {"taskSupport": name}});
    let tools = json!({"tools": [tool("required"), tool("optional")]});
    let folder = tempfile::tempdir().unwrap();
    for server in [
        scripted(&folder, tools.clone()),
        on_http("application/json", tools).await,
    ] {
        let connection = server.connect().await.unwrap();
        assert_eq!(
            Vec::from_iter(connection.tools().iter().map(|tool| tool.name())),
            ["s_optional"]
        );
        assert_has(
            &connection.skipped()[0],
            "`required` that is left out: it runs only as a task",
        );
    }
}
