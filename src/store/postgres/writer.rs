//! Sends the writes that arrive together as one statement, so that they share a round trip and a
//! sync.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep_until};
use tokio_postgres::Row;

use super::database::{Database, QueryError};
use super::lease::Lease;
use super::write::{Write, WriteKind, WriteResult, commit_group};
use crate::StoreError;

const MAX_GROUP: usize = 1024;
const MAX_GROUP_BYTES: usize = 16 << 20;
/// How long a pending release waits for its next attempt.
const RELEASE_RETRY_DELAY: Duration = Duration::from_millis(250);

/// The queue needs no bound of its own: every caller waits for its answer, so it holds no more than
/// the work that the runtime has admitted.
pub(super) struct Writer(mpsc::UnboundedSender<Job>);

struct Job {
    write: Write,
    /// `None` for a release that the committer makes by itself.
    reply: Option<oneshot::Sender<Result<WriteResult, StoreError>>>,
}

/// The task behind a [`Writer`].
struct Committer {
    database: Database,
    lease: Arc<Lease>,
    /// Numbers the attempts, so that the database can refuse one that arrives late.
    serial: AtomicI64,
    /// Releases of claims that may be stored although no caller holds them. No other node would
    /// free those threads while this one has its lease.
    pending_releases: Vec<Job>,
}

impl Writer {
    /// Returns the writer, and the future that must run for as long as the writer is used.
    pub(super) fn new(
        database: Database,
        lease: Arc<Lease>,
    ) -> (Self, impl Future<Output = ()> + Send) {
        let (sender, jobs) = mpsc::unbounded_channel();
        let committer = Committer {
            database,
            lease,
            serial: AtomicI64::new(1),
            pending_releases: Vec::new(),
        };
        (Self(sender), committer.run(jobs))
    }

    pub(super) async fn write(&self, write: Write) -> Result<WriteResult, StoreError> {
        let (reply, answer) = oneshot::channel();
        let job = Job {
            write,
            reply: Some(reply),
        };
        self.0.send(job).ok();
        answer
            .await
            .unwrap_or_else(|_| Err(StoreError::Failed("its writer has stopped".into())))
    }
}

impl Committer {
    async fn run(mut self, mut jobs: mpsc::UnboundedReceiver<Job>) {
        let mut retry_at = Instant::now();
        loop {
            let group = tokio::select! {
                biased;
                () = sleep_until(retry_at), if !self.pending_releases.is_empty() => {
                    std::mem::take(&mut self.pending_releases)
                }
                job = jobs.recv() => match job {
                    Some(first) => gather(first, &mut jobs),
                    None => return,
                },
            };
            let is_retry = group.iter().all(|job| job.reply.is_none());
            self.commit_and_answer(group, &mut jobs).await;
            if self.pending_releases.is_empty() || is_retry {
                retry_at = Instant::now() + RELEASE_RETRY_DELAY;
            }
        }
    }

    async fn commit_and_answer(
        &mut self,
        mut group: Vec<Job>,
        queue: &mut mpsc::UnboundedReceiver<Job>,
    ) {
        match self.commit(&group).await {
            Ok(results) => {
                for (job, result) in group.into_iter().zip(results) {
                    self.answer(job, Ok(result));
                }
            }
            // The queued jobs fail too, since they have been waiting for the same database.
            Err(error @ StoreError::Unavailable(_)) => {
                while let Ok(job) = queue.try_recv() {
                    group.push(job);
                }
                for job in group {
                    self.answer(job, Err(error.clone()));
                }
            }
            // One bad write must not fail the others, so each is tried again alone.
            Err(_) => {
                for job in group {
                    let results = self.commit(std::slice::from_ref(&job)).await;
                    self.answer(job, results.map(|mut results| results.remove(0)));
                }
            }
        }
    }

    /// Replies to the caller, and schedules a release if the job may have left a claim that no
    /// caller holds.
    fn answer(&mut self, job: Job, result: Result<WriteResult, StoreError>) {
        let has_failed = result.is_err();
        let is_delivered = match job.reply {
            Some(reply) => reply.send(result).is_ok(),
            None => false,
        };
        let kind = match job.write.kind {
            WriteKind::Claim if has_failed || !is_delivered => WriteKind::Release(None),
            kind @ (WriteKind::Release(_) | WriteKind::ReleaseUntil(..) | WriteKind::Discard)
                if has_failed =>
            {
                kind
            }
            _ => return,
        };
        self.pending_releases.push(Job {
            write: Write { kind, ..job.write },
            reply: None,
        });
    }

    async fn commit(&self, group: &[Job]) -> Result<Vec<WriteResult>, StoreError> {
        let writes: Vec<_> = group.iter().map(|job| &job.write).collect();
        let rows = self.database.with_retries(|| self.attempt(&writes)).await?;
        if rows.len() != group.len() {
            return Err(StoreError::Failed(
                "the database did not answer each write".into(),
            ));
        }
        rows.iter().map(WriteResult::read).collect()
    }

    async fn attempt(&self, writes: &[&Write]) -> Result<Vec<Row>, QueryError> {
        let node = self.lease.node();
        let serial = self.serial.fetch_add(1, Ordering::Relaxed);
        match commit_group(&self.database, node, serial, writes).await {
            // A lost lease is retryable here: the next attempt is made under a new one, and the
            // database then fences the writes of the old claims.
            Err(error @ QueryError::NoLease) => Err(QueryError::Store(error.into())),
            rows => rows,
        }
    }
}

/// `first` and the jobs that are queued behind it, up to the size of a group.
fn gather(first: Job, jobs: &mut mpsc::UnboundedReceiver<Job>) -> Vec<Job> {
    let mut bytes = first.write.bytes();
    let mut group = vec![first];
    while group.len() < MAX_GROUP
        && bytes < MAX_GROUP_BYTES
        && let Ok(job) = jobs.try_recv()
    {
        bytes += job.write.bytes();
        group.push(job);
    }
    group
}
