//! Turns a file's tables into agents, and points at each name that nothing defines.

use std::collections::{HashMap, HashSet};

use serde_json::{Map, json};

use super::file::{AgentTable, Name, Sees, TeamFile};
use super::source::Source;
use crate::model::{Catalog, ToolSpec};
use crate::util::suggest;
use crate::{Agent, Error, Handoff, Tool};

pub(super) struct Builder<'a> {
    source: &'a Source,
    file: &'a TeamFile,
    /// Without one, models are checked but not made, so no key is needed.
    catalog: Option<&'a mut Catalog>,
    built: HashMap<&'a str, Agent>,
    /// The agents that are being built, each the caller of the next.
    callers: Vec<&'a str>,
}

impl<'a> Builder<'a> {
    pub(super) fn new(source: &'a Source, file: &'a TeamFile, catalog: Option<&'a mut Catalog>) -> Self {
        Self { source, file, catalog, built: HashMap::new(), callers: Vec::new() }
    }

    /// Every agent of the file, the entry first.
    pub(super) fn agents(mut self) -> Result<Vec<Agent>, Error> {
        let file = self.file;
        if file.agents.is_empty() {
            return Err(self.source.error(None, "it defines no agent; add a table such as [agents.assistant]"));
        }
        if let Some(spec) = &file.model {
            Catalog::split(spec.get_ref()).map_err(|error| self.source.at(spec, error))?;
        }
        let others = file.agents.keys().filter(|name| file.entry.as_ref() != Some(name));
        file.entry.iter().chain(others).map(|name| self.agent(name)).collect()
    }

    fn table(&self, name: &Name) -> Result<&'a AgentTable, Error> {
        self.file.agents.get(name).ok_or_else(|| {
            let hint = suggest(name.get_ref(), self.file.agents.keys().map(|name| name.get_ref().as_str()));
            self.source.at(name, format!("there is no agent `{name}`; {hint}"))
        })
    }

    fn agent(&mut self, name: &'a Name) -> Result<Agent, Error> {
        let (table, key) = (self.table(name)?, name.get_ref().as_str());
        if let Some(agent) = self.built.get(key) {
            return Ok(agent.clone());
        }
        if let Some(start) = self.callers.iter().position(|caller| *caller == key) {
            let circle = self.callers[start..].join(" → ");
            return Err(self
                .source
                .at(name, format!("subagents cannot form a circle, as handoffs can: {circle} → {key}")));
        }
        let depth = self.file.limits.to_limits().depth;
        if self.callers.len() > depth {
            return Err(self.source.at(name, format!("the subagent `{key}` nests deeper than the limit of {depth}")));
        }
        self.callers.push(key);
        let agent = self.settings(Agent::new(key), table)?.tools(self.tools(table)?);
        let agent = self.handoffs(key, table)?.into_iter().fold(agent, Agent::handoff);
        self.callers.pop();
        self.built.insert(key, agent.clone());
        Ok(agent)
    }

    fn settings(&mut self, agent: Agent, table: &AgentTable) -> Result<Agent, Error> {
        let mut agent =
            agent.description(&table.description).instructions(table.instructions.as_deref().unwrap_or("").trim());
        if let Some(spec) = &table.model {
            Catalog::split(spec.get_ref()).map_err(|error| self.source.at(spec, error))?;
            if let Some(catalog) = &mut self.catalog {
                agent = agent.model(catalog.get(spec.get_ref()).map_err(|error| self.source.at(spec, error))?);
            }
        }
        if let Some(temperature) = &table.temperature {
            if !(0.0..f64::INFINITY).contains(temperature.get_ref()) {
                return Err(self.source.at(temperature, "expected a temperature of 0 or more"));
            }
            agent = agent.temperature(*temperature.get_ref());
        }
        agent = table.max_output_tokens.map(Into::into).into_iter().fold(agent, Agent::max_output_tokens);
        agent = table.limits.model_calls.into_iter().fold(agent, Agent::max_model_calls);
        agent = table.limits.concurrency.map(Into::into).into_iter().fold(agent, Agent::concurrency);
        agent = table.limits.seconds.map(Into::into).into_iter().fold(agent, Agent::timeout);
        Ok(if table.fail_fast { agent.fail_fast() } else { agent })
    }

    fn tools(&mut self, table: &'a AgentTable) -> Result<Vec<Tool>, Error> {
        self.check_list(&table.subagents, "ask_")?;
        let mut tools =
            table.subagents.iter().map(|name| self.agent(name).map(Tool::from)).collect::<Result<Vec<_>, _>>()?;
        self.check_list(&table.background, "start_")?;
        for name in &table.background {
            tools.push(Tool::from(self.agent(name)?).in_background());
        }
        let mut change = |name: &Name, change: &dyn Fn(Tool) -> Tool| {
            let Some(tool) = tools.iter_mut().find(|tool| tool.name() == name.get_ref()) else {
                if name.get_ref().starts_with("transfer_to_") {
                    return Err(self.source.at(name, "a handoff takes no approval and no limit of its own"));
                }
                let hint = suggest(name.get_ref(), tools.iter().map(Tool::name));
                return Err(self.source.at(name, format!("this agent has no tool `{name}`; {hint}")));
            };
            *tool = change(tool.clone());
            Ok(())
        };
        table.approve.iter().try_for_each(|name| change(name, &Tool::needs_approval))?;
        table.limits.tool_calls.iter().try_for_each(|(name, calls)| change(name, &|tool| tool.max_calls(*calls)))?;
        Ok(tools)
    }

    fn handoffs(&self, from: &str, table: &AgentTable) -> Result<Vec<Handoff>, Error> {
        self.check_list(&table.handoffs, "transfer_to_")?;
        let handoff = |name: &Name| {
            if name.get_ref() == from {
                return Err(self.source.at(name, "an agent cannot hand off to itself"));
            }
            let AgentTable { accepts, sees, .. } = self.table(name)?;
            let fields =
                accepts.iter().map(|(key, about)| (key.to_string(), json!({"type": "string", "description": about})));
            let required: Vec<_> = accepts.keys().collect();
            let mut schema = json!({"type": "object", "properties": fields.collect::<Map<_, _>>()});
            if !required.is_empty() {
                schema["required"] = json!(required);
            }
            let handoff = Handoff::to(name.get_ref()).accepts_schema(schema);
            Ok(if *sees == Sees::Text { handoff.text_only() } else { handoff })
        };
        table.handoffs.iter().map(handoff).collect()
    }

    /// Checks a list of agents, each of which becomes a tool with this prefix.
    fn check_list(&self, names: &[Name], prefix: &str) -> Result<(), Error> {
        let mut seen = HashSet::new();
        for name in names {
            self.table(name)?;
            if !seen.insert(name) {
                return Err(self.source.at(name, format!("`{name}` is listed twice")));
            }
            if !ToolSpec::is_legal_name(&format!("{prefix}{name}")) {
                let rule = "at most 64 ASCII letters, digits, underscores and hyphens";
                return Err(self
                    .source
                    .at(name, format!("rename this agent: providers want {rule} in the tool name `{prefix}{name}`")));
            }
        }
        Ok(())
    }
}
