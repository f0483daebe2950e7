//! The tool `script`.

mod faults;
mod policies;
mod replay;

use greenroom::model::{Reply, Request};
use greenroom::testing::{Gate, Scripted, Step};
use greenroom::{Agent, EventKind, Limits, Output, Runtime, Tool, ToolError};
use serde_json::{Value, json};

use crate::support::*;

fn script(code: &str) -> Reply {
    Reply::call("script", json!({"code": code}))
}

/// `lead` runs its prompt as a script and answers with the result. `expert` says its task back.
fn obedient() -> Scripted {
    let obey = |request: &Request| match results(request).pop() {
        Some(result) => Reply::text(result),
        None => script(&request.messages[0].text()),
    };
    let repeat = |request: &Request| Reply::text(said(request).concat() + "!");
    Scripted::new()
        .always("lead", Step::with(obey))
        .always("expert", Step::with(repeat))
}

/// Answers with its arguments, or fails with their `error`.
fn echo() -> Tool {
    let echo = async |_, arguments: Value| match arguments["error"].as_str() {
        Some(error) => Err(ToolError::new(error)),
        None => Ok(arguments),
    };
    Tool::with_schema("echo", "", json!({"type": "object"}), echo)
}

fn scripting_lead() -> Agent {
    lead(&["expert"]).tools([Tool::script(), echo()])
}

/// The script's result, with `!` before an error.
async fn run(runtime: &Runtime, code: &str) -> String {
    runtime.ask(code).await.unwrap().text
}

async fn result_of(code: &str) -> String {
    run(&start(&obedient(), [scripting_lead()]).await, code).await
}

