//! The stream of all of a thread's events.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use greenroom::model::{Progress, Reply, Request};
use greenroom::server::{Caller, Server};
use greenroom::testing::{Gate, Scripted};
use greenroom::{Agent, Flow, Model, ModelError, ModelErrorKind, Runtime};
use reqwest::Response;
use serde_json::{Value, json};

use super::{Client, read_until, send, types};
use crate::support::*;

const EVENTS: &str = "/v1/threads/t/events";

async fn watch(client: &Client, user: &str, last_id: &str) -> Response {
    let request = client
        .get(EVENTS)
        .header("x-user", user)
        .header("last-event-id", last_id);
    request
        .header("accept", "text/event-stream")
        .send()
        .await
        .unwrap()
}

/// The thread's committed events of one type.
async fn of_type(client: &Client, kind: &str) -> Vec<Value> {
    let (_, events) = send(client.get(EVENTS)).await;
    let events = events.as_array().unwrap().iter();
    events
        .filter(|event| event["type"] == kind)
        .cloned()
        .collect()
}

#[tokio::test]
async fn it_gives_the_past_then_an_overview_and_then_every_later_run() {
    let runtime = start(&Scripted::new().always("a", "Done."), [Agent::new("a")]).await;
    let client = Client::by_header(&runtime).await;
    let thread = runtime.thread("t");
    thread.ask("First").user("kim").await.unwrap();

    let past = read_until(watch(&client, "kim", "0").await, "thread").await;
    let run = "run_started agent_started prompted text model_replied agent_finished";
    assert_eq!(types(&past), format!("{run} thread"));
    assert_eq!(
        (&past[2].1["text"], &past[2].1["from"]),
        (&json!("First"), &json!("kim"))
    );
    let (id, overview) = past.last().unwrap();
    assert_eq!(id, "");
    assert_eq!(
        (&overview["title"], &overview["unread"]),
        (&json!("First"), &json!([]))
    );

    let rest = watch(&client, "kim", &past[5].0).await;
    thread.ask("Second").user("kim").await.unwrap();
    let mut later = read_until(rest, "agent_finished").await;
    later.retain(|(_, event)| event["index"].is_u64() && event["type"] != "text");
    assert_eq!(types(&later), run.replace(" text", ""));
    assert_eq!(later[2].1["text"], "Second");

    assert_eq!(watch(&client, "lee", "0").await.status(), 404);
    assert_eq!(watch(&client, "kim", "nonsense").await.status(), 400);
}

/// Reasons and begins its reply, and says the rest once its gate is open.
struct Halting(Gate);

#[greenroom::async_trait]
impl Model for Halting {
    fn name(&self) -> &str {
        "halting"
    }

    async fn reply(&self, _: &Request, progress: &Progress) -> Result<Reply, ModelError> {
        progress.reasoning("Void.\n");
        progress.retry(
            &ModelError::new(ModelErrorKind::Rejected, "busy"),
            Duration::ZERO,
        );
        progress.reasoning("Hm.\n");
        progress.text("So far");
        self.0.pass().await;
        progress.text(", so good.");
        Ok(Reply::text("So far, so good."))
    }
}

#[tokio::test]
async fn a_reader_who_comes_in_mid_reply_gets_its_start_at_once() {
    let gate = Gate::new();
    let builder = Runtime::builder(Halting(gate.clone())).agent(Agent::new("a"));
    let runtime = builder.start().await.unwrap();
    let client = Client::by_header(&runtime).await;
    let _run = runtime.thread("t").ask("Go").user("kim").stream();
    gate.reached(1).await;

    let past = read_until(watch(&client, "kim", "0").await, "thread").await;
    assert_eq!(
        types(&past),
        "run_started agent_started prompted reasoning text thread"
    );
    assert_eq!(
        json!([past[3].1["text"], past[4].1["text"]]),
        json!(["Hm.\n", "So far"])
    );

    let whole = watch(&client, "kim", "0").await;
    gate.open();
    let events = read_until(whole, "agent_finished").await;
    let texts = events.iter().filter(|(_, event)| event["type"] == "text");
    let text: String = texts
        .filter_map(|(_, event)| event["text"].as_str())
        .collect();
    assert_eq!(text, "So far, so good.");
    assert_eq!(of_type(&client, "model_replied").await[0]["retries"], 1);
}

