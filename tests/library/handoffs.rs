use greenroom::model::Reply;
use greenroom::store::Memory;
use greenroom::testing::Scripted;
use greenroom::{
    Agent, Context, EventKind, Handoff, Limits, Message, Status, StopReason, Tool, ToolError,
    Transfer,
};
use serde_json::json;

use crate::support::*;

fn trio() -> [Agent; 3] {
    [
        Agent::new("a").handoff("b").handoff("c"),
        Agent::new("b").handoff("a"),
        Agent::new("c"),
    ]
}

#[tokio::test]
async fn the_first_of_two_transfers_wins_and_the_other_is_told() {
    for second in ["transfer_to_c", "transfer_to_b"] {
        let model = Scripted::new()
            .on("a", calls(&["transfer_to_b", second]))
            .on("b", "mine");

        assert_eq!(
            start(&model, trio()).await.ask("go").await.unwrap().agent,
            "b"
        );

        let expected = [
            "Transferred from a to b, who carries on from here.",
            "!Not transferred: an earlier call already chose b.",
        ];
        assert_eq!(last_results(&model, "b"), expected);
        model.assert_done();
    }
}

#[tokio::test]
async fn an_invalid_transfer_does_not_keep_a_later_one_from_winning() {
    let model = Scripted::new()
        .on("a", calls(&["transfer_to_nobody", "transfer_to_c"]))
        .on("c", "mine");
    assert_eq!(
        start(&model, trio()).await.ask("go").await.unwrap().agent,
        "c"
    );
}

#[tokio::test]
async fn a_tool_beside_a_transfer_finishes_first_in_either_order() {
    for (order, at) in [
        (["work", "transfer_to_b"], 0),
        (["transfer_to_b", "work"], 1),
    ] {
        let model = Scripted::new().on("a", calls(&order)).on("b", "mine");
        let agents = [
            Agent::new("a")
                .tool(Counter::default().tool("work"))
                .handoff("b"),
            Agent::new("b"),
        ];

        start(&model, agents).await.ask("go").await.unwrap();

        let results = last_results(&model, "b");
        assert_eq!((results.len(), &*results[at]), (2, "work done"));
    }
}

#[tokio::test]
async fn endless_handing_back_stops_with_the_path_and_the_thread_goes_on() {
    let back = Reply::call("transfer_to_a", json!({"reason": "Not mine."}));
    let model = Scripted::new()
        .on("a", calls(&["transfer_to_b"]))
        .on("b", back.clone())
        .on("a", calls(&["transfer_to_b"]))
        .on("b", back)
        .on("b", "Still here.");
    let thread = builder(&model, trio())
        .limits(Limits::default().handoffs(3))
        .start()
        .await
        .unwrap()
        .thread("t");

    let path = ["a", "b", "a", "b"].map(String::from).into();
    assert_eq!(
        thread.ask("go").await.unwrap().status,
        Status::Stopped {
            reason: StopReason::Handoffs { limit: 3, path }
        }
    );
    assert_has(&last_results(&model, "a")[1], "Reason: Not mine.");

    assert_eq!(
        thread.ask("and now?").await.unwrap().status,
        Status::Answered,
        "a reply with no calls ends the turn"
    );
    assert_has(
        &last_results(&model, "b")[3],
        "!Not transferred: the limit of 3 handoffs",
    );
    model.assert_done();
}

#[tokio::test]
async fn the_receiver_takes_the_next_turn_in_this_runtime_and_in_a_new_one() {
    let (model, store) = (
        Scripted::new()
            .on("a", calls(&["transfer_to_b"]))
            .always("b", "mine"),
        Memory::new(),
    );
    for _ in 0..2 {
        let thread = builder(&model, trio())
            .store(store.clone())
            .start()
            .await
            .unwrap()
            .thread("t");
        assert_eq!(thread.ask("go").await.unwrap().agent, "b");
        assert_eq!(thread.ask("hi").await.unwrap().agent, "b");
    }
    model.assert_done();
}

