//! Schedules, on tokio's paused clock.

mod crashes;
mod definitions;
mod firing;
#[cfg(feature = "server")]
mod routes;
mod times;
mod waits;

use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use greenroom::store::Memory;
use greenroom::testing::{Scripted, Step};
use greenroom::{Agent, Firing, Runtime, RuntimeBuilder, Schedule, ScheduleInfo, Tool};
use tokio::time::Instant;

use crate::support::*;

pub(crate) fn time(text: &str) -> SystemTime {
    humantime::parse_rfc3339_weak(&format!("{text}:00")).unwrap()
}

/// A time of day that moves with tokio's clock, and that a test can set.
#[derive(Clone)]
pub(crate) struct Clock(Arc<Mutex<(SystemTime, Instant)>>);

impl Clock {
    pub(crate) fn at(text: &str) -> Self {
        Self(Arc::new(Mutex::new((time(text), Instant::now()))))
    }

    pub(crate) fn now(&self) -> SystemTime {
        let (time, since) = *self.0.lock().unwrap();
        time + since.elapsed()
    }

    pub(crate) fn jump_to(&self, text: &str) {
        *self.0.lock().unwrap() = (time(text), Instant::now());
    }

    /// Lets time pass until just after that minute has begun.
    async fn run_to(&self, text: &str) {
        tokio::time::sleep(time(text).duration_since(self.now()).unwrap()).await;
        quiesce().await;
    }
}

/// A store, a clock and a model that outlive their runtimes.
struct World {
    store: Memory,
    clock: Clock,
    model: Scripted,
    /// When the model was called, as in `01-04T09:00`.
    calls: Arc<Mutex<Vec<String>>>,
}

impl World {
    fn at(text: &str) -> Self {
        Self::with_model(text, Scripted::new())
    }

    /// After the steps that `model` has, the agent `a` answers at once.
    fn with_model(text: &str, model: Scripted) -> Self {
        let clock = Clock::at(text);
        let calls = Arc::<Mutex<Vec<_>>>::default();
        let step = Step::with({
            let clock = clock.clone();
            let calls = calls.clone();
            move |_| {
                let now = humantime::format_rfc3339(clock.now()).to_string();
                calls.lock().unwrap().push(now[5..16].to_owned());
                greenroom::model::Reply::text("Done.")
            }
        });
        Self {
            store: Memory::new(),
            model: model.always("a", step),
            clock,
            calls,
        }
    }

    fn builder(&self, schedule: Schedule) -> RuntimeBuilder {
        let clock = self.clock.clone();
        let pay = Counter::default().tool("pay").needs_approval();
        let tools = [pay, Tool::ask_user(), Tool::sleep()];
        builder(&self.model, [Agent::new("a").tools(tools), Agent::new("b")])
            .store(self.store.clone())
            .clock(move || clock.now())
            .schedule(schedule)
    }

    async fn start(&self, schedule: Schedule) -> Runtime {
        let runtime = self.builder(schedule).start().await.unwrap();
        quiesce().await;
        runtime
    }

    /// The times at which `a` has answered since this was last called.
    fn answered(&self) -> Vec<String> {
        std::mem::take(&mut self.calls.lock().unwrap())
    }
}

const NEVER: [&str; 0] = [];

fn every(cron: &str) -> Schedule {
    Schedule::new("job", cron, "Go.")
}

fn hourly() -> Schedule {
    every("0 * * * *")
}

async fn info(runtime: &Runtime) -> ScheduleInfo {
    runtime.schedules().get("job").await.unwrap()
}

async fn last(runtime: &Runtime) -> Firing {
    info(runtime).await.last.unwrap()
}
