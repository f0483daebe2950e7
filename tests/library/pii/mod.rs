mod detection;
mod stand_ins;

use std::sync::{Arc, Mutex};

use greenroom::middleware::Boundary;
use greenroom::model::{Progress, Reply, Request};
use greenroom::policy::{Action, Guardrail, Kind, Pii, Stage};
use greenroom::store::{Memory, Sqlite};
use greenroom::testing::{Scripted, Step};
use greenroom::toolkit::notes;
use greenroom::{
    Agent, EventKind, Model, ModelError, Runtime, Status, Threads, Tool, ToolError, async_trait,
};
use serde_json::{Value, json};

use crate::support::*;

const KEY: &str = "0123456789abcdef";

fn email(action: Action) -> Pii {
    Pii::with_key(KEY)
        .unwrap()
        .find(Kind::Email, action)
        .unwrap()
}

/// The tool `send`, which keeps what it was given and repeats it.
#[derive(Clone, Default)]
struct Outbox(Arc<Mutex<Vec<Value>>>);

impl Outbox {
    fn tool(&self) -> Tool {
        let sent = self.0.clone();
        Tool::with_schema(
            "send",
            "",
            json!({"type": "object"}),
            move |_, arguments| {
                sent.lock().unwrap().push(arguments.clone());
                async move { Ok::<_, ToolError>(arguments) }
            },
        )
    }

    fn sent(&self) -> Vec<Value> {
        self.0.lock().unwrap().clone()
    }
}

/// Calls `tool` with the last word that the user said.
fn passing_on(tool: &'static str, argument: &'static str) -> Step {
    Step::with(move |request| {
        Reply::call(
            tool,
            json!({argument: said(request).last().unwrap().rsplit(' ').next()}),
        )
    })
}

#[tokio::test]
async fn each_action_writes_its_stand_in_and_leaves_that_alone() {
    for (action, expected) in [
        (
            Action::Redact,
            "[REDACTED_EMAIL] [REDACTED_CARD] [REDACTED_CODE]",
        ),
        (
            Action::Mask,
            "a***@example.com **** **** **** 1111 ******gh",
        ),
        (
            Action::Hash,
            "[email_njaehmxuvkup] [card_dzzuomblozju] [code_jvhuzaegssnp]",
        ),
    ] {
        let pii = email(action)
            .find(Kind::Card, action)
            .unwrap()
            .pattern("code", r"\b[a-z]{8,12}\b|[A-Z]{8}", action)
            .unwrap();
        let model = Scripted::new().always("a", "Ok.");
        let runtime = builder(&model, [Agent::new("a")])
            .middleware(pii)
            .start()
            .await
            .unwrap();
        runtime
            .ask("ann@example.com 4111 1111 1111 1111 abcdefgh")
            .await
            .unwrap();
        assert_eq!(said(&model.requests()[0]), [expected]);
    }
}

#[tokio::test]
async fn no_address_reaches_a_model_an_event_or_the_store_by_any_way() {
    let (folder, outbox) = (tempfile::tempdir().unwrap(), Outbox::default());
    let json = Tool::new("json", "", || async {
        Ok::<_, ToolError>(json!({"from": "line\nbob@example.com", "n": 1.5}))
    });
    let fails = Tool::new("fails", "", || async {
        Err::<(), _>(ToolError::new("no cat@example.com"))
    });
    let panics = Tool::new("panics", "", || async {
        Ok::<_, ToolError>(
            None::<u8>
                .ok_or("dan@example.com")
                .map_err(String::from)
                .unwrap(),
        )
    });
    let first = calls(&["json", "fails", "panics", "gated"])
        .and_call("send", json!({"to": ["eve@example.com"], "n": 2}));
    let model = Scripted::new()
        .on("a", first)
        .on("a", "Ask fay@example.com now.")
        .always("judge", "pass");
    let agent = Agent::new("a")
        .instructions("Escalate to gus@example.com.")
        .tools([
            json,
            fails,
            panics,
            outbox.tool().keeps_placeholders(),
            Tool::new("described", "Mails joe@example.com.", || async {
                Ok::<_, ToolError>("")
            }),
            Counter::default().tool("gated").needs_approval(),
        ]);
    let judge = Guardrail::judge("judge", "Be kind.").on([Stage::Input, Stage::ToolResults]);
    let team = builder(&model, [agent])
        .middleware(judge)
        .middleware(email(Action::Redact));
    let thread = team
        .store(Sqlite::open(folder.path().join("db")).await.unwrap())
        .start()
        .await
        .unwrap()
        .thread("t");

    let mut seen = events(&mut thread.ask("I am ann@example.com.").stream()).await;
    thread.steer("Also hal@example.com.").await.unwrap();
    seen.extend(
        events(
            &mut thread
                .reject(
                    &thread.approvals().await.unwrap()[0].id,
                    "Ask ivy@example.com.",
                )
                .stream(),
        )
        .await,
    );

    for everything in [
        format!("{:?}", model.requests()),
        format!("{seen:?}"),
        stored(folder.path()),
    ] {
        assert!(
            everything.contains("[REDACTED_EMAIL]") && !everything.contains("@example"),
            "{everything}"
        );
    }
    assert_eq!(outbox.sent(), [json!({"to": ["[REDACTED_EMAIL]"], "n": 2})]);
    let result: Value = serde_json::from_str(&last_results(&model, "a")[0]).unwrap();
    assert_eq!(result, json!({"from": "line\n[REDACTED_EMAIL]", "n": 1.5}));
}

