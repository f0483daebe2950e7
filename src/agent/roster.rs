//! Checks a whole team once, and names the offender.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};

use super::middleware::{Middleware, Stack};
use super::plan::{Action, Blob, Child, Plan, PlansByName, paragraphs};
use super::service::Service;
use super::tool::Body;
use super::{Agent, Instructions};
use crate::model::{ToolChoice, ToolSpec};
use crate::turn::Settings;
use crate::util::{excerpt, suggest};
use crate::{Error, Limits};

/// The agents that can own a thread.
pub(crate) struct Roster {
    pub(crate) entry: Arc<Plan>,
    pub(super) owners: PlansByName,
    /// The servers behind the team's tools.
    pub(crate) services: Vec<Arc<dyn Service>>,
    /// What covers every agent.
    middleware: Stack,
    limits: Limits,
}

impl Roster {
    /// The first agent is the entry.
    pub(crate) fn new(agents: &[Agent], middleware: &[Arc<dyn Middleware>], limits: &Limits) -> Result<Self, Error> {
        let mut planner = Planner::new(agents, middleware, limits);
        let names: Arc<[_]> = agents.iter().map(|agent| agent.0.name.clone()).collect();
        let mut owners = IndexMap::new();
        for agent in agents {
            let (plan, _) = planner.plan(agent, names.clone(), 0).map_err(Error::Config)?;
            if owners.insert(agent.0.name.clone(), plan).is_some() {
                return Err(Error::Config(format!("two agents are named `{}`", agent.name())));
            }
        }
        let entry = owners.values().next().cloned().ok_or_else(|| Error::Config("the team has no agent".into()))?;
        Ok(Self {
            entry,
            owners,
            services: planner.services,
            middleware: Stack(middleware.into()),
            limits: limits.clone(),
        })
    }

    /// A subagent that was defined while a run was at work, to stand `depth` levels below the owner.
    pub(crate) fn guest(&self, agent: &Agent, depth: usize) -> Result<Child, String> {
        if depth > self.limits.depth {
            return Err(format!(
                "the subagent `{}` nests deeper than the limit of {}",
                agent.name(),
                self.limits.depth
            ));
        }
        Ok(Planner::new(&[], &self.middleware.0, &self.limits).plan(agent, Arc::default(), depth)?.0.into())
    }

    /// The middleware of the agent at `path`, or the runtime's if the team has none there.
    pub(crate) fn middleware_at(&self, path: &[String]) -> &Stack {
        self.at_path(path).map_or(&self.middleware, |plan| &plan.middleware)
    }

    /// The agent that takes a thread with this owner, which is the entry if there is none or it has left the team.
    pub(crate) fn owner(&self, name: Option<&Arc<str>>) -> &Arc<Plan> {
        name.and_then(|name| self.owners.get(name)).unwrap_or(&self.entry)
    }

    pub(crate) fn named(&self, name: &str) -> Option<&Arc<Plan>> {
        self.owners.get(name)
    }

    pub(crate) fn check_name(&self, agent: &str) -> Result<(), Error> {
        let unknown = || format!("there is no agent `{}`; {}", excerpt(agent, 64), suggest(agent, self.names()));
        self.named(agent).map(drop).ok_or_else(|| Error::Input(unknown()))
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.owners.keys().map(|name| &**name)
    }

    pub(crate) fn described(&self) -> impl Iterator<Item = (&str, &str)> {
        self.owners.iter().map(|(name, plan)| (&**name, &*plan.agent.0.description))
    }

    pub(crate) fn at_path(&self, path: &[String]) -> Option<&Arc<Plan>> {
        let (owner, below) = path.split_first()?;
        below.iter().try_fold(self.owners.get(owner.as_str())?, |plan, name| plan.children.get(name.as_str()))
    }
}

struct Planner<'a> {
    team: &'a [Agent],
    middleware: &'a [Arc<dyn Middleware>],
    limits: &'a Limits,
    /// By the address of their definition, so that an agent with many callers is checked once.
    subagents: HashMap<usize, (Arc<Plan>, usize)>,
    services: Vec<Arc<dyn Service>>,
}

