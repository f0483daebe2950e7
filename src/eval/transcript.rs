//! What happened in a trial, as scorers read it.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use indexmap::IndexMap;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::util::excerpt;
use crate::{
    Error, Event, EventKind, FailedSubagent, Source, State, Status, Usage, Wait, WaitKind,
};

/// How much of a call's arguments or result a line of the conversation has.
const MAX_CALL_BYTES: usize = 4000;

/// All of a trial, one of its turns, or [one agent's part](Self::agent) in either.
#[derive(Debug, Clone)]
pub struct Transcript {
    pub(super) events: Vec<Event>,
    pub(super) calls: Vec<MadeCall>,
    /// The run's one end, or those of each time that the agent was asked.
    pub(super) ends: Vec<End>,
    /// A subagent that its model has failed, so that the answer was given without it.
    pub(super) outage: Option<FailedSubagent>,
    pub(super) owner: String,
    pub(super) state: State,
    pub(super) waits: Vec<Wait>,
    pub(super) usage: Usage,
    pub(super) time: Duration,
    /// What each subagent was asked and has answered, by its invocation.
    pub(super) tasks: Arc<HashMap<String, Task>>,
}

#[derive(Debug, Clone)]
pub(super) struct End {
    pub(super) status: Status,
    pub(super) text: String,
}

#[derive(Debug, Clone, Default)]
pub(super) struct Task {
    pub(super) input: String,
    pub(super) answer: String,
}

/// A call that an agent has made, whether or not it was let run.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct MadeCall {
    /// Its id, as events give it.
    pub id: String,
    /// The agent that made it.
    pub agent: String,
    /// The tool, under the name that it was [written](crate::Tool::written_name) with.
    pub tool: String,
    /// Its arguments, with real values in place of placeholders.
    pub arguments: Value,
    /// What the tool got, if the call came that far. A person may have edited the arguments, and the
    /// runtime may have converted them to the schema's types.
    pub tool_arguments: Option<Value>,
    /// Whether it had to wait for a person's decision.
    pub needed_approval: bool,
    /// What the model was told, if the agent has no such tool, the arguments are wrong, or a limit
    /// or a guardrail was in the way.
    pub refusal: Option<String>,
    pub(super) offered_name: String,
    pub(super) stored_arguments: Value,
    pub(super) path: Vec<String>,
}

/// A stretch of the journal in which one invocation was at work.
struct Span<'a> {
    agent: &'a str,
    first: &'a Event,
    last: &'a Event,
}

impl Transcript {
    /// The last answer.
    pub fn text(&self) -> &str {
        self.ends.last().map_or("", |end| &end.text)
    }

    /// The run's answer, or each of a subagent's.
    pub fn answers(&self) -> impl Iterator<Item = &str> {
        self.ends.iter().map(|end| end.text.as_str())
    }

    /// The last answer as a `T`.
    pub fn output<T: DeserializeOwned>(&self) -> Result<T, Error> {
        serde_json::from_str(self.text())
            .map_err(|error| Error::Input(format!("the answer has another type: {error}")))
    }

    /// The agent that owns the thread at the end.
    pub fn owner(&self) -> &str {
        &self.owner
    }

    /// The thread's state at the end.
    pub fn state(&self) -> &State {
        &self.state
    }

    /// The calls, in the order in which they were made.
    pub fn calls(&self) -> &[MadeCall] {
        &self.calls
    }

    /// What the model calls cost.
    pub fn usage(&self) -> Usage {
        self.usage
    }

    /// How long the work took, without waits.
    pub fn time(&self) -> Duration {
        self.time
    }

    /// The committed events.
    pub fn events(&self) -> &[Event] {
        &self.events
    }

