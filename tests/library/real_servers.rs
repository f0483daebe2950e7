//! The MCP client against servers that others wrote. `.ci/mcp` installs them in `MCP_SERVERS` and
//! runs these.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use greenroom::store::Memory;
use greenroom::toolkit::mcp::Server;
use serde_json::json;
use tokio::process::{Child, Command};

use crate::mcp::questions::{answer, question, thread_of};
use crate::progress::reports;
use crate::support::*;

const SDK_SERVER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/mcp/sdk_server.py");
/// The SDK gives a string both as text and in an object.
const REVISION: &str = "2026-07-28\n{\"result\":\"2026-07-28\"}";

fn installed(path: &str) -> PathBuf {
    Path::new(&std::env::var("MCP_SERVERS").expect("run .ci/mcp")).join(path)
}

async fn bench(server: Server) -> Bench {
    let connection = server.connect().await.unwrap();
    assert!(
        connection
            .skipped()
            .iter()
            .all(|note| note.contains("only as a task")),
        "{:?}",
        connection.skipped()
    );
    Bench::new(connection.tools()).await
}

fn free_port() -> u16 {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    listener.local_addr().unwrap().port()
}

async fn serve(port: u16, options: &[&str]) -> Child {
    let mut command = Command::new(installed("venv/bin/python"));
    let server = command
        .arg(SDK_SERVER)
        .args(options)
        .arg(port.to_string())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .kill_on_drop(true);
    let mut server = server.spawn().unwrap();
    while tokio::net::TcpStream::connect(("127.0.0.1", port))
        .await
        .is_err()
    {
        assert_eq!(server.try_wait().unwrap(), None);
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    server
}

#[tokio::test]
#[ignore = "needs the MCP servers that .ci/mcp installs"]
async fn server_everything_gives_every_kind_of_result_and_asks_a_question() {
    let server = Server::stdio("all", installed("node_modules/.bin/mcp-server-everything"))
        .env("GIVEN", "yes");
    let bench = bench(server.on_question(|_, _| async { Some(json!({"name": "Kim"})) })).await;

    assert_has(
        bench.call("all_get-sum", json!({"a": 2, "b": 40})).await,
        "42",
    );
    assert_has(
        bench
            .call("all_echo", json!({"message": "日本語\n\"x\""}))
            .await,
        "日本語\n\"x\"",
    );
    bench.call("all_get-tiny-image", json!({})).await;
    let shown = bench
        .model
        .requests()
        .pop()
        .unwrap()
        .messages
        .pop()
        .unwrap();
    assert_eq!(
        Vec::from_iter(shown.attachments().map(|file| file.media_type())),
        ["image/png"]
    );
    assert_has(
        bench
            .call("all_get-resource-links", json!({"count": 1}))
            .await,
        "[A link to demo://",
    );
    assert_has(
        bench
            .call("all_get-structured-content", json!({"location": "Chicago"}))
            .await,
        "temperature",
    );
    assert_has(
        bench
            .call(
                "all_trigger-long-running-operation",
                json!({"duration": 1, "steps": 2}),
            )
            .await,
        "completed",
    );
    assert_has(
        bench
            .call("all_trigger-elicitation-request", json!({}))
            .await,
        "Kim",
    );
    let request = bench.model.requests().pop().unwrap();
    assert_eq!(
        request.instructions.matches("The MCP server `all`").count(),
        1
    );
    assert!(
        request
            .tools
            .iter()
            .all(|tool| tool.name != "all_simulate-research-query")
    );
    let variables = bench.call("all_get-env", json!({})).await;
    assert!(
        variables.contains("GIVEN") && !variables.contains("MCP_SERVERS"),
        "{variables}"
    );
    bench.runtime.shutdown().await;
}

#[tokio::test]
#[ignore = "needs the MCP servers that .ci/mcp installs"]
async fn server_filesystem_writes_reads_and_refuses() {
    let folder = tempfile::tempdir().unwrap();
    let bench = bench(
        Server::stdio("fs", installed("node_modules/.bin/mcp-server-filesystem"))
            .args([folder.path()]),
    )
    .await;
    let path = folder.path().join("note.txt");

    bench
        .call("fs_write_file", json!({"path": path, "content": "Привет"}))
        .await;

    assert_eq!(std::fs::read_to_string(&path).unwrap(), "Привет");
    assert_eq!(
        bench.call("fs_read_text_file", json!({"path": path})).await,
        "Привет\n{\"content\":\"Привет\"}"
    );
    assert_has(
        bench
            .call("fs_read_text_file", json!({"path": SDK_SERVER}))
            .await,
        "!Access denied",
    );
    bench.runtime.shutdown().await;
}

#[tokio::test]
#[ignore = "needs the MCP servers that .ci/mcp installs"]
async fn mcp_server_time_converts_with_a_bound_argument() {
    let bench = bench(
        Server::stdio("time", installed("venv/bin/mcp-server-time")).bind("source_timezone", "UTC"),
    )
    .await;
    assert_has(
        bench
            .call(
                "time_convert_time",
                json!({"time": "12:00", "target_timezone": "Asia/Tokyo"}),
            )
            .await,
        "T21:00:00+09:00",
    );
    assert!(
        bench
            .call("time_get_current_time", json!({"timezone": "Nowhere"}))
            .await
            .starts_with('!')
    );
    bench.runtime.shutdown().await;
}

#[tokio::test]
#[ignore = "needs the MCP servers that .ci/mcp installs"]
async fn the_python_sdk_is_spoken_to_in_the_stateless_revision_on_both_transports_and_across_its_restart()
 {
    let on_stdio =
        bench(Server::stdio("sdk", installed("venv/bin/python")).args([SDK_SERVER])).await;
    assert_eq!(on_stdio.call("sdk_revision", json!({})).await, REVISION);
    on_stdio.runtime.shutdown().await;

    let port = free_port();
    let mut server = serve(port, &[]).await;
    let on_http = bench(Server::http("sdk", format!("http://127.0.0.1:{port}/mcp"))).await;
    assert_eq!(on_http.call("sdk_revision", json!({})).await, REVISION);

    server.kill().await.unwrap();
    assert_has(
        on_http.call("sdk_revision", json!({})).await,
        "!the MCP server `sdk` ",
    );
    let _server = serve(port, &[]).await;
    for _ in 0..300 {
        if on_http.call("sdk_revision", json!({})).await == REVISION {
            return;
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    panic!("the connection did not come back");
}

fn sdk_on_stdio(options: &[&str]) -> Server {
    let python = Server::stdio("sdk", installed("venv/bin/python"));
    python.args([SDK_SERVER]).args(options)
}

#[tokio::test]
#[ignore = "needs the MCP servers that .ci/mcp installs"]
async fn the_python_sdk_asks_and_reports_progress_in_both_revisions_on_both_transports() {
    for (options, revision) in [(&[][..], "2026-07-28"), (&["--old"], "2025-11-25")] {
        let port = free_port();
        let _server = serve(port, options).await;
        let on_http = Server::http("sdk", format!("http://127.0.0.1:{port}/mcp"));
        for (server, is_http) in [(sdk_on_stdio(options), false), (on_http, true)] {
            let bench = bench(server).await;
            let book = |city: &str| bench.ask("sdk_book", json!({"city": city})).user(city);

            let oslo = book("Oslo").await.unwrap();
            let rome = book("Rome").await.unwrap();

            assert_has(question(&oslo).0, "How many seats to Oslo?");
            if options.is_empty() || is_http {
                assert_has(question(&rome).0, "How many seats to Rome?");
                assert_has(answer(&bench, &rome, "3").await.text, "3 to Rome");
            } else {
                assert!(rome.text.starts_with('!'), "{rome:?}");
            }
            let mut run = thread_of(&bench, &oslo).ask("2").user("Oslo").stream();
            assert_eq!(reports(&events(&mut run).await), ["paying 1/2"]);
            assert_has(run.await.unwrap().text, &format!("2 to Oslo in {revision}"));
            bench.runtime.shutdown().await;
        }
    }
}

#[tokio::test]
#[ignore = "needs the MCP servers that .ci/mcp installs"]
async fn the_python_sdk_gets_its_answer_although_its_state_has_ended_with_its_process() {
    let store = Memory::new();
    let start = async || {
        let tools = sdk_on_stdio(&[]).connect().await.unwrap().tools();
        Bench::with(tools, |team| team.store(store.clone())).await
    };
    let before = start().await;
    let waiting = before.ask("sdk_book", json!({"city": "Oslo"})).await;
    before.runtime.shutdown().await;

    let after = start().await;

    assert_has(answer(&after, &waiting.unwrap(), 2).await.text, "2 to Oslo");
    after.runtime.shutdown().await;
}

#[tokio::test]
#[ignore = "needs the MCP servers that .ci/mcp installs"]
async fn server_everythings_form_waits_for_a_person_and_its_progress_arrives() {
    let server = Server::stdio("all", installed("node_modules/.bin/mcp-server-everything"));
    let bench = bench(server).await;

    let waiting = bench.ask("all_trigger-elicitation-request", json!({}));
    let outcome = answer(&bench, &waiting.await.unwrap(), json!({"name": "Kim"})).await;
    let steps = json!({"duration": 1, "steps": 2});
    let mut run = bench
        .ask("all_trigger-long-running-operation", steps)
        .stream();

    assert_has(outcome.text, "Kim");
    assert_eq!(reports(&events(&mut run).await).pop().unwrap(), " 2/2");
    bench.runtime.shutdown().await;
}
