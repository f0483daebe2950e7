//! `on_wait`, the hook for when a run begins to wait.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use greenroom::model::Reply;
use greenroom::policy::{Action, Kind, Pii};
use greenroom::store::{Memory, Sqlite};
use greenroom::testing::Scripted;
use greenroom::{Agent, PendingWait, RuntimeBuilder, Store, Tool, json};

use crate::support::*;
use crate::watched_store::Watched;

/// Notes each call of the hook.
#[derive(Clone, Default)]
struct Pager(Arc<Mutex<Vec<PendingWait>>>);

impl Pager {
    /// Hooks it into `team`. It fails for the waits whose text has `fails_on`.
    fn on(&self, team: RuntimeBuilder, fails_on: &'static str) -> RuntimeBuilder {
        let pager = self.clone();
        team.on_wait(move |pending| {
            let fails = format!("{pending:?}").contains(fails_on);
            pager.0.lock().unwrap().push(pending);
            async move { if fails { Err("busy".into()) } else { Ok(()) } }
        })
    }

    fn pages(&self) -> Vec<PendingWait> {
        self.0.lock().unwrap().clone()
    }
}

const NEVER: &str = "no wait says this";

/// A team whose agent asks all of `questions` in one step.
fn asking(questions: &[impl AsRef<str>]) -> RuntimeBuilder {
    let calls = questions
        .iter()
        .map(|it| ("ask_user", json!({"question": it.as_ref()})));
    let model = Scripted::new()
        .on("a", Reply::calls(calls))
        .on("a", "Done.");
    builder(&model, [Agent::new("a").tool(Tool::ask_user())])
}

async fn notices(store: &impl Store) -> usize {
    store.notices("", 9999).await.unwrap().len()
}

#[tokio::test(start_paused = true)]
async fn it_hears_once_of_each_kind_of_wait_at_any_depth_while_the_run_is_still_at_work() {
    let waits = Reply::calls([
        ("ask_user", json!({"question": "Which?"})),
        ("sleep", json!({"seconds": 9999})),
        ("wait_for_signal", json!({"name": "ci"})),
        ("pay", json!({})),
    ]);
    let model = Scripted::new()
        .on("lead", asks(&["b", "slow"]))
        .on("b", waits)
        .on("slow", hangs());
    let pay = Counter::default().tool("pay").needs_approval();
    let tools = [
        Tool::ask_user(),
        Tool::sleep(),
        Tool::wait_for_signal(),
        pay,
    ];
    let lead = lead(&["slow"]).subagent(Agent::new("b").tools(tools));
    let pager = Pager::default();
    let store = Memory::new();
    let team = pager.on(builder(&model, [lead]).store(store.clone()), NEVER);
    let runtime = team.start().await.unwrap();

    let _run = runtime.thread("t").ask("Go.").user("kim").stream();
    quiesce().await;

    let pages = pager.pages();
    let mut kinds = Vec::from_iter(pages.iter().map(|it| it.wait.kind.as_str()));
    kinds.sort_unstable();
    assert_eq!(kinds, ["approval", "question", "signal", "timer"]);
    for page in &pages {
        assert_eq!(page.thread, "t");
        assert_eq!(page.user.as_deref(), Some("kim"));
        assert_eq!(page.wait.path, ["lead", "b"]);
    }
    kill(&runtime, Some("lead"));
    tokio::time::sleep(Duration::from_mins(5)).await;
    assert_eq!(pager.pages().len(), 4);
    assert_eq!(notices(&store).await, 0);
}

#[tokio::test(start_paused = true)]
async fn a_thousand_waits_share_a_notice_and_only_the_one_that_failed_is_told_again() {
    let questions = Vec::from_iter((0..1000).map(|number| format!("Number {number}?")));
    // This store cannot replace a notice.
    let store = Watched::default();
    let pager = Pager::default();
    let team = pager.on(asking(&questions).store(store.clone()), "Number 7?");
    let runtime = team.start().await.unwrap();

    runtime.thread("t").ask("Go.").await.unwrap();
    quiesce().await;
    assert_eq!(pager.pages().len(), 1000);
    assert_eq!(notices(&store).await, 1);

    tokio::time::sleep(Duration::from_secs(150)).await;
    assert_eq!(pager.pages().len(), 1002);
}

/// Has one of three calls fail, and counts those that a second runtime on the store makes.
pub(crate) async fn pages_after_a_partial_failure(store: impl Store + Clone) -> usize {
    let team = || asking(&["One?", "Two?", "Three?"]).store(store.clone());
    let first = Pager::default().on(team(), "Two?").start().await.unwrap();
    first.thread("t").ask("Go.").await.unwrap();
    first.shutdown().await;
    let pager = Pager::default();
    let second = pager.on(team(), NEVER).start().await.unwrap();
    while notices(&store).await > 0 {
        quiesce().await;
    }
    second.shutdown().await;
    assert_has(format!("{:?}", pager.pages()), "Two?");
    pager.pages().len()
}

