//! Models that go round in circles, under default settings.

use greenroom::model::{Reply, Request};
use greenroom::testing::{Gate, Scripted, Step};
use greenroom::{Agent, Status, StopReason, Tool, ToolError};
use serde_json::json;

use crate::support::*;

const REFUSAL: &str = "!Not run: you made this very call";

fn mailer(sent: &Counter) -> Agent {
    Agent::new("a").tool(sent.tool("send"))
}

#[tokio::test(start_paused = true)]
async fn nested_agents_that_never_finish_stop_at_the_default_budget() {
    // Each call differs from the last, so only the budget can end this.
    let asks_anew = |tool: &'static str| {
        Step::with(move |request: &Request| {
            Reply::call(
                tool,
                json!({"question": request.messages.len().to_string()}),
            )
        })
    };
    let model = Scripted::new()
        .always("top", asks_anew("ask_middle"))
        .always("middle", asks_anew("ask_bottom"))
        .always("bottom", asks_anew("look"));
    let bottom = Agent::new("bottom").tool(Counter::default().tool("look"));
    let runtime = start(
        &model,
        [Agent::new("top").subagent(Agent::new("middle").subagent(bottom))],
    )
    .await;

    let outcome = runtime.ask("go").await.unwrap();

    assert_eq!(model.requests().len(), 2000);
    let Status::Stopped {
        reason: reason @ StopReason::ModelCalls { limit: 2000, .. },
    } = outcome.status
    else {
        panic!("{outcome:?}")
    };
    assert_has(reason, "to raise it, set `model_calls`");
}

#[tokio::test(start_paused = true)]
async fn the_third_equal_call_is_refused_and_the_fourth_stops_the_turn() {
    let sent = Counter::default();
    let model = Scripted::new().always("a", calls(&["send"]));
    let runtime = start(&model, [mailer(&sent)]).await;
    let thread = runtime.new_thread();

    let outcome = thread.ask("go").await.unwrap();

    assert_eq!(sent.count(), 2);
    assert_eq!(outcome.usage.model_calls, 4);
    assert_eq!(
        outcome.status,
        Status::Stopped {
            reason: StopReason::RepeatedCall {
                agent: "a".into(),
                tool: "send".into()
            }
        }
    );
    assert!(last_results(&model, "a")[2].starts_with(REFUSAL));

    thread.ask("Send it again.").await.unwrap();
    assert_eq!(sent.count(), 4, "a new message begins a new count");
}

#[tokio::test(start_paused = true)]
async fn a_model_that_heeds_the_refusal_answers() {
    let sent = Counter::default();
    let call = |arguments: &str| {
        let mut reply = calls(&["send"]);
        if let greenroom::Block::Call(call) = &mut reply.content[0] {
            call.arguments = arguments.into();
        }
        reply
    };
    let model = Scripted::new()
        .on("a", call(r#"{"to":"Ян","n":1}"#))
        .on("a", call(r#"{ "n": 1, "to": "Ян" }"#))
        .on("a", call(r#"{"to":"\u042f\u043d","n":1}"#))
        .on("a", "Sent.");

    let outcome = start(&model, [mailer(&sent)])
        .await
        .ask("go")
        .await
        .unwrap();

    assert_eq!(outcome.text, "Sent.");
    assert_eq!(
        sent.count(),
        2,
        "the order and spelling of the arguments make no new call"
    );
}

#[tokio::test(start_paused = true)]
async fn equal_calls_within_one_step_all_run() {
    let sent = Counter::default();
    let model = Scripted::new()
        .on("a", calls(&["send"; 5]))
        .on("a", calls(&["send"; 3]))
        .on("a", "Done.");

    start(&model, [mailer(&sent)])
        .await
        .ask("go")
        .await
        .unwrap();

    assert_eq!(sent.count(), 8);
}

#[tokio::test(start_paused = true)]
async fn a_call_may_come_again_if_its_result_changes_or_its_tool_is_repeatable() {
    let pages = Counter::default();
    let next_page = Tool::new("next_page", "", {
        let pages = pages.clone();
        move || std::future::ready(Ok::<_, ToolError>(pages.add()))
    });
    let polls = Counter::default();
    let model = (0..6)
        .fold(Scripted::new(), |model, _| {
            model.on("a", calls(&["next_page", "poll"]))
        })
        .on("a", "Done.");
    let agent = Agent::new("a").tools([next_page, polls.tool("poll").repeatable()]);

    assert_eq!(
        start(&model, [agent]).await.ask("go").await.unwrap().text,
        "Done."
    );

    assert_eq!([pages.count(), polls.count()], [6, 6]);
}

#[tokio::test(start_paused = true)]
async fn a_background_task_may_be_checked_any_number_of_times() {
    let check = Reply::call("check_task", json!({"task": "task-1"}));
    let model = Scripted::new()
        .always("slow", hangs())
        .on("a", Reply::call("start_slow", json!({"question": "q"})));
    let model = (0..5)
        .fold(model, |model, _| model.on("a", check.clone()))
        .on("a", "It is still at work.");

    let outcome = start(&model, [Agent::new("a").background(Agent::new("slow"))])
        .await
        .ask("go")
        .await
        .unwrap();

    assert_eq!(outcome.status, Status::Answered);
    assert!(
        last_results(&model, "a")
            .iter()
            .all(|result| !result.starts_with('!'))
    );
}

#[tokio::test(start_paused = true)]
async fn a_restart_does_not_reset_the_count() {
    let sent = Counter::default();
    let gate = Gate::new();
    let model = Scripted::new()
        .on("a", calls(&["send"]))
        .on("a", calls(&["send"]))
        .on("a", behind(&gate, "never"))
        .always("a", calls(&["send"]));
    let runtime = start(&model, [mailer(&sent)]).await;

    let run = runtime.ask("go").stream();
    gate.reached(1).await;
    kill(&runtime, Some("a"));

    assert!(matches!(
        run.await.unwrap().status,
        Status::Stopped {
            reason: StopReason::RepeatedCall { .. }
        }
    ));
    assert_eq!(sent.count(), 2);
}
