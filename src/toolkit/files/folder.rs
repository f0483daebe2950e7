//! An open root folder. Every path goes through cap-std, which keeps it inside.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};

use cap_std::fs::{Dir, File, Metadata};
use tokio_util::sync::CancellationToken;

use crate::ToolError;
use crate::util::excerpt;

/// How many entries one call looks at.
const MAX_ENTRIES: usize = 50_000;

pub(in crate::toolkit) struct Folder {
    pub(super) dir: Dir,
    /// Blocking work outlives a call that was dropped, so it looks here as it goes.
    pub(super) abandoned: CancellationToken,
}

/// What lies below a folder, the nearest first.
pub(super) struct Walk {
    pub(super) entries: Vec<(PathBuf, Metadata)>,
    pub(super) is_whole: bool,
}

impl Folder {
    /// Runs `work` on a thread that may block.
    pub(in crate::toolkit) async fn visit(
        root: PathBuf,
        create: bool,
        work: impl FnOnce(&Self) -> Result<String, String> + Send + 'static,
    ) -> Result<String, ToolError> {
        let abandoned = CancellationToken::new();
        let _guard = abandoned.clone().drop_guard();
        let visit = move || {
            let root = Path::new(".").join(root);
            let made = if create { std::fs::create_dir_all(&root) } else { Ok(()) };
            // The root's path is the host's business, and is not told.
            match made.and_then(|()| Dir::open_ambient_dir(root, cap_std::ambient_authority())) {
                Ok(dir) => work(&Self { dir, abandoned }),
                Err(error) if error.kind() == ErrorKind::NotFound => Err("There are no files yet.".into()),
                Err(error) => Err(format!("The folder cannot be opened: {error}")),
            }
        };
        Ok(tokio::task::spawn_blocking(visit).await??)
    }

    /// Opening a pipe or a device could block for ever.
    pub(super) fn open(&self, path: &Path) -> io::Result<File> {
        match self.dir.metadata(path)? {
            metadata if metadata.is_file() => self.dir.open(path),
            metadata if metadata.is_dir() => Err(io::Error::other("it is a folder")),
            _ => Err(io::Error::other("it is no regular file")),
        }
    }

    /// Follows no link to a folder, and does not enter hidden ones.
    pub(super) fn walk(&self, start: &Path) -> io::Result<Walk> {
        let metadata = self.dir.metadata(start)?;
        if !metadata.is_dir() {
            return Ok(Walk { entries: vec![(start.into(), metadata)], is_whole: true });
        }
        let (mut entries, mut folders, mut seen) = (Vec::new(), VecDeque::from([start.to_owned()]), 0);
        while let Some(folder) = folders.pop_front().filter(|_| seen < MAX_ENTRIES && !self.abandoned.is_cancelled()) {
            let listing = match self.dir.read_dir(&folder) {
                Err(_) if folder != start => continue,
                listing => listing?,
            };
            let mut inside: Vec<_> = listing.take(MAX_ENTRIES - seen).flatten().collect();
            seen += inside.len();
            inside.sort_by_cached_key(cap_std::fs::DirEntry::file_name);
            for entry in inside {
                let path = folder.strip_prefix(".").unwrap_or(&folder).join(entry.file_name());
                if entry.file_type().is_ok_and(|kind| kind.is_dir())
                    && !entry.file_name().as_encoded_bytes().starts_with(b".")
                {
                    folders.push_back(path.clone());
                }
                // A link that leads outside has no metadata, and is left out.
                entries.extend(self.dir.metadata(&path).ok().map(|metadata| (path, metadata)));
            }
        }
        Ok(Walk { entries, is_whole: seen < MAX_ENTRIES })
    }
}

/// The path that a model means. cap-std would refuse the same, but with less to go on.
pub(super) fn inside(path: &str) -> Result<&Path, String> {
    if matches!(path.trim(), "" | "/") {
        return Ok(Path::new("."));
    }
    if Path::new(path).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
        return Ok(Path::new(path));
    }
    Err(format!("`{}` leads outside the folder. Give a relative path without `..`.", excerpt(path, 200)))
}

pub(super) fn explain(path: &Path, error: &io::Error) -> String {
    let path = excerpt(&path.to_string_lossy(), 200);
    match error.kind() {
        ErrorKind::NotFound => format!("There is no `{path}`."),
        _ => format!("`{path}` cannot be used: {error}."),
    }
}
