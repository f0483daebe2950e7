//! Images and PDFs, in prompts and in results.

use greenroom::model::{Fallback, Format, Reply};
use greenroom::policy::Summarize;
use greenroom::store::Sqlite;
use greenroom::testing::{Gate, Scripted};
use greenroom::{
    Agent, Attachment, Limits, ModelError, ModelErrorKind, Output, Runtime, Threads, Tool,
    ToolError,
};
use serde_json::json;

use super::strict::{Strict, VENDORS};
use super::{calls, image, pdf, provider, run_on, text};
use crate::server::{self, Server, refuses, says};
use crate::support::{Counter, assert_has, behind, builder, last_results, start};

fn photographer() -> Agent {
    Agent::new("a").tool(Tool::new("shoot", "", || async {
        Ok::<_, ToolError>(Output::text("Click.").attach(image()))
    }))
}

#[tokio::test]
async fn they_reach_each_format_in_a_prompt_and_in_a_result() {
    for vendor in &VENDORS[..3] {
        let strict = Strict::start(*vendor, [calls(&[("shoot", json!({}))]), text("Seen.")]).await;
        run_on(strict.model(), [photographer()])
            .await
            .ask("Look.")
            .attach(image())
            .attach(pdf())
            .await
            .unwrap();
        let heard = [
            "user: Look.",
            "file: image/png",
            "file: application/pdf",
            "call: shoot {}",
            "result: Click.",
            "file: image/png",
        ];
        assert_eq!(strict.heard_but_reasoning(), heard);
    }
    let mistral = Strict::start(VENDORS[5], [calls(&[("shoot", json!({}))]), text("Seen.")]).await;
    run_on(mistral.model(), [photographer()])
        .await
        .ask("Look.")
        .attach(pdf())
        .await
        .unwrap();
    assert_eq!(mistral.heard()[1], "file: application/pdf");
    assert_eq!(mistral.heard().last().unwrap(), "file: image/png");
}

#[tokio::test]
async fn a_model_without_eyes_fails_the_prompt_that_has_a_picture_and_not_the_thread() {
    let known = Strict::start(VENDORS[4], [text("Sorry.")]).await;
    let found_out = Server::replying(|body, _| match body.to_string().contains("image_url") {
        true => refuses(
            400,
            json!({"error": {"message": "This model does not support image input"}}),
        ),
        false => says("Sorry."),
    });
    let found_out = found_out.await;
    for (model, server) in [
        (known.model(), &known.server),
        (
            provider(Format::Chat, &found_out.url).model("m"),
            &found_out,
        ),
    ] {
        let thread = run_on(model, [Agent::new("a")]).await.thread("t");
        assert_has(
            thread.ask("Look.").attach(image()).await.unwrap_err(),
            " image",
        );
        assert_eq!(thread.ask("Never mind.").await.unwrap().text, "Sorry.");
        assert_has(
            &server.received().pop().unwrap().body,
            "image/png, which you cannot be shown",
        );
    }
}

#[tokio::test]
async fn a_file_that_does_not_fit_is_left_out_later_and_hides_no_newer_one() {
    let server = Server::replying(|body, _| match body.to_string() {
        body if body.contains("file_data") => refuses(413, json!({"error": "Too large"})),
        body => says(&body.contains("image_url").to_string()),
    });
    let server = server.await;
    let thread = run_on(
        provider(Format::Chat, &server.url).model("m"),
        [Agent::new("a")],
    )
    .await
    .thread("t");
    thread.ask("Read.").attach(pdf()).await.unwrap_err();
    thread.ask("Look.").attach(image()).await.unwrap();
    assert_eq!(
        thread.ask("Do you still see it?").await.unwrap().text,
        "true"
    );
}

