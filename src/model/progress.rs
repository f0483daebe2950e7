//! What a model reports before its reply is complete.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use crate::ModelError;
use crate::telemetry::spans;

/// Where a [`Model`](super::Model) reports while it works. The default one has no listener.
#[derive(Clone, Default)]
pub struct Progress {
    listener: Option<Arc<dyn Listener>>,
    retries: Arc<AtomicU64>,
}

pub(crate) trait Listener: Send + Sync {
    fn text(&self, text: &str);
    fn reasoning(&self, text: &str);
    fn retry(&self, error: &ModelError, delay: Duration);
    /// The reply is complete, and has passed the screens.
    fn finish(&self) {}
}

impl Progress {
    pub(crate) fn to(listener: Arc<dyn Listener>) -> Self {
        Self {
            listener: Some(listener),
            ..Self::default()
        }
    }

    /// Whether anyone listens. If not, there is no need to stream.
    pub fn is_watched(&self) -> bool {
        self.listener.is_some()
    }

    /// Reports the next piece of the reply's text.
    pub fn text(&self, text: &str) {
        if let Some(listener) = &self.listener
            && !text.is_empty()
        {
            listener.text(text);
        }
    }

    /// Reports the next piece of the model's reasoning, which is no part of the reply's text.
    pub fn reasoning(&self, text: &str) {
        if let Some(listener) = &self.listener
            && !text.is_empty()
        {
            listener.reasoning(text);
        }
    }

    /// Reports that the text and the reasoning so far are void, and that another try follows after
    /// `delay`.
    pub fn retry(&self, error: &ModelError, delay: Duration) {
        spans::retry(error, delay);
        self.retries.fetch_add(1, Ordering::Relaxed);
        if let Some(listener) = &self.listener {
            listener.retry(error, delay);
        }
    }

    /// How many retries have been reported.
    pub(crate) fn retries(&self) -> u64 {
        self.retries.load(Ordering::Relaxed)
    }

    pub(super) fn finish(&self) {
        if let Some(listener) = &self.listener {
            listener.finish();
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
