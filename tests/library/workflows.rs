use std::time::Duration;

use greenroom::model::Reply;
use greenroom::testing::{Gate, Scripted, Step};
use greenroom::{Agent, Error, Flow, ModelError, ModelErrorKind, Output, ToolError, Transfer};
use serde_json::json;
use tokio::time::Instant;

use crate::support::*;

fn shout() -> Step {
    Step::with(|request| Reply::text(request.messages[0].text() + "!"))
}

fn agents<const N: usize>(names: [&str; N]) -> [Agent; N] {
    names.map(Agent::new)
}

#[tokio::test(start_paused = true)]
async fn code_asks_in_sequence_in_parallel_and_in_loops_as_one_run() {
    let model = Scripted::new()
        .always("a", after(1, shout()))
        .always("b", after(1, shout()));
    let workflow = Agent::workflow("flow", |flow: Flow| async move {
        let mut text = flow.input().to_owned();
        while !text.ends_with("!!") {
            text = flow.ask("a", text).await?;
        }
        let both = flow
            .all([flow.ask("a", "x"), flow.ask("b", text), flow.ask("a", "x")])
            .await;
        Ok(both.into_iter().collect::<Result<Vec<_>, _>>()?.join(" "))
    });
    let (runtime, started) = (
        start(&model, [workflow.subagents(agents(["a", "b"]))]).await,
        Instant::now(),
    );

    let outcome = runtime.ask("go").await.unwrap();

    assert_eq!(
        (&*outcome.text, outcome.usage.model_calls, started.elapsed()),
        ("x! go!!! x!", 5, Duration::from_secs(3))
    );
}

#[tokio::test(start_paused = true)]
async fn a_killed_workflow_repeats_no_finished_ask_step_or_race() {
    let model = Scripted::new()
        .on("failing", ModelError::new(ModelErrorKind::Rejected, "no"))
        .on("quick", after(1, "quick"))
        .on("slow", after(5, "slow"))
        .on("last", hangs())
        .on("last", shout());
    let steps = Counter::default();
    let counter = steps.clone();
    let workflow = Agent::workflow("flow", move |flow: Flow| {
        let counter = counter.clone();
        async move {
            let number = flow.step("count", async { Ok(counter.add()) }).await?;
            let winner = flow
                .first(["slow", "failing", "quick"].map(|agent| flow.ask(agent, "race")))
                .await?;
            Ok(flow.ask("last", format!("{number} {winner}")).await?)
        }
    });
    let runtime = start(
        &model,
        [workflow.subagents(agents(["failing", "quick", "slow", "last"]))],
    )
    .await;
    let run = runtime.ask("go").stream();

    tokio::time::sleep(Duration::from_secs(2)).await;
    assert_eq!(
        runtime
            .actors()
            .iter()
            .filter_map(|actor| actor.agent())
            .collect::<Vec<_>>(),
        ["flow", "last"]
    );
    kill(&runtime, Some("flow"));

    assert_eq!(
        (run.await.unwrap().text, steps.count()),
        ("0 quick!".into(), 1)
    );
    model.assert_done();
}

#[tokio::test]
async fn a_workflow_that_panics_once_is_restarted() {
    let (model, tries) = (Scripted::new().on("a", "paid for"), Counter::default());
    let workflow = Agent::workflow("flow", move |flow: Flow| {
        let is_first = tries.add() == 0;
        async move {
            let answer = flow.ask("a", "x").await?;
            assert!(!is_first, "a bug");
            Ok(answer)
        }
    });

    assert_eq!(
        start(&model, [workflow.subagent(Agent::new("a"))])
            .await
            .ask("go")
            .await
            .unwrap()
            .text,
        "paid for"
    );
    model.assert_done();
}

