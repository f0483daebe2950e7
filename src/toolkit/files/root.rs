//! Fills a run's values into a root, so that none of them names any folder but its own.

use std::path::{Path, PathBuf};

use serde_json::Value;
use unicode_normalization::UnicodeNormalization;

use super::secrets::has_protected_name;
use crate::Context;
use crate::agent::template;
use crate::store_files::folded;
use crate::util::excerpt;

pub(super) fn fill(base: &Path, root: &str, cx: &Context) -> Result<PathBuf, String> {
    let filled = template::fill_with(root, cx, folder_name)?;
    let mut path = base.to_owned();
    for name in Path::new(&filled) {
        path.push(name);
        let is_written_out = Path::new(root).iter().any(|written| written == name);
        if !is_written_out && exists_in_another_case(&path) {
            let name = excerpt(&name.to_string_lossy(), 100);
            return Err(format!(
                "the folder `{name}` cannot be used: this file system takes it for another's"
            ));
        }
    }
    Ok(path)
}

/// Windows reads a colon as a drive and ignores dots and spaces at the end.
fn folder_name(name: &str, value: Value) -> Result<String, String> {
    let value = template::text(template::required(name, value)?);
    if value.contains(['/', '\\'])
        || cfg!(windows) && value.contains(':')
        || value.contains(char::is_control)
        || value.ends_with(['.', ' '])
        || value.starts_with('.') && has_protected_name(value.as_ref())
    {
        let value = excerpt(&value, 100);
        return Err(format!(
            "{{{{{name}}}}} is `{}`, which cannot be a folder's name",
            value.escape_debug()
        ));
    }
    Ok(value)
}

/// Where the file system ignores case, the user `Kim` would get the folder of the user `kim`.
fn exists_in_another_case(path: &Path) -> bool {
    let Ok(real) = path.canonicalize() else {
        return false;
    };
    let Some((asked, found)) = path.file_name().zip(real.file_name()) else {
        return false;
    };
    folded(asked.as_ref()) == folded(found.as_ref())
        && asked
            .to_string_lossy()
            .nfc()
            .ne(found.to_string_lossy().nfc())
}