    /// What this agent and its own subagents did, if it worked at all. The owner and the state stay
    /// the thread's.
    pub fn agent(&self, name: &str) -> Option<Self> {
        let is_within = |path: &[String]| path.iter().any(|agent| agent == name);
        let mut events = self.events.clone();
        events.retain(|event| event.source.as_ref().is_some_and(|it| is_within(&it.path)));
        let ends = self.ends_of(name);
        if ends.is_empty() {
            return None;
        }
        let mut calls = self.calls.clone();
        calls.retain(|call| is_within(&call.path));
        let mut waits = self.waits.clone();
        waits.retain(|wait| is_within(&wait.path));
        Some(Self {
            usage: usage_in(&events),
            time: self.time_of(name),
            events,
            calls,
            ends,
            waits,
            outage: None,
            owner: self.owner.clone(),
            state: self.state.clone(),
            tasks: self.tasks.clone(),
        })
    }

    /// Why there is nothing to score, if the run or a subagent's model has failed.
    pub(super) fn failure(&self) -> Option<String> {
        if let Status::Failed { error } = &self.ends.last()?.status {
            return Some(error.to_string());
        }
        let FailedSubagent { path, error, .. } = self.outage.as_ref()?;
        Some(format!("{}: {error}", path.join("/")))
    }

    /// All turns of a trial as one, which ends as the last does.
    pub(super) fn join(turns: &[Arc<Self>]) -> Arc<Self> {
        let (last, earlier) = turns.split_last().expect("a checked case has a turn");
        if earlier.is_empty() {
            return last.clone();
        }
        let mut whole = Self {
            events: Vec::new(),
            calls: Vec::new(),
            usage: Usage::default(),
            time: Duration::ZERO,
            ..Self::clone(last)
        };
        let mut tasks = HashMap::new();
        for turn in turns {
            whole.events.extend_from_slice(&turn.events);
            whole.calls.extend_from_slice(&turn.calls);
            whole.usage.add(turn.usage);
            whole.time += turn.time;
            tasks.extend((*turn.tasks).clone());
        }
        whole.tasks = Arc::new(tasks);
        Arc::new(whole)
    }

    /// One end for each time that it was asked as a subagent, and one for all its turns as the owner.
    fn ends_of(&self, name: &str) -> Vec<End> {
        let mut ends = IndexMap::new();
        for (source, event) in self.sourced().filter(|(source, _)| source.agent == name) {
            let task = source.parent.as_ref().map(|_| &source.invocation);
            let end = ends.entry(task).or_insert_with(|| End {
                status: Status::Cancelled,
                text: task
                    .and_then(|task| self.tasks.get(task))
                    .map(|task| task.answer.clone())
                    .unwrap_or_default(),
            });
            match &event.kind {
                EventKind::Text { text, .. } if task.is_none() => end.text.clone_from(text),
                EventKind::Handoff { .. } => end.status = Status::Answered,
                EventKind::AgentFinished { status, text, .. } => {
                    end.status = status.clone();
                    if let Some(text) = text {
                        end.text.clone_from(text);
                    }
                }
                _ => {}
            }
        }
        ends.into_values().collect()
    }

    /// The time in which at least one invocation of the agent was at work.
    fn time_of(&self, name: &str) -> Duration {
        let mut time = Duration::ZERO;
        let mut counted_until = SystemTime::UNIX_EPOCH;
        for span in self.spans().iter().filter(|span| span.agent == name) {
            let start = span.first.at.max(counted_until);
            time += span.last.at.duration_since(start).unwrap_or_default();
            counted_until = counted_until.max(span.last.at);
        }
        time
    }

    /// Whether there was a moment at which all these agents were at work.
    pub(super) fn ran_in_parallel(&self, agents: &[String]) -> bool {
        let place = |event: &Event| (event.position, event.index);
        let mut changes = Vec::new();
        for span in self.spans() {
            changes.push((place(span.first), -1, span.agent));
            changes.push((place(span.last), 1, span.agent));
        }
        changes.sort();
        let mut lacking = HashMap::<&str, isize>::new();
        for agent in agents {
            *lacking.entry(agent).or_default() += 1;
        }
        changes.into_iter().any(|(_, change, agent)| {
            lacking.entry(agent).and_modify(|count| *count += change);
            lacking.values().all(|&count| count <= 0)
        })
    }

