//! Reads `.env` into the environment. No message shows a value, since any may be a key.

mod syntax;
mod trust;

use std::collections::HashMap;
use std::path::Path;
use std::sync::OnceLock;

use greenroom::Error;
use greenroom::model::Catalog;
use syntax::Statement;
use trust::{Origins, TRUST_DOTENV};

use super::exit::Failure;
use super::logs::{is_on, variable};
use super::terminal::notice;
use crate::text;

/// Of the file, and of all its values once they are filled.
const MAX_ENV_BYTES: usize = 1 << 20;
/// Setting a variable reads all the others, so many more would take long.
const MAX_VARIABLES: usize = 10_000;

/// Set if a file has been read that the user has not said to trust.
static ORIGINS: OnceLock<Origins> = OnceLock::new();

/// Variables that are set already win. The file may be another program's too, so a line that is not understood is
/// skipped. It changes the environment, so call it before there are threads.
pub(super) fn load(folder: &Path) -> Result<(), Failure> {
    let path = folder.join(".env");
    // Python's virtual environments are often folders of this name.
    if !path.is_file() {
        return Ok(());
    }
    let unreadable = |fault: String| Failure::usage(format!("cannot read .env: {fault}"));
    let file = std::fs::File::open(path).map_err(|error| unreadable(error.to_string()))?;
    let text = text::read(file, MAX_ENV_BYTES).map_err(unreadable)?;
    let mut origins = Origins::default();
    let values = values(&text, &mut origins).map_err(unreadable)?;

    // Read before the file is applied, so that the file cannot vouch for itself.
    let is_trusted = is_on(TRUST_DOTENV);
    apply(&values, &mut origins);
    if !is_trusted {
        withhold_hub_token(&origins);
        ORIGINS.get_or_init(|| origins);
    }
    Ok(())
}

/// Sets those of `values` that are not set yet, and notes where each variable came from.
fn apply(values: &HashMap<&str, String>, origins: &mut Origins) {
    for (name, value) in std::env::vars_os() {
        let name = name.to_string_lossy();
        if !value.is_empty() && values.get(&*name).is_none_or(|own| value != **own) {
            origins.add_exported(&name);
        }
    }
    for (name, value) in values.iter().filter(|(name, _)| std::env::var_os(name).is_none()) {
        set_variable(name, value);
        if !value.trim().is_empty() {
            origins.add_from_file(name);
        }
    }
}

/// Keeps the user's token from a model hub that the file chose. Public models download without one.
fn withhold_hub_token(origins: &Origins) {
    let hub = ["HF_ENDPOINT".to_owned()];
    // Without the variable, the hub's client takes a token from the user's home folder.
    let is_users_token = variable("HF_TOKEN").is_none() || origins.check(&hub, &["HF_TOKEN".to_owned()]).is_err();
    if origins.steering(&hub).is_some() && is_users_token {
        set_variable("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1");
    }
}

/// The program's catalog. It sends no exported key to an address that only `.env` names.
pub(super) fn catalog() -> Catalog {
    let mut catalog = Catalog::from_env();
    catalog.check_keys(check_keys);
    catalog
}

/// Refuses if `.env` alone sets one of the variables `addresses`, and the user exported one of the variables `keys`.
pub(super) fn check_keys(addresses: &[String], keys: &[String]) -> Result<(), Error> {
    ORIGINS.get().map_or(Ok(()), |origins| origins.check(addresses, keys))
}

/// The variables that `text` assigns. Of two lines for one name the last wins.
fn values<'a>(text: &'a str, origins: &mut Origins) -> Result<HashMap<&'a str, String>, String> {
    let mut values = HashMap::<_, String>::new();
    let mut room = MAX_ENV_BYTES;
    for statement in syntax::statements(text) {
        let (name, value) = match statement {
            Statement::Assignment { name, value } => (name, value),
            Statement::Malformed(line) => {
                notice(&format!("Line {line} of .env is skipped: write NAME=value, and close each quote."));
                continue;
            }
        };
        let look_up = |name: &str| match std::env::var(name) {
            Ok(exported) => {
                origins.add_copied(name);
                Some(exported)
            }
            Err(_) => values.get(name).cloned(),
        };
        let too_large = || format!("its values are larger than the limit of {MAX_ENV_BYTES} bytes");
        let value = syntax::fill(&value, room, look_up).ok_or_else(too_large)?;
        room -= value.len();
        values.insert(name, value);
        if values.len() > MAX_VARIABLES {
            return Err(format!("it has more than the limit of {MAX_VARIABLES} variables"));
        }
    }
    Ok(values)
}

/// This program has no `unsafe`, which `std::env::set_var` needs, so dotenvy is given a line that it cannot misread.
///
/// A name with other characters than a shell allows is another program's, and is left out.
fn set_variable(name: &str, value: &str) {
    if !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
        return;
    }
    let escaped = value.replace('\\', r"\\").replace('"', "\\\"").replace('$', r"\$").replace('\n', r"\n");
    dotenvy::from_read_override(format!("{name}=\"{escaped}\"").as_bytes()).ok();
}
