use std::sync::{Arc, Mutex};
use std::time::Duration;

use greenroom::model::Reply;
use greenroom::store::{Filter, ThreadStatus};
use greenroom::testing::{Scripted, Step};
use greenroom::{Agent, Context, Error, Event, EventKind, Flow, Runtime, Tool, ToolError};
use serde_json::json;

use crate::support::*;

async fn listed(runtime: &Runtime, filter: Filter) -> String {
    let threads = runtime.threads().list(&filter).await.unwrap();
    threads
        .iter()
        .map(|thread| format!("{}:{}", thread.id, thread.status.as_str()))
        .collect::<Vec<_>>()
        .join(" ")
}

/// Threads `idle`, `moved`, `running` and `waiting`.
async fn populated() -> Runtime {
    let model = Scripted::new()
        .on("a", "ok")
        .on("a", calls(&["transfer_to_b"]))
        .always("b", "mine")
        .on("a", calls(&["gated"]))
        .on("a", hangs());
    let a = Agent::new("a")
        .tool(Counter::default().tool("gated").needs_approval())
        .handoff("b");
    let runtime = start(&model, [a, Agent::new("b")]).await;
    for (thread, user) in [("idle", "u"), ("moved", "v"), ("waiting", "u")] {
        runtime.thread(thread).ask("hi").user(user).await.unwrap();
    }
    drop(runtime.thread("running").ask("hi").stream());
    quiesce().await;
    runtime
}

#[tokio::test(start_paused = true)]
async fn threads_are_listed_in_pages_and_by_user_owner_and_status() {
    let (runtime, all) = (populated().await, Filter::default);

    assert_eq!(
        listed(&runtime, all().limit(2)).await,
        "idle:idle moved:idle"
    );
    assert_eq!(
        listed(&runtime, all().after("moved")).await,
        "running:running waiting:waiting"
    );
    assert_eq!(
        listed(&runtime, all().user("u")).await,
        "idle:idle waiting:waiting"
    );
    assert_eq!(listed(&runtime, all().owner("b")).await, "moved:idle");
    runtime.shutdown().await;
    assert_eq!(
        listed(&runtime, all().status(ThreadStatus::Interrupted)).await,
        "running:interrupted"
    );
}

#[tokio::test(start_paused = true)]
async fn a_transfer_takes_effect_in_an_awake_thread_and_bad_ones_say_why() {
    let runtime = populated().await;
    let threads = runtime.threads();

    threads.transfer("idle", "b").await.unwrap();

    assert_eq!(
        listed(&runtime, Filter::default().owner("b")).await,
        "idle:idle moved:idle"
    );
    assert_eq!(runtime.thread("idle").ask("hi").await.unwrap().agent, "b");
    assert!(matches!(
        threads.transfer("running", "b").await,
        Err(Error::Busy { .. })
    ));
    assert_has(
        threads.transfer("waiting", "b").await.unwrap_err(),
        "has an open run",
    );
    assert_has(
        threads.transfer("idle", "bb").await.unwrap_err(),
        "the nearest valid name is `b`",
    );
    assert_has(
        threads.transfer("none", "b").await.unwrap_err(),
        "there is no thread `none`",
    );
}

#[tokio::test(start_paused = true)]
async fn deleting_forgets_an_awake_thread_and_pruning_spares_open_work() {
    let runtime = populated().await;
    let threads = runtime.threads();

    threads.delete("moved").await.unwrap();
    assert!(matches!(
        threads.delete("running").await,
        Err(Error::Busy { .. })
    ));
    assert_has(
        threads.delete("moved").await.unwrap_err(),
        "there is no thread `moved`",
    );
    runtime.thread("moved").ask("again").await.unwrap_err();
    assert_eq!(
        (
            threads.read("moved").await.unwrap().owner,
            threads.read("moved").await.unwrap().messages.len()
        ),
        ("a".into(), 1)
    );

    assert_eq!(threads.prune(Duration::from_secs(3600)).await, Ok(0));
    assert_eq!(threads.prune(Duration::ZERO).await, Ok(2));
    assert_eq!(
        listed(&runtime, Filter::default()).await,
        "running:running waiting:waiting"
    );
}

/// A run with a handoff, a workflow with a child, a tool and a background task. Gives the tool's
/// idempotency keys.
async fn eventful() -> (Runtime, Vec<Event>, Arc<Mutex<Vec<String>>>) {
    let keys = Arc::new(Mutex::new(Vec::new()));
    let seen = keys.clone();
    let note = Tool::new("note", "", move |cx: Context| {
        seen.lock().unwrap().push(cx.idempotency_key().to_owned());
        std::future::ready(cx.set("noted", true).map_err(ToolError::from))
    });
    let b = Step::with(|request| match results(request).len() {
        1 => asks(&["flow"])
            .and_call("note", json!({}))
            .and_call("start_leaf", json!({"question": "q"})),
        _ => Reply::text("done"),
    });
    let model = Scripted::new()
        .always("a", calls(&["transfer_to_b"]))
        .always("b", b)
        .always("leaf", after(1, "leaf"));
    let flow = Agent::workflow("flow", async |flow: Flow| Ok(flow.ask("leaf", "x").await?))
        .subagent(Agent::new("leaf"));
    let b = Agent::new("b")
        .subagent(flow)
        .tool(note.idempotent())
        .background(Agent::new("leaf"));
    let runtime = start(&model, [Agent::new("a").handoff("b"), b]).await;
    let events = events(&mut runtime.thread("t").until_idle().ask("go").stream()).await;
    (runtime, events, keys)
}

