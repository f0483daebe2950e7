//! Runs that wait for a chat client: for the results of its tools, or for its next message.

use greenroom::model::Reply;
use greenroom::store::{Filter, Memory};
use greenroom::testing::Scripted;
use greenroom::{Agent, Tool};
use serde_json::{Value, json};

use super::{Client, read_all, send};
use crate::support::*;

const PATH: &str = "/v1/chat/completions";

fn request(messages: &[Value]) -> Value {
    let clock = json!({"type": "function", "function": {"name": "clock"}});
    json!({"model": "a", "messages": messages, "tools": [clock]})
}

fn user(text: &str) -> Value {
    json!({"role": "user", "content": text})
}

fn result(call: &Value, text: &str) -> Value {
    json!({"role": "tool", "tool_call_id": call["id"], "content": text})
}

async fn complete(client: &Client, user: &str, messages: &[Value]) -> (u16, Value) {
    send(client.post(PATH, request(messages)).header("x-user", user)).await
}

#[tokio::test]
async fn results_carry_the_same_run_on_even_on_another_server() {
    let paid = Counter::default();
    let model = Scripted::new()
        .on("a", Reply::text("One moment.").and_call("pay", json!({})))
        .on("a", calls(&["clock", "clock"]))
        .on("a", calls(&["clock"]))
        .on("a", tells_results());
    let store = Memory::new();
    let start = || {
        builder(&model, [Agent::new("a").tool(paid.tool("pay"))])
            .store(store.clone())
            .start()
    };
    let first = start().await.unwrap();
    let mut messages = vec![user("Go.")];

    let (_, reply) = complete(&Client::by_header(&first).await, "kim", &messages).await;
    first.shutdown().await;
    let runtime = start().await.unwrap();
    let client = Client::by_header(&runtime).await;
    let choice = &reply["choices"][0];
    let made = &choice["message"]["tool_calls"];
    messages.extend([choice["message"].clone(), result(&made[1], "2")]);
    let (status, incomplete) = complete(&client, "kim", &messages).await;
    messages.push(result(&made[0], "1"));
    let mut streamed = request(&messages);
    streamed["stream"] = true.into();
    let chunks = read_all(client.post(PATH, streamed).header("x-user", "kim")).await;
    let call = &chunks[1]["choices"][0]["delta"]["tool_calls"][0];
    messages.extend([
        json!({"role": "assistant", "tool_calls": [call]}),
        result(call, ""),
    ]);
    let (_, last) = complete(&client, "kim", &messages).await;

    assert_eq!(
        [&choice["finish_reason"], &choice["message"]["content"]],
        ["tool_calls", "One moment."]
    );
    assert_eq!(
        made[0]["function"],
        json!({"name": "clock", "arguments": "{}"})
    );
    assert_eq!(made[0]["id"].as_str().unwrap().len(), 40);
    assert_eq!(status, 400);
    assert_has(&incomplete["error"]["message"], "has no result");
    assert_eq!(
        (&call["index"], &chunks[2]["choices"][0]["finish_reason"]),
        (&json!(0), &json!("tool_calls"))
    );
    assert_eq!(
        last["choices"][0]["message"]["content"],
        "pay done | 1 | 2 | "
    );
    assert_eq!(paid.count(), 1);
    eventually(async || {
        runtime
            .threads()
            .list(&Filter::default())
            .await
            .unwrap()
            .is_empty()
    })
    .await;
}

