//! The `[shell]` table, and the sandbox that a team's commands run in.

use std::num::{NonZeroU64, NonZeroUsize};
use std::path::PathBuf;
use std::sync::Arc;

use indexmap::IndexMap;
use serde::Deserialize;

use super::Team;
use super::build::Builder;
use super::file::Name;
use super::limits::Seconds;
use super::variables::expand;
use crate::toolkit::{Files, Sandbox, Shell, Skills, SystemSandbox, Unconfined};
use crate::{Error, Tool};

/// A variable whose name has one of these in it is taken out of what commands print.
const SECRET_WORDS: [&str; 4] = ["KEY", "PASSWORD", "SECRET", "TOKEN"];

#[derive(Default, Deserialize)]
#[serde(
    default,
    deny_unknown_fields,
    expecting = "a table of the shell's settings"
)]
pub(super) struct ShellTable {
    network: bool,
    seconds: Option<Seconds>,
    env: IndexMap<String, Name>,
    read: Vec<Name>,
    processes: Option<NonZeroUsize>,
    memory_bytes: Option<NonZeroU64>,
    pub(super) unconfined: bool,
}

/// Without the variables, which may be secret.
impl std::fmt::Debug for ShellTable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ShellTable").finish_non_exhaustive()
    }
}

impl Team {
    /// Finds and tries the sandbox, if any agent has the shell.
    pub(super) async fn find_sandbox(&self) -> Result<Option<Arc<dyn Sandbox>>, Error> {
        let default = ShellTable::default();
        let table = self.file.shell.as_ref().map_or(&default, |it| it.get_ref());
        if !self.uses_shell || self.code.sandbox.is_some() {
            return Ok(self.code.sandbox.clone());
        }
        if table.unconfined {
            return Ok(Some(Arc::new(Unconfined)));
        }
        let found = SystemSandbox::find().await;
        let mut sandbox = found.map_err(|error| self.source.error(None, error))?;
        if let Some(processes) = table.processes {
            sandbox = sandbox.processes(processes.get());
        }
        if let Some(bytes) = table.memory_bytes {
            sandbox = sandbox.memory_bytes(bytes.get());
        }
        Ok(Some(Arc::new(sandbox)))
    }
}

impl Builder<'_> {
    /// `None` for a team that is only checked, and has no sandbox.
    pub(super) fn shell(
        &self,
        files: &Files,
        skills: Option<&Skills>,
    ) -> Result<Option<Tool>, Error> {
        let default = ShellTable::default();
        let table = self.file.shell.as_ref().map_or(&default, |it| it.get_ref());
        let catalog = self.catalog.as_deref();
        let fill = |text: &Name| {
            expand(text.get_ref(), catalog).map_err(|fault| self.source.on_line_of(text, fault))
        };
        let mut variables = Vec::new();
        for (name, value) in &table.env {
            if name.is_empty() || name.contains(['=', '\0']) {
                let problem = "a variable's name may not be empty or hold a `=`";
                return Err(self.source.on_line_of(value, problem));
            }
            variables.push((name, fill(value)?));
        }
        let mut folders = Vec::new();
        for folder in &table.read {
            folders.push(self.readable_folder(folder, &fill(folder)?)?);
        }
        let Some(sandbox) = self.sandbox.clone() else {
            return Ok(None);
        };
        let mut shell = Shell::new(files, sandbox).read(folders);
        for (name, value) in variables {
            let capitals = name.to_uppercase();
            let is_secret = capitals.split('_').any(|word| SECRET_WORDS.contains(&word));
            shell = if is_secret {
                shell.secret(name, value)
            } else {
                shell.env(name, value)
            };
        }
        if table.network || self.code.sandbox.is_none() && table.unconfined {
            shell = shell.network();
        }
        if let Some(seconds) = table.seconds {
            shell = shell.timeout(seconds.into());
        }
        if let Some(skills) = skills {
            shell = shell.skills(skills);
        }
        Ok(Some(shell.tool()))
    }

    fn readable_folder(&self, written: &Name, filled: &str) -> Result<PathBuf, Error> {
        if filled.starts_with('~') {
            return Err(self
                .source
                .at(written, "`~` is not expanded; write `${HOME}`"));
        }
        let folder = self.source.resolve(filled);
        let is_filled = self.catalog.is_some() || !written.get_ref().contains("${");
        if is_filled && !folder.is_dir() {
            let problem = format!("there is no folder {}", folder.display());
            return Err(self.source.at(written, problem));
        }
        Ok(folder)
    }
}
