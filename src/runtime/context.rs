//! What all actors of one runtime have in common.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::admission::Admission;
use super::events::Topics;
use super::notifier::Notifier;
use super::registry::Registry;
use super::shards::Shards;
use super::supervise::RestartPolicy;
use super::wakeups::Wakeups;
use crate::agent::{CompiledTeam, Services};
use crate::spawner::Spawner;
use crate::thread::{RequestId, ThreadView};
use crate::{Limits, Store, Wait};

pub(super) struct RuntimeContext {
    pub(super) team: Arc<CompiledTeam>,
    pub(super) store: Arc<dyn Store>,
    pub(super) limits: Limits,
    pub(super) services: Arc<Services>,
    pub(super) registry: Registry,
    pub(super) shards: Shards,
    pub(super) notifier: Arc<Notifier>,
    pub(super) admission: Admission,
    pub(super) topics: Topics,
    pub(super) wakeups: Wakeups,
    pub(super) mode: watch::Sender<NodeMode>,
    pub(super) spawner: Spawner,
    /// Cancelled when the root actor has ended.
    pub(super) stopped: CancellationToken,
    pub(super) requests: AtomicU64,
}

/// A runtime's part among those that share its store.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum NodeMode {
    /// Runs only what it is asked for.
    #[default]
    Passive,
    /// Also takes the work that nobody holds.
    Worker,
    /// Takes no new turns, and finishes its work for as long as no other node would take it.
    Draining,
    /// Gives each thread up as soon as none of its tools is running.
    HandingOver,
}

impl RuntimeContext {
    pub(super) fn mode(&self) -> NodeMode {
        *self.mode.borrow()
    }

    /// Moves on to `mode`. A node never goes back to an earlier one.
    pub(super) fn advance_mode(&self, mode: NodeMode) {
        self.mode
            .send_modify(|current| *current = mode.max(*current));
    }

    pub(super) fn is_clustered(&self) -> bool {
        self.store.cluster().is_some()
    }

    pub(super) fn restart_policy(&self) -> RestartPolicy {
        RestartPolicy::new(&self.limits)
    }

    pub(super) fn next_request_id(&self) -> RequestId {
        RequestId(self.requests.fetch_add(1, Ordering::Relaxed))
    }

    /// The pending waits of a thread, with the real values in them.
    pub(super) fn waits(&self, view: &ThreadView) -> Vec<Wait> {
        let waits = view.pending_waits().into_iter();
        waits
            .map(|wait| self.team.revealed(wait.opened.to_wait()))
            .collect()
    }
}
