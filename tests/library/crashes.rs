//! The whole runtime goes down, and another takes over its store.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use greenroom::model::Reply;
use greenroom::store::{
    Batch, Claim, Due, Entry, Filter, Letter, Memory, Range, ThreadInfo, ThreadStatus,
};
use greenroom::testing::{Gate, Scripted, Step};
use greenroom::{
    Agent, Error, EventKind, Limits, Outcome, Runtime, RuntimeBuilder, Status, Store, StoreError,
    Threads, ToolError, async_trait,
};

use crate::support::*;

/// A store whose process dies at a given point: just before a write takes effect, or just after.
#[derive(Clone)]
struct Mortal {
    store: Memory,
    points_left: Arc<AtomicUsize>,
}

impl Mortal {
    fn pass_point(&self) -> Result<(), StoreError> {
        let left = self
            .points_left
            .fetch_update(SeqCst, SeqCst, |left| left.checked_sub(1));
        if matches!(left, Ok(2..)) {
            Ok(())
        } else {
            Err(StoreError::Failed("dead".into()))
        }
    }

    fn is_dead(&self) -> bool {
        self.points_left.load(SeqCst) == 0
    }
}

#[async_trait]
impl Store for Mortal {
    async fn append(&self, batch: Arc<Batch>) -> Result<(), StoreError> {
        self.pass_point()?;
        self.store.append(batch).await.and(self.pass_point())
    }

    async fn post(&self, thread: &str, letter: Letter) -> Result<(), StoreError> {
        self.pass_point()?;
        self.store.post(thread, letter).await.and(self.pass_point())
    }

    async fn release(
        &self,
        thread: &str,
        epoch: u64,
        status: Option<ThreadStatus>,
    ) -> Result<(), StoreError> {
        self.store
            .release(thread, epoch, status.filter(|_| !self.is_dead()))
            .await
    }

    async fn release_until(
        &self,
        thread: &str,
        epoch: u64,
        status: ThreadStatus,
        wake_at: Option<SystemTime>,
    ) -> Result<(), StoreError> {
        if self.is_dead() {
            return self.store.release(thread, epoch, None).await;
        }
        self.store
            .release_until(thread, epoch, status, wake_at)
            .await
    }

    fn keeps_wake_times(&self) -> bool {
        true
    }

    async fn take_due(
        &self,
        now: SystemTime,
        retry_at: SystemTime,
        limit: usize,
    ) -> Result<Due, StoreError> {
        if self.is_dead() {
            return Ok(Due::default());
        }
        self.store.take_due(now, retry_at, limit).await
    }

    async fn acknowledge(&self, notice: &str) -> Result<(), StoreError> {
        self.pass_point()?;
        self.store.acknowledge(notice).await
    }

    async fn claim(&self, thread: &str) -> Result<Claim, StoreError> {
        self.store.claim(thread).await
    }

    async fn read(&self, thread: &str, range: Range<'_>) -> Result<Vec<Entry>, StoreError> {
        self.store.read(thread, range).await
    }

    async fn blob(&self, thread: &str, hash: &str) -> Result<Option<Vec<u8>>, StoreError> {
        self.store.blob(thread, hash).await
    }

    async fn inbox(&self, thread: &str) -> Result<Vec<Letter>, StoreError> {
        self.store.inbox(thread).await
    }

    async fn list(&self, filter: &Filter) -> Result<Vec<ThreadInfo>, StoreError> {
        self.store.list(filter).await
    }

    async fn delete(&self, thread: &str, since: Option<SystemTime>) -> Result<bool, StoreError> {
        self.store.delete(thread, since).await
    }

    async fn notices(&self, after: &str, limit: usize) -> Result<Vec<Letter>, StoreError> {
        self.store.notices(after, limit).await
    }
}

/// Sends `reply` first, and then answers with all the results that it has seen.
fn then_sums_up(reply: Reply) -> Step {
    Step::with(move |request| {
        match request
            .messages
            .iter()
            .any(|message| message.author() == Some(&request.agent))
        {
            true => Reply::text(format!("({})", results(request).join(", "))),
            false => reply.clone(),
        }
    })
}

