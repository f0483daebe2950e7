//! Tools that a run's caller offers, and answers and decisions that have keys.

use std::time::Duration;

use greenroom::model::{Reply, ToolChoice, ToolSpec};
use greenroom::policy::{Action, Guardrail, Kind, Pii, Stage};
use greenroom::store::{Filter, Memory};
use greenroom::testing::Scripted;
use greenroom::{Agent, Error, Status, Tool, WaitKind, json};

use crate::support::*;

fn spec(name: &str) -> ToolSpec {
    ToolSpec::new(
        name,
        format!("The client's {name}."),
        json!({"type": "object"}),
    )
}

fn offered(model: &Scripted, agent: &str) -> Vec<String> {
    let request = model.requests_of(agent).pop().unwrap();
    request.tools.iter().map(|it| it.name.clone()).collect()
}

#[tokio::test]
async fn every_owner_of_the_run_has_them_across_a_restart_and_no_subagent_or_later_run() {
    let store = Memory::new();
    let model = Scripted::new()
        .on("lead", asks(&["expert"]))
        .on("expert", "Yes.")
        .on("lead", calls(&["transfer_to_editor"]))
        .on("editor", calls(&["clock"]))
        .always("editor", tells_results());
    let team = || [lead(&["expert"]).handoff("editor"), Agent::new("editor")];
    let first = builder(&model, team())
        .store(store.clone())
        .start()
        .await
        .unwrap();

    let ask = first.thread("t").ask("Go.");
    let waiting = ask
        .client_tools([spec("clock"), spec("ask_expert")])
        .await
        .unwrap();
    first.shutdown().await;
    let second = builder(&model, team()).store(store).start().await.unwrap();
    let thread = second.thread("t");
    let answered = thread.answer(&waiting.waits[0].id, "Noon.").await.unwrap();

    assert!(waiting.waits[0].is_client_call());
    assert!(answered.text.ends_with("Noon."), "{answered}");
    assert_eq!(
        offered(&model, "lead"),
        ["ask_expert", "transfer_to_editor", "clock"]
    );
    assert_eq!(offered(&model, "editor"), ["clock", "ask_expert"]);
    assert!(offered(&model, "expert").is_empty());
    thread.ask("Again.").await.unwrap();
    assert!(offered(&model, "editor").is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_call_that_nobody_answers_gives_way_to_a_message_or_ends_its_run_after_a_day() {
    let model = Scripted::new()
        .on("a", calls(&["clock"]))
        .on("a", tells_results())
        .on("a", calls(&["clock", "map"]));
    let runtime = start(&model, [Agent::new("a")]).await;
    let thread = runtime.thread("t");

    thread
        .ask("Go.")
        .client_tools([spec("clock")])
        .await
        .unwrap();
    let next = thread.ask("Never mind.").await.unwrap();
    let left = runtime
        .ask("Go.")
        .client_tools([spec("clock"), spec("map")])
        .await
        .unwrap();
    tokio::time::sleep(Duration::from_hours(25)).await;

    assert_has(next.text, "a new message superseded the run");
    assert_eq!(left.status, Status::Waiting);
    let kept = runtime.threads().list(&Filter::default()).await.unwrap();
    assert_eq!(Vec::from_iter(kept.iter().map(|it| &it.id)), ["t"]);
    model.assert_done();
}

#[tokio::test]
async fn a_choice_forces_the_first_call_and_wrong_tools_are_refused() {
    let model = Scripted::new().on("a", calls(&["clock"])).on("a", "Noon.");
    let runtime = start(&model, [Agent::new("a")]).await;
    let thread = runtime.thread("t");
    let ask = |tools: Vec<ToolSpec>, choice| {
        thread
            .ask("Go.")
            .client_tools(tools)
            .client_tool_choice(choice)
    };

    for (tools, choice, fault) in [
        (vec![spec("часы")], ToolChoice::Auto, "ASCII"),
        (vec![spec("a"), spec("a")], ToolChoice::Auto, "twice"),
        (
            vec![ToolSpec::new("a", "", json!({"type": "string"}))],
            ToolChoice::Auto,
            "named fields",
        ),
        (vec![spec("a"); 257], ToolChoice::Auto, "at most 256"),
        (
            vec![spec("a")],
            ToolChoice::Tool("b".into()),
            "does not offer",
        ),
        (vec![], ToolChoice::Required, "does not offer"),
    ] {
        let refusal = ask(tools, choice).await.unwrap_err();
        assert!(matches!(refusal, Error::Input(_)));
        assert_has(refusal, fault);
    }
    let waiting = ask(vec![spec("clock")], ToolChoice::Required)
        .await
        .unwrap();
    thread.answer(&waiting.waits[0].id, "12").await.unwrap();

    let choices = Vec::from_iter(model.requests().into_iter().map(|it| it.tool_choice));
    assert_eq!(
        choices,
        [ToolChoice::Tool("clock".into()), ToolChoice::Auto]
    );
}

#[tokio::test]
async fn policies_see_their_descriptions_their_calls_and_their_results() {
    let model = Scripted::new()
        .on("a", "No tools.")
        .on(
            "a",
            Reply::calls([
                ("clock", json!({"zone": "forbidden"})),
                ("clock", json!({})),
            ]),
        )
        .on("a", tells_results());
    let guardrail = Guardrail::keywords("words", ["forbidden"])
        .unwrap()
        .on([Stage::Input, Stage::ToolCalls]);
    let pii = Pii::new().find(Kind::Email, Action::Redact).unwrap();
    let runtime = start(
        &model,
        [Agent::new("a").middleware(guardrail).middleware(pii)],
    )
    .await;
    let thread = runtime.thread("t");
    let described = |text| [ToolSpec::new("clock", text, json!({"type": "object"}))];

    thread
        .ask("Go.")
        .client_tools(described("Say forbidden things."))
        .await
        .unwrap();
    assert!(offered(&model, "a").is_empty());
    let waiting = thread
        .ask("Go.")
        .client_tools(described("Of kim@example.com."))
        .await
        .unwrap();
    let answered = thread
        .answer(&waiting.waits[0].id, "Ask lee@example.com.")
        .await
        .unwrap();

    assert_eq!(waiting.waits.len(), 1);
    assert!(
        matches!(&waiting.waits[0].kind, WaitKind::Tool { arguments, .. } if *arguments == json!({}))
    );
    assert_has(&answered.text, "Ask ");
    assert!(!format!("{:?}", model.requests()).contains("example.com"));
}

#[tokio::test]
async fn an_answer_or_a_decision_with_a_key_ends_no_second_wait_even_after_a_restart() {
    let store = Memory::new();
    let paid = Counter::default();
    let model = Scripted::new()
        .on("a", asks_user("First?", &[]))
        .on("a", calls(&["pay", "pay"]))
        .on("a", tells_results());
    let agent = Agent::new("a").tools([Tool::ask_user(), paid.tool("pay").needs_approval()]);
    let start = || {
        builder(&model, [agent.clone()])
            .store(store.clone())
            .start()
    };
    let runtime = start().await.unwrap();
    let thread = runtime.thread("t");

    let question = thread.ask("Go.").await.unwrap().waits.remove(0);
    let answer = || thread.answer(&question.id, "Yes.").key("k1").into_future();
    let (waiting, repeated) = tokio::try_join!(answer(), answer()).unwrap();
    assert_eq!(waiting.waits, repeated.waits);
    thread
        .approve(&waiting.waits[0].id)
        .key("k2")
        .await
        .unwrap();
    runtime.shutdown().await;

    let thread = start().await.unwrap().thread("t");
    let last = &waiting.waits[1].id;
    for key in ["k1", "k2"] {
        assert_eq!(
            thread.approve(last).key(key).await.unwrap().status,
            Status::Waiting
        );
    }
    assert_eq!(paid.count(), 1);
    let answered = thread.approve(last).key("k3").await.unwrap();
    assert_eq!(answered.text, "Yes. | pay done | pay done");
}
