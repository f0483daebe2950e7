//! The host's handle of its schedules: list, pause, resume and fire them.

use std::sync::Arc;
use std::time::SystemTime;

use schemars::JsonSchema;
use serde::Serialize;

use super::definition::{CompiledSchedule, Schedule, compile};
use super::firing;
use super::record::{self, StoredFiring};
use super::status::{Firing, optional_time};
use crate::Error;
use crate::clock::Clock;
use crate::runtime::api::run::Run;
use crate::runtime::api::runtime::Runtime;
use crate::runtime::api::threads::Threads;
use crate::util::{excerpt, suggest, time_of};

impl Runtime {
    /// Its [schedules](crate::RuntimeBuilder::schedule): list, pause, resume and fire them.
    pub fn schedules(&self) -> Schedules {
        Schedules {
            schedules: self.handle.schedules.clone(),
            threads: self.threads(),
            clock: self.handle.context.services.clock.clone(),
            runtime: Some(self.clone()),
            until_idle: false,
        }
    }
}

/// The schedules of a team. Their state is in the store, so it is the same on every node.
#[derive(Clone)]
pub struct Schedules {
    schedules: Arc<[CompiledSchedule]>,
    threads: Threads,
    clock: Clock,
    runtime: Option<Runtime>,
    until_idle: bool,
}

/// Where a schedule stands. In JSON, times are RFC 3339 in UTC.
#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct ScheduleInfo {
    /// Its name.
    pub name: String,
    /// Its cron line.
    pub cron: String,
    /// The time zone of that line.
    pub zone: String,
    /// Whether it is paused.
    pub paused: bool,
    /// Its next due time, unless it is paused.
    #[serde(serialize_with = "optional_time")]
    #[schemars(with = "Option<String>")]
    pub next: Option<SystemTime>,
    /// Its latest firing.
    pub last: Option<Firing>,
    /// How often it was due since then while that was still at work.
    pub skipped: u64,
}

impl Schedules {
    /// These schedules in the store of `threads`, for a program that runs no team. It can do all
    /// but fire them.
    pub fn new(
        threads: Threads,
        schedules: impl IntoIterator<Item = Schedule>,
    ) -> Result<Self, Error> {
        Ok(Self {
            schedules: compile(schedules)?,
            threads,
            clock: Clock::default(),
            runtime: None,
            until_idle: false,
        })
    }

    /// Makes the runs that it [fires](Self::fire) wait for their background tasks, as
    /// [`Thread::until_idle`](crate::Thread::until_idle) does.
    #[must_use]
    pub fn until_idle(self) -> Self {
        Self {
            until_idle: true,
            ..self
        }
    }

    /// Whether a schedule that is not for `user` asks on this thread. If they began that thread, they
    /// could read its runs.
    pub fn reserves(&self, thread: &str, user: &str) -> bool {
        let mut schedules = self.schedules.iter().map(|it| &it.schedule);
        schedules.any(|it| it.thread.as_deref() == Some(thread) && it.user.as_deref() != Some(user))
    }

    /// All of them, in the order in which they were added.
    pub async fn list(&self) -> Result<Vec<ScheduleInfo>, Error> {
        let mut all = Vec::new();
        for compiled in &*self.schedules {
            all.push(self.info(compiled).await?);
        }
        Ok(all)
    }

    /// The one with this name.
    pub async fn get(&self, name: &str) -> Result<ScheduleInfo, Error> {
        self.info(self.find(name)?).await
    }

    /// Keeps it from firing, on every node and after a restart. A run that has begun goes on.
    pub async fn pause(&self, name: &str) -> Result<(), Error> {
        self.find(name)?;
        record::update(&*self.threads.store, name, |record| record.paused = true).await
    }

    /// Lets it fire again. The due times of its pause are not made up for.
    pub async fn resume(&self, name: &str) -> Result<(), Error> {
        self.find(name)?;
        let now = self.clock.now();
        record::update(&*self.threads.store, name, |record| {
            if record.paused {
                record.paused = false;
                record.pass(now);
            }
        })
        .await
    }

    /// Fires it now, even if it is paused, and returns when the prompt is stored. The run goes on
    /// if it is dropped.
    ///
    /// Fails with [`Error::Conflict`] while the schedule's last run is still at work.
    pub async fn fire(&self, name: &str) -> Result<Run, Error> {
        let schedule = &self.find(name)?.schedule;
        let Some(runtime) = &self.runtime else {
            return Err(Error::Config("only a runtime can fire a schedule".into()));
        };
        if !runtime.is_ready() {
            return Err(Error::ShutDown);
        }
        let pending = self.begin(runtime, schedule).await?;
        let mut thread = runtime.thread(&pending.thread);
        thread.until_idle = self.until_idle;
        // If the run is stored and the record is not, the next look at the record settles it.
        firing::send(runtime, &thread, schedule, &pending)
            .await?
            .run
    }

    /// Begins a firing by hand. If one is pending, it gives that one to be sent in its place.
    async fn begin(&self, runtime: &Runtime, schedule: &Schedule) -> Result<StoredFiring, Error> {
        let store = &*self.threads.store;
        let name = &schedule.name;
        loop {
            let mut loaded = record::load(store, name).await?;
            if let Some(pending) = loaded.record.pending() {
                if record::settle_if_stored(store, name, pending).await? {
                    continue;
                }
                return Ok(pending.clone());
            }
            if let Some(last) = &loaded.record.last {
                let last = Firing::read(&self.threads, last).await?;
                if last.is_at_work(self.clock.now()) {
                    return Err(Error::Conflict(format!(
                        "the last run of schedule `{name}` is {} on thread `{}`; let it end, or \
                         cancel it",
                        last.status.as_str(),
                        last.thread
                    )));
                }
            }
            let planned = firing::plan(runtime, schedule, None);
            loaded.record.begin(planned.clone());
            if loaded.save().await? {
                return Ok(planned);
            }
        }
    }

    async fn info(&self, compiled: &CompiledSchedule) -> Result<ScheduleInfo, Error> {
        let CompiledSchedule { schedule, timing } = compiled;
        let loaded = record::load(&*self.threads.store, &schedule.name).await?;
        let record = loaded.record;
        let next = timing.next_after(record.through().max(self.clock.now()));
        let last = match &record.last {
            Some(last) => Some(Firing::read(&self.threads, last).await?),
            None => None,
        };
        Ok(ScheduleInfo {
            name: schedule.name.clone(),
            cron: schedule.spec.cron.clone(),
            zone: schedule.spec.zone.clone(),
            paused: record.paused,
            next: next.filter(|_| !record.paused).map(time_of),
            last,
            skipped: record.skipped,
        })
    }

    fn find(&self, name: &str) -> Result<&CompiledSchedule, Error> {
        let found = self.schedules.iter().find(|it| it.schedule.name == name);
        found.ok_or_else(|| {
            let hint = suggest(name, self.schedules.iter().map(|it| it.schedule.name()));
            let name = excerpt(name, 100);
            Error::NotFound(format!("there is no schedule `{name}`; {hint}"))
        })
    }
}

impl std::fmt::Debug for Schedules {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let names: Vec<_> = self.schedules.iter().map(|it| it.schedule.name()).collect();
        f.debug_tuple("Schedules").field(&names).finish()
    }
}
