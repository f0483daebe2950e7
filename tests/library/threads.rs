use std::time::Duration;

use greenroom::model::Reply;
use greenroom::store::Memory;
use greenroom::testing::{Gate, Scripted, Step};
use greenroom::{Agent, Error, IfBusy, Limits, ModelError, ModelErrorKind, Status};
use tokio::time::Instant;

use crate::support::*;

fn echo() -> Scripted {
    Scripted::new().always(
        "a",
        after(
            1,
            Step::with(|request| Reply::text(said(request).join(","))),
        ),
    )
}

#[tokio::test(start_paused = true)]
async fn turns_on_one_thread_queue_and_different_threads_run_at_once() {
    let (runtime, started) = (start(&echo(), [Agent::new("a")]).await, Instant::now());

    let runs = [("t", "1"), ("t", "2"), ("u", "3")]
        .map(|(thread, prompt)| runtime.thread(thread).ask(prompt).into_future());
    let answers: Vec<_> = futures::future::join_all(runs)
        .await
        .into_iter()
        .map(|outcome| outcome.unwrap().text)
        .collect();

    assert_eq!(answers, ["1", "1,1,2", "3"]);
    assert_eq!(started.elapsed(), Duration::from_secs(2));
}

#[tokio::test(start_paused = true)]
async fn an_idle_thread_is_evicted_and_wakes_with_its_history() {
    let runtime = start(&echo(), [Agent::new("a")]).await;
    runtime.thread("t").ask("1").await.unwrap();

    tokio::time::sleep(Duration::from_secs(59)).await;
    assert_eq!(runtime.actors().len(), 1);
    tokio::time::sleep(Duration::from_secs(2)).await;
    assert_eq!(runtime.actors().len(), 0);

    assert_eq!(runtime.thread("t").ask("2").await.unwrap().text, "1,1,2");
}

