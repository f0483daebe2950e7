//! Background tasks whose results wake their owner.

use greenroom::Limits;
use greenroom::model::Request;
use greenroom::testing::Step;

use super::*;

fn start_expert() -> Reply {
    Reply::call("start_expert", json!({"question": "go"}))
}

fn world(model: &Scripted) -> World {
    World::new(
        model,
        waiter("lead").background(waiter("expert")).wake_on_tasks(),
    )
}

#[tokio::test(start_paused = true)]
async fn a_task_that_slept_through_a_restart_starts_one_turn_for_the_same_user() {
    let model = Scripted::new()
        .on("lead", start_expert())
        .on("lead", "started")
        .on("expert", sleep(600))
        .on("expert", "found it")
        .on("lead", "reported");
    let mut world = world(&model);
    world.agent = world
        .agent
        .instructions_with(|cx| format!("{:?}", cx.user()));
    let first = world.start().await;
    first
        .thread("t")
        .until_idle()
        .ask("go")
        .user("kim")
        .await
        .unwrap();
    first.shutdown().await;

    let _runtime = world.serve().await;
    pass(700).await;

    assert_eq!(world.answers(), ["started", "reported"]);
    let request = model.requests().pop().unwrap();
    assert_eq!(&*request.instructions, r#"Some("kim")"#);
    assert!(said(&request)[2].ends_with("found it"));
}

#[tokio::test(start_paused = true)]
async fn a_result_ends_the_owner_s_sleep_and_then_starts_no_turn() {
    let model = Scripted::new()
        .on("lead", start_expert())
        .on("lead", sleep(3600))
        .on("expert", after(60, "found it"))
        .on("lead", "reported");
    let world = world(&model);
    let runtime = world.start().await;

    runtime.thread("t").ask("go").await.unwrap();
    pass(100).await;

    assert_eq!(world.answers(), ["reported"]);
}

#[tokio::test(start_paused = true)]
async fn a_result_leaves_a_question_alone() {
    let model = Scripted::new()
        .on("lead", start_expert())
        .on("lead", question("Region?"))
        .on("expert", after(60, "found it"))
        .on("lead", "both");
    let world = world(&model);
    let runtime = world.start().await;
    runtime.thread("t").ask("go").await.unwrap();
    pass(100).await;

    runtime.thread("t").ask("eu").await.unwrap();
    pass(100).await;

    assert_eq!(world.answers(), ["both"]);
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_task_starts_no_turn() {
    let model = Scripted::new()
        .on("lead", start_expert())
        .on("lead", "started")
        .on("expert", hangs());
    let world = world(&model);
    let runtime = world.start().await;
    runtime.thread("t").ask("go").await.unwrap();

    runtime.thread("t").cancel().await.unwrap();
    pass(100).await;

    assert_eq!(world.answers(), ["started"]);
}

#[tokio::test(start_paused = true)]
async fn tasks_cannot_keep_a_thread_at_work_for_ever() {
    let again = |request: &Request| match request.messages.last().unwrap().results().count() {
        0 => start_expert(),
        _ => Reply::text("started"),
    };
    let model = Scripted::new()
        .always("lead", Step::with(again))
        .always("expert", after(1, "ok"));
    let world = world(&model);
    let limits = Limits::default().task_turns(3);
    let runtime = world.builder().limits(limits).start().await.unwrap();

    runtime.thread("t").ask("go").await.unwrap();
    pass(100).await;

    assert_eq!(world.answers().len(), 1 + 3);
}
