//! What the scheduler asks of the team and of its node.

use std::sync::Arc;

use serde_json::Value;

use crate::id::RunId;
use crate::turn::{OpenedWait, Resolution, RunParams};
use crate::{Error, Limits, Wait};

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

    /// Whether the agent at `path`, or any above it, has middleware.
    fn has_middleware(&self, path: &[String]) -> bool;

    /// The time of day, in milliseconds since the Unix epoch.
    fn now(&self) -> u64;

    /// The wait with real values in place of its placeholders.
    fn revealed(&self, wait: Wait) -> Wait;

    /// Checks the arguments that a person puts in place of those of an approval.
    fn check_edit(&self, approval: &OpenedWait, arguments: &Value) -> Result<(), Error>;

    /// Gives a resolution for the agent at `path` as it may be stored.
    fn screen_resolution(
        &self,
        path: &[String],
        run: &RunId,
        params: RunParams,
        resolution: Resolution,
    ) -> Result<Resolution, Error>;
}
