//! What tools and workflows report of their progress.

use std::fmt;
use std::sync::{Arc, Mutex};

use greenroom::middleware::Middleware;
use greenroom::policy::{Action, Guardrail, Kind, Pii, Stage};
use greenroom::store::Sqlite;
use greenroom::testing::{Gate, Scripted};
use greenroom::{Agent, Context, Event, EventKind, Flow, Limits, Tool, ToolError};

use crate::support::*;

/// The tool `work`, which runs `report` and answers "ok".
fn reporting(report: impl Fn(&Context) + Send + Sync + 'static) -> Tool {
    Tool::new("work", "", move |cx: Context| {
        report(&cx);
        async { Ok::<_, ToolError>("ok") }
    })
}

fn works_once() -> Scripted {
    Scripted::new().on("a", calls(&["work"])).on("a", "Done.")
}

async fn events_of(agent: Agent) -> Vec<Event> {
    let runtime = start(&works_once(), [agent]).await;
    events(&mut runtime.ask("Go.").stream()).await
}

/// Each report as `message done/total`.
pub(crate) fn reports(events: &[Event]) -> Vec<String> {
    let mut reports = Vec::new();
    for event in events {
        if let EventKind::Progress {
            message,
            done,
            total,
            ..
        } = &event.kind
        {
            let done = done.map(|done| format!(" {done}")).unwrap_or_default();
            let total = total.map(|total| format!("/{total}")).unwrap_or_default();
            reports.push(format!("{message}{done}{total}"));
        }
    }
    reports
}

#[tokio::test(start_paused = true)]
async fn progress_comes_between_a_call_and_its_result_with_the_calls_id() {
    let tool = Tool::new("work", "", async |cx: Context| {
        cx.progress("opening");
        quiesce().await;
        cx.progress_with("reading", 1.0, Some(2.0));
        quiesce().await;
        cx.progress_with("odd", f64::NAN, Some(2.0));
        Ok::<_, ToolError>("ok")
    });

    let events = events_of(Agent::new("a").tool(tool)).await;

    assert_eq!(reports(&events), ["opening", "reading 1/2", "odd"]);
    let mut of_call = Vec::from_iter(events.iter().map(|event| serde_json::json!(event)));
    of_call.retain(|event| event["call"].is_string());
    assert!(of_call.iter().all(|it| it["call"] == of_call[0]["call"]));
    assert_eq!(of_call[0]["type"], "tool_called");
    assert_eq!(of_call[4]["type"], "tool_finished");
    assert!(of_call[2]["position"].is_u64() && of_call[2]["index"].is_null());
    let read_back: Event = serde_json::from_value(of_call[2].clone()).unwrap();
    assert_eq!(reports(&[read_back]), ["reading 1/2"]);
}

#[tokio::test]
async fn progress_is_not_stored_and_no_model_sees_it() {
    let folder = tempfile::tempdir().unwrap();
    let store = Sqlite::open(folder.path().join("store.db")).await.unwrap();
    let model = works_once();
    let agent = Agent::new("a").tool(reporting(|cx| cx.progress("halfway")));
    let runtime = start_on(&store, &model, agent).await;
    let mut run = runtime.thread("t").ask("Go.").stream();

    let live = events(&mut run).await;
    let run = run.await.unwrap().run;
    let later = events(&mut runtime.thread("t").attach(&run).events_after(0)).await;

    assert_eq!(reports(&live), ["halfway"]);
    assert_eq!(reports(&later), [""; 0]);
    assert!(!stored(folder.path()).contains("halfway"));
    assert_eq!(last_results(&model, "a"), ["ok"]);
}

#[tokio::test]
async fn a_slow_reader_gets_the_latest_of_each_call_and_each_is_short() {
    let tool = reporting(|cx| {
        for done in 1..=10_000 {
            cx.progress_with("я".repeat(600), done.into(), None);
        }
    });
    let model = Scripted::new().on("a", calls(&["work", "work"]));
    let runtime = start(&model.on("a", "Done."), [Agent::new("a").tool(tool)]).await;

    let events = events(&mut runtime.ask("Go.").stream()).await;

    let latest = format!("{}… 10000", "я".repeat(512));
    assert_eq!(reports(&events), [latest.clone(), latest]);
}

