//! Tells whether the holder of a claim is alive.
//!
//! Each open store locks a file of its own. The system drops that lock the moment the process dies, so there is no
//! lease to wait out.

use std::collections::HashSet;
use std::fs::{self, File, TryLockError};
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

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
        let mut folder = database.as_os_str().to_owned();
        folder.push("-holders");
        let folder = PathBuf::from(folder);
        fs::create_dir_all(&folder)?;

        // Held while sweeping, or a file that is made but not yet locked would pass for a dead holder's.
        let registry = File::options().create(true).append(true).open(folder.join("registry"))?;
        registry.lock()?;
        for file in fs::read_dir(&folder)?.flatten().map(|entry| entry.path()) {
            if file.extension().is_some_and(|extension| extension == "lock") && !is_locked(&file) {
                fs::remove_file(file).ok();
            }
        }
        let id = new_id();
        let file = File::create_new(lock_file(&folder, &id))?;
        file.lock()?;
        Ok(Self { id, folder, claims: Mutex::default(), spare: Mutex::default(), _lock: file })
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

fn lock_file(folder: &Path, holder: &str) -> PathBuf {
    folder.join(format!("{holder}.lock"))
}

/// When in doubt, the holder counts as alive.
fn is_locked(file: &Path) -> bool {
    match File::open(file) {
        Ok(file) => matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock | TryLockError::Error(_))),
        Err(error) => error.kind() != io::ErrorKind::NotFound,
    }
}
