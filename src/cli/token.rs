//! The token that `serve` asks of its clients.

use std::fs::{DirBuilder, OpenOptions};
use std::io::{self, Write};
use std::path::Path;

use greenroom::server::Server;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::exit::Failure;
use crate::text;

const VARIABLE: &str = "GREENROOM_TOKEN";
const FOLDER: &str = ".greenroom";
const FILE: &str = ".greenroom/token";
const MAX_FILE_BYTES: usize = 1 << 16;

pub(super) enum Token {
    /// This token is never shown.
    FromEnvironment(String),
    FromFile(String),
    None,
}

impl Token {
    /// The variable's token, or else the file's, which is made if there is none.
    pub(super) fn find() -> Result<Self, Failure> {
        if let Some(token) = from_environment() {
            let advice = "set it to a long random secret, or unset it to have one made";
            Server::check_token(&token)
                .map_err(|error| Failure::usage(format!("{VARIABLE}: {error}; {advice}")))?;
            return Ok(Self::FromEnvironment(token));
        }
        let token = read_or_make().map_err(|error| {
            Failure::failed(format!(
                "cannot keep a token in {FILE}: {error}; set {VARIABLE}"
            ))
        })?;
        Server::check_token(&token).map_err(|error| {
            Failure::usage(format!(
                "{FILE}: {error}; delete the file to have a new one made"
            ))
        })?;
        Ok(Self::FromFile(token))
    }

    pub(super) fn none() -> Result<Self, Failure> {
        match from_environment().filter(|token| !token.is_empty()) {
            Some(_) => Err(Failure::usage(format!(
                "{VARIABLE} is set, so leave --no-token out, or unset it"
            ))),
            None => Ok(Self::None),
        }
    }

    /// How to get into the console at `url`.
    pub(super) fn console_hint(&self, url: &str) -> String {
        match self {
            Self::FromEnvironment(_) => format!("console: {url} (sign in with {VARIABLE})"),
            // A browser sends no fragment, so the token stays out of the logs of proxies.
            Self::FromFile(token) => {
                format!(
                    "console: {url}#token={}\nThe token is in {FILE}.",
                    utf8_percent_encode(token, NON_ALPHANUMERIC)
                )
            }
            Self::None => {
                format!("console: {url} (no token: everyone on this machine is an operator)")
            }
        }
    }
}

fn from_environment() -> Option<String> {
    Some(
        std::env::var_os(VARIABLE)?
            .to_string_lossy()
            .trim()
            .to_owned(),
    )
}

/// Makes the folder for this user alone, and hides it from git.
fn make_folder() -> io::Result<()> {
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(FOLDER)?;
    let ignore = Path::new(FOLDER).join(".gitignore");
    if ignore.exists() {
        Ok(())
    } else {
        std::fs::write(ignore, "*\n")
    }
}

fn read_or_make() -> io::Result<String> {
    make_folder()?;
    let mut options = OpenOptions::new();
    options.read(true).append(true).create(true);
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    let mut file = options.open(FILE)?;
    #[cfg(unix)]
    file.set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o600))?;
    // Two servers that start at once must end up with the same token.
    file.lock()?;
    let stored = text::read(&file, MAX_FILE_BYTES).map_err(io::Error::other)?;
    if !stored.trim().is_empty() {
        return Ok(stored.trim().to_owned());
    }
    let mut random = [0u8; 32];
    getrandom::fill(&mut random).map_err(|error| io::Error::other(error.to_string()))?;
    let token: String = random.iter().map(|byte| format!("{byte:02x}")).collect();
    file.write_all(format!("{token}\n").as_bytes())?;
    file.sync_all()?;
    Ok(token)
}
