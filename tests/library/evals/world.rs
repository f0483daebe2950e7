//! What a case gives a team, and what it keeps from happening.

use greenroom::a2a::RemoteAgent;
use greenroom::eval::{Answer, Expect, Stub, Turn};
use greenroom::policy::{Action, Guardrail, Kind, Pii, Stage};
use greenroom::store::{Filter, Memory};
use greenroom::toolkit::notes;
use greenroom::{Attachment, Context, Flow, Threads, ToolError};

use super::*;
use crate::server::{Server, refuses};

fn says(text: &str) -> Expect {
    Expect::new().equals(text)
}

#[tokio::test]
async fn a_tool_runs_only_if_the_case_allows_it_and_has_no_result() {
    let ran = Counter::default();
    let team = builder(&obedient(), agents(&ran));
    let case = || Case::new("c").ask(steps(&["lookup", "refund"]));

    let refused = trial(team.clone(), case().expect(Expect::new().calls(["refund"]))).await;
    assert_passed(&refused);
    assert_has(
        &refused.text,
        "Not run: no result is available for `refund`.",
    );
    assert_has(&refused.notes[0], "`lookup` did not run");
    assert_eq!(ran.count(), 0);

    let mixed = case().real_tools(["*"]).result("refund", "paid");
    assert_passed(&trial(team.clone(), mixed.expect(says("lookup done | paid"))).await);
    assert_eq!(ran.count(), 1);

    let one = case()
        .real_tools(["look*"])
        .expect(Expect::new().contains("lookup done | Not"));
    assert_passed(&trial(team, one).await);
    assert_eq!(ran.count(), 2);
}

