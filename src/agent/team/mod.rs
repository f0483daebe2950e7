//! Checks a whole team once, and names the offender.

mod screens;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};
use screens::{CallerScreen, TeamStandIns, screening};

use super::compiled::{Action, AgentsByName, Blob, Child, CompiledAgent, paragraphs};
use super::middleware::{Middleware, Stack};
use super::service::Service;
use super::tool::Body;
use super::{Agent, Instructions};
use crate::model::{ToolChoice, ToolSpec};
use crate::turn::{Driver, Settings};
use crate::util::{excerpt, suggest};
use crate::{Error, Limits};

/// The agents that can own a thread.
pub(crate) struct CompiledTeam {
    pub(crate) entry: Arc<CompiledAgent>,
    pub(super) owners: AgentsByName,
    /// The servers behind the team's tools.
    pub(crate) services: Vec<Arc<dyn Service>>,
    /// What covers every agent.
    middleware: Stack,
    stand_ins: Option<Arc<dyn Middleware>>,
    limits: Limits,
}

impl CompiledTeam {
    /// The first agent is the entry.
    pub(crate) fn new(
        agents: &[Agent],
        middleware: &[Arc<dyn Middleware>],
        limits: &Limits,
    ) -> Result<Self, Error> {
        let stand_ins = TeamStandIns::of(agents);
        let mut planner = Planner::new(agents, middleware, stand_ins.clone(), limits);
        let names: Arc<[_]> = agents.iter().map(|agent| agent.0.name.clone()).collect();
        let mut owners = IndexMap::new();
        for agent in agents {
            let (plan, _) = planner
                .plan(agent, Demands::default(), names.clone(), 0)
                .map_err(Error::Config)?;
            if owners.insert(agent.0.name.clone(), plan).is_some() {
                return Err(Error::Config(format!(
                    "two agents are named `{}`",
                    agent.name()
                )));
            }
        }
        let entry = owners
            .values()
            .next()
            .cloned()
            .ok_or_else(|| Error::Config("the team has no agent".into()))?;
        Ok(Self {
            entry,
            owners,
            services: planner.services,
            middleware: Stack(middleware.into()),
            stand_ins,
            limits: limits.clone(),
        })
    }

    /// A subagent that was defined while a run was at work, for `caller` to ask, `depth` levels
    /// below the owner.
    pub(crate) fn guest(
        &self,
        agent: &Agent,
        caller: &CompiledAgent,
        depth: usize,
    ) -> Result<Child, String> {
        if depth > self.limits.depth {
            return Err(format!(
                "the subagent `{}` nests deeper than the limit of {}",
                agent.name(),
                self.limits.depth
            ));
        }
        let mut planner = Planner::new(
            &[],
            &self.middleware.0,
            self.stand_ins.clone(),
            &self.limits,
        );
        let (plan, _) = planner.plan(agent, Demands::of(&caller.agent), Arc::default(), depth)?;
        Ok(plan.into())
    }

    /// The middleware of the agent at `path`, or the runtime's if the team has none there.
    pub(crate) fn middleware_at(&self, path: &[String]) -> &Stack {
        self.at_path(path)
            .map_or(&self.middleware, |plan| &plan.middleware)
    }

    /// The agent that takes a thread with this owner, which is the entry if there is none or it has
    /// left the team.
    pub(crate) fn owner(&self, name: Option<&Arc<str>>) -> &Arc<CompiledAgent> {
        name.and_then(|name| self.owners.get(name))
            .unwrap_or(&self.entry)
    }

    pub(crate) fn named(&self, name: &str) -> Option<&Arc<CompiledAgent>> {
        self.owners.get(name)
    }

    pub(crate) fn check_name(&self, agent: &str) -> Result<(), Error> {
        let unknown = || {
            format!(
                "there is no agent `{}`; {}",
                excerpt(agent, 64),
                suggest(agent, self.names())
            )
        };
        self.named(agent)
            .map(drop)
            .ok_or_else(|| Error::Input(unknown()))
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.owners.keys().map(|name| &**name)
    }

    pub(crate) fn described(&self) -> impl Iterator<Item = (&str, &str)> {
        self.owners
            .iter()
            .map(|(name, plan)| (&**name, &*plan.agent.0.description))
    }

