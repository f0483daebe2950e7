//! A stand-in never replaces real data.

use greenroom::model::{Reply, Request};
use greenroom::policy::{Action, Kind, Pii};
use greenroom::store::Sqlite;
use greenroom::testing::{Scripted, Step};
use greenroom::toolkit::{Files, notes};
use greenroom::{Agent, Handoff, Status};
use serde_json::json;

use super::{KEY, Outbox, email, passing_on};
use crate::support::*;

#[tokio::test]
async fn a_file_that_is_read_and_written_back_keeps_its_values_and_an_edit_around_them_works() {
    let pattern = |pattern| move |pii: Pii, action| pii.pattern("id", pattern, action).unwrap();
    let kind = |kind| move |pii: Pii, action| pii.find(kind, action).unwrap();
    type AddRule<'a> = &'a dyn Fn(Pii, Action) -> Pii;
    let rules: [(&str, AddRule<'_>); 8] = [
        ("ann@example.com", &kind(Kind::Email)),
        ("4111 1111 1111 1111", &kind(Kind::Card)),
        ("+1 (415) 555-0123", &kind(Kind::Phone)),
        ("192.0.2.10", &kind(Kind::Ip)),
        ("2001:db8::1", &kind(Kind::Ip)),
        ("::1", &kind(Kind::Ip)),
        ("EMP-123456", &pattern(r"\bEMP-\d{6}\b")),
        ("key(abcdefgh==)", &pattern(r"key\(\w+=*\)")),
    ];
    for (value, add_rule) in rules {
        for action in [
            Action::Redact,
            Action::Mask,
            Action::Hash,
            Action::Placeholder,
        ] {
            let folder = tempfile::tempdir().unwrap();
            let file = folder.path().join("f");
            let original = format!("old **{value}** x");
            std::fs::write(&file, &original).unwrap();
            let tools = Files::new(folder.path().to_str().unwrap())
                .unwrap()
                .writable()
                .tools();
            let write_back = |request: &Request| {
                let read = results(request).remove(0);
                let line = read[read.find("old").unwrap()..].lines().next();
                Reply::call("files_write", json!({"path": "f", "text": line}))
            };
            let model = Scripted::new()
                .on("a", Reply::call("files_read", json!({"path": "f"})))
                .on("a", Step::with(write_back))
                .on(
                    "a",
                    Reply::call(
                        "files_edit",
                        json!({"path": "f", "old": "old", "new": "new"}),
                    ),
                )
                .on("a", "Done.");
            let agent = Agent::new("a")
                .tools(tools)
                .middleware(add_rule(Pii::with_key(KEY).unwrap(), action));

            start(&model, [agent]).await.ask("Go.").await.unwrap();

            assert_eq!(
                std::fs::read_to_string(&file).unwrap(),
                original.replace("old", "new"),
                "{action:?}"
            );
            let told = if action == Action::Placeholder {
                "Wrote"
            } else {
                "edit only the passages around it"
            };
            assert_has(&last_results(&model, "a")[1], told);
        }
    }
}

#[tokio::test]
async fn json_that_is_read_and_written_back_keeps_its_escapes_and_numbers() {
    let json =
        r#"{"card": "4242\t4242\t4242\t4242", "id": 4111111111111111, "text": "4111111111111111"}"#;
    let outbox = Outbox::default();
    let write_back = |request: &Request| Reply::call("send", json!({"text": said(request)[0]}));
    let model = Scripted::new()
        .on("a", Step::with(write_back))
        .on("a", "Done.");
    let pii = Pii::with_key(KEY)
        .unwrap()
        .find(Kind::Card, Action::Placeholder)
        .unwrap();

    start(
        &model,
        [Agent::new("a").tool(outbox.tool()).middleware(pii)],
    )
    .await
    .ask(json)
    .await
    .unwrap();

    assert_has(&said(&model.requests()[0])[0], "<card_");
    assert_eq!(outbox.sent(), [json!({"text": json})]);
}

#[tokio::test]
async fn a_number_behind_a_placeholder_reaches_a_tool_as_a_number() {
    let outbox = Outbox::default();
    let pass_on =
        |request: &Request| Reply::call("send", serde_json::from_str(&said(request)[0]).unwrap());
    let model = Scripted::new()
        .on("a", Step::with(pass_on))
        .on("a", "Done.");
    let pii = Pii::with_key(KEY)
        .unwrap()
        .find(Kind::Card, Action::Placeholder)
        .unwrap();
    let record = json!({"id": 4_111_111_111_111_111_u64});

    start(
        &model,
        [Agent::new("a").tool(outbox.tool()).middleware(pii)],
    )
    .await
    .ask(record.to_string())
    .await
    .unwrap();

    assert_has(&said(&model.requests()[0])[0], "<card_");
    assert_eq!(outbox.sent(), [record]);
}

#[tokio::test]
async fn no_file_tool_cuts_a_value_in_two() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(
        folder.path().join("long"),
        "x ".repeat(32_760) + "4242 4242 4242 4242",
    )
    .unwrap();
    std::fs::write(
        folder.path().join("wide"),
        format!("号{}{}", "文".repeat(90), "４２".repeat(8)),
    )
    .unwrap();
    let tools = Files::new(folder.path().to_str().unwrap()).unwrap().tools();
    let pii = Pii::new().find(Kind::Card, Action::Redact).unwrap();
    let bench = Bench::with(tools, |builder| builder.middleware(pii)).await;

    for (tool, arguments) in [
        ("files_read", json!({"path": "long"})),
        ("files_read", json!({"path": "long", "column": 65_523})),
        ("files_search", json!({"query": "号"})),
    ] {
        let result = bench.call(tool, arguments).await;
        assert!(
            !result.starts_with('!') && !result.contains("242") && !result.contains('２'),
            "{result:.300}"
        );
    }
}

