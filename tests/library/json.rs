//! What greenroom serializes reads back, and serializes to the same JSON.

use greenroom::testing::Scripted;
use greenroom::{
    Agent, Attachment, Limits, Message, Outcome, Output, Status, Tool, ToolError, Usage,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::support::*;

#[track_caller]
fn read_back<T: Serialize + DeserializeOwned>(json: &Value) -> T {
    let value = serde_json::from_str(&json.to_string()).unwrap();
    assert_eq!(json!(value), *json);
    value
}

#[tokio::test]
async fn outcomes_and_messages_read_back() {
    let file = Attachment::new(b"%PDF-1.7").unwrap().named("a.pdf");
    let shown = file.clone();
    let show = Tool::new("show", "", move || {
        let output = Output::text("here").attach(shown.clone());
        async { Ok::<_, ToolError>(output) }
    });
    let gated = Counter::default().tool("gated").needs_approval();
    let model = Scripted::new()
        .on("a", "hello")
        .on("a", calls(&["show", "gated"]));
    let runtime = builder(&model, [Agent::new("a").tools([show, gated])])
        .limits(Limits::default().model_calls(1))
        .start()
        .await
        .unwrap();
    let thread = runtime.thread("t");

    let answered = thread
        .ask("one")
        .user("ann")
        .attach(file.clone())
        .await
        .unwrap();
    let waiting = thread.ask("two").user("ann").await.unwrap();
    let stopped = thread.approve(&waiting.approvals[0].id).await.unwrap();

    assert!(matches!(stopped.status, Status::Stopped { .. }));
    for outcome in [answered, waiting, stopped] {
        assert_eq!(read_back::<Outcome>(&json!(outcome)), outcome);
    }
    let messages: Vec<Message> = read_back(&json!(
        runtime.threads().read(thread.id()).await.unwrap().messages
    ));
    let files: Vec<_> = messages.iter().flat_map(Message::attachments).collect();
    assert_eq!(files, [&file, &file]);
}

#[test]
fn a_failed_outcome_reads_back_with_its_errors_class() {
    let outcome: Outcome = read_back(&json!({
        "thread": "t",
        "run": "r",
        "status": "failed",
        "error": "no credit",
        "error_info": {"code": "model", "kind": "quota", "status": 402},
        "agent": "a",
        "text": "",
        "usage": Usage::default(),
        "usage_by_agent": {},
        "approvals": [], "waits": [],
    }));

    assert_eq!(outcome.output::<String>().unwrap_err().code(), "model");
}

#[test]
fn a_cost_and_a_providers_opaque_data_read_back() {
    let usage =
        json!({"model_calls": 1, "input_tokens": 2, "output_tokens": 3, "cost": 0.000_123_457});
    let opaque = json!({"opaque": {"provider": "p", "data": [1]}});

    assert_eq!(read_back::<Usage>(&usage).cost(), Some(0.000_123_457));
    read_back::<Message>(&json!({"role": "assistant", "content": [opaque]}));
}

#[test]
fn an_attachment_that_is_no_image_or_pdf_is_refused() {
    let file = json!({"attachment": {"media_type": "image/png", "base64": "dGV4dA=="}});

    let message = serde_json::from_value::<Message>(json!({"role": "user", "content": [file]}));

    assert_has(message.unwrap_err(), "an attachment must be");
}
