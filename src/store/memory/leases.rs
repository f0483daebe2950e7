//! The leases of a cluster's nodes, on tokio's clock.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

/// For this long after it has looked for work, a node counts as one that takes work.
const TAKER_TIME: Duration = Duration::from_secs(2);

/// A node has a new one after its lease has lapsed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct LeaseId(u64);

pub(super) struct Leases {
    /// How long a node may be silent.
    pub(super) duration: Duration,
    granted: u64,
    standing: BTreeMap<LeaseId, Lease>,
}

struct Lease {
    /// The node's latest heartbeat or write.
    renewed: Instant,
    heartbeat: Instant,
    /// When the node came back from its latest absence.
    returned: Option<Instant>,
    looked_for_work: Option<Instant>,
}

impl Leases {
    pub(super) fn new(duration: Duration) -> Self {
        Self {
            duration,
            granted: 0,
            standing: BTreeMap::new(),
        }
    }

    /// Grants a lease. `returned` is given for a node whose last lease lapsed.
    pub(super) fn grant(&mut self, returned: Option<Instant>) -> LeaseId {
        self.granted += 1;
        let id = LeaseId(self.granted);
        let now = Instant::now();
        let lease = Lease {
            renewed: now,
            heartbeat: now,
            returned,
            looked_for_work: None,
        };
        self.standing.insert(id, lease);
        id
    }

    /// Extends a lease. Returns false if another node has ended it.
    pub(super) fn renew(&mut self, id: LeaseId) -> bool {
        let Some(lease) = self.standing.get_mut(&id) else {
            return false;
        };
        lease.renewed = Instant::now();
        true
    }

    /// Notes a node's heartbeat, and ends and returns the leases that this node finds lapsed.
    ///
    /// What kept a node away may have kept the others away too, so for one lease after its return
    /// it ends none.
    pub(super) fn heartbeat(&mut self, id: LeaseId) -> Vec<LeaseId> {
        let now = Instant::now();
        let duration = self.duration;
        let Some(own) = self.standing.get_mut(&id) else {
            return Vec::new();
        };
        if own.heartbeat + duration / 2 < now {
            own.returned = Some(now);
        }
        own.heartbeat = now;
        if own.returned.is_some_and(|at| now <= at + duration) {
            return Vec::new();
        }
        self.standing
            .extract_if(.., |_, lease| lease.renewed + duration < now)
            .map(|(id, _)| id)
            .collect()
    }

    /// Notes that a node looks for work. Returns false if its lease has ended.
    pub(super) fn look_for_work(&mut self, id: LeaseId) -> bool {
        let Some(lease) = self.standing.get_mut(&id) else {
            return false;
        };
        lease.looked_for_work = Some(Instant::now());
        true
    }

    pub(super) fn has_takers_besides(&self, own: LeaseId) -> bool {
        self.standing
            .iter()
            .filter(|(id, _)| **id != own)
            .filter_map(|(_, lease)| lease.looked_for_work)
            .any(|at| at.elapsed() < TAKER_TIME)
    }
}
