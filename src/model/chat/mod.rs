//! OpenAI's Chat Completions format, which most model servers speak.

mod decode;
mod encode;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use decode::Assembler;
use futures::StreamExt;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout_at};

use super::http::{self, Endpoint};
use super::retry::{Failure, retrying};
use super::{Embeddings, Model, Progress, Reply, Request};
use crate::{Error, ModelError};

/// How long to wait for the usage and the end marker once a stream has said that it is finished.
const TAIL: Duration = Duration::from_secs(2);

/// A model behind a Chat Completions endpoint. It streams when someone reads the run's events.
///
/// Its clones share their connections and their limit on calls in flight.
///
/// ```
/// # use greenroom::model::ChatCompletions;
/// let model = ChatCompletions::new("https://api.openai.com/v1", "gpt-4o-mini")?.api_key("sk-…");
/// # Ok::<(), greenroom::Error>(())
/// ```
#[derive(Clone)]
pub struct ChatCompletions {
    endpoint: Endpoint,
    name: String,
    in_flight: Arc<Semaphore>,
    retries: usize,
    first_byte_timeout: Duration,
    idle_timeout: Duration,
    reply_bytes: usize,
    /// OpenAI's newer models refuse `max_tokens`, and some other servers refuse its successor.
    is_openai: bool,
}

impl ChatCompletions {
    /// The model `name` at `base_url`, which usually ends in `/v1`.
    pub fn new(base_url: &str, name: impl Into<String>) -> Result<Self, Error> {
        let endpoint = Endpoint::new(base_url)?;
        Ok(Self {
            is_openai: endpoint.origin() == "https://api.openai.com",
            endpoint,
            name: name.into(),
            in_flight: Arc::new(Semaphore::new(256)),
            retries: 2,
            first_byte_timeout: Duration::from_mins(10),
            idle_timeout: Duration::from_mins(2),
            reply_bytes: 64 << 20,
        })
    }

    /// The key to send as a bearer token. It appears in no error and no `Debug` output.
    #[must_use]
    pub fn api_key(mut self, key: impl AsRef<str>) -> Self {
        self.endpoint.set_key(key.as_ref());
        self
    }

    /// How often a passing fault is tried again. Default: 2.
    #[must_use]
    pub fn retries(self, retries: usize) -> Self {
        Self { retries, ..self }
    }

    /// How long to wait for a stream's first event, or for all of a plain reply. Default: 10 minutes.
    #[must_use]
    pub fn first_byte_timeout(self, first_byte_timeout: Duration) -> Self {
        Self { first_byte_timeout, ..self }
    }

    /// How long a stream may be silent between two events. Default: 2 minutes.
    #[must_use]
    pub fn idle_timeout(self, idle_timeout: Duration) -> Self {
        Self { idle_timeout, ..self }
    }

    /// How many calls may be in flight; others wait their turn. Default: 256.
    #[must_use]
    pub fn max_in_flight(self, calls: usize) -> Self {
        Self { in_flight: Arc::new(Semaphore::new(calls.clamp(1, Semaphore::MAX_PERMITS))), ..self }
    }

    /// How many bytes a reply may have on the wire. Default: 64 MiB.
    #[must_use]
    pub fn max_reply_bytes(self, reply_bytes: usize) -> Self {
        Self { reply_bytes, ..self }
    }

    /// Another model of the same provider.
    pub(super) fn sibling(&self, name: &str) -> Self {
        Self { name: name.to_owned(), ..self.clone() }
    }

    /// An embedding model of the same provider.
    pub(super) fn embeddings(&self, name: &str) -> Embeddings {
        Embeddings::at(self.endpoint.clone(), name.to_owned())
    }

    pub(super) fn advise(mut self, on_key: &'static str, on_address: &'static str) -> Self {
        self.endpoint.advice = (on_key, on_address);
        self
    }

    async fn attempt(&self, request: &Request, progress: &Progress) -> Result<Reply, Failure> {
        let _permit = self.in_flight.acquire().await;
        let body = encode::body(&self.name, request, progress.is_watched(), self.is_openai)?;
        let started = Instant::now();
        let response = self.endpoint.post("chat/completions", body, self.first_byte_timeout).await?;
        let mut patience = self.first_byte_timeout.saturating_sub(started.elapsed());
        let mut assembler = Assembler::new(progress);
        // What the server sent counts, not what it was asked for.
        if !http::is_event_stream(&response) {
            return assembler.whole(&http::read_body(response, self.reply_bytes, patience).await?);
        }
        let mut events = pin!(http::events(response, self.reply_bytes));
        let mut tail_end = None;
        loop {
            let next = match tail_end {
                Some(end) => timeout_at(end, events.next()).await.ok().flatten().filter(Result::is_ok),
                None => tokio::time::timeout(patience, events.next()).await.map_err(|_| http::went_quiet(patience))?,
            };
            match next.transpose()? {
                Some(data) if data.trim() == "[DONE]" => return assembler.finish(true),
                Some(data) => assembler.chunk(&data)?,
                None => return assembler.finish(false),
            }
            patience = self.idle_timeout;
            tail_end = tail_end.or_else(|| assembler.is_finished().then(|| Instant::now() + TAIL));
        }
    }
}

#[async_trait]
impl Model for ChatCompletions {
    fn name(&self) -> &str {
        &self.name
    }

    async fn reply(&self, request: &Request, progress: &Progress) -> Result<Reply, ModelError> {
        let explain = |failure| self.endpoint.explain(&self.name, failure);
        retrying(self.retries, progress, || async { self.attempt(request, progress).await.map_err(explain) }).await
    }
}

impl std::fmt::Debug for ChatCompletions {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut fields = f.debug_struct("ChatCompletions");
        fields.field("name", &self.name).field("at", &self.endpoint.origin()).finish_non_exhaustive()
    }
}
