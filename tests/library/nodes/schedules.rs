//! Schedules among replicas, and their move from SQLite.

use std::time::Duration;

use greenroom::store::{Filter, Postgres, Sqlite};
use greenroom::testing::Scripted;
use greenroom::{Agent, FiringStatus, RuntimeBuilder, Schedule};

use super::postgres::Database;
use super::{node, taker, until};
use crate::schedules::{Clock, time};
use crate::support::*;

fn team(model: &Scripted, clock: &Clock, cron: &str) -> RuntimeBuilder {
    let clock = clock.clone();
    builder(model, [Agent::new("a")])
        .clock(move || clock.now())
        .schedule(Schedule::new("job", cron, "Go."))
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn replicas_that_start_together_fire_a_missed_time_once() {
    let database = Database::start().await;
    let address = database.address("");
    let model = Scripted::new().always("a", "Done.");
    let clock = Clock::at("2027-01-01T10:00");
    let daily = || team(&model, &clock, "0 9 * * *");
    let observer = node(daily(), &address).await;
    observer.shutdown().await;

    for day in 2..=6 {
        clock.jump_to(&format!("2027-01-0{day}T10:00"));
        let mut teams = Vec::new();
        for _ in 0..4 {
            teams.push(daily().store(Postgres::connect(&address).await.unwrap()));
        }
        let starts = teams.into_iter().map(RuntimeBuilder::start);
        let replicas = futures::future::try_join_all(starts).await.unwrap();
        let due = Some(time(&format!("2027-01-0{day}T09:00")));
        until(async || {
            let last = observer.schedules().get("job").await.unwrap().last;
            last.is_some_and(|last| (last.due, last.status) == (due, FiringStatus::Answered))
        })
        .await;
        for replica in replicas {
            assert!(replica.drain(Duration::from_mins(1)).await);
        }
    }

    assert_eq!(model.requests().len(), 5);
    let threads = observer.threads().list(&Filter::default()).await.unwrap();
    assert_eq!(threads.len(), 5);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn an_import_brings_the_pause_and_the_times_that_have_fired() {
    let folder = tempfile::tempdir().unwrap();
    let source = Sqlite::open(folder.path().join("store.db")).await.unwrap();
    let model = Scripted::new().always("a", "Done.");
    let clock = Clock::at("2027-01-04T10:00");
    let daily = || team(&model, &clock, "0 9 * * *");
    let old = daily().store(source.clone()).start().await.unwrap();
    let outcome = old.schedules().fire("job").await.unwrap().await.unwrap();
    old.schedules().pause("job").await.unwrap();
    old.shutdown().await;
    let database = Database::start().await;
    let target = Postgres::connect(&database.address("")).await.unwrap();

    target.import(&source).await.unwrap();

    clock.jump_to("2027-01-01T10:00");
    let schedules = taker(daily(), &database.address("")).await.schedules();
    let info = schedules.get("job").await.unwrap();
    assert!(info.paused);
    assert_eq!(info.last.unwrap().thread, outcome.thread);
    schedules.resume("job").await.unwrap();
    let next = schedules.get("job").await.unwrap().next;
    assert_eq!(next, Some(time("2027-01-05T09:00")));
}
