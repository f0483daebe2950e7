//! The program against a real Jaeger, the official clients and a real browser.

mod a2a;
mod console;
mod front_ends;
mod jaeger;

use std::path::PathBuf;
use std::time::Duration;

use greenroom::testing::Gate;
use jaeger::Jaeger;
use serde_json::{Value, json};
use tokio::process::Command;

use crate::project::*;
use crate::server::{Server, calls, says};
use crate::serving::{Served, json_of};

const TEAM: &str = r#"
    [agents.lead]
    subagents = ["python", "rust", "go"]
    handoffs = ["editor"]

    [agents.editor]
    description = "Publishes."
    subagents = ["publisher"]
    approve = ["ask_publisher"]

    [agents]
    python.instructions = "Python raises exceptions, which any caller may catch."
    rust.instructions = "Rust returns a Result, and ? passes the error up."
    go.instructions = "Go returns an error value beside the result."
    publisher.instructions = "Published."
"#;

/// The lead asks the experts and hands over, and the editor wants to publish. Rust's expert waits
/// at `gate`.
async fn model(gate: &Gate) -> Server {
    let gate = gate.clone();
    Server::start(move |body, _| {
        let gate = gate.clone();
        async move {
            let (messages, tool) = (
                body["messages"].as_array().unwrap(),
                body["tools"][0]["function"]["name"].as_str(),
            );
            let (first, last) = (
                messages[0]["content"].as_str().unwrap(),
                messages.last().unwrap()["content"].as_str().unwrap(),
            );
            let ask = |name, question| (name, json!({"question": question}));
            tokio::time::sleep(Duration::from_millis(20 * first.len().min(50) as u64)).await;
            match tool {
                Some("ask_python") if last.starts_with("Go returns") => calls(&[(
                    "transfer_to_editor",
                    json!({"reason": "The comparison is ready."}),
                )]),
                Some("ask_python") => {
                    calls(&["ask_python", "ask_rust", "ask_go"].map(|name| ask(name, last)))
                }
                Some(_) if last.starts_with("Transferred") => calls(&[ask(
                    "ask_publisher",
                    "Errors: exceptions, results and values",
                )]),
                Some(_) => says(&format!("The publisher says: {last}")),
                None if first.starts_with("Rust") => (gate.pass().await, says(first)).1,
                None => says(first),
            }
        }
    })
    .await
}

fn installed(variable: &str) -> PathBuf {
    std::env::var_os(variable)
        .expect("run this through .ci/services")
        .into()
}

/// A command that finds the packages that `.ci/services` installs.
fn with_packages(program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = Command::new(program);
    command.env("NODE_PATH", installed("SERVICES").join("node_modules"));
    command
}

async fn succeeds(command: &mut Command) {
    succeeds_within(Duration::from_mins(5), command).await;
}

async fn succeeds_within(limit: Duration, command: &mut Command) {
    let output = tokio::time::timeout(limit, command.kill_on_drop(true).output())
        .await
        .unwrap()
        .unwrap();
    assert!(
        output.status.success(),
        "{}{}",
        String::from_utf8_lossy(&output.stdout),
        String::from_utf8_lossy(&output.stderr)
    );
}

#[tokio::test]
#[ignore = "needs the Jaeger that .ci/services builds"]
async fn jaeger_gets_a_fan_out_with_a_handoff_and_a_killed_agent_as_one_trace_over_both_protocols()
{
    let jaeger = Jaeger::start().await;
    for (protocol, collector, trace) in [
        ("http/protobuf", &jaeger.collector, "1".repeat(32)),
        ("grpc", &jaeger.grpc_collector, "2".repeat(32)),
    ] {
        let gate = Gate::new();
        let server = model(&gate).await;
        let mut project = Project::new(&TEAM.replace("approve =", "# "), &server.url);
        project.env.extend([
            ("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://{collector}")),
            ("OTEL_EXPORTER_OTLP_PROTOCOL", protocol.into()),
        ]);
        let served = Served::start(&project, &[]).await;
        let ask = served.request(
            "/v1/threads/t/runs?wait=true",
            Some(json!({"prompt": "Compare."})),
        );
        let (outcome, ()) = tokio::join!(
            json_of(ask.header("traceparent", format!("00-{trace}-{}-01", "3".repeat(16)))),
            async {
                gate.reached(1).await;
                json_of(served.request("/v1/threads/t/kill", Some(json!({"agent": "rust"})))).await;
                gate.reached(2).await;
                gate.open();
            }
        );
        assert_eq!(
            (
                &outcome["agent"],
                &outcome["trace_id"],
                served.terminate().await
            ),
            (&json!("editor"), &json!(trace), Some(0))
        );

        check_shape(&jaeger.trace(&trace).await);
    }
}

