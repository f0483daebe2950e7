//! Tells when an actor, its descendants and their commits are all over.
//!
//! ractor reports a death while the children of the dead are still being killed. A successor that
//! read the journal then could miss a commit that was on its way.

use std::sync::{Arc, Weak};

use futures::FutureExt;
use tokio::sync::watch;

/// Held by an actor, by its children and by its commits in flight.
#[derive(Clone)]
pub(super) struct DrainGuard(Option<Arc<Inner>>);

struct Inner {
    _parent: DrainGuard,
    _alive: watch::Sender<()>,
}

/// What an actor's state keeps. That state outlives the actor in its supervisor's mailbox, so it
/// must not count.
pub(super) struct WeakDrainGuard(Weak<Inner>);

#[derive(Clone)]
pub(super) struct Drained(watch::Receiver<()>);

impl DrainGuard {
    pub(super) fn root() -> (Self, Drained) {
        Self(None).child()
    }

    pub(super) fn child(self) -> (Self, Drained) {
        let (alive, ended) = watch::channel(());
        (
            Self(Some(Arc::new(Inner {
                _parent: self,
                _alive: alive,
            }))),
            Drained(ended),
        )
    }

    pub(super) fn downgrade(&self) -> WeakDrainGuard {
        WeakDrainGuard(self.0.as_ref().map(Arc::downgrade).unwrap_or_default())
    }

    /// Lasts at least as long as `work`. An `async fn` would hold that twice.
    pub(super) fn during<T>(self, work: impl Future<Output = T>) -> impl Future<Output = T> {
        work.map(move |output| (drop(self), output).1)
    }
}

impl WeakDrainGuard {
    pub(super) fn hold(&self) -> DrainGuard {
        DrainGuard(self.0.upgrade())
    }
}

impl Drained {
    pub(super) async fn wait(mut self) {
        // Nothing is ever sent, so this returns when the sender is dropped.
        self.0.changed().await.ok();
    }
}