struct Stutter;

#[async_trait]
impl Model for Stutter {
    fn name(&self) -> &str {
        "stutter"
    }

    async fn reply(&self, _: &Request, progress: &Progress) -> Result<Reply, ModelError> {
        let pieces = ["Write to ", "ann@exa", "mple.com"];
        for piece in pieces {
            progress.text(piece);
        }
        Ok(Reply::text(pieces.concat()))
    }
}

#[tokio::test]
async fn an_address_that_is_split_across_deltas_is_cleaned_before_any_event() {
    let runtime = Runtime::builder(Stutter)
        .agent(Agent::new("a"))
        .middleware(email(Action::Redact))
        .start()
        .await
        .unwrap();
    assert_eq!(
        streamed(&events(&mut runtime.ask("Who?").stream()).await),
        "Write to [REDACTED_EMAIL]"
    );
}

#[tokio::test]
async fn a_boundary_that_is_excepted_lets_data_through_and_the_others_do_not() {
    let (model, outbox) = (
        Scripted::new()
            .on("a", Reply::call("send", json!({"to": "ann@example.com"})))
            .on("a", "Sent."),
        Outbox::default(),
    );
    let runtime = start(
        &model,
        [Agent::new("a")
            .tool(outbox.tool())
            .middleware(email(Action::Redact).except(Boundary::Arguments))],
    )
    .await;
    runtime.ask("Send it.").await.unwrap();
    assert_eq!(outbox.sent(), [json!({"to": "ann@example.com"})]);
    assert!(!format!("{:?}", model.requests()).contains("ann@"));
}

#[tokio::test]
async fn a_block_stops_its_own_turn_and_older_history_does_not_stop_the_thread() {
    let (model, store) = (
        Scripted::new()
            .on("a", "Noted.")
            .on("a", calls(&["leak"]))
            .on("a", "Fine."),
        Memory::new(),
    );
    builder(&model, [Agent::new("a")])
        .store(store.clone())
        .start()
        .await
        .unwrap()
        .thread("t")
        .ask("old@example.com")
        .await
        .unwrap();
    let leak = Tool::new("leak", "", || async {
        Ok::<_, ToolError>("bob@example.com")
    });
    let team = builder(&model, [Agent::new("a").tool(leak)]).middleware(email(Action::Block));
    let thread = team.store(store).start().await.unwrap().thread("t");

    let blocked = thread.ask("I am ann@example.com").await.unwrap();
    assert!(matches!(blocked.status, Status::Stopped { .. }));
    assert_eq!(
        blocked.text,
        "The message was not taken, because it holds personal data (email)."
    );

    assert_eq!(thread.ask("Go on.").await.unwrap().text, "Fine.");
    assert_eq!(
        said(model.requests().last().unwrap()),
        ["[REDACTED_EMAIL]", "Noted.", "Go on."]
    );
    assert_has(
        &last_results(&model, "a")[0],
        "!The call was made, but its result is withheld",
    );
}

#[tokio::test]
async fn a_blocked_answer_leaves_its_question_open_and_does_not_say_that_the_run_ended() {
    let model = Scripted::new()
        .on("a", asks_user("Who?", &[]))
        .on("a", tells_results());
    let agent = Agent::new("a").tool(Tool::ask_user());
    let runtime = start(&model, [agent.middleware(email(Action::Block))]).await;
    let thread = runtime.thread("t");
    let wait = thread.ask("Go.").await.unwrap().waits.remove(0);

    let refusal = thread.answer(&wait.id, "ann@example.com").await;

    assert_eq!(
        refusal.unwrap_err().to_string(),
        "the guardrail `pii` blocked it: The message was not taken, because it holds personal data \
         (email)."
    );
    assert_eq!(thread.answer(&wait.id, "Ann").await.unwrap().text, "Ann");
}

