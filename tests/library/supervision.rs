use std::time::Duration;

use greenroom::model::Reply;
use greenroom::testing::{Gate, Scripted, Step};
use greenroom::{Agent, Error, EventKind, Limits, Status};
use tokio::time::Instant;

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_killed_child_goes_on_from_its_records_while_its_sibling_is_left_alone() {
    let (gate, looks) = (Gate::new(), Counter::default());
    let model = Scripted::new()
        .on("lead", asks(&["a", "b"]))
        .on("a", calls(&["look"]))
        .on("a", hangs())
        .on("a", "a done")
        .on("b", behind(&gate, "b done"))
        .on("lead", "ok");
    let runtime = start(
        &model,
        [lead(&["b"]).subagent(Agent::new("a").tool(looks.tool("look")))],
    )
    .await;
    let mut run = runtime.ask("go").stream();

    quiesce().await;
    kill(&runtime, Some("a"));
    quiesce().await;
    gate.open();

    let restarted = events(&mut run)
        .await
        .into_iter()
        .filter(|event| matches!(event.kind, EventKind::AgentRestarted { .. }));
    assert_eq!(
        restarted
            .map(|event| event.source.unwrap().path.join("/"))
            .collect::<Vec<_>>(),
        ["lead/a"]
    );
    assert_eq!(
        (last_results(&model, "a"), looks.count()),
        (vec!["look done".into()], 1)
    );
    assert_eq!(last_results(&model, "lead"), ["a done", "b done"]);
    model.assert_done();
}

#[tokio::test(start_paused = true)]
async fn a_killed_parent_or_thread_collects_finished_children_and_resumes_the_rest() {
    for victim in [Some("lead"), None] {
        let model = Scripted::new()
            .on("lead", asks(&["done", "busy"]))
            .on("done", "first")
            .on("busy", hangs())
            .on("busy", "second")
            .on("lead", "ok")
            .on("lead", "queued");
        let runtime = start(&model, [lead(&["done", "busy"])]).await;
        let (run, queued) = (
            runtime.thread("t").ask("go").stream(),
            runtime.thread("t").ask("next").stream(),
        );

        quiesce().await;
        kill(&runtime, victim);

        assert_eq!(run.await.unwrap().usage.model_calls, 4);
        assert_eq!(queued.await.unwrap().text, "queued");
        let last = model.requests().pop().unwrap();
        assert_eq!(
            (results(&last).join(" "), said(&last).join(" ")),
            ("first second".into(), "go ok next".into())
        );
        model.assert_done();
    }
}

#[tokio::test(start_paused = true)]
async fn an_interrupted_tool_runs_again_only_if_it_is_idempotent() {
    let (gate, sent, mailed, fetched) = (
        Gate::new(),
        Counter::default(),
        Counter::default(),
        Counter::default(),
    );
    let model = Scripted::new()
        .on("a", calls(&["send", "mail", "fetch"]))
        .on("a", "ok");
    let tools = [
        sent.tool("send"),
        mailed.tool_behind("mail", &gate),
        fetched.tool_behind("fetch", &gate).idempotent(),
    ];
    let runtime = start(&model, [Agent::new("a").tools(tools)]).await;
    let run = runtime.ask("go").stream();

    quiesce().await;
    kill(&runtime, Some("a"));
    quiesce().await;
    gate.open();
    run.await.unwrap();

    assert_eq!([sent.count(), mailed.count(), fetched.count()], [1, 1, 2]);
    let unknown = "!The call was interrupted, and its outcome is unknown: it may or may not have \
                   taken effect.";
    assert_eq!(
        last_results(&model, "a"),
        ["send done", unknown, "fetch done"]
    );
}

#[tokio::test(start_paused = true)]
async fn the_receiver_of_a_handoff_is_the_one_that_comes_back() {
    let model = Scripted::new()
        .on("a", calls(&["transfer_to_b"]))
        .on("b", hangs())
        .on("b", "mine");
    let runtime = start(&model, [Agent::new("a").handoff("b"), Agent::new("b")]).await;
    let run = runtime.ask("go").stream();

    quiesce().await;
    assert_eq!(
        runtime
            .actors()
            .iter()
            .map(|actor| actor.agent())
            .collect::<Vec<_>>(),
        [None, Some("b")]
    );
    kill(&runtime, Some("b"));

    assert_eq!(run.await.unwrap().text, "mine");
    model.assert_done();
}

