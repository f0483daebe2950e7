//! The tools that an agent's table names, and what it says about each.

use indexmap::IndexMap;

use super::build::Builder;
use super::file::{AgentTable, Name};
use crate::model::ToolChoice;
use crate::toolkit::mcp::Connection;
use crate::toolkit::{Skills, notes};
use crate::util::suggest;
use crate::{Error, Tool, ToolError};

struct Toolkit<'a> {
    name: &'a str,
    origin: Origin<'a>,
    tools: Vec<Tool>,
}

/// Where a tool comes from.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Origin<'a> {
    Server(&'a str),
    Files,
    Notes,
    Waits,
    Shell,
    #[cfg(feature = "script")]
    Script,
    /// The host's code, or a server that is not connected yet.
    Other,
}

impl<'a> Builder<'a> {
    pub(super) fn tools(&mut self, table: &'a AgentTable) -> Result<Vec<Tool>, Error> {
        let mut tools = Vec::new();
        for agent in self.listed(&table.subagents)? {
            tools.push(Tool::from(agent));
        }
        for agent in self.listed(&table.background)? {
            tools.push(Tool::from(agent).in_background());
        }
        if !table.delegates.is_empty() {
            tools.push(Tool::task(self.listed(&table.delegates)?));
        }
        let skills = self.skills(&table.skills)?;
        tools.extend(self.named_tools(table, skills.as_ref())?);
        let is_file_tool =
            |name: &Name| is_part_of(name.get_ref(), "files") || name.get_ref() == "shell";
        if let Some(files) = &table.files
            && !table.tools().iter().any(is_file_tool)
        {
            return Err(self.source.at(
                &files.place(),
                "no tool uses this folder; add \"files\" to the agent's `tools`",
            ));
        }
        tools.extend(skills.iter().flat_map(Skills::tools));
        for name in &table.approve {
            self.change(table, &mut tools, name, Tool::needs_approval)?;
        }
        for name in &table.reserved {
            self.change(table, &mut tools, name, Tool::reserved_for_operator)?;
        }
        for name in &table.idempotent {
            self.change(table, &mut tools, name, Tool::idempotent)?;
        }
        for name in &table.repeatable {
            self.change(table, &mut tools, name, Tool::repeatable)?;
        }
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

    /// Each toolkit that an agent could name. Servers come first, so that one may take the name of
    /// a built-in toolkit.
    fn toolkits(&self, table: &AgentTable) -> Result<Vec<Toolkit<'a>>, Error> {
        let mut toolkits = Vec::new();
        for name in self.file.mcp.keys() {
            let name = name.get_ref().as_str();
            let connection = self.connections.iter().find(|to| to.name() == name);
            toolkits.push(Toolkit {
                name,
                origin: Origin::Server(name),
                tools: connection.map(Connection::tools).unwrap_or_default(),
            });
        }
        if let Some(files) = self.file.files_of(table) {
            toolkits.push(Toolkit {
                name: "files",
                origin: Origin::Files,
                tools: self.files(files)?.tools(),
            });
            toolkits.push(Toolkit {
                name: "shell",
                origin: Origin::Shell,
                tools: vec![stand_in("shell")],
            });
        }
        #[cfg(feature = "script")]
        toolkits.push(Toolkit {
            name: "script",
            origin: Origin::Script,
            tools: vec![Tool::script()],
        });
        toolkits.push(Toolkit {
            name: "notes",
            origin: Origin::Notes,
            tools: notes(),
        });
        toolkits.push(Toolkit {
            name: "waits",
            origin: Origin::Waits,
            tools: vec![Tool::ask_user(), Tool::sleep(), Tool::wait_for_signal()],
        });
        Ok(toolkits)
    }

    fn named_tools(
        &mut self,
        table: &AgentTable,
        skills: Option<&Skills>,
    ) -> Result<Vec<Tool>, Error> {
        let toolkits = self.toolkits(table)?;
        // The origin is part of the key, since two toolkits may have a tool of one name.
        let mut chosen = IndexMap::new();
        for name in table.tools() {
            let wanted = name.get_ref().as_str();
            let Some((origin, tools)) = self.find_tools(wanted, &toolkits) else {
                return Err(self.source.at(name, self.no_such_tool(wanted, &toolkits)));
            };
            self.uses_notes |= origin == Origin::Notes;
            for tool in tools {
                chosen.insert((origin, tool.name().to_owned()), tool);
            }
        }
        if let Some(stand_in) = chosen.get_mut(&(Origin::Shell, "shell".to_owned()))
            && let Some(files) = self.file.files_of(table)
        {
            self.uses_shell = true;
            if let Some(shell) = self.shell(&self.files(files)?, skills)? {
                *stand_in = shell;
            }
        }
        Ok(chosen.into_values().collect())
    }

