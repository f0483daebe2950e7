//! The agent that runs a script, which is its caller with code in place of the model.
//!
//! A call of the tool `script` starts a subagent of that name, whose task is the code. It has the
//! tools, subagents and middleware of its caller, so its calls are journaled, limited, screened and
//! replayed as any workflow's are. `turn/script.rs` has the machine's side.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::future::BoxFuture;
use serde_json::json;

use super::compiled::{Action, Child, CompiledAgent};
use super::tool::{Body, Placeholders, returning};
use super::{Flow, Output, Tool, ToolError};
use crate::cut::cut_result;
use crate::turn::{CallCounts, Driver, Rules, SCRIPT, ScriptScope, Settings};

/// Each script has a thread and a heap of its own.
const SCRIPTS_PER_STEP: usize = 8;

/// Runs the flow's input with the tools of these names, and for at most that computing time.
pub(super) type Interpreter =
    for<'a> fn(&'a Flow, Vec<String>, Option<Duration>) -> BoxFuture<'a, Result<String, ToolError>>;

/// What the agent of a script has that others do not.
#[derive(Clone)]
pub(super) struct Script {
    interpreter: Interpreter,
    time_limit: Option<Duration>,
    /// What its caller has used of the tools' limits.
    pub(super) earlier_calls: CallCounts,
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
    pub(super) fn with_script_agent(mut self) -> Result<Self, String> {
        let Some(Tool {
            body: Body::Script(interpreter),
            timeout,
            ..
        }) = self.tool(SCRIPT)
        else {
            return Ok(self);
        };
        let mut actions = self.actions.clone();
        actions.retain(|_, it| matches!(it, Action::Tool(tool) if tool.is_open_to_scripts()));
        let agent = Self {
            settings: Settings {
                name: SCRIPT.into(),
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
        let has_limits = !agent.call_limits().is_empty();
        self.settings.scripts_per_step = if has_limits { 1 } else { SCRIPTS_PER_STEP };
        match self.children.insert(SCRIPT.into(), Arc::new(agent)) {
            Some(_) => Err(format!("has both a tool and a subagent named `{SCRIPT}`")),
            None => Ok(self),
        }
    }

    /// The agent for a call of its tool `script`. It has no deadline, since each of its calls has one.
    pub(super) fn script_agent(&self) -> Result<Child, String> {
        Ok(Child {
            timeout: Some(Duration::MAX),
            ..self.child(SCRIPT)?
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

    /// Runs the flow's input. To its caller a script is a tool, so what comes of it passes the
    /// hooks for tools, and not those for answers.
    pub(super) async fn run_script(
        &self,
        script: &Script,
        flow: &Flow,
    ) -> Result<Output, ToolError> {
        let tools = self.actions.keys().cloned().collect();
        let output = (script.interpreter)(flow, tools, script.time_limit).await;
        let function = returning(output.map(Output::text));
        let cx = flow.receiving();
        let hooks = self
            .middleware
            .tool(&cx, SCRIPT, &function, Placeholders::Keep);
        let mut output = hooks.run(json!({"code": flow.input()})).await;
        let text = match &mut output {
            Ok(output) => output.text_mut(),
            Err(error) => &mut error.message,
        };
        cut_result(text, self.settings.result_bytes);
        output
    }
}
