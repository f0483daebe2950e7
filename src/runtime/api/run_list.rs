//! The runs of a stored thread.

use std::ops::ControlFlow::Continue;
use std::sync::Arc;
use std::time::SystemTime;

use serde_json::Value;

use super::threads::Threads;
use crate::id::LogId;
use crate::journal::read;
use crate::model::ToolSpec;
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
    /// The [context](crate::Ask::context) that it was asked with, or null.
    pub context: Arc<Value>,
    /// The [agent](crate::Ask::agent) that it was asked of, if one was named.
    pub agent: Option<String>,
    /// The [model](crate::Ask::model) that it was asked with, if one was named.
    pub model: Option<String>,
    /// The [schema](crate::Ask::output_schema) that its answer was asked in.
    pub output_schema: Option<Arc<Value>>,
    /// The [tools](crate::Ask::client_tools) that its caller offered.
    pub client_tools: Vec<ToolSpec>,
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
                    let offered = params.client_tools.iter().flat_map(|client| &client.tools);
                    let client_tools = offered.map(|tool| ToolSpec {
                        name: tool.name.clone(),
                        description: tool.description.clone(),
                        parameters: tool.parameters.json.clone(),
                    });
                    runs.push(RunSummary {
                        id: id.run().to_string(),
                        status: None,
                        position: entry.position,
                        updated,
                        is_for_task: params.task_turns > 0,
                        message_id: params.message_id.as_deref().map(Into::into),
                        agent: params.agent.as_deref().map(Into::into),
                        model: params.model.as_deref().map(Into::into),
                        client_tools: client_tools.collect(),
                        output_schema: params.output.map(|schema| schema.json),
                        context: params.context,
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
