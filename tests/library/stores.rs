//! What SQLite adds to the suite that every store passes.

use greenroom::store::Sqlite;

use crate::support::*;

#[tokio::test]
async fn a_file_that_is_no_store_is_named_and_left_alone() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("notes.txt");
    std::fs::write(&path, "my notes").unwrap();

    assert_has(Sqlite::open(&path).await.unwrap_err(), "notes.txt: it is not a greenroom store");
    assert_eq!(std::fs::read(&path).unwrap(), b"my notes");
}
