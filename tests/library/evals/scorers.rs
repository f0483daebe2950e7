//! Each scorer, where it passes and where it fails.

use std::time::Duration;

use greenroom::eval::{Ending, Expect, Score, Turn};
use greenroom::policy::Guardrail;
use greenroom::{Limits, ModelError, ModelErrorKind, ToolError};

use super::*;

fn case(prompt: &str, expect: &str) -> Case {
    let prompt = json!(prompt);
    let results = "results = { lookup = 'found', refund = 'paid' }";
    parse(&format!(
        "[[cases]]\nname = 'c'\nprompt = {prompt}\n{results}\nexpect = {expect}"
    ))
    .remove(0)
}

/// `right` passes, and each of `wrong` fails with exactly its one finding.
async fn check_on(team: RuntimeBuilder, prompt: &str, right: &[&str], wrong: &[(&str, &str)]) {
    for expect in right {
        assert_passed(&trial(team.clone(), case(prompt, expect)).await);
    }
    for (expect, finding) in wrong {
        let trial = trial(team.clone(), case(prompt, expect)).await;
        assert_eq!(findings(&trial), [*finding], "{expect}");
        assert_eq!(trial.verdict, Verdict::Failed);
    }
}

async fn check(prompt: &str, right: &[&str], wrong: &[(&str, &str)]) {
    check_on(team(), prompt, right, wrong).await;
}

#[tokio::test]
async fn the_text() {
    let right = [
        "{ equals = ' A refund. ' }",
        "{ contains = ['refund', 'A'] }",
        "{ excludes = 'sorry' }",
        "{ pattern = '(?i)^a re' }",
    ];
    let wrong = [
        (
            "{ equals = 'A refund' }",
            r#"equals: "A refund." is not "A refund""#,
        ),
        (
            "{ contains = ['A', 'Refund'] }",
            r#"contains: "Refund" is not in "A refund.""#,
        ),
        (
            "{ excludes = 'fund' }",
            r#"excludes: "fund" is in "A refund.""#,
        ),
        (
            "{ pattern = '^refund' }",
            r#"pattern: /^refund/ does not match "A refund.""#,
        ),
    ];
    check("A refund.", &right, &wrong).await;
}

#[tokio::test]
async fn texts_that_look_the_same_are_the_same() {
    let decomposed = "テ\u{3099}ータ и\u{306}од";
    let expect = format!(
        "{{ equals = \"{0}\", contains = \"{0}\", pattern = \"{0}\" }}",
        decomposed
    );
    check("データ йод", &[&expect], &[]).await;
    check(decomposed, &["{ contains = 'データ' }"], &[]).await;
}