#[tokio::test]
async fn a_subagents_tool_and_its_approver_get_real_values_after_a_restart_and_nobody_else_does() {
    let (folder, outbox) = (tempfile::tempdir().unwrap(), Outbox::default());
    let model = Scripted::new()
        .on("lead", passing_on("ask_mailer", "question"))
        .on("mailer", passing_on("send", "to"));
    let model = model.on("mailer", "Sent.").on("lead", "Done.");
    let store = Sqlite::open(folder.path().join("db")).await.unwrap();
    let start = async || {
        let send = outbox.tool().needs_approval_if(|arguments: Value| {
            arguments["to"].as_str().unwrap().ends_with(".com")
        });
        let lead = Agent::new("lead").subagent(Agent::new("mailer").tool(send));
        builder(&model, [lead])
            .middleware(email(Action::Placeholder))
            .store(store.clone())
            .start()
            .await
            .unwrap()
    };
    let real = json!({"to": "ann@example.com"});

    let seen = events(
        &mut start()
            .await
            .thread("t")
            .ask("Write to ann@example.com")
            .stream(),
    )
    .await;
    for event in seen {
        match &event.kind {
            EventKind::ApprovalRequested { approval, .. } => assert_eq!(approval.arguments, real),
            EventKind::RunFinished(outcome) => assert_eq!(outcome.approvals[0].arguments, real),
            _ => assert!(!format!("{event:?}").contains("ann@")),
        }
    }
    let without_key = Threads::new(store.clone())
        .approvals()
        .await
        .unwrap()
        .remove(0)
        .approval;
    assert_has(&without_key.arguments["to"], "<email_");
    assert_eq!(
        Threads::new(store.clone())
            .unsealing(email(Action::Placeholder))
            .approvals()
            .await
            .unwrap()[0]
            .approval
            .arguments,
        real
    );

    let runtime = start().await;
    let thread = runtime.thread("t");
    let edit = json!({"to": "ann@example.com", "cc": "bob@example.com"});
    thread
        .approve(&without_key.id)
        .arguments(&edit)
        .await
        .unwrap();

    assert_eq!(outbox.sent(), [edit]);
    assert!(!format!("{:?}{}", model.requests(), stored(folder.path())).contains("@example"));
    assert_eq!(
        json!(runtime.threads().read(thread.id()).await.unwrap().state),
        json!({})
    );
}

#[tokio::test]
async fn a_vault_goes_with_its_fork_and_its_thread_and_opens_only_with_its_key() {
    let (store, outbox) = (Memory::new(), Outbox::default());
    let obey = |request: &Request| match request.messages.last().unwrap().text() {
        to if to.starts_with('<') => Reply::call("send", json!({"to": to})),
        _ => Reply::text(
            results(request)
                .pop()
                .unwrap_or_else(|| said(request)[0].replace("I am ", "")),
        ),
    };
    let model = Scripted::new().always("a", Step::with(obey));
    let start = async |key: &str| {
        let pii = Pii::with_key(key)
            .unwrap()
            .find(Kind::Email, Action::Placeholder)
            .unwrap();
        builder(&model, [Agent::new("a").tool(outbox.tool())])
            .middleware(pii)
            .store(store.clone())
            .start()
            .await
            .unwrap()
    };
    let runtime = start(KEY).await;
    let placeholder = runtime
        .thread("t")
        .ask("I am ann@example.com")
        .await
        .unwrap()
        .text;
    runtime.threads().fork("t", "copy", None).await.unwrap();
    runtime.threads().delete("t").await.unwrap();

    runtime.thread("copy").ask(&placeholder).await.unwrap();
    assert_has(
        runtime.thread("t").ask(&placeholder).await.unwrap(),
        "stands for nothing in this thread",
    );
    let refused = start("another key, just as long")
        .await
        .thread("copy")
        .ask(&placeholder)
        .await
        .unwrap();

    assert_eq!(outbox.sent(), [json!({"to": "ann@example.com"})]);
    assert_has(refused.text, "was sealed with another key");
}

#[tokio::test]
async fn real_values_reach_neither_a_note_nor_the_text_of_a_refusal() {
    let schema =
        json!({"properties": {"to": {"pattern": "@corp$"}}, "additionalProperties": false});
    let strict = Tool::with_schema("strict", "", schema, |_, _| async {
        Ok::<_, ToolError>("")
    });
    let bench = Bench::with([notes(), vec![strict]].concat(), |builder| {
        builder.middleware(email(Action::Placeholder))
    })
    .await;

    bench
        .call("notes_save", json!({"key": "k", "text": "ann@example.com"}))
        .await;
    let refusal = bench.call("strict", json!({"to": "ann@example.com"})).await;

    assert_has(
        bench
            .runtime
            .memories()
            .get::<Value>("notes/kim", "k")
            .await
            .unwrap()
            .unwrap()["text"]
            .take(),
        "<email_",
    );
    assert!(
        refusal.ends_with("are wrong: they break the schema's rule at /properties/to/pattern"),
        "{refusal}"
    );
    let refusal = bench.call("strict", json!({"ann@example.com": 1})).await;
    assert!(
        refusal.ends_with("are wrong: they break the schema's rule at /additionalProperties"),
        "{refusal}"
    );
}

