//! Rebuilds a thread's events from its records, all at once or as they come.

use std::collections::{HashMap, HashSet};
use std::ops::ControlFlow;
use std::sync::Arc;

use crate::id::InvocationId;
use crate::runtime::journal::MAIN;
use crate::runtime::replay;
use crate::runtime::untyped::{Id, Retype, is_owner, is_within, run_of};
use crate::store::Entry;
use crate::turn::{Conversation, Decision, Envelope, Record};
use crate::{Event, EventKind, Source, Store, StoreError};

/// What all records of a thread up to a position add up to.
#[derive(Default)]
pub(in crate::runtime) struct Reader {
    position: u64,
    main: Conversation,
    others: HashMap<Id, Conversation>,
    cast: Cast,
    runs: HashSet<Id>,
    decisions: HashMap<Id, Decision>,
    /// The logs of the owner and the tasks that have paused, with no record since from anyone who
    /// works for them.
    resting: HashSet<Id>,
    /// What has been read and not given yet.
    happenings: Vec<(u64, Speaker, Vec<EventKind>)>,
}

impl Reader {
    /// Reads what has come since the last time, and gives its events past the position `after`.
    pub(in crate::runtime) async fn read_on(
        &mut self,
        store: &dyn Store,
        thread: &str,
        after: u64,
    ) -> Result<Vec<Event>, StoreError> {
        replay::scan(store, thread, None, self.position, |entry| {
            self.fold(entry, after).map(ControlFlow::Continue)
        })
        .await?;
        // Only now, since a child's first commit can come before its parent's.
        let (thread, mut events): (Arc<str>, _) = (thread.into(), Vec::new());
        for (position, (invocation, agent), kinds) in self.happenings.drain(..) {
            let (run, source): (Id, _) = (
                run_of(&invocation).into(),
                Arc::new(self.cast.source(&invocation, &agent)),
            );
            let event = |kind| Event {
                position: Some(position),
                ..Event::new(kind, thread.clone(), run.clone(), Some(source.clone()))
            };
            events.extend(kinds.into_iter().map(event));
        }
        Ok(events)
    }

    fn fold(
        &mut self,
        Entry {
            position,
            invocation: log,
            body,
        }: &Entry,
        after: u64,
    ) -> Result<(), String> {
        let (record, is_main) = (Envelope::decode(body)?.record, &**log == MAIN);
        let conversation = if is_main {
            &mut self.main
        } else {
            self.others.entry(log.clone()).or_default()
        };
        let mut kinds = match &record {
            Record::Opened { .. } | Record::Resumed => vec![EventKind::AgentStarted],
            Record::Replied { message, usage, .. }
                if usage.model_calls > 0 && !message.text().is_empty() =>
            {
                vec![EventKind::Text {
                    text: message.text(),
                }]
            }
            _ => Vec::new(),
        };
        conversation.announce(&record, &mut kinds);
        // A handoff is the old owner's last act.
        let before =
            matches!(record, Record::Transferred { .. }).then(|| self.cast.note(log, conversation));
        conversation.apply(&record)?;
        let speaker = self.cast.note(log, conversation);
        let is_in_run = is_main || is_within(log, run_of(log));
        self.resting.retain(|host| {
            if &**host == MAIN {
                !is_in_run
            } else {
                !is_within(log, host)
            }
        });
        match record {
            Record::TaskStarted { task, call, .. } => drop(
                self.cast
                    .tasks
                    .insert(task.to_string(), (speaker.clone(), call.retype())),
            ),
            Record::Opened { id, .. } if is_main => drop(self.runs.insert(id.retype())),
            Record::Decided { call, decision } => {
                drop(self.decisions.insert(call.retype(), decision))
            }
            Record::Paused if is_main || self.main.tasks().contains_key(&**log) => {
                self.resting.insert(log.clone());
            }
            _ => {}
        }
        self.position = *position;
        if *position > after {
            self.happenings
                .push((*position, before.unwrap_or(speaker), kinds));
        }
        Ok(())
    }

    pub(in crate::runtime) fn position(&self) -> u64 {
        self.position
    }

    pub(in crate::runtime) fn main(&self) -> &Conversation {
        &self.main
    }

    pub(in crate::runtime) fn log(&self, invocation: &str) -> Option<&Conversation> {
        self.others.get(invocation)
    }

    pub(in crate::runtime) fn has_begun(&self, run: &str) -> bool {
        self.runs.contains(run)
    }

    pub(in crate::runtime) fn rests(&self, log: &str) -> bool {
        self.resting.contains(log)
    }

    pub(in crate::runtime) fn decision(&self, call: &str) -> Option<&Decision> {
        self.decisions.get(call)
    }

    pub(in crate::runtime) fn path_of(&self, invocation: &str) -> Option<Vec<String>> {
        Some(
            self.cast
                .source(invocation, self.cast.agents.get(invocation)?)
                .path,
        )
    }
}

/// An invocation, and the agent that had it then.
type Speaker = (String, Id);

/// Who was who in a thread.
#[derive(Default)]
struct Cast {
    agents: HashMap<String, Id>,
    /// The owner that made each call.
    callers: HashMap<String, Speaker>,
    /// Who started each task, and by which call.
    tasks: HashMap<String, (Speaker, Id)>,
}

impl Cast {
    fn note(&mut self, log: &str, conversation: &Conversation) -> Speaker {
        let turn = conversation.turn_id().filter(|_| log == MAIN);
        let invocation = turn.map_or_else(
            || log.to_owned(),
            |turn| conversation.invocation(turn).to_string(),
        );
        let agent = conversation.owner().cloned().unwrap_or_default();
        self.agents.insert(invocation.clone(), agent.clone());
        // A model's calls are numbered within the run, whoever owns it.
        if let Some(message) = conversation.transcript().last().filter(|_| log == MAIN) {
            for call in message.calls() {
                self.callers
                    .entry(call.id.clone())
                    .or_insert_with(|| (invocation.clone(), agent.clone()));
            }
        }
        (invocation, agent)
    }

    fn source(&self, invocation: &str, agent: &str) -> Source {
        if let Some(((starter, name), call)) = self.tasks.get(invocation) {
            return Source::owner(name, starter.clone()).task(agent, call, invocation);
        }
        let by_prefix = || {
            let parent = InvocationId::new(invocation)
                .parent()
                .filter(|_| !is_owner(invocation))?;
            let parent = parent.as_str();
            Some((
                parent.to_owned(),
                self.agents.get(parent).cloned().unwrap_or_default(),
            ))
        };
        match self.callers.get(invocation).cloned().or_else(by_prefix) {
            Some((parent, name)) => self.source(&parent, &name).child(agent, invocation),
            None => Source::owner(agent, invocation.into()),
        }
    }
}
