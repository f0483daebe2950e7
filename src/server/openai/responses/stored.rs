//! Reads a response back from its thread's events.

use std::collections::HashSet;
use std::time::SystemTime;

use serde_json::Value;

use super::id::{ResponseId, Start};
use super::output::Template;
use crate::server::error::ApiError;
use crate::server::openai::reply::Reply;
use crate::server::owner_reply::Delta;
use crate::server::{Caller, Server};
use crate::{Event, EventKind, RunStatus, RunSummary, Status, Usage, Wait, WaitKind};

pub(super) struct StoredResponse {
    /// The thread's user.
    pub(super) user: Option<String>,
    /// Empty if the response was not stored.
    pub(super) run: String,
    /// The position at which it ends, unless it is in progress.
    pub(super) end: Option<u64>,
    /// The position of the thread's last event.
    pub(super) head: u64,
    /// Whether nobody has gone on from it. Its run may have, after an approval or a timer.
    pub(super) is_latest: bool,
    /// Whether the owner is reading a background task's result, in a turn that no request has begun.
    pub(super) is_task_turn_at_work: bool,
    created: Option<SystemTime>,
    status: Option<Status>,
    /// The last that the owners said.
    text: String,
    /// Those that were pending at its end, as far as they began past its id's position.
    pending: Vec<Wait>,
    usage: Usage,
}

impl StoredResponse {
    pub(super) async fn read(
        server: &Server,
        caller: &Caller,
        id: &ResponseId,
    ) -> Result<Self, ApiError> {
        let not_found = || ApiError::not_found("response", &id.to_string());
        let info = match server.require_thread(caller, &id.thread).await {
            Err(error) if error.status().is_client_error() => return Err(not_found()),
            info => info?,
        };
        let threads = server.runtime.threads();
        let events = threads.events(&id.thread, id.after).await?;
        let runs = threads.runs(&id.thread).await?;
        // One that waits is like another response: the next request must not take its place.
        let is_task_turn =
            |run: &&RunSummary| run.is_for_task && run.status != Some(Status::Waiting);
        let task_turns =
            HashSet::<&str>::from_iter(runs.iter().filter(is_task_turn).map(|run| &*run.id));
        let is_unstored = matches!(id.start, Start::Unstored(_));
        let mut response = Self {
            user: info.user,
            run: String::new(),
            end: is_unstored.then_some(id.after),
            head: id.after,
            is_latest: true,
            is_task_turn_at_work: runs
                .last()
                .is_some_and(|run| run.is_for_task && run.status.is_none()),
            created: None,
            status: None,
            text: String::new(),
            pending: Vec::new(),
            usage: Usage::default(),
        };
        for event in &events {
            response.head = event.position.unwrap_or(response.head);
            if !task_turns.contains(&*event.run) {
                response.apply(&id.start, event);
            }
        }
        if response.created.is_none() && !is_unstored {
            return Err(not_found());
        }
        Ok(response)
    }

    pub(super) fn waits(&self) -> bool {
        self.status == Some(Status::Waiting)
    }

    fn apply(&mut self, start: &Start, event: &Event) {
        let is_owners = event.source.as_ref().is_some_and(|it| it.parent.is_none());
        if self.end.is_some() {
            self.is_latest &= !self.is_next_response(event);
            return;
        }
        match &event.kind {
            EventKind::WaitStarted { wait, .. } => self.pending.push(wait.clone()),
            EventKind::WaitEnded { id, .. } => self.pending.retain(|wait| wait.id != *id),
            _ => {}
        }
        if self.created.is_none() {
            let is_first = match (start, &event.kind) {
                (Start::Run, EventKind::AgentStarted) => is_owners,
                (Start::Wait(_), EventKind::WaitEnded { id, .. }) => Start::wait(id) == *start,
                _ => false,
            };
            if is_first {
                self.created = Some(event.at);
                self.run = event.run.to_string();
            }
            return;
        }
        if let Some(Delta::Text(text)) = Delta::of(event) {
            text.clone_into(&mut self.text);
        }
        match &event.kind {
            EventKind::ModelReplied { usage, .. } => self.usage.add(*usage),
            EventKind::AgentFinished { status, .. } if is_owners => {
                self.status = Some(status.clone());
                self.end = event.position;
            }
            _ => {}
        }
    }

    /// Whether `event` shows a new run, or the end of a wait that only a client ends.
    fn is_next_response(&self, event: &Event) -> bool {
        match &event.kind {
            EventKind::RunStarted => true,
            EventKind::WaitEnded { id, by, .. } => {
                let mut known = self.pending.iter().filter(|wait| wait.id == *id);
                let is_for_client = |wait: &Wait| {
                    wait.is_client_call() || matches!(wait.kind, WaitKind::Question { .. })
                };
                by.is_some() && known.all(is_for_client)
            }
            _ => false,
        }
    }

    pub(super) async fn to_json(
        &self,
        server: &Server,
        id: &ResponseId,
        model: &str,
    ) -> Result<Value, ApiError> {
        let created = self
            .created
            .ok_or_else(|| ApiError::not_found("response", &id.to_string()))?;
        let template = Template::new(id, model, created);
        let Some(status) = &self.status else {
            return Ok(template.in_progress());
        };
        if let Status::Failed { error } = status {
            return Ok(template.failed(Vec::new(), &error.clone().into()));
        }
        // Only the outcome has a guardrail's text, and the real values in a wait.
        let reply = match server
            .runtime
            .threads()
            .run_status(&id.thread, &self.run)
            .await?
        {
            RunStatus::Finished(now)
                if now.status == *status && (self.is_latest || !self.waits()) =>
            {
                let text = if self.waits() { &self.text } else { &now.text };
                Reply::new(&id.thread, status, text, &now.waits)
            }
            _ => Reply::new(&id.thread, status, &self.text, &self.pending),
        };
        Ok(template.whole(&Reply {
            usage: self.usage,
            ..reply
        }))
    }
}
