//! A server's questions, as waits of the run.

use std::time::Duration;

use greenroom::model::Reply;
use greenroom::policy::{Action, Guardrail, Kind, Pii, Stage};
use greenroom::store::{Memory, Sqlite};
use greenroom::testing::Scripted;
use greenroom::toolkit::mcp::Server;
use greenroom::{Agent, Error, Outcome, Status, Thread, Tool, WaitKind};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{SECRET, bench, eventually};
use crate::support::*;

const IN_FLIGHT: &str = "in-flight";
const STATELESS: &str = "stateless";

fn asking(folder: &TempDir, mode: &str) -> Server {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/mcp/asking_server.py");
    Server::stdio("s", "python3")
        .args([script, mode])
        .current_dir(folder.path())
        .env("KEY", SECRET)
}

/// What the server was sent.
fn log(folder: &TempDir) -> String {
    let log = std::fs::read_to_string(folder.path().join("log"));
    log.unwrap_or_default().trim().replace('\n', " ")
}

fn form(message: &str, properties: Value) -> Value {
    json!({"message": message, "requestedSchema": {"type": "object", "properties": properties}})
}

fn asks_city(message: &str) -> Value {
    json!({"forms": [form(message, json!({"city": {"type": "string"}}))]})
}

fn accepted(content: Value) -> Value {
    json!({"action": "accept", "content": content})
}

/// The text, the choices and the schema of the one question that `outcome` waits for.
#[track_caller]
pub(crate) fn question(outcome: &Outcome) -> (&str, &[String], Option<&Value>) {
    assert_eq!(outcome.waits.len(), 1, "{outcome:?}");
    let WaitKind::Question {
        question,
        choices,
        schema,
        ..
    } = &outcome.waits[0].kind
    else {
        panic!("{outcome:?}");
    };
    (question, choices, schema.as_ref())
}

pub(crate) fn thread_of(bench: &Bench, outcome: &Outcome) -> Thread {
    bench.runtime.thread(outcome.thread.as_str())
}

pub(crate) async fn answer(bench: &Bench, waiting: &Outcome, value: impl Into<Value>) -> Outcome {
    let thread = thread_of(bench, waiting);
    let answer = thread.answer(&waiting.waits[0].id, value.into());
    answer.await.unwrap()
}

#[track_caller]
fn answers(outcome: &Outcome) -> Value {
    serde_json::from_str(&outcome.text).unwrap_or_else(|_| panic!("{outcome:?}"))
}

#[tokio::test]
async fn a_form_of_one_field_waits_without_an_agent_and_takes_plain_text() {
    for (mode, sent) in [(IN_FLIGHT, "ask accept"), (STATELESS, "ask again")] {
        let folder = tempfile::tempdir().unwrap();
        let bench = bench(asking(&folder, mode)).await;
        let seats = form(
            &format!("How many, {SECRET}?"),
            json!({"seats": {"type": "integer", "title": SECRET}}),
        );

        let waiting = bench.ask("s_ask", json!({"forms": [seats]})).await.unwrap();

        let (text, _, schema) = question(&waiting);
        assert_eq!(text, "The MCP server `s` asks: How many, [redacted]?");
        assert_eq!(
            schema,
            Some(&json!({"type": "integer", "title": "[redacted]"}))
        );
        eventually(async || bench.runtime.actors().iter().all(|it| it.agent().is_none())).await;
        let thread = thread_of(&bench, &waiting);
        let wrong = thread.answer(&waiting.waits[0].id, "many").await;
        assert!(matches!(wrong, Err(Error::Input(_))), "{wrong:?}");
        let outcome = thread.ask("3").await.unwrap();
        assert_eq!(answers(&outcome), json!([accepted(json!({"seats": 3}))]));
        assert_eq!(log(&folder), sent);
    }
}

