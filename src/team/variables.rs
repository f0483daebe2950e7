//! Values that come from the environment.

use reqwest::Url;

use super::file::Name;
use crate::Error;
use crate::model::{Catalog, Sources};

/// Fills `${NAME}` and `${NAME:-default}`, in one pass. `$${` stands for `${`. Without a catalog it
/// only checks.
pub(super) fn expand(text: &str, catalog: Option<&Catalog>) -> Result<String, String> {
    fill(text, |name| {
        catalog.map_or(Some(String::new()), |catalog| catalog.variable(name))
    })
}

/// The names of the variables that `texts` are filled from.
pub(super) fn names_in<'a>(texts: impl IntoIterator<Item = &'a Name>) -> Vec<String> {
    let mut names = Vec::new();
    for text in texts {
        let note = |name: &str| {
            names.push(name.to_owned());
            Some(String::new())
        };
        // A text that is malformed has been refused when the file was read.
        fill(text.get_ref(), note).ok();
    }
    names
}

/// Refuses to send `secrets` to an MCP server or a remote agent at `url`, by the same rules as hold
/// for a provider's key.
pub(super) fn check_destination(
    url: &Name,
    secrets: &[&Name],
    catalog: &Catalog,
) -> Result<(), Error> {
    catalog.check_sources(&Sources {
        addresses: names_in([url]),
        keys: names_in(secrets.iter().copied()),
    })?;
    let filled = expand(url.get_ref(), Some(catalog)).map_err(Error::Config)?;
    let Ok(url) = Url::parse(filled.trim()) else {
        return Ok(());
    };
    let has_secret = !secrets.is_empty() || url.password().is_some() || url.query().is_some();
    if has_secret {
        catalog.check_encryption(url.as_str())?;
    }
    Ok(())
}

fn fill(
    mut text: &str,
    mut variable: impl FnMut(&str) -> Option<String>,
) -> Result<String, String> {
    let mut filled = String::new();
    while let Some((before, after)) = text.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            filled.extend([before, "${"]);
            text = after;
            continue;
        }
        let (inside, rest) = after
            .split_once('}')
            .ok_or("a `${` is not closed; write `$${` for the characters themselves")?;
        let mut parts = inside.splitn(2, ":-");
        let name = parts.next().unwrap_or_default();
        let default = parts.next();
        if name.is_empty()
            || !name
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        {
            return Err(
                "a variable's name in `${…}` may hold only ASCII letters, digits and underscores"
                    .into(),
            );
        }
        let value = variable(name)
            .or(default.map(str::to_owned))
            .ok_or_else(|| format!("{name} is not set, in the environment or in .env"))?;
        filled.extend([before, &value]);
        text = rest;
    }
    Ok(filled + text)
}
