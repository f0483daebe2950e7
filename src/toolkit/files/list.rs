//! Lists a folder.

use std::path::{Path, PathBuf};

use cap_std::fs::Metadata;
use schemars::JsonSchema;
use serde::Deserialize;

use super::Folder;
use super::folder::{explain, inside};
use super::walk::Filter;
use crate::util::timestamp;

const PAGE: usize = 200;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct List {
    /// Leave it out for the top folder.
    #[serde(default)]
    path: String,
    /// Only the files that match, such as `*.md` or `src/**/*.rs`.
    #[serde(default)]
    #[schemars(length(max = 1000))]
    glob: String,
    /// Whether to take in what `.gitignore` names, and installed packages.
    #[serde(default)]
    include_ignored: bool,
    /// How many entries to skip.
    #[serde(default)]
    skip: usize,
}

impl Folder {
    pub(super) fn list(&self, arguments: List) -> Result<String, String> {
        let List {
            path,
            glob,
            include_ignored,
            skip,
        } = arguments;
        let path = inside(&path)?;
        let walk = self
            .walk(&path, &Filter::new(&glob, include_ignored)?)
            .map_err(|error| explain(&path, &error))?;
        let mut lines: Vec<_> = walk
            .entries
            .iter()
            .skip(skip)
            .take(PAGE)
            .map(line)
            .collect();
        if lines.is_empty() {
            lines.push("There are no files.".into());
        }
        let more = walk.entries.len().saturating_sub(skip).saturating_sub(PAGE);
        if more > 0 {
            lines.push(format!(
                "[There are {more} more. Go on with skip = {}.]",
                skip + PAGE
            ));
        } else if walk.is_cut {
            lines.push("[There are more. List a folder further down.]".into());
        }
        lines.extend(walk.skipped.notes());
        Ok(lines.join("\n"))
    }

    /// The paths of the files, the nearest first.
    pub(in crate::toolkit) fn file_names(&self) -> Vec<String> {
        let walk = self
            .walk(Path::new(""), &Filter::default())
            .unwrap_or_default();
        let files = walk
            .entries
            .iter()
            .filter(|(_, metadata)| metadata.is_file());
        files.map(|(path, _)| path.display().to_string()).collect()
    }
}

fn line((path, metadata): &(PathBuf, Metadata)) -> String {
    match metadata.modified() {
        Ok(time) if metadata.is_file() => {
            format!(
                "{} ({} bytes, changed {})",
                path.display(),
                metadata.len(),
                timestamp(time.into_std())
            )
        }
        _ => format!(
            "{}{}",
            path.display(),
            if metadata.is_dir() { "/" } else { "" }
        ),
    }
}
