//! An agent in its place in a team, checked and ready to run.

use std::collections::HashSet;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use ahash::HashMap;
use indexmap::IndexMap;
use serde_json::Value;

use super::lookup::LookupTool;
use super::middleware::{Boundary, Halt, Stack};
use super::script::Script;
use super::tool::{Body, Placeholders, returning};
use super::{Agent, CompiledTeam, Context, Effect, Flow, Handoff, Output, Tool, ToolError, task};
use crate::model::{Reply, Request, ToolSpec};
use crate::schema::Schema;
use crate::turn::{SCRIPT, Settings};
use crate::util::{digest, excerpt, list};
use crate::{Block, Compaction, Message, Model};

/// What is stored in place of a part of a request that a screen blocks.
const WITHHELD: &str = "[Withheld by a policy.]";

pub(super) type AgentsByName = IndexMap<Arc<str>, Arc<CompiledAgent>>;

#[derive(Clone)]
pub(crate) struct CompiledAgent {
    pub(super) agent: Agent,
    pub(crate) settings: Settings,
    pub(crate) middleware: Stack,
    pub(super) actions: IndexMap<String, Action>,
    /// The subagents that its tools stand for, by name.
    pub(super) children: AgentsByName,
    /// The agents that can own a thread. Empty for a subagent, which cannot hand off.
    pub(super) owners: Arc<[Arc<str>]>,
    pub(super) tools: Arc<[ToolSpec]>,
    pub(super) tools_blob: Blob,
    /// The estimated tokens of each of `tools`, by name.
    pub(super) tool_tokens: OnceLock<HashMap<String, u64>>,
    /// What its tools add to its instructions.
    pub(super) tool_instructions: String,
    /// Its instructions, if they are the same for every call.
    pub(super) fixed_instructions: Option<Blob>,
    /// Present if it runs the scripts of its caller, whose definition `agent` is.
    pub(super) script: Option<Script>,
}

#[derive(Clone)]
pub(super) enum Action {
    Tool(Tool),
    Transfer(Handoff),
}

/// What stands behind one of an agent's tools.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ToolKind {
    /// An MCP server, or the run's caller.
    Served,
    Function,
    Subagent,
    /// A handoff, a command for a task or a pinned tool, which is always offered.
    Essential,
}

/// Text that is stored once, under its hash.
#[derive(Debug, Clone)]
pub(crate) struct Blob {
    pub(crate) hash: Arc<str>,
    pub(crate) body: Arc<str>,
}

impl Blob {
    pub(crate) fn new(body: Arc<str>) -> Self {
        Self {
            hash: digest(body.as_bytes()).into(),
            body,
        }
    }

    pub(super) fn of_tools(tools: &[ToolSpec]) -> Self {
        Self::new(serde_json::to_string(tools).unwrap_or_default().into())
    }
}

/// A subagent as one of its callers uses it.
#[derive(Clone)]
pub(crate) struct Child {
    pub(crate) agent: Arc<CompiledAgent>,
    pub(crate) may_transfer: bool,
    pub(crate) timeout: Option<Duration>,
}

impl From<Arc<CompiledAgent>> for Child {
    fn from(compiled: Arc<CompiledAgent>) -> Self {
        Self {
            may_transfer: false,
            timeout: compiled.agent.0.timeout,
            agent: compiled,
        }
    }
}

impl CompiledAgent {
    pub(crate) fn name(&self) -> &Arc<str> {
        &self.settings.name
    }

    pub(crate) fn model(&self) -> Option<&Arc<dyn Model>> {
        self.agent.0.model.as_ref()
    }

    pub(crate) fn is_script(&self) -> bool {
        self.script.is_some()
    }

    pub(crate) fn wakes_on_tasks(&self) -> bool {
        self.agent.0.wakes_on_tasks
    }

    pub(crate) fn compaction(&self) -> Option<&Compaction> {
        self.agent.0.compaction.as_ref()
    }

    /// Its request without messages.
    pub(crate) fn request(&self, cx: &Context, output: Option<&Schema>) -> Request {
        let agent = &self.agent.0;
        let mut instructions = match &self.fixed_instructions {
            Some(fixed) => fixed.body.clone(),
            None => paragraphs(&agent.instructions.fill(cx), &self.tool_instructions).into(),
        };
        if let Some(Schema { json, .. }) = output {
            let demand = format!(
                "Give your final answer as JSON that matches this schema, and nothing \
                 else:\n{json}"
            );
            instructions = paragraphs(&instructions, &demand).into();
        }
        Request {
            agent: self.name().clone(),
            tool_choice: agent.tool_choice.clone(),
            effort: agent.effort,
            instructions,
            tools: self.tools.clone(),
            temperature: agent.temperature,
            max_output_tokens: agent.max_output_tokens,
            output: output.map(|schema| schema.json.clone()),
            ..Request::default()
        }
    }

