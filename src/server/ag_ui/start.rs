//! Finds out whether a request begins a run, carries one on or repeats one, and does that.

use std::collections::{HashMap, HashSet};

use axum::http::StatusCode;
use serde_json::{Value, json};

use super::input::{ResumeStatus, RunInput, as_chat};
use super::interrupts::Resolution;
use crate::server::chat_messages::Chat;
use crate::server::error::ApiError;
use crate::server::follow::CancelOnDrop;
use crate::server::waits::latest_run_last;
use crate::server::{Caller, Server};
use crate::util::{digest, excerpt, list};
use crate::{
    Ask, Error, EventKind, IfBusy, PendingWait, Run, RunStatus, State, Status, Thread, Threads,
};

/// How often one message is asked again after its run was stopped or has failed.
const MAX_TRIES: u32 = 100;

pub(super) struct Started {
    /// It gives the run's events from its start.
    pub(super) run: CancelOnDrop,
    pub(super) is_new: bool,
    /// The waits that this request has ended.
    pub(super) resolved: HashSet<String>,
    /// The thread's state before the request, unless that repeats one.
    pub(super) state: State,
}

pub(super) async fn start(
    server: &Server,
    caller: &Caller,
    user: Option<&str>,
    input: &RunInput,
) -> Result<Started, ApiError> {
    let threads = server.runtime.threads();
    let starter = Starter {
        thread: server.runtime.thread(&input.thread_id),
        exists: server
            .find_thread(caller, &input.thread_id)
            .await?
            .is_some(),
        conversation: input.conversation(),
        threads,
        caller,
        user,
        input,
    };
    starter.start().await
}

struct Starter<'a> {
    threads: Threads,
    thread: Thread,
    exists: bool,
    caller: &'a Caller,
    user: Option<&'a str>,
    input: &'a RunInput,
    conversation: Vec<&'a Value>,
}

/// What has come of the user's last message.
enum LastMessage {
    /// It has this run.
    Sent(String),
    /// It is to be asked under this key.
    New(String),
    /// There is none, or the conversation has gone on since it without this server.
    None,
}

