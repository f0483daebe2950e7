//! Adds the servers of `mcp_from`. Such a file serves other programs too, so only the servers that an
//! agent names are started.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use serde_json::{Map, Value};
use toml::Spanned;

use super::file::{AgentTable, Name, TeamFile};
use super::imports::{Imports, locate};
use super::servers::ServerTable;
use super::source::read;
use super::variables::expand;
use crate::Error;
use crate::source::Source;
use crate::util::list;

/// Where a file has its servers. The last is that of VS Code's settings.
const PLACES: [&str; 3] = ["/mcpServers", "/servers", "/mcp/servers"];
const URL_KEYS: [&str; 3] = ["url", "serverUrl", "httpUrl"];
const OTHER_KEYS: [&str; 7] = [
    "type", "command", "args", "env", "cwd", "headers", "disabled",
];
const MAX_NAME_BYTES: usize = 32;

impl Imports {
    pub(super) fn add_servers(
        &mut self,
        file: &mut TeamFile,
        source: &Source,
    ) -> Result<(), Error> {
        let named = file.agents.values().flat_map(AgentTable::toolkits);
        let named: HashSet<_> = named.map(str::to_owned).collect();
        for entry in &file.mcp_from {
            let path = locate(entry, source)?;
            let unreadable =
                |fault| source.at(entry, format!("cannot read {}: {fault}", path.display()));
            let reader = Reader::new(entry, &path);
            let mut unused = Vec::new();
            for (written, settings) in servers_in(&path).map_err(unreadable)? {
                let name = legal_name(&written);
                let table = match reader.table(&settings) {
                    _ if file.mcp.contains_key(&*name) => Err("the team has one so named".into()),
                    Ok(_) if !named.contains(&name) => {
                        unused.push(name);
                        continue;
                    }
                    table => table,
                };
                match table {
                    Ok(table) => {
                        self.warn_of_keys(&path, &written, &settings);
                        file.mcp.insert(Spanned::new(entry.span(), name), table);
                    }
                    Err(why) => {
                        let warning = format!("the MCP server `{written}` is left out: {why}");
                        self.warn(&path, warning);
                    }
                }
            }
            if !unused.is_empty() {
                let names = list(unused.iter().map(String::as_str));
                let warning =
                    "these MCP servers are left out, since no agent has them in its `tools`";
                self.warn(&path, format!("{warning}: {names}"));
            }
            self.files.push(path);
        }
        Ok(())
    }

    fn warn_of_keys(&mut self, path: &Path, server: &str, settings: &Value) {
        let keys = settings.as_object().into_iter().flat_map(Map::keys);
        let is_unknown = |key: &&str| !URL_KEYS.contains(key) && !OTHER_KEYS.contains(key);
        let unknown = Vec::from_iter(keys.map(String::as_str).filter(is_unknown));
        if !unknown.is_empty() {
            let keys = list(unknown);
            self.warn(
                path,
                format!("these keys of `{server}` are left out: {keys}"),
            );
        }
    }
}

/// The file may have comments and trailing commas, as VS Code's may.
fn servers_in(path: &Path) -> Result<Map<String, Value>, String> {
    if !path.is_file() {
        return Err("it is no regular file".into());
    }
    let file: Value = jsonc_parser::parse_to_serde_value(&read(path)?, &Default::default())
        .map_err(|error| error.to_string())?;
    let tables = PLACES.iter().filter_map(|it| file.pointer(it)?.as_object());
    let tables = Vec::from_iter(tables.cloned());
    if tables.is_empty() {
        return Err("it has no object `mcpServers` or `servers`".into());
    }
    Ok(tables.into_iter().flatten().collect())
}

/// A server's name is part of its tools' names, so providers must take it.
fn legal_name(written: &str) -> String {
    let is_illegal = |c: char| !c.is_ascii_alphanumeric() && c != '-';
    let name = any_ascii::any_ascii(written).replace(is_illegal, "_");
    name[name.len().saturating_sub(MAX_NAME_BYTES)..].to_owned()
}

