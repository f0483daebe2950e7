//! What opening a store of 0.1.0 does to it.

use std::path::PathBuf;

use greenroom::store::Sqlite;
use greenroom::testing::Scripted;
use greenroom::{Agent, Store};

use crate::support::*;

/// Notes of 0.1.0 with the terms that it gave them, and a query that those do not match.
pub(crate) const OLD_NOTES: [(&str, &str, &str); 2] = [
    ("Hauptstraße", "hauptstraß", "HAUPTSTRASSE"),
    ("Хороший ресторан", "хорош рестора", "в ресторане"),
];

pub(crate) async fn find_old_notes(store: impl Store) {
    let runtime = builder(&Scripted::new(), [Agent::new("a")])
        .store(store)
        .start()
        .await
        .unwrap();
    for (text, _, query) in OLD_NOTES {
        let found = runtime
            .memories()
            .search("notes/kim", query, 5)
            .await
            .unwrap();
        assert_eq!(
            found.iter().map(|note| &note.value).collect::<Vec<_>>(),
            [text]
        );
    }
}

fn first_sqlite_store() -> (tempfile::TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("store.db");
    std::fs::copy("tests/released/0.1.0/sqlite.db", &file).unwrap();
    (folder, file)
}

#[tokio::test]
async fn an_upgrade_indexes_old_notes_anew_and_drops_what_was_deleted_before() {
    let (folder, file) = first_sqlite_store();
    let old = rusqlite::Connection::open(&file).unwrap();
    for (key, (text, terms, _)) in OLD_NOTES.iter().enumerate() {
        let insert = format!(
            "INSERT INTO items VALUES (NULL, 'notes/kim', '{key}', 0, NULL, NULL, '\"{text}\"');
             INSERT INTO item_terms (rowid, namespace, terms)
             SELECT last_insert_rowid(), namespace, '{terms}' FROM item_terms LIMIT 1"
        );
        old.execute_batch(&insert).unwrap();
    }
    old.execute(
        "INSERT INTO items VALUES (NULL, 'notes/kim', 'damaged', 0, NULL, NULL, '{')",
        [],
    )
    .unwrap();
    old.execute(
        "INSERT INTO notices VALUES ('old', ?)",
        ["deleted long ago ".repeat(9999).as_bytes()],
    )
    .unwrap();
    old.execute("DELETE FROM notices WHERE id = 'old'", [])
        .unwrap();
    drop(old);
    assert!(stored(folder.path()).contains("deleted long ago"));

    let store = Sqlite::open(&file).await.unwrap();
    store.flush().await.unwrap();

    find_old_notes(store).await;
    assert!(!stored(folder.path()).contains("deleted long ago"));
}

#[tokio::test]
async fn a_sqlite_store_is_not_upgraded_while_an_older_release_has_it_open() {
    let (folder, file) = first_sqlite_store();
    let format = || {
        let db = rusqlite::Connection::open(&file).unwrap();
        db.query_row("PRAGMA user_version", [], |row| row.get::<_, u32>(0))
            .unwrap()
    };
    std::fs::create_dir(folder.path().join("store.db-holders")).unwrap();
    let holder = std::fs::File::create(folder.path().join("store.db-holders/old.lock")).unwrap();
    holder.lock().unwrap();

    assert_has(
        Sqlite::open(&file).await.unwrap_err(),
        "an older version of greenroom has it open",
    );
    assert_eq!(format(), 2);

    holder.unlock().unwrap();
    Sqlite::open(&file).await.unwrap();
    assert_eq!(format(), 3);
}
