//! A thread's place under the root, which stays the same when its actor is restarted.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use ractor::ActorRef;
use tokio::sync::Mutex;

use super::screening;
use crate::runtime::context::{NodeMode, RuntimeContext};
use crate::runtime::events::Topic;
use crate::runtime::protocol::RootMessage;
use crate::thread::Rules;
use crate::turn::{Decision, RunParams};
use crate::{Approval, Error, Limits, Store};

pub(in crate::runtime::actors) struct ThreadContext {
    pub(super) id: Arc<str>,
    pub(super) runtime: Arc<RuntimeContext>,
    pub(super) root: ActorRef<RootMessage>,
    pub(super) topic: Arc<Topic>,
    /// Held from a claim until its release, which may outlast the actor. The next waits for it.
    pub(super) claim_lock: Arc<Mutex<()>>,
    is_at_work: AtomicBool,
}

impl ThreadContext {
    pub(in crate::runtime::actors) fn new(
        id: Arc<str>,
        runtime: &Arc<RuntimeContext>,
        root: &ActorRef<RootMessage>,
    ) -> Arc<Self> {
        Arc::new(Self {
            topic: runtime.topics.get(&id),
            id,
            runtime: runtime.clone(),
            root: root.clone(),
            claim_lock: Arc::default(),
            is_at_work: AtomicBool::new(false),
        })
    }

    /// Whether its last actor had agents at work, which may have no request that waits for them.
    pub(in crate::runtime::actors) fn was_at_work(&self) -> bool {
        self.is_at_work.load(Ordering::Relaxed)
    }

    pub(in crate::runtime::actors) fn set_at_work(&self, is_at_work: bool) {
        self.is_at_work.store(is_at_work, Ordering::Relaxed);
    }

    pub(super) fn store(&self) -> &dyn Store {
        &*self.runtime.store
    }

    pub(super) fn hands_over(&self) -> bool {
        self.is_clustered() && self.runtime.mode() == NodeMode::HandingOver
    }
}

impl Rules for ThreadContext {
    fn thread(&self) -> &str {
        &self.id
    }

    fn limits(&self) -> &Limits {
        &self.runtime.limits
    }

    fn is_clustered(&self) -> bool {
        self.runtime.is_clustered()
    }

    fn takes_over(&self) -> bool {
        self.is_clustered() && self.runtime.mode() != NodeMode::Passive
    }

    fn owner(&self, name: Option<&Arc<str>>) -> Arc<str> {
        self.runtime.team.owner(name).name().clone()
    }

    fn has_middleware(&self, path: &[String]) -> bool {
        !self.runtime.team.middleware_at(path).is_empty()
    }

    fn screen_decision(
        &self,
        approval: &Approval,
        decision: Decision,
        params: RunParams,
    ) -> Result<Decision, Error> {
        screening::decision(&self.runtime, &self.id, approval, decision, params)
    }
}
