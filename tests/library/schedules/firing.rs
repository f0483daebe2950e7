//! Runs that overlap, pauses, firings by hand, fixed threads and replicas.

use greenroom::policy::Guardrail;
use greenroom::testing::Gate;
use greenroom::{Error, FiringStatus, Limits, Schedules, Threads};

use super::*;

#[tokio::test(start_paused = true)]
async fn a_due_time_is_skipped_while_the_last_run_is_at_work() {
    let gate = Gate::new();
    let model = Scripted::new().on("a", behind(&gate, "Slow."));
    let world = World::with_model("2027-01-04T08:30", model);
    let runtime = world.start(hourly()).await;

    world.clock.run_to("2027-01-04T09:05").await;
    assert_eq!(last(&runtime).await.status, FiringStatus::Running);
    let refusal = runtime.schedules().fire("job").await.unwrap_err();
    assert!(matches!(refusal, Error::Conflict(_)), "{refusal}");
    world.clock.run_to("2027-01-04T11:30").await;
    assert_eq!(info(&runtime).await.skipped, 2);
    gate.open();
    world.clock.run_to("2027-01-04T12:30").await;

    assert_eq!(world.answered(), ["01-04T12:00"]);
    assert_eq!(info(&runtime).await.skipped, 0);
    assert_eq!(last(&runtime).await.status, FiringStatus::Answered);
}

