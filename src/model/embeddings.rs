//! Models that turn text into vectors, for searching long-term memory by meaning.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use serde::Deserialize;
use serde_json::json;

use super::provider::{Errand, Route, Standing, chunks};
use super::wire::{self, Bounds, Failure};
use super::{Progress, Provider};
use crate::{ModelError, ModelErrorKind};

/// A search waits for it, and can do without.
const PATIENCE: Duration = Duration::from_secs(30);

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

/// An embedding model that a [`Provider`] serves.
#[derive(Clone)]
pub struct Embeddings {
    provider: Provider,
    name: String,
    route: Route,
    standing: Arc<Standing>,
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
    pub(super) fn at(provider: Provider, name: String) -> Self {
        Self {
            route: provider.endpoint.route("embeddings", &[]),
            standing: provider.standing(&name),
            provider,
            name,
        }
    }

    async fn attempt(&self, texts: &[&str]) -> Result<(Vec<Vec<f32>>, Option<u64>), Failure> {
        let (request, bounds) = (
            json!({"model": self.name, "input": texts}).to_string(),
            self.provider.bounds,
        );
        let bounds = Bounds {
            first: bounds.first.min(PATIENCE),
            ..bounds
        };
        let (response, receipt) = self
            .provider
            .endpoint
            .post(&self.route, request.into(), bounds.first)
            .await?;
        let body = wire::read_all(chunks(response), bounds)
            .await
            .map_err(|failure| receipt.stamp(failure))?;
        let unreadable = |error| {
            Failure::new(
                ModelErrorKind::BadReply,
                format!("the reply holds no embeddings: {error}"),
            )
        };
        let Body { mut data } = Body::deserialize(&body).map_err(unreadable)?;
        data.sort_by_key(|row| row.index);
        Ok((
            data.into_iter().map(|row| row.embedding).collect(),
            body["usage"]["total_tokens"].as_u64(),
        ))
    }
}

#[async_trait]
impl Embedder for Embeddings {
    fn name(&self) -> &str {
        &self.name
    }

    async fn embed(&self, texts: &[&str]) -> Result<Vec<Vec<f32>>, ModelError> {
        let tokens = texts.iter().map(|text| text.len() as u64 / 4).sum();
        let errand = Errand {
            model: &self.name,
            standing: &self.standing,
            run: &Arc::default(),
            tokens,
            progress: &Progress::default(),
        };
        self.provider.persist(errand, || self.attempt(texts)).await
    }
}

impl std::fmt::Debug for Embeddings {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Embeddings")
            .field("name", &self.name)
            .field("provider", &self.provider)
            .finish()
    }
}