#[tokio::test]
async fn it_ends_when_the_thread_is_deleted_or_given_to_another_user() {
    let runtime = start(&Scripted::new().always("a", "Done."), [Agent::new("a")]).await;
    let client = Client::by_header(&runtime).await;
    let thread = runtime.thread("t");
    thread.ask("Mine").user("kim").await.unwrap();

    let kims = watch(&client, "kim", "0").await;
    thread.ask("Secret").user("lee").reassign().await.unwrap();
    let seen = json!(read_until(kims, "").await).to_string();
    assert!(!seen.contains("Secret"), "{seen}");

    let lees = watch(&client, "lee", "0").await;
    runtime.threads().delete("t").await.unwrap();
    read_until(lees, "").await;
    assert_eq!(watch(&client, "lee", "0").await.status(), 404);
}

#[tokio::test]
async fn it_ends_when_its_credentials_no_longer_hold() {
    let runtime = start(&Scripted::new().always("a", "Done."), [Agent::new("a")]).await;
    runtime.thread("t").ask("Go").await.unwrap();
    let is_valid = Arc::new(AtomicBool::new(true));
    let checked = is_valid.clone();
    let server = Server::new(runtime).authenticate(move |_| {
        std::future::ready(
            checked
                .load(Ordering::SeqCst)
                .then(|| Caller::operator("boss")),
        )
    });
    let client = Client::of(server.router()).await;

    let stream = watch(&client, "", "0").await;
    is_valid.store(false, Ordering::SeqCst);
    tokio::time::pause();
    tokio::time::advance(Duration::from_secs(31)).await;
    tokio::time::resume();

    read_until(stream, "").await;
    assert_eq!(watch(&client, "", "0").await.status(), 401);
}

#[tokio::test]
async fn messages_are_listed_until_they_are_read_and_can_be_taken_back() {
    let gate = Gate::new();
    let model = Scripted::new()
        .on("a", behind(&gate, "Never."))
        .always("a", "Done.");
    let runtime = start(&model, [Agent::new("a")]).await;
    let client = Client::by_header(&runtime).await;
    let thread = runtime.thread("t");
    let unread = async || {
        let frames = read_until(watch(&client, "kim", "0").await, "thread").await;
        frames.last().unwrap().1["unread"].clone()
    };
    let discard = async |user: &str, message: &Value| {
        let path = format!("/v1/threads/t/unread/{}", message["id"].as_str().unwrap());
        send(
            client
                .request(reqwest::Method::DELETE, &path)
                .header("x-user", user),
        )
        .await
        .0
    };

    let run = thread.ask("Go").user("kim").stream();
    gate.reached(1).await;
    for text in ["Forget this", "Keep this"] {
        thread.steer(text).user("kim").await.unwrap();
    }
    let mut queued = thread.ask("Later").user("kim").stream();
    queued.accepted().await.unwrap();
    let listed = unread().await;
    let summary = listed
        .as_array()
        .unwrap()
        .iter()
        .map(|it| json!([it["text"], it["is_prompt"]]));
    assert_eq!(
        summary.collect::<Value>(),
        json!([
            ["Forget this", false],
            ["Keep this", false],
            ["Later", true]
        ])
    );
    assert_eq!(listed[2]["id"], queued.id().unwrap());
    assert_eq!(discard("kim", &listed[0]).await, 409);

    thread.cancel().await.unwrap();
    run.await.unwrap();
    assert_eq!(discard("lee", &listed[0]).await, 404);
    eventually(async || discard("kim", &listed[0]).await == 204).await;
    assert_eq!(discard("kim", &listed[0]).await, 404);
    assert_eq!(unread().await, json!([listed[1]]));

    thread.ask("Again").user("kim").await.unwrap();
    let read = of_type(&client, "message_read").await;
    assert_eq!((read.len(), &read[0]["text"]), (1, &json!("Keep this")));
    assert_eq!(unread().await, json!([]));
}

