use greenroom::model::Reply;
use greenroom::store::Memory;
use greenroom::testing::{Gate, Scripted};
use greenroom::{Agent, Error, EventKind, Flow, Status, Tool, ToolError};
use serde_json::json;

use crate::support::*;

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Mail {
    to: String,
}

fn send(sent: &Counter) -> Tool {
    let sent = sent.clone();
    let send = move |Mail { to }| {
        sent.add();
        async move { Ok::<_, ToolError>(format!("sent to {to}")) }
    };
    Tool::new("send", "", send).needs_approval()
}

fn sends(to: &str) -> Reply {
    Reply::call("send", json!({"to": to}))
}

#[tokio::test(start_paused = true)]
async fn a_childs_request_reaches_the_caller_and_goes_on_at_that_call_in_a_new_runtime() {
    let (read, sent, store) = (Counter::default(), Counter::default(), Memory::new());
    let model = Scripted::new()
        .on("lead", asks(&["child"]))
        .on("child", calls(&["read"]))
        .on("child", sends("a"))
        .on("child", "done")
        .on("lead", "ok");
    let lead =
        Agent::new("lead").subagent(Agent::new("child").tools([read.tool("read"), send(&sent)]));
    let first = builder(&model, [lead.clone()])
        .store(store.clone())
        .start()
        .await
        .unwrap();

    let waiting = first.ask("go").await.unwrap();
    quiesce().await;
    assert_eq!(
        (&waiting.status, first.actors().len(), sent.count()),
        (&Status::Waiting, 0, 0)
    );
    let [approval] = &waiting.approvals[..] else {
        panic!()
    };
    assert_eq!(
        (approval.path.join("/"), &approval.arguments),
        ("lead/child".into(), &json!({"to": "a"}))
    );
    first.shutdown().await;

    let thread = builder(&model, [lead])
        .store(store)
        .start()
        .await
        .unwrap()
        .thread(&waiting.thread);
    assert_eq!(thread.resume().await.unwrap(), waiting);
    let done = thread.approve(&approval.id).await.unwrap();

    assert_eq!(
        (
            &*done.text,
            done.usage.model_calls,
            read.count(),
            sent.count()
        ),
        ("ok", 5, 1, 1)
    );
    model.assert_done();
}

#[tokio::test]
async fn parallel_requests_are_decided_by_id_in_any_order() {
    let sent = Counter::default();
    let model = Scripted::new()
        .on("lead", asks(&["a", "b"]))
        .on("a", sends("a"))
        .on("b", sends("b"))
        .on("a", "a")
        .on("b", "b")
        .on("lead", "ok");
    let lead =
        Agent::new("lead").subagents(["a", "b"].map(|name| Agent::new(name).tool(send(&sent))));
    let thread = start(&model, [lead]).await.thread("t");

    let mut approvals = thread.ask("go").await.unwrap().approvals;
    approvals.sort_by(|one, other| one.agent.cmp(&other.agent));
    let partly = thread.approve(&approvals[1].id).await.unwrap();

    assert_eq!(
        (partly.status, &partly.approvals[..]),
        (Status::Waiting, &approvals[..1])
    );
    assert_eq!(last_results(&model, "b"), ["sent to b"]);
    assert_has(
        thread.approve(&approvals[1].id).await.unwrap_err(),
        &format!("; pending: {}", approvals[0].id),
    );
    assert_eq!(
        thread
            .reject(&approvals[0].id, "Too risky.")
            .await
            .unwrap()
            .text,
        "ok"
    );
    assert_eq!(
        last_results(&model, "a"),
        ["!Not run: a person declined this call. Do not try it again. Their reason: Too risky."]
    );
    assert_eq!(sent.count(), 1);
}

