//! A thread's place under its shard, which stays the same when its actor is restarted.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use ractor::ActorRef;
use serde_json::Value;
use tokio::sync::Mutex;

use super::screening;
use crate::agent::RunInfo;
use crate::id::RunId;
use crate::runtime::context::{NodeMode, RuntimeContext};
use crate::runtime::events::Topic;
use crate::runtime::protocol::ShardMessage;
use crate::thread::Rules;
use crate::turn::{OpenedWait, Resolution, RunParams, Subject};
use crate::{Error, Limits, Store, Wait};

pub(in crate::runtime::actors) struct ThreadContext {
    pub(super) id: Arc<str>,
    pub(super) runtime: Arc<RuntimeContext>,
    pub(super) shard: ActorRef<ShardMessage>,
    pub(super) topic: Arc<Topic>,
    /// Held from a claim until its release, which may outlast the actor. The next waits for it.
    pub(super) claim_lock: Arc<Mutex<()>>,
    is_at_work: AtomicBool,
}

impl ThreadContext {
    pub(in crate::runtime::actors) fn new(
        id: Arc<str>,
        runtime: &Arc<RuntimeContext>,
        shard: &ActorRef<ShardMessage>,
    ) -> Arc<Self> {
        Arc::new(Self {
            topic: runtime.topics.get(&id),
            id,
            runtime: runtime.clone(),
            shard: shard.clone(),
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
        let team = &self.runtime.team;
        (1..=path.len()).any(|depth| !team.middleware_at(&path[..depth]).is_empty())
    }

    fn now(&self) -> u64 {
        self.runtime.services.clock.now()
    }

    fn revealed(&self, wait: Wait) -> Wait {
        self.runtime.team.revealed(wait)
    }

    fn check_edit(&self, approval: &OpenedWait, arguments: &Value) -> Result<(), Error> {
        if let Subject::Approval { tool, .. } = &approval.subject
            && let Some(agent) = self.runtime.team.at_path(&approval.path)
            && let Err(fault) = agent.check_arguments(tool, arguments)
        {
            return Err(Error::Input(format!(
                "the new arguments for `{tool}` are wrong: {fault}"
            )));
        }
        Ok(())
    }

    fn screen_resolution(
        &self,
        path: &[String],
        run: &RunId,
        params: RunParams,
        resolution: Resolution,
    ) -> Result<Resolution, Error> {
        let services = self.runtime.services.clone();
        let info = RunInfo::new(self.id.clone(), run.clone(), params, services);
        screening::resolution(&self.runtime, path, info, resolution)
    }
}
