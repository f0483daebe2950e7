//! The runtime, as far as a [`Context`](super::Context) reaches it.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::sync::Arc;

use tokio::sync::oneshot;

use super::middleware::Stack;
use super::models::{Models, RunModel};
use super::service::ConnectionStates;
use super::stubs::Stubs;
use crate::clock::Clock;
use crate::id::{RunId, WaitId};
use crate::memory::Memories;
use crate::model::Reply;
use crate::turn::{Expense, Resumption, RunParams};
use crate::{Compaction, Error, EventKind, Limits, Message, Model, StopReason};

pub(crate) type HostState = HashMap<TypeId, Arc<dyn Any + Send + Sync>>;

/// What every run of a runtime shares.
pub(crate) struct Services {
    pub(crate) state: HostState,
    pub(crate) models: Models,
    pub(crate) memories: Memories,
    pub(crate) connections: ConnectionStates,
    pub(crate) stubs: Option<Arc<dyn Stubs>>,
    pub(crate) limits: Limits,
    pub(crate) compaction: Compaction,
    pub(crate) clock: Clock,
    /// Whether spans include prompts, replies and results.
    pub(crate) traces_content: bool,
    /// Whether it runs in a simulation, where nothing may depend on chance or on other threads.
    #[cfg_attr(not(feature = "script"), allow(dead_code))]
    pub(crate) is_simulated: bool,
}

/// What every agent of a run shares.
pub(crate) struct RunInfo {
    pub(crate) thread: Arc<str>,
    pub(crate) run: RunId,
    pub(crate) params: RunParams,
    pub(crate) services: Arc<Services>,
    /// The runtime's limits, lowered by the run's budget.
    pub(crate) limits: Limits,
    model: RunModel,
}

impl RunInfo {
    pub(crate) fn new(
        thread: Arc<str>,
        run: RunId,
        params: RunParams,
        services: Arc<Services>,
    ) -> Self {
        Self {
            limits: services.limits.within(params.budget()),
            model: RunModel::new(&services.models, &params),
            thread,
            run,
            params,
            services,
        }
    }

    /// For a message that is sent into another run, whose model and budget it uses.
    pub(crate) fn within_run(self, run: &RunParams) -> Self {
        Self {
            limits: self.services.limits.within(run.budget()),
            model: RunModel::new(&self.services.models, run),
            ..self
        }
    }

    /// The model of the agents that name none. The host may have to be asked for it.
    pub(crate) async fn model(&self) -> Result<&Arc<dyn Model>, Error> {
        self.model.get(&self.services.models).await
    }

    /// That model, unless the host has yet to be asked for it.
    pub(crate) fn known_model(&self) -> Option<&Arc<dyn Model>> {
        self.model.known()
    }

    /// Refuses a new run whose model the host does not have.
    pub(crate) async fn check_model(&self) -> Result<(), Error> {
        self.model.check(&self.services.models).await
    }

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

/// What a context needs from the actor that runs its code.
pub(crate) trait ContextHost: Send + Sync {
    fn middleware(&self) -> &Stack;

    /// The middleware of the agent and of all above it.
    fn middleware_from_owner(&self) -> Stack {
        self.middleware().clone()
    }

    /// The model that the agent names or inherits. `None` if it uses the run's.
    fn own_model(&self) -> Option<&dyn Model>;

    /// Takes one model call out of the run's budget.
    fn reserve_call(&self) -> Result<(), StopReason>;

    /// Adds a model call that is no step to the usage and the records.
    fn charge(&self, expense: Expense);

    /// Returns false, and does nothing, unless the agent is about to call its model.
    fn set_view(&self, messages: Vec<Message>) -> bool;

    /// Whether the code is a tool or a workflow that is still at work, and someone reads events.
    fn wants_progress(&self) -> bool {
        false
    }

    /// Publishes a report of progress, unless the work has ended.
    fn publish_progress(&self, _progress: EventKind) {}

    /// Opens the wait for the result of the call that the code serves. `None` unless it is a tool.
    fn defer(&self) -> Option<oneshot::Receiver<Result<WaitId, String>>> {
        None
    }

    /// Whether the code is a tool that may be run again.
    #[cfg(feature = "mcp")]
    fn is_idempotent(&self) -> bool {
        false
    }

    /// Whether the code stands around a result that has come from outside.
    fn is_received_result(&self) -> bool {
        false
    }

    /// What came of the question that the tool's call has asked, if it has.
    fn resumption(&self) -> Option<&Resumption> {
        None
    }
}