    /// Passes a subagent's task through its middleware, after any instructions that a model added.
    pub(crate) async fn screen_task(&self, cx: &Context, task: String) -> Result<String, Halt> {
        // A script's code has been screened as the arguments of its call.
        if self.is_script() {
            return Ok(task);
        }
        if let Some(added_instructions) = &self.agent.0.added_instructions {
            self.middleware
                .before_run(cx, added_instructions.clone())
                .await?;
        }
        self.middleware.before_run(cx, task).await
    }

    pub(crate) fn offer(&self) -> &Arc<[ToolSpec]> {
        &self.tools
    }

    /// `None` if it has no tool of that name.
    pub(crate) fn kind(&self, tool: &str) -> Option<ToolKind> {
        let Action::Tool(tool) = self.actions.get(tool)? else {
            return Some(ToolKind::Essential);
        };
        Some(match tool.body {
            _ if tool.pinned => ToolKind::Essential,
            Body::Function(_) if tool.service.is_some() || tool.is_clients => ToolKind::Served,
            Body::Function(_) => ToolKind::Function,
            Body::Agent { .. } => ToolKind::Subagent,
            Body::AnyOf(_)
            | Body::TaskTool(_)
            | Body::Lookup(_)
            | Body::Wait(_)
            | Body::Script(_) => ToolKind::Essential,
        })
    }

    pub(crate) fn pinned_tools(&self) -> Vec<String> {
        let names = self.actions.keys();
        let pinned = names.filter(|name| self.tool(name).is_some_and(|tool| tool.pinned));
        pinned.cloned().collect()
    }

    /// The estimated tokens of a tool's name, description and schema.
    pub(crate) fn tokens_of_tool(&self, tool: &ToolSpec) -> u64 {
        let own = self.tool_tokens.get_or_init(|| {
            let tools = self.tools.iter();
            tools
                .map(|it| (it.name.clone(), it.estimate_tokens()))
                .collect()
        });
        let known = own.get(&tool.name).copied();
        known.unwrap_or_else(|| tool.estimate_tokens())
    }

    /// The tools that `reply` may not use: its own that middleware has not `allowed`, and lookups
    /// that were not `offered`. Only a reply that searches for tools or has a script needs those
    /// that it does not call.
    pub(crate) fn withheld(
        &self,
        reply: &Reply,
        allowed: &Arc<[ToolSpec]>,
        offered: &[ToolSpec],
    ) -> Vec<String> {
        let is_called = |name: &str| {
            let mut blocks = reply.content.iter();
            blocks.any(|block| matches!(block, Block::Call(call) if call.tool == name))
        };
        let mut withheld = Vec::new();
        for name in LookupTool::ALL.map(LookupTool::name) {
            if is_called(name)
                && !self.actions.contains_key(name)
                && offered.iter().all(|tool| tool.name != name)
            {
                withheld.push(name.to_owned());
            }
        }
        if !Arc::ptr_eq(allowed, &self.tools) {
            let allowed: HashSet<_> = allowed.iter().map(|tool| &tool.name).collect();
            let needs_all = is_called(LookupTool::SearchTools.name()) || is_called(SCRIPT);
            let missing = self.actions.keys().filter(|name| !allowed.contains(name));
            withheld.extend(missing.filter(|name| needs_all || is_called(name)).cloned());
        }
        withheld
    }

    /// The instructions and the tools of `request` as they are stored. Unless they are this agent's
    /// usual ones, they pass the screens and are hashed anew.
    pub(crate) fn blobs(&self, cx: &Context, request: &Request) -> [Blob; 2] {
        let screened = |mut text: String, if_blocked: &str| {
            let passed = self.middleware.screen(cx, Boundary::Results, &mut text);
            Blob::new(passed.map_or(if_blocked, |()| &text).into())
        };
        let instructions = match &self.fixed_instructions {
            Some(fixed) if Arc::ptr_eq(&fixed.body, &request.instructions) => fixed.clone(),
            _ => screened(request.instructions.to_string(), WITHHELD),
        };
        let tools = if Arc::ptr_eq(&self.tools, &request.tools) {
            self.tools_blob.clone()
        } else {
            screened(
                serde_json::to_string(&*request.tools).unwrap_or_default(),
                "[]",
            )
        };
        [instructions, tools]
    }

    /// A message that middleware has put into a request, as it is stored. The screens may let a
    /// model read what they keep out of the thread.
    pub(crate) fn screened_for_store(&self, cx: &Context, message: &Message) -> Message {
        let mut content = message.content().to_vec();
        for block in &mut content {
            let text = match block {
                Block::Text(text) => text,
                Block::Call(call) => &mut call.arguments,
                Block::Result(result) => &mut result.text,
                Block::Attachment(_) | Block::Citation(_) | Block::Opaque { .. } => continue,
            };
            if self.middleware.screen(cx, Boundary::Results, text).is_err() {
                *text = WITHHELD.into();
            }
        }
        message.with_content(content)
    }

