//! Whether the process is alive, and whether it can take runs.

use std::sync::Mutex;
use std::time::Duration;

use axum::extract::State;
use axum::http::StatusCode;
use tokio::time::Instant;

use super::App;
use super::fault::Fault;
use crate::util::lock;
use crate::{Error, StoreError, Threads};

const PROBE_TIMEOUT: Duration = Duration::from_secs(2);
/// Anyone may ask, so a probe's result is used this long, and the store gets no more writes than
/// that.
const PROBE_LIFE: Duration = Duration::from_secs(1);
/// How long a real write's failure counts. A disk that is nearly full may still take the probe's
/// small write.
const FAILURE_LIFE: Duration = Duration::from_secs(10);

/// What is known of the store's health.
#[derive(Default)]
pub(super) struct StoreHealth {
    last_probe: tokio::sync::Mutex<Option<(Instant, Result<(), Error>)>>,
    last_failure: Mutex<Option<(Instant, Error)>>,
}

impl StoreHealth {
    /// Takes note of an error that a request or a run met, if it is a failure of the store as a
    /// whole.
    pub(super) fn observe(&self, error: &Error) {
        if matches!(error, Error::Store(StoreError::Failed(_))) {
            *lock(&self.last_failure) = Some((Instant::now(), error.clone()));
        }
    }

    async fn check(&self, threads: Threads) -> Result<(), Error> {
        if let Some((when, error)) = &*lock(&self.last_failure)
            && when.elapsed() < FAILURE_LIFE
        {
            return Err(error.clone());
        }
        let mut last_probe = self.last_probe.lock().await;
        if let Some((when, result)) = &*last_probe
            && when.elapsed() < PROBE_LIFE
        {
            return result.clone();
        }
        let silent = |_| Err(StoreError::Unavailable("it does not answer".into()).into());
        let result = tokio::time::timeout(PROBE_TIMEOUT, threads.check_writable())
            .await
            .unwrap_or_else(silent);
        *last_probe = Some((Instant::now(), result.clone()));
        result
    }
}

pub(super) async fn health() -> StatusCode {
    StatusCode::OK
}

/// Only the log says why not, since anyone may ask.
pub(super) async fn ready(State(server): App) -> Result<StatusCode, Fault> {
    let checked = if server.runtime.is_ready() {
        server.health.check(server.runtime.threads()).await
    } else {
        Err(Error::ShutDown)
    };
    match checked {
        Ok(()) => Ok(StatusCode::OK),
        Err(error) => {
            let fault = Fault::new(
                StatusCode::SERVICE_UNAVAILABLE,
                error.code(),
                "it takes no new runs now",
            );
            Err(fault.logged_as(error))
        }
    }
}
