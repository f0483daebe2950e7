use std::time::Duration;

use greenroom::model::Reply;
use greenroom::store::{Filter, Memory, ThreadStatus};
use greenroom::testing::Scripted;
use greenroom::{Agent, EventKind, Limits, Runtime, Status};
use serde_json::json;

use crate::support::*;

fn starts() -> Reply {
    Reply::call("start_worker", json!({"question": "work"}))
}

fn about(tool: &str, task: &str) -> Reply {
    Reply::call(tool, json!({"task": task, "message": "more"}))
}

fn lead_of(worker: Agent) -> Agent {
    Agent::new("lead").background(worker)
}

fn mail(model: &Scripted, agent: &str) -> Vec<String> {
    said(&model.requests_of(agent).pop().unwrap())
        .into_iter()
        .filter(|text| text.starts_with("[task"))
        .collect()
}

async fn status(runtime: &Runtime) -> ThreadStatus {
    runtime.threads().list(&Filter::default()).await.unwrap()[0].status
}

#[tokio::test(start_paused = true)]
async fn a_result_reaches_whoever_owns_the_thread_once_whoever_is_killed() {
    for victim in [Some("worker"), None] {
        let model = Scripted::new()
            .on("lead", starts().and_call("transfer_to_next", json!({})))
            .always("worker", after(5, "result"))
            .always("next", "ok");
        let runtime = start(
            &model,
            [
                lead_of(Agent::new("worker")).handoff("next"),
                Agent::new("next"),
            ],
        )
        .await;
        runtime.thread("t").ask("go").await.unwrap();

        quiesce().await;
        kill(&runtime, victim);
        tokio::time::sleep(Duration::from_secs(10)).await;
        assert_eq!(status(&runtime).await, ThreadStatus::Idle);
        runtime.thread("t").ask("news?").await.unwrap();
        runtime.thread("t").ask("more?").await.unwrap();

        let told = said(&model.requests().pop().unwrap()).join(" | ");
        assert_eq!(
            told,
            "go | ok | [task-1 (start_worker) has finished]\nresult | news? | ok | more?"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_task_charges_the_run_that_began_it_and_a_caller_can_wait_for_it() {
    let model = Scripted::new()
        .on("lead", starts())
        .on("lead", "started")
        .always("worker", after(1, calls(&["none"]).tokens(5, 0)));
    let limits = Limits::default().model_calls(5);
    let runtime = builder(&model, [lead_of(Agent::new("worker"))])
        .limits(limits)
        .start()
        .await
        .unwrap();

    let mut run = runtime.thread("t").until_idle().ask("go").stream();
    let events = events(&mut run).await;

    let source = events
        .iter()
        .filter_map(|event| event.source.clone())
        .next_back()
        .unwrap();
    assert_eq!(
        (source.path.join("/"), source.background),
        ("lead/worker".into(), true)
    );
    let outcome = run.await.unwrap();
    assert_eq!(
        (
            &*outcome.text,
            outcome.usage.model_calls,
            outcome.usage_by_agent["worker"].tokens()
        ),
        ("started", 5, 15)
    );
}

#[tokio::test(start_paused = true)]
async fn a_tasks_approval_reaches_the_caller_holds_no_actor_and_outlasts_messages_and_restarts() {
    let (sent, store) = (Counter::default(), Memory::new());
    let model = Scripted::new()
        .on("lead", starts())
        .on("lead", "started")
        .on("worker", after(1, calls(&["send"])))
        .on("lead", about("wait_for_task", "task-1"))
        .on("lead", "it waits")
        .on("worker", "sent")
        .on("lead", "thanks");
    let lead = lead_of(Agent::new("worker").tool(sent.tool("send").needs_approval()));
    let open = async || {
        builder(&model, [lead.clone()])
            .store(store.clone())
            .start()
            .await
            .unwrap()
    };
    let first = open().await;

    let waiting = first.thread("t").until_idle().ask("go").await.unwrap();
    quiesce().await;
    assert_eq!(
        (&waiting.status, first.actors().len(), status(&first).await),
        (&Status::Waiting, 0, ThreadStatus::Waiting)
    );

    let second = open().await;
    let talked = second.thread("t").ask("well?").await.unwrap();
    assert_eq!(
        (talked.status, &talked.approvals),
        (Status::Answered, &waiting.approvals)
    );
    assert_eq!(
        last_results(&model, "lead")[1],
        "task-1 waits for a person's approval."
    );
    assert_eq!(
        second.threads().approvals().await.unwrap()[0].approval,
        waiting.approvals[0]
    );

    let decided = second
        .thread("t")
        .approve(&waiting.approvals[0].id)
        .await
        .unwrap();
    assert_eq!(
        (
            decided.status,
            decided.run,
            decided.usage.model_calls,
            sent.count()
        ),
        (Status::Answered, waiting.run, 4, 1)
    );
    second.thread("t").ask("and?").await.unwrap();
    assert_eq!(
        mail(&model, "lead"),
        ["[task-1 (start_worker) has finished]\nsent"]
    );
    model.assert_done();
}

#[tokio::test(start_paused = true)]
async fn a_task_that_a_stopped_runtime_left_is_found_and_resumed() {
    let (model, store) = (
        Scripted::new()
            .on("lead", starts())
            .on("lead", "started")
            .on("worker", hangs())
            .on("worker", "late"),
        Memory::new(),
    );
    let open = async || {
        builder(&model, [lead_of(Agent::new("worker"))])
            .store(store.clone())
            .start()
            .await
            .unwrap()
    };
    let first = open().await;
    first.thread("t").ask("go").await.unwrap();
    quiesce().await;
    first.shutdown().await;

    let second = open().await;
    assert_eq!(second.resume_interrupted().await.unwrap().len(), 1);
    quiesce().await;

    assert_eq!(status(&second).await, ThreadStatus::Idle);
    model.assert_done();
}

#[tokio::test(start_paused = true)]
async fn a_cancel_takes_the_runs_own_tasks_along_and_leaves_older_ones() {
    let model = Scripted::new()
        .on("lead", starts())
        .on("lead", "started")
        .on("lead", starts())
        .on("lead", hangs())
        .always("worker", hangs());
    let runtime = start(&model, [lead_of(Agent::new("worker"))]).await;
    let first = runtime.thread("t").ask("one").await.unwrap();
    let run = runtime.thread("t").ask("two").stream();
    quiesce().await;

    run.cancel();
    run.await.unwrap();

    let alive: Vec<_> = runtime
        .actors()
        .iter()
        .filter_map(|actor| Some(actor.source()?.invocation.clone()))
        .collect();
    assert_eq!(alive, [format!("{}-t1", first.run)]);
    runtime.thread("t").cancel().await.unwrap();
    assert_eq!(
        (runtime.actors().len(), status(&runtime).await),
        (1, ThreadStatus::Idle)
    );
}

#[tokio::test(start_paused = true)]
async fn tasks_are_bounded_in_number_and_time_and_a_wrong_name_lists_the_right_ones() {
    let model = Scripted::new()
        .on(
            "lead",
            starts()
                .and_call("start_worker", json!({"question": "more"}))
                .and_call("check_task", json!({"task": "7"})),
        )
        .on("worker", hangs())
        .on("lead", about("wait_for_task", "task-1"))
        .on("lead", about("message_task", "task-1"))
        .on("lead", "ok");
    let lead = lead_of(Agent::new("worker").timeout(Duration::from_secs(5)));
    let runtime = builder(&model, [lead])
        .limits(Limits::default().tasks(1))
        .start()
        .await
        .unwrap();

    let read = events(&mut runtime.ask("go").stream())
        .await
        .into_iter()
        .filter(|event| matches!(event.kind, EventKind::MessageRead { .. }));

    let expected = [
        "Started task-1. Its result will come as a message.",
        "!Not run: a thread may have at most 1 tasks at once.",
        "!There is no task `7`. Open tasks: task-1.",
        "task-1 has ended, and its result follows as a message.",
        "!task-1 has ended, and its result was delivered.",
    ];
    assert_eq!(
        (last_results(&model, "lead"), read.count()),
        (expected.map(String::from).into(), 1)
    );
    assert_eq!(
        mail(&model, "lead"),
        ["[task-1 (start_worker) ended without a result]\nit timed out after 5s"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_caller_who_waits_for_tasks_gets_the_runs_latest_outcome_also_when_cancelling_the_wait() {
    for cancels in [false, true] {
        let model = Scripted::new()
            .on("lead", starts().and_call("gated", json!({})))
            .on("lead", "answer")
            .on("worker", after(9, "done"));
        let lead =
            lead_of(Agent::new("worker")).tool(Counter::default().tool("gated").needs_approval());
        let thread = start(&model, [lead]).await.thread("t");
        let run = thread.clone().until_idle().ask("go").stream();
        quiesce().await;

        thread
            .approve(&thread.approvals().await.unwrap()[0].id)
            .await
            .unwrap();
        if cancels {
            run.cancel();
        }

        let outcome = run.await.unwrap();
        let expected = if cancels {
            (Status::Cancelled, 2)
        } else {
            (Status::Answered, 3)
        };
        assert_eq!(
            ((outcome.status, outcome.usage.model_calls), &*outcome.text),
            (expected, "answer")
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_fork_revives_no_task_that_has_ended_and_a_message_stops_those_that_are_parked() {
    let model = Scripted::new()
        .on("lead", starts())
        .always("lead", "ok")
        .always("worker", hangs());
    let runtime = start(&model, [lead_of(Agent::new("worker"))]).await;
    runtime.thread("t").ask("go").await.unwrap();
    quiesce().await;
    runtime.threads().fork("t", "parked", None).await.unwrap();
    runtime.thread("t").cancel().await.unwrap();
    runtime.threads().fork("t", "ended", None).await.unwrap();
    assert_eq!(status(&runtime).await, ThreadStatus::Idle);

    for fork in ["parked", "ended"] {
        runtime
            .thread(fork)
            .until_idle()
            .ask("and now?")
            .await
            .unwrap();
        assert_eq!(
            mail(&model, "lead"),
            [
                "[task-1 (start_worker) ended without a result]\nit was cancelled before it \
                 finished"
            ]
        );
    }
    assert_eq!(model.requests_of("worker").len(), 1);
}
