use std::fs;

use greenroom::Agent;
use greenroom::model::Reply;
use greenroom::testing::Scripted;
use greenroom::toolkit::Files;
use serde_json::json;
use tempfile::TempDir;

use crate::support::*;

/// A writable root with these files, beside a file `secret`.
async fn folder(files: &[(&str, &[u8])]) -> (TempDir, Bench) {
    let outer = tempfile::tempdir().unwrap();
    fs::write(outer.path().join("secret"), "classified").unwrap();
    for (path, bytes) in files {
        let path = outer.path().join("root").join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }
    let files = Files::new(outer.path().join("root").to_str().unwrap()).unwrap().writable();
    (outer, Bench::new(files.tools()).await)
}

#[tokio::test]
async fn files_are_listed_with_dates_searched_and_read_in_ranges() {
    let (outer, bench) =
        folder(&[("b.txt", b"one\r\ntwo\r\nthree"), ("a/c.md", "Привет, Мир".as_bytes()), (".git/x", b"two")]).await;
    let day = std::time::UNIX_EPOCH + std::time::Duration::from_secs(86_400);
    fs::File::options().write(true).open(outer.path().join("root/b.txt")).unwrap().set_modified(day).unwrap();

    assert_has(
        bench.call("files_list", json!({})).await,
        ".git/\na/\nb.txt (15 bytes, changed 1970-01-02T00:00:00Z)\na/c.md (",
    );
    assert_eq!(bench.call("files_read", json!({"path": "b.txt"})).await, "one\ntwo\nthree\n");
    let second = json!({"path": "b.txt", "line": 2, "lines": 1});
    assert_eq!(bench.call("files_read", second).await, "two\n[The file has 15 bytes. It goes on at line = 3.]");
    assert_eq!(bench.call("files_read", json!({"path": "b.txt", "line": u64::MAX})).await, "[The file has 3 lines.]");
    assert_eq!(bench.call("files_search", json!({"query": "мир"})).await, "a/c.md:1: Привет, Мир");
    assert_eq!(bench.call("files_search", json!({"query": "^t.o$", "regex": true})).await, "b.txt:2: two");
    assert_has(
        bench.call("files_search", json!({"query": "(", "regex": true})).await,
        "!The query is no regular expression",
    );
    assert_eq!(bench.call("files_read", json!({"path": "a"})).await, "!`a` cannot be used: it is a folder.");
}

#[tokio::test]
async fn binary_huge_and_legacy_files_give_something_of_use() {
    let utf16: Vec<_> = "\u{feff}naïve\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let russian = encoding_rs::WINDOWS_1251.encode("Столик заказан на двоих в ресторане.").0;
    let (line, many) = ("я".repeat(1_500_000) + "END\nnext", "line\n".repeat(100_000));
    let damaged = ["Größe, Maße, Höhe, Länge ".as_bytes(), b"\xff"].concat();
    let files: [(_, &[u8]); 7] = [
        ("bin", b"\x89PNG\0\0"),
        ("utf16", &utf16),
        ("cp1251", &russian),
        ("line", line.as_bytes()),
        ("many", many.as_bytes()),
        ("damaged", &damaged),
        ("empty", b""),
    ];
    let (_outer, bench) = folder(&files).await;
    let read = async |path: &str| bench.call("files_read", json!({"path": path})).await;

    assert_eq!(read("bin").await, "[This is a binary file of 6 bytes, and cannot be shown as text.]");
    assert_eq!(read("utf16").await, "[Read as UTF-16LE.]\nnaïve\n");
    assert_eq!(read("cp1251").await, "[Read as windows-1251.]\nСтолик заказан на двоих в ресторане.\n");
    assert_eq!(read("damaged").await, "Größe, Maße, Höhe, Länge \u{fffd}\n");
    assert_eq!(read("empty").await, "[The file has 0 lines.]");
    assert!(read("many").await.ends_with("line\n[The file has 500000 bytes. It goes on at line = 2001.]"));
    assert!(read("line").await.ends_with("я\n[The file has 3000008 bytes. It goes on at line = 1, column = 32769.]"));
    assert_eq!(bench.call("files_read", json!({"path": "line", "column": 1_500_000})).await, "яEND\nnext\n");
    assert_has(bench.call("files_search", json!({"query": "ресторан"})).await, "cp1251:1: ");
    assert!(
        bench
            .call("files_search", json!({"query": "line"}))
            .await
            .ends_with("many:100: line\n[The search stopped before the end. Narrow the query or the path.]")
    );
    assert_has(bench.call("files_edit", json!({"path": "cp1251", "old": " ", "new": ""})).await, "only a UTF-8 file");
}

