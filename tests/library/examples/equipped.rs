//! The examples with toolkits and policies, each as Rust and as a file.

#[path = "../../../examples/analyst.rs"]
mod analyst;
#[path = "../../../examples/delegate.rs"]
mod delegate;
#[path = "../../../examples/recall.rs"]
mod recall;

use greenroom::model::{Catalog, Reply, Request};
use greenroom::store::Sqlite;
use greenroom::team::Team;
use greenroom::testing::{Gate, Scripted, Step};
use greenroom::{RuntimeBuilder, Status};
use serde_json::json;

use crate::support::*;

const TEAMS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/teams");

async fn from_file(name: &str, model: &Scripted) -> RuntimeBuilder {
    let mut catalog = Catalog::new(|name| (name == "GREENROOM_EMBEDDINGS").then(|| "none".into()));
    Team::load(format!("{TEAMS}/{name}.toml"))
        .unwrap()
        .builder_with(model.clone(), &mut catalog)
        .await
        .unwrap()
}

async fn check_recall(team: impl AsyncFn(&Scripted) -> RuntimeBuilder) {
    let read = |reply: Reply, path: &str| reply.and_call("files_read", json!({"path": path}));
    let reads = [
        "2026-11-03.md",
        "../recall.toml",
        &format!("{TEAMS}/recall.toml"),
    ]
    .into_iter()
    .fold(Reply::default(), read);
    let model = Scripted::new()
        .on("assistant", asks(&["memory"]))
        .on("memory", calls(&["files_list"]))
        .on("memory", reads);
    let model = model
        .on("memory", "The Blue Heron.")
        .on("assistant", "It was the Blue Heron.");
    team(&model)
        .await
        .start()
        .await
        .unwrap()
        .ask("Which restaurant?")
        .await
        .unwrap();

    let results = last_results(&model, "memory");
    assert_has(&results[0], "2026-09-12.md (");
    assert_has(&results[1], "table by the window");
    assert!(
        results[2..]
            .iter()
            .all(|result| result.starts_with('!') && result.contains("leads outside"))
    );
    assert_eq!(last_results(&model, "assistant"), ["The Blue Heron."]);
    assert_eq!(model.requests_of("memory")[0].tools.len(), 3);
}

#[tokio::test]
async fn recall_keeps_what_files_say_in_the_subagent_and_the_subagent_in_its_folder() {
    check_recall(async |model| {
        builder(
            model,
            [recall::assistant(&format!("{TEAMS}/memory")).unwrap()],
        )
    })
    .await;
    check_recall(async |model| from_file("recall", model).await).await;
}

/// Does as the coordinator's instructions say.
fn coordinate(request: &Request) -> Reply {
    let question = said(request).pop().unwrap();
    let [step, result] = request
        .messages
        .last_chunk()
        .unwrap_or(&[request.messages[0].clone(), request.messages[0].clone()])
        .clone();
    match (
        step.calls().next().map(|call| &*call.tool),
        result.results().next().map(|result| &*result.text),
    ) {
        _ if question == "Loop." => calls_anew("notes_search"),
        (Some("notes_search"), Some("No note matches.")) => {
            Reply::call("ask_research", json!({"question": question}))
        }
        (Some("ask_research"), Some(report)) => {
            Reply::call("notes_save", json!({"key": "heat pumps", "text": report}))
        }
        (_, Some(result)) => Reply::text(result),
        (_, None) => Reply::call("notes_search", json!({"query": question})),
    }
}

async fn check_analyst(team: impl AsyncFn(&Scripted) -> RuntimeBuilder) {
    let search = Step::with(|request| {
        results(request).pop().map_or(
            Reply::call("documents_search", json!({"query": "heat pump questions"})),
            Reply::text,
        )
    });
    let model = Scripted::new()
        .always("coordinator", Step::with(coordinate))
        .always("search", search)
        .always("summarizer", "Earlier.");
    let model = model
        .always("analysis", "Analysed.")
        .always("report", "Reported.")
        .always("fact_check", "Three units for one.");
    let folder = tempfile::tempdir().unwrap();
    // Each in a runtime of its own, which shares nothing but the file.
    let ask = async |thread: &str, user: &str, prompt: &str| {
        let (store, before) = (
            Sqlite::open(folder.path().join("db")).await.unwrap(),
            model.requests().len(),
        );
        let runtime = team(&model).await.store(store).start().await.unwrap();
        let outcome = runtime.thread(thread).ask(prompt).user(user).await.unwrap();
        runtime.shutdown().await;
        let mut agents: Vec<_> = model.requests()[before..]
            .iter()
            .map(|request| request.agent.to_string())
            .collect();
        agents.dedup();
        (outcome, agents.join(" "))
    };
    let researched = "coordinator search analysis report fact_check coordinator";

    assert_eq!(
        ask(
            "one",
            "kim",
            "How good is a heat pump? I am kim@example.com"
        )
        .await
        .1,
        researched
    );
    assert_has(
        &said(&model.requests_of("analysis")[0])[0],
        "[heat-pumps.md] Questions about heat pumps in this sample collection go to \
         [REDACTED_EMAIL].",
    );

    let (blocked, agents) = ask("one", "kim", "And casinos?").await;
    assert_eq!(
        (&*blocked.text, &*agents),
        ("I do not research that topic.", "")
    );
    assert_eq!(
        ask("one", "kim", "Heat pumps again?").await.1,
        "coordinator"
    );
    assert_has(
        &said(model.requests().last().unwrap())[0],
        "How good is a heat pump?",
    );

    let (remembered, agents) = ask("two", "kim", "Is a heat pump efficient?").await;
    assert_eq!(
        (remembered.text.ends_with("Three units for one."), &*agents),
        (true, "coordinator")
    );
    assert_eq!(
        ask("three", "lee", "Is a heat pump efficient?").await.1,
        researched
    );

    let (looping, _) = ask("one", "kim", "Loop.").await;
    assert!(matches!(looping.status, Status::Stopped { .. }));
    assert_eq!(
        ["coordinator", "summarizer"].map(|agent| looping.usage_by_agent[agent].model_calls),
        [15, 1]
    );
    assert!(!format!("{:?}{}", model.requests(), stored(folder.path())).contains("@example.com"));
}

