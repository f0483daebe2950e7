//! Turns a file's tables into agents, and points at each name that nothing defines.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use serde_json::{Map, json};

use super::file::{AgentTable, Name, NamedModel, Sees, TeamFile};
use super::imports::Imports;
use super::policies::Policy;
use super::{Code, Team, output};
use crate::model::Catalog;
use crate::source::Source;
use crate::toolkit::Sandbox;
use crate::toolkit::mcp::Connection;
use crate::util::suggest;
use crate::{Agent, Error, Handoff, Model, Schedule};

pub(super) struct Builder<'a> {
    pub(super) source: &'a Source,
    pub(super) file: &'a TeamFile,
    pub(super) code: &'a Code,
    /// Without a catalog, models and servers are checked but not made, so no key is needed.
    pub(super) catalog: Option<&'a mut Catalog>,
    pub(super) connections: &'a [Connection],
    pub(super) imports: &'a Imports,
    pub(super) sandbox: Option<Arc<dyn Sandbox>>,
    /// Who serves the team's model.
    pub(super) provider: &'a str,
    pub(super) uses_notes: bool,
    pub(super) uses_shell: bool,
    pub(super) warnings: Vec<String>,
    built: HashMap<&'a str, Agent>,
    /// The agents that are being built, each the caller of the next.
    callers: Vec<&'a str>,
}

pub(super) struct Built {
    /// Every agent of the file, the entry first.
    pub(super) agents: Vec<Agent>,
    pub(super) policies: Vec<Policy>,
    pub(super) schedules: Vec<Schedule>,
    pub(super) named_models: Vec<(String, Arc<dyn Model>)>,
    pub(super) uses_notes: bool,
    pub(super) uses_shell: bool,
    pub(super) warnings: Vec<String>,
}

impl<'a> Builder<'a> {
    pub(super) fn new(
        team: &'a Team,
        catalog: Option<&'a mut Catalog>,
        connections: &'a [Connection],
    ) -> Self {
        let Team {
            source,
            file,
            code,
            imports,
            ..
        } = team;
        Self {
            source,
            file,
            code,
            catalog,
            connections,
            imports,
            sandbox: None,
            provider: "",
            uses_notes: false,
            uses_shell: false,
            warnings: Vec::new(),
            built: HashMap::new(),
            callers: Vec::new(),
        }
    }

    pub(super) fn build(mut self) -> Result<Built, Error> {
        let file = self.file;
        if file.agents.is_empty() {
            return Err(self.source.error(
                None,
                "it defines no agent; add a table such as [agents.assistant]",
            ));
        }
        if let Some(spec) = &file.model {
            file.check_spec(spec, self.source)?;
        }
        if let Some(spec) = &file.notes.embeddings
            && spec.get_ref() != "none"
        {
            file.check_spec(spec, self.source)?;
        }
        file.check_providers(self.source)?;
        for (name, table) in &file.mcp {
            table.check(name, self.source)?;
        }
        let others = file
            .agents
            .keys()
            .filter(|name| file.entry.as_ref() != Some(name));
        let agents = file
            .entry
            .iter()
            .chain(others)
            .map(|name| self.agent(name))
            .collect::<Result<_, _>>()?;
        let policies =
            self.policies(file.pii.as_ref(), &file.guardrails, file.summarize.as_ref())?;
        let mut named_models = Vec::new();
        for (name, NamedModel(spec)) in &file.named_models {
            let model = self.model(Some(spec))?;
            named_models.extend(model.map(|model| (name.get_ref().clone(), model)));
        }
        let mut schedules = Vec::new();
        for (name, table) in &file.schedules {
            if let Some(agent) = &table.agent {
                self.table(agent)?;
            }
            schedules.push(table.build(name, self.source)?);
        }
        Ok(Built {
            schedules,
            agents,
            named_models,
            policies,
            uses_notes: self.uses_notes,
            uses_shell: self.uses_shell,
            warnings: self.warnings,
        })
    }

