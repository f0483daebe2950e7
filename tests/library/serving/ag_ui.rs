//! AG-UI's requests, and its streams as far as its official client is not needed to judge them.

use greenroom::model::Reply;
use greenroom::policy::Guardrail;
use greenroom::store::Memory;
use greenroom::testing::{Gate, Scripted};
use greenroom::{Agent, Runtime, Status, Tool};
use reqwest::RequestBuilder;
use serde_json::{Value, json};

use super::{Client, merged, read_all, read_until, send};
use crate::support::*;

/// Keeps its messages as a front end does.
#[derive(Default, Clone)]
struct Page {
    messages: Vec<Value>,
}

impl Page {
    fn say(&mut self, text: &str) {
        let id = format!("u{}", self.messages.len());
        self.messages
            .push(json!({"id": id, "role": "user", "content": text}));
    }

    fn request(&self, client: &Client, fields: Value) -> RequestBuilder {
        let input = json!({"threadId": "t", "runId": "r", "messages": self.messages});
        client.post("/ag-ui", merged(input, fields))
    }

    /// Gives the last event.
    async fn run(&mut self, client: &Client, fields: Value) -> Value {
        let mut events = read_all(self.request(client, fields).header("x-user", "kim")).await;
        for event in &events {
            self.apply(event);
        }
        events.pop().unwrap()
    }

    fn apply(&mut self, event: &Value) {
        match event["type"].as_str().unwrap() {
            "MESSAGES_SNAPSHOT" => self.messages = event["messages"].as_array().unwrap().clone(),
            "TEXT_MESSAGE_CONTENT" => {
                let message = self.message(&event["messageId"]);
                let before = message["content"].as_str().unwrap_or_default();
                message["content"] = format!("{before}{}", event["delta"].as_str().unwrap()).into();
            }
            "TOOL_CALL_START" => {
                let calls = &mut self.message(&event["parentMessageId"])["toolCalls"];
                let mut all = calls.as_array().cloned().unwrap_or_default();
                all.push(
                    json!({"id": event["toolCallId"], "function": {"name": event["toolCallName"]}}),
                );
                *calls = all.into();
            }
            "TOOL_CALL_RESULT" => {
                let result = json!({"role": "tool", "toolCallId": event["toolCallId"], "content": event["content"]});
                let message = self.message(&event["messageId"]);
                *message = merged(message.take(), result);
            }
            _ => {}
        }
    }

    fn message(&mut self, id: &Value) -> &mut Value {
        if self.messages.iter().all(|it| it["id"] != *id) {
            self.messages.push(json!({"id": id, "role": "assistant"}));
        }
        self.messages.iter_mut().find(|it| it["id"] == *id).unwrap()
    }

    /// Each message's text, and the names of its calls.
    fn shown(&self) -> Vec<String> {
        let show = |message: &Value| {
            let calls = message["toolCalls"].as_array().into_iter().flatten();
            let calls =
                calls.map(|call| format!("<{}>", call["function"]["name"].as_str().unwrap()));
            message["content"].as_str().unwrap_or_default().to_owned() + &String::from_iter(calls)
        };
        self.messages.iter().map(show).collect()
    }
}

fn resume(finished: &Value, status: &str, payload: Value) -> Value {
    let id = &finished["outcome"]["interrupts"][0]["id"];
    json!({"resume": [{"interruptId": id, "status": status, "payload": payload}]})
}

#[tokio::test]
async fn a_repeated_request_runs_nothing_again_and_gives_what_the_page_lacks() {
    let paid = Counter::default();
    let model = Scripted::new().on("a", calls(&["pay"])).on("a", "Paid.");
    let runtime = start(
        &model,
        [Agent::new("a").tool(paid.tool("pay").needs_approval())],
    )
    .await;
    let client = Client::by_header(&runtime).await;
    let mut page = Page::default();
    page.say("Pay.");
    let mut reloaded = page.clone();

    let waiting = page.run(&client, json!({})).await;
    let mut cut_off = page.clone();
    assert_eq!(
        page.run(&client, json!({})).await["outcome"],
        waiting["outcome"]
    );
    let approval = resume(&waiting, "resolved", json!({"approved": true}));
    for _ in 0..2 {
        assert_eq!(page.run(&client, approval.clone()).await["result"], "Paid.");
    }
    cut_off.run(&client, approval).await;
    reloaded.run(&client, json!({})).await;

    for page in [page, cut_off, reloaded] {
        assert_eq!(page.shown(), ["Pay.", "<pay>", "pay done", "Paid."]);
    }
    assert_eq!(paid.count(), 1);
}

