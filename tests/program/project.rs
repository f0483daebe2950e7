//! A folder to run the program in, with nothing of the developer's environment.

use std::path::PathBuf;
use std::process::Stdio;

use axum::response::Response;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};

use crate::server::{Server, calls, says};

pub(crate) const PROGRAM: &str = env!("CARGO_BIN_EXE_greenroom");
pub(crate) const KEY: &str = "sk-test-0123456789abcdef";
pub(crate) const EXPERTS: &str = include_str!("../../examples/teams/experts.toml");

pub(crate) struct Project {
    folder: TempDir,
    pub(crate) env: Vec<(&'static str, String)>,
}

#[derive(Debug)]
pub(crate) struct Ran {
    pub(crate) code: Option<i32>,
    pub(crate) out: String,
    pub(crate) err: String,
}

impl Project {
    /// A folder with `team.toml`, whose default model is at `url`.
    pub(crate) fn new(team: &str, url: &str) -> Self {
        let env = vec![
            ("OPENAI_BASE_URL", url.into()),
            ("OPENAI_API_KEY", KEY.into()),
        ];
        let project = Self {
            folder: tempfile::tempdir().unwrap(),
            env,
        };
        project.write("team.toml", team);
        project
    }

    pub(crate) fn path(&self, file: &str) -> PathBuf {
        self.folder.path().join(file)
    }

    pub(crate) fn write(&self, file: &str, content: impl AsRef<[u8]>) {
        std::fs::write(self.path(file), content).unwrap();
    }

    pub(crate) fn spawn(&self, args: &[&str]) -> Child {
        self.start(program(args))
    }

    /// Like `spawn`, with a pipe as its standard input.
    pub(crate) fn spawn_piped(&self, args: &[&str]) -> Child {
        self.prepare(program(args))
            .stdin(Stdio::piped())
            .spawn()
            .unwrap()
    }

    pub(crate) fn start(&self, command: Command) -> Child {
        self.prepare(command).spawn().unwrap()
    }

    fn prepare(&self, mut command: Command) -> Command {
        command
            .current_dir(&self.folder)
            .env_clear()
            .envs(self.env.clone())
            .kill_on_drop(true);
        command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
    }

    pub(crate) async fn run(&self, args: &[&str]) -> Ran {
        self.pipe("", args).await
    }

    pub(crate) async fn pipe(&self, input: &str, args: &[&str]) -> Ran {
        let mut child = self.spawn_piped(args);
        child
            .stdin
            .take()
            .unwrap()
            .write_all(input.as_bytes())
            .await
            .unwrap();
        Ran::of(child).await
    }
}

fn program(args: &[&str]) -> Command {
    let mut command = Command::new(PROGRAM);
    command.args(args);
    command
}

impl Ran {
    pub(crate) async fn of(child: Child) -> Self {
        let output = child.wait_with_output().await.unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            code: output.status.code(),
            out: text(output.stdout),
            err: text(output.stderr),
        }
    }

    /// Checks the exit code and all of standard output.
    #[track_caller]
    pub(crate) fn gave(&self, code: i32, out: &str) -> &Self {
        assert_eq!((self.code, &*self.out), (Some(code), out), "{}", self.err);
        self
    }

    #[track_caller]
    pub(crate) fn noted(&self, part: &str) -> &Self {
        assert!(
            self.err.contains(part),
            "expected {part:?} in {:?}",
            self.err
        );
        self
    }

    pub(crate) fn events(&self) -> Vec<Value> {
        self.out
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }
}

/// A model that calls every tool that it is offered, and then answers with all that it has been
/// told.
pub(crate) fn dutiful(body: &Value) -> Response {
    // A local server is also asked for its model's window.
    let Some(messages) = body["messages"].as_array() else {
        return crate::server::refuses(404, Value::Null);
    };
    let tools = body["tools"]
        .as_array()
        .into_iter()
        .flatten()
        .map(|tool| tool["function"]["name"].as_str().unwrap());
    let wanted: Vec<_> = tools
        .map(|name| (name, json!({"question": name})))
        .collect();
    if messages.last().unwrap()["role"] == "user" && !wanted.is_empty() {
        return calls(&wanted);
    }
    let told = messages
        .iter()
        .filter(|message| message["role"] == "user" || message["role"] == "tool");
    says(
        &told
            .map(|message| message["content"].as_str().unwrap())
            .collect::<Vec<_>>()
            .join(" "),
    )
}

pub(crate) async fn dutiful_server() -> Server {
    Server::replying(|body, _| dutiful(body)).await
}

/// A model that makes the call that its prompt spells out, and answers with the result.
pub(crate) fn obedient(body: &Value) -> Response {
    let Some(last) = body["messages"].as_array().and_then(|all| all.last()) else {
        return dutiful(body);
    };
    let text = last["content"].as_str().unwrap();
    match serde_json::from_str::<(String, Value)>(text) {
        Ok((tool, arguments)) => calls(&[(tool.as_str(), arguments)]),
        Err(_) => says(text),
    }
}

pub(crate) async fn obedient_server() -> Server {
    Server::replying(|body, _| obedient(body)).await
}