#[tokio::test]
async fn another_process_is_told_only_of_the_wait_that_failed() {
    let folder = tempfile::tempdir().unwrap();
    let sqlite = Sqlite::open(folder.path().join("store.db")).await.unwrap();

    assert_eq!(pages_after_a_partial_failure(Memory::new()).await, 1);
    assert_eq!(pages_after_a_partial_failure(sqlite).await, 1);
}

#[test]
fn a_crash_between_the_commit_and_the_hook_loses_no_wait() {
    let process = || {
        let mut builder = tokio::runtime::Builder::new_current_thread();
        builder.enable_all().start_paused(true).build().unwrap()
    };
    let store = Memory::new();
    let team = || asking(&["Which?"]).store(store.clone());
    let first = process();
    let (runtime, waiting) = first.block_on(async {
        let team = team().on_wait(|_| std::future::pending());
        let runtime = team.start().await.unwrap();
        let waiting = runtime.thread("t").ask("Go.").await.unwrap();
        (runtime, waiting)
    });
    // Ends every task where it stands, with no shutdown.
    drop(first);
    drop(runtime);

    process().block_on(async {
        let pager = Pager::default();
        let _runtime = pager.on(team(), NEVER).start().await.unwrap();
        quiesce().await;

        let told = Vec::from_iter(pager.pages().into_iter().map(|it| it.wait));
        assert_eq!(told, waiting.waits);
        assert_eq!(notices(&store).await, 0);
    });
}

#[tokio::test]
async fn the_hook_sees_real_values_that_the_store_does_not_hold() {
    let folder = tempfile::tempdir().unwrap();
    let store = Sqlite::open(folder.path().join("store.db")).await.unwrap();
    let pii = Pii::with_key("k".repeat(32)).unwrap();
    let pii = pii.find(Kind::Email, Action::Placeholder).unwrap();
    let team = asking(&["To ann@example.com?"]).middleware(pii);
    let pager = Pager::default();
    let team = pager.on(team.store(store.clone()), "To ann");
    let runtime = team.start().await.unwrap();

    runtime.thread("t").ask("Go.").await.unwrap();
    runtime.shutdown().await;

    assert_has(format!("{:?}", pager.pages()), "To ann@example.com?");
    assert_eq!(notices(&store).await, 1);
    assert!(!stored(folder.path()).contains("ann@example.com"));
}

#[tokio::test(start_paused = true)]
async fn erasing_a_user_removes_their_notices_even_of_a_deleted_thread() {
    let store = Memory::new();
    for user in ["kim", "lee"] {
        let team = Pager::default().on(asking(&["Which?"]).store(store.clone()), "Which?");
        let runtime = team.start().await.unwrap();
        runtime.thread(user).ask("Go.").user(user).await.unwrap();
        runtime.shutdown().await;
    }
    let threads = greenroom::Threads::new(store.clone());
    threads.delete("kim").await.unwrap();
    assert_eq!(notices(&store).await, 2);

    threads.erase_user("kim").await.unwrap();
    assert_eq!(notices(&store).await, 1);
    threads.erase_user("lee").await.unwrap();
    assert_eq!(notices(&store).await, 0);
}

#[tokio::test(start_paused = true)]
async fn a_runtime_keeps_the_notices_for_a_hook_that_it_lacks() {
    let store = Memory::new();
    let question = |text| Reply::call("ask_user", json!({"question": text}));
    let model = Scripted::new()
        .on("a", question("One?"))
        .on("a", question("Two?"))
        .on("a", "Done.");
    let team = || builder(&model, [Agent::new("a").tool(Tool::ask_user())]).store(store.clone());
    let finished = Counter::default();
    let counting = |team: RuntimeBuilder| {
        let finished = finished.clone();
        team.on_finished(move |_| {
            finished.add();
            async { Ok(()) }
        })
    };
    let pager = Pager::default();
    let step = async |team: RuntimeBuilder, message: Option<&str>| {
        let runtime = team.start().await.unwrap();
        if let Some(message) = message {
            runtime.thread("t").ask(message).await.unwrap();
        }
        tokio::time::sleep(Duration::from_mins(5)).await;
        runtime.shutdown().await;
        (pager.pages().len(), finished.count(), notices(&store).await)
    };

    let both = pager.on(counting(team()), NEVER);
    assert_eq!(step(both, Some("Go.")).await, (1, 0, 0));
    assert_eq!(step(counting(team()), Some("1")).await, (1, 0, 1));
    assert_eq!(step(pager.on(team(), NEVER), Some("2")).await, (2, 0, 1));
    assert_eq!(step(counting(team()), None).await, (2, 1, 0));
}

#[tokio::test(start_paused = true)]
async fn a_fork_pages_nobody() {
    let pager = Pager::default();
    let runtime = pager.on(asking(&["Which?"]), NEVER).start().await.unwrap();
    runtime.thread("t").ask("Go.").await.unwrap();

    runtime.threads().fork("t", "copy", None).await.unwrap();
    let copy = runtime.thread("copy").resume().await.unwrap();
    tokio::time::sleep(Duration::from_mins(5)).await;

    assert_eq!(copy.waits.len(), 1);
    assert_eq!(pager.pages().len(), 1);
}