/// A server that calls `first_call`, and from then on refuses with `status` and `error` any request
/// that has a PDF.
async fn tiring_of_pdfs(first_call: &'static str, status: u16, error: serde_json::Value) -> Server {
    Server::replying(move |body, number| match number {
        0 => server::calls(&[(first_call, json!({}))]),
        _ if body.to_string().contains("file_data") => refuses(status, json!({"error": error})),
        _ => says("Answered without it."),
    })
    .await
}

#[tokio::test]
async fn no_later_step_of_a_turn_answers_without_the_users_document_and_the_thread_stays_usable() {
    for (status, error) in [
        (400, json!({"code": "content_filter", "message": "No."})),
        (400, json!("Invalid file data")),
        (413, json!("Too large")),
        (500, json!("cannot read the pdf")),
    ] {
        let server = tiring_of_pdfs("work", status, error).await;
        let model = provider(Format::Chat, &server.url).retries(0).model("m");
        let thread = run_on(
            model,
            [Agent::new("a").tool(Counter::default().tool("work"))],
        )
        .await
        .thread("t");

        assert_has(
            thread.ask("What is due?").attach(pdf()).await.unwrap_err(),
            &format!("HTTP {status}"),
        );
        assert!(
            server
                .received()
                .iter()
                .all(|request| request.body.contains("file_data"))
        );

        thread.ask("Never mind.").await.unwrap();
        assert_has(
            server.received().pop().unwrap().body,
            "say that you could not read it",
        );
    }
}

#[tokio::test]
async fn a_fallback_that_takes_no_pdfs_does_not_finish_a_turn_that_has_one() {
    let failing = tiring_of_pdfs("work", 503, json!("down")).await;
    let text_only = Strict::start(VENDORS[4], [text("Answered without it.")]).await;
    let model = Fallback::new(provider(Format::Chat, &failing.url).retries(0).model("m"))
        .or(text_only.model());
    let runtime = run_on(
        model,
        [Agent::new("a").tool(Counter::default().tool("work"))],
    )
    .await;

    assert_has(
        runtime.ask("What is due?").attach(pdf()).await.unwrap_err(),
        "it takes no application/pdf",
    );
}

#[tokio::test]
async fn after_a_handoff_a_document_that_the_server_refuses_fails_the_run() {
    for error in [
        "A maximum of 100 PDF pages may be provided",
        "The file is corrupted",
        "prompt is too long",
    ] {
        let server = tiring_of_pdfs("transfer_to_b", 400, json!(error)).await;
        let agents = [Agent::new("a").handoff("b"), Agent::new("b")];
        let runtime = run_on(provider(Format::Chat, &server.url).model("m"), agents).await;
        assert_has(
            runtime.ask("What is due?").attach(pdf()).await.unwrap_err(),
            error,
        );
    }
}

#[tokio::test]
async fn a_summary_does_not_take_the_place_of_this_turns_document() {
    let gate = Gate::new();
    let model = Scripted::new()
        .on("a", behind(&gate, Reply::call("shoot", json!({}))))
        .always("summarizer", "So far.");
    let model = model
        .on(
            "a",
            ModelError::new(ModelErrorKind::ContextOverflow, "too long"),
        )
        .on("a", "Done.");
    let thread = start(&model, [photographer().middleware(Summarize::new())])
        .await
        .thread("t");
    let run = thread.ask("What is due?").attach(pdf()).stream();
    gate.reached(1).await;
    thread.steer("In euros.").await.unwrap();
    gate.open();

    run.await.unwrap();

    let messages = model.requests_of("a").pop().unwrap().messages;
    assert_has(messages[0].text(), "So far.");
    assert_eq!(
        messages[1].attachments().next().map(Attachment::name),
        Some(Some("report.pdf"))
    );
}

#[tokio::test]
async fn a_servers_own_trouble_with_files_leaves_no_earlier_attachment_out() {
    let server = Server::replying(|_, number| match number {
        1 => refuses(500, json!({"error": "too many open files"})),
        _ => says("Read."),
    });
    let server = server.await;
    let model = provider(Format::Chat, &server.url).retries(0).model("m");
    let thread = run_on(model, [Agent::new("a")]).await.thread("t");
    thread.ask("Read.").attach(pdf()).await.unwrap();

    assert_has(
        thread.ask("And page 3?").await.unwrap_err(),
        "too many open files",
    );
}

