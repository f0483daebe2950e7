//! Language models: the [`Model`] trait, the models that come with greenroom, and choosing one by
//! name.

mod attachments;
mod catalog;
mod embeddings;
mod fallback;
#[cfg(feature = "local")]
mod local;
mod price;
mod provider;
mod recording;
mod request;
mod wire;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
pub use catalog::{Catalog, from_env, from_spec};
#[cfg(feature = "team")]
pub(crate) use catalog::{Named, Sources};
pub use embeddings::{Embedder, Embeddings};
pub use fallback::Fallback;
#[cfg(feature = "local")]
pub use local::{Loading, Local, LocalEmbedder};
pub use price::Price;
#[cfg(any(feature = "local", feature = "otel", feature = "team"))]
pub(crate) use provider::clear_text;
#[cfg(feature = "mcp")]
pub(crate) use provider::http_client;
pub use provider::{Provider, Remote};
pub use recording::{Recorder, Replay};
pub use request::{Effort, Reply, Request, ToolChoice, ToolSpec};
#[cfg(fuzzing)]
pub use wire::fuzz;
pub use wire::{Format, Quirk};

use crate::ModelError;

/// Anything that can answer a [`Request`].
#[async_trait]
pub trait Model: Send + Sync + 'static {
    /// The model's name, for people to read.
    fn name(&self) -> &str;

    /// Who serves it, for traces.
    fn provider(&self) -> &str {
        "_OTHER"
    }

    /// False if its replies never have a [cost](Reply::cost), so that a run with a budget for that
    /// does not call it.
    fn is_priced(&self) -> bool {
        true
    }

    /// One complete reply. Dropping the future cancels the call.
    ///
    /// The runtime does not retry an error, so a model that can should do so itself.
    async fn reply(&self, request: &Request, progress: &Progress) -> Result<Reply, ModelError>;
}

#[async_trait]
impl<M: Model + ?Sized> Model for Arc<M> {
    fn name(&self) -> &str {
        M::name(self)
    }

    fn provider(&self) -> &str {
        M::provider(self)
    }

    fn is_priced(&self) -> bool {
        M::is_priced(self)
    }

    async fn reply(&self, request: &Request, progress: &Progress) -> Result<Reply, ModelError> {
        M::reply(self, request, progress).await
    }
}

/// Where a [`Model`] reports while it works. The default one has no listener.
#[derive(Clone, Default)]
pub struct Progress(Option<Arc<dyn Listener>>);

pub(crate) trait Listener: Send + Sync {
    fn text(&self, text: &str);
    fn retry(&self, error: &ModelError, delay: Duration);
}

impl Progress {
    pub(crate) fn to(listener: Arc<dyn Listener>) -> Self {
        Self(Some(listener))
    }

    /// Whether anyone listens. If not, there is no need to stream.
    pub fn is_watched(&self) -> bool {
        self.0.is_some()
    }

    /// Reports the next piece of the reply's text.
    pub fn text(&self, text: &str) {
        if let Some(listener) = self.0.as_ref().filter(|_| !text.is_empty()) {
            listener.text(text);
        }
    }

    /// Reports that the text so far is void, and that another try follows after `delay`.
    pub fn retry(&self, error: &ModelError, delay: Duration) {
        crate::telemetry::spans::retry(error, delay);
        if let Some(listener) = &self.0 {
            listener.retry(error, delay);
        }
    }
}

impl std::fmt::Debug for Progress {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Progress")
            .field("watched", &self.is_watched())
            .finish()
    }
}
