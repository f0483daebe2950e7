//! A2A against the official SDK at either end, and between two processes with a real Jaeger.

use std::collections::BTreeSet;

use axum::response::Response;
use serde_json::{Value, json};
use tokio::process::Command;

use super::jaeger::Jaeger;
use super::{installed, succeeds};
use crate::project::{KEY, PROGRAM, Project, obedient_server};
use crate::server::{FINISH, Server, calls, delta, refuses, says, streams};
use crate::serving::Served;

const SHOP: &str = include_str!("../../../examples/teams/shop.toml");
const PRICING: &str = include_str!("../../../examples/teams/pricing.toml");
const CLERK: &str = r#"
    [agents.clerk]
    description = "Takes orders."
    tools = ["ask_user", "wait_for_signal"]
    subagents = ["cashier"]
    approve = ["ask_cashier"]

    [agents.cashier]
"#;

fn python(script: &str) -> Command {
    let mut python = Command::new(installed("SERVICES").join("venv/bin/python"));
    python.env_clear().arg(format!("tests/clients/{script}"));
    python
}

/// A model that makes the call that its prompt spells out, never answers `Hold.`, and repeats all
/// else a word at a time. It repeats a message that has files as JSON.
async fn echo(body: Value, _number: usize) -> Response {
    let Some(last) = body["messages"].as_array().and_then(|all| all.last()) else {
        return refuses(404, Value::Null);
    };
    let Some(text) = last["content"].as_str() else {
        return says(&json!({"seen": last["content"]}).to_string());
    };
    if text == "Hold." {
        return std::future::pending().await;
    }
    if let Ok((tool, arguments)) = serde_json::from_str::<(String, Value)>(text) {
        return calls(&[(tool.as_str(), arguments)]);
    }
    let words = text.split_inclusive(' ');
    let deltas: String = words.map(|word| delta(json!({"content": word}))).collect();
    streams(deltas + FINISH, true)
}

#[tokio::test]
#[ignore = "needs the A2A SDK; .ci/services runs it"]
async fn the_official_client_talks_to_the_team() {
    let model = Server::start(echo).await;
    let mut project = Project::new(CLERK, &model.url);
    project.env.push(("GREENROOM_TOKEN", KEY.into()));
    let served = Served::start(&project, &[]).await;

    succeeds(python("a2a_client.py").arg(&served.url).arg(KEY)).await;

    let requests = model.received();
    let repeated = requests
        .iter()
        .filter(|request| request.body.contains("Only once."));
    assert_eq!(repeated.count(), 1, "a repeated message runs once");
}

/// Runs a scenario of `a2a_server.py`, which checks the program's output and the remote's tasks.
async fn against_the_official_server(scenario: &str) {
    let model = obedient_server().await;
    let project = Project::new(SHOP, &model.url);
    let mut script = python("a2a_server.py");
    script
        .args([scenario, PROGRAM])
        .arg(project.path("team.toml"))
        .envs(project.env.clone());
    succeeds(&mut script).await;
}

#[tokio::test]
#[ignore = "needs the A2A SDK; .ci/services runs it"]
async fn a_killed_run_rejoins_its_task_at_the_official_server() {
    against_the_official_server("killed_while_following").await;
}

#[tokio::test]
#[ignore = "needs the A2A SDK; .ci/services runs it"]
async fn a_run_killed_before_it_knew_its_task_finds_it_at_the_official_server() {
    against_the_official_server("killed_before_the_reply").await;
}

#[tokio::test]
#[ignore = "needs the A2A SDK; .ci/services runs it"]
async fn a_question_of_the_official_server_is_a_wait_of_the_run() {
    against_the_official_server("question").await;
}

#[tokio::test]
#[ignore = "needs the A2A SDK; .ci/services runs it"]
async fn a_cancel_reaches_the_official_server() {
    against_the_official_server("cancel").await;
}

#[tokio::test]
#[ignore = "needs Jaeger; .ci/services runs it"]
async fn the_shop_and_its_pricing_team_make_one_trace_in_jaeger() {
    let jaeger = Jaeger::start().await;
    let model = obedient_server().await;
    let traced = |team: &str, service: &str| {
        let mut project = Project::new(team, &model.url);
        project.env.extend([
            (
                "OTEL_EXPORTER_OTLP_ENDPOINT",
                format!("http://{}", jaeger.collector),
            ),
            ("OTEL_SERVICE_NAME", service.to_owned()),
        ]);
        project
    };
    let mut pricing = traced(PRICING, "pricing");
    pricing.env.push(("GREENROOM_TOKEN", KEY.into()));
    let served = Served::start(&pricing, &[]).await;
    let mut shop = traced(SHOP, "shop");
    shop.env.push(("PRICING_URL", served.url.clone()));
    shop.env.push(("PRICING_TOKEN", KEY.into()));

    let prompt = json!(["ask_pricing", {"question": "Twelve chairs."}]).to_string();
    let ran = shop.run(&["run", "team.toml", &prompt, "--json"]).await;
    assert_eq!(ran.code, Some(0), "{}", ran.err);
    let outcome = ran.events().pop().unwrap();
    assert_eq!(outcome["text"], "Twelve chairs.");
    // Each process exports its last spans as it ends.
    assert_eq!(served.terminate().await, Some(0));

    let trace = jaeger.trace(outcome["trace_id"].as_str().unwrap()).await;
    let expected = [
        " > shop: invoke_workflow shop",
        "shop: invoke_workflow shop > shop: invoke_agent shop",
        "shop: invoke_agent shop > shop: execute_tool ask_pricing",
        "shop: execute_tool ask_pricing > shop: invoke_agent pricing",
        "shop: invoke_agent pricing > pricing: POST /a2a",
        "pricing: POST /a2a > pricing: invoke_workflow pricing",
        "pricing: invoke_workflow pricing > pricing: invoke_agent pricing",
    ];
    assert_eq!(
        edges(&trace),
        BTreeSet::from(expected.map(String::from)),
        "{trace}"
    );
}

/// `PARENT > CHILD` for each span but those of model calls, with the service before each name.
fn edges(trace: &Value) -> BTreeSet<String> {
    let mut spans = Vec::new();
    for resource in items(&trace["resourceSpans"]) {
        let service = items(&resource["resource"]["attributes"])
            .find(|attribute| attribute["key"] == "service.name")
            .and_then(|attribute| attribute["value"]["stringValue"].as_str())
            .unwrap();
        for span in items(&resource["scopeSpans"]).flat_map(|scope| items(&scope["spans"])) {
            let name = span["name"].as_str().unwrap();
            spans.push((format!("{service}: {name}"), span));
        }
    }
    let mut edges = BTreeSet::new();
    for (name, span) in spans.iter().filter(|(name, _)| !name.contains(": chat ")) {
        let parent = spans
            .iter()
            .find(|(_, other)| other["spanId"] == span["parentSpanId"])
            .map_or("", |(name, _)| name.as_str());
        edges.insert(format!("{parent} > {name}"));
    }
    edges
}

fn items(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}
