//! Commit, then act: holds an agent's effects until the records before them are durable.

use std::collections::VecDeque;
use std::sync::Arc;

use ractor::ActorRef;
use tokio_util::sync::CancellationToken;

use crate::journal::{Commit, Journal, WriteId};
use crate::runtime::protocol::AgentMessage;
use crate::turn::Effect;

pub(super) struct Outbox {
    journal: Arc<Journal>,
    alive: CancellationToken,
    /// Each effect, with the write that it waits for.
    effects: VecDeque<(WriteId, Effect)>,
    /// The last write that effects must wait for.
    required: WriteId,
    /// The write that the actor will be told of.
    awaited: WriteId,
    /// Whether the journal has refused a commit, after which no effect may follow.
    is_fenced: bool,
}

/// When a step's records are written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Urgency {
    /// At once, and the effects wait for that.
    Now,
    /// With someone's next commit. The effects do not wait.
    Later,
}

impl Outbox {
    pub(super) fn new(journal: Arc<Journal>, alive: CancellationToken) -> Self {
        Self {
            journal,
            alive,
            effects: VecDeque::new(),
            required: WriteId::default(),
            awaited: WriteId::default(),
            is_fenced: false,
        }
    }

    pub(super) fn push(&mut self, commit: Commit, urgency: Urgency, effects: Vec<Effect>) {
        if !commit.is_empty() {
            match self.journal.stage(&self.alive, commit) {
                Some(write) if urgency == Urgency::Now => self.required = write,
                Some(_) => {}
                None => self.is_fenced = true,
            }
        }
        self.effects
            .extend(effects.into_iter().map(|effect| (self.required, effect)));
    }

    /// Starts the write that the effects wait for, and gives the next that may be performed. If one
    /// must wait, `actor` is told when it can go on.
    pub(super) fn next(&mut self, actor: &ActorRef<AgentMessage>) -> Option<Effect> {
        self.journal.flush(self.required);
        let &(write, _) = self.effects.front().filter(|_| !self.is_fenced)?;
        if self.journal.is_written(write) {
            return self.effects.pop_front().map(|(_, effect)| effect);
        }
        if std::mem::replace(&mut self.awaited, write) != write {
            let actor = actor.clone();
            self.journal.when_written(write, move || {
                actor.cast(AgentMessage::Committed).ok();
            });
        }
        None
    }
}