#[tokio::test]
async fn the_next_message_answers_a_question_which_a_wrong_answer_or_another_user_leaves_open() {
    let model = Scripted::new()
        .on("a", asks_user("Куда?", &["eu", "us"]))
        .on("a", "Lee's own run.")
        .on("a", tells_results())
        .on("a", "Welcome.");
    let runtime = start(&model, [Agent::new("a").tool(Tool::ask_user())]).await;
    let client = Client::by_header(&runtime).await;
    let mut messages = Vec::new();
    let mut replies = Vec::new();

    for text in ["Go.", "mars", "EU", "Thanks."] {
        messages.push(user(text));
        if text == "EU" {
            complete(&client, "lee", &messages).await;
        }
        let message = complete(&client, "kim", &messages).await.1["choices"][0]["message"].take();
        replies.push(message["content"].as_str().unwrap().to_owned());
        messages.push(message);
    }

    assert!(
        replies[0].starts_with("Куда?\n- eu\n- us\n\n[//]: # ("),
        "{replies:?}"
    );
    assert!(replies[1].contains("must be one of") && replies[1].ends_with(&replies[0]));
    assert_eq!(replies[2..], ["eu", "Welcome."]);
    assert_eq!(
        said(&model.requests()[3])[..2],
        ["Go.", "Куда?\n- eu\n- us"]
    );
}

#[tokio::test]
async fn a_users_message_after_the_results_goes_to_the_same_run_with_its_image() {
    let paid = Counter::default();
    let model = Scripted::new()
        .on("a", calls(&["pay", "clock"]))
        .on("a", "Seen.");
    let runtime = start(&model, [Agent::new("a").tool(paid.tool("pay"))]).await;
    let client = Client::by_header(&runtime).await;
    let mut messages = vec![user("Go.")];
    let (_, reply) = complete(&client, "kim", &messages).await;
    let calling = &reply["choices"][0]["message"];
    let image =
        json!({"type": "image_url", "image_url": {"url": "data:image/png;base64,iVBORw0KGgo="}});
    let added = json!({"role": "user", "content": [{"type": "text", "text": "Its image."}, image]});
    messages.extend([
        calling.clone(),
        result(&calling["tool_calls"][0], "noon"),
        added,
    ]);

    let (_, last) = complete(&client, "kim", &messages).await;

    assert_eq!(last["choices"][0]["message"]["content"], "Seen.");
    let request = model.requests().pop().unwrap();
    assert_eq!(results(&request), ["pay done", "noon"]);
    let newest = request.messages.last().unwrap();
    assert_has(newest.text(), "Its image.");
    assert_eq!(newest.attachments().count(), 1);
}

#[tokio::test]
async fn prose_is_a_refusal_for_a_request_that_names_a_format_only_with_its_results() {
    let model = Scripted::new()
        .on("a", calls(&["clock"]))
        .on("a", "It is noon.");
    let runtime = start(&model, [Agent::new("a")]).await;
    let client = Client::by_header(&runtime).await;
    let (_, reply) = complete(&client, "kim", &[user("Go.")]).await;
    let calling = &reply["choices"][0]["message"];
    let mut typed = request(&[
        user("Go."),
        calling.clone(),
        result(&calling["tool_calls"][0], "noon"),
    ]);
    typed["response_format"] = json!({"type": "json_object"});

    let (_, last) = send(client.post(PATH, typed).header("x-user", "kim")).await;

    assert_eq!(last["choices"][0]["message"]["refusal"], "It is noon.");
}

#[tokio::test]
async fn an_answer_is_found_after_open_webuis_documents_and_a_second_misfit_goes_to_the_agent() {
    let model = Scripted::new()
        .on("a", asks_user("Where?", &["eu"]))
        .on("a", asks_user("When?", &["now"]))
        .on("a", tells_results());
    let runtime = start(&model, [Agent::new("a").tool(Tool::ask_user())]).await;
    let client = Client::by_header(&runtime).await;
    let mut messages = Vec::new();
    let wrapped = "### Task:\nCite.\n\n<context>\nA pelican.\n</context>\n\neu";

    for text in ["Go.", wrapped, "Later.", "Never mind."] {
        messages.push(user(text));
        let (_, reply) = complete(&client, "kim", &messages).await;
        messages.push(reply["choices"][0]["message"].clone());
    }

    assert_has(&messages[5]["content"], "[Not taken: the answer is wrong: ");
    let told = messages[7]["content"].as_str().unwrap();
    assert!(
        told.starts_with("eu | ") && told.contains("Never mind."),
        "{told}"
    );
}
