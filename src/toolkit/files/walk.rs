//! Finds the files below a folder by ripgrep's rules, and notes what it leaves out.
//!
//! The `ignore` crate does the matching. Its own walker is not used, since that opens ignore files
//! unguarded.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::LazyLock;

use cap_std::fs::{DirEntry, Metadata};
use ignore::gitignore::{Gitignore, GitignoreBuilder};
use ignore::overrides::{Override, OverrideBuilder};

use super::Folder;
use super::guard::Access;
use crate::util::excerpt;

/// How many entries one call looks at.
const MAX_ENTRIES: usize = 50_000;
const MAX_IGNORE_FILE_BYTES: u64 = 256 << 10;
/// A later file in this list overrules an earlier one.
const IGNORE_FILES: [&str; 3] = [".gitignore", ".ignore", ".rgignore"];
/// How many paths are named for each reason to skip them.
const NAMED: usize = 5;

/// Installed packages and caches are ignored also where no ignore file says so.
static IGNORED_BY_DEFAULT: LazyLock<Gitignore> =
    LazyLock::new(|| matcher("node_modules/\n.venv/\n__pycache__/"));

/// Which files a call wants.
pub(super) struct Filter {
    glob: Override,
    include_ignored: bool,
}

impl Default for Filter {
    fn default() -> Self {
        Self {
            glob: Override::empty(),
            include_ignored: false,
        }
    }
}

