//! What an agent's own screens mean for the rest of its team. They do not cover other agents, but
//! data passes between them and it.

use std::collections::HashSet;
use std::sync::Arc;

use super::middleware::{Boundary, Halt, Middleware, Screen, TextFilter};
use super::{Agent, Context, Tool};

/// The middleware that `agent` has of its own and that has a screen.
pub(super) fn screening(agent: &Agent) -> impl Iterator<Item = &Arc<dyn Middleware>> {
    agent
        .0
        .middleware
        .iter()
        .filter(|middleware| middleware.screen().is_some())
}

/// Lets a caller's screen clean what a subagent says, as the result of the call. It runs in the
/// subagent, since the subagent's records hold the answer before the caller has it.
pub(super) struct CallerScreen {
    pub(super) caller: Arc<dyn Middleware>,
    /// What a workflow returns or fails with crosses [`Boundary::Results`].
    pub(super) in_workflow: bool,
}

impl Screen for CallerScreen {
    fn conceal(
        &self,
        cx: &Context,
        boundary: Boundary,
        text: &str,
    ) -> Result<Option<String>, Halt> {
        let is_said =
            boundary == Boundary::Replies || self.in_workflow && boundary == Boundary::Results;
        match self.caller.screen() {
            Some(screen) if is_said => screen.conceal(cx, Boundary::Results, text),
            _ => Ok(None),
        }
    }
}

impl Middleware for CallerScreen {
    fn text_filter(&self, cx: &Context) -> Option<Box<dyn TextFilter>> {
        self.caller.text_filter(cx)
    }

    fn streams(&self) -> bool {
        self.caller.streams()
    }

    fn screen(&self) -> Option<&dyn Screen> {
        Some(self)
    }
}

/// Knows the stand-ins of every agent's screens, since a task, an answer or a handoff can bring one
/// to any agent.
pub(super) struct TeamStandIns(Vec<Arc<dyn Middleware>>);

impl TeamStandIns {
    /// `None` if no agent has a screen of its own.
    pub(super) fn of(owners: &[Agent]) -> Option<Arc<dyn Middleware>> {
        let mut middleware = Vec::new();
        let mut seen = HashSet::new();
        let mut rest: Vec<_> = owners.iter().collect();
        while let Some(agent) = rest.pop() {
            if seen.insert(agent.address()) {
                middleware.extend(screening(agent).cloned());
                rest.extend(agent.0.tools.iter().flat_map(Tool::agents));
            }
        }
        if middleware.is_empty() {
            None
        } else {
            Some(Arc::new(Self(middleware)))
        }
    }
}

impl Screen for TeamStandIns {
    fn conceal(&self, _: &Context, _: Boundary, _: &str) -> Result<Option<String>, Halt> {
        Ok(None)
    }

    fn find_stand_in(&self, text: &str) -> Option<String> {
        self.0
            .iter()
            .find_map(|middleware| middleware.screen()?.find_stand_in(text))
    }
}

impl Middleware for TeamStandIns {
    fn screen(&self) -> Option<&dyn Screen> {
        Some(self)
    }
}
