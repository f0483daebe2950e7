//! Kills a process in the middle of a fan-out, and has a second process finish the run. The model's
//! replies are canned, so it needs no key.
//!
//! ```sh
//! cargo run --example recovery
//! ```

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use greenroom::model::{Progress, Reply, Request};
use greenroom::store::Sqlite;
use greenroom::{Agent, EventKind, Model, ModelError, Runtime, async_trait, json};

type BoxError = Box<dyn std::error::Error>;

const EXPERTS: [&str; 3] = ["python", "rust", "go"];

/// A model that prints each call, so that a repeated one would show.
struct Canned {
    /// Whether the call for `go` hangs, so that the kill finds it in flight.
    hangs: bool,
}

#[async_trait]
impl Model for Canned {
    fn name(&self) -> &str {
        "canned"
    }

    async fn reply(&self, request: &Request, _: &Progress) -> Result<Reply, ModelError> {
        println!("model call: {}", request.agent);
        tokio::time::sleep(Duration::from_millis(400)).await;
        let results = request
            .messages
            .iter()
            .flat_map(|message| message.results());
        let answers: Vec<_> = results.map(|result| result.text.as_str()).collect();
        Ok(match &*request.agent {
            "python" => Reply::text("Python raises."),
            "rust" => Reply::text("Rust returns a Result."),
            "go" if self.hangs => std::future::pending().await,
            "go" => Reply::text("Go returns an error."),
            _ if answers.is_empty() => Reply::calls(
                EXPERTS.map(|name| (format!("ask_{name}"), json!({"question": "Errors?"}))),
            ),
            _ => Reply::text(answers.join(" ")),
        })
    }
}

/// What each of the two processes does.
async fn work(store: &Path, is_first: bool) -> Result<(), BoxError> {
    let runtime = Runtime::builder(Canned { hangs: is_first })
        .agent(Agent::new("lead").subagents(EXPERTS.map(Agent::new)))
        .store(Sqlite::open(store).await?)
        .start()
        .await?;
    let thread = runtime.thread("demo");
    if is_first {
        let mut run = thread.ask("How are errors handled?").stream();
        while let Some(event) = run.next().await {
            if let (EventKind::AgentFinished { .. }, Some(agent)) = (&event.kind, event.agent()) {
                println!("committed: {agent}'s answer");
            }
        }
    } else {
        println!("answer: {}", thread.resume().await?);
    }
    runtime.shutdown().await;
    Ok(())
}

/// Starts this program again, and prints its lines until it ends or has committed two answers.
fn watch(role: &str, store: &Path) -> Result<Child, BoxError> {
    println!("The {role} process:");
    let mut child = Command::new(std::env::current_exe()?)
        .arg(role)
        .arg(store)
        .stdout(Stdio::piped())
        .spawn()?;
    let output = child.stdout.as_mut().ok_or("the process has no output")?;
    let mut answers = 0;
    for line in BufReader::new(output).lines() {
        let line = line?;
        println!("    {line}");
        answers += usize::from(line.starts_with("committed"));
        if answers == 2 {
            break;
        }
    }
    Ok(child)
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    if let [role, store] = &arguments[..] {
        return work(Path::new(store), role == "first").await;
    }
    let folder = tempfile::tempdir()?;
    let store = folder.path().join("store.db");

    let mut first = watch("first", &store)?;
    first.kill()?;
    println!("Killed, {}.", first.wait()?);

    let status = watch("second", &store)?.wait()?;
    if !status.success() {
        return Err(format!("the second process ended with {status}").into());
    }
    Ok(())
}
