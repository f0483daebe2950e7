use std::sync::atomic::AtomicU64;

use greenroom::{Error, EventKind, Flow, IntoOutput, Status, ToolError};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::*;

#[derive(Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
struct Build {
    number: u32,
}

fn flow<F, O>(code: impl Fn(Flow) -> F + Send + Sync + 'static) -> Agent
where
    F: Future<Output = Result<O, ToolError>> + Send + 'static,
    O: IntoOutput,
{
    Agent::workflow("flow", code)
}

#[tokio::test(start_paused = true)]
async fn a_workflow_asks_waits_for_a_signal_and_sleeps_across_restarts() {
    let agent = flow(|flow| async move {
        let region: String = flow.ask_user("Which region?").await?;
        let done = flow.ask("operator", format!("Roll back {region}")).await?;
        let build: Option<Build> = flow.signal("ci").timeout(secs(1800)).await?;
        let late: Option<Build> = flow.signal("ci").timeout(secs(1800)).await?;
        flow.sleep(secs(86_400)).await?;
        Ok(format!("{done} {build:?} {late:?}"))
    });
    let model = Scripted::new().on("operator", "rolled back");
    let world = World::new(&model, agent.subagent(Agent::new("operator")));
    let runtime = world.start().await;
    let thread = runtime.thread("t");

    assert_eq!(kinds(&thread.ask("go").await.unwrap()), ["question"]);
    assert_eq!(kinds(&thread.ask("eu").await.unwrap()), ["signal"]);
    let wrong = thread
        .signal("ci", json!({"number": "x"}))
        .await
        .unwrap_err();
    assert!(matches!(wrong, Error::Input(_)), "{wrong}");
    let run = thread
        .signal("ci", Build { number: 7 })
        .await
        .unwrap()
        .unwrap();
    assert_eq!(kinds(&run.await.unwrap()), ["signal"]);
    runtime.shutdown().await;
    let _runtime = world.serve().await;
    pass(1799 + 86_400).await;
    assert!(world.answers().is_empty());
    pass(2).await;

    assert_eq!(
        world.answers(),
        ["rolled back Some(Build { number: 7 }) None"]
    );
    assert_eq!(said(&model.requests()[0]), ["Roll back eu"]);
}

#[tokio::test(start_paused = true)]
async fn a_race_has_the_same_winner_in_every_replay_and_its_losers_do_not_start_again() {
    let agent = flow(|flow| async move {
        let winner = tokio::select! {
            _ = flow.ask("slow", "go") => "ask",
            _ = flow.signal::<u8>("ci") => "signal",
            _ = flow.sleep(secs(60)) => "timer",
        };
        for _ in 0..20 {
            flow.sleep(secs(1)).await?;
        }
        Ok(format!("{winner} {}", flow.signal::<u8>("ci").await?))
    });
    let model = Scripted::new().on("slow", hangs());
    let world = World::new(&model, agent.subagent(Agent::new("slow")));
    let runtime = world.start().await;

    let run = runtime.thread("t").ask("go").stream();
    assert_eq!(kinds(&run.await.unwrap()), ["timer"]);
    runtime.thread("t").signal("ci", 7).await.unwrap();
    pass(30).await;

    assert_eq!(world.answers(), ["timer 7"]);
    assert_eq!(model.requests().len(), 1);
    let events = runtime.threads().events("t", 0).await.unwrap();
    let started = events
        .iter()
        .filter(|event| matches!(event.kind, EventKind::WaitStarted { .. }));
    assert_eq!(started.count(), 2 + 20 + 1);
}

#[tokio::test(start_paused = true)]
async fn after_downtime_a_race_is_won_by_what_came_first_and_the_loser_takes_no_signal() {
    let agent = flow(|flow| async move {
        let winner = tokio::select! {
            _ = flow.signal::<u8>("ci") => "signal",
            _ = flow.sleep(secs(60)) => "timer",
        };
        Ok(format!("{winner} {}", flow.signal::<u8>("ci").await?))
    });
    let world = World::new(&Scripted::new(), agent);
    let first = world.start().await;
    first.thread("t").ask("go").await.unwrap();
    first.shutdown().await;
    pass(100).await;

    let runtime = world.start().await;
    let run = runtime.thread("t").signal("ci", 7).await.unwrap().unwrap();

    assert_eq!(run.await.unwrap().text, "timer 7");
}

#[tokio::test(start_paused = true)]
async fn branches_keep_their_own_timers_and_a_sleep_may_be_random() {
    let replays = Arc::new(AtomicU64::new(0));
    let agent = flow(move |flow| {
        let jitter = Duration::from_millis(replays.fetch_add(1, Ordering::Relaxed));
        async move {
            let branch = async |agent: &str, seconds| {
                flow.ask(agent, "go").await?;
                flow.sleep(secs(seconds) + jitter).await?;
                flow.ask("log", agent).await
            };
            let (long, short) = tokio::join!(branch("slow", 1000), branch("quick", 100));
            Ok(long? + &short?)
        }
    });
    let model = Scripted::new()
        .on("slow", after(5, "s"))
        .on("quick", "q")
        .always("log", "x");
    let world = World::new(
        &model,
        agent.subagents(["slow", "quick", "log"].map(Agent::new)),
    );
    let runtime = world.start().await;
    let logged = || Vec::from_iter(model.requests_of("log").iter().flat_map(said));

    runtime.ask("go").await.unwrap();
    pass(990).await;
    assert_eq!(logged(), ["quick"]);
    pass(20).await;

    assert_eq!(logged(), ["quick", "slow"]);
    assert_eq!(world.answers(), ["xx"]);
}

#[tokio::test(start_paused = true)]
async fn a_sleep_in_a_step_is_not_taken_for_the_one_after_it() {
    let agent = flow(|flow| async move {
        flow.step("nap", async { Ok(flow.sleep(secs(10)).await?) })
            .await?;
        flow.sleep(secs(100)).await?;
        Ok("awake")
    });
    let world = World::new(&Scripted::new(), agent);
    let runtime = world.start().await;

    runtime.ask("go").await.unwrap();
    pass(50).await;
    assert!(world.answers().is_empty());
    pass(61).await;

    assert_eq!(world.answers(), ["awake"]);
}

#[derive(Deserialize, JsonSchema)]
struct Mail {
    to: String,
}

#[tokio::test(start_paused = true)]
async fn a_workflow_s_call_is_checked_approved_screened_and_made_once() {
    let sent = Arc::new(Mutex::new(Vec::new()));
    let log = sent.clone();
    let send = Tool::new("send", "Sends.", move |mail: Mail| {
        log.lock().unwrap().push(mail.to);
        async { Ok::<_, ToolError>(Build { number: 1 }) }
    });
    let agent = flow(|flow| async move {
        let wrong = flow.call("send", json!({"to": 5})).await.unwrap_err();
        let unknown = flow.call("fax", json!({})).await.unwrap_err();
        assert!(
            wrong.to_string().contains("arguments for `send` are wrong"),
            "{wrong}"
        );
        assert!(unknown.to_string().contains("no tool `fax`"), "{unknown}");
        let build: Build = flow
            .call("send", json!({"to": "a@example.com"}))
            .json()
            .await?;
        let refused = flow
            .call("send", json!({"to": "c@example.com"}))
            .await
            .unwrap_err();
        Ok(format!("{build:?} {refused}"))
    });
    let agent = agent.tool(send.needs_approval()).middleware(pii());
    let runtime = start(&Scripted::new(), [agent]).await;
    let thread = runtime.thread("t");

    let first = thread.ask("go").await.unwrap().approvals.remove(0);
    assert_eq!(first.arguments, json!({"to": "a@example.com"}));
    let edited = thread
        .approve(&first.id)
        .arguments(json!({"to": "b@example.com"}));
    let second = edited.await.unwrap().approvals.remove(0);
    let done = thread.reject(&second.id, "").await.unwrap();

    assert!(
        done.text.starts_with("Build { number: 1 }") && done.text.contains("declined"),
        "{done}"
    );
    assert_eq!(*sent.lock().unwrap(), ["b@example.com"]);
    let export = runtime.threads().export("t").await.unwrap().to_string();
    assert!(
        export.contains("tool_finished") && !export.contains("@example.com"),
        "{export}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_workflow_s_interrupted_call_is_not_made_again() {
    let runs = Arc::new(AtomicU64::new(0));
    let counter = runs.clone();
    let send = Tool::new("send", "Sends.", move || {
        counter.fetch_add(1, Ordering::Relaxed);
        std::future::pending::<Result<String, ToolError>>()
    });
    let agent = flow(|flow| async move { Ok(flow.call("send", json!({})).await?) });
    let runtime = start(&Scripted::new(), [agent.tool(send)]).await;

    let run = runtime.thread("t").ask("go").stream();
    quiesce().await;
    runtime.kill("t", "flow");

    assert!(
        run.await
            .unwrap_err()
            .to_string()
            .contains("outcome is unknown")
    );
    assert_eq!(runs.load(Ordering::Relaxed), 1);
}

#[tokio::test(start_paused = true)]
async fn a_typed_ask_sends_json_and_corrects_a_wrong_answer() {
    let agent = flow(|flow| async move {
        let next: Build = flow.ask_typed("counter", Build { number: 1 }).await?;
        Ok(next.number)
    });
    let model = Scripted::new()
        .on("counter", "two")
        .on("counter", r#"Here: {"number": 2}"#);
    let runtime = start(&model, [agent.subagent(Agent::new("counter"))]).await;

    assert_eq!(runtime.ask("go").await.unwrap().text, "2");

    let request = &model.requests()[0];
    assert_eq!(said(request), [r#"{"number":1}"#]);
    assert!(request.output.is_some());
}

#[tokio::test(start_paused = true)]
async fn a_wait_that_changed_code_does_not_come_back_to_is_withdrawn() {
    let old = flow(|flow| async move { Ok(flow.signal::<u8>("old").timeout(secs(5)).await?) });
    let mut world = World::new(&Scripted::new(), old);
    let first = world.start().await;
    first.thread("t").ask("go").await.unwrap();
    first.shutdown().await;

    world.agent = flow(|flow| async move { Ok(flow.ask_user::<bool>("New?").await?) });
    let runtime = world.serve().await;
    pass(10).await;

    let waiting = runtime.thread("t").resume().await.unwrap();
    assert_eq!(
        (&waiting.status, kinds(&waiting)),
        (&Status::Waiting, vec!["question"])
    );
}

#[tokio::test(start_paused = true)]
async fn a_spawned_task_goes_on_while_another_waits() {
    let agent = flow(|flow| async move {
        let spawned = flow.clone();
        let asks = tokio::spawn(async move {
            spawned.ask("helper", "one").await?;
            spawned.ask("helper", "two").await
        });
        let question = tokio::spawn(flow.ask_user::<String>("Done?").into_future());
        Ok(asks.await?? + &question.await??)
    });
    let model = Scripted::new()
        .on("helper", after(1, "1"))
        .on("helper", "2");
    let runtime = start(&model, [agent.subagent(Agent::new("helper"))]).await;

    assert_eq!(
        kinds(&runtime.thread("t").ask("go").await.unwrap()),
        ["question"]
    );

    model.assert_done();
    assert_eq!(runtime.thread("t").ask("yes").await.unwrap().text, "2yes");
}

#[tokio::test(start_paused = true)]
async fn sleeps_in_branches_that_are_polled_in_any_order_keep_their_times() {
    let agent = flow(|flow| async move {
        let nap = async |seconds| flow.sleep(secs(seconds)).await;
        let mut winners = String::new();
        for _ in 0..20 {
            tokio::select! {
                _ = nap(1000) => winners.push('L'),
                _ = nap(1) => winners.push('s'),
            }
        }
        Ok(winners)
    });
    let world = World::new(&Scripted::new(), agent);
    let runtime = world.start().await;

    runtime.ask("go").await.unwrap();
    pass(30).await;

    assert_eq!(world.answers(), ["s".repeat(20)]);
}

#[tokio::test(start_paused = true)]
async fn the_first_of_several_asks_keeps_its_place_in_a_replay() {
    let agent = flow(|flow| async move {
        let order = Mutex::new(String::new());
        tokio::join!(
            async {
                flow.first([flow.ask("quick", "go")]).await.unwrap();
                order.lock().unwrap().push('f');
            },
            async {
                flow.sleep(secs(10)).await.unwrap();
                order.lock().unwrap().push('s');
            },
        );
        flow.sleep(secs(10)).await?;
        Ok(order.into_inner()?)
    });
    let model = Scripted::new().on("quick", "q");
    let world = World::new(&model, agent.subagent(Agent::new("quick")));
    let runtime = world.start().await;

    runtime.ask("go").await.unwrap();
    pass(30).await;

    assert_eq!(world.answers(), ["fs"]);
}

#[tokio::test(start_paused = true)]
async fn an_ask_that_has_lost_its_race_during_downtime_does_not_start_again() {
    let agent = flow(|flow| async move {
        tokio::select! {
            _ = flow.ask("slow", "go") => Ok("ask"),
            _ = flow.sleep(secs(60)) => Ok("timer"),
        }
    });
    let model = Scripted::new().always("slow", hangs());
    let world = World::new(&model, agent.subagent(Agent::new("slow")));
    let first = world.start().await;
    let _run = first.thread("t").ask("go").stream();
    quiesce().await;
    first.shutdown().await;
    pass(100).await;

    let _runtime = world.serve().await;
    pass(1).await;

    assert_eq!(world.answers(), ["timer"]);
    assert_eq!(model.requests().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn the_code_gets_its_own_choice_back_although_a_policy_conceals_it() {
    let agent = flow(|flow| async move {
        let choices = ["a@example.com", "b@example.com"];
        Ok(flow.ask_user_to_choose("Who?", choices).await? == choices[1])
    });
    let runtime = start(&Scripted::new(), [agent.middleware(pii())]).await;
    let thread = runtime.thread("t");

    thread.ask("go").await.unwrap();

    assert_eq!(thread.ask("B@example.com").await.unwrap().text, "true");
}

#[tokio::test(start_paused = true)]
async fn a_sleep_whose_time_shrinks_in_a_replay_is_not_taken_for_its_rival() {
    let replays = Arc::new(AtomicU64::new(0));
    let agent = flow(move |flow| {
        let left = 900 - 600 * replays.fetch_add(1, Ordering::Relaxed);
        async move {
            tokio::select! {
                _ = flow.sleep(secs(left)) => Ok("gave up"),
                _ = flow.sleep(secs(600)) => Ok("polled"),
            }
        }
    });
    let world = World::new(&Scripted::new(), agent);
    let runtime = world.start().await;

    runtime.ask("go").await.unwrap();
    pass(601).await;

    assert_eq!(world.answers(), ["polled"]);
}
