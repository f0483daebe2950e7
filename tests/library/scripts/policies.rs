//! A script gets past nothing that holds for its caller.

use std::sync::{Arc, Mutex};

use greenroom::middleware::{Halt, Middleware, NextModel, NextTool};
use greenroom::policy::{Action, Guardrail, Kind, Pii, Stage};
use greenroom::store::Sqlite;
use greenroom::{Context, ModelError, ModelErrorKind, Status, StopReason, async_trait};

use super::*;

const PAYS_TWICE: &str = "const results = await Promise.allSettled([tools.pay(), tools.pay()]);
    return results.filter(it => it.status == 'fulfilled').length";

#[tokio::test]
async fn the_limit_on_a_tool_counts_the_calls_of_the_agent_and_of_all_its_scripts() {
    let paid = Counter::default();
    let model = Scripted::new()
        .on("lead", calls(&["pay"]))
        .on("lead", script(PAYS_TWICE))
        .on(
            "lead",
            script(PAYS_TWICE).and_call("script", json!({"code": "return 1"})),
        )
        .on("lead", calls(&["pay"]))
        .on("lead", "ok");
    let lead = scripting_lead().tool(paid.tool("pay").max_calls(4));

    start(&model, [lead]).await.ask("go").await.unwrap();

    let results = last_results(&model, "lead");
    assert_eq!(results[..3], ["pay done", "2", "1"]);
    assert_has(
        &results[3],
        "!Not run: the limit on scripts in one step is 1",
    );
    assert_has(&results[4], "!Not run: `pay` may be called at most 4 times");
    assert_eq!(paid.count(), 4);
}

#[tokio::test]
async fn the_limit_on_a_tool_also_counts_the_calls_beside_a_script() {
    let paid = Counter::default();
    let step = calls(&["pay"])
        .and_call("script", json!({"code": PAYS_TWICE}))
        .and_call("pay", json!({}));
    let model = Scripted::new().on("lead", step).on("lead", "ok");
    let lead = scripting_lead().tool(paid.tool("pay").max_calls(3));

    start(&model, [lead]).await.ask("go").await.unwrap();

    assert_eq!(last_results(&model, "lead"), ["pay done", "1", "pay done"]);
}

#[tokio::test(start_paused = true)]
async fn a_script_that_is_cut_off_has_used_up_the_limits_and_the_model_is_warned() {
    let paid = Counter::default();
    let code = "await tools.pay(); await tools.hang()";
    let model = Scripted::new()
        .on(
            "lead",
            script(code).and_call("ask_expert", json!({"question": "q"})),
        )
        .on(
            "expert",
            after(1, ModelError::new(ModelErrorKind::Rejected, "no")),
        )
        .on("lead", calls(&["pay"]))
        .on("lead", "ok");
    let hang = Counter::default().tool_behind("hang", &Gate::new());
    let lead = scripting_lead().tools([paid.tool("pay").max_calls(1), hang]);

    start(&model, [lead.fail_fast()])
        .await
        .ask("go")
        .await
        .unwrap();

    assert_has(
        &last_results(&model, "lead")[0],
        "Its calls may have taken effect.",
    );
    assert_eq!(paid.count(), 1);
}

#[tokio::test(start_paused = true)]
async fn calls_beyond_the_agents_concurrency_wait_their_turn() {
    let gate = Gate::new();
    let worked = Counter::default();
    let code = "return (await Promise.all([1, 2, 3, 4, 5].map(() => tools.work()))).length";
    let model = Scripted::new()
        .on("lead", script(code).and_call("work", json!({})))
        .on("lead", tells_results());
    let lead = scripting_lead().tool(worked.tool_behind("work", &gate));
    let run = start(&model, [lead.concurrency(2)])
        .await
        .ask("go")
        .stream();

    gate.reached(2).await;
    quiesce().await;
    assert_eq!(worked.count(), 2);
    gate.open();

    assert_eq!(run.await.unwrap().text, "5 | work done");
}

#[tokio::test]
async fn the_budget_of_the_run_stops_a_script() {
    let model = obedient();
    let limits = Limits::default().model_calls(5).last_answer(false);
    let team = builder(&model, [scripting_lead()]).limits(limits);
    let code = "for (;;) await tools.ask_expert({question: 'q'}).catch(() => {})";

    let outcome = team.start().await.unwrap().ask(code).await.unwrap();

    assert!(
        matches!(outcome.status, Status::Stopped { .. }),
        "{outcome:?}"
    );
    assert_eq!(model.requests().len(), 5);
}

