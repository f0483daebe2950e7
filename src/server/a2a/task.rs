//! A run as a task.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::time::SystemTime;

use axum::http::StatusCode;
use serde_json::json;
use tokio::sync::OnceCell;

use super::error::RpcError;
use crate::a2a::wire::{self, Artifact, Part, Role, State, Task};
use crate::server::error::ApiError;
use crate::server::extract::PathIds;
use crate::server::runs::{self, FoundRun};
use crate::server::wait_text;
use crate::server::{Caller, Server};
use crate::util::precise_timestamp;
use crate::{
    Attachment, EventKind, Message, Outcome, RunStatus, RunSummary, Snapshot, Status, StopReason,
    Wait, WaitKind,
};

/// The id of the artifact that has the answer.
pub(super) const ANSWER: &str = "answer";

/// A request names only the task, so its id holds that of its thread: `RUN:THREAD`.
#[derive(Clone)]
pub(super) struct TaskId {
    pub(super) thread: String,
    pub(super) run: String,
}

impl fmt::Display for TaskId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.run, self.thread)
    }
}

impl FromStr for TaskId {
    type Err = RpcError;

    fn from_str(id: &str) -> Result<Self, RpcError> {
        let (run, thread) = id.split_once(':').ok_or_else(RpcError::no_task)?;
        Ok(Self {
            thread: thread.into(),
            run: run.into(),
        })
    }
}

/// How much of a task a client wants.
pub(super) struct Detail {
    pub(super) has_history: bool,
    pub(super) has_artifacts: bool,
    /// Whether a typed answer may be a data part.
    pub(super) takes_data: bool,
}

impl Detail {
    pub(super) fn with_history(length: Option<usize>) -> Self {
        Self {
            has_history: length != Some(0),
            has_artifacts: true,
            takes_data: true,
        }
    }
}

/// How far a run has come.
pub(super) enum Phase {
    Queued,
    AtWork,
    /// It has ended, or waits.
    Finished(Box<Outcome>),
}

impl Phase {
    pub(super) fn state(&self, caller: &Caller) -> State {
        match self {
            Self::Queued => State::Submitted,
            Self::AtWork => State::Working,
            Self::Finished(outcome) => state_of(&outcome.status, &outcome.waits, caller),
        }
    }

    /// The wait that the caller's next message settles.
    pub(super) fn wait_for(&self, caller: &Caller) -> Option<&Wait> {
        match self {
            Self::Finished(outcome) if outcome.status == Status::Waiting => {
                outcome.waits.iter().find(|wait| is_for(wait, caller))
            }
            _ => None,
        }
    }

    /// What the status says: what the run waits for, or why it has no answer.
    fn note(&self, caller: &Caller) -> Option<(String, Vec<Part>)> {
        let Self::Finished(outcome) = self else {
            return None;
        };
        if let Some(wait) = self.wait_for(caller) {
            return Some((wait.id.clone(), request_for_input(wait)));
        }
        let text = match &outcome.status {
            Status::Waiting => wait_text::describe(outcome.waits.first()?),
            Status::Stopped {
                reason: StopReason::Guardrail { .. },
            } if !outcome.text.is_empty() => outcome.text.clone(),
            Status::Stopped { reason } => format!("Stopped: {reason}."),
            Status::Failed { error } => ApiError::from(error.clone()).message().into(),
            _ => return None,
        };
        Some((format!("{}.status", outcome.run), vec![Part::text(text)]))
    }
}

/// A run that waits for a time, a signal or an operator is still at work, as far as its client goes.
pub(super) fn state_of(status: &Status, waits: &[Wait], caller: &Caller) -> State {
    match status {
        Status::Answered => State::Completed,
        Status::Waiting if waits.iter().any(|wait| is_for(wait, caller)) => State::InputRequired,
        Status::Waiting => State::Working,
        Status::Stopped {
            reason: StopReason::Guardrail { .. },
        } => State::Rejected,
        Status::Cancelled => State::Canceled,
        _ => State::Failed,
    }
}

fn is_for(wait: &Wait, caller: &Caller) -> bool {
    match wait.kind {
        WaitKind::Approval { reserved, .. } => !reserved || caller.is_operator,
        _ => wait.needs_person(),
    }
}

/// The wait in words for a person or a model, and as data for a program.
fn request_for_input(wait: &Wait) -> Vec<Part> {
    let mut parts = vec![Part::text(wait_text::describe(wait))];
    if wait.approval().is_some() {
        parts.push(Part::text("Answer `approve` or `reject`."));
    }
    parts.push(Part::data(json!(wait)));
    parts
}

/// What has been read of a thread, which all its tasks need.
pub(super) struct Context {
    runs: Vec<RunSummary>,
    snapshot: OnceCell<Snapshot>,
}

/// The tasks that one caller may reach.
pub(super) struct Tasks {
    pub(super) server: Arc<Server>,
    pub(super) caller: Caller,
}

