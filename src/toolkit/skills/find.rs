//! Finds the skills in a folder and below it.

use std::collections::{HashSet, VecDeque};
use std::fs;
use std::path::{Path, PathBuf};

const MAX_DEPTH: usize = 6;
const MAX_FOLDERS: usize = 10_000;
const NEVER_ENTERED: [&str; 3] = [".git", "node_modules", ".venv"];

/// The `SKILL.md` of each skill, the nearest first. Links are followed, and a skill's own folders
/// are not searched.
pub(super) fn skill_files(top: &Path, warnings: &mut Vec<String>) -> Result<Vec<PathBuf>, String> {
    let mut found = Vec::new();
    let mut seen = HashSet::new();
    let mut folders = VecDeque::from([(top.to_owned(), 0)]);
    while let Some((folder, depth)) = folders.pop_front() {
        if !seen.insert(folder.canonicalize().unwrap_or_else(|_| folder.clone())) {
            continue;
        }
        if seen.len() > MAX_FOLDERS {
            warnings.push(format!(
                "only {MAX_FOLDERS} folders in {} were searched for skills",
                top.display()
            ));
            break;
        }
        let mut entries: Vec<_> = match fs::read_dir(Path::new(".").join(&folder)) {
            Ok(entries) => entries.flatten().map(|entry| entry.file_name()).collect(),
            Err(error) => {
                let fault = format!("cannot read the skills in {}: {error}", folder.display());
                if depth == 0 {
                    return Err(fault);
                }
                warnings.push(fault);
                continue;
            }
        };
        entries.sort();
        // The name in capitals sorts first, and so wins over `skill.md`.
        if let Some(name) = entries
            .iter()
            .find(|name| name.eq_ignore_ascii_case("SKILL.md"))
        {
            found.push(folder.join(name));
        } else if depth < MAX_DEPTH {
            entries.retain(|name| NEVER_ENTERED.iter().all(|never| name != never));
            let inside = entries
                .iter()
                .map(|name| folder.join(name))
                .filter(|path| path.is_dir());
            folders.extend(inside.map(|path| (path, depth + 1)));
        }
    }
    if found.is_empty() {
        return Err(format!(
            "neither {} nor a folder in it has a SKILL.md",
            top.display()
        ));
    }
    Ok(found)
}