#[tokio::test]
async fn an_edit_that_redaction_would_spoil_is_refused() {
    let model = Scripted::new().on("a", calls(&["send"]));
    let agent = Agent::new("a")
        .tool(Outbox::default().tool().needs_approval())
        .middleware(email(Action::Redact));
    let thread = start(&model, [agent]).await.thread("t");
    let id = thread.ask("Send.").await.unwrap().approvals.remove(0).id;
    assert_has(
        thread
            .approve(&id)
            .arguments(json!({"to": "bob@example.com"}))
            .await
            .unwrap_err(),
        "may not be stored",
    );
    assert_eq!(thread.approvals().await.unwrap().len(), 1);
}

#[tokio::test]
async fn hostile_text_and_a_pattern_that_would_backtrack_come_to_an_end() {
    let kinds = [Kind::Phone, Kind::Card, Kind::Ip].into_iter();
    let pii = kinds.fold(email(Action::Placeholder), |pii, kind| {
        pii.find(kind, Action::Mask).unwrap()
    });
    let model = Scripted::new().always("a", "Ok.");
    let runtime = start(
        &model,
        [Agent::new("a").middleware(
            pii.pattern("slow", "(a+)+b|z.*y|z", Action::Redact)
                .unwrap(),
        )],
    )
    .await;
    for unit in [
        "a", "1", "111 ", "1.", "a@", "<", ":", "+1", "\"[", "%25", "&amp;", "\\", "１", "李@",
    ] {
        let prompt = unit.repeat(50_000);
        runtime.ask(&prompt).await.unwrap();
        assert!(said(model.requests().last().unwrap()) == [prompt], "{unit}");
    }
    runtime.ask("z".repeat(20_000)).await.unwrap();
    assert!(said(model.requests().last().unwrap()) == ["[REDACTED_SLOW]".repeat(20_000)]);
    runtime
        .ask(
            (0..1001)
                .map(|n| format!("u{n}@example.com "))
                .collect::<String>(),
        )
        .await
        .unwrap();
    assert!(
        said(model.requests().last().unwrap())[0].ends_with("> [REDACTED_EMAIL] "),
        "past the vault's limit"
    );
}

#[tokio::test]
async fn a_block_and_a_keyword_see_what_the_teams_policy_conceals() {
    let rival = Guardrail::keywords("rival", ["rival.com"]).unwrap();
    for agent in [
        Agent::new("a").middleware(email(Action::Block)),
        Agent::new("a").middleware(rival),
    ] {
        let runtime = builder(&Scripted::new(), [agent])
            .middleware(email(Action::Placeholder))
            .start()
            .await
            .unwrap();
        assert!(matches!(
            runtime.ask("ann@rival.com").await.unwrap().status,
            Status::Stopped { .. }
        ));
    }
}

#[tokio::test]
async fn a_search_does_not_cut_a_value_in_two() {
    let folder = tempfile::tempdir().unwrap();
    let lines = (260..300).map(|length| {
        format!(
            "ann@example.com {0} needle {0} 4111 1111 1111 1111 end\n",
            "x".repeat(length / 2)
        )
    });
    std::fs::write(folder.path().join("f"), lines.collect::<String>()).unwrap();
    let pii = email(Action::Redact)
        .find(Kind::Card, Action::Redact)
        .unwrap();
    let bench = Bench::with(
        greenroom::toolkit::Files::new(folder.path().to_str().unwrap())
            .unwrap()
            .tools(),
        |builder| builder.middleware(pii),
    )
    .await;
    let found = bench.call("files_search", json!({"query": "needle"})).await;
    assert!(
        found.contains("[REDACTED_CARD]") && !found.contains("111") && !found.contains("com"),
        "{found}"
    );
}

#[test]
fn a_bad_setting_says_what_is_wrong() {
    assert_has(Pii::with_key("short").unwrap_err(), "at least 16 bytes");
    assert_has(
        Pii::new().find(Kind::Ip, Action::Hash).unwrap_err(),
        "needs a key",
    );
    for (pattern, fault) in [
        ("(a", "unclosed group"),
        ("a*", "matches empty text"),
        ("(?=a)b", "look-around"),
    ] {
        assert_has(
            Pii::new()
                .pattern("p", pattern, Action::Redact)
                .unwrap_err(),
            fault,
        );
    }
}

#[tokio::test]
async fn a_block_can_be_worded_by_the_host() {
    let pii = email(Action::Block).reply("Не присылайте адрес.");
    let runtime = start(&Scripted::new(), [Agent::new("a").middleware(pii)]).await;

    let blocked = runtime.ask("Я kim@example.com").await.unwrap();

    assert_eq!(blocked.text, "Не присылайте адрес.");
}