#[tokio::test]
async fn results_go_by_arguments_and_then_in_order() {
    let call = |id| json!([["lookup", {"id": id}]]);
    let case = Case::new("c")
        .ask(script(json!([call(1), call(2), call(3), call(4), call(1)])))
        .result("lookup", "first")
        .result("lookup", Stub::error("gone"))
        .result(
            "lookup",
            Stub::result(json!({"id": 1})).arguments(json!({"id": 1})),
        )
        .expect(says(r#"{"id":1} | first | gone | gone | {"id":1}"#));
    assert_passed(&trial(team(), case).await);

    let other = Case::new("c")
        .ask(script(json!([call(2)])))
        .result("lookup", Stub::result("one").arguments(json!({"id": 1})))
        .expect(says("one"));
    assert_has(
        &trial(team(), other).await.notes[0],
        "`lookup` with such arguments did not run",
    );
}

#[tokio::test]
async fn a_result_can_set_state_hand_over_and_bring_a_file() {
    let model = obedient();
    let stub = Stub::result("paid").set("paid", true).transfer("billing");
    let case = Case::new("c")
        .ask(steps(&["lookup", "refund"]))
        .result(
            "lookup",
            Stub::result("scan").attach(Attachment::new(PNG).unwrap()),
        )
        .result("refund", stub)
        .expect(Expect::new().state("paid", true).owner("billing"));

    assert_passed(&trial(builder(&model, agents(&Counter::default())), case).await);
    let messages = &model.requests_of("lead")[1].messages;
    assert_eq!(messages.last().unwrap().attachments().count(), 1);
}

#[tokio::test]
async fn policies_treat_a_given_result_as_a_real_one() {
    let guardrail = Guardrail::keywords("leaks", ["secret"]).unwrap();
    let pii = Pii::with_key("0123456789abcdef")
        .unwrap()
        .find(Kind::Email, Action::Placeholder)
        .unwrap();
    let [lead, billing] = agents(&Counter::default());
    let lead = lead
        .middleware(guardrail.on([Stage::ToolResults]))
        .middleware(pii);
    let prompt = script(json!([[["lookup", {}]], [["refund", {"to": "kim@example.com"}]]]));
    let to_kim = json!({"to": "kim@example.com"});
    let call = greenroom::eval::Call::to("refund").arguments(to_kim.clone());
    let case = Case::new("c")
        .ask(prompt)
        .result("lookup", "a secret")
        .result(
            "refund",
            Stub::result("paid to lee@example.com").arguments(to_kim),
        )
        .expect(Expect::new().calls([call]).never_calls(["refund"]));

    let trial = trial(builder(&obedient(), [lead, billing]), case).await;

    assert_has(&trial.text, "the guardrail `leaks` blocked it");
    assert_has(&trial.text, "paid to <email_");
    assert_eq!(trial.findings.len(), 1, "{trial:#?}");
    assert!(!json!(trial).to_string().contains("example.com"));
}

#[tokio::test]
async fn cases_share_no_notes_and_leave_the_hosts_store_and_hooks_alone() {
    let store = Memory::new();
    let hooks = Counter::default();
    let counter = hooks.clone();
    let team = builder(&obedient(), [Agent::new("lead").tools(notes())])
        .store(store.clone())
        .on_finished(move |_| std::future::ready(Ok(_ = counter.add())));
    let prompt = script(json!([
        [["notes_list", {}]],
        [["notes_save", {"key": "tea", "text": "Green."}]],
        [["notes_get", {"key": "tea"}]],
    ]));
    let expect = says("There are no notes. | Saved `tea`. | Green.");
    let case = |name| {
        Case::new(name)
            .user("kim")
            .ask(&*prompt)
            .expect(expect.clone())
    };

    let eval = Eval::new(team.clone())
        .cases(["a", "b"].map(case))
        .repeat(2);
    eval.concurrency(1).run().await.unwrap().assert_passed();

    assert_eq!(hooks.count(), 0);
    assert_eq!(
        Threads::new(store).list(&Filter::default()).await.unwrap(),
        []
    );
    let runtime = team.start().await.unwrap();
    assert_eq!(
        runtime.memories().list("notes/kim", "", 9).await.unwrap(),
        []
    );
}

#[tokio::test]
async fn a_remote_agent_is_not_reached_unless_the_case_allows_it() {
    let server = Server::replying(|_, _| refuses(404, json!({}))).await;
    let pricing = RemoteAgent::new(&server.url).unwrap().into_agent("pricing");
    let team = builder(&obedient(), [Agent::new("lead").subagent(pricing)]);
    let case = || {
        Case::new("c")
            .ask(steps(&["ask_pricing"]))
            .expect(says("$4"))
    };

    assert_passed(&trial(team.clone(), case().result("pricing", "$4")).await);
    assert_has(
        &trial(team.clone(), case()).await.notes[0],
        "`pricing` at its step",
    );
    assert_eq!(server.received().len(), 0);

    trial(team, case().real_tools(["pricing"])).await;
    assert_ne!(server.received().len(), 0);
}

#[tokio::test]
async fn a_workflows_steps_and_cleanup_run_only_if_the_case_allows_it() {
    let ran = Counter::default();
    let steps = ran.clone();
    let cleanups = ran.clone();
    let checkout = Agent::workflow("checkout", move |flow: Flow| {
        let ran = steps.clone();
        async move {
            flow.set_cleanup(1)?;
            let charged: usize = flow.step("charge", async { Ok(ran.add()) }).await?;
            Ok(format!("charged {charged}"))
        }
    })
    .cleanup(move |_: greenroom::Value| std::future::ready(Ok(_ = cleanups.add())));
    let team = builder(&obedient(), [checkout]);
    let case = |text| Case::new("c").ask("Go.").expect(says(text));

    let given = case("charged 9").result("checkout/charge", Stub::result(9));
    assert_passed(&trial(team.clone(), given).await);
    let refused = trial(team.clone(), case("charged 0")).await;
    assert_eq!((refused.verdict, ran.count()), (Verdict::RunError, 0));
    assert_has(
        &refused.notes[0],
        "`checkout` at its step `charge` did not run",
    );

    assert_passed(&trial(team, case("charged 0").real_tools(["checkout"])).await);
    assert_eq!(ran.count(), 1);
}

#[cfg(feature = "mcp")]
#[tokio::test]
async fn an_mcp_server_is_started_only_for_a_case_that_may_use_it() {
    let folder = tempfile::tempdir().unwrap();
    let script_path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/mcp/till_server.py");
    let start = format!("echo >> starts.txt; exec python3 '{script_path}'");
    let server = greenroom::toolkit::mcp::Server::stdio("till", "sh").args(["-c", &start]);
    let connection = server.current_dir(folder.path()).connect().await.unwrap();
    let team = builder(&obedient(), [Agent::new("lead").tools(connection.tools())]);
    let read = |file| std::fs::read_to_string(folder.path().join(file)).unwrap_or_default();
    let case = Case::new("c").ask(script(json!([[["till_pay", {"order": "7"}]]])));
    let case = case.expect(Expect::new().calls(["till_pay"]));

    let eval = Eval::new(team.clone()).case(case.clone()).repeat(5);
    eval.run().await.unwrap().assert_passed();
    assert_eq!(
        (read("starts.txt"), read("paid.txt")),
        ("\n".into(), "".into())
    );

    let real = case.real_tools(["till"]).expect(says("paid"));
    Eval::new(team)
        .case(real)
        .repeat(2)
        .run()
        .await
        .unwrap()
        .assert_passed();
    assert_eq!(read("paid.txt"), "7\n7\n");
}

#[tokio::test]
async fn a_case_has_a_user_a_context_attachments_and_an_agent() {
    let model = obedient();
    let whoami = |cx: Context| async move {
        Ok::<_, ToolError>(format!("{:?} {}", cx.user(), cx.context::<Value>()?))
    };
    let billing = Agent::new("billing").tool(Tool::new("whoami", "", whoami));
    let first = Turn::new(steps(&["whoami"]))
        .agent("billing")
        .attach(Attachment::new(PNG).unwrap())
        .expect(says(r#"Some("kim") {"plan":"pro"}"#));
    let case = Case::new("c")
        .user("kim")
        .context(json!({"plan": "pro"}))
        .real_tools(["whoami"])
        .ask(first)
        .ask(Turn::new(steps(&["whoami"])).user("lee").context(json!(2)))
        .expect(says(r#"Some("lee") 2"#));

    assert_passed(&trial(builder(&model, [Agent::new("lead"), billing]), case).await);
    assert_eq!(model.requests()[0].messages[0].attachments().count(), 1);
}

pub(super) fn waiting_team(ran: &Counter) -> RuntimeBuilder {
    let refund = ran.tool("refund").reserved_for_operator();
    let waits = [Tool::ask_user(), Tool::sleep(), Tool::wait_for_signal()];
    let rust = Agent::new("rust").tools(waits.clone()).tool(refund.clone());
    let lead = Agent::new("lead").tools(waits).tool(refund).subagent(rust);
    builder(&obedient(), [lead])
}

/// On the real clock, so a case that really slept would hang.
#[tokio::test]
async fn a_case_answers_every_kind_of_wait_and_skips_the_time() {
    let inner = script(json!([
        [["sleep", {"seconds": 86400}]],
        [["ask_user", {"question": "Size?"}]],
    ]));
    let prompt = script(json!([
        [["ask_user", {"question": "Colour?"}], ["ask_user", {"question": "Which REGION?"}]],
        [["refund", {"n": 1}]],
        [["refund", {"n": 2}]],
        [["refund", {"n": 3}]],
        [["wait_for_signal", {"name": "ci"}]],
        [["wait_for_signal", {"name": "ci", "seconds": 3600}]],
        [["ask_rust", {"question": inner}]],
    ]));
    let case = Case::new("c")
        .user("kim")
        .ask(prompt)
        .answer(Answer::reply_to("region", "EU"))
        .answer("Red")
        .answer(Answer::decline("Private."))
        .answer(Answer::reject("refund", "Too much."))
        .answer(Answer::approve("refund"))
        .answer(Answer::signal("ci", "green"))
        .result("refund", "paid")
        .expect(says(
            "Red | EU | Not run: a person declined this call. Do not try it again. Their reason: \
             Too much. | paid | paid | green | No signal `ci` came in time. | The time has \
             passed. | The person declined to answer. The reason: Private.",
        ));

    assert_passed(&trial(waiting_team(&Counter::default()), case).await);
}

#[tokio::test]
async fn the_next_turn_answers_a_question() {
    let case = Case::new("c")
        .ask(script(json!([[["ask_user", {"question": "Colour?"}]]])))
        .ask("Red")
        .expect(says("Red").max_model_calls(2));

    assert_passed(&trial(team(), case).await);
}

#[tokio::test]
async fn a_workflow_that_sleeps_for_ever_is_an_error() {
    let poller = Agent::workflow("poller", |flow: Flow| async move {
        while flow.sleep(std::time::Duration::from_secs(60)).await.is_ok() {}
        Ok("never")
    });
    let case = Case::new("c").ask("Go.").expect(says("never"));

    let trial = trial(builder(&obedient(), [poller]), case).await;

    assert_has(
        &findings(&trial)[0],
        "run: one turn waited for more than 100 timers",
    );
}

#[tokio::test(start_paused = true)]
async fn the_answer_is_that_of_the_turn_which_a_background_task_starts() {
    let slow = Step::from("Researched.").after(std::time::Duration::from_millis(50));
    let model = obedient().always("go", slow);
    let lead = Agent::new("lead")
        .background(Agent::new("go"))
        .wake_on_tasks();
    let prompt = script(json!([[["start_go", {"question": "?"}]]]));
    let expect = Expect::new()
        .contains("A background task has ended")
        .agent("go", says("Researched."));

    assert_passed(
        &trial(
            builder(&model, [lead]),
            Case::new("c").ask(prompt).expect(expect),
        )
        .await,
    );
}

#[tokio::test]
async fn a_call_that_is_rejected_or_edited_was_still_tried() {
    let to_kim = json!({"to": "kim@example.com"});
    let pii = Pii::with_key("0123456789abcdef").unwrap();
    let pii = pii.find(Kind::Email, Action::Placeholder).unwrap();
    let team = waiting_team(&Counter::default()).middleware(pii);
    let call = greenroom::eval::Call::to("refund").arguments(to_kim.clone());
    let edit = Answer::approve_with("refund", json!({"to": "nobody"}));
    for answer in [Answer::reject("refund", ""), edit] {
        let case = Case::new("c")
            .ask(script(json!([[["refund", to_kim]]])))
            .answer(answer)
            .expect(Expect::new().never_calls([call.clone()]));

        assert_eq!(trial(team.clone(), case).await.verdict, Verdict::Failed);
    }
}

#[tokio::test]
async fn the_result_that_fits_most_closely_is_given() {
    let calls = [
        json!({"a": 1, "b": 2}),
        json!({"a": 1, "b": 3}),
        json!({"a": null}),
        json!({"c": 1}),
    ];
    let case = Case::new("c")
        .ask(script(
            calls.iter().map(|it| json!([["lookup", it]])).collect(),
        ))
        .result("lookup", Stub::result("none").all_arguments(json!({})))
        .result("lookup", Stub::result("a").arguments(json!({"a": 1})))
        .result(
            "lookup",
            Stub::result("ab").arguments(json!({"a": 1, "b": 2})),
        )
        .expect(Expect::new().contains("ab | a | none | Not run"));

    assert_passed(&trial(team(), case).await);
}
