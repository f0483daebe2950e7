//! How far an open call has got. It is the same for a model's call and for a workflow's.

use serde_json::Value;

use super::wait::{OpenedWait, Resolution, Verdict};
use crate::id::WaitId;
use crate::state::Updates;

#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Progress {
    /// In order. Only the last can lack a resolution.
    pub(super) waits: Vec<CallWait>,
    pub(super) tool: ToolState,
    /// What its tool set before it left the call to wait, which goes into the call's result.
    pub(super) updates: Updates,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) struct CallWait {
    pub(super) opened: OpenedWait,
    pub(super) resolution: Option<Resolution>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum ToolState {
    #[default]
    NotStarted,
    /// If no actor runs it, a crash has interrupted it.
    Running,
    /// It has returned, and left the call to wait.
    Suspended,
}

impl Progress {
    pub(super) fn is_untouched(&self) -> bool {
        self.waits.is_empty() && self.tool == ToolState::NotStarted
    }

    /// The wait that has no resolution yet.
    pub(super) fn pending(&self) -> Option<&OpenedWait> {
        let last = self.waits.last()?;
        last.resolution.is_none().then_some(&last.opened)
    }

    /// What came of the call's approval, if it needed one.
    pub(super) fn approval(&self) -> Option<&Verdict> {
        let first = self.waits.first()?;
        let resolution = first.resolution.as_ref()?;
        first.opened.is_approval().then_some(&resolution.verdict)
    }

    /// The arguments that a person put in place of the caller's.
    pub(super) fn edited_arguments(&self) -> Option<&Value> {
        match self.approval()? {
            Verdict::Edited { arguments } => Some(arguments),
            _ => None,
        }
    }

    /// All that its tool and its resolutions have changed in the state so far.
    pub(super) fn changes(&self) -> Updates {
        let mut changes = self.updates.clone();
        for resolution in self
            .waits
            .iter()
            .filter_map(|wait| wait.resolution.as_ref())
        {
            changes.extend(&resolution.vault.clone().into());
            changes.extend(&resolution.updates);
        }
        changes
    }

    /// Adds a wait. A pending one that is opened again, after it was withdrawn, stays one wait.
    pub(super) fn open(&mut self, opened: &OpenedWait) {
        self.waits.pop_if(|last| last.resolution.is_none());
        self.waits.push(CallWait {
            opened: opened.clone(),
            resolution: None,
        });
    }

    pub(super) fn resolve(
        &mut self,
        wait: &WaitId,
        resolution: &Resolution,
    ) -> Result<(), &'static str> {
        let last = self.waits.last_mut();
        let pending = last.filter(|last| last.opened.id == *wait && last.resolution.is_none());
        pending
            .ok_or("a wait is resolved that is not pending")?
            .resolution = Some(resolution.clone());
        Ok(())
    }
}
