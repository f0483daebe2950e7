//! Commit, then act: holds an agent's events and effects until the records before them are durable.
//!
//! One commit is in flight at a time, and all that happens meanwhile shares the next.

use std::collections::VecDeque;
use std::sync::Arc;

use ractor::ActorRef;

use super::{AgentMessage, Invocation, Report};
use crate::EventKind;
use crate::agent::Blob;
use crate::runtime::journal::Commit;
use crate::runtime::life::{Drained, WeakDrainGuard};
use crate::turn::{Effect, FinishedRun, Step};

#[derive(Default)]
pub(super) struct Outbox {
    next: Commit,
    events: Vec<EventKind>,
    /// Whether `next` must be committed before `events` and `effects` go out.
    due: bool,
    effects: Vec<Effect>,
    /// Killed children, whose last commits must land before the record that closes their calls.
    killed: Vec<Drained>,
    /// The effects that wait for the commit in flight.
    in_flight: Option<Vec<Effect>>,
    ready: VecDeque<Effect>,
}

fn append<T>(waiting: &mut Vec<T>, mut more: Vec<T>) {
    if waiting.is_empty() {
        *waiting = more
    } else {
        waiting.append(&mut more)
    }
}

impl Outbox {
    pub(super) fn push(&mut self, step: Step) {
        append(&mut self.next.records, step.records);
        append(&mut self.events, step.events);
        append(&mut self.effects, step.effects);
        self.due |= step.commit;
    }

    pub(super) fn attach(&mut self, blobs: Vec<Blob>) {
        self.next.blobs.extend(blobs);
    }

    pub(super) fn notify(&mut self, notice: Option<FinishedRun>) {
        self.next.notice = notice.map(Box::new);
    }

    pub(super) fn wait_for(&mut self, killed: Drained) {
        self.killed.push(killed);
    }

    pub(super) fn committed(&mut self) {
        self.ready = self.in_flight.take().unwrap_or_default().into();
    }

    /// The next effect that may be performed. Starts a commit if one is due.
    pub(super) fn next(
        &mut self,
        post: &Arc<Invocation>,
        actor: &ActorRef<AgentMessage>,
        life: &WeakDrainGuard,
    ) -> Option<Effect> {
        if self.in_flight.is_none() && self.ready.is_empty() {
            if std::mem::take(&mut self.due) && !self.next.records.is_empty() {
                self.commit(post.clone(), actor.clone(), life);
            } else {
                post.scope.emit(&post.source, self.events.drain(..));
                self.ready = std::mem::take(&mut self.effects).into();
            }
        }
        self.ready.pop_front()
    }

    /// Detached, so that a kill cannot leave a commit half done or its events unsent.
    fn commit(
        &mut self,
        post: Arc<Invocation>,
        actor: ActorRef<AgentMessage>,
        life: &WeakDrainGuard,
    ) {
        let (writing, events, killed) = (
            std::mem::take(&mut self.next),
            std::mem::take(&mut self.events),
            std::mem::take(&mut self.killed),
        );
        self.in_flight = Some(std::mem::take(&mut self.effects));
        post.scope
            .shared()
            .clone()
            .detach_eagerly(life.hold().during(async move {
                for child in killed {
                    child.wait().await;
                }
                let message = match post.scope.commit(&post.log, writing).await {
                    Ok(()) => {
                        post.scope.emit(&post.source, events);
                        AgentMessage::Committed
                    }
                    Err(error) => AgentMessage::Quit(Report::StoreFailed(error)),
                };
                actor.cast(message).ok();
            }));
    }
}
