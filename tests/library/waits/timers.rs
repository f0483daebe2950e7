use greenroom::store::{Filter, ThreadStatus};
use greenroom::testing::Gate;
use greenroom::{Limits, Status};

use super::*;

fn sleeps_once(seconds: u64) -> World {
    let model = Scripted::new()
        .on("lead", sleep(seconds))
        .on("lead", "awake");
    World::new(&model, waiter("lead"))
}

#[tokio::test(start_paused = true)]
async fn a_timer_fires_when_it_is_due_and_not_before() {
    let world = sleeps_once(1800);
    let runtime = world.start().await;
    let due = world.clock.now() + secs(1800);

    let waiting = runtime.thread("t").ask("go").await.unwrap();
    assert_eq!(
        (kinds(&waiting), waiting.waits[0].due),
        (vec!["timer"], Some(due))
    );
    pass(1799).await;
    assert_eq!(
        runtime.thread("t").resume().await.unwrap().status,
        Status::Waiting
    );
    quiesce().await;
    assert!(runtime.actors().is_empty());
    let listed = runtime.threads().list(&Filter::default()).await.unwrap();
    assert_eq!(listed[0].status, ThreadStatus::Waiting);

    pass(1).await;
    assert_eq!(world.answers(), ["awake"]);
    assert_eq!(last_results(&world.model, "lead"), ["The time has passed."]);
}

#[tokio::test(start_paused = true)]
async fn the_default_clock_skips_ahead_with_tokio_s() {
    let world = sleeps_once(86_400);
    let runtime = start(&world.model, [waiter("lead")]).await;

    runtime.ask("go").await.unwrap();
    pass(86_460).await;

    world.model.assert_done();
}

#[tokio::test(start_paused = true)]
async fn only_a_service_wakes_what_another_process_has_put_to_sleep() {
    let world = sleeps_once(60);
    let first = world.start().await;
    first.thread("t").ask("go").await.unwrap();
    first.shutdown().await;

    let _passive = world.start().await;
    pass(120).await;
    assert!(world.answers().is_empty());

    let _services = [world.serve().await, world.serve().await];
    pass(60).await;
    assert_eq!(world.answers(), ["awake"]);
}

#[tokio::test(start_paused = true)]
async fn a_clock_that_jumps_fires_a_timer_once() {
    let world = sleeps_once(3600);
    let runtime = world.serve().await;
    runtime.thread("t").ask("go").await.unwrap();

    world.clock.jump(-7200);
    pass(3700).await;
    assert!(world.answers().is_empty());
    for jump in [7200, -7200, 7200] {
        world.clock.jump(jump);
        pass(10).await;
        assert_eq!(world.answers(), ["awake"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_subagent_s_timer_fires_while_its_sibling_works() {
    let gate = Gate::new();
    let model = Scripted::new()
        .on("lead", asks(&["sleeper", "slow"]))
        .on("sleeper", sleep(100))
        .on("sleeper", "awake")
        .on("slow", behind(&gate, "late"))
        .on("lead", "done");
    let runtime = start(&model, [lead(&["slow"]).subagent(waiter("sleeper"))]).await;

    let run = runtime.ask("go").stream();
    pass(99).await;
    assert_eq!(model.requests_of("sleeper").len(), 1);
    pass(2).await;
    assert_eq!(model.requests_of("sleeper").len(), 2);
    gate.open();

    assert_eq!(run.await.unwrap().text, "done");
}

#[tokio::test(start_paused = true)]
async fn a_sleep_that_is_negative_or_of_centuries_is_refused() {
    let seconds = [json!(-1), json!(1e10), json!(1e300), json!("soon")];
    let calls = Reply::calls(seconds.map(|seconds| ("sleep", json!({"seconds": seconds}))));
    let model = Scripted::new().on("lead", calls).on("lead", "done");
    let runtime = start(&model, [waiter("lead")]).await;

    assert_eq!(runtime.ask("go").await.unwrap().text, "done");

    let results = last_results(&model, "lead");
    assert!(
        results
            .iter()
            .all(|result| result.starts_with("!Not run: ")),
        "{results:?}"
    );
    assert!(results[1].contains("1000 days") && results[2].contains("1000 days"));
}

#[tokio::test(start_paused = true)]
async fn more_timers_than_there_is_room_for_all_fire() {
    let reply = |request: &greenroom::model::Request| match results(request).len() {
        0 => sleep(60),
        _ => Reply::text("awake"),
    };
    let model = Scripted::new().always("lead", greenroom::testing::Step::with(reply));
    let world = World::new(&model, waiter("lead"));
    let runtime = world
        .builder()
        .limits(Limits::default().runs(3))
        .start()
        .await
        .unwrap();
    runtime.resume_interrupted().await.unwrap();

    for _ in 0..20 {
        runtime.new_thread().ask("go").await.unwrap();
    }
    pass(61).await;

    assert_eq!(model.requests().len(), 40);
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_timer_does_not_fire_even_if_it_is_overdue() {
    let world = sleeps_once(60);
    let first = world.start().await;
    first.thread("t").ask("go").await.unwrap();
    first.shutdown().await;
    pass(120).await;

    let runtime = world.start().await;
    runtime.thread("t").cancel().await.unwrap();
    runtime.resume_interrupted().await.unwrap();
    pass(60).await;

    assert_eq!(world.model.requests().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_fork_s_timer_rests_until_the_fork_is_resumed() {
    use greenroom::store::{Filter, ThreadStatus};
    let model = Scripted::new()
        .on("lead", sleep(60))
        .always("lead", "awake");
    let world = World::new(&model, waiter("lead"));
    let runtime = world.serve().await;
    let threads = runtime.threads();
    let status = async |id: &str| threads.list(&Filter::default().id(id)).await.unwrap()[0].status;
    runtime.thread("t").ask("go").await.unwrap();
    for copy in ["resumed", "left"] {
        threads.fork("t", copy, None).await.unwrap();
    }

    runtime.thread("resumed").resume().await.unwrap();
    runtime.thread("left").signal("other", 1).await.unwrap();
    quiesce().await;
    assert_eq!(status("resumed").await, ThreadStatus::Waiting);
    pass(61).await;

    assert_eq!(world.answers(), ["awake", "awake"]);
    assert_eq!(status("left").await, ThreadStatus::Parked);
}
