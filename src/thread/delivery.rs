//! Gets the resolutions and cancels in the inbox to the owner or task that they concern.
//!
//! An agent reads those that are there when it starts. Later ones are forwarded to it, but it may
//! pause before it reads them, and must then be started again.

use std::collections::HashSet;

use super::io::{Effects, HolderEffect};
use super::view::ThreadView;
use crate::id::{InboxId, InvocationId};

/// What one actor of an owner or task has been given.
#[derive(Debug)]
pub(super) struct Delivery {
    /// The run or task.
    root: InvocationId,
    at_start: HashSet<InboxId>,
    forwarded: HashSet<InboxId>,
}

impl Delivery {
    pub(super) fn start(view: &ThreadView, root: InvocationId) -> Self {
        let at_start = view
            .commands_within(&root)
            .map(|(id, ..)| id.clone())
            .collect();
        Self {
            root,
            at_start,
            forwarded: HashSet::new(),
        }
    }

    pub(super) fn forward(&mut self, view: &ThreadView, effects: &mut Effects) {
        for (id, call, command) in view.commands_within(&self.root) {
            if !self.at_start.contains(id) && self.forwarded.insert(id.clone()) {
                effects.push(HolderEffect::Forward {
                    target: call.clone(),
                    command: command.clone(),
                });
            }
        }
    }

    /// Discards what the agent, which has now paused, read at its start and found no call for.
    /// Returns whether there are commands that it may not have read.
    pub(super) fn finish(&self, view: &ThreadView, effects: &mut Effects) -> bool {
        let pending = view.commands_within(&self.root).map(|(id, ..)| id.clone());
        let (unused, unread): (Vec<_>, Vec<_>) = pending.partition(|id| self.at_start.contains(id));
        if !unused.is_empty() {
            effects.push(HolderEffect::Discard(unused));
        }
        !unread.is_empty()
    }
}
