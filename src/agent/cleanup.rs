//! Undoing what a workflow has begun elsewhere, if the workflow never gets to its answer.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Agent, CompiledAgent, Flow, ToolError};
use crate::Error;
use crate::state::storable;
use crate::turn::FlowInput;

pub(crate) type Cleanup =
    Arc<dyn Fn(Value) -> BoxFuture<'static, Result<(), ToolError>> + Send + Sync>;

impl Agent {
    /// Calls `cleanup` with the value that this workflow has [set](Flow::set_cleanup), if it then
    /// fails, times out or is cancelled, also while it waits. A kill or a shutdown is no such end,
    /// since the workflow goes on after those.
    ///
    /// It is called once the end is committed, for at most ten seconds, and not again after a crash.
    /// It is not called for an agent that was defined [during a run](Flow::ask_agent).
    ///
    /// ```
    /// # use greenroom::{Agent, Flow, ToolError};
    /// # async fn start_job() -> Result<u64, ToolError> { Ok(7) }
    /// # async fn stop_job(_: u64) -> Result<(), ToolError> { Ok(()) }
    /// let render = Agent::workflow("render", |flow: Flow| async move {
    ///     let start = async { Ok(flow.set_cleanup(start_job().await?)?) };
    ///     flow.step("start", start).await?;
    ///     Ok(flow.signal::<String>("rendered").await?)
    /// })
    /// .cleanup(stop_job);
    /// ```
    #[must_use]
    pub fn cleanup<T, F>(self, cleanup: impl Fn(T) -> F + Send + Sync + 'static) -> Self
    where
        T: DeserializeOwned,
        F: Future<Output = Result<(), ToolError>> + Send + 'static,
    {
        let typed = move |value| {
            let work = serde_json::from_value(value).map(&cleanup);
            async move { work?.await }.boxed()
        };
        self.with(|agent| agent.cleanup = Some(Arc::new(typed)))
    }
}

impl CompiledAgent {
    pub(crate) fn cleanup(&self) -> Option<&Cleanup> {
        self.agent.0.cleanup.as_ref()
    }
}

impl Flow {
    /// Stores the value for the workflow's [cleanup](Agent::cleanup), in place of any earlier one.
    /// Null means that there is nothing to clean up. Call it within a [step](Self::step), with which
    /// it is committed. No screen sees it, and a fork does not copy it.
    pub fn set_cleanup(&self, value: impl Serialize) -> Result<(), Error> {
        let value = storable(value).map_err(|fault| {
            Error::Input(format!("the cleanup's value cannot be kept: {fault}"))
        })?;
        self.channel().tell(FlowInput::SetCleanup(value));
        Ok(())
    }
}
