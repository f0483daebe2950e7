//! Real processes on a real PostgreSQL.

#[path = "../common/postgres.rs"]
mod postgres;
mod tls;

use std::collections::HashSet;
use std::sync::Mutex;
use std::time::Duration;

use futures::{StreamExt, stream};
use postgres::{Database, PASSWORD, signal};
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::project::*;
use crate::server::{Server, calls, says};
use crate::serving::recovery::{Successor, reconnect_after_a_kill};
use crate::serving::{Served, json_of};

const THREADS: usize = 1000;
const TEAM: &str = "
    [agents.lead]
    instructions = 'lead'
    subagents = ['a', 'b']
    handoffs = ['closer']
    [agents.a]
    instructions = 'expert'
    [agents.b]
    instructions = 'expert'
    [agents.closer]
    instructions = 'closer'
    tools = ['till_pay']
    approve = ['till_pay']
    [mcp.till]
    command = 'python3'
    args = ['till_server.py']";

/// The lead asks both experts and hands off. The closer pays for the order that the prompt names,
/// and repeats the result.
async fn shop() -> (Project, Server) {
    let reply = async |body: Value, _| {
        tokio::time::sleep(Duration::from_millis(100)).await;
        let (messages, question) = (
            body["messages"].as_array().unwrap(),
            json!({"question": "?"}),
        );
        let has_paid = body["messages"].to_string().contains("till_pay");
        match messages[0]["content"].as_str().unwrap() {
            "lead" if messages.len() == 2 => {
                calls(&[("ask_a", question.clone()), ("ask_b", question)])
            }
            "lead" => calls(&[("transfer_to_closer", json!({}))]),
            "closer" if has_paid => says(messages.last().unwrap()["content"].as_str().unwrap()),
            "closer" => calls(&[("till_pay", json!({"order": messages[1]["content"]}))]),
            _ => says("advice"),
        }
    };
    let server = Server::start(reply).await;
    let mut project = Project::new(TEAM, &server.url);
    project.write("till_server.py", include_str!("../mcp/till_server.py"));
    project.env.push(("PATH", std::env::var("PATH").unwrap()));
    (project, server)
}

/// Sends each request to the next node that is up, as a load balancer would.
struct Balancer {
    nodes: Vec<Served>,
    up: Mutex<Vec<usize>>,
    sent: Mutex<usize>,
}

impl Balancer {
    /// `None` if the node or the database was away.
    async fn try_send(&self, path: &str, body: Option<Value>) -> Option<(u16, Value)> {
        let node = {
            let (up, mut sent) = (self.up.lock().unwrap(), self.sent.lock().unwrap());
            *sent += 1;
            &self.nodes[up[*sent % up.len()]]
        };
        let response = node
            .request(path, body)
            .timeout(Duration::from_secs(20))
            .send()
            .await
            .ok()?;
        let (status, body) = (response.status().as_u16(), response.bytes().await.ok()?);
        (status != 503).then(|| (status, serde_json::from_slice(&body).unwrap()))
    }

    async fn send(&self, path: &str, body: Option<Value>) -> (u16, Value) {
        loop {
            match self.try_send(path, body.clone()).await {
                Some(answer) => return answer,
                None => tokio::time::sleep(Duration::from_millis(100)).await,
            }
        }
    }