#[tokio::test]
async fn a_steering_message_with_a_key_is_read_once() {
    let gate = Gate::new();
    let model = Scripted::new()
        .on("a", behind(&gate, "One."))
        .always("a", "Two.");
    let runtime = start(&model, [Agent::new("a")]).await;
    let client = Client::by_header(&runtime).await;
    let steer = async |key: &str| {
        let body = json!({"message": "Hurry.", "key": key});
        send(client.post("/v1/threads/t/steer", body)).await.0
    };

    let run = runtime.thread("t").ask("Go").stream();
    gate.reached(1).await;
    assert_eq!(
        tokio::join!(steer("k"), steer("k"), steer("other")),
        (204, 204, 204)
    );
    gate.open();
    run.await.unwrap();

    assert_eq!(steer("k").await, 204);
    assert_ne!(steer("late").await, 204);
    assert_eq!(of_type(&client, "message_read").await.len(), 2);
}

#[tokio::test]
async fn events_tell_how_a_wait_was_ended_but_not_a_signals_value() {
    let lead = Agent::workflow("a", async |flow: Flow| {
        flow.call("pay", json!({"sum": 1})).await.ok();
        flow.call("pay", json!({"sum": 2})).await.ok();
        let _: String = flow.ask_user("Which?").await?;
        let _: String = flow.signal("ci").await?;
        let _: String = flow.signal("by id").await?;
        let _: Value = flow.signal("refused").await.unwrap_or_default();
        Ok("Done.")
    });
    let pay = Counter::default().tool("pay").needs_approval();
    let runtime = start(&Scripted::new(), [lead.tool(pay)]).await;
    let client = Client::by_header(&runtime).await;
    let thread = runtime.thread("t");

    let waiting = thread.ask("Go").await.unwrap();
    let waiting = thread
        .reject(&waiting.waits[0].id, "Too little.")
        .await
        .unwrap();
    let edit = thread
        .approve(&waiting.waits[0].id)
        .arguments(json!({"sum": 3}));
    let waiting = edit.await.unwrap();
    thread.answer(&waiting.waits[0].id, "This").await.unwrap();
    let run = thread.signal("ci", "hunter2").await.unwrap().unwrap();
    let waiting = run.await.unwrap();
    let waiting = thread
        .answer(&waiting.waits[0].id, "hunter2")
        .await
        .unwrap();
    thread
        .reject(&waiting.waits[0].id, "hunter2")
        .await
        .unwrap();

    let decided = of_type(&client, "approval_decided").await;
    assert_eq!(decided[0]["reason"], "Too little.");
    assert_eq!(decided[1]["arguments"], json!({"sum": 3}));
    let ended = of_type(&client, "wait_ended").await;
    assert_eq!((ended.len(), &ended[0]["answer"]), (4, &json!("This")));
    assert!(
        !send(client.get(EVENTS))
            .await
            .1
            .to_string()
            .contains("hunter2")
    );
}

#[tokio::test]
async fn a_wait_that_a_workflow_drops_ends_with_an_event() {
    let lead = Agent::workflow("a", async |flow: Flow| {
        tokio::select! {
            answer = flow.ask_user::<String>("Which?").into_future() => drop(answer),
            signal = flow.signal::<Value>("never mind").into_future() => drop(signal),
        }
        let _: Value = flow.signal("end").await?;
        Ok("Done.")
    });
    let runtime = start(&Scripted::new(), [lead]).await;
    let client = Client::by_header(&runtime).await;
    let thread = runtime.thread("t");

    let waiting = thread.ask("Go").await.unwrap();
    let question = waiting
        .waits
        .iter()
        .find(|wait| wait.needs_person())
        .unwrap();
    thread
        .signal("never mind", ())
        .await
        .unwrap()
        .unwrap()
        .await
        .unwrap();

    let abandoned = of_type(&client, "step_abandoned").await;
    assert_eq!(
        (abandoned.len(), &abandoned[0]["call"]),
        (1, &json!(question.call()))
    );
}
