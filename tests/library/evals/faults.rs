//! The same cases while agents are killed and the runtime restarts.

use std::collections::BTreeSet;

use greenroom::eval::{Answer, Expect, Stub};

use super::*;

async fn with_faults(team: RuntimeBuilder, case: Case, seed: u64, repeats: usize) -> Report {
    let eval = Eval::new(team).case(case).faults(seed).repeat(repeats);
    eval.run().await.unwrap()
}

fn faults(report: &Report) -> Vec<Vec<String>> {
    let trials = report.results[0].fault_trials.iter();
    trials.map(|trial| trial.faults.clone()).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_team_that_can_be_run_again_gives_the_same_under_any_faults() {
    let ran = Counter::default();
    let lookup = ran.tool("lookup").idempotent();
    let refund = ran.tool("refund").idempotent().needs_approval();
    let rust = Agent::new("rust").tools([lookup.clone(), Tool::ask_user(), Tool::sleep()]);
    let lead = Agent::new("lead")
        .tools([lookup, refund])
        .subagents([rust, Agent::new("go")])
        .handoff("billing");
    let team = builder(&obedient(), [lead, Agent::new("billing")]);
    let inner = script(json!([
        [["lookup", {"n": 1}], ["sleep", {"seconds": 600}]],
        [["ask_user", {"question": "Size?"}]],
    ]));
    let first = script(json!([
        [["ask_rust", {"question": inner}], ["ask_go", {"question": "Go."}]],
        [["lookup", {"n": 2}], ["refund", {}]],
    ]));
    let answer = "one | The time has passed. | Large | Go. | two | paid";
    let case = Case::new("c")
        .ask(greenroom::eval::Turn::new(first).expect(Expect::new().equals(answer)))
        .ask(steps(&["transfer_to_billing"]))
        .answer("Large")
        .answer(Answer::approve("refund"))
        .result("lookup", "one")
        .result("lookup", "two")
        .result("lookup", Stub::error("a result was given twice"))
        .result("refund", "paid")
        .expect(
            Expect::new()
                .owner("billing")
                .max_model_calls(9)
                .max_tool_calls(8),
        );

    let report = with_faults(team, case, 7, 100).await;

    report.assert_passed();
    assert_eq!(report.differences, []);
    let faults = faults(&report);
    assert!(faults.iter().all(|faults| !faults.is_empty()));
    let seen: BTreeSet<_> = faults.iter().flatten().map(String::as_str).collect();
    for fault in [
        "killed rust, with lead/rust before a model call",
        "killed lead, with lead/rust in a call of `lookup`",
        "restarted the runtime, with lead in a call of `refund`",
        "restarted the runtime, with billing before a model call",
    ] {
        assert!(seen.contains(fault), "{fault} is not in {seen:#?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn background_tasks_and_workflows_meet_faults_too() {
    let experts = Agent::parallel("experts", ["rust", "go"].map(Agent::new));
    let lead = Agent::new("lead").background(experts);
    let prompt = script(json!([[["start_experts", {"question": "Why?"}]]]));
    let expect = Expect::new().agent(
        "experts",
        Expect::new().equals("## rust\nWhy?\n\n## go\nWhy?"),
    );
    let case = Case::new("c").ask(prompt).expect(expect);

    with_faults(builder(&obedient(), [lead]), case, 1, 100)
        .await
        .assert_passed();
}

#[tokio::test]
async fn the_shortest_case_meets_a_kill_and_a_restart_and_pays_for_neither() {
    let model = obedient();
    let case = Case::new("c")
        .ask("Hi.")
        .expect(Expect::new().equals("Hi."));

    let report = with_faults(builder(&model, [Agent::new("lead")]), case, 0, 1).await;

    report.assert_passed();
    assert_has(
        &report,
        "With 3 kills and restarts from seed 0, no result differs.",
    );
    assert_eq!(model.requests().len(), 2);
}

#[tokio::test]
async fn a_result_that_differs_is_reported_and_the_seed_shows_it_again() {
    let ran = Counter::default();
    let team = builder(&obedient(), agents(&ran));
    let case = Case::new("pay")
        .ask(steps(&["refund"]))
        .real_tools(["refund"]);
    let case = case.expect(Expect::new().equals("refund done"));

    let report = with_faults(team.clone(), case.clone(), 3, 10).await;

    assert_eq!(
        (report.summary.failed, report.summary.trial_rate.share),
        (1, 1.0)
    );
    let difference = &report.differences[0];
    assert_eq!(
        (difference.without, difference.with),
        (Verdict::Passed, Verdict::Failed)
    );
    assert_has(difference.faults.join("; "), "in a call of `refund`");
    assert_has(&report, "passed → wrong answer");
    assert_eq!(ran.count(), 20, "no kill makes the tool run twice");
    assert_eq!(
        faults(&report),
        faults(&with_faults(team.clone(), case.clone(), 3, 10).await)
    );
    assert_ne!(
        faults(&report),
        faults(&with_faults(team, case, 4, 10).await)
    );
}
