//! Compiles `src/a2a`, `src/eval`, `src/server` and `src/team` outside the library, where they can
//! use only the public API. `src/cli` needs no copy, since the program is a crate of its own.

// The copies' `crate::` paths lead to these.
use greenroom::*;
use tower_service::Service;

#[allow(dead_code, unreachable_pub, reason = "the library uses the rest")]
#[path = "../src/a2a/mod.rs"]
mod a2a;
#[allow(dead_code, reason = "the library uses the rest")]
#[path = "../src/clear_text.rs"]
mod clear_text;
#[allow(
    dead_code,
    unreachable_pub,
    unused_imports,
    reason = "the library uses the rest"
)]
#[path = "../src/eval/mod.rs"]
mod eval;
#[path = "../src/front_matter.rs"]
mod front_matter;
#[path = "../src/response.rs"]
mod response;
#[allow(
    dead_code,
    unreachable_pub,
    unused_imports,
    reason = "the library uses the rest"
)]
#[path = "../src/server/mod.rs"]
mod server;
#[path = "../src/source.rs"]
mod source;
#[allow(dead_code, unreachable_pub, reason = "the library uses the rest")]
#[path = "../src/team/mod.rs"]
mod team;
#[path = "../src/text.rs"]
mod text;
#[allow(dead_code, reason = "the library uses the rest")]
#[path = "../src/util.rs"]
mod util;

#[tokio::test]
async fn a_host_could_have_written_team_files() {
    let file = "agents.lead = { subagents = ['expert'] }\nagents.expert = {}";
    let team = team::Team::parse(file, "team.toml").unwrap();
    assert!(team.mermaid().contains("a0 -->|asks| a1"));

    let model = testing::Scripted::new().always("lead", "hello");
    let runtime = team.builder(model).await.unwrap().start().await.unwrap();
    assert_eq!(runtime.ask("hi").await.unwrap().text, "hello");
}

#[tokio::test]
async fn a_host_could_have_written_the_server() {
    let model = testing::Scripted::new().always("a", "hello");
    let builder = Runtime::builder(model).agent(Agent::new("a"));
    let runtime = builder.start().await.unwrap();
    let mut router = server::Server::new(runtime).no_token().router();
    let request = axum::http::Request::post("http://localhost/v1/threads/t/runs?wait=true")
        .header("content-type", "application/json")
        .body(json!({"prompt": "hi"}).to_string())
        .unwrap();

    let response = router.call(request).await.unwrap();

    let body = axum::body::to_bytes(response.into_body(), usize::MAX).await;
    let outcome: Outcome = serde_json::from_slice(&body.unwrap()).unwrap();
    assert_eq!(outcome.text, "hello");
}

#[tokio::test]
async fn a_host_could_have_written_evals() {
    let model = testing::Scripted::new().always("a", "hello");
    let team = Runtime::builder(model).agent(Agent::new("a"));
    let file = "cases = [{ name = 'c', prompt = 'hi', expect.equals = 'hello' }]";
    let cases = eval::Case::parse(file, "cases.toml").unwrap();

    let report = eval::Eval::new(team).cases(cases).faults(0).run().await;

    assert_eq!(report.unwrap().summary.passed, 1);
}
