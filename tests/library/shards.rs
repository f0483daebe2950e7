//! A runtime on several workers spreads its threads over as many supervisors, and acts as one.

use std::time::Duration;

use futures::future::try_join_all;
use greenroom::testing::{Gate, Scripted};
use greenroom::{Agent, Error, Limits, Runtime, Status};

use crate::support::*;

async fn until_awake(runtime: &Runtime, threads: usize) {
    let count = || {
        runtime
            .actors()
            .iter()
            .filter(|it| it.agent().is_none())
            .count()
    };
    let settled = async {
        while count() != threads {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    let is_settled = tokio::time::timeout(Duration::from_mins(1), settled)
        .await
        .is_ok();
    assert!(is_settled, "{} threads are awake", count());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn the_limit_on_idle_threads_holds_for_all_shards_together() {
    let model = Scripted::new().always("a", "ok");
    let team = builder(&model, [Agent::new("a")]).limits(Limits::default().idle_threads(3));
    let runtime = team.start().await.unwrap();

    let asks = (0..40).map(|number| runtime.thread(number.to_string()).ask("Go.").into_future());
    try_join_all(asks).await.unwrap();

    until_awake(&runtime, 3).await;
    assert_eq!(runtime.cell().get_children().len(), 4);
    assert!(runtime.drain(Duration::from_mins(1)).await);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn every_thread_is_served_until_the_last_shard_has_drained() {
    let gate = Gate::new();
    let model = Scripted::new()
        .always("a", "ok")
        .on("slow", behind(&gate, "Late."));
    let runtime = start(&model, [Agent::new("a"), Agent::new("slow")]).await;
    let mut finished = Vec::new();
    for number in 0..20 {
        finished.push(runtime.thread(number.to_string()).ask("Go.").await.unwrap());
    }
    let slow = runtime.thread("slow").ask("Go.").agent("slow").stream();
    gate.reached(1).await;

    let meanwhile = async {
        until_awake(&runtime, 1).await;
        for outcome in &finished {
            let attached = runtime.thread(&outcome.thread).attach(&outcome.run).await;
            assert_eq!(attached.unwrap().status, Status::Answered);
        }
        gate.open();
    };
    let (is_drained, ()) = tokio::join!(runtime.drain(Duration::from_mins(1)), meanwhile);

    assert!(is_drained);
    assert_eq!(slow.await.unwrap().text, "Late.");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn a_shard_that_dies_ends_the_runtime_and_leaves_no_caller_waiting() {
    let gate = Gate::new();
    let model = Scripted::new().always("a", behind(&gate, "never"));
    let runtime = start(&model, [Agent::new("a")]).await;
    let runs = Vec::from_iter((0..20).map(|_| runtime.ask("Go.").stream()));
    gate.reached(20).await;

    runtime.cell().get_children()[0].kill();

    for run in runs {
        assert_eq!(run.await, Err(Error::ShutDown));
    }
    runtime.shutdown().await;
    assert!(!runtime.is_ready());
}