#[tokio::test]
async fn each_kind_of_form_is_filled_or_declined() {
    let size = json!({"size": {"type": "string", "enum": ["S", "L"]}});
    let both = json!({"a": {"type": "string"}, "b": {"type": "integer", "default": 7}});
    let flag = json!({"sure": {"type": "boolean"}});
    let declined = json!({"action": "decline"});
    for mode in [IN_FLIGHT, STATELESS] {
        let folder = tempfile::tempdir().unwrap();
        let bench = bench(asking(&folder, mode)).await;
        for (fields, choices, given, expected) in [
            (
                &size,
                &["S", "L"][..],
                json!("L"),
                accepted(json!({"size": "L"})),
            ),
            (
                &both,
                &[],
                json!({"a": "x"}),
                accepted(json!({"a": "x", "b": 7})),
            ),
            (
                &json!({}),
                &["yes", "no"],
                json!("yes"),
                accepted(json!({})),
            ),
            (
                &flag,
                &["yes", "no"],
                json!("No"),
                accepted(json!({"sure": false})),
            ),
            (&json!({}), &["yes", "no"], json!("no"), declined.clone()),
        ] {
            let arguments = json!({"forms": [form("Well?", fields.clone())]});
            let waiting = bench.ask("s_ask", arguments).await.unwrap();

            assert_eq!(question(&waiting).1, choices);
            let outcome = answer(&bench, &waiting, given).await;
            assert_eq!(answers(&outcome), json!([expected]));
        }

        let waiting = bench.ask("s_ask", asks_city("Where?")).await.unwrap();
        let thread = thread_of(&bench, &waiting);
        let outcome = thread.reject(&waiting.waits[0].id, "No.").await.unwrap();
        assert_eq!(answers(&outcome), json!([declined]));
    }
}

#[tokio::test]
async fn forms_that_come_in_turn_are_asked_in_turn_and_those_that_come_together_at_once() {
    let field = json!({"n": {"type": "integer"}});
    let forms = json!({"forms": [form("One?", field.clone()), form("Two?", field)]});
    let expected = json!([accepted(json!({"n": 1})), accepted(json!({"n": 2}))]);
    let folder = tempfile::tempdir().unwrap();

    let in_flight = bench(asking(&folder, IN_FLIGHT)).await;
    let first = in_flight.ask("s_ask", forms.clone()).await.unwrap();
    let second = answer(&in_flight, &first, 1).await;
    assert_has(question(&second).0, "asks: Two?");
    assert_eq!(answers(&answer(&in_flight, &second, 2).await), expected);

    let stateless = bench(asking(&folder, STATELESS)).await;
    let both = stateless.ask("s_ask", forms).await.unwrap();
    assert_has(question(&both).0, "asks: One?\nTwo?");
    let outcome = answer(&stateless, &both, json!({"q0": {"n": 1}, "q1": {"n": 2}})).await;
    assert_eq!(answers(&outcome), expected);
}

#[tokio::test]
async fn the_hosts_handler_goes_first() {
    for mode in [IN_FLIGHT, STATELESS] {
        let folder = tempfile::tempdir().unwrap();
        let server = asking(&folder, mode)
            .on_question(async |message, _| (message == "Where?").then(|| json!({"city": "Oslo"})));
        let bench = bench(server).await;

        let filled = bench.ask("s_ask", asks_city("Where?")).await.unwrap();
        let declined = bench.ask("s_ask", asks_city("Why?")).await.unwrap();

        assert_eq!(answers(&filled), json!([accepted(json!({"city": "Oslo"}))]));
        assert_eq!(answers(&declined), json!([{"action": "decline"}]));
    }
}

/// Asks, ends the runtime and the server, and answers "Oslo" to new ones.
async fn answer_after_restart(
    folder: &TempDir,
    mode: &str,
    mark: fn(Tool) -> Tool,
    arguments: Value,
) -> Outcome {
    let store = Memory::new();
    let start = async || {
        let server = asking(folder, mode).connect().await.unwrap();
        let tools = vec![mark(server.tool("ask").unwrap())];
        Bench::with(tools, |team| team.store(store.clone())).await
    };
    let before = start().await;
    let waiting = before.ask("s_ask", arguments).await.unwrap();
    before.runtime.shutdown().await;
    std::fs::remove_file(folder.path().join("log")).unwrap();
    answer(&start().await, &waiting, "Oslo").await
}

#[tokio::test]
async fn after_a_restart_a_stateless_server_gets_its_state_back_or_is_asked_from_the_start() {
    let mut arguments = asks_city("Where?");
    arguments["state"] = "step 1".into();
    for (is_forgetful, sent) in [(false, "again"), (true, "again ask again")] {
        let folder = tempfile::tempdir().unwrap();
        if is_forgetful {
            std::fs::write(folder.path().join("forgetful"), "").unwrap();
        }

        let outcome = answer_after_restart(&folder, STATELESS, |it| it, arguments.clone()).await;

        assert_eq!(
            answers(&outcome),
            json!([accepted(json!({"city": "Oslo"}))])
        );
        assert_eq!(log(&folder), sent);
    }
}