#[tokio::test]
async fn a_transfer_to_itself_and_anothers_tool_run_nothing_and_count_against_the_limit() {
    let work = Counter::default();
    let model = Scripted::new()
        .on("a", calls(&["transfer_to_b"]))
        .always("b", calls(&["transfer_to_b", "work"]));
    let agents = [
        Agent::new("a").tool(work.tool("work")).handoff("b"),
        Agent::new("b").handoff("a").max_model_calls(2),
    ];

    let outcome = start(&model, agents).await.ask("go").await.unwrap();

    assert_eq!(
        outcome.status,
        Status::Stopped {
            reason: StopReason::AgentModelCalls {
                agent: "b".into(),
                limit: 2
            }
        }
    );
    let refusal = |tool| {
        format!("!Not run: you are b, and have no tool `{tool}`. Your tools: transfer_to_a.")
    };
    assert_eq!(
        last_results(&model, "b")[1..],
        [refusal("transfer_to_b"), refusal("work")]
    );
    assert_eq!(work.count(), 0);
}

#[tokio::test]
async fn a_tool_name_of_the_hosts_that_no_provider_takes_is_refused_at_the_start() {
    let team = |tool| {
        [
            Agent::new("a").handoff(Handoff::to("b").tool_name(tool)),
            Agent::new("b"),
        ]
    };
    let refusal = builder(&Scripted::new(), team("Sales Desk"))
        .start()
        .await
        .unwrap_err();
    assert_has(refusal, "`Sales Desk`, but providers take only");
    start(&Scripted::new(), team("sales")).await;
}

#[tokio::test]
async fn the_receiver_sees_the_chosen_view_in_later_turns_and_after_a_reload() {
    let note = "[Transferred from a to b, who carries on from here.]";
    let only_results = |all: &[Message]| {
        all.iter()
            .filter(|message| message.calls().count() == 0)
            .skip(1)
            .cloned()
            .collect()
    };
    for (handoff, expected, result_count) in [
        (Handoff::to("b"), vec!["one", "two", "mine", "three"], 2),
        (
            Handoff::to("b").text_only(),
            vec!["one", "two", note, "mine", "three"],
            0,
        ),
        (
            Handoff::to("b").select(|_| vec![Message::user("a summary")]),
            vec!["a summary", note, "mine", "three"],
            0,
        ),
        (
            Handoff::to("b").select(only_results),
            vec![note, "mine", "three"],
            0,
        ),
    ] {
        let model = Scripted::new()
            .on("a", Reply::text("two").and_call("work", json!({})))
            .on("a", calls(&["transfer_to_b"]))
            .always("b", "mine");
        let (agents, store) = (
            [
                Agent::new("a")
                    .tool(Counter::default().tool("work"))
                    .handoff(handoff),
                Agent::new("b"),
            ],
            Memory::new(),
        );
        for prompt in ["one", "three"] {
            let runtime = builder(&model, agents.clone())
                .store(store.clone())
                .start()
                .await
                .unwrap();
            let thread = runtime.thread("t");
            thread.ask(prompt).await.unwrap();
            assert_eq!(
                runtime.threads().read(thread.id()).await.unwrap().messages[0].text(),
                "one",
                "the transcript stays whole"
            );
        }
        let last = model.requests().pop().unwrap();
        assert_eq!(
            (said(&last), results(&last).len()),
            (
                expected.into_iter().map(String::from).collect(),
                result_count
            )
        );
    }
}

#[tokio::test]
async fn a_tool_hands_off_with_state_and_a_refused_transfer_sets_none() {
    let route = |name, to: &'static str| {
        Tool::new(name, "", move |cx: Context| async move {
            cx.set(name, "ran")?;
            Ok::<_, ToolError>(Transfer::to(to).text("Routed.").set("desk", to))
        })
    };
    let model = Scripted::new()
        .on("a", calls(&["lost", "own", "found", "late"]))
        .on("b", "mine");
    let a = Agent::new("a").tools([
        route("lost", "x"),
        route("own", "a"),
        route("found", "b"),
        route("late", "c"),
    ]);
    let agents = [
        a,
        Agent::new("b").instructions("{{state.desk}} {{state.late}}"),
        Agent::new("c"),
    ];

    start(&model, agents).await.ask("go").await.unwrap();

    let request = &model.requests_of("b")[0];
    assert_eq!(&*request.instructions, "b ran");
    assert_has(
        &results(request)[0],
        "there is no agent `x`; the others are: b, c",
    );
    assert_has(&results(request)[1], "`a` has the conversation already");
}

