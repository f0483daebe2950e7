//! The A2A server.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use greenroom::model::Reply;
use greenroom::policy::Guardrail;
use greenroom::server::Server;
use greenroom::testing::{Gate, Scripted};
use greenroom::{Agent, Attachment, Runtime, Tool, ToolError};
use reqwest::RequestBuilder;
use serde_json::{Value, json};

use super::{Client, TOKEN, merged, read_all, send};
use crate::support::*;

struct Peer {
    client: Client,
    runtime: Runtime,
}

impl Peer {
    async fn start(model: &Scripted, agent: Agent) -> Self {
        Self::of(start(model, [agent]).await).await
    }

    async fn of(runtime: Runtime) -> Self {
        let client = Client::by_header(&runtime).await;
        Self { client, runtime }
    }

    fn request(&self, user: &str, method: &str, params: Value) -> RequestBuilder {
        let call = json!({"jsonrpc": "2.0", "id": 7, "method": method, "params": params});
        let request = self.client.post("/a2a", call).header("a2a-version", "1.0");
        match user {
            "" => request,
            user => request.header("x-user", user),
        }
    }

    /// The result, or else the error's code.
    async fn call_as(&self, user: &str, method: &str, params: Value) -> Value {
        let (_, mut reply) = send(self.request(user, method, params)).await;
        assert_eq!(reply["id"], 7, "{reply}");
        match reply["result"].take() {
            Value::Null => reply["error"]["code"].take(),
            result => result.get("task").cloned().unwrap_or(result),
        }
    }

    async fn call(&self, method: &str, params: Value) -> Value {
        self.call_as("kim", method, params).await
    }

    async fn say(&self, id: &str, fields: Value) -> Value {
        self.call("SendMessage", message(id, fields)).await
    }

    async fn answer(&self, task: &Value, id: &str, part: Value) -> Value {
        self.say(id, json!({"taskId": task["id"], "parts": [part]}))
            .await
    }

    async fn begin(&self, id: &str, fields: Value) -> Value {
        let mut params = message(id, fields);
        params["configuration"] = json!({"returnImmediately": true});
        self.call("SendMessage", params).await
    }
}

fn message(id: &str, fields: Value) -> Value {
    let message = json!({"messageId": id, "role": "ROLE_USER", "parts": [{"text": "Go."}]});
    json!({"message": merged(message, fields)})
}

fn state(task: &Value) -> &str {
    let state = task["status"]["state"].as_str();
    state
        .unwrap_or_else(|| panic!("{task}"))
        .trim_start_matches("TASK_STATE_")
}

fn answer(task: &Value) -> &Value {
    &task["artifacts"][0]["parts"][0]
}

/// The artifact `answer`, as a client puts it together.
fn streamed_answer(events: &[Value]) -> String {
    let mut text = String::new();
    for update in events
        .iter()
        .filter_map(|it| it["result"].get("artifactUpdate"))
    {
        if update["append"] != true {
            text.clear();
        }
        text += update["artifact"]["parts"][0]["text"].as_str().unwrap();
    }
    text
}

fn last_state(events: &[Value]) -> &str {
    state(&events.last().unwrap()["result"]["statusUpdate"])
}

#[tokio::test]
async fn the_card_needs_no_token_and_names_the_address_at_which_it_was_found() {
    let runtime = start(&Scripted::new(), [Agent::new("経理").description("Bills.")]).await;
    let server = || Server::new(runtime.clone()).token(TOKEN);
    let nested = Client::of(axum::Router::new().nest("/team", server().router())).await;
    let public = Client::of(server().public_url("https://a.example/x/").router()).await;

    let (_, card) = send(nested.get("/team/.well-known/agent-card.json")).await;
    let (_, other) = send(public.get("/.well-known/agent-card.json")).await;

    assert_eq!(
        card["supportedInterfaces"][0]["url"],
        format!("{}/team/a2a", nested.url)
    );
    assert_eq!(
        other["supportedInterfaces"][0]["url"],
        "https://a.example/x/a2a"
    );
    assert_eq!(
        [&card["name"], &card["skills"][0]["description"]],
        ["経理", "Bills."]
    );
    assert_eq!(send(nested.post("/team/a2a", json!({}))).await.0, 401);

    let proxied = nested.get("/team/.well-known/agent-card.json");
    let (_, card) = send(proxied.header("x-forwarded-proto", "https")).await;
    assert_eq!(
        card["supportedInterfaces"][0]["url"],
        format!("{}/team/a2a", nested.url.replace("http:", "https:"))
    );
}

