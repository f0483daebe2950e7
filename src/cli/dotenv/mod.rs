//! Reads `.env` into the environment. No message shows a value, since any may be a key.

mod references;
mod trust;

use std::path::Path;
use std::sync::OnceLock;

use ::dotenv::{EnvLoader, EnvSequence};
use greenroom::Error;
use greenroom::model::{Catalog, Sources};
use references::Values;
use trust::{Origins, TRUST_DOTENV, with_http_routing};

use super::exit::Failure;
use crate::environment::{is_on, variable};
use crate::text;

/// The most bytes in the file, and in all its values once they are filled.
const MAX_ENV_BYTES: usize = 1 << 20;
/// Setting a variable reads all the others, so many more would take long.
const MAX_VARIABLES: usize = 10_000;

/// Set if a file has been read that the user has not said to trust.
static ORIGINS: OnceLock<Origins> = OnceLock::new();

/// Variables that are set already win. It changes the environment, so it must be called before
/// there are threads.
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
    let written = parse(&text).map_err(unreadable)?;
    let values = references::fill(&text, &written, &mut origins).map_err(unreadable)?;

    // Read before the file is applied, so that the file cannot vouch for itself.
    let is_trusted = is_on(TRUST_DOTENV);
    apply(&values, &mut origins);
    if !is_trusted {
        // What a provider's command prints is the user's own key.
        origins.add_exported(Sources::KEY_COMMAND);
        withhold_hub_token(&origins);
        ORIGINS.get_or_init(|| origins);
    }
    Ok(())
}

/// Sets those of `values` that are not set yet, and notes where each variable came from.
fn apply(values: &Values, origins: &mut Origins) {
    for (name, value) in std::env::vars_os() {
        let name = name.to_string_lossy();
        if !value.is_empty() && values.get(&*name).is_none_or(|own| value != **own) {
            origins.add_exported(&name);
        }
    }
    for (name, value) in values
        .iter()
        .filter(|(name, _)| std::env::var_os(name).is_none())
    {
        set_variable(name, value);
        if !value.trim().is_empty() {
            origins.add_from_file(name);
        }
    }
}

/// Keeps the user's token from a model hub that the file chose. Public models download without one.
fn withhold_hub_token(origins: &Origins) {
    let hub = with_http_routing(&["HF_ENDPOINT".to_owned()]);
    // Without the variable, the hub's client takes a token from the user's home folder.
    let is_users_token =
        variable("HF_TOKEN").is_none() || origins.check(&hub, &["HF_TOKEN".to_owned()]).is_err();
    if origins.redirecting_variable(&hub).is_some() && is_users_token {
        set_variable("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1");
    }
}

/// The program's catalog. It sends no exported key to an address that only `.env` names.
pub(super) fn catalog() -> Catalog {
    let mut catalog = Catalog::from_env();
    catalog.check_keys(check_keys);
    catalog
}

/// Like [`check_direct_keys`], for requests over HTTP, which a proxy can read too.
pub(super) fn check_keys(addresses: &[String], keys: &[String]) -> Result<(), Error> {
    check_direct_keys(&with_http_routing(addresses), keys)
}

/// Refuses if `.env` alone sets one of the variables `addresses`, and the user exported one of the
/// variables `keys`.
pub(super) fn check_direct_keys(addresses: &[String], keys: &[String]) -> Result<(), Error> {
    ORIGINS
        .get()
        .map_or(Ok(()), |origins| origins.check(addresses, keys))
}

/// The variables that `text` assigns, as they are written. Of two lines for one name the last wins.
fn parse(text: &str) -> Result<Values, String> {
    match EnvLoader::with_reader(text.as_bytes())
        .sequence(EnvSequence::InputOnly)
        .load()
    {
        Ok(values) if values.len() > MAX_VARIABLES => Err(format!(
            "it has more than the limit of {MAX_VARIABLES} variables"
        )),
        Ok(values) => Ok(values.into_iter().collect()),
        // The error's own message would show the line, and with it a key.
        Err(::dotenv::Error::Parse(error, _)) => {
            Err(format!("line {}: {}", error.line(), error.kind()))
        }
        Err(error) => Err(error.to_string()),
    }
}

#[allow(
    unsafe_code,
    reason = "the HTTP client and OpenTelemetry's SDK read the process's environment"
)]
fn set_variable(name: &str, value: &str) {
    // SAFETY: `main` calls `load` before it starts any thread, so nothing reads the environment
    // meanwhile.
    unsafe { std::env::set_var(name, value) }
}