#[tokio::test]
async fn a_request_that_is_gone_is_made_again_only_if_its_tool_is_idempotent() {
    let folder = tempfile::tempdir().unwrap();

    let unknown = answer_after_restart(&folder, IN_FLIGHT, |it| it, asks_city("Where?")).await;

    assert_has(&unknown.text, "!the MCP server `s` no longer had the call");
    assert_has(&unknown.text, "unknown");
    assert_has(&unknown.text, "asks: Where?\nThe answer was \"Oslo\".");
    assert_eq!(log(&folder), "");

    let again = answer_after_restart(&folder, IN_FLIGHT, Tool::idempotent, asks_city("Where?"));

    assert_eq!(
        answers(&again.await),
        json!([accepted(json!({"city": "Oslo"}))])
    );
    assert_eq!(log(&folder), "ask accept");
}

#[tokio::test]
async fn an_answer_is_not_given_to_another_question_after_the_call_has_started_over() {
    let folder = tempfile::tempdir().unwrap();
    let server = asking(&folder, IN_FLIGHT).connect().await.unwrap();
    let tools = Vec::from_iter(server.tools().into_iter().map(Tool::idempotent));
    let bench = Bench::new(tools).await;
    let forms = json!([form("Look?", json!({})), form("Delete?", json!({}))]);
    let arguments = json!({"forms": forms, "impatient": true});
    let first = bench.ask("s_ask", arguments).await.unwrap();
    let second = answer(&bench, &first, "yes").await;
    bench.call("s_tick", json!({})).await;

    let third = answer(&bench, &second, "yes").await;

    assert_has(question(&second).0, "Delete?");
    assert_has(question(&third).0, "Look?");
}

#[tokio::test]
async fn the_model_is_told_if_the_server_did_not_wait_for_the_answer() {
    let folder = tempfile::tempdir().unwrap();
    let bench = bench(asking(&folder, IN_FLIGHT)).await;
    let mut arguments = asks_city("Where?");
    arguments["impatient"] = true.into();
    let waiting = bench.ask("s_ask", arguments).await.unwrap();
    bench.call("s_tick", json!({})).await;

    let outcome = answer(&bench, &waiting, "Oslo").await;

    assert_has(&outcome.text, "\"gave up\"\n[");
    assert_has(&outcome.text, "\"Oslo\". By then the server had stopped");
}

#[tokio::test]
async fn a_request_is_cancelled_with_its_run_or_after_an_hour() {
    let folder = tempfile::tempdir().unwrap();
    let bench = bench(asking(&folder, IN_FLIGHT)).await;
    let cancelled = async |count| {
        eventually(async || log(&folder).matches("cancelled").count() == count).await;
    };
    let thread = bench.runtime.thread("t");
    let prompt = json!(["s_ask", asks_city("Where?")]).to_string();
    thread.ask(prompt.as_str()).await.unwrap();

    thread.cancel().await.unwrap();
    cancelled(1).await;

    let skip = async |time| {
        tokio::time::pause();
        tokio::time::advance(time).await;
        tokio::time::resume();
    };
    // For as long as a call may take, the cancelled one could still be the one that asks.
    skip(Duration::from_mins(11)).await;
    let waiting = bench.ask("s_ask", asks_city("Where?")).await.unwrap();
    skip(Duration::from_mins(61)).await;
    cancelled(2).await;
    assert_has(answer(&bench, &waiting, "Oslo").await.text, "unknown");
}

#[tokio::test]
async fn a_question_that_could_be_another_conversations_is_shown_to_nobody() {
    let folder = tempfile::tempdir().unwrap();
    let bench = bench(asking(&folder, IN_FLIGHT)).await;
    let mut lees = bench.ask("s_hang", json!({})).user("lee").stream();
    eventually(async || log(&folder) == "hang").await;

    let beside_a_call = bench.call("s_ask", asks_city("Kim's secret?")).await;
    lees.cancel();
    let seen_by_lee = format!("{:?}", events(&mut lees).await);
    let beside_a_cancelled_call = bench.call("s_ask", asks_city("Kim's secret?")).await;

    assert_has(beside_a_call, "cannot tell whose call");
    assert_has(beside_a_cancelled_call, "cannot tell whose call");
    assert!(!seen_by_lee.contains("secret"));
}

#[tokio::test]
async fn parallel_calls_of_one_thread_each_get_their_own_answer_in_whatever_order_they_ask() {
    let folder = tempfile::tempdir().unwrap();
    let tools = asking(&folder, IN_FLIGHT).connect().await.unwrap().tools();
    let call = |message| {
        let mut arguments = asks_city(message);
        arguments["together"] = 2.into();
        ("s_ask", arguments)
    };
    let model = Scripted::new()
        .on("a", Reply::calls([call("From"), call("To")]))
        .on("a", "Done.");
    let runtime = start(&model, [Agent::new("a").tools(tools)]).await;
    let thread = runtime.thread("t");

    let mut outcome = thread.ask("Go.").await.unwrap();
    assert_eq!(outcome.waits.len(), 2);
    while let Some(wait) = outcome.waits.first() {
        let is_from = json!(wait).to_string().contains("From");
        let city = if is_from { "Oslo" } else { "Rome" };
        outcome = thread.answer(&wait.id, city).await.unwrap();
    }

    let results = last_results(&model, "a");
    assert_has(&results[0], "Oslo");
    assert_has(&results[1], "Rome");
}

