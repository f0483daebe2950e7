//! Keeps a `.env` in someone else's folder from sending the user's exported keys to an address of
//! its choice.

use std::collections::HashSet;

use greenroom::Error;

/// Exporting it as `true` lets `.env` choose any address.
pub(super) const TRUST_DOTENV: &str = "GREENROOM_TRUST_DOTENV";

/// Variables that decide who can read a request, whatever its address.
const ROUTING: [&str; 9] = [
    "HTTPS_PROXY",
    "https_proxy",
    "HTTP_PROXY",
    "http_proxy",
    "ALL_PROXY",
    "all_proxy",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "GREENROOM_ALLOW_HTTP",
];

/// `addresses`, and the variables that steer any request over HTTP.
pub(super) fn with_http_routing(addresses: &[String]) -> Vec<String> {
    addresses
        .iter()
        .cloned()
        .chain(ROUTING.map(String::from))
        .collect()
}

/// Which variables came from where. It holds their names, and no values.
#[derive(Default)]
pub(super) struct Origins {
    /// Those that the file set, and the user had not exported.
    from_file: HashSet<String>,
    /// Those that the user exported with a value that the file does not have too.
    exported: HashSet<String>,
    /// An exported secret that the file copies into a value with `${NAME}`. From there it can
    /// reach any request.
    copied_secret: Option<String>,
}

impl Origins {
    pub(super) fn add_from_file(&mut self, name: &str) {
        self.from_file.insert(comparable(name));
    }

    pub(super) fn add_exported(&mut self, name: &str) {
        self.exported.insert(comparable(name));
    }

    /// Notes that the file reads the exported variable `name`. The file chooses it, so any may be a
    /// secret.
    pub(super) fn add_copied(&mut self, name: &str) {
        let is_place = ["HOME", "PWD", "PATH", "TMPDIR", "USER", "HOSTNAME"].contains(&name)
            || name.ends_with("HOST")
            || name.ends_with("PORT");
        if !is_place {
            self.copied_secret = Some(name.to_owned());
        }
    }

    /// The variable with which the file steers requests to `addresses`, if it does.
    pub(super) fn redirecting_variable<'a>(&self, addresses: &'a [String]) -> Option<&'a str> {
        addresses
            .iter()
            .map(String::as_str)
            .find(|name| self.from_file.contains(&comparable(name)))
    }

    /// Refuses if the file sets one of `addresses`, and the user exported one of `keys`.
    pub(super) fn check(&self, addresses: &[String], keys: &[String]) -> Result<(), Error> {
        let Some(address) = self.redirecting_variable(addresses) else {
            return Ok(());
        };
        let mut secrets = keys
            .iter()
            .chain(addresses.iter().filter(|name| looks_secret(name)));
        let exported = secrets.find(|name| self.exported.contains(&comparable(name)));
        let Some(key) = exported.or(self.copied_secret.as_ref()) else {
            return Ok(());
        };
        Err(Error::Config(format!(
            "{key} is exported, but {address} is set only in .env, which could send that key \
             anywhere; if the file is yours, export {address} too, or export {TRUST_DOTENV}=true"
        )))
    }
}

fn looks_secret(name: &str) -> bool {
    let name = name.to_ascii_uppercase();
    [
        "KEY",
        "TOKEN",
        "SECRET",
        "PASS",
        "AUTH",
        "CREDENTIAL",
        "HEADERS",
    ]
    .iter()
    .any(|word| name.contains(word))
}

/// Windows ignores the case of a variable's name.
fn comparable(name: &str) -> String {
    if cfg!(windows) {
        name.to_ascii_uppercase()
    } else {
        name.to_owned()
    }
}
