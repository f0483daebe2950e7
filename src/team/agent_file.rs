//! Reads an agent from a Markdown file, as Claude Code, Cursor and VS Code write one.

use std::path::Path;

use yaml_serde::Value;

use crate::front_matter::{FrontMatter, scalar};
use crate::util::trim_lines;

/// Each tool that such a file can name, and greenroom's that does the same.
pub(super) const TOOLS: [(&str, &str); 6] = [
    ("Read", "files_read"),
    ("Grep", "files_search"),
    ("Glob", "files_list"),
    ("Write", "files_write"),
    ("Edit", "files_edit"),
    ("Bash", "shell"),
];
const TOOLS_THAT_WRITE: [&str; 3] = ["Write", "Edit", "Bash"];
const GRANTING_KEYS: [&str; 3] = ["tools", "allowed-tools", "allowedTools"];
const DENYING_KEYS: [&str; 2] = ["disallowedTools", "disallowed-tools"];
const OTHER_KEYS: [&str; 5] = ["name", "description", "model", "readonly", "hooks"];

pub(super) struct AgentFile {
    pub(super) name: String,
    pub(super) description: String,
    pub(super) instructions: String,
    /// Empty if it names none.
    pub(super) model: String,
    /// The tools that it asks for. `None` if it takes all that there are.
    pub(super) tools: Option<Vec<String>>,
    denied: Vec<String>,
    pub(super) has_hooks: bool,
    pub(super) unknown_keys: Vec<String>,
}

impl AgentFile {
    pub(super) fn parse(text: &str, path: &Path) -> Result<Self, &'static str> {
        let (keys, body) = FrontMatter::parse(text)
            .ok_or("it must begin with front matter between two lines of `---`")?;
        // A key in another case must not be missed: without `tools`, an agent gets them all.
        let named = |names: &[&str], key: &str| names.iter().any(|it| it.eq_ignore_ascii_case(key));
        let value_of = |names: &[&str]| {
            let written = keys.keys().find(|key| named(names, key));
            keys.value(written.unwrap_or(names[0]))
        };
        let tools = value_of(&GRANTING_KEYS).map(|value| tool_names(&value));
        let mut denied = value_of(&DENYING_KEYS).map_or(Vec::new(), |value| tool_names(&value));
        let only_plans = keys.text("permissionMode") == "plan";
        if keys.is_true("readonly") || only_plans {
            denied.extend(TOOLS_THAT_WRITE.map(String::from));
        }
        let is_known = |key: &&str| {
            named(&GRANTING_KEYS, key)
                || named(&DENYING_KEYS, key)
                || OTHER_KEYS.contains(key)
                || only_plans && *key == "permissionMode"
        };
        let unknown_keys = keys.keys().filter(|key| !is_known(key));
        Ok(Self {
            name: match keys.text("name").replace(char::is_control, "") {
                name if name.is_empty() => name_of(path),
                name => name,
            },
            // Claude Code writes a description's line ends so, without quotes around it.
            description: keys.text("description").replace("\\n", "\n"),
            instructions: trim_lines(body.trim()),
            model: keys.text("model"),
            tools: tools.filter(|names| !names.iter().any(|name| name == "*")),
            denied,
            has_hooks: keys.keys().any(|key| key == "hooks"),
            unknown_keys: unknown_keys.map(str::to_owned).collect(),
        })
    }

    pub(super) fn denies(&self, tool: &str) -> bool {
        self.denied
            .iter()
            .any(|name| name.eq_ignore_ascii_case(tool))
    }

    /// Whether it has a rule such as `Bash(rm:*)`.
    pub(super) fn denies_some_uses(&self, tool: &str) -> bool {
        let mut rules = self.denied.iter().filter_map(|rule| rule.split_once('('));
        rules.any(|(name, _)| name.eq_ignore_ascii_case(tool))
    }
}

/// VS Code's files end in `.agent.md`.
fn name_of(path: &Path) -> String {
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    stem.strip_suffix(".agent").unwrap_or(&stem).to_owned()
}

fn tool_names(value: &Value) -> Vec<String> {
    match value {
        Value::Sequence(items) => items.iter().flat_map(tool_names).collect(),
        Value::Mapping(switches) => {
            let chosen = switches
                .iter()
                .filter(|(_, is_on)| is_on.as_bool() == Some(true));
            chosen.filter_map(|(name, _)| scalar(name)).collect()
        }
        value => split_names(&scalar(value).unwrap_or_default()),
    }
}

/// Splits a list at commas and spaces, but not within the parentheses of `Bash(git diff:*)`.
fn split_names(list: &str) -> Vec<String> {
    let mut depth = 0;
    let is_separator = |c: char| {
        depth += i32::from(c == '(') - i32::from(c == ')');
        depth <= 0 && (c.is_whitespace() || ",，、[]\"'".contains(c))
    };
    let names = list.split(is_separator).filter(|name| !name.is_empty());
    names.map(str::to_owned).collect()
}
