//! A schedule as the host defines it, and its checks.

use std::collections::HashSet;
use std::sync::Arc;

use serde::Serialize;
use serde_json::Value;

use super::timing::{Timing, TimingSpec};
use crate::Error;
use crate::runtime::api::checks;
use crate::runtime::context::RuntimeContext;
use crate::state::storable;
use crate::util::excerpt;

/// A prompt that a [runtime](crate::RuntimeBuilder::schedule) asks at the times of a cron line.
///
/// ```
/// let digest = greenroom::Schedule::new("digest", "0 9 * * MON-FRI", "Write the daily digest.")
///     .zone("Europe/Berlin");
/// assert!(digest.check().is_ok());
/// ```
#[derive(Debug, Clone)]
#[must_use = "a schedule does nothing until it is added to a runtime"]
pub struct Schedule {
    pub(super) name: String,
    pub(super) spec: TimingSpec,
    pub(super) prompt: String,
    pub(super) agent: Option<String>,
    pub(super) user: Option<String>,
    pub(super) thread: Option<String>,
    pub(super) context: Result<Value, String>,
}

/// A schedule that has passed its checks.
#[derive(Debug)]
pub(in crate::runtime::api) struct CompiledSchedule {
    pub(super) schedule: Schedule,
    pub(super) timing: Timing,
}

impl Schedule {
    /// `cron` has five fields (minute, hour, day, month, weekday), or six with the seconds first.
    /// The store knows the schedule by `name`.
    pub fn new(
        name: impl Into<String>,
        cron: impl Into<String>,
        prompt: impl Into<String>,
    ) -> Self {
        Self {
            name: name.into(),
            spec: TimingSpec {
                cron: cron.into(),
                zone: "UTC".into(),
            },
            prompt: prompt.into(),
            agent: None,
            user: None,
            thread: None,
            context: Ok(Value::Null),
        }
    }

    /// The time zone of its cron line, such as `Europe/Berlin`. Default: UTC.
    pub fn zone(mut self, zone: impl Into<String>) -> Self {
        self.spec.zone = zone.into();
        self
    }

    /// The [agent](crate::Ask::agent) that is asked. Default: the thread's owner.
    pub fn agent(mut self, agent: impl Into<String>) -> Self {
        self.agent = Some(agent.into());
        self
    }

    /// The [user](crate::Ask::user) whom it asks for, and whose its threads are.
    pub fn user(mut self, user: impl Into<String>) -> Self {
        self.user = Some(user.into());
        self
    }

    /// The thread that it asks on. Default: a new one each time.
    ///
    /// The prompt queues behind a run that is at work or waits there. If the thread has a user, it
    /// must be the schedule's.
    pub fn thread(mut self, thread: impl Into<String>) -> Self {
        self.thread = Some(thread.into());
        self
    }

    /// The [context](crate::Ask::context) of its runs.
    pub fn context(mut self, context: impl Serialize) -> Self {
        self.context = storable(context);
        self
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Checks all of it that does not depend on a team, as a runtime does when it starts.
    pub fn check(&self) -> Result<(), Error> {
        self.checked_timing().map(drop)
    }

    /// Fails unless `cron` is a cron line that matches some time.
    pub fn check_cron(cron: &str) -> Result<(), Error> {
        let spec = TimingSpec {
            cron: cron.into(),
            zone: "UTC".into(),
        };
        Timing::parse(&spec).map(drop).map_err(Error::Config)
    }

    fn checked_timing(&self) -> Result<Timing, Error> {
        let ids = [
            ("schedule's", Some(&self.name)),
            ("user", self.user.as_ref()),
            ("thread", self.thread.as_ref()),
        ];
        for (kind, id) in ids {
            if let Some(id) = id {
                checks::id(kind, id).map_err(|fault| self.wrong(fault))?;
            }
        }
        if self.prompt.trim().is_empty() {
            return Err(self.wrong("the prompt is empty"));
        }
        if let Err(fault) = &self.context {
            return Err(self.wrong(format!("the context cannot be kept: {fault}")));
        }
        Timing::parse(&self.spec).map_err(|fault| self.wrong(fault))
    }

    fn wrong(&self, fault: impl std::fmt::Display) -> Error {
        let name = excerpt(&self.name, 100);
        Error::Config(format!("schedule `{name}`: {fault}"))
    }
}

impl CompiledSchedule {
    /// Fails if `runtime` would refuse every one of its asks.
    pub(in crate::runtime::api) fn check_for(&self, runtime: &RuntimeContext) -> Result<(), Error> {
        let schedule = &self.schedule;
        let check = || {
            if let Some(agent) = &schedule.agent {
                runtime.team.check_name(agent)?;
            }
            checks::size(&runtime.limits, "the prompt", schedule.prompt.len())?;
            checks::value(&runtime.limits, "the context", schedule.context.clone())?;
            Ok::<_, Error>(())
        };
        check().map_err(|fault| schedule.wrong(fault))
    }
}

pub(in crate::runtime::api) fn compile(
    schedules: impl IntoIterator<Item = Schedule>,
) -> Result<Arc<[CompiledSchedule]>, Error> {
    let mut names = HashSet::new();
    let mut compiled = Vec::new();
    for schedule in schedules {
        let timing = schedule.checked_timing()?;
        if !names.insert(schedule.name.clone()) {
            return Err(schedule.wrong("another schedule has the same name"));
        }
        compiled.push(CompiledSchedule { schedule, timing });
    }
    Ok(compiled.into())
}
