//! A model server: its address, its format and its rate limits, and the models that it serves.
//!
//! A call goes through three loops. `remote.rs` sends it again without what the server refuses,
//! `retry.rs` sends the same bytes again after a transient failure or an outage, and `throttle.rs`
//! makes each attempt wait for the provider's limits.

mod descriptors;
mod embeddings;
mod endpoint;
mod extras;
mod facts;
mod layout;
mod ollama;
mod outage;
mod probe;
mod profile;
mod refusals;
mod remote;
mod retry;
mod settings;
mod throttle;
mod token;
mod transport;

use std::sync::Arc;
use std::time::Duration;

pub use embeddings::Embeddings;
use endpoint::Endpoint;
use layout::Layout;
use probe::Server;
pub(super) use profile::{PROFILES, Profile};
pub use remote::Remote;
use serde_json::{Map, Value};
pub(super) use settings::{DEFAULT_ANTHROPIC_MODEL, DEFAULT_OPENAI_MODEL};
use throttle::{Rates, Throttle};
pub use token::Token;
use token::TokenSource;
#[cfg(any(feature = "local", feature = "mcp"))]
pub(crate) use transport::http_client;

use super::wire::{Format, Quirk, Quirks, ReadLimits};
use crate::Error;

/// A model server. Its clones and all its models share its connections and its limits.
///
/// Its key, headers and proxy appear in no error and no `Debug` output.
///
/// ```
/// use greenroom::model::{Format, Provider};
///
/// let anthropic = Provider::named("anthropic")?.api_key("sk-…").requests_per_minute(50);
/// let claude = anthropic.model("claude-haiku-5-5");
/// let own = Provider::new(Format::Chat, "http://localhost:8000/v1")?.model("qwen3");
/// # Ok::<(), greenroom::Error>(())
/// ```
#[derive(Clone)]
#[must_use = "a provider does nothing until one of its models is called"]
pub struct Provider {
    /// A known provider's name, or else the host. Reasoning is stored under it.
    name: Arc<str>,
    /// The name that traces show, unless the provider is known only by its address.
    pub(super) label: Option<Arc<str>>,
    format: Format,
    /// Whether the user has chosen the format, so that no model changes it.
    is_format_chosen: bool,
    quirks: Quirks,
    /// The quirks that the user has turned on or off.
    chosen_quirks: Quirks,
    layout: Layout,
    /// Set if the server runs models itself, and can be asked about them.
    server: Option<Server>,
    /// The window that the user has set for all of Ollama's models.
    ollama_window: Option<u64>,
    pub(super) endpoint: Endpoint,
    /// Extra body fields, in the order in which they were given.
    patches: Vec<Map<String, Value>>,
    read_limits: ReadLimits,
    retries: Option<usize>,
    longest_outage: Option<Duration>,
    longest_wait: Duration,
    throttle: Arc<Throttle>,
}

impl Provider {
    /// The server at `url`, which usually ends in `/v1`. At the address of a [known](Self::named)
    /// provider it has that one's quirks.
    pub fn new(format: Format, url: &str) -> Result<Self, Error> {
        let endpoint = Endpoint::new(url)?;
        let profile = Profile::at(endpoint.host());
        Ok(Self {
            name: profile
                .map_or(endpoint.host(), |profile| profile.name)
                .into(),
            label: profile.map(|profile| profile.name.into()),
            format,
            quirks: profile
                .map(|profile| Quirks::of(profile.quirks))
                .unwrap_or_default(),
            is_format_chosen: false,
            chosen_quirks: Quirks::default(),
            layout: Layout::Plain,
            server: None,
            ollama_window: None,
            endpoint,
            patches: Vec::new(),
            read_limits: ReadLimits {
                first: Duration::from_mins(10),
                idle: Duration::from_mins(5),
                bytes: 64 << 20,
            },
            retries: None,
            longest_outage: None,
            longest_wait: Duration::from_mins(2),
            throttle: Throttle::new(Rates {
                in_flight: 256,
                requests: None,
                tokens: None,
            }),
        })
    }

