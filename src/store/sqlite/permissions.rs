//! Keeps a store's files from the other users of the machine.
//!
//! Modes are changed by path. Opening and closing a file that SQLite holds would drop the process's
//! locks on it.

use std::fs::{DirBuilder, OpenOptions};
use std::io;
use std::path::Path;
use std::sync::Mutex;

use crate::store_files::store_paths;
use crate::util::lock;

/// A folder of this name is greenroom's. Any other that exists is the user's, and keeps its mode.
const OWN_FOLDER: &str = ".greenroom";

/// Makes an empty database file and its folders, if they are missing.
pub(super) fn create_missing(database: &Path) -> io::Result<()> {
    // Held until the new file is closed, so that no other thread's connection has locked it by
    // then.
    static CREATING: Mutex<()> = Mutex::new(());

    if let Some(folder) = database.parent() {
        create_folder(folder)?;
    }
    let _creating = lock(&CREATING);
    if !database.try_exists()? {
        private_file().create(true).open(database)?;
    }
    Ok(())
}

pub(super) fn create_folder(folder: &Path) -> io::Result<()> {
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(folder)
}

/// Opens without truncating. A file that this creates is for its owner alone.
pub(super) fn private_file() -> OpenOptions {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.read(true).write(true);
    options
}

/// Takes all rights to an existing store from its group and from others.
pub(super) fn restrict(database: &Path) {
    let own_folder = database
        .parent()
        .filter(|folder| folder.ends_with(OWN_FOLDER));
    for path in store_paths(database).chain(own_folder.map(Path::to_owned)) {
        // Only a file's owner may change its mode, and some file systems have none. The store works
        // all the same.
        if let Err(error) = restrict_path(&path)
            && error.kind() != io::ErrorKind::NotFound
        {
            tracing::warn!(
                parent: None,
                path = %path.display(),
                %error,
                "other users may be able to read the store"
            );
        }
    }
}

#[cfg(unix)]
fn restrict_path(path: &Path) -> io::Result<()> {
    use std::os::unix::fs::PermissionsExt;

    let mode = path.metadata()?.permissions().mode();
    if mode & 0o077 == 0 {
        return Ok(());
    }
    std::fs::set_permissions(path, std::fs::Permissions::from_mode(mode & 0o700))
}

/// Elsewhere a file has the access list of its folder.
#[cfg(not(unix))]
fn restrict_path(_: &Path) -> io::Result<()> {
    Ok(())
}
