//! Calls that are completed from outside.

use greenroom::{Context, ToolError};
use tokio::sync::mpsc;

use super::*;

/// A world whose tool hands its call over, and then takes five seconds to return.
fn builds(tool: impl Fn(Tool) -> Tool) -> (World, mpsc::UnboundedReceiver<String>) {
    let (handed, ids) = mpsc::unbounded_channel();
    let build = Tool::new("build", "Builds.", move |cx: Context| {
        let handed = handed.clone();
        async move {
            let deferred = cx.defer().await?;
            cx.set("building", true)?;
            handed.send(deferred.id().to_owned())?;
            tokio::time::sleep(secs(5)).await;
            Ok::<_, ToolError>(deferred)
        }
    });
    let model = Scripted::new()
        .on("lead", calls(&["build"]))
        .on("lead", "done");
    (
        World::new(&model, Agent::new("lead").tool(tool(build))),
        ids,
    )
}

#[tokio::test(start_paused = true)]
async fn an_approved_call_is_completed_after_a_restart_without_running_again() {
    let (world, mut ids) = builds(Tool::needs_approval);
    let runtime = world.start().await;
    let approval = runtime
        .thread("t")
        .ask("go")
        .await
        .unwrap()
        .waits
        .remove(0)
        .id;
    let waiting = runtime.thread("t").approve(&approval).await.unwrap();
    let id = ids.recv().await.unwrap();
    assert_eq!((kinds(&waiting), &waiting.waits[0].id), (vec!["tool"], &id));
    runtime.shutdown().await;

    let runtime = world.start().await;
    runtime
        .thread("t")
        .answer(&id, json!({"ok": true}))
        .await
        .unwrap();

    assert_eq!(last_results(&world.model, "lead"), [r#"{"ok":true}"#]);
    assert!(ids.is_empty());
    let state = runtime.threads().read("t").await.unwrap().state;
    assert_eq!(state.get("building"), Ok(Some(true)));
}

#[tokio::test(start_paused = true)]
async fn a_result_may_come_before_the_tool_returns_and_outlasts_a_kill() {
    for is_killed in [false, true] {
        let (world, mut ids) = builds(|tool| tool);
        let runtime = world.start().await;
        let run = runtime.thread("t").ask("go").stream();

        let _answering = runtime
            .thread("t")
            .answer(&ids.recv().await.unwrap(), "built")
            .stream();
        if is_killed {
            quiesce().await;
            assert_eq!(runtime.kill("t", "lead"), 1);
        }

        assert_eq!(run.await.unwrap().text, "done");
        assert_eq!(last_results(&world.model, "lead"), ["built"]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_idempotent_tool_that_runs_again_has_the_same_wait() {
    let (world, mut ids) = builds(Tool::idempotent);
    let runtime = world.start().await;
    let run = runtime.thread("t").ask("go").stream();
    let id = ids.recv().await.unwrap();

    runtime.kill("t", "lead");

    assert_eq!(ids.recv().await.unwrap(), id);
    assert_eq!(kinds(&run.await.unwrap()), ["tool"]);
    runtime.thread("t").reject(&id, "No disk.").await.unwrap();
    assert_eq!(
        last_results(&world.model, "lead"),
        ["!The call failed. The reason: No disk."]
    );
}

#[tokio::test(start_paused = true)]
async fn the_tool_s_timeout_is_the_deadline() {
    let (world, _ids) = builds(|tool| tool.timeout(secs(3600)));
    let runtime = world.start().await;

    runtime.ask("go").await.unwrap();
    pass(3600).await;

    assert!(
        last_results(&world.model, "lead")[0]
            .starts_with("!The call's result did not come in time")
    );
}

#[tokio::test(start_paused = true)]
async fn a_guardrail_on_results_sees_a_deferred_one() {
    let (mut world, mut ids) = builds(|tool| tool);
    world.agent = world.agent.middleware(no_secrets());
    let runtime = world.start().await;
    let thread = runtime.thread("t");
    thread.ask("go").await.unwrap();

    thread
        .answer(&ids.recv().await.unwrap(), "a secret")
        .await
        .unwrap();

    assert_has(
        &last_results(&world.model, "lead")[0],
        "its result is withheld",
    );
    assert!(ids.is_empty());
}