impl Filter {
    pub(super) fn new(glob: &str, include_ignored: bool) -> Result<Self, String> {
        let mut builder = OverrideBuilder::new(".");
        let glob = builder
            .add(glob.trim().trim_start_matches("./"))
            .and_then(|builder| builder.build());
        Ok(Self {
            glob: glob.map_err(|error| format!("The glob is wrong: {error}"))?,
            include_ignored,
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Reason {
    Ignored,
    OutsideGlob,
    Protected,
    Binary,
    LinkedFolder,
    Unreadable,
}

/// What a call left out: for each reason, how many paths and the first few.
#[derive(Default)]
pub(super) struct Skipped(BTreeMap<Reason, (usize, Vec<String>)>);

impl Skipped {
    pub(super) fn add(&mut self, reason: Reason, path: &Path) {
        let (count, named) = self.0.entry(reason).or_default();
        *count += 1;
        if named.len() < NAMED {
            named.push(excerpt(&path.to_string_lossy(), 200));
        }
    }

    /// A line for each reason.
    pub(super) fn notes(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(|(reason, (count, named))| {
            let mut paths = named.join(", ");
            if *count > named.len() {
                paths += &format!(" and {} more", count - named.len());
            }
            match reason {
                Reason::Ignored => {
                    format!("[Skipped as ignored: {paths}. Set include_ignored to take them in.]")
                }
                Reason::OutsideGlob => format!("[Skipped by the glob: {count}.]"),
                Reason::Protected => format!("[Skipped as protected: {count}.]"),
                Reason::Binary => format!("[Skipped as binary: {paths}.]"),
                Reason::LinkedFolder => format!("[Links to folders were not followed: {paths}.]"),
                Reason::Unreadable => format!("[Skipped as unreadable: {paths}.]"),
            }
        })
    }
}

/// What lies below a folder, the nearest first.
#[derive(Default)]
pub(super) struct Walk {
    pub(super) entries: Vec<(PathBuf, Metadata)>,
    pub(super) skipped: Skipped,
    /// There was more than one call looks at.
    pub(super) is_cut: bool,
}

/// The ignore files that apply in a folder, each with its own folder, the outermost first.
#[derive(Clone, Default)]
struct Rules(Vec<Rc<(PathBuf, Gitignore)>>);

impl Rules {
    fn ignore(&self, path: &Path, is_folder: bool) -> bool {
        for (folder, patterns) in self.0.iter().rev().map(Rc::as_ref) {
            let matched = patterns.matched(path.strip_prefix(folder).unwrap_or(path), is_folder);
            if !matched.is_none() {
                return matched.is_ignore();
            }
        }
        IGNORED_BY_DEFAULT.matched(path, is_folder).is_ignore()
    }
}

impl Folder {
    /// `start` itself is never ignored, since it was asked for by name.
    pub(super) fn walk(&self, start: &Path, filter: &Filter) -> io::Result<Walk> {
        let start = self.guard.resolve(start, Access::Read)?;
        let metadata = self.dir.metadata(Path::new(".").join(&start))?;
        let mut walk = Walk::default();
        if !metadata.is_dir() {
            walk.entries.push((start, metadata));
            return Ok(walk);
        }
        let mut rules = Rules::default();
        let above: Vec<_> = start.ancestors().skip(1).collect();
        for folder in above.into_iter().rev() {
            self.read_ignore_files(folder, &mut rules);
        }
        let mut folders = VecDeque::from([(start.clone(), rules)]);
        let mut room = MAX_ENTRIES;
        while let Some((folder, mut rules)) = folders.pop_front() {
            let listing = match self.dir.read_dir(Path::new(".").join(&folder)) {
                Ok(listing) => listing,
                Err(error) if folder == start => return Err(error),
                Err(_) => {
                    walk.skipped.add(Reason::Unreadable, &folder);
                    continue;
                }
            };
            let mut inside: Vec<_> = listing.take(room).flatten().collect();
            room -= inside.len();
            inside.sort_by_cached_key(DirEntry::file_name);
            self.read_ignore_files(&folder, &mut rules);
            for entry in inside {
                let path = folder.join(entry.file_name());
                match self.examine(&path, &entry, &rules, filter) {
                    Ok(metadata) => {
                        if metadata.is_dir() {
                            folders.push_back((path.clone(), rules.clone()));
                        }
                        if !metadata.is_dir() || filter.glob.num_whitelists() == 0 {
                            walk.entries.push((path, metadata));
                        }
                    }
                    Err(reason) => walk.skipped.add(reason, &path),
                }
            }
            if room == 0 || self.cancelled.is_cancelled() {
                walk.is_cut = true;
                break;
            }
        }
        Ok(walk)
    }

    /// The metadata of what an entry leads to, or why it is left out.
    fn examine(
        &self,
        path: &Path,
        entry: &DirEntry,
        rules: &Rules,
        filter: &Filter,
    ) -> Result<Metadata, Reason> {
        let kind = entry.file_type().map_err(|_| Reason::Unreadable)?;
        let checked = if kind.is_symlink() {
            self.guard.resolve(path, Access::Read)
        } else {
            self.guard.check(path).map(|()| path.to_owned())
        };
        let resolved = checked.map_err(|_| Reason::Protected)?;
        if filter.glob.matched(path, kind.is_dir()).is_ignore() {
            return Err(Reason::OutsideGlob);
        }
        // In ripgrep a glob overrules the ignore files, but models send `**/*` for "no glob".
        if !filter.include_ignored && rules.ignore(path, kind.is_dir()) {
            return Err(Reason::Ignored);
        }
        let metadata = self
            .dir
            .metadata(Path::new(".").join(resolved))
            .map_err(|_| Reason::Unreadable)?;
        if kind.is_symlink() && metadata.is_dir() {
            return Err(Reason::LinkedFolder);
        }
        Ok(metadata)
    }

    fn read_ignore_files(&self, folder: &Path, rules: &mut Rules) {
        for name in IGNORE_FILES {
            let path = folder.join(name);
            let mut bytes = Vec::new();
            if self.dir.symlink_metadata(&path).is_ok()
                && let Ok(file) = self.open(&path)
                && file
                    .take(MAX_IGNORE_FILE_BYTES)
                    .read_to_end(&mut bytes)
                    .is_ok()
            {
                rules.0.push(Rc::new((
                    folder.to_owned(),
                    matcher(&encoding_rs::UTF_8.decode(&bytes).0),
                )));
            }
        }
    }
}

/// Like git, it passes over a line that is no pattern.
fn matcher(text: &str) -> Gitignore {
    let mut builder = GitignoreBuilder::new(".");
    for line in text.lines() {
        builder.add_line(None, line).ok();
    }
    builder.build().unwrap_or_else(|_| Gitignore::empty())
}
