//! Who gets to work when a runtime is full, and which work is tried again after crashes.

use std::time::Duration;

use greenroom::middleware::{Halt, Middleware, NextModel};
use greenroom::model::{Reply, Request};
use greenroom::store::{Filter, Memory, ThreadStatus};
use greenroom::testing::{Gate, Scripted};
use greenroom::{Agent, Context, Error, Limits, Run, Runtime, Status, async_trait, json};

use crate::support::*;

async fn with_room(runs: usize, store: &Memory, model: &Scripted, agent: Agent) -> Runtime {
    let team = builder(model, [agent]).store(store.clone());
    let limits = Limits::default().runs(runs);
    team.limits(limits).start().await.unwrap()
}

async fn accepted(runtime: &Runtime, thread: &str) -> Result<Run, Error> {
    let mut run = runtime.thread(thread).ask(thread).stream();
    run.accepted().await?;
    Ok(run)
}

async fn listed(runtime: &Runtime, status: ThreadStatus) -> Vec<String> {
    let filter = Filter::default().status(status);
    let threads = runtime.threads().list(&filter).await.unwrap();
    threads.into_iter().map(|thread| thread.id).collect()
}

fn agents_at_work(runtime: &Runtime) -> usize {
    let actors = runtime.actors();
    actors.iter().filter_map(|actor| actor.agent()).count()
}

/// A store with an interrupted run on each of the threads `t00`, `t01` and so on.
async fn interrupted(threads: usize) -> Memory {
    let store = Memory::new();
    let model = Scripted::new().always("a", hangs());
    let runtime = start_on(&store, &model, Agent::new("a")).await;
    for number in 0..threads {
        accepted(&runtime, &format!("t{number:02}")).await.unwrap();
    }
    runtime.shutdown().await;
    store
}

#[tokio::test(start_paused = true)]
async fn a_full_queue_leaves_room_for_other_threads_and_for_their_queues() {
    let gate = Gate::new();
    let model = Scripted::new().always("a", behind(&gate, "ok"));
    let runtime = with_room(8, &Memory::new(), &model, Agent::new("a")).await;
    let mut runs = Vec::new();
    let refusal = loop {
        match accepted(&runtime, "busy").await {
            Ok(run) => runs.push(run),
            Err(refusal) => break refusal,
        }
        assert!(runs.len() < 100, "the queue has no bound");
    };
    assert!(matches!(refusal, Error::Overloaded { limit: 8, .. }));

    for thread in ["b", "b", "c", "c", "d", "e", "f", "g", "h"] {
        runs.push(accepted(&runtime, thread).await.unwrap());
    }
    assert_eq!(accepted(&runtime, "ninth").await.unwrap_err(), refusal);

    gate.open();
    for run in runs {
        assert_eq!(run.await.unwrap().text, "ok");
    }
    assert_eq!(runtime.thread("busy").ask("go").await.unwrap().text, "ok");
}

/// A runtime with room for one run, which is behind a gate, and a thread that waits for approval.
struct Full {
    runtime: Runtime,
    gate: Gate,
    paid: Counter,
    approval: String,
    busy: Run,
}

impl Full {
    async fn new() -> Self {
        let gate = Gate::new();
        let paid = Counter::default();
        let model = Scripted::new()
            .on("a", calls(&["pay"]))
            .on("a", behind(&gate, "slow"))
            .always("a", "ok");
        let agent = Agent::new("a").tool(paid.tool("pay").needs_approval());
        let runtime = with_room(1, &Memory::new(), &model, agent).await;
        let mut waiting = runtime.thread("waiting").ask("go").await.unwrap();
        let busy = accepted(&runtime, "busy").await.unwrap();
        gate.reached(1).await;
        let refusal = accepted(&runtime, "other").await.unwrap_err();
        assert!(matches!(refusal, Error::Overloaded { limit: 1, .. }));
        Self {
            runtime,
            gate,
            paid,
            approval: waiting.approvals.remove(0).id,
            busy,
        }
    }

    async fn approve(&self) -> Run {
        let thread = self.runtime.thread("waiting");
        let mut decided = thread.approve(&self.approval).stream();
        decided.accepted().await.unwrap();
        quiesce().await;
        decided
    }
}

