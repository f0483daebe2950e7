//! One suite for every format and vendor, plain and streamed.

use greenroom::model::{Effort, Format, Price, ToolChoice};
use greenroom::{Agent, Ask, Limits, Outcome, Runtime, Status, StopReason, Tool, ToolError};
use serde_json::{Value, json};

use super::strict::{Strict, VENDORS};
use super::{Say, calls, run_on, text};
use crate::support::{Counter, assert_has, events, streamed};

fn cases() -> impl Iterator<Item = ((&'static str, Format), bool)> {
    VENDORS
        .into_iter()
        .flat_map(|vendor| [(vendor, false), (vendor, true)])
}

async fn finish(ask: Ask, streams: bool) -> Outcome {
    if !streams {
        return ask.await.unwrap();
    }
    let mut run = ask.stream();
    let text = streamed(&events(&mut run).await);
    let outcome = run.await.unwrap();
    assert!(text.ends_with(&outcome.text), "{text:?} {outcome:?}");
    outcome
}

fn worker() -> Agent {
    let echo = Tool::with_schema(
        "echo",
        "",
        json!({"type": "object"}),
        |_, arguments| async move { Ok::<_, ToolError>(arguments) },
    );
    let fail = Tool::new("fail", "", || async { Err::<(), _>(ToolError::new("no")) });
    Agent::new("Front Desk").instructions("Work.").tools([
        echo,
        fail,
        Counter::default().tool("2fa"),
    ])
}

#[tokio::test]
async fn parallel_calls_their_results_and_the_reasoning_go_back_and_usage_adds_up() {
    for (vendor, streams) in cases() {
        let first = Say {
            text: "One moment.".into(),
            ..calls(&[("echo", json!({"x": "é\n"})), ("fail", json!({}))])
        };
        let strict = Strict::start(
            vendor,
            [first, calls(&[("echo", json!({}))]), text("Done 😀")],
        )
        .await;
        let price = Price::per_million(10.0, 100.0)
            .unwrap()
            .cached(1.0)
            .unwrap();
        let runtime = run_on(strict.model().price(price), [worker()]).await;

        let outcome = finish(runtime.ask("Go.").user("a user"), streams).await;

        let heard = [
            "system: Work.",
            "user: Go.",
            "reasoning",
            "assistant: One moment.",
            r#"call: echo {"x":"é\n"}"#,
            "call: fail {}",
            r#"result: {"x":"é\n"}"#,
            "result: no",
            "reasoning",
            "call: echo {}",
            "result: {}",
        ];
        assert_eq!(strict.heard(), heard, "{vendor:?}");
        let usage = json!({
            "model_calls": 3,
            "input_tokens": 300,
            "output_tokens": 60,
            "cached_tokens": 180,
            "reasoning_tokens": 15,
            "cost": 0.00738,
        });
        assert_eq!((&*outcome.text, json!(outcome.usage)), ("Done 😀", usage));
        assert_eq!(outcome.usage_by_agent["Front Desk"], outcome.usage);
        assert_eq!(strict.server.bodies()[0]["stream"] == true, streams);
    }
}

#[tokio::test]
async fn each_request_begins_with_the_bytes_of_the_one_before() {
    for (vendor, streams) in cases() {
        let script = [
            calls(&[("echo", json!({"a": 1}))]),
            calls(&[("echo", json!({}))]),
            text("One."),
            text("Two."),
        ];
        let strict = Strict::start(vendor, script).await;
        let thread = run_on(strict.model(), [worker().tool_choice(ToolChoice::Required)])
            .await
            .thread("t");
        finish(thread.ask("Go."), streams).await;
        finish(thread.ask("Again."), streams).await;

        let raw = strict.server.received();
        let bodies = strict.server.bodies();
        for (pair, body) in raw.windows(2).zip(&bodies) {
            let conversation = body.get("messages").unwrap_or(&body["input"]).to_string();
            let end = pair[0].body.find(&conversation).unwrap() + conversation.len() - 1;
            assert!(
                pair[1].body.starts_with(&pair[0].body[..end])
                    && pair[0].body[..end].contains("\"echo\""),
                "{vendor:?}"
            );
        }
        let is_forced: Vec<_> = bodies
            .iter()
            .map(|body| !body["tool_choice"].is_null())
            .collect();
        assert_eq!(is_forced, [true, false, false, true]);
    }
}

#[tokio::test]
async fn an_empty_reply_a_botched_call_and_an_odd_name_leave_the_thread_usable() {
    for (vendor, streams) in cases() {
        let botched = calls(&[
            ("no such tool", json!({})),
            ("", json!({})),
            ("echo", json!([1])),
            ("_2fa_46897518", json!({})),
        ]);
        let strict = Strict::start(
            vendor,
            [
                botched,
                text(""),
                text("Done."),
                text(" \n"),
                text(""),
                text("Hello."),
            ],
        )
        .await;
        let thread = run_on(strict.model(), [worker()]).await.thread("t");

        assert_eq!(finish(thread.ask("Go."), streams).await.text, "Done.");
        thread.ask("Well?").await.unwrap_err();
        assert_eq!(finish(thread.ask("Hello?"), streams).await.text, "Hello.");

        let heard = strict.heard().join("\n");
        assert!(
            heard.contains("call: echo {}") && heard.contains("result: 2fa done"),
            "{heard}"
        );
    }
}

#[tokio::test]
async fn a_last_answer_without_tools_is_accepted_after_calls() {
    for (vendor, streams) in cases() {
        let strict = Strict::start(
            vendor,
            [calls(&[("echo", json!({"a": 1}))]), text("So far.")],
        )
        .await;
        let team = Runtime::builder(strict.model())
            .agent(worker())
            .limits(Limits::default().model_calls(2).last_answer(true));
        assert_eq!(
            finish(team.start().await.unwrap().ask("Go."), streams)
                .await
                .text,
            "So far."
        );
        assert_has(strict.heard().join("\n"), r#"{"a":1}"#);
    }
}

#[tokio::test]
async fn settings_take_each_formats_own_fields() {
    #[derive(serde::Deserialize, schemars::JsonSchema)]
    struct Count {
        n: Option<u32>,
    }
    let schema = json!({
        "type": "object",
        "properties": {"n": {"type": ["integer", "null"]}},
        "required": ["n"],
        "additionalProperties": false,
    });
    let named = json!({"name": "answer", "strict": true, "schema": schema});
    let expected = [
        json!({
            "max_output_tokens": 30_000,
            "reasoning": {"effort": "minimal"},
            "tool_choice": {"type": "function", "name": "echo"},
        }),
        json!({
            "max_completion_tokens": 30_000,
            "reasoning_effort": "minimal",
            "tool_choice": {"type": "function", "function": {"name": "echo"}},
            "response_format": {"type": "json_schema", "json_schema": named},
        }),
        json!({
            "max_tokens": 30_000,
            "stream": true,
            "tool_choice": {"type": "tool", "name": "echo"},
            "cache_control": {"type": "ephemeral"},
            "output_config": {"effort": "low", "format": {"type": "json_schema", "schema": schema}},
        }),
        json!({"max_tokens": 30_000, "response_format": null}),
    ];
    for (vendor, expected) in VENDORS.into_iter().zip(expected) {
        let strict =
            Strict::start(vendor, [calls(&[("echo", json!({}))]), text(r#"{"n": 2}"#)]).await;
        let agent = worker()
            .temperature(0.0)
            .max_output_tokens(30_000)
            .reasoning_effort(Effort::Minimal)
            .tool_choice(ToolChoice::Tool("echo".into()));

        let outcome = run_on(strict.model(), [agent])
            .await
            .ask("Go.")
            .output::<Count>()
            .await
            .unwrap();

        let bodies = strict.server.bodies();
        let sent: Value = expected
            .as_object()
            .unwrap()
            .keys()
            .map(|field| (field.clone(), bodies[0][field].clone()))
            .collect();
        assert_eq!(
            (sent, outcome.output::<Count>().unwrap().n),
            (expected, Some(2))
        );
        assert_eq!(
            bodies[0]["temperature"].as_f64(),
            (vendor.0 != "anthropic").then_some(0.0)
        );
        assert_eq!(
            bodies[1]["thinking"] == json!({"type": "adaptive"}),
            vendor.0 == "anthropic"
        );
    }
}

#[tokio::test]
async fn an_answers_schema_is_enforced_natively_where_that_works_and_no_tool_is_in_the_way() {
    for vendor in VENDORS {
        let strict = Strict::start(vendor, [text(r#"{"a": "b"}"#)]).await;
        let schema = json!({
            "type": "object",
            "properties": {"a": {"type": "string", "format": "word"}},
            "required": ["a"],
        });
        run_on(strict.model(), [Agent::new("a").output_schema(schema)])
            .await
            .ask("Go.")
            .await
            .unwrap();
        assert_eq!(
            strict.server.received()[0]
                .body
                .contains(r#""type":"json_schema""#),
            vendor.0 != "deepseek"
        );
    }
}

#[tokio::test]
async fn cost_is_a_budget_that_outlasts_a_pause_and_an_unknown_cost_is_no_zero() {
    let strict = Strict::start(VENDORS[0], vec![calls(&[("send", json!({}))]); 3]).await;
    let team = |model| {
        let agent = Agent::new("a").tool(Counter::default().tool("send").needs_approval());
        Runtime::builder(model)
            .agent(agent)
            .limits(Limits::default().cost(0.2))
            .start()
    };
    let thread = team(
        strict
            .model()
            .price(Price::per_million(1000.0, 1000.0).unwrap()),
    )
    .await
    .unwrap()
    .thread("t");
    let mut outcome = thread.ask("Go.").await.unwrap();
    while let Some(approval) = outcome.approvals.pop() {
        outcome = thread.approve(&approval.id).await.unwrap();
    }

    let reason = StopReason::Cost {
        agent: "a".into(),
        limit: 0.2,
    };
    assert_eq!(
        (outcome.status, outcome.usage.cost()),
        (Status::Stopped { reason }, Some(0.24))
    );
    assert_has(team(strict.model()).await.unwrap_err(), "has no price");
    assert!(Price::per_million(-1.0, 1.0).is_err() && Price::per_million(1.0, f64::NAN).is_err());
}
