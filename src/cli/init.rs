//! Writes a first team file.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::Path;

use super::exit::{Exit, Failure};
use super::terminal::note;

const TEAM: &str = include_str!("../../examples/teams/experts.toml");

pub(super) fn init(path: &Path) -> Result<Exit, Failure> {
    let shown = path.display();
    let unwritable = |error| Failure::failed(format!("cannot write {shown}: {error}"));
    if let Some(folder) = path.parent() {
        fs::create_dir_all(folder).map_err(unwritable)?;
    }
    let mut file = File::create_new(path).map_err(|error| match error.kind() {
        ErrorKind::AlreadyExists => {
            Failure::usage(format!("{shown} exists already; name another file"))
        }
        _ => unwritable(error),
    })?;
    file.write_all(TEAM.as_bytes()).map_err(unwritable)?;
    note(&format!(
        "Wrote {shown}. Try:\n  greenroom run {} \"Compare error handling in Python, Rust and Go\"",
        super::shell::quote(&shown.to_string())
    ));
    Ok(Exit::Success)
}
