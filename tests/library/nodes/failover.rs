//! A node is cut off or drains, or the database goes down.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::time::Duration;

use greenroom::model::{Reply, Request};
use greenroom::store::ThreadStatus;
use greenroom::testing::{Gate, Scripted, Step};
use greenroom::{Agent, Error, Status, StoreError, json};

use super::postgres::{Database, Fault};
use super::{node, soon, taker, until, until_status};
use crate::support::*;

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_node_that_was_cut_off_commits_nothing_and_its_caller_gets_its_successors_answer() {
    let (database, gate, paid) = (Database::start().await, Gate::new(), Counter::default());
    let (network, agent) = (
        database.network().await,
        lead(&["x"]).tool(paid.tool("pay")),
    );
    let old = Scripted::new()
        .on("lead", asks(&["x"]))
        .on("x", "x!")
        .on("lead", behind(&gate, calls(&["pay"])));
    let (old, late) = (old.on("lead", "back"), Gate::new());
    let new = Scripted::new().on("lead", behind(&late, "taken over"));
    let first = node(builder(&old, [agent.clone()]), &network.address("lease=2s")).await;
    let _second = taker(builder(&new, [agent]), &database.address("")).await;
    let run = first.thread("t").ask("go").stream();
    gate.reached(1).await;

    network.set(Fault::Cut);
    soon(late.reached(1)).await;
    gate.open();
    network.set(Fault::None);
    until(async || first.actors().iter().all(|actor| actor.agent().is_none())).await;
    late.open();

    assert_eq!(soon(run).await.unwrap().text, "taken over");
    assert_eq!(
        (paid.count(), last_results(&new, "lead")),
        (0, vec!["x!".into()])
    );
    // The successor would take the next turn too, for as long as it has the claim.
    until_status(&first, "t", ThreadStatus::Idle).await;
    assert_eq!(
        soon(first.thread("t").ask("again")).await.unwrap().text,
        "back"
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn what_is_sent_to_a_dead_holder_is_applied_by_the_next_and_a_new_message_supersedes_nothing()
{
    let (database, gate) = (Database::start().await, Gate::new());
    let (network, old) = (
        database.network().await,
        Scripted::new().always("a", behind(&gate, "")),
    );
    let new = Scripted::new().always("a", "ok");
    let dead = node(
        builder(&old, [Agent::new("a")]),
        &network.address("lease=2s"),
    )
    .await;
    // No thread is offered, so each request comes before the failover would.
    database
        .sql(
            "CREATE OR REPLACE FUNCTION greenroom.offer(me bigint, room bigint) RETURNS SETOF \
             bytea AS 'SELECT NULL::bytea LIMIT 0' LANGUAGE sql",
        )
        .await;
    let next = taker(builder(&new, [Agent::new("a")]), &database.address("")).await;
    let mut runs =
        ["early", "late", "cancelled"].map(|thread| dead.thread(thread).ask("one").stream());
    gate.reached(3).await;
    network.set(Fault::Cut);

    let (asked, cancelled) = (next.thread("early").ask("two"), next.thread("cancelled"));
    let (asked, cancelled) =
        soon(async { tokio::join!(asked.into_future(), cancelled.cancel()) }).await;
    asked.and(cancelled).unwrap();
    until_status(&next, "late", ThreadStatus::Interrupted).await;
    soon(next.thread("late").ask("two")).await.unwrap();

    let mut told: Vec<_> = new
        .requests()
        .iter()
        .map(|request| said(request).join(" "))
        .collect();
    told.sort();
    assert_eq!(told, ["one", "one", "one ok two", "one ok two"]);
    let outcome = next
        .thread("cancelled")
        .attach(runs[2].accepted().await.unwrap())
        .await;
    assert_eq!(outcome.unwrap().status, Status::Cancelled);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn while_the_database_is_down_a_new_run_fails_and_an_accepted_one_waits() {
    let (mut database, gate, paid) = (Database::start().await, Gate::new(), Counter::default());
    let model = Scripted::new()
        .on("a", calls(&["pay"]))
        .on("a", behind(&gate, "ok"))
        .always("a", "ok");
    let team = builder(&model, [Agent::new("a").tool(paid.tool("pay"))]);
    let runtime = node(team, &database.address("lease=1s")).await;
    let run = runtime.thread("t").ask("go").stream();
    gate.reached(1).await;

    database.crash().await;
    gate.open();
    let mut refused = runtime.thread("other").ask("go").stream();
    assert!(matches!(
        soon(refused.accepted()).await,
        Err(Error::Store(StoreError::Unavailable(_)))
    ));
    until(async || runtime.actors().iter().all(|actor| actor.agent().is_none())).await;
    database.launch(&[]).await;

    assert_eq!(soon(run).await.unwrap().text, "ok");
    assert_eq!(
        (paid.count(), last_results(&model, "a")),
        (1, vec!["pay done".into()])
    );
    assert_has(
        runtime.threads().read("other").await.unwrap_err(),
        "there is no thread",
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_cancel_that_finds_the_database_down_takes_effect_when_it_is_back() {
    let (mut database, gate) = (Database::start().await, Gate::new());
    let model = Scripted::new()
        .on("a", behind(&gate, ""))
        .always("a", "went on");
    let runtime = node(
        builder(&model, [Agent::new("a")]),
        &database.address("lease=1s"),
    )
    .await;
    let run = runtime.thread("t").ask("go").stream();
    gate.reached(1).await;

    database.crash().await;
    run.cancel();
    until(async || runtime.actors().iter().all(|actor| actor.agent().is_none())).await;
    database.launch(&[]).await;

    assert_eq!(
        (soon(run).await.unwrap().status, model.requests().len()),
        (Status::Cancelled, 1)
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_short_restart_of_the_database_interrupts_no_tool() {
    let (mut database, gate, paid) = (Database::start().await, Gate::new(), Counter::default());
    let model = Scripted::new().on("a", calls(&["pay"])).on("a", "ok");
    let team = || {
        builder(
            &model,
            [Agent::new("a").tool(paid.tool_behind("pay", &gate))],
        )
    };
    let (runtime, _other) = (
        taker(team(), &database.address("")).await,
        taker(team(), &database.address("")).await,
    );
    let run = runtime.thread("t").ask("go").stream();
    gate.reached(1).await;

    database.crash().await;
    gate.open();
    database.launch(&[]).await;

    soon(run).await.unwrap();
    assert_eq!(last_results(&model, "a"), ["pay done"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_first_node_back_from_a_cut_gives_the_others_a_lease_to_return() {
    let database = Database::start().await;
    let gate = Gate::new();
    let paid = Counter::default();
    let model = Scripted::new().on("a", calls(&["pay"])).on("a", "ok");
    let team = || {
        builder(
            &model,
            [Agent::new("a").tool(paid.tool_behind("pay", &gate))],
        )
    };
    let networks = [
        database.network().await,
        database.network().await,
        database.network().await,
    ];
    let _first = taker(team(), &networks[0].address("lease=5s")).await;
    let working = taker(team(), &networks[1].address("lease=5s")).await;
    let _dead = taker(team(), &networks[2].address("lease=5s")).await;
    let run = working.thread("t").ask("go").stream();
    gate.reached(1).await;
    let live = async || {
        database
            .sql("SELECT count(*) FROM greenroom.nodes WHERE renewed + lease > clock_timestamp()")
            .await
    };
    let known = async || {
        database
            .sql("SELECT string_agg(id::text, ' ' ORDER BY id) FROM greenroom.nodes")
            .await
    };

    for network in &networks {
        network.set(Fault::Cut);
    }
    until(async || live().await == "0").await;
    networks[0].set(Fault::None);
    until(async || live().await == "1").await;
    assert_eq!(known().await, "1 2 3");
    networks[1].set(Fault::None);
    until(async || known().await == "1 2").await;
    gate.open();

    soon(run).await.unwrap();
    assert_eq!(
        (paid.count(), last_results(&model, "a")),
        (1, vec!["pay done".into()])
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_node_that_had_to_take_a_new_lease_gives_the_others_a_lease_too() {
    let database = Database::start().await;
    let _node = node(
        builder(&Scripted::new(), [Agent::new("a")]),
        &database.address(""),
    )
    .await;
    let replace = "DELETE FROM greenroom.nodes;
                   INSERT INTO greenroom.nodes (lease, format, renewed) VALUES ('1 h', 2, now() - \
                   interval '2 h')";

    database.sql(replace).await;

    let has_renewed =
        "SELECT heartbeat > returned + interval '0.5 s' FROM greenroom.nodes WHERE id = 3";
    until(async || database.sql(has_renewed).await == "t").await;
    assert_eq!(
        database.sql("SELECT count(*) FROM greenroom.nodes").await,
        "2"
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_drain_hands_each_thread_over_once_its_tools_have_ended() {
    let (database, thinking, paying, paid) = (
        Database::start().await,
        Gate::new(),
        Gate::new(),
        Counter::default(),
    );
    let agent = Agent::new("a").tool(paid.tool_behind("pay", &paying));
    let (old, new) = (
        Scripted::new().on("a", calls(&["pay"])),
        Scripted::new().always("a", "moved"),
    );
    // No lease runs out, and no model call of the old node returns.
    let address = database.address("lease=1h");
    let leaving = taker(
        builder(&old.always("a", behind(&thinking, "")), [agent.clone()]),
        &address,
    )
    .await;
    let in_tool = leaving.thread("tool").ask("go").stream();
    paying.reached(1).await;
    let mut in_model = leaving.thread("model").ask("go").stream();
    thinking.reached(1).await;
    let mut queued = leaving.thread("model").ask("next").stream();
    queued.accepted().await.unwrap();
    let staying = taker(builder(&new, [agent]), &address).await;

    let meanwhile = async {
        assert_eq!(streamed(&events(&mut in_model).await), "moved");
        assert_eq!(queued.await.unwrap().text, "moved");
        assert_eq!(said(&new.requests()[1]), ["go", "moved", "next"]);
        until_status(&staying, "tool", ThreadStatus::Running).await;
        assert_eq!(new.requests().len(), 2);
        paying.open();
        assert_eq!(in_tool.await.unwrap().text, "moved");
    };
    let (is_drained, ()) =
        soon(async { tokio::join!(leaving.drain(Duration::from_hours(1)), meanwhile) }).await;

    assert_eq!(
        (is_drained, paid.count(), last_results(&new, "a")),
        (true, 1, vec!["pay done".into()])
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_last_node_to_drain_finishes_its_runs_itself() {
    let database = Database::start().await;
    let model = Scripted::new().on("a", after(1, "ok"));
    let runtime = taker(builder(&model, [Agent::new("a")]), &database.address("")).await;
    let mut run = runtime.thread("t").ask("go").stream();
    run.accepted().await.unwrap();

    assert!(soon(runtime.drain(Duration::from_hours(1))).await);
    assert_eq!(run.await.unwrap().text, "ok");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_claim_is_released_once_a_database_that_refused_all_writes_takes_them_again() {
    let (database, gate) = (Database::start().await, Gate::new());
    let model = Scripted::new()
        .on("a", behind(&gate, "lost"))
        .always("a", "ok");
    let runtime = node(builder(&model, [Agent::new("a")]), &database.address("")).await;
    let run = runtime.thread("t").ask("go").stream();
    gate.reached(1).await;
    let fill = "CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE \
                disk_full; END $$;
                CREATE TRIGGER filled BEFORE UPDATE ON greenroom.threads EXECUTE FUNCTION refuse()";
    database.sql(fill).await;

    gate.open();
    assert!(matches!(
        soon(run).await,
        Err(Error::Store(StoreError::Failed(_)))
    ));
    until(async || database.log().matches("disk_full").count() > 8).await;
    database.sql("DROP FUNCTION refuse CASCADE").await;

    assert_eq!(soon(runtime.thread("t").resume()).await.unwrap().text, "ok");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn rolling_restarts_lose_no_turn_and_cut_off_no_tool() {
    const THREADS: usize = 12;
    const ROUNDS: usize = 4;
    let (database, paid, gated) = (
        Database::start().await,
        Counter::default(),
        Counter::default(),
    );
    let slowly = |step: Step| step.after(Duration::from_millis(30));
    // The result of a task may follow the prompt.
    let reply = |request: &Request| {
        let since_prompt = request
            .messages
            .iter()
            .rev()
            .take_while(|message| message.text() != "go");
        match since_prompt.flat_map(|message| message.calls()).count() {
            0 => asks(&["x"])
                .and_call("pay", json!({}))
                .and_call("start_worker", json!({"question": "work"})),
            3 => calls(&["gated"]),
            _ => Reply::text("ok"),
        }
    };
    let model = Scripted::new()
        .always("lead", slowly(Step::with(reply)))
        .always("x", slowly("x!".into()));
    let model = model.always("worker", slowly("worked".into()));
    let tools = [paid.tool("pay"), gated.tool("gated").needs_approval()];
    let agent = lead(&["x"]).background(Agent::new("worker")).tools(tools);
    let start = async || {
        taker(
            builder(&model, [agent.clone()]),
            &database.address("lease=1h"),
        )
        .await
    };
    let (nodes, sent) = (
        Mutex::new(VecDeque::from([start().await, start().await])),
        Counter::default(),
    );
    let any_node = || nodes.lock().unwrap()[sent.add() % 2].clone();

    let converse = async |thread: usize| {
        for round in 0..ROUNDS {
            let ask = || {
                any_node()
                    .thread(thread.to_string())
                    .ask("go")
                    .key(round.to_string())
            };
            loop {
                match ask().await {
                    Ok(outcome) if outcome.status == Status::Answered => break,
                    Ok(outcome) => drop(
                        any_node()
                            .thread(&outcome.thread)
                            .approve(&outcome.approvals[0].id)
                            .await,
                    ),
                    Err(error) => assert_eq!(error, Error::ShutDown),
                }
            }
        }
    };
    let roll = async {
        loop {
            let new = start().await;
            nodes.lock().unwrap().push_back(new);
            let old = nodes.lock().unwrap().pop_front().unwrap();
            assert!(old.drain(Duration::from_secs(50)).await);
        }
    };
    tokio::select! {
        _ = soon(futures::future::join_all((0..THREADS).map(converse))) => {}
        () = roll => {}
    }

    assert_eq!([paid.count(), gated.count()], [THREADS * ROUNDS; 2]);
    assert!(
        model
            .requests_of("lead")
            .iter()
            .flat_map(results)
            .all(|result| !result.starts_with('!'))
    );
}