#[tokio::test(start_paused = true)]
async fn a_full_runtime_takes_a_decision_and_its_run_goes_on_when_there_is_room() {
    let full = Full::new().await;

    let decided = full.approve().await;

    assert_eq!(full.runtime.threads().approvals().await.unwrap(), []);
    assert_eq!((full.paid.count(), agents_at_work(&full.runtime)), (0, 1));
    full.gate.open();
    assert_eq!(decided.await.unwrap().text, "ok");
    assert_eq!(full.paid.count(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_decided_run_that_waits_for_room_can_be_cancelled_and_keeps_no_permit() {
    let full = Full::new().await;
    let decided = full.approve().await;

    full.runtime.thread("waiting").cancel().await.unwrap();

    assert_eq!(decided.await.unwrap().status, Status::Cancelled);
    full.gate.open();
    full.busy.await.unwrap();
    assert_eq!(full.runtime.ask("go").await.unwrap().text, "ok");
    assert_eq!(full.paid.count(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_decided_run_that_waits_for_room_outlives_its_threads_actor() {
    let full = Full::new().await;
    let decided = full.approve().await;

    let actors = full.runtime.actors();
    let actor = actors.iter().find(|actor| actor.thread() == "waiting");
    actor.unwrap().kill();
    quiesce().await;

    assert_eq!(full.paid.count(), 0);
    full.gate.open();
    assert_eq!(decided.await.unwrap().text, "ok");
    assert_eq!(full.paid.count(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_full_runtime_can_be_followed_steered_and_told_to_cancel_a_call() {
    let full = Full::new().await;
    let waiting = full.runtime.thread("waiting");
    let busy = full.runtime.thread("busy");

    assert_eq!(waiting.resume().await.unwrap().status, Status::Waiting);
    let mut follower = busy.attach(full.busy.id().unwrap());
    follower.accepted().await.unwrap();
    busy.steer("hurry").await.unwrap();
    let mut without_call = waiting.cancel_call(&full.approval);
    without_call.accepted().await.unwrap();
    full.gate.open();

    assert_eq!(follower.await.unwrap(), full.busy.await.unwrap());
    assert_eq!(without_call.await.unwrap().text, "ok");
    assert_eq!(full.paid.count(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_background_task_holds_a_permit_until_it_ends() {
    let gate = Gate::new();
    let start = Reply::call("start_worker", json!({"question": "work"}));
    let model = Scripted::new()
        .on("lead", start)
        .always("lead", "ok")
        .on("worker", behind(&gate, "done"));
    let lead = Agent::new("lead").background(Agent::new("worker"));
    let runtime = with_room(1, &Memory::new(), &model, lead).await;
    runtime.thread("t").ask("go").await.unwrap();

    let refusal = runtime.ask("go").await.unwrap_err();
    gate.open();
    quiesce().await;

    assert!(matches!(refusal, Error::Overloaded { limit: 1, .. }));
    assert_eq!(runtime.ask("go").await.unwrap().text, "ok");
}

#[tokio::test(start_paused = true)]
async fn a_backlog_larger_than_the_limit_is_resumed_whole_and_within_the_limit() {
    let store = interrupted(10).await;
    let model = Scripted::new().always("a", after(10, "ok"));
    let runtime = with_room(3, &store, &model, Agent::new("a")).await;

    // The backlog goes on although nobody keeps its runs.
    assert_eq!(runtime.resume_interrupted().await.unwrap().len(), 10);

    let mut at_work = Vec::new();
    tokio::time::sleep(Duration::from_secs(5)).await;
    for _ in 0..5 {
        at_work.push(agents_at_work(&runtime));
        tokio::time::sleep(Duration::from_secs(10)).await;
    }
    assert_eq!(at_work, [3, 3, 3, 1, 0]);
    assert_eq!(listed(&runtime, ThreadStatus::Idle).await.len(), 10);
    assert_eq!(model.requests().len(), 10);
}

#[tokio::test(start_paused = true)]
async fn a_run_that_is_cancelled_in_the_backlog_is_not_resumed() {
    let store = interrupted(3).await;
    let model = Scripted::new().always("a", after(10, "ok"));
    let runtime = with_room(1, &store, &model, Agent::new("a")).await;
    let runs = runtime.resume_interrupted().await.unwrap();

    runtime.thread("t01").cancel().await.unwrap();

    let mut statuses = Vec::new();
    for run in runs {
        statuses.push(run.await.unwrap().status);
    }
    assert_eq!(
        statuses,
        [Status::Answered, Status::Cancelled, Status::Answered]
    );
    assert_eq!(model.requests().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_cancel_by_the_handle_of_a_run_in_the_backlog_is_not_lost() {
    let store = interrupted(2).await;
    let model = Scripted::new().always("a", after(10, "ok"));
    let runtime = with_room(1, &store, &model, Agent::new("a")).await;
    let mut runs = runtime.resume_interrupted().await.unwrap();

    let last = runs.pop().unwrap();
    last.cancel();

    assert_eq!(last.await.unwrap().status, Status::Cancelled);
    assert_eq!(runs.pop().unwrap().await.unwrap().status, Status::Answered);
}

#[tokio::test(start_paused = true)]
async fn a_drain_finishes_what_is_at_work_and_leaves_the_backlog_interrupted() {
    let store = interrupted(10).await;
    let model = Scripted::new().always("a", after(10, "ok"));
    let runtime = with_room(3, &store, &model, Agent::new("a")).await;
    let runs = runtime.resume_interrupted().await.unwrap();
    quiesce().await;

    assert!(runtime.drain(Duration::from_hours(1)).await);

    let mut endings = Vec::new();
    for run in runs {
        endings.push(run.await.map(|outcome| outcome.text));
    }
    assert_eq!(endings[..3], vec![Ok("ok".to_owned()); 3]);
    assert_eq!(endings[3..], vec![Err(Error::ShutDown); 7]);
    assert_eq!(listed(&runtime, ThreadStatus::Interrupted).await.len(), 7);
}

#[tokio::test(start_paused = true)]
async fn only_the_run_that_takes_the_runtime_down_is_parked_wherever_it_stands_in_line() {
    for (guilty, room) in [("t00", 100), ("t09", 100), ("t19", 100), ("t09", 4)] {
        let store = interrupted(20).await;
        for _ in 0..10 {
            let crash = Gate::new();
            let model = Scripted::new().always("a", after(1, "ok"));
            let agent = Agent::new("a").middleware(Crashes(guilty, crash.clone()));
            let runtime = with_room(room, &store, &model, agent).await;
            runtime.resume_interrupted().await.unwrap();
            // The last lives see no crash, since the guilty run is parked by then.
            let crash = tokio::time::timeout(Duration::from_hours(1), crash.reached(1));
            crash.await.ok();
            runtime.cell().kill();
            runtime.shutdown().await;
        }

        let runtime = start_on(&store, &Scripted::new(), Agent::new("a")).await;
        assert_eq!(listed(&runtime, ThreadStatus::Parked).await, [guilty]);
        assert_eq!(listed(&runtime, ThreadStatus::Idle).await.len(), 19);
    }
}

/// Stops at the gate before each model call of one thread.
struct Crashes(&'static str, Gate);

#[async_trait]
impl Middleware for Crashes {
    async fn model(
        &self,
        cx: &Context,
        request: Request,
        next: NextModel<'_>,
    ) -> Result<Reply, Halt> {
        if cx.thread() == self.0 {
            self.1.pass().await;
        }
        next.run(request).await
    }
}

#[tokio::test(start_paused = true)]
async fn six_quick_restarts_park_none_of_twenty_runs() {
    let store = interrupted(20).await;
    let model = Scripted::new().always("a", after(5, "ok"));
    for _ in 0..6 {
        let runtime = start_on(&store, &model, Agent::new("a")).await;
        runtime.resume_interrupted().await.unwrap();
        tokio::time::sleep(Duration::from_secs(1)).await;
        runtime.cell().kill();
        runtime.shutdown().await;
    }

    let runtime = start_on(&store, &model, Agent::new("a")).await;
    let runs = runtime.resume_interrupted().await.unwrap();

    assert_eq!(runs.len(), 20);
    for run in runs {
        assert_eq!(run.await.unwrap().text, "ok");
    }
}
