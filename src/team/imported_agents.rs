//! Adds the agents of `agents_from`. A table of the same name in the team file adds its keys to such
//! an agent, and goes over what the agent's own file says.

use std::path::{Path, PathBuf};

use ignore::WalkBuilder;
use indexmap::IndexSet;
use toml::Spanned;

use super::agent_file::{AgentFile, TOOLS};
use super::file::{AgentTable, Name, TeamFile};
use super::imports::{Imports, locate};
use super::source::read;
use crate::Error;
use crate::source::Source;
use crate::util::list;

const MAX_DEPTH: usize = 6;
const MAX_ENTRIES: usize = 10_000;
/// Claude Code's aliases, and the models that they stand for.
const ALIASES: [(&str, &str); 3] = [
    ("haiku", "claude-haiku-5-5"),
    ("sonnet", "claude-sonnet-5-5"),
    ("opus", "claude-opus-5-5"),
];

/// What an agent's own file says that no key of a table can.
#[derive(Debug, Default)]
pub(super) struct ImportedAgent {
    /// They are no template, since the file's own programs fill nothing in.
    pub(super) instructions: String,
    /// The spec of its model if the team runs on Anthropic's.
    pub(super) anthropic_model: Option<Name>,
}

impl Imports {
    pub(super) fn add_agents(&mut self, file: &mut TeamFile, source: &Source) -> Result<(), Error> {
        let mut names = IndexSet::new();
        for entry in file.agents_from.clone() {
            let location = locate(&entry, source)?;
            let paths = markdown_files(&location).map_err(|fault| source.at(&entry, fault))?;
            if paths.is_empty() {
                self.warn(&location, "there is no Markdown file in it");
            }
            let mut unknown_keys = IndexSet::new();
            for path in paths {
                match read(&path).and_then(|text| Ok(AgentFile::parse(&text, &path)?)) {
                    Ok(agent) if names.insert(agent.name.clone()) => {
                        unknown_keys.extend(agent.unknown_keys.iter().cloned());
                        self.add_agent(file, agent, &entry, &path);
                    }
                    Ok(agent) => {
                        let name = agent.name;
                        self.warn(&path, format!("left out: an earlier file has `{name}`"));
                    }
                    Err(fault) if path == location => {
                        let problem = format!("cannot read {}: {fault}", path.display());
                        return Err(source.at(&entry, problem));
                    }
                    Err(fault) => {
                        self.warn(&path, format!("left out: {fault}"));
                        continue;
                    }
                }
                self.files.push(path);
            }
            if !unknown_keys.is_empty() {
                let keys = list(unknown_keys.iter().map(String::as_str));
                self.warn(&location, format!("these keys are left out: {keys}"));
            }
            self.folders.push(location);
        }
        if !names.is_empty() && !file.agents.contains_key("*") {
            for (name, table) in &mut file.agents {
                for list in [&mut table.subagents, &mut table.delegates] {
                    expand_star(list, names.iter().filter(|other| *other != name.get_ref()));
                }
            }
        }
        Ok(())
    }

    fn add_agent(&mut self, file: &mut TeamFile, agent: AgentFile, entry: &Name, path: &Path) {
        let at_entry = |text: &str| Spanned::new(entry.span(), text.to_owned());
        let index = match file.agents.get_index_of(&*agent.name) {
            Some(index) => index,
            None => {
                let name = at_entry(&agent.name);
                file.agents.insert_full(name, AgentTable::default()).0
            }
        };
        if file.agents[index].is_workflow() {
            let name = &agent.name;
            return self.warn(path, format!("left out: no model drives `{name}`"));
        }
        if agent.has_hooks {
            self.warn(
                path,
                "its `hooks` do not run, so they guard none of its tools",
            );
        }
        if file.agents[index].tools.is_none() {
            let tools = self.tools(&agent, file, &file.agents[index], path);
            file.agents[index].tools = Some(tools.into_iter().map(at_entry).collect());
        }
        let is_spec = file.parse_spec(&agent.model).is_ok();
        let table = &mut file.agents[index];
        let mut anthropic_model = None;
        let model = &*agent.model.to_lowercase();
        let alias = ALIASES.iter().find(|(alias, _)| *alias == model);
        match alias.map_or(model, |(_, name)| name) {
            _ if table.model.is_some() => {}
            "" | "inherit" => {}
            _ if is_spec => table.model = Some(at_entry(&agent.model)),
            name if name.starts_with("claude-") => {
                anthropic_model = Some(at_entry(&format!("anthropic:{name}")));
            }
            name => self.warn(
                path,
                format!("the team's model takes the place of `{name}`"),
            ),
        }
        if table.description.is_empty() {
            table.description = agent.description;
        }
        table.imported = Some(ImportedAgent {
            instructions: agent.instructions,
            anthropic_model,
        });
    }

