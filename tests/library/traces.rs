//! The spans of a run, as a host's own subscriber gets them.

use std::sync::LazyLock;

use greenroom::model::{Format, Provider, Reply};
use greenroom::policy::{Action, Kind, Pii};
use greenroom::store::Memory;
use greenroom::testing::{Gate, Scripted};
use greenroom::{Agent, ModelError, ModelErrorKind, Runtime, Tool, ToolError};
use opentelemetry::trace::{Status, TracerProvider};
use opentelemetry_sdk::trace::{InMemorySpanExporter, SdkTracerProvider, SpanData};
use serde_json::json;
use tracing::Dispatch;
use tracing::subscriber::{DefaultGuard, NoSubscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::layer::SubscriberExt;

use crate::server::{Server, refuses, says};
use crate::support::*;

struct Traces {
    exporter: InMemorySpanExporter,
    _default: DefaultGuard,
}

impl Traces {
    fn collect() -> Self {
        // With only one subscriber about, another test's thread could switch a callsite off for this one.
        static SECOND: LazyLock<Dispatch> = LazyLock::new(|| Dispatch::new(NoSubscriber::new()));
        LazyLock::force(&SECOND);
        let exporter = InMemorySpanExporter::default();
        let tracer = SdkTracerProvider::builder().with_simple_exporter(exporter.clone()).build().tracer("test");
        let layer = tracing_opentelemetry::layer().with_tracer(tracer).with_filter(greenroom::telemetry::filter());
        Self { exporter, _default: tracing::subscriber::set_default(tracing_subscriber::registry().with(layer)) }
    }

    fn spans(&self) -> Vec<SpanData> {
        self.exporter.get_finished_spans().unwrap()
    }

    fn named(&self, name: &str) -> Vec<SpanData> {
        self.spans().into_iter().filter(|span| span.name == name).collect()
    }

    /// Each span with those above it, `!` after an error, and its events.
    fn shape(&self) -> Vec<String> {
        let spans = self.spans();
        let line = |span: &SpanData| {
            let above = std::iter::successors(Some(span), |span| {
                spans.iter().find(|other| other.span_context.span_id() == span.parent_span_id)
            });
            let mut names: Vec<_> =
                above.map(|span| span.name.replace("invoke_", "").replace("execute_", "")).collect();
            names.reverse();
            let events: String = span.events.iter().map(|event| format!(" [{}]", event.name)).collect();
            format!(
                "{}{}{events}",
                names.join(" > "),
                if matches!(span.status, Status::Error { .. }) { "!" } else { "" }
            )
        };
        let mut lines: Vec<_> = spans.iter().map(line).collect();
        lines.sort();
        lines
    }
}

fn attribute(span: &SpanData, key: &str) -> Option<String> {
    span.attributes.iter().rfind(|attribute| attribute.key.as_str() == key).map(|attribute| attribute.value.to_string())
}

#[tokio::test]
async fn a_run_is_one_trace_under_the_hosts_span_with_each_child_under_its_own_call() {
    let (traces, gate) = (Traces::collect(), Gate::new());
    let model =
        Scripted::new().on("lead", asks(&["x", "y"])).always("x", behind(&gate, "X.")).on("y", behind(&gate, "Y."));
    let model = model.on("lead", calls(&["transfer_to_b"])).on("b", Reply::text("Done.").tokens(7, 2));
    let runtime = start(&model, [lead(&["x", "y"]).handoff("b"), Agent::new("b")]).await;
    let run = tracing::info_span!("request").in_scope(|| runtime.thread("t").ask("Go.").stream());
    gate.reached(2).await;
    runtime.kill("t", "x");
    gate.reached(3).await;
    gate.open();

    let outcome = run.await.unwrap();
    runtime.shutdown().await;

    let shape = traces.shape().join("\n").replace("request > workflow lead > ", "");
    let expected = "request\nrequest > workflow lead\nagent b\nagent b > chat scripted\nagent lead > chat scripted\nagent lead > chat scripted\n\
        agent lead > tool ask_x\nagent lead > tool ask_x > agent x\nagent lead > tool ask_x > agent x > chat scripted\n\
        agent lead > tool ask_x > agent x > chat scripted\nagent lead > tool ask_x > agent x!\nagent lead > tool ask_y\n\
        agent lead > tool ask_y > agent y\nagent lead > tool ask_y > agent y > chat scripted\nagent lead [handoff]";
    assert_eq!(shape, expected);
    assert!(traces.spans().iter().all(|span| Some(span.span_context.trace_id().to_string()) == outcome.trace_id));
    let (x, y) = (traces.named("invoke_agent x").remove(1), traces.named("invoke_agent y").remove(0));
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
        let (traces, store, model) =
            (Traces::collect(), Memory::new(), Scripted::new().on("a", calls(&["send"])).on("a", "Sent."));
        let open = async || {
            builder(&model, [Agent::new("a").tool(Counter::default().tool("send").needs_approval())])
                .store(store.clone())
                .start()
                .await
                .unwrap()
        };
        let first = open().await;
        let approval = first.thread("t").ask("Go.").await.unwrap().approvals.remove(0).id;
        first.shutdown().await;

        let (second, request) =
            (open().await, if has_request { tracing::info_span!("request") } else { tracing::Span::none() });
        request.in_scope(|| second.thread("t").approve(&approval).stream()).await.unwrap();
        second.shutdown().await;

        let [before, after] = <[SpanData; 2]>::try_from(traces.named("invoke_workflow a")).unwrap();
        assert_eq!(after.links[0].span_context.span_id(), before.span_context.span_id());
        assert_eq!(after.span_context.trace_id() == before.span_context.trace_id(), !has_request);
        let shape = traces.shape().join("\n");
        assert!(
            shape.contains("[approval_requested]") && shape.contains("[approval_decided]") && !shape.contains('!'),
            "{shape}"
        );
        assert_eq!(attribute(&before, "greenroom.status").unwrap(), "waiting");
    }
}

