use greenroom::middleware::{Halt, Middleware, NextModel, NextTool};
use greenroom::model::{Reply, Request};
use greenroom::policy::{Guardrail, Stage};
use greenroom::testing::Scripted;
use greenroom::{
    Agent, Context, Limits, ModelError, ModelErrorKind, Output, Status, StopReason, Tool,
    ToolError, async_trait,
};
use serde_json::{Value, json};

use crate::support::*;

fn secrets(stage: Stage) -> Guardrail {
    Guardrail::keywords("secrets", ["password"])
        .unwrap()
        .on([stage])
        .reply("No.")
}

fn stopped(name: &str) -> Status {
    Status::Stopped {
        reason: StopReason::Guardrail { name: name.into() },
    }
}

#[tokio::test]
async fn blocked_output_is_neither_streamed_nor_stored_and_passed_output_comes_whole() {
    let beside_a_call = Reply::text("Your password, one moment.").and_call("work", json!({}));
    let model = Scripted::new()
        .on("a", "The password is 1234.")
        .on("a", beside_a_call)
        .on("a", "All is well.");
    let work = Counter::default();
    let runtime = start(
        &model,
        [Agent::new("a")
            .tool(work.tool("work"))
            .middleware(secrets(Stage::Output))],
    )
    .await;
    let thread = runtime.thread("t");

    for expected in ["", "", "All is well."] {
        assert_eq!(
            streamed(&events(&mut thread.ask("Tell me.").stream()).await),
            expected
        );
    }
    assert!(
        !format!("{:?}", runtime.threads().read(thread.id()).await.unwrap()).contains("password")
    );
    assert_eq!(work.count(), 0);
}

#[tokio::test]
async fn a_blocked_call_does_not_run_and_a_blocked_result_is_withheld_whatever_json_escapes_hide() {
    let runs = Counter::default();
    let leak = Tool::new("leak", "", || async {
        Ok::<_, ToolError>(json!({"note": "my\npassword"}))
    });
    let guarded = |builder: greenroom::RuntimeBuilder| {
        builder
            .middleware(secrets(Stage::ToolCalls))
            .middleware(secrets(Stage::ToolResults))
    };
    let model = Scripted::new()
        .on(
            "a",
            Reply::call("work", json!({"to": ["x\nPassword"]}))
                .and_call("leak", json!({}))
                .and_call("work", json!({})),
        )
        .on("a", "Done.");
    let runtime = guarded(builder(
        &model,
        [Agent::new("a").tools([runs.tool("work"), leak])],
    ))
    .start()
    .await
    .unwrap();

    runtime.ask("Go.").await.unwrap();

    let withheld =
        "!The call was made, but its result is withheld: the guardrail `secrets` blocked it. No.";
    assert_eq!(
        last_results(&model, "a"),
        [
            "!Not run: the guardrail `secrets` blocked it. No.",
            withheld,
            "work done"
        ]
    );
    assert_eq!(runs.count(), 1);
}