#[tokio::test(start_paused = true)]
async fn steps_report_under_their_own_keys_in_bounded_room() {
    let agent = Agent::workflow("a", async |flow: Flow| {
        for _ in 0..500 {
            let work = async {
                flow.progress(flow.idempotency_key());
                Ok(())
            };
            flow.step("count", work).await?;
        }
        Ok::<_, ToolError>("Done.")
    });
    let team = builder(&Scripted::new(), [agent]).limits(Limits::default().event_bytes(20_000));
    let runtime = team.start().await.unwrap();
    let mut run = runtime.ask("Go.").stream();
    quiesce().await;

    let events = events(&mut run).await;

    assert!((2..20).contains(&reports(&events).len()));
    assert_eq!(shown(&events), "Done.");
    for event in events {
        match event.kind {
            EventKind::Progress { call, message, .. } => assert_eq!(call, message),
            kind => assert!(!matches!(kind, EventKind::Lagged { .. })),
        }
    }
}

#[tokio::test(start_paused = true)]
async fn none_comes_after_its_call_has_ended_or_was_cancelled() {
    let kept = Arc::new(Mutex::new(Vec::new()));
    let keep = kept.clone();
    let work = reporting(move |cx| keep.lock().unwrap().push(cx.clone()));
    let keep = kept.clone();
    let hang = Tool::new("hang", "", move |cx: Context| {
        keep.lock().unwrap().push(cx);
        std::future::pending::<Result<(), ToolError>>()
    });
    let gate = Gate::new();
    let model = Scripted::new()
        .on("lead", calls(&["work", "hang"]))
        .on("lead", asks(&["b"]))
        .on("b", calls(&["hang"]))
        .on("lead", behind(&gate, "Done."));
    let b = Agent::new("b").tool(hang.clone());
    let lead = Agent::new("lead").tools([work, hang]).subagent(b);
    let thread = start(&model, [lead]).await.thread("t");
    let mut run = thread.ask("Go.").stream();
    let last_key = || {
        kept.lock()
            .unwrap()
            .last()
            .unwrap()
            .idempotency_key()
            .to_owned()
    };

    quiesce().await;
    let _cancel = thread.cancel_call(&last_key());
    quiesce().await;
    let _cancel = thread.cancel_call(last_key().rsplit_once('.').unwrap().0);
    quiesce().await;
    for cx in kept.lock().unwrap().drain(..) {
        cx.progress("late");
    }
    gate.open();

    let events = events(&mut run).await;
    assert_eq!(shown(&events), "Done.");
    assert_eq!(reports(&events), [""; 0]);
}

#[tokio::test]
async fn a_message_is_not_even_formatted_if_nobody_reads() {
    let formatted = Counter::default();
    let counter = formatted.clone();
    let tool = reporting(move |cx| cx.progress(fmt::from_fn(|f| write!(f, "{}", counter.add()))));
    let runtime = start(&works_once(), [Agent::new("a").tool(tool)]).await;

    assert_eq!(runtime.ask("Go.").await.unwrap().text, "Done.");
    assert_eq!(formatted.count(), 0);
}

fn mailing() -> Tool {
    reporting(|cx| cx.progress_with("to ann@example.com", 1.0, None))
}

fn pii(action: Action) -> Pii {
    Pii::new().find(Kind::Email, action).unwrap()
}

#[tokio::test]
async fn policies_clean_a_message_or_leave_only_the_numbers() {
    let agent = || Agent::new("a").tool(mailing());
    let guardrail = |stage| Guardrail::keywords("g", ["casino"]).unwrap().on([stage]);

    for (agent, expected) in [
        (
            agent().middleware(pii(Action::Redact)),
            "to [REDACTED_EMAIL] 1",
        ),
        (agent().middleware(pii(Action::Block)), " 1"),
        (agent().middleware(guardrail(Stage::ToolResults)), " 1"),
        (agent().middleware(guardrail(Stage::Output)), " 1"),
        (
            agent().middleware(guardrail(Stage::Input)),
            "to ann@example.com 1",
        ),
    ] {
        let events = events_of(agent).await;

        assert_eq!(reports(&events), [expected]);
        assert_eq!(shown(&events), "Done.");
    }
}

#[tokio::test]
async fn a_callers_policy_cleans_its_subagents_progress() {
    let model = works_once().on("lead", asks(&["a"])).on("lead", "Done.");
    let lead = Agent::new("lead").subagent(Agent::new("a").tool(mailing()));
    let runtime = start(&model, [lead.middleware(pii(Action::Redact))]).await;

    let events = events(&mut runtime.ask("Go.").stream()).await;

    assert_eq!(reports(&events), ["to [REDACTED_EMAIL] 1"]);
}

#[tokio::test]
async fn a_middleware_can_hide_the_messages_alone() {
    struct Quiet;

    impl Middleware for Quiet {
        fn shows_progress(&self) -> bool {
            false
        }
    }

    let events = events_of(Agent::new("a").tool(mailing()).middleware(Quiet)).await;

    assert_eq!(reports(&events), [" 1"]);
    assert_eq!(streamed(&events), "Done.");
}
