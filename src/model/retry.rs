//! The one place where model calls are tried again.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};

use super::Progress;
use crate::{ModelError, ModelErrorKind};

/// A server that asks for more than this is down for longer than a caller would wait.
const LONGEST_HINT: Duration = Duration::from_mins(2);

/// A failed try.
#[derive(Debug)]
pub(super) struct Failure {
    pub(super) error: ModelError,
    pub(super) may_pass: bool,
}

impl Failure {
    pub(super) fn new(kind: ModelErrorKind, message: impl Into<String>) -> Self {
        use ModelErrorKind::{RateLimited, Timeout, Unavailable};
        Self { error: ModelError::new(kind, message), may_pass: matches!(kind, RateLimited | Timeout | Unavailable) }
    }
}

pub(super) async fn retrying<T, F: Future<Output = Result<T, Failure>>>(
    retries: usize,
    progress: &Progress,
    mut attempt: impl FnMut() -> F,
) -> Result<T, ModelError> {
    let backoff = ExponentialBuilder::new().with_min_delay(Duration::from_millis(250));
    let mut delays = backoff.with_max_delay(Duration::from_secs(8)).with_max_times(retries).with_jitter().build();
    loop {
        let Failure { error, may_pass } = match attempt().await {
            Ok(value) => return Ok(value),
            Err(failure) => failure,
        };
        let hint = error.retry_after().unwrap_or_default();
        if hint > LONGEST_HINT {
            return Err(error.map_message(|text| format!("{text} (the server asks to wait {} s)", hint.as_secs())));
        }
        // Added to the hint, so that the calls of a fan-out do not all come back at one instant.
        let Some(delay) = delays.next().filter(|_| may_pass).map(|delay| hint + delay) else { return Err(error) };
        progress.retry(&error, delay);
        tokio::time::sleep(delay).await;
    }
}
