//! The runs of completions and responses that are not streamed.
//!
//! A client that leaves has either stopped the completion or timed out. OpenAI's clients then send
//! the request again, with no idempotency key but with the number of the try. So such a client's
//! run goes on for as long as it pauses between tries, and its retry joins that run. Any other run
//! is cancelled as soon as its client leaves.
//!
//! ```text
//! awaited ──its client leaves──▶ abandoned ──the pause is over──▶ cancelled ──▶ forgotten
//!    ▲──────────a retry─────────────┘                      a retry is refused
//! ```

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::http::{HeaderMap, StatusCode};
use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::Caller;
use super::error::ApiError;
use super::extract::header;
use super::follow::CancelOnDrop;
use crate::util::{digest, lock};
use crate::{Outcome, Status};

/// OpenAI's clients pause this long after their first try, and twice as long after each other.
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(8);
/// Time for a retry to connect and to send its body.
const TRANSIT: Duration = Duration::from_secs(2);
/// How long a retry that comes too late is still known for one.
const REMEMBERED: Duration = Duration::from_mins(2);
/// How many runs are remembered for clients that have left.
const MAX_ABANDONED: usize = 10_000;
/// How many refusals are remembered. They are counted apart, so that overload pushes out no run.
const MAX_REFUSED: usize = 10_000;

/// One try of a client that numbers its tries.
pub(super) struct ClientTry {
    /// The same for every try of a request: a digest of its caller and its body.
    key: String,
    /// The first try is 0.
    number: u32,
}

impl ClientTry {
    pub(super) fn of(
        headers: &HeaderMap,
        caller: &Caller,
        request: &impl Serialize,
    ) -> Option<Self> {
        let number = header(headers, "x-stainless-retry-count")?.parse().ok()?;
        let caller = json!([caller.name, caller.is_operator, caller.context]);
        let key = digest(&serde_json::to_vec(&(caller, request)).ok()?);
        Some(Self { key, number })
    }

    /// How long after this try the next one may arrive.
    fn grace(&self) -> Duration {
        let pause = FIRST_PAUSE.saturating_mul(2_u32.saturating_pow(self.number));
        pause.min(LONGEST_PAUSE) + TRANSIT
    }
}

/// A run that has been accepted, and what makes the response's body of its outcome.
pub(super) struct Unstreamed {
    run: CancelOnDrop,
    body: Box<dyn FnOnce(&Outcome) -> Value + Send>,
}

impl Unstreamed {
    pub(super) fn new(
        run: CancelOnDrop,
        body: impl FnOnce(&Outcome) -> Value + Send + 'static,
    ) -> Self {
        Self {
            run,
            body: Box::new(body),
        }
    }
}

/// Begins a request's run, or carries it on. It is not polled if the request is a retry.
type Start = BoxFuture<'static, Result<Unstreamed, ApiError>>;

#[derive(Clone)]
pub(super) struct PendingRuns {
    /// By [`ClientTry::key`]. A client may send equal requests side by side, and each has its own run.
    entries: Arc<Mutex<HashMap<String, Vec<Entry>>>>,
    abandoned: Arc<Semaphore>,
    refused: Arc<Semaphore>,
}

struct Entry {
    run: SharedRun,
    /// The number of the latest try.
    attempt: u32,
    /// How many requests wait for it. A client may have left without the server noticing.
    waiters: usize,
    /// How many requests have waited for it.
    joins: u64,
}

/// A run in a task of its own, which any number of requests can wait for.
#[derive(Clone)]
struct SharedRun {
    result: Shared<BoxFuture<'static, RunResult>>,
    cancel: CancellationToken,
}

#[derive(Clone)]
enum RunResult {
    /// The run never began, so a retry may begin it.
    Refused(ApiError),
    Finished(Result<Arc<Value>, ApiError>),
}

/// A request's wait for an entry's run.
struct Waiter<'a> {
    pending: &'a PendingRuns,
    attempt: ClientTry,
    run: SharedRun,
    expects_retry: bool,
}

impl PendingRuns {
    pub(super) fn new() -> Self {
        Self {
            entries: Arc::default(),
            abandoned: Arc::new(Semaphore::new(MAX_ABANDONED)),
            refused: Arc::new(Semaphore::new(MAX_REFUSED)),
        }
    }

    /// Gives the body for the run that `start` begins, unless `attempt` is a retry of a request whose
    /// run has begun.
    pub(super) async fn body(
        &self,
        start: impl Future<Output = Result<Unstreamed, ApiError>> + Send + 'static,
        attempt: Option<ClientTry>,
    ) -> Result<Arc<Value>, ApiError> {
        let start = start.in_current_span().boxed();
        let result = match attempt {
            Some(attempt) => self.join_or_start(start, attempt).wait().await,
            None => {
                let run = SharedRun::start(start);
                let _cancel_on_drop = run.cancel.drop_guard();
                run.result.await
            }
        };
        match result {
            RunResult::Refused(error) => Err(error),
            RunResult::Finished(result) => result,
        }
    }