/// Turns the settings of one file's servers into tables. Its errors quote no value, which may be a
/// secret.
struct Reader<'a> {
    entry: &'a Name,
    /// The project that the file belongs to, in which its programs start.
    workspace: PathBuf,
}

impl<'a> Reader<'a> {
    fn new(entry: &'a Name, file: &Path) -> Self {
        let mut workspace = std::path::absolute(file).unwrap_or_else(|_| file.into());
        workspace.pop();
        let editors_folders = [".vscode", ".cursor", ".claude", ".gemini", ".roo"];
        if editors_folders.iter().any(|it| workspace.ends_with(it)) {
            workspace.pop();
        }
        Self { entry, workspace }
    }

    fn table(&self, settings: &Value) -> Result<ServerTable, String> {
        if settings["disabled"] == true {
            return Err("it is disabled".into());
        }
        if settings["type"] == "sse" {
            return Err("greenroom speaks Streamable HTTP, and not the older SSE".into());
        }
        let mut table = ServerTable::default();
        if let Some(key) = URL_KEYS.iter().find(|key| settings[key].is_string()) {
            table.url = Some(self.text(&settings[key], key)?);
            table.headers = self.texts_by_name(&settings["headers"], "headers")?;
            return Ok(table);
        }
        let command = settings["command"].as_str();
        let command = command.ok_or("it has neither a `command` nor a `url`")?;
        let words = match &settings["args"] {
            Value::Array(args) if !args.is_empty() => [&[command.into()], &args[..]].concat(),
            // Cursor takes a whole command line.
            Value::Array(_) | Value::Null if !self.workspace.join(command).exists() => {
                command.split_whitespace().map(Value::from).collect()
            }
            Value::Array(_) | Value::Null => vec![command.into()],
            _ => return Err("its `args` are no list".into()),
        };
        let mut words = words.iter().map(|word| self.text(word, "args"));
        table.command = Some(words.next().ok_or("its `command` is empty")??);
        table.args = words.collect::<Result<_, _>>()?;
        table.env = self.texts_by_name(&settings["env"], "env")?;
        table.folder = Some(match &settings["cwd"] {
            Value::Null => self.workspace.clone(),
            folder => self.workspace.join(self.text(folder, "cwd")?.get_ref()),
        });
        Ok(table)
    }

    fn texts_by_name(&self, object: &Value, key: &str) -> Result<IndexMap<String, Name>, String> {
        if !object.is_null() && !object.is_object() {
            return Err(format!("its `{key}` is no object"));
        }
        let mut texts = IndexMap::new();
        for (name, value) in object.as_object().into_iter().flatten() {
            if !value.is_null() {
                texts.insert(name.clone(), self.text(value, key)?);
            }
        }
        Ok(texts)
    }

    /// The value, with the editors' variables written as a team file has them.
    fn text(&self, value: &Value, key: &str) -> Result<Name, String> {
        let text = match value {
            Value::String(text) => text.clone(),
            Value::Number(_) | Value::Bool(_) => value.to_string(),
            _ => return Err(format!("its `{key}` holds something that is no text")),
        };
        if text.contains("${input:") {
            return Err(format!(
                "its `{key}` has an `${{input:…}}`, which only an editor can ask for; write \
                 `${{env:NAME}}`"
            ));
        }
        let project = self.workspace.file_name().unwrap_or_default();
        let home = std::env::home_dir().unwrap_or_default();
        let text = text
            .replace("${workspaceFolder}", &self.workspace.to_string_lossy())
            .replace("${CLAUDE_PROJECT_DIR}", &self.workspace.to_string_lossy())
            .replace("${workspaceFolderBasename}", &project.to_string_lossy())
            .replace("${userHome}", &home.to_string_lossy())
            .replace("${pathSeparator}", std::path::MAIN_SEPARATOR_STR)
            .replace("${/}", std::path::MAIN_SEPARATOR_STR)
            .replace("${env:", "${");
        expand(&text, None).map_err(|fault| format!("in its `{key}`, {fault}"))?;
        Ok(Spanned::new(self.entry.span(), text))
    }
}
