//! Upgrades the records that 0.1.0 stored, as they are read, so that they give events.
//!
//! They name no source and have no details, so both are worked out by replaying them. All of them
//! stand before a thread's first newer record.

use std::collections::HashMap;
use std::ops::ControlFlow::{Break, Continue};
use std::sync::Arc;

use super::read::{decode, scan};
use crate::id::{InvocationId, LogId};
use crate::turn::{Conversation, Details, Envelope, Record};
use crate::{Source, Store, StoreError};

/// All such records past the position `after`.
pub(super) async fn upgrade(
    store: &dyn Store,
    thread: &str,
    after: u64,
) -> Result<Vec<Envelope>, StoreError> {
    let mut replay = Replay::default();
    let mut records = Vec::new();
    scan(store, thread, None, 0, |entry| {
        let mut envelope = decode(entry)?;
        if envelope.source.is_some() {
            return Ok(Break(()));
        }
        let author = replay.apply(&mut envelope)?;
        if envelope.position > after {
            records.push((envelope, author));
        }
        Ok(Continue(()))
    })
    .await?;
    // Sources come last, since a child's first commit could come before its parent's.
    let with_source = |(mut envelope, author): (Envelope, Author)| {
        envelope.source = Some(Arc::new(replay.source(&author)));
        envelope
    };
    Ok(records.into_iter().map(with_source).collect())
}

/// An invocation, and the agent that had it then.
#[derive(Clone)]
struct Author {
    invocation: InvocationId,
    agent: Arc<str>,
}

#[derive(Default)]
struct Replay {
    conversations: HashMap<LogId, Conversation>,
    /// The owner that made each call in the main log. Their ids do not tell, since a model's calls
    /// are numbered within the run, whoever owns it.
    callers: HashMap<InvocationId, Author>,
    /// Who started each task, and by which call.
    tasks: HashMap<InvocationId, (Author, InvocationId)>,
    agents: HashMap<InvocationId, Arc<str>>,
}

impl Replay {
    fn apply(&mut self, envelope: &mut Envelope) -> Result<Author, String> {
        let conversation = self.conversations.entry(envelope.log.clone()).or_default();
        envelope.details = conversation.details(&envelope.record);
        let before = author(&envelope.log, conversation);
        conversation.apply(&envelope.record)?;
        let after = author(&envelope.log, conversation);
        self.agents
            .insert(after.invocation.clone(), after.agent.clone());
        match &envelope.record {
            // A handoff is the old owner's last act.
            Record::Transferred { .. } => return Ok(before),
            // No record of its own said that an agent had started.
            Record::Opened { .. } => envelope.details = Some(Details::Start),
            Record::Replied { message, .. } if envelope.log.is_main() => {
                for call in message.calls() {
                    self.callers
                        .insert(InvocationId::new(call.id.as_str()), after.clone());
                }
            }
            Record::TaskStarted { task, call, .. } => {
                self.tasks
                    .insert(task.clone().into(), (after.clone(), call.clone().into()));
            }
            _ => {}
        }
        Ok(after)
    }

    fn source(&self, author: &Author) -> Source {
        let Author { invocation, agent } = author;
        if let Some((starter, call)) = self.tasks.get(invocation) {
            return self
                .source(starter)
                .task(agent, call.as_str(), invocation.as_str());
        }
        match self.caller(invocation) {
            Some(caller) => self.source(&caller).child(agent, invocation.as_str()),
            None => Source::owner(agent, invocation.to_string()),
        }
    }

    fn caller(&self, call: &InvocationId) -> Option<Author> {
        if let Some(owner) = self.callers.get(call) {
            return Some(owner.clone());
        }
        let invocation = call.parent().filter(|_| !call.is_owner())?;
        let agent = self.agents.get(&invocation).cloned().unwrap_or_default();
        Some(Author { invocation, agent })
    }
}

fn author(log: &LogId, conversation: &Conversation) -> Author {
    let invocation = log.invocation().or_else(|| conversation.owner_invocation());
    Author {
        invocation: invocation.unwrap_or_default(),
        agent: conversation.owner().cloned().unwrap_or_default(),
    }
}