#[tokio::test]
async fn the_analyst_researches_in_order_once_for_each_user_and_keeps_to_its_policies() {
    check_analyst(async |model| analyst::team(model.clone()).await.unwrap()).await;
}

#[tokio::test]
async fn the_analyst_file_does_the_same() {
    check_analyst(async |model| from_file("analyst", model).await).await;
}

fn task(name: &str) -> serde_json::Value {
    json!({"name": name, "task": format!("For {name}.")})
}

#[tokio::test(start_paused = true)]
async fn delegate_gives_each_subagent_its_own_things_and_nothing_of_the_leads_but_the_context() {
    let (gate, track) = (Gate::new(), |reply: Reply, number: u32| {
        reply.and_call("track", json!({"number": number}))
    });
    let mut defined = task("helper");
    defined["instructions"] = json!("You are a courier.");
    let model = Scripted::new()
        .on(
            "lead",
            Reply::call("task", task("clerk"))
                .and_call("task", task("polish"))
                .and_call("task", defined)
                .and_call("task", task("cook")),
        )
        .on("clerk", (1..=4).fold(Reply::default(), track))
        .on("clerk", "Friday.")
        .on("shorten", "Short.")
        .on("proofread", "Right.")
        .on("helper", track(Reply::default(), 9))
        .on("helper", "Helped.")
        .on("lead", behind(&gate, Reply::call("task", task("writer"))));
    let writers_model = Scripted::new()
        .on(
            "writer",
            Reply::call("load_skill", json!({"name": "release-notes"})),
        )
        .on("writer", "Notes.");
    let runtime = start(&model, [delegate::lead(writers_model.clone()).unwrap()]).await;
    let run = runtime.ask("Do it all.").user("kim").stream();
    gate.reached(1).await;
    quiesce().await;
    assert!(
        runtime
            .actors()
            .iter()
            .filter_map(|actor| actor.agent())
            .eq(["lead"]),
        "finished subagents are gone"
    );
    gate.open();

    assert_eq!(run.await.unwrap().text, "Notes.");
    let (results, tracked) = (last_results(&model, "lead"), last_results(&model, "clerk"));
    assert_eq!(results[..3], ["Friday.", "Right.", "Helped."]);
    assert_has(
        &results[3],
        "there is no subagent `cook`. Choose one of these:\n- clerk: Tracks orders.\n- writer: ",
    );
    assert_eq!(
        tracked[2],
        "Order 3 of kim arrives on Friday. Looked up by clerk."
    );
    assert_has(&tracked[3], "at most 3 times");
    assert_has(&last_results(&model, "helper")[0], "Looked up by helper.");
    assert_has(
        &last_results(&writers_model, "writer")[0],
        "references/layout.md",
    );
    let (lead, clerk, helper) = (
        &model.requests()[0],
        &model.requests_of("clerk")[0],
        &model.requests_of("helper")[0],
    );
    assert_eq!(
        (
            lead.tools.len(),
            clerk.tools.len(),
            &*clerk.instructions,
            said(clerk)
        ),
        (1, 1, "", vec!["For clerk.".into()])
    );
    assert_eq!(&*helper.instructions, "You are a courier.");
    assert!(!lead.instructions.contains("release-notes"));
}

#[tokio::test]
async fn the_delegate_file_has_a_sequence_skills_and_a_limit_among_its_roster() {
    let searches = (0..4).fold(Reply::default(), |reply, _| {
        reply.and_call("files_search", json!({"query": "loft"}))
    });
    let model = Scripted::new()
        .on(
            "lead",
            Reply::call("task", task("librarian")).and_call("task", task("polish")),
        )
        .on("librarian", searches)
        .on("librarian", "Found.")
        .on("shorten", "Short.")
        .on("proofread", "Right.")
        .on("lead", Reply::call("task", task("writer")))
        .on("writer", "Notes.");

    let outcome = from_file("delegate", &model)
        .await
        .start()
        .await
        .unwrap()
        .ask("Do it all.")
        .user("kim")
        .await
        .unwrap();

    assert_eq!(
        (outcome.text, last_results(&model, "lead")),
        ("Notes.".into(), vec!["Found.".into(), "Right.".into()])
    );
    assert_eq!(
        last_results(&model, "librarian")
            .iter()
            .map(|result| result.starts_with("insulation.md:3"))
            .collect::<Vec<_>>(),
        [true, true, true, false]
    );
    assert_has(
        &model.requests_of("librarian")[0].instructions,
        "Answer kim",
    );
    assert_has(
        &model.requests_of("writer")[0].instructions,
        "- release-notes: ",
    );
    assert_eq!(said(&model.requests_of("proofread")[0]), ["Short."]);
}
