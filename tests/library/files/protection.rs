//! The files that no tool reaches.

use std::fs;
use std::os::unix::fs::symlink;

use greenroom::Attachment;
use greenroom::store::Sqlite;
use greenroom::toolkit::Files;
use serde_json::json;

use super::{calls_on, folder, put};
use crate::support::*;

async fn assert_out_of_reach(bench: &Bench, path: &str, reason: &str) {
    for (tool, arguments) in calls_on(path, "classified") {
        let result = bench.call(tool, arguments).await;
        assert!(
            result.starts_with('!') && result.contains(reason),
            "{tool} of {path}: {result}"
        );
    }
}

#[tokio::test]
async fn secrets_and_hooks_are_neither_read_listed_searched_nor_changed() {
    let paths = [
        ".env",
        "app/.ENV.production",
        "deploy/prod.env",
        ".git/hooks/pre-commit",
        "vendor/lib/.Git/config",
        ".greenroom/notes",
        ".ssh/config",
        ".docker/config.json",
        "id_ed25519",
        "certs/server.KEY",
        ".npmrc",
        "credentials.json",
    ];
    let (outer, bench) = folder(&paths.map(|path| (path, &b"classified"[..]))).await;
    let root = outer.path().join("root");

    for path in paths.into_iter().chain([
        ".env.new",
        "prod.env.bak",
        ".git/hooks/new",
        "./.env/",
        ".git./config",
        ".g\u{200c}it/config",
    ]) {
        assert_out_of_reach(&bench, path.trim_end_matches('/'), "it is protected").await;
    }

    let search = bench
        .call(
            "files_search",
            json!({"query": "classified", "include_ignored": true, "glob": "*"}),
        )
        .await;
    assert_eq!(search, "No line matches.\n[Skipped as protected: 12.]");
    let list = bench.call("files_list", json!({})).await;
    assert_eq!(
        list,
        ".docker/\napp/\ncerts/\ndeploy/\nvendor/\nvendor/lib/\n[Skipped as protected: 12.]"
    );
    assert!(
        paths
            .iter()
            .all(|path| fs::read(root.join(path)).unwrap() == b"classified")
    );
}

#[tokio::test]
async fn a_link_in_either_direction_gives_no_way_to_a_protected_file() {
    let paths = [
        ".env",
        "settings.txt",
        "scripts/check",
        ".git/hooks/post-merge",
    ];
    let (outer, bench) = folder(&paths.map(|path| (path, &b"classified"[..]))).await;
    let root = outer.path().join("root");
    symlink(".env", root.join("soft")).unwrap();
    symlink(".git", root.join("repository")).unwrap();
    symlink(".env.absent", root.join("dangling")).unwrap();
    symlink("settings.txt", root.join(".env.local")).unwrap();
    symlink("../../scripts/check", root.join(".git/hooks/pre-commit")).unwrap();
    fs::hard_link(root.join(".git/hooks/post-merge"), root.join("hard")).unwrap();
    put(&root, "one", "harmless");
    fs::hard_link(root.join("one"), root.join("other")).unwrap();

    for path in [
        "soft",
        "repository/hooks/new",
        "dangling",
        "settings.txt",
        "scripts/check",
        "hard",
    ] {
        assert_out_of_reach(&bench, path, "it is protected").await;
    }
    assert_eq!(
        bench.call("files_read", json!({"path": "other"})).await,
        "harmless\n"
    );
}

#[tokio::test]
async fn a_private_key_is_known_under_any_name_and_a_mention_of_one_is_not() {
    let header = ["-----BEGIN", "PRIVATE KEY-----"].join(" ");
    let account = format!(r#"{{"private_key": "{header}\n{}\n"}}"#, "A".repeat(64));
    let manual = format!("The file begins with {header}.");
    let (_outer, bench) = folder(&[
        ("robot.json", account.as_bytes()),
        ("manual.md", manual.as_bytes()),
    ])
    .await;

    assert_has(
        bench
            .call("files_read", json!({"path": "robot.json"}))
            .await,
        "it is protected",
    );
    assert_has(
        bench
            .call("files_write", json!({"path": "robot.json", "text": ""}))
            .await,
        "it is protected",
    );
    assert_eq!(
        bench
            .call("files_search", json!({"query": "private"}))
            .await,
        format!("manual.md:1: {manual}\n[Skipped as protected: 1.]")
    );
}

#[tokio::test]
async fn the_host_can_protect_more_and_allow_some() {
    let root = tempfile::tempdir().unwrap();
    for path in [
        ".env",
        ".env.example",
        "tests/certs/a.pem",
        "b.pem",
        "host.toml",
        "prompts/a.md",
    ] {
        put(root.path(), path, "classified");
    }
    let files = Files::new(root.path().to_str().unwrap())
        .unwrap()
        .writable();
    let files = files
        .protect([root.path().join("host.toml")])
        .protect_from_changes([root.path().join("prompts")]);
    let bench = Bench::new(files.allow(["./.env.example", "tests/"]).unwrap().tools()).await;

    for path in [".env", "b.pem", "host.toml"] {
        assert_out_of_reach(&bench, path, "it is protected").await;
    }
    assert_eq!(
        bench.call("files_search", json!({"query": "class"})).await,
        ".env.example:1: classified\nprompts/a.md:1: classified\ntests/certs/a.pem:1: \
         classified\n[Skipped as protected: 3.]"
    );
    assert_has(
        bench
            .call("files_write", json!({"path": ".env.example", "text": ""}))
            .await,
        "Wrote",
    );
    assert_has(
        bench
            .call("files_write", json!({"path": "prompts/a.md", "text": ""}))
            .await,
        "can only be read",
    );
}

#[tokio::test]
async fn no_exception_opens_a_store_whether_it_is_in_use_or_not() {
    let root = tempfile::tempdir().unwrap();
    let _store = Sqlite::open(root.path().join("live.txt")).await.unwrap();
    put(root.path(), "old.db", "classified");
    fs::create_dir(root.path().join("old.db-holders")).unwrap();
    // The folder of lock files is as a real store left it.
    for entry in fs::read_dir(root.path().join("live.txt-holders")).unwrap() {
        put(
            &root.path().join("old.db-holders"),
            entry.unwrap().file_name().to_str().unwrap(),
            "",
        );
    }
    fs::hard_link(root.path().join("live.txt"), root.path().join("photo.png")).unwrap();
    let files = Files::new(root.path().to_str().unwrap())
        .unwrap()
        .writable()
        .allow(["*"])
        .unwrap();
    let bench = Bench::new(files.tools()).await;

    for path in [
        "live.txt",
        "live.txt-shm",
        "live.txt-journal",
        "live.txt-holders/x",
        "photo.png",
        "old.db",
        "old.db-wal",
    ] {
        assert_out_of_reach(&bench, path, "belongs to a store").await;
        assert_has(
            Attachment::read(root.path().join(path)).unwrap_err(),
            "belongs to a store",
        );
    }
}

#[tokio::test]
async fn git_hooks_outside_the_git_folder_are_read_but_not_changed() {
    let (_outer, bench) = folder(&[(".husky/pre-commit", b"npm test")]).await;

    assert_has(
        bench
            .call("files_read", json!({"path": ".husky/pre-commit"}))
            .await,
        "npm test",
    );
    for path in [".husky/pre-commit", ".githooks/pre-push"] {
        assert_has(
            bench
                .call("files_write", json!({"path": path, "text": "x"}))
                .await,
            "can only be read",
        );
    }
}
