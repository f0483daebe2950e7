use greenroom::model::Reply;
use greenroom::policy::{Guardrail, Stage};
use greenroom::testing::{Gate, Scripted};
use greenroom::{Agent, Flow, ModelError, ModelErrorKind, Tool};
use serde_json::json;

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_subagent_that_a_model_defined_has_only_what_it_was_given_also_after_a_kill() {
    let (gate, runs) = (Gate::new(), Counter::default());
    let define = |tools| json!({"name": "helper", "task": "Go.", "instructions": "You serve {{user}}.", "tools": tools});
    let model = Scripted::new()
        .on(
            "lead",
            Reply::call("task", define(json!(["read"]))).and_call("task", define(json!(["shell"]))),
        )
        .on("helper", behind(&gate, "lost"))
        .on("helper", calls(&["write"]))
        .on("helper", "Done.")
        .on("lead", "Ok.");
    let helper = Agent::new("helper")
        .instructions("Be brief, {{user}}.")
        .tools([runs.tool("read"), runs.tool("write")]);
    let runtime = start(
        &model,
        [Agent::new("lead").tool(Tool::task([helper.on_demand()]))],
    )
    .await;
    let run = runtime.ask("Go.").user("kim").stream();
    gate.reached(1).await;

    kill(&runtime, Some("helper"));
    run.await.unwrap();

    for request in model.requests_of("helper") {
        assert_eq!(
            (&*request.instructions, request.tools.len()),
            ("Be brief, kim.\n\nYou serve {{user}}.", 1)
        );
    }
    assert_eq!(runs.count(), 0);
    assert_has(
        &last_results(&model, "lead")[1],
        "`helper` has no tool `shell`; it has: read, write",
    );
}

#[tokio::test]
async fn a_workflow_defines_a_subagent_and_does_not_repeat_its_work_after_an_approval() {
    let (model, runs) = (
        Scripted::new()
            .on("kim", calls(&["send"]))
            .on("kim", "Sent."),
        Counter::default(),
    );
    let send = runs.tool("send").needs_approval();
    let workflow = Agent::workflow("flow", move |flow: Flow| {
        let guest = Agent::new(flow.input()).tool(send.clone());
        async move { Ok(flow.ask_agent(guest, "Send.").await?) }
    });
    let thread = start(&model, [workflow]).await.thread("t");

    let waiting = thread.ask("kim").await.unwrap();
    assert_eq!(waiting.approvals[0].path, ["flow", "kim"]);
    assert_eq!(
        (
            thread.approve(&waiting.approvals[0].id).await.unwrap().text,
            runs.count()
        ),
        ("Sent.".into(), 1)
    );
    assert_has(thread.ask("bad\nname").await.unwrap_err(), "needs a name");
    model.assert_done();
}

#[tokio::test]
async fn a_verbatim_answer_is_passed_on_only_when_it_is_the_steps_one_good_result() {
    let model = Scripted::new()
        .on("lead", asks(&["poet"]))
        .on("poet", "  A poem.\n")
        .on("lead", asks(&["poet", "poet"]))
        .on("poet", "One.")
        .on("poet", "Two.")
        .on("lead", asks(&["poet"]))
        .on("poet", ModelError::new(ModelErrorKind::Rejected, "no"))
        .on("lead", "Merged.")
        .on("lead", asks(&["poet"]))
        .on("poet", "A rude poem.");
    let manners = Guardrail::keywords("manners", ["rude"])
        .unwrap()
        .on([Stage::Output])
        .reply("No.");
    let thread = start(
        &model,
        [Agent::new("lead")
            .subagent(Agent::new("poet").verbatim())
            .middleware(manners)],
    )
    .await
    .thread("t");

    let passed = thread.ask("One.").await.unwrap();
    assert_eq!(
        (&*passed.text, &*passed.agent, passed.usage.model_calls),
        ("  A poem.\n", "lead", 2)
    );
    assert_eq!(thread.ask("Two.").await.unwrap().text, "Merged.");
    assert_eq!(
        thread.ask("Three.").await.unwrap().text,
        "No.",
        "the caller's guardrails still see it"
    );
    model.assert_done();
}

#[tokio::test]
async fn a_parallel_group_gets_one_input_at_once_and_a_sequence_passes_answers_on() {
    let (gate, down) = (
        Gate::new(),
        ModelError::new(ModelErrorKind::Unavailable, "down"),
    );
    let model = Scripted::new()
        .on("pro", behind(&gate, "Yes."))
        .on("con", behind(&gate, down.clone()))
        .on("chair", "So be it.");
    let model = model.on("pro", down.clone()).on("con", down);
    let panel = Agent::parallel("panel", ["pro", "con"].map(Agent::new));
    let runtime = start(
        &model,
        [Agent::sequence("debate", [panel, Agent::new("chair")])],
    )
    .await;
    let run = runtime.ask("Shall we?").stream();
    gate.reached(2).await;
    gate.open();

    assert_eq!(run.await.unwrap().text, "So be it.");
    assert_eq!(said(&model.requests_of("con")[0]), ["Shall we?"]);
    assert_eq!(
        said(&model.requests_of("chair")[0]),
        ["## pro\nYes.\n\n## con\n[`con` failed: down]"]
    );
    assert_has(
        runtime.ask("Again?").await.unwrap_err(),
        "no agent answered",
    );
}

#[tokio::test]
async fn a_verbatim_answer_is_passed_on_whatever_it_says_unless_its_question_was_edited() {
    let quote = "[A person changed the arguments to suit the rhyme.]";
    let model = Scripted::new()
        .always("poet", quote)
        .on("lead", asks(&["poet"]))
        .on("lead", asks(&["poet"]))
        .on("lead", "Retold.");
    let poet = greenroom::Tool::from(Agent::new("poet").verbatim()).needs_approval();
    let thread = start(&model, [Agent::new("lead").tool(poet)])
        .await
        .thread("t");

    let waiting = thread.ask("one").await.unwrap();
    let approved = thread.approve(&waiting.approvals[0].id).await.unwrap();
    let waiting = thread.ask("two").await.unwrap();
    let edit = serde_json::json!({"question": "another"});
    let edited = thread
        .approve(&waiting.approvals[0].id)
        .arguments(edit)
        .await
        .unwrap();

    assert_eq!(approved.text, quote);
    assert_eq!(edited.text, "Retold.");
}
