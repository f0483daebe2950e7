use std::time::Duration;

use greenroom::model::Reply;
use greenroom::store::Memory;
use greenroom::testing::{Scripted, Step};
use greenroom::{Agent, Error, Flow, Limits, Outcome, Status, StopReason, ToolError};

use crate::support::*;

fn reason(outcome: Outcome) -> StopReason {
    match outcome.status {
        Status::Stopped { reason } => reason,
        other => panic!("not stopped: {other:?}"),
    }
}

#[tokio::test]
async fn a_child_has_no_hidden_limit_of_its_own() {
    let thirty_steps = Step::with(|request| {
        if results(request).len() < 30 {
            calls_anew("none")
        } else {
            Reply::text("done")
        }
    });
    let model = Scripted::new()
        .on("lead", asks(&["a"]))
        .always("a", thirty_steps)
        .on("lead", "ok");
    let runtime = builder(&model, [lead(&["a"])])
        .limits(Limits::default().model_calls(100))
        .start()
        .await
        .unwrap();

    assert_eq!(runtime.ask("go").await.unwrap().usage.model_calls, 33);
    assert_eq!(last_results(&model, "lead"), ["done"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn parallel_children_cannot_race_past_the_budget() {
    let model = Scripted::new()
        .on("lead", asks(&["a"; 50]))
        .always("a", calls(&["none"]));
    let runtime = builder(&model, [lead(&["a"])])
        .limits(Limits::default().model_calls(20))
        .start()
        .await
        .unwrap();

    assert_eq!(
        reason(runtime.ask("go").await.unwrap()),
        StopReason::ModelCalls {
            agent: "lead".into(),
            limit: 20
        }
    );
    assert_eq!(model.requests().len(), 20);
}

#[tokio::test]
async fn a_childs_own_limit_reaches_its_parent_by_name() {
    let model = Scripted::new()
        .on("lead", asks(&["a"]))
        .always("a", calls(&["none"]))
        .on("lead", "ok");
    start(
        &model,
        [Agent::new("lead").subagent(Agent::new("a").max_model_calls(3))],
    )
    .await
    .ask("go")
    .await
    .unwrap();
    assert_eq!(
        last_results(&model, "lead"),
        ["!`a` reached its limit of 3 model calls in one turn"]
    );
}

#[tokio::test]
async fn tokens_stop_the_run_with_what_was_said() {
    let model = Scripted::new().always(
        "a",
        Reply::text("so far")
            .and_call("none", serde_json::json!({}))
            .tokens(40, 20),
    );
    let runtime = builder(&model, [Agent::new("a")])
        .limits(Limits::default().tokens(100))
        .start()
        .await
        .unwrap();

    let outcome = runtime.ask("go").await.unwrap();

    assert_eq!((&*outcome.text, outcome.usage.tokens()), ("so far", 120));
    assert_eq!(
        reason(outcome),
        StopReason::Tokens {
            agent: "a".into(),
            limit: 100
        }
    );
}

#[tokio::test(start_paused = true)]
async fn the_deadline_stops_the_subtree() {
    let model = Scripted::new().on("lead", asks(&["a"])).on("a", hangs());
    let runtime = builder(&model, [lead(&["a"])])
        .limits(Limits::default().time(Duration::from_secs(2)))
        .start()
        .await
        .unwrap();

    assert_eq!(
        reason(runtime.thread("t").ask("go").await.unwrap()),
        StopReason::Time { milliseconds: 2000 }
    );
    assert_eq!(runtime.actors().len(), 1);
}

#[tokio::test]
async fn a_workflow_that_ignores_errors_still_stops_at_the_budget() {
    let workflow = Agent::workflow("flow", async |flow: Flow| -> Result<(), ToolError> {
        loop {
            flow.ask("a", "again").await.ok();
        }
    });
    let model = Scripted::new().always("a", "ok");
    let runtime = builder(&model, [workflow.subagent(Agent::new("a"))])
        .limits(Limits::default().model_calls(3))
        .start()
        .await
        .unwrap();

    assert_eq!(
        reason(runtime.ask("go").await.unwrap()),
        StopReason::ModelCalls {
            agent: "a".into(),
            limit: 3
        }
    );
}

#[tokio::test]
async fn an_answer_that_was_cut_off_says_so() {
    let mut cut = Reply::text("It beg");
    cut.truncated = true;
    let model = Scripted::new()
        .on("lead", asks(&["a"]))
        .on("a", cut.clone())
        .on("lead", cut);

    let outcome = start(&model, [lead(&["a"])]).await.ask("go").await.unwrap();

    assert_eq!(
        last_results(&model, "lead"),
        ["It beg\n[Cut off at the limit on output tokens.]"]
    );
    assert_eq!(
        (outcome.text.clone(), reason(outcome)),
        (
            "It beg".into(),
            StopReason::OutputTokens {
                agent: "lead".into()
            }
        )
    );
}

#[tokio::test(start_paused = true)]
async fn a_full_runtime_refuses_at_once_and_can_still_cancel() {
    let model = Scripted::new().on("a", hangs()).on("a", "room again");
    let runtime = builder(&model, [Agent::new("a")])
        .limits(Limits::default().runs(1))
        .start()
        .await
        .unwrap();
    let run = runtime.ask("1").stream();
    quiesce().await;

    assert!(matches!(
        runtime.ask("2").await,
        Err(Error::Overloaded { limit: 1, .. })
    ));
    run.cancel();
    run.await.unwrap();

    assert_eq!(runtime.ask("3").await.unwrap().text, "room again");
}

#[tokio::test(start_paused = true)]
async fn a_restart_resets_no_budget() {
    let model = Scripted::new()
        .on("a", calls_anew("none"))
        .on("a", calls_anew("none"))
        .on("a", hangs())
        .always("a", Step::with(|_| calls_anew("none")));
    let store = Memory::new();
    let open = async || {
        builder(&model, [Agent::new("a")])
            .store(store.clone())
            .limits(Limits::default().model_calls(4))
            .start()
            .await
            .unwrap()
    };
    let first = open().await;
    drop(first.thread("t").ask("go").stream());
    quiesce().await;
    first.shutdown().await;

    let outcome = open().await.thread("t").resume().await.unwrap();

    assert_eq!(
        (outcome.usage.model_calls, reason(outcome)),
        (
            4,
            StopReason::ModelCalls {
                agent: "a".into(),
                limit: 4
            }
        )
    );
}

#[tokio::test(start_paused = true)]
async fn time_counts_work_and_neither_approval_nor_downtime() {
    let model = Scripted::new()
        .on("a", after(6, calls(&["gated"])))
        .on("a", hangs())
        .on("a", hangs());
    let (agent, store) = (
        Agent::new("a").tool(Counter::default().tool("gated").needs_approval()),
        Memory::new(),
    );
    let limits = Limits::default().time(Duration::from_secs(10));
    let open = async || {
        builder(&model, [agent.clone()])
            .store(store.clone())
            .limits(limits.clone())
            .start()
            .await
            .unwrap()
    };
    let first = open().await;
    let id = first
        .thread("t")
        .ask("go")
        .await
        .unwrap()
        .approvals
        .remove(0)
        .id;
    tokio::time::sleep(Duration::from_secs(3600)).await;
    drop(first.thread("t").approve(&id).stream());
    quiesce().await;
    first.shutdown().await;
    tokio::time::sleep(Duration::from_secs(3600)).await;

    let resumed = tokio::time::Instant::now();
    let outcome = open().await.thread("t").resume().await.unwrap();

    assert_eq!(
        (reason(outcome), resumed.elapsed()),
        (
            StopReason::Time {
                milliseconds: 10_000
            },
            Duration::from_secs(4)
        )
    );
}

/// Calls a tool for as long as it is offered one.
fn tireless() -> Step {
    let reply = |request: &greenroom::model::Request| match request.tools.first() {
        Some(tool) => {
            Reply::call(&tool.name, serde_json::json!({"question": "more"})).tokens(10, 0)
        }
        None => Reply::text("my best").and_call("ignored", serde_json::json!({})),
    };
    after(1, Step::with(reply))
}

#[tokio::test(start_paused = true)]
async fn by_choice_every_limit_ends_in_a_last_answer_without_tools() {
    let limits = || Limits::default().last_answer(true);
    for (limits, expected, calls) in [
        (
            limits().model_calls(3),
            StopReason::ModelCalls {
                agent: "a".into(),
                limit: 3,
            },
            3,
        ),
        (
            limits().agent_model_calls(3),
            StopReason::AgentModelCalls {
                agent: "a".into(),
                limit: 3,
            },
            3,
        ),
        (
            limits().tokens(15),
            StopReason::Tokens {
                agent: "a".into(),
                limit: 15,
            },
            3,
        ),
        (
            limits().time(Duration::from_millis(2500)),
            StopReason::Time { milliseconds: 2500 },
            4,
        ),
    ] {
        let (model, work) = (Scripted::new().always("a", tireless()), Counter::default());
        let runtime = builder(&model, [Agent::new("a").tool(work.tool("work"))])
            .limits(limits)
            .start()
            .await
            .unwrap();

        let outcome = runtime.ask("go").await.unwrap();

        assert_has(
            said(&model.requests().pop().unwrap()).pop().unwrap(),
            &expected.to_string(),
        );
        assert_eq!(
            (
                outcome.text.clone(),
                reason(outcome),
                model.requests().len(),
                work.count()
            ),
            ("my best".into(), expected, calls, 2)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_last_answer_that_never_comes_is_not_waited_for_for_ever() {
    let limits = Limits::default()
        .last_answer(true)
        .time(Duration::from_secs(1));
    let runtime = builder(&Scripted::new().always("a", hangs()), [Agent::new("a")])
        .limits(limits)
        .start()
        .await
        .unwrap();
    assert_eq!(
        reason(runtime.ask("go").await.unwrap()),
        StopReason::Time { milliseconds: 1000 }
    );
}

#[tokio::test(start_paused = true)]
async fn a_childs_last_answer_reaches_its_parent_marked_as_unfinished() {
    let model = Scripted::new()
        .on("lead", asks(&["a"]))
        .always("a", tireless())
        .on("lead", "ok");
    let child = Agent::new("a")
        .max_model_calls(2)
        .tool(Counter::default().tool("work"));
    let runtime = builder(&model, [Agent::new("lead").subagent(child)])
        .limits(Limits::default().last_answer(true))
        .start()
        .await
        .unwrap();

    runtime.ask("go").await.unwrap();

    assert_eq!(
        last_results(&model, "lead"),
        ["my best\n[Unfinished: `a` reached its limit of 2 model calls in one turn.]"]
    );
}

#[tokio::test(start_paused = true)]
async fn tools_and_subagents_without_a_timeout_of_their_own_have_the_runtimes() {
    let seconds = std::time::Duration::from_secs;
    let model = Scripted::new()
        .on("lead", calls(&["t"]))
        .on("lead", asks(&["x"]))
        .on("x", hangs())
        .on("lead", "ok");
    let agent =
        lead(&["x"]).tool(Counter::default().tool_behind("t", &greenroom::testing::Gate::new()));
    let limits = Limits::default()
        .tool_timeout(seconds(3))
        .subagent_timeout(seconds(7));

    builder(&model, [agent])
        .limits(limits)
        .start()
        .await
        .unwrap()
        .ask("go")
        .await
        .unwrap();

    let results = last_results(&model, "lead");
    assert_has(&results[0], "timed out after 3s");
    assert_has(&results[1], "timed out after 7s");
}
