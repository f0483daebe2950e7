//! A script runs again over its recorded results.

use std::time::{Duration, SystemTime};

use greenroom::store::Memory;
use greenroom::{ModelError, ModelErrorKind, Status};

use super::*;

#[tokio::test(start_paused = true)]
async fn a_script_waits_for_days_and_then_has_the_same_time_dice_and_order() {
    let store = Memory::new();
    let quick = Counter::default();
    let slow = async || {
        tokio::time::sleep(Duration::from_secs(5)).await;
        Ok::<_, ToolError>("slow done")
    };
    let lead = lead(&[]).tools([
        Tool::script(),
        Tool::new("slow", "", slow),
        quick.tool("quick"),
        echo().needs_approval(),
    ]);
    let model = obedient();
    let start_on_day = async |day: u64| {
        let now = SystemTime::UNIX_EPOCH + Duration::from_hours(24 * day);
        let team = builder(&model, [lead.clone()]).store(store.clone());
        team.clock(move || now).start().await.unwrap()
    };
    let code = "const order = [];
        await Promise.all([tools.slow(), tools.quick()].map(async call => order.push(await call)));
        const before = {order, dice: Math.random(), date: new Date()};
        await tools.echo(before);
        return {before, after: new Date(Date.now())}";
    let first = start_on_day(1).await;

    let waiting = first.thread("t").ask(code).await.unwrap();
    quiesce().await;
    assert_eq!(
        (&waiting.status, first.actors().len()),
        (&Status::Waiting, 0)
    );
    first.shutdown().await;
    let approval = &waiting.approvals[0];
    let second = start_on_day(4).await;
    let done = second.thread("t").approve(&approval.id).await.unwrap();

    let returned: Value = serde_json::from_str(&done.text).unwrap();
    assert_eq!((&*approval.agent, &*approval.tool), ("lead", "echo"));
    assert_eq!(returned["before"], approval.arguments);
    assert_eq!(
        returned["before"]["order"],
        json!(["quick done", "slow done"])
    );
    assert_eq!(returned["before"]["date"], "1970-01-02T00:00:00.000Z");
    assert_eq!(returned["after"], "1970-01-05T00:00:00.000Z");
    assert_eq!(quick.count(), 1);
    assert_ne!(
        result_of("return Math.random()").await,
        returned["before"]["dice"].to_string()
    );
}

#[tokio::test]
async fn a_rejection_throws_and_a_question_gives_its_answer() {
    let sent = Counter::default();
    let lead = scripting_lead().tools([sent.tool("send").needs_approval(), Tool::ask_user()]);
    let thread = start(&obedient(), [lead]).await.thread("t");
    let code = "try { await tools.send() } catch (error) {
        return error.message + ' ' + await tools.ask_user({question: 'Why?'}) }";

    let waiting = thread.ask(code).await.unwrap();
    let asking = thread
        .reject(&waiting.approvals[0].id, "No.")
        .await
        .unwrap();
    let done = thread
        .answer(&asking.waits[0].id, "Because.")
        .await
        .unwrap();

    assert_has(&done.text, "Their reason: No. Because.");
    assert_eq!(sent.count(), 0);
}

#[tokio::test(start_paused = true)]
async fn after_a_kill_no_finished_call_is_made_again_and_no_open_one_that_could_do_harm() {
    for victim in [Some("script"), Some("lead"), None] {
        let gate = Gate::new();
        let [paid, read, sent] = [(); 3].map(|()| Counter::default());
        let lead = scripting_lead().tools([
            paid.tool("pay"),
            read.tool_behind("read", &gate).idempotent(),
            sent.tool_behind("send", &gate),
        ]);
        let model = obedient();
        let runtime = start(&model, [lead]).await;
        let code = "await Promise.all([tools.pay(), tools.ask_expert({question: 'q'})]);
            return await Promise.all([tools.read(), tools.send().catch(error => error.message)])";
        let run = runtime.ask(code).stream();

        gate.reached(2).await;
        kill(&runtime, victim);
        gate.reached(3).await;
        gate.open();

        let text = run.await.unwrap().text;
        assert!(text.starts_with(r#"["read done","send: "#), "{text}");
        assert_eq!([paid.count(), read.count(), sent.count()], [1, 2, 1]);
        assert_eq!(model.requests_of("expert").len(), 1);
    }
}

#[tokio::test]
async fn a_script_that_makes_other_calls_when_it_runs_again_fails_and_makes_none_of_them() {
    for otherwise in ["await tools.pay()", "return 'early'"] {
        let store = Memory::new();
        let paid = Counter::default();
        let lead = scripting_lead().tools([paid.tool("pay"), paid.tool("send").needs_approval()]);
        let model = obedient();
        let code = format!(
            "if ('new_tool' in tools) {{ {otherwise} }} await tools.echo({{}}); await tools.send()"
        );
        let first = start_on(&store, &model, lead.clone()).await;
        let waiting = first.thread("t").ask(code).await.unwrap();
        first.shutdown().await;
        let second = start_on(&store, &model, lead.tool(paid.tool("new_tool"))).await;

        let done = second.thread("t").approve(&waiting.approvals[0].id).await;

        let text = done.unwrap().text;
        assert!(
            text.starts_with('!') && text.contains("it made other calls than before"),
            "{text}"
        );
        assert_eq!(paid.count(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_subagent_that_an_outage_has_failed_is_asked_again_and_no_other() {
    let down = || ModelError::new(ModelErrorKind::Unavailable, "down");
    let paid = Counter::default();
    let code = "await tools.pay();
        return await tools.ask_a({question: 'q'}) + await tools.ask_b({question: 'q'})";
    let model = Scripted::new()
        .on("lead", script(code))
        .on("a", "a!")
        .on("b", down())
        .on("lead", down())
        .on("b", "b!")
        .on("lead", tells_results());
    let lead = lead(&["a", "b"]).tools([Tool::script(), paid.tool("pay").max_calls(1)]);
    let thread = start(&model, [lead]).await.thread("t");
    thread.ask("go").await.unwrap_err();

    let outcome = thread.resume().await.unwrap();

    assert_eq!((&*outcome.text, paid.count()), ("a!b!", 1));
    model.assert_done();
}

#[tokio::test(start_paused = true)]
async fn an_edited_approval_holds_after_an_outage_and_the_model_is_told_of_it() {
    let down = || ModelError::new(ModelErrorKind::Auth, "down");
    let model = Scripted::new()
        .on(
            "lead",
            script("return await tools.ask_payer({question: '500'})"),
        )
        .on("payer", down())
        .on("lead", down())
        .on(
            "payer",
            Step::with(|request| Reply::text(said(request).concat())),
        )
        .on("lead", tells_results());
    let ask = Tool::from(Agent::new("payer"))
        .needs_approval()
        .max_calls(1);
    let lead = Agent::new("lead").tools([Tool::script(), ask]);
    let thread = start(&model, [lead]).await.thread("t");
    let waiting = thread.ask("go").await.unwrap();
    let edited = thread
        .approve(&waiting.approvals[0].id)
        .arguments(json!({"question": "5"}));
    edited.await.unwrap_err();

    let outcome = thread.resume().await.unwrap();

    assert_eq!(
        outcome.text,
        "5\n[A person changed the arguments of a call of ask_payer to {\"question\":\"5\"}.]"
    );
}
