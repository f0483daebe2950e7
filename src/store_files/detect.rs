//! Knows the files of SQLite stores without opening them.
//!
//! Closing any descriptor of a file drops all of the process's POSIX locks on it. Another process
//! would then take a live store for unused, and delete its write-ahead log.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use super::identity::{FileId, Identity, folded, real_path};
use super::open::{LOCK_FOLDER, REGISTRY, SUFFIXES, open_store_paths};

/// The files of the stores that this process has open at one moment.
pub(crate) struct StoreFiles {
    /// The [`folded`] paths. Some do not exist, and must not be made.
    paths: HashSet<PathBuf>,
    ids: HashSet<FileId>,
}

impl StoreFiles {
    pub(crate) fn now() -> Self {
        let paths = open_store_paths();
        let lock_files = paths
            .iter()
            .filter_map(|path| fs::read_dir(path).ok())
            .flatten()
            .flatten();
        let files = lock_files
            .map(|entry| entry.path())
            .chain(paths.iter().cloned());
        let ids = files
            .filter_map(|file| Some(Identity::at(&file)?.id))
            .collect();
        Self {
            paths: paths.iter().map(|path| folded(path)).collect(),
            ids,
        }
    }

    /// Whether the file at `real`, a path without symbolic links, belongs to a store.
    pub(crate) fn contains(&self, real: &Path, identity: Option<Identity>) -> bool {
        identity.is_some_and(|identity| self.ids.contains(&identity.id))
            || folded(real)
                .ancestors()
                .any(|path| self.paths.contains(path))
            || is_beside_lock_folder(real)
    }

    /// Gives `file` back unless it is a store's, which it can be if its path was changed after it
    /// was checked.
    pub(crate) fn check_open(&self, file: File) -> io::Result<File> {
        if Identity::of(&file.metadata()?).is_some_and(|identity| self.ids.contains(&identity.id)) {
            // The locks stand for as long as the descriptor is not closed.
            std::mem::forget(file);
            return Err(refusal());
        }
        Ok(file)
    }
}

/// A store that is closed, or open in another process, is known by the folder of lock files beside
/// it.
fn is_beside_lock_folder(real: &Path) -> bool {
    let is_database = |path: &Path| {
        let mut folder = path.as_os_str().to_owned();
        folder.push(LOCK_FOLDER);
        Path::new(&folder).join(REGISTRY).is_file()
    };
    let mut companions = real.ancestors().filter_map(|path| {
        let path = path.to_str()?;
        SUFFIXES.iter().find_map(|suffix| path.strip_suffix(suffix))
    });
    is_database(real) || companions.any(|database| is_database(database.as_ref()))
}

pub(crate) fn refusal() -> io::Error {
    io::Error::other("it belongs to a store of greenroom")
}

/// Opens a file for reading, unless it belongs to a SQLite store, under whatever name.
///
/// Use it for a path that a model or a user chose. Closing a store's file would drop the process's
/// locks on it, and another process could then delete commits.
pub fn open_unless_store(path: &Path) -> io::Result<File> {
    let stores = StoreFiles::now();
    if stores.contains(&real_path(path), Identity::at(path)) {
        return Err(refusal());
    }
    stores.check_open(File::open(path)?)
}
