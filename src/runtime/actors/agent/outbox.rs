//! Commit, then act: holds an agent's effects until the records before them are durable.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use ractor::ActorRef;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::journal::{Commit, Journal, WriteId};
use crate::runtime::protocol::AgentMessage;
use crate::runtime::timer::Timer;
use crate::turn::Effect;

/// How long records that nothing waits for may wait for others to share their sync.
const DEFERRAL: Duration = Duration::from_millis(2);

pub(super) struct Outbox {
    journal: Arc<Journal>,
    alive: CancellationToken,
    /// Each effect, with the write that it waits for.
    effects: VecDeque<(WriteId, Effect)>,
    /// The last write that effects must wait for.
    required: WriteId,
    /// The write that the actor will be told of.
    awaited: WriteId,
    /// Set while `required` waits for other records.
    deferral: Option<Timer>,
    /// Whether the journal has refused a commit, after which no effect may follow.
    is_fenced: bool,
}

/// When a step's records are written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Urgency {
    /// At once, and the effects wait for that.
    Now,
    /// Within a moment, or as soon as an effect waits for them.
    Soon,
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
            deferral: None,
            is_fenced: false,
        }
    }

    pub(super) fn push(
        &mut self,
        commit: Commit,
        urgency: Urgency,
        effects: Vec<Effect>,
        actor: &ActorRef<AgentMessage>,
    ) {
        if !commit.is_empty() {
            match self.journal.stage(&self.alive, commit) {
                Some(write) => self.require(write, urgency, actor),
                None => self.is_fenced = true,
            }
        }
        self.effects
            .extend(effects.into_iter().map(|effect| (self.required, effect)));
    }

    fn require(&mut self, write: WriteId, urgency: Urgency, actor: &ActorRef<AgentMessage>) {
        match urgency {
            Urgency::Now => self.end_deferral(),
            Urgency::Soon => {
                let timer = self.deferral.get_or_insert_with(|| Timer::new(actor));
                timer.tick_by(Instant::now() + DEFERRAL);
            }
            Urgency::Later => return,
        }
        self.required = write;
    }

    pub(super) fn end_deferral(&mut self) {
        self.deferral = None;
    }

    /// Starts the write that the effects wait for, and gives the next that may be performed. If one
    /// must wait, `actor` is told when it can go on.
    pub(super) fn next(&mut self, actor: &ActorRef<AgentMessage>) -> Option<Effect> {
        if self.effects.is_empty() {
            // An agent spends most of its life waiting, with no use for this room.
            self.effects.shrink_to_fit();
            if self.deferral.is_some() {
                return None;
            }
        }
        self.end_deferral();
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