#[tokio::test]
async fn half_a_reply_is_taken_back_when_the_page_comes_again_after_a_restart_of_the_server() {
    let gate = Gate::new();
    let store = Memory::new();
    let start = || {
        Runtime::builder(Halting(gate.clone()))
            .agent(Agent::new("a"))
            .store(store.clone())
            .start()
    };
    let first = start().await.unwrap();
    let client = Client::by_header(&first).await;
    let mut page = Page::default();
    page.say("Go.");

    let (last, ()) = tokio::join!(page.run(&client, json!({})), async {
        gate.reached(1).await;
        tokio::time::sleep(std::time::Duration::from_millis(50)).await;
        first.shutdown().await;
    });
    assert_eq!(
        (&last["type"], page.shown().len()),
        (&json!("RUN_ERROR"), 1)
    );
    // A kill would have left it this.
    let run = &first.threads().runs("t").await.unwrap()[0].id;
    page.messages
        .push(json!({"id": format!("{run}:1"), "role": "assistant", "content": "THE ANS"}));
    gate.open();
    page.run(&Client::by_header(&start().await.unwrap()).await, json!({}))
        .await;

    assert_eq!(page.shown(), ["Go.", "THE ANSWER"]);
}

#[tokio::test]
async fn leaving_stops_the_run_and_the_same_message_can_then_be_asked_again() {
    let gate = Gate::new();
    let model = Scripted::new()
        .on("a", behind(&gate, "Never."))
        .on("a", "Now.");
    let runtime = start(&model, [Agent::new("a")]).await;
    let client = Client::by_header(&runtime).await;
    let mut page = Page::default();
    page.say("Go.");

    let response = page
        .request(&client, json!({}))
        .header("x-user", "kim")
        .send()
        .await
        .unwrap();
    gate.reached(1).await;
    read_until(response, "RUN_STARTED").await;
    let threads = runtime.threads();
    eventually(async || threads.runs("t").await.unwrap()[0].status == Some(Status::Cancelled))
        .await;
    for _ in 0..2 {
        page.run(&client, json!({})).await;
    }

    assert_eq!(page.shown(), ["Go.", "Now."]);
    model.assert_done();
}

#[tokio::test]
async fn an_interrupt_takes_only_a_fitting_answer_and_a_new_message_only_once_it_is_cancelled() {
    let model = Scripted::new()
        .on("a", asks_user("Where?", &["eu"]))
        .on("a", calls(&["pay"]))
        .on("a", "Not paid.");
    let pay = Counter::default().tool("pay").needs_approval();
    let runtime = start(&model, [Agent::new("a").tools([pay, Tool::ask_user()])]).await;
    let client = Client::by_header(&runtime).await;
    let mut page = Page::default();
    page.say("Go.");

    let asking = page.run(&client, json!({})).await;
    let wrong = page
        .run(&client, resume(&asking, "resolved", json!("mars")))
        .await;
    let approving = page
        .run(&client, resume(&asking, "resolved", json!("eu")))
        .await;
    let shapeless = page
        .run(&client, resume(&approving, "resolved", json!("yes")))
        .await;
    let unknown = page
        .run(
            &client,
            json!({"resume": [{"interruptId": "x", "status": "resolved"}]}),
        )
        .await;
    page.say("Stop.");
    let skipping = page.run(&client, json!({})).await;
    let replacing = page
        .run(&client, resume(&approving, "cancelled", Value::Null))
        .await;

    let interrupt = &asking["outcome"]["interrupts"][0];
    assert_eq!(
        [&interrupt["reason"], &interrupt["message"]],
        ["input_required", "Where?"]
    );
    assert_eq!(interrupt["responseSchema"]["enum"], json!(["eu"]));
    let codes = [wrong, shapeless, unknown, skipping].map(|event| event["code"].clone());
    assert_eq!(codes, ["input", "input", "not_found", "interrupted"]);
    assert_eq!(replacing["result"], "Not paid.");
}

