//! Decides which files under a root a model may reach, from their paths and metadata alone.

use std::cell::OnceCell;
use std::collections::{HashSet, VecDeque};
use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::path::{Component, Path, PathBuf};

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::secrets::{has_protected_name, holds_private_key, is_git_hook};
use crate::store_files::{self, FileId, Identity, StoreFiles, folded, real_path};

/// How many entries each call looks through for protected names that are symbolic links.
const SYMBOLIC_LINK_ENTRIES: usize = 5_000;
/// How many entries a call looks through for all protected files.
pub(super) const MAX_SCANNED_ENTRIES: usize = 500_000;
/// How much of a file's start is searched for a private key.
const KEY_BYTES: u64 = 16 << 10;

/// What the host has said about the files, beyond the defaults.
#[derive(Debug, Clone, Default)]
pub(in crate::toolkit) struct Protection {
    /// Files and folders that no tool reaches.
    pub(in crate::toolkit) hidden: Vec<PathBuf>,
    /// Files and folders that no tool changes.
    pub(super) read_only: Vec<PathBuf>,
    exceptions: Vec<Gitignore>,
}

impl Protection {
    /// The same for another folder than the root, which its exceptions are about.
    #[cfg(feature = "shell")]
    pub(in crate::toolkit) fn without_exceptions(&self) -> Self {
        Self {
            exceptions: Vec::new(),
            ..self.clone()
        }
    }

    /// All that the host has named.
    #[cfg(feature = "shell")]
    pub(in crate::toolkit) fn host_paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.hidden.iter().chain(&self.read_only)
    }

    pub(super) fn allow(&mut self, pattern: &str) -> Result<(), String> {
        if pattern.trim().is_empty()
            || pattern.starts_with(['!', '#'])
            || pattern.split('/').any(|name| name == "..")
        {
            return Err("it must name files under the root".into());
        }
        // A leading `./` anchors the pattern at the root.
        let pattern = pattern
            .strip_prefix('.')
            .filter(|rest| rest.starts_with('/'))
            .unwrap_or(pattern);
        let mut builder = GitignoreBuilder::new(".");
        let built = builder
            .allow_unclosed_class(false)
            .add_line(None, pattern)
            .and_then(|builder| builder.build());
        self.exceptions
            .push(built.map_err(|error| error.to_string())?);
        Ok(())
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::toolkit) enum Access {
    Read,
    Write,
}

/// The protection of one root, as the files stand during one call.
pub(super) struct Guard {
    /// The root, without symbolic links.
    root: PathBuf,
    protection: Protection,
    stores: StoreFiles,
    /// Where the host's hidden files, and the protected names that are symbolic links, lead. The
    /// paths are [`folded`].
    hidden: HashSet<PathBuf>,
    /// Where the host's read-only files lead, [`folded`].
    read_only: Vec<PathBuf>,
    /// The ids of the protected files, looked up when a file with several hard links is first met.
    protected_ids: OnceCell<Option<HashSet<FileId>>>,
}

impl Guard {
    pub(super) fn new(root: &Path, protection: Protection) -> Self {
        let root = real_path(root);
        let located = |path: &PathBuf| folded(&real_path(path));
        let hidden = protection.hidden.iter().map(located).collect();
        let read_only = protection.read_only.iter().map(located).collect();
        let mut guard = Self {
            root,
            read_only,
            protection,
            stores: StoreFiles::now(),
            hidden,
            protected_ids: OnceCell::new(),
        };
        let targets = guard.targets_of_protected_links();
        guard.hidden.extend(targets);
        guard
    }

    #[cfg(feature = "shell")]
    pub(super) fn root(&self) -> &Path {
        &self.root
    }

    /// Where `path` leads under the root, without symbolic links, if a model may go there.
    pub(super) fn resolve(&self, path: &Path, access: Access) -> io::Result<PathBuf> {
        let real = real_path(&self.root.join(path));
        let resolved = real
            .strip_prefix(&self.root)
            .map_err(|_| io::Error::other("it leads outside the folder"))?;
        // A dangling link can lead to `missing/../file`, which would be `file` once a write had
        // made the folder.
        if resolved
            .components()
            .any(|part| part == Component::ParentDir)
        {
            return Err(io::Error::other("it is a link that leads nowhere"));
        }
        self.check(resolved)?;
        if self.is_protected(path) {
            return Err(protected());
        }
        if access == Access::Write && self.is_read_only(resolved) {
            return Err(io::Error::other("it is protected, and can only be read"));
        }
        Ok(resolved.to_owned())
    }

