//! What all actors of one runtime have in common.

use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use futures::FutureExt;
use futures::future::{self, Either};
use ractor::{ActorRef, Message};
use tokio::sync::{Semaphore, watch};
use tokio::task::{JoinError, JoinHandle};
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use super::lookout::Role;
use super::notifier::Notifier;
use super::registry::Registry;
use crate::agent::{CompiledTeam, Services};
use crate::{Approval, Limits, Model, Store};

pub(super) struct RuntimeContext {
    pub(super) team: CompiledTeam,
    pub(super) model: Arc<dyn Model>,
    pub(super) store: Arc<dyn Store>,
    pub(super) limits: Limits,
    pub(super) services: Arc<Services>,
    pub(super) registry: Registry,
    pub(super) notifier: Option<Notifier>,
    /// One permit for each admitted run.
    pub(super) admissions: Arc<Semaphore>,
    /// One permit for each ask on its way to the queue of all nodes, which needs no room on this
    /// one.
    pub(super) enqueue_permits: Arc<Semaphore>,
    pub(super) role: watch::Sender<Role>,
    pub(super) tasks: TaskTracker,
    pub(super) tokio: tokio::runtime::Handle,
}

/// A task that ends with whatever holds it.
pub(super) type OwnedTask = AbortOnDropHandle<()>;

impl RuntimeContext {
    /// Gives an approver the real values.
    pub(super) fn reveal(&self, approval: &mut Approval) {
        self.team
            .middleware_at(&approval.path)
            .reveal_approval(approval);
    }

    /// Runs work that must finish even if the actor that began it is killed.
    pub(super) fn detach<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> JoinHandle<T> {
        self.tasks.spawn_on(work, &self.tokio)
    }

    /// Like [`detach`](Self::detach), but begins at once, and needs no task if the store needs no
    /// time. That spares a second worker being woken.
    pub(super) fn detach_eagerly<T: Send + 'static, F: Future<Output = T> + Send + 'static>(
        &self,
        work: F,
    ) -> Either<future::Ready<Result<T, JoinError>>, JoinHandle<T>> {
        let (mut work, _within) = (Box::pin(work), self.tokio.enter());
        match work.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(output) => Either::Left(future::ok(output)),
            Poll::Pending => Either::Right(self.detach(work)),
        }
    }

    /// Runs `work` beside the actor, and sends it the result.
    pub(super) fn delegate<M: Message>(
        &self,
        actor: &ActorRef<M>,
        work: impl Future<Output = M> + Send + 'static,
    ) -> OwnedTask {
        let actor = actor.clone();
        AbortOnDropHandle::new(self.detach(work.map(move |message| drop(actor.cast(message)))))
    }
}

pub(super) fn permits(count: usize) -> Arc<Semaphore> {
    Arc::new(Semaphore::new(count.min(Semaphore::MAX_PERMITS)))
}
