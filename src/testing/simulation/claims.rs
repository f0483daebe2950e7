//! Which process has which claim on the simulated thread, tracked apart from the store.

use std::collections::{HashMap, HashSet};

#[derive(Default)]
pub(super) struct Claims {
    /// The epoch of each process's claim, from its grant until the process releases it.
    by_process: HashMap<u64, u64>,
    /// The epoch that was granted last. Any other has ended, whatever its process believes.
    latest: Option<u64>,
    /// The epochs of the claims whose processes met a fault while they had them.
    disturbed: HashSet<u64>,
}

impl Claims {
    pub(super) fn grant(&mut self, process: u64, epoch: u64) {
        tracing::trace!(parent: None, process, epoch, "claim");
        self.by_process.insert(process, epoch);
        self.latest = Some(epoch);
    }

    /// Returns whether the process had this claim, and met no fault under it.
    pub(super) fn release(&mut self, process: u64, epoch: u64) -> bool {
        if self.epoch_of(process) != Some(epoch) {
            return false;
        }
        tracing::trace!(parent: None, process, epoch, "release");
        self.by_process.remove(&process);
        !self.was_disturbed(epoch)
    }

    /// Notes a fault that may interrupt the tools which `process` is running.
    pub(super) fn disturb(&mut self, process: u64) {
        self.disturbed.extend(self.epoch_of(process));
    }

    pub(super) fn was_disturbed(&self, epoch: u64) -> bool {
        self.disturbed.contains(&epoch)
    }

    pub(super) fn epoch_of(&self, process: u64) -> Option<u64> {
        self.by_process.get(&process).copied()
    }

    /// Whether `process` believes that it holds the thread.
    pub(super) fn has_claim(&self, process: u64) -> bool {
        self.by_process.contains_key(&process)
    }

    /// Whether `process` believes that it holds the thread, but another has claimed it since.
    pub(super) fn is_stale(&self, process: u64) -> bool {
        self.has_claim(process) && self.epoch_of(process) != self.latest
    }
}