#[tokio::test(start_paused = true)]
async fn an_owner_that_keeps_panicking_fails_its_run_with_backoff_and_nothing_else() {
    let fussy = Step::with(
        |request| match request.messages.last().unwrap().text().as_str() {
            "poison" => panic!("a bug"),
            _ => Reply::text("fine"),
        },
    );
    let model = Scripted::new().always("a", fussy);
    let (runtime, started) = (start(&model, [Agent::new("a")]).await, Instant::now());

    let (poisoned, other) = tokio::join!(
        runtime.thread("t").ask("poison"),
        runtime.thread("other").ask("hi")
    );

    assert!(
        matches!(poisoned, Err(Error::Crashed { agent, cause, .. }) if agent == "a" && cause == "panicked: a bug")
    );
    assert_eq!(started.elapsed(), Duration::from_millis(20 + 40 + 80 + 160));
    assert_eq!(other.unwrap().text, "fine");
    assert_eq!(runtime.thread("t").ask("hi").await.unwrap().text, "fine");
}

#[tokio::test(start_paused = true)]
async fn crashes_too_far_apart_to_fill_the_window_still_come_to_an_end() {
    let model = Scripted::new().always("a", after(120, Step::with(|_| panic!("a bug"))));
    let runtime = builder(&model, [Agent::new("a")])
        .limits(Limits::default().restarts(1))
        .start()
        .await
        .unwrap();

    assert!(matches!(
        runtime.ask("go").await,
        Err(Error::Crashed { .. })
    ));
    assert_eq!(model.requests().len(), 11);
}

#[tokio::test(start_paused = true)]
async fn a_thread_that_is_killed_too_often_fails_its_callers_and_can_be_resumed() {
    let model = Scripted::new().on("a", hangs()).on("a", "late");
    let runtime = builder(&model, [Agent::new("a")])
        .limits(Limits::default().restarts(0))
        .start()
        .await
        .unwrap();
    let run = runtime.thread("t").ask("go").stream();

    quiesce().await;
    kill(&runtime, None);

    assert!(matches!(run.await, Err(Error::Crashed { .. })));
    assert_eq!(runtime.thread("t").resume().await.unwrap().text, "late");
}

#[tokio::test(start_paused = true)]
async fn a_cancel_stops_the_whole_tree_and_leaves_the_thread_usable() {
    let (gate, slow) = (Gate::new(), Counter::default());
    let model = Scripted::new()
        .on("lead", asks(&["child"]))
        .on("child", asks(&["leaf"]))
        .on("leaf", calls(&["slow"]))
        .on("lead", "hello");
    let child =
        Agent::new("child").subagent(Agent::new("leaf").tool(slow.tool_behind("slow", &gate)));
    let runtime = start(&model, [Agent::new("lead").subagent(child)]).await;
    let run = runtime.thread("t").ask("go").stream();

    gate.reached(1).await;
    run.cancel();
    let outcome = run.await.unwrap();
    gate.open();

    assert_eq!(
        (
            outcome.status,
            outcome.usage.model_calls,
            runtime.actors().len()
        ),
        (Status::Cancelled, 3, 1)
    );
    assert_eq!(runtime.thread("t").ask("hi").await.unwrap().text, "hello");
    assert_has(&last_results(&model, "lead")[0], "the run was cancelled");
    model.assert_done();
}

#[tokio::test(start_paused = true)]
async fn shutdown_leaves_no_task_and_a_second_runtime_alone() {
    let model = Scripted::new().on("lead", asks(&["a"])).on("a", hangs());
    let tasks = || {
        tokio::runtime::Handle::current()
            .metrics()
            .num_alive_tasks()
    };
    let other = start(&Scripted::new().on("lead", "fine"), [lead(&[])]).await;
    quiesce().await;
    let before = tasks();
    let runtime = start(&model, [lead(&["a"])]).await;
    let run = runtime.thread("t").ask("go").stream();
    quiesce().await;

    runtime.shutdown().await;

    assert_eq!((tasks(), runtime.actors().len()), (before, 0));
    assert_eq!(run.await, Err(Error::ShutDown));
    assert_eq!(runtime.ask("more").await, Err(Error::ShutDown));
    assert_eq!(other.thread("t").ask("go").await.unwrap().text, "fine");
}

#[tokio::test(start_paused = true)]
async fn dropping_the_last_handle_stops_the_tree() {
    let runtime = start(&Scripted::new().on("lead", hangs()), [lead(&[])]).await;
    let run = runtime.ask("go").stream();
    quiesce().await;

    drop((runtime, run));
    quiesce().await;

    assert_eq!(
        tokio::runtime::Handle::current()
            .metrics()
            .num_alive_tasks(),
        0
    );
}
