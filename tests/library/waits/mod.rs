//! Questions, timers, signals, deferred calls and deadlines.

mod deadlines;
mod deferred;
mod messages;
mod questions;
mod signals;
mod tasks;
#[cfg(feature = "team")]
mod team_files;
mod timers;
mod workflows;

use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use greenroom::model::Reply;
use greenroom::policy::{Action, Guardrail, Kind, Pii, Stage};
use greenroom::store::Memory;
use greenroom::testing::Scripted;
use greenroom::{Agent, Outcome, Runtime, RuntimeBuilder, Tool, json};
use tokio::time::Instant;

use crate::support::*;

/// A clock that goes with tokio's, and can be made to jump.
#[derive(Clone)]
struct TestClock {
    start: Instant,
    jumped: Arc<AtomicI64>,
}

impl TestClock {
    fn now(&self) -> SystemTime {
        let seconds = 1_800_000_000 + self.jumped.load(Ordering::Relaxed);
        SystemTime::UNIX_EPOCH + secs(seconds as u64) + self.start.elapsed()
    }

    fn jump(&self, seconds: i64) {
        self.jumped.fetch_add(seconds, Ordering::Relaxed);
    }
}

/// What outlasts a runtime.
#[derive(Clone)]
struct World {
    model: Scripted,
    agent: Agent,
    store: Memory,
    clock: TestClock,
    finished: Arc<Mutex<Vec<Outcome>>>,
}

impl World {
    fn new(model: &Scripted, agent: Agent) -> Self {
        Self {
            model: model.clone(),
            agent,
            store: Memory::new(),
            clock: TestClock {
                start: Instant::now(),
                jumped: Arc::default(),
            },
            finished: Arc::default(),
        }
    }

    fn builder(&self) -> RuntimeBuilder {
        let clock = self.clock.clone();
        let finished = self.finished.clone();
        builder(&self.model, [self.agent.clone()])
            .store(self.store.clone())
            .clock(move || clock.now())
            .on_finished(move |outcome| {
                finished.lock().unwrap().push(outcome);
                async { Ok(()) }
            })
    }

    async fn start(&self) -> Runtime {
        self.builder().start().await.unwrap()
    }

    /// Starts it as a service does.
    async fn serve(&self) -> Runtime {
        let runtime = self.start().await;
        runtime.resume_interrupted().await.unwrap();
        runtime
    }

    /// The texts of the runs that have ended.
    fn answers(&self) -> Vec<String> {
        let finished = self.finished.lock().unwrap();
        finished.iter().map(|run| run.text.clone()).collect()
    }
}

fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

async fn pass(seconds: u64) {
    tokio::time::sleep(secs(seconds)).await;
    quiesce().await;
}

fn waiter(name: &str) -> Agent {
    Agent::new(name).tools([Tool::ask_user(), Tool::sleep(), Tool::wait_for_signal()])
}

fn pii() -> Pii {
    let pii = Pii::with_key("a key of sixteen bytes").unwrap();
    pii.find(Kind::Email, Action::Placeholder).unwrap()
}

fn no_secrets() -> Guardrail {
    let guardrail = Guardrail::keywords("secrets", ["secret"]).unwrap();
    guardrail.on([Stage::ToolResults])
}

fn question(text: &str) -> Reply {
    Reply::call("ask_user", json!({"question": text}))
}

fn sleep(seconds: u64) -> Reply {
    Reply::call("sleep", json!({"seconds": seconds}))
}

fn signal(name: &str) -> Reply {
    Reply::call("wait_for_signal", json!({"name": name}))
}

fn kinds(outcome: &Outcome) -> Vec<&'static str> {
    outcome
        .waits
        .iter()
        .map(|wait| wait.kind.as_str())
        .collect()
}