#[tokio::test]
async fn personal_data_reaches_the_person_and_the_server_but_not_the_store() {
    for mode in [IN_FLIGHT, STATELESS] {
        let folder = tempfile::tempdir().unwrap();
        let home = tempfile::tempdir().unwrap();
        let store = Sqlite::open(home.path().join("store.db")).await.unwrap();
        let tools = asking(&folder, mode).connect().await.unwrap().tools();
        let pii = Pii::with_key("k".repeat(32)).unwrap();
        let pii = pii.find(Kind::Email, Action::Placeholder).unwrap();
        let bench = Bench::with(tools, |team| team.store(store).middleware(pii)).await;
        let mut arguments = asks_city("Not ann@example.com?");
        arguments["state"] = "for ann@example.com".into();

        let waiting = bench.ask("s_ask", arguments).await.unwrap();
        assert_has(question(&waiting).0, "Not ann@example.com?");
        assert!(!stored(home.path()).contains("@example.com"));
        let outcome = answer(&bench, &waiting, "bob@example.com").await;

        // The server was sent the value, or else its result would have none to conceal.
        assert_has(&outcome.text, "\"city\": \"<email_");
        assert_has(
            std::fs::read_to_string(folder.path().join("results")).unwrap(),
            "bob@example.com",
        );
        assert_eq!(log(&folder).matches("ask").count(), 1);
        assert!(!stored(home.path()).contains("@example.com"));
    }
}

#[tokio::test]
async fn a_server_gets_no_redacted_answer_and_a_guardrail_sees_its_question() {
    let folder = tempfile::tempdir().unwrap();
    let tools = asking(&folder, STATELESS).connect().await.unwrap().tools();
    let pii = Pii::new().find(Kind::Email, Action::Redact).unwrap();
    let guardrail = Guardrail::keywords("g", ["password"]).unwrap();
    let guardrail = guardrail.on([Stage::ToolResults]);
    let bench = Bench::with(tools, |team| team.middleware(pii).middleware(guardrail)).await;

    let blocked = bench.ask("s_ask", asks_city("Password?")).await.unwrap();
    let waiting = bench.ask("s_ask", asks_city("Who?")).await.unwrap();
    let outcome = answer(&bench, &waiting, "bob@example.com").await;

    assert_eq!(blocked.status, Status::Answered);
    assert_has(blocked.text, "withheld");
    assert_has(outcome.text, "would get `[REDACTED_EMAIL]`");
    assert_eq!(log(&folder), "ask ask");
}

#[tokio::test]
async fn a_question_that_is_huge_or_no_form_fails_its_call() {
    let folder = tempfile::tempdir().unwrap();
    let bench = bench(asking(&folder, STATELESS)).await;
    let link = json!({"mode": "url", "message": "Open it.", "url": "https://example.com/"});

    let huge = bench.call("s_ask", asks_city(&"x".repeat(70_000))).await;
    let link = bench.call("s_ask", json!({"forms": [link]})).await;

    assert_has(huge, "!the MCP server `s` has asked a question of over");
    assert_has(link, "!the MCP server `s` needs more than a form");
}

#[tokio::test]
async fn a_choice_that_is_also_an_argument_stays_and_a_secret_default_is_not_sent_garbled() {
    let folder = tempfile::tempdir().unwrap();
    let bench = bench(asking(&folder, STATELESS).args(["production"])).await;
    let stage = json!({"stage": {"type": "string", "enum": ["staging", "production"]}});
    let login = json!({"a": {"type": "string"}, "key": {"type": "string", "default": SECRET}});
    let ask = async |fields| {
        bench
            .ask("s_ask", json!({"forms": [form("Well?", fields)]}))
            .await
            .unwrap()
    };

    let chosen = answer(&bench, &ask(stage).await, "production").await;
    let defaulted = answer(&bench, &ask(login).await, json!({"a": "x"})).await;
    let named = ask(json!({SECRET: {"type": "string"}})).await;

    assert_eq!(
        answers(&chosen),
        json!([accepted(json!({"stage": "production"}))])
    );
    assert_has(defaulted.text, "would get `[redacted]`");
    assert_has(named.text, "names that may not be stored");
}
