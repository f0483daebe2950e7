//! The tools that an agent's table names, and what it says about each.

use super::build::Builder;
use super::file::{AgentTable, Name};
use crate::model::ToolChoice;
use crate::toolkit::{Skills, notes};
use crate::util::suggest;
use crate::{Error, Tool, ToolError};

impl<'a> Builder<'a> {
    pub(super) fn tools(&mut self, table: &'a AgentTable) -> Result<Vec<Tool>, Error> {
        let mut tools: Vec<_> = self
            .listed(&table.subagents)?
            .into_iter()
            .map(Tool::from)
            .collect();
        tools.extend(
            self.listed(&table.background)?
                .into_iter()
                .map(|agent| Tool::from(agent).in_background()),
        );
        tools.extend(
            Some(self.listed(&table.delegates)?)
                .filter(|team| !team.is_empty())
                .map(Tool::task),
        );
        tools.extend(self.named_tools(table)?);
        if let Some(files) = table.files.as_ref().filter(|_| {
            table
                .tools
                .iter()
                .all(|name| !is_part_of(name.get_ref(), "files"))
        }) {
            return Err(self.source.at(
                &files.root,
                "no tool uses this folder; add \"files\" to the agent's `tools`",
            ));
        }
        tools.extend(self.skills(&table.skills)?);
        table
            .approve
            .iter()
            .try_for_each(|name| self.change(table, &mut tools, name, Tool::needs_approval))?;
        table
            .idempotent
            .iter()
            .try_for_each(|name| self.change(table, &mut tools, name, Tool::idempotent))?;
        table
            .repeatable
            .iter()
            .try_for_each(|name| self.change(table, &mut tools, name, Tool::repeatable))?;
        for name in &table.keeps_placeholders {
            self.change(table, &mut tools, name, Tool::keeps_placeholders)?;
        }
        for (name, calls) in &table.limits.tool_calls {
            self.change(table, &mut tools, name, |tool| tool.max_calls(*calls))?;
        }
        Ok(tools)
    }

    pub(super) fn tool_choice(
        &self,
        table: &AgentTable,
        tools: &[Tool],
    ) -> Result<ToolChoice, Error> {
        let Some(choice) = &table.tool_choice else {
            return Ok(ToolChoice::Auto);
        };
        let transfers = table.handoffs.iter().map(|to| format!("transfer_to_{to}"));
        let names: Vec<_> = tools
            .iter()
            .map(|tool| tool.written_name().to_owned())
            .chain(transfers)
            .collect();
        match choice.get_ref().as_str() {
            "auto" => Ok(ToolChoice::Auto),
            "none" => Ok(ToolChoice::None),
            _ if names.is_empty() => Err(self
                .source
                .at(choice, "this agent has no tools to choose from")),
            "required" => Ok(ToolChoice::Required),
            name if names.iter().any(|known| known == name) => Ok(ToolChoice::Tool(name.into())),
            name if self.awaits_server(name) => Ok(ToolChoice::Required),
            name => {
                let hint = suggest(
                    name,
                    names
                        .iter()
                        .map(String::as_str)
                        .chain(["auto", "none", "required"]),
                );
                Err(self
                    .source
                    .at(choice, format!("this agent has no tool `{name}`; {hint}")))
            }
        }
    }

    /// Each toolkit that an agent could name, with its tools. A server may take the name of a
    /// built-in one.
    fn toolkits(&self, table: &AgentTable) -> Result<Vec<(&'a str, Vec<Tool>)>, Error> {
        let tools_of = |server: &str| {
            self.connections
                .iter()
                .filter(|to| to.name() == server)
                .flat_map(|to| to.tools())
                .collect()
        };
        let mut toolkits: Vec<_> = self
            .file
            .mcp
            .keys()
            .map(|name| (name.get_ref().as_str(), tools_of(name.get_ref())))
            .collect();
        if let Some(files) = table.files.as_ref().or(self.file.files.as_ref()) {
            toolkits.push(("files", self.files(files)?.tools()));
        }
        toolkits.push(("notes", notes()));
        Ok(toolkits)
    }

