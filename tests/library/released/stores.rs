//! Each release leaves a store for SQLite and one for PostgreSQL, which every later one must read
//! whole and carry on.

use std::path::Path;

use greenroom::model::Reply;
use greenroom::policy::{Action, Kind, Pii};
use greenroom::store::{Filter, Search, Sqlite};
use greenroom::testing::{Gate, Scripted};
use greenroom::{
    Agent, Attachment, Context, EventKind, Flow, ModelError, ModelErrorKind, Runtime,
    RuntimeBuilder, Status, Store, Tool, ToolError,
};
use serde_json::{Value, json};

use super::lists::releases;
use crate::stores::search::ids;
use crate::support::*;

const ADDRESS: &str = "kim@example.com";

/// `ship` waits for `gate`. It and the workflow's step count in `effects`.
fn team(model: &Scripted, gate: &Gate, effects: &Counter) -> RuntimeBuilder {
    let note = Tool::new("note", "", async |cx: Context| {
        Ok::<_, ToolError>(cx.set("order", 7)?)
    });
    let mail = Tool::with_schema(
        "mail",
        "",
        json!({"type": "object"}),
        async |_, arguments: Value| Ok::<_, ToolError>(json!(arguments["to"] == ADDRESS)),
    );
    let steps = effects.clone();
    let workflow = Agent::workflow("flow", move |flow: Flow| {
        let steps = steps.clone();
        async move {
            let first = flow.ask("quick", "first").await?;
            flow.step("count", async { Ok(steps.add()) }).await?;
            Ok::<_, ToolError>(first + &flow.ask("slow", "second").await?)
        }
    });
    let lead = lead(&["quick", "slow"])
        .background(Agent::new("worker"))
        .handoff("closer");
    let lead = lead.tools([
        note,
        mail.needs_approval(),
        effects.tool_behind("ship", gate),
    ]);
    let pii = Pii::with_key("the key of the fixture")
        .unwrap()
        .find(Kind::Email, Action::Placeholder)
        .unwrap();
    let agents = [
        lead,
        Agent::new("closer"),
        workflow.subagents(["quick", "slow"].map(Agent::new)),
    ];
    builder(model, agents).middleware(pii).embedder(Synonyms)
}

async fn fill(store: impl Store) -> Value {
    let (gate, effects) = (Gate::new(), Counter::default());
    let model = Scripted::new()
        .always("quick", "Quick.")
        .always("slow", behind(&gate, ""))
        .on("closer", "Closed: \0é猫");
    let model = model
        .on("worker", behind(&gate, ""))
        .on("lead", asks(&["quick"]).and_call("note", json!({})));
    let model = model
        .on("lead", calls(&["transfer_to_closer"]))
        .on("lead", Reply::call("mail", json!({"to": ADDRESS})));
    let model = model.on(
        "lead",
        ModelError::new(ModelErrorKind::Unavailable, "an outage"),
    );
    let model = model.on(
        "lead",
        Reply::call("start_worker", json!({"question": "work"})),
    );
    let model = model.on("lead", asks(&["quick", "slow"]).and_call("ship", json!({})));
    let team = team(&model, &gate, &effects).on_finished(async |_| Err(ToolError::new("not now")));
    let (runtime, file) = (
        team.store(store).start().await.unwrap(),
        Attachment::new(b"%PDF-1.7 a file").unwrap(),
    );

    runtime
        .thread("finished")
        .ask("Go.")
        .user("kim")
        .key("k")
        .attach(file.clone())
        .await
        .unwrap();
    runtime
        .thread("waiting")
        .ask(format!("Write to {ADDRESS}."))
        .user("kim")
        .await
        .unwrap();
    runtime.thread("failed").ask("Go.").await.unwrap_err();
    let mut run = runtime
        .thread("interrupted")
        .ask("Go.")
        .context(json!({"shop": "S"}))
        .stream();
    while !matches!(
        run.next().await.unwrap().kind,
        EventKind::AgentFinished { .. }
    ) {}
    gate.reached(3).await;
    runtime.thread("interrupted").steer("Hurry.").await.unwrap();
    runtime
        .thread("interrupted")
        .ask("Queued.")
        .attach(file)
        .enqueue()
        .await
        .unwrap();
    runtime
        .thread("workflow")
        .ask("Go.")
        .agent("flow")
        .enqueue()
        .await
        .unwrap();
    let _run = runtime.thread("workflow").resume();
    gate.reached(4).await;
    runtime
        .memories()
        .put("notes/kim", "transport", "Kim drives a red car.")
        .await
        .unwrap();
    runtime.shutdown().await;
    runtime
        .threads()
        .fork("workflow", "parked", None)
        .await
        .unwrap();
    contents(&runtime).await
}

