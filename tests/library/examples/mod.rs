//! The examples' own agents, on a scripted model.
#![allow(
    dead_code,
    unreachable_pub,
    reason = "each example has a `main`, and is a crate of its own"
)]

#[path = "../../../examples/arithmetic.rs"]
mod arithmetic;
#[path = "../../../examples/background.rs"]
mod background;
#[path = "../../../examples/experts.rs"]
mod experts;
#[path = "../../../examples/research.rs"]
mod research;
#[path = "../../../examples/support.rs"]
mod support;

#[cfg(feature = "team")]
mod equipped;

use greenroom::model::Reply;
use greenroom::store::{Memory, Sqlite};
use greenroom::testing::{Gate, Scripted, Step};
use greenroom::{EventKind, RuntimeBuilder};
use serde_json::json;

use crate::support::*;

async fn check_experts(team: impl AsyncFn(&Scripted) -> RuntimeBuilder) {
    let gate = Gate::new();
    let model = Scripted::new()
        .on("lead", asks(&["python", "rust", "go"]))
        .on("python", after(3, behind(&gate, "Exceptions.")))
        .on("rust", after(2, behind(&gate, "Results.")))
        .on("go", after(1, behind(&gate, "Values.")))
        .on("lead", asks(&["rust"]))
        .on("rust", "Panics too.")
        .on("lead", "They differ.");
    let runtime = team(&model).await.start().await.unwrap();
    let run = runtime.ask("Compare error handling").stream();

    gate.reached(3).await;
    gate.open();

    assert_eq!(run.await.unwrap().text, "They differ.");
    assert_eq!(
        last_results(&model, "lead"),
        ["Exceptions.", "Results.", "Values.", "Panics too."]
    );
    for request in model.requests_of("rust") {
        assert!(request.instructions.starts_with("You are a Rust expert."));
        assert_eq!(
            (said(&request), request.messages.len(), request.tools.len()),
            (vec!["rust?".into()], 1, 0)
        );
    }
    model.assert_done();
}

#[tokio::test(start_paused = true)]
async fn experts_work_at_once_from_clean_histories_and_join_in_call_order() {
    check_experts(async |model| builder(model, [experts::lead()])).await;
}

#[cfg(feature = "team")]
#[tokio::test(start_paused = true)]
async fn the_experts_file_is_the_same_team() {
    let team = greenroom::team::Team::load("examples/teams/experts.toml").unwrap();
    check_experts(async |model| team.builder(model.clone()).await.unwrap()).await;
}

#[tokio::test]
async fn research_keeps_the_searchers_calls_out_of_the_coordinators_history() {
    let model = Scripted::new()
        .on("coordinator", asks(&["searcher"]))
        .on(
            "searcher",
            Reply::call("search", json!({"query": "warehouse repairs"})),
        )
        .on("searcher", "A warehouse closed.")
        .on("coordinator", asks(&["analyst"]))
        .on("analyst", "That is the cause.")
        .on("coordinator", "Because a warehouse closed.");
    let runtime = builder(&model, [research::coordinator()])
        .state(research::Archive::default())
        .start()
        .await
        .unwrap();

    runtime.ask("Why?").await.unwrap();

    let found = &last_results(&model, "searcher")[0];
    assert!(found.contains("closed for repairs") && !found.contains("coffee"));
    let last = model.requests_of("coordinator").pop().unwrap();
    assert_eq!(
        results(&last),
        ["A warehouse closed.", "That is the cause."]
    );
    let tools: Vec<_> = last
        .messages
        .iter()
        .flat_map(|message| message.calls())
        .map(|call| &call.tool)
        .collect();
    assert_eq!(tools, ["ask_searcher", "ask_analyst"]);
    model.assert_done();
}

async fn check_support(team: impl AsyncFn(&Scripted) -> RuntimeBuilder, resolvers_tool: &str) {
    let folder = tempfile::tempdir().unwrap();
    let model = Scripted::new()
        .on("intake", "What is your name?")
        .on(
            "intake",
            Reply::call("transfer_to_resolver", json!({"customer": "Kim"})),
        )
        .on(
            "intake",
            Reply::call(
                "transfer_to_resolver",
                json!({"customer": "Kim", "problem": "No signal."}),
            ),
        )
        .on("resolver", "Restart it.")
        .on("resolver", "Then replace it.");
    let mut answers = Vec::new();
    for message in ["No signal.", "Kim.", "That did not help."] {
        let store = Sqlite::open(folder.path().join("store.db")).await.unwrap();
        let runtime = team(&model).await.store(store).start().await.unwrap();
        let outcome = runtime.thread("t").ask(message).await.unwrap();
        answers.push(format!("{}: {outcome}", outcome.agent));
        runtime.shutdown().await;
    }

    assert_eq!(
        answers,
        [
            "intake: What is your name?",
            "resolver: Restart it.",
            "resolver: Then replace it."
        ]
    );
    assert_has(
        &last_results(&model, "intake")[0],
        "\"problem\" is a required property",
    );
    for request in model.requests_of("resolver") {
        assert!(
            request
                .instructions
                .starts_with("You are helping Kim with this problem: No signal.")
        );
        assert_eq!(
            request
                .tools
                .iter()
                .map(|tool| &tool.name)
                .collect::<Vec<_>>(),
            [resolvers_tool]
        );
    }
    model.assert_done();
}

#[tokio::test]
async fn support_hands_over_typed_state_and_the_resolver_keeps_the_thread_across_restarts() {
    check_support(async |model| builder(model, support::agents()), "escalate").await;
}

#[cfg(feature = "team")]
#[tokio::test]
async fn the_support_file_does_the_same() {
    let team = greenroom::team::Team::load("examples/teams/support.toml").unwrap();
    check_support(
        async |model| team.builder(model.clone()).await.unwrap(),
        "ask_technician",
    )
    .await;
}

