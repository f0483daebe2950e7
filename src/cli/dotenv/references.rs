//! Fills `${NAME}` and `${NAME:-default}` in the values of `.env`.
//!
//! dotenv-ng's own substitution also fills `$name`, which would cut a password such as `pa$sw0rd`
//! short.

use std::collections::{BTreeMap, HashMap};
use std::sync::LazyLock;

use regex::Regex;

use super::MAX_ENV_BYTES;
use super::trust::Origins;

/// How many variables a chain of references may pass through.
const MAX_DEPTH: usize = 32;

static REFERENCE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\$\{(?<name>[^}:]*)(?::-(?<default>[^}]*))?\}").expect("the pattern is valid")
});

static ASSIGNED_NAME: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?m)^[ \t]*(?:export[ \t]+)?(?<name>[\w.-]+)[ \t]*=")
        .expect("the pattern is valid")
});

/// Values by their variables' names.
pub(super) type Values = BTreeMap<String, String>;

/// A reference means the exported variable, or else the file's. One that leads back to itself
/// counts as unset.
pub(super) fn fill(file: &str, written: &Values, origins: &mut Origins) -> Result<Values, String> {
    refuse_appending(file, written)?;
    let mut filler = Filler {
        written,
        origins,
        filled: Values::new(),
        open: Vec::new(),
        room: MAX_ENV_BYTES,
    };
    for name in written.keys() {
        filler.value_in_file(name)?;
    }
    Ok(filler.filled)
}

/// The parser keeps only a name's last line, so `X=${X}:b` would lose an earlier `X=a` in silence.
fn refuse_appending(file: &str, written: &Values) -> Result<(), String> {
    let mut lines_by_name = HashMap::<String, usize>::new();
    for assignment in ASSIGNED_NAME.captures_iter(file) {
        *lines_by_name
            .entry(assignment["name"].to_owned())
            .or_default() += 1;
    }
    for (name, value) in written {
        let is_repeated = lines_by_name.get(name).is_some_and(|lines| *lines > 1);
        if is_repeated
            && REFERENCE
                .captures_iter(value)
                .any(|reference| reference["name"] == **name)
        {
            return Err(format!(
                "{name} refers to its own earlier line; write the two as one"
            ));
        }
    }
    Ok(())
}

struct Filler<'a> {
    written: &'a Values,
    origins: &'a mut Origins,
    filled: Values,
    /// The variables that are being filled, each for the one before it.
    open: Vec<&'a str>,
    /// How many more bytes the values may have together.
    room: usize,
}

impl Filler<'_> {
    fn value(&mut self, name: &str) -> Result<Option<String>, String> {
        let Ok(exported) = std::env::var(name) else {
            return self.value_in_file(name);
        };
        self.origins.add_copied(name);
        Ok(Some(exported))
    }

    fn value_in_file(&mut self, name: &str) -> Result<Option<String>, String> {
        if let Some(value) = self.filled.get(name) {
            return Ok(Some(value.clone()));
        }
        let Some((name, text)) = self
            .written
            .get_key_value(name)
            .filter(|_| !self.open.contains(&name))
        else {
            return Ok(None);
        };
        if self.open.len() == MAX_DEPTH {
            return Err(format!(
                "its references are nested deeper than the limit of {MAX_DEPTH}"
            ));
        }
        self.open.push(name);
        let mut value = String::new();
        let mut end = 0;
        for reference in REFERENCE.captures_iter(text) {
            let default = reference
                .name("default")
                .map_or("", |default| default.as_str());
            let referenced = self.value(&reference["name"])?;
            self.append(&mut value, &text[end..reference.get_match().start()])?;
            self.append(&mut value, referenced.as_deref().unwrap_or(default))?;
            end = reference.get_match().end();
        }
        self.append(&mut value, &text[end..])?;
        self.open.pop();
        self.filled.insert(name.clone(), value.clone());
        Ok(Some(value))
    }

    fn append(&mut self, value: &mut String, text: &str) -> Result<(), String> {
        let too_large = || format!("its values are larger than the limit of {MAX_ENV_BYTES} bytes");
        self.room = self.room.checked_sub(text.len()).ok_or_else(too_large)?;
        value.push_str(text);
        Ok(())
    }
}
