//! Models that turn text into vectors, for searching long-term memory by meaning.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use serde::Deserialize;
use serde_json::json;

use super::Progress;
use super::http::{self, Endpoint};
use super::retry::{Failure, retrying};
use crate::{Error, ModelError, ModelErrorKind};

const PATIENCE: Duration = Duration::from_secs(30);
const REPLY_BYTES: usize = 64 << 20;

/// Anything that can turn texts into vectors.
#[async_trait]
pub trait Embedder: Send + Sync + 'static {
    /// It is stored with each vector, and only vectors with the same name and length are compared.
    fn name(&self) -> &str;

    /// One vector for each text, in order.
    async fn embed(&self, texts: &[&str]) -> Result<Vec<Vec<f32>>, ModelError>;

    /// The cosine similarity below which two texts count as unrelated.
    fn threshold(&self) -> f32 {
        0.3
    }
}

#[async_trait]
impl<E: Embedder + ?Sized> Embedder for Arc<E> {
    fn name(&self) -> &str {
        E::name(self)
    }

    async fn embed(&self, texts: &[&str]) -> Result<Vec<Vec<f32>>, ModelError> {
        E::embed(self, texts).await
    }

    fn threshold(&self) -> f32 {
        E::threshold(self)
    }
}

/// An embedding model behind an OpenAI-compatible `/embeddings` endpoint.
#[derive(Clone)]
pub struct Embeddings {
    endpoint: Endpoint,
    name: String,
}

#[derive(Deserialize)]
struct Body {
    data: Vec<Row>,
}

#[derive(Deserialize)]
struct Row {
    index: Option<usize>,
    embedding: Vec<f32>,
}

impl Embeddings {
    /// The model `name` at `base_url`, which usually ends in `/v1`.
    pub fn new(base_url: &str, name: impl Into<String>) -> Result<Self, Error> {
        Ok(Self::at(Endpoint::new(base_url)?, name.into()))
    }

    pub(super) fn at(endpoint: Endpoint, name: String) -> Self {
        Self { endpoint, name }
    }

    /// The key to send as a bearer token. It appears in no error and no `Debug` output.
    #[must_use]
    pub fn api_key(mut self, key: impl AsRef<str>) -> Self {
        self.endpoint.set_key(key.as_ref());
        self
    }

    async fn attempt(&self, texts: &[&str]) -> Result<Vec<Vec<f32>>, Failure> {
        let request = json!({"model": self.name, "input": texts}).to_string();
        let response = self.endpoint.post("embeddings", request.into(), PATIENCE).await?;
        let body = http::read_body(response, REPLY_BYTES, PATIENCE).await?;
        let unreadable =
            |error| Failure::new(ModelErrorKind::BadReply, format!("the reply holds no embeddings: {error}"));
        let Body { mut data } = serde_json::from_slice(&body).map_err(unreadable)?;
        data.sort_by_key(|row| row.index);
        Ok(data.into_iter().map(|row| row.embedding).collect())
    }
}

#[async_trait]
impl Embedder for Embeddings {
    fn name(&self) -> &str {
        &self.name
    }

    async fn embed(&self, texts: &[&str]) -> Result<Vec<Vec<f32>>, ModelError> {
        let explain = |failure| self.endpoint.explain(&self.name, failure);
        retrying(2, &Progress::default(), || async { self.attempt(texts).await.map_err(explain) }).await
    }
}

impl std::fmt::Debug for Embeddings {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Embeddings").field("name", &self.name).field("at", &self.endpoint.origin()).finish()
    }
}
