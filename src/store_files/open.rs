//! The SQLite stores that this process has open.
//!
//! POSIX locks belong to the process: closing any descriptor of a file drops all of them. So this
//! list is global, as the locks are, and code that opens a path which a model chose must check it
//! first.

use std::path::{Path, PathBuf};
use std::sync::Mutex;

use crate::util::lock;

/// What is added to a database's name for its folder of lock files.
pub(crate) const LOCK_FOLDER: &str = "-holders";
/// The file in that folder which every holder locks while it registers.
pub(crate) const REGISTRY: &str = "registry";
/// What is added to a database's name for each thing beside it.
pub(super) const SUFFIXES: [&str; 4] = ["-wal", "-shm", "-journal", LOCK_FOLDER];

static OPEN: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

/// Keeps a store on the list until it is dropped.
#[cfg(feature = "sqlite")]
pub(crate) struct Registration(PathBuf);

#[cfg(feature = "sqlite")]
impl Registration {
    /// `database` is the canonical path of the store's main file.
    pub(crate) fn new(database: PathBuf) -> Self {
        lock(&OPEN).push(database.clone());
        Self(database)
    }
}

#[cfg(feature = "sqlite")]
impl Drop for Registration {
    fn drop(&mut self) {
        let mut open = lock(&OPEN);
        if let Some(index) = open.iter().position(|path| *path == self.0) {
            open.swap_remove(index);
        }
    }
}

/// The canonical paths of each open store: its database, the files that SQLite keeps beside it, and
/// its folder of lock files. Some may not exist.
pub(crate) fn open_store_paths() -> Vec<PathBuf> {
    lock(&OPEN)
        .iter()
        .flat_map(|database| store_paths(database))
        .collect()
}

pub(crate) fn store_paths(database: &Path) -> impl Iterator<Item = PathBuf> {
    std::iter::once("").chain(SUFFIXES).map(move |suffix| {
        let mut path = database.as_os_str().to_owned();
        path.push(suffix);
        path.into()
    })
}