#[tokio::test(start_paused = true)]
async fn the_journal_gives_the_events_of_the_live_run_again() {
    let (runtime, live, _) = eventful().await;
    let stored = runtime.threads().events("t", 0).await.unwrap();

    let lines = |events: &[Event]| {
        let lasting = events
            .iter()
            .filter(|event| event.source.is_some() && event.kind != EventKind::AgentStarted);
        let mut lines: Vec<_> = lasting
            .map(|event| format!("{:?} {:?} {}", event.kind, event.source, event.run))
            .collect();
        lines.sort();
        lines
    };
    assert_eq!(lines(&stored), lines(&live));
    let middle = stored[10].position.unwrap();
    let rest = runtime.threads().events("t", middle).await.unwrap();
    assert!(
        rest.iter().eq(stored
            .iter()
            .filter(|event| event.position.unwrap() > middle))
    );
    let export = runtime.threads().export("t").await.unwrap();
    assert_eq!(
        (&export["owner"], &export["state"], &export["events"]),
        (&json!("b"), &json!({"noted": true}), &json!(stored))
    );
}

#[tokio::test(start_paused = true)]
async fn a_fork_at_any_step_can_be_resumed_or_asked_and_leaves_the_original_alone() {
    let (runtime, _, keys) = eventful().await;
    let (threads, original) = (
        runtime.threads(),
        runtime.threads().export("t").await.unwrap(),
    );
    let last = threads
        .events("t", 0)
        .await
        .unwrap()
        .pop()
        .unwrap()
        .position
        .unwrap();

    for step in 1..=last {
        let [resumed, asked] =
            ["resumed", "asked"].map(|kind| runtime.thread(format!("{kind} {step}")).until_idle());
        threads.fork("t", resumed.id(), Some(step)).await.unwrap();
        threads.fork("t", asked.id(), Some(step)).await.unwrap();
        assert!(
            runtime.resume_interrupted().await.unwrap().is_empty(),
            "a fork does not start by itself"
        );

        assert_eq!(resumed.resume().await.unwrap().text, "done", "step {step}");
        assert_eq!(
            asked.ask("something else").await.unwrap().text,
            "done",
            "step {step}"
        );
    }

    assert_eq!(threads.export("t").await.unwrap(), original);
    let keys = keys.lock().unwrap().clone();
    assert_eq!(
        keys.iter().collect::<std::collections::HashSet<_>>().len(),
        keys.len(),
        "no two branches share a key"
    );
    assert_has(
        threads.fork("t", "asked 1", None).await.unwrap_err(),
        "there is a thread `asked 1` already",
    );
    assert_has(
        threads.fork("t", "new", Some(999)).await.unwrap_err(),
        "has no step 999",
    );
}

#[tokio::test]
async fn a_fork_at_an_answer_is_idle_and_has_the_conversation_up_to_there() {
    let runtime = start(&Scripted::new().always("a", "ok"), [Agent::new("a")]).await;
    for prompt in ["1", "2"] {
        runtime.thread("t").ask(prompt).user("u").await.unwrap();
    }
    let whole = runtime.threads().read("t").await.unwrap();

    runtime
        .threads()
        .fork("t", "copy", Some(whole.positions[1]))
        .await
        .unwrap();

    assert_eq!(
        runtime.threads().read("copy").await.unwrap().messages,
        whole.messages[..2]
    );
    assert_eq!(
        listed(&runtime, Filter::default().user("u").owner("a")).await,
        "copy:idle t:idle"
    );
}

#[tokio::test]
async fn a_fork_leaves_the_runs_id_alone_where_it_is_content() {
    let model = Scripted::new()
        .on("a", calls(&["identify"]))
        .on("a", calls(&["gated"]));
    let identify = Tool::new("identify", "", async |cx: Context| {
        cx.set("run", cx.run())?;
        Ok::<_, ToolError>(cx.run().to_owned())
    });
    let gated = Counter::default().tool("gated").needs_approval();
    let runtime = start(&model, [Agent::new("a").tools([identify, gated])]).await;
    let original = runtime.thread("t").ask("go").await.unwrap();

    runtime.threads().fork("t", "copy", None).await.unwrap();

    let copy = runtime.threads().read("copy").await.unwrap();
    let result = copy.messages[2].results().next().unwrap();
    assert_eq!(result.text, original.run);
    assert_eq!(copy.state.get("run").unwrap(), Some(original.run.clone()));
    assert!(
        !result.call.contains(&original.run),
        "the copy's calls have ids of their own"
    );
}

#[tokio::test(start_paused = true)]
async fn a_fork_keeps_the_winner_of_a_race() {
    let model = Scripted::new()
        .always("slow", after(5, "slow"))
        .always("quick", after(1, "quick"))
        .on("last", hangs())
        .on("last", "done");
    let workflow = Agent::workflow("flow", async |flow: Flow| {
        let race = flow.first(["slow", "quick"].map(|agent| flow.ask(agent, "race")));
        let mut race = std::pin::pin!(race);
        // Both asks finish while the race is not polled, so that the records of both could win.
        let winner = match tokio::time::timeout(Duration::from_millis(1), &mut race).await {
            Ok(recorded) => recorded?,
            Err(_) => {
                tokio::time::sleep(Duration::from_secs(6)).await;
                race.await?
            }
        };
        Ok(format!("{winner} {}", flow.ask("last", "go").await?))
    });
    let subagents = ["slow", "quick", "last"].map(Agent::new);
    let runtime = start(&model, [workflow.subagents(subagents)]).await;
    let _original = runtime.thread("t").ask("go").stream();
    tokio::time::sleep(Duration::from_secs(7)).await;

    runtime.threads().fork("t", "copy", None).await.unwrap();
    let outcome = runtime.thread("copy").resume().await.unwrap();

    assert_eq!(outcome.text, "quick done");
    assert_eq!(model.requests_of("slow").len(), 1);
}