#[tokio::test]
async fn a_stream_stays_for_a_short_sleep_and_a_signal_is_an_interrupt() {
    let model = Scripted::new()
        .on("a", Reply::call("sleep", json!({"seconds": 0.05})))
        .on("a", Reply::call("wait_for_signal", json!({"name": "ci"})))
        .on("a", tells_results());
    let agent = Agent::new("a").tools([Tool::sleep(), Tool::wait_for_signal()]);
    let runtime = start(&model, [agent]).await;
    let client = Client::by_header(&runtime).await;
    let mut page = Page::default();
    page.say("Go.");

    let waiting = page.run(&client, json!({})).await;
    let still = page
        .run(&client, resume(&waiting, "resolved", Value::Null))
        .await;
    runtime
        .thread("t")
        .signal("ci", "green")
        .await
        .unwrap()
        .unwrap()
        .await
        .unwrap();
    page.run(&client, resume(&waiting, "resolved", Value::Null))
        .await;

    assert_eq!(
        waiting["outcome"]["interrupts"][0]["reason"],
        "greenroom:signal"
    );
    assert_eq!(still["outcome"], waiting["outcome"]);
    assert_eq!(
        page.shown()[3..],
        ["<wait_for_signal>", "green", "The time has passed. | green"]
    );
}

#[tokio::test]
async fn a_new_thread_takes_the_pages_history_and_context_but_its_state_is_not_written() {
    let model = Scripted::new().always("b", "Hi.");
    let guardrail = Guardrail::keywords("words", ["forbidden"])
        .unwrap()
        .reply("Not that.");
    let runtime = start(
        &model,
        [Agent::new("a"), Agent::new("b").middleware(guardrail)],
    )
    .await;
    let client = Client::by_header(&runtime).await;
    let mut page = Page::default();
    page.say("Earlier.");
    page.messages
        .push(json!({"id": "x", "role": "assistant", "content": "Yes."}));
    page.say("Now.");

    let context = json!([{"description": "The page", "value": "cart"}]);
    let fields =
        json!({"context": context, "state": {"root": "/"}, "forwardedProps": {"agent": "b"}});
    page.run(&client, fields).await;
    page.say("forbidden");
    page.run(&client, json!({})).await;

    let prompt = "Now.\n[Instructions from the user's program:]\nThe page: cart\nThe state of the page: {\"root\":\"/\"}";
    assert_eq!(said(&model.requests()[0]), ["Earlier.", "Yes.", prompt]);
    assert_eq!(
        runtime
            .threads()
            .read("t")
            .await
            .unwrap()
            .state
            .iter()
            .count(),
        0
    );
    assert_eq!(page.shown()[3..], ["Hi.", "forbidden", "Not that."]);
    assert_eq!(
        send(page.request(&client, json!({})).header("x-user", "lee"))
            .await
            .0,
        404
    );
    for fields in [
        json!({"messages": [7]}),
        json!({"threadId": null}),
        json!({"resume": [{}]}),
    ] {
        assert_eq!(send(page.request(&client, fields)).await.0, 400);
    }
    for fields in [json!({"messages": []}), json!({"threadId": "\0"})] {
        assert_eq!(page.run(&client, fields).await["code"], "input");
    }
}

fn with_clock() -> Value {
    json!({"tools": [{"name": "clock", "description": "The time."}]})
}

impl Page {
    fn give_result(&mut self, finished: &Value, text: &str) {
        let call = finished["outcome"]["pendingToolCallIds"][0]
            .as_str()
            .unwrap();
        self.messages
            .push(json!({"id": text, "role": "tool", "toolCallId": call, "content": text}));
    }
}