#[tokio::test]
async fn a_repeated_message_gives_its_first_task_and_a_context_is_one_conversation() {
    let model = Scripted::new()
        .on("a", "One.")
        .on("a", "Two.")
        .on("a", "Lee's.");
    let peer = Peer::start(&model, Agent::new("a")).await;

    let first = peer.say("m1", json!({})).await;
    let context = json!({"contextId": first["contextId"]});
    let second = peer.say("m2", context.clone()).await;
    let others = peer
        .call_as("lee", "SendMessage", message("m1", json!({})))
        .await;

    assert_eq!(peer.say("m1", json!({})).await, first);
    assert_eq!(peer.say("m1", context).await, first);
    assert_eq!(
        peer.call("GetTask", json!({"id": first["id"]})).await,
        first
    );
    assert_eq!(
        (state(&first), &answer(&first)["text"]),
        ("COMPLETED", &json!("One."))
    );
    assert_eq!(first["history"][0]["parts"][0]["text"], "Go.");
    assert_eq!(
        [&answer(&second)["text"], &answer(&others)["text"]],
        ["Two.", "Lee's."]
    );
    assert_eq!(said(&model.requests()[1]), ["Go.", "One.", "Go."]);
}

#[tokio::test]
async fn the_next_message_settles_a_question_or_an_approval_and_its_repeat_settles_nothing() {
    let paid = Counter::default();
    let model = Scripted::new()
        .on("a", asks_user("Where?", &["eu", "us"]))
        .on("a", calls(&["pay", "pay", "pay"]))
        .on("a", tells_results());
    let agent = Agent::new("a").tools([Tool::ask_user(), paid.tool("pay").needs_approval()]);
    let peer = Peer::start(&model, agent).await;

    let task = peer.say("m1", json!({})).await;
    assert_eq!(state(&task), "INPUT_REQUIRED");
    assert_eq!(
        task["status"]["message"]["parts"][0]["text"],
        "Where?\n- eu\n- us"
    );
    assert_eq!(
        peer.answer(&task, "m2", json!({"text": "mars"})).await,
        -32602
    );
    let mut statuses = Vec::new();
    for (id, text) in [("m3", "eu"), ("m3", "eu"), ("m4", "Да!"), ("m4", "Да!")] {
        statuses
            .push(peer.answer(&task, id, json!({"text": text})).await["status"]["message"].take());
    }
    assert!(statuses[0] == statuses[1] && statuses[1] != statuses[2] && statuses[2] == statuses[3]);
    assert_eq!(
        peer.answer(&task, "m5", json!({"text": "yes, but later"}))
            .await,
        -32602
    );
    peer.answer(&task, "m6", json!({"text": "no"})).await;
    let verdict = json!({"data": {"approved": true}});
    let done = peer.answer(&task, "m7", verdict.clone()).await;

    assert_has(
        &answer(&done)["text"],
        "eu | pay done | !Not run: a person declined",
    );
    assert_eq!(peer.answer(&task, "m7", verdict.clone()).await, done);
    assert_eq!(peer.answer(&task, "m8", verdict).await, -32004);
    assert_eq!((paid.count(), &done["id"]), (2, &task["id"]));
}

#[tokio::test]
async fn a_task_that_waits_for_an_operator_or_a_time_is_at_work_and_its_stream_stays() {
    let pay = Counter::default().tool("pay").reserved_for_operator();
    let model = Scripted::new()
        .on("a", calls(&["pay"]))
        .on("a", Reply::call("sleep", json!({"seconds": 0.05})))
        .on("a", "Done.");
    let peer = Peer::start(&model, Agent::new("a").tools([pay, Tool::sleep()])).await;
    let thread = peer.runtime.thread("c");

    let stream = read_all(peer.request(
        "kim",
        "SendStreamingMessage",
        message("m", json!({"contextId": "c"})),
    ));
    let (events, ()) = tokio::join!(stream, async {
        eventually(async || !thread.waits().await.unwrap().is_empty()).await;
        let task = peer.begin("m", json!({"contextId": "c"})).await;
        assert_eq!(state(&task), "WORKING");
        assert_eq!(
            peer.answer(&task, "m2", json!({"text": "yes"})).await,
            -32004
        );
        let wait = thread.waits().await.unwrap().remove(0);
        thread.approve(&wait.id).by_operator("boss").await.unwrap();
    });

    assert_eq!(
        (last_state(&events), &*streamed_answer(&events)),
        ("COMPLETED", "Done.")
    );
}

