//! Explains a failure that the sandbox may have caused, which a model would blame on the project.

use super::Command;
use crate::util::excerpt;

/// What a shell exits with if it finds no such program.
const NOT_FOUND: i32 = 127;
const MAX_NAMES_BYTES: usize = 150;

pub(super) fn for_failure(command: &Command, code: i32, output: &str) -> Option<String> {
    let output = output.to_lowercase();
    let hidden = command.hidden.iter();
    let hidden = hidden.filter_map(|path| path.strip_prefix(&command.root).ok()?.to_str());
    let hidden = Vec::from_iter(hidden);
    if code == NOT_FOUND {
        let hint = "A program outside the system's folders, as in a home folder, is missing unless \
                    the shell is set up to `read` that folder.";
        Some(hint.into())
    } else if output.contains("not a git repository") && hidden.contains(&".git") {
        Some("`.git` is protected, so git does not work here.".into())
    } else if !hidden.is_empty()
        && ["permission denied", "special file"]
            .iter()
            .any(|sign| output.contains(sign))
    {
        let names = excerpt(&hidden.join(", "), MAX_NAMES_BYTES);
        Some(format!(
            "These are protected, and cannot be read or changed: {names}"
        ))
    } else {
        None
    }
}