    pub(crate) fn at_path(&self, path: &[String]) -> Option<&Arc<CompiledAgent>> {
        let (owner, below) = path.split_first()?;
        below
            .iter()
            .try_fold(self.owners.get(owner.as_str())?, |plan, name| {
                plan.children.get(name.as_str())
            })
    }
}

/// What a subagent's answer is held to by those above it.
#[derive(Clone, Copy, Default)]
struct Demands<'a> {
    /// Its caller, if that has screens of its own.
    screened_by: Option<&'a Agent>,
    /// The sequence whose answer is this one, if that has an `output`.
    output_of: Option<&'a Agent>,
}

impl<'a> Demands<'a> {
    fn of(caller: &'a Agent) -> Self {
        Self {
            screened_by: screening(caller).next().map(|_| caller),
            output_of: None,
        }
    }
}

struct Planner<'a> {
    team: &'a [Agent],
    middleware: &'a [Arc<dyn Middleware>],
    stand_ins: Option<Arc<dyn Middleware>>,
    limits: &'a Limits,
    /// By the addresses of their definition and of those with demands, so that an agent with many
    /// callers is checked once.
    subagents: HashMap<[Option<usize>; 3], (Arc<CompiledAgent>, usize)>,
    services: Vec<Arc<dyn Service>>,
}

impl<'a> Planner<'a> {
    fn new(
        team: &'a [Agent],
        middleware: &'a [Arc<dyn Middleware>],
        stand_ins: Option<Arc<dyn Middleware>>,
        limits: &'a Limits,
    ) -> Self {
        Self {
            team,
            middleware,
            stand_ins,
            limits,
            subagents: HashMap::new(),
            services: Vec::new(),
        }
    }

    /// The plan, and how many levels of subagents it has below it.
    fn plan(
        &mut self,
        agent: &Agent,
        demands: Demands<'_>,
        owners: Arc<[Arc<str>]>,
        depth: usize,
    ) -> Result<(Arc<CompiledAgent>, usize), String> {
        let definition = &*agent.0;
        let name = agent.name();
        let output_of = if definition.output.is_some() {
            Some(agent)
        } else {
            demands.output_of
        };
        check_settings(agent)
            .map_err(|fault| format!("agent `{}` {fault}", name.escape_debug()))?;
        definition
            .model
            .iter()
            .try_for_each(|model| self.limits.check_price(&**model))
            .map_err(|error| format!("agent `{name}`: {error}"))?;
        if let Some(output) = &definition.output {
            output
                .validator()
                .map_err(|fault| format!("agent `{name}` has a bad output: {fault}"))?;
        }
        for service in definition
            .tools
            .iter()
            .filter_map(|tool| tool.service.as_ref())
        {
            if !self
                .services
                .iter()
                .any(|known| Arc::ptr_eq(known, service))
            {
                self.services.push(service.clone());
            }
        }
        let (children, height) = self.children(agent, output_of, depth)?;
        let (actions, tools) = self
            .actions(agent, !owners.is_empty())
            .map_err(|fault| format!("agent `{name}` {fault}"))?;
        // As a subagent it has the tools for its handoffs only in name.
        if let ToolChoice::Tool(chosen) = &definition.tool_choice
            && !actions.contains_key(chosen)
            && definition
                .handoffs
                .iter()
                .all(|handoff| handoff.tool_name != *chosen)
            && definition.tools.iter().all(|tool| tool.name != *chosen)
        {
            return Err(format!(
                "agent `{name}` has no tool `{chosen}` to choose; {}",
                suggest(chosen, actions.keys().map(String::as_str))
            ));
        }
        let settings = Settings {
            name: definition.name.clone(),
            driver: match definition.workflow {
                Some(_) => Driver::Workflow,
                None => Driver::Model,
            },
            fail_fast: definition.fail_fast,
            last_answer: self.limits.last_answer,
            tasks: self.limits.tasks,
            model_calls: definition
                .max_model_calls
                .unwrap_or(self.limits.agent_model_calls),
            output: output_of.and_then(|agent| agent.0.output.clone()),
            output_retries: self.limits.output_retries,
            handoffs: self.limits.handoffs,
            calls_per_step: self.limits.calls_per_step,
            concurrency: definition
                .concurrency
                .unwrap_or(self.limits.calls_per_step)
                .max(1),
            result_bytes: self.limits.result_bytes,
        };
        // Every tool of an MCP server carries that server's instructions.
        let distinct: IndexSet<_> = definition
            .tools
            .iter()
            .map(|tool| tool.instructions.as_str())
            .collect();
        let guidance = distinct.into_iter().fold(String::new(), |text, paragraph| {
            paragraphs(&text, paragraph)
        });
        let fixed_instructions = match &definition.instructions {
            Instructions::Template(text) if !text.contains("{{") => {
                Some(Blob::new(paragraphs(text, &guidance).into()))
            }
            _ => None,
        };
        let middleware = self.stack(agent, demands);
        let (agent, tools_blob, tools) = (agent.clone(), Blob::of_tools(&tools), tools.into());
        let plan = CompiledAgent {
            agent,
            settings,
            middleware,
            actions,
            children,
            owners,
            tools,
            tools_blob,
            guidance,
            fixed_instructions,
        };
        Ok((Arc::new(plan), height))
    }

