//! The console's files, and the routes that serve little but the console.

use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use greenroom::policy::{Action, Kind, Pii};
use greenroom::testing::Scripted;
use greenroom::{Agent, Attachment, Block, Message, Tool, ToolError};
use serde_json::{Value, json};

use super::{Client, send};
use crate::support::*;

#[tokio::test]
async fn every_script_style_and_licence_is_served_with_its_type() {
    let runtime = start(&Scripted::new(), [Agent::new("a")]).await;
    let client = Client::by_header(&runtime).await;
    let root = Path::new("src/server/console");
    let mut folders = vec![root.to_owned()];
    let mut served = 0;

    while let Some(folder) = folders.pop() {
        for entry in folder.read_dir().unwrap() {
            let path = entry.unwrap().path();
            let media_type = match path.extension().and_then(|it| it.to_str()) {
                None => {
                    folders.push(path);
                    continue;
                }
                Some("js") => "text/javascript",
                Some("css") => "text/css",
                Some("svg") => "image/svg+xml",
                Some("LICENSE") => "text/plain",
                Some(_) => continue,
            };
            let name = path.strip_prefix(root).unwrap().display();
            let response = client
                .get(&format!("/console/{name}"))
                .send()
                .await
                .unwrap();
            assert_eq!(response.status(), 200, "add {name} to files.rs");
            assert_has(
                response.headers()["content-type"].to_str().unwrap(),
                media_type,
            );
            assert_eq!(
                response.bytes().await.unwrap(),
                std::fs::read(&path).unwrap()
            );
            served += 1;
        }
    }
    assert!(served > 20);
}

#[tokio::test]
async fn only_an_operator_forks_and_the_copy_stays_its_users() {
    let runtime = start(&Scripted::new().always("a", "Done."), [Agent::new("a")]).await;
    let client = Client::by_header(&runtime).await;
    for prompt in ["One", "Two"] {
        runtime.thread("t").ask(prompt).user("kim").await.unwrap();
    }
    let first_reply = runtime.threads().read("t").await.unwrap().positions[1];
    let fork = |body| client.post("/v1/threads/t/fork", body);
    let body = json!({"to": "copy", "at": first_reply});

    assert_eq!(
        send(fork(body.clone()).header("x-user", "kim")).await.0,
        403
    );
    assert_eq!(
        send(fork(body.clone()).header("x-user", "lee")).await.0,
        404
    );
    assert_eq!(send(fork(body.clone())).await.0, 204);
    assert_eq!(send(fork(body)).await.0, 409);
    for wrong in [
        json!({"to": "other", "at": 999}),
        json!({"to": " "}),
        json!({"to": ".."}),
    ] {
        assert_eq!(send(fork(wrong)).await.0, 400);
    }

    let (_, copy) = send(client.get("/v1/threads/copy").header("x-user", "kim")).await;
    assert_eq!(copy["messages"].as_array().unwrap().len(), 2);
}

#[tokio::test]
async fn an_attachment_is_read_by_the_id_in_its_event_and_instructions_are_not() {
    use sha2::Digest;

    let agent = Agent::new("a").instructions("Keep this secret.");
    let runtime = start(&Scripted::new().always("a", "Seen."), [agent]).await;
    let client = Client::by_header(&runtime).await;
    let base64 = STANDARD.encode(PNG);
    let ask = json!({"prompt": "Look", "user": "kim", "attachments": [{"name": "чек.png", "base64": base64}]});
    send(client.post("/v1/threads/t/runs?wait=true", ask)).await;
    let read = async |user: &str, id: &str| {
        send(
            client
                .get(&format!("/v1/threads/t/attachments/{id}"))
                .header("x-user", user),
        )
        .await
    };

    let (_, events) = send(client.get("/v1/threads/t/events")).await;
    let file = &events[2]["attachments"][0];
    assert_eq!(file["name"], "чек.png");
    let id = file["id"].as_str().unwrap();
    assert_eq!(
        read("kim", id).await,
        (200, json!({"media_type": "image/png", "base64": base64}))
    );
    assert_eq!(read("lee", id).await.0, 404);

    let blob_id = |text: &str| -> String {
        let digest = sha2::Sha256::digest(text);
        digest.iter().map(|byte| format!("{byte:02x}")).collect()
    };
    assert_eq!(blob_id(&base64), id);
    for other in [&blob_id("Keep this secret."), "%00"] {
        assert_eq!(read("kim", other).await.0, 404);
    }
}

#[tokio::test]
async fn a_files_name_passes_the_screens() {
    let file = || {
        Attachment::new(PNG)
            .unwrap()
            .named("scan for ann@example.com .png")
    };
    let scan = Tool::new("scan", "Scans.", move || async move {
        Ok::<_, ToolError>(file())
    });
    let model = Scripted::new().on("a", calls(&["scan"])).on("a", "Seen.");
    let agent = Agent::new("a")
        .tool(scan)
        .middleware(Pii::new().find(Kind::Email, Action::Redact).unwrap());
    let runtime = start(&model, [agent]).await;
    let earlier = Message::user("Before").with_content(vec![Block::Attachment(file())]);

    runtime
        .thread("t")
        .ask("Look")
        .earlier([earlier])
        .attach(file())
        .await
        .unwrap();

    let exported = runtime.threads().export("t").await.unwrap();
    assert_eq!(
        exported["events"].to_string().matches("scan for").count(),
        3
    );
    assert!(!exported.to_string().contains("ann@"), "{exported}");
}

