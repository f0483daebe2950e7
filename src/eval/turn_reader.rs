//! Reads the turns of a trial from its journal, one after the other.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;

use super::check::Roster;
use super::transcript::{End, MadeCall, Task, Transcript, usage_in};
use super::world::World;
use crate::{Error, Event, EventKind, Message, Outcome, Role, RunStatus, State, Status, Threads};

pub(super) struct TurnReader<'a> {
    pub(super) threads: &'a Threads,
    pub(super) thread: &'a str,
    pub(super) roster: &'a Roster,
    pub(super) world: &'a World,
    /// The position up to which the turns so far reach.
    pub(super) position: u64,
}

impl TurnReader<'_> {
    /// Reads what the journal has gained since the last turn.
    pub(super) async fn read(
        &mut self,
        result: Result<Outcome, Error>,
        time: Duration,
    ) -> Result<Transcript, Error> {
        let threads = self.threads;
        let events = found(threads.events(self.thread, self.position).await)?;
        let events = events.unwrap_or_default();
        let snapshot = found(threads.read(self.thread).await)?;
        if let Some(position) = events.last().and_then(|event| event.position) {
            self.position = position;
        }
        let mut usage = usage_in(&events);
        let failed_subagents = result.iter().flat_map(|it| &it.failed_subagents);
        let mut outages = failed_subagents.filter(|it| matches!(it.error, Error::Model(_)));
        let outage = outages.next().cloned();
        let result = match result {
            // A prompt that a guardrail has stopped is not stored, and neither is its judge's usage.
            Ok(outcome) if events.is_empty() => {
                usage = outcome.usage;
                Ok(outcome)
            }
            Ok(outcome) => Ok(self.last_outcome(outcome, &events).await?),
            Err(error) => Err(error),
        };
        let (end, waits, agent) = match result {
            Ok(Outcome {
                status,
                text,
                waits,
                agent,
                ..
            }) => (End { status, text }, waits, agent),
            Err(error) => {
                let status = Status::Failed { error };
                let text = String::new();
                (End { status, text }, Vec::new(), String::new())
            }
        };
        let (owner, state) = snapshot.map_or((agent, State::default()), |it| (it.owner, it.state));
        Ok(Transcript {
            calls: self.calls(&events),
            tasks: Arc::new(self.read_tasks(&events).await?),
            ends: vec![end],
            outage,
            events,
            owner,
            state,
            waits,
            usage,
            time,
        })
    }

    /// The user hears last from a turn that a background task has started, if there is one.
    async fn last_outcome(&self, asked: Outcome, events: &[Event]) -> Result<Outcome, Error> {
        let is_for_task =
            |it: &&Event| matches!(it.kind, EventKind::Prompted { for_task: true, .. });
        let Some(last) = events.iter().rfind(is_for_task) else {
            return Ok(asked);
        };
        if asked.status == Status::Waiting {
            return Ok(asked);
        }
        let threads = self.threads;
        Ok(match threads.run_status(self.thread, &last.run).await? {
            RunStatus::Finished(outcome) => *outcome,
            _ => asked,
        })
    }

    fn calls(&self, events: &[Event]) -> Vec<MadeCall> {
        let made = events.iter().filter_map(|event| self.made_call(event));
        let mut calls: IndexMap<_, _> = made.map(|call| (call.id.clone(), call)).collect();
        // The calls that have led to a subagent or a wait. Their failures are no refusals.
        let mut taken_up = HashSet::new();
        for event in events {
            taken_up.extend(event.source.as_ref().and_then(|it| it.parent_call.clone()));
            match &event.kind {
                EventKind::WaitStarted { wait, .. } => {
                    taken_up.insert(wait.call());
                }
                EventKind::ApprovalRequested { approval, .. } => {
                    if let Some(call) = calls.get_mut(&approval.id) {
                        call.needed_approval = true;
                    }
                }
                EventKind::ToolFinished {
                    call,
                    text,
                    is_error: true,
                    ..
                } if !taken_up.contains(call) => {
                    if let Some(call) = calls.get_mut(call)
                        && call.tool_arguments.is_none()
                        && !call.needed_approval
                    {
                        call.refusal = Some(text.clone());
                    }
                }
                _ => {}
            }
        }
        calls.into_values().collect()
    }

    fn made_call(&self, event: &Event) -> Option<MadeCall> {
        let source = event.source.as_ref()?;
        let EventKind::ToolCalled {
            call,
            tool,
            arguments,
            ..
        } = &event.kind
        else {
            return None;
        };
        Some(MadeCall {
            id: call.clone(),
            agent: source.agent.clone(),
            tool: self.roster.written_names.get(tool).unwrap_or(tool).clone(),
            arguments: self.world.revealed(arguments),
            tool_arguments: self.world.tool_arguments(call),
            needed_approval: false,
            refusal: None,
            offered_name: tool.clone(),
            stored_arguments: arguments.clone(),
            path: source.path.clone(),
        })
    }

    async fn read_tasks(&self, events: &[Event]) -> Result<HashMap<String, Task>, Error> {
        let threads = self.threads;
        let mut tasks = HashMap::new();
        for source in events.iter().filter_map(|event| event.source.as_ref()) {
            if source.parent.is_some() && !tasks.contains_key(&source.invocation) {
                let history = threads.history(self.thread, &source.invocation).await?;
                let answer = history.last().filter(|it| it.role() == Role::Assistant);
                let task = Task {
                    input: history.first().map(Message::text).unwrap_or_default(),
                    answer: answer.map(Message::text).unwrap_or_default(),
                };
                tasks.insert(source.invocation.clone(), task);
            }
        }
        Ok(tasks)
    }
}

fn found<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    match result {
        Err(Error::NotFound(_)) => Ok(None),
        result => result.map(Some),
    }
}
