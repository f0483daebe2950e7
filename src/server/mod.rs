//! A runtime over HTTP: threads, runs and their events, A2A, AG-UI, OpenAI's two APIs, and a
//! console.
//!
//! ```no_run
//! # async fn run(runtime: greenroom::Runtime) -> Result<(), greenroom::Error> {
//! let agents = greenroom::server::Server::new(runtime).token("a long random secret").router();
//! let app = axum::Router::new().nest("/agents", agents);
//! # Ok(())
//! # }
//! ```
//!
//! The server uses only this crate's public API, so a host could have written it.

mod a2a;
mod access;
mod ag_ui;
mod auth;
mod chat_messages;
mod commands;
mod console;
mod error;
mod extract;
mod follow;
mod followers;
mod list;
mod listener;
mod middleware;
mod model_calls;
mod openai;
mod openapi;
mod origin;
mod owner_reply;
mod pending;
mod probes;
mod rejected;
mod routes;
mod run_state;
mod runs;
mod schedules;
mod spans;
mod sse;
mod team;
mod thread_events;
mod threads;
mod wait_text;
mod waits;

use std::sync::Arc;
use std::time::Duration;

pub use access::Caller;
use access::Reservations;
use auth::Auth;
use axum::http::HeaderMap;
pub use error::ApiError;
use followers::Followers;
use futures::FutureExt;
pub use listener::Listener;
pub use origin::Origin;
use pending::PendingRuns;
use probes::StoreHealth;
use rejected::RejectedRuns;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use crate::{Error, Runtime};

/// How long a client may keep the server waiting for the next part of a request, or for room to
/// respond.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(20);
/// The room in a body besides that for attachments.
const MAX_TEXT_BYTES: usize = 8 << 20;
const MIN_TOKEN_LENGTH: usize = 16;
/// Proxies refuse much longer headers.
const MAX_TOKEN_LENGTH: usize = 4096;

/// The routes for one runtime. They let nobody in until they are given a [token](Self::token) or
/// [authentication](Self::authenticate), or are told to need [none](Self::no_token).
#[must_use = "a server does nothing until its router is served"]
pub struct Server {
    runtime: Runtime,
    auth: Auth,
    origins: Vec<Origin>,
    public_url: Option<String>,
    jaeger: Option<String>,
    max_body_bytes: usize,
    reservations: Reservations,
    followers: Followers,
    rejected: RejectedRuns,
    pending: PendingRuns,
    health: Arc<StoreHealth>,
}

type ServerState = axum::extract::State<Arc<Server>>;

impl Server {
    /// A server for `runtime`.
    pub fn new(runtime: Runtime) -> Self {
        let base64_bytes = runtime.max_attachment_bytes().div_ceil(3).saturating_mul(4);
        Self {
            auth: Auth::DenyAll("it needs one of `token`, `authenticate` and `no_token`".into()),
            origins: Vec::new(),
            public_url: None,
            jaeger: None,
            max_body_bytes: MAX_TEXT_BYTES.saturating_add(base64_bytes),
            reservations: Reservations::default(),
            followers: Followers::default(),
            rejected: RejectedRuns::default(),
            pending: PendingRuns::new(),
            health: Arc::default(),
            runtime,
        }
    }

    /// Fails unless `token` is fit to be a [token](Self::token): 16 to 4,096 printable ASCII
    /// characters.
    pub fn check_token(token: &str) -> Result<(), Error> {
        let token = token.trim();
        let problem = if !token
            .bytes()
            .all(|byte| byte == b' ' || byte.is_ascii_graphic())
        {
            "has a character that is not printable ASCII, so no client could send it".to_owned()
        } else if !(MIN_TOKEN_LENGTH..=MAX_TOKEN_LENGTH).contains(&token.len()) {
            format!("must have {MIN_TOKEN_LENGTH} to {MAX_TOKEN_LENGTH} characters")
        } else {
            return Ok(());
        };
        Err(Error::Config(format!("the token {problem}")))
    }

    /// Lets in whoever has this bearer token, as an operator. One that fails
    /// [`check_token`](Self::check_token) lets nobody in.
    pub fn token(self, token: impl AsRef<str>) -> Self {
        if let Err(error) = Self::check_token(token.as_ref()) {
            return Self {
                auth: Auth::DenyAll(error.to_string()),
                ..self
            };
        }
        let expected = Sha256::digest(token.as_ref().trim());
        self.authenticate(move |headers| {
            let is_valid = auth::bearer_token(&headers)
                .is_some_and(|given| Sha256::digest(given).as_slice().ct_eq(&expected).into());
            std::future::ready(is_valid.then(|| Caller::operator("operator")))
        })
    }

    /// Asks `caller` who sends each request, in place of a token. `None` is answered with 401.
    pub fn authenticate<F>(self, caller: impl Fn(HeaderMap) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Option<Caller>> + Send + 'static,
    {
        Self {
            auth: Auth::Credentials(Box::new(move |headers| caller(headers).boxed())),
            ..self
        }
    }

    /// Takes every user and program on this machine for an operator. Web pages are kept out, and so
    /// are requests that a proxy marks as forwarded. Serve such routes on a loopback address
    /// alone.
    pub fn no_token(self) -> Self {
        Self {
            auth: Auth::LocalOnly,
            ..self
        }
    }

    /// Lets the pages of this origin use the server. They still need its credentials, and the browser
    /// sends its cookies with them. By default no other origin may.
    pub fn allow_origin(mut self, origin: Origin) -> Self {
        self.origins.push(origin);
        self
    }

    /// The address at which clients reach these routes, for the A2A card. By default it is taken
    /// from each request's `Host` and `X-Forwarded-Proto`.
    pub fn public_url(self, url: impl Into<String>) -> Self {
        Self {
            public_url: Some(url.into()),
            ..self
        }
    }

    /// Where Jaeger's pages are, for the console to link each run to its trace.
    pub fn jaeger(self, url: impl Into<String>) -> Self {
        Self {
            jaeger: Some(url.into()),
            ..self
        }
    }

    /// How many bytes a request's body may have. Default: 8 MiB, and what the runtime's limit on
    /// [attachments](crate::Limits::attachment_bytes) comes to in base64.
    pub fn max_body_bytes(self, max_body_bytes: usize) -> Self {
        Self {
            max_body_bytes,
            ..self
        }
    }
}

impl std::fmt::Debug for Server {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Server")
            .field("runtime", &self.runtime)
            .finish_non_exhaustive()
    }
}
