//! An agent in its place in a team, checked and ready to run.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;
use serde_json::Value;

use super::middleware::Stack;
use super::tool::{Body, Function};
use super::{Agent, Context, Flow, Handoff, Instructions, Output, Tool, ToolError, template};
use crate::model::{Request, ToolSpec};
use crate::turn::{Gate, JobKind, Route, Rules, Selection, Settings, parse_arguments};
use crate::util::{digest, excerpt, list, panic_text};
use crate::{Message, Model};

pub(super) type PlansByName = IndexMap<Arc<str>, Arc<Plan>>;

pub(crate) struct Plan {
    pub(super) agent: Agent,
    pub(crate) settings: Settings,
    pub(crate) middleware: Stack,
    pub(super) actions: IndexMap<String, Action>,
    /// The subagents that its tools stand for, by name.
    pub(super) children: PlansByName,
    /// The agents that can own a thread. Empty for a subagent, which cannot hand off.
    pub(super) owners: Arc<[Arc<str>]>,
    pub(super) tools: Arc<[ToolSpec]>,
    pub(super) tools_blob: Blob,
    /// Its instructions, if they are the same for every call.
    pub(super) fixed_instructions: Option<Blob>,
}

pub(super) enum Action {
    Tool(Tool),
    Transfer(Handoff),
}

/// Text that is stored once, under its hash.
#[derive(Debug, Clone)]
pub(crate) struct Blob {
    pub(crate) hash: Arc<str>,
    pub(crate) body: Arc<str>,
}

impl Blob {
    pub(super) fn new(body: Arc<str>) -> Self {
        Self { hash: digest(body.as_bytes()).into(), body }
    }

    pub(super) fn of_tools(tools: &[ToolSpec]) -> Self {
        Self::new(serde_json::to_string(tools).unwrap_or_default().into())
    }
}

/// A subagent as one of its callers uses it.
#[derive(Clone)]
pub(crate) struct Child {
    pub(crate) plan: Arc<Plan>,
    pub(crate) may_transfer: bool,
    pub(crate) timeout: Option<Duration>,
}

impl Plan {
    pub(crate) fn name(&self) -> &Arc<str> {
        &self.settings.name
    }

    pub(crate) fn model(&self) -> Option<&Arc<dyn Model>> {
        self.agent.0.model.as_ref()
    }

    pub(crate) fn request(&self, cx: &Context, messages: Vec<Message>) -> Request {
        let agent = &self.agent.0;
        let instructions = match (&self.fixed_instructions, &agent.instructions) {
            (Some(fixed), _) => fixed.body.clone(),
            (None, Instructions::Template(template)) => template::fill(template, cx).into(),
            (None, Instructions::Computed(compute)) => compute(cx).into(),
        };
        let (temperature, max_output_tokens) = (agent.temperature, agent.max_output_tokens);
        Request {
            agent: self.name().clone(),
            instructions,
            messages,
            tools: self.tools.clone(),
            temperature,
            max_output_tokens,
        }
    }

    /// The instructions and the tools of `request`, hashed anew only if they are not this agent's usual ones.
    pub(crate) fn blobs(&self, request: &Request) -> [Blob; 2] {
        let fixed = self.fixed_instructions.clone().filter(|fixed| Arc::ptr_eq(&fixed.body, &request.instructions));
        let usual = Arc::ptr_eq(&self.tools, &request.tools).then(|| self.tools_blob.clone());
        [
            fixed.unwrap_or_else(|| Blob::new(request.instructions.clone())),
            usual.unwrap_or_else(|| Blob::of_tools(&request.tools)),
        ]
    }

    pub(crate) async fn run_workflow(&self, flow: Flow) -> Result<Output, ToolError> {
        self.agent.0.workflow.as_ref().ok_or("the agent is no workflow")?(flow).await
    }

    fn tool(&self, name: &str) -> Option<&Tool> {
        match self.actions.get(name)? {
            Action::Tool(tool) => Some(tool),
            Action::Transfer(_) => None,
        }
    }

    /// The function behind a tool, and its own timeout.
    pub(crate) fn function(&self, tool: &str) -> Option<(Function, Option<Duration>)> {
        match self.tool(tool)? {
            Tool { body: Body::Function(function), timeout, .. } => Some((function.clone(), *timeout)),
            _ => None,
        }
    }

    pub(crate) fn is_idempotent(&self, tool: &str) -> bool {
        self.tool(tool).is_some_and(|tool| tool.idempotent)
    }

