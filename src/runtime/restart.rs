//! The restart policy, which is the same for agents and threads.

use std::collections::VecDeque;
use std::time::Duration;

use ractor::{ActorId, State, SupervisionEvent};
use tokio::time::Instant;

use crate::Limits;
use crate::util::excerpt;

/// A crash that follows a slow model call never fills the window, yet pays for a call each time.
const WINDOWS_IN_ALL: usize = 10;

/// The restarts of one actor.
#[derive(Default)]
pub(super) struct Restarts {
    recent: VecDeque<Instant>,
    count: usize,
}

impl Restarts {
    /// Notes a death. Gives the wait before the restart, or `None` to give up.
    pub(super) fn next(&mut self, limits: &Limits) -> Option<Duration> {
        self.recent
            .retain(|restart| restart.elapsed() < limits.restart_window);
        if self.recent.len() >= limits.restarts
            || self.count >= limits.restarts.saturating_mul(WINDOWS_IN_ALL)
        {
            return None;
        }
        let delay = match self.recent.len() {
            0 => Duration::ZERO,
            earlier => limits
                .restart_backoff
                .saturating_mul(1 << (earlier - 1).min(7)),
        };
        self.recent.push_back(Instant::now());
        self.count += 1;
        Some(delay)
    }

    pub(super) fn count(&self) -> usize {
        self.count
    }
}

/// The end of a child, whether it meant to end or not.
pub(super) struct ChildExit<S> {
    pub(super) actor: ActorId,
    /// Absent after a panic.
    pub(super) state: Option<Box<S>>,
    pub(super) cause: String,
}

impl<S: State> ChildExit<S> {
    pub(super) fn from_event(event: SupervisionEvent) -> Option<Self> {
        let (cell, state, cause) = match event {
            SupervisionEvent::ActorTerminated(cell, state, reason) => (
                cell,
                state.and_then(|mut state| state.take().ok()),
                reason.unwrap_or_else(|| "stopped".into()),
            ),
            SupervisionEvent::ActorFailed(cell, panic) => {
                (cell, None, excerpt(&format!("panicked: {panic}"), 1000))
            }
            _ => return None,
        };
        Some(Self {
            actor: cell.get_id(),
            state,
            cause,
        })
    }
}
