//! A server whose tools agents call. The runtime keeps one session with it open, for all threads.

use std::sync::Arc;

use async_trait::async_trait;
use serde_json::Value;
use tokio::sync::watch;

use super::{Context, Output, ToolError};

/// Errors are text that names the server and holds no secret.
#[async_trait]
pub(crate) trait Service: Send + Sync {
    fn name(&self) -> &str;

    /// Ends in bounded time.
    async fn open(&self) -> Result<Arc<dyn Session>, String>;
}

#[async_trait]
#[cfg_attr(not(feature = "mcp"), allow(dead_code))]
pub(crate) trait Session: Send + Sync {
    async fn call(&self, cx: &Context, tool: &str, arguments: Value) -> Result<Output, ToolError>;

    fn is_lost(&self) -> bool;

    /// Waits until no more calls can be made, and says why.
    async fn lost(&self) -> String;

    /// Returns when nothing is left of it.
    async fn close(&self);
}

/// Where the runtime stands with one service.
#[derive(Clone)]
#[cfg_attr(not(feature = "mcp"), allow(dead_code))]
pub(crate) enum ConnectionState {
    Opening,
    Open(Arc<dyn Session>),
    Down(String),
}

/// The services of one runtime.
pub(crate) struct ConnectionStates(
    pub(crate) Vec<(Arc<dyn Service>, watch::Sender<ConnectionState>)>,
);

impl ConnectionStates {
    pub(crate) fn new(services: &[Arc<dyn Service>]) -> Self {
        Self(
            services
                .iter()
                .map(|service| {
                    (
                        service.clone(),
                        watch::Sender::new(ConnectionState::Opening),
                    )
                })
                .collect(),
        )
    }

    /// Waits while a session is being opened, but not for a service that is down.
    #[cfg(feature = "mcp")]
    pub(crate) async fn session(
        &self,
        service: &Arc<dyn Service>,
    ) -> Result<Arc<dyn Session>, String> {
        let Some((_, line)) = self.0.iter().find(|(known, _)| Arc::ptr_eq(known, service)) else {
            return Err(format!(
                "the runtime was started with no tool of the MCP server `{}`",
                service.name()
            ));
        };
        let mut line = line.subscribe();
        loop {
            match &*line.borrow_and_update() {
                ConnectionState::Open(session) if !session.is_lost() => return Ok(session.clone()),
                ConnectionState::Down(cause) => return Err(cause.clone()),
                ConnectionState::Open(_) | ConnectionState::Opening => {}
            }
            line.changed()
                .await
                .map_err(|_| "the runtime has shut down")?;
        }
    }
}
