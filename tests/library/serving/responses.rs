//! OpenAI's Responses.

use greenroom::policy::Guardrail;
use greenroom::testing::{Gate, Scripted, Step};
use greenroom::{Agent, ModelError, ModelErrorKind, Runtime, Tool};
use serde_json::{Value, json};

use super::{Client, merged, read_all, send};
use crate::support::*;

fn request(client: &Client, input: impl Into<Value>, fields: Value) -> reqwest::RequestBuilder {
    let body = json!({"model": "a", "input": input.into(), "tools": [{"type": "function", "name": "clock"}]});
    client.post("/v1/responses", merged(body, fields))
}

async fn create(client: &Client, input: impl Into<Value>, fields: Value) -> Value {
    send(request(client, input, fields).header("x-user", "kim"))
        .await
        .1
}

async fn read(client: &Client, user: &str, response: &Value) -> (u16, Value) {
    let path = format!("/v1/responses/{}", response["id"].as_str().unwrap());
    send(client.get(&path).header("x-user", user)).await
}

fn after_response(previous: &Value) -> Value {
    json!({"previous_response_id": previous["id"].as_str().unwrap_or_else(|| panic!("{previous}"))})
}

fn text(response: &Value) -> String {
    let items = response["output"]
        .as_array()
        .unwrap_or_else(|| panic!("{response}"));
    items
        .iter()
        .filter_map(|item| item["content"][0]["text"].as_str())
        .collect()
}

fn outputs(response: &Value, output: &str) -> Value {
    let calls = response["output"].as_array().unwrap().iter();
    calls
        .filter(|item| item["type"] == "function_call")
        .map(|call| json!({"type": "function_call_output", "call_id": call["call_id"], "output": output}))
        .collect()
}

/// Answers with all that was said to it.
fn repeats() -> Step {
    Step::with(|request| {
        let heard = request
            .messages
            .iter()
            .filter(|it| it.role() == greenroom::Role::User);
        greenroom::model::Reply::text(String::from_iter(heard.map(|it| it.text())))
    })
}

#[tokio::test]
async fn a_conversation_goes_on_from_any_of_its_responses_for_its_own_user() {
    let model = Scripted::new().always("a", repeats());
    let guardrail = Guardrail::keywords("words", ["forbidden"])
        .unwrap()
        .reply("No.");
    let runtime = start(&model, [Agent::new("a").middleware(guardrail)]).await;
    let client = Client::by_header(&runtime).await;

    let turned_away = create(&client, "forbidden", json!({})).await;
    let first = create(&client, "1", after_response(&turned_away)).await;
    let second = create(&client, "2", after_response(&first)).await;
    let branch = create(&client, "b", after_response(&first)).await;
    let refused = create(&client, "forbidden", after_response(&second)).await;
    let third = create(&client, "3", after_response(&refused)).await;
    let on_branch = create(&client, "c", after_response(&branch)).await;

    let all = [&first, &second, &third, &branch, &on_branch];
    assert_eq!(all.map(text), ["1", "12", "123", "1b", "1bc"]);
    assert_eq!(
        (&*text(&refused), &refused["incomplete_details"]["reason"]),
        ("No.", &json!("content_filter"))
    );
    for response in all {
        let (_, stored) = read(&client, "kim", response).await;
        for field in ["id", "model", "status", "output", "usage"] {
            assert_eq!(stored[field], response[field]);
        }
        assert_eq!(read(&client, "lee", response).await.0, 404);
        let stranger = request(&client, "x", after_response(response)).header("x-user", "lee");
        assert_eq!(send(stranger).await.0, 404);
    }
    assert_eq!(thread_count(&runtime).await, 2);
}