    /// Those of the agent's tools that greenroom has, and that the team file allows.
    fn tools(
        &mut self,
        agent: &AgentFile,
        file: &TeamFile,
        table: &AgentTable,
        path: &Path,
    ) -> IndexSet<&'static str> {
        let all = TOOLS.map(|(name, _)| name.to_owned());
        let mut tools = IndexSet::new();
        let mut unknown = Vec::new();
        for wanted in agent.tools.as_deref().unwrap_or(&all) {
            let known = TOOLS.iter().find(|it| it.0.eq_ignore_ascii_case(wanted));
            let Some(&(name, tool)) = known else {
                unknown.push(wanted.as_str());
                continue;
            };
            match obstacle(tool, file, table) {
                _ if agent.denies(name) => {}
                _ if agent.denies_some_uses(name) => {
                    let why = "greenroom cannot deny only some uses of it";
                    self.warn(path, format!("the tool {name} is left out, since {why}"));
                }
                None => {
                    tools.insert(tool);
                }
                Some(why) if agent.tools.is_some() => {
                    self.warn(path, format!("the tool {name} is left out, since {why}"));
                }
                Some(_) => {}
            }
        }
        if !unknown.is_empty() {
            let unknown = list(unknown);
            let advice = "to give it others, list all its `tools` in its table in the team file";
            self.warn(
                path,
                format!("these tools are left out: {unknown}; {advice}"),
            );
        }
        tools
    }
}

/// Why the team file does not allow `tool`, if it does not.
fn obstacle(tool: &str, file: &TeamFile, table: &AgentTable) -> Option<&'static str> {
    match (tool, file.files_of(table)) {
        (_, None) => Some("the team has no [files] table"),
        ("shell", _) if file.shell.is_none() => Some("the team has no [shell] table"),
        ("files_write" | "files_edit", Some(files)) if !files.writable => {
            Some("the team's [files] are not `writable`")
        }
        _ => None,
    }
}

/// `location` if it is a file, and otherwise the Markdown files below it, by name.
fn markdown_files(location: &Path) -> Result<Vec<PathBuf>, String> {
    if location.is_file() {
        return Ok(vec![location.into()]);
    }
    let walk = WalkBuilder::new(location)
        .standard_filters(false)
        .hidden(true)
        .follow_links(true)
        .max_depth(Some(MAX_DEPTH))
        .sort_by_file_name(Ord::cmp)
        .build();
    let mut files = Vec::new();
    for (seen, entry) in walk.flatten().enumerate() {
        if seen > MAX_ENTRIES {
            return Err(format!("the folder has more than {MAX_ENTRIES} entries"));
        }
        let path = entry.into_path();
        let extension = path.extension().unwrap_or_default();
        if extension.eq_ignore_ascii_case("md") && path.is_file() {
            files.push(path);
        }
    }
    Ok(files)
}

/// Puts the names that `list` lacks in the place of a `*`.
fn expand_star<'a>(list: &mut Vec<Name>, names: impl Iterator<Item = &'a String>) {
    if let Some(at) = list.iter().position(|name| name.get_ref() == "*") {
        let names = names.map(|name| Spanned::new(list[at].span(), name.clone()));
        let missing = Vec::from_iter(names.filter(|name| !list.contains(name)));
        list.splice(at..=at, missing);
    }
}
