//! The tool `shell`. The tests in `confined` need bubblewrap.

#[cfg(target_os = "linux")]
mod confined;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use greenroom::toolkit::{Command, Files, Printer, Sandbox, Shell, Unconfined};
use greenroom::{Limits, ToolError, async_trait};
use serde_json::json;
use tempfile::TempDir;

use crate::support::*;

/// Every process of a command that begins so holds the file `lock`.
const HOLD_LOCK: &str = "exec 9>lock; flock 9; touch locked;";

/// A folder `root`, within one of the test's own.
struct Place(TempDir);

impl Place {
    fn new(files: &[(&str, &str)]) -> Self {
        let place = Self(tempfile::tempdir().unwrap());
        fs::create_dir(place.path("")).unwrap();
        for (path, text) in files {
            let path = place.path(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        place
    }

    fn path(&self, from_root: &str) -> PathBuf {
        let outer = self.0.path().canonicalize().unwrap();
        match from_root.strip_prefix("../") {
            Some(beside) => outer.join(beside),
            None => outer.join("root").join(from_root),
        }
    }

    fn files(&self) -> Files {
        Files::new(self.path("").to_str().unwrap()).unwrap()
    }

    /// Waits until no process of a command that began with [`HOLD_LOCK`] is left.
    async fn assert_processes_end(&self) {
        assert!(self.path("locked").exists());
        let lock = File::open(self.path("lock")).unwrap();
        eventually(async || lock.try_lock().is_ok()).await;
    }
}

impl Bench {
    async fn sh(&self, command: &str) -> String {
        self.call("shell", json!({"command": command})).await
    }
}

/// A host's sandbox, which keeps the command and prints these pieces.
#[derive(Default)]
struct Recorder {
    pieces: Vec<Vec<u8>>,
    command: Mutex<Command>,
}

#[async_trait]
impl Sandbox for Recorder {
    async fn run(&self, command: &Command, printer: &Printer) -> Result<i32, ToolError> {
        *self.command.lock().unwrap() = command.clone();
        for piece in &self.pieces {
            printer.print(piece);
            quiesce().await;
        }
        Ok(0)
    }
}

#[tokio::test]
async fn a_hosts_sandbox_is_told_what_to_hide() {
    let place = Place::new(&[
        ("a/.env", ""),
        (".git/config", ""),
        (".husky/x", ""),
        ("b", ""),
    ]);
    let sandbox = Arc::new(Recorder::default());
    let shell = Shell::new(&place.files().writable(), sandbox.clone()).env("CI", "1");

    let result = Bench::new(vec![shell.tool()]).await.sh("make").await;

    let mut command = sandbox.command.lock().unwrap().clone();
    command
        .hidden
        .retain(|path| path.starts_with(place.path("")));
    command.hidden.sort();
    assert_eq!(result, "[No output.]");
    assert_eq!(
        (&*command.line, command.writable, command.network),
        ("make", true, false)
    );
    assert_eq!(command.hidden, [place.path(".git"), place.path("a/.env")]);
    assert_eq!(command.read_only, [place.path(".husky")]);
    assert_eq!(command.env, [("CI".into(), "1".into())]);
}

#[tokio::test(start_paused = true)]
async fn whole_lines_are_progress_and_a_secret_is_in_none_however_the_output_is_split() {
    let output = "один\r\nkey hunter2\nend\u{1b}".as_bytes();
    let sandbox = Recorder {
        pieces: output.chunks(3).map(Vec::from).collect(),
        ..Recorder::default()
    };
    let place = Place::new(&[]);
    let shell = Shell::new(&place.files(), sandbox).secret("KEY", "hunter2");
    let bench = Bench::new(vec![shell.tool()]).await;
    let mut run = bench.ask("shell", json!({"command": "x"})).stream();

    let mut reports = crate::progress::reports(&events(&mut run).await);

    reports.retain(|line| !line.is_empty());
    assert_eq!(reports, ["один", "key [secret]"]);
    assert_eq!(run.await.unwrap().text, "один\r\nkey [secret]\nend\u{1b}");
    assert!(!format!("{shell:?}").contains("hunter2"));
}

#[tokio::test]
async fn a_long_output_keeps_its_two_ends_and_its_exit_code() {
    let place = Place::new(&[]);
    let shell = Shell::new(&place.files(), Unconfined);
    let limits = Limits::default().result_bytes(2000);
    let bench = Bench::with(vec![shell.tool()], |team| team.limits(limits)).await;

    let result = bench.sh("seq 200000; exit 3").await;

    assert!(
        result.starts_with("!1\n2\n") && result.len() <= 2001,
        "{result}"
    );
    assert_has(&result, "[Cut: the output has 1288895 bytes.]");
    assert!(result.ends_with("200000\n[Exit code 3.]"), "{result}");
}

#[tokio::test]
async fn a_command_that_no_shell_could_take_is_not_run() {
    let place = Place::new(&[]);
    let bench = Bench::new(vec![Shell::new(&place.files(), Unconfined).tool()]).await;

    for command in ["echo \0", &"x".repeat(200_000)] {
        assert_has(
            bench.sh(command).await,
            "!Not run: a command may have at most",
        );
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn without_a_sandbox_too_a_timeout_ends_all_processes() {
    let place = Place::new(&[]);
    let shell = Shell::new(&place.files(), Unconfined).timeout(Duration::from_secs(1));
    let bench = Bench::new(vec![shell.tool()]).await;

    let result = bench
        .sh(&format!("{HOLD_LOCK} sleep 600 & sleep 600"))
        .await;

    assert_eq!(result, "![It timed out after 1s, and was ended.]");
    place.assert_processes_end().await;
}

fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(path).unwrap()
}
