//! Tells whether two paths lead to one file. Nothing here opens a file.

use std::fs;
use std::path::{Path, PathBuf};

/// How many dangling links one path may lead through.
const MAX_LINKS: usize = 40;

/// What all hard links of a file have in common.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[cfg_attr(not(unix), allow(dead_code))]
pub(crate) struct FileId {
    device: u64,
    inode: u64,
}

/// A file's id, and how many names it has.
#[derive(Clone, Copy)]
pub(crate) struct Identity {
    pub(crate) id: FileId,
    #[cfg_attr(not(feature = "files"), expect(dead_code))]
    pub(crate) names: u64,
}

impl Identity {
    /// `None` if there is no such file, or the system has no ids.
    pub(crate) fn at(path: &Path) -> Option<Self> {
        Self::of(&fs::metadata(path).ok()?)
    }

    #[cfg(unix)]
    pub(crate) fn of(metadata: &fs::Metadata) -> Option<Self> {
        use std::os::unix::fs::MetadataExt;
        // A folder's count of links includes its subfolders.
        let names = if metadata.is_dir() {
            1
        } else {
            metadata.nlink()
        };
        Some(Self {
            id: FileId {
                device: metadata.dev(),
                inode: metadata.ino(),
            },
            names,
        })
    }

    #[cfg(not(unix))]
    pub(crate) fn of(_: &fs::Metadata) -> Option<Self> {
        None
    }
}

/// Where `path` leads, as an absolute path without symbolic links. It need not exist.
///
/// cap-std's `canonicalize` would not do, since on some systems it opens the file.
pub(crate) fn real_path(path: &Path) -> PathBuf {
    let absolute = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    follow(&absolute, &mut 0)
}

fn follow(path: &Path, links: &mut usize) -> PathBuf {
    let existing = path
        .ancestors()
        .find_map(|start| Some((start, start.canonicalize().ok()?)));
    let Some((start, real_start)) = existing else {
        return path.to_owned();
    };
    let mut rest = path.components().skip(start.components().count());
    let mut real = real_start.clone();
    real.extend(rest.next());
    if *links < MAX_LINKS
        && let Ok(target) = fs::read_link(&real)
    {
        *links += 1;
        real = follow(&real_start.join(target), links);
    }
    real.extend(rest);
    real
}

/// `path` in a spelling that is the same for all the names that some file system takes for one.
pub(crate) fn folded(path: &Path) -> PathBuf {
    path.iter()
        .map(|name| folded_name(&name.to_string_lossy()))
        .collect()
}

fn folded_name(name: &str) -> String {
    // Windows reads what follows a colon as a stream of the file, and drops dots and spaces at the
    // end.
    let name = match name.split_once(':') {
        Some((file, stream)) if cfg!(windows) && !stream.is_empty() => file,
        _ => name,
    };
    let name = name.trim_end_matches(['.', ' ']);
    if name.is_ascii() {
        return name.to_ascii_lowercase();
    }
    // HFS+ skips these marks when it compares names.
    let is_skipped = |c: char| {
        matches!(
            c,
            '\u{200c}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{206a}'..='\u{206f}' | '\u{feff}'
        )
    };
    let folded = caseless::default_case_fold_str(&name.replace(is_skipped, ""));
    unicode_normalization::UnicodeNormalization::nfd(folded.as_str()).collect()
}