    /// Sees one order through, and gives the closer's answer.
    async fn order(&self, order: usize) -> String {
        let thread = format!("/v1/threads/order-{order}");
        let ask = json!({"prompt": format!("order-{order}"), "key": "once", "enqueue": order.is_multiple_of(3)});
        let (status, accepted) = self.send(&format!("{thread}/runs"), Some(ask)).await;
        assert!(status == 202 || status == 200, "{accepted}");
        let run = format!(
            "{thread}/runs/{}?wait=true",
            accepted["run"].as_str().unwrap()
        );
        loop {
            let (_, standing) = self.send(&run, None).await;
            match standing["status"].as_str() {
                Some("answered") => return standing["text"].as_str().unwrap().into(),
                Some("waiting") => {
                    let approval = format!(
                        "{thread}/approvals/{}",
                        standing["approvals"][0]["id"].as_str().unwrap()
                    );
                    // A refusal means that a try whose answer was lost got through.
                    self.send(&approval, Some(json!({"approved": true}))).await;
                }
                _ => panic!("order {order}: {standing}"),
            }
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn three_nodes_finish_every_run_through_a_kill_a_freeze_and_a_restart_of_the_database() {
    let (mut database, (project, _model)) = (Database::start().await, shop().await);
    let arguments = ["--store", &database.address("lease=3s")];
    let start = || Served::start(&project, &arguments);
    let nodes = futures::future::join_all([start(), start(), start()]).await;
    let balancer = Balancer {
        nodes,
        up: Mutex::new(vec![0, 1, 2]),
        sent: Mutex::default(),
    };
    let done = watch::Sender::new(0);
    let order = async |order| {
        (
            balancer.order(order).await,
            done.send_modify(|done| *done += 1),
        )
            .0
    };
    let orders = stream::iter(0..THREADS)
        .map(order)
        .buffer_unordered(100)
        .collect::<Vec<_>>();

    let faults = async {
        let reach = async |share| {
            drop(
                done.subscribe()
                    .wait_for(|done| *done >= THREADS * share / 10)
                    .await,
            )
        };
        let leases = async |database: &Database, count| {
            while database.sql("SELECT count(*) FROM greenroom.nodes").await != count {
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        };
        reach(1).await;
        signal("KILL", balancer.nodes[0].process());
        *balancer.up.lock().unwrap() = vec![1, 2];
        leases(&database, "2").await;
        reach(4).await;
        signal("STOP", balancer.nodes[1].process());
        leases(&database, "1").await;
        signal("CONT", balancer.nodes[1].process());
        leases(&database, "2").await;
        reach(7).await;
        database.crash().await;
        tokio::time::sleep(Duration::from_secs(1)).await;
        database.launch(&[]).await;
    };
    let all = tokio::time::timeout(Duration::from_mins(10), async {
        tokio::join!(orders, faults).0
    });
    let answers = all
        .await
        .unwrap_or_else(|_| panic!("only {} runs finished", *done.borrow()));

    let paid = std::fs::read_to_string(project.path("paid.txt")).unwrap();
    let (payments, known) = (
        paid.lines().count(),
        answers.iter().filter(|answer| *answer == "paid").count(),
    );
    assert_eq!(
        paid.lines().collect::<HashSet<_>>().len(),
        payments,
        "an order was paid twice"
    );
    assert!(
        known <= payments
            && answers
                .iter()
                .all(|answer| answer == "paid" || answer.contains("unknown"))
    );
    let count = async |rows: &str| {
        database
            .sql(&format!("SELECT count(*) FROM ({rows}) AS found"))
            .await
    };
    let interleaved = "SELECT FROM greenroom.entries GROUP BY thread, epoch HAVING max(position) \
                       - min(position) >= count(*)";
    assert_eq!(count(interleaved).await, "0", "a thread had two writers");
    let with = |record: &str| {
        format!("SELECT FROM greenroom.entries WHERE position('\"{record}\"' IN body) > 0")
    };
    for (record, each) in [
        ("opened", 3),
        ("replied", 6),
        ("transferred", 1),
        ("decided", 1),
        ("call_started", 1),
    ] {
        assert_eq!(
            count(&with(record)).await,
            (each * THREADS).to_string(),
            "{record}"
        );
    }
    let recovered = count(&with("recovered")).await;
    println!(
        "{recovered} recoveries, {payments} payments, {} outcomes unknown",
        THREADS - known
    );
    assert_ne!(recovered, "0", "no fault hit a run");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_store_is_copied_and_its_approval_is_decided_there_and_no_password_is_shown() {
    let (database, (project, _model)) = (Database::start().await, shop().await);
    let address = database.address("");
    let waiting = project
        .run(&["run", "team.toml", "order", "--thread", "t"])
        .await;
    assert_eq!(waiting.code, Some(3), "{waiting:?}");

    project
        .run(&["store", "copy", ".greenroom/store.db", &address])
        .await
        .gave(0, "")
        .noted("threads copied: 1");

    let pending = project
        .run(&["approvals", "--json", "--store", &address])
        .await
        .events()
        .remove(0);
    let approve = [
        "approve",
        "team.toml",
        "--thread",
        "t",
        "--store",
        &address,
        pending["id"].as_str().unwrap(),
    ];
    project.run(&approve).await.gave(0, "paid\n");
    let wrong = address.replace('@', "x@");
    for (arguments, code, note) in [
        (
            &["run", "team.toml", "order", "--store", &address][..],
            3,
            "--store ADDRESS",
        ),
        (
            &["run", "team.toml", "order", "--store", &wrong],
            1,
            "password authentication failed",
        ),
        (
            &["store", "copy", ".greenroom/store.db", &address],
            1,
            "is not empty",
        ),
        (
            &["store", "copy", &address, "back.db"],
            2,
            "takes the path of a SQLite file, and then",
        ),
        (
            &["threads", "list", "--store", &address.replace("//", "/")],
            1,
            "must begin with `postgres://`",
        ),
        (
            &["store", "copy", "none.db", &address],
            2,
            "there is no store at none.db",
        ),
    ] {
        let ran = project.run(arguments).await;
        assert!(
            ran.noted(note).code == Some(code) && !ran.err.contains(PASSWORD),
            "{ran:?}"
        );
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn another_node_streams_a_run_from_its_beginning_with_each_event_once() {
    let (database, (project, _model)) = (Database::start().await, shop().await);
    let arguments = ["--store", &database.address("")];
    let (one, other) = (
        Served::start(&project, &arguments).await,
        Served::start(&project, &arguments).await,
    );
    let run =
        json_of(one.request("/v1/threads/t/runs", Some(json!({"prompt": "order"})))).await["run"]
            .take();

    let events = other.request(
        &format!("/v1/threads/t/runs/{}/events", run.as_str().unwrap()),
        None,
    );
    let events = events.send().await.unwrap().text().await.unwrap();

    for (kind, count) in [
        ("run_started", 1),
        ("model_replied", 5),
        ("approval_requested", 1),
        ("run_finished", 1),
    ] {
        assert_eq!(
            events.matches(&format!(r#""type":"{kind}""#)).count(),
            count,
            "{kind} in {events}"
        );
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_client_that_comes_back_to_another_node_has_each_committed_event_once() {
    let database = Database::start().await;
    let arguments = ["--store", &database.address("lease=2s")];
    reconnect_after_a_kill(&arguments, Successor::OtherNode).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_killed_server_loses_nothing_of_a_schedule() {
    let database = Database::start().await;
    crate::schedules::survive_kills(&["--store", &database.address("lease=2s")]).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn each_kind_of_wait_outlasts_kill_9() {
    let database = Database::start().await;
    crate::waits::survive_kills(&["--store", &database.address("")]).await;
}