    /// A known provider at its usual address, without a key: `openai`, `anthropic`, `gemini`,
    /// `openrouter`, `groq`, `deepseek`, `mistral`, `vllm`, `llamacpp` or `ollama`. A
    /// [`Catalog`](super::Catalog) also reads their variables.
    pub fn named(name: &str) -> Result<Self, Error> {
        Profile::named(name)?.provider(None)
    }

    /// Like [`named`](Self::named), at another address. `azure` needs one.
    pub fn named_at(name: &str, url: &str) -> Result<Self, Error> {
        Profile::named(name)?.provider(Some(url))
    }

    /// Amazon Bedrock in a region such as `us-east-1`. Its key is a Bedrock API key.
    pub fn bedrock(region: &str) -> Result<Self, Error> {
        Self::named_at("bedrock", &layout::bedrock_url(region)?)
    }

    /// Google's Vertex AI in a location such as `global` or `us-east5`. Its keys expire, so it
    /// needs a [`token_source`](Self::token_source).
    pub fn vertex(project: &str, location: &str) -> Result<Self, Error> {
        Self::named_at("vertex", &layout::vertex_url(project, location)?)
    }

    /// One of its models.
    pub fn model(&self, name: impl Into<String>) -> Remote {
        let name = name.into();
        Remote::new(self.clone().adapted_to(&name), name)
    }

    /// One of its embedding models, behind an OpenAI-compatible `/embeddings`.
    pub fn embeddings(&self, name: impl Into<String>) -> Embeddings {
        Embeddings::new(self.clone(), name.into())
    }

    /// The key, which goes as a bearer token unless the provider wants a header of its own.
    pub fn api_key(mut self, key: impl AsRef<str>) -> Self {
        self.endpoint.set_key(key.as_ref());
        self
    }

