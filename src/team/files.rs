//! The `[files]` table.

use serde::Deserialize;

use super::file::Name;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with a `root`")]
pub(super) struct FilesTable {
    pub(super) root: Name,
    #[serde(default)]
    pub(super) writable: bool,
}
