//! Values that come from the environment.

use crate::model::Catalog;

/// Fills `${NAME}` and `${NAME:-default}`, in one pass. `$${` stands for `${`. Without a catalog it only checks.
pub(super) fn expand(mut text: &str, catalog: Option<&Catalog>) -> Result<String, String> {
    let mut filled = String::new();
    while let Some((before, after)) = text.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            filled.extend([before, "${"]);
            text = after;
            continue;
        }
        let (inside, rest) =
            after.split_once('}').ok_or("a `${` is not closed; write `$${` for the characters themselves")?;
        let (name, default) = inside.split_once(":-").map_or((inside, None), |(name, default)| (name, Some(default)));
        if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
            return Err("a variable's name in `${…}` may hold only ASCII letters, digits and underscores".into());
        }
        let value =
            catalog.map_or(Some(String::new()), |catalog| catalog.variable(name).or(default.map(str::to_owned)));
        filled.extend([before, &value.ok_or_else(|| format!("{name} is not set, in the environment or in .env"))?]);
        text = rest;
    }
    Ok(filled + text)
}
