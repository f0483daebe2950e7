//! The console in Chromium. The tests themselves are in `tests/console`.

use std::time::Duration;

use greenroom::model::Reply;
use greenroom::server::{Caller, Listener, Server};
use greenroom::testing::Scripted;
use greenroom::{Agent, Flow, Runtime, Tool, ToolError};
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use super::{succeeds, succeeds_within, with_packages};

#[tokio::test]
#[ignore = "needs the Chromium that .ci/services installs"]
async fn operators_use_the_programs_console() {
    let files = std::fs::read_dir("tests/console/browser").unwrap();
    let files = files.map(|entry| entry.unwrap().path());
    let tests: Vec<_> = files
        .filter(|path| path.to_string_lossy().ends_with(".test.cjs"))
        .collect();
    assert!(!tests.is_empty());

    let mut node = with_packages("node");
    node.args(["--test", "--test-concurrency=1"]).args(tests);
    node.env("GREENROOM", env!("CARGO_BIN_EXE_greenroom"));
    succeeds_within(Duration::from_mins(20), &mut node).await;
}

/// A model's team with a reserved approval, and a workflow whose question races a signal.
async fn team() -> Runtime {
    let tool = |name| {
        let work = async |_, _| Ok::<_, ToolError>("Done.");
        Tool::with_schema(name, "Acts.", json!({"type": "object"}), work).needs_approval()
    };
    let desk = Agent::new("desk")
        .instructions("Be kind.")
        .tool(tool("refund").reserved_for_operator())
        .tool(tool("mail"));
    let release = Agent::workflow("release", async |flow: Flow| {
        let notes = flow.ask("writer", "Write the notes.").await?;
        tokio::select! {
            answer = flow.ask_user::<String>("Shall I wait for CI?").into_future() => drop(answer),
            signal = flow.signal::<Value>("ci").into_future() => drop(signal),
        }
        let servers: u32 = flow.ask_user("On how many servers?").await?;
        Ok(format!("Released on {servers}: {notes}"))
    });
    let both =
        Reply::call("refund", json!({"order": "A-7"})).and_call("mail", json!({"to": "kim"}));
    let model = Scripted::new()
        .on("desk", "Hello, Lee.")
        .on("desk", both)
        .on("desk", "Your money is on its way.")
        .on("writer", "It is faster.");
    let builder = Runtime::builder(model)
        .agent(desk)
        .agent(release.subagents([Agent::new("writer")]));
    builder.start().await.unwrap()
}

#[tokio::test]
#[ignore = "needs the Chromium that .ci/services installs"]
async fn users_and_workflows_have_a_console_that_a_host_has_nested() {
    let runtime = team().await;
    runtime
        .thread("lees")
        .ask("Lee's own business")
        .user("lee")
        .await
        .unwrap();
    let server = Server::new(runtime).authenticate(async |headers| {
        match headers.get("authorization")?.to_str().ok()? {
            "Bearer boss" => Some(Caller::operator("boss")),
            "Bearer kim" => Some(Caller::user("kim")),
            _ => None,
        }
    });
    let app = axum::Router::new().nest("/agents", server.router());
    let socket = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/agents", socket.local_addr().unwrap());
    let serving = Listener::new(socket).serve(app, std::future::pending());
    let _serving = AbortOnDropHandle::new(tokio::spawn(serving));

    succeeds(
        with_packages("node")
            .arg("tests/console/host.cjs")
            .env("HOST_URL", url),
    )
    .await;
}
