//! What the scheduler asks of the team and of its node.

use std::sync::Arc;

use crate::turn::{Decision, RunParams};
use crate::{Approval, Error, Limits};

pub(crate) trait Rules {
    /// The thread's id.
    fn thread(&self) -> &str;

    fn limits(&self) -> &Limits;

    /// Whether other nodes share the store.
    fn is_clustered(&self) -> bool;

    /// Whether this node carries on the work that other nodes leave.
    fn takes_over(&self) -> bool;

    /// The agent that takes a turn on a thread with this owner, who may have left the team.
    fn owner(&self, name: Option<&Arc<str>>) -> Arc<str>;

    /// Whether messages to the agent at `path` must pass any middleware.
    fn has_middleware(&self, path: &[String]) -> bool;

    /// Checks a decision's arguments, and gives the decision as it may be stored.
    fn screen_decision(
        &self,
        approval: &Approval,
        decision: Decision,
        params: RunParams,
    ) -> Result<Decision, Error>;
}