#[tokio::test]
async fn one_is_stored_once_and_outlasts_a_queue_a_restart_and_a_fork() {
    let folder = tempfile::tempdir().unwrap();
    let gate = Gate::new();
    let model = Scripted::new()
        .on("a", Reply::call("shoot", json!({})))
        .on("a", behind(&gate, "lost"))
        .always("a", "Seen.");
    let open = async || {
        builder(&model, [photographer()])
            .store(Sqlite::open(folder.path().join("db")).await.unwrap())
            .start()
            .await
            .unwrap()
    };
    let first = open().await;
    let _running = first.thread("t").ask("One.").attach(image()).stream();
    gate.reached(1).await;
    let queued = first.thread("t").ask("Two.").attach(pdf()).stream();
    first
        .thread("t")
        .steer("Stored after the queued one.")
        .await
        .unwrap();
    first.shutdown().await;

    let second = open().await;
    second
        .thread("t")
        .attach(queued.id().unwrap())
        .await
        .unwrap();
    second.threads().fork("t", "copy", None).await.unwrap();
    second.threads().delete("t").await.unwrap();
    second.thread("copy").ask("Three.").await.unwrap();
    second.shutdown().await;

    let request = model.requests().pop().unwrap();
    let sent: Vec<_> = request
        .messages
        .iter()
        .flat_map(|message| message.attachments())
        .map(Attachment::base64)
        .collect();
    assert_eq!(sent, [image().base64(), image().base64(), pdf().base64()]);
    let export = Threads::new(Sqlite::open(folder.path().join("db")).await.unwrap())
        .export("copy")
        .await
        .unwrap();
    assert_eq!(
        export["messages"][0]["content"][1],
        json!({"attachment": {"media_type": "image/png", "base64": image().base64()}})
    );
    let db = rusqlite::Connection::open(folder.path().join("db")).unwrap();
    let copies = "SELECT count(*) FROM (SELECT bodies AS body FROM batches UNION ALL SELECT body FROM \
                  blobs) WHERE instr(CAST(body AS TEXT), ?)";
    assert_eq!(
        db.query_row(copies, [image().base64()], |row| row.get(0)),
        Ok(1)
    );
}

#[tokio::test]
async fn fixed_workflows_pass_them_on_with_their_input() {
    let model = Scripted::new()
        .always("x", "X.")
        .always("y", "Y.")
        .always("z", "Z.");
    let team = Agent::sequence(
        "all",
        [
            Agent::parallel("both", ["x", "y"].map(Agent::new)),
            Agent::new("z"),
        ],
    );
    start(&model, [team])
        .await
        .ask("Look.")
        .attach(pdf())
        .await
        .unwrap();
    assert_eq!(
        ["x", "y", "z"].map(|name| model.requests_of(name)[0].messages[0].attachments().count()),
        [1, 1, 0]
    );
}

#[tokio::test]
async fn what_is_too_large_or_no_picture_is_refused_by_name() {
    let model = Scripted::new()
        .on("a", Reply::call("shoot", json!({})))
        .on("a", "Ok.");
    let runtime = Runtime::builder(model.clone())
        .agent(photographer())
        .limits(Limits::default().attachment_bytes(17))
        .start()
        .await
        .unwrap();
    assert_has(
        runtime.ask("Look.").attach(image()).await.unwrap_err(),
        "the attachments have 18 bytes, and the limit is 17",
    );
    runtime.ask("Look.").attach(pdf()).await.unwrap();
    assert_has(
        &last_results(&model, "a")[0],
        "[Left out: its attachments have 18 bytes",
    );
    assert_has(
        Attachment::read("Cargo.toml").unwrap_err(),
        "cannot attach Cargo.toml: an attachment must be a PNG",
    );
}