#[tokio::test]
async fn an_edit_is_checked_and_the_model_is_told_while_ungated_siblings_run_at_once() {
    let (read, sent) = (Counter::default(), Counter::default());
    let model = Scripted::new()
        .on(
            "a",
            sends("a")
                .and_call("read", json!({}))
                .and_call("send", json!({"to": "me"})),
        )
        .on("a", "ok");
    let agent = Agent::new("a").tools([
        read.tool("read"),
        send(&sent).needs_approval_if(|mail: Mail| mail.to != "me"),
    ]);
    let thread = start(&model, [agent]).await.thread("t");

    let id = thread.ask("go").await.unwrap().approvals.remove(0).id;
    assert_eq!((read.count(), sent.count()), (1, 1));
    assert_has(
        thread
            .approve(&id)
            .arguments(json!({"to": 5}))
            .await
            .unwrap_err(),
        "the new arguments for `send` are wrong",
    );
    thread
        .approve(&id)
        .arguments(json!({"to": "b"}))
        .await
        .unwrap();

    let edited = "[A person changed the arguments to {\"to\":\"b\"}. Do not repeat the call with \
                  your own arguments.]\nsent to b";
    assert_eq!(
        last_results(&model, "a"),
        [edited, "read done", "sent to me"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_request_can_be_decided_while_siblings_still_work() {
    let (gate, sent) = (Gate::new(), Counter::default());
    let model = Scripted::new()
        .on("lead", asks(&["a", "slow"]))
        .on("a", sends("a"))
        .on("a", "a")
        .on("slow", behind(&gate, "slow"))
        .on("lead", "ok");
    let thread = start(
        &model,
        [lead(&["slow"]).subagent(Agent::new("a").tool(send(&sent)))],
    )
    .await
    .thread("t");
    let mut run = thread.ask("go").stream();

    while let Some(event) = run.next().await {
        match event.kind {
            EventKind::ApprovalRequested { approval, .. } => {
                drop(thread.approve(&approval.id).by("kim").stream())
            }
            EventKind::ApprovalDecided { by, .. } if by.as_deref() == Some("kim") => gate.open(),
            _ => {}
        }
    }

    assert_eq!((run.await.unwrap().text, sent.count()), ("ok".into(), 1));
}

#[tokio::test]
async fn a_new_message_closes_a_pending_call_without_running_it() {
    let (sent, model) = (
        Counter::default(),
        Scripted::new().on("a", sends("a")).on("a", "noon"),
    );
    let thread = start(&model, [Agent::new("a").tool(send(&sent))])
        .await
        .thread("t");
    let id = thread.ask("go").await.unwrap().approvals.remove(0).id;

    assert_eq!(
        thread
            .ask("never mind, what time is it?")
            .await
            .unwrap()
            .text,
        "noon"
    );

    assert_eq!(
        last_results(&model, "a"),
        ["!Not run: a new message superseded the run before anyone approved the call."]
    );
    assert_has(thread.approve(&id).await.unwrap_err(), "pending: none");
    assert_eq!(sent.count(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_reserved_request_outlasts_the_customers_messages_and_takes_an_operator() {
    let (sent, model) = (
        Counter::default(),
        Scripted::new()
            .on("a", after(1, sends("a")))
            .on("a", "sent")
            .on("a", "welcome"),
    );
    let thread = start(
        &model,
        [Agent::new("a").tool(send(&sent).reserved_for_operator())],
    )
    .await
    .thread("t");

    let (first, queued) = tokio::join!(thread.ask("refund me"), thread.ask("thanks"));
    let id = first.unwrap().approvals.remove(0).id;
    assert_eq!(queued.unwrap().status, Status::Waiting);
    assert!(
        matches!(thread.ask("hello?").await, Err(Error::Input(reason)) if reason.contains("an operator has yet to decide"))
    );
    assert_has(
        thread.approve(&id).by("customer").await.unwrap_err(),
        "only an operator may decide",
    );
    assert_eq!(sent.count(), 0);

    assert_eq!(
        thread.approve(&id).by_operator("staff").await.unwrap().text,
        "sent"
    );
    assert_eq!(
        thread.resume().await.unwrap().text,
        "welcome",
        "the queued message was kept"
    );
}

#[tokio::test]
async fn a_workflow_waits_with_its_children_and_goes_on() {
    let (sent, model) = (
        Counter::default(),
        Scripted::new()
            .on("a", sends("a"))
            .on("a", "a")
            .on("b", "b"),
    );
    let workflow = Agent::workflow("flow", |flow: Flow| async move {
        let (a, b) = tokio::join!(
            flow.step("wrapped", async { Ok(flow.ask("a", "x").await?) }),
            flow.ask("b", "x")
        );
        Ok(a? + &b?)
    });
    let thread = start(
        &model,
        [workflow.subagents([Agent::new("a").tool(send(&sent)), Agent::new("b")])],
    )
    .await
    .thread("t");

    let id = thread.ask("go").await.unwrap().approvals.remove(0).id;

    assert_eq!(thread.approve(&id).await.unwrap().text, "ab");
    model.assert_done();
}

#[tokio::test]
async fn pending_requests_are_listed_across_threads_and_the_decider_is_recorded() {
    let model = Scripted::new()
        .on("a", sends("x"))
        .on("a", sends("y"))
        .on("a", "ok");
    let runtime = start(&model, [Agent::new("a").tool(send(&Counter::default()))]).await;
    runtime.thread("t").ask("go").user("u").await.unwrap();
    runtime.thread("u").ask("go").await.unwrap();

    let pending = runtime.threads().approvals().await.unwrap();
    let listed: Vec<_> = pending
        .iter()
        .map(|one| json!([one.thread, one.user, one.approval.arguments]))
        .collect();
    assert_eq!(
        listed,
        [
            json!(["t", "u", {"to": "x"}]),
            json!(["u", null, {"to": "y"}])
        ]
    );
    runtime
        .thread("t")
        .approve(&pending[0].approval.id)
        .by_operator("staff")
        .await
        .unwrap();

    assert_eq!(runtime.threads().approvals().await.unwrap(), pending[1..]);
    let by_staff = |kind: &EventKind| matches!(kind, EventKind::ApprovalDecided { approved: true, by: Some(by), .. } if by == "staff");
    assert!(
        runtime
            .threads()
            .events("t", 0)
            .await
            .unwrap()
            .iter()
            .any(|event| by_staff(&event.kind))
    );
}

#[tokio::test(start_paused = true)]
async fn a_run_that_a_queued_message_supersedes_as_it_pauses_is_not_reported_as_waiting() {
    let model = Scripted::new()
        .on("a", after(1, sends("x")))
        .on("a", "noon");
    let thread = start(&model, [Agent::new("a").tool(send(&Counter::default()))])
        .await
        .thread("t");

    let (first, second) = tokio::join!(thread.ask("go"), thread.ask("never mind"));

    assert_eq!(
        (first.unwrap().status, second.unwrap().text),
        (Status::Cancelled, "noon".into())
    );
}