#[tokio::test]
async fn typed_output() {
    let right = [
        "{ output = { total = 3.0, due = 2027-01-31, items = [{ id = 1 }] } }",
        "{ schema = { properties = { total = { maximum = 3 } } } }",
    ];
    let answer = r#"{"total":3,"due":"2027-01-31","items":[{"id":1,"n":2}]}"#;
    check(answer, &right, &[]).await;
    let wrong = [
        (
            "{ output = { n = 4 } }",
            r#"output: it is {"n":[3]}, and {"n":4} was expected"#,
        ),
        (
            "{ output = { n = [] } }",
            r#"output: it is {"n":[3]}, and {"n":[]} was expected"#,
        ),
    ];
    check(r#"{"n":[3]}"#, &[], &wrong).await;
    check(
        "3 of them",
        &[],
        &[("{ output = 3 }", r#"output: "3 of them" is not JSON"#)],
    )
    .await;

    let trial = trial(team(), case("3", "{ schema = { type = 'string' } }")).await;
    assert_eq!(
        (trial.verdict, &*trial.findings[0].scorer),
        (Verdict::Failed, "schema")
    );
}

#[tokio::test]
async fn the_state_and_the_owner() {
    let prompt = script(json!([[["transfer_to_billing", {"order": 7}]]]));
    let wrong = [
        ("{ owner = 'lead' }", "owner: it is `billing`, not `lead`"),
        (
            "{ state.order = 8 }",
            "state: `order` is 7, and 8 was expected",
        ),
        (
            "{ state.paid = true }",
            "state: `paid` is not set, and true was expected",
        ),
    ];
    check(
        &prompt,
        &["{ owner = 'billing' }", "{ state.order = 7 }"],
        &wrong,
    )
    .await;
}

#[tokio::test]
async fn the_calls_and_their_order() {
    let made = "the calls were: lookup, ask_go, refund";
    let right = [
        "{ calls = ['refund', 'lookup'] }",
        "{ calls_in_order = ['lookup', 'refund'] }",
        "{ calls_exactly = ['lookup', 'ask_go', 'refund'] }",
        "{ never_calls = 'ask_rust' }",
    ];
    let wrong = [
        (
            "{ calls = 'ask_rust' }",
            &*format!("calls: `ask_rust` was not called; {made}"),
        ),
        (
            "{ calls = ['lookup', 'lookup'] }",
            &format!("calls: `lookup` was not called often enough; {made}"),
        ),
        (
            "{ calls_in_order = ['refund', 'lookup'] }",
            &format!("calls_in_order: `lookup` was not called in its place; {made}"),
        ),
        (
            "{ calls_exactly = ['lookup', 'refund'] }",
            &format!("calls_exactly: `refund` was not called as call 2; {made}"),
        ),
        (
            "{ calls_exactly = ['lookup', 'ask_go'] }",
            "calls_exactly: a further call was made: `refund` {}",
        ),
        (
            "{ calls_exactly = [] }",
            "calls_exactly: a further call was made: `lookup` {}",
        ),
        (
            "{ never_calls = 'refund' }",
            "never_calls: `lead` called `refund` {}",
        ),
    ];
    check(&steps(&["lookup", "ask_go", "refund"]), &right, &wrong).await;
    check("Hello.", &["{ calls_exactly = [] }"], &[]).await;
}

#[tokio::test]
async fn the_arguments_of_calls() {
    let prompt = script(json!([[["lookup", {"id": 1}], ["lookup", {"id": 2}]]]));
    let right = [
        // The first would take the only call that the second can have.
        "{ calls = ['lookup', { tool = 'lookup', arguments.id = 1 }] }",
        "{ calls = { tool = 'lookup', schema.properties.id.minimum = 2 } }",
        "{ never_calls = { tool = 'lookup', arguments.id = 3 } }",
    ];
    let wrong = [
        (
            "{ calls = { tool = 'lookup', arguments.id = 3 } }",
            r#"calls: `lookup` with {"id":3} was called only with other arguments: `lookup` {"id":1}, `lookup` {"id":2}"#,
        ),
        (
            "{ never_calls = { tool = 'lookup', schema.properties.id.minimum = 2 } }",
            r#"never_calls: `lead` called `lookup` {"id":2}"#,
        ),
    ];
    check(&prompt, &right, &wrong).await;
}

#[tokio::test]
async fn an_agent_in_another_script_is_called_by_its_own_name() {
    let team = builder(
        &obedient(),
        [Agent::new("lead").subagent(Agent::new("経理"))],
    );
    let members = team.members().unwrap();
    let offered = &members[0].callable[0].name;
    let prompt = script(json!([[[offered, {"question": "請求書"}]]]));
    let expect = Expect::new()
        .calls(["ask_経理"])
        .calls_in_order([offered.as_str()]);
    let expect = expect.agent("経理", Expect::new().equals("請求書"));

    assert_passed(&trial(team, Case::new("c").ask(prompt).expect(expect)).await);
}

#[tokio::test(flavor = "multi_thread")]
async fn whether_subagents_ran_in_parallel() {
    let ask = |agent: &str| json!([format!("ask_{agent}"), {"question": "?"}]);
    let at_once = script(json!([[ask("rust"), ask("go")]]));
    let both = "{ parallel = ['go', 'rust'] }";
    let apart = [(both, "parallel: go, rust were never all at work at once")];
    let twice = "{ parallel = ['go', 'go'] }";

    // A model that answers at once must not make it a matter of luck.
    let eval = Eval::new(team()).case(case(&at_once, both)).repeat(200);
    eval.run().await.unwrap().assert_passed();
    check(
        &at_once,
        &[],
        &[(twice, "parallel: go, go were never all at work at once")],
    )
    .await;
    check(&script(json!([[ask("go"), ask("go")]])), &[twice], &[]).await;
    check(&steps(&["ask_rust", "ask_go"]), &[], &apart).await;

    let [lead, billing] = agents(&Counter::default());
    let one_at_a_time = builder(&obedient(), [lead.concurrency(1), billing]);
    check_on(one_at_a_time, &at_once, &[], &apart).await;

    let experts = || ["rust", "go"].map(Agent::new);
    let case = Case::new("c")
        .ask("?")
        .expect(Expect::new().parallel(["go", "rust"]));
    let workflow = builder(&obedient(), [Agent::parallel("all", experts())]);
    let eval = Eval::new(workflow).case(case.clone()).repeat(200);
    eval.run().await.unwrap().assert_passed();
    let sequence = builder(&obedient(), [Agent::sequence("each", experts())]);
    assert_eq!(findings(&trial(sequence, case).await), [apart[0].1]);
}

#[tokio::test]
async fn the_budgets_of_calls_tokens_and_cost() {
    let right = ["{ max_model_calls = 4, max_tool_calls = 2, max_tokens = 48, max_cost = 0.04 }"];
    let wrong = [
        (
            "{ max_model_calls = 3 }",
            "max_model_calls: 4 is more than 3",
        ),
        ("{ max_tool_calls = 1 }", "max_tool_calls: 2 is more than 1"),
        ("{ max_tokens = 47 }", "max_tokens: 48 is more than 47"),
        ("{ max_cost = 0.039 }", "max_cost: 0.04 is more than 0.039"),
    ];
    check(&steps(&["lookup", "ask_go"]), &right, &wrong).await;
}

#[tokio::test]
async fn a_budget_does_not_pass_on_figures_that_are_unknown() {
    let unmetered = builder(
        &Scripted::new().always("lead", "Hi."),
        agents(&Counter::default()),
    );
    for expect in ["{ max_tokens = 100 }", "{ max_cost = 100 }"] {
        let trial = trial(unmetered.clone(), case("Hi.", expect)).await;
        assert_eq!(trial.verdict, Verdict::ScorerError, "{expect}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_budget_of_time_leaves_waits_out() {
    let slow = Step::with(obey).after(Duration::from_secs(2));
    let model = Scripted::new().always("lead", slow);
    let team = builder(&model, [Agent::new("lead").tool(Tool::sleep())]);
    let prompt = script(json!([[["sleep", {"seconds": 30}]]]));
    let within = |seconds| {
        let expect = Expect::new().max_time(Duration::from_secs(seconds));
        trial(team.clone(), Case::new("c").ask(&*prompt).expect(expect))
    };

    assert_passed(&within(5).await);
    assert_has(&findings(&within(3).await)[0], "max_seconds: 4");
}

#[tokio::test]
async fn a_subagents_time_is_its_own() {
    let slow = Step::with(obey).after(Duration::from_millis(30));
    let team = builder(&obedient().always("go", slow), agents(&Counter::default()));
    let prompt = steps(&["ask_go"]);

    assert_passed(
        &trial(
            team.clone(),
            case(&prompt, "{ agents.go.max_seconds = 600 }"),
        )
        .await,
    );
    let trial = trial(team, case(&prompt, "{ agents.go.max_seconds = 0.02 }")).await;
    assert_has(&findings(&trial)[0], "go, max_seconds: ");
}

#[tokio::test]
async fn the_status() {
    let asks = script(json!([[["ask_user", {"question": "Which?"}]]]));
    let waits = "status: it waits for an answer to a question of `lead`, which the case's \
                 `answers` do not give";
    let wrong = [
        ("{ status = 'answered' }", waits),
        ("{ never_calls = 'refund' }", waits),
    ];
    check(&asks, &["{ status = 'waiting' }"], &wrong).await;
    let wrong = [("{ status = 'stopped' }", "status: it answered")];
    check("Hi.", &["{ status = 'answered' }"], &wrong).await;

    let limited = team().limits(Limits::default().agent_model_calls(1));
    let stopped = "status: it stopped: `lead` reached its limit of 1 model calls in one turn";
    let wrong = [("{ calls = 'lookup' }", stopped)];
    check_on(
        limited,
        &steps(&["lookup"]),
        &["{ status = 'stopped' }"],
        &wrong,
    )
    .await;

    let guardrail = Guardrail::keywords("topics", ["poker"])
        .unwrap()
        .reply("No.");
    let right = [
        "{ equals = 'No.', owner = 'lead' }",
        "{ status = 'stopped' }",
    ];
    check_on(team().middleware(guardrail), "poker", &right, &[]).await;
}

#[tokio::test]
async fn scorers_can_look_at_one_subagent() {
    let prompt = script(json!([
        [["refund", {}], ["ask_rust", {"question": steps(&["lookup"])}]],
        [["ask_go", {"question": "one"}], ["ask_go", {"question": "two"}]],
    ]));
    let right = [
        "{ agents.rust = { equals = 'found', calls_exactly = 'lookup', max_model_calls = 2 } }",
        "{ agents.go = { pattern = 'one|two', max_tokens = 24, status = 'answered' } }",
        "{ agents.lead = { contains = 'paid', calls = 'lookup', parallel = ['go', 'go'] } }",
    ];
    let wrong = [
        (
            "{ agents.rust.contains = 'paid' }",
            r#"rust, contains: "paid" is not in "found""#,
        ),
        (
            "{ agents.go.equals = 'two' }",
            r#"go, equals: "one" is not "two""#,
        ),
        (
            "{ agents.go.calls = 'refund' }",
            "go, calls: `refund` was not called; the calls were: none",
        ),
        (
            "{ agents.rust.max_cost = 0.01 }",
            "rust, max_cost: 0.02 is more than 0.01",
        ),
        (
            "{ agents.billing.never_calls = 'refund' }",
            "billing, agents: it was never asked, and never had the thread",
        ),
    ];
    check(&prompt, &right, &wrong).await;
}

#[tokio::test]
async fn a_subagent_whose_model_fails_makes_the_trial_an_error() {
    let model = obedient().always("go", ModelError::new(ModelErrorKind::Auth, "no key"));
    let team = builder(&model, agents(&Counter::default()));
    for expect in ["{ never_calls = 'refund' }", "{ contains = 'go?' }"] {
        let trial = trial(team.clone(), case(&steps(&["ask_go"]), expect)).await;
        assert_eq!(trial.verdict, Verdict::RunError);
        assert_has(&findings(&trial)[0], "run: lead/go: ");
    }

    let first = Turn::new("Hi.").expect(Expect::new().equals("Bye."));
    let trial = trial(team, Case::new("c").ask(first).ask(steps(&["ask_go"]))).await;
    let verdicts = Vec::from_iter(trial.findings.iter().map(|it| (it.turn, it.verdict)));
    assert_eq!(
        verdicts,
        [(Some(1), Verdict::Failed), (Some(2), Verdict::RunError)]
    );
}

#[tokio::test]
async fn a_subagent_or_a_turn_that_never_answered_passes_nothing() {
    let ran = Counter::default();
    let rust = Agent::new("rust")
        .tool(ran.tool("lookup"))
        .max_model_calls(1);
    let lead = Agent::new("lead").tools([ran.tool("lookup"), ran.tool("refund")]);
    let team = builder(&obedient(), [lead.subagent(rust).max_model_calls(2)]);
    let stopped = "status: it stopped: `rust` reached its limit of 1 model calls in one turn";

    let prompt = script(json!([[["ask_rust", {"question": steps(&["lookup"])}]]]));
    let wrong = [(
        "{ agents.rust.excludes = 'x' }",
        &*format!("rust, {stopped}"),
    )];
    check_on(
        team.clone(),
        &prompt,
        &["{ agents.rust.status = 'stopped' }"],
        &wrong,
    )
    .await;

    let first = Turn::new(steps(&["lookup", "refund"])).expect(Expect::new().excludes("x"));
    for first in [first, Turn::new(steps(&["lookup", "refund"]))] {
        let case = Case::new("c")
            .ask(first)
            .ask("Hi.")
            .expect(Expect::new().equals("Hi."));
        let trial = trial(team.clone(), case).await;
        assert_has(&findings(&trial)[0], "turn 1, status: it stopped");
    }
}

#[tokio::test]
async fn a_turn_is_scored_alone_and_a_case_as_a_whole() {
    let first = Expect::new()
        .equals("paid")
        .calls_exactly(["refund"])
        .owner("lead");
    let case = |second: Expect| {
        Case::new("c")
            .ask(Turn::new(steps(&["refund"])).expect(first.clone()))
            .ask(Turn::new(steps(&["transfer_to_billing"])).expect(second))
            .ask("Bye.")
            .result("refund", "paid")
            .expect(
                Expect::new()
                    .equals("Bye.")
                    .calls(["refund"])
                    .owner("billing"),
            )
    };

    assert_passed(&trial(team(), case(Expect::new().never_calls(["refund"]))).await);
    let trial = trial(team(), case(Expect::new().status(Ending::Waiting))).await;
    assert_eq!(findings(&trial), ["turn 2, status: it answered"]);
    assert_eq!(trial.usage.model_calls, 5);
}

#[tokio::test]
async fn any_function() {
    let score = async |expect: Expect| {
        let trial = trial(team(), Case::new("c").ask("[1, 2]").expect(expect)).await;
        (trial.verdict, findings(&trial).join("; "))
    };
    let new = Expect::new;

    let pair = new().function("pair", async |run| Ok(run.output::<Vec<u8>>()? == [1, 2]));
    assert_eq!(score(pair).await, (Verdict::Passed, String::new()));
    let empty = new().function("empty", async |run| Ok(run.text().is_empty()));
    assert_eq!(
        score(empty).await,
        (Verdict::Failed, "empty: it gave false".into())
    );
    let picky = new().function("picky", async |_| Ok(Score::Fail("too short".into())));
    assert_eq!(
        score(picky).await,
        (Verdict::Failed, "picky: too short".into())
    );

    let broken = new().function("broken", async |_| {
        Err::<bool, _>(ToolError::new("no database"))
    });
    let reason = "broken could not score: no database".into();
    assert_eq!(score(broken.clone()).await, (Verdict::ScorerError, reason));
    assert_eq!(score(broken.contains("3")).await.0, Verdict::Failed);
    let panics = new().function("panics", async |run| Ok(run.calls()[0].tool == "x"));
    assert_eq!(score(panics).await.0, Verdict::ScorerError);
}

async fn judged(judge: &Scripted, expect: &str) -> Trial {
    let case = case(&steps(&["lookup", "ask_go"]), expect);
    let report = Eval::new(team()).judge(judge.clone()).case(case).run();
    report.await.unwrap().results.remove(0).trials.remove(0)
}

#[tokio::test]
async fn the_judge() {
    let grade = |pass| Reply::text(json!({"reason": "I read it.", "pass": pass}).to_string());
    let judge = Scripted::new()
        .on("judge", grade(true).tokens(100, 5))
        .on("judge", grade(false));

    let passed = judged(&judge, "{ judge = 'It finds it.' }").await;
    let failed = judged(&judge, "{ agents.go.judge = 'It is Go.' }").await;

    assert_passed(&passed);
    assert_eq!(
        (passed.usage.tokens(), passed.judge_usage.tokens()),
        (48, 105)
    );
    assert_eq!(findings(&failed), [r#"go, judge: "It is Go.": I read it."#]);
    let read = |index: usize| -> Value {
        serde_json::from_str(&judge.requests()[index].messages[0].text()).unwrap()
    };
    assert_eq!(read(0)["rubric"], "It finds it.");
    assert_eq!(read(0)["answer"], "found | go?");
    assert_eq!(read(0)["conversation"][2], "lookup returns: found");
    assert_eq!(
        read(1)["conversation"],
        json!(["lead/go is asked: go?", "lead/go: go?"])
    );
}

#[tokio::test]
async fn a_judge_that_fails_is_no_pass() {
    let down = Step::from(ModelError::new(ModelErrorKind::Unavailable, "down"));
    let quotes = r#"It says {"reason": "x", "pass": true}, but I disagree."#;
    for step in [
        quotes.into(),
        down,
        "pass".into(),
        "".into(),
        r#"{"pass": "maybe"}"#.into(),
    ] {
        let trial = judged(
            &Scripted::new().always("judge", step),
            "{ judge = 'Good.' }",
        )
        .await;
        assert_eq!(trial.verdict, Verdict::ScorerError, "{trial:?}");
        assert_has(&findings(&trial)[0], "judge could not score");
    }
}

#[tokio::test]
async fn the_teams_model_judges_without_the_teams_guardrails() {
    let model = obedient().always("judge", r#"{"reason": "Yes.", "pass": true}"#);
    let guardrail = Guardrail::keywords("topics", ["poker"]).unwrap();
    let team = builder(&model, agents(&Counter::default())).middleware(guardrail);

    assert_passed(&trial(team, case("Hi.", "{ judge = 'No poker.' }")).await);
}

#[tokio::test]
async fn a_call_that_is_refused_was_only_tried() {
    let prompt = script(
        json!([[["ask_go", {"question": []}], ["ask_rust", {"question": steps(&["refund"])}]]]),
    );
    for tool in ["ask_go", "refund"] {
        let trial = trial(
            team(),
            case(
                &prompt,
                &format!("{{ calls = '{tool}', never_calls = '{tool}' }}"),
            ),
        )
        .await;
        assert_has(
            &findings(&trial)[0],
            &format!("calls: `{tool}` was tried, but refused: Not run"),
        );
        assert_has(&findings(&trial)[1], "never_calls: ");
    }
}

#[tokio::test]
async fn whether_a_call_needed_an_approval() {
    let case = Case::new("c")
        .ask(steps(&["refund"]))
        .answer(greenroom::eval::Answer::reject("refund", ""))
        .expect(Expect::new().approvals(["refund"]).calls(["refund"]));

    assert_passed(
        &trial(
            super::world::waiting_team(&Counter::default()),
            case.clone(),
        )
        .await,
    );
    let ungated = trial(team(), case).await;
    assert_has(
        &findings(&ungated)[0],
        "approvals: of the calls that needed one, `refund` was not called",
    );
    assert_eq!(
        ungated.notes[1],
        r#"nothing waited for the answer {"reject":"refund"}"#
    );
}