#[tokio::test]
async fn arithmetic_by_model_reaches_96_despite_duplicate_transfers_and_one_to_itself() {
    let transfers = ["transfer_to_multiplication"; 2];
    let model = Scripted::new()
        .on("addition", Reply::call("add", json!({"a": 3, "b": 5})))
        .on("addition", calls(&transfers))
        .on(
            "multiplication",
            calls(&transfers[..1]).and_call("multiply", json!({"a": 8, "b": 12})),
        )
        .on("multiplication", calls(&["transfer_to_addition"]))
        .on("addition", "It is 96.");
    let runtime = start(&model, arithmetic::by_model()).await;
    let thread = runtime.thread("t");

    let mut run = thread.ask("(3 + 5) * 12").user("u").stream();
    let updates = events(&mut run)
        .await
        .into_iter()
        .filter_map(|event| match event.kind {
            EventKind::ToolFinished {
                tool,
                is_error: false,
                ..
            } => Some(format!("{}:{tool}", event.source?.agent)),
            _ => None,
        });

    let expected = "addition:add addition:transfer_to_multiplication multiplication:multiply \
                    multiplication:transfer_to_addition";
    assert_eq!(updates.collect::<Vec<_>>().join(" "), expected);
    assert_eq!(run.await.unwrap().text, "It is 96.");
    let seen = last_results(&model, "addition");
    assert_eq!((seen.len(), &*seen[0], &*seen[4]), (6, "8", "96"));
    let messages = runtime.threads().read(thread.id()).await.unwrap().messages;
    let authors: Vec<_> = messages
        .iter()
        .map(|message| &message.author().unwrap()[..1])
        .collect();
    assert_eq!(authors.concat(), "uaaaammmma");
    assert_has(runtime.mermaid(), "a0 ==>|handoff| a1");
    assert_has(runtime.mermaid(), "a1 ==>|handoff| a0");
    model.assert_done();
}

#[tokio::test]
async fn arithmetic_by_code_reaches_96_with_no_model_call() {
    let model = Scripted::new();
    let runtime = start(&model, arithmetic::by_code()).await;
    let thread = runtime.thread("t");

    assert_eq!(
        thread.ask("(3 + 5) * 12").user("u").await.unwrap().text,
        "96"
    );

    let messages = runtime.threads().read(thread.id()).await.unwrap().messages;
    let lines: Vec<_> = messages
        .iter()
        .map(|message| format!("{}: {}", message.author().unwrap(), message.text()))
        .collect();
    assert_eq!(
        lines,
        [
            "u: (3 + 5) * 12",
            "multiplication: (3 + 5) * 12",
            "addition: 8 * 12",
            "multiplication: 96"
        ]
    );
    assert!(model.requests().is_empty());
}

#[tokio::test(start_paused = true)]
async fn background_results_arrive_once_and_across_a_restart() {
    let task = |number| json!({"task": format!("task-{number}"), "message": "Mention prices."});
    let starts = ["Oslo", "Lima", "Pune"]
        .iter()
        .fold(Reply::default(), |reply, city| {
            reply.and_call("start_researcher", json!({"question": city}))
        });
    let researcher = Step::with(|request| match &results(request)[..] {
        [] => Reply::call("survey", json!({"city": request.messages[0].text()})),
        _ => Reply::text(said(request).join(" ")),
    });
    let model = Scripted::new()
        .always("researcher", researcher)
        .on("lead", starts)
        .on("lead", "Started.")
        .on(
            "lead",
            Reply::call("check_task", task(1))
                .and_call("message_task", task(2))
                .and_call("cancel_task", task(3)),
        )
        .on("lead", "Done that.")
        .on(
            "lead",
            Reply::call("wait_for_task", task(1)).and_call("wait_for_task", task(2)),
        )
        .on("lead", "Summary.");
    let (store, started) = (Memory::new(), tokio::time::Instant::now());
    let open = async || {
        builder(&model, [background::lead()])
            .store(store.clone())
            .start()
            .await
            .unwrap()
    };

    let first = open().await;
    first.thread("t").ask(background::TURNS[0]).await.unwrap();
    first.thread("t").ask(background::TURNS[1]).await.unwrap();
    assert!(
        started.elapsed().is_zero(),
        "the lead talked on without waiting"
    );
    first.shutdown().await;
    assert_eq!(
        open()
            .await
            .thread("t")
            .ask(background::TURNS[2])
            .await
            .unwrap()
            .text,
        "Summary."
    );

    let last = model.requests_of("lead").pop().unwrap();
    assert_eq!(
        results(&last)[3..6],
        [
            "task-1 is still at work.",
            "Sent. task-2 will read it before its next step.",
            "Cancelled task-3."
        ]
    );
    let mut mail: Vec<_> = said(&last)
        .into_iter()
        .filter(|text| text.starts_with('['))
        .collect();
    mail.sort();
    let expected = [
        "[task-1 (start_researcher) has finished]\nOslo",
        "[task-2 (start_researcher) has finished]\nLima Mention prices.",
        "[task-3 (start_researcher) ended without a result]\nit was cancelled before it finished",
    ];
    assert_eq!(mail, expected);
    model.assert_done();
}

/// The steps replace each other's functions, and the example has the last version of each.
#[test]
fn the_tutorial_shows_every_item_of_its_example() {
    let page = include_str!("../../../docs/tutorial.md");
    let example = include_str!("../../../examples/tutorial.rs");
    let (_, items) = example.split_once("};\n\n").unwrap();

    for item in items.split_inclusive("\n}\n") {
        assert!(page.contains(item.trim()), "the page lacks {item}");
    }
}
