#[cfg(unix)]
mod protection;
#[cfg(target_os = "linux")]
mod random_calls;

use std::fs;
use std::path::Path;

use greenroom::Agent;
use greenroom::model::Reply;
use greenroom::testing::Scripted;
use greenroom::toolkit::Files;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::*;

fn put(root: &Path, path: &str, bytes: impl AsRef<[u8]>) {
    let path = root.join(path);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, bytes).unwrap();
}

/// A call of each tool that takes a file's path. The edit replaces `old`.
fn calls_on(path: &str, old: &str) -> [(&'static str, Value); 5] {
    [
        ("files_read", json!({"path": path})),
        ("files_list", json!({"path": path, "include_ignored": true})),
        (
            "files_search",
            json!({"path": path, "query": ".", "regex": true, "include_ignored": true}),
        ),
        (
            "files_edit",
            json!({"path": path, "old": old, "new": "changed"}),
        ),
        ("files_write", json!({"path": path, "text": "changed"})),
    ]
}

/// A writable root with these files, beside a file `secret`.
async fn folder(files: &[(&str, &[u8])]) -> (TempDir, Bench) {
    let outer = tempfile::tempdir().unwrap();
    fs::write(outer.path().join("secret"), "classified").unwrap();
    for (path, bytes) in files {
        put(&outer.path().join("root"), path, bytes);
    }
    let files = Files::new(outer.path().join("root").to_str().unwrap())
        .unwrap()
        .writable();
    (outer, Bench::new(files.tools()).await)
}

#[tokio::test]
async fn files_are_listed_with_dates_searched_and_read_in_ranges() {
    let (outer, bench) = folder(&[
        ("b.txt", b"one\r\ntwo\r\nthree"),
        ("a/c.md", "Привет, Мир".as_bytes()),
    ])
    .await;
    let day = std::time::UNIX_EPOCH + std::time::Duration::from_secs(86_400);
    fs::File::options()
        .write(true)
        .open(outer.path().join("root/b.txt"))
        .unwrap()
        .set_modified(day)
        .unwrap();

    assert_has(
        bench.call("files_list", json!({})).await,
        "a/\nb.txt (15 bytes, changed 1970-01-02T00:00:00Z)\na/c.md (",
    );
    assert_eq!(
        bench.call("files_read", json!({"path": "b.txt"})).await,
        "one\ntwo\nthree\n"
    );
    let second = json!({"path": "b.txt", "line": 2, "lines": 1});
    assert_eq!(
        bench.call("files_read", second).await,
        "two\n[The file has 15 bytes. It goes on at line = 3.]"
    );
    assert_eq!(
        bench
            .call("files_read", json!({"path": "b.txt", "line": u64::MAX}))
            .await,
        "[The file has 3 lines.]"
    );
    assert_eq!(
        bench.call("files_search", json!({"query": "мир"})).await,
        "a/c.md:1: Привет, Мир"
    );
    assert_eq!(
        bench
            .call("files_search", json!({"query": "^t.o$", "regex": true}))
            .await,
        "b.txt:2: two"
    );
    assert_has(
        bench
            .call("files_search", json!({"query": "(", "regex": true}))
            .await,
        "!The query is no regular expression",
    );
    assert_eq!(
        bench.call("files_read", json!({"path": "a"})).await,
        "!`a` cannot be used: it is a folder."
    );
}

#[tokio::test]
async fn binary_huge_and_legacy_files_give_something_of_use() {
    let utf16: Vec<_> = "\u{feff}naïve\r\n"
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let russian = encoding_rs::WINDOWS_1251
        .encode("Столик заказан на двоих в ресторане.")
        .0;
    let (line, many) = (
        "я".repeat(1_500_000) + "END\nnext",
        "line\n".repeat(100_000),
    );
    let japanese = encoding_rs::SHIFT_JIS
        .encode("二名でレストランを予約しました。")
        .0;
    let files: [(_, &[u8]); 8] = [
        ("bin", b"\x89PNG\0\0"),
        ("utf16", &utf16),
        ("cp1251", &russian),
        ("line", line.as_bytes()),
        ("many", many.as_bytes()),
        ("japanese", &japanese),
        ("controls", b"a\x01b\x02c\x03"),
        ("empty", b""),
    ];
    let (_outer, bench) = folder(&files).await;
    let read = async |path: &str| bench.call("files_read", json!({"path": path})).await;

    assert_eq!(
        read("bin").await,
        "[This is a binary file of 6 bytes, and cannot be shown as text.]"
    );
    assert_eq!(read("utf16").await, "[Read as UTF-16LE.]\nnaïve\n");
    assert_eq!(
        read("cp1251").await,
        "[Read as windows-1251.]\nСтолик заказан на двоих в ресторане.\n"
    );
    assert_eq!(
        read("japanese").await,
        "[Read as Shift_JIS.]\n二名でレストランを予約しました。\n"
    );
    assert_eq!(read("controls").await, "a\u{1}b\u{2}c\u{3}\n");
    assert_eq!(read("empty").await, "[The file has 0 lines.]");
    assert!(
        read("many")
            .await
            .ends_with("line\n[The file has 500000 bytes. It goes on at line = 2001.]")
    );
    assert!(
        read("line")
            .await
            .ends_with("я\n[The file has 3000008 bytes. It goes on at line = 1, column = 32769.]")
    );
    assert_eq!(
        bench
            .call("files_read", json!({"path": "line", "column": 1_500_000}))
            .await,
        "яEND\nnext\n"
    );
    assert_has(
        bench
            .call("files_search", json!({"query": "ресторан"}))
            .await,
        "cp1251:1: ",
    );
    assert!(
        bench
            .call("files_search", json!({"query": "line"}))
            .await
            .ends_with(
                "many:100: line\n[Skipped as binary: bin.]\n[The search stopped before the end. \
                 Narrow the query or the path.]"
            )
    );
    assert_has(
        bench
            .call(
                "files_edit",
                json!({"path": "cp1251", "old": " ", "new": ""}),
            )
            .await,
        "only a UTF-8 file",
    );
}

#[cfg(unix)]
#[tokio::test]
async fn no_path_leaves_the_root_and_no_special_file_hangs_a_call() {
    let (outer, bench) = folder(&[("own", b"mine")]).await;
    let (root, secret) = (outer.path().join("root"), outer.path().join("secret"));
    for (name, target) in [
        ("link", &*secret),
        ("up", "..".as_ref()),
        ("loop", "loop".as_ref()),
        ("alias", "own".as_ref()),
    ] {
        std::os::unix::fs::symlink(target, root.join(name)).unwrap();
    }
    assert!(
        std::process::Command::new("mkfifo")
            .arg(root.join("pipe"))
            .status()
            .unwrap()
            .success()
    );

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
        let [read, _, _, edit, write] = calls_on(path, "classified");
        for (tool, arguments) in [read, edit, write] {
            assert!(
                bench.call(tool, arguments).await.starts_with("!`"),
                "{tool} {path}"
            );
        }
    }
    assert!(
        bench
            .call("files_list", json!({"path": "up"}))
            .await
            .starts_with('!')
    );
    assert!(
        bench
            .call("files_search", json!({"query": "classified"}))
            .await
            .starts_with("No line matches.\n")
    );
    assert_eq!(
        (
            fs::read_to_string(secret).unwrap(),
            fs::read_dir(&outer).unwrap().count()
        ),
        ("classified".into(), 2)
    );

    bench
        .call("files_write", json!({"path": "alias", "text": "new"}))
        .await;
    assert_eq!(fs::read_to_string(root.join("own")).unwrap(), "new");
}

