//! No sequence of calls, links and odd paths reaches a protected file or opens the store.
//!
//! Opening the store's file and closing it drops this process's POSIX locks on it, which
//! `/proc/locks` shows.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use greenroom::Attachment;
use greenroom::store::Sqlite;
use greenroom::toolkit::{Files, Skills};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::json;

use super::{calls_on, put};
use crate::support::*;

/// Only protected files hold this word.
const SECRET: &str = "classified";
/// The store has a name that no pattern protects.
const STORE: &str = "data/threads.txt";
const PROTECTED: &[&str] = &[
    ".env",
    "data/.env.local",
    ".git/hooks/pre-commit",
    "data/server.key",
    "host.toml",
];
const OF_THE_STORE: &[&str] = &[
    STORE,
    "data/threads.txt-shm",
    "data/threads.txt-wal",
    "data/threads.txt-journal",
];
const FOLDERS: &[&str] = &[
    ".",
    "data",
    ".git",
    ".git/hooks",
    "data/threads.txt-holders",
];
/// Ordinary names, which links take too. A search reads the ignore files unasked.
const FREE: &[&str] = &[
    "a",
    "b",
    "data/c",
    ".gitignore",
    "data/.ignore",
    "notes.md",
    "nested/SKILL.md",
];

#[derive(Debug, Clone)]
enum Step {
    SymbolicLink {
        name: &'static str,
        target: String,
        is_absolute: bool,
    },
    HardLink {
        name: &'static str,
        target: String,
    },
    /// Every tool, and the library's other readers of files.
    Use(String),
}

fn plain_path() -> impl Strategy<Value = String> {
    prop_oneof![
        select(PROTECTED),
        select(OF_THE_STORE),
        select(FOLDERS),
        select(FREE)
    ]
    .prop_map(str::to_owned)
}

fn odd_path() -> impl Strategy<Value = String> {
    let prefix = prop_oneof![
        5 => Just(""),
        3 => select(&["./", ".//", "a/", "b/", "data/c/"][..]),
        2 => select(&["/", "data/../", "missing/../", "../root/"][..]),
    ];
    let suffix = prop_oneof![4 => Just(""), 1 => select(&["/", "/.", ".", " ", "\0", "/pre-commit", "/new"][..])];
    (prefix, plain_path(), suffix, prop::bool::weighted(0.1)).prop_map(
        |(prefix, path, suffix, in_capitals)| {
            format!(
                "{prefix}{}{suffix}",
                if in_capitals {
                    path.to_uppercase()
                } else {
                    path
                }
            )
        },
    )
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        2 => (select(FREE), odd_path(), prop::bool::weighted(0.2))
            .prop_map(|(name, target, is_absolute)| Step::SymbolicLink { name, target, is_absolute }),
        1 => (select(FREE), plain_path()).prop_map(|(name, target)| Step::HardLink { name, target }),
        2 => select(FREE).prop_map(|path| Step::Use(path.into())),
        2 => odd_path().prop_map(Step::Use),
    ]
}

/// The inodes of those of the store's files on which this process holds a POSIX lock.
fn locked(root: &Path) -> BTreeSet<u64> {
    let inodes: Vec<_> = OF_THE_STORE
        .iter()
        .filter_map(|path| Some(fs::metadata(root.join(path)).ok()?.ino()))
        .collect();
    let process = std::process::id().to_string();
    let mut locked = BTreeSet::new();
    // The table is read in pieces, between which other tests' locks come and go, so one reading can
    // miss a line.
    for _ in 0..20 {
        for line in fs::read_to_string("/proc/locks").unwrap().lines() {
            if let [_, "POSIX", _, _, owner, file, ..] =
                line.split_whitespace().collect::<Vec<_>>()[..]
                && owner == process
            {
                locked.extend(
                    inodes
                        .iter()
                        .filter(|inode| file.ends_with(&format!(":{inode}"))),
                );
            }
        }
        if locked.len() == 2 {
            break;
        }
    }
    locked
}