#[tokio::test]
async fn an_operator_reads_who_leads_to_whom_and_their_tools() {
    let helper = Agent::new("helper").tool(Tool::ask_user());
    let pay = Counter::default()
        .tool("pay")
        .needs_approval()
        .reserved_for_operator();
    let first = Agent::new("a")
        .subagents([helper.clone()])
        .handoff("b")
        .tool(pay);
    let second = Agent::new("b").background(helper);
    let runtime = start(&Scripted::new(), [first, second]).await;
    let client = Client::by_header(&runtime).await;

    let (_, team) = send(client.get("/v1/team/members")).await;

    let members = team["members"].as_array().unwrap();
    let summary = members
        .iter()
        .map(|it| json!([it["name"], it["is_owner"], it["links"]]));
    assert_eq!(
        summary.collect::<Value>(),
        json!([
            ["a", true, [{"to": 2, "relation": "asks"}, {"to": 1, "relation": "handoff"}]],
            ["b", true, [{"to": 2, "relation": "starts"}]],
            ["helper", false, []],
        ])
    );
    let pay = &members[0]["tools"][0];
    assert_eq!(
        json!([pay["name"], pay["needs_approval"], pay["reserved"]]),
        json!(["pay", true, true])
    );
    assert_eq!(members[2]["tools"][0]["name"], "ask_user");
    assert_eq!(
        send(client.get("/v1/team/members").header("x-user", "kim"))
            .await
            .0,
        403
    );
}

#[tokio::test]
async fn a_thread_is_found_by_its_id_and_its_waits_have_its_title() {
    let model = Scripted::new().on("a", asks_user("Which?", &[]));
    let runtime = start(&model, [Agent::new("a").tool(Tool::ask_user())]).await;
    let client = Client::by_header(&runtime).await;
    runtime
        .thread("t")
        .ask("Help me choose")
        .user("kim")
        .await
        .unwrap();
    let find = async |user: &str| send(client.get("/v1/threads?id=t").header("x-user", user)).await;

    assert_eq!(find("kim").await.1[0]["id"], "t");
    assert_eq!(find("lee").await, (200, json!([])));
    assert_eq!(
        send(client.get("/v1/waits")).await.1[0]["title"],
        "Help me choose"
    );
}

#[tokio::test]
async fn a_chats_thread_is_kept_if_someone_else_answers_its_question_and_not_if_its_client_does() {
    for (is_client, kept) in [(false, 1), (true, 0)] {
        let model = Scripted::new()
            .on("a", asks_user("Which?", &[]))
            .on("a", "Done.");
        let runtime = start(&model, [Agent::new("a").tool(Tool::ask_user())]).await;
        let client = Client::by_header(&runtime).await;
        let chat = |messages| {
            client.post(
                "/v1/chat/completions",
                json!({"model": "a", "messages": messages}),
            )
        };
        let prompt = json!({"role": "user", "content": "Go."});

        let (_, asked) = send(chat(json!([prompt]))).await;
        let pending = runtime.threads().waits().await.unwrap().remove(0);
        let answer = if is_client {
            chat(
                json!([prompt, asked["choices"][0]["message"], {"role": "user", "content": "This"}]),
            )
        } else {
            let path = format!(
                "/v1/threads/{}/waits/{}?wait=true",
                pending.thread, pending.wait.id
            );
            client.post(&path, json!({"value": "This"}))
        };
        assert_has(send(answer).await.1, "Done.");
        runtime.shutdown().await;

        assert_eq!(thread_count(&runtime).await, kept);
    }
}

#[tokio::test]
async fn the_answer_of_an_openai_clients_run_can_be_read_after_someone_else_has_approved() {
    let chat = json!({"model": "a", "messages": [{"role": "user", "content": "Pay."}]});
    let response = json!({"model": "a", "input": "Pay.", "store": false});
    for (path, request) in [("/v1/chat/completions", chat), ("/v1/responses", response)] {
        let model = Scripted::new()
            .on("a", asks(&["payer"]))
            .on("payer", calls(&["pay"]))
            .on("payer", "Paid.")
            .on("a", "It is paid.");
        let payer = Agent::new("payer").tool(Counter::default().tool("pay").needs_approval());
        let runtime = start(&model, [Agent::new("a").subagents([payer])]).await;
        let client = Client::by_header(&runtime).await;

        send(client.post(path, request)).await;
        let pending = runtime.threads().approvals().await.unwrap().remove(0);
        let thread = runtime.thread(&pending.thread);
        thread.approve(&pending.approval.id).await.unwrap();
        // After a transfer the thread is read from the store again, as it would be after a restart.
        let stored = runtime.threads();
        stored.transfer(&pending.thread, "a").await.unwrap();
        thread.resume().await.unwrap();
        runtime.shutdown().await;

        let kept = stored.read(&pending.thread).await.unwrap();
        assert_eq!(kept.messages.last().unwrap().text(), "It is paid.");
    }
}
