//! A team as data: its agents, how they lead to each other, and their tools.

use std::sync::Arc;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

use super::compiled::{Action, CompiledAgent};
use super::lookup::LookupTool;
use super::names;
use super::team::CompiledTeam;
use super::tool::{Body, Tool};
use crate::model::ToolSpec;
use crate::turn::Driver;

/// One agent among a team's [members](crate::Runtime::members). Two of them may have one name, if
/// they are subagents of different agents.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Member {
    /// Its name.
    pub name: String,
    /// What other agents are told of it.
    pub description: String,
    /// Whether it can own a thread.
    pub is_owner: bool,
    /// Whether code drives it, and no model.
    pub is_workflow: bool,
    /// The name of its model, if it names one.
    pub model: Option<String>,
    /// The agents that it leads to.
    pub links: Vec<MemberLink>,
    /// Its tools, but for those that stand for agents.
    pub tools: Vec<MemberTool>,
    /// All that it can call, subagents and handoffs included.
    #[serde(skip)]
    pub callable: Vec<Callable>,
}

/// A tool, a subagent or a handoff, as a [`Member`] calls it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Callable {
    /// The name that its calls have.
    pub name: String,
    /// That name as it was [written](Tool::written_name).
    pub written_name: String,
    /// The JSON schema of its arguments.
    pub parameters: Arc<Value>,
}

/// How one [`Member`] leads to another.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct MemberLink {
    /// The other's index among the members.
    pub to: usize,
    /// What it does with the other.
    pub relation: Relation,
}

/// The kinds of [`MemberLink`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Relation {
    /// It asks the other as a subagent.
    Asks,
    /// It starts the other as a background task.
    Starts,
    /// It is a sequence, and the other is its next step.
    Step,
    /// It hands the conversation to the other.
    Handoff,
}

/// A tool of a [`Member`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct MemberTool {
    /// Its name.
    pub name: String,
    /// What the model is told of it.
    pub description: String,
    /// Whether some or all of its calls wait for an approval.
    pub needs_approval: bool,
    /// Whether only an operator may give that.
    pub reserved: bool,
    /// The MCP server that has it.
    pub server: Option<String>,
    /// Whether a function serves it. The runtime itself carries out a script, and a wait such as
    /// `ask_user`.
    #[serde(skip)]
    pub is_function: bool,
}

impl MemberTool {
    fn of(name: &str, tool: &Tool) -> Self {
        Self {
            name: name.into(),
            description: tool.description.clone(),
            needs_approval: tool.needs_approval.is_some(),
            reserved: tool.gate.reserved,
            server: tool.service.as_ref().map(|server| server.name().into()),
            is_function: matches!(tool.body, Body::Function(_)),
        }
    }
}

impl CompiledTeam {
    /// The owners, and then the subagents as they are reached from them.
    pub(crate) fn members(&self) -> Vec<Member> {
        // By the address of the definition, since an agent is compiled anew for each of its callers.
        let mut found: IndexMap<usize, &CompiledAgent> = IndexMap::new();
        for owner in self.owners.values() {
            found.insert(owner.agent.address(), owner);
        }
        let mut members = Vec::new();
        while let Some((_, &compiled)) = found.get_index(members.len()) {
            let is_owner = members.len() < self.owners.len();
            let mut links = subagent_links(compiled, &mut found);
            if is_owner {
                links.extend(self.handoff_links(compiled));
            }
            members.push(Member {
                name: compiled.name().to_string(),
                description: compiled.agent.0.description.clone(),
                is_owner,
                is_workflow: compiled.settings.driver == Driver::Workflow,
                model: compiled.model().map(|model| model.name().into()),
                links,
                tools: tools(compiled),
                callable: callable(compiled),
            });
        }
        members
    }

    fn handoff_links(&self, owner: &CompiledAgent) -> impl Iterator<Item = MemberLink> {
        owner.agent.0.handoffs.iter().filter_map(|handoff| {
            Some(MemberLink {
                to: self.owners.get_index_of(&handoff.to)?,
                relation: Relation::Handoff,
            })
        })
    }
}

/// Adds the subagents that are new to `found`.
fn subagent_links<'a>(
    caller: &'a CompiledAgent,
    found: &mut IndexMap<usize, &'a CompiledAgent>,
) -> Vec<MemberLink> {
    let mut links = Vec::new();
    for tool in &caller.agent.0.tools {
        let relation = match tool.step {
            Some(_) => Relation::Step,
            None if tool.background => Relation::Starts,
            None => Relation::Asks,
        };
        for agent in tool.agents() {
            let Some(child) = caller.children.get(agent.name()) else {
                continue;
            };
            let entry = found.entry(child.agent.address());
            let link = MemberLink {
                to: entry.index(),
                relation,
            };
            entry.or_insert(child);
            if relation == Relation::Step || !links.contains(&link) {
                links.push(link);
            }
        }
    }
    links
}

fn tools(compiled: &CompiledAgent) -> Vec<MemberTool> {
    let mut tools = Vec::new();
    for (name, action) in &compiled.actions {
        if let Action::Tool(tool) = action
            && matches!(
                tool.body,
                Body::Function(_) | Body::Wait(_) | Body::Script(_)
            )
        {
            tools.push(MemberTool::of(name, tool));
        }
    }
    tools
}

fn callable(compiled: &CompiledAgent) -> Vec<Callable> {
    let written_name = |name: &str| match compiled.actions.get(name)? {
        Action::Tool(tool) => Some(tool.written_name().to_owned()),
        Action::Transfer(handoff) => {
            let usual = format!("transfer_to_{}", handoff.to);
            (names::legal(&usual) == name).then_some(usual)
        }
    };
    let mut specs: Vec<_> = compiled.tools.iter().collect();
    if compiled.settings.driver == Driver::Model {
        specs.extend(LookupTool::ALL.map(LookupTool::spec));
    }
    let describe = |spec: &ToolSpec| Callable {
        name: spec.name.clone(),
        written_name: written_name(&spec.name).unwrap_or_else(|| spec.name.clone()),
        parameters: spec.parameters.clone(),
    };
    specs.into_iter().map(describe).collect()
}
