//! A server whose tools agents call. The runtime keeps one session with it open, for all threads.

use std::sync::Arc;

use async_trait::async_trait;
use serde_json::Value;
use tokio::sync::watch;

use super::{Context, Output, ToolError};
use crate::id::InvocationId;

/// A server that a session can be opened with. Its errors name it, and hold no secret.
#[async_trait]
pub(crate) trait Service: Send + Sync {
    fn name(&self) -> &str;

    /// Opens a session, or fails in bounded time.
    async fn open(&self) -> Result<Arc<dyn Session>, String>;
}

#[async_trait]
#[cfg_attr(not(feature = "mcp"), allow(dead_code))]
pub(crate) trait Session: Send + Sync {
    async fn call(&self, cx: &Context, tool: &str, arguments: Value) -> Result<Output, ToolError>;

    /// Gives up what it keeps for a waiting call with this id, or for those within this invocation.
    fn release(&self, ended: &InvocationId);

    fn is_lost(&self) -> bool;

    /// Waits until no more calls can be made, and says why.
    async fn lost(&self) -> String;

    /// Returns once the session's tasks and processes have ended.
    async fn close(&self);
}

/// The state of the runtime's connection to one service.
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

    /// Tells each open session that a call or an invocation has ended.
    pub(crate) fn release(&self, ended: &InvocationId) {
        for (_, state) in &self.0 {
            if let ConnectionState::Open(session) = &*state.borrow() {
                session.release(ended);
            }
        }
    }

    /// Waits while a session is being opened, but not for a service that is down.
    #[cfg(feature = "mcp")]
    pub(crate) async fn session(
        &self,
        service: &Arc<dyn Service>,
    ) -> Result<Arc<dyn Session>, String> {
        let Some((_, state)) = self.0.iter().find(|(known, _)| Arc::ptr_eq(known, service)) else {
            return Err(format!(
                "the runtime was started with no tool of the MCP server `{}`",
                service.name()
            ));
        };
        let mut state = state.subscribe();
        loop {
            match &*state.borrow_and_update() {
                ConnectionState::Open(session) if !session.is_lost() => return Ok(session.clone()),
                ConnectionState::Down(cause) => return Err(cause.clone()),
                ConnectionState::Open(_) | ConnectionState::Opening => {}
            }
            state
                .changed()
                .await
                .map_err(|_| "the runtime has shut down")?;
        }
    }
}