    /// Refuses `resolved`, a path under the root without symbolic links, if a model may not see it.
    pub(super) fn check(&self, resolved: &Path) -> io::Result<()> {
        let real = self.root.join(resolved);
        let identity = Identity::at(&real);
        if self.stores.contains(&real, identity) {
            return Err(store_files::refusal());
        }
        if self.is_protected(resolved) {
            return Err(protected());
        }
        let Some(identity) =
            identity.filter(|identity| identity.names > 1 && !self.is_allowed(resolved))
        else {
            return Ok(());
        };
        match self.protected_ids.get_or_init(|| self.find_protected_ids()) {
            Some(ids) if ids.contains(&identity.id) => Err(protected()),
            Some(_) => Ok(()),
            None => Err(io::Error::other(
                "it has other names, in a folder too large to tell whether one is protected",
            )),
        }
    }

    /// Refuses what shows only once the file at `resolved` is open.
    pub(super) fn check_open(&self, resolved: &Path, file: File) -> io::Result<File> {
        let mut file = self.stores.check_open(file)?;
        let mut start = Vec::new();
        (&mut file).take(KEY_BYTES).read_to_end(&mut start)?;
        if holds_private_key(&start) && !self.is_allowed(resolved) {
            return Err(protected());
        }
        file.rewind()?;
        Ok(file)
    }

    fn is_allowed(&self, path: &Path) -> bool {
        let matches = |pattern: &Gitignore| {
            pattern
                .matched_path_or_any_parents(path, self.root.join(path).is_dir())
                .is_ignore()
        };
        self.protection.exceptions.iter().any(matches)
    }

    fn is_protected(&self, path: &Path) -> bool {
        let is_hidden = || {
            folded(&self.root.join(path))
                .ancestors()
                .any(|path| self.hidden.contains(path))
        };
        (has_protected_name(path) || is_hidden()) && !self.is_allowed(path)
    }

    pub(super) fn is_read_only(&self, resolved: &Path) -> bool {
        let path = folded(&self.root.join(resolved));
        let is_kept = self.read_only.iter().any(|kept| path.starts_with(kept));
        (is_kept || is_git_hook(resolved)) && !self.is_allowed(resolved)
    }

    /// If `.env` is a link to `settings.txt`, that file holds the secrets.
    fn targets_of_protected_links(&self) -> Vec<PathBuf> {
        // The root's own `.env` is looked at however many files are beside it.
        let mut links = vec![PathBuf::from(".env")];
        self.scan(SYMBOLIC_LINK_ENTRIES, |path, kind| {
            if kind.is_symlink() {
                links.push(path.to_owned());
            }
        });
        links.retain(|link| self.is_protected(link));
        let targets = links.iter().map(|link| real_path(&self.root.join(link)));
        targets
            .filter(|target| !self.root.starts_with(target))
            .map(|target| folded(&target))
            .collect()
    }

    /// `None` if there are too many files to look at.
    fn find_protected_ids(&self) -> Option<HashSet<FileId>> {
        let mut files = self.protection.hidden.clone();
        let is_whole = self.scan(MAX_SCANNED_ENTRIES, |path, kind| {
            if !kind.is_dir() && self.is_protected(path) {
                files.push(self.root.join(path));
            }
        });
        if !is_whole {
            return None;
        }
        let ids = files.iter().filter_map(|file| Some(Identity::at(file)?.id));
        Some(ids.collect())
    }

    /// Shows `visit` up to `limit` entries under the root, the nearest first. Returns whether that
    /// was all of them.
    fn scan(&self, limit: usize, mut visit: impl FnMut(&Path, fs::FileType)) -> bool {
        let mut folders = VecDeque::from([PathBuf::new()]);
        let mut seen = 0;
        while let Some(folder) = folders.pop_front() {
            let Ok(entries) = fs::read_dir(self.root.join(&folder)) else {
                continue;
            };
            for entry in entries.flatten() {
                seen += 1;
                if seen > limit {
                    return false;
                }
                let Ok(kind) = entry.file_type() else {
                    continue;
                };
                let path = folder.join(entry.file_name());
                visit(&path, kind);
                if kind.is_dir() {
                    folders.push_back(path);
                }
            }
        }
        true
    }
}

fn protected() -> io::Error {
    io::Error::new(io::ErrorKind::PermissionDenied, Protected)
}

#[derive(Debug, thiserror::Error)]
#[error("it is protected")]
struct Protected;

/// Whether `error` says that a file is protected, not that the system failed.
pub(super) fn is_protected_error(error: &io::Error) -> bool {
    error.get_ref().is_some_and(|cause| cause.is::<Protected>())
}