#[tokio::test]
async fn a_stand_in_is_known_when_escaped_and_nobody_is_asked_to_approve_it() {
    let outbox = Outbox::default();
    let pii = email(Action::Redact)
        .find(Kind::Card, Action::Mask)
        .unwrap();
    let bench = Bench::with(vec![outbox.tool().needs_approval()], |builder| {
        builder.middleware(pii)
    })
    .await;
    for text in [
        "%5BREDACTED%5FEMAIL%5D",
        "REDACTED_EMAIL",
        "****&nbsp;****&nbsp;****&nbsp;1111",
    ] {
        assert_has(
            bench.call("send", json!({"rows": [{"to": text}]})).await,
            "stands for personal data",
        );
    }
}

#[tokio::test]
async fn markdown_and_code_are_not_taken_for_stand_ins() {
    let outbox = Outbox::default();
    let mut pii = email(Action::Mask);
    for kind in [Kind::Phone, Kind::Card, Kind::Ip] {
        pii = pii.find(kind, Action::Mask).unwrap();
    }
    let bench = Bench::with(vec![outbox.tool()], |builder| builder.middleware(pii)).await;
    let text = "**1. Bold** ***@bob***\n*****\n1. a\n/************ 1 */ use a::*; * * * * * run \
                *.*.* [email_verification] **Year** **2024** **Итого:** **15**";

    bench.call("send", json!({"text": text})).await;

    assert_eq!(outbox.sent(), [json!({"text": text})]);
}

#[tokio::test]
async fn a_placeholder_that_is_escaped_or_has_lost_its_brackets_is_refused() {
    for (open, close) in [("&lt;", "&gt;"), ("%3C", "%3E"), ("", "")] {
        let outbox = Outbox::default();
        let garble = move |request: &Request| {
            Reply::call(
                "send",
                json!({"to": said(request)[0].replace('<', open).replace('>', close)}),
            )
        };
        let model = Scripted::new().on("a", Step::with(garble)).on("a", "Done.");
        let agent = Agent::new("a")
            .tool(outbox.tool())
            .middleware(email(Action::Placeholder));

        start(&model, [agent])
            .await
            .ask("ann@example.com")
            .await
            .unwrap();

        assert_has(
            &last_results(&model, "a")[0],
            "write <email_njaehmxuvkup> exactly so",
        );
        assert!(outbox.sent().is_empty());
    }
}