    fn stack(&self, agent: &Agent, demands: Demands<'_>) -> Stack {
        let mut stack = [self.middleware, &agent.0.middleware].concat();
        let in_workflow = agent.0.workflow.is_some();
        for caller in demands.screened_by.into_iter().flat_map(screening) {
            stack.push(Arc::new(CallerScreen {
                caller: caller.clone(),
                in_workflow,
            }));
        }
        if agent
            .0
            .tools
            .iter()
            .any(|tool| matches!(tool.body, Body::Function(_)))
        {
            stack.extend(self.stand_ins.clone());
        }
        Stack(stack)
    }

    /// `output_of` is the agent whose `output` the answer of `agent` must match.
    fn children(
        &mut self,
        agent: &Agent,
        output_of: Option<&Agent>,
        depth: usize,
    ) -> Result<(AgentsByName, usize), String> {
        let mut children = IndexMap::new();
        let mut height = 0;
        let last_step = agent
            .0
            .tools
            .iter()
            .rfind(|tool| tool.step.is_some())
            .and_then(|tool| tool.agents().first());
        for child in agent.0.tools.iter().flat_map(super::Tool::agents) {
            let is_last_step = last_step.is_some_and(|last| last.address() == child.address());
            let demands = Demands {
                output_of: output_of.filter(|_| is_last_step),
                ..Demands::of(agent)
            };
            let key = [Some(child), demands.screened_by, demands.output_of]
                .map(|agent| agent.map(Agent::address));
            let known = self.subagents.get(&key).cloned();
            if depth + 1 + known.as_ref().map_or(0, |(_, below)| *below) > self.limits.depth {
                let (name, child, limit) = (agent.name(), child.name(), self.limits.depth);
                return Err(format!(
                    "the subagent `{child}` of agent `{name}` nests deeper than the limit of \
                     {limit}"
                ));
            }
            let (plan, below) =
                known.map_or_else(|| self.plan(child, demands, Arc::default(), depth + 1), Ok)?;
            self.subagents.insert(key, (plan.clone(), below));
            height = height.max(below + 1);
            if children
                .insert(child.0.name.clone(), plan.clone())
                .is_some_and(|other| !Arc::ptr_eq(&other, &plan))
            {
                return Err(format!(
                    "agent `{}` has two subagents named `{}`",
                    agent.name(),
                    child.name()
                ));
            }
        }
        Ok((children, height))
    }