pub(super) async fn contents(runtime: &Runtime) -> Value {
    let mut contents = json!({});
    for thread in runtime.threads().list(&Filter::default()).await.unwrap() {
        let export = runtime.threads().export(&thread.id).await.unwrap();
        contents[&thread.id] =
            json!({"status": thread.status, "user": thread.user, "export": export});
    }
    contents
}

/// Objects may have gained fields, and a list of events may have gained kinds.
#[track_caller]
pub(super) fn assert_within(old: &Value, new: &Value, place: &str) {
    match (old, new) {
        (Value::Object(old), _) => old
            .iter()
            .for_each(|(key, old)| assert_within(old, &new[key], &format!("{place}.{key}"))),
        (Value::Array(old), Value::Array(new)) => {
            let is_new_kind = |event: &Value| {
                ["prompted", "message_imported", "step_abandoned"]
                    .map(Value::from)
                    .contains(&event["type"])
                    && !old.iter().any(|old| old["type"] == event["type"])
            };
            let new: Vec<_> = new.iter().filter(|item| !is_new_kind(item)).collect();
            assert_eq!(old.len(), new.len(), "at {place}");
            old.iter()
                .zip(new)
                .for_each(|(old, new)| assert_within(old, new, &format!("{place}[]")));
        }
        _ => assert_eq!(old, new, "at {place}"),
    }
}

async fn threads_have_titles_and_times(runtime: &Runtime) {
    let threads = runtime.threads();
    let listed = threads.list(&Filter::default()).await.unwrap();
    for thread in &listed {
        let messages = threads.read(&thread.id).await.unwrap().messages;
        assert_eq!(thread.title, Some(messages[0].text()));
        let lifetime = thread.updated.duration_since(thread.created).unwrap();
        assert!(lifetime.as_secs() < 60, "{thread:?}");
    }
    let newest = ids(&threads, &Search::default()).await;
    assert_eq!(newest.len(), listed.len());
    assert_eq!(newest[listed.len() - 2..], ["waiting", "finished"]);
    let written = Search::default().text("writing").user("kim").owner("lead");
    assert_eq!(ids(&threads, &written).await, ["waiting"]);
}

async fn carry_on(store: impl Store, contents_file: &Path) {
    let (effects, (reports, mut reported)) =
        (Counter::default(), tokio::sync::mpsc::unbounded_channel());
    let model = Scripted::new()
        .always("lead", "Done.")
        .always("slow", "Slow.")
        .on("worker", "Worked.")
        .on("closer", "Bye.");
    let team = team(&model, &Gate::new(), &effects).store(store);
    let hook = move |outcome: greenroom::Outcome| {
        std::future::ready(reports.send(outcome.thread).map_err(ToolError::from))
    };
    let runtime = team.on_finished(hook).start().await.unwrap();
    let stored = serde_json::from_slice(&std::fs::read(contents_file).unwrap()).unwrap();
    assert_within(&stored, &contents(&runtime).await, "");
    threads_have_titles_and_times(&runtime).await;
    let mut notices = [
        reported.recv().await.unwrap(),
        reported.recv().await.unwrap(),
    ];
    notices.sort();
    assert_eq!(notices, ["failed", "finished"]);
    for query in ["drive", "automobile"] {
        assert_eq!(
            runtime
                .memories()
                .search("notes/kim", query, 1)
                .await
                .unwrap()[0]
                .value,
            "Kim drives a red car."
        );
    }

    let repeated = runtime
        .thread("finished")
        .ask("Again.")
        .user("kim")
        .key("k")
        .await
        .unwrap();
    assert_eq!(
        (&*repeated.text, repeated.usage.model_calls),
        ("Closed: \0é猫", 4)
    );
    assert_eq!(
        runtime
            .thread("finished")
            .ask("Thanks.")
            .await
            .unwrap()
            .text,
        "Bye."
    );
    let approval = runtime
        .thread("waiting")
        .approvals()
        .await
        .unwrap()
        .remove(0);
    assert_eq!(approval.arguments["to"], ADDRESS);
    runtime
        .thread("waiting")
        .approve(&approval.id)
        .await
        .unwrap();
    assert_eq!(last_results(&model, "lead"), ["true"]);
    assert_eq!(
        runtime.thread("failed").resume().await.unwrap().status,
        Status::Answered
    );
    for thread in ["workflow", "parked"] {
        assert_eq!(
            runtime.thread(thread).resume().await.unwrap().text,
            "Quick.Slow."
        );
    }
    runtime
        .thread("interrupted")
        .until_idle()
        .resume()
        .await
        .unwrap();
    let last = model.requests_of("lead").pop().unwrap();
    assert_eq!(results(&last)[1..3], ["Quick.", "Slow."]);
    assert_has(&results(&last)[3], "unknown");
    assert!(
        said(&last).contains(&"Hurry.".into()) && said(&last).contains(&"Queued.".into()),
        "{last:?}"
    );
    assert_eq!(
        last.messages
            .iter()
            .flat_map(|message| message.attachments())
            .count(),
        1
    );

    assert_eq!(
        (effects.count(), model.requests_of("quick").len()),
        (0, 0),
        "committed work was repeated"
    );
    model.assert_done();
}