#[tokio::test]
async fn outputs_and_answers_carry_the_run_on_and_sent_again_they_make_a_branch() {
    let paid = Counter::default();
    let model = Scripted::new()
        .on("a", calls(&["pay", "clock", "clock"]))
        .on("a", asks_user("Sure?", &[]))
        .always("a", tells_results());
    let runtime = start(
        &model,
        [Agent::new("a").tools([paid.tool("pay"), Tool::ask_user()])],
    )
    .await;
    let client = Client::by_header(&runtime).await;

    let calling = create(&client, "Go.", json!({})).await;
    let wrong = json!([{"type": "function_call_output", "call_id": "x", "output": ""}]);
    let refusal = create(&client, wrong, after_response(&calling)).await;
    let asking = create(&client, outputs(&calling, "12"), after_response(&calling)).await;
    let answered = create(&client, "Yes.", after_response(&asking)).await;
    let other_answer = create(&client, "No.", after_response(&asking)).await;
    let other_outputs = create(&client, outputs(&calling, "13"), after_response(&calling)).await;

    assert_has(&refusal["error"]["message"], "has no result");
    assert_eq!(
        [&asking, &answered, &other_answer, &other_outputs].map(text),
        [
            "Sure?",
            "pay done | 12 | 12 | Yes.",
            "pay done | 12 | 12 | No.",
            "pay done | 13 | 13"
        ]
    );
    assert_eq!(paid.count(), 1);
    for response in [&calling, &asking, &answered] {
        let (_, stored) = read(&client, "kim", response).await;
        assert_eq!(
            [&stored["output"], &stored["usage"]],
            [&response["output"], &response["usage"]]
        );
    }
}

#[tokio::test]
async fn a_client_that_sends_all_items_back_carries_the_run_on_and_nothing_stays() {
    let model = Scripted::new()
        .on("a", calls(&["clock"]))
        .on("a", asks_user("Sure?", &[]))
        .on("a", tells_results());
    let runtime = start(&model, [Agent::new("a").tool(Tool::ask_user())]).await;
    let client = Client::by_header(&runtime).await;
    let fields = || json!({"store": false, "instructions": "Be brief."});
    let mut items =
        vec![json!({"role": "user", "content": [{"type": "input_text", "text": "Go."}]})];

    let calling = create(&client, items.clone(), fields()).await;
    items.extend([
        calling["output"][0].clone(),
        outputs(&calling, "12")[0].clone(),
    ]);
    let asking = create(&client, items.clone(), fields()).await;
    items.extend([
        asking["output"][0].clone(),
        json!({"role": "user", "content": "Yes."}),
    ]);
    let answered = create(&client, items, fields()).await;

    assert_eq!(text(&answered), "12 | Yes.");
    assert_eq!(
        said(&model.requests()[0]),
        ["Go.\n[Instructions from the user's program:]\nBe brief."]
    );
    eventually(async || read(&client, "kim", &answered).await.0 == 404).await;
}

#[tokio::test]
async fn a_conversation_keeps_a_handoff_and_what_an_approval_has_led_to() {
    let pay = Counter::default().tool("pay").needs_approval();
    let model = Scripted::new()
        .on("a", calls(&["transfer_to_b"]))
        .on("b", calls(&["pay"]))
        .always("b", tells_results())
        .on("c", "C.");
    let team = [
        Agent::new("a").handoff("b"),
        Agent::new("b").tool(pay),
        Agent::new("c"),
    ];
    let runtime = start(&model, team).await;
    let client = Client::by_header(&runtime).await;

    let waiting = create(&client, "Go.", json!({})).await;
    let pending = runtime.threads().approvals().await.unwrap().remove(0);
    runtime
        .thread(&pending.thread)
        .approve(&pending.approval.id)
        .await
        .unwrap();
    let next = create(&client, "Paid?", after_response(&waiting)).await;
    let other = create(
        &client,
        "And?",
        merged(after_response(&next), json!({"model": "c"})),
    )
    .await;

    assert_has(text(&waiting), &pending.thread);
    assert_has(text(&next), "pay done");
    assert_eq!(text(&other), "C.");
}

