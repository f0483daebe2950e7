//! Checks an agent's definition and those of its subagents, and works out what each is offered.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, OnceLock};

use indexmap::{IndexMap, IndexSet};

use super::checks::{check_settings, check_tool_name};
use super::compiled::{Action, AgentsByName, Blob, CompiledAgent, paragraphs};
use super::middleware::{Middleware, Stack};
use super::service::Service;
use super::team_screens::{CallerScreen, screening};
use super::tool::Body;
use super::{Agent, Definition, Instructions, Tool, background};
use crate::Limits;
use crate::model::{ToolChoice, ToolSpec};
use crate::turn::{Driver, Settings};
use crate::util::suggest;

/// The rules for a subagent's answer that come from the agents above it.
#[derive(Clone, Copy, Default)]
struct Inherited<'a> {
    /// The caller, if it has screens of its own.
    screened_by: Option<&'a Agent>,
    /// The sequence whose answer this is, if that has an `output`.
    output_of: Option<&'a Agent>,
}

impl<'a> Inherited<'a> {
    fn from_caller(caller: &'a Agent) -> Self {
        Self {
            screened_by: screening(caller).next().map(|_| caller),
            output_of: None,
        }
    }
}

#[derive(Clone)]
struct Subtree {
    root: Arc<CompiledAgent>,
    /// How many levels of subagents are below the root.
    height: usize,
}

/// A tool as a model is told of it, and what a call of it means.
type Offer = (ToolSpec, Action);

pub(super) struct Compiler<'a> {
    team: &'a [Agent],
    middleware: &'a [Arc<dyn Middleware>],
    stand_ins: Option<Arc<dyn Middleware>>,
    limits: &'a Limits,
    /// Subagents by the addresses of their definition and of the agents that they inherit from, so
    /// that one with many callers is compiled once.
    subagents: HashMap<[Option<usize>; 3], Subtree>,
    /// The servers behind all tools that were compiled.
    pub(super) services: Vec<Arc<dyn Service>>,
}