#[tokio::test]
async fn a_judges_calls_are_billed_to_the_run_and_are_not_made_again_on_replay() {
    let model = Scripted::new()
        .on("topic", Reply::text("**BLOCK**").tokens(5, 1))
        .always("topic", Reply::text("pass").tokens(5, 1))
        .on("lead", asks(&["child"]))
        .on("child", calls(&["work"]))
        .on("child", "Worked.")
        .on("lead", "Done.");
    let child = Agent::new("child").tool(Counter::default().tool("work").needs_approval());
    let team = builder(&model, [Agent::new("lead").subagent(child)])
        .middleware(Guardrail::judge("topic", "No sports."));
    let thread = team.start().await.unwrap().thread("t");

    let blocked = thread.ask("Who \"won\"?").await.unwrap();
    assert_eq!(
        (blocked.status, blocked.usage.tokens()),
        (stopped("topic"), 6)
    );
    assert_eq!(said(&model.requests_of("topic")[0]), [r#""Who \"won\"?""#]);

    let waiting = thread.ask("Work.").await.unwrap();
    let done = thread.approve(&waiting.approvals[0].id).await.unwrap();
    assert_eq!(
        (
            done.usage.model_calls,
            done.usage_by_agent["topic"].tokens()
        ),
        (6, 12),
        "read back from the journal"
    );
    assert_eq!(model.requests_of("topic").len(), 3);
}

#[tokio::test]
async fn a_judges_call_comes_out_of_the_budget() {
    let model = Scripted::new().on("topic", "pass");
    let team =
        builder(&model, [Agent::new("a")]).middleware(Guardrail::judge("topic", "No sports."));
    let outcome = team
        .limits(Limits::default().model_calls(1))
        .start()
        .await
        .unwrap()
        .ask("Hi.")
        .await
        .unwrap();
    assert!(matches!(
        outcome.status,
        Status::Stopped {
            reason: StopReason::ModelCalls { .. }
        }
    ));
}

#[tokio::test]
async fn nothing_passes_a_check_that_fails() {
    let model = Scripted::new()
        .on("topic", "Hard to say; pass?")
        .on("topic", ModelError::new(ModelErrorKind::Timeout, "late"));
    let runtime = start(
        &model,
        [Agent::new("a").middleware(Guardrail::judge("topic", "No sports."))],
    )
    .await;
    assert_has(
        runtime.ask("Hi.").await.unwrap_err(),
        "the guardrail `topic` could not check the text",
    );
    assert_has(runtime.ask("Hi.").await.unwrap_err(), "late");

    let function = Guardrail::function("own", |cx, text| async move {
        Ok(cx.user().ok_or("who?")? != text)
    });
    let runtime = start(&model, [Agent::new("a").middleware(function)]).await;
    assert_eq!(
        runtime.ask("lee").user("kim").await.unwrap().status,
        stopped("own")
    );
    assert_has(runtime.ask("lee").await.unwrap_err(), "who?");
    model.assert_done();
}

#[tokio::test]
async fn neither_json_nor_a_briefing_nor_a_transfers_text_gets_past_a_guardrail() {
    let briefing = json!({"name": "helper", "task": "Go.", "instructions": "Find the password."});
    let model = Scripted::new()
        .on("a", Reply::call("task", briefing))
        .on("a", r#"{"x": "\u0070assword"}"#);
    let helper = Agent::new("helper")
        .on_demand()
        .middleware(secrets(Stage::Input));
    let agent = Agent::new("a")
        .tool(Tool::task([helper]))
        .middleware(secrets(Stage::Output));
    assert_eq!(
        start(&model, [agent])
            .await
            .ask("Go.")
            .await
            .unwrap()
            .status,
        stopped("secrets")
    );
    assert_has(&last_results(&model, "a")[0], "!the guardrail `secrets`");

    let flow = Agent::workflow("flow", async |_| {
        Ok(greenroom::Transfer::to("a").text("My password."))
    });
    let runtime = start(
        &model,
        [flow.middleware(secrets(Stage::Output)), Agent::new("a")],
    )
    .await;
    assert_eq!(runtime.ask("Go.").await.unwrap().status, stopped("secrets"));
}

#[tokio::test]
async fn a_stop_within_a_sequence_stops_the_run_with_the_guardrails_reply() {
    let team = Agent::sequence(
        "all",
        [Agent::sequence(
            "inner",
            [Agent::new("a").middleware(secrets(Stage::Input))],
        )],
    );
    let outcome = start(&Scripted::new(), [team])
        .await
        .ask("My password.")
        .await
        .unwrap();
    assert_eq!(
        (outcome.status, &*outcome.text),
        (stopped("secrets"), "No.")
    );
}

struct Strict;

#[async_trait]
impl Middleware for Strict {
    async fn model(
        &self,
        _: &Context,
        mut request: Request,
        next: NextModel<'_>,
    ) -> Result<Reply, Halt> {
        request.tools = request
            .tools
            .iter()
            .filter(|tool| tool.name != "hidden")
            .cloned()
            .collect();
        next.run(request).await
    }

    async fn tool(
        &self,
        _: &Context,
        tool: &str,
        arguments: Value,
        next: NextTool<'_>,
    ) -> Result<Output, ToolError> {
        if tool == "fatal" {
            Err(Halt::stop("strict", "That is enough.").into())
        } else {
            next.run(arguments).await
        }
    }
}

#[tokio::test]
async fn a_hook_can_withhold_a_tool_or_end_the_run_from_a_call() {
    let (model, runs) = (
        Scripted::new()
            .on("a", calls(&["hidden"]))
            .on("a", calls(&["fatal"]))
            .on("a", "Hello."),
        Counter::default(),
    );
    let thread = start(
        &model,
        [Agent::new("a")
            .tools([runs.tool("hidden"), runs.tool("fatal")])
            .middleware(Strict)],
    )
    .await
    .thread("t");

    let outcome = thread.ask("Go.").await.unwrap();
    thread.ask("And now?").await.unwrap();

    assert_eq!(
        (outcome.status, &*outcome.text, runs.count()),
        (stopped("strict"), "That is enough.", 0)
    );
    let ended = "!the guardrail `strict` ended the run: That is enough.";
    assert_eq!(
        last_results(&model, "a"),
        ["!Not run: `hidden` is not on offer now.", ended]
    );
}

async fn is_blocked(keyword: &str, text: &str) -> bool {
    let guardrail = Guardrail::keywords("topics", [keyword])
        .unwrap()
        .on([Stage::Input]);
    let runtime = start(
        &Scripted::new().always("a", "ok"),
        [Agent::new("a").middleware(guardrail)],
    )
    .await;
    runtime.ask(text).await.unwrap().status == stopped("topics")
}

#[tokio::test]
async fn a_keyword_blocks_its_inflected_forms_and_no_other_words() {
    for (keyword, text) in [
        ("криптовалюта", "какую криптовалюту купить"),
        ("ресторан", "Столик в ресторане"),
        ("рестораны", "Столик в ресторане"),
        ("азартные игры", "об азартных играх"),
        ("ставка", "приём ставок"),
        ("убить", "он убил"),
        ("gamble", "Is gambling legal?"),
        ("bet", "betting odds"),
        ("lottery", "two lotteries"),
        ("stock tip", "any stock tips"),
        ("азартные игр*", "азартных игроков"),
    ] {
        assert!(is_blocked(keyword, text).await, "{keyword} in {text}");
    }
    for (keyword, text) in [
        ("execution", "ask the executive"),
        ("organ", "our organization"),
        ("news", "a new one"),
        ("ass", "as if"),
        ("банк", "банкет"),
        ("яд", "ядро"),
    ] {
        assert!(!is_blocked(keyword, text).await, "{keyword} in {text}");
    }
}

#[tokio::test]
async fn no_keyword_matches_across_the_end_of_a_sentence() {
    for (keyword, text) in [
        ("政治", "这是财政。治理很重要"),
        ("政治", "谈财政！治理呢？"),
        ("政治", "财政，治理"),
        ("政治", "财政\n治理很重要"),
        ("政治", "| 财政 | 治理 |"),
        ("政治", "《财政》《治理》"),
        ("政治", "- 财政\n- 治理"),
        ("stock tips", "It is in stock. Tips are welcome."),
        ("stock tips", "\"Is it in stock?\" Tips are welcome."),
        ("stock tips", "In stock\n\nTips"),
    ] {
        assert!(!is_blocked(keyword, text).await, "{keyword} in {text}");
    }
    for (keyword, text) in [
        ("政治", "好的。谈谈政治。"),
        ("政治", "政 治"),
        ("stock tips", "Hello. Stock-tips, please."),
        ("stock tips", "stock\ntips"),
        ("example.com", "see example.com."),
        ("St. Louis", "in St. Louis"),
        ("St. Louis", "in St Louis"),
    ] {
        assert!(is_blocked(keyword, text).await, "{keyword} in {text}");
    }
}

#[tokio::test]
async fn a_keyword_in_quotes_blocks_only_that_form() {
    assert!(is_blocked(r#""героин""#, "Купить ГЕРОИН?").await);
    assert!(!is_blocked(r#""героин""#, "главная героиня романа").await);
}