#[tokio::test]
async fn a_model_cannot_write_state_that_the_handoff_does_not_accept() {
    let model = Scripted::new()
        .on("a", Reply::call("transfer_to_b", json!({"is_admin": true})))
        .on("b", "mine");
    let runtime = start(&model, trio()).await;
    let thread = runtime.thread("t");
    thread.ask("go").await.unwrap();
    assert_eq!(
        runtime
            .threads()
            .read(thread.id())
            .await
            .unwrap()
            .state
            .iter()
            .count(),
        0
    );
}

#[tokio::test]
async fn the_entry_takes_over_from_an_owner_that_left_the_team() {
    let (model, store) = (
        Scripted::new()
            .on("a", calls(&["transfer_to_b"]))
            .on("b", "mine")
            .on("a", "back"),
        Memory::new(),
    );
    builder(&model, trio())
        .store(store.clone())
        .start()
        .await
        .unwrap()
        .thread("t")
        .ask("go")
        .await
        .unwrap();

    let mut run = builder(&model, [Agent::new("a")])
        .store(store)
        .start()
        .await
        .unwrap()
        .thread("t")
        .ask("hi")
        .stream();

    let replaced = |kind: &EventKind| matches!(kind, EventKind::OwnerReplaced { previous, .. } if previous == "b");
    assert!(
        events(&mut run)
            .await
            .iter()
            .any(|event| replaced(&event.kind))
    );
    assert_eq!(run.await.unwrap().agent, "a");
}

#[tokio::test]
async fn an_agent_of_any_name_has_tools_that_providers_take_and_that_say_which_agent_is_meant() {
    let long = "x".repeat(60);
    let names = ["経理", "经理", "Отдел продаж", "b c", "b_c", "🙂", &long];
    let agents = names.map(|name| Agent::new(name).description("Helps."));
    let mut lead = Agent::new("lead");
    for agent in &agents {
        lead = lead
            .subagent(agent.clone())
            .background(agent.clone())
            .handoff(agent.name());
    }
    let model = Scripted::new().on("lead", "Hello.");

    start(&model, [lead].into_iter().chain(agents))
        .await
        .ask("go")
        .await
        .unwrap();

    let tools = model.requests()[0].tools.clone();
    let is_legal = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
    assert!(
        tools
            .iter()
            .all(|tool| tool.name.len() <= 64 && tool.name.chars().all(is_legal))
    );
    for name in names {
        let mut own = tools
            .iter()
            .filter(|tool| tool.name.ends_with(name) || tool.description.contains(name));
        for prefix in ["ask_", "start_", "transfer_to_"] {
            assert!(
                own.next().is_some_and(|tool| tool.name.starts_with(prefix)),
                "{prefix}{name}"
            );
        }
    }
}

/// Stored calls and tasks name their tools, so these must never change.
#[test]
fn the_name_of_an_agents_tool_depends_on_the_agents_name_alone() {
    let tool = |name| Tool::from(Agent::new(name));
    assert_eq!(tool("billing-2").name(), "ask_billing-2");
    assert_eq!(tool("経理").name(), "ask_JingLi_0b3ae752");
    assert_eq!(
        tool("Отдел продаж").in_background().name(),
        "start_Otdel_prodazh_872f31e6"
    );
}

#[tokio::test]
async fn a_handoff_for_code_alone_gives_the_model_no_tool() {
    let model = Scripted::new().on("a", calls(&["route"])).on("b", "mine");
    let route = Tool::new("route", "", async || Ok::<_, ToolError>(Transfer::to("b")));
    let first = Agent::new("a")
        .tool(route)
        .handoff(Handoff::to("b").code_only());
    let runtime = start(&model, [first, Agent::new("b")]).await;

    assert_eq!(runtime.ask("go").await.unwrap().agent, "b");

    let request = &model.requests_of("a")[0];
    let offered = Vec::from_iter(request.tools.iter().map(|tool| tool.name.as_str()));
    assert_eq!(offered, ["route"]);
}
