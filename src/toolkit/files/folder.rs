//! An open root folder. Every path passes its guard, and then goes through cap-std, which keeps it
//! inside.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};

use cap_std::fs::Dir;
use tokio_util::sync::CancellationToken;

use super::guard::{Access, Guard, Protection};
use crate::ToolError;
use crate::util::excerpt;

const MAX_PATH_BYTES: usize = 4096;

pub(in crate::toolkit) struct Folder {
    pub(super) dir: Dir,
    pub(super) guard: Guard,
    /// Cancelled when the call is dropped. Blocking work cannot be aborted, so it checks this.
    pub(super) cancelled: CancellationToken,
}

impl Folder {
    /// Runs `work` on a thread that may block. To write, it makes the root if that is missing.
    pub(in crate::toolkit) async fn run<T: Send + 'static>(
        root: PathBuf,
        protection: Protection,
        access: Access,
        work: impl FnOnce(&Self) -> Result<T, String> + Send + 'static,
    ) -> Result<T, ToolError> {
        let cancelled = CancellationToken::new();
        let _guard = cancelled.clone().drop_guard();
        let open_and_work = move || {
            let root = Path::new(".").join(root);
            let made = if access == Access::Write {
                std::fs::create_dir_all(&root)
            } else {
                Ok(())
            };
            // No error shows the root's path, which the model should not learn.
            match made.and_then(|()| Dir::open_ambient_dir(&root, cap_std::ambient_authority())) {
                Ok(dir) => work(&Self {
                    dir,
                    guard: Guard::new(&root, protection),
                    cancelled,
                }),
                Err(error) if error.kind() == ErrorKind::NotFound => {
                    Err("There are no files yet.".into())
                }
                Err(error) => Err(format!("The folder cannot be opened: {error}")),
            }
        };
        Ok(tokio::task::spawn_blocking(open_and_work).await??)
    }

    /// Opens a file for reading. No tool opens an existing file in any other way.
    pub(super) fn open(&self, path: &Path) -> io::Result<File> {
        let resolved = self.guard.resolve(path, Access::Read)?;
        let metadata = self.dir.metadata(Path::new(".").join(&resolved))?;
        if metadata.is_dir() {
            return Err(io::Error::other("it is a folder"));
        }
        // Opening a pipe or a device could block for ever.
        if !metadata.is_file() {
            return Err(io::Error::other("it is no regular file"));
        }
        self.guard
            .check_open(&resolved, self.dir.open(&resolved)?.into_std())
    }
}

/// Normalizes a model's path. cap-std would refuse the same paths, with a less helpful error.
pub(super) fn inside(path: &str) -> Result<PathBuf, String> {
    if matches!(path.trim(), "" | "/") {
        return Ok(PathBuf::new());
    }
    if path.len() > MAX_PATH_BYTES {
        return Err(format!("A path can have up to {MAX_PATH_BYTES} bytes."));
    }
    let parts = Path::new(path)
        .components()
        .filter(|part| *part != Component::CurDir);
    if parts
        .clone()
        .all(|part| matches!(part, Component::Normal(_)))
    {
        return Ok(parts.collect());
    }
    Err(format!(
        "`{}` leads outside the folder. Give a relative path without `..`.",
        excerpt(path, 200)
    ))
}

pub(super) fn explain(path: &Path, error: &io::Error) -> String {
    let path = if path.as_os_str().is_empty() {
        ".".into()
    } else {
        excerpt(&path.to_string_lossy(), 200)
    };
    match error.kind() {
        ErrorKind::NotFound => format!("There is no `{path}`."),
        _ => format!("`{path}` cannot be used: {error}."),
    }
}