#[tokio::test]
async fn a_restart_in_mid_answer_leaves_the_streamed_response_right() {
    let gate = Gate::new();
    let builder = Runtime::builder(Halting(gate.clone())).agent(Agent::new("a"));
    let runtime = builder.start().await.unwrap();
    let client = Client::by_header(&runtime).await;

    let (events, ()) = tokio::join!(
        read_all(request(&client, "Go.", json!({"stream": true}))),
        async {
            gate.reached(1).await;
            kill(&runtime, Some("a"));
            gate.reached(2).await;
            gate.open();
        }
    );

    let last = events.last().unwrap();
    assert_eq!(
        (&last["type"], &*text(&last["response"])),
        (&json!("response.completed"), "THE ANSWER")
    );
    assert!(
        events
            .iter()
            .zip(0..)
            .all(|(event, number)| event["sequence_number"] == number)
    );
}

#[tokio::test]
async fn wrong_requests_and_failed_runs_say_why() {
    let model = Scripted::new().always("a", ModelError::new(ModelErrorKind::Auth, "no key"));
    let client = Client::by_header(&start(&model, [Agent::new("a")]).await).await;
    let unknown = format!("resp_{}_0_run_x", "0".repeat(32));
    let image = json!({"type": "input_image", "image_url": "https://example.org/a.png"});

    for (fields, status, fault) in [
        (json!({"input": 7}), 400, "`input` must be"),
        (json!({"input": []}), 400, "the user's"),
        (json!({"input": [7]}), 400, "role"),
        (
            json!({"input": [{"type": "item_reference"}]}),
            400,
            "item_reference",
        ),
        (
            json!({"input": [{"role": "user", "content": [image]}]}),
            400,
            "fetches no address",
        ),
        (json!({"background": true}), 400, "background"),
        (
            json!({"previous_response_id": unknown, "store": false}),
            400,
            "excludes",
        ),
        (json!({"previous_response_id": unknown}), 404, "no response"),
        (
            json!({"previous_response_id": "resp_長"}),
            404,
            "no response",
        ),
        (json!({"model": "b"}), 404, "no agent"),
        (json!({}), 502, "no key"),
    ] {
        let (got, body) = send(request(&client, "Go.", fields)).await;
        assert_eq!(got, status, "{body}");
        assert_has(&body["error"]["message"], fault);
    }
    let events = read_all(request(&client, "Go.", json!({"stream": true}))).await;
    let last = events.last().unwrap();
    assert_eq!(last["type"], "response.failed");
    assert_has(&last["response"]["error"]["message"], "no key");
}

#[tokio::test]
async fn a_conversation_keeps_the_turn_in_which_its_owner_has_read_a_tasks_result() {
    let gate = Gate::new();
    let model = Scripted::new()
        .on(
            "a",
            greenroom::model::Reply::call("start_worker", json!({"question": "Work."})),
        )
        .on("a", "Begun.")
        .on("a", "Read.")
        .on("a", repeats())
        .on("worker", behind(&gate, "Worked."));
    let agent = Agent::new("a")
        .background(Agent::new("worker"))
        .wake_on_tasks();
    let runtime = start(&model, [agent]).await;
    let client = Client::by_header(&runtime).await;
    let first = create(&client, "Go.", json!({})).await;
    gate.open();
    eventually(async || model.requests_of("a").len() == 3).await;

    let second = create(&client, "News?", after_response(&first)).await;

    assert_has(text(&second), "Worked.");
    assert_eq!(text(&read(&client, "kim", &second).await.1), text(&second));
    assert_eq!(thread_count(&runtime).await, 1);
}

#[tokio::test]
async fn a_streamed_response_has_no_answer_that_was_refused() {
    let model = Scripted::new().on("a", "Prose.").on("a", "{}");
    let runtime = start(
        &model,
        [Agent::new("a").output_schema(json!({"type": "object"}))],
    )
    .await;
    let client = Client::by_header(&runtime).await;

    let events = read_all(request(&client, "Go.", json!({"stream": true}))).await;

    assert_eq!(text(&events.last().unwrap()["response"]), "{}");
}