    fn table(&self, name: &Name) -> Result<&'a AgentTable, Error> {
        self.file.agents.get(name).ok_or_else(|| {
            let hint = suggest(
                name.get_ref(),
                self.file.agents.keys().map(|name| name.get_ref().as_str()),
            );
            self.source
                .at(name, format!("there is no agent `{name}`; {hint}"))
        })
    }

    fn agent(&mut self, name: &'a Name) -> Result<Agent, Error> {
        let table = self.table(name)?;
        let key = name.get_ref().as_str();
        if let Some(agent) = self.built.get(key) {
            return Ok(agent.clone());
        }
        if let Some(start) = self.callers.iter().position(|caller| *caller == key) {
            let circle = self.callers[start..].join(" → ");
            return Err(self.source.at(
                name,
                format!("subagents cannot form a circle, as handoffs can: {circle} → {key}"),
            ));
        }
        let depth = self.file.limits.depth();
        if self.callers.len() > depth {
            return Err(self.source.at(
                name,
                format!("the subagent `{key}` nests deeper than the limit of {depth}"),
            ));
        }
        self.callers.push(key);
        let agent = self.driver(name, table)?;
        let tools = self.tools(table)?;
        let mut agent = self
            .settings(agent, table)?
            .tool_choice(self.tool_choice(table, &tools)?)
            .tools(tools);
        self.check_own_pii(table.pii.as_ref())?;
        let policies = self.policies(
            table.pii.as_ref(),
            &table.guardrails,
            table.summarize.as_ref(),
        )?;
        for policy in policies {
            agent = policy.add_to_agent(agent);
        }
        for handoff in self.handoffs(key, table)? {
            agent = agent.handoff(handoff);
        }
        self.callers.pop();
        self.built.insert(key, agent.clone());
        Ok(agent)
    }

    /// An agent that a model drives, or else the workflow or remote agent that the table names.
    fn driver(&mut self, name: &'a Name, table: &'a AgentTable) -> Result<Agent, Error> {
        let key = name.get_ref();
        let source = self.source;
        if let Some(remote) = table.remote(name, source, self.catalog.as_deref())? {
            return Ok(remote);
        }
        let mut members = |list: &'a toml::Spanned<Vec<Name>>| match list.get_ref().as_slice() {
            [] => Err(source.at(list, "expected at least one agent")),
            _ if !table.subagents.is_empty() => {
                Err(source.at(list, "this list takes the place of `subagents`"))
            }
            names => names
                .iter()
                .map(|name| self.agent(name))
                .collect::<Result<Vec<_>, _>>(),
        };
        let workflow = match (&table.sequence, &table.parallel, &table.workflow) {
            (None, None, None) => return Ok(Agent::new(key)),
            (Some(list), None, None) => Agent::sequence(key, members(list)?),
            (None, Some(list), None) => Agent::parallel(key, members(list)?),
            (None, None, Some(code)) => {
                let Some(make_agent) = self.code.workflows.get(code.get_ref()) else {
                    let known = self.code.workflows.keys().map(String::as_str);
                    let hint = suggest(code.get_ref(), known);
                    let problem = format!("the program has no workflow `{code}`; {hint}");
                    return Err(source.at(code, problem));
                };
                make_agent(key)
            }
            _ => {
                return Err(source.at(
                    name,
                    "an agent takes only one of `sequence`, `parallel` and `workflow`",
                ));
            }
        };
        match table.model_key() {
            Some(key) => Err(source.at(
                name,
                format!("no model drives this agent, so it has no use for `{key}`"),
            )),
            None => Ok(workflow),
        }
    }

    pub(super) fn model(&mut self, spec: Option<&Name>) -> Result<Option<Arc<dyn Model>>, Error> {
        let Some(spec) = spec else { return Ok(None) };
        self.file.check_spec(spec, self.source)?;
        let model = self
            .catalog
            .as_mut()
            .map(|catalog| catalog.get(spec.get_ref()));
        model
            .transpose()
            .map_err(|error| self.source.at(spec, error))
    }

    fn settings(&mut self, agent: Agent, table: &AgentTable) -> Result<Agent, Error> {
        let instructions = table
            .instructions
            .as_ref()
            .map_or("", |text| text.get_ref().trim());
        let mut agent = agent
            .description(&table.description)
            .instructions(instructions);
        let mut spec = table.model.as_ref();
        if let Some(imported) = &table.imported {
            if table.instructions.is_none() {
                agent = with_literal_instructions(agent, &imported.instructions);
            }
            if self.provider == "anthropic" {
                spec = spec.or(imported.anthropic_model.as_ref());
            }
        }
        if let Some(model) = self.model(spec)? {
            agent = agent.model(model);
        }
        if let Some(schema) = &table.output {
            output::check(schema.get_ref()).map_err(|problem| self.source.at(schema, problem))?;
            agent = agent.output_schema(schema.get_ref().clone());
        }
        if let Some(temperature) = &table.temperature {
            if !(0.0..f64::INFINITY).contains(temperature.get_ref()) {
                return Err(self
                    .source
                    .at(temperature, "expected a temperature of 0 or more"));
            }
            agent = agent.temperature(*temperature.get_ref());
        }
        if let Some(effort) = table.reasoning_effort {
            agent = agent.reasoning_effort(effort);
        }
        if let Some(tokens) = table.max_output_tokens {
            agent = agent.max_output_tokens(tokens.get());
        }
        if let Some(compaction) = &table.compaction {
            agent = agent.compaction(compaction.apply(self.file.compaction()));
        }
        if let Some(calls) = table.limits.model_calls {
            agent = agent.max_model_calls(calls);
        }
        if let Some(calls) = table.limits.concurrency {
            agent = agent.concurrency(calls.get());
        }
        if let Some(seconds) = table.limits.seconds {
            agent = agent.timeout(seconds.into());
        }
        if let Some(seconds) = table.approval_seconds {
            agent = agent.approval_timeout(seconds.into());
        }
        if let Some(seconds) = table.question_seconds {
            agent = agent.question_timeout(seconds.into());
        }
        if table.wake_on_tasks {
            agent = agent.wake_on_tasks();
        }
        if table.fail_fast {
            agent = agent.fail_fast();
        }
        if table.verbatim {
            agent = agent.verbatim();
        }
        if table.on_demand {
            agent = agent.on_demand();
        }
        Ok(agent)
    }

    pub(super) fn listed(&mut self, names: &'a [Name]) -> Result<Vec<Agent>, Error> {
        self.check_list(names)?;
        names.iter().map(|name| self.agent(name)).collect()
    }

    fn handoffs(&self, from: &str, table: &AgentTable) -> Result<Vec<Handoff>, Error> {
        self.check_list(&table.handoffs)?;
        let handoff = |name: &Name| {
            if name.get_ref() == from {
                return Err(self.source.at(name, "an agent cannot hand off to itself"));
            }
            let AgentTable { accepts, sees, .. } = self.table(name)?;
            let fields = accepts.iter().map(|(key, about)| {
                (
                    key.to_string(),
                    json!({"type": "string", "description": about}),
                )
            });
            let required: Vec<_> = accepts.keys().collect();
            let mut schema = json!({"type": "object", "properties": fields.collect::<Map<_, _>>()});
            if !required.is_empty() {
                schema["required"] = json!(required);
            }
            let handoff = Handoff::to(name.get_ref()).accepts_schema(schema);
            Ok(if *sees == Sees::Text {
                handoff.text_only()
            } else {
                handoff
            })
        };
        table.handoffs.iter().map(handoff).collect()
    }

    /// Checks that a list names agents, each once.
    fn check_list(&self, names: &[Name]) -> Result<(), Error> {
        let mut seen = HashSet::new();
        for name in names {
            self.table(name)?;
            if !seen.insert(name) {
                return Err(self.source.at(name, format!("`{name}` is listed twice")));
            }
        }
        Ok(())
    }
}

fn with_literal_instructions(agent: Agent, text: &str) -> Agent {
    if !text.contains("{{") {
        return agent.instructions(text);
    }
    let text = text.to_owned();
    agent.instructions_with(move |_| text.clone())
}