#[tokio::test]
async fn a_task_that_is_queued_behind_a_waiting_one_runs_after_it() {
    let model = Scripted::new()
        .on("a", calls(&["build"]))
        .on("a", "Built.")
        .on("a", "Next.");
    let build = Tool::new("build", "", async |cx: greenroom::Context| cx.defer().await);
    let peer = Peer::start(&model, Agent::new("a").tool(build)).await;
    let thread = peer.runtime.thread("c");
    let context = || json!({"contextId": "c"});
    peer.begin("m1", context()).await;
    eventually(async || !thread.waits().await.unwrap().is_empty()).await;

    assert_eq!(state(&peer.begin("m2", context()).await), "SUBMITTED");
    let (second, ()) = tokio::join!(peer.say("m2", context()), async {
        tokio::time::sleep(Duration::from_millis(100)).await;
        let wait = thread.waits().await.unwrap().remove(0);
        thread.answer(&wait.id, "ok").await.unwrap();
    });

    assert_eq!(answer(&second)["text"], "Next.");
}

#[tokio::test]
async fn a_restart_in_mid_answer_leaves_the_artifact_right_for_a_sender_and_a_subscriber() {
    let gate = Gate::new();
    let builder = Runtime::builder(Halting(gate.clone())).agent(Agent::new("a"));
    let peer = Peer::of(builder.start().await.unwrap()).await;

    let sent = read_all(peer.request("kim", "SendStreamingMessage", message("m", json!({}))));
    let (sent, subscribed) = tokio::join!(sent, async {
        gate.reached(1).await;
        let task = peer.begin("m", json!({})).await;
        let subscription = peer.request("kim", "SubscribeToTask", json!({"id": task["id"]}));
        let subscription = subscription.send().await.unwrap();
        kill(&peer.runtime, Some("a"));
        gate.reached(2).await;
        gate.open();
        let events = super::read_until(subscription, "").await;
        assert_eq!(
            peer.call("SubscribeToTask", json!({"id": task["id"]}))
                .await,
            -32004
        );
        Vec::from_iter(events.into_iter().map(|(_, event)| event))
    });

    for events in [sent, subscribed] {
        assert!(events[0]["result"]["task"].is_object());
        assert_eq!(
            (last_state(&events), &*streamed_answer(&events)),
            ("COMPLETED", "THE ANSWER")
        );
    }
}