    fn join_or_start(&self, start: Start, attempt: ClientTry) -> Waiter<'_> {
        let run = self.join(&attempt).unwrap_or_else(|| {
            let run = SharedRun::start(start);
            let entry = Entry {
                run: run.clone(),
                attempt: attempt.number,
                waiters: 1,
                joins: 1,
            };
            let mut entries = lock(&self.entries);
            entries.entry(attempt.key.clone()).or_default().push(entry);
            run
        });
        Waiter {
            pending: self,
            attempt,
            run,
            expects_retry: true,
        }
    }

    /// The run of an earlier try, if one has begun.
    fn join(&self, attempt: &ClientTry) -> Option<SharedRun> {
        let mut entries = lock(&self.entries);
        let equal = entries.get_mut(&attempt.key)?;
        let (index, entry) = equal
            .iter_mut()
            .enumerate()
            .filter(|(_, entry)| entry.is_continued_by(attempt))
            .min_by_key(|(_, entry)| (entry.waiters, entry.run.cancel.is_cancelled()))?;
        if entry.run.is_refused() {
            equal.remove(index);
            return None;
        }
        entry.attempt = attempt.number;
        entry.waiters += 1;
        entry.joins += 1;
        Some(entry.run.clone())
    }

    /// Changes the entry of `run`, if it still has one.
    fn update<T>(
        &self,
        key: &str,
        run: &SharedRun,
        change: impl FnOnce(&mut Entry) -> T,
    ) -> Option<T> {
        let mut entries = lock(&self.entries);
        let mut equal = entries.get_mut(key)?.iter_mut();
        equal.find(|entry| entry.run.is(run)).map(change)
    }

    fn forget(&self, key: &str, run: &SharedRun) {
        let mut entries = lock(&self.entries);
        if let Some(equal) = entries.get_mut(key) {
            equal.retain(|entry| !entry.run.is(run));
            if equal.is_empty() {
                entries.remove(key);
            }
        }
    }

    /// Cancels an abandoned run and then forgets it, unless it has been joined meanwhile. A refusal
    /// is forgotten as soon as its retry is overdue, since that may begin a run anyway.
    async fn expire(self, key: String, run: SharedRun, joins: u64, grace: Duration) {
        let room = if run.is_refused() {
            self.refused.try_acquire()
        } else {
            self.abandoned.try_acquire()
        };
        if room.is_ok() {
            tokio::time::sleep(grace).await;
        }
        let is_cancelled = self.update(&key, &run, |entry| {
            if entry.joins == joins {
                entry.run.cancel.cancel();
            }
            entry.joins == joins
        });
        if is_cancelled == Some(true) {
            if room.is_ok() && !run.is_refused() {
                tokio::time::sleep(REMEMBERED).await;
            }
            self.forget(&key, &run);
        }
    }
}

impl Entry {
    fn is_continued_by(&self, attempt: &ClientTry) -> bool {
        // A library that retries around the client sends every try as the first.
        let is_abandoned = self.waiters == 0 && !self.run.cancel.is_cancelled();
        is_abandoned || self.attempt < attempt.number
    }
}

impl Waiter<'_> {
    async fn wait(mut self) -> RunResult {
        let result = self.run.result.clone().await;
        // The entry of a refusal stays, or the retry would take an equal request's run for its own.
        self.expects_retry = matches!(&result, RunResult::Refused(error) if error.invites_retry());
        result
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        let key = &self.attempt.key;
        if !self.expects_retry {
            self.pending.forget(key, &self.run);
            return;
        }
        let abandoned_after = self.pending.update(key, &self.run, |entry| {
            entry.waiters -= 1;
            (entry.waiters == 0).then_some(entry.joins)
        });
        if let Some(joins) = abandoned_after.flatten()
            && let Ok(tokio) = tokio::runtime::Handle::try_current()
        {
            let pending = self.pending.clone();
            let grace = self.attempt.grace();
            tokio.spawn(pending.expire(key.clone(), self.run.clone(), joins, grace));
        }
    }
}

impl SharedRun {
    fn start(start: Start) -> Self {
        let cancel = CancellationToken::new();
        let task = tokio::spawn(drive(start, cancel.clone()));
        let result = task.map(|result| {
            result.unwrap_or_else(|cause| {
                let status = StatusCode::INTERNAL_SERVER_ERROR;
                let error = ApiError::new(status, "internal", "the server failed");
                RunResult::Finished(Err(error.logged_as(cause)))
            })
        });
        Self {
            result: result.boxed().shared(),
            cancel,
        }
    }

    fn is_refused(&self) -> bool {
        matches!(
            self.result.clone().now_or_never(),
            Some(RunResult::Refused(_))
        )
    }

    fn is(&self, other: &Self) -> bool {
        self.cancel == other.cancel
    }
}

async fn drive(start: Start, cancel: CancellationToken) -> RunResult {
    let Unstreamed { run, body } = match cancel.run_until_cancelled(start).await {
        Some(Ok(started)) => started,
        Some(Err(refusal)) => return RunResult::Refused(refusal),
        None => return RunResult::Finished(Err(too_late())),
    };
    let run = run.into_inner();
    let id = run.id().unwrap_or_default().to_owned();
    let thread = run.thread().clone();
    let mut outcome = run.into_future();
    let result = match cancel.run_until_cancelled(&mut outcome).await {
        Some(result) => result,
        None => {
            // If the cancel fails, the run has ended or its outcome reports the same fault.
            thread.cancel_run(&id).await.ok();
            outcome.await
        }
    };
    RunResult::Finished(match result {
        Ok(outcome) if outcome.status == Status::Cancelled && cancel.is_cancelled() => {
            Err(too_late())
        }
        Ok(outcome) => Ok(Arc::new(body(&outcome))),
        Err(error) => Err(ApiError::after_start(error)),
    })
}

/// No client retries this status.
fn too_late() -> ApiError {
    let message = "this request's run was cancelled when its client left, and is not begun again, \
                   since its tools may have run; use a longer timeout, or stream";
    ApiError::new(StatusCode::GONE, "cancelled", message)
}