impl Tasks {
    pub(super) async fn phase(&self, id: &TaskId) -> Result<Phase, RpcError> {
        let ids = PathIds {
            thread: id.thread.clone(),
            id: id.run.clone(),
        };
        let found = runs::find(&self.server, &self.caller, &ids).await;
        Ok(match &found {
            Ok(FoundRun::Stored(RunStatus::Finished(outcome), _)) => {
                Phase::Finished(outcome.clone())
            }
            Ok(FoundRun::Stored(RunStatus::Queued, _)) => Phase::Queued,
            Ok(FoundRun::Rejected(event)) if let EventKind::RunFinished(outcome) = &event.kind => {
                Phase::Finished(outcome.clone())
            }
            Ok(_) => Phase::AtWork,
            Err(error) if error.status() == StatusCode::NOT_FOUND => {
                return Err(RpcError::no_task());
            }
            Err(error) => return Err(error.clone().into()),
        })
    }

    pub(super) async fn read(&self, id: &TaskId, detail: &Detail) -> Result<Task, RpcError> {
        self.describe(id, &self.phase(id).await?, detail).await
    }

    /// The caller's access has been checked.
    pub(super) async fn describe(
        &self,
        id: &TaskId,
        phase: &Phase,
        detail: &Detail,
    ) -> Result<Task, RpcError> {
        let context = self.context(&id.thread).await?;
        self.describe_in(&context, id, phase, detail).await
    }

    pub(super) async fn context(&self, thread: &str) -> Result<Context, RpcError> {
        Ok(Context {
            runs: self.server.runtime.threads().runs(thread).await?,
            snapshot: OnceCell::new(),
        })
    }

    /// Like [`describe`](Self::describe), for one of several tasks in a `context`.
    pub(super) async fn describe_in(
        &self,
        context: &Context,
        id: &TaskId,
        phase: &Phase,
        detail: &Detail,
    ) -> Result<Task, RpcError> {
        let outcome = match phase {
            Phase::Finished(outcome) => Some(outcome),
            Phase::Queued | Phase::AtWork => None,
        };
        // A message that has answered a question stands for the run that asked it.
        let run = outcome.map_or(&id.run, |outcome| &outcome.run);
        let runs = &context.runs;
        let from_this = &runs[runs.iter().take_while(|it| it.id != *run).count()..];
        let updated = from_this
            .first()
            .map_or_else(SystemTime::now, |it| it.updated);
        let note = phase.note(&self.caller);
        let mut task = Task {
            id: id.to_string(),
            context_id: id.thread.clone(),
            status: wire::Status {
                state: phase.state(&self.caller),
                message: note.map(|(name, parts)| message(id, name, Role::Agent, parts)),
                timestamp: Some(precise_timestamp(updated)),
            },
            artifacts: Vec::new(),
            history: Vec::new(),
        };

        let answer = outcome.filter(|it| detail.has_artifacts && it.status == Status::Answered);
        if !detail.has_history && answer.is_none() {
            return Ok(task);
        }
        let messages = self.messages(&id.thread, context, from_this).await?;
        if let Some(prompt) = messages.first().filter(|_| detail.has_history) {
            let parts = vec![Part::text(prompt.text())];
            let name = from_this.first().and_then(|it| it.message_id.as_ref());
            task.history = vec![message(id, name.unwrap_or(run).clone(), Role::User, parts)];
        }
        if let Some(answer) = answer {
            task.artifacts = artifacts(&answer.text, &messages, detail);
        }
        Ok(task)
    }

    /// The owners' messages in the first of `runs`, from its prompt on.
    async fn messages(
        &self,
        thread: &str,
        context: &Context,
        runs: &[RunSummary],
    ) -> Result<Vec<Message>, RpcError> {
        let Some(run) = runs.first() else {
            return Ok(Vec::new());
        };
        let extent = run.position..runs.get(1).map_or(u64::MAX, |next| next.position);
        let threads = self.server.runtime.threads();
        let snapshot = context
            .snapshot
            .get_or_try_init(|| threads.read(thread))
            .await?;
        let placed = snapshot.messages.iter().zip(&snapshot.positions);
        let within = placed.filter(|(_, position)| extent.contains(*position));
        Ok(within.map(|(message, _)| message.clone()).collect())
    }
}

pub(super) fn message(task: &TaskId, id: String, role: Role, parts: Vec<Part>) -> wire::Message {
    wire::Message {
        message_id: id,
        context_id: task.thread.clone(),
        task_id: task.to_string(),
        role,
        parts,
        metadata: None,
    }
}

/// The answer, and each file that came with it or with a result of the owner's calls.
fn artifacts(answer: &str, messages: &[Message], detail: &Detail) -> Vec<Artifact> {
    let answer = if detail.takes_data {
        Part::data_or_text(answer)
    } else {
        Part::text(answer)
    };
    let mut artifacts = vec![Artifact {
        artifact_id: ANSWER.into(),
        parts: vec![answer],
    }];
    let produced = messages.iter().filter(|it| it.role() != crate::Role::User);
    let mut files = Vec::<&Attachment>::new();
    for file in produced.flat_map(Message::attachments) {
        if !files.contains(&file) {
            files.push(file);
        }
    }
    for (file, number) in files.into_iter().zip(1..) {
        artifacts.push(Artifact {
            artifact_id: format!("file-{number}"),
            parts: vec![Part::file(file)],
        });
    }
    artifacts
}