#[tokio::test]
async fn a_message_that_comes_with_a_result_is_read_once_however_often_it_is_sent() {
    let model = Scripted::new().on("a", calls(&["clock"])).on("a", "Both.");
    let runtime = start(&model, [Agent::new("a")]).await;
    let client = Client::by_header(&runtime).await;
    let mut page = Page::default();
    page.say("Go.");
    let calling = page.run(&client, with_clock()).await;
    page.give_result(&calling, "noon");
    page.say("And this.");

    for mut page in [page.clone(), page] {
        assert_eq!(page.run(&client, with_clock()).await["result"], "Both.");
        assert_eq!(
            page.shown(),
            ["Go.", "<clock>", "noon", "And this.", "Both."]
        );
    }

    assert_has(said(&model.requests()[1]).pop().unwrap(), "And this.");
    assert_eq!(model.requests().len(), 2);
}

#[tokio::test]
async fn a_front_ends_call_is_sent_once_beside_a_refused_answer_and_a_task_that_sleeps() {
    let model = Scripted::new()
        .on(
            "a",
            Reply::call("start_worker", json!({"question": "Work."})),
        )
        .on("a", asks(&["typed"]))
        .on("a", Reply::text("Wait.").and_call("clock", json!({})))
        .on("a", "Done.")
        .on("typed", "Prose.")
        .on("typed", "{}")
        .on("worker", Reply::call("sleep", json!({"seconds": 3600})));
    let agent = Agent::new("a")
        .subagent(Agent::new("typed").output_schema(json!({"type": "object"})))
        .background(Agent::new("worker").tool(Tool::sleep()));
    let runtime = start(&model, [agent]).await;
    let client = Client::by_header(&runtime).await;
    let mut page = Page::default();
    page.say("Go.");
    page.run(&client, with_clock()).await;
    eventually(async || runtime.thread("t").waits().await.unwrap().len() == 2).await;
    let calling = page.run(&client, with_clock()).await;
    page.give_result(&calling, "noon");

    let events = read_all(page.request(&client, with_clock()).header("x-user", "kim")).await;

    assert!(
        events
            .iter()
            .all(|it| it["toolCallName"] != "clock" && it["delta"] != "Wait.")
    );
    assert_eq!(events.last().unwrap()["result"], "Done.");
}

#[tokio::test]
async fn the_pages_edit_of_the_state_stays_until_a_run_changes_that_key() {
    let count = Tool::new("count", "", async |cx: greenroom::Context| {
        cx.set("n", cx.get::<u32>("n")?.unwrap_or(0) + 1)?;
        Ok::<_, greenroom::ToolError>("Counted.")
    });
    let model = Scripted::new()
        .on("a", calls(&["count"]))
        .on("a", "One.")
        .on("a", "Same.")
        .on("a", calls(&["count"]))
        .on("a", "Two.");
    let runtime = start(&model, [Agent::new("a").tool(count)]).await;
    let client = Client::by_header(&runtime).await;
    let mut page = Page::default();
    let mut snapshots = Vec::new();

    for _ in 0..3 {
        page.say("Go.");
        let request = page.request(&client, json!({"state": {"n": 9}}));
        let events = read_all(request).await;
        snapshots.push(events.iter().find_map(|it| it["snapshot"]["n"].as_u64()));
    }

    assert_eq!(snapshots, [Some(1), None, Some(2)]);
}

#[tokio::test]
async fn only_the_last_stream_that_leaves_stops_a_run_even_one_that_sleeps() {
    let gate = Gate::new();
    let model = Scripted::new().on(
        "a",
        behind(&gate, Reply::call("sleep", json!({"seconds": 50}))),
    );
    let runtime = start(&model, [Agent::new("a").tool(Tool::sleep())]).await;
    let client = Client::by_header(&runtime).await;
    let mut page = Page::default();
    page.say("Go.");
    let status = async || runtime.threads().runs("t").await.unwrap().remove(0).status;
    let open = async || page.request(&client, json!({})).send().await.unwrap();
    let settle = || tokio::time::sleep(std::time::Duration::from_millis(200));
    let broken = open().await;
    gate.reached(1).await;
    let second = open().await;
    settle().await;

    drop(broken);
    settle().await;
    gate.open();
    eventually(async || status().await.is_some()).await;
    assert_eq!(status().await, Some(Status::Waiting));

    drop(second);
    eventually(async || status().await == Some(Status::Cancelled)).await;
}
