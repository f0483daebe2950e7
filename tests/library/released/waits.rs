//! From 0.2.0 on, a release also leaves stores in which every kind of wait is pending.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use greenroom::model::{Reply, ToolSpec};
use greenroom::store::Sqlite;
use greenroom::testing::Scripted;
use greenroom::{
    Agent, Context, Flow, Runtime, RuntimeBuilder, Schedule, Status, Store, Tool, ToolError,
    WaitKind,
};
use serde_json::{Value, json};

use super::lists::releases;
use super::stores::{assert_within, contents};
use crate::support::*;

const HOUR: Duration = Duration::from_hours(1);

/// The stores were written at this time, and are opened two hours later.
fn written_at() -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(1_798_761_600)
}

/// Whatever was done before a wait counts in `effects`.
fn team(model: &Scripted, effects: &Counter, now: SystemTime) -> RuntimeBuilder {
    let steps = effects.clone();
    let workflow = Agent::workflow("flow", move |flow: Flow| {
        let steps = steps.clone();
        async move {
            flow.step("count", async { Ok(steps.add()) }).await?;
            let (region, build, ()) = tokio::try_join!(
                flow.ask_user::<String>("Which region?"),
                flow.signal::<String>("built"),
                flow.sleep(HOUR),
            )?;
            let early: String = flow.signal("early").await?;
            Ok::<_, ToolError>(format!("{region} {build} {early}"))
        }
    });
    let build = Tool::new("build", "", async |cx: Context| cx.defer().await);
    let pay = Tool::new("pay", "", async || Ok::<_, ToolError>("paid")).needs_approval();
    let lead = Agent::new("lead")
        .tools([Tool::ask_user(), Tool::sleep(), Tool::wait_for_signal()])
        .tools([Tool::script(), build, effects.tool("note"), pay.clone()])
        .subagent(Agent::new("clerk").tool(pay))
        .background(Agent::new("worker").tool(Tool::ask_user()))
        .question_timeout(24 * HOUR);
    builder(model, [lead, workflow])
        .schedule(Schedule::new("digest", "0 9 * * *", "Sum up."))
        .clock(move || now)
}

/// The threads in which the lead's model begins a wait, with the reply that does so.
fn first_replies() -> [(&'static str, Reply); 8] {
    let script = "return [await tools.note({}), await tools.pay({})].join()";
    [
        ("question", asks_user("Which?", &["a", "б"])),
        ("approval", asks(&["clerk"])),
        ("timer", Reply::call("sleep", json!({"seconds": 3600}))),
        (
            "signal",
            Reply::call("wait_for_signal", json!({"name": "built"})),
        ),
        ("deferred", calls(&["build"])),
        ("client", calls(&["locate"])),
        ("script", Reply::call("script", json!({"code": script}))),
        (
            "task",
            Reply::call("start_worker", json!({"question": "Work."})),
        ),
    ]
}

pub(super) async fn fill(store: impl Store) -> Value {
    let mut model = Scripted::new()
        .on("clerk", calls(&["pay"]))
        .on("worker", asks_user("How?", &[]));
    for (_, reply) in first_replies() {
        model = model.on("lead", reply);
    }
    let model = model.on("lead", "Started.");
    let team = team(&model, &Counter::default(), written_at()).store(store);
    let runtime = team.start().await.unwrap();

    for (thread, _) in first_replies() {
        let locate = ToolSpec::new("locate", "", json!({"type": "object"}));
        let ask = runtime.thread(thread).ask("Go.").client_tools([locate]);
        ask.await.unwrap();
    }
    let workflow = runtime.thread("workflow");
    workflow.ask("Go.").agent("flow").await.unwrap();
    workflow.signal("early", "kept").await.unwrap();
    runtime.schedules().pause("digest").await.unwrap();
    eventually(async || runtime.threads().waits().await.unwrap().len() == 11).await;
    runtime.shutdown().await;
    model.assert_done();
    contents(&runtime).await
}

/// Ends the waits of `thread` that do not end by themselves, and gives the run's answer.
async fn end_waits(runtime: &Runtime, thread: &str) -> String {
    let thread = runtime.thread(thread);
    for wait in thread.waits().await.unwrap() {
        match &wait.kind {
            WaitKind::Approval { .. } => drop(thread.approve(&wait.id).await.unwrap()),
            WaitKind::Signal { name, .. } => drop(thread.signal(name, "41").await.unwrap()),
            WaitKind::Timer => {}
            _ => drop(thread.answer(&wait.id, "б").await.unwrap()),
        }
    }
    let runs = runtime.threads().runs(thread.id()).await.unwrap();
    let outcome = thread.attach(&runs[0].id).await.unwrap();
    assert_eq!(outcome.status, Status::Answered, "in `{}`", thread.id());
    outcome.text
}

pub(super) async fn carry_on(store: impl Store, contents_file: &Path) {
    let effects = Counter::default();
    let model = Scripted::new()
        .always("lead", tells_results())
        .on("clerk", tells_results())
        .on("worker", tells_results());
    let team = team(&model, &effects, written_at() + 2 * HOUR).store(store);
    let runtime = team.start().await.unwrap();
    let stored = serde_json::from_slice(&std::fs::read(contents_file).unwrap()).unwrap();
    assert_within(&stored, &contents(&runtime).await, "");
    assert!(runtime.schedules().get("digest").await.unwrap().paused);

    for (thread, answer) in [
        ("question", "б"),
        ("approval", "paid"),
        ("timer", "The time has passed."),
        ("signal", "41"),
        ("deferred", "б"),
        ("client", "б"),
        ("script", ",paid"),
        ("workflow", "б 41 kept"),
        ("task", "Started."),
    ] {
        assert_has(end_waits(&runtime, thread).await, answer);
    }
    eventually(async || !model.requests_of("worker").is_empty()).await;

    assert_has(&last_results(&model, "worker")[0], "б");
    assert_eq!(effects.count(), 0, "committed work was repeated");
    assert!(runtime.threads().waits().await.unwrap().is_empty());
}

pub(super) fn releases_with_waits() -> Vec<PathBuf> {
    let mut releases = releases();
    releases.retain(|release| !release.ends_with("0.1.0"));
    assert!(!releases.is_empty());
    releases
}

#[tokio::test]
async fn every_wait_in_the_sqlite_store_of_each_release_can_be_ended() {
    for release in releases_with_waits() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("store.db");
        std::fs::copy(release.join("sqlite.waits.db"), &file).unwrap();
        let store = Sqlite::open(file).await.unwrap();
        carry_on(store, &release.join("sqlite.waits.json")).await;
    }
}