#[tokio::test]
async fn an_agent_without_the_policy_cannot_give_its_stand_ins_to_a_tool() {
    for action in [Action::Redact, Action::Placeholder] {
        for (call, argument) in [("ask_b", "question"), ("transfer_to_b", "reason")] {
            let outbox = Outbox::default();
            let model = Scripted::new()
                .on("a", passing_on(call, argument))
                .on("a", "Done.");
            let model = model.on("b", passing_on("send", "to")).on("b", "No.");
            let b = Agent::new("b").tool(outbox.tool());
            let a = Agent::new("a")
                .middleware(email(action))
                .subagent(b.clone())
                .handoff(Handoff::to("b"));

            start(&model, [a, b])
                .await
                .ask("Write to ann@example.com")
                .await
                .unwrap();

            assert_has(
                last_results(&model, "b").pop().unwrap(),
                "stands for personal data",
            );
            assert!(outbox.sent().is_empty());
        }
    }
}

#[tokio::test]
async fn a_redacted_value_in_the_state_names_no_folder() {
    let folder = tempfile::tempdir().unwrap();
    let files = Files::new(format!(
        "{}/{{{{state.customer}}}}",
        folder.path().display()
    ))
    .unwrap()
    .writable();
    let handoff =
        Handoff::to("b").accepts_schema(json!({"type": "object", "properties": {"customer": {}}}));
    let model = Scripted::new().on("a", passing_on("transfer_to_b", "customer"));
    let model = model
        .on(
            "b",
            Reply::call("files_write", json!({"path": "f", "text": "x"})),
        )
        .on("b", "No.");
    let team = builder(
        &model,
        [
            Agent::new("a").handoff(handoff),
            Agent::new("b").tools(files.tools()),
        ],
    );

    team.middleware(email(Action::Redact))
        .start()
        .await
        .unwrap()
        .ask("I am ann@example.com")
        .await
        .unwrap();

    assert_has(
        last_results(&model, "b").pop().unwrap(),
        "no value for {{state.customer}}",
    );
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 0);
}

#[tokio::test]
async fn a_note_brings_its_values_to_its_users_other_threads_and_shows_them_to_nobody() {
    let send_what_was_read = |request: &Request| {
        let read = results(request).remove(0);
        Reply::call("send", json!({"to": read.rsplit(' ').next()}))
    };
    let readings = [
        ("notes_get", json!({"key": "k"})),
        ("notes_list", json!({})),
        ("notes_search", json!({"query": "boss"})),
    ];
    for (tool, arguments) in readings {
        let folder = tempfile::tempdir().unwrap();
        let outbox = Outbox::default();
        let model = Scripted::new()
            .on(
                "a",
                Reply::call(
                    "notes_save",
                    json!({"key": "k", "text": "The boss is ann@example.com"}),
                ),
            )
            .on("a", "Saved.")
            .on("a", Reply::call(tool, arguments))
            .on("a", Step::with(send_what_was_read))
            .on("a", "Sent.")
            .on(
                "a",
                Reply::call("send", json!({"to": "<email_njaehmxuvkup>"})),
            )
            .on("a", "No.");
        let team = builder(&model, [Agent::new("a").tools(notes()).tool(outbox.tool())]);
        let store = Sqlite::open(folder.path().join("db")).await.unwrap();
        let runtime = team
            .middleware(email(Action::Placeholder))
            .store(store)
            .start()
            .await
            .unwrap();

        runtime
            .thread("first")
            .ask("Remember.")
            .user("kim")
            .await
            .unwrap();
        runtime.threads().delete("first").await.unwrap();
        runtime
            .thread("second")
            .ask("Write.")
            .user("kim")
            .await
            .unwrap();
        runtime
            .thread("third")
            .ask("Write.")
            .user("lee")
            .await
            .unwrap();

        assert_eq!(outbox.sent(), [json!({"to": "ann@example.com"})], "{tool}");
        assert_has(
            &last_results(&model, "a")[0],
            "stands for nothing in this thread",
        );
        let requests = format!("{:?}", model.requests());
        assert!(
            !requests.contains("sealed")
                && !requests.contains("ann@")
                && !stored(folder.path()).contains("ann@")
        );
    }
}

