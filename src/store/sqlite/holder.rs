//! Tells whether the holder of a claim is alive.
//!
//! Each open store is a holder, and locks a file of its own. The system drops that lock the moment
//! the process dies, so there is no lease to wait out.

use std::collections::HashSet;
use std::fs::{self, File, TryLockError};
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use super::permissions::{create_folder, private_file};
use crate::store_files::{LOCK_FOLDER, REGISTRY};
use crate::util::{lock, new_id};

pub(super) struct Holder {
    id: String,
    folder: PathBuf,
    /// How many holders had gone when this one registered.
    earlier_exits: u64,
    /// The epochs of this holder's standing claims.
    claims: Mutex<HashSet<u64>>,
    /// Epochs that the store has set aside for this holder.
    reserved_epochs: Mutex<Range<u64>>,
    _lock: File,
}

impl Holder {
    pub(super) fn register(database: &Path) -> io::Result<Self> {
        let folder = folder_of(database);
        create_folder(&folder)?;

        // Without this lock, a file that another process has made but not yet locked would be
        // removed as a dead holder's.
        let registry = private_file().create(true).open(folder.join(REGISTRY))?;
        registry.lock()?;
        for file in lock_files(&folder)? {
            if !is_locked(&file) {
                fs::remove_file(file).ok();
            }
        }
        let earlier_exits = count_exits(&folder)?;

        let id = new_id();
        let file = private_file()
            .create_new(true)
            .open(lock_file(&folder, &id))?;
        // If root opens a service's store, the service must still be able to test this lock. For
        // any other user the call fails, which does no harm.
        #[cfg(unix)]
        {
            use std::os::unix::fs::{MetadataExt, fchown};
            fchown(&file, Some(database.metadata()?.uid()), None).ok();
        }
        file.lock()?;
        // The registry's length counts the registrations. Growing it takes no room on the disk.
        registry.set_len(registry.metadata()?.len() + 1)?;
        Ok(Self {
            id,
            folder,
            earlier_exits,
            claims: Mutex::default(),
            reserved_epochs: Mutex::default(),
            _lock: file,
        })
    }

    pub(super) fn id(&self) -> &str {
        &self.id
    }

    pub(super) fn folder(&self) -> &Path {
        &self.folder
    }

    pub(super) fn earlier_exits(&self) -> u64 {
        self.earlier_exits
    }

    pub(super) fn next_reserved_epoch(&self) -> Option<u64> {
        lock(&self.reserved_epochs).next()
    }

    pub(super) fn reserve_epochs(&self, epochs: Range<u64>) {
        *lock(&self.reserved_epochs) = epochs;
    }

    pub(super) fn add_claim(&self, epoch: u64) {
        lock(&self.claims).insert(epoch);
    }

    pub(super) fn remove_claim(&self, epoch: u64) {
        lock(&self.claims).remove(&epoch);
    }

    pub(super) fn claim_count(&self) -> usize {
        lock(&self.claims).len()
    }

    /// Whether the claim that `holder` made with `epoch` still stands.
    pub(super) fn is_claim_live(&self, holder: &str, epoch: u64) -> bool {
        if holder == self.id {
            lock(&self.claims).contains(&epoch)
        } else {
            self.is_peer_alive(holder)
        }
    }

    pub(super) fn is_peer_alive(&self, peer: &str) -> bool {
        is_locked(&lock_file(&self.folder, peer))
    }
}

impl Drop for Holder {
    fn drop(&mut self) {
        fs::remove_file(lock_file(&self.folder, &self.id)).ok();
    }
}

/// Whether a live process has the store open.
pub(super) fn has_holders(database: &Path) -> bool {
    lock_files(&folder_of(database)).is_ok_and(|files| files.iter().any(|file| is_locked(file)))
}

/// How many holders have ever registered in `folder` and are gone, whether they closed or died.
///
/// This takes no lock. A holder locks its file before it counts itself, and the count is read
/// first here, so the result may be too low for a moment but is never too high.
pub(super) fn count_exits(folder: &Path) -> io::Result<u64> {
    let registered = folder.join(REGISTRY).metadata()?.len();
    let files = lock_files(folder)?;
    let alive = files.iter().filter(|file| is_locked(file)).count();
    Ok(registered.saturating_sub(alive as u64))
}

fn folder_of(database: &Path) -> PathBuf {
    let mut folder = database.as_os_str().to_owned();
    folder.push(LOCK_FOLDER);
    folder.into()
}

fn lock_files(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.extension() == Some("lock".as_ref()) {
            files.push(path);
        }
    }
    Ok(files)
}

fn lock_file(folder: &Path, holder: &str) -> PathBuf {
    folder.join(format!("{holder}.lock"))
}

/// A file that cannot be tested counts as locked, so that a live holder's claims are never taken.
fn is_locked(file: &Path) -> bool {
    match File::open(file) {
        Ok(file) => matches!(
            file.try_lock_shared(),
            Err(TryLockError::WouldBlock | TryLockError::Error(_))
        ),
        Err(error) => error.kind() != io::ErrorKind::NotFound,
    }
}