#[tokio::test(start_paused = true)]
async fn a_run_that_nobody_answers_holds_the_schedule_back_for_twelve_hours_and_waits_on() {
    let model = Scripted::new().on("a", calls(&["pay"]));
    let world = World::with_model("2027-01-04T08:30", model);
    let runtime = world.start(hourly()).await;

    world.clock.run_to("2027-01-04T20:30").await;
    assert_eq!(last(&runtime).await.status, FiringStatus::Waiting);
    world.clock.run_to("2027-01-04T22:30").await;

    assert_eq!(world.answered(), ["01-04T21:00", "01-04T22:00"]);
    assert_eq!(runtime.threads().approvals().await.unwrap().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_failed_or_deleted_run_holds_nothing_back() {
    let outage = greenroom::ModelError::new(greenroom::ModelErrorKind::Quota, "no credit");
    let world = World::with_model("2027-01-04T08:30", Scripted::new().on("a", outage));
    let runtime = world.start(hourly()).await;

    world.clock.run_to("2027-01-04T09:30").await;
    let failed = last(&runtime).await;
    assert_eq!(failed.status, FiringStatus::Failed);
    assert_has(failed.error.unwrap(), "no credit");
    world.clock.run_to("2027-01-04T10:30").await;
    let thread = last(&runtime).await.thread;
    runtime.threads().delete(&thread).await.unwrap();
    assert_eq!(last(&runtime).await.status, FiringStatus::Deleted);
    world.clock.run_to("2027-01-04T11:30").await;

    assert_eq!(world.answered(), ["01-04T10:00", "01-04T11:00"]);
}

#[tokio::test(start_paused = true)]
async fn a_prompt_that_a_guardrail_stops_is_listed_as_refused() {
    let world = World::at("2027-01-04T08:30");
    let guardrail = Guardrail::keywords("no going", ["Go"]).unwrap();
    let team = world.builder(hourly()).middleware(guardrail);
    let runtime = team.start().await.unwrap();

    world.clock.run_to("2027-01-04T10:30").await;

    let firing = last(&runtime).await;
    assert_eq!(firing.status, FiringStatus::Refused);
    assert_eq!(firing.due, Some(time("2027-01-04T10:00")));
    assert_has(firing.error.unwrap(), "no going");
    assert_eq!(world.answered(), NEVER);
}

#[tokio::test(start_paused = true)]
async fn a_full_runtime_fires_once_as_soon_as_it_has_room() {
    let gate = Gate::new();
    let model = Scripted::new().on("b", behind(&gate, "Slow."));
    let world = World::with_model("2027-01-04T08:59", model);
    let limits = Limits::default().runs(1);
    let team = world.builder(every("*/2 * * * *")).limits(limits);
    let runtime = team.start().await.unwrap();
    let _other = runtime.ask("Hi.").agent("b").stream();

    world.clock.run_to("2027-01-04T09:05").await;
    assert_eq!(last(&runtime).await.status, FiringStatus::Starting);
    gate.open();
    world.clock.run_to("2027-01-04T09:07").await;

    assert_eq!(world.answered(), ["01-04T09:05", "01-04T09:06"]);
}

#[tokio::test(start_paused = true)]
async fn a_pause_holds_on_every_replica_and_after_a_restart_and_is_not_made_up_for() {
    let world = World::at("2027-01-04T08:30");
    let replica = world.start(hourly()).await;
    let elsewhere = Schedules::new(Threads::new(world.store.clone()), [hourly()]).unwrap();

    elsewhere.pause("job").await.unwrap();
    world.clock.run_to("2027-01-04T09:30").await;
    replica.shutdown().await;
    world.clock.run_to("2027-01-04T10:30").await;
    let runtime = world.start(hourly()).await;
    world.clock.run_to("2027-01-04T11:30").await;
    let paused = info(&runtime).await;
    assert_eq!((paused.paused, paused.next), (true, None));
    runtime.schedules().resume("job").await.unwrap();
    let _replica = world.start(hourly()).await;
    world.clock.run_to("2027-01-04T12:30").await;

    assert_eq!(world.answered(), ["01-04T12:00"]);
}

#[tokio::test(start_paused = true)]
async fn a_firing_by_hand_works_during_a_pause_and_moves_no_due_time() {
    let world = World::at("2027-01-04T08:30");
    world.start(hourly()).await.shutdown().await;
    world.clock.run_to("2027-01-04T09:30").await;
    let team = world.builder(hourly()).fire_schedules(false);
    let runtime = team.start().await.unwrap();
    let schedules = runtime.schedules();

    let first = schedules.fire("job").await.unwrap().await.unwrap();
    let firing = last(&runtime).await;
    assert_eq!((firing.due, firing.run), (None, first.run));
    world.clock.run_to("2027-01-04T10:30").await;
    assert_eq!(world.answered(), ["01-04T09:30"]);
    let _server = world.start(hourly()).await;
    assert_eq!(world.answered(), ["01-04T10:30"]);

    schedules.pause("job").await.unwrap();
    let second = schedules.fire("job").await.unwrap().await.unwrap();
    assert_ne!(second.thread, first.thread);
    let unknown = schedules.fire("jbo").await.unwrap_err();
    assert_has(&unknown, "the nearest valid name is `job`");
    assert!(matches!(unknown, Error::NotFound(_)));
}

#[tokio::test(start_paused = true)]
async fn runs_on_one_thread_see_each_other() {
    let world = World::at("2027-01-04T08:30");
    let _runtime = world.start(hourly().thread("log")).await;

    world.clock.run_to("2027-01-04T10:30").await;

    assert_eq!(said(&world.model.requests()[1]), ["Go.", "Done.", "Go."]);
}

#[tokio::test(start_paused = true)]
async fn a_user_who_takes_its_threads_id_first_is_shown_nothing() {
    for schedule in [hourly(), hourly().user("kim")] {
        let world = World::at("2027-01-04T08:30");
        let runtime = world.start(schedule.thread("log")).await;
        runtime
            .thread("log")
            .ask("Mine.")
            .user("lee")
            .await
            .unwrap();

        world.clock.run_to("2027-01-04T09:30").await;

        assert_eq!(world.answered(), ["01-04T08:30"]);
        let firing = last(&runtime).await;
        assert_eq!(firing.status, FiringStatus::Refused);
        assert_has(firing.error.unwrap(), "user's");
    }
}

#[tokio::test(start_paused = true)]
async fn replicas_whose_clocks_differ_fire_each_due_time_once_and_delete_its_thread_at_once() {
    let world = World::at("2027-01-04T08:30");
    let mut replicas = Vec::new();
    for seconds in [0, 0, 1, 90] {
        let clock = world.clock.clone();
        let threads = Threads::new(world.store.clone());
        let team = world
            .builder(hourly())
            .clock(move || clock.now() - Duration::from_secs(seconds))
            .on_finished(move |outcome| {
                let threads = threads.clone();
                async move {
                    quiesce().await;
                    Ok(threads.delete(&outcome.thread).await?)
                }
            });
        replicas.push(team.start().await.unwrap());
    }

    world.clock.run_to("2027-01-04T11:30").await;

    let due = ["01-04T09:00", "01-04T10:00", "01-04T11:00"];
    assert_eq!(world.answered(), due);
    assert_eq!(last(&replicas[3]).await.status, FiringStatus::Deleted);
}

#[tokio::test(start_paused = true)]
async fn a_draining_runtime_leaves_a_due_time_to_the_next() {
    let gate = Gate::new();
    let model = Scripted::new().on("b", behind(&gate, "Slow."));
    let world = World::with_model("2027-01-04T08:59", model);
    let runtime = world.start(hourly()).await;
    let mut other = runtime.ask("Hi.").agent("b").stream();
    other.accepted().await.unwrap();

    let meanwhile = async {
        world.clock.run_to("2027-01-04T09:01").await;
        let refusal = runtime.schedules().fire("job").await.unwrap_err();
        assert_eq!(refusal, Error::ShutDown);
        gate.open();
    };
    let (is_drained, ()) = tokio::join!(runtime.drain(Duration::from_mins(5)), meanwhile);

    assert!(is_drained);
    assert_eq!(world.answered(), NEVER);
    let _next = world.start(hourly()).await;
    assert_eq!(world.answered(), ["01-04T09:01"]);
}

#[tokio::test(start_paused = true)]
async fn no_task_outlives_a_shutdown_or_the_last_handle() {
    let tasks = || {
        tokio::runtime::Handle::current()
            .metrics()
            .num_alive_tasks()
    };
    let model = Scripted::new().on("a", hangs()).on("a", hangs());
    let world = World::with_model("2027-01-04T08:59", model);
    let stopped = world.start(hourly()).await;
    world.clock.run_to("2027-01-04T09:01").await;

    stopped.shutdown().await;
    quiesce().await;
    assert_eq!(tasks(), 0);

    drop(world.start(hourly()).await);
    quiesce().await;
    assert_eq!(tasks(), 0);
}
