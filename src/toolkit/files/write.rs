//! Changes files. A change takes effect whole or not at all.

use std::io::{self, Read, Write as _};
use std::path::Path;

use schemars::JsonSchema;
use serde::Deserialize;

use super::Folder;
use super::folder::{explain, inside};
use super::guard::Access;
use crate::util::new_id;

const MAX_EDITED_BYTES: usize = 16 << 20;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Write {
    path: String,
    /// All of the file.
    text: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Edit {
    path: String,
    /// The passage, exactly as it stands.
    #[schemars(length(min = 1))]
    old: String,
    new: String,
    /// Whether to replace it everywhere. Otherwise it must occur once.
    #[serde(default)]
    all: bool,
}

impl Folder {
    pub(super) fn write(&self, Write { path, text }: Write) -> Result<String, String> {
        if path.ends_with('/') {
            return Err(
                "Not written: that is a folder's path. Give a file's; its folders are made with \
                 it."
                .into(),
            );
        }
        let path = &inside(&path)?;
        self.replace(path, &text)
            .map_err(|error| explain(path, &error))?;
        Ok(format!(
            "Wrote {} bytes to `{}`.",
            text.len(),
            path.display()
        ))
    }

    pub(super) fn edit(&self, arguments: Edit) -> Result<String, String> {
        let Edit {
            path,
            mut old,
            mut new,
            all,
        } = arguments;
        let path = &inside(&path)?;
        let mut bytes = Vec::new();
        let read = self.open(path).and_then(|file| {
            file.take(MAX_EDITED_BYTES as u64 + 1)
                .read_to_end(&mut bytes)
        });
        if read.map_err(|error| explain(path, &error))? > MAX_EDITED_BYTES {
            return Err(format!(
                "Not changed: only a file of up to {MAX_EDITED_BYTES} bytes can be edited."
            ));
        }
        let text = String::from_utf8(bytes)
            .map_err(|_| "Not changed: only a UTF-8 file can be edited.")?;
        // A model is shown the lines without their carriage returns.
        let as_in_file = |passage: &str| passage.replace("\r\n", "\n").replace('\n', "\r\n");
        if text.contains("\r\n") && text.contains(&as_in_file(&old)) {
            old = as_in_file(&old);
            new = as_in_file(&new);
        }
        match text.matches(&old).count() {
            0 => Err("Not changed: the file does not hold that passage. Read it again.".into()),
            count @ 2.. if !all => Err(format!(
                "Not changed: the passage occurs {count} times. Give more of it, or set `all`."
            )),
            count if text.len() + count.saturating_mul(new.len()) > 2 * MAX_EDITED_BYTES => {
                Err("Not changed: the file would grow too large.".into())
            }
            count => {
                self.replace(path, &text.replace(&old, &new))
                    .map_err(|error| explain(path, &error))?;
                Ok(format!("Replaced {count} in `{}`.", path.display()))
            }
        }
    }

    fn replace(&self, path: &Path, text: &str) -> io::Result<()> {
        // Resolve the path, so that a symbolic link's target is replaced and not the link.
        let path = self.guard.resolve(path, Access::Write)?;
        let permissions = match self.open(&path) {
            Ok(file) => Some(file.metadata()?.permissions()),
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            Err(error) => return Err(error),
        };
        if permissions
            .as_ref()
            .is_some_and(std::fs::Permissions::readonly)
        {
            return Err(io::Error::other("it is read-only"));
        }
        if let Some(folder) = path
            .parent()
            .filter(|folder| !folder.as_os_str().is_empty())
        {
            self.dir.create_dir_all(folder)?;
        }
        let temporary = path.with_file_name(format!(".{}.tmp", new_id()));
        let written = self.dir.create(&temporary).and_then(|file| {
            let mut file = file.into_std();
            if let Some(permissions) = permissions {
                file.set_permissions(permissions)?;
            }
            file.write_all(text.as_bytes())?;
            file.sync_all()?;
            self.dir.rename(&temporary, &self.dir, &path)
        });
        if written.is_err() {
            self.dir.remove_file(&temporary).ok();
        }
        written
    }
}
