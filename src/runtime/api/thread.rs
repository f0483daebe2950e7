//! The caller's end of a conversation.

use std::fmt;
use std::sync::Arc;

use ractor::{ActorRef, ActorStatus};

use super::schedules::CompiledSchedule;
use crate::runtime::context::{NodeMode, RuntimeContext};
use crate::runtime::protocol::RootMessage;

/// What every handle of one runtime holds. The runtime stops when the last of them is dropped.
pub(super) struct RuntimeHandle {
    pub(super) context: Arc<RuntimeContext>,
    pub(super) root: ActorRef<RootMessage>,
    pub(super) schedules: Arc<[CompiledSchedule]>,
}

impl RuntimeHandle {
    pub(super) fn is_ready(&self) -> bool {
        self.context.mode() < NodeMode::Draining && self.root.get_status() <= ActorStatus::Running
    }
}

impl Drop for RuntimeHandle {
    fn drop(&mut self) {
        self.root.cast(RootMessage::ShutDown).ok();
    }
}

/// One conversation. Its turns run one after another, and different threads run in parallel.
///
/// This is only a name for it, and cheap to clone: its actor wakes when there is work.
#[derive(Clone)]
pub struct Thread {
    pub(super) handle: Arc<RuntimeHandle>,
    pub(super) id: Arc<str>,
    pub(super) until_idle: bool,
}

impl Thread {
    /// Its id.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Makes the runs of this handle end only when nothing is at work on the thread, background
    /// tasks included.
    ///
    /// Their usage then includes their tasks', and their status is
    /// [waiting](crate::Status::Waiting) if a task waits.
    #[must_use]
    pub fn until_idle(self) -> Self {
        Self {
            until_idle: true,
            ..self
        }
    }

    pub(super) fn runtime(&self) -> &Arc<RuntimeContext> {
        &self.handle.context
    }
}

impl fmt::Debug for Thread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Thread")
            .field("id", &self.id)
            .finish_non_exhaustive()
    }
}
