//! The spans of a run, as a host's own subscriber gets them.

use std::sync::{Arc, LazyLock, Mutex};

use greenroom::model::{Fallback, Format, Provider, Reply};
use greenroom::policy::{Action, Kind, Pii};
use greenroom::store::Memory;
use greenroom::testing::{Gate, Scripted};
use greenroom::{Agent, ModelError, ModelErrorKind, Runtime, Tool, ToolError};
use opentelemetry::trace::{Status, TracerProvider};
use opentelemetry_sdk::trace::{InMemorySpanExporter, SdkTracerProvider, SpanData};
use serde_json::{Value, json};
use tracing::Dispatch;
use tracing::subscriber::{DefaultGuard, NoSubscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::layer::SubscriberExt;

use crate::server::{Server, refuses, says};
use crate::support::*;

struct Traces {
    exporter: InMemorySpanExporter,
    measurements: Measurements,
    _default: DefaultGuard,
}

impl Traces {
    fn collect() -> Self {
        // With only one subscriber about, another test's thread could switch a callsite off for
        // this one.
        static SECOND: LazyLock<Dispatch> = LazyLock::new(|| Dispatch::new(NoSubscriber::new()));
        LazyLock::force(&SECOND);
        let exporter = InMemorySpanExporter::default();
        let tracer = SdkTracerProvider::builder()
            .with_simple_exporter(exporter.clone())
            .build()
            .tracer("test");
        let layer = tracing_opentelemetry::layer()
            .with_tracer(tracer)
            .with_filter(greenroom::telemetry::filter());
        let measurements = Measurements::default();
        let subscriber = tracing_subscriber::registry()
            .with(layer)
            .with(measurements.clone());
        Self {
            exporter,
            measurements,
            _default: tracing::subscriber::set_default(subscriber),
        }
    }

    fn spans(&self) -> Vec<SpanData> {
        self.exporter.get_finished_spans().unwrap()
    }

    fn named(&self, name: &str) -> Vec<SpanData> {
        self.spans()
            .into_iter()
            .filter(|span| span.name == name)
            .collect()
    }

    /// Each span with those above it, `!` after an error, and its events.
    fn shape(&self) -> Vec<String> {
        let spans = self.spans();
        let line = |span: &SpanData| {
            let above = std::iter::successors(Some(span), |span| {
                spans
                    .iter()
                    .find(|other| other.span_context.span_id() == span.parent_span_id)
            });
            let mut names: Vec<_> = above
                .map(|span| span.name.replace("invoke_", "").replace("execute_", ""))
                .collect();
            names.reverse();
            let events: String = span
                .events
                .iter()
                .map(|event| format!(" [{}]", event.name))
                .collect();
            format!(
                "{}{}{events}",
                names.join(" > "),
                if matches!(span.status, Status::Error { .. }) {
                    "!"
                } else {
                    ""
                }
            )
        };
        let mut lines: Vec<_> = spans.iter().map(line).collect();
        lines.sort();
        lines
    }
}

fn attribute(span: &SpanData, key: &str) -> Option<String> {
    span.attributes
        .iter()
        .rfind(|attribute| attribute.key.as_str() == key)
        .map(|attribute| attribute.value.to_string())
}

#[tokio::test]
async fn a_run_is_one_trace_under_the_hosts_span_with_each_child_under_its_own_call() {
    let (traces, gate) = (Traces::collect(), Gate::new());
    let model = Scripted::new()
        .on("lead", asks(&["x", "y"]))
        .always("x", behind(&gate, "X."))
        .on("y", behind(&gate, "Y."));
    let model = model
        .on("lead", calls(&["transfer_to_b"]))
        .on("b", Reply::text("Done.").tokens(7, 2));
    let runtime = start(&model, [lead(&["x", "y"]).handoff("b"), Agent::new("b")]).await;
    let run = tracing::info_span!("request").in_scope(|| runtime.thread("t").ask("Go.").stream());
    gate.reached(2).await;
    runtime.kill("t", "x");
    gate.reached(3).await;
    gate.open();

    let outcome = run.await.unwrap();
    runtime.shutdown().await;

    let shape = traces
        .shape()
        .join("\n")
        .replace("request > workflow lead > ", "");
    let expected = "request\nrequest > workflow lead\nagent b\nagent b > chat scripted\nagent \
                    lead > chat scripted\nagent lead > chat scripted\nagent lead > tool \
                    ask_x\nagent lead > tool ask_x > agent x\nagent lead > tool ask_x > agent x > \
                    chat scripted\nagent lead > tool ask_x > agent x > chat scripted\nagent lead \
                    > tool ask_x > agent x!\nagent lead > tool ask_y\nagent lead > tool ask_y > \
                    agent y\nagent lead > tool ask_y > agent y > chat scripted\nagent lead \
                    [handoff]";
    assert_eq!(shape, expected);
    assert!(
        traces
            .spans()
            .iter()
            .all(|span| Some(span.span_context.trace_id().to_string()) == outcome.trace_id)
    );
    let (x, y) = (
        traces.named("invoke_agent x").remove(1),
        traces.named("invoke_agent y").remove(0),
    );
    assert!(x.start_time < y.end_time && y.start_time < x.end_time);
    let chat = traces.named("chat scripted").pop().unwrap();
    let facts = ["operation.name", "agent.name", "usage.input_tokens"]
        .map(|key| attribute(&chat, &format!("gen_ai.{key}")).unwrap());
    assert_eq!(
        (facts, attribute(&x, "greenroom.restarts").unwrap()),
        (["chat", "b", "7"].map(String::from), "1".into())
    );
}

#[tokio::test]
async fn a_pause_is_no_error_and_the_resumed_half_links_to_the_first_across_a_restart() {
    for has_request in [false, true] {
        let (traces, store, model) = (
            Traces::collect(),
            Memory::new(),
            Scripted::new().on("a", calls(&["send"])).on("a", "Sent."),
        );
        let open = async || {
            builder(
                &model,
                [Agent::new("a").tool(Counter::default().tool("send").needs_approval())],
            )
            .store(store.clone())
            .start()
            .await
            .unwrap()
        };
        let first = open().await;
        let approval = first
            .thread("t")
            .ask("Go.")
            .await
            .unwrap()
            .approvals
            .remove(0)
            .id;
        first.shutdown().await;

        let (second, request) = (
            open().await,
            if has_request {
                tracing::info_span!("request")
            } else {
                tracing::Span::none()
            },
        );
        request
            .in_scope(|| second.thread("t").approve(&approval).stream())
            .await
            .unwrap();
        second.shutdown().await;

        let [before, after] = <[SpanData; 2]>::try_from(traces.named("invoke_workflow a")).unwrap();
        assert_eq!(
            after.links[0].span_context.span_id(),
            before.span_context.span_id()
        );
        assert_eq!(
            after.span_context.trace_id() == before.span_context.trace_id(),
            !has_request
        );
        let shape = traces.shape().join("\n");
        assert!(
            shape.contains("[approval_requested]")
                && shape.contains("[approval_decided]")
                && !shape.contains('!'),
            "{shape}"
        );
        assert_eq!(attribute(&before, "greenroom.status").unwrap(), "waiting");
    }
}

#[tokio::test]
async fn content_and_the_text_of_errors_appear_only_when_asked_for_and_then_as_policies_leave_them()
{
    for (captures, redacts) in [(false, false), (true, false), (true, true)] {
        let traces = Traces::collect();
        let fail = Tool::with_schema("fail", "", json!({"type": "object"}), async |_, _| {
            Err::<(), _>(ToolError::new("no ann@example.com"))
        });
        let model = Scripted::new().on(
            "lead",
            Reply::call("ask_x", json!({"question": "ann@example.com?"})),
        );
        let model = model
            .on("x", Reply::call("fail", json!({"to": "ann@example.com"})))
            .on("x", "Sorry, ann@example.com.");
        let model = model.on(
            "lead",
            ModelError::new(
                ModelErrorKind::Rejected,
                if redacts {
                    "bad"
                } else {
                    "bad ann@example.com"
                },
            ),
        );
        let team = builder(
            &model,
            [Agent::new("lead").subagent(Agent::new("x").tool(fail.keeps_placeholders()))],
        )
        .trace_content(captures);
        let pii = redacts.then(|| Pii::new().find(Kind::Email, Action::Redact).unwrap());
        let runtime = pii
            .into_iter()
            .fold(team, |team, pii| team.middleware(pii))
            .start()
            .await
            .unwrap();

        runtime.ask("I am ann@example.com.").await.unwrap_err();
        runtime.shutdown().await;

        let (all, tool) = (
            format!("{:?}", traces.spans()),
            traces.named("execute_tool fail").remove(0),
        );
        assert_eq!(
            (all.contains("ann@"), all.contains("REDACTED")),
            (captures && !redacts, redacts)
        );
        assert_eq!(
            (
                attribute(&tool, "error.type").unwrap(),
                format!("{:?}", tool.status).contains("no ")
            ),
            ("tool_error".into(), captures)
        );
    }
}

#[tokio::test]
async fn retries_and_waits_for_a_provider_are_visible() {
    let traces = Traces::collect();
    let server = Server::replying(|_, number| {
        if number == 0 {
            refuses(503, json!({"error": "ann@example.com"}))
        } else {
            says("Yes.")
        }
    })
    .await;
    let model = Provider::new(Format::Chat, &server.url)
        .unwrap()
        .max_in_flight(1)
        .model("m");
    let runtime = Runtime::builder(model)
        .agent(Agent::parallel("both", ["x", "y"].map(Agent::new)))
        .start()
        .await
        .unwrap();

    runtime.ask("Go.").await.unwrap();
    runtime.shutdown().await;

    let shape = traces.shape().join("\n");
    assert!(
        shape.contains("agent x > chat m [retry]")
            && shape.contains("agent y > chat m > wait_for_provider"),
        "{shape}"
    );
    assert!(!format!("{:?}", traces.spans()).contains("ann@"));
}

#[tokio::test]
async fn each_half_of_a_run_counts_only_its_own_tokens() {
    let traces = Traces::collect();
    let model = Scripted::new()
        .on("a", calls(&["send"]).tokens(10, 1))
        .on("a", Reply::text("Sent.").tokens(10, 1));
    let runtime = start(
        &model,
        [Agent::new("a").tool(Counter::default().tool("send").needs_approval())],
    )
    .await;

    let approval = runtime
        .thread("t")
        .ask("Go.")
        .await
        .unwrap()
        .approvals
        .remove(0)
        .id;
    runtime.thread("t").approve(&approval).await.unwrap();
    runtime.shutdown().await;

    let halves = traces.named("invoke_workflow a");
    let tokens: Vec<_> = halves
        .iter()
        .map(|half| attribute(half, "gen_ai.usage.input_tokens").unwrap())
        .collect();
    assert_eq!(tokens, ["10", "10"]);
}

/// The values of the events from which metrics are made, one line each.
#[derive(Clone, Default)]
struct Measurements(Arc<Mutex<Vec<String>>>);

impl<S: tracing::Subscriber> Layer<S> for Measurements {
    fn on_event(&self, event: &tracing::Event<'_>, _: tracing_subscriber::layer::Context<'_, S>) {
        if event.metadata().target() != "greenroom::metrics" {
            return;
        }
        let mut words = Vec::new();
        event.record(
            &mut |field: &tracing::field::Field, value: &dyn std::fmt::Debug| match field.name() {
                "histogram.gen_ai.client.operation.duration" => words.push("duration".to_owned()),
                "message" | "gen_ai.operation.name" | "server.port" => {}
                _ => words.push(format!("{value:?}").replace('"', "")),
            },
        );
        self.0.lock().unwrap().push(words.join(" "));
    }
}

#[tokio::test]
async fn after_a_fallback_the_span_and_the_tokens_belong_to_the_model_that_answered() {
    let traces = Traces::collect();
    let down = Server::replying(|_, _| refuses(503, json!({}))).await;
    let up = Server::replying(|_, _| says("Yes.")).await;
    let first = Provider::named_at("groq", &down.url)
        .unwrap()
        .retries(0)
        .model("first");
    let model = Fallback::new(first).or(Provider::new(Format::Chat, &up.url)
        .unwrap()
        .model("second"));
    let runtime = Runtime::builder(model)
        .agent(Agent::new("a"))
        .start()
        .await
        .unwrap();

    runtime.thread("t").ask("Go.").await.unwrap();
    runtime.shutdown().await;

    // Only the feature can rename a span that has started.
    let chat = traces
        .named(if cfg!(feature = "otel") {
            "chat second"
        } else {
            "chat first"
        })
        .remove(0);
    let port = up.url.parse::<reqwest::Url>().unwrap().port().unwrap();
    let expected: [(&str, opentelemetry::Value); 6] = [
        ("gen_ai.provider.name", "openai".into()),
        ("gen_ai.request.model", "second".into()),
        ("gen_ai.response.model", "second".into()),
        ("gen_ai.conversation.id", "t".into()),
        ("server.address", "127.0.0.1".into()),
        ("server.port", i64::from(port).into()),
    ];
    let values = |key| {
        chat.attributes
            .iter()
            .filter(move |pair| pair.key.as_str() == key)
            .map(|pair| &pair.value)
    };
    for (key, value) in expected {
        assert_eq!(Vec::from_iter(values(key)), [&value], "{key}");
    }
    #[cfg(feature = "otel")]
    assert!(
        values("gen_ai.response.finish_reasons").eq([&opentelemetry::Value::Array(
            opentelemetry::Array::String(vec!["stop".into()])
        )])
    );
    let measured = [
        "duration unavailable groq first 127.0.0.1",
        "duration openai second 127.0.0.1",
        "10 input openai second 127.0.0.1",
        "2 output openai second 127.0.0.1",
    ];
    assert_eq!(*traces.measurements.0.lock().unwrap(), measured);
}

#[tokio::test]
async fn long_content_stays_json_within_the_limit_and_keeps_the_newest_message() {
    let traces = Traces::collect();
    let long = "Привет, \"世界\"\u{1}\n".repeat(4000);
    let numbers = Vec::from_iter(0..20_000);
    let mut wide =
        Reply::call("work", json!({"text": long})).and_call("work", json!({"numbers": numbers}));
    for number in 0..300 {
        wide = wide.and_call("work", json!({"number": number, "text": "x".repeat(200)}));
    }
    let model = Scripted::new().on("a", wide).always("a", long.as_str());
    let work = Tool::with_schema("work", "", json!({"type": "object"}), async |_, _| {
        Ok::<_, ToolError>("Done.")
    });
    let agent = Agent::new("a").instructions(long.as_str()).tool(work);
    let runtime = builder(&model, [agent])
        .trace_content(true)
        .start()
        .await
        .unwrap();

    for prompt in ["The oldest.", &long, "The newest."] {
        runtime.thread("t").ask(prompt).await.unwrap();
    }
    runtime.shutdown().await;

    let mut read = Vec::new();
    for span in traces.spans() {
        for key in [
            "system_instructions",
            "output.messages",
            "tool.call.arguments",
            "input.messages",
        ] {
            let Some(json) = attribute(&span, &format!("gen_ai.{key}")) else {
                continue;
            };
            assert!(json.len() <= 32 << 10, "{key} has {} bytes", json.len());
            read.push(serde_json::from_str::<Value>(&json).unwrap());
        }
    }
    assert_eq!(read.len(), 4 * 3 + 302);
    let messages = read.last().unwrap().as_array().unwrap();
    let texts: Vec<_> = messages
        .iter()
        .map(|message| message["parts"][0]["content"].as_str().unwrap())
        .collect();
    assert!(
        matches!(texts[..], [reply, "The newest."] if reply.starts_with("Привет") && reply.ends_with('…'))
    );
}

#[cfg(feature = "otel")]
#[tokio::test]
async fn a_callers_tracestate_reaches_every_span_even_after_a_restart() {
    let traces = Traces::collect();
    let store = Memory::new();
    let model = Scripted::new().on("a", calls(&["send"])).on("a", "Sent.");
    let agent = Agent::new("a").tool(Counter::default().tool("send").needs_approval());
    let first = builder(&model, [agent.clone()])
        .store(store.clone())
        .start()
        .await
        .unwrap();
    let request = tracing::info_span!("request");
    let trace = "1".repeat(32);
    greenroom::telemetry::continue_trace_with_state(
        &request,
        &format!("00-{trace}-{:2>16}-01", ""),
        "a=1-2 3,b=4",
    );
    let waiting = request
        .in_scope(|| first.thread("t").ask("Go.").stream())
        .await
        .unwrap();
    first.shutdown().await;

    let second = builder(&model, [agent]).store(store).start().await.unwrap();
    let outcome = second
        .thread("t")
        .approve(&waiting.approvals[0].id)
        .await
        .unwrap();
    second.shutdown().await;

    assert_eq!(
        (outcome.trace_id, traces.named("chat scripted").len()),
        (Some(trace), 2)
    );
    for span in traces.spans() {
        assert_eq!(
            span.span_context.trace_state().header(),
            "a=1-2 3,b=4",
            "{}",
            span.name
        );
    }
}

#[cfg(feature = "mcp")]
#[tokio::test]
async fn an_mcp_server_is_told_the_span_of_its_call() {
    let (traces, folder) = (Traces::collect(), tempfile::tempdir().unwrap());
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/mcp/unruly_server.py");
    let server = greenroom::toolkit::mcp::Server::stdio("s", "python3")
        .args([script])
        .current_dir(folder.path());
    let bench = Bench::new(server.connect().await.unwrap().tools()).await;

    let echoed = bench.call("s_echo", json!({})).await;

    let call = traces.named("execute_tool s_echo").remove(0).span_context;
    assert_has(
        echoed,
        &format!(
            "\"traceparent\": \"00-{}-{}-01\"",
            call.trace_id(),
            call.span_id()
        ),
    );
}

#[cfg(all(feature = "mcp", feature = "server", feature = "otel"))]
#[tokio::test]
async fn a_requests_tracestate_is_passed_on_to_an_mcp_server() {
    let _traces = Traces::collect();
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/mcp/unruly_server.py");
    let folder = tempfile::tempdir().unwrap();
    let mcp = greenroom::toolkit::mcp::Server::stdio("s", "python3")
        .args([script])
        .current_dir(folder.path());
    let model = Scripted::new().on("a", calls(&["s_echo"])).on("a", "Done.");
    let runtime = start(
        &model,
        [Agent::new("a").tools(mcp.connect().await.unwrap().tools())],
    )
    .await;
    let token = "a-token-that-is-long-enough-0123456789";
    let mut router = greenroom::server::Server::new(runtime)
        .token(token)
        .router();
    let request = axum::http::Request::post("/v1/threads/t/runs?wait=true")
        .header("authorization", format!("Bearer {token}"))
        .header("content-type", "application/json")
        .header("traceparent", format!("00-{:1>32}-{:2>16}-01", "", ""))
        .header("tracestate", "a=1")
        .header("tracestate", "b=2")
        .body(axum::body::Body::from(json!({"prompt": "Go."}).to_string()));

    let response = tower_service::Service::call(&mut router, request.unwrap())
        .await
        .unwrap();

    assert_eq!(response.status(), 200);
    assert_has(&last_results(&model, "a")[0], r#""tracestate": "a=1,b=2""#);
}

#[cfg(feature = "script")]
#[tokio::test]
async fn each_call_of_a_script_has_its_span_below_the_scripts() {
    let traces = Traces::collect();
    let code = "await tools.work(); return await tools.ask_x({question: 'q'})";
    let model = Scripted::new()
        .on("lead", Reply::call("script", json!({"code": code})))
        .on("x", "X.")
        .on("lead", "Done.");
    let lead = lead(&["x"]).tools([Tool::script(), Counter::default().tool("work")]);
    let runtime = start(&model, [lead]).await;

    runtime.ask("Go.").await.unwrap();
    runtime.shutdown().await;

    let script = "workflow lead > agent lead > tool script > agent script > ";
    let shape = traces.shape();
    let below = Vec::from_iter(shape.iter().filter_map(|line| line.strip_prefix(script)));
    assert_eq!(
        below,
        [
            "tool ask_x",
            "tool ask_x > agent x",
            "tool ask_x > agent x > chat scripted",
            "tool work"
        ]
    );
}
