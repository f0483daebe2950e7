//! What a request reads and writes does not grow with what it does not return.

use futures::FutureExt;
use greenroom::testing::Scripted;
use greenroom::{Agent, Error, EventKind, RunStatus, Runtime};

use crate::support::*;
use crate::watched_store::{Traffic, Watched};

/// A thread `t` with an awake actor, whose turns have the keys `0`, `1` and so on.
struct LongThread {
    runtime: Runtime,
    runs: Vec<String>,
    end: u64,
}

/// Checks that `request` reads no more after 200 turns than after 20.
async fn assert_flat(request: impl AsyncFn(&LongThread)) {
    let mut reads = Vec::new();
    for turns in [20, 200] {
        let store = Watched::default();
        let model = Scripted::new().always("a", after(1, "ok"));
        let runtime = start_on(&store, &model, Agent::new("a")).await;
        let mut runs = Vec::new();
        for turn in 0..turns {
            let ask = runtime.thread("t").ask("go").key(turn.to_string());
            runs.push(ask.await.unwrap().run);
        }
        let events = runtime.threads().events("t", 0).await.unwrap();
        let end = events.last().unwrap().position.unwrap();
        let thread = LongThread { runtime, runs, end };
        reads.push(store.measure(request(&thread)).await);
    }
    let [short, long] = &reads[..] else { panic!() };
    assert!(
        long.reads <= short.reads && long.records_read <= short.records_read,
        "{reads:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_keyed_ask_reads_no_more_on_a_long_thread() {
    assert_flat(async |long| {
        let ask = long.runtime.thread("t").ask("go").key("new");
        assert_eq!(ask.await.unwrap().text, "ok");
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_repeated_key_reads_no_more_on_a_long_thread() {
    assert_flat(async |long| {
        for turn in [0, long.runs.len() - 1] {
            let ask = long.runtime.thread("t").ask("go").key(turn.to_string());
            assert_eq!(ask.await.unwrap().run, long.runs[turn]);
        }
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn the_status_of_a_finished_run_reads_no_more_on_a_long_thread() {
    assert_flat(async |long| {
        for run in [long.runs.first(), long.runs.last()] {
            let status = long.runtime.threads().run_status("t", run.unwrap()).await;
            assert!(matches!(status, Ok(RunStatus::Finished(_))));
        }
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn the_status_of_an_open_or_unknown_run_reads_no_more_on_a_long_thread() {
    assert_flat(async |long| {
        let thread = long.runtime.thread("t");
        let threads = long.runtime.threads();
        for status in [RunStatus::Running, RunStatus::Queued] {
            let run = thread.ask("go").enqueue().await.unwrap();
            assert_eq!(threads.run_status("t", &run).await, Ok(status));
        }
        let unknown = threads.run_status("t", "nothing").await;
        assert!(matches!(unknown, Err(Error::NotFound(_))));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn events_past_the_end_read_no_more_on_a_long_thread() {
    assert_flat(async |long| {
        let thread = long.runtime.thread("t");
        let stored = long.runtime.threads().events("t", long.end).await;
        assert_eq!(stored.unwrap(), []);
        assert!(thread.events(long.end).next().now_or_never().is_none());
        let last = thread.attach(long.runs.last().unwrap());
        assert_eq!(events(&mut last.events_after(long.end)).await.len(), 1);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn the_events_of_an_early_run_read_no_more_on_a_long_thread() {
    assert_flat(async |long| {
        let first = long.runtime.thread("t").attach(&long.runs[0]);
        assert_eq!(shown(&events(&mut first.events_after(0)).await), "ok");
    })
    .await;
}

/// Approves one of `pending` calls, each of another subagent.
async fn decide_one_of(pending: usize) -> Traffic {
    let store = Watched::default();
    let paid = Counter::default();
    let mut model = Scripted::new().on("lead", asks(&vec!["x"; pending]));
    for _ in 0..pending {
        model = model.on("x", calls(&["pay"]));
    }
    let model = model.on("x", "paid");
    let payer = Agent::new("x").tool(paid.tool("pay").needs_approval());
    let runtime = start_on(&store, &model, Agent::new("lead").subagent(payer)).await;
    let thread = runtime.thread("t");
    let waiting = thread.ask("go").await.unwrap();
    assert_eq!(waiting.approvals.len(), pending);

    let decide = async {
        let mut run = thread.approve(&waiting.approvals[pending / 2].id).stream();
        let events = events(&mut run).await;
        let started = events
            .iter()
            .filter(|event| event.kind == EventKind::AgentStarted)
            .filter_map(|event| event.agent());
        assert_eq!(started.collect::<Vec<_>>(), ["lead", "x"]);
        assert_eq!(run.await.unwrap().approvals.len(), pending - 1);
    };
    let traffic = store.measure(decide).await;
    assert_eq!(paid.count(), 1);
    model.assert_done();
    traffic
}

#[tokio::test(start_paused = true)]
async fn a_decision_among_many_starts_one_subagent_and_writes_no_more_than_among_few() {
    let few = decide_one_of(20).await;
    let many = decide_one_of(200).await;

    assert_eq!(many.records_written, few.records_written);
}

#[tokio::test(start_paused = true)]
async fn siblings_share_a_write_only_if_they_end_together() {
    for (seconds, writes) in [([1, 1, 1], 4), ([1, 2, 3], 6)] {
        let store = Watched::default();
        let mut model = Scripted::new().on("lead", asks(&["a", "b", "c"]));
        for (agent, seconds) in ["a", "b", "c"].into_iter().zip(seconds) {
            model = model.on(agent, after(seconds, "ok"));
        }
        let runtime = start_on(&store, &model.on("lead", "ok"), lead(&["a", "b", "c"])).await;

        let ask = async { assert_eq!(runtime.thread("t").ask("go").await.unwrap().text, "ok") };

        assert_eq!(store.measure(ask).await.writes, writes, "{seconds:?}");
    }
}
