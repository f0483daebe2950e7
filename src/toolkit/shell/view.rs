//! Works out what a command may see and change, by the rules of the file tools.

use std::path::PathBuf;

use super::{Command, Shell};
use crate::store_files::{open_store_paths, real_path};
use crate::toolkit::files::{Access, Folder, Protection, Survey};
use crate::{Context, ToolError};

impl Shell {
    /// The command for `line`, and what the model must be told about it.
    pub(super) async fn command(
        &self,
        cx: &Context,
        line: String,
    ) -> Result<(Command, Vec<String>), ToolError> {
        let protection = self.files.protection();
        let mut writable = self.files.is_writable();
        let access = if writable {
            Access::Write
        } else {
            Access::Read
        };
        let survey = self.survey(self.files.root(cx)?, protection.clone(), access);
        let survey = survey.await?;
        let mut notes = Vec::new();
        if let Some(link) = survey.fragile_link.filter(|_| writable) {
            writable = false;
            notes.push(format!(
                "The folder was read-only, since removing the link `{}` would expose its target.",
                link.display()
            ));
        }
        let mut command = Command {
            line,
            root: survey.root,
            writable,
            network: self.network,
            env: self.env.clone().into_iter().collect(),
            readable: Vec::new(),
            hidden: survey.hidden,
            read_only: survey.read_only,
        };
        for folder in self.readable.iter().map(|folder| real_path(folder)) {
            let is_visible = command.folders().any(|other| folder.starts_with(other));
            if !is_visible && folder.is_dir() {
                let protection = protection.without_exceptions();
                let survey = self.survey(folder, protection, Access::Read).await?;
                let outside_root = |path: &PathBuf| !path.starts_with(&command.root);
                let hidden = Vec::from_iter(survey.hidden.into_iter().filter(outside_root));
                command.hidden.extend(hidden);
                command.readable.push(survey.root);
            }
        }
        // The host's own files may lie among the system's, as under `/usr/local/share`.
        let own_files = protection.hidden.iter().map(|path| real_path(path));
        for path in own_files.chain(open_store_paths()) {
            let is_surveyed = command.folders().any(|folder| path.starts_with(folder));
            if !is_surveyed && path.metadata().is_ok_and(|it| !is_program(&it)) {
                command.hidden.push(path);
            }
        }
        Ok((command, notes))
    }

    async fn survey(
        &self,
        folder: PathBuf,
        protection: Protection,
        access: Access,
    ) -> Result<Survey, ToolError> {
        let keyless = self.keyless_files.clone();
        let survey = move |folder: &Folder| folder.survey(&keyless);
        Folder::run(folder, protection, access, survey).await
    }
}

/// A host's file that is a program, such as the interpreter of an MCP server, holds no secret.
#[cfg(unix)]
fn is_program(metadata: &std::fs::Metadata) -> bool {
    use std::os::unix::fs::PermissionsExt;
    metadata.is_file() && metadata.permissions().mode() & 0o111 != 0
}

#[cfg(not(unix))]
fn is_program(_: &std::fs::Metadata) -> bool {
    false
}
