//! Rebuilds a conversation from events as the manual tells a client to, and compares what a reader
//! has rebuilt with what is committed.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use super::{Broken, Invariant};
use crate::vault::Vault;
use crate::{Event, EventKind, Source, Status, WaitKind};

/// What a reader follows.
pub(super) enum Scope {
    Thread,
    Run(String),
}

impl Scope {
    /// Those of the thread's `committed` events that the reader must get.
    pub(super) fn select<'a>(&self, committed: &'a [Event]) -> Vec<&'a Event> {
        let events: Vec<_> = committed.iter().filter(|it| self.includes(it)).collect();
        // A run that was dropped from the queue has only an outcome.
        let has_begun = events.iter().any(|it| it.kind == EventKind::RunStarted);
        match self {
            Self::Run(_) if !has_begun => Vec::new(),
            _ => events,
        }
    }

    /// Which events of background tasks a run's reader gets depends on when it connects.
    fn includes(&self, event: &Event) -> bool {
        let is_background = event.source.as_ref().is_some_and(|it| it.background);
        match self {
            Self::Thread => true,
            Self::Run(run) => *event.run == **run && !is_background,
        }
    }
}

/// One part of a rebuilt conversation.
#[derive(Debug, PartialEq)]
enum Item {
    /// A committed event other than text.
    Event(Box<Event>),
    Reply {
        position: u64,
        text: String,
    },
}

/// Checks the events that a reader has `received` against the thread's `committed` ones.
pub(super) fn check(scope: &Scope, received: &[Event], committed: &[Event]) -> Result<(), Broken> {
    let missed = |detail| (Invariant::ReadersMissNothing, detail);
    let disordered = |detail| (Invariant::EventsInOrder, detail);
    let is_lagged = |event: &&Event| matches!(event.kind, EventKind::Lagged { .. });
    if let Some(lagged) = received.iter().find(is_lagged) {
        return Err(missed(format!("events were dropped at {}", lagged.id())));
    }
    let expected = scope.select(committed);
    let Some(last) = expected.last() else {
        return Ok(());
    };
    if let Scope::Run(_) = scope {
        check_one_start(received).map_err(disordered)?;
    }
    // A request that nobody waited for may still commit after the thread was found idle.
    let end = committed.last().unwrap_or(last).position;
    let received: Vec<_> = received
        .iter()
        .filter(|event| scope.includes(event) && event.position <= end)
        .collect();

    let replies = reply_positions(&expected);
    let wanted = rebuild(&expected, &replies);
    let rebuilt = rebuild(&received, &replies);
    let mut places = 0..wanted.len().max(rebuilt.len());
    if let Some(place) = places.find(|&place| wanted.get(place) != rebuilt.get(place)) {
        let wanted = wanted.get(place);
        let rebuilt = rebuilt.get(place);
        return Err(missed(format!("{rebuilt:?} came in place of {wanted:?}")));
    }
    check_lifetimes(&received).map_err(disordered)
}

/// The positions of the records that are replies. `model_replied` alone may be a judge's.
fn reply_positions(committed: &[&Event]) -> HashSet<u64> {
    let is_of_reply =
        |kind: &EventKind| matches!(kind, EventKind::Text { .. } | EventKind::ToolCalled { .. });
    committed
        .iter()
        .filter(|event| is_of_reply(&event.kind))
        .filter_map(|event| event.position)
        .collect()
}