    /// The subagent behind a tool.
    pub(crate) fn delegate(&self, tool: &str) -> Result<Child, String> {
        let Some(Tool { body: Body::Agent { agent, may_transfer, .. }, timeout, .. }) = self.tool(tool) else {
            return Err(self.unknown_tool(tool));
        };
        let child = self.child(agent.name())?;
        Ok(Child { may_transfer: *may_transfer, timeout: timeout.or(child.timeout), ..child })
    }

    pub(crate) fn child(&self, name: &str) -> Result<Child, String> {
        let plan = self.children.get(name).cloned().ok_or_else(|| {
            let known = list(self.children.keys().map(|name| &**name));
            format!("`{}` has no subagent of that name; it has: {known}", self.name())
        })?;
        Ok(Child { may_transfer: false, timeout: plan.agent.0.timeout, plan })
    }

    /// Whether a person's edit gives `tool` arguments that it takes.
    pub(crate) fn check_arguments(&self, tool: &str, arguments: &Value) -> Result<(), String> {
        self.tool(tool).map_or(Ok(()), |tool| guarded(|| tool.arguments.check(arguments)))
    }

    fn unknown_tool(&self, tool: &str) -> String {
        let known = list(self.tools.iter().map(|tool| tool.name.as_str()));
        format!("Not run: you are {}, and have no tool `{}`. Your tools: {known}.", self.name(), excerpt(tool, 64))
    }

    fn route_tool(tool: &Tool, arguments: Value) -> Result<Route, String> {
        tool.arguments.check(&arguments)?;
        let gate = match tool.needs_approval.as_ref().is_some_and(|condition| condition(&arguments)) {
            true if tool.reserved => Gate::Operator,
            true => Gate::Anyone,
            false => Gate::Nobody,
        };
        let job = match &tool.body {
            Body::Function(_) => JobKind::Tool { tool: tool.name.clone(), arguments },
            Body::Chore(chore) => chore.job(&arguments)?,
            Body::Agent { task, .. } if tool.background => {
                JobKind::Start { tool: tool.name.clone(), task: task(&arguments)?, arguments }
            }
            Body::Agent { task, .. } => {
                JobKind::Delegate { tool: tool.name.clone(), task: task(&arguments)?, arguments }
            }
        };
        Ok(Route::Run { job, gate, idempotent: tool.idempotent })
    }
}

impl Rules for Plan {
    fn settings(&self) -> &Settings {
        &self.settings
    }

    fn route(&self, name: &str, arguments: &str, ordinal: u32) -> Result<Route, String> {
        let action = self.actions.get(name).ok_or_else(|| self.unknown_tool(name))?;
        if let Action::Tool(Tool { max_calls: Some(limit), .. }) = action
            && ordinal > *limit
        {
            return Err(format!(
                "Not run: `{name}` may be called at most {limit} times in one turn. Go on without it."
            ));
        }
        let route = parse_arguments(arguments).and_then(|arguments| match action {
            Action::Tool(tool) => guarded(|| Self::route_tool(tool, arguments)),
            Action::Transfer(handoff) => guarded(|| handoff.propose(arguments).map(Route::Transfer)),
        });
        route.map_err(|fault| format!("Not run: the arguments for `{name}` are wrong: {fault}"))
    }

    fn may_hand_over(&self, to: &str) -> Result<(), String> {
        let others = || self.owners.iter().filter(|owner| *owner != self.name()).map(|owner| &**owner);
        match to {
            _ if self.owners.is_empty() => Err("a subagent cannot hand the conversation off".to_owned()),
            _ if others().any(|other| other == to) => Ok(()),
            _ if to == &**self.name() => {
                Err(format!("`{to}` has the conversation already; the others are: {}", list(others())))
            }
            _ => Err(format!("there is no agent `{}`; the others are: {}", excerpt(to, 64), list(others()))),
        }
    }

    fn view(&self, to: &str, transcript: &[Message]) -> Result<Selection, String> {
        let handoff = self.agent.0.handoffs.iter().find(|handoff| &*handoff.to == to);
        handoff.map_or(Ok(Selection::Everything), |handoff| guarded(|| Ok(handoff.selection(transcript))))
    }
}

/// User code that the machine consults must not take the actor down, and a reply that was paid for with it.
fn guarded<T>(user_code: impl FnOnce() -> Result<T, String>) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(user_code)).unwrap_or_else(|panic| Err(format!("a panic: {}", panic_text(panic))))
}