    pub(crate) async fn run_workflow(&self, flow: Flow) -> Result<Output, ToolError> {
        if let Some(script) = &self.script {
            return self.run_script(script, &flow).await;
        }
        let input = flow.input();
        if let Some(result) = flow.stub(Effect::Workflow { input }) {
            // The policies get to see it, as they do a remote agent's answer.
            let mut output = result?;
            let text = std::mem::take(output.text_mut());
            *output.text_mut() = flow.receive(text).await?;
            return Ok(output);
        }
        let workflow = self.agent.0.workflow.as_ref();
        workflow.ok_or("the agent is no workflow")?(flow).await
    }

    pub(super) fn tool(&self, name: &str) -> Option<&Tool> {
        match self.actions.get(name)? {
            Action::Tool(tool) => Some(tool),
            Action::Transfer(_) => None,
        }
    }

    /// Calls the function behind a tool, through the middleware. A result that has been `received`
    /// from outside takes the function's place.
    pub(crate) async fn call(
        &self,
        cx: &Context,
        tool: &str,
        arguments: Value,
        received: Option<Result<String, String>>,
    ) -> Result<Output, ToolError> {
        let (function, placeholders) = match (received, self.tool(tool)) {
            (Some(result), _) => {
                let output = result.map(Output::text).map_err(ToolError::new);
                (returning(output), Placeholders::Keep)
            }
            (
                None,
                Some(
                    tool @ Tool {
                        body: Body::Function(function),
                        ..
                    },
                ),
            ) => {
                let function = match &cx.services().stubs {
                    Some(stubs) => tool.stubbed(function.clone(), stubs.clone()),
                    None => function.clone(),
                };
                (function, tool.placeholders)
            }
            (None, _) => return Err(self.unknown_tool(tool).into()),
        };
        let next = self.middleware.tool(cx, tool, &function, placeholders);
        next.run(arguments).await
    }

    pub(crate) fn timeout(&self, tool: &str) -> Option<Duration> {
        self.tool(tool)?.timeout
    }

    /// The MCP server behind a tool.
    pub(crate) fn server(&self, tool: &str) -> Option<&str> {
        Some(self.tool(tool)?.service.as_ref()?.name())
    }

    pub(crate) fn is_idempotent(&self, tool: &str) -> bool {
        self.tool(tool).is_some_and(|tool| tool.idempotent)
    }

    /// The subagent behind a call.
    pub(crate) fn delegate(
        &self,
        tool: &str,
        arguments: &Value,
        team: &CompiledTeam,
        depth: usize,
    ) -> Result<Child, String> {
        let (child, may_transfer) = match self.tool(tool).map(|tool| &tool.body) {
            Some(Body::Agent {
                agent,
                may_transfer,
                ..
            }) => (self.child(agent.name())?, *may_transfer),
            Some(Body::AnyOf(members)) => match task::choose(members, arguments)? {
                task::Choice {
                    defined: Some(agent),
                    ..
                } => (team.dynamic_agent(&agent, self, depth)?, false),
                task::Choice { member, .. } => (self.child(member.name())?, false),
            },
            Some(Body::Script(_)) => return self.script_agent(),
            _ => return Err(self.unknown_tool(tool)),
        };
        Ok(Child {
            may_transfer,
            timeout: self.timeout(tool).or(child.timeout),
            ..child
        })
    }

    /// The subagent behind a tool that starts a task.
    pub(crate) fn background(&self, tool: &str) -> Option<Child> {
        let child = self.child(self.tool(tool)?.agents().first()?.name()).ok()?;
        Some(Child {
            timeout: self.timeout(tool).or(child.timeout),
            ..child
        })
    }

    pub(crate) fn child(&self, name: &str) -> Result<Child, String> {
        let compiled = self.children.get(name).cloned().ok_or_else(|| {
            let known = list(self.children.keys().map(|name| &**name));
            format!(
                "`{}` has no subagent of that name; it has: {known}",
                self.name()
            )
        })?;
        Ok(compiled.into())
    }

    /// Checks the arguments of a person's edit against the tool's schema.
    pub(crate) fn check_arguments(&self, tool: &str, arguments: &Value) -> Result<(), String> {
        self.tool(tool)
            .map_or(Ok(()), |tool| tool.arguments.check(arguments))
    }

    pub(super) fn unknown_tool(&self, tool: &str) -> String {
        let known = list(self.tools.iter().map(|tool| tool.name.as_str()));
        format!(
            "Not run: you are {}, and have no tool `{}`. Your tools: {known}.",
            self.name(),
            excerpt(tool, 64)
        )
    }
}

/// Joins two texts with a blank line, unless one is empty.
pub(super) fn paragraphs(first: &str, second: &str) -> String {
    let gap = if first.is_empty() || second.is_empty() {
        ""
    } else {
        "\n\n"
    };
    format!("{first}{gap}{second}")
}