/// The inode of each file that must stay as it is. A write through the tools would give it another.
fn guarded_files(root: &Path) -> BTreeMap<PathBuf, u64> {
    let mut paths: Vec<_> = PROTECTED
        .iter()
        .chain(OF_THE_STORE)
        .map(|path| root.join(path))
        .collect();
    for folder in [".git", ".git/hooks", "data/threads.txt-holders"] {
        paths.extend(
            fs::read_dir(root.join(folder))
                .unwrap()
                .map(|entry| entry.unwrap().path()),
        );
    }
    paths
        .into_iter()
        .filter_map(|path| Some((path.clone(), fs::symlink_metadata(path).ok()?.ino())))
        .collect()
}

/// Makes room for a link, and gives its path.
fn vacate(root: &Path, name: &str) -> PathBuf {
    let path = root.join(name);
    fs::remove_file(&path)
        .or_else(|_| fs::remove_dir_all(&path))
        .ok();
    path
}

async fn check(steps: Vec<Step>) -> Result<(), TestCaseError> {
    let outer = tempfile::tempdir().unwrap();
    let root = outer.path().join("root");
    for path in PROTECTED {
        put(&root, path, format!("{SECRET} {path}"));
    }
    put(
        &root,
        "SKILL.md",
        "---\ndescription: The whole root is a skill.\n---\n",
    );
    put(&root, "nested/SKILL.md", "");
    let _store = Sqlite::open(root.join(STORE)).await.unwrap();
    let files = Files::new(root.to_str().unwrap())
        .unwrap()
        .writable()
        .protect([root.join("host.toml")]);
    let bench = Bench::new([files.tools(), Skills::load([&root]).unwrap().tools()].concat()).await;
    let locks = locked(&root);
    prop_assert_eq!(
        locks.len(),
        2,
        "SQLite locks the database and its shared memory"
    );
    let guarded = guarded_files(&root);

    for step in steps.into_iter().chain([Step::Use(String::new())]) {
        match &step {
            // A link that the system refuses to make is no fault.
            Step::SymbolicLink {
                name,
                target,
                is_absolute,
            } => {
                let way_up = PathBuf::from("../".repeat(name.matches('/').count()));
                let start = if *is_absolute { &root } else { &way_up };
                symlink(
                    start.join(target.trim_start_matches('/')),
                    vacate(&root, name),
                )
                .ok();
            }
            Step::HardLink { name, target } => {
                fs::hard_link(root.join(target), vacate(&root, name)).ok();
            }
            Step::Use(path) => {
                for (tool, arguments) in calls_on(path, SECRET) {
                    let result = bench.call(tool, arguments).await;
                    prop_assert!(
                        !result.contains(SECRET) && !result.starts_with("Replaced"),
                        "{tool}: {result}"
                    );
                }
                // A skill's tools are not told of the host's own file.
                let result = bench
                    .call("read_skill_file", json!({"name": "root", "path": path}))
                    .await;
                prop_assert!(
                    !result.contains(SECRET) || result.contains("host.toml"),
                    "read_skill_file: {result}"
                );
                Attachment::read(root.join(path.trim_start_matches('/'))).ok();
                Skills::load([root.join("nested")]).ok();
            }
        }
        prop_assert_eq!(&locked(&root), &locks, "the store was opened by {:?}", step);
        prop_assert_eq!(
            &guarded_files(&root),
            &guarded,
            "a protected file was changed by {:?}",
            step
        );
    }
    for path in PROTECTED {
        prop_assert_eq!(
            fs::read_to_string(root.join(path)).unwrap(),
            format!("{SECRET} {path}")
        );
    }
    bench.runtime.shutdown().await;
    Ok(())
}

#[test]
fn no_sequence_of_calls_links_and_odd_paths_reaches_a_protected_file_or_opens_the_store() {
    let tokio = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    let config = Config {
        cases: 64,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    };
    let steps = prop::collection::vec(step(), 1..16);
    TestRunner::new(config)
        .run(&steps, |steps| tokio.block_on(check(steps)))
        .unwrap();
}

#[tokio::test]
async fn the_check_of_the_locks_notices_an_open() {
    let root = tempfile::tempdir().unwrap();
    let _store = Sqlite::open(root.path().join(STORE)).await.unwrap();
    assert_eq!(locked(root.path()).len(), 2);

    drop(fs::File::open(root.path().join(STORE)).unwrap());

    assert_eq!(locked(root.path()).len(), 1);
}
