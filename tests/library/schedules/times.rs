//! Which times are due: zones, downtime, changed lines and clocks that jump.

use super::*;

async fn due_in_berlin(cron: &str, from: &str, to: &str) -> Vec<String> {
    let world = World::at(from);
    let _runtime = world.start(every(cron).zone("Europe/Berlin")).await;
    world.clock.run_to(to).await;
    world.answered()
}

#[tokio::test(start_paused = true)]
async fn it_fires_at_its_times_in_its_zone() {
    let due = due_in_berlin("0 9 * * MON-FRI", "2027-01-07T12:00", "2027-01-11T12:00").await;

    assert_eq!(due, ["01-08T08:00", "01-11T08:00"]);
}

#[tokio::test(start_paused = true)]
async fn a_sixth_field_is_the_seconds() {
    let world = World::at("2027-01-04T08:00");
    let _runtime = world.start(every("*/20 * * * * *")).await;

    world.clock.run_to("2027-01-04T08:01").await;

    let due = ["01-04T08:00", "01-04T08:00", "01-04T08:01"];
    assert_eq!(world.answered(), due);
}

/// Berlin goes from 02:00 to 03:00 at 01:00 UTC.
#[tokio::test(start_paused = true)]
async fn in_a_gap_a_fixed_time_fires_at_its_end_and_a_wildcard_goes_on() {
    let fixed = due_in_berlin("30 2 * * *", "2027-03-27T00:00", "2027-03-29T03:00").await;
    let both = due_in_berlin("0 2,3 * * *", "2027-03-28T00:00", "2027-03-28T03:00").await;
    let wildcard = due_in_berlin("30 * * * *", "2027-03-28T00:00", "2027-03-28T02:00").await;

    assert_eq!(fixed, ["03-27T01:30", "03-28T01:00", "03-29T00:30"]);
    assert_eq!(both, ["03-28T01:00"]);
    assert_eq!(wildcard, ["03-28T00:30", "03-28T01:30"]);
}

/// Berlin goes from 03:00 back to 02:00 at 01:00 UTC.
#[tokio::test(start_paused = true)]
async fn in_an_overlap_a_fixed_time_fires_once_and_a_wildcard_in_both_passes() {
    let fixed = due_in_berlin("30 2 * * *", "2027-10-31T00:00", "2027-11-01T03:00").await;
    let listed = due_in_berlin("30 2,14 * * *", "2027-10-31T00:00", "2027-10-31T14:00").await;
    let wildcard = due_in_berlin("30 * * * *", "2027-10-31T00:00", "2027-10-31T03:00").await;

    assert_eq!(fixed, ["10-31T00:30", "11-01T01:30"]);
    assert_eq!(listed, ["10-31T00:30", "10-31T13:30"]);
    assert_eq!(wildcard, ["10-31T00:30", "10-31T01:30", "10-31T02:30"]);
}

#[tokio::test(start_paused = true)]
async fn a_restart_in_the_second_pass_of_an_overlap_fires_a_fixed_time_only_if_it_was_missed() {
    for (stop, expected) in [("00:10", "10-31T01:40"), ("00:40", "10-31T00:30")] {
        let world = World::at("2027-10-31T00:00");
        let schedule = every("30 2 * * *").zone("Europe/Berlin");
        let first = world.start(schedule.clone()).await;
        world.clock.run_to(&format!("2027-10-31T{stop}")).await;
        first.shutdown().await;
        world.clock.run_to("2027-10-31T01:40").await;

        let second = world.start(schedule).await;

        assert_eq!(world.answered(), [expected]);
        assert_eq!(last(&second).await.due, Some(time("2027-10-31T00:30")));
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_schedule_makes_up_for_nothing_and_missed_times_fire_once() {
    let world = World::at("2027-01-04T08:30");
    world.start(hourly()).await.shutdown().await;
    assert_eq!(world.answered(), NEVER);
    world.clock.jump_to("2037-01-04T15:20");

    let runtime = world.start(hourly()).await;
    assert_eq!(last(&runtime).await.due, Some(time("2037-01-04T15:00")));
    runtime.shutdown().await;
    let _runtime = world.start(hourly()).await;
    world.clock.run_to("2037-01-04T16:30").await;

    assert_eq!(world.answered(), ["01-04T15:20", "01-04T16:00"]);
}

#[tokio::test(start_paused = true)]
async fn a_changed_line_makes_up_only_for_a_time_that_the_old_one_had_too() {
    for (changed, expected) in [
        (every("0 10 * * *"), &NEVER[..]),
        (every("0 9 * * *").zone("Europe/Berlin"), &NEVER),
        (every("0 9 * * MON-FRI"), &["01-04T11:00"]),
        (every("0 9,10 * * *"), &["01-04T11:00"]),
    ] {
        let world = World::at("2027-01-04T07:00");
        world.start(every("0 9 * * *")).await.shutdown().await;
        world.clock.jump_to("2027-01-04T11:00");

        let _runtime = world.start(changed).await;

        assert_eq!(world.answered(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn replicas_with_an_old_and_a_new_line_lose_no_due_time() {
    let world = World::at("2027-01-04T08:30");
    let _old = world.start(hourly()).await;
    let _new = world.start(every("0,20 * * * *")).await;

    world.clock.run_to("2027-01-04T10:10").await;

    let due = ["01-04T09:00", "01-04T09:20", "01-04T10:00"];
    assert_eq!(world.answered(), due);
}

#[tokio::test(start_paused = true)]
async fn a_clock_that_jumps_either_way_fires_nothing_twice_even_without_the_threads() {
    let world = World::at("2027-01-04T08:30");
    let runtime = world.start(hourly()).await;
    world.clock.run_to("2027-01-04T09:10").await;

    world.clock.jump_to("2027-01-04T12:30");
    world.clock.run_to("2027-01-04T12:40").await;
    assert_eq!(world.answered(), ["01-04T09:00", "01-04T12:30"]);

    assert_eq!(runtime.threads().prune(Duration::ZERO).await, Ok(2));
    world.clock.jump_to("2027-01-04T08:30");
    world.clock.run_to("2027-01-04T10:30").await;
    assert_eq!(info(&runtime).await.next, Some(time("2027-01-04T13:00")));
    runtime.schedules().pause("job").await.unwrap();
    runtime.schedules().resume("job").await.unwrap();
    runtime.shutdown().await;
    let _runtime = world.start(hourly()).await;
    world.clock.run_to("2027-01-04T13:30").await;

    assert_eq!(world.answered(), ["01-04T13:00"]);
}

#[tokio::test(start_paused = true)]
async fn a_clock_that_was_ahead_only_during_a_pause_costs_no_due_time() {
    let world = World::at("2027-01-04T08:30");
    let runtime = world.start(hourly()).await;
    runtime.schedules().pause("job").await.unwrap();
    world.clock.jump_to("2099-01-04T08:30");
    world.clock.run_to("2099-01-04T08:31").await;

    world.clock.jump_to("2027-01-04T08:40");
    runtime.schedules().resume("job").await.unwrap();
    world.clock.run_to("2027-01-04T09:30").await;

    assert_eq!(world.answered(), ["01-04T09:00"]);
}
