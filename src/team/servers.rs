//! The `[mcp.NAME]` tables.

use std::path::PathBuf;

use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::Value;

use super::file::Name;
use super::limits::Seconds;
use super::variables::{check_destination, expand};
use crate::Error;
use crate::model::Catalog;
use crate::source::Source;
use crate::toolkit::mcp::{OAuth, Server};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "an MCP server's table")]
pub(super) struct ServerTable {
    pub(super) command: Option<Name>,
    pub(super) args: Vec<Name>,
    pub(super) env: IndexMap<String, Name>,
    pub(super) url: Option<Name>,
    pub(super) headers: IndexMap<String, Name>,
    oauth: Option<OAuthTable>,
    bind: IndexMap<String, Value>,
    seconds: Option<Seconds>,
    connect_seconds: Option<Seconds>,
    /// Where its program starts, if not beside the team file.
    #[serde(skip)]
    pub(super) folder: Option<PathBuf>,
}

#[derive(Deserialize)]
#[serde(
    deny_unknown_fields,
    expecting = "a table with `client_id` and `client_secret`"
)]
struct OAuthTable {
    client_id: Name,
    client_secret: Name,
}

impl ServerTable {
    pub(super) fn check(&self, name: &Name, source: &Source) -> Result<(), Error> {
        let _unconnected = self.server(name, source, None)?;
        Ok(())
    }

    /// Without a catalog the variables are not looked up, and the server is only checked.
    pub(super) fn server(
        &self,
        name: &Name,
        source: &Source,
        catalog: Option<&Catalog>,
    ) -> Result<Server, Error> {
        // Errors give these lines' numbers and not their text, which may hold a secret.
        let fill = |text: &Name| {
            expand(text.get_ref(), catalog).map_err(|fault| {
                // An imported server has the line of `mcp_from`, which does not name it.
                source.on_line_of(
                    text,
                    format!("{fault}, for the MCP server `{}`", name.get_ref()),
                )
            })
        };
        let mut server = match (&self.command, &self.url) {
            (Some(command), None) => {
                Server::stdio(name.get_ref(), fill(command)?).current_dir(self.folder(source))
            }
            (None, Some(url)) => Server::http(name.get_ref(), fill(url)?),
            _ => {
                return Err(source.on_line_of(
                    name,
                    format!("the MCP server `{name}` needs either a `command` or a `url`"),
                ));
            }
        };
        server = server.args(self.args.iter().map(fill).collect::<Result<Vec<_>, _>>()?);
        for (variable, value) in &self.env {
            server = server.env(variable, fill(value)?);
        }
        for (header, value) in &self.headers {
            server = server.header(header, fill(value)?);
        }
        if let Some(OAuthTable {
            client_id,
            client_secret,
        }) = &self.oauth
        {
            server = server.oauth(OAuth::client_credentials(
                fill(client_id)?,
                fill(client_secret)?,
            ));
        }
        for (argument, value) in &self.bind {
            server = server.bind(argument, value.clone());
        }
        if let Some(seconds) = self.seconds {
            server = server.timeout(seconds.into());
        }
        if let Some(seconds) = self.connect_seconds {
            server = server.connect_timeout(seconds.into());
        }
        if let Some(url) = &self.url
            && let Some(catalog) = catalog
        {
            let client_secret = self.oauth.as_ref().map(|oauth| &oauth.client_secret);
            let secrets: Vec<_> = self.headers.values().chain(client_secret).collect();
            check_destination(url, &secrets, catalog)
                .map_err(|error| source.on_line_of(url, error))?;
        }
        server
            .check()
            .map_err(|error| source.on_line_of(name, error))?;
        Ok(server)
    }

    fn folder(&self, source: &Source) -> PathBuf {
        self.folder.clone().unwrap_or_else(|| source.resolve(""))
    }

    /// The files that its command line names: the program, its script and its settings.
    pub(super) fn program_files(&self, source: &Source, catalog: Option<&Catalog>) -> Vec<PathBuf> {
        let words = self
            .command
            .iter()
            .chain(&self.args)
            .filter_map(|word| expand(word.get_ref(), catalog).ok());
        let folder = self.folder(source);
        let mut files = Vec::new();
        let mut is_python_module = false;
        for word in words {
            if is_python_module
                && let Some(package) = word.split('.').next().filter(|name| !name.is_empty())
            {
                files.extend([folder.join(package), folder.join(format!("{package}.py"))]);
            }
            is_python_module = word == "-m";
            // A word can be `--config=server.json`, or a whole command for a shell.
            let parts = word.split(['=', ' ', '"', '\'']).chain([word.as_str()]);
            files.extend(
                parts
                    .map(|part| folder.join(part))
                    .filter(|path| path.is_file()),
            );
        }
        files
    }
}

impl std::fmt::Debug for ServerTable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ServerTable").finish_non_exhaustive()
    }
}
