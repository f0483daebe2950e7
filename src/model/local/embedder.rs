//! A sentence-embedding model of the BERT family, which runs in this process on candle.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use candle_core::{DType, Device, Tensor};
use candle_nn::VarBuilder;
use candle_transformers::models::bert::{BertModel, Config};
use tokenizers::{Tokenizer, TruncationParams};
use tokio::sync::{Mutex, OnceCell};

use super::{BoxError, Loading, Report, files};
use crate::model::traits::Embedder;
use crate::util::causes;
use crate::{ModelError, ModelErrorKind};

const MAX_TOKENS: usize = 256;
/// After a failed download, the next waits this many times as long as the failure took. So a hub
/// that is slow to fail does not hold up every search, while a failure that came at once, as for
/// want of a file descriptor, is soon retried.
const COOLDOWN_FACTOR: u32 = 20;
const MAX_COOLDOWN: Duration = Duration::from_mins(10);

/// A BERT model whose token vectors are averaged, as sentence-transformers' MiniLM models are, run
/// on this machine's CPU.
///
/// It is read at its first use, and works on one call at a time. Its clones share the weights.
#[derive(Clone)]
pub struct LocalEmbedder {
    source: String,
    cache: Option<PathBuf>,
    encoder: Arc<OnceCell<Arc<Mutex<Encoder>>>>,
    /// After a failed download: when the next may start, and the error.
    outage: Arc<Mutex<Option<(Instant, String)>>>,
}

struct Encoder {
    tokenizer: Tokenizer,
    model: BertModel,
}

impl LocalEmbedder {
    /// The model that is used when no other is configured. It knows some fifty languages, and takes
    /// 480 MB.
    pub const DEFAULT: &str = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2";

    /// The model in a folder, or in a Hugging Face repository named `OWNER/NAME`. Nothing is read
    /// yet.
    pub fn new(source: impl Into<String>) -> Self {
        Self {
            source: source.into(),
            cache: None,
            encoder: Arc::default(),
            outage: Arc::default(),
        }
    }

    /// Where downloads are kept. Default: as for [`Local`](super::Local::cache).
    #[must_use]
    pub fn cache(self, folder: impl Into<PathBuf>) -> Self {
        Self {
            cache: Some(folder.into()),
            ..self
        }
    }

    /// Downloads the model unless that has been done. The first call does so too, silently. After a
    /// failure, no download starts for twenty times as long as the failure took, or at most ten
    /// minutes.
    pub async fn fetch(
        &self,
        report: impl Fn(Loading) + Send + Sync + 'static,
    ) -> Result<(), ModelError> {
        self.folder(Arc::new(report))
            .await
            .map(drop)
            .map_err(|error| self.error(&error))
    }

    async fn folder(&self, report: Report) -> Result<PathBuf, BoxError> {
        let mut outage = self.outage.lock().await;
        if let Some((_, cause)) = outage.as_ref().filter(|(until, _)| Instant::now() < *until) {
            return Err(cause.clone().into());
        }
        let started = Instant::now();
        let folder = files::published(&self.source, self.cache.clone(), &report).await;
        if let Err(error) = &folder {
            let cooldown = (started.elapsed() * COOLDOWN_FACTOR).min(MAX_COOLDOWN);
            *outage = Some((Instant::now() + cooldown, causes(&**error)));
        }
        folder
    }

    async fn vectors(&self, texts: Vec<String>) -> Result<Vec<Vec<f32>>, BoxError> {
        let load = || async {
            let folder = self.folder(Arc::new(drop)).await?;
            let encoder = tokio::task::spawn_blocking(move || Encoder::read(&folder)).await??;
            Ok::<_, BoxError>(Arc::new(Mutex::new(encoder)))
        };
        let encoder = self
            .encoder
            .get_or_try_init(load)
            .await?
            .clone()
            .lock_owned()
            .await;
        tokio::task::spawn_blocking(move || texts.iter().map(|text| encoder.vector(text)).collect())
            .await?
    }

    fn error(&self, error: &BoxError) -> ModelError {
        let message = format!(
            "the embedding model `{}` cannot be used: {}",
            self.source,
            causes(&**error)
        );
        ModelError::new(ModelErrorKind::Unavailable, message)
    }
}

impl Encoder {
    fn read(folder: &Path) -> Result<Self, BoxError> {
        let read = |file| {
            std::fs::read(folder.join(file)).map_err(|error| format!("cannot read {file}: {error}"))
        };
        let config: Config = serde_json::from_slice(&read("config.json")?)
            .map_err(|error| format!("its config.json is not that of a BERT model: {error}"))?;
        let mut tokenizer = Tokenizer::from_bytes(read("tokenizer.json")?)?;
        let max_length = MAX_TOKENS.min(config.max_position_embeddings);
        tokenizer
            .with_padding(None)
            .with_truncation(Some(TruncationParams {
                max_length,
                ..Default::default()
            }))?;
        let weights = VarBuilder::from_buffered_safetensors(
            read("model.safetensors")?,
            DType::F32,
            &Device::Cpu,
        )?;
        Ok(Self {
            tokenizer,
            model: BertModel::load(weights, &config)?,
        })
    }

    fn vector(&self, text: &str) -> Result<Vec<f32>, BoxError> {
        let tokens = Tensor::new(self.tokenizer.encode(text, true)?.get_ids(), &Device::Cpu)?
            .unsqueeze(0)?;
        Ok(self
            .model
            .forward(&tokens, &tokens.zeros_like()?, None)?
            .mean(1)?
            .squeeze(0)?
            .to_vec1()?)
    }
}

#[async_trait]
impl Embedder for LocalEmbedder {
    fn name(&self) -> &str {
        &self.source
    }

    async fn embed(&self, texts: &[&str]) -> Result<Vec<Vec<f32>>, ModelError> {
        self.vectors(texts.iter().map(|&text| text.to_owned()).collect())
            .await
            .map_err(|error| self.error(&error))
    }
}

impl std::fmt::Debug for LocalEmbedder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("LocalEmbedder")
            .field("source", &self.source)
            .finish_non_exhaustive()
    }
}