#[tokio::test]
async fn a_note_with_a_stand_in_replaces_no_other() {
    let bench = Bench::with(notes(), |builder| builder.middleware(email(Action::Redact))).await;
    let memories = bench.runtime.memories();
    memories
        .put("notes/kim", "boss", "ann@example.com")
        .await
        .unwrap();
    let text = bench.call("notes_get", json!({"key": "boss"})).await + " likes tea";

    assert_has(
        bench
            .call("notes_save", json!({"key": "boss", "text": text}))
            .await,
        "under another key",
    );
    assert_eq!(
        bench
            .call("notes_save", json!({"key": "tea", "text": text}))
            .await,
        "Saved `tea`."
    );

    assert_eq!(
        memories
            .get::<String>("notes/kim", "boss")
            .await
            .unwrap()
            .unwrap(),
        "ann@example.com"
    );
}

#[tokio::test]
async fn a_callers_policy_cleans_a_subagents_answer_before_it_is_stored_or_streamed() {
    let helper = || Agent::new("helper");
    let asks_new_agent =
        move |flow: greenroom::Flow| async move { Ok(flow.ask_agent(helper(), "Who?").await?) };
    let fails = Agent::workflow("helper", async |_| {
        Err::<String, _>("It is ann@example.com".into())
    });
    let callers = [
        (Agent::new("lead").subagent(helper()), "ask_helper"),
        (Agent::new("lead").subagent(fails), "ask_helper"),
        (Agent::new("lead").background(helper()), "start_helper"),
        (Agent::workflow("lead", asks_new_agent), ""),
    ];
    for (lead, tool) in callers {
        let folder = tempfile::tempdir().unwrap();
        let model = Scripted::new().on("lead", Reply::call(tool, json!({"question": "Who?"})));
        let model = model
            .always("lead", "Done.")
            .always("helper", "It is ann@example.com");
        let store = Sqlite::open(folder.path().join("db")).await.unwrap();
        let runtime = builder(&model, [lead.middleware(email(Action::Redact))])
            .store(store)
            .start()
            .await
            .unwrap();

        let seen = events(&mut runtime.thread("t").until_idle().ask("Go.").stream()).await;

        let kept = stored(folder.path());
        assert_has(&kept, "It is [REDACTED_EMAIL]");
        assert!(
            !kept.contains("ann@") && !format!("{seen:?}").contains("ann@"),
            "{tool}"
        );
    }
}

#[tokio::test]
async fn a_subagent_answers_as_it_is_to_a_caller_without_a_policy() {
    let helper = Agent::new("helper");
    let strict = Agent::new("strict")
        .subagent(helper.clone())
        .middleware(email(Action::Block));
    let model = Scripted::new().always("helper", "ann@example.com");
    let model = model
        .on("strict", asks(&["helper"]))
        .on("strict", "Done.")
        .on("lead", asks(&["helper"]))
        .on("lead", "Done.");
    let runtime = start(&model, [strict, Agent::new("lead").subagent(helper)]).await;

    assert_eq!(runtime.ask("Go.").await.unwrap().status, Status::Answered);
    runtime.ask("Go.").agent("lead").await.unwrap();

    assert_has(
        &last_results(&model, "strict")[0],
        "withheld, because it holds personal data",
    );
    assert_eq!(last_results(&model, "lead"), ["ann@example.com"]);
}
