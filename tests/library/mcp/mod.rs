//! The MCP client against servers that misbehave. Those on stdio need `python3`.

mod lists;
mod progress;
pub(crate) mod questions;
mod replies;

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use axum::{Json, Router};
use greenroom::toolkit::mcp::Server;
use greenroom::{Tool, ToolError};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::server::dead_address;
use crate::support::*;

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/mcp/unruly_server.py");
const SECRET: &str = "s3cret-0123456789";

fn unruly(folder: &TempDir, name: &str, modes: &[&str]) -> Server {
    Server::stdio(name, "python3")
        .args([SCRIPT])
        .args(modes)
        .current_dir(folder.path())
        .env("KEY", SECRET)
}

/// A server that gives `list` for its tools.
fn scripted(folder: &TempDir, list: Value) -> Server {
    std::fs::write(folder.path().join("list.json"), list.to_string()).unwrap();
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/mcp/scripted_server.py");
    Server::stdio("s", "python3")
        .args([script])
        .current_dir(folder.path())
}

async fn bench(server: Server) -> Bench {
    Bench::new(server.connect().await.unwrap().tools()).await
}

async fn json_of(bench: &Bench, tool: &str, arguments: Value) -> Value {
    let text = bench.call(tool, arguments).await;
    serde_json::from_str(&text).expect(&text)
}

/// The address of a new HTTP server with this one route.
async fn serve(route: axum::routing::MethodRouter) -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    tokio::spawn(async { axum::serve(listener, Router::new().route("/", route)).await });
    url
}

/// What a server of the stateless revision says to `server/discover`.
fn discovery() -> Value {
    json!({
        "resultType": "complete",
        "supportedVersions": ["2026-07-28"],
        "capabilities": {"tools": {"listChanged": true}},
        "ttlMs": 0,
        "cacheScope": "private",
    })
}

fn calls_made(folder: &TempDir) -> String {
    std::fs::read_to_string(folder.path().join("calls"))
        .unwrap_or_default()
        .replace('\n', " ")
}

/// Waits for what another process does in its own time.
async fn eventually(mut holds: impl AsyncFnMut() -> bool) {
    let wait = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), wait)
        .await
        .unwrap();
}

#[cfg(target_os = "linux")]
fn is_alive(pid: &Value) -> bool {
    std::fs::read_to_string(Path::new("/proc").join(pid.to_string()).join("stat"))
        .is_ok_and(|stat| !stat.contains(") Z "))
}

#[tokio::test]
async fn a_call_carries_who_asks_and_bound_arguments_that_the_model_cannot_see_or_set() {
    let folder = tempfile::tempdir().unwrap();
    let bench = bench(unruly(&folder, "s", &[]).bind("customer", "{{context.id}}")).await;

    let outcome = bench
        .ask("s_echo", json!({"text": "hi", "customer": 1}))
        .user("kim")
        .context(json!({"id": 7}))
        .await
        .unwrap();

    let call: Value = outcome.output().unwrap();
    assert_eq!(call["arguments"], json!({"text": "hi", "customer": 7}));
    let meta = ["user", "thread", "idempotency-key"]
        .map(|key| call["_meta"][format!("greenroom/{key}")].clone());
    assert_eq!(
        meta,
        [
            json!("kim"),
            json!(outcome.thread),
            json!(format!("{}.1", outcome.run))
        ]
    );
    assert!(!format!("{:?}", bench.model.requests()[0].tools).contains("customer"));
    assert_eq!(
        bench.call("s_echo", json!({"customer": 1})).await,
        "!Not run: this run has no value for {{context.id}}."
    );
    let failed = bench.call("s_fail", json!({"customer": 1})).await;
    assert!(
        failed.starts_with('!') && !failed.contains("customer"),
        "{failed}"
    );
    let misspelt = unruly(&folder, "s", &[])
        .bind("costumer", "x")
        .connect()
        .await
        .unwrap_err();
    assert_has(
        misspelt,
        "no tool with an argument `costumer` to bind; the nearest valid name is `customer`",
    );
}

#[tokio::test]
async fn a_server_gets_the_variables_that_it_is_given_and_not_the_hosts() {
    let folder = tempfile::tempdir().unwrap();
    let variables = json_of(
        &bench(unruly(&folder, "s", &[])).await,
        "s_about",
        json!({}),
    )
    .await["env"]
        .take();
    let has = |name: &str| variables.as_array().unwrap().contains(&json!(name));
    assert!(
        std::env::var("CARGO_MANIFEST_DIR").is_ok()
            && !has("CARGO_MANIFEST_DIR")
            && has("KEY")
            && has("PATH")
    );
}

