//! The runs of a stored thread.

use std::ops::ControlFlow::Continue;
use std::time::SystemTime;

use super::threads::Threads;
use crate::id::LogId;
use crate::journal::read;
use crate::turn::Record;
use crate::util::time_of;
use crate::{Error, Status};

/// A run in the list of a thread's [runs](Threads::runs).
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct RunSummary {
    /// Its id.
    pub id: String,
    /// How it ended, or that it waits. `None` while it is at work or interrupted.
    pub status: Option<Status>,
    /// The [position](crate::Snapshot::positions) of its prompt.
    pub position: u64,
    /// The [id](crate::Ask::message_id) that its prompt was given.
    pub message_id: Option<String>,
    /// When it began, or last ended, began to wait or went on.
    pub updated: SystemTime,
    /// Whether nobody asked for it, and the owner took it to read a background task's result.
    pub is_for_task: bool,
}

impl Threads {
    /// The runs that have begun in a thread, oldest first.
    pub async fn runs(&self, thread: &str) -> Result<Vec<RunSummary>, Error> {
        let mut runs = Vec::<RunSummary>::new();
        read::scan(&*self.store, thread, Some(&LogId::main()), 0, |entry| {
            let envelope = read::decode(entry)?;
            let updated = time_of(envelope.at);
            let status = match envelope.record {
                Record::Opened { id, params, .. } => {
                    let params = params.unwrap_or_default();
                    runs.push(RunSummary {
                        id: id.run().to_string(),
                        status: None,
                        position: entry.position,
                        updated,
                        is_for_task: params.task_turns > 0,
                        message_id: params.message_id.as_deref().map(Into::into),
                    });
                    None
                }
                Record::Resumed | Record::Reopened => None,
                Record::Paused => Some(Status::Waiting),
                Record::Ended { ending, .. } => Some(ending.status()),
                _ => return Ok(Continue(())),
            };
            if let Some(run) = runs.last_mut() {
                run.status = status;
                run.updated = updated;
            }
            Ok(Continue(()))
        })
        .await?;
        Ok(runs)
    }
}
