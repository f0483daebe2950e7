//! What chat programs send to `/v1/chat/completions`, and what they expect back.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use greenroom::server::{Caller, Server};
use greenroom::testing::{Scripted, Step};
use greenroom::{Agent, Limits, ModelError, ModelErrorKind, Runtime, Tool, ToolError};
use serde_json::{Value, json};

use super::{Client, read_until, send};
use crate::support::*;

const PATH: &str = "/v1/chat/completions";

async fn serve(runtime: Runtime) -> Client {
    Client::of(Server::new(runtime).no_token().router()).await
}

async fn serve_greeter() -> (Client, Scripted) {
    let model = Scripted::new().always("a", "Hello.");
    (serve(start(&model, [Agent::new("a")]).await).await, model)
}

/// A request that says "Hi." to `a`, with these fields added or replaced.
fn request(fields: Value) -> Value {
    let mut request = json!({"model": "a", "messages": [user("Hi.")]});
    for (name, value) in fields.as_object().unwrap() {
        request[name] = value.clone();
    }
    request
}

fn user(content: impl Into<Value>) -> Value {
    json!({"role": "user", "content": content.into()})
}

async fn complete(client: &Client, fields: Value) -> (u16, Value) {
    send(client.post(PATH, request(fields))).await
}

async fn stream(client: &Client, fields: Value) -> Vec<Value> {
    let mut request = request(fields);
    request["stream"] = true.into();
    let response = client.post(PATH, request).send().await.unwrap();
    let chunks = read_until(response, "").await;
    chunks.into_iter().map(|(_, chunk)| chunk).collect()
}

fn joined(chunks: &[Value], field: &str) -> String {
    chunks
        .iter()
        .filter_map(|chunk| chunk["choices"][0]["delta"][field].as_str())
        .collect()
}

fn image(bytes: usize) -> Value {
    let mut png = b"\x89PNG\r\n\x1a\n".to_vec();
    png.resize(bytes, 0);
    let url = format!("data:image/png;base64,{}", STANDARD.encode(png));
    json!({"type": "image_url", "image_url": {"url": url}})
}

