//! An embedding model of a provider, for searching long-term memory by meaning.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use serde::Deserialize;
use serde_json::json;

use super::Provider;
use super::endpoint::Route;
use super::retry::{CallInfo, Success};
use super::throttle::ModelLimits;
use super::transport::chunks;
use crate::model::progress::Progress;
use crate::model::traits::Embedder;
use crate::model::wire::{self, Deadline, Failure};
use crate::{ModelError, ModelErrorKind};

/// Shorter than a model's timeout, because a search waits for the vectors and can do without them.
const TIMEOUT: Duration = Duration::from_secs(30);

/// An embedding model that a [`Provider`] serves.
#[derive(Clone)]
pub struct Embeddings {
    provider: Provider,
    name: String,
    route: Route,
    limits: Arc<ModelLimits>,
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
    pub(super) fn new(mut provider: Provider, name: String) -> Self {
        // For the same reason as `TIMEOUT`.
        provider.longest_outage = Some(Duration::ZERO);
        Self {
            route: provider.endpoint.route("embeddings"),
            limits: provider.throttle.model_limits(&name),
            provider,
            name,
        }
    }

    async fn attempt(&self, texts: &[&str]) -> Result<Success<Vec<Vec<f32>>>, Failure> {
        let request = json!({"model": self.name, "input": texts}).to_string();
        let limits = self.provider.read_limits;
        let mut deadline = Deadline::after(limits.first.min(TIMEOUT));
        let endpoint = &self.provider.endpoint;
        let (response, info) = endpoint
            .post(&self.route, request.into(), &mut deadline)
            .await?;
        let body = wire::read_json(chunks(response), limits, deadline)
            .await
            .map_err(|failure| info.attach_to(failure))?;
        let Body { mut data } = Body::deserialize(&body).map_err(|error| {
            let message = format!("the reply holds no embeddings: {error}");
            Failure::new(ModelErrorKind::BadReply, message)
        })?;
        data.sort_by_key(|row| row.index);
        Ok(Success {
            value: data.into_iter().map(|row| row.embedding).collect(),
            used_tokens: body["usage"]["total_tokens"].as_u64(),
        })
    }
}

#[async_trait]
impl Embedder for Embeddings {
    fn name(&self) -> &str {
        &self.name
    }

    async fn embed(&self, texts: &[&str]) -> Result<Vec<Vec<f32>>, ModelError> {
        let call = CallInfo {
            model: &self.name,
            limits: &self.limits,
            run: &Arc::default(),
            estimated_tokens: texts.iter().map(|text| text.len() as u64 / 4).sum(),
            progress: &Progress::default(),
        };
        let outcome = self
            .provider
            .with_retries(call, || self.attempt(texts))
            .await;
        outcome.map_err(|failure| failure.error)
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