/// Takes `pay` off the offer, and notes each call.
#[derive(Clone, Default)]
struct Auditor(Arc<Mutex<Vec<String>>>);

#[async_trait]
impl Middleware for Auditor {
    async fn model(
        &self,
        _: &Context,
        mut request: Request,
        next: NextModel<'_>,
    ) -> Result<Reply, Halt> {
        let tools = request.tools.iter().filter(|tool| tool.name != "pay");
        request.tools = tools.cloned().collect();
        next.run(request).await
    }

    async fn tool(
        &self,
        cx: &Context,
        tool: &str,
        arguments: Value,
        next: NextTool<'_>,
    ) -> Result<Output, ToolError> {
        let call = format!("{} calls {tool}", cx.agent());
        self.0.lock().unwrap().push(call);
        next.run(arguments).await
    }
}

#[tokio::test]
async fn middleware_sees_a_scripts_calls_as_its_callers_and_can_withhold_a_tool() {
    let auditor = Auditor::default();
    let paid = Counter::default();
    let lead = scripting_lead().tool(paid.tool("pay"));
    let runtime = start(&obedient(), [lead.middleware(auditor.clone())]).await;

    let result = run(&runtime, "await tools.echo({}); await tools.pay()").await;

    assert_has(result, "a script has no tool `pay`");
    assert_eq!(paid.count(), 0);
    assert_eq!(
        *auditor.0.lock().unwrap(),
        ["lead calls echo", "lead calls script"]
    );
}

#[tokio::test]
async fn a_guardrail_sees_the_arguments_that_a_script_has_put_together() {
    let guardrail = Guardrail::keywords("drops", ["drop"])
        .unwrap()
        .on([Stage::ToolCalls]);
    let lead = scripting_lead().middleware(guardrail);
    let runtime = start(&obedient(), [lead]).await;

    let result = run(&runtime, "return await tools.echo({sql: 'dr' + 'op it'})").await;

    assert!(
        result.starts_with('!') && !result.contains("drop it"),
        "{result}"
    );
}

#[tokio::test]
async fn a_tool_that_halts_ends_the_callers_turn_too() {
    let halt = async || Err::<String, ToolError>(Halt::stop("fraud", "Call us.").into());
    let lead = scripting_lead().tool(Tool::new("pay", "", halt));
    let runtime = start(&obedient(), [lead]).await;

    let outcome = runtime
        .ask("await tools.pay().catch(() => {}); return 'on'")
        .await;

    let outcome = outcome.unwrap();
    let name = "fraud".into();
    assert_eq!(
        outcome.status,
        Status::Stopped {
            reason: StopReason::Guardrail { name }
        }
    );
    assert_eq!(outcome.text, "Call us.");
}

#[tokio::test]
async fn a_script_works_with_placeholders_and_its_tools_get_the_real_values() {
    let folder = tempfile::tempdir().unwrap();
    let store = Sqlite::open(folder.path().join("store.db")).await.unwrap();
    let find = async || Ok::<_, ToolError>("kim@example.com");
    let check = async |_, mail: Value| Ok::<_, ToolError>(json!(mail["to"] == "kim@example.com"));
    let pii = Pii::with_key("0123456789abcdef").unwrap();
    let lead = scripting_lead()
        .tool(Tool::new("find", "", find))
        .tool(Tool::with_schema(
            "check",
            "",
            json!({"type": "object"}),
            check,
        ))
        .middleware(pii.find(Kind::Email, Action::Placeholder).unwrap());
    let code = "const to = await tools.find();
        throw [to.includes('@'), await tools.check({to}), 'lee' + '@' + 'example.org', to].join(' ')";
    let check_last_word = Step::with(|request| {
        let error = results(request).concat();
        let (_, to) = error.lines().next().unwrap().rsplit_once(' ').unwrap();
        Reply::call("check", json!({"to": to.trim_end_matches('"')}))
    });
    let model = Scripted::new()
        .on("lead", script(code))
        .on("lead", check_last_word)
        .on("lead", "ok");
    let runtime = start_on(&store, &model, lead).await;

    runtime.thread("t").ask("go").await.unwrap();

    let seen = last_results(&model, "lead").concat();
    assert!(
        seen.contains("\"false true ") && seen.ends_with("]true"),
        "{seen}"
    );
    let stored = stored(folder.path());
    for address in ["kim@example.com", "lee@example.org"] {
        assert!(
            !stored.contains(address) && !seen.contains(address),
            "{address}"
        );
    }
}