fn rebuild(events: &[&Event], replies: &HashSet<u64>) -> Vec<Item> {
    let mut items = Vec::new();
    let mut callers = Callers::default();
    let mut unfinished: HashMap<&str, String> = HashMap::new();
    let mut last_reply = None;
    for &event in events {
        if let Some(source) = &event.source {
            let invocation = source.invocation.as_str();
            callers.note(source);
            match &event.kind {
                EventKind::Text { text } => {
                    unfinished.entry(invocation).or_default().push_str(text)
                }
                EventKind::ModelRetry { .. } => {
                    unfinished.remove(invocation);
                }
                EventKind::AgentRestarted { .. } | EventKind::AgentFinished { .. } => {
                    unfinished.retain(|other, _| !callers.is_within(other, invocation));
                }
                _ => {}
            }
            if let (Some(position), Some(_)) = (event.position, event.index)
                && replies.contains(&position)
                && last_reply != Some(position)
            {
                last_reply = Some(position);
                let text = unfinished.remove(invocation).unwrap_or_default();
                items.push(Item::Reply { position, text });
            }
        }
        if event.index.is_some() && !matches!(event.kind, EventKind::Text { .. }) {
            items.push(Item::Event(Box::new(comparable(event))));
        }
    }
    items
}

/// A runtime shows the real values in what is waited for, where the store has placeholders.
fn comparable(event: &Event) -> Event {
    let mut event = event.clone();
    if let EventKind::ApprovalRequested { approval } = &mut event.kind {
        approval.arguments.take();
    }
    if let EventKind::WaitStarted { wait } = &mut event.kind {
        wait.vault = Vault::default();
        match &mut wait.kind {
            WaitKind::Question {
                question, choices, ..
            } => {
                question.clear();
                choices.fill(String::new());
            }
            WaitKind::Tool { arguments, .. } => *arguments = Value::Null,
            _ => {}
        }
    }
    event
}

fn check_one_start(received: &[Event]) -> Result<(), String> {
    for (place, event) in received.iter().enumerate() {
        if (event.kind == EventKind::RunStarted) != (place == 0) {
            return Err(format!("event {place} is {:?}", event.kind));
        }
    }
    Ok(())
}

/// Checks that no agent starts before its parent, or has an event after its end.
fn check_lifetimes(events: &[&Event]) -> Result<(), String> {
    let mut started = HashSet::new();
    let mut above_failures = HashSet::new();
    let mut ended: HashMap<&str, &Status> = HashMap::new();
    for event in events {
        let Some(source) = &event.source else {
            continue;
        };
        let invocation = source.invocation.as_str();
        let id = event.id();
        // An agent is taken up again if a model's failure has ended it, or one of its subagents.
        match (ended.remove(invocation), &event.kind) {
            (None, _) | (Some(Status::Failed { .. }), EventKind::AgentStarted) => {}
            (Some(_), EventKind::AgentStarted) if above_failures.contains(invocation) => {}
            (Some(status), kind) => {
                return Err(format!(
                    "`{invocation}` has {kind:?} at {id}, after it ended as {status:?}"
                ));
            }
        }
        match &event.kind {
            EventKind::AgentStarted => {
                if let Some(parent) = source.parent.as_deref()
                    && !started.contains(parent)
                {
                    return Err(format!("`{invocation}` starts at {id}, before `{parent}`"));
                }
                started.insert(invocation);
            }
            EventKind::AgentFinished { status, .. } if *status != Status::Waiting => {
                if matches!(status, Status::Failed { .. }) || above_failures.contains(invocation) {
                    above_failures.extend(source.parent.as_deref());
                }
                ended.insert(invocation, status);
            }
            _ => {}
        }
    }
    Ok(())
}

/// The caller of each subagent, by their invocations. A background task is nobody's subagent.
#[derive(Default)]
struct Callers<'a>(HashMap<&'a str, &'a str>);

impl<'a> Callers<'a> {
    fn note(&mut self, source: &'a Source) {
        if let Some(parent) = &source.parent
            && source.parent_call.as_ref() == Some(&source.invocation)
        {
            self.0.insert(&source.invocation, parent);
        }
    }

    /// Whether `invocation` is `ancestor`, or its subagent at any depth.
    fn is_within(&self, invocation: &str, ancestor: &str) -> bool {
        invocation == ancestor
            || self
                .0
                .get(invocation)
                .is_some_and(|caller| self.is_within(caller, ancestor))
    }
}
