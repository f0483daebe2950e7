//! The embedded model, which runs in this process on candle.

mod attention;
mod batch;
mod calls;
mod download;
mod draft;
mod embedder;
mod engine;
mod files;
mod generation;
mod grammar;
mod guess;
mod hub;
mod llama;
mod logits;
mod prefixes;
mod prompt;
mod quantize;
mod sequence;
#[cfg(test)]
mod tests;
mod vocabulary;

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
pub use embedder::LocalEmbedder;
use engine::Engine;
use tokio::sync::OnceCell;

use super::attachments::{Importance, importance};
use super::progress::Progress;
use super::request::{Reply, Request};
use super::traits::Model;
use crate::util::causes;
use crate::{ModelError, ModelErrorKind};

type BoxError = Box<dyn std::error::Error + Send + Sync>;
type Report = Arc<dyn Fn(Loading) + Send + Sync>;

/// A small Llama-style model with the ChatML template, such as SmolLM2, run on this machine's CPU.
///
/// It runs on threads of its own, and writes a few replies at once. Its clones share the loaded weights.
#[derive(Clone)]
pub struct Local {
    source: String,
    cache: Option<PathBuf>,
    engine: Arc<OnceCell<Engine>>,
}

/// How far [`Local::load`] has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Loading {
    /// Another process is fetching the same model.
    Waiting,
    /// Fetching one file, counted in bytes.
    #[allow(missing_docs)]
    #[non_exhaustive]
    Downloading { done: u64, total: u64 },
    /// Converting the weights, counted in tensors.
    #[allow(missing_docs)]
    #[non_exhaustive]
    Quantizing { done: u64, total: u64 },
    /// Reading the weights into memory.
    Reading,
}

impl Local {
    /// The model that is used when no other is configured.
    pub const DEFAULT: &str = "HuggingFaceTB/SmolLM2-1.7B-Instruct";

    /// The model in a GGUF file, in a folder of safetensors, or in a Hugging Face repository named
    /// `OWNER/NAME`. Nothing is read yet.
    pub fn new(source: impl Into<String>) -> Self {
        Self {
            source: source.into(),
            cache: None,
            engine: Arc::default(),
        }
    }

    /// Where quantized weights are kept. Default: `GREENROOM_CACHE`, or `greenroom` in the user's
    /// cache folder.
    #[must_use]
    pub fn cache(self, folder: impl Into<PathBuf>) -> Self {
        Self {
            cache: Some(folder.into()),
            ..self
        }
    }

    /// Fetches, quantizes and reads the model, as far as that has not been done. The first call
    /// does so too, silently.
    ///
    /// A download that was broken off goes on where it stopped.
    pub async fn load(
        &self,
        report: impl Fn(Loading) + Send + Sync + 'static,
    ) -> Result<(), ModelError> {
        self.engine(Arc::new(report)).await.map(drop)
    }

    async fn engine(&self, report: Report) -> Result<&Engine, ModelError> {
        let load = || async {
            let file = files::gguf(&self.source, self.cache.clone(), &report).await?;
            report(Loading::Reading);
            Engine::start(file).await
        };
        self.engine
            .get_or_try_init(load)
            .await
            .map_err(|error: BoxError| {
                let advice = "To use another model, set OPENAI_API_KEY, or run Ollama and set \
                              GREENROOM_MODEL=ollama:NAME";
                let message = format!(
                    "the embedded model `{}` cannot be loaded: {}. {advice}",
                    self.source,
                    causes(&*error)
                );
                ModelError::new(ModelErrorKind::Unavailable, message)
            })
    }
}

#[async_trait]
impl Model for Local {
    fn name(&self) -> &str {
        &self.source
    }

    fn provider(&self) -> &str {
        "local"
    }

    async fn context_window(&self) -> Option<u64> {
        Some(llama::WINDOW as u64)
    }

    async fn reply(&self, request: &Request, progress: &Progress) -> Result<Reply, ModelError> {
        if importance(request).contains(&Importance::Required) {
            return Err(ModelError::new(
                ModelErrorKind::Rejected,
                "the embedded model takes no images or PDFs",
            ));
        }
        let reply = self
            .engine(Arc::new(drop))
            .await?
            .reply(request, progress)
            .await?;
        Ok(Reply {
            cost: Some(0.0),
            ..reply
        })
    }
}

impl std::fmt::Debug for Local {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Local")
            .field("source", &self.source)
            .field("loaded", &self.engine.initialized())
            .finish()
    }
}
