//! Adds to a team file what its `agents_from` and `mcp_from` name: files that were written for other
//! programs. What greenroom cannot use of them is left out, with a warning.

use std::path::{Path, PathBuf};

use super::file::{Name, TeamFile};
use crate::Error;
use crate::source::Source;
use crate::util::excerpt;

const MAX_WARNING_BYTES: usize = 1000;

/// What was read for a team file.
#[derive(Debug, Default)]
pub(super) struct Imports {
    pub(super) files: Vec<PathBuf>,
    /// The entries of `agents_from`. A new file in such a folder would be a new agent.
    pub(super) folders: Vec<PathBuf>,
    pub(super) warnings: Vec<String>,
}

impl Imports {
    pub(super) fn add_to(file: &mut TeamFile, source: &Source) -> Result<Self, Error> {
        let mut imports = Self::default();
        imports.add_agents(file, source)?;
        imports.add_servers(file, source)?;
        Ok(imports)
    }

    pub(super) fn warn(&mut self, file: &Path, warning: impl AsRef<str>) {
        let warning = warning.as_ref().replace(char::is_control, " ");
        let warning = excerpt(&warning, MAX_WARNING_BYTES);
        self.warnings.push(format!("{}: {warning}", file.display()));
    }
}

/// Where an entry of `agents_from` or `mcp_from` leads.
pub(super) fn locate(entry: &Name, source: &Source) -> Result<PathBuf, Error> {
    let in_home = entry.get_ref().strip_prefix("~/").zip(std::env::home_dir());
    let path = match in_home {
        Some((rest, home)) => home.join(rest),
        None => source.resolve(entry.get_ref()),
    };
    match path.metadata() {
        Ok(_) => Ok(path),
        Err(error) => Err(source.at(entry, format!("cannot read {}: {error}", path.display()))),
    }
}