    fn named_tools(&mut self, table: &AgentTable) -> Result<Vec<Tool>, Error> {
        // By toolkit as well, since two may have a tool of one name.
        let (toolkits, mut chosen) = (self.toolkits(table)?, indexmap::IndexMap::new());
        for name in &table.tools {
            let wanted = name.get_ref().as_str();
            let whole = toolkits.iter().position(|(toolkit, _)| *toolkit == wanted);
            let single = toolkits
                .iter()
                .position(|(_, tools)| tools.iter().any(|tool| tool.name() == wanted));
            let (toolkit, tools) = match (self.code.tools.get(wanted), whole.or(single)) {
                (Some(tool), _) => (None, vec![tool.clone()]),
                _ if self.awaits_server(wanted)
                    && whole.or(single).is_none_or(|at| at < self.file.mcp.len()) =>
                {
                    (None, vec![stand_in(wanted)])
                }
                (_, Some(at)) => (
                    Some(at),
                    toolkits[at]
                        .1
                        .iter()
                        .filter(|tool| whole.is_some() || tool.name() == wanted)
                        .cloned()
                        .collect(),
                ),
                _ => return Err(self.source.at(name, self.no_such_tool(wanted, &toolkits))),
            };
            self.uses_notes |= toolkit == Some(toolkits.len() - 1);
            chosen.extend(
                tools
                    .into_iter()
                    .map(|tool| ((toolkit, tool.name().to_owned()), tool)),
            );
        }
        Ok(chosen.into_values().collect())
    }

    fn no_such_tool(&self, wanted: &str, toolkits: &[(&str, Vec<Tool>)]) -> String {
        let known = toolkits
            .iter()
            .flat_map(|(toolkit, tools)| tools.iter().map(Tool::name).chain([*toolkit]));
        let hint = match wanted {
            _ if is_part_of(wanted, "files")
                && toolkits.iter().all(|(toolkit, _)| *toolkit != "files") =>
            {
                "add a [files] table with a `root`".into()
            }
            "files_write" | "files_edit" => "add `writable = true` to the [files] table".into(),
            _ if self.file.agents.contains_key(wanted) => {
                "an agent is listed under `subagents`".into()
            }
            _ => suggest(
                wanted,
                known.chain(self.code.tools.keys().map(String::as_str)),
            ),
        };
        format!("there is no tool, toolkit or MCP server `{wanted}`; {hint}")
    }

    /// Whether only a server that has not been asked yet can say if there is such a tool.
    fn awaits_server(&self, tool: &str) -> bool {
        self.connections.is_empty()
            && self
                .file
                .mcp
                .keys()
                .any(|server| is_part_of(tool, server.get_ref()))
    }

    fn skills(&mut self, folders: &[Name]) -> Result<Vec<Tool>, Error> {
        if folders.is_empty() {
            return Ok(Vec::new());
        }
        let source = self.source;
        let load = |folders: &[Name]| {
            Skills::load_quietly(
                folders
                    .iter()
                    .map(|folder| source.resolve(folder.get_ref())),
            )
        };
        let skills = load(folders).map_err(|error| {
            match folders.chunks(1).find(|folder| load(folder).is_err()) {
                Some([folder]) => source.at(folder, error),
                _ => error,
            }
        })?;
        self.warnings.extend_from_slice(skills.warnings());
        Ok(skills.protect(self.own_files()).tools())
    }

    /// Changes the tool of this name, or each tool of the toolkit.
    fn change(
        &self,
        table: &AgentTable,
        tools: &mut [Tool],
        name: &Name,
        change: impl Fn(Tool) -> Tool,
    ) -> Result<(), Error> {
        let (wanted, toolkits) = (name.get_ref().as_str(), self.toolkits(table)?);
        let members = toolkits
            .iter()
            .find(|(toolkit, _)| *toolkit == wanted)
            .map_or(&[][..], |(_, tools)| tools);
        let is_meant = |tool: &Tool| {
            [tool.name(), tool.written_name()].contains(&wanted)
                || members.iter().any(|member| member.name() == tool.name())
        };
        let is_unlisted =
            |tool: &Tool| is_part_of(wanted, tool.name()) || is_part_of(tool.name(), wanted);
        if tools.iter().any(is_meant) || self.awaits_server(wanted) && tools.iter().any(is_unlisted)
        {
            tools
                .iter_mut()
                .filter(|tool| is_meant(tool))
                .for_each(|tool| *tool = change(tool.clone()));
            return Ok(());
        }
        if wanted.starts_with("transfer_to_") {
            return Err(self
                .source
                .at(name, "a handoff takes no approval and no limit of its own"));
        }
        Err(self.source.at(
            name,
            format!(
                "this agent has no tool `{name}`; {}",
                suggest(wanted, tools.iter().map(Tool::written_name))
            ),
        ))
    }
}

fn is_part_of(tool: &str, toolkit: &str) -> bool {
    tool.strip_prefix(toolkit)
        .is_some_and(|rest| rest.is_empty() || rest.starts_with('_'))
}

/// Holds the place of a server's tools in a team that is checked and drawn, but not run.
fn stand_in(name: &str) -> Tool {
    Tool::new(name, "", || async {
        Err::<(), _>(ToolError::new("the server is not connected"))
    })
}
