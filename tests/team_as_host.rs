//! Compiles `src/team` outside the library, where it can use only the public API.

// The copy's `crate::` paths lead to these.
use greenroom::*;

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
