//! The `[files]` table, and the team's own files, which its tools must not reach.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::build::Builder;
use super::file::{AgentTable, Name, TeamFile};
use crate::Error;
use crate::toolkit::{Files, Skills};

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with a `root`")]
pub(super) struct FilesTable {
    /// An agent's table without one has the team's.
    root: Option<Name>,
    #[serde(default)]
    pub(super) writable: bool,
    #[serde(default)]
    allow: Vec<Name>,
    /// The host's folder, which takes the place of `root`.
    #[serde(skip)]
    replacement: Option<PathBuf>,
}

impl FilesTable {
    /// What a message about the table points to.
    pub(super) fn place(&self) -> Name {
        self.root.clone().unwrap_or(Name::new(0..0, String::new()))
    }
}

impl TeamFile {
    /// The agent's own `files`, or else the team's.
    pub(super) fn files_of<'a>(&'a self, agent: &'a AgentTable) -> Option<&'a FilesTable> {
        agent.files.as_ref().or(self.files.as_ref())
    }

    /// Gives the team's root and exceptions to each agent's `files` that has no root.
    pub(super) fn share_root(&mut self) {
        let Some(team) = &self.files else { return };
        let tables = self.agents.values_mut().flat_map(|agent| &mut agent.files);
        for table in tables.filter(|table| table.root.is_none()) {
            table.root.clone_from(&team.root);
            table.replacement.clone_from(&team.replacement);
            table.allow.extend_from_slice(&team.allow);
        }
    }

    /// Puts `folder` in the place of the team's root. Without a `[files]` table it is read-only.
    pub(super) fn replace_root(&mut self, folder: &Path) -> Result<(), Error> {
        if !folder.is_dir() {
            let folder = folder.display();
            return Err(Error::Config(format!("the root {folder} is no folder")));
        }
        self.files.get_or_insert_default().replacement = Some(folder.into());
        Ok(())
    }
}

impl Builder<'_> {
    pub(super) fn files(&self, table: &FilesTable) -> Result<Files, Error> {
        let mut files = self.root(table)?.protect(self.own_files());
        for pattern in &table.allow {
            files = files
                .allow([pattern.get_ref()])
                .map_err(|error| self.source.at(pattern, error))?;
        }
        if table.writable {
            files = files
                .writable()
                .protect_from_changes(self.skill_paths())
                .protect_from_changes(&self.imports.folders);
        }
        Ok(files)
    }

    fn root(&self, table: &FilesTable) -> Result<Files, Error> {
        if let Some(folder) = &table.replacement {
            return Files::under(folder, "");
        }
        let Some(root) = &table.root else {
            return Err(self.source.error(None, "the [files] table needs a `root`"));
        };
        if root.get_ref().starts_with("~/") {
            return Err(self
                .source
                .at(root, "`~` is not expanded; write the whole path"));
        }
        let fixed_part = match root.get_ref().split_once("{{") {
            Some((start, _)) => start.rsplit_once('/').unwrap_or_default().0,
            None => root.get_ref(),
        };
        let fixed_part = self.source.resolve(fixed_part);
        if !table.writable && !Path::new(".").join(&fixed_part).is_dir() {
            return Err(self
                .source
                .at(root, format!("there is no folder {}", fixed_part.display())));
        }
        let files = Files::under(self.source.resolve(""), root.get_ref());
        files.map_err(|error| self.source.at(root, error))
    }

    /// The files that define the team. Whoever can change one can run code, or instruct an agent,
    /// at the next start.
    pub(super) fn own_files(&self) -> Vec<PathBuf> {
        let mut files = vec![
            self.source.path().to_owned(),
            self.source.resolve(".env"),
            ".env".into(),
        ];
        files.extend(std::env::current_exe());
        files.extend_from_slice(&self.imports.files);
        files.extend(
            self.catalog
                .iter()
                .flat_map(|catalog| catalog.recordings())
                .map(PathBuf::from),
        );
        for instructions in self
            .file
            .agents
            .values()
            .filter_map(|agent| agent.instructions_file.as_ref())
        {
            files.push(self.source.resolve(instructions.get_ref()));
        }
        for server in self.file.mcp.values() {
            files.extend(server.program_files(self.source, self.catalog.as_deref()));
        }
        files
    }

    /// The skills of every agent, since one agent could otherwise rewrite another's.
    fn skill_paths(&self) -> Vec<PathBuf> {
        let folders = self.file.agents.values().flat_map(|agent| &agent.skills);
        let folders: indexmap::IndexSet<_> = folders
            .map(|folder| self.source.resolve(folder.get_ref()))
            .collect();
        folders.into_iter().flat_map(Skills::paths_in).collect()
    }
}
