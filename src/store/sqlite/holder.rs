//! Tells whether the holder of a claim is alive.
//!
//! Each open store locks a file of its own. The system drops that lock the moment the process dies,
//! so there is no lease to wait out.

use std::collections::HashSet;
use std::fs::{self, File, TryLockError};
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use super::permissions::{create_folder, private_file};
use crate::util::{lock, new_id};

pub(super) struct Holder {
    id: String,
    folder: PathBuf,
    /// The epochs of this holder's standing claims.
    claims: Mutex<HashSet<u64>>,
    /// Epochs that the store has set aside for this holder.
    spare: Mutex<Range<u64>>,
    _lock: File,
}

impl Holder {
    pub(super) fn register(database: &Path) -> io::Result<Self> {
        let folder = folder_of(database);
        create_folder(&folder)?;

        // Held while sweeping, or a file that is made but not yet locked would pass for a dead
        // holder's.
        let registry = private_file().create(true).open(folder.join("registry"))?;
        registry.lock()?;
        for file in lock_files(&folder)? {
            if !is_locked(&file) {
                fs::remove_file(file).ok();
            }
        }
        let id = new_id();
        let file = private_file()
            .create_new(true)
            .open(lock_file(&folder, &id))?;
        // If root opens a service's store, the service must still be able to test this lock. Others
        // may not do this.
        #[cfg(unix)]
        std::os::unix::fs::fchown(
            &file,
            Some(std::os::unix::fs::MetadataExt::uid(&database.metadata()?)),
            None,
        )
        .ok();
        file.lock()?;
        Ok(Self {
            id,
            folder,
            claims: Mutex::default(),
            spare: Mutex::default(),
            _lock: file,
        })
    }

    pub(super) fn id(&self) -> &str {
        &self.id
    }

    pub(super) fn spare_epoch(&self) -> Option<u64> {
        lock(&self.spare).next()
    }

    pub(super) fn set_aside(&self, epochs: Range<u64>) {
        *lock(&self.spare) = epochs;
    }

    pub(super) fn remember(&self, epoch: u64) {
        lock(&self.claims).insert(epoch);
    }

    pub(super) fn forget(&self, epoch: u64) {
        lock(&self.claims).remove(&epoch);
    }

    /// Whether the claim that `holder` made with `epoch` still stands.
    pub(super) fn stands(&self, holder: &str, epoch: u64) -> bool {
        if holder == self.id {
            lock(&self.claims).contains(&epoch)
        } else {
            is_locked(&lock_file(&self.folder, holder))
        }
    }
}

impl Drop for Holder {
    fn drop(&mut self) {
        fs::remove_file(lock_file(&self.folder, &self.id)).ok();
    }
}

/// Whether a live process has the store open.
pub(super) fn has_holders(database: &Path) -> bool {
    lock_files(&folder_of(database)).is_ok_and(|mut files| files.any(|file| is_locked(&file)))
}

fn folder_of(database: &Path) -> PathBuf {
    let mut folder = database.as_os_str().to_owned();
    folder.push(crate::store::LOCK_FOLDER);
    folder.into()
}

fn lock_files(folder: &Path) -> io::Result<impl Iterator<Item = PathBuf> + use<>> {
    let files = fs::read_dir(folder)?.flatten().map(|entry| entry.path());
    Ok(files.filter(|file| {
        file.extension()
            .is_some_and(|extension| extension == "lock")
    }))
}

fn lock_file(folder: &Path, holder: &str) -> PathBuf {
    folder.join(format!("{holder}.lock"))
}

/// When in doubt, the holder counts as alive.
fn is_locked(file: &Path) -> bool {
    match File::open(file) {
        Ok(file) => matches!(
            file.try_lock_shared(),
            Err(TryLockError::WouldBlock | TryLockError::Error(_))
        ),
        Err(error) => error.kind() != io::ErrorKind::NotFound,
    }
}
