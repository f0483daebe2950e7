//! Reaching into a run that is at work.

use greenroom::middleware::{Halt, Middleware};
use greenroom::store::Memory;
use greenroom::testing::{Gate, Scripted};
use greenroom::{Agent, Context, Flow, Runtime, Status, async_trait};
use serde_json::json;

use crate::support::*;

fn invocation(runtime: &Runtime, agent: &str) -> String {
    runtime
        .actors()
        .iter()
        .find(|actor| actor.agent() == Some(agent))
        .unwrap()
        .source()
        .unwrap()
        .invocation
        .clone()
}

#[tokio::test(start_paused = true)]
async fn one_child_is_cancelled_alone_at_any_depth_and_its_parent_carries_on() {
    let model = Scripted::new()
        .on("lead", asks(&["middle", "fine"]))
        .on("middle", asks(&["stuck"]))
        .on("stuck", hangs())
        .on("middle", "without it")
        .on("fine", after(5, "fine"))
        .on("lead", "ok");
    let runtime = start(
        &model,
        [lead(&["fine"]).subagent(Agent::new("middle").subagent(Agent::new("stuck")))],
    )
    .await;
    let run = runtime.thread("t").ask("go").stream();
    quiesce().await;

    assert_has(
        runtime
            .thread("t")
            .cancel_call("nonsense")
            .await
            .unwrap_err(),
        "has the id `nonsense`",
    );
    drop(
        runtime
            .thread("t")
            .cancel_call(&invocation(&runtime, "stuck")),
    );

    assert_eq!(run.await.unwrap().text, "ok");
    assert_eq!(
        last_results(&model, "middle"),
        ["!The call was interrupted because a person cancelled it, and has no result."]
    );
    assert_eq!(last_results(&model, "lead"), ["without it", "fine"]);
    model.assert_done();
}

#[tokio::test]
async fn a_child_that_waits_for_approval_can_be_cancelled_under_a_workflow_too() {
    let sent = Counter::default();
    let workflow = Agent::workflow("flow", async |flow: Flow| {
        Ok(flow.ask("a", "x").await.unwrap_err().to_string())
    });
    let workflow = workflow.subagent(Agent::new("a").tool(sent.tool("send").needs_approval()));
    let thread = start(&Scripted::new().on("a", calls(&["send"])), [workflow])
        .await
        .thread("t");
    let approval = thread.ask("go").await.unwrap().approvals.remove(0).id;

    let outcome = thread
        .cancel_call(approval.rsplit_once('.').unwrap().0)
        .await
        .unwrap();

    assert_eq!(
        (&*outcome.text, outcome.approvals.len(), sent.count()),
        ("`a` failed: it was cancelled before it finished", 0, 0)
    );
}

#[tokio::test(start_paused = true)]
async fn a_message_is_read_before_the_next_model_call_of_the_agent_that_it_is_for() {
    let gate = Gate::new();
    let model = Scripted::new()
        .on("lead", asks(&["a"]))
        .on("a", behind(&gate, "draft"))
        .on("a", "final")
        .on("lead", "ok");
    let runtime = start(&model, [lead(&["a"])]).await;
    let (thread, run) = (runtime.thread("t"), runtime.thread("t").ask("go").stream());
    gate.reached(1).await;

    thread.steer("be quick").await.unwrap();
    thread
        .steer("add sources")
        .to(&invocation(&runtime, "a"))
        .await
        .unwrap();
    gate.open();

    assert_eq!(run.await.unwrap().text, "ok");
    assert_eq!(
        said(&model.requests_of("a")[1]),
        ["a?", "draft", "add sources"],
        "an answer does not pass an unread message"
    );
    let last = model.requests().pop().unwrap();
    assert_eq!(
        (said(&last).join(", "), results(&last)),
        ("go, be quick".into(), vec!["final".into()])
    );
    assert_has(thread.steer("too late").await.unwrap_err(), "ask instead");
}

struct Censor;

#[async_trait]
impl Middleware for Censor {
    async fn before_run(&self, _: &Context, prompt: String) -> Result<String, Halt> {
        if prompt == "blocked" {
            Err(Halt::stop("censor", "No."))
        } else {
            Ok(prompt.replace("secret", "…"))
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_message_passes_middleware_and_survives_a_restart() {
    let (model, store) = (
        Scripted::new().on("a", hangs()).on("a", "ok"),
        Memory::new(),
    );
    let open = async || {
        builder(&model, [Agent::new("a")])
            .store(store.clone())
            .middleware(Censor)
            .start()
            .await
            .unwrap()
    };
    let first = open().await;
    drop(first.thread("t").ask("go").stream());

    assert_has(
        first.thread("t").steer("blocked").await.unwrap_err(),
        "the guardrail `censor`",
    );
    first.thread("t").steer("a secret").user("u").await.unwrap();
    quiesce().await;
    first.shutdown().await;

    assert_eq!(
        open().await.thread("t").resume().await.unwrap().status,
        Status::Answered
    );
    assert_eq!(said(&model.requests()[1]), ["go", "a …"]);
}

#[tokio::test(start_paused = true)]
async fn a_message_for_a_subagent_passes_that_subagents_middleware_while_it_works_or_waits() {
    let gate = Gate::new();
    let model = Scripted::new()
        .on("lead", asks(&["a"]))
        .on("a", behind(&gate, calls(&["send"])));
    let child = Agent::new("a")
        .tool(Counter::default().tool("send").needs_approval())
        .middleware(Censor);
    let runtime = start(&model, [Agent::new("lead").subagent(child)]).await;
    let (thread, run) = (runtime.thread("t"), runtime.thread("t").ask("go").stream());
    gate.reached(1).await;
    let child = invocation(&runtime, "a");

    assert_has(
        thread.steer("blocked").to(&child).await.unwrap_err(),
        "the guardrail `censor`",
    );
    gate.open();
    assert_eq!(run.await.unwrap().status, Status::Waiting);
    assert_has(
        thread.steer("blocked").to(&child).await.unwrap_err(),
        "the guardrail `censor`",
    );
    thread.steer("blocked").await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_message_for_a_background_task_passes_that_tasks_middleware() {
    let message = greenroom::model::Reply::call(
        "message_task",
        json!({"task": "task-1", "message": "blocked"}),
    );
    let model = Scripted::new().on(
        "lead",
        greenroom::model::Reply::call("start_a", json!({"question": "Go."})),
    );
    let model = model.on("a", hangs()).on("lead", message).on("lead", "Ok.");
    let runtime = start(
        &model,
        [Agent::new("lead").background(Agent::new("a").middleware(Censor))],
    )
    .await;

    runtime.thread("t").ask("go").await.unwrap();

    assert_has(
        &last_results(&model, "lead")[1],
        "!Not sent: the guardrail `censor`",
    );
}

#[tokio::test(start_paused = true)]
async fn unread_messages_are_bounded() {
    let limits = greenroom::Limits::default().messages(1);
    let thread = builder(&Scripted::new().on("a", hangs()), [Agent::new("a")])
        .limits(limits)
        .start()
        .await
        .unwrap()
        .thread("t");
    let _run = thread.ask("go").stream();
    quiesce().await;

    thread.steer("one").await.unwrap();

    assert_has(
        thread.steer("two").await.unwrap_err(),
        "its limit of 1 unread messages",
    );
}