#[cfg(unix)]
#[tokio::test]
async fn no_path_leaves_the_root_and_no_special_file_hangs_a_call() {
    let (outer, bench) = folder(&[("own", b"mine")]).await;
    let (root, secret) = (outer.path().join("root"), outer.path().join("secret"));
    for (name, target) in
        [("link", &*secret), ("up", "..".as_ref()), ("loop", "loop".as_ref()), ("alias", "own".as_ref())]
    {
        std::os::unix::fs::symlink(target, root.join(name)).unwrap();
    }
    assert!(std::process::Command::new("mkfifo").arg(root.join("pipe")).status().unwrap().success());

    for path in [
        "../secret",
        secret.to_str().unwrap(),
        "link",
        "up/secret",
        "up/new",
        "own/../../secret",
        "loop",
        "pipe",
        "a\0b",
    ] {
        let arguments = json!({"path": path, "text": "x", "old": "classified", "new": "x"});
        for tool in ["files_read", "files_write", "files_edit"] {
            assert!(bench.call(tool, arguments.clone()).await.starts_with('!'), "{tool} {path}");
        }
    }
    assert!(bench.call("files_list", json!({"path": "up"})).await.starts_with('!'));
    assert_eq!(bench.call("files_search", json!({"query": "classified"})).await, "No line matches.");
    assert_eq!((fs::read_to_string(secret).unwrap(), fs::read_dir(&outer).unwrap().count()), ("classified".into(), 2));

    bench.call("files_write", json!({"path": "alias", "text": "new"})).await;
    assert_eq!(fs::read_to_string(root.join("own")).unwrap(), "new");
}

#[tokio::test]
async fn edits_of_one_step_all_land_and_one_that_is_unclear_changes_nothing() {
    let (outer, _) = folder(&[("f", b"a\r\nb\r\nc\r\nc\r\n")]).await;
    let edit = |old: &str, new: &str| json!({"path": "f", "old": old, "new": new});
    let step = Reply::call("files_edit", edit("a\n", "1\n"))
        .and_call("files_edit", edit("b", "2\n3"))
        .and_call("files_edit", edit("c", ""));
    let model =
        Scripted::new().on("a", step.and_call("files_write", json!({"path": "x/y", "text": "new"}))).on("a", "Done.");
    let files = Files::new(outer.path().join("root").to_str().unwrap()).unwrap();
    assert_eq!(files.tools().len(), 3, "it is read-only unless asked");

    start(&model, [Agent::new("a").tools(files.writable().tools())]).await.ask("Edit.").await.unwrap();

    let read = |path| fs::read_to_string(outer.path().join(path)).unwrap();
    assert_eq!([read("root/f"), read("root/x/y")], ["1\r\n2\r\n3\r\nc\r\nc\r\n", "new"]);
    assert_has(&last_results(&model, "a")[2], "the passage occurs 2 times");
}

#[tokio::test]
async fn a_root_that_depends_on_the_run_cannot_be_steered_to_another_folder() {
    let outer = tempfile::tempdir().unwrap();
    let bench =
        Bench::new(Files::new(format!("{}/{{{{user}}}}", outer.path().display())).unwrap().writable().tools()).await;
    bench.call("files_write", json!({"path": "diary", "text": "mine"})).await;

    assert!(outer.path().join("kim/diary").exists());
    assert_eq!(bench.call_as("lee", "files_list", json!({})).await, "!There are no files yet.");
    for user in [".", "..", "lee/../kim", "/"] {
        assert_has(bench.call_as(user, "files_list", json!({})).await, "cannot be a folder's name");
    }
    assert_eq!(bench.ask("files_list", json!({})).await.unwrap().text, "!this run has no value for {{user}}");
    assert_has(Files::new("data/{{usr}}").unwrap_err(), "only {{user}}");
}