fn check_shape(trace: &Value) {
    let below = |value: &Value, key: &str| value[key].as_array().cloned().unwrap_or_default();
    let spans: Vec<_> = below(trace, "resourceSpans")
        .iter()
        .flat_map(|resource| below(resource, "scopeSpans"))
        .flat_map(|scope| below(&scope, "spans"))
        .collect();
    let name = |span: &Value| span["name"].as_str().unwrap_or_default().to_owned();
    let parent = |span: &Value| {
        spans
            .iter()
            .find(|other| other["spanId"] == span["parentSpanId"])
            .map(name)
            .unwrap_or_default()
    };
    let edge = |span: &Value| {
        format!(
            "{} > {}{}",
            parent(span),
            name(span),
            if span["status"]["code"] == 2 { "!" } else { "" }
        )
    };
    let mut edges: Vec<_> = spans
        .iter()
        .map(edge)
        .filter(|edge| !edge.contains("> chat "))
        .collect();
    edges.sort();
    let expected = [
        " > POST /v1/threads/{thread}/runs",
        "POST /v1/threads/{thread}/runs > invoke_workflow lead",
        "execute_tool ask_go > invoke_agent go",
        "execute_tool ask_publisher > invoke_agent publisher",
        "execute_tool ask_python > invoke_agent python",
        "execute_tool ask_rust > invoke_agent rust",
        "execute_tool ask_rust > invoke_agent rust!",
        "invoke_agent editor > execute_tool ask_publisher",
        "invoke_agent lead > execute_tool ask_go",
        "invoke_agent lead > execute_tool ask_python",
        "invoke_agent lead > execute_tool ask_rust",
        "invoke_workflow lead > invoke_agent editor",
        "invoke_workflow lead > invoke_agent lead",
    ];
    assert_eq!(
        (edges, spans.len() - expected.len()),
        (expected.map(String::from).to_vec(), 9),
        "{trace}"
    );
    let times = |key: &str| {
        let experts = spans.iter().filter(|span| {
            parent(span) == "invoke_agent lead" && name(span).starts_with("execute_tool")
        });
        experts
            .map(|span| span[key].as_str().unwrap().parse::<u64>().unwrap())
            .collect::<Vec<_>>()
    };
    assert!(
        times("startTimeUnixNano").iter().max() < times("endTimeUnixNano").iter().min(),
        "the experts overlap"
    );
    assert!(spans.iter().any(|span| name(span) == "invoke_agent lead" && span["events"][0]["name"] == "handoff"));
}

#[tokio::test]
#[ignore = "needs the clients that .ci/services installs"]
async fn the_official_openai_and_mcp_clients_talk_to_the_team() {
    let server = dutiful_server().await;
    let mut project = Project::new(EXPERTS, &server.url);
    project.env.push(("GREENROOM_TOKEN", KEY.into()));
    let served = Served::start(&project, &[]).await;
    let mut python = Command::new(installed("SERVICES").join("venv/bin/python"));
    python
        .arg("tests/clients/official.py")
        .args([&served.url, KEY, PROGRAM])
        .arg(project.path("team.toml"))
        .envs(project.env.clone());
    succeeds(&mut python).await;
}

#[tokio::test]
#[ignore = "needs the clients that .ci/services installs"]
async fn the_official_clients_retries_after_timeouts_share_one_run() {
    let server = Server::start(async |_, _| {
        tokio::time::sleep(Duration::from_secs(4)).await;
        says("Late.")
    })
    .await;
    let mut project = Project::new("[agents.a]", &server.url);
    project.env.push(("GREENROOM_TOKEN", KEY.into()));
    let served = Served::start(&project, &[]).await;
    let mut python = Command::new(installed("SERVICES").join("venv/bin/python"));

    succeeds(python.args(["tests/clients/impatient.py", &served.url, KEY])).await;

    assert_eq!(server.received().len(), 1);
}
