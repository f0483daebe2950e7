//! Where a run stands, read from the store alone.

use greenroom::model::Reply;
use greenroom::store::{Filter, Memory, ThreadStatus};
use greenroom::testing::Scripted;
use greenroom::{Agent, Error, ModelError, ModelErrorKind, RunStatus, Status, Threads, json};

use crate::support::*;

async fn ending(threads: &Threads, run: &str) -> Status {
    match threads.run_status("t", run).await.unwrap() {
        RunStatus::Finished(outcome) => outcome.status,
        other => panic!("it is {other:?}"),
    }
}

#[tokio::test(start_paused = true)]
async fn a_finished_run_reads_as_its_caller_saw_it_whatever_came_after() {
    let outage = ModelError::new(ModelErrorKind::Rejected, "no");
    let model = Scripted::new()
        .on("lead", asks(&["x"]))
        .on("x", "x!")
        .on("lead", "ok")
        .on("lead", outage)
        .on("lead", calls(&["pay"]))
        .on("lead", hangs());
    let pay = Counter::default().tool("pay").needs_approval();
    let runtime = start(&model, [lead(&["x"]).tool(pay)]).await;
    let thread = runtime.thread("t");
    let threads = runtime.threads();
    let answered = thread.ask("one").await.unwrap();
    let mut failing = thread.ask("two").stream();
    let failed = failing.accepted().await.unwrap().to_owned();
    let error = failing.await.unwrap_err();
    let waiting = thread.ask("three").await.unwrap();

    assert_eq!(waiting.approvals.len(), 1);
    assert_eq!(
        threads.run_status("t", &waiting.run).await.unwrap(),
        RunStatus::Finished(waiting.clone().into())
    );
    thread.ask("four").enqueue().await.unwrap();
    assert_eq!(
        threads.run_status("t", &answered.run).await.unwrap(),
        RunStatus::Finished(answered.into())
    );
    assert_eq!(ending(&threads, &failed).await, Status::Failed { error });
    assert_eq!(ending(&threads, &waiting.run).await, Status::Cancelled);
}

#[tokio::test(start_paused = true)]
async fn an_open_run_is_queued_running_or_interrupted_and_reading_it_resumes_nothing() {
    let store = Memory::new();
    let model = Scripted::new().always("a", hangs());
    let first = start_on(&store, &model, Agent::new("a")).await;
    let thread = first.thread("t");
    let open = thread.ask("one").enqueue().await.unwrap();
    let queued = thread.ask("two").enqueue().await.unwrap();
    let dropped = thread.ask("three").enqueue().await.unwrap();
    thread.cancel_run(&dropped).await.unwrap();
    let threads = first.threads();
    assert_eq!(threads.run_status("t", &open).await, Ok(RunStatus::Running));
    first.shutdown().await;

    let second = start_on(&store, &model, Agent::new("a")).await;
    let threads = second.threads();
    let status = async |run| threads.run_status("t", run).await.unwrap();

    assert_eq!(status(&open).await, RunStatus::Interrupted);
    assert_eq!(status(&queued).await, RunStatus::Queued);
    assert_eq!(ending(&threads, &dropped).await, Status::Cancelled);
    quiesce().await;
    assert_eq!((second.actors().len(), model.requests().len()), (0, 1));
    let listed = threads.list(&Filter::default()).await.unwrap();
    assert_eq!(listed[0].status, ThreadStatus::Interrupted);
}

#[tokio::test(start_paused = true)]
async fn an_id_that_is_no_runs_is_not_found() {
    let model = Scripted::new()
        .on("lead", asks(&["x"]))
        .on("x", "x!")
        .on("lead", "ok");
    let runtime = start(&model, [lead(&["x"])]).await;
    let run = runtime.thread("t").ask("go").await.unwrap().run;
    let threads = runtime.threads();
    let events = threads.events("t", 0).await.unwrap();
    let of_subagent = events.iter().find(|event| event.agent() == Some("x"));
    let subagent = &of_subagent.unwrap().source.as_ref().unwrap().invocation;

    for (thread, run) in [
        ("other", run.as_str()),
        ("t", ""),
        ("t", "nothing"),
        ("t", "\0"),
        ("t", subagent),
    ] {
        let status = threads.run_status(thread, run).await;
        assert!(matches!(status, Err(Error::NotFound(_))), "{status:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_run_is_finished_while_its_task_works_on() {
    let start_task = Reply::call("start_w", json!({"question": "?"}));
    let model = Scripted::new()
        .on("a", start_task)
        .on("a", "started")
        .on("w", hangs());
    let runtime = start(&model, [Agent::new("a").background(Agent::new("w"))]).await;

    let run = runtime.thread("t").ask("go").await.unwrap().run;

    assert_eq!(ending(&runtime.threads(), &run).await, Status::Answered);
}