    /// In the order of their starts. One that has no end of its own lasts to its last event.
    fn spans(&self) -> Vec<Span<'_>> {
        let mut spans = Vec::new();
        let mut open = HashMap::new();
        for (source, event) in self.sourced() {
            if matches!(event.kind, EventKind::AgentStarted) {
                open.entry(&source.invocation).or_insert_with(|| {
                    spans.push(Span {
                        agent: &source.agent,
                        first: event,
                        last: event,
                    });
                    spans.len() - 1
                });
            }
            if let Some(&index) = open.get(&source.invocation) {
                spans[index].last = event;
            }
            if matches!(event.kind, EventKind::AgentFinished { .. }) {
                open.remove(&source.invocation);
            }
        }
        spans
    }

    fn sourced(&self) -> impl Iterator<Item = (&Source, &Event)> {
        let events = self.events.iter();
        events.filter_map(|event| Some((event.source.as_deref()?, event)))
    }

    /// What was said and done, as policies left it, for a judge or a person to read.
    pub fn conversation(&self) -> Vec<String> {
        let mut tasks = (*self.tasks).clone();
        let mut lines = Vec::new();
        for (source, event) in self.sourced() {
            let agent = source.path.join("/");
            if let Some(task) = tasks.remove(&source.invocation) {
                let input = excerpt(&task.input, MAX_CALL_BYTES);
                lines.push(format!("{agent} is asked: {input}"));
            }
            lines.extend(line(&agent, &event.kind));
        }
        lines
    }
}

fn line(agent: &str, event: &EventKind) -> Option<String> {
    let short = |text: &str| excerpt(text, MAX_CALL_BYTES);
    Some(match event {
        EventKind::Prompted { text, for_task, .. } if !for_task => format!("user: {text}"),
        EventKind::MessageImported { text, .. } => format!("said earlier: {text}"),
        EventKind::MessageRead { text, .. } => format!("{agent} reads: {}", short(text)),
        EventKind::Text { text, .. }
        | EventKind::AgentFinished {
            text: Some(text), ..
        } => format!("{agent}: {text}"),
        EventKind::ToolCalled {
            tool, arguments, ..
        } => format!("{agent} calls {tool} {}", short(&arguments.to_string())),
        EventKind::ToolFinished {
            tool,
            text,
            is_error,
            ..
        } => {
            let verb = if *is_error { "fails" } else { "returns" };
            format!("{tool} {verb}: {}", short(text))
        }
        EventKind::WaitStarted { wait, .. } => match &wait.kind {
            WaitKind::Question { question, .. } => format!("{agent} asks the user: {question}"),
            _ => return None,
        },
        EventKind::WaitEnded {
            answer: Some(answer),
            ..
        } => format!("user answers: {answer}"),
        EventKind::ApprovalDecided { approved: true, .. } => "a person approves the call".into(),
        EventKind::Handoff { to, .. } => format!("{agent} hands over to {to}"),
        EventKind::AgentRestarted { .. } => format!("{agent} is restarted"),
        _ => return None,
    })
}

pub(super) fn usage_in(events: &[Event]) -> Usage {
    let mut total = Usage::default();
    for event in events {
        if let EventKind::ModelReplied { usage, .. } = event.kind {
            total.add(usage);
        }
    }
    total
}

impl MadeCall {
    pub(super) fn is_of(&self, tool: &str) -> bool {
        self.tool == tool || self.offered_name == tool
    }
}

/// With the arguments as they are stored, so that no report shows what a policy hides.
impl fmt::Display for MadeCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let arguments = excerpt(&self.stored_arguments.to_string(), 300);
        write!(f, "`{}` {arguments}", excerpt(&self.tool, 100))
    }
}
