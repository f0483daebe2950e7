//! What the files of a SQLite store hold, and who can read them.

use std::path::Path;
use std::time::Duration;

use greenroom::store::{Filter, Sqlite};
use greenroom::testing::{Gate, Scripted};
use greenroom::{Agent, Store, Threads};
use rusqlite::Connection;

use super::{on_sqlite, scratch};
use crate::support::*;

fn model() -> Scripted {
    Scripted::new().always("a", "ok")
}

async fn threads_in(file: &Path) -> usize {
    Threads::new(Sqlite::open(file).await.unwrap())
        .list(&Filter::default())
        .await
        .unwrap()
        .len()
}

async fn threads_in_main_file(file: &Path) -> usize {
    let (_folder, copy) = scratch();
    std::fs::copy(file, &copy).unwrap();
    threads_in(&copy).await
}

pub(super) async fn until_gone(folder: &Path, text: &str) {
    let wait = async {
        while stored(folder).contains(text) {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    tokio::time::timeout(Duration::from_mins(1), wait)
        .await
        .unwrap_or_else(|_| panic!("`{text}` stays in the files"));
}

#[tokio::test]
async fn a_shutdown_and_a_drain_leave_all_in_the_main_file_though_the_store_stays_open() {
    let (_folder, path) = scratch();
    let first = on_sqlite(&path, &model(), Agent::new("a")).await;
    let second = on_sqlite(&path, &model(), Agent::new("a")).await;

    first.thread("one").ask("hi").await.unwrap();
    first.shutdown().await;
    assert_eq!(threads_in_main_file(&path).await, 1);

    second.thread("two").ask("hi").await.unwrap();
    second.drain(Duration::from_mins(1)).await;
    assert_eq!(threads_in_main_file(&path).await, 2);
}

#[tokio::test]
async fn dropping_a_store_leaves_all_in_the_main_file_though_another_has_it_open() {
    let (_folder, path) = scratch();
    let other = on_sqlite(&path, &model(), Agent::new("a")).await;
    other.thread("one").ask("hi").await.unwrap();
    let threads = Threads::new(Sqlite::open(&path).await.unwrap());
    threads.fork("one", "two", None).await.unwrap();

    drop(threads);

    assert_eq!(threads_in_main_file(&path).await, 2);
}

#[test]
fn a_main_function_that_just_returns_closes_the_store() {
    let (folder, path) = scratch();
    let tokio = tokio::runtime::Runtime::new().unwrap();

    tokio.block_on(async {
        let runtime = on_sqlite(&path, &model(), Agent::new("a")).await;
        runtime.thread("t").ask("the last words").await.unwrap();
    });
    drop(tokio);

    assert!(!folder.path().join("store.db-wal").exists());
    assert_has(stored(folder.path()), "the last words");
}

#[tokio::test]
async fn a_live_store_is_backed_up_as_the_manual_says() {
    let (folder, path) = scratch();
    let gate = Gate::new();
    let runtime = on_sqlite(
        &path,
        &Scripted::new().on("a", "ok").on("a", behind(&gate, "")),
        Agent::new("a"),
    )
    .await;
    runtime.thread("finished").ask("hi").await.unwrap();
    let _running = runtime.thread("running").ask("hi").stream();
    gate.reached(1).await;
    let backup = folder.path().join("backup.db");

    Connection::open(&path)
        .unwrap()
        .execute("VACUUM INTO ?", [backup.to_str()])
        .unwrap();

    let restored = on_sqlite(&backup, &model(), Agent::new("a")).await;
    assert_eq!(
        restored
            .threads()
            .read("finished")
            .await
            .unwrap()
            .messages
            .len(),
        2
    );
    assert_eq!(
        restored
            .resume_interrupted()
            .await
            .unwrap()
            .remove(0)
            .await
            .unwrap()
            .text,
        "ok"
    );
}

/// Gives a store whose log is empty, so that only the deletion under test can cause the next
/// checkpoint.
async fn flushed(path: &Path) -> Sqlite {
    let store = Sqlite::open(path).await.unwrap();
    store.flush().await.unwrap();
    store
}

#[tokio::test]
async fn each_kind_of_deletion_leaves_the_files_of_a_store_that_stays_open() {
    const SECRET: &str = "qzsecretzq";
    let check = async |kind: &str| {
        let (folder, path) = scratch();
        let store = flushed(&path).await;
        let gate = Gate::new();
        let hook_gate = gate.clone();
        let hook = move |_| {
            let gate = hook_gate.clone();
            async move {
                gate.pass().await;
                Ok(())
            }
        };
        let answer = if kind == "notice" { SECRET } else { "ok" };
        let team =
            builder(&Scripted::new().always("a", answer), [Agent::new("a")]).store(store.clone());
        let runtime = team.on_finished(hook).start().await.unwrap();
        let long = format!("{SECRET} ").repeat(5000);
        runtime
            .memories()
            .put("n", "kept", "what stays")
            .await
            .unwrap();
        match kind {
            "thread" => drop(runtime.thread("t").ask(long).await.unwrap()),
            "notice" => drop(runtime.ask("hi").await.unwrap()),
            "forgotten note" | "replaced note" => {
                runtime.memories().put("n", "k", long).await.unwrap()
            }
            _ => {}
        }
        store.flush().await.unwrap();
        assert_eq!(
            stored(folder.path()).contains(SECRET),
            kind != "throw-away thread",
            "{kind}"
        );

        match kind {
            "thread" => runtime.threads().delete("t").await.unwrap(),
            "notice" => gate.open(),
            "forgotten note" => assert!(runtime.memories().remove("n", "k").await.unwrap()),
            "replaced note" => runtime.memories().put("n", "k", "harmless").await.unwrap(),
            _ => drop(runtime.ask(SECRET).await.unwrap()),
        }

        until_gone(folder.path(), SECRET).await;
        assert_has(stored(folder.path()), "what stays");
    };
    let kinds = [
        "thread",
        "throw-away thread",
        "notice",
        "forgotten note",
        "replaced note",
    ];
    futures::future::join_all(kinds.map(check)).await;
}

#[tokio::test]
async fn a_long_reader_delays_the_overwriting_and_no_run() {
    let (folder, path) = scratch();
    let store = flushed(&path).await;
    let runtime = builder(&model(), [Agent::new("a")])
        .store(store.clone())
        .start()
        .await
        .unwrap();
    runtime.thread("t").ask("a secret").await.unwrap();
    let reader = Connection::open(&path).unwrap();
    reader.execute_batch("BEGIN").unwrap();
    reader
        .query_row("SELECT count(*) FROM batches", [], |_| Ok(()))
        .unwrap();

    runtime.threads().delete("t").await.unwrap();
    assert_has(
        store.flush().await.unwrap_err(),
        "another connection keeps a transaction open",
    );
    runtime.thread("other").ask("hi").await.unwrap();
    drop(reader);

    until_gone(folder.path(), "a secret").await;
}

#[tokio::test(start_paused = true)]
async fn a_peers_exit_is_reported_despite_a_dropped_wait_and_moves_no_paused_clock() {
    let (_folder, path) = scratch();
    let store = Sqlite::open(&path).await.unwrap();
    let peer = Sqlite::open(&path).await.unwrap();
    peer.claim("t").await.unwrap();
    let wait = tokio::time::timeout(Duration::from_hours(24 * 365), store.wait_for_peer_exit());
    assert!(wait.await.is_err());
    let before = tokio::time::Instant::now();

    drop(peer);
    store.wait_for_peer_exit().await;

    assert_eq!(tokio::time::Instant::now(), before);
    store.claim("t").await.unwrap();
}

#[cfg(unix)]
mod modes {
    use std::fs::Permissions;
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    fn mode(path: &Path) -> u32 {
        path.metadata().unwrap().permissions().mode() & 0o7777
    }

    fn assert_private(path: &Path) {
        assert_eq!(
            mode(path),
            if path.is_dir() { 0o700 } else { 0o600 },
            "{}",
            path.display()
        );
        for entry in path.read_dir().into_iter().flatten() {
            assert_private(&entry.unwrap().path());
        }
    }

    #[tokio::test]
    async fn a_new_store_and_its_new_folders_are_for_their_owner_alone() {
        let folder = tempfile::tempdir().unwrap();
        let runtime = on_sqlite(
            &folder.path().join("new/data/store.db"),
            &model(),
            Agent::new("a"),
        )
        .await;
        runtime.thread("t").ask("hi").await.unwrap();

        assert!(folder.path().join("new/data/store.db-wal").exists());
        assert_private(&folder.path().join("new"));
    }

    #[tokio::test]
    async fn an_existing_store_becomes_private_and_the_users_own_folder_keeps_its_mode() {
        for (name, expected) in [(".greenroom", 0o700), ("project", 0o755)] {
            let parent = tempfile::tempdir().unwrap();
            let folder = parent.path().join(name);
            let runtime = on_sqlite(&folder.join("store.db"), &model(), Agent::new("a")).await;
            runtime.thread("t").ask("hi").await.unwrap();
            let files: Vec<_> = folder
                .read_dir()
                .unwrap()
                .map(|entry| entry.unwrap().path())
                .collect();
            for path in files.iter().chain([&folder]) {
                let open_to_all = if path.is_dir() { 0o755 } else { 0o644 };
                std::fs::set_permissions(path, Permissions::from_mode(open_to_all)).unwrap();
            }

            assert_eq!(threads_in(&folder.join("store.db")).await, 1);

            assert_eq!(mode(&folder), expected);
            for path in &files {
                assert_private(path);
            }
        }
    }
}