    /// Takes its key from `fetch`, for keys that expire. The key goes as a bearer token.
    ///
    /// A token is kept until shortly before it [expires](Token::expires_in), or until the server
    /// refuses it. Then one fetch serves all calls. Tokens are removed from errors, but the error
    /// of `fetch` is shown.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// use greenroom::model::{Provider, Token};
    ///
    /// let vertex = Provider::vertex("my-project", "global")?.token_source(|| async {
    ///     // Another program keeps this file fresh.
    ///     let token = std::fs::read_to_string("/run/secrets/vertex-token")?;
    ///     Ok::<_, std::io::Error>(Token::new(token.trim()).expires_in(Duration::from_mins(10)))
    /// });
    /// # Ok::<(), greenroom::Error>(())
    /// ```
    pub fn token_source<F, E>(mut self, fetch: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Token, E>> + Send + 'static,
        E: Into<Box<dyn std::error::Error + Send + Sync>>,
    {
        self.endpoint.set_tokens(TokenSource::new(Box::new(move || {
            let fetching = fetch();
            Box::pin(async { fetching.await.map_err(Into::into) })
        })));
        self
    }

    /// Lets its key and headers go over plain HTTP to any host. By default they go only to this
    /// machine and to private networks.
    pub fn allow_http(mut self, is_allowed: bool) -> Self {
        self.endpoint.allows_http = is_allowed;
        self
    }

    /// Another of the formats that it speaks.
    pub fn format(self, format: Format) -> Self {
        Self {
            format,
            is_format_chosen: true,
            ..self
        }
    }

    /// Turns a quirk on or off.
    pub fn quirk(self, quirk: Quirk, is_on: bool) -> Self {
        Self {
            quirks: self.quirks.with(quirk, is_on),
            chosen_quirks: self.chosen_quirks.with(quirk, true),
            ..self
        }
    }

    /// Sets a header of every request.
    pub fn header(mut self, name: &str, value: &str) -> Result<Self, Error> {
        self.endpoint.set_header(name, value)?;
        Ok(self)
    }

    /// Merges an object into the body of every request. Null takes a field out, and `tools` are
    /// added to the agent's.
    pub fn body(mut self, fields: Value) -> Result<Self, Error> {
        let Value::Object(fields) = fields else {
            return Err(Error::Config("extra body fields must be an object".into()));
        };
        if let Some(field) = ["messages", "input"]
            .into_iter()
            .find(|field| fields.contains_key(*field))
        {
            return Err(Error::Config(format!(
                "an extra body field cannot be `{field}`, which holds the conversation"
            )));
        }
        self.patches.push(fields);
        Ok(self)
    }

    /// Sends its requests through an HTTP proxy. By default `HTTPS_PROXY`, `HTTP_PROXY` and
    /// `NO_PROXY` are honoured, unless the server is on this machine.
    pub fn proxy(mut self, url: &str) -> Result<Self, Error> {
        self.endpoint.set_proxy(url)?;
        Ok(self)
    }

    /// Uses the host's client, with its own proxy, timeouts and policy on redirects.
    ///
    /// The key then always goes as a bearer token, which reqwest never takes to another origin. A
    /// client that follows redirects does take other [headers](Self::header) along, and the
    /// prompt.
    pub fn client(mut self, client: reqwest::Client) -> Self {
        self.endpoint.set_client(client);
        self
    }

    /// How often a transient failure is retried. A rate limit does not count while other calls get
    /// through. By default it is twice, and then an [outage](Self::longest_outage) is waited out.
    pub fn retries(self, retries: usize) -> Self {
        Self {
            retries: Some(retries),
            ..self
        }
    }

    /// How long a model may be down or overloaded before its calls fail. They wait in one queue, of
    /// which one call at a time tries the server. An address that has never answered is not waited
    /// for. Default: 3 minutes, or none if [`retries`](Self::retries) is set.
    pub fn longest_outage(self, longest: Duration) -> Self {
        Self {
            longest_outage: Some(longest),
            ..self
        }
    }

    /// The longest wait that a server may ask for. A call that is told to wait longer fails at
    /// once. Default: 2 minutes.
    pub fn longest_wait(self, longest_wait: Duration) -> Self {
        Self {
            longest_wait,
            ..self
        }
    }

    /// How long a connection may take. Default: 10 seconds.
    pub fn connect_timeout(mut self, timeout: Duration) -> Self {
        self.endpoint.set_connect_timeout(timeout);
        self
    }

    /// How long to wait for a stream's first event, or for all of a plain reply. Default: 10
    /// minutes.
    pub fn first_byte_timeout(mut self, first: Duration) -> Self {
        self.read_limits.first = first;
        self
    }

    /// How long a stream may go without an event. Keep-alives count only while the model reasons,
    /// for up to 12 times as long. Default: 5 minutes.
    pub fn idle_timeout(mut self, idle: Duration) -> Self {
        self.read_limits.idle = idle;
        self
    }

    /// How many bytes a reply may have on the wire. Default: 64 MiB.
    pub fn max_reply_bytes(mut self, bytes: usize) -> Self {
        self.read_limits.bytes = bytes;
        self
    }

    /// How many calls may be in flight. Others wait, and runs take turns. Default: 256.
    pub fn max_in_flight(self, in_flight: usize) -> Self {
        Self {
            throttle: Throttle::new(Rates {
                in_flight,
                ..self.throttle.rates
            }),
            ..self
        }
    }

    /// How many requests it is sent in any minute, retries included. A tenth of them may go at
    /// once. No limit by default.
    pub fn requests_per_minute(self, requests: u64) -> Self {
        Self {
            throttle: Throttle::new(Rates {
                requests: Some(requests),
                ..self.throttle.rates
            }),
            ..self
        }
    }

    /// How many tokens it reads and writes in any minute. A call counts by an estimate until its
    /// reply gives the true number. No limit by default.
    pub fn tokens_per_minute(self, tokens: u64) -> Self {
        Self {
            throttle: Throttle::new(Rates {
                tokens: Some(tokens),
                ..self.throttle.rates
            }),
            ..self
        }
    }
}

impl std::fmt::Debug for Provider {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut fields = f.debug_struct("Provider");
        fields
            .field("format", &self.format)
            .field("at", &self.endpoint.origin())
            .finish_non_exhaustive()
    }
}
