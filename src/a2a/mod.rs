//! Agents of other teams and frameworks, over [A2A](https://a2a-protocol.org) 1.0.
//!
//! ```
//! use greenroom::{Agent, a2a::RemoteAgent};
//!
//! # fn team(token: &str) -> Result<Agent, greenroom::Error> {
//! let pricing = RemoteAgent::new("https://pricing.example.com")?
//!     .header("Authorization", format!("Bearer {token}"))?
//!     .into_agent("pricing")
//!     .description("Quotes prices.");
//! # Ok(
//! Agent::new("shop").subagent(pricing)
//! # ) }
//! ```
//!
//! A remote agent is a [workflow](crate::Agent::workflow) on this crate's public API, so a host could
//! have written it.

mod call;
mod client;
mod failure;
mod reply;
mod retry;
pub(crate) mod wire;

use std::sync::Arc;
use std::time::Duration;

use client::Client;
use reqwest::Url;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};

use crate::{Agent, Error};

/// Where a remote agent is, and how it is called.
#[derive(Clone)]
#[must_use = "it does nothing until it is made an agent"]
pub struct RemoteAgent {
    card: Url,
    headers: HeaderMap,
    request_timeout: Duration,
    reconnect_timeout: Duration,
}

impl RemoteAgent {
    /// The agent whose card is at `/.well-known/agent-card.json` under `url`, or at `url` itself if
    /// that ends with `.json`. No request goes to another origin than this.
    pub fn new(url: &str) -> Result<Self, Error> {
        let parsed = Url::parse(url.trim()).ok();
        let Some(mut card) = parsed.filter(|url| matches!(url.scheme(), "http" | "https")) else {
            let why = "a remote agent needs a URL such as https://pricing.example.com";
            return Err(Error::Config(why.into()));
        };
        if !card.username().is_empty() || card.password().is_some() {
            let why = "a remote agent's URL may hold no credentials; give them in a header";
            return Err(Error::Config(why.into()));
        }
        if !card.path().ends_with(".json") {
            let base = card.path().trim_end_matches('/');
            card.set_path(&format!("{base}{}", wire::CARD_PATH));
        }
        Ok(Self {
            card,
            headers: HeaderMap::new(),
            request_timeout: Duration::from_secs(30),
            reconnect_timeout: Duration::from_mins(1),
        })
    }

    /// Sends this header with every request.
    pub fn header(mut self, name: &str, value: impl AsRef<str>) -> Result<Self, Error> {
        let illegal = || {
            let name = name.escape_debug();
            Error::Config(format!(
                "the name or the value of the header `{name}` has a character that HTTP forbids"
            ))
        };
        let mut value = HeaderValue::try_from(value.as_ref().trim()).map_err(|_| illegal())?;
        value.set_sensitive(true);
        let name = HeaderName::try_from(name).map_err(|_| illegal())?;
        self.headers.insert(name, value);
        Ok(self)
    }

    /// How long a request for its card or about a task may take. Default: 30 seconds. The reply to a
    /// message may be the answer itself, so that has the agent's [`timeout`](Agent::timeout).
    pub fn request_timeout(self, request_timeout: Duration) -> Self {
        Self {
            request_timeout,
            ..self
        }
    }

    /// How long it may be out of reach once it may have begun a task, as while it restarts.
    /// Default: a minute.
    pub fn reconnect_timeout(self, reconnect_timeout: Duration) -> Self {
        Self {
            reconnect_timeout,
            ..self
        }
    }

    /// An agent like any other, each call of which is one task at the remote. Nothing is sent before
    /// its first call.
    pub fn into_agent(self, name: impl AsRef<str>) -> Agent {
        let client = Arc::new(Client::new(self));
        let canceller = client.clone();
        Agent::workflow(name, move |flow| call::run(client.clone(), flow))
            .cleanup(move |begun| call::cancel(canceller.clone(), begun))
    }

    /// What errors may say of its address, whose path and query may be secret.
    fn origin(&self) -> String {
        self.card.origin().ascii_serialization()
    }
}

impl std::fmt::Debug for RemoteAgent {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("RemoteAgent").field(&self.origin()).finish()
    }
}