#[tokio::test]
async fn the_sqlite_store_of_each_release_opens_whole_and_goes_on() {
    for release in releases() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("store.db");
        std::fs::copy(release.join("sqlite.db"), &file).unwrap();
        carry_on(
            Sqlite::open(file).await.unwrap(),
            &release.join("sqlite.json"),
        )
        .await;
    }
}

/// In this store both asks of the race have results, so only the race's own record tells the winner.
/// 0.1.0 was stopped while the workflow waited for `last`.
#[tokio::test]
async fn a_race_that_the_first_release_recorded_keeps_its_winner_in_every_fork() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("store.db");
    std::fs::copy("tests/released/0.1.0/sqlite.race.db", &file).unwrap();
    let workflow = Agent::workflow("flow", async |flow: Flow| {
        let asks = ["slow", "quick"].map(|agent| flow.ask(agent, "race"));
        let winner = flow.first(asks).await?;
        Ok(format!("{winner} {}", flow.ask("last", "go").await?))
    });
    let workflow = workflow.subagents(["slow", "quick", "last"].map(Agent::new));
    let model = Scripted::new().always("last", "done");
    let store = Sqlite::open(file).await.unwrap();
    let team = builder(&model, [workflow]).store(store);
    let runtime = team.start().await.unwrap();
    let threads = runtime.threads();
    threads.fork("t", "copy", None).await.unwrap();
    threads.fork("copy", "second copy", None).await.unwrap();

    for thread in ["t", "copy", "second copy"] {
        let outcome = runtime.thread(thread).resume().await.unwrap();
        assert_eq!(outcome.text, "quick done", "in `{thread}`");
    }
}

#[cfg(all(feature = "postgres", feature = "script", unix))]
mod on_postgres {
    use greenroom::store::Postgres;

    use super::*;
    use crate::nodes::postgres::Database;
    use crate::released::waits;

    #[tokio::test]
    #[ignore = "needs PostgreSQL"]
    async fn the_store_of_each_release_is_restored_whole_and_goes_on() {
        for release in releases() {
            let database = Database::restored(&release.join("postgres.sql")).await;
            carry_on(
                Postgres::connect(&database.address("")).await.unwrap(),
                &release.join("postgres.json"),
            )
            .await;
        }
        for release in waits::releases_with_waits() {
            let database = Database::restored(&release.join("postgres.waits.sql")).await;
            let store = Postgres::connect(&database.address("")).await.unwrap();
            waits::carry_on(store, &release.join("postgres.waits.json")).await;
        }
    }

    /// Writes `STEM.db`, and what it must read as.
    async fn write_sqlite(stem: &Path, fill: impl AsyncFnOnce(Sqlite) -> Value) {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("store.db");
        let contents = fill(Sqlite::open(&file).await.unwrap()).await;
        std::fs::write(stem.with_added_extension("json"), format!("{contents}\n")).unwrap();
        let copy = stem.with_added_extension("db");
        let connection = rusqlite::Connection::open(file).unwrap();
        connection
            .execute("VACUUM INTO ?", [copy.to_str()])
            .unwrap();
    }

    /// Writes `STEM.sql`, and what it must read as.
    async fn write_postgres(stem: &Path, fill: impl AsyncFnOnce(Postgres) -> Value) {
        let database = Database::start().await;
        let address = database.address("");
        let contents = fill(Postgres::connect(&address).await.unwrap()).await;
        std::fs::write(stem.with_added_extension("json"), format!("{contents}\n")).unwrap();
        let dump = database
            .run("pg_dump", &["--schema", "greenroom", &address])
            .await;
        std::fs::write(stem.with_added_extension("sql"), dump + "\n").unwrap();
    }

    #[tokio::test]
    #[ignore = "it is run once for a release, and needs PostgreSQL"]
    async fn write_this_release() {
        let release = Path::new("tests/released").join(env!("CARGO_PKG_VERSION"));
        std::fs::create_dir(&release).expect("a released store never changes");

        write_sqlite(&release.join("sqlite"), fill).await;
        write_sqlite(&release.join("sqlite.waits"), waits::fill).await;
        write_postgres(&release.join("postgres"), fill).await;
        write_postgres(&release.join("postgres.waits"), waits::fill).await;
    }
}