/// What a caller does who knows nothing of crashes but to try again.
async fn ask_and_approve(runtime: &Runtime) -> Result<Outcome, Error> {
    let mut outcome = runtime.thread("t").ask("go").key("k").await?;
    while let Some(approval) = outcome.approvals.first() {
        outcome = runtime.thread("t").approve(&approval.id).await?;
    }
    Ok(outcome)
}

#[derive(Clone, Default)]
struct Finished(Arc<Mutex<Vec<Outcome>>>);

impl Finished {
    fn hook(&self, builder: RuntimeBuilder) -> RuntimeBuilder {
        let finished = self.0.clone();
        builder.on_finished(move |outcome| {
            finished.lock().unwrap().push(outcome);
            async { Ok(()) }
        })
    }

    fn all(&self) -> Vec<Outcome> {
        self.0.lock().unwrap().clone()
    }
}

/// How many model replies and tool results of each agent and tool are in the journal.
async fn committed(store: &Memory) -> BTreeMap<String, usize> {
    let mut counts = BTreeMap::new();
    for event in Threads::new(store.clone())
        .events("t", 0)
        .await
        .unwrap_or_default()
    {
        match event.kind {
            EventKind::ModelReplied { .. } => {
                *counts
                    .entry(event.source.unwrap().agent.clone())
                    .or_default() += 1
            }
            EventKind::ToolFinished { tool, .. } => *counts.entry(tool).or_default() += 1,
            _ => {}
        }
    }
    counts
}

#[tokio::test(start_paused = true)]
async fn a_crash_at_every_commit_point_of_a_fan_out_a_handoff_and_an_approval_gives_the_same_answer()
 {
    let answer = "((look done), (look done, send done), Transferred from lead to closer, who \
                  carries on from here., refund done)";
    for point in 1.. {
        let (store, finished) = (Memory::new(), Finished::default());
        let process = async |points| {
            let model = Scripted::new()
                .always(
                    "lead",
                    asks(&["a", "b"]).and_call("transfer_to_closer", serde_json::json!({})),
                )
                .always("a", then_sums_up(calls(&["look"])))
                .always("b", after(1, then_sums_up(calls(&["look", "send"]))))
                .always("closer", then_sums_up(calls(&["refund"])));
            let tools =
                BTreeMap::from(["look", "send", "refund"].map(|name| (name, Counter::default())));
            let tool = |name| tools[name].tool(name).idempotent();
            let children = [
                Agent::new("a").tool(tool("look")),
                Agent::new("b").tools([tool("look"), tool("send").needs_approval()]),
            ];
            let team = [
                Agent::new("lead").subagents(children).handoff("closer"),
                Agent::new("closer").tool(tool("refund").needs_approval()),
            ];
            let mortal = Mortal {
                store: store.clone(),
                points_left: Arc::new(AtomicUsize::new(points)),
            };
            let runtime = finished
                .hook(builder(&model, team))
                .store(mortal.clone())
                .start()
                .await
                .unwrap();
            let outcome = ask_and_approve(&runtime).await;
            quiesce().await;
            runtime.shutdown().await;
            let made = move |name: &str| {
                tools
                    .get(name)
                    .map_or_else(|| model.requests_of(name).len(), Counter::count)
            };
            (outcome, made, mortal.is_dead())
        };

        let (_, _, crashed) = process(point).await;
        let before = committed(&store).await;
        let (outcome, made, _) = process(usize::MAX).await;

        let outcome = outcome.unwrap();
        assert_eq!(
            (&*outcome.text, outcome.usage.model_calls),
            (answer, 7),
            "point {point}"
        );
        for (name, in_all) in [
            ("lead", 1),
            ("a", 2),
            ("b", 2),
            ("closer", 2),
            ("look", 2),
            ("send", 1),
            ("refund", 1),
        ] {
            assert_eq!(
                made(name),
                in_all - before.get(name).unwrap_or(&0),
                "only what was not committed is repeated: {name} at {point}"
            );
        }
        assert_eq!(
            finished.all().last().map(|told| &*told.text),
            Some(answer),
            "the host was told at point {point}"
        );
        if !crashed {
            assert!(point >= 30, "there were only {point} points");
            break;
        }
    }
}