    /// What a name in `tools` means: the host's tool, a whole toolkit, or one tool of a toolkit.
    fn find_tools(
        &self,
        wanted: &str,
        toolkits: &[Toolkit<'a>],
    ) -> Option<(Origin<'a>, Vec<Tool>)> {
        if let Some(tool) = self.code.tools.get(wanted) {
            return Some((Origin::Other, vec![tool.clone()]));
        }
        let found = match toolkits.iter().find(|toolkit| toolkit.name == wanted) {
            Some(toolkit) => Some((toolkit.origin, toolkit.tools.clone())),
            None => toolkits.iter().find_map(|toolkit| {
                let tool = toolkit.tools.iter().find(|tool| tool.name() == wanted)?;
                Some((toolkit.origin, vec![tool.clone()]))
            }),
        };
        let is_built_in = matches!(
            found,
            Some((Origin::Files | Origin::Notes | Origin::Waits, _))
        );
        if self.awaits_server(wanted) && !is_built_in {
            return Some((Origin::Other, vec![stand_in(wanted)]));
        }
        found
    }

    fn no_such_tool(&self, wanted: &str, toolkits: &[Toolkit<'_>]) -> String {
        let known = toolkits
            .iter()
            .flat_map(|toolkit| toolkit.tools.iter().map(Tool::name).chain([toolkit.name]));
        let hint = match wanted {
            _ if is_part_of(wanted, "files")
                && toolkits.iter().all(|toolkit| toolkit.name != "files") =>
            {
                "add a [files] table with a `root`".into()
            }
            "shell" => "add a [files] table with the `root` that it runs in".into(),
            "script" => "this greenroom was built without the feature `script`".into(),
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

    fn skills(&mut self, folders: &[Name]) -> Result<Option<Skills>, Error> {
        if folders.is_empty() {
            return Ok(None);
        }
        let source = self.source;
        let load = |folders: &[Name]| {
            Skills::load_quietly(
                folders
                    .iter()
                    .map(|folder| source.resolve(folder.get_ref())),
            )
        };
        // The error points at the first folder that also fails alone.
        let skills = load(folders).map_err(|error| {
            match folders.chunks(1).find(|folder| load(folder).is_err()) {
                Some([folder]) => source.at(folder, error),
                _ => error,
            }
        })?;
        self.warnings.extend_from_slice(skills.warnings());
        Ok(Some(skills.protect(self.own_files())))
    }

    /// Changes the tool of this name, or each tool of the toolkit.
    fn change(
        &self,
        table: &AgentTable,
        tools: &mut [Tool],
        name: &Name,
        change: impl Fn(Tool) -> Tool,
    ) -> Result<(), Error> {
        let wanted = name.get_ref().as_str();
        let toolkits = self.toolkits(table)?;
        let members = toolkits
            .iter()
            .find(|toolkit| toolkit.name == wanted)
            .map_or(&[][..], |toolkit| &toolkit.tools);
        let is_meant = |tool: &Tool| {
            [tool.name(), tool.written_name()].contains(&wanted)
                || members.iter().any(|member| member.name() == tool.name())
        };
        let is_unlisted =
            |tool: &Tool| is_part_of(wanted, tool.name()) || is_part_of(tool.name(), wanted);
        if tools.iter().any(is_meant) || self.awaits_server(wanted) && tools.iter().any(is_unlisted)
        {
            for tool in tools.iter_mut().filter(|tool| is_meant(tool)) {
                *tool = change(tool.clone());
            }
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

/// Holds the place of the shell, or of a server's tools, in a team that is checked and drawn, but not run.
fn stand_in(name: &str) -> Tool {
    Tool::new(name, "", || async {
        Err::<(), _>(ToolError::new("the server is not connected"))
    })
}
