//! Finds lines in files.

use std::io;
use std::path::Path;

use regex::{Regex, RegexBuilder};
use schemars::JsonSchema;
use serde::Deserialize;

use super::Folder;
use super::folder::{explain, inside};
use super::lines::{Lines, Piece};

const MAX_MATCHES: usize = 100;
const MAX_SEARCHED_BYTES: usize = 256 << 20;
const SHOWN_BYTES: usize = 300;

#[derive(Deserialize, JsonSchema)]
pub(super) struct Search {
    #[schemars(length(min = 1, max = 1000))]
    query: String,
    /// A file or a folder. Leave it out to search all.
    #[serde(default)]
    path: String,
    /// Whether the query is a regular expression.
    #[serde(default)]
    regex: bool,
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
    pub(super) fn search(&self, Search { query, path, regex }: Search) -> Result<String, String> {
        let pattern = if regex { query } else { regex::escape(&query) };
        let pattern = RegexBuilder::new(&pattern).case_insensitive(true).size_limit(1 << 20).build();
        let pattern = pattern.map_err(|error| format!("The query is no regular expression: {error}"))?;
        let (path, mut finds) = (inside(&path)?, Finds { pattern, lines: Vec::new(), searched: 0 });
        let walk = self.walk(path).map_err(|error| explain(path, &error))?;
        let files = walk.entries.iter().filter(|(_, metadata)| metadata.is_file());
        let unreadable =
            files.filter(|(path, _)| !finds.is_full() && self.search_file(path, &mut finds).is_err()).count();
        let is_cut = finds.is_full() || !walk.is_whole;
        let mut lines = if finds.lines.is_empty() { vec!["No line matches.".into()] } else { finds.lines };
        lines.extend(is_cut.then(|| "[The search stopped before the end. Narrow the query or the path.]".into()));
        lines.extend((unreadable > 0).then(|| format!("[{unreadable} files could not be read.]")));
        Ok(lines.join("\n"))
    }

    fn search_file(&self, path: &Path, finds: &mut Finds) -> io::Result<()> {
        let Some(mut lines) = Lines::of(self.open(path)?)? else { return Ok(()) };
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
