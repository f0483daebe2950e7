//! Writes one of the shipped teams, to start from.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use super::exit::{Exit, Failure};
use super::shell::quote;
use super::terminal::note;

#[derive(Clone, Copy, clap::ValueEnum)]
pub(super) enum Template {
    /// A lead asks three experts at once
    Experts,
    /// Triage hands a conversation to the right agent
    Support,
    /// One tool for tasks, over subagents with files and skills
    Delegate,
    /// A subagent looks things up in a folder of notes
    Recall,
    /// A pipeline with an MCP server, notes and policies
    Analyst,
    /// Reviews a diff by script, runs the tests in a sandbox, and asks before a fix
    Review,
    /// Asks a remote agent over A2A
    Shop,
    /// The remote agent of `shop`
    Pricing,
}

/// A file's path from the team's folder, and its text.
type Shipped = (&'static str, &'static str);

macro_rules! shipped {
    ($($path:literal),*) => {
        [$(($path, include_str!(concat!("../../examples/teams/", $path)))),*]
    };
}

const DOCUMENTS: [Shipped; 3] = shipped![
    "documents/gas-boilers.md",
    "documents/heat-pumps.md",
    "documents/insulation.md"
];
const SKILLS: [Shipped; 2] = shipped![
    "skills/release-notes/SKILL.md",
    "skills/release-notes/references/layout.md"
];
const NOTES: [Shipped; 3] = shipped![
    "memory/2026-09-12.md",
    "memory/2026-11-03.md",
    "memory/2026-11-20.md"
];

impl Template {
    /// Its team file, and the files that that names.
    fn files(self) -> (Shipped, Vec<Shipped>) {
        let ([team], others) = match self {
            Self::Experts => (shipped!["experts.toml"], Vec::new()),
            Self::Support => (shipped!["support.toml"], Vec::new()),
            Self::Delegate => (
                shipped!["delegate.toml"],
                [&DOCUMENTS[..], &SKILLS].concat(),
            ),
            Self::Recall => (shipped!["recall.toml"], NOTES.into()),
            Self::Analyst => {
                let server = shipped!["search_server.py"];
                (shipped!["analyst.toml"], [&DOCUMENTS[..], &server].concat())
            }
            Self::Review => (shipped!["review.toml"], Vec::new()),
            Self::Shop => (shipped!["shop.toml"], shipped!["pricing.toml"].into()),
            Self::Pricing => (shipped!["pricing.toml"], Vec::new()),
        };
        (team, others)
    }
}

/// Replaces no file, and writes none if one is in the way.
pub(super) fn init(path: &Path, template: Template) -> Result<Exit, Failure> {
    let ((shipped_name, team), others) = template.files();
    let shown = |path: &Path| quote(&path.to_string_lossy()).replace(char::is_control, "?");
    let folder = path.with_file_name("");
    let mut team = team.replace(&format!("examples/teams/{shipped_name}"), &shown(path));
    for (name, _) in &others {
        team = team.replace(
            &format!("examples/teams/{name}"),
            &shown(&folder.join(name)),
        );
    }

    let mut files = vec![(path.to_owned(), team.as_str())];
    for (name, text) in others {
        let path = folder.join(name);
        // Two templates may share a file.
        if !fs::read(&path).is_ok_and(|found| found == text.as_bytes()) {
            files.push((path, text));
        }
    }
    if let Some((taken, _)) = files
        .iter()
        .find(|(path, _)| path.symlink_metadata().is_ok())
    {
        let advice = if taken == path { "file" } else { "folder" };
        let taken = taken.display();
        return Err(Failure::usage(format!(
            "{taken} exists already; name another {advice}"
        )));
    }
    for (path, text) in &files {
        let shown = path.display();
        write(path, text)
            .map_err(|error| Failure::failed(format!("cannot write {shown}: {error}")))?;
        note(&format!("Wrote {shown}."));
    }
    // A shipped team begins with the commands that run it.
    let commands = team.lines().map_while(|line| line.strip_prefix('#'));
    let commands = Vec::from_iter(commands.filter_map(|line| line.strip_prefix("   ")));
    note(&format!("Try:\n  {}", commands.join("\n  ")));
    Ok(Exit::Success)
}

fn write(path: &Path, text: &str) -> std::io::Result<()> {
    if let Some(folder) = path.parent() {
        fs::create_dir_all(folder)?;
    }
    File::create_new(path)?.write_all(text.as_bytes())
}
