//! Rebuilds a thread's events from its records.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use crate::runtime::journal::MAIN;
use crate::runtime::replay;
use crate::turn::{Conversation, Envelope, Id, Record, is_owner, run_of};
use crate::{Event, EventKind, Source, Store, StoreError};

/// `None` if there is no such thread.
pub(super) async fn read(store: &dyn Store, thread: &str, after: u64) -> Result<Option<Vec<Event>>, StoreError> {
    let (mut conversations, mut happenings) = (HashMap::<Id, Conversation>::new(), Vec::new());
    let mut cast = Cast::default();
    replay::scan(store, thread, None, 0, |entry| {
        let (record, conversation) =
            (Envelope::decode(&entry.body)?.record, conversations.entry(entry.invocation.clone()).or_default());
        let mut kinds = match &record {
            Record::Opened { .. } | Record::Resumed => vec![EventKind::AgentStarted],
            Record::Replied { message, usage, .. } if usage.model_calls > 0 && !message.text().is_empty() => {
                vec![EventKind::Text { text: message.text() }]
            }
            _ => Vec::new(),
        };
        conversation.announce(&record, &mut kinds);
        // A handoff is the old owner's last act.
        let before = matches!(record, Record::Transferred { .. }).then(|| cast.note(&entry.invocation, conversation));
        conversation.apply(&record)?;
        let speaker = cast.note(&entry.invocation, conversation);
        if let Record::TaskStarted { task, call, .. } = &record {
            cast.tasks.insert(task.to_string(), (speaker.clone(), call.clone()));
        }
        if entry.position > after {
            happenings.push((entry.position, before.unwrap_or(speaker), kinds));
        }
        Ok(ControlFlow::Continue(()))
    })
    .await?;
    // Only now, since a child's first commit can come before its parent's.
    let (thread, mut events): (Arc<str>, _) = (thread.into(), Vec::new());
    for (position, (invocation, agent), kinds) in happenings {
        let (run, source): (Id, _) = (run_of(&invocation).into(), Arc::new(cast.source(&invocation, &agent)));
        let event = |kind| Event {
            position: Some(position),
            ..Event::new(kind, thread.clone(), run.clone(), Some(source.clone()))
        };
        events.extend(kinds.into_iter().map(event));
    }
    Ok((!conversations.is_empty()).then_some(events))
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
        let invocation = turn.map_or_else(|| log.to_owned(), |turn| conversation.invocation(turn));
        let agent = conversation.owner().cloned().unwrap_or_default();
        self.agents.insert(invocation.clone(), agent.clone());
        // A model's calls are numbered within the run, whoever owns it.
        if let Some(message) = conversation.transcript().last().filter(|_| log == MAIN) {
            for call in message.calls() {
                self.callers.entry(call.id.clone()).or_insert_with(|| (invocation.clone(), agent.clone()));
            }
        }
        (invocation, agent)
    }

    fn source(&self, invocation: &str, agent: &str) -> Source {
        if let Some(((starter, name), call)) = self.tasks.get(invocation) {
            return Source::owner(name, starter.clone()).task(agent, call, invocation);
        }
        let by_prefix = || {
            let (parent, _) = invocation.rsplit_once('.').filter(|_| !is_owner(invocation))?;
            Some((parent.to_owned(), self.agents.get(parent).cloned().unwrap_or_default()))
        };
        match self.callers.get(invocation).cloned().or_else(by_prefix) {
            Some((parent, name)) => self.source(&parent, &name).child(agent, invocation),
            None => Source::owner(agent, invocation.into()),
        }
    }
}