impl<'a> Compiler<'a> {
    pub(super) fn new(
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

    /// Compiles one of `owners`, the agents that can own a thread.
    pub(super) fn compile_owner(
        &mut self,
        agent: &Agent,
        owners: Arc<[Arc<str>]>,
    ) -> Result<Arc<CompiledAgent>, String> {
        Ok(self.compile(agent, Inherited::default(), owners, 0)?.root)
    }

    /// Compiles a subagent that `caller` defined during a run.
    pub(super) fn compile_dynamic(
        &mut self,
        agent: &Agent,
        caller: &Agent,
        depth: usize,
    ) -> Result<Arc<CompiledAgent>, String> {
        let inherited = Inherited::from_caller(caller);
        Ok(self.compile(agent, inherited, Arc::default(), depth)?.root)
    }

    /// `owners` is empty for a subagent.
    fn compile(
        &mut self,
        agent: &Agent,
        inherited: Inherited<'_>,
        owners: Arc<[Arc<str>]>,
        depth: usize,
    ) -> Result<Subtree, String> {
        let definition = &*agent.0;
        let in_agent = |fault| format!("agent `{}` {fault}", agent.name());
        self.check(definition)?;
        self.add_services(definition);

        let output_of = match definition.output {
            Some(_) => Some(agent),
            None => inherited.output_of,
        };
        let (children, height) = self.children(agent, output_of, depth)?;
        let offers = if owners.is_empty() {
            subagent_offers(definition)
        } else {
            self.owner_offers(definition)
        };
        let (actions, tools) =
            index_offers(definition, offers.map_err(in_agent)?).map_err(in_agent)?;
        check_tool_choice(definition, &actions).map_err(in_agent)?;

        let tool_instructions = tool_instructions(definition);
        let fixed_instructions = match &definition.instructions {
            Instructions::Template(text) if !text.contains("{{") => {
                Some(Blob::new(paragraphs(text, &tool_instructions).into()))
            }
            _ => None,
        };
        let compiled = CompiledAgent {
            agent: agent.clone(),
            settings: self.settings(definition, output_of),
            middleware: self.stack(definition, inherited),
            actions,
            children,
            owners,
            tools_blob: Blob::of_tools(&tools),
            tool_tokens: OnceLock::new(),
            tools: tools.into(),
            tool_instructions,
            fixed_instructions,
            script: None,
        };
        let root = Arc::new(compiled.with_script_agent().map_err(in_agent)?);
        Ok(Subtree { root, height })
    }

    fn check(&self, agent: &Definition) -> Result<(), String> {
        let name = &agent.name;
        check_settings(agent)
            .map_err(|fault| format!("agent `{}` {fault}", name.escape_debug()))?;
        let longest = self.limits.longest_wait;
        let mut deadlines = agent
            .tools
            .iter()
            .map(|tool| tool.gate.timeout)
            .chain([agent.approval_timeout, agent.question_timeout]);
        if deadlines.any(|deadline| deadline > Some(longest)) {
            return Err(format!(
                "agent `{name}` has a deadline of more than {} seconds, which is the longest wait",
                longest.as_secs()
            ));
        }
        if let Some(model) = &agent.model {
            self.limits
                .check_price(&**model)
                .map_err(|error| format!("agent `{name}`: {error}"))?;
        }
        if let Some(compaction) = &agent.compaction {
            let checked = compaction.check();
            checked.map_err(|fault| format!("agent `{name}` {fault}"))?;
        }
        if let Some(output) = &agent.output {
            output
                .validator()
                .map_err(|fault| format!("agent `{name}` has a bad output: {fault}"))?;
        }
        Ok(())
    }

    fn add_services(&mut self, agent: &Definition) {
        for service in agent.tools.iter().filter_map(|tool| tool.service.as_ref()) {
            let is_known = self
                .services
                .iter()
                .any(|known| Arc::ptr_eq(known, service));
            if !is_known {
                self.services.push(service.clone());
            }
        }
    }

    fn settings(&self, agent: &Definition, output_of: Option<&Agent>) -> Settings {
        let limits = self.limits;
        Settings {
            name: agent.name.clone(),
            driver: match agent.workflow {
                Some(_) => Driver::Workflow,
                None => Driver::Model,
            },
            fail_fast: agent.fail_fast,
            last_answer: limits.last_answer,
            tasks: limits.tasks,
            model_calls: agent.max_model_calls.unwrap_or(limits.agent_model_calls),
            output: output_of.and_then(|agent| agent.0.output.clone()),
            output_retries: limits.output_retries,
            handoffs: limits.handoffs,
            calls_per_step: limits.calls_per_step,
            scripts_per_step: 0,
            concurrency: agent.concurrency.unwrap_or(limits.calls_per_step).max(1),
            result_bytes: limits.result_bytes,
            approval_timeout: agent.approval_timeout,
            question_timeout: agent.question_timeout,
            longest_wait: limits.longest_wait,
        }
    }

    fn stack(&self, agent: &Definition, inherited: Inherited<'_>) -> Stack {
        let mut stack = [self.middleware, &agent.middleware].concat();
        for caller in inherited.screened_by.into_iter().flat_map(screening) {
            stack.push(Arc::new(CallerScreen {
                caller: caller.clone(),
                in_workflow: agent.workflow.is_some(),
            }));
        }
        let is_function = |tool: &Tool| matches!(tool.body, Body::Function(_));
        if agent.tools.iter().any(is_function) {
            stack.extend(self.stand_ins.clone());
        }
        Stack(stack)
    }

    /// Compiles the subagents of `agent`, and says how many levels they have. `output_of` is the
    /// agent whose `output` the answer of `agent` must match.
    fn children(
        &mut self,
        agent: &Agent,
        output_of: Option<&Agent>,
        depth: usize,
    ) -> Result<(AgentsByName, usize), String> {
        let tools = &agent.0.tools;
        let last_step = tools
            .iter()
            .rfind(|tool| tool.step.is_some())
            .and_then(|tool| tool.agents().first());
        let mut children = AgentsByName::new();
        let mut height = 0;
        for child in tools.iter().flat_map(Tool::agents) {
            let is_last_step = last_step.is_some_and(|last| last.address() == child.address());
            let inherited = Inherited {
                output_of: output_of.filter(|_| is_last_step),
                ..Inherited::from_caller(agent)
            };
            let subtree = self.subagent(child, agent, inherited, depth + 1)?;
            height = height.max(subtree.height + 1);
            let namesake = children.insert(child.0.name.clone(), subtree.root.clone());
            if namesake.is_some_and(|other| !Arc::ptr_eq(&other, &subtree.root)) {
                return Err(format!(
                    "agent `{}` has two subagents named `{}`",
                    agent.name(),
                    child.name()
                ));
            }
        }
        Ok((children, height))
    }

    fn subagent(
        &mut self,
        agent: &Agent,
        caller: &Agent,
        inherited: Inherited<'_>,
        depth: usize,
    ) -> Result<Subtree, String> {
        let key = [Some(agent), inherited.screened_by, inherited.output_of]
            .map(|agent| agent.map(Agent::address));
        let known = self.subagents.get(&key).cloned();
        let limit = self.limits.depth;
        if depth + known.as_ref().map_or(0, |known| known.height) > limit {
            return Err(format!(
                "the subagent `{}` of agent `{}` nests deeper than the limit of {limit}",
                agent.name(),
                caller.name()
            ));
        }
        if let Some(known) = known {
            return Ok(known);
        }
        let subtree = self.compile(agent, inherited, Arc::default(), depth)?;
        self.subagents.insert(key, subtree.clone());
        Ok(subtree)
    }

    /// An owner is offered all its tools, those that manage background tasks, and its handoffs.
    fn owner_offers(&self, agent: &Definition) -> Result<Vec<Offer>, String> {
        let mut offers = Vec::new();
        for tool in &agent.tools {
            offers.push(tool_offer(agent, tool)?);
        }
        if agent.tools.iter().any(|tool| tool.background) {
            for tool in &background::tools() {
                offers.push(tool_offer(agent, tool)?);
            }
        }
        offers.extend(self.handoff_offers(agent)?);
        Ok(offers)
    }

    fn handoff_offers(&self, agent: &Definition) -> Result<Vec<Offer>, String> {
        let mut offers = Vec::new();
        let mut receivers = HashSet::new();
        for handoff in &agent.handoffs {
            let to = &*handoff.to;
            let Some(receiver) = self.team.iter().find(|other| other.name() == to) else {
                let hint = suggest(to, self.team.iter().map(Agent::name));
                return Err(format!(
                    "hands off to `{to}`, which is not one of the runtime's agents; {hint}"
                ));
            };
            if to == &*agent.name || !receivers.insert(to) {
                return Err(format!(
                    "hands off to `{to}`, which is itself or is named twice"
                ));
            }
            let parameters = handoff
                .parameters()
                .map_err(|fault| format!("has a bad handoff to `{to}`: {fault}"))?;
            if handoff.offered {
                let description =
                    format!("Hand the conversation to {to}. {}", receiver.0.description);
                let spec = ToolSpec {
                    name: handoff.tool_name.clone(),
                    description: description.trim_end().to_owned(),
                    parameters: parameters.into(),
                };
                offers.push((spec, Action::Transfer(handoff.clone())));
            }
        }
        Ok(offers)
    }
}

/// A subagent can neither start a background task nor hand off.
fn subagent_offers(agent: &Definition) -> Result<Vec<Offer>, String> {
    let tools = agent.tools.iter().filter(|tool| !tool.background);
    tools.map(|tool| tool_offer(agent, tool)).collect()
}

fn tool_offer(agent: &Definition, tool: &Tool) -> Result<Offer, String> {
    // The host cannot change a server's names, so a clash with one must not keep the team from
    // starting.
    let namesakes = agent.tools.iter().filter(|other| other.name == tool.name);
    let name = match &tool.service {
        Some(service) if namesakes.count() > 1 => {
            ToolSpec::distinct_name(&tool.name, service.name())
        }
        _ => tool.name.clone(),
    };
    let parameters = tool
        .arguments
        .as_parameters()
        .map_err(|fault| format!("has a bad tool `{name}`: {fault}"))?;
    let spec = ToolSpec {
        name: name.clone(),
        description: tool.offered_description(),
        parameters: parameters.into(),
    };
    Ok((
        spec,
        Action::Tool(Tool {
            name,
            ..tool.clone()
        }),
    ))
}

/// Splits `offers` into the actions by name and the list that a model is sent.
fn index_offers(
    agent: &Definition,
    offers: Vec<Offer>,
) -> Result<(IndexMap<String, Action>, Vec<ToolSpec>), String> {
    let mut actions = IndexMap::new();
    let mut specs = Vec::new();
    for (spec, action) in offers {
        // A workflow's code calls only functions by name, and no provider sees those names.
        match (&agent.workflow, &action) {
            (None, _) => check_tool_name(&spec.name)?,
            (Some(_), Action::Tool(tool)) if matches!(tool.body, Body::Function(_)) => {}
            (Some(_), _) => continue,
        }
        if actions.insert(spec.name.clone(), action).is_some() {
            return Err(format!("has two tools named `{}`", spec.name));
        }
        specs.push(spec);
    }
    Ok((actions, specs))
}

fn check_tool_choice(agent: &Definition, actions: &IndexMap<String, Action>) -> Result<(), String> {
    let ToolChoice::Tool(chosen) = &agent.tool_choice else {
        return Ok(());
    };
    // A subagent is not offered its handoffs and background tools, but may still name them.
    let is_defined = actions.contains_key(chosen)
        || agent
            .handoffs
            .iter()
            .any(|handoff| handoff.tool_name == *chosen)
        || agent.tools.iter().any(|tool| tool.name == *chosen);
    if is_defined {
        return Ok(());
    }
    let hint = suggest(chosen, actions.keys().map(String::as_str));
    Err(format!("has no tool `{chosen}` to choose; {hint}"))
}

/// What the agent's tools add to its instructions. All tools of an MCP server carry the same text,
/// which is added once.
fn tool_instructions(agent: &Definition) -> String {
    let distinct: IndexSet<_> = agent
        .tools
        .iter()
        .map(|tool| tool.instructions.as_str())
        .collect();
    distinct.into_iter().fold(String::new(), |text, paragraph| {
        paragraphs(&text, paragraph)
    })
}
