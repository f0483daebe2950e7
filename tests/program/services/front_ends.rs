//! Front ends: the official AG-UI and OpenAI clients, and the example page in a browser.

use std::sync::atomic::{AtomicBool, Ordering};

use axum::Router;
use axum::response::Html;
use axum::routing::get;
use serde_json::{Value, json};
use tokio::process::Command;
use tokio_util::task::AbortOnDropHandle;

use super::{installed, succeeds, with_packages};
use crate::project::{KEY, Project, dutiful};
use crate::server::{FINISH, Server, calls, delta, streams};
use crate::serving::Served;

const TEAM: &str = r#"
    [agents.lead]
    subagents = ["python", "rust", "go", "publisher"]
    handoffs = ["editor"]
    tools = ["ask_user"]
    approve = ["ask_publisher"]

    [agents]
    python.instructions = "You know Python."
    rust.instructions = "You know Rust."
    go.instructions = "You know Go."
    publisher.instructions = "You publish."
    editor = { description = "Edits.", accepts = { title = "The title." } }
"#;

/// A model that the clients' prompts steer. It reads what it was told since its last reply:
///
/// - a JSON list of tools, each with its arguments: it calls them;
/// - `Recall.`: it answers with all that it was ever told;
/// - `Stall.`, for the first time: it stops in mid-text, and keeps the stream open;
/// - anything else: it reasons, and repeats that word by word.
async fn model() -> Server {
    let has_stalled = AtomicBool::new(false);
    Server::replying(move |body, _| {
        let Some(messages) = body["messages"].as_array() else {
            return dutiful(body);
        };
        let news = messages.rsplit(|it| it["role"] == "assistant").next();
        let mut text = told(news.unwrap());
        if let Ok(wanted) = serde_json::from_str::<Vec<(&str, Value)>>(&text) {
            return calls(&wanted);
        }
        let mut events = delta(json!({"reasoning_content": "Hm."}));
        if text == "Stall." && !has_stalled.swap(true, Ordering::SeqCst) {
            events.push_str(&delta(json!({"content": "Half a"})));
            return streams(events, false);
        }
        if text == "Recall." {
            text = told(messages);
        }
        for word in text.split_inclusive(' ') {
            events.push_str(&delta(json!({"content": word})));
        }
        events.push_str(FINISH);
        streams(events, true)
    })
    .await
}

/// What the user and the tools say in `messages`.
fn told(messages: &[Value]) -> String {
    let texts = messages
        .iter()
        .filter(|it| it["role"] == "user" || it["role"] == "tool")
        .map(|it| it["content"].as_str().unwrap());
    Vec::from_iter(texts).join(" ")
}

fn project(team: &str, model: &Server) -> Project {
    let mut project = Project::new(team, &model.url);
    project.env.push(("GREENROOM_TOKEN", KEY.into()));
    project
}

#[tokio::test]
#[ignore = "needs the clients that .ci/services installs"]
async fn the_official_ag_ui_client_follows_subagents_a_kill_interrupts_and_its_own_tools() {
    let model = model().await;
    let project = project(TEAM, &model);
    let served = Served::start(&project, &[]).await;

    succeeds(with_packages("node").args(["tests/clients/ag_ui.cjs", &served.url, KEY])).await;
}

#[tokio::test]
#[ignore = "needs the clients that .ci/services installs"]
async fn the_official_openai_client_runs_tools_and_answers_questions_on_both_routes() {
    let model = model().await;
    let project = project(TEAM, &model);
    let served = Served::start(&project, &[]).await;
    let mut python = Command::new(installed("SERVICES").join("venv/bin/python"));

    succeeds(python.args(["tests/clients/openai_routes.py", &served.url, KEY])).await;
}

/// Bundles the example page in `project`, and serves it. Gives its origin.
async fn serve_page(project: &Project) -> (String, AbortOnDropHandle<()>) {
    let bundle = project.path("bundle.js");
    let mut esbuild = with_packages(installed("SERVICES").join("node_modules/.bin/esbuild"));
    esbuild
        .args(["examples/ag-ui/page.js", "--bundle", "--format=esm"])
        .arg(format!("--outfile={}", bundle.display()));
    succeeds(&mut esbuild).await;

    let page = Html(include_str!("../../../examples/ag-ui/index.html"));
    let script = std::fs::read_to_string(bundle).unwrap();
    let script = ([("content-type", "text/javascript")], script);
    let routes = Router::new()
        .route("/", get(page))
        .route("/bundle.js", get(script));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let origin = format!("http://{}", listener.local_addr().unwrap());
    let task = tokio::spawn(async move { axum::serve(listener, routes).await.unwrap() });
    (origin, AbortOnDropHandle::new(task))
}

#[tokio::test]
#[ignore = "needs the browser that .ci/services installs"]
async fn the_example_page_works_in_chromium_only_if_its_origin_is_allowed() {
    let model = model().await;
    let project = project(include_str!("../../../examples/ag-ui/team.toml"), &model);
    let (origin, _page) = serve_page(&project).await;
    let open = Served::start(&project, &["--store", "memory", "--allow-origin", &origin]).await;
    let closed = Served::start(&project, &["--store", "memory"]).await;
    let mut node = with_packages("node");
    node.args([
        "tests/clients/page.cjs",
        &origin,
        &open.url,
        &closed.url,
        KEY,
    ]);

    succeeds(&mut node).await;
}
