//! Stands behind middleware that sees a message or a decision before any agent has it.

use std::sync::{Arc, Mutex};

use super::ThreadState;
use crate::agent::ContextHost;
use crate::limits::CallKind;
use crate::middleware::Stack;
use crate::runtime::shared::RuntimeContext;
use crate::runtime::untyped::Id;
use crate::turn::{Expense, Ledger, RunParams};
use crate::util::lock;
use crate::{Context, Message, Model, Source, State, StopReason};

pub(super) struct ScreeningHost {
    middleware: Stack,
    model: Arc<dyn Model>,
    agent: String,
    shared: Arc<RuntimeContext>,
    expenses: Mutex<Vec<Expense>>,
}

impl ScreeningHost {
    /// For the run to carry, once it has begun.
    pub(super) fn expenses(&self) -> Vec<Expense> {
        lock(&self.expenses).clone()
    }
}

impl ThreadState {
    /// A context for the middleware of the agent at `path`.
    pub(super) fn porter(
        &self,
        path: &[String],
        run: &Id,
        params: RunParams,
        state: State,
    ) -> (Context, Arc<ScreeningHost>) {
        let (shared, agent) = (&self.seat.shared, path.last().map_or("", String::as_str));
        let model = shared
            .team
            .at_path(path)
            .and_then(|plan| plan.model())
            .unwrap_or(&shared.model)
            .clone();
        let middleware = shared.team.middleware_at(path).clone();
        let porter = Arc::new(ScreeningHost {
            middleware,
            model,
            agent: agent.into(),
            shared: shared.clone(),
            expenses: Mutex::default(),
        });
        let source = Arc::new(Source {
            path: path.into(),
            ..Source::owner(agent, run.to_string())
        });
        (
            Context::new(
                Arc::new(self.run_info(run.clone(), params)),
                source,
                None,
                state,
                porter.clone(),
            ),
            porter,
        )
    }
}

impl ContextHost for ScreeningHost {
    fn middleware(&self) -> &Stack {
        &self.middleware
    }

    fn model(&self) -> &dyn Model {
        &*self.model
    }

    /// The run has no budget yet, and begins with these calls spent.
    fn reserve_call(&self) -> Result<(), StopReason> {
        let usage = Ledger::of(&lock(&self.expenses)).usage;
        self.shared
            .limits
            .check_budget(&self.agent, usage.model_calls, usage, CallKind::Ordinary)
    }

    fn charge(&self, expense: Expense) {
        lock(&self.expenses).push(expense);
    }

    fn set_view(&self, _: Vec<Message>) -> bool {
        false
    }
}