    fn actions(
        &self,
        agent: &Agent,
        can_own: bool,
    ) -> Result<(IndexMap<String, Action>, Vec<ToolSpec>), String> {
        let mut offers = Vec::new();
        let chores = (can_own && agent.0.tools.iter().any(|tool| tool.background))
            .then(super::background::tools);
        for tool in agent
            .0
            .tools
            .iter()
            .filter(|tool| can_own || !tool.background)
            .chain(chores.iter().flatten())
        {
            // A server's names are not the host's to change, so a clash with one must not keep the
            // team from starting.
            let clashes = || {
                agent
                    .0
                    .tools
                    .iter()
                    .filter(|other| other.name == tool.name)
                    .count()
                    > 1
            };
            let name = match &tool.service {
                Some(service) if clashes() => ToolSpec::distinct_name(&tool.name, service.name()),
                _ => tool.name.clone(),
            };
            let description = tool.offered_description();
            let parameters = tool
                .arguments
                .as_parameters()
                .map_err(|fault| format!("has a bad tool `{name}`: {fault}"))?
                .into();
            offers.push((
                ToolSpec {
                    name: name.clone(),
                    description,
                    parameters,
                },
                Action::Tool(super::Tool {
                    name,
                    ..tool.clone()
                }),
            ));
        }
        let mut receivers = HashSet::new();
        for handoff in agent.0.handoffs.iter().filter(|_| can_own) {
            let to = &*handoff.to;
            let Some(receiver) = self.team.iter().find(|other| other.name() == to) else {
                let hint = suggest(to, self.team.iter().map(Agent::name));
                return Err(format!(
                    "hands off to `{to}`, which is not one of the runtime's agents; {hint}"
                ));
            };
            if to == agent.name() || !receivers.insert(to) {
                return Err(format!(
                    "hands off to `{to}`, which is itself or is named twice"
                ));
            }
            let parameters = handoff
                .parameters()
                .map_err(|fault| format!("has a bad handoff to `{to}`: {fault}"))?
                .into();
            let description = format!("Hand the conversation to {to}. {}", receiver.0.description)
                .trim_end()
                .to_owned();
            let spec = ToolSpec {
                name: handoff.tool_name.clone(),
                description,
                parameters,
            };
            offers.extend(
                handoff
                    .offered
                    .then(|| (spec, Action::Transfer(handoff.clone()))),
            );
        }
        let (mut actions, mut specs) = (IndexMap::new(), Vec::new());
        // No model sees a workflow's tools, so their names do not matter.
        for (spec, action) in offers.into_iter().filter(|_| agent.0.workflow.is_none()) {
            check_tool_name(&spec.name)?;
            if actions.insert(spec.name.clone(), action).is_some() {
                return Err(format!("has two tools named `{}`", spec.name));
            }
            specs.push(spec);
        }
        Ok((actions, specs))
    }
}

fn check_settings(agent: &Agent) -> Result<(), &'static str> {
    let definition = &agent.0;
    let is_plain_subagent = |tool: &super::Tool| {
        matches!(tool.body, Body::Agent { .. })
            && tool.needs_approval.is_none()
            && tool.max_calls.is_none()
            && !tool.background
    };
    match definition {
        _ if definition.name.trim().is_empty() || definition.name.contains(char::is_control) => {
            Err("needs a name that is not blank and has no control characters")
        }
        _ if definition
            .temperature
            .is_some_and(|value| !value.is_finite() || value < 0.0) =>
        {
            Err("needs a temperature of 0 or more")
        }
        _ if definition.max_output_tokens == Some(0) => {
            Err("needs room for at least one output token")
        }
        _ if definition.concurrency == Some(0) => Err("needs a concurrency of at least 1"),
        _ if definition
            .tools
            .iter()
            .any(|tool| tool.background && !matches!(tool.body, Body::Agent { .. })) =>
        {
            Err(
                "has a function or `task` as a background tool, which only an agent or a workflow \
                 can be",
            )
        }
        _ if definition
            .tools
            .iter()
            .any(|tool| matches!(&tool.body, Body::AnyOf(members) if members.is_empty())) =>
        {
            Err("has a `task` tool without subagents")
        }
        _ if definition.workflow.is_some() && !definition.tools.iter().all(is_plain_subagent) => {
            Err(
                "is a workflow, which takes plain subagents and no tools; call functions in \
                 `Flow::step`",
            )
        }
        _ if definition.workflow.is_some() && definition.fail_fast => Err("is a workflow, whose \
                                                                           code decides what a \
                                                                           failure means, so it \
                                                                           takes no `fail_fast`"),
        _ => Ok(()),
    }
}

fn check_tool_name(name: &str) -> Result<(), String> {
    if ToolSpec::is_legal_name(name) {
        return Ok(());
    }
    let rule = "1 to 64 ASCII letters, digits, underscores and hyphens";
    Err(format!(
        "would offer a tool named `{}`, but providers take only {rule}",
        name.escape_debug()
    ))
}