/// A runtime in the middle of a fan-out, with one child and one tool done and one of each at work,
/// stopped.
async fn interrupted(store: &Memory) {
    let model = Scripted::new()
        .on(
            "lead",
            asks(&["done", "busy"])
                .and_call("mail", serde_json::json!({}))
                .and_call("slow", serde_json::json!({})),
        )
        .on("done", "done")
        .on("busy", hangs());
    let tools = [
        Counter::default().tool("mail"),
        Counter::default().tool_behind("slow", &Gate::new()),
    ];
    let runtime = builder(&model, [lead(&["done", "busy"]).tools(tools)])
        .store(store.clone())
        .start()
        .await
        .unwrap();
    drop(runtime.thread("t").ask("go").stream());
    quiesce().await;
    runtime.shutdown().await;
}

#[tokio::test(start_paused = true)]
async fn a_new_message_closes_the_interrupted_calls_and_keeps_the_finished_results() {
    let (store, model) = (Memory::new(), Scripted::new().always("lead", "hi"));
    interrupted(&store).await;
    let thread = builder(&model, [lead(&[])])
        .store(store)
        .start()
        .await
        .unwrap()
        .thread("t");

    for _ in 0..2 {
        thread.ask("hello").await.unwrap();
        let results = last_results(&model, "lead");
        assert_eq!(
            (results.len(), &*results[0], &*results[2]),
            (4, "done", "mail done")
        );
        assert_has(
            &results[3],
            "a new message superseded the run, and its outcome is unknown",
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_run_is_resumed_by_a_team_that_has_changed() {
    let (store, model) = (Memory::new(), Scripted::new().on("new", "made do"));
    interrupted(&store).await;

    let runtime = builder(&model, [Agent::new("new")])
        .store(store)
        .start()
        .await
        .unwrap();

    assert_eq!(
        runtime
            .resume_interrupted()
            .await
            .unwrap()
            .remove(0)
            .await
            .unwrap()
            .text,
        "made do"
    );
    let results = last_results(&model, "new");
    assert_has(&results[1], "have no tool `ask_busy`");
    assert_has(&results[3], "outcome is unknown");
    assert!(runtime.resume_interrupted().await.unwrap().is_empty());
}

#[tokio::test(start_paused = true)]
async fn queued_turns_survive_and_run_in_order() {
    let (store, model) = (
        Memory::new(),
        Scripted::new().on("a", hangs()).always("a", "ok"),
    );
    let open = async || {
        builder(&model, [Agent::new("a")])
            .store(store.clone())
            .start()
            .await
            .unwrap()
    };
    let first = open().await;
    drop(["1", "2", "3"].map(|prompt| first.thread("t").ask(prompt).stream()));
    quiesce().await;
    first.shutdown().await;

    open()
        .await
        .thread("t")
        .until_idle()
        .resume()
        .await
        .unwrap();

    assert_eq!(
        said(&model.requests().pop().unwrap()).join(" "),
        "1 ok 2 ok 3"
    );
}

#[tokio::test(start_paused = true)]
async fn a_run_that_keeps_taking_the_process_down_is_parked_until_it_is_resumed_by_name() {
    let (store, model) = (
        Memory::new(),
        Scripted::new()
            .on("a", hangs())
            .on("a", hangs())
            .on("a", hangs())
            .on("a", "mended"),
    );
    let open = async || {
        builder(&model, [Agent::new("a")])
            .store(store.clone())
            .limits(Limits::default().recoveries(2))
            .start()
            .await
            .unwrap()
    };
    let mut endings = Vec::new();
    for life in 0..5 {
        let runtime = open().await;
        let runs = if life == 0 {
            vec![runtime.thread("t").ask("go").key("k").stream()]
        } else {
            runtime.resume_interrupted().await.unwrap()
        };
        quiesce().await;
        runtime.shutdown().await;
        for run in runs {
            endings.push(matches!(run.await.unwrap_err(), Error::Parked { .. }));
        }
    }
    assert_eq!(endings, [false, false, false, true]);

    let runtime = open().await;
    assert_eq!(
        runtime.threads().list(&Filter::default()).await.unwrap()[0].status,
        ThreadStatus::Parked
    );
    assert!(matches!(
        runtime.thread("t").ask("go").key("k").await,
        Err(Error::Parked { .. })
    ));
    assert_eq!(runtime.thread("t").resume().await.unwrap().text, "mended");
}

#[tokio::test(start_paused = true)]
async fn the_hook_hears_of_every_kind_of_ending_and_of_no_wait() {
    let (finished, gated) = (
        Finished::default(),
        Counter::default().tool("gated").needs_approval(),
    );
    let model = Scripted::new()
        .on("a", Reply::text("ok").tokens(1, 2))
        .on("a", calls(&["gated"]))
        .on("a", hangs());
    let runtime = finished
        .hook(builder(&model, [Agent::new("a").tool(gated)]))
        .start()
        .await
        .unwrap();

    let thrown_away = runtime.ask("1").await.unwrap();
    runtime.thread("t").ask("2").await.unwrap();
    quiesce().await;
    assert_eq!(finished.all(), [thrown_away]);
    drop(["3", "4"].map(|prompt| runtime.thread("t").ask(prompt).stream()));
    quiesce().await;
    runtime.thread("t").cancel().await.unwrap();
    runtime.thread("t").ask("5").await.unwrap_err();
    tokio::time::sleep(Duration::from_secs(300)).await;

    let statuses: Vec<_> = finished
        .all()
        .into_iter()
        .map(|outcome| outcome.status)
        .collect();
    assert!(
        matches!(
            statuses[1..],
            [
                Status::Cancelled,
                Status::Cancelled,
                Status::Cancelled,
                Status::Failed { .. }
            ]
        ),
        "{statuses:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_hook_that_fails_is_called_again_even_if_a_runtime_without_one_ended_the_run() {
    let (store, tries) = (Memory::new(), Counter::default());
    let model = Scripted::new().on("a", calls(&["gated"])).on("a", "ok");
    let team = || {
        builder(
            &model,
            [Agent::new("a").tool(Counter::default().tool("gated").needs_approval())],
        )
        .store(store.clone())
    };
    let counter = tries.clone();
    let flaky = move |_| {
        std::future::ready(if counter.add() == 0 {
            Err(ToolError::new("down"))
        } else {
            Ok(())
        })
    };
    let service = team().on_finished(flaky).start().await.unwrap();
    let id = service
        .thread("t")
        .ask("go")
        .await
        .unwrap()
        .approvals
        .remove(0)
        .id;

    team()
        .start()
        .await
        .unwrap()
        .thread("t")
        .approve(&id)
        .await
        .unwrap();
    tokio::time::sleep(Duration::from_secs(600)).await;

    assert_eq!(tries.count(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_run_that_an_outage_failed_goes_on_from_its_last_step_when_it_is_resumed() {
    let down = greenroom::ModelError::new(greenroom::ModelErrorKind::Unavailable, "down");
    let (finished, model) = (
        Finished::default(),
        Scripted::new()
            .on("lead", asks(&["a"]))
            .on("a", "paid for")
            .on("lead", down)
            .on("lead", "ok"),
    );
    let thread = finished
        .hook(builder(&model, [lead(&["a"])]))
        .start()
        .await
        .unwrap()
        .thread("t");
    let failure = thread.ask("go").key("k").await;
    assert_eq!(thread.ask("go").key("k").await, failure);

    let outcome = thread.resume().await.unwrap();
    quiesce().await;

    assert_eq!((&*outcome.text, outcome.usage.model_calls), ("ok", 3));
    assert_eq!(
        (
            thread.attach(&outcome.run).await.unwrap(),
            finished.all().len()
        ),
        (outcome, 2)
    );
    model.assert_done();
}

#[tokio::test(start_paused = true)]
async fn a_cancel_just_before_a_shutdown_is_not_undone_by_the_next_start() {
    let runtime = start(&Scripted::new().on("a", hangs()), [Agent::new("a")]).await;
    let run = runtime.thread("t").ask("go").stream();
    quiesce().await;

    run.cancel();
    runtime.shutdown().await;

    assert_eq!(run.await.unwrap().status, Status::Cancelled);
    assert_eq!(
        runtime.threads().list(&Filter::default()).await.unwrap()[0].status,
        ThreadStatus::Idle
    );
}

#[tokio::test(start_paused = true)]
async fn a_replacing_turn_replaces_even_if_the_process_died_right_after_storing_it() {
    let (store, model) = (
        Memory::new(),
        Scripted::new().on("a", hangs()).on("a", "ok"),
    );
    let mortal = Mortal {
        store: store.clone(),
        points_left: Arc::new(AtomicUsize::new(4)),
    };
    let thread = builder(&model, [Agent::new("a")])
        .store(mortal)
        .start()
        .await
        .unwrap()
        .thread("t");
    drop(thread.ask("old").stream());
    quiesce().await;
    thread
        .ask("new")
        .if_busy(greenroom::IfBusy::Replace)
        .await
        .unwrap_err();

    builder(&model, [Agent::new("a")])
        .store(store)
        .start()
        .await
        .unwrap()
        .thread("t")
        .until_idle()
        .resume()
        .await
        .unwrap();

    assert_eq!(said(&model.requests()[1]), ["old", "new"]);
}

#[tokio::test(start_paused = true)]
async fn a_task_does_not_outlive_its_cancelled_run_whenever_the_process_dies() {
    for point in 1..=12 {
        let (store, model) = (Memory::new(), Scripted::new().always("worker", hangs()));
        let mortal = Mortal {
            store: store.clone(),
            points_left: Arc::new(AtomicUsize::new(point)),
        };
        let (lead, gate) = (
            Agent::new("lead").background(Agent::new("worker")),
            Gate::new(),
        );
        let model = model
            .on(
                "lead",
                behind(
                    &gate,
                    Reply::call("start_worker", serde_json::json!({"question": "q"})),
                ),
            )
            .always("lead", hangs());
        let first = builder(&model, [lead.clone()])
            .store(mortal)
            .start()
            .await
            .unwrap();
        let run = first.thread("t").ask("go").stream();
        quiesce().await;
        // So that the cancel reaches the thread before it hears of the task.
        gate.open();
        run.cancel();
        quiesce().await;
        first.shutdown().await;

        let second = builder(&model, [lead]).store(store).start().await.unwrap();
        second.resume_interrupted().await.unwrap();
        quiesce().await;

        let agents: Vec<_> = second
            .actors()
            .iter()
            .filter_map(|actor| actor.agent().map(str::to_owned))
            .collect();
        assert_ne!(agents, ["worker"], "point {point}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_idempotent_tool_runs_again_with_its_key_and_another_call_has_another() {
    let keys = std::sync::Arc::new(std::sync::Mutex::new(Vec::new()));
    let seen = keys.clone();
    let tool = greenroom::Tool::new("t", "", move |cx: greenroom::Context| {
        seen.lock().unwrap().push(cx.idempotency_key().to_owned());
        async {
            tokio::time::sleep(std::time::Duration::from_secs(1)).await;
            Ok::<_, greenroom::ToolError>("done")
        }
    });
    let model = Scripted::new()
        .on("a", calls(&["t"]))
        .on("a", calls(&["t"]))
        .on("a", "ok");
    let runtime = start(&model, [Agent::new("a").tool(tool.idempotent())]).await;
    let run = runtime.ask("go").stream();
    quiesce().await;

    kill(&runtime, Some("a"));

    run.await.unwrap();
    let keys = keys.lock().unwrap();
    assert!(
        keys.len() == 3 && keys[0] == keys[1] && keys[1] != keys[2],
        "{keys:?}"
    );
}