#[tokio::test(start_paused = true)]
async fn only_so_many_idle_threads_keep_their_actors() {
    let runtime = builder(&echo(), [Agent::new("a")])
        .limits(Limits::default().idle_threads(2))
        .start()
        .await
        .unwrap();
    for thread in ["t", "u", "v"] {
        runtime.thread(thread).ask("hi").await.unwrap();
    }
    quiesce().await;
    assert_eq!(
        runtime
            .actors()
            .iter()
            .map(|actor| actor.thread())
            .collect::<Vec<_>>(),
        ["u", "v"]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn an_ask_that_races_an_eviction_is_not_lost() {
    let model = Scripted::new().always("a", "ok");
    let runtime = builder(&model, [Agent::new("a")])
        .limits(Limits::default().idle_threads(0))
        .start()
        .await
        .unwrap();
    for _ in 0..200 {
        runtime.thread("t").ask("hi").await.unwrap();
    }
    assert_eq!(
        runtime.threads().read("t").await.unwrap().messages.len(),
        400
    );
}

#[tokio::test(start_paused = true)]
async fn a_throwaway_thread_leaves_nothing_behind() {
    let store = Memory::new();
    let runtime = builder(&echo(), [Agent::new("a")])
        .store(store.clone())
        .start()
        .await
        .unwrap();

    runtime.ask("hi").await.unwrap();
    quiesce().await;

    assert_eq!(
        (format!("{store:?}"), runtime.actors().len()),
        ("Memory { threads: 0 }".into(), 0)
    );
}

#[tokio::test(start_paused = true)]
async fn two_runtimes_take_turns_on_a_thread_and_the_second_at_once_is_told_it_is_busy() {
    let (model, store) = (echo(), Memory::new());
    let open = async || {
        builder(&model, [Agent::new("a")])
            .store(store.clone())
            .start()
            .await
            .unwrap()
            .thread("t")
    };
    let (first, second) = (open().await, open().await);

    let run = first.ask("1").stream();
    quiesce().await;
    assert!(matches!(second.ask("no").await, Err(Error::Busy { .. })));
    run.await.unwrap();

    assert_eq!(second.ask("2").await.unwrap().text, "1,1,2");
    assert_eq!(first.ask("3").await.unwrap().text, "1,1,2,1,1,2,3");
}

#[tokio::test(start_paused = true)]
async fn a_dropped_run_goes_on() {
    let thread = start(&echo(), [Agent::new("a")]).await.thread("t");
    drop(thread.ask("1").stream());
    assert_eq!(thread.ask("2").await.unwrap().text, "1,1,2");
}

#[tokio::test(start_paused = true)]
async fn a_queued_run_can_be_cancelled_alone_and_a_thread_all_at_once() {
    let gate = Gate::new();
    let model = Scripted::new()
        .on("a", behind(&gate, "first"))
        .on("a", hangs())
        .on("a", "last");
    let thread = start(&model, [Agent::new("a")]).await.thread("t");
    let [first, second, third, fourth] =
        ["1", "2", "3", "4"].map(|prompt| thread.ask(prompt).stream());

    second.cancel();
    assert_eq!(second.await.unwrap().status, Status::Cancelled);
    gate.open();
    assert_eq!(first.await.unwrap().text, "first");
    quiesce().await;
    thread.cancel().await.unwrap();

    assert_eq!(
        [third.await.unwrap().status, fourth.await.unwrap().status],
        [Status::Cancelled, Status::Cancelled]
    );
    thread.ask("5").await.unwrap();
    assert_eq!(
        said(&model.requests().pop().unwrap()),
        ["1", "first", "3", "5"]
    );
}

#[tokio::test]
async fn a_spent_provider_reaches_the_caller_typed_and_the_thread_goes_on() {
    let model = Scripted::new()
        .on("a", ModelError::new(ModelErrorKind::Quota, "no credit"))
        .on("a", "fine");
    let thread = start(&model, [Agent::new("a")]).await.thread("t");

    assert!(
        matches!(thread.ask("1").await, Err(Error::Model(error)) if error.kind() == ModelErrorKind::Quota)
    );

    assert_eq!(thread.ask("2").await.unwrap().text, "fine");
    assert_eq!(
        said(&model.requests()[1]),
        ["1", "2"],
        "an error is not stored as an answer"
    );
}

#[tokio::test]
async fn a_bad_request_names_its_fault_and_stores_nothing() {
    let (model, store) = (Scripted::new(), Memory::new());
    let limits = Limits::default().prompt_bytes(10);
    let runtime = builder(&model, [Agent::new("a")])
        .store(store.clone())
        .limits(limits)
        .start()
        .await
        .unwrap();
    let deep = (0..100).fold(serde_json::json!(0), |inner, _| serde_json::json!([inner]));

    for (ask, fault) in [
        (runtime.ask(" \n"), "the prompt is empty"),
        (
            runtime.ask("12345678901"),
            "the prompt has 11 bytes, and the limit is 10",
        ),
        (runtime.thread("").ask("hi"), "a thread id must be"),
        (runtime.thread("a\nb").ask("hi"), "a thread id must be"),
        (runtime.ask("hi").user("u".repeat(300)), "a user id must be"),
        (
            runtime.ask("hi").context(deep),
            "nested more than 64 levels",
        ),
        (
            runtime.ask("hi").context("12345678901"),
            "the run's context has 13 bytes",
        ),
    ] {
        let Err(Error::Input(message)) = ask.await else {
            panic!("{fault} was let through")
        };
        assert_has(message, fault);
    }
    assert_has(
        runtime.thread("t").resume().await.unwrap_err(),
        "thread `t` has no run to resume",
    );
    assert_eq!(format!("{store:?}"), "Memory { threads: 0 }");
}

#[tokio::test]
async fn a_bad_team_names_the_offender() {
    let nested = (0..9).fold(Agent::new("leaf"), |below, level| {
        Agent::new(format!("l{level}")).subagent(below)
    });
    let twice = Agent::new("a").tools([Counter::default().tool("t"), Counter::default().tool("t")]);
    for (team, fault) in [
        (vec![], "the team has no agent"),
        (
            vec![Agent::new("a"), Agent::new("a")],
            "two agents are named `a`",
        ),
        (
            vec![Agent::new("a").handoff("biling"), Agent::new("billing")],
            "the nearest valid name is `billing`",
        ),
        (vec![twice], "agent `a` has two tools named `t`"),
        (
            vec![Agent::new("a").temperature(f64::NAN)],
            "agent `a` needs a temperature",
        ),
        (
            vec![nested],
            "`leaf` of agent `l0` nests deeper than the limit of 8",
        ),
    ] {
        assert_has(
            builder(&Scripted::new(), team).start().await.unwrap_err(),
            fault,
        );
    }
}

#[tokio::test]
async fn the_scripted_model_reports_a_surprise_call_and_an_unused_step() {
    let model = Scripted::new().on("b", "unused");
    assert_has(
        start(&model, [Agent::new("a")])
            .await
            .ask("hi")
            .await
            .unwrap_err(),
        "the script has no step for",
    );

    let report = std::panic::catch_unwind(|| model.assert_done())
        .unwrap_err()
        .downcast::<String>()
        .unwrap();
    assert_has(&report, "`a` made a call that the script has no step for");
    assert_has(&report, "`b` left 1 of its steps unused");
}

#[tokio::test(start_paused = true)]
async fn an_ask_on_a_busy_thread_is_refused_or_replaces_the_turn_as_the_caller_chooses() {
    let thread = start(&echo(), [Agent::new("a")]).await.thread("t");
    let (first, queued) = (
        thread.ask("1").if_busy(IfBusy::Refuse).stream(),
        thread.ask("2").stream(),
    );

    assert!(matches!(
        thread.ask("no").if_busy(IfBusy::Refuse).await,
        Err(Error::Busy { .. })
    ));
    assert_eq!(
        thread.ask("3").if_busy(IfBusy::Replace).await.unwrap().text,
        "1,3"
    );

    assert_eq!(
        [first.await.unwrap().status, queued.await.unwrap().status],
        [Status::Cancelled, Status::Cancelled]
    );
}

#[tokio::test(start_paused = true)]
async fn a_key_gives_the_first_run_while_it_is_queued_at_work_and_over() {
    let model = echo();
    let runtime = start(&model, [Agent::new("a")]).await;
    let ask = |prompt, key| runtime.thread("t").ask(prompt).key(key);

    let (one, two, one_again, two_again) = tokio::join!(
        ask("1", "k1"),
        ask("2", "k2"),
        ask("x", "k1"),
        ask("x", "k2")
    );
    assert_eq!((&one, &two), (&one_again, &two_again));
    assert_eq!(ask("x", "k1").await, one);
    assert_eq!(model.requests().len(), 2);

    let anonymous = |user| runtime.ask(user).user(user).key("k1");
    assert_eq!(anonymous("u").await, anonymous("u").await);
    assert_eq!(
        anonymous("v").await.unwrap().text,
        "v",
        "one user's key gives no other's answer"
    );
    assert_eq!(model.requests().len(), 4);
}

#[tokio::test(start_paused = true)]
async fn a_caller_attaches_to_a_run_by_its_id() {
    let (model, store) = (echo(), Memory::new());
    let open = async || {
        builder(&model, [Agent::new("a")])
            .store(store.clone())
            .start()
            .await
            .unwrap()
            .thread("t")
    };
    let (thread, elsewhere) = (open().await, open().await);
    let id = thread.ask("1").stream().id().unwrap().to_owned();

    let mut attached = thread.attach(&id);
    assert!(
        events(&mut attached)
            .await
            .iter()
            .any(|event| matches!(event.kind, greenroom::EventKind::Text { .. }))
    );
    let (outcome, _busy) = (attached.await, thread.ask("2").stream());
    quiesce().await;

    assert_eq!(
        (thread.attach(&id).await, elsewhere.attach(&id).await),
        (outcome.clone(), outcome)
    );
    assert_has(
        thread.attach("nonsense").await.unwrap_err(),
        "thread `t` has no run `nonsense`",
    );
}

#[tokio::test(start_paused = true)]
async fn a_key_does_not_run_a_turn_that_was_cancelled_in_the_queue() {
    let model = echo();
    let thread = start(&model, [Agent::new("a")]).await.thread("t");
    let (first, queued) = (thread.ask("1").stream(), thread.ask("2").key("k").stream());
    queued.cancel();
    first.await.unwrap();

    assert_eq!(
        (
            thread.ask("2").key("k").await.unwrap().status,
            model.requests().len()
        ),
        (Status::Cancelled, 1)
    );
}