#[tokio::test]
async fn banners_log_lines_and_a_flood_break_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let bench = bench(unruly(&folder, "s", &["noisy"])).await;
    assert_has(
        bench.call("s_flood", json!({})).await,
        "!the MCP server `s` gave no answer (it is longer than the limit of 16777216",
    );
    assert_eq!(
        json_of(&bench, "s_echo", json!({"text": "hi"})).await["arguments"]["text"],
        "hi"
    );
}

#[tokio::test]
async fn a_server_that_dies_of_the_new_handshake_gets_the_old_one() {
    let folder = tempfile::tempdir().unwrap();
    assert_eq!(
        unruly(&folder, "s", &["ancient"])
            .connect()
            .await
            .unwrap()
            .tools()
            .len(),
        6
    );
}

#[tokio::test]
async fn a_server_that_is_missing_broken_or_silent_is_named_at_once() {
    let (folder, (url, _socket)) = (tempfile::tempdir().unwrap(), dead_address());
    for (server, fault) in [
        (
            Server::stdio("s", "no-such-program"),
            "cannot be started as `no-such-program`",
        ),
        (
            unruly(&folder, "s", &["broken"]),
            "it last wrote: the configuration is missing",
        ),
        (
            unruly(&folder, "s", &["silent"]).connect_timeout(Duration::from_millis(300)),
            "did not answer within 300ms",
        ),
        (
            Server::http("s", format!("{url}?key={SECRET}")),
            "cannot be reached",
        ),
        (Server::http("s", SECRET), "needs a URL"),
        (
            Server::http("s", &url).header("x", format!("{SECRET}\ny")),
            "cannot be sent the header `x`",
        ),
    ] {
        let error = format!("{server:?} {}", server.clone().connect().await.unwrap_err());
        assert!(
            error.contains("the MCP server `s` ")
                && error.contains(fault)
                && !error.contains(SECRET),
            "{error}"
        );
    }
}

#[tokio::test]
async fn a_call_that_times_out_is_cancelled_at_the_server() {
    let folder = tempfile::tempdir().unwrap();
    let bench = bench(unruly(&folder, "s", &[]).timeout(Duration::from_millis(300))).await;
    assert_has(
        bench.call("s_hang", json!({})).await,
        "!The call to the MCP server `s` timed out after 300ms",
    );
    eventually(async || calls_made(&folder) == "hang cancelled ").await;
}

#[tokio::test]
async fn a_dead_server_fails_every_pending_call_and_is_restarted_without_a_replay() {
    let folder = tempfile::tempdir().unwrap();
    let bench = bench(unruly(&folder, "s", &[])).await;
    let pending = bench.ask("s_hang", json!({})).stream();
    eventually(async || calls_made(&folder) == "hang ").await;

    let fatal = bench.call("s_exit", json!({})).await;

    let lost = "!the MCP server `s` went away during the call, and its outcome is unknown";
    assert!(
        fatal.starts_with(lost)
            && fatal.ends_with("it last wrote: giving up with the key [redacted]"),
        "{fatal}"
    );
    assert_has(pending.await.unwrap(), lost);
    json_of(&bench, "s_echo", json!({})).await;
    assert_eq!(calls_made(&folder), "hang exit echo ");
}

#[cfg(unix)]
#[tokio::test]
async fn a_death_is_noticed_although_a_child_holds_the_pipes() {
    let folder = tempfile::tempdir().unwrap();
    let server = Server::stdio("s", "sh").args(["-c", "sleep 120 & exec python3 \"$0\"", SCRIPT]);
    let bench = bench(
        server
            .current_dir(folder.path())
            .timeout(Duration::from_secs(60)),
    )
    .await;
    assert_has(
        bench.call("s_exit", json!({})).await,
        "went away during the call",
    );
}

#[tokio::test]
async fn a_server_that_answers_nothing_any_more_is_replaced() {
    let folder = tempfile::tempdir().unwrap();
    let server = unruly(&folder, "s", &["wedged"]).timeout(Duration::from_millis(300));
    let bench = bench(server.connect_timeout(Duration::from_secs(5))).await;
    assert_has(bench.call("s_hang", json!({})).await, "timed out");
    eventually(async || bench.call("s_echo", json!({})).await.starts_with('{')).await;
}

