//! The tools that a run's caller offers, and runs itself. Each call is deferred at once.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::FutureExt;

use super::compiled::{Action, Blob, CompiledAgent};
use super::lookup::LookupTool;
use super::tool::{Body, Function};
use super::{Context, Tool};
use crate::model::{ToolChoice, ToolSpec};
use crate::turn::{ClientTool, ClientTools, Driver, FirstCall};

/// A client that never comes back must not leave its run waiting for ever.
const LONGEST_CALL: Duration = Duration::from_hours(24);

impl CompiledAgent {
    /// This agent with those of `client`'s tools whose names are free. Only the run's first owner
    /// has to make the first call.
    pub(crate) fn with_client_tools(
        self: &Arc<Self>,
        client: &ClientTools,
        is_first_owner: bool,
    ) -> Arc<Self> {
        if self.settings.driver != Driver::Model {
            return self.clone();
        }
        let mut extended = Self::clone(self);
        let mut specs = self.tools.to_vec();
        for offered in &client.tools {
            let name = &offered.name;
            if !self.actions.contains_key(name)
                && LookupTool::named(name).is_none()
                && let Ok(parameters) = offered.parameters.as_parameters()
            {
                specs.push(ToolSpec::new(name, &offered.description, parameters));
                let tool = deferring(offered, LONGEST_CALL.min(self.settings.longest_wait));
                extended.actions.insert(name.clone(), Action::Tool(tool));
            }
        }
        if let Some(first_call) = client.first_call.as_ref().filter(|_| is_first_owner) {
            extended.agent = extended.agent.tool_choice(match first_call {
                FirstCall::Any => ToolChoice::Required,
                FirstCall::Of(name) => ToolChoice::Tool(name.clone()),
            });
        }
        Arc::new(Self {
            tools_blob: Blob::of_tools(&specs),
            tools: specs.into(),
            tool_tokens: OnceLock::new(),
            ..extended
        })
    }

    pub(crate) fn is_client_tool(&self, name: &str) -> bool {
        self.tool(name).is_some_and(|tool| tool.is_clients)
    }
}

fn deferring(offered: &ClientTool, timeout: Duration) -> Tool {
    let defer: Function =
        Arc::new(|cx: Context, _| async move { Ok(cx.defer().await?.into()) }.boxed());
    let tool = Tool::of(
        offered.name.clone(),
        offered.description.clone(),
        offered.parameters.clone(),
        Body::Function(defer),
    );
    // Run again after a crash, it finds the wait that it had opened.
    Tool {
        is_clients: true,
        ..tool.idempotent().timeout(timeout)
    }
}
