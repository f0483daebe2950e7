//! Results that take the place of a team's effects on the world, as a test needs.

use std::future::ready;
use std::sync::Arc;

use futures::FutureExt;
use serde_json::Value;

use super::tool::{Function, Tool};
use super::{Context, Output, ToolError};

/// Decides which of a team's [effects](Effect) really happen, and gives the results of the others.
/// See [`RuntimeBuilder::stubs`](crate::RuntimeBuilder::stubs).
///
/// Unlike [middleware](crate::middleware::Middleware::tool) it stands in the very place of a tool's
/// function, so approvals, guardrails and screens treat its result as they would the real one.
pub trait Stubs: Send + Sync + 'static {
    /// What `effect` gives without happening. `None` lets it happen.
    fn result(&self, cx: &Context, effect: Effect<'_>) -> Option<Result<Output, ToolError>>;

    /// Whether the [cleanup](crate::Agent::cleanup) of this workflow may run.
    fn allows_cleanup(&self, workflow: &str) -> bool;

    /// Whether any tool of this MCP server may run. If not, the runtime does not connect to it.
    fn allows_server(&self, server: &str) -> bool;
}

/// Something that an agent is about to do, and that may reach outside its runtime.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub enum Effect<'a> {
    /// A call of a tool's function.
    #[non_exhaustive]
    Tool {
        /// The tool.
        name: &'a str,
        /// The arguments, as the function would get them.
        arguments: &'a Value,
        /// The MCP server that has the tool.
        server: Option<&'a str>,
        /// Whether it is a tool for notes or skills, which changes nothing but the runtime's store.
        is_internal: bool,
    },
    /// A workflow's [step](crate::Flow::step), whose result is read as JSON.
    #[non_exhaustive]
    Step {
        /// The step's key.
        key: &'a str,
        /// What the journal has in place of the key, as in
        /// [`ReceivedKind::Step`](crate::ReceivedKind::Step).
        digest: &'a str,
    },
    /// All the work of a workflow or a remote agent on one input. If it happens, each of its steps
    /// and calls is an effect of its own.
    #[non_exhaustive]
    Workflow {
        /// The input.
        input: &'a str,
    },
}

impl Tool {
    /// Marks it as one that changes nothing but the runtime's store.
    pub(crate) fn internal(self) -> Self {
        Self {
            is_internal: true,
            ..self
        }
    }

    /// A function that asks `stubs` before it calls `real`.
    pub(super) fn stubbed(&self, real: Function, stubs: Arc<dyn Stubs>) -> Function {
        let tool = self.clone();
        Arc::new(move |cx, arguments| {
            let effect = Effect::Tool {
                name: &tool.name,
                arguments: &arguments,
                server: tool.service.as_ref().map(|server| server.name()),
                is_internal: tool.is_internal,
            };
            match stubs.result(&cx, effect) {
                Some(result) => ready(result).boxed(),
                None => real(cx, arguments),
            }
        })
    }
}

impl Context {
    /// What the runtime's stubs give in place of `effect`.
    pub(super) fn stub(&self, effect: Effect<'_>) -> Option<Result<Output, ToolError>> {
        self.services().stubs.as_ref()?.result(self, effect)
    }
}
