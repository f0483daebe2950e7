//! The runtime, as far as a [`Context`](super::Context) reaches it.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::sync::Arc;

use super::middleware::Stack;
use super::service::ConnectionStates;
use crate::id::RunId;
use crate::memory::Memories;
use crate::model::Reply;
use crate::turn::{Expense, RunParams};
use crate::{Error, Limits, Message, Model, StopReason};

pub(crate) type HostState = HashMap<TypeId, Box<dyn Any + Send + Sync>>;

/// What every run of a runtime shares.
pub(crate) struct Services {
    pub(crate) state: HostState,
    pub(crate) memories: Memories,
    pub(crate) connections: ConnectionStates,
    pub(crate) limits: Limits,
    /// Whether spans include prompts, replies and results.
    pub(crate) traces_content: bool,
}

impl Services {
    /// Refuses a reply of unknown cost if the run has a limit on cost.
    pub(crate) fn check_cost(&self, model: &dyn Model, reply: &Reply) -> Result<(), Error> {
        if self.limits.cost.is_none() || reply.cost.is_some() {
            return Ok(());
        }
        let lack = if reply.usage().unmetered_calls > 0 {
            "did not report its tokens"
        } else {
            "has no price"
        };
        Err(Error::Config(format!(
            "the run has a budget for cost, but the model `{}`, or a fallback of it, {lack}",
            model.name()
        )))
    }
}

/// What every agent of a run shares.
pub(crate) struct RunInfo {
    pub(crate) thread: Arc<str>,
    pub(crate) run: RunId,
    pub(crate) params: RunParams,
    pub(crate) services: Arc<Services>,
}

/// What a context needs from the actor that runs its code.
pub(crate) trait ContextHost: Send + Sync {
    fn middleware(&self) -> &Stack;

    fn model(&self) -> &dyn Model;

    /// Takes one model call out of the run's budget.
    fn reserve_call(&self) -> Result<(), StopReason>;

    /// Adds a model call that is no step to the usage and the records.
    fn charge(&self, expense: Expense);

    /// Returns false, and does nothing, unless the agent is about to call its model.
    fn set_view(&self, messages: Vec<Message>) -> bool;
}