#[tokio::test]
async fn edits_of_one_step_all_land_and_one_that_is_unclear_changes_nothing() {
    let (outer, _) = folder(&[("f", b"a\r\nb\r\nc\r\nc\r\n")]).await;
    let edit = |old: &str, new: &str| json!({"path": "f", "old": old, "new": new});
    let step = Reply::call("files_edit", edit("a\n", "1\n"))
        .and_call("files_edit", edit("b", "2\n3"))
        .and_call("files_edit", edit("c", ""));
    let model = Scripted::new()
        .on(
            "a",
            step.and_call("files_write", json!({"path": "x/y", "text": "new"})),
        )
        .on("a", "Done.");
    let files = Files::new(outer.path().join("root").to_str().unwrap()).unwrap();
    assert_eq!(files.tools().len(), 3, "it is read-only unless asked");

    start(&model, [Agent::new("a").tools(files.writable().tools())])
        .await
        .ask("Edit.")
        .await
        .unwrap();

    let read = |path| fs::read_to_string(outer.path().join(path)).unwrap();
    assert_eq!(
        [read("root/f"), read("root/x/y")],
        ["1\r\n2\r\n3\r\nc\r\nc\r\n", "new"]
    );
    assert_has(&last_results(&model, "a")[2], "the passage occurs 2 times");
}

#[tokio::test]
async fn a_root_that_depends_on_the_run_cannot_be_steered_to_another_folder() {
    let outer = tempfile::tempdir().unwrap();
    let bench = Bench::new(
        Files::new(format!("{}/{{{{user}}}}", outer.path().display()))
            .unwrap()
            .writable()
            .tools(),
    )
    .await;
    bench
        .call("files_write", json!({"path": "diary", "text": "mine"}))
        .await;

    assert!(outer.path().join("kim/diary").exists());
    assert_eq!(
        bench.call_as("lee", "files_list", json!({})).await,
        "!There are no files yet."
    );
    for user in [".", "..", "lee/../kim", "/", ".git", ".GreenRoom"] {
        assert_has(
            bench.call_as(user, "files_list", json!({})).await,
            "cannot be a folder's name",
        );
    }
    assert_eq!(
        bench.ask("files_list", json!({})).await.unwrap().text,
        "!this run has no value for {{user}}"
    );
    assert_has(Files::new("data/{{usr}}").unwrap_err(), "only {{user}}");
}

