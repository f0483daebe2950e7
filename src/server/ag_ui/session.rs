//! The stream of one request: its run's events, the thread's state, and its end.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures::{Stream, StreamExt, stream};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::input::RunInput;
use super::start::{Started, state_of};
use super::translate::Translator;
use super::wire::{run_error, without_nulls};
use crate::server::Server;
use crate::server::follow::{CancelOnDrop, log_if_failed, next_change};
use crate::server::followers::Follower;
use crate::{Error, EventKind, Outcome, State, Status, Thread, Wait};

/// A stream stays for a timer that is due this soon.
const SHORT_SLEEP: Duration = Duration::from_mins(1);
/// To read the state is to read the thread, so that is done at most this often while the run works.
const STATE_PERIOD: Duration = Duration::from_secs(1);

pub(super) struct Session {
    server: Arc<Server>,
    thread: Thread,
    /// The client's id for this stream.
    id: String,
    run: CancelOnDrop,
    /// Present from the first event on, which names the run.
    follower: Option<Follower>,
    /// The run that sleeps for a moment, and the position at which it does.
    sleeper: Option<(String, u64)>,
    /// The position up to which the thread has been watched while the run slept.
    watched: u64,
    translator: Translator,
    /// As the client has it.
    state: Value,
    /// As the thread had it when it was last read.
    thread_state: State,
    /// Whether a call has ended since the state was read.
    is_state_stale: bool,
    state_read: Option<Instant>,
}

/// Whether more events follow.
#[derive(PartialEq, Eq)]
enum Progress {
    GoesOn,
    Ended,
}

impl Session {
    pub(super) fn new(server: Arc<Server>, input: RunInput, started: Started) -> Self {
        let tools = input.tools().map(|tool| tool.name).collect();
        let Started {
            run,
            is_new,
            resolved,
            state,
        } = started;
        Self {
            thread: server.runtime.thread(&input.thread_id),
            translator: Translator::new(
                input.messages,
                input.run_id.clone(),
                tools,
                resolved,
                is_new,
            ),
            server,
            id: input.run_id,
            run,
            follower: None,
            sleeper: None,
            watched: 0,
            thread_state: state,
            state: input.state,
            is_state_stale: false,
            state_read: None,
        }
    }

    pub(super) fn into_stream(self) -> impl Stream<Item = Value> {
        let batches = stream::unfold(Some(self), async |session| {
            let mut session = session?;
            let mut events = Vec::new();
            let progress = session.next(&mut events).await.unwrap_or_else(|error| {
                events.push(run_error(&error.into()));
                Progress::Ended
            });
            Some((events, (progress == Progress::GoesOn).then_some(session)))
        });
        batches.flat_map(stream::iter)
    }

    /// Adds what the run's next event stands for to `events`.
    async fn next(&mut self, events: &mut Vec<Value>) -> Result<Progress, Error> {
        if let Some((run, position)) = &self.sleeper {
            self.watched = next_change(&self.thread, run, self.watched.max(*position)).await;
            let run = self.thread.attach(run).events_after(*position);
            self.run = CancelOnDrop::accepted(run).await?;
            self.sleeper = None;
        }
        let event = self.run.next().await.ok_or(Error::ShutDown)?;
        if self.follower.is_none() {
            self.follower = Some(self.server.followers.join(self.thread.id(), &event.run));
        }
        match (&event.kind, event.position) {
            (EventKind::RunFinished(outcome), Some(position)) if sleeps_briefly(outcome) => {
                self.sleeper = Some((outcome.run.clone(), position));
                return Ok(Progress::GoesOn);
            }
            (EventKind::RunFinished(outcome), _) => {
                self.finish(outcome, events).await?;
                return Ok(Progress::Ended);
            }
            (EventKind::ToolFinished { .. }, _) => self.is_state_stale = true,
            // A step's changes apply when all its calls have ended, and so before its agent goes on.
            (EventKind::Text { .. } | EventKind::ModelReplied { .. }, _)
                if self.is_state_stale
                    && event.source.as_ref().is_some_and(|it| it.parent.is_none())
                    && self
                        .state_read
                        .is_none_or(|read| read.elapsed() >= STATE_PERIOD) =>
            {
                events.extend(self.new_state().await?);
            }
            _ => {}
        }
        self.translator.translate(&event);
        events.extend(self.translator.take_events());
        Ok(Progress::GoesOn)
    }

    async fn finish(&mut self, outcome: &Outcome, events: &mut Vec<Value>) -> Result<(), Error> {
        let ending = self.translator.finish(outcome);
        events.extend(self.translator.take_events());
        if let Status::Failed { error } = &outcome.status {
            log_if_failed(&self.server.health, outcome);
            return Err(error.clone());
        }
        events.extend(self.new_state().await?);
        let usage = self.translator.usage;
        events.push(without_nulls(json!({
            "type": "RUN_FINISHED",
            "threadId": self.thread.id(),
            "runId": self.id,
            "outcome": ending,
            "result": (outcome.status == Status::Answered).then_some(&outcome.text),
            "usage": [{
                "inputTokens": usage.input_tokens,
                "outputTokens": usage.output_tokens,
                "totalTokens": usage.tokens(),
            }],
        })));
        Ok(())
    }

    /// A snapshot, if the run has changed the state or the client lacks some of it. What the client has
    /// changed or added itself stays.
    async fn new_state(&mut self) -> Result<Option<Value>, Error> {
        let state = state_of(&self.server.runtime.threads(), self.thread.id()).await?;
        self.is_state_stale = false;
        self.state_read = Some(Instant::now());
        let before = json!(std::mem::replace(&mut self.thread_state, state));
        let changed = self.thread_state.iter().filter(|(key, value)| {
            let is_new = before.get(key) != Some(value);
            self.state
                .get(key)
                .is_none_or(|shown| shown != *value && is_new)
        });
        let changed = Vec::from_iter(changed);
        if changed.is_empty() {
            return Ok(None);
        }
        if !self.state.is_object() {
            self.state = json!({});
        }
        for (key, value) in changed {
            self.state[key] = value.clone();
        }
        Ok(Some(
            json!({"type": "STATE_SNAPSHOT", "snapshot": self.state}),
        ))
    }
}

/// Closing the last of a run's streams stops it.
impl Drop for Session {
    fn drop(&mut self) {
        if !self.follower.take().is_none_or(Follower::leave) {
            self.run.detach();
        } else if let Some((run, _)) = self.sleeper.take()
            && let Ok(tokio) = tokio::runtime::Handle::try_current()
        {
            let thread = self.thread.clone();
            tokio.spawn(async move { thread.cancel_run(&run).await.ok() });
        }
    }
}

/// Whether the run waits for nothing from its client, and goes on by itself in a moment.
fn sleeps_briefly(outcome: &Outcome) -> bool {
    let soon = SystemTime::now() + SHORT_SLEEP;
    let is_for_client = |wait: &Wait| wait.needs_person() || wait.is_client_call();
    let is_due_soon = |wait: &Wait| wait.due.is_some_and(|due| due <= soon);
    outcome.status == Status::Waiting
        && !outcome.waits.iter().any(is_for_client)
        && outcome.waits.iter().any(is_due_soon)
}
