mod costly_schemas;

use greenroom::store::Memory;
use greenroom::testing::Scripted;
use greenroom::{Agent, Error, Flow, Limits};
use serde_json::json;

use crate::support::*;

#[derive(Debug, PartialEq, serde::Deserialize, schemars::JsonSchema)]
struct Verdict {
    stars: u8,
}

#[tokio::test]
async fn a_wrong_answer_is_told_why_and_the_right_one_is_taken_out_of_its_fence() {
    let model = Scripted::new()
        .on("a", "Five!")
        .on("a", r#"{"stars": "5"}"#)
        .on("a", "Here:\n```json\n{\"stars\": 5}\n```");
    let outcome = start(&model, [Agent::new("a")])
        .await
        .ask("Rate it.")
        .output::<Verdict>()
        .await
        .unwrap();

    assert_eq!(
        (outcome.output(), &*outcome.text),
        (Ok(Verdict { stars: 5 }), "{\"stars\": 5}")
    );
    let last = model.requests().pop().unwrap();
    assert_has(&said(&last)[2], "it is not JSON");
    assert_has(
        &said(&last)[4],
        "at /stars, \"5\" is not of type \"integer\"",
    );
    assert_has(&last.instructions, &last.output.unwrap().to_string());
}

#[tokio::test]
async fn the_retries_are_bounded_and_the_next_run_is_free_again() {
    let model = Scripted::new().always("a", "No.");
    let thread = builder(&model, [Agent::new("a")])
        .limits(Limits::default().output_retries(1))
        .start()
        .await
        .unwrap()
        .thread("t");
    assert_has(
        thread.ask("List.").output::<Vec<u8>>().await.unwrap_err(),
        "no answer of the type asked for in 2 tries",
    );
    assert_eq!(
        (
            thread.ask("Talk.").await.unwrap().text,
            model.requests().len()
        ),
        ("No.".into(), 3)
    );
}

#[tokio::test]
async fn a_runs_type_holds_across_a_restart_and_a_handoff() {
    let model = Scripted::new()
        .on("a", calls(&["work"]))
        .on("a", calls(&["transfer_to_b"]))
        .on("b", "[1]")
        .on("b", "3");
    let store = Memory::new();
    let thread = async || {
        let first = Agent::new("a")
            .tool(Counter::default().tool("work").needs_approval())
            .handoff("b");
        builder(&model, [first, Agent::new("b")])
            .store(store.clone())
            .start()
            .await
            .unwrap()
            .thread("t")
    };
    let waiting = thread()
        .await
        .ask("Count.")
        .output_schema(json!({"type": "integer"}))
        .await
        .unwrap();
    assert_has(
        waiting.output::<u8>().unwrap_err(),
        "no answer yet, and waits",
    );
    assert_eq!(
        thread()
            .await
            .approve(&waiting.approvals[0].id)
            .await
            .unwrap()
            .output(),
        Ok(3)
    );
}

#[tokio::test]
async fn a_subagent_gives_its_caller_checked_json_or_an_error() {
    let model = Scripted::new()
        .on("lead", asks(&["good", "bad", "code"]))
        .on("good", r#"Sure: {"stars": 4}."#);
    let model = model.always("bad", r#"{"stars": 400}"#).on("lead", "Four.");
    let code = Agent::workflow("code", |_: Flow| async { Ok(json!({})) });
    let lead = Agent::new("lead")
        .subagents([Agent::new("good"), Agent::new("bad"), code].map(Agent::output::<Verdict>));
    start(&model, [lead]).await.ask("Rate it.").await.unwrap();

    let results = last_results(&model, "lead");
    assert_eq!(results[0], r#"{"stars": 4}"#);
    assert_has(
        &results[1],
        "!it gave no answer of the type asked for in 3 tries: at /stars",
    );
    assert_has(
        &results[2],
        "!its answer is not of the type asked for: \"stars\" is a required property",
    );
}

#[tokio::test]
async fn a_bad_schema_is_refused_before_any_call() {
    let (model, schema) = (Scripted::new(), json!({"type": "text"}));
    let refused = start(&model, [Agent::new("a")])
        .await
        .ask("Hi.")
        .output_schema(schema.clone())
        .await;
    assert!(matches!(refused, Err(Error::Input(_))));
    assert_has(
        builder(&model, [Agent::new("a").output_schema(schema)])
            .start()
            .await
            .unwrap_err(),
        "agent `a` has a bad output",
    );
}
