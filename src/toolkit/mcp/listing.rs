//! A server's list of tools, which is read in each session and whenever the server says that it has
//! changed.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use rmcp::model::{ClientRequest, ListToolsRequest, PaginatedRequestParams, SubscriptionFilter};
use rmcp::service::ServiceError;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::incoming;
use super::session::{McpSession, explain};
use crate::util::{excerpt, list};

const MAX_PAGES: usize = 64;
const MAX_TOOLS: usize = 4096;
/// Keeps a server that always announces a change, or always ends the subscription, from causing a
/// busy loop.
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_mins(1);

/// Counts the signs that a server's tools may have changed.
#[derive(Clone, Default)]
pub(super) struct Changes(watch::Sender<u64>);

impl Changes {
    pub(super) fn note(&self) {
        self.0.send_modify(|count| *count += 1);
    }

    fn count(&self) -> u64 {
        *self.0.borrow()
    }
}

#[derive(Default)]
pub(super) struct Listing {
    /// Each as the server sent it, so that one that is malformed does not hide the others.
    pub(super) tools: Vec<Value>,
    /// The count of changes when it was asked for.
    as_of: Option<u64>,
}

impl Listing {
    fn tool(&self, name: &str) -> Option<&Value> {
        self.tools.iter().find(|tool| tool["name"] == name)
    }
}

impl McpSession {
    /// The server's tools, asked for anew if they may have changed.
    pub(super) async fn listing(&self) -> Result<Arc<Listing>, String> {
        let mut listing = self.listing.lock().await;
        let count = self.connector.changes.count();
        if listing.as_of != Some(count) {
            let fresh = Listing {
                tools: self.list().await?,
                as_of: Some(count),
            };
            if listing.as_of.is_some() {
                self.warn_of_new_tools(&listing, &fresh);
            }
            *listing = Arc::new(fresh);
        }
        Ok(listing.clone())
    }

    /// The schema that the tool has now. Fails if the server has withdrawn the tool.
    pub(super) async fn schema_of(&self, name: &str) -> Result<Value, String> {
        // A server that cannot list its tools just now may still run them.
        let listing = match self.listing().await {
            Ok(listing) => listing,
            Err(_) => self.listing.lock().await.clone(),
        };
        if let Some(tool) = listing.tool(name) {
            return Ok(tool["inputSchema"].clone());
        }
        // Not every server says when a tool is back.
        self.connector.changes.note();
        let listing = self.listing().await?;
        let withdrawn = || {
            self.connector
                .server
                .error_text(&format!("has withdrawn its tool `{}`", excerpt(name, 128)))
        };
        Ok(listing.tool(name).ok_or_else(withdrawn)?["inputSchema"].clone())
    }

    /// Keeps the list current for as long as it is polled.
    pub(super) async fn follow_changes(&self) -> std::convert::Infallible {
        let relist = async {
            let mut changes = self.connector.changes.0.subscribe();
            loop {
                if let Err(fault) = self.listing().await {
                    tracing::warn!(parent: None, "{fault}");
                    self.needs_probe.notify_one();
                }
                changes.changed().await.ok();
                sleep(SHORTEST_PAUSE).await;
            }
        };
        tokio::join!(relist, self.subscribe()).0
    }

    /// In the stateless revision, a server announces changes only to a client that subscribes.
    async fn subscribe(&self) {
        let Some(info) = self.service.peer_info() else {
            return;
        };
        let announces = info
            .capabilities
            .tools
            .as_ref()
            .is_some_and(|tools| tools.list_changed == Some(true));
        if info.protocol_version.has_initialize() || !announces {
            return;
        }
        let mut pause = SHORTEST_PAUSE;
        loop {
            match self
                .service
                .listen(SubscriptionFilter::builder().tools_list_changed().build())
                .await
            {
                Ok(mut subscription) => {
                    // What changed before the subscription began was not announced.
                    self.connector.changes.note();
                    while let Ok(Some(_)) = subscription.next().await {
                        self.connector.changes.note();
                        pause = SHORTEST_PAUSE;
                    }
                }
                Err(ServiceError::McpError(_)) => return,
                Err(_) => {}
            }
            sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    fn warn_of_new_tools(&self, old: &Listing, fresh: &Listing) {
        let known: HashSet<_> = names(&old.tools).collect();
        let added: Vec<_> = names(&fresh.tools)
            .filter(|name| !known.contains(name))
            .collect();
        if !added.is_empty() {
            let news = format!(
                "has new tools, which agents can get when the team next starts: {}",
                list(added)
            );
            tracing::warn!(parent: None, "{}", self.connector.server.error_text(&news));
        }
    }

    async fn list(&self) -> Result<Vec<Value>, String> {
        let mut tools = Vec::new();
        let mut cursor = None;
        let mut cursors = HashSet::new();
        while tools.len() <= MAX_TOOLS && cursors.len() < MAX_PAGES {
            let (mut page, next) = self.page(cursor).await?;
            let is_repeated = next
                .as_ref()
                .is_some_and(|next| !cursors.insert(next.clone()));
            if is_repeated {
                let known: HashSet<_> = names(&tools).collect();
                page.retain(|tool| !known.contains(tool["name"].as_str().unwrap_or_default()));
            }
            tools.extend(page);
            if (next.is_none() || is_repeated) && tools.len() <= MAX_TOOLS {
                return Ok(tools);
            }
            cursor = next;
        }
        Err(self.connector.server.error_text(&format!(
            "lists more than {MAX_TOOLS} tools or {MAX_PAGES} pages of them"
        )))
    }

    /// The tools of one page, and the cursor of the next.
    async fn page(&self, cursor: Option<String>) -> Result<(Vec<Value>, Option<String>), String> {
        let server = &self.connector.server;
        let ask = || async {
            let params = PaginatedRequestParams::default().with_cursor(cursor.clone());
            let request = ClientRequest::ListToolsRequest(ListToolsRequest::with_param(params));
            let answer = timeout(server.connect_timeout, self.service.send_request(request)).await;
            answer.unwrap_or(Err(ServiceError::Timeout {
                timeout: server.connect_timeout,
            }))
        };
        let page = self.connector.authorized(ask).await?;
        let mut page = json!(page.map_err(|error| {
            server.error_text(&format!("did not list its tools: {}", explain(&error)))
        })?);
        let Some(Value::Array(tools)) = page.get_mut("tools").map(Value::take) else {
            return Err(server.error_text("answered without a list of tools"));
        };
        Ok((
            tools.into_iter().map(incoming::original).collect(),
            page["nextCursor"].as_str().map(str::to_owned),
        ))
    }
}

fn names(tools: &[Value]) -> impl Iterator<Item = &str> {
    tools
        .iter()
        .map(|tool| tool["name"].as_str().unwrap_or_default())
}
