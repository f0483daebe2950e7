//! Schedules whose runs wait, or whose thread has a run that waits.

use greenroom::model::Reply;
use greenroom::{FiringStatus, json};

use super::*;

fn sleeps(minutes: u64) -> Reply {
    Reply::call("sleep", json!({"seconds": minutes * 60}))
}

fn asks_user() -> Reply {
    Reply::call("ask_user", json!({"question": "Which region?"}))
}

#[tokio::test(start_paused = true)]
async fn on_a_fixed_thread_one_prompt_queues_behind_a_wait_and_leaves_it_alone() {
    for reply in [asks_user(), calls(&["pay"]), sleeps(24 * 60)] {
        let world = World::with_model("2027-01-04T08:30", Scripted::new().on("a", reply));
        let runtime = world.start(hourly().thread("log")).await;
        let thread = runtime.thread("log");
        let waiting = thread.ask("Hi.").await.unwrap();
        assert_eq!(waiting.waits.len(), 1);

        world.clock.run_to("2027-01-04T23:30").await;

        assert_eq!(thread.waits().await.unwrap(), waiting.waits);
        assert_eq!(last(&runtime).await.status, FiringStatus::Queued);
        assert_eq!(info(&runtime).await.skipped, 14);
        assert_eq!(world.answered(), NEVER);

        thread.cancel_run(&waiting.run).await.unwrap();
        quiesce().await;
        assert_eq!(world.answered(), ["01-04T23:30"]);
        assert_eq!(last(&runtime).await.status, FiringStatus::Answered);
    }
}

#[tokio::test(start_paused = true)]
async fn a_later_firing_does_not_answer_the_question_of_an_earlier_one() {
    let world = World::with_model("2027-01-04T08:30", Scripted::new().on("a", asks_user()));
    let runtime = world.start(every("0 9 * * *").thread("log")).await;
    world.clock.run_to("2027-01-06T10:00").await;
    let thread = runtime.thread("log");

    let waits = thread.waits().await.unwrap();
    thread.answer(&waits[0].id, "North.").await.unwrap();
    quiesce().await;

    assert_eq!(world.answered(), ["01-06T10:00", "01-06T10:00"]);
    assert_has(&last_results(&world.model, "a")[0], "North.");
    assert_eq!(last(&runtime).await.due, Some(time("2027-01-05T09:00")));
}

#[tokio::test(start_paused = true)]
async fn a_sleeping_run_is_at_work_however_long_it_sleeps_and_is_woken_after_a_restart() {
    let model = Scripted::new().on("a", sleeps(20 * 60 + 30));
    let world = World::with_model("2027-01-04T08:30", model);
    let first = world.start(hourly()).await;
    world.clock.run_to("2027-01-05T05:10").await;
    assert_eq!(last(&first).await.status, FiringStatus::Waiting);
    first.shutdown().await;

    let _second = world.start(hourly()).await;
    world.clock.run_to("2027-01-05T06:10").await;

    assert_eq!(world.answered(), ["01-05T05:30", "01-05T06:00"]);
}

#[tokio::test(start_paused = true)]
async fn a_prompt_that_is_queued_behind_a_sleeper_runs_after_a_restart() {
    let world = World::with_model("2027-01-04T08:30", Scripted::new().on("a", sleeps(60)));
    let first = world.start(hourly().thread("log")).await;
    first.thread("log").ask("Hi.").await.unwrap();
    world.clock.run_to("2027-01-04T09:10").await;
    first.shutdown().await;

    let second = world.start(hourly().thread("log")).await;
    world.clock.run_to("2027-01-04T09:40").await;

    assert_eq!(world.answered(), ["01-04T09:30", "01-04T09:30"]);
    assert_eq!(last(&second).await.status, FiringStatus::Answered);
}

#[tokio::test(start_paused = true)]
async fn a_parked_run_on_its_thread_gives_way() {
    let sleeps = greenroom::model::Reply::call("sleep", greenroom::json!({"seconds": 1e6}));
    let world = World::with_model("2027-01-04T08:30", Scripted::new().on("a", sleeps));
    let runtime = world.start(hourly().thread("copy")).await;
    runtime.thread("t").ask("Sleep.").await.unwrap();
    runtime.threads().fork("t", "copy", None).await.unwrap();

    world.clock.run_to("2027-01-04T09:10").await;

    assert_eq!(world.answered(), ["01-04T09:00"]);
}