#[tokio::test]
async fn a_clients_functions_are_offered_as_its_tool_choice_says() {
    let (client, model) = serve_greeter().await;
    let tool = |name| json!({"type": "function", "function": {"name": name}});
    let tools = json!([tool("clock"), tool("map"), {"type": "custom"}]);
    let allowed = |mode| json!({"type": "allowed_tools", "allowed_tools": {"mode": mode, "tools": [tool("map")]}});

    for (choice, expected) in [
        (json!(null), "2 Auto"),
        (json!("none"), "0 Auto"),
        (json!("required"), "2 Required"),
        (tool("clock"), r#"2 Tool("clock")"#),
        (allowed("auto"), "1 Auto"),
        (allowed("required"), r#"1 Tool("map")"#),
    ] {
        complete(&client, json!({"tools": tools, "tool_choice": choice})).await;
        let request = model.requests().pop().unwrap();
        assert_eq!(
            format!("{} {:?}", request.tools.len(), request.tool_choice),
            expected
        );
    }
    for fields in [
        json!({"tool_choice": "required"}),
        json!({"tools": tools, "tool_choice": tool("other")}),
        json!({"tools": tools, "tool_choice": 7}),
        json!({"tools": [{"type": "function"}]}),
        json!({"function_call": {"name": "clock"}}),
    ] {
        assert_eq!(complete(&client, fields).await.0, 400);
    }
}

#[tokio::test]
async fn only_an_operator_names_the_user() {
    let model = Scripted::new().always("a", "Hello.");
    let runtime = start(&model, [Agent::new("a").instructions("<{{user}}>")]).await;
    let server = Server::new(runtime.clone()).authenticate(async |_| Some(Caller::user("kim")));
    let kim = Client::of(server.router()).await;
    let operator = serve(runtime).await;

    for (client, fields, seen) in [
        (&kim, json!({"user": "lee"}), "<kim>"),
        (&kim, json!({"safety_identifier": "lee"}), "<kim>"),
        (
            &operator,
            json!({"user": "lee", "safety_identifier": "x"}),
            "<lee>",
        ),
        (&operator, json!({"safety_identifier": "x"}), "<x>"),
        (&operator, json!({"user": ""}), "<>"),
    ] {
        assert_eq!(complete(client, fields).await.0, 200);
        assert_has(&model.requests().pop().unwrap().instructions, seen);
    }
}

#[tokio::test]
async fn a_chat_that_another_model_began_goes_on() {
    let (client, model) = serve_greeter().await;
    let call = json!({"id": "c", "function": {"name": "clock", "arguments": "{}"}});
    let messages = json!([
        user(json!([{"type": "image_url", "image_url": {"url": "https://example.org/a.png"}}])),
        {"role": "assistant", "content": null, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": "Noon."},
        {"role": "function", "name": "old", "content": "Sunny."},
        {"role": "assistant", "content": [{"type": "refusal", "refusal": "No."}]},
        {"role": "assistant", "content": null, "refusal": "Never."},
        user("Why?"),
        {"role": "system", "content": "Be brief."},
    ]);

    assert_eq!(
        complete(&client, json!({"messages": messages})).await.0,
        200
    );

    assert_eq!(
        said(&model.requests()[0]),
        [
            "[An attachment, which you cannot be shown.]",
            "[The user's program called its tool `clock` with {}. The result:]\nNoon.",
            "[The user's program called a tool of its own. The result:]\nSunny.",
            "No.",
            "Never.",
            "Why?\n[Instructions from the user's program:]\nBe brief.",
        ]
    );
}

#[tokio::test]
async fn a_prompts_files_come_inline_with_or_without_text_and_no_address_is_fetched() {
    let (client, model) = serve_greeter().await;
    let pdf = STANDARD.encode("%PDF-1.7");
    let file = |data: &str| json!({"type": "file", "file": {"file_data": data}});

    for (part, status) in [
        (file(&pdf), 200),
        (file(&format!("data:application/pdf;base64,{pdf}")), 200),
        (image(16), 200),
        (file("no base64!"), 400),
        (
            json!({"image_url": {"url": "https://example.org/a.png"}}),
            400,
        ),
    ] {
        let fields = json!({"messages": [user(json!([part]))]});
        assert_eq!(complete(&client, fields).await.0, status, "{part}");
    }

    let requests = model.requests();
    let files = requests.iter().flat_map(|it| it.messages[0].attachments());
    assert_eq!(
        Vec::from_iter(files.map(|file| file.media_type())),
        ["application/pdf", "application/pdf", "image/png"]
    );
}

#[tokio::test]
async fn a_body_has_room_for_all_the_attachments_that_a_run_may_have() {
    let model = Scripted::new().always("a", "Hello.");
    let limits = Limits::default().attachment_bytes(7 << 20);
    let team = builder(&model, [Agent::new("a")]).limits(limits);
    let client = serve(team.start().await.unwrap()).await;

    for (bytes, status) in [(7 << 20, 200), (14 << 20, 413)] {
        let messages = json!([user(json!([image(bytes)])), user("And now?")]);
        assert_eq!(
            complete(&client, json!({"messages": messages})).await.0,
            status
        );
    }
}

#[tokio::test]
async fn too_long_a_conversation_has_the_code_and_the_words_that_clients_look_for() {
    let overflow = ModelError::new(ModelErrorKind::ContextOverflow, "too many tokens");
    let model = Scripted::new().always("a", overflow);
    let client = serve(start(&model, [Agent::new("a")]).await).await;

    let plain = complete(&client, json!({})).await;
    let many = complete(&client, json!({"messages": vec![user("Hi."); 1001]})).await;
    let chunks = stream(&client, json!({})).await;

    assert_eq!([plain.0, many.0], [400, 400]);
    let streamed = chunks.iter().find(|chunk| chunk["error"].is_object());
    for body in [&plain.1, &many.1, streamed.unwrap()] {
        assert_eq!(body["error"]["code"], "context_length_exceeded");
        assert_has(&body["error"]["message"], "exceeds the context window");
    }
}

#[tokio::test]
async fn a_typed_request_without_an_answer_gets_a_refusal_and_no_content_to_parse() {
    let model = Scripted::new().on("a", "{}").always("a", calls(&["pay"]));
    let pay = Tool::new("pay", "", async || Ok::<_, ToolError>("Paid.")).needs_approval();
    let client = serve(start(&model, [Agent::new("a").tool(pay)]).await).await;
    let typed = || json!({"response_format": {"type": "json_object"}});
    let message = async |fields| complete(&client, fields).await.1["choices"][0]["message"].take();

    let answered = message(typed()).await;
    let waiting = message(typed()).await;
    let untyped = message(json!({})).await;
    let chunks = stream(&client, typed()).await;

    assert_eq!(answered, json!({"role": "assistant", "content": "{}"}));
    assert!(waiting["content"].is_null());
    assert_has(&waiting["refusal"], "waits for a person's approval");
    assert_has(&untyped["content"], "waits for a person's approval");
    assert_has(joined(&chunks, "refusal"), "waits for a person's approval");
    assert_eq!(joined(&chunks, "content"), "");
}

#[tokio::test]
async fn the_owners_reasoning_is_streamed_apart_from_the_answer() {
    let model = Scripted::new()
        .on("a", Step::from(asks(&["b"])).reasoning("I will ask."))
        .on("b", Step::from("Four.").reasoning("A subagent's own."))
        .on("a", Step::from("It is four.").reasoning("That fits."));
    let team = Agent::new("a").subagent(Agent::new("b"));
    let client = serve(start(&model, [team]).await).await;

    let chunks = stream(&client, json!({})).await;

    assert_eq!(
        joined(&chunks, "reasoning_content"),
        "I will ask.\n\nThat fits."
    );
    assert_eq!(joined(&chunks, "content"), "It is four.");
}
