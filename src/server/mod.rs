//! A runtime over HTTP: threads, runs and their events, an OpenAI-compatible endpoint, and a console.
//!
//! ```no_run
//! # async fn run(runtime: greenroom::Runtime) -> Result<(), greenroom::Error> {
//! let agents = greenroom::server::Server::new(runtime).token("a long random secret").router();
//! let app = axum::Router::new().nest("/agents", agents);
//! # Ok(())
//! # }
//! ```

mod access;
mod api;
mod console;
mod extract;
mod fault;
mod guard;
mod openai;
mod runs;
mod tapes;
mod threads;
mod tree;

use std::sync::Arc;

pub use access::Caller;
use access::Claims;
use axum::Router;
use axum::http::HeaderMap;
use futures::FutureExt;
use futures::future::BoxFuture;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use tapes::Tapes;

use crate::Runtime;

type Authenticator = Box<dyn Fn(HeaderMap) -> BoxFuture<'static, Option<Caller>> + Send + Sync>;

/// The routes for one runtime. Without a [token](Self::token) or [authentication](Self::authenticate) they answer only
/// requests that are addressed to `localhost` or a loopback address, and take each for an operator's. That keeps web pages
/// out, but no program that can connect, so serve such routes on a loopback address alone.
#[must_use = "a server does nothing until its router is served"]
pub struct Server {
    runtime: Runtime,
    authenticator: Option<Authenticator>,
    jaeger: Option<String>,
    body_bytes: usize,
    claims: Claims,
    tapes: Tapes,
}

type App = axum::extract::State<Arc<Server>>;

impl Server {
    /// A server for `runtime`.
    pub fn new(runtime: Runtime) -> Self {
        Self {
            runtime,
            authenticator: None,
            jaeger: None,
            body_bytes: 8 << 20,
            claims: Claims::default(),
            tapes: Tapes::default(),
        }
    }

    /// Lets in whoever has this bearer token, as an operator. A blank one lets nobody in.
    pub fn token(self, token: impl AsRef<str>) -> Self {
        let expected = Sha256::digest(token.as_ref().trim());
        self.authenticate(move |headers| {
            let given = headers.get("authorization").and_then(|value| value.to_str().ok()?.trim().split_once(' '));
            let is_right = |(scheme, token): &(&str, &str)| {
                scheme.eq_ignore_ascii_case("bearer")
                    && bool::from(Sha256::digest(token.trim()).as_slice().ct_eq(&expected))
            };
            std::future::ready(given.filter(is_right).map(|_| Caller::operator("operator")))
        })
    }

    /// Asks `caller` who sends each request, in place of a token. `None` is answered with 401.
    pub fn authenticate<F>(self, caller: impl Fn(HeaderMap) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Option<Caller>> + Send + 'static,
    {
        Self { authenticator: Some(Box::new(move |headers| caller(headers).boxed())), ..self }
    }

    /// Where Jaeger's pages are, for the console to link each run to its trace.
    pub fn jaeger(self, url: impl Into<String>) -> Self {
        Self { jaeger: Some(url.into()), ..self }
    }

    /// How many bytes a request's body may have. Default: 8 MiB.
    pub fn max_body_bytes(self, body_bytes: usize) -> Self {
        Self { body_bytes, ..self }
    }

    /// The routes, to serve or to nest under any path.
    pub fn router(self) -> Router {
        let server = Arc::new(self);
        let guarded = api::routes().route_layer(axum::middleware::from_fn_with_state(server.clone(), guard::guard));
        guarded.merge(console::routes()).method_not_allowed_fallback(fault::wrong_method).with_state(server)
    }
}

impl std::fmt::Debug for Server {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Server").field("runtime", &self.runtime).finish_non_exhaustive()
    }
}
