//! Finds lines in files.

use std::io;
use std::path::Path;

use regex::{Regex, RegexBuilder};
use schemars::JsonSchema;
use serde::Deserialize;

use super::Folder;
use super::folder::{explain, inside};
use super::guard::is_protected_error;
use super::lines::{Lines, Piece};
use super::walk::{Filter, Reason, Walk};

const MAX_MATCHES: usize = 100;
const MAX_SEARCHED_BYTES: usize = 256 << 20;
const SHOWN_BYTES: usize = 300;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Search {
    #[schemars(length(min = 1, max = 1000))]
    query: String,
    /// A file or a folder. Leave it out to search all.
    #[serde(default)]
    path: String,
    /// Whether the query is a regular expression.
    #[serde(default)]
    regex: bool,
    /// Only the files that match, such as `*.md` or `src/**/*.rs`.
    #[serde(default)]
    #[schemars(length(max = 1000))]
    glob: String,
    /// Whether to take in what `.gitignore` names, and installed packages.
    #[serde(default)]
    include_ignored: bool,
}

struct Finds {
    pattern: Regex,
    lines: Vec<String>,
    searched: usize,
}

impl Finds {
    fn is_full(&self) -> bool {
        self.lines.len() >= MAX_MATCHES || self.searched >= MAX_SEARCHED_BYTES
    }
}

impl Folder {
    pub(super) fn search(
        &self,
        Search { query, path, regex, glob, include_ignored }: Search,
    ) -> Result<String, String> {
        let pattern = if regex { query } else { regex::escape(&query) };
        let pattern = RegexBuilder::new(&pattern).case_insensitive(true).size_limit(1 << 20).build();
        let pattern = pattern.map_err(|error| format!("The query is no regular expression: {error}"))?;
        let path = inside(&path)?;
        let walk = self.walk(&path, &Filter::new(&glob, include_ignored)?);
        let Walk { entries, mut skipped, is_cut } = walk.map_err(|error| explain(&path, &error))?;
        let mut finds = Finds { pattern, lines: Vec::new(), searched: 0 };
        for (path, _) in entries.iter().filter(|(_, metadata)| !metadata.is_dir()) {
            if finds.is_full() || self.abandoned.is_cancelled() {
                break;
            }
            let searched = match self.open(path).and_then(Lines::of) {
                Ok(Some(lines)) => self.search_lines(path, lines, &mut finds).map_err(|_| Reason::Unreadable),
                Ok(None) => Err(Reason::Binary),
                Err(error) if is_protected_error(&error) => Err(Reason::Protected),
                Err(_) => Err(Reason::Unreadable),
            };
            if let Err(reason) = searched {
                skipped.add(reason, path);
            }
        }
        let is_cut = is_cut || finds.is_full();
        let mut lines = if finds.lines.is_empty() { vec!["No line matches.".into()] } else { finds.lines };
        lines.extend(skipped.notes());
        if is_cut {
            lines.push("[The search stopped before the end. Narrow the query or the path.]".into());
        }
        Ok(lines.join("\n"))
    }

    fn search_lines(&self, path: &Path, mut lines: Lines, finds: &mut Finds) -> io::Result<()> {
        while let Some(Piece { line, text, .. }) =
            lines.next()?.filter(|_| !finds.is_full() && !self.abandoned.is_cancelled())
        {
            finds.searched += text.len() + 1;
            if let Some(found) = finds.pattern.find(&text) {
                let start = seam(&text, (0..=found.start().saturating_sub(SHOWN_BYTES / 2)).rev());
                let end = seam(&text, text.len().min(start + SHOWN_BYTES).max(found.start())..=text.len());
                let more = if end < text.len() { "…" } else { "" };
                finds.lines.push(format!("{}:{line}: {}{more}", path.display(), text[start..end].trim()));
            }
        }
        Ok(())
    }
}

/// The first of `places` that cuts no word and no grouped number, since a policy would not know half an address or card.
fn seam(text: &str, places: impl Iterator<Item = usize>) -> usize {
    let places: Vec<_> = places.filter(|at| text.is_char_boundary(*at)).take(SHOWN_BYTES).collect();
    let is_seam = |at: &&usize| match (text[..**at].chars().next_back(), text[**at..].chars().next()) {
        (Some(before), Some(after)) => {
            before.is_whitespace() && after.is_alphabetic()
                || [before, after].iter().any(|c| *c >= '\u{3000}' || ",;\"<>".contains(*c))
        }
        _ => true,
    };
    places.iter().find(is_seam).or(places.last()).copied().unwrap_or(text.len())
}