#[tokio::test(start_paused = true)]
async fn subagents_work_at_once_as_actors_and_the_lead_sees_only_the_return_value() {
    let gate = Gate::new();
    let review = Step::with(|request| match &*said(request).concat() {
        "b.rs" => Reply::text("BUG in b.rs"),
        _ => Reply::text("Looks fine."),
    });
    let model = obedient().always("expert", review.behind(&gate));
    let runtime = start(&model, [scripting_lead()]).await;
    let code =
        "const asks = ['a.rs', 'b.rs', 'c.rs'].map(question => tools.ask_expert({question}));
        return (await Promise.all(asks)).filter(review => review.includes('BUG'));";
    let mut run = runtime.ask(code).stream();

    gate.reached(3).await;
    let actors = runtime.actors();
    let experts = actors.iter().filter(|it| it.agent() == Some("expert"));
    assert_eq!(experts.count(), 3);
    gate.open();
    let events = events(&mut run).await;

    let outcome = run.await.unwrap();
    assert_eq!(outcome.text, r#"["BUG in b.rs"]"#);
    assert_eq!(outcome.usage.model_calls, 5);
    assert!(!format!("{:?}", model.requests_of("lead")).contains("Looks fine."));
    let called = events.iter().filter_map(|event| match &event.kind {
        EventKind::ToolCalled { tool, .. } => Some(tool.as_str()),
        _ => None,
    });
    assert_eq!(
        Vec::from_iter(called),
        ["script", "ask_expert", "ask_expert", "ask_expert"]
    );
}

#[tokio::test]
async fn what_a_script_returns_becomes_text() {
    let runtime = start(&obedient(), [scripting_lead()]).await;
    for (code, expected) in [
        ("return 'Привет, 世界'", "Привет, 世界"),
        (
            "return {n: 1, list: [null]} // done",
            r#"{"n":1,"list":[null]}"#,
        ),
        ("return ''", r#""""#),
        (
            "return [new Map([['a', 1n]]), new Set([2])]",
            r#"[{"a":"1"},[2]]"#,
        ),
        ("return 'a\\ud800'", "a\u{fffd}"),
        ("return JSON.parse(await tools.echo({n: 2})).n + 1", "3"),
        (
            "return await Promise.allSettled([tools.echo({error: 'no'})])",
            r#"[{"status":"rejected","reason":"Error: echo: no"}]"#,
        ),
        (
            "await tools.echo({})",
            "The script returned nothing. Only what it returns is shown.",
        ),
    ] {
        assert_eq!(run(&runtime, code).await, expected, "{code}");
    }
}

#[tokio::test]
async fn a_call_that_is_refused_throws_and_can_be_caught() {
    let runtime = start(
        &obedient(),
        [scripting_lead().handoff("expert"), Agent::new("expert")],
    )
    .await;
    for (call, expected) in [
        (
            "tools.ask_expert({})",
            "Not run: the arguments for `ask_expert` are wrong",
        ),
        ("tools.ask_expert('Why?')", "Not run: the arguments"),
        ("tools.echo({text: tools.echo({})})", "await it"),
        ("tools.ask_nobody({})", "no tool `ask_nobody`; it has: "),
        ("tools.script({code: 'return 1'})", "no tool `script`"),
        (
            "tools.transfer_to_expert({})",
            "no tool `transfer_to_expert`",
        ),
    ] {
        let code = format!("try {{ await {call} }} catch (error) {{ return error.message }}");
        assert_has(run(&runtime, &code).await, expected);
    }
}

#[tokio::test]
async fn a_script_has_no_files_network_timers_or_modules() {
    let names =
        "['require', 'process', 'fetch', 'setTimeout', 'std', 'os', 'WebAssembly', 'Worker']";
    let globals = format!("return {names}.filter(name => name in globalThis)");

    assert_eq!(result_of(&globals).await, "[]");
    for module in ["os", "qjs:std", "./Cargo.toml"] {
        let result = result_of(&format!("await import('{module}'); return 'loaded'")).await;
        assert!(result.starts_with("!The script failed: "), "{result}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_model_is_told_of_calls_that_the_script_did_not_wait_for() {
    let slow = Counter::default();
    let lead = scripting_lead().tool(slow.tool_behind("slow", &Gate::new()));
    let runtime = start(&obedient(), [lead]).await;

    let code =
        "tools.slow(); tools.echo({error: 'no'}); await tools.echo({}); await tools.echo({});
        tools.slow(); return 'done'";

    assert_eq!(
        run(&runtime, code).await,
        "done\n[Failures that the script did not await: 1.]\n\
         [Calls that were stopped when it ended, and may or may not have taken effect: 1 of slow.]\n\
         [Calls that were not made, since it ended without awaiting them: 1 of slow.]"
    );
    assert_eq!(slow.count(), 1);
}

#[tokio::test]
async fn console_log_is_progress() {
    let runtime = start(&obedient(), [scripting_lead()]).await;
    let code =
        "console.log('at', {file: 1}, Promise.resolve()); await tools.echo({}); return 'done'";
    let mut run = runtime.ask(code).stream();

    let events = events(&mut run).await;

    assert_eq!(
        crate::progress::reports(&events),
        [r#"at {"file":1} [object Promise]"#]
    );
    assert_eq!(run.await.unwrap().text, "done");
}

#[tokio::test]
async fn a_scripts_calls_change_the_state_even_if_it_fails_and_it_gets_a_note_for_a_file() {
    let set = async |cx: greenroom::Context| {
        cx.set("order", 7)?;
        let picture = greenroom::Attachment::new(PNG)?.named("scan.png");
        Ok::<_, ToolError>(Output::text("saved").attach(picture))
    };
    let get = async |cx: greenroom::Context| Ok::<_, ToolError>(json!(cx.get::<u32>("order")?));
    let lead = scripting_lead().tools([Tool::new("set", "", set), Tool::new("get", "", get)]);
    let runtime = start(&obedient(), [lead]).await;

    let code = "throw await tools.set() + await tools.get()";
    let outcome = runtime.thread("t").ask(code).await.unwrap();

    assert_has(outcome.text, "saved\\n[Left out: the file scan.png.]7");
    let thread = runtime.threads().read("t").await.unwrap();
    assert_eq!(json!(thread.state)["order"], 7);
}

#[tokio::test]
async fn a_subagent_may_not_have_the_name_of_the_tool() {
    let team = builder(&obedient(), [lead(&["script"]).tool(Tool::script())]);

    let error = team.start().await.unwrap_err();

    assert_has(error, "has both a tool and a subagent named `script`");
}

#[cfg(feature = "eval")]
#[tokio::test]
async fn in_an_eval_a_script_runs_and_its_calls_get_the_results_of_the_case() {
    use greenroom::eval::{Case, Eval, Expect};
    let paid = Counter::default();
    let team = builder(&obedient(), [scripting_lead().tool(paid.tool("pay"))]);
    let case = Case::new("c")
        .ask("return await tools.pay()")
        .result("pay", "stubbed")
        .expect(Expect::new().equals("stubbed").calls(["pay"]));

    let report = Eval::new(team).cases([case]).run().await.unwrap();

    assert_eq!((report.summary.passed, paid.count()), (1, 0), "{report}");
}

#[cfg(feature = "eval")]
#[tokio::test]
async fn a_thread_with_a_script_makes_a_case_that_passes_without_running_its_tools() {
    use greenroom::eval::{Case, Eval, Expect};
    let paid = Counter::default();
    let lead = scripting_lead().tool(paid.tool("pay").needs_approval());
    let team = builder(&obedient(), [lead]);
    let runtime = team.clone().start().await.unwrap();
    let thread = runtime.thread("t");
    let code = "return await tools.ask_expert({question: await tools.pay()})";
    let waiting = thread.ask(code).await.unwrap();
    thread.approve(&waiting.approvals[0].id).await.unwrap();

    let case = Case::from_thread(&runtime.threads(), "t").await.unwrap();
    let case = case.expect(Expect::new().equals("pay done!"));
    let report = Eval::new(team).cases([case]).run().await.unwrap();

    assert_eq!((report.summary.passed, paid.count()), (1, 1), "{report}");
}
