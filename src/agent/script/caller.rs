//! The agent that runs a script, which is its caller with code in place of the model.

use std::future::ready;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::FutureExt;
use serde_json::json;

use super::{Interpreter, NAME};
use crate::agent::compiled::{Action, Child, CompiledAgent};
use crate::agent::tool::{Body, Function, Placeholders};
use crate::agent::{Flow, Output, Tool, ToolError};
use crate::turn::{CallCounts, CallResult, Driver, ScriptScope, Settings};

/// Each script has a thread and a heap of its own.
const SCRIPTS_PER_STEP: usize = 8;

/// What the agent of a script has that others do not.
#[derive(Clone)]
pub(in crate::agent) struct Script {
    interpreter: Interpreter,
    time_limit: Option<Duration>,
    /// What its caller has used of the tools' limits.
    pub(in crate::agent) earlier_calls: CallCounts,
}

impl Tool {
    /// The others act on the caller's conversation, or on its thread.
    fn is_open_to_scripts(&self) -> bool {
        match self.body {
            Body::Function(_) | Body::AnyOf(_) | Body::Wait(_) => true,
            Body::Agent { .. } => !self.background,
            Body::TaskTool(_) | Body::Lookup(_) | Body::Script(_) => false,
        }
    }
}

impl CompiledAgent {
    /// Adds the agent of its scripts to its subagents, if it has the tool.
    pub(in crate::agent) fn with_script_agent(mut self) -> Result<Self, String> {
        let Some(Tool {
            body: Body::Script(interpreter),
            timeout,
            ..
        }) = self.tool(NAME)
        else {
            return Ok(self);
        };
        let mut actions = self.actions.clone();
        actions.retain(|_, it| matches!(it, Action::Tool(tool) if tool.is_open_to_scripts()));
        let agent = Self {
            settings: Settings {
                name: NAME.into(),
                driver: Driver::Script,
                output: None,
                ..self.settings.clone()
            },
            script: Some(Script {
                interpreter: *interpreter,
                time_limit: *timeout,
                earlier_calls: CallCounts::new(),
            }),
            actions,
            owners: Arc::default(),
            tool_tokens: OnceLock::new(),
            ..self.clone()
        };
        // Scripts that run side by side could not count each other's calls.
        let has_limits = self.agent.0.concurrency.is_some() || !agent.call_limits().is_empty();
        self.settings.scripts_per_step = if has_limits { 1 } else { SCRIPTS_PER_STEP };
        match self.children.insert(NAME.into(), Arc::new(agent)) {
            Some(_) => Err(format!("has both a tool and a subagent named `{NAME}`")),
            None => Ok(self),
        }
    }

    /// The agent for a call of its tool `script`. Its own timeout is not that of its scripts.
    pub(in crate::agent) fn script_agent(&self) -> Result<Child, String> {
        Ok(Child {
            timeout: None,
            ..self.child(NAME)?
        })
    }

    /// This script's agent, for one call.
    pub(crate) fn within(&self, scope: &ScriptScope) -> Arc<Self> {
        let mut agent = self.clone();
        agent
            .actions
            .retain(|name, _| !scope.withheld.contains(name));
        if let Some(script) = &mut agent.script {
            script.earlier_calls.clone_from(&scope.earlier_calls);
        }
        Arc::new(agent)
    }

    /// How often it may call each tool that has a limit.
    pub(crate) fn call_limits(&self) -> CallCounts {
        let limit = |name: &String| Some((name.clone(), self.tool(name)?.max_calls?));
        self.actions.keys().filter_map(limit).collect()
    }

    /// Runs the flow's input. To its caller a script is a tool, so what comes of it passes the
    /// hooks for tools, and not those for answers.
    pub(in crate::agent) async fn run_script(
        &self,
        script: &Script,
        flow: &Flow,
    ) -> Result<Output, ToolError> {
        let tools = self.actions.keys().cloned().collect();
        let cut = |text: String| {
            let mut result = CallResult::ok(text);
            result.cut(self.settings.result_bytes);
            result.text
        };
        let output = match (script.interpreter)(flow, tools, script.time_limit).await {
            Ok(text) => Ok(Output::text(cut(text))),
            Err(error) => Err(ToolError::new(cut(error.message))),
        };
        let function: Function = Arc::new(move |_, _| ready(output.clone()).boxed());
        let cx = flow.receiving();
        let hooks = self
            .middleware
            .tool(&cx, NAME, &function, Placeholders::Keep);
        hooks.run(json!({"code": flow.input()})).await
    }
}