#[tokio::test]
async fn files_and_data_pass_both_ways_and_no_address_is_fetched() {
    let draw = Tool::new("draw", "", async || {
        Ok::<_, ToolError>(Attachment::new(PNG)?)
    });
    let model = Scripted::new()
        .on("a", calls(&["draw"]))
        .on("a", r#"{"price": 4}"#);
    let peer = Peer::start(&model, Agent::new("a").tool(draw)).await;
    let raw = |bytes: &[u8], name| json!({"raw": STANDARD.encode(bytes), "filename": name});

    for part in [
        json!({"url": "http://localhost:1/a.png"}),
        raw(b"\0\xff", "a.bin"),
    ] {
        assert_eq!(peer.say("m", json!({"parts": [part]})).await, -32005);
    }
    let parts = json!([{"data": {"sku": 1}}, raw(b"%PDF-1.7", "a.pdf"), raw("\u{feff}цена".as_bytes(), "a.csv")]);
    let metadata = json!({"output": {"type": "object", "required": ["price"]}});
    let task = peer
        .say("m", json!({"parts": parts, "metadata": metadata}))
        .await;

    let prompt = &model.requests()[0].messages[0];
    assert_eq!(
        prompt.text(),
        "{\"sku\":1}\n[The text of the file a.csv:]\nцена"
    );
    assert_eq!(prompt.attachments().next().unwrap().name(), Some("a.pdf"));
    assert_eq!(answer(&task)["data"], json!({"price": 4}));
    assert_eq!(
        task["artifacts"][1]["parts"][0]["raw"],
        STANDARD.encode(PNG)
    );
    assert_eq!(task["artifacts"].as_array().unwrap().len(), 2);
}

#[tokio::test]
async fn a_task_is_cancelled_rejected_or_failed_and_says_why() {
    let fault = greenroom::ModelError::new(greenroom::ModelErrorKind::Auth, "no key");
    let model = Scripted::new().on("a", fault).always("a", hangs());
    let guardrail = Guardrail::keywords("words", ["forbidden"])
        .unwrap()
        .reply("Not that.");
    let peer = Peer::start(&model, Agent::new("a").middleware(guardrail)).await;

    let failed = peer.say("m1", json!({})).await;
    let rejected = peer
        .say("m2", json!({"parts": [{"text": "forbidden"}]}))
        .await;
    let hanging = peer.begin("m3", json!({})).await;

    assert_eq!([state(&failed), state(&rejected)], ["FAILED", "REJECTED"]);
    assert_has(&failed["status"]["message"]["parts"][0]["text"], "no key");
    assert_eq!(
        rejected["status"]["message"]["parts"][0]["text"],
        "Not that."
    );
    assert_eq!(
        state(&peer.call("GetTask", json!({"id": rejected["id"]})).await),
        "REJECTED"
    );
    for _ in 0..2 {
        assert_eq!(
            state(&peer.call("CancelTask", json!({"id": hanging["id"]})).await),
            "CANCELED"
        );
    }
    assert_eq!(
        peer.call("CancelTask", json!({"id": failed["id"]})).await,
        -32002
    );
}

#[tokio::test]
async fn tasks_are_listed_newest_first_and_one_user_reaches_none_of_anothers() {
    let model = Scripted::new()
        .on("a", asks_user("Sure?", &[]))
        .always("a", "Done.");
    let peer = Peer::start(&model, Agent::new("a").tool(Tool::ask_user())).await;
    let mut sent = Vec::new();
    for (id, context) in [("m1", "вопрос"), ("m2", "c:1"), ("m3", "c:1")] {
        sent.push(peer.say(id, json!({"contextId": context})).await["id"].take());
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
    let ids = |page: &Value| {
        Vec::from_iter(
            page["tasks"]
                .as_array()
                .unwrap()
                .iter()
                .map(|it| it["id"].clone()),
        )
    };

    let first = peer.call("ListTasks", json!({"pageSize": 2})).await;
    let rest = peer
        .call("ListTasks", json!({"pageToken": first["nextPageToken"]}))
        .await;
    let waiting = peer
        .call("ListTasks", json!({"status": "TASK_STATE_INPUT_REQUIRED"}))
        .await;
    let since = &first["tasks"][0]["status"]["timestamp"];
    let latest = peer
        .call(
            "ListTasks",
            json!({"contextId": "c:1", "statusTimestampAfter": since}),
        )
        .await;

    assert_eq!(
        [ids(&first), ids(&rest)].concat(),
        Vec::from_iter(sent.iter().rev().cloned())
    );
    assert_eq!(
        (&first["totalSize"], &rest["nextPageToken"]),
        (&json!(3), &json!(""))
    );
    assert!(first["tasks"][0]["artifacts"].is_null());
    assert_eq!([ids(&waiting), ids(&latest)], [&sent[..1], &sent[2..]]);

    for params in [json!({}), json!({"contextId": "c:1"})] {
        assert_eq!(
            peer.call_as("lee", "ListTasks", params).await["totalSize"],
            0
        );
    }
    for method in ["GetTask", "CancelTask", "SubscribeToTask"] {
        assert_eq!(
            peer.call_as("lee", method, json!({"id": sent[0]})).await,
            -32001
        );
    }
    for (fields, code) in [
        (json!({"taskId": sent[0]}), -32001),
        (json!({"contextId": "c:1"}), -32602),
        (json!({"metadata": {"user": "kim"}}), -32602),
    ] {
        assert_eq!(
            peer.call_as("lee", "SendMessage", message("x", fields))
                .await,
            code
        );
    }
    assert_eq!(model.requests().len(), 3);
}

#[tokio::test]
async fn malformed_requests_get_the_protocols_errors() {
    let peer = Peer::start(&Scripted::new().always("a", "Hi."), Agent::new("a")).await;
    let task = peer.say("m", json!({})).await;

    for (body, version, code) in [
        ("{", "1.0", -32700),
        ("[]", "1.0", -32600),
        (
            r#"{"jsonrpc": "1.0", "id": 1, "method": "GetTask"}"#,
            "1.0",
            -32600,
        ),
        (
            r#"{"jsonrpc": "2.0", "id": 1, "method": "message/send"}"#,
            "0.3",
            -32009,
        ),
    ] {
        let request = peer
            .client
            .post("/a2a", json!({}))
            .body(body)
            .header("a2a-version", version);
        assert_eq!(send(request).await.1["error"]["code"], code, "{body}");
    }
    for (method, params, code) in [
        ("Nothing", json!({}), -32601),
        ("GetTask", json!({}), -32602),
        (
            "GetTask",
            json!({"id": task["id"], "historyLength": -1}),
            -32602,
        ),
        ("GetTask", json!({"id": "x"}), -32001),
        ("GetTask", json!({"id": "\0:\0"}), -32001),
        ("ListTasks", json!({"pageSize": 101}), -32602),
        ("ListTasks", json!({"pageToken": "?"}), -32602),
        ("CreateTaskPushNotificationConfig", json!({}), -32003),
        ("SendMessage", message("", json!({})), -32602),
        ("SendMessage", message("n", json!({"parts": []})), -32602),
        ("SendMessage", message("n", json!({"parts": [{}]})), -32602),
        (
            "SendMessage",
            message("n", json!({"role": "ROLE_AGENT"})),
            -32602,
        ),
        (
            "SendMessage",
            message("n", json!({"metadata": {"agent": "b"}})),
            -32602,
        ),
        (
            "SendMessage",
            message("n", json!({"taskId": task["id"], "contextId": "x"})),
            -32602,
        ),
        (
            "SendStreamingMessage",
            message("n", json!({"taskId": task["id"]})),
            -32004,
        ),
    ] {
        assert_eq!(
            peer.call(method, params.clone()).await,
            code,
            "{method} {params}"
        );
    }
}

#[tokio::test]
async fn a_stream_is_quiet_while_its_task_is_queued_or_sleeps_beside_a_background_task() {
    let gate = Gate::new();
    let model = Scripted::new()
        .on(
            "a",
            Reply::call("start_worker", json!({"question": "Work."})),
        )
        .on("a", calls(&["build"]))
        .always("a", "Done.")
        .on("worker", behind(&gate, "Worked."));
    let build = Tool::new("build", "", async |cx: greenroom::Context| cx.defer().await);
    let agent = Agent::new("a").tool(build).background(Agent::new("worker"));
    let peer = Peer::start(&model, agent).await;
    let thread = peer.runtime.thread("c");
    let stream = |id| {
        read_all(peer.request(
            "kim",
            "SendStreamingMessage",
            message(id, json!({"contextId": "c"})),
        ))
    };

    let (sleeping, (queued, ())) = tokio::join!(stream("m1"), async {
        eventually(async || thread.waits().await.is_ok_and(|waits| !waits.is_empty())).await;
        tokio::join!(stream("m2"), async {
            gate.open();
            // A stream that polled would fill this time with updates.
            tokio::time::sleep(Duration::from_millis(300)).await;
            let wait = thread.waits().await.unwrap().remove(0);
            thread.answer(&wait.id, "ok").await.unwrap();
        })
    });

    for events in [sleeping, queued] {
        assert_eq!(last_state(&events), "COMPLETED");
        assert!(events.len() <= 10, "{events:#?}");
    }
}

#[tokio::test]
async fn a_message_without_a_context_lands_in_no_thread_that_another_user_has_made() {
    let model = Scripted::new().always("a", "Hi.");
    let peer = Peer::start(&model, Agent::new("a")).await;
    let send = async || {
        peer.call_as("", "SendMessage", message("order-1", json!({})))
            .await
    };
    let first = send().await;
    assert_eq!(first["history"][0]["messageId"], "order-1");
    let context = &first["contextId"];
    peer.runtime
        .threads()
        .delete(context.as_str().unwrap())
        .await
        .unwrap();

    assert_eq!(
        state(&peer.say("mine", json!({"contextId": context})).await),
        "COMPLETED"
    );

    assert_eq!(send().await, -32602);
}
