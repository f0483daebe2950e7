//! The checks that need only one agent's definition. Each error reads on from "agent `NAME`".

use super::Definition;
use super::tool::{Body, Tool};
use crate::model::ToolSpec;

pub(super) fn check_settings(agent: &Definition) -> Result<(), &'static str> {
    if agent.name.trim().is_empty() || agent.name.contains(char::is_control) {
        return Err("needs a name that is not blank and has no control characters");
    }
    if agent
        .temperature
        .is_some_and(|value| !value.is_finite() || value < 0.0)
    {
        return Err("needs a temperature of 0 or more");
    }
    if agent.max_output_tokens == Some(0) {
        return Err("needs room for at least one output token");
    }
    if agent.concurrency == Some(0) {
        return Err("needs a concurrency of at least 1");
    }
    for tool in &agent.tools {
        check_tool(tool)?;
    }
    if agent.workflow.is_some() {
        check_workflow(agent)?;
    }
    Ok(())
}

fn check_tool(tool: &Tool) -> Result<(), &'static str> {
    match &tool.body {
        Body::Agent { .. } => Ok(()),
        _ if tool.background => Err(
            "has a function or `task` as a background tool, which only an agent or a workflow \
             can be",
        ),
        Body::AnyOf(members) if members.is_empty() => Err("has a `task` tool without subagents"),
        _ => Ok(()),
    }
}

fn check_workflow(workflow: &Definition) -> Result<(), &'static str> {
    let can_be_used = |tool: &Tool| match tool.body {
        Body::Function(_) => true,
        Body::Agent { .. } => {
            tool.needs_approval.is_none() && tool.max_calls.is_none() && !tool.background
        }
        _ => false,
    };
    if !workflow.tools.iter().all(can_be_used) {
        return Err(
            "is a workflow, which takes plain subagents and function tools, and waits through its \
             `Flow`",
        );
    }
    if workflow.fail_fast {
        return Err(
            "is a workflow, whose code decides what a failure means, so it takes no `fail_fast`",
        );
    }
    Ok(())
}

pub(super) fn check_tool_name(name: &str) -> Result<(), String> {
    if ToolSpec::is_legal_name(name) {
        return Ok(());
    }
    let rule = "1 to 64 ASCII letters, digits, underscores and hyphens";
    Err(format!(
        "would offer a tool named `{}`, but providers take only {rule}",
        name.escape_debug()
    ))
}