#[cfg(unix)]
#[tokio::test]
async fn a_user_does_not_get_the_folder_of_one_whose_id_differs_in_case() {
    let outer = tempfile::tempdir().unwrap();
    put(outer.path(), "kim/diary", "mine");
    // A file system that ignores case needs no link to do this.
    if !outer.path().join("Kim").exists() {
        std::os::unix::fs::symlink("kim", outer.path().join("Kim")).unwrap();
    }
    let bench = Bench::new(
        Files::new(format!("{}/{{{{user}}}}", outer.path().display()))
            .unwrap()
            .tools(),
    )
    .await;

    assert_eq!(
        bench
            .call_as("kim", "files_read", json!({"path": "diary"}))
            .await,
        "mine\n"
    );
    assert_has(
        bench
            .call_as("Kim", "files_read", json!({"path": "diary"}))
            .await,
        "takes it for another's",
    );
}

async fn project() -> (TempDir, Bench) {
    folder(&[
        (".gitignore", b"\xef\xbb\xbf/build\r\n*.log\r\n"),
        (".github/workflows/ci.yml", b"needle"),
        (".git/config", b"needle"),
        ("build/out.js", b"needle"),
        ("node_modules/left-pad/index.js", b"needle"),
        ("src/.ignore", b"!kept.log"),
        ("src/kept.log", b"needle"),
        ("src/main.rs", b"needle"),
        ("src/deep/old.log", b"needle"),
        ("logo.png", b"needle\0"),
    ])
    .await
}

#[tokio::test]
async fn a_search_enters_hidden_folders_obeys_ignore_files_and_says_what_it_skipped() {
    let (_outer, bench) = project().await;
    let search = async |arguments| bench.call("files_search", arguments).await;

    assert_eq!(
        search(json!({"query": "needle"})).await,
        "src/kept.log:1: needle\nsrc/main.rs:1: needle\n.github/workflows/ci.yml:1: \
         needle\n[Skipped as ignored: build, node_modules, src/deep/old.log. Set include_ignored \
         to take them in.]\n[Skipped as protected: 1.]\n[Skipped as binary: logo.png.]"
    );
    assert_eq!(
        search(json!({"query": "needle", "include_ignored": true}))
            .await
            .matches(":1: needle")
            .count(),
        6
    );
    assert_eq!(
        search(json!({"query": "needle", "path": "build"})).await,
        "build/out.js:1: needle"
    );
    assert_has(
        search(json!({"query": "needle", "path": "src/deep"})).await,
        "[Skipped as ignored: src/deep/old.log.",
    );
}

#[tokio::test]
async fn a_glob_narrows_a_search_or_a_list_and_never_widens_it() {
    let (_outer, bench) = project().await;
    let found = async |glob: &str| {
        let result = bench
            .call("files_search", json!({"query": "needle", "glob": glob}))
            .await;
        result
            .lines()
            .filter_map(|line| line.strip_suffix(":1: needle"))
            .collect::<Vec<_>>()
            .join(" ")
    };

    assert_eq!(
        found("*.{rs,yml}").await,
        "src/main.rs .github/workflows/ci.yml"
    );
    assert_eq!(found("./src/**/*.log").await, "src/kept.log");
    assert_eq!(found("**/*").await, found("").await);
    assert_eq!(found("!src").await, ".github/workflows/ci.yml");
    assert_eq!(found("config").await, "");
    assert!(
        bench
            .call("files_list", json!({"glob": "*.rs"}))
            .await
            .starts_with("src/main.rs (6 bytes")
    );
    assert_has(
        bench.call("files_list", json!({"glob": "{a"})).await,
        "!The glob is wrong",
    );
}

#[tokio::test]
async fn a_search_without_a_match_names_the_files_that_were_not_read_as_utf_8() {
    let (_outer, bench) = folder(&[("a.txt", b"plain"), ("b.txt", b"\xff\xfea\0")]).await;

    let result = bench
        .call("files_search", json!({"query": "договор"}))
        .await;

    assert_eq!(result, "No line matches.\n[Read b.txt as UTF-16LE.]");
}

#[tokio::test]
async fn an_argument_that_a_tool_does_not_have_is_refused() {
    let (outer, bench) = folder(&[("f", b"kept")]).await;
    for (tool, mut arguments) in calls_on("f", "kept") {
        arguments["append"] = true.into();
        let refusal = bench.call(tool, arguments).await;
        assert!(
            refusal.starts_with("!Not run") && refusal.contains("append"),
            "{refusal}"
        );
    }
    assert_eq!(
        fs::read_to_string(outer.path().join("root/f")).unwrap(),
        "kept"
    );
}

#[test]
fn one_tool_is_picked_by_its_name() {
    let files = Files::new(".").unwrap();

    assert_eq!(files.tool("files_read").unwrap().name(), "files_read");
    assert_has(
        files.tool("files_write").unwrap_err(),
        "no tool `files_write`",
    );
    assert!(files.writable().tool("files_write").is_ok());
}
