//! What has become of a firing, and whether it holds the next one back.

use std::time::{Duration, SystemTime};

use schemars::JsonSchema;
use serde::{Serialize, Serializer};

use super::record::{Stage, StoredFiring};
use crate::runtime::api::threads::{RunStatus, Threads};
use crate::store::{Filter, ThreadStatus};
use crate::util::{time_of, timestamp};
use crate::{Error, Outcome, Status, StoreError};

/// How long after its firing a run that waits without a deadline holds its schedule back. One that
/// nobody answers would otherwise stop the schedule for good. Half a day costs a daily schedule no
/// due time, and lets at most two such runs a day pile up.
const OPEN_WAIT: Duration = Duration::from_hours(12);

/// One ask of a schedule.
#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Firing {
    /// The due time that it was for, unless it was fired by hand.
    #[serde(serialize_with = "optional_time")]
    #[schemars(with = "Option<String>")]
    pub due: Option<SystemTime>,
    /// When it was fired.
    #[serde(serialize_with = "time")]
    #[schemars(with = "String")]
    pub at: SystemTime,
    /// The thread of its run.
    pub thread: String,
    /// The id of its run.
    pub run: String,
    /// Where its run stands.
    pub status: FiringStatus,
    /// Why it failed or was refused.
    pub error: Option<String>,
    /// Whether its run waits, and none of its waits has a deadline.
    #[serde(skip)]
    waits_without_end: bool,
    /// Whether no runtime holds its thread, although there may be something to do or to wake.
    #[serde(skip)]
    pub(super) is_unattended: bool,
}

/// Where the run of a [`Firing`] stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum FiringStatus {
    /// Its prompt is not stored yet.
    Starting,
    /// It waits for its turn on its thread.
    Queued,
    /// A live runtime works on it.
    Running,
    /// It waits for a person, a signal or a time.
    Waiting,
    /// Its runtime stopped in the middle of it.
    Interrupted,
    /// It or the run before it kept crashing, and is left alone until someone resumes it.
    Parked,
    /// It has an answer.
    Answered,
    /// A limit or a middleware ended it.
    Stopped,
    /// It was cancelled, or a new message took its place.
    Cancelled,
    /// It failed, or its thread is damaged.
    Failed,
    /// Its prompt was not taken.
    Refused,
    /// Its thread was deleted.
    Deleted,
}

impl FiringStatus {
    /// Its name, as it serializes.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Starting => "starting",
            Self::Queued => "queued",
            Self::Running => "running",
            Self::Waiting => "waiting",
            Self::Interrupted => "interrupted",
            Self::Parked => "parked",
            Self::Answered => "answered",
            Self::Stopped => "stopped",
            Self::Cancelled => "cancelled",
            Self::Failed => "failed",
            Self::Refused => "refused",
            Self::Deleted => "deleted",
        }
    }
}

impl Firing {
    pub(super) async fn read(threads: &Threads, stored: &StoredFiring) -> Result<Self, Error> {
        let mut firing = Self {
            due: stored.due.map(time_of),
            at: time_of(stored.at),
            thread: stored.thread.clone(),
            run: stored.run.clone(),
            status: FiringStatus::Running,
            error: None,
            waits_without_end: false,
            is_unattended: false,
        };
        match threads.run_status(&stored.thread, &stored.run).await {
            Ok(RunStatus::Running) => {}
            Ok(RunStatus::Finished(outcome)) => firing.take_outcome(&outcome),
            Ok(status @ (RunStatus::Queued | RunStatus::Interrupted)) => {
                let listed = threads.list(&Filter::default().id(&stored.thread)).await?;
                let listed = listed.first().map(|thread| thread.status);
                firing.is_unattended = matches!(
                    listed,
                    Some(ThreadStatus::Interrupted | ThreadStatus::Waiting)
                );
                firing.status = match listed {
                    Some(ThreadStatus::Parked) => FiringStatus::Parked,
                    Some(ThreadStatus::Interrupted) => FiringStatus::Interrupted,
                    _ if status == RunStatus::Queued => FiringStatus::Queued,
                    _ => FiringStatus::Running,
                };
            }
            Err(Error::NotFound(_)) => match &stored.stage {
                Stage::Pending => firing.status = FiringStatus::Starting,
                Stage::Sent => firing.status = FiringStatus::Deleted,
                Stage::Refused(reason) => {
                    firing.status = FiringStatus::Refused;
                    firing.error = Some(reason.clone());
                }
            },
            Err(error @ Error::Store(StoreError::Damaged(_))) => {
                firing.status = FiringStatus::Failed;
                firing.error = Some(error.to_string());
            }
            Err(error) => return Err(error),
        }
        Ok(firing)
    }

    fn take_outcome(&mut self, outcome: &Outcome) {
        self.status = match &outcome.status {
            Status::Answered => FiringStatus::Answered,
            Status::Stopped { .. } => FiringStatus::Stopped,
            Status::Cancelled => FiringStatus::Cancelled,
            Status::Waiting => {
                self.waits_without_end = outcome.waits.iter().all(|wait| wait.due.is_none());
                self.is_unattended = !self.waits_without_end;
                FiringStatus::Waiting
            }
            Status::Failed { error } => {
                self.error = Some(error.to_string());
                FiringStatus::Failed
            }
        };
    }

    /// Whether it counts as still at work, so that its schedule does not fire.
    pub(super) fn is_at_work(&self, now: u64) -> bool {
        use FiringStatus::{Interrupted, Queued, Running, Starting, Waiting};
        if self.waits_without_end {
            let age = time_of(now).duration_since(self.at).unwrap_or_default();
            return age < OPEN_WAIT;
        }
        matches!(
            self.status,
            Starting | Queued | Running | Waiting | Interrupted
        )
    }
}

fn time<S: Serializer>(time: &SystemTime, serializer: S) -> Result<S::Ok, S::Error> {
    timestamp(*time).serialize(serializer)
}

pub(super) fn optional_time<S: Serializer>(
    time: &Option<SystemTime>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    time.map(timestamp).serialize(serializer)
}
