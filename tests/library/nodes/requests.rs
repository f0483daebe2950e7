//! Requests to a node that does not hold the thread.

use greenroom::model::Reply;
use greenroom::policy::{Action, Kind, Pii};
use greenroom::store::ThreadStatus;
use greenroom::testing::{Gate, Scripted};
use greenroom::{Agent, Error, EventKind, IfBusy, Limits, Runtime, RuntimeBuilder, Status};
use serde_json::json;

use super::postgres::{Database, Fault, Network};
use super::{node, soon, taker, until, until_status};
use crate::support::*;

struct Pair {
    holder: Runtime,
    guest: Runtime,
    _network: Network,
    database: Database,
}

/// Each test is run with notifications, and with all of them lost.
const FAULTS: [Fault; 2] = [Fault::None, Fault::Deaf];

async fn pair(fault: Fault, team: impl Fn() -> RuntimeBuilder) -> Pair {
    let database = Database::start().await;
    let network = database.network().await;
    network.set(fault);
    let (holder, guest) = (
        node(team(), &network.address("")).await,
        node(team(), &network.address("")).await,
    );
    Pair {
        holder,
        guest,
        _network: network,
        database,
    }
}

fn is_at_work(runtime: &Runtime) -> bool {
    runtime.actors().iter().any(|actor| actor.agent().is_some())
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn asks_queue_in_order_at_the_holder_and_their_events_reach_the_guest() {
    for fault in FAULTS {
        let gate = Gate::new();
        let model = Scripted::new()
            .on("lead", behind(&gate, "one"))
            .on("lead", asks(&["x"]))
            .on("x", "x!");
        let model = model.on("lead", "two").on("lead", "three");
        let Pair { holder, guest, .. } = &pair(fault, || builder(&model, [lead(&["x"])])).await;
        let mut first = holder.thread("t").ask("1").stream();
        gate.reached(1).await;

        let (mut second, mut again) = [(); 2]
            .map(|()| guest.thread("t").ask("2").key("k").stream())
            .into();
        let mut attached = guest.thread("t").attach(first.accepted().await.unwrap());
        assert_eq!(second.accepted().await, again.accepted().await);
        attached.accepted().await.unwrap();
        let mut third = holder.thread("t").ask("3").stream();
        third.accepted().await.unwrap();
        let refused = guest.thread("t").ask("no").if_busy(IfBusy::Refuse).await;
        assert!(matches!(refused, Err(Error::Busy { .. })) && !is_at_work(guest));
        assert!(matches!(
            guest.thread("t").attach("none").await,
            Err(Error::NotFound(_))
        ));
        gate.open();

        let heard = soon(events(&mut second)).await;
        assert_eq!(
            (streamed(&heard), &heard[0].kind),
            ("x!two".into(), &EventKind::RunStarted)
        );
        assert!(heard.iter().any(|event| {
            event
                .source
                .as_ref()
                .is_some_and(|source| source.path == ["lead", "x"])
        }));
        assert_eq!(soon(again).await.unwrap().usage.model_calls, 3);
        assert_eq!(soon(attached).await.unwrap(), first.await.unwrap());
        soon(third).await.unwrap();
        assert_eq!(
            said(&model.requests().pop().unwrap()),
            ["1", "one", "2", "two", "3"]
        );
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_guest_refuses_another_users_ask_unless_it_shares_the_thread() {
    let gate = Gate::new();
    let model = Scripted::new().on("a", behind(&gate, "one")).on("a", "two");
    let Pair { holder, guest, .. } =
        &pair(Fault::None, || builder(&model, [Agent::new("a")])).await;
    let _first = holder.thread("t").ask("1").user("kim").stream();
    gate.reached(1).await;

    assert!(matches!(
        soon(guest.thread("t").ask("no").user("lee")).await,
        Err(Error::Forbidden(_))
    ));
    let mut shared = guest.thread("t").ask("2").user("lee").share().stream();
    shared.accepted().await.unwrap();
    gate.open();

    soon(shared).await.unwrap();
    assert_eq!(said(&model.requests().pop().unwrap()), ["1", "one", "2"]);
    assert_eq!(
        guest.threads().list(&Default::default()).await.unwrap()[0]
            .user
            .as_deref(),
        Some("kim")
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn steering_is_screened_before_it_is_stored_and_reaches_the_holder() {
    for fault in FAULTS {
        let gate = Gate::new();
        let model = Scripted::new()
            .on("a", behind(&gate, "draft"))
            .always("a", "final");
        let team = || {
            builder(&model, [Agent::new("a")]).middleware(
                Pii::with_key("a key of sixteen bytes")
                    .unwrap()
                    .find(Kind::Email, Action::Placeholder)
                    .unwrap(),
            )
        };
        let Pair {
            holder,
            guest,
            database,
            ..
        } = &pair(fault, team).await;
        let run = holder.thread("t").ask("go").stream();
        gate.reached(1).await;

        guest
            .thread("t")
            .steer("write to kim@example.com")
            .await
            .unwrap();
        assert_has(
            guest
                .thread("t")
                .steer("hello")
                .to("nobody")
                .await
                .unwrap_err(),
            "no such agent",
        );

        assert_eq!(
            database
                .sql("SELECT count(*), sum(position('kim@' IN body)) FROM greenroom.inbox")
                .await,
            "1|0"
        );
        until(async || database.sql("SELECT unread FROM greenroom.threads").await == "f").await;
        // The holder serves this after it has read what it collected.
        holder.thread("t").resume().accepted().await.unwrap();
        gate.open();
        assert_eq!(soon(run).await.unwrap().text, "final");
        assert_has(
            said(&model.requests().pop().unwrap()).pop().unwrap(),
            "write to ",
        );
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_decision_reaches_a_holder_that_is_at_work_and_the_first_one_stands() {
    for fault in FAULTS {
        let (gate, paid) = (Gate::new(), Counter::default());
        let model = Scripted::new().on("lead", asks(&["slow"]).and_call("pay", json!({})));
        let model = model.on("slow", behind(&gate, "done")).on("lead", "paid");
        let team = || {
            builder(
                &model,
                [lead(&["slow"]).tool(paid.tool("pay").needs_approval())],
            )
        };
        let Pair { holder, guest, .. } = &pair(fault, team).await;
        let (run, thread) = (holder.thread("t").ask("go").stream(), guest.thread("t"));
        until(async || !thread.approvals().await.unwrap().is_empty()).await;
        let id = thread.approvals().await.unwrap().remove(0).id;
        assert_has(
            thread.approve("other").await.unwrap_err(),
            "has no pending approval",
        );

        let (mut yes, mut no) = (
            thread.approve(&id).stream(),
            holder.thread("t").reject(&id, "").stream(),
        );
        let (is_approved, is_rejected) =
            (yes.accepted().await.is_ok(), no.accepted().await.is_ok());

        assert_ne!(is_approved, is_rejected);
        until(async || paid.count() == usize::from(is_approved)).await;
        gate.open();
        assert_eq!(
            soon(if is_approved { yes } else { no }).await.unwrap(),
            soon(run).await.unwrap()
        );
        assert_eq!(paid.count(), usize::from(is_approved));
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_guest_sees_a_pause_and_an_answer_while_a_task_keeps_the_claim() {
    for fault in FAULTS {
        let (gate, paid) = (Gate::new(), Counter::default());
        let model = Scripted::new()
            .on(
                "a",
                Reply::call("start_worker", json!({"question": "work"})),
            )
            .on("a", "begun");
        let model = model
            .on("worker", behind(&gate, "done"))
            .on("a", calls(&["pay"]))
            .on("a", "paid");
        let agent = Agent::new("a")
            .background(Agent::new("worker"))
            .tool(paid.tool("pay").needs_approval());
        let Pair { holder, guest, .. } = &pair(fault, || builder(&model, [agent.clone()])).await;
        holder.thread("t").ask("go").await.unwrap();

        let waiting = soon(guest.thread("t").ask("pay")).await.unwrap();
        assert_eq!((&waiting.status, paid.count()), (&Status::Waiting, 0));
        let answered = soon(guest.thread("t").approve(&waiting.approvals[0].id))
            .await
            .unwrap();
        assert_eq!((&*answered.text, paid.count()), ("paid", 1));

        assert!(is_at_work(holder) && !is_at_work(guest));
        let mut idle = guest.thread("t").until_idle().attach(&answered.run);
        idle.accepted().await.unwrap();
        gate.open();
        assert_eq!(streamed(&soon(events(&mut idle)).await), "done");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_guest_cancels_a_call_a_queued_run_and_all_and_replaces_a_run() {
    for fault in FAULTS {
        let gate = Gate::new();
        let model = Scripted::new()
            .on("lead", asks(&["x"]))
            .on("x", behind(&gate, ""))
            .on("lead", "without x");
        let model = model
            .on("lead", behind(&gate, ""))
            .on("lead", behind(&gate, ""))
            .on("lead", "instead");
        let Pair {
            holder,
            guest,
            database,
            ..
        } = &pair(fault, || builder(&model, [lead(&["x"])])).await;
        let (here, there) = (holder.thread("t"), guest.thread("t"));

        let _first = here.ask("1").stream();
        gate.reached(1).await;
        let call = holder
            .actors()
            .into_iter()
            .find(|actor| actor.agent() == Some("x"))
            .unwrap();
        assert_eq!(
            soon(there.cancel_call(&call.source().unwrap().invocation))
                .await
                .unwrap()
                .text,
            "without x"
        );

        let second = here.ask("2").stream();
        gate.reached(2).await;
        let (mut queued, mut last) = (there.ask("3").stream(), there.ask("4").stream());
        queued.accepted().await.and(last.accepted().await).unwrap();
        queued.cancel();
        assert_eq!(soon(queued).await.unwrap().status, Status::Cancelled);
        assert!(is_at_work(holder));
        soon(there.cancel()).await.unwrap();
        assert_eq!(
            [
                soon(second).await.unwrap().status,
                soon(last).await.unwrap().status
            ],
            [const { Status::Cancelled }; 2]
        );

        until_status(holder, "t", ThreadStatus::Idle).await;
        let fifth = here.ask("5").stream();
        gate.reached(3).await;
        assert_eq!(
            soon(there.ask("6").if_busy(IfBusy::Replace))
                .await
                .unwrap()
                .text,
            "instead"
        );
        assert_eq!(soon(fifth).await.unwrap().status, Status::Cancelled);
        assert_eq!(
            database.sql("SELECT count(*) FROM greenroom.inbox").await,
            "0"
        );
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn turns_that_race_in_from_three_nodes_each_run_once() {
    let (database, model) = (Database::start().await, Scripted::new().always("a", "ok"));
    let mut nodes = Vec::new();
    for _ in 0..3 {
        nodes.push(taker(builder(&model, [Agent::new("a")]), &database.address("")).await);
    }

    let ask_all = async |runtime: &Runtime| {
        for turn in 0..40 {
            let ask = runtime.thread("t").ask("hi");
            // Every other turn is sent by all three.
            let ask = if turn % 2 == 0 {
                ask.key(turn.to_string())
            } else {
                ask
            };
            assert_eq!(ask.await.unwrap().text, "ok");
        }
    };
    soon(futures::future::join_all(nodes.iter().map(ask_all))).await;

    assert_eq!(
        (
            model.requests().len(),
            nodes[0].threads().read("t").await.unwrap().messages.len()
        ),
        (80, 160)
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_enqueued_run_goes_to_a_node_with_room() {
    let (database, gate) = (Database::start().await, Gate::new());
    let (busy, free) = (
        Scripted::new().on("a", behind(&gate, "")),
        Scripted::new().always("a", "ok"),
    );
    let full = taker(
        builder(&busy, [Agent::new("a")]).limits(Limits::default().runs(1)),
        &database.address(""),
    )
    .await;
    let _filling = full.thread("filling").ask("go").stream();
    gate.reached(1).await;

    let mut runs = Vec::new();
    for thread in 0..50 {
        runs.push(
            full.thread(thread.to_string())
                .ask("go")
                .user("kim")
                .enqueue()
                .await
                .unwrap(),
        );
    }
    let oldest = "SELECT convert_from(id, 'UTF8') FROM greenroom.threads WHERE node IS NULL ORDER \
                  BY updated LIMIT 1";
    full.thread("0").ask("more").enqueue().await.unwrap();
    assert_eq!(
        database.sql(oldest).await,
        "0",
        "a further prompt does not send a thread to the back"
    );
    let listed = full
        .threads()
        .list(&greenroom::store::Filter::default().user("kim"))
        .await
        .unwrap();
    assert!(
        listed.len() == 50
            && listed
                .iter()
                .all(|thread| thread.status == ThreadStatus::Interrupted)
    );

    let other = taker(
        builder(&free, [Agent::new("a")]).limits(Limits::default().runs(4)),
        &database.address(""),
    )
    .await;
    for (thread, run) in runs.iter().enumerate() {
        until_status(&other, &thread.to_string(), ThreadStatus::Idle).await;
        assert_eq!(
            *other
                .threads()
                .events(&thread.to_string(), 0)
                .await
                .unwrap()[0]
                .run,
            **run
        );
    }
    assert_eq!((busy.requests().len(), free.requests().len()), (1, 51));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_enqueued_run_takes_the_place_of_a_parked_or_waiting_one_whoever_claims_the_thread_first()
 {
    let (database, gate, paid) = (Database::start().await, Gate::new(), Counter::default());
    let model = Scripted::new()
        .on("a", calls(&["pay"]))
        .on("a", behind(&gate, ""))
        .always("a", "ok");
    let team = || {
        builder(
            &model,
            [Agent::new("a").tool(paid.tool("pay").needs_approval())],
        )
    };
    let visitor = node(team(), &database.address("")).await;
    visitor.thread("waiting").ask("pay").await.unwrap();
    let _original = visitor.thread("original").ask("one").stream();
    gate.reached(1).await;
    visitor
        .threads()
        .fork("original", "parked", None)
        .await
        .unwrap();

    for thread in ["waiting", "parked"] {
        visitor.thread(thread).ask("two").enqueue().await.unwrap();
        visitor.thread(thread).approve("none").await.unwrap_err();
    }
    let taker = taker(team(), &database.address("")).await;

    for thread in ["waiting", "parked"] {
        until_status(&taker, thread, ThreadStatus::Idle).await;
    }
    let told: Vec<_> = model.requests()[2..]
        .iter()
        .map(|request| said(request).pop().unwrap())
        .collect();
    assert_eq!((told, paid.count()), (vec!["two".into(); 2], 0));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_thousand_awake_threads_share_a_few_connections() {
    let (database, gate) = (Database::start().await, Gate::new());
    let model = Scripted::new().always("a", behind(&gate, "ok"));
    let runtime = node(
        builder(&model, [Agent::new("a")]),
        &database.address("connections=2"),
    )
    .await;
    let runs: Vec<_> = (0..1000).map(|_| runtime.ask("go").into_future()).collect();
    soon(gate.reached(1000)).await;

    let count = database
        .sql("SELECT count(*) FROM pg_stat_activity WHERE application_name = 'greenroom'")
        .await;
    assert!(count.parse::<u32>().unwrap() <= 5, "{count}");

    gate.open();
    soon(futures::future::try_join_all(runs)).await.unwrap();
    runtime.shutdown().await;
    let left = "SELECT (SELECT count(*) FROM greenroom.threads) + (SELECT count(*) FROM \
                greenroom.entries)";
    assert_eq!(database.sql(left).await, "0");
}

#[cfg(feature = "server")]
#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn of_two_users_who_begin_one_thread_on_two_nodes_one_gets_it() {
    use greenroom::middleware::{Halt, Middleware};
    use greenroom::server::{Caller, Server};

    use crate::serving::{Client, send};

    /// Keeps both requests from being stored until both have found the thread to be nobody's.
    struct Hold(Gate);

    #[greenroom::async_trait]
    impl Middleware for Hold {
        async fn before_run(&self, _: &greenroom::Context, prompt: String) -> Result<String, Halt> {
            self.0.pass().await;
            Ok(prompt)
        }
    }

    let (gate, model) = (Gate::new(), Scripted::new().always("a", calls(&["pay"])));
    let agent = Agent::new("a").tool(Counter::default().tool("pay").needs_approval());
    let nodes = pair(Fault::None, || {
        builder(&model, [agent.clone()]).middleware(Hold(gate.clone()))
    })
    .await;
    let ask = async |runtime: &Runtime, user: &'static str| {
        let server = Server::new(runtime.clone())
            .authenticate(move |_| async move { Some(Caller::user(user)) });
        let client = Client::of(server.router()).await;
        let (_, answer) =
            send(client.post("/v1/threads/t/runs?wait=true", json!({"prompt": user}))).await;
        (
            answer.to_string().contains("pay"),
            send(client.get("/v1/threads/t")).await.0 == 200,
        )
    };
    let release = async { (gate.reached(2).await, gate.open()) };

    let (kim, lee, _) =
        soon(async { tokio::join!(ask(&nodes.holder, "kim"), ask(&nodes.guest, "lee"), release) })
            .await;

    assert!(
        [(kim, lee), (lee, kim)].contains(&((true, true), (false, false))),
        "{kim:?} {lee:?}"
    );
    assert_eq!(model.requests().len(), 1);
}