#[tokio::test]
async fn a_workflow_stands_as_a_subagent_and_as_a_tool_and_only_the_tool_hands_off() {
    #[derive(serde::Deserialize, schemars::JsonSchema)]
    struct Route {
        to: String,
    }
    let router = Agent::workflow("router", |flow: Flow| async move {
        let note = flow.ask("a", "routed").await?;
        Ok(match flow.input_as::<Route>() {
            Ok(Route { to }) => Transfer::to(to).text(note).set("via", "router").into(),
            Err(_) => Output::text(note),
        })
    });
    let router = router.subagent(Agent::new("a"));
    let model = Scripted::new()
        .always("a", shout())
        .on(
            "lead",
            asks(&["router"]).and_call("ask_router", json!({"question": r#"{"to":"b"}"#})),
        )
        .on("lead", Reply::call("route", json!({"to": "b"})))
        .on("b", "mine");
    let lead = Agent::new("lead")
        .subagent(router.clone())
        .tool(router.into_tool::<Route>("route", ""));

    start(
        &model,
        [lead, Agent::new("b").instructions("{{state.via}}")],
    )
    .await
    .ask("go")
    .await
    .unwrap();

    let expected = [
        "routed!",
        "!a subagent cannot hand the conversation off",
        "routed!\nTransferred from lead to b, who carries on from here.",
    ];
    assert_eq!(last_results(&model, "b"), expected);
    assert_eq!(&*model.requests_of("b")[0].instructions, "router");
}

#[tokio::test]
async fn a_workflows_error_fails_the_run_and_names_the_cause() {
    let lost = Agent::workflow("flow", async |flow: Flow| {
        Ok(flow.ask("nobody", "x").await?)
    })
    .subagent(Agent::new("a"));
    let no_race = Agent::workflow("flow", async |flow: Flow| Ok(flow.first([]).await?));
    let astray = Agent::workflow("flow", async |_| Ok::<_, ToolError>(Transfer::to("nobody")));
    for (workflow, cause) in [
        (lost, "has no subagent of that name; it has: a"),
        (no_race, "no task gave an answer"),
        (astray, "there is no agent `nobody`"),
    ] {
        let Err(Error::Agent { agent, message, .. }) =
            start(&Scripted::new(), [workflow]).await.ask("go").await
        else {
            panic!()
        };
        assert_eq!(agent, "flow");
        assert_has(message, cause);
    }
}

#[tokio::test(start_paused = true)]
async fn an_ask_that_code_stops_waiting_for_is_cancelled() {
    let model = Scripted::new()
        .on("slow", hangs())
        .on("next", after(5, "done"));
    let workflow = Agent::workflow("flow", |flow: Flow| async move {
        assert!(
            tokio::time::timeout(Duration::from_secs(1), flow.ask("slow", "x"))
                .await
                .is_err()
        );
        Ok(flow.ask("next", "x").await?)
    });
    let runtime = start(&model, [workflow.subagents(agents(["slow", "next"]))]).await;
    let run = runtime.ask("go").stream();

    tokio::time::sleep(Duration::from_secs(2)).await;

    assert_eq!(
        runtime
            .actors()
            .iter()
            .filter_map(|actor| actor.agent())
            .collect::<Vec<_>>(),
        ["flow", "next"]
    );
    assert_eq!(run.await.unwrap().text, "done");
}

#[tokio::test(start_paused = true)]
async fn resuming_after_an_outage_of_the_judge_repeats_no_step_and_no_ask() {
    use greenroom::policy::{Guardrail, Stage};
    use greenroom::{ModelError, ModelErrorKind};

    for restarts in [false, true] {
        let charges = Counter::default();
        let till = Agent::workflow("till", {
            let charges = charges.clone();
            move |flow: Flow| {
                let charges = charges.clone();
                async move {
                    let receipt = flow.step("charge", async { Ok(charges.add()) }).await?;
                    Ok(flow.ask("writer", format!("Receipt {receipt}")).await?)
                }
            }
        });
        let till = till
            .subagent(Agent::new("writer"))
            .middleware(Guardrail::judge("tone", "Be kind.").on([Stage::Output]));
        let outage = ModelError::new(ModelErrorKind::Unavailable, "down");
        let model = Scripted::new()
            .on("writer", "Thank you.")
            .on("tone", outage)
            .on("tone", "pass");
        let store = greenroom::store::Memory::new();
        let start = || builder(&model, [till.clone()]).store(store.clone()).start();
        let mut runtime = start().await.unwrap();

        assert!(matches!(
            runtime.thread("t").ask("Pay.").await,
            Err(greenroom::Error::Model(_))
        ));
        if restarts {
            runtime.shutdown().await;
            runtime = start().await.unwrap();
        }

        assert_eq!(
            runtime.thread("t").resume().await.unwrap().text,
            "Thank you."
        );
        assert_eq!(charges.count(), 1);
        model.assert_done();
    }
}

#[tokio::test(start_paused = true)]
async fn each_step_has_an_idempotency_key_of_its_own_that_a_restart_keeps() {
    let keys = std::sync::Arc::new(std::sync::Mutex::new(Vec::new()));
    let gate = Gate::new();
    let till = Agent::workflow("till", {
        let keys = keys.clone();
        let gate = gate.clone();
        move |flow: Flow| {
            let keys = keys.clone();
            let gate = gate.clone();
            async move {
                let pay = || async {
                    gate.pass().await;
                    keys.lock().unwrap().push(flow.idempotency_key().to_owned());
                    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
                    Ok(())
                };
                futures::future::try_join_all(
                    ["pay", "pay", "tip"].map(|key| flow.step(key, pay())),
                )
                .await?;
                Ok(flow.idempotency_key().to_owned())
            }
        }
    });
    let runtime = start(&Scripted::new(), [till]).await;

    let run = runtime.ask("go").stream();
    gate.reached(3).await;
    gate.open();
    quiesce().await;
    kill(&runtime, Some("till"));
    let workflows_key = run.await.unwrap().text;

    let keys = keys.lock().unwrap();
    let [before, after] = [&keys[..3], &keys[3..]].map(std::collections::BTreeSet::from_iter);
    assert_eq!(before.len(), 3);
    assert_eq!(before, after);
    assert!(!before.contains(&workflows_key));
}

#[tokio::test(start_paused = true)]
async fn an_approval_that_a_failed_workflow_dropped_is_requested_again_when_it_is_resumed() {
    let sent = Counter::default();
    let till = Agent::workflow("till", |flow: Flow| async move {
        let mail = async { Ok::<_, ToolError>(flow.ask("clerk", "Send the receipt.").await?) };
        let advice = async {
            Ok(flow
                .consult(
                    None,
                    greenroom::model::Request::new("adviser", "", "Any advice?"),
                )
                .await?)
        };
        let report = async { Ok(flow.ask("slow", "Write the report.").await?) };
        Ok(tokio::try_join!(mail, report, advice)?.0)
    });
    let till = till.subagents([
        Agent::new("clerk").tool(sent.tool("send").needs_approval()),
        Agent::new("slow"),
    ]);
    let outage = ModelError::new(ModelErrorKind::Unavailable, "down");
    let model = Scripted::new()
        .on("clerk", calls(&["send"]))
        .on("clerk", "Sent.")
        .always("slow", after(5, "Done."));
    let model = model
        .on("adviser", after(1, outage))
        .always("adviser", "None.");
    let thread = start(&model, [till]).await.new_thread();
    assert!(matches!(thread.ask("Pay.").await, Err(Error::Model(_))));
    assert_eq!(thread.approvals().await.unwrap(), []);

    let waiting = thread.resume().await.unwrap();

    assert_eq!(waiting.approvals.len(), 1, "{waiting:?}");
    assert_eq!(
        thread.approve(&waiting.approvals[0].id).await.unwrap().text,
        "Sent."
    );
    assert_eq!(sent.count(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_step_records_its_own_changes_and_not_those_of_a_step_beside_it() {
    let workflow = Agent::workflow("flow", async |flow: Flow| {
        let quick = flow.step("quick", async {
            tokio::time::sleep(Duration::from_secs(2)).await;
            let spawned = flow.clone();
            tokio::spawn(async move { spawned.set("spawned", true) }).await??;
            flow.step("inner", async { Ok(flow.set("inner", true)?) })
                .await
        });
        let slow = flow.step("slow", async {
            tokio::time::sleep(Duration::from_secs(1)).await;
            flow.set("count", flow.get::<u32>("count")?.unwrap_or(0) + 1)?;
            tokio::time::sleep(Duration::from_secs(5)).await;
            Ok(())
        });
        tokio::try_join!(quick, slow)?;
        Ok(flow.thread_state())
    });
    let runtime = start(&Scripted::new(), [workflow]).await;
    let run = runtime.ask("go").stream();

    tokio::time::sleep(Duration::from_secs(3)).await;
    kill(&runtime, Some("flow"));

    assert_eq!(
        run.await.unwrap().text,
        r#"{"count":1,"inner":true,"spawned":true}"#
    );
}
