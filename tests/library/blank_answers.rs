//! An agent that ends without a word has not answered.

use greenroom::model::Reply;
use greenroom::testing::Scripted;
use greenroom::{Agent, Error, Flow};
use serde_json::json;

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_subagent_that_ends_without_text_is_asked_again() {
    let model = Scripted::new()
        .on("lead", asks(&["expert"]))
        .on("expert", Reply::text("42").and_call("note", json!({})))
        .on("expert", "")
        .on("expert", "It is 42.")
        .on("lead", "Done.");
    let expert = Agent::new("expert").tool(Counter::default().tool("note"));

    start(&model, [Agent::new("lead").subagent(expert)])
        .await
        .ask("go")
        .await
        .unwrap();

    assert_eq!(last_results(&model, "lead"), ["It is 42."]);
    assert_has(
        said(&model.requests_of("expert")[2]).last().unwrap(),
        "Your reply was empty",
    );
    model.assert_done();
}

#[tokio::test(start_paused = true)]
async fn a_second_blank_reply_is_an_error_result_for_the_caller() {
    let model = Scripted::new()
        .on("lead", asks(&["mute"]))
        .on("mute", "")
        .on("mute", " \u{200b}\n")
        .on("lead", "Done.");

    start(&model, [lead(&["mute"])])
        .await
        .ask("go")
        .await
        .unwrap();

    assert_eq!(
        last_results(&model, "lead"),
        ["!it gave no answer, although it was asked again"]
    );
    model.assert_done();
}

#[tokio::test(start_paused = true)]
async fn an_owner_without_an_answer_fails_its_run_and_the_thread_goes_on() {
    let model = Scripted::new()
        .on("a", "")
        .on("a", "\u{3000}")
        .on("a", "")
        .on("a", "Hello.");
    let thread = start(&model, [Agent::new("a")]).await.new_thread();

    let error = thread.ask("one").await.unwrap_err();

    assert!(
        matches!(&error, Error::Agent { agent, .. } if agent == "a"),
        "{error:?}"
    );
    assert_has(error, "it gave no answer");
    assert_eq!(
        thread.ask("two").await.unwrap().text,
        "Hello.",
        "each turn has its own second try"
    );
}

#[tokio::test(start_paused = true)]
async fn a_subagent_that_is_cut_off_before_its_first_word_has_failed() {
    let mut cut_off = Reply::text("");
    cut_off.truncated = true;
    let model = Scripted::new()
        .on("lead", asks(&["thinker"]))
        .on("thinker", cut_off)
        .on("lead", "Done.");

    start(&model, [lead(&["thinker"])])
        .await
        .ask("go")
        .await
        .unwrap();

    assert_has(
        &last_results(&model, "lead")[0],
        "!the answer of `thinker` was cut off",
    );
}

#[tokio::test(start_paused = true)]
async fn a_workflow_that_returns_blank_text_has_failed() {
    let workflow = Agent::workflow("flow", |_: Flow| async { Ok(" ") });

    let error = start(&Scripted::new(), [workflow])
        .await
        .ask("go")
        .await
        .unwrap_err();

    assert_has(error, "`flow` failed: it gave no answer");
}
