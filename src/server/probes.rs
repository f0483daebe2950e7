//! Whether the process is alive, and whether it can take runs.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;
use tokio::time::Instant;

use super::error::ApiError;
use super::{Server, ServerState};
use crate::util::lock;
use crate::{Error, StoreError, Threads};

const PROBE_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a probe's result is reused. `/ready` needs no token, and each probe is a write.
const PROBE_TTL: Duration = Duration::from_secs(1);
/// How long a real write's failure counts. A disk that is nearly full may still take the probe's
/// small write.
const FAILURE_TTL: Duration = Duration::from_secs(10);

/// What is known of the store's health.
#[derive(Default)]
pub(super) struct StoreHealth {
    last_probe: tokio::sync::Mutex<Option<(Instant, Result<(), Error>)>>,
    last_failure: Mutex<Option<(Instant, Error)>>,
}

impl StoreHealth {
    /// Records an error of a request or a run, if it is a failure of the store as a whole.
    pub(super) fn observe(&self, error: &Error) {
        if matches!(error, Error::Store(StoreError::Failed(_))) {
            *lock(&self.last_failure) = Some((Instant::now(), error.clone()));
        }
    }

    async fn check(&self, threads: Threads) -> Result<(), Error> {
        if let Some((when, error)) = &*lock(&self.last_failure)
            && when.elapsed() < FAILURE_TTL
        {
            return Err(error.clone());
        }
        let mut last_probe = self.last_probe.lock().await;
        if let Some((when, result)) = &*last_probe
            && when.elapsed() < PROBE_TTL
        {
            return result.clone();
        }
        let timed_out = |_| Err(StoreError::Unavailable("it does not answer".into()).into());
        let result = tokio::time::timeout(PROBE_TIMEOUT, threads.check_writable())
            .await
            .unwrap_or_else(timed_out);
        *last_probe = Some((Instant::now(), result.clone()));
        result
    }
}

pub(super) fn router() -> Router<Arc<Server>> {
    Router::new()
        .route("/health", get(StatusCode::OK))
        .route("/ready", get(ready))
}

async fn ready(State(server): ServerState) -> Result<StatusCode, ApiError> {
    let checked = if server.runtime.is_ready() {
        server.health.check(server.runtime.threads()).await
    } else {
        Err(Error::ShutDown)
    };
    let Err(error) = checked else {
        return Ok(StatusCode::OK);
    };
    // Only the log has the cause, since this route needs no token.
    let status = StatusCode::SERVICE_UNAVAILABLE;
    Err(ApiError::new(status, error.code(), "it takes no new runs now").logged_as(error))
}
