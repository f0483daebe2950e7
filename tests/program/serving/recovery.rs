//! `serve` is killed, and another process carries its runs on.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use greenroom::testing::Gate;
use serde_json::{Value, json};

use super::{Served, json_of};
use crate::project::*;
use crate::server::{FINISH, Server, calls, delta, says, streams};

/// Fails a test that would otherwise hang.
async fn soon<T>(work: impl Future<Output = T>) -> T {
    let work = tokio::time::timeout(Duration::from_mins(1), work);
    work.await.expect("it hangs")
}

async fn start_run(served: &Served, thread: &str) -> String {
    let runs = format!("/v1/threads/{thread}/runs");
    let accepted = json_of(served.request(&runs, Some(json!({"prompt": thread})))).await;
    format!("{runs}/{}", accepted["run"].as_str().unwrap())
}

/// Waits until `count` threads have this status, and gives their ids. Listing resumes nothing.
async fn until_listed(served: &Served, status: &str, count: usize) -> Vec<Value> {
    let path = format!("/v1/threads?status={status}");
    soon(async {
        loop {
            let listed = json_of(served.request(&path, None)).await;
            let threads = listed.as_array().unwrap();
            if threads.len() >= count {
                return threads.iter().map(|thread| thread["id"].clone()).collect();
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    })
    .await
}

#[tokio::test]
async fn the_run_of_a_killed_server_is_finished_by_another_on_the_same_file() {
    let gate = Gate::new();
    let held = gate.clone();
    let model = Server::start(move |_, number| {
        let gate = held.clone();
        async move {
            if number == 0 {
                gate.pass().await;
            }
            says("Done.")
        }
    });
    let model = model.await;
    let project = Project::new("[agents.a]", &model.url);
    let doomed = Served::start(&project, &[]).await;
    let survivor = Served::start(&project, &[]).await;
    let run = start_run(&doomed, "t").await;
    gate.reached(1).await;
    let standing = json_of(survivor.request(&run, None)).await;
    assert_eq!(standing["status"], "running");

    doomed.kill().await;

    until_listed(&survivor, "idle", 1).await;
    assert_eq!(json_of(survivor.request(&run, None)).await["text"], "Done.");
    assert_eq!(model.received().len(), 2);
}

#[tokio::test]
async fn of_twenty_runs_only_the_one_that_kills_the_server_is_parked_and_the_log_names_it() {
    let fatal = Gate::new();
    let others = Gate::new();
    let gates = [fatal.clone(), others.clone()];
    let model = Server::start(move |body, _| {
        let [fatal, others] = gates.clone();
        async move {
            let is_guilty = body["messages"].to_string().contains("t07");
            if is_guilty { fatal } else { others }.pass().await;
            // Slower than the kill, so that no run ends while the guilty one is tried beside it.
            tokio::time::sleep(Duration::from_millis(100)).await;
            says("Done.")
        }
    });
    let model = model.await;
    let project = Project::new("[agents.a]", &model.url);
    let first = Served::start(&project, &[]).await;
    for number in 0..20 {
        start_run(&first, &format!("t{number:02}")).await;
    }
    fatal.reached(1).await;
    first.kill().await;
    others.open();

    for tries in 1..=5 {
        let served = Served::start(&project, &[]).await;
        soon(fatal.reached(1 + tries)).await;
        served.kill().await;
    }

    let last = Served::start(&project, &[]).await;
    until_listed(&last, "idle", 19).await;
    assert_eq!(until_listed(&last, "parked", 1).await, ["t07"]);
    let log = last.log().await;
    let warnings: Vec<_> = log.lines().filter(|line| line.contains("parked")).collect();
    assert!(
        matches!(warnings[..], [line] if line.contains("t07")),
        "{log}"
    );
}

/// A client of server-sent events, which keeps what it has had across connections.
#[derive(Default)]
struct Client {
    events: Vec<Value>,
    ids: Vec<String>,
}

impl Client {
    async fn connect(&self, served: &Served, path: &str) -> Connection {
        let mut request = served.request(path, None);
        if let Some(id) = self.ids.last() {
            request = request.header("last-event-id", id);
        }
        Connection::new(request).await
    }

    async fn read_until(&mut self, connection: &mut Connection, is_last: impl Fn(&Value) -> bool) {
        loop {
            let (id, event) = soon(connection.next()).await;
            let is_last = is_last(&event);
            self.ids.push(id);
            self.events.push(event);
            if is_last {
                return;
            }
        }
    }

    /// The text of an agent, without what the client was told to discard.
    fn text_of(&self, agent: &str) -> String {
        let mut text = String::new();
        for event in self.events.iter().filter(|event| event["agent"] == agent) {
            match event["type"].as_str().unwrap() {
                "text" => text += event["text"].as_str().unwrap(),
                "model_retry" | "agent_restarted" => text.clear(),
                _ => {}
            }
        }
        text
    }
}

struct Connection {
    response: reqwest::Response,
    unread: String,
}

impl Connection {
    async fn new(request: reqwest::RequestBuilder) -> Self {
        let response = request.send().await.unwrap();
        assert_eq!(response.status(), 200);
        Self {
            response,
            unread: String::new(),
        }
    }

    async fn next(&mut self) -> (String, Value) {
        loop {
            let Some(end) = self.unread.find("\n\n") else {
                let chunk = self.response.chunk().await.unwrap();
                self.unread += std::str::from_utf8(&chunk.expect("the stream ended")).unwrap();
                continue;
            };
            let frame: String = self.unread.drain(..end + 2).collect();
            let field = |name| frame.lines().find_map(|line| line.strip_prefix(name));
            if let Some(data) = field("data: ") {
                let id = field("id: ").unwrap_or_default();
                return (id.into(), serde_json::from_str(data).unwrap());
            }
        }
    }
}

const FAN_OUT: &str = "
    [agents.lead]
    instructions = 'lead'
    subagents = ['quick', 'slow']
    [agents.quick]
    instructions = 'quick'
    [agents.slow]
    instructions = 'slow'";

/// `slow` stops halfway through its reply until it has been asked three times.
async fn fan_out_model() -> Server {
    let slow_calls = AtomicUsize::new(0);
    Server::replying(move |body, _| {
        let messages = body["messages"].as_array().unwrap();
        let question = json!({"question": "?"});
        let text = match messages[0]["content"].as_str().unwrap() {
            "lead" if messages.len() == 2 => {
                return calls(&[("ask_quick", question.clone()), ("ask_slow", question)]);
            }
            "slow" if slow_calls.fetch_add(1, Ordering::Relaxed) < 2 => {
                return streams(delta(json!({"content": "slow an"})), false);
            }
            agent => format!("{agent} answer"),
        };
        if body["stream"] == true {
            streams(delta(json!({"content": text})) + FINISH, true)
        } else {
            says(&text)
        }
    })
    .await
}

/// Which process a client comes back to.
pub(crate) enum Successor {
    /// One that starts after the kill.
    Restarted,
    /// One that ran all along.
    #[cfg(feature = "postgres")]
    OtherNode,
}

/// Kills a server in a fan-out, and checks what a client has that reconnects to its successor.
pub(crate) async fn reconnect_after_a_kill(arguments: &[&str], successor: Successor) {
    let model = fan_out_model().await;
    let project = Project::new(FAN_OUT, &model.url);
    let doomed = Served::start(&project, arguments).await;
    let other_node = match successor {
        Successor::Restarted => None,
        #[cfg(feature = "postgres")]
        Successor::OtherNode => Some(Served::start(&project, arguments).await),
    };
    let ask = doomed.request("/v1/threads/t/runs", Some(json!({"prompt": "Go."})));
    let mut connection = Connection::new(ask.header("accept", "text/event-stream")).await;
    let mut client = Client::default();
    let has_finished = |event: &Value| event["type"] == "tool_finished";
    let is_half = |event: &Value| event["text"] == "slow an";
    while !(client.events.iter().any(has_finished) && client.events.iter().any(is_half)) {
        client.read_until(&mut connection, |_| true).await;
    }
    let kill = doomed.request("/v1/threads/t/kill", Some(json!({"agent": "slow"})));
    assert!(kill.send().await.unwrap().status().is_success());
    client.read_until(&mut connection, is_half).await;

    doomed.kill().await;
    let served = match other_node {
        Some(served) => served,
        None => Served::start(&project, arguments).await,
    };
    let run = client.events[0]["run"].as_str().unwrap();
    let path = format!("/v1/threads/t/runs/{run}/events");
    let mut connection = client.connect(&served, &path).await;
    let is_end = |event: &Value| event["type"] == "run_finished";
    client.read_until(&mut connection, is_end).await;

    assert!(client.events.iter().all(|event| event["type"] != "reset"));
    for agent in ["quick", "slow"] {
        assert_eq!(client.text_of(agent), format!("{agent} answer"));
    }
    assert_eq!(client.events.last().unwrap()["text"], "lead answer");
    // A live reader gets text in pieces, which are not committed.
    let is_step = |event: &&Value| event["index"].is_number() && event["type"] != "text";
    let journal = json_of(served.request("/v1/threads/t/events", None)).await;
    let stored: Vec<_> = journal.as_array().unwrap().iter().filter(is_step).collect();
    let seen: Vec<_> = client.events.iter().filter(is_step).collect();
    assert_eq!(seen, stored);
    assert!(stored.iter().all(|event| event["at"].as_u64() > Some(0)));
    let restarts = stored.iter().filter(|it| it["type"] == "agent_restarted");
    assert_eq!(
        restarts.map(|it| &it["agent"]).collect::<Vec<_>>(),
        ["slow"]
    );
    for (id, event) in client.ids.iter().zip(&client.events) {
        if is_step(&event) {
            assert_eq!(*id, format!("{}.{}", event["position"], event["index"]));
        }
    }
    let over = served.request(&path, None);
    let over = over.header("last-event-id", client.ids.last().unwrap());
    assert_eq!(over.send().await.unwrap().status(), 204);
    let far = format!("/v1/threads/t/events?after={}", u64::MAX);
    assert_eq!(json_of(served.request(&far, None)).await, json!([]));
}

#[tokio::test]
async fn a_client_that_comes_back_after_a_kill_has_each_committed_event_once() {
    reconnect_after_a_kill(&[], Successor::Restarted).await;
}