impl<'a> Planner<'a> {
    fn new(team: &'a [Agent], middleware: &'a [Arc<dyn Middleware>], limits: &'a Limits) -> Self {
        Self { team, middleware, limits, subagents: HashMap::new(), services: Vec::new() }
    }

    /// The plan, and how many levels of subagents it has below it.
    fn plan(&mut self, agent: &Agent, owners: Arc<[Arc<str>]>, depth: usize) -> Result<(Arc<Plan>, usize), String> {
        let (definition, name) = (&*agent.0, agent.name());
        check_settings(agent).map_err(|fault| format!("agent `{}` {fault}", name.escape_debug()))?;
        definition
            .model
            .iter()
            .try_for_each(|model| self.limits.check_price(&**model))
            .map_err(|error| format!("agent `{name}`: {error}"))?;
        if let Some(output) = &definition.output {
            output.validator().map_err(|fault| format!("agent `{name}` has a bad output: {fault}"))?;
        }
        for service in definition.tools.iter().filter_map(|tool| tool.service.as_ref()) {
            if !self.services.iter().any(|known| Arc::ptr_eq(known, service)) {
                self.services.push(service.clone());
            }
        }
        let (children, height) = self.children(agent, depth)?;
        let (actions, tools) =
            self.actions(agent, !owners.is_empty()).map_err(|fault| format!("agent `{name}` {fault}"))?;
        // As a subagent it has the tools for its handoffs only in name.
        if let ToolChoice::Tool(chosen) = &definition.tool_choice
            && !actions.contains_key(chosen)
            && definition.handoffs.iter().all(|handoff| handoff.tool_name != *chosen)
            && definition.tools.iter().all(|tool| tool.name != *chosen)
        {
            return Err(format!(
                "agent `{name}` has no tool `{chosen}` to choose; {}",
                suggest(chosen, actions.keys().map(String::as_str))
            ));
        }
        let settings = Settings {
            name: definition.name.clone(),
            is_workflow: definition.workflow.is_some(),
            fail_fast: definition.fail_fast,
            last_answer: self.limits.last_answer,
            tasks: self.limits.tasks,
            model_calls: definition.max_model_calls.unwrap_or(self.limits.agent_model_calls),
            output: definition.output.clone(),
            output_retries: self.limits.output_retries,
            handoffs: self.limits.handoffs,
            calls_per_step: self.limits.calls_per_step,
            concurrency: definition.concurrency.unwrap_or(self.limits.calls_per_step).max(1),
            result_bytes: self.limits.result_bytes,
        };
        // Every tool of an MCP server carries that server's instructions.
        let distinct: IndexSet<_> = definition.tools.iter().map(|tool| tool.instructions.as_str()).collect();
        let guidance = distinct.into_iter().fold(String::new(), |text, paragraph| paragraphs(&text, paragraph));
        let fixed_instructions = match &definition.instructions {
            Instructions::Template(text) if !text.contains("{{") => Some(Blob::new(paragraphs(text, &guidance).into())),
            _ => None,
        };
        let middleware = Stack([self.middleware, &definition.middleware].concat());
        let (agent, tools_blob, tools) = (agent.clone(), Blob::of_tools(&tools), tools.into());
        let plan = Plan {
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

    fn children(&mut self, agent: &Agent, depth: usize) -> Result<(PlansByName, usize), String> {
        let (mut children, mut height) = (IndexMap::new(), 0);
        for child in agent.0.tools.iter().flat_map(super::Tool::agents) {
            let address = Arc::as_ptr(&child.0).addr();
            let known = self.subagents.get(&address).cloned();
            if depth + 1 + known.as_ref().map_or(0, |(_, below)| *below) > self.limits.depth {
                let (name, child, limit) = (agent.name(), child.name(), self.limits.depth);
                return Err(format!("the subagent `{child}` of agent `{name}` nests deeper than the limit of {limit}"));
            }
            let (plan, below) = known.map_or_else(|| self.plan(child, Arc::default(), depth + 1), Ok)?;
            self.subagents.insert(address, (plan.clone(), below));
            height = height.max(below + 1);
            if children.insert(child.0.name.clone(), plan.clone()).is_some_and(|other| !Arc::ptr_eq(&other, &plan)) {
                return Err(format!("agent `{}` has two subagents named `{}`", agent.name(), child.name()));
            }
        }
        Ok((children, height))
    }

    fn actions(&self, agent: &Agent, can_own: bool) -> Result<(IndexMap<String, Action>, Vec<ToolSpec>), String> {
        let mut offers = Vec::new();
        let chores = (can_own && agent.0.tools.iter().any(|tool| tool.background)).then(super::background::tools);
        for tool in agent.0.tools.iter().filter(|tool| can_own || !tool.background).chain(chores.iter().flatten()) {
            // A server's names are not the host's to change, so a clash with one must not keep the team from starting.
            let clashes = || agent.0.tools.iter().filter(|other| other.name == tool.name).count() > 1;
            let name = match &tool.service {
                Some(service) if clashes() => ToolSpec::distinct_name(&tool.name, service.name()),
                _ => tool.name.clone(),
            };
            let description = tool.description.clone();
            let parameters =
                tool.arguments.as_parameters().map_err(|fault| format!("has a bad tool `{name}`: {fault}"))?.into();
            offers.push((
                ToolSpec { name: name.clone(), description, parameters },
                Action::Tool(super::Tool { name, ..tool.clone() }),
            ));
        }
        let mut receivers = HashSet::new();
        for handoff in agent.0.handoffs.iter().filter(|_| can_own) {
            let to = &*handoff.to;
            let Some(receiver) = self.team.iter().find(|other| other.name() == to) else {
                let hint = suggest(to, self.team.iter().map(Agent::name));
                return Err(format!("hands off to `{to}`, which is not one of the runtime's agents; {hint}"));
            };
            if to == agent.name() || !receivers.insert(to) {
                return Err(format!("hands off to `{to}`, which is itself or is named twice"));
            }
            let parameters =
                handoff.parameters().map_err(|fault| format!("has a bad handoff to `{to}`: {fault}"))?.into();
            let description =
                format!("Hand the conversation to {to}. {}", receiver.0.description).trim_end().to_owned();
            let spec = ToolSpec { name: handoff.tool_name.clone(), description, parameters };
            offers.extend(handoff.offered.then(|| (spec, Action::Transfer(handoff.clone()))));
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
        _ if definition.temperature.is_some_and(|value| !value.is_finite() || value < 0.0) => {
            Err("needs a temperature of 0 or more")
        }
        _ if definition.max_output_tokens == Some(0) => Err("needs room for at least one output token"),
        _ if definition.concurrency == Some(0) => Err("needs a concurrency of at least 1"),
        _ if definition.tools.iter().any(|tool| tool.background && !matches!(tool.body, Body::Agent { .. })) => {
            Err("has a function or `task` as a background tool, which only an agent or a workflow can be")
        }
        _ if definition.tools.iter().any(|tool| matches!(&tool.body, Body::Roster(members) if members.is_empty())) => {
            Err("has a `task` tool without subagents")
        }
        _ if definition.workflow.is_some() && !definition.tools.iter().all(is_plain_subagent) => {
            Err("is a workflow, which takes plain subagents and no tools; call functions in `Flow::step`")
        }
        _ if definition.workflow.is_some() && definition.fail_fast => {
            Err("is a workflow, whose code decides what a failure means, so it takes no `fail_fast`")
        }
        _ => Ok(()),
    }
}

fn check_tool_name(name: &str) -> Result<(), String> {
    if ToolSpec::is_legal_name(name) {
        return Ok(());
    }
    let rule = "1 to 64 ASCII letters, digits, underscores and hyphens";
    Err(format!("would offer a tool named `{}`, but providers take only {rule}", name.escape_debug()))
}