impl Starter<'_> {
    async fn start(&self) -> Result<Started, ApiError> {
        let waits = if self.exists {
            latest_run_last(&self.threads, self.thread.id()).await?
        } else {
            Vec::new()
        };
        let resolutions = self.resolutions(&waits)?;
        let last = self.last_message().await?;
        let is_given_up = resolutions.iter().all(|(id, _)| self.is_cancelled(id));
        match last {
            LastMessage::New(key) if is_given_up => self.ask(key, &waits).await,
            LastMessage::New(key) => {
                let state = self.state().await?;
                self.chat(&state)?.into_steer(&self.thread).await?;
                let mut resolutions = resolutions;
                let last = resolutions.pop();
                resolutions.extend(last.map(|(id, resolution)| (id, resolution.key(&key))));
                self.resolve(resolutions, state).await
            }
            _ if !resolutions.is_empty() => self.resolve(resolutions, self.state().await?).await,
            _ if let Some(resume) = self.input.resume().last() => {
                let run = self.run_of_wait(&resume.interrupt_id, &waits).await?;
                follow(self.thread.attach(&run)).await
            }
            LastMessage::Sent(run) => follow(self.thread.attach(&run)).await,
            LastMessage::None => Err(ApiError::input("the last message must be the user's")),
        }
    }

    /// What the request has for the pending waits. An interrupt that has ended meanwhile is passed
    /// over, so that a request is safe to repeat.
    fn resolutions(&self, waits: &[PendingWait]) -> Result<Vec<(String, Resolution)>, ApiError> {
        let resumes = self.input.resume().iter();
        let resumes: HashMap<_, _> = resumes.map(|it| (&it.interrupt_id, it)).collect();
        let results = self.conversation.iter().filter(|it| it["role"] == "tool");
        let results: HashMap<_, _> = results.map(|it| (it["toolCallId"].as_str(), it)).collect();
        let mut resolutions = Vec::new();
        for PendingWait { wait, .. } in waits {
            let resolution = if wait.is_client_call() {
                let call = wait.call();
                let result = results.get(&Some(call.as_str()));
                result.map(|message| Resolution::of_tool(&self.thread, wait, message))
            } else if let Some(resume) = resumes.get(&wait.id) {
                Resolution::of(&self.thread, wait, resume)?
            } else {
                None
            };
            resolutions.extend(resolution.map(|resolution| (wait.id.clone(), resolution)));
        }
        Ok(resolutions)
    }

    fn is_cancelled(&self, wait: &str) -> bool {
        let mut resumes = self.input.resume().iter();
        resumes.any(|it| it.interrupt_id == wait && it.status == ResumeStatus::Cancelled)
    }

    /// Where the user's last message is in the conversation.
    fn prompt_index(&self) -> Option<usize> {
        self.conversation
            .iter()
            .rposition(|it| it["role"] == "user")
    }

    /// A message's key is its id and its content. Only a run that came to no answer is tried again.
    async fn last_message(&self) -> Result<LastMessage, ApiError> {
        let Some(at) = self.prompt_index() else {
            return Ok(LastMessage::None);
        };
        let message = self.conversation[at];
        let is_last = self.conversation[at + 1..]
            .iter()
            .all(|it| as_chat(it).is_instruction());
        let identity = digest(
            json!([message["id"], message["content"]])
                .to_string()
                .as_bytes(),
        );
        let mut last = LastMessage::None;
        for number in 0..MAX_TRIES {
            let key = format!("{identity} {number}");
            let run = match self.run_resumed_with(&key).await? {
                Some(run) => run,
                None => {
                    let ask = self.keyed(self.thread.ask(""), &key)?;
                    ask.keyed_run().unwrap_or_default()
                }
            };
            let status = match self.threads.run_status(self.thread.id(), &run).await {
                Err(Error::NotFound(_)) if is_last => return Ok(LastMessage::New(key)),
                Err(Error::NotFound(_)) => break,
                status => status?,
            };
            last = LastMessage::Sent(run);
            let RunStatus::Finished(outcome) = status else {
                break;
            };
            if !matches!(outcome.status, Status::Cancelled | Status::Failed { .. }) {
                break;
            }
        }
        Ok(last)
    }

    /// The thread's latest run, if the message with this key came with results or answers, and so
    /// began no run of its own.
    async fn run_resumed_with(&self, key: &str) -> Result<Option<String>, Error> {
        let has_results = self.conversation.iter().any(|it| it["role"] == "tool");
        if !self.exists || !has_results && self.input.resume().is_empty() {
            return Ok(None);
        }
        let Some(latest) = self.threads.runs(self.thread.id()).await?.pop() else {
            return Ok(None);
        };
        // This names no wait, so it passes only if its key shows it to be a repeat.
        let mut repeat = self.thread.approve(&latest.id).key(key).stream();
        match repeat.accepted().await {
            Ok(_) => Ok(Some(latest.id)),
            Err(Error::NotFound(_) | Error::Conflict(_)) => Ok(None),
            Err(error) => Err(error),
        }
    }

    async fn state(&self) -> Result<State, Error> {
        if !self.exists {
            return Ok(State::default());
        }
        state_of(&self.threads, self.thread.id()).await
    }

    /// The user's last message, with the conversation before it unless the thread has that.
    fn chat(&self, state: &State) -> Result<Chat, ApiError> {
        let from = self.prompt_index().filter(|_| self.exists).unwrap_or(0);
        let mut messages = Vec::from_iter(self.conversation[from..].iter().copied().map(as_chat));
        messages.extend(self.input.notes(&json!(state)));
        Chat::read(&messages)
    }

    fn keyed(&self, ask: Ask, key: &str) -> Result<Ask, ApiError> {
        self.caller.ask_for(self.user, ask.key(key))
    }

    async fn ask(&self, key: String, waits: &[PendingWait]) -> Result<Started, ApiError> {
        let if_busy = self.if_busy(waits).await?;
        let state = self.state().await?;
        let mut ask = self
            .chat(&state)?
            .into_ask(|prompt| self.thread.ask(prompt))
            .client_tools(self.input.tools())
            .if_busy(if_busy);
        if let Some(agent) = self.input.property("agent") {
            ask = ask.agent(agent);
        }
        Ok(Started {
            is_new: true,
            state,
            ..follow(self.keyed(ask, &key)?.stream()).await?
        })
    }

    /// What a new message does to a run that waits. The protocol lets it pass no open interrupt.
    async fn if_busy(&self, waits: &[PendingWait]) -> Result<IfBusy, ApiError> {
        let Some(last) = waits.last() else {
            return Ok(IfBusy::Queue);
        };
        let status = self.threads.run_status(self.thread.id(), &last.run).await?;
        if !matches!(status, RunStatus::Finished(outcome) if outcome.status == Status::Waiting) {
            return Ok(IfBusy::Queue);
        }
        let waits = waits.iter().map(|pending| &pending.wait);
        let mut open = waits.filter(|wait| !self.is_cancelled(&wait.id));
        if open.clone().any(|wait| wait.needs_person()) {
            let ids = list(open.filter(|it| it.needs_person()).map(|it| it.id.as_str()));
            let why = format!("the thread has interrupts that `resume` must answer first: {ids}");
            return Err(ApiError::new(StatusCode::CONFLICT, "interrupted", why));
        }
        if open.all(|wait| wait.is_client_call()) {
            Ok(IfBusy::Replace)
        } else {
            // It wakes an owner that sleeps. If it queued, nobody would see its answer.
            Ok(IfBusy::Refuse)
        }
    }

    async fn resolve(
        &self,
        mut resolutions: Vec<(String, Resolution)>,
        state: State,
    ) -> Result<Started, ApiError> {
        let resolved = resolutions.iter().map(|(id, _)| id.clone()).collect();
        let (_, last) = resolutions
            .pop()
            .ok_or_else(|| ApiError::input("there is nothing to resume"))?;
        for (_, resolution) in resolutions {
            resolution
                .send(&self.thread, self.caller)
                .accepted()
                .await?;
        }
        Ok(Started {
            resolved,
            state,
            ..follow(last.send(&self.thread, self.caller)).await?
        })
    }

    async fn run_of_wait(&self, id: &str, waits: &[PendingWait]) -> Result<String, ApiError> {
        if let Some(pending) = waits.iter().find(|pending| pending.wait.id == id) {
            return Ok(pending.run.clone());
        }
        let events = self.threads.events(self.thread.id(), 0).await?;
        let opening = events.iter().rfind(|event| match &event.kind {
            EventKind::WaitStarted { wait, .. } => wait.id == id,
            EventKind::ApprovalRequested { approval, .. } => approval.id == id,
            _ => false,
        });
        let run = opening.map(|event| event.run.to_string());
        run.ok_or_else(|| ApiError::not_found("interrupt", &excerpt(id, 200)))
    }
}

async fn follow(run: Run) -> Result<Started, ApiError> {
    Ok(Started {
        run: CancelOnDrop::accepted(run.events_after(0)).await?,
        is_new: false,
        resolved: HashSet::new(),
        state: State::default(),
    })
}

/// A thread whose first run has not begun has no state.
pub(super) async fn state_of(threads: &Threads, thread: &str) -> Result<State, Error> {
    match threads.read(thread).await {
        Ok(snapshot) => Ok(snapshot.state),
        Err(Error::NotFound(_)) => Ok(State::default()),
        Err(error) => Err(error),
    }
}
