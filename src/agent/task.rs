//! The one `task` tool, through which an agent asks any of several subagents, or defines one.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

use super::tool::Body;
use super::{Agent, Definition, Instructions, Tool};
use crate::model::ToolChoice;
use crate::schema::typed;
use crate::util::{excerpt, list};

#[derive(Deserialize)]
struct Call {
    name: String,
    task: String,
    instructions: Option<String>,
    tools: Option<Vec<String>>,
}

/// What a call of the tool asks for.
pub(super) struct Choice<'a> {
    pub(super) member: &'a Agent,
    pub(super) task: String,
    /// The member as the caller defined it, if it did.
    pub(super) defined: Option<Agent>,
}

impl Tool {
    /// The tool `task`, which takes the `name` of one of `subagents` and its `task`. It stands in
    /// for a tool `ask_NAME` for each, and suits a long list.
    ///
    /// ```
    /// # use greenroom::{Agent, Tool};
    /// let writer = Agent::new("writer").description("Writes short texts.");
    /// let helper = Agent::new("helper").description("Does anything else.").on_demand();
    /// let lead = Agent::new("lead").tool(Tool::task([writer, helper]));
    /// ```
    pub fn task(subagents: impl IntoIterator<Item = Agent>) -> Self {
        let team: Vec<_> = subagents.into_iter().collect();
        let names: Vec<_> = team.iter().map(Agent::name).collect();
        let about_task = "All that it needs to know. It sees nothing else.";
        let mut properties = json!({
            "name": {"type": "string", "enum": names},
            "task": {"type": "string", "minLength": 1, "description": about_task},
        });
        let on_demand = list(
            team.iter()
                .filter(|agent| agent.0.on_demand)
                .map(Agent::name),
        );
        if team.iter().any(|agent| agent.0.on_demand) {
            let about = |what| format!("Only for {on_demand}: {what}.");
            properties["instructions"] =
                json!({"type": "string", "description": about("its role and how to work")});
            properties["tools"] = json!({
                "type": "array",
                "items": {"type": "string"},
                "description": about("which of its tools it gets"),
            });
        }
        let schema =
            json!({"type": "object", "properties": properties, "required": ["name", "task"]});
        let members = format!(
            "The subagents that you can give a task:\n{}",
            describe(&team)
        );
        let description = "Give a subagent a task, and get its answer.".to_owned();
        Self::of("task".into(), description, schema.into(), Body::AnyOf(team)).instructions(members)
    }
}

fn describe(team: &[Agent]) -> String {
    let line = |agent: &Agent| {
        let mut line = format!("- {}: {}", agent.name(), agent.0.description)
            .trim_end_matches([' ', ':'])
            .to_owned();
        if agent.0.on_demand {
            line += &format!(
                " (You may give it instructions. Its tools: {}.)",
                list(agent.0.tools.iter().map(Tool::name))
            );
        }
        line
    };
    team.iter().map(line).collect::<Vec<_>>().join("\n")
}

pub(super) fn choose<'a>(team: &'a [Agent], arguments: &Value) -> Result<Choice<'a>, String> {
    let Call {
        name,
        task,
        instructions,
        tools,
    } = typed(arguments)?;
    let Some(member) = team.iter().find(|agent| agent.name() == name) else {
        return Err(format!(
            "there is no subagent `{}`. Choose one of these:\n{}",
            excerpt(&name, 64),
            describe(team)
        ));
    };
    let instructions = instructions.filter(|text| !text.trim().is_empty());
    if !member.0.on_demand || instructions.is_none() && tools.is_none() {
        // A fixed subagent's role cannot be changed, but what the caller wanted to tell it is not
        // lost.
        let task = instructions.map_or(task.clone(), |instructions| {
            format!("{instructions}\n\n{task}")
        });
        return Ok(Choice {
            member,
            task,
            defined: None,
        });
    }
    let known = || member.0.tools.iter().map(Tool::name);
    if let Some(unknown) = tools
        .iter()
        .flatten()
        .find(|tool| known().all(|name| name != *tool))
    {
        return Err(format!(
            "`{name}` has no tool `{}`; it has: {}",
            excerpt(unknown, 64),
            list(known())
        ));
    }
    let defined = member.clone().with(|agent| {
        keep_tools(agent, tools.as_deref());
        add_instructions(agent, instructions);
    });
    Ok(Choice {
        member,
        task,
        defined: Some(defined),
    })
}

fn keep_tools(agent: &mut Definition, chosen: Option<&[String]>) {
    if let Some(chosen) = chosen {
        agent.tools.retain(|tool| chosen.contains(&tool.name));
    }
    if let ToolChoice::Tool(forced) = &agent.tool_choice
        && agent.tools.iter().all(|tool| tool.name != *forced)
    {
        agent.tool_choice = ToolChoice::Auto;
    }
}

fn add_instructions(agent: &mut Definition, added: Option<String>) {
    agent.added_instructions.clone_from(&added);
    let own = std::mem::take(&mut agent.instructions);
    let added = added.unwrap_or_default();
    // Computed instructions are not filled in, so a model's text is never read as a template.
    agent.instructions = Instructions::Computed(Arc::new(move |cx| {
        format!("{}\n\n{added}", own.fill(cx)).trim().to_owned()
    }));
}
