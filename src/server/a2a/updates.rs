//! A task's updates, until it ends or needs its client.
//!
//! The owner's reply goes into the artifact `answer` as it is written. A new reply, or a retry of
//! one, replaces that artifact, so it ends up with the answer alone.

use futures::{Stream, StreamExt, stream};
use serde_json::{Value, json};

use super::error::RpcError;
use super::task::{ANSWER, Detail, Phase, TaskId, Tasks, message};
use crate::a2a::wire::{Artifact, Part, Role, State, Status, Task};
use crate::server::follow::{FollowedRun, is_interrupted, next_change};
use crate::server::owner_reply::Delta;
use crate::util::new_id;
use crate::{Error, Event, EventKind, Outcome};

pub(super) struct Updates {
    tasks: Tasks,
    id: TaskId,
    detail: Detail,
    /// As the client was last told.
    task: Task,
    run: FollowedRun,
    /// The position of the latest event.
    position: u64,
    /// The position up to which the thread has been watched while the run was asleep.
    watched: u64,
    /// Whether the run waits for something other than its client.
    is_asleep: bool,
    /// The text of the artifact `answer`, as the client has it.
    streamed: String,
    /// Whether the next text replaces `streamed`.
    is_reply_over: bool,
}

impl Updates {
    pub(super) fn new(
        tasks: Tasks,
        id: TaskId,
        detail: Detail,
        task: Task,
        run: FollowedRun,
    ) -> Self {
        Self {
            tasks,
            id,
            detail,
            task,
            run,
            position: 0,
            watched: 0,
            is_asleep: false,
            streamed: String::new(),
            is_reply_over: true,
        }
    }

    pub(super) fn into_task(self) -> Task {
        self.task
    }

    pub(super) async fn into_last_task(mut self) -> Result<Task, RpcError> {
        while self.task.status.state.is_at_work() {
            self.next().await?;
        }
        Ok(self.task)
    }

    /// The task, and then its updates.
    pub(super) fn into_stream(self) -> impl Stream<Item = Result<Value, RpcError>> {
        let first = Ok(json!({"task": self.task}));
        let rest = stream::unfold(Some(self), async |updates| {
            let mut updates = updates.filter(|it| it.task.status.state.is_at_work())?;
            Some(match updates.next().await {
                Ok(next) => (next.into_iter().map(Ok).collect(), Some(updates)),
                Err(error) => (vec![Err(error)], None),
            })
        });
        stream::iter([first]).chain(rest.flat_map(stream::iter))
    }

    /// The updates that the run's next event stands for.
    async fn next(&mut self) -> Result<Vec<Value>, RpcError> {
        if std::mem::take(&mut self.is_asleep) {
            self.follow_again().await?;
        }
        let event = self.run.next().await.ok_or(Error::ShutDown)?;
        self.position = event.position.unwrap_or(self.position);
        match event.kind {
            EventKind::RunFinished(outcome) => self.finish(outcome).await,
            _ => Ok(Vec::from_iter(self.translate(&event))),
        }
    }

    /// Waits until the run may have gone on.
    async fn follow_again(&mut self) -> Result<(), Error> {
        let runtime = &self.tasks.server.runtime;
        let TaskId { thread, run } = &self.id;
        self.watched = self.watched.max(self.position);
        if self.watched == 0 {
            // A queued run has no position, and only the runs from the open one on matter to it.
            let runs = runtime.threads().runs(thread).await?;
            let first = runs.iter().find(|it| it.id == *run).or(runs.last());
            self.watched = first.map_or(0, |it| it.position);
        }
        let thread = runtime.thread(thread);
        self.watched = next_change(&thread, run, self.watched).await;
        let run = thread.attach(run).events_after(self.position);
        self.run = FollowedRun::accepted(run, self.tasks.server.health.clone()).await?;
        Ok(())
    }

    fn translate(&mut self, event: &Event) -> Option<Value> {
        match (Delta::of(event), &event.kind) {
            (Some(Delta::Text(text)), _) => Some(self.stream_text(text)),
            (Some(Delta::StartOver), _) => self.clear_text(),
            (Some(Delta::End), _) => {
                self.is_reply_over = true;
                None
            }
            (_, EventKind::Progress { message, .. }) if !message.is_empty() => {
                Some(self.working(Some(message)))
            }
            (_, EventKind::AgentStarted) if self.task.status.state == State::Submitted => {
                Some(self.working(None))
            }
            _ => None,
        }
    }

    async fn finish(&mut self, outcome: Box<Outcome>) -> Result<Vec<Value>, RpcError> {
        if is_interrupted(&outcome) {
            return Err(Error::ShutDown.into());
        }
        let phase = match outcome.status {
            // The waits may be those of the run behind which this one is queued, and a failure of the
            // store has not ended the run.
            crate::Status::Waiting | crate::Status::Failed { .. } => {
                self.tasks.phase(&self.id).await?
            }
            _ => Phase::Finished(outcome),
        };
        self.task = self.tasks.describe(&self.id, &phase, &self.detail).await?;
        self.is_asleep = self.task.status.state.is_at_work();

        let mut updates = Vec::new();
        if self.task.artifacts.is_empty() {
            updates.extend(self.clear_text());
        }
        for artifact in &self.task.artifacts {
            let is_streamed = artifact.parts == [Part::text(&self.streamed)];
            let mut update = if is_streamed {
                self.artifact_update(&answer(""), true)
            } else {
                self.artifact_update(artifact, false)
            };
            update["artifactUpdate"]["lastChunk"] = true.into();
            updates.push(update);
        }
        updates.push(self.status_update());
        Ok(updates)
    }

    fn stream_text(&mut self, text: &str) -> Value {
        let appends = !std::mem::take(&mut self.is_reply_over);
        if !appends {
            self.streamed.clear();
        }
        self.streamed += text;
        self.artifact_update(&answer(text), appends)
    }

    fn clear_text(&mut self) -> Option<Value> {
        self.is_reply_over = true;
        let has_text = !std::mem::take(&mut self.streamed).is_empty();
        has_text.then(|| self.artifact_update(&answer(""), false))
    }

    fn working(&mut self, note: Option<&str>) -> Value {
        let parts = note.map(|note| vec![Part::text(note)]);
        self.task.status = Status {
            state: State::Working,
            message: parts.map(|parts| message(&self.id, new_id(), Role::Agent, parts)),
            timestamp: None,
        };
        self.status_update()
    }

    fn status_update(&self) -> Value {
        json!({"statusUpdate": {
            "taskId": self.task.id,
            "contextId": self.task.context_id,
            "status": self.task.status,
        }})
    }

    fn artifact_update(&self, artifact: &Artifact, append: bool) -> Value {
        json!({"artifactUpdate": {
            "taskId": self.task.id,
            "contextId": self.task.context_id,
            "artifact": artifact,
            "append": append,
        }})
    }
}

fn answer(text: &str) -> Artifact {
    Artifact {
        artifact_id: ANSWER.into(),
        parts: vec![Part::text(text)],
    }
}
