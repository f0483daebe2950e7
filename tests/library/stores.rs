//! The suite that every store passes, and what SQLite adds to it.

pub(crate) mod erasing;
mod files;
pub(crate) mod search;
pub(crate) mod upgrades;

use std::path::{Path, PathBuf};
use std::time::Duration;

use greenroom::model::Reply;
use greenroom::store::{Memory, Sqlite};
use greenroom::testing::{Gate, Scripted, check_store};
use greenroom::{Agent, Error, Runtime, StoreError};
use rusqlite::Connection;

use crate::support::*;

fn scratch() -> (tempfile::TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("store.db");
    (folder, path)
}

async fn on_sqlite(path: &Path, model: &Scripted, agent: Agent) -> Runtime {
    builder(model, [agent])
        .store(Sqlite::open(path).await.unwrap())
        .start()
        .await
        .unwrap()
}

#[tokio::test]
async fn memory_passes_the_suite() {
    check_store(&Memory::new()).await;
}

#[tokio::test]
async fn sqlite_passes_the_suite() {
    let (_folder, path) = scratch();
    check_store(&Sqlite::open(path).await.unwrap()).await;
}

#[tokio::test]
async fn a_file_that_is_no_store_of_this_format_is_named_and_left_alone() {
    let (folder, newer) = scratch();
    let [text, foreign] = ["notes.txt", "other.db"].map(|name| folder.path().join(name));
    std::fs::write(&text, "my notes").unwrap();
    Connection::open(&foreign)
        .unwrap()
        .execute_batch("CREATE TABLE mine (a)")
        .unwrap();
    Connection::open(&newer)
        .unwrap()
        .execute_batch("PRAGMA application_id = 0x6772726d; PRAGMA user_version = 99")
        .unwrap();

    for (path, cause) in [
        (text, "notes.txt: it is not a greenroom store"),
        (foreign, "another program's database"),
        (newer, "format 99"),
    ] {
        let before = std::fs::read(&path).unwrap();
        assert_has(Sqlite::open(&path).await.unwrap_err(), cause);
        assert_eq!(std::fs::read(&path).unwrap(), before);
    }
    assert_eq!(
        std::fs::read_dir(&folder).unwrap().count(),
        3,
        "and nothing is put beside it"
    );
}

#[tokio::test]
async fn size_grows_linearly_with_the_conversation() {
    let (_folder, path) = scratch();
    let model = Scripted::new().always("a", Reply::text("a".repeat(1000)));
    let thread = on_sqlite(
        &path,
        &model,
        Agent::new("a").instructions("i".repeat(20_000)),
    )
    .await
    .thread("t");
    let mut sizes = Vec::new();
    for _ in 0..2 {
        for _ in 0..250 {
            thread.ask("q".repeat(1000)).await.unwrap();
        }
        let size = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size";
        sizes.push(
            Connection::open(&path)
                .unwrap()
                .query_row(size, [], |row| row.get::<_, f64>(0))
                .unwrap(),
        );
    }
    assert!(
        (1.8..2.1).contains(&(sizes[1] / sizes[0])) && sizes[1] < 2_500_000.0,
        "{sizes:?}"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn fifty_threads_commit_while_another_connection_holds_the_write_lock() {
    let (_folder, path) = scratch();
    let runtime = on_sqlite(&path, &Scripted::new().always("a", "ok"), Agent::new("a")).await;
    let other = Connection::open(&path).unwrap();
    assert_eq!(
        other
            .query_row("PRAGMA journal_mode", [], |row| row.get::<_, String>(0))
            .unwrap(),
        "wal"
    );
    other.execute_batch("BEGIN IMMEDIATE").unwrap();

    let runs: Vec<_> = (0..50)
        .map(|thread| runtime.thread(thread.to_string()).ask("hi").into_future())
        .collect();
    tokio::time::sleep(Duration::from_millis(200)).await;
    other.execute_batch("COMMIT").unwrap();

    assert_eq!(futures::future::try_join_all(runs).await.unwrap().len(), 50);
}

#[tokio::test]
async fn a_lock_that_is_never_released_ends_in_an_error_and_not_a_hang() {
    let (_folder, path) = scratch();
    let store = Sqlite::open_with_busy_timeout(&path, Duration::from_millis(10))
        .await
        .unwrap();
    let thread = builder(&Scripted::new().on("a", "ok"), [Agent::new("a")])
        .store(store)
        .start()
        .await
        .unwrap()
        .thread("t");
    let other = Connection::open(&path).unwrap();
    other.execute_batch("BEGIN IMMEDIATE").unwrap();

    assert!(matches!(
        thread.ask("hi").await,
        Err(Error::Store(StoreError::Unavailable(_)))
    ));

    drop(other);
    assert_eq!(thread.ask("hi").await.unwrap().text, "ok");
}

#[tokio::test]
async fn no_transaction_is_held_across_a_model_call() {
    let ((_folder, path), gate) = (scratch(), Gate::new());
    let runtime = on_sqlite(
        &path,
        &Scripted::new().on("a", behind(&gate, "ok")),
        Agent::new("a"),
    )
    .await;
    let _run = runtime.thread("t").ask("hi").stream();
    gate.reached(1).await;

    let other = Connection::open(&path).unwrap();
    other.busy_timeout(Duration::ZERO).unwrap();
    assert_eq!(other.execute_batch("BEGIN EXCLUSIVE; COMMIT"), Ok(()));
}

#[tokio::test]
async fn a_damaged_record_affects_one_thread_and_waking_reads_no_finished_subagents() {
    let (_folder, path) = scratch();
    let model = Scripted::new()
        .on("lead", asks(&["a"]))
        .on("a", "a")
        .always("lead", "ok");
    let first = on_sqlite(&path, &model, lead(&["a"])).await;
    for thread in ["delegated", "damaged"] {
        first.thread(thread).ask("hi").await.unwrap();
    }
    first.shutdown().await;
    let damaged = edit_records(&path, |thread, position, invocation, body| {
        let is_hit = invocation != "main" || (thread, position) == ("damaged", 2);
        if is_hit { "\0" } else { body }.to_owned()
    });
    assert_eq!(damaged, 7);

    let runtime = on_sqlite(&path, &model, lead(&["a"])).await;

    assert_has(
        runtime.thread("damaged").ask("hi").await.unwrap_err(),
        "record 2 of thread `damaged` is unreadable",
    );
    assert_eq!(
        runtime.thread("delegated").ask("hi").await.unwrap().text,
        "ok"
    );
    assert_eq!(thread_count(&runtime).await, 2);
    runtime.threads().delete("damaged").await.unwrap();
    assert_eq!(
        runtime.thread("damaged").ask("hi").await.unwrap().text,
        "ok"
    );
}
