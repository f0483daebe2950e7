//! Finds all that the guard protects under a root. A sandbox must be told that before a command
//! starts, whereas a file tool asks about one path at a time.

use std::collections::HashMap;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::SystemTime;

use super::Folder;
use super::guard::MAX_SCANNED_ENTRIES;
use super::secrets::has_protected_name;
use crate::store_files::{FileId, Identity, real_path};
use crate::util::lock;

/// All paths are absolute, and without symbolic links.
#[derive(Default)]
pub(in crate::toolkit) struct Survey {
    pub(in crate::toolkit) root: PathBuf,
    /// None of them lies in another.
    pub(in crate::toolkit) hidden: Vec<PathBuf>,
    pub(in crate::toolkit) read_only: Vec<PathBuf>,
    /// A protected link whose target is hidden only for as long as the link stands.
    pub(in crate::toolkit) fragile_link: Option<PathBuf>,
}

/// The files that were seen to hold no private key, so that each is read once.
#[derive(Default)]
pub(in crate::toolkit) struct KeylessFiles(Mutex<HashMap<FileId, (SystemTime, u64)>>);

impl Folder {
    pub(in crate::toolkit) fn survey(&self, keyless: &KeylessFiles) -> Result<Survey, String> {
        let root = self.guard.root();
        let mut survey = Survey {
            root: root.into(),
            ..Survey::default()
        };
        // Each folder, and whether it or one above it is read-only.
        let mut folders = vec![(PathBuf::new(), false)];
        let mut seen = 0;
        while let Some((folder, is_in_read_only)) = folders.pop() {
            let is_read_only = |path: &Path| !is_in_read_only && self.guard.is_read_only(path);
            let Ok(entries) = fs::read_dir(root.join(&folder)) else {
                // A command could make it readable.
                survey.hide(&folder);
                continue;
            };
            for entry in entries.flatten() {
                seen += 1;
                if seen > MAX_SCANNED_ENTRIES || self.cancelled.is_cancelled() {
                    return Err(format!(
                        "Not run: the folder has more than {MAX_SCANNED_ENTRIES} entries, which is \
                         too many to search for protected files."
                    ));
                }
                let path = folder.join(entry.file_name());
                match entry.metadata() {
                    Ok(metadata) if metadata.is_symlink() => self.note_link(&path, &mut survey),
                    Ok(metadata) if self.may_show(&path, &metadata, keyless) => {
                        let becomes_read_only = is_read_only(&path);
                        if becomes_read_only {
                            survey.read_only.push(root.join(&path));
                        }
                        if metadata.is_dir() {
                            folders.push((path, is_in_read_only || becomes_read_only));
                        }
                    }
                    Ok(_) => survey.hide(&path),
                    Err(error) if error.kind() == ErrorKind::NotFound => {}
                    Err(_) => {
                        survey.hide(&folder);
                        break;
                    }
                }
            }
        }
        Ok(survey)
    }

    fn may_show(&self, path: &Path, metadata: &fs::Metadata, keyless: &KeylessFiles) -> bool {
        // A socket or a pipe leads to a process outside.
        if !metadata.is_dir() && !metadata.is_file() || self.guard.check(path).is_err() {
            return false;
        }
        let id = Identity::of(metadata).map(|identity| identity.id);
        let version = metadata.modified().ok().map(|time| (time, metadata.len()));
        let known = id.zip(version);
        if metadata.is_dir() || known.is_some_and(|(id, version)| keyless.has(id, version)) {
            return true;
        }
        match self.open(path) {
            Ok(_) => {
                keyless.extend(known);
                true
            }
            Err(error) => error.kind() == ErrorKind::NotFound,
        }
    }

    fn note_link(&self, link: &Path, survey: &mut Survey) {
        if has_protected_name(link)
            && let Ok(target) = real_path(&survey.root.join(link)).strip_prefix(&survey.root)
            && !has_protected_name(target)
            && self.guard.check(target).is_err()
        {
            survey.fragile_link = Some(link.into());
        }
    }
}

impl Survey {
    fn hide(&mut self, path: &Path) {
        let path = self.root.join(path);
        // Its entries come last, if it is a folder that could not be read to its end.
        for found in [&mut self.hidden, &mut self.read_only] {
            while found.pop_if(|last| last.starts_with(&path)).is_some() {}
        }
        if fs::symlink_metadata(&path).is_ok() {
            self.hidden.push(path);
        }
    }
}

impl KeylessFiles {
    fn has(&self, id: FileId, version: (SystemTime, u64)) -> bool {
        lock(&self.0).get(&id) == Some(&version)
    }

    fn extend(&self, file: Option<(FileId, (SystemTime, u64))>) {
        let mut files = lock(&self.0);
        // A root for each user would fill it without end.
        if files.len() > 2 * MAX_SCANNED_ENTRIES {
            files.clear();
        }
        files.extend(file);
    }
}
