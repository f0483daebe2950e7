//! The tables under `[schedules]`.

use serde::Deserialize;
use toml::Spanned;

use crate::source::Source;
use crate::{Error, Schedule};

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a schedule's table")]
pub(super) struct ScheduleTable {
    cron: Spanned<String>,
    zone: Option<Spanned<String>>,
    prompt: Spanned<String>,
    pub(super) agent: Option<Spanned<String>>,
    user: Option<Spanned<String>>,
    thread: Option<Spanned<String>>,
    context: Option<serde_json::Value>,
}

impl ScheduleTable {
    /// Checks the schedule after each key, so that an error points at the key that caused it. The
    /// agent's name is left to the caller.
    pub(super) fn build(&self, name: &Spanned<String>, source: &Source) -> Result<Schedule, Error> {
        let checked = |schedule: Schedule, key: &Spanned<String>| match schedule.check() {
            Ok(()) => Ok(schedule),
            Err(error) => Err(source.at(key, error)),
        };
        let Self { cron, prompt, .. } = self;
        Schedule::check_cron(cron.get_ref()).map_err(|error| source.at(cron, error))?;
        if prompt.get_ref().trim().is_empty() {
            return Err(source.at(prompt, "the prompt is empty"));
        }
        let schedule = Schedule::new(name.get_ref(), cron.get_ref(), prompt.get_ref().trim());
        let mut schedule = checked(schedule.context(&self.context), name)?;
        if let Some(zone) = &self.zone {
            schedule = checked(schedule.zone(zone.get_ref()), zone)?;
        }
        if let Some(user) = &self.user {
            schedule = checked(schedule.user(user.get_ref()), user)?;
        }
        if let Some(thread) = &self.thread {
            schedule = checked(schedule.thread(thread.get_ref()), thread)?;
        }
        if let Some(agent) = &self.agent {
            schedule = schedule.agent(agent.get_ref());
        }
        Ok(schedule)
    }
}
