//! The tools of [Model Context Protocol](https://modelcontextprotocol.io) servers, on stdio or
//! Streamable HTTP.
//!
//! ```no_run
//! use greenroom::Agent;
//! use greenroom::toolkit::mcp::Server;
//!
//! # async fn run() -> Result<(), greenroom::Error> {
//! let mail = Server::stdio("mail", "python3")
//!     .args(["mail_server.py"])
//!     .bind("customer", "{{user}}")
//!     .connect()
//!     .await?;
//! let agent = Agent::new("assistant")
//!     .tool(mail.tool("search")?.idempotent())
//!     .tool(mail.tool("send")?.needs_approval());
//! # Ok(())
//! # }
//! ```

mod bind;
mod call;
mod calls;
mod client;
mod form;
mod held;
mod http;
mod incoming;
mod listing;
mod oauth;
mod output;
mod process;
mod scrub;
mod server;
mod session;
mod stdio;
mod toolset;
mod transport;

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
pub use oauth::OAuth;
pub use server::Server;
use session::McpSession;
use toolset::Toolset;

use crate::agent::service::{Service, Session};
use crate::util::{lock, suggest};
use crate::{Error, Tool};

/// A server that has answered, and the tools that it had then. It is cheap to clone.
///
/// A runtime that is given any of its tools takes the connection over: it shares it among all
/// threads, restarts it when it is lost, and ends the server's processes when it shuts down. A
/// second runtime makes a connection of its own.
#[derive(Debug, Clone)]
pub struct Connection {
    server: String,
    toolset: Arc<Toolset>,
}

/// A server as the runtime sees it: something to open sessions with.
struct McpService {
    connector: Arc<Connector>,
    /// The session that listed the tools, until a runtime takes it.
    first: Mutex<Option<Arc<McpSession>>>,
}

/// What all sessions with one server share.
struct Connector {
    server: Server,
    /// Whether the server is known to need the legacy handshake, which saves asking again.
    is_legacy: AtomicBool,
    authorizer: tokio::sync::OnceCell<oauth::Authorizer>,
    changes: listing::Changes,
}

impl Server {
    /// Starts or reaches the server, and lists its tools. An error names it.
    pub async fn connect(self) -> Result<Connection, Error> {
        self.check()?;
        let server = self.name.clone();
        let connector = Arc::new(Connector {
            server: self,
            is_legacy: AtomicBool::new(false),
            authorizer: Default::default(),
            changes: Default::default(),
        });
        let session = McpSession::open(connector.clone())
            .await
            .map_err(Error::Config)?;
        let service = Arc::new(McpService {
            connector,
            first: Mutex::new(Some(session.clone())),
        });
        let toolset = session
            .listing()
            .await
            .and_then(|listing| Toolset::new(&service, &listing.tools, &session.instructions()));
        if toolset.is_err() {
            session.close().await;
        }
        Ok(Connection {
            server,
            toolset: Arc::new(toolset.map_err(Error::Config)?),
        })
    }
}

impl Connection {
    /// The server's name.
    pub fn name(&self) -> &str {
        &self.server
    }

    /// Every tool, each named `SERVER_TOOL`. What a server says of its tools being harmless is not
    /// believed: none is [idempotent](Tool::idempotent) or [needs
    /// approval](Tool::needs_approval) until you say so.
    pub fn tools(&self) -> Vec<Tool> {
        self.toolset.tools.values().cloned().collect()
    }

    /// The tool that the server calls `name`.
    pub fn tool(&self, name: &str) -> Result<Tool, Error> {
        self.toolset.tools.get(name).cloned().ok_or_else(|| {
            let hint = suggest(name, self.toolset.tools.keys().map(String::as_str));
            Error::Config(format!(
                "the MCP server `{}` has no usable tool `{name}`; {hint}",
                self.server
            ))
        })
    }

    /// For each tool that was left out because it is malformed or cannot be called, a sentence that
    /// says why.
    pub fn skipped(&self) -> &[String] {
        &self.toolset.skipped
    }
}

#[async_trait]
impl Service for McpService {
    fn name(&self) -> &str {
        &self.connector.server.name
    }

    async fn open(&self) -> Result<Arc<dyn Session>, String> {
        let first = lock(&self.first).take().filter(|first| !first.is_lost());
        Ok(if let Some(first) = first {
            first
        } else {
            McpSession::open(self.connector.clone()).await?
        })
    }
}