#[tokio::test]
async fn a_tools_error_does_not_show_the_servers_secrets() {
    let folder = tempfile::tempdir().unwrap();
    let failed = bench(unruly(&folder, "s", &[]))
        .await
        .call("s_fail", json!({"key": SECRET}))
        .await;
    assert_has(failed, r#""key": "[redacted]""#);
}

#[tokio::test]
async fn an_error_keeps_the_harmless_values_of_the_environment_and_loses_the_secret_ones() {
    let folder = tempfile::tempdir().unwrap();
    let harmless = [
        ("NODE_ENV", "production"),
        ("REGION", "eu-west-1"),
        ("MODEL", "gpt-4o-mini"),
        ("MAX_TOKENS", "4096"),
        ("GIT_AUTHOR_NAME", "Ivan Petrov"),
        ("TZ", "Europe/Moscow"),
        ("BASE", "https://api.example.com/v2"),
        ("USE_AUTH", "true"),
        ("KEY_FILE", SCRIPT),
    ];
    let secret = [
        ("DB_PASSWORD", "correct-horse"),
        ("PIN", "4711"),
        ("MAIL", "xoxb-4Fq9Zt81LmA0"),
        ("DATABASE", "postgres://kim:hunter@db/shop"),
        ("CONNECTION", "Server=db;Password=swordfish"),
    ];
    let mut server = unruly(&folder, "s", &[]);
    for (name, value) in harmless.iter().chain(&secret) {
        server = server.env(*name, value);
    }
    let bench = bench(server).await;
    let error_with = async |value: &str| bench.call("s_fail", json!({"said": value})).await;

    for (_, value) in harmless {
        assert_has(error_with(value).await, &format!(r#""said": "{value}""#));
    }
    for value in secret.map(|(_, value)| value).into_iter().chain(["hunter"]) {
        assert_has(error_with(value).await, r#""said": "[redacted]""#);
    }
}

#[tokio::test]
async fn calls_fail_while_a_server_cannot_start_and_work_when_it_can_again() {
    let folder = tempfile::tempdir().unwrap();
    let bench = bench(unruly(&folder, "s", &[])).await;
    std::fs::write(folder.path().join("broken"), "").unwrap();
    bench.call("s_exit", json!({})).await;

    let refused = bench.call("s_echo", json!({})).await;
    assert!(
        refused.starts_with("!Not run: the MCP server `s` ") && refused.ends_with("is missing"),
        "{refused}"
    );

    std::fs::remove_file(folder.path().join("broken")).unwrap();
    eventually(async || bench.call("s_echo", json!({})).await.starts_with('{')).await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn all_threads_share_one_supervised_connection_whose_kill_replaces_the_process() {
    let folder = tempfile::tempdir().unwrap();
    let bench = bench(unruly(&folder, "s", &[])).await;
    let pid = async || json_of(&bench, "s_about", json!({})).await["pid"].take();
    let connection = || {
        bench
            .runtime
            .actors()
            .into_iter()
            .find(|actor| actor.server() == Some("s"))
    };
    let first = pid().await;
    assert_eq!(pid().await, first);

    connection().unwrap().kill();
    eventually(async || connection().is_some_and(|actor| actor.restarts() == 1)).await;

    assert!(pid().await != first && !is_alive(&first));
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn neither_a_shutdown_nor_a_drop_leaves_a_launchers_stubborn_child_behind() {
    let check = async |shuts_down: bool| {
        let folder = tempfile::tempdir().unwrap();
        let launcher = Server::stdio("s", "sh")
            .args(["-c", "python3 \"$0\" stubborn; true", SCRIPT])
            .current_dir(folder.path());
        let bench = bench(launcher).await;
        let pid = json_of(&bench, "s_about", json!({})).await["pid"].take();
        assert!(is_alive(&pid));
        if shuts_down {
            bench.runtime.shutdown().await
        } else {
            drop(bench)
        }
        eventually(async || !is_alive(&pid)).await;
    };
    tokio::join!(check(true), check(false));
}

#[tokio::test]
async fn every_tool_gets_a_legal_name_of_its_own_and_is_called_by_the_servers() {
    let folder = tempfile::tempdir().unwrap();
    let own = |name| {
        Tool::new(name, "", || async {
            Ok::<_, ToolError>(json!({"name": "own"}))
        })
    };
    let mut tools = vec![own("search"), own("one_search")];
    for name in ["one", "two"] {
        tools.extend(
            unruly(&folder, name, &["odd-names"])
                .connect()
                .await
                .unwrap()
                .tools(),
        );
    }
    let bench = Bench::new(tools).await;
    bench.call("search", json!({})).await;

    let mut called = Vec::new();
    for tool in bench.model.requests()[0].tools.iter() {
        called.push((
            tool.name.clone(),
            json_of(&bench, &tool.name, json!({})).await["name"]
                .as_str()
                .unwrap()
                .to_owned(),
        ));
    }

    let long = "x".repeat(70);
    let own_names = ["search", "a.b", "a_b", "c.d", &long, "поиск"];
    assert!(
        called
            .iter()
            .map(|(_, own)| own)
            .eq([&["own", "own"][..], &own_names, &own_names].concat())
    );
    let names: Vec<_> = called.iter().map(|(name, _)| name.as_str()).collect();
    assert_eq!(
        names[8..12],
        ["two_search", "two_a_b_2e7336dc", "two_a_b", "two_c_d"]
    );
}

#[tokio::test]
async fn awkward_schemas_are_adapted_and_still_enforced_and_only_broken_tools_are_left_out() {
    let folder = tempfile::tempdir().unwrap();
    let connection = unruly(&folder, "s", &["odd-schemas"])
        .connect()
        .await
        .unwrap();
    for (note, tool) in connection
        .skipped()
        .iter()
        .zip(["invalid", "dangling", "shapeless"])
    {
        assert_has(
            note,
            &format!("the MCP server `s` has a tool `{tool}` that is left out: its schema"),
        );
    }
    let bench = Bench::new(connection.tools()).await;

    assert_has(
        bench.call("s_union", json!({"a": 1, "b": 2})).await,
        "!Not run: the arguments for `s_union` are wrong",
    );
    assert_has(
        bench
            .call(
                "s_tree",
                json!({"node": {"next": {"next": {"size": "big"}}}}),
            )
            .await,
        "at /node/next/next/size",
    );
    for tool in ["s_union", "s_bare", "s_loop"] {
        json_of(&bench, tool, json!({"a": 1})).await;
    }
    let offered = bench.model.requests()[0].tools.clone();
    assert_eq!((offered.len(), connection.skipped().len()), (4, 3));
    for tool in offered.iter() {
        let text = tool.parameters.to_string();
        assert!(
            tool.parameters["properties"].is_object()
                && !text.contains("oneOf")
                && !text.contains('$'),
            "{text}"
        );
    }
}

#[tokio::test]
async fn an_expired_http_session_is_made_anew_and_the_call_runs_once() {
    let state = Arc::new(Mutex::new((0, Vec::new())));
    let seen = state.clone();
    let respond = move |headers: HeaderMap, Json(request): Json<Value>| {
        let (session, calls) = &mut *seen.lock().unwrap();
        assert_eq!(headers["authorization"], SECRET);
        let answer = |session: i32, result| {
            (
                [("mcp-session-id", session.to_string())],
                Json(json!({"jsonrpc": "2.0", "id": request["id"], "result": result})),
            )
                .into_response()
        };
        std::future::ready(
            match (
                request["method"].as_str().unwrap(),
                headers.get("mcp-session-id"),
            ) {
                ("initialize", _) => {
                    *session += 1;
                    answer(
                        *session,
                        json!({"protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": {"name": "h", "version": "1"}}),
                    )
                }
                (_, None) => StatusCode::BAD_REQUEST.into_response(),
                (_, Some(id)) if *id != session.to_string() => {
                    StatusCode::NOT_FOUND.into_response()
                }
                ("tools/list", _) => answer(
                    *session,
                    json!({"tools": [{"name": "work", "inputSchema": {"type": "object"}}]}),
                ),
                ("tools/call", _) => {
                    calls.push(*session);
                    answer(
                        *session,
                        json!({"content": [], "structuredContent": {"done": true}}),
                    )
                }
                _ => StatusCode::ACCEPTED.into_response(),
            },
        )
    };
    let url = serve(axum::routing::post(respond)).await;
    let bench = bench(Server::http("s", url).header("Authorization", SECRET)).await;

    bench.call("s_work", json!({})).await;
    state.lock().unwrap().0 += 1;

    assert_eq!(bench.call("s_work", json!({})).await, r#"{"done":true}"#);
    assert_eq!(state.lock().unwrap().1, [1, 3]);
}

#[tokio::test]
async fn a_server_gets_arguments_of_the_types_that_it_lists() {
    let folder = tempfile::tempdir().unwrap();
    let properties = json!({"tags": {"type": "array"}, "count": {"type": "integer"}, "id": {}});
    let find = json!({"name": "find", "inputSchema": {"type": "object", "properties": properties}});
    let bench = bench(scripted(&folder, json!({"tools": [find]}))).await;

    let written = json!({"tags": r#"["a"]"#, "count": "3", "id": "3"});
    let received = json_of(&bench, "s_find", written).await;

    assert_eq!(received, json!({"tags": ["a"], "count": 3, "id": "3"}));
}
