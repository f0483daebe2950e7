//! A team, and a scripted model for it. `testing::Scripted` keeps every request, which would count
//! as the runtime's memory.

use std::sync::Arc;
use std::time::{Duration, Instant};

use greenroom::model::{Progress, Reply, Request};
use greenroom::store::Sqlite;
use greenroom::{Agent, Limits, Model, ModelError, Role, Runtime, RuntimeBuilder, async_trait};
use serde_json::json;
use tempfile::TempDir;
use tokio::sync::{Barrier, mpsc};

const ANSWER: &str = "The evidence on this question points one way on balance.";

/// What an expert waits for before it answers.
pub enum Wait {
    Nothing,
    Time(Duration),
    /// All who share the barrier, so that they are alive at once.
    Others(Arc<Barrier>),
    /// Its end. It first says when it was called.
    ForEver(mpsc::UnboundedSender<Instant>),
}

/// The lead asks the expert `width` times at once. A prompt that names a transfer has that called
/// instead.
pub struct Script {
    pub width: usize,
    pub wait: Wait,
}

#[async_trait]
impl Model for Script {
    fn name(&self) -> &str {
        "script"
    }

    async fn reply(&self, request: &Request, _: &Progress) -> Result<Reply, ModelError> {
        if &*request.agent == "expert" {
            match &self.wait {
                Wait::Nothing => {}
                Wait::Time(time) => tokio::time::sleep(*time).await,
                Wait::Others(all) => _ = all.wait().await,
                Wait::ForEver(calls) => {
                    calls.send(Instant::now()).ok();
                    std::future::pending().await
                }
            }
        }
        let prompt = request
            .messages
            .last()
            .filter(|last| last.role() == Role::User)
            .map(|last| last.text());
        let ask = |reply: Reply, _| {
            reply.and_call("ask_expert", json!({"question": "What is your view?"}))
        };
        Ok(match prompt {
            Some(tool) if tool.starts_with("transfer_to_") => Reply::call(tool, json!({})),
            Some(_) if &*request.agent == "lead" && self.width > 0 => {
                (0..self.width).fold(Reply::default(), ask)
            }
            _ => Reply::text(ANSWER),
        })
    }
}

impl Script {
    pub fn instant(width: usize) -> Self {
        Self {
            width,
            wait: Wait::Nothing,
        }
    }

    /// The team on the memory store, with room for its fan-out.
    pub fn team(self, limits: Limits) -> RuntimeBuilder {
        let limits = limits
            .calls_per_step(self.width.max(1))
            .subagents(self.width)
            .model_calls(u64::MAX);
        let agent = |name| Agent::new(name).instructions("Be brief.");
        let agents = [
            agent("lead").subagent(agent("expert")).handoff("deputy"),
            agent("deputy").handoff("lead"),
        ];
        Runtime::builder(self).agents(agents).limits(limits)
    }
}

/// Where a benchmark keeps its threads. A file lies with the build, since the temporary folder may
/// not be a disk.
pub enum Place {
    Memory,
    Sqlite(TempDir),
}

impl Place {
    pub fn both() -> [(&'static str, Self); 2] {
        [("memory", Self::Memory), ("sqlite", Self::Sqlite(folder()))]
    }

    pub async fn start(&self, team: RuntimeBuilder) -> Runtime {
        let team = match self {
            Self::Memory => team,
            Self::Sqlite(folder) => {
                team.store(Sqlite::open(folder.path().join("store.db")).await.unwrap())
            }
        };
        team.start().await.unwrap()
    }
}

pub fn folder() -> TempDir {
    TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

/// Runs `ask` to its end, and checks that every call was made.
pub async fn answered(ask: greenroom::Ask, model_calls: usize) {
    let outcome = ask.await.unwrap();
    assert_eq!(
        (&*outcome.text, outcome.usage.model_calls),
        (ANSWER, model_calls as u64)
    );
}

/// Whether this is `cargo bench`, and not the small run of `cargo test`.
pub fn is_full() -> bool {
    std::env::args().any(|argument| argument == "--bench")
}