#[tokio::test]
async fn content_and_the_text_of_errors_appear_only_when_asked_for_and_then_as_policies_leave_them() {
    for (captures, redacts) in [(false, false), (true, false), (true, true)] {
        let traces = Traces::collect();
        let fail = Tool::with_schema("fail", "", json!({"type": "object"}), async |_, _| {
            Err::<(), _>(ToolError::new("no ann@example.com"))
        });
        let model = Scripted::new().on("lead", Reply::call("ask_x", json!({"question": "ann@example.com?"})));
        let model =
            model.on("x", Reply::call("fail", json!({"to": "ann@example.com"}))).on("x", "Sorry, ann@example.com.");
        let model = model
            .on("lead", ModelError::new(ModelErrorKind::Rejected, if redacts { "bad" } else { "bad ann@example.com" }));
        let team = builder(&model, [Agent::new("lead").subagent(Agent::new("x").tool(fail))]).trace_content(captures);
        let pii = redacts.then(|| Pii::new().find(Kind::Email, Action::Redact).unwrap());
        let runtime = pii.into_iter().fold(team, |team, pii| team.middleware(pii)).start().await.unwrap();

        runtime.ask("I am ann@example.com.").await.unwrap_err();
        runtime.shutdown().await;

        let (all, tool) = (format!("{:?}", traces.spans()), traces.named("execute_tool fail").remove(0));
        assert_eq!((all.contains("ann@"), all.contains("REDACTED")), (captures && !redacts, redacts));
        assert_eq!(
            (attribute(&tool, "error.type").unwrap(), format!("{:?}", tool.status).contains("no ")),
            ("tool_error".into(), captures)
        );
    }
}

#[tokio::test]
async fn retries_and_waits_for_a_provider_are_visible() {
    let traces = Traces::collect();
    let server =
        Server::replying(
            |_, number| if number == 0 { refuses(503, json!({"error": "ann@example.com"})) } else { says("Yes.") },
        )
        .await;
    let model = Provider::new(Format::Chat, &server.url).unwrap().max_in_flight(1).model("m");
    let runtime =
        Runtime::builder(model).agent(Agent::parallel("both", ["x", "y"].map(Agent::new))).start().await.unwrap();

    runtime.ask("Go.").await.unwrap();
    runtime.shutdown().await;

    let shape = traces.shape().join("\n");
    assert!(
        shape.contains("agent x > chat m [retry]") && shape.contains("agent y > chat m > wait_for_provider"),
        "{shape}"
    );
    assert!(!format!("{:?}", traces.spans()).contains("ann@"));
}

#[cfg(feature = "mcp")]
#[tokio::test]
async fn an_mcp_server_is_told_the_span_of_its_call() {
    let (traces, folder) = (Traces::collect(), tempfile::tempdir().unwrap());
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/mcp/unruly_server.py");
    let server = greenroom::toolkit::mcp::Server::stdio("s", "python3").args([script]).current_dir(folder.path());
    let bench = Bench::new(server.connect().await.unwrap().tools()).await;

    let echoed = bench.call("s_echo", json!({})).await;

    let call = traces.named("execute_tool s_echo").remove(0).span_context;
    assert_has(echoed, &format!("\"traceparent\": \"00-{}-{}-01\"", call.trace_id(), call.span_id()));
}
