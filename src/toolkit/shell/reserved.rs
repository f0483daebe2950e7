//! Undoes what a command has put in place of the host's own files.
//!
//! A sandbox covers the files that exist. It cannot keep a command from making one, such as the
//! `.env` that the next start would read, or from replacing a symbolic link.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use super::Command;
use crate::store_files::real_path;
use crate::toolkit::files::Protection;
use crate::util::new_id;

/// Restores the paths when it is dropped, too, as it is by a cancel.
pub(super) struct ReservedPaths(Vec<(PathBuf, Entry)>);

#[derive(PartialEq)]
enum Entry {
    Missing,
    Link(PathBuf),
    Other,
}

impl ReservedPaths {
    pub(super) fn watch(command: &Command, protection: &Protection) -> Self {
        let own_folder = command.root.join(".greenroom");
        let mut paths = Vec::new();
        for path in protection.host_paths().chain([&own_folder]) {
            let Some(name) = path.file_name() else {
                continue;
            };
            let path = real_path(&path.with_file_name(".")).join(name);
            let entry = Entry::at(&path);
            if command.writable && path.starts_with(&command.root) && entry != Entry::Other {
                paths.push((path, entry));
            }
        }
        Self(paths)
    }

    /// Gives a note for each path that the command had changed.
    pub(super) fn restore(mut self) -> Vec<String> {
        self.restore_all()
    }

    fn restore_all(&mut self) -> Vec<String> {
        let mut notes = Vec::new();
        for (path, before) in self.0.drain(..) {
            if Entry::at(&path) == before {
                continue;
            }
            let name = path.file_name().unwrap_or_default().display();
            notes.push(match before.restore(&path) {
                Ok(()) => format!("`{name}` is protected, so the change to it was set aside."),
                Err(error) => format!("`{name}` is protected, but cannot be restored: {error}."),
            });
        }
        notes
    }
}

impl Drop for ReservedPaths {
    fn drop(&mut self) {
        self.restore_all();
    }
}

impl Entry {
    fn at(path: &Path) -> Self {
        match fs::read_link(path) {
            Ok(target) => Self::Link(target),
            Err(error) if error.kind() == ErrorKind::NotFound => Self::Missing,
            Err(_) => Self::Other,
        }
    }

    /// What stands at `path` is renamed and not deleted, since a person may have made it meanwhile.
    fn restore(&self, path: &Path) -> io::Result<()> {
        if path.parent().is_some_and(|above| real_path(above) != above) {
            return Err(io::Error::other("its folder has become a link"));
        }
        if Self::at(path) != Self::Missing {
            fs::rename(path, path.with_added_extension(new_id()))?;
        }
        #[cfg(unix)]
        if let Self::Link(target) = self {
            std::os::unix::fs::symlink(target, path)?;
        }
        Ok(())
    }
}
