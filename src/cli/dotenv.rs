//! Reads `.env` into the environment.

use std::path::Path;

use super::exit::Failure;
use super::terminal::notice;
use crate::text;

const MAX_ENV_BYTES: usize = 1 << 20;

/// Variables that are set already win. The file may be another program's too, so a line that is not understood is
/// skipped.
pub(super) fn load(folder: &Path) -> Result<(), Failure> {
    let path = folder.join(".env");
    // Python's virtual environments are often folders of this name.
    if !path.is_file() {
        return Ok(());
    }
    let unreadable = |fault: String| Failure::usage(format!("cannot read .env: {fault}"));
    let file = std::fs::File::open(path).map_err(|error| unreadable(error.to_string()))?;
    let text = text::read(file, MAX_ENV_BYTES).map_err(unreadable)?;
    if dotenvy::from_read(text.as_bytes()).is_err() {
        // The parser's own message would show the line, and with it a key.
        for (_, number) in text.lines().zip(1..).filter(|(line, _)| dotenvy::from_read(line.as_bytes()).is_err()) {
            notice(&format!("Line {number} of .env is skipped: write NAME=value, and quote a value with spaces."));
        }
    }
    Ok(())
}
