//! What all actors of one runtime have in common.

use std::sync::Arc;
use std::time::Duration;

use ractor::{ActorRef, Message};
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use super::notifier::Notifier;
use super::registry::Registry;
use crate::agent::{Facilities, Roster};
use crate::{Approval, Limits, Model, Store};

pub(super) struct Shared {
    pub(super) roster: Roster,
    pub(super) model: Arc<dyn Model>,
    pub(super) store: Arc<dyn Store>,
    pub(super) limits: Limits,
    pub(super) facilities: Arc<Facilities>,
    pub(super) registry: Registry,
    pub(super) notifier: Option<Notifier>,
    /// One permit for each admitted run.
    pub(super) admissions: Arc<Semaphore>,
    pub(super) tasks: TaskTracker,
    pub(super) tokio: tokio::runtime::Handle,
}

/// A task that ends with whatever holds it.
pub(super) type OwnedTask = AbortOnDropHandle<()>;

impl Shared {
    /// Gives an approver the real values.
    pub(super) fn reveal(&self, approval: &mut Approval) {
        self.roster.middleware_at(&approval.path).reveal_approval(approval);
    }

    /// Runs work that must finish even if the actor that began it is killed.
    pub(super) fn detach<T: Send + 'static>(&self, work: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
        self.tasks.spawn_on(work, &self.tokio)
    }

    /// Runs `work` beside the actor, and sends it the result.
    pub(super) fn delegate<M: Message>(
        &self,
        actor: &ActorRef<M>,
        work: impl Future<Output = M> + Send + 'static,
    ) -> OwnedTask {
        let actor = actor.clone();
        AbortOnDropHandle::new(self.detach(async move { drop(actor.cast(work.await)) }))
    }

    pub(super) fn remind<M: Message>(&self, actor: &ActorRef<M>, delay: Duration, message: M) -> OwnedTask {
        let alarm = tokio::time::sleep(delay);
        self.delegate(actor, async move {
            alarm.await;
            message
        })
    }
}

pub(super) fn permits(count: usize) -> Arc<Semaphore> {
    Arc::new(Semaphore::new(count.min(Semaphore::MAX_PERMITS)))
}
