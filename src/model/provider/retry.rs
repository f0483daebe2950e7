//! The one place where a provider's calls wait their turn and are tried again.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use tokio::time::Instant;
use tracing::Instrument;

use super::Provider;
use super::throttle::{Pass, Standing};
use crate::model::Progress;
use crate::model::wire::Failure;
use crate::telemetry::spans;
use crate::{ModelError, ModelErrorKind};

/// How often a call is told to slow down while others get through, before that counts as its
/// failure.
const MAX_SLOWDOWNS: usize = 30;

/// The longest pause before a call looks for a free file descriptor again.
const LONGEST_DESCRIPTOR_PAUSE: Duration = Duration::from_secs(1);

/// One call, as far as its tries need to know.
pub(in crate::model) struct Errand<'a> {
    pub(in crate::model) model: &'a str,
    pub(in crate::model) standing: &'a Standing,
    pub(in crate::model) run: &'a Arc<str>,
    /// An estimate of what it will read and write.
    pub(in crate::model) tokens: u64,
    pub(in crate::model) progress: &'a Progress,
}

impl Provider {
    pub(in crate::model) fn standing(&self, model: &str) -> Arc<Standing> {
        self.throttle.standing(model)
    }

    /// `attempt` gives its value, and the tokens that it used if it knows.
    pub(in crate::model) async fn persist<T, F>(
        &self,
        errand: Errand<'_>,
        attempt: impl Fn() -> F,
    ) -> Result<T, ModelError>
    where
        F: Future<Output = Result<(T, Option<u64>), Failure>>,
    {
        let backoff = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(250))
            .with_max_delay(Duration::from_secs(8));
        let (mut delays, standing) = (
            backoff.without_max_times().with_jitter().build(),
            errand.standing,
        );
        let (mut retries, mut slowdowns, mut successes) = (0, 0, standing.successes.load(Relaxed));
        loop {
            let mut turn = std::pin::pin!(self.wait_turn(&errand));
            let pass =
                match std::future::poll_fn(|task| Poll::Ready(turn.as_mut().poll(task))).await {
                    Poll::Ready(pass) => pass,
                    Poll::Pending => turn.instrument(spans::wait_for_provider()).await,
                };
            let Failure {
                error, may_pass, ..
            } = match self.with_descriptors(&errand, &attempt).await {
                Ok((value, used)) => {
                    standing.successes.fetch_add(1, Relaxed);
                    pass.settle(used.unwrap_or(errand.tokens));
                    return Ok(value);
                }
                Err(failure) => failure,
            };
            let (error, hint) = (
                self.endpoint.explain(errand.model, error.clone()),
                error.retry_after().unwrap_or_default(),
            );
            // A request that was turned down used nothing. One that broke off may have used it all.
            pass.settle(if error.status().is_some_and(|status| status < 300) {
                errand.tokens
            } else {
                0
            });
            if may_pass && hint > self.longest_wait {
                return Err(error.map_message(|text| {
                    format!("{text} (the server asks to wait {} s)", hint.as_secs())
                }));
            }
            let is_limited = error.kind() == ModelErrorKind::RateLimited;
            let others_get_through =
                std::mem::replace(&mut successes, standing.successes.load(Relaxed)) != successes;
            if is_limited && may_pass {
                standing.keep_quiet(hint);
            }
            if is_limited && others_get_through && self.retries > 0 && slowdowns < MAX_SLOWDOWNS {
                (slowdowns, retries) = (slowdowns + 1, 0);
            } else {
                retries += 1;
            }
            if !may_pass || retries > self.retries {
                return Err(error);
            }
            // Added to the hint, so that the calls of a fan-out do not all come back at one
            // instant.
            let delay = hint.saturating_add(delays.next().unwrap_or_default());
            errand.progress.retry(&error, delay);
            tokio::time::sleep(delay).await;
        }
    }

    /// Makes one try. While the process has no file descriptor for it, nothing is sent, so it waits
    /// and is not counted.
    ///
    /// It gives up when no call of the model has got through for as long as a reply may take.
    async fn with_descriptors<T, F>(
        &self,
        errand: &Errand<'_>,
        attempt: impl Fn() -> F,
    ) -> Result<T, Failure>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        let standing = errand.standing;
        let backoff = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(20))
            .with_jitter();
        let mut pauses = backoff
            .with_max_delay(LONGEST_DESCRIPTOR_PAUSE)
            .without_max_times()
            .build();
        let mut successes = standing.successes.load(Relaxed);
        let mut last_progress = Instant::now();
        loop {
            let failure = match attempt().await {
                Err(failure) if failure.lacks_descriptors => failure,
                outcome => return outcome,
            };
            let successes_now = standing.successes.load(Relaxed);
            if successes_now != successes {
                successes = successes_now;
                last_progress = Instant::now();
            }
            if last_progress.elapsed() >= self.bounds.first {
                return Err(Failure {
                    may_pass: false,
                    ..failure
                });
            }
            if !standing.has_lacked_descriptors.swap(true, Relaxed) {
                tracing::warn!(parent: None, "calls of `{}` wait, because too many files are open", errand.model);
            }
            tokio::time::sleep(pauses.next().unwrap_or(LONGEST_DESCRIPTOR_PAUSE)).await;
        }
    }

    /// A model that is to be left alone keeps no place from the provider's others.
    async fn wait_turn(&self, errand: &Errand<'_>) -> Pass<'_> {
        let standing = errand.standing;
        loop {
            if let Some(until) = standing.quiet_until() {
                tokio::time::sleep_until(until).await;
            }
            let pass = self.throttle.admit(errand.run, errand.tokens).await;
            if standing.quiet_until().is_none() {
                return pass;
            }
            pass.settle(0);
        }
    }
}
