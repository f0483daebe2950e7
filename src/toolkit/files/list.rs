//! Lists a folder.

use schemars::JsonSchema;
use serde::Deserialize;

use super::Folder;
use super::folder::{explain, inside};
use crate::util::timestamp;

const PAGE: usize = 200;

#[derive(Deserialize, JsonSchema)]
pub(super) struct List {
    /// Leave it out for the top folder.
    #[serde(default)]
    path: String,
    /// How many entries to skip.
    #[serde(default)]
    skip: usize,
}

impl Folder {
    pub(super) fn list(&self, List { path, skip }: List) -> Result<String, String> {
        let path = inside(&path)?;
        let walk = self.walk(path).map_err(|error| explain(path, &error))?;
        let line = |(path, metadata): &(std::path::PathBuf, cap_std::fs::Metadata)| match metadata.modified() {
            Ok(time) if metadata.is_file() => {
                format!("{} ({} bytes, changed {})", path.display(), metadata.len(), timestamp(time.into_std()))
            }
            _ => format!("{}{}", path.display(), if metadata.is_dir() { "/" } else { "" }),
        };
        let mut lines: Vec<_> = walk.entries.iter().skip(skip).take(PAGE).map(line).collect();
        match walk.entries.len().saturating_sub(skip).saturating_sub(PAGE) {
            0 if lines.is_empty() => lines.push("There are no files.".into()),
            0 if walk.is_whole => {}
            0 => lines.push("[There are more. List a folder further down.]".into()),
            more => lines.push(format!("[There are {more} more. Go on with skip = {}.]", skip + PAGE)),
        }
        Ok(lines.join("\n"))
    }

    /// The paths of up to `limit` files.
    pub(in crate::toolkit) fn file_names(&self, limit: usize) -> Vec<String> {
        let entries = self.walk(".".as_ref()).map(|walk| walk.entries).unwrap_or_default();
        entries
            .iter()
            .filter(|(_, metadata)| metadata.is_file())
            .take(limit)
            .map(|(path, _)| path.display().to_string())
            .collect()
    }
}
