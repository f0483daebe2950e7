//! Sends the writes that arrive together as one statement, so that they share a round trip and a
//! sync.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use super::database::{Database, Fault, bigint, column};
use super::lease::Lease;
use crate::StoreError;
use crate::store::{Batch, Letter, Sender, ThreadStatus};

const MAX_GROUP: usize = 1024;
const MAX_GROUP_BYTES: usize = 16 << 20;
/// How long a release that failed waits for its next try.
const LOOSE_TIME: Duration = Duration::from_millis(250);

pub(super) struct Write {
    pub(super) thread: Arc<str>,
    pub(super) epoch: u64,
    pub(super) kind: Kind,
}

/// Each does no harm if it is repeated, as it is when its answer is lost.
pub(super) enum Kind {
    Claim,
    Collect,
    Append(Arc<Batch>),
    /// The first batch of a new thread, which makes its claim too, if this is still the node's
    /// lease.
    Open(Arc<Batch>, i64),
    Post(Letter),
    Send(Letter, Sender),
    Release(Option<ThreadStatus>),
    Discard,
}

/// Whether a write was let through, and for a claim what it found.
pub(super) struct Verdict {
    pub(super) granted: bool,
    pub(super) previous: Option<u64>,
    pub(super) status: ThreadStatus,
    pub(super) has_letters: bool,
}

struct Job {
    write: Write,
    answer: Option<oneshot::Sender<Result<Verdict, StoreError>>>,
}

/// Its queue is as long as the work that the runtime admitted, since every caller waits for its
/// answer.
pub(super) struct Writer(mpsc::UnboundedSender<Job>);

struct Line {
    database: Database,
    lease: Arc<Lease>,
    serial: AtomicI64,
}

impl Writer {
    /// Also gives the work that it needs done for as long as it lives.
    pub(super) fn new(
        database: Database,
        lease: Arc<Lease>,
    ) -> (Self, impl Future<Output = ()> + Send) {
        let (sender, jobs) = mpsc::unbounded_channel();
        (
            Self(sender),
            Line {
                database,
                lease,
                serial: AtomicI64::new(1),
            }
            .serve(jobs),
        )
    }

    pub(super) async fn write(&self, write: Write) -> Result<Verdict, StoreError> {
        let (answer, verdict) = oneshot::channel();
        self.0
            .send(Job {
                write,
                answer: Some(answer),
            })
            .ok();
        verdict
            .await
            .unwrap_or_else(|_| Err(StoreError::Failed("its writer has stopped".into())))
    }
}

impl Line {
    async fn serve(self, mut jobs: mpsc::UnboundedReceiver<Job>) {
        // Claims that may stand although nobody holds them. This node lives, so no other would free
        // them.
        let (mut loose, mut due) = (Vec::new(), Instant::now());
        loop {
            let mut group = tokio::select! {
                biased;
                () = tokio::time::sleep_until(due), if !loose.is_empty() => std::mem::take(&mut loose),
                job = jobs.recv() => match job {
                    Some(first) => gather(first, &mut jobs),
                    None => return,
                },
            };
            let is_retry = group.iter().all(|job| job.answer.is_none());
            match self.commit(&group).await {
                Ok(verdicts) => loose.extend(
                    group
                        .into_iter()
                        .zip(verdicts)
                        .filter_map(|(job, it)| job.answer(Ok(it))),
                ),
                // Those that wait have waited for the same database.
                Err(error @ StoreError::Unavailable(_)) => {
                    group.extend(std::iter::from_fn(|| jobs.try_recv().ok()));
                    loose.extend(
                        group
                            .into_iter()
                            .filter_map(|job| job.answer(Err(error.clone()))),
                    );
                }
                // One write's fault is not its neighbours'.
                Err(_) => {
                    for job in group {
                        let verdict = self.commit(std::slice::from_ref(&job)).await;
                        loose.extend(job.answer(verdict.map(|mut verdicts| verdicts.remove(0))));
                    }
                }
            }
            if loose.is_empty() || is_retry {
                due = Instant::now() + LOOSE_TIME;
            }
        }
    }

    async fn commit(&self, group: &[Job]) -> Result<Vec<Verdict>, StoreError> {
        let attempt = async || match self.attempt(group).await {
            // The next try is made under a new lease, and fences what was held under this one.
            Err(fault @ Fault::NoLease) => Err(Fault::Store(fault.into())),
            rows => rows,
        };
        let rows = self.database.insist(attempt).await?;
        if rows.len() != group.len() {
            return Err(StoreError::Failed(
                "the database did not answer each write".into(),
            ));
        }
        rows.iter().map(Verdict::read).collect()
    }

    async fn attempt(&self, group: &[Job]) -> Result<Vec<Row>, Fault> {
        let (node, serial) = (
            self.lease.node(),
            self.serial.fetch_add(1, Ordering::Relaxed),
        );
        let mut columns = Columns::default();
        group.iter().for_each(|job| columns.add(&job.write, node));
        let Columns {
            kinds,
            threads,
            epochs,
            batches,
            sizes,
            names,
            bodies,
            owners,
            users,
            parts,
        } = &columns;
        let sql = "SELECT * FROM @.commit_group($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, \
                   $12, $13, $14, $15)";
        let parameters = [
            (&node as _, Type::INT8),
            (&serial as _, Type::INT8),
            (kinds as _, Type::TEXT_ARRAY),
            (threads as _, Type::BYTEA_ARRAY),
            (epochs as _, Type::INT8_ARRAY),
            (batches as _, Type::INT8_ARRAY),
            (sizes as _, Type::INT8_ARRAY),
            (names as _, Type::BYTEA_ARRAY),
            (bodies as _, Type::BYTEA_ARRAY),
            (owners as _, Type::BYTEA_ARRAY),
            (users as _, Type::BYTEA_ARRAY),
            (&parts.writes as _, Type::INT4_ARRAY),
            (&parts.kinds as _, Type::TEXT_ARRAY),
            (&parts.names as _, Type::BYTEA_ARRAY),
            (&parts.bodies as _, Type::BYTEA_ARRAY),
        ];
        self.database.attempt(sql, &parameters).await
    }
}

fn gather(first: Job, jobs: &mut mpsc::UnboundedReceiver<Job>) -> Vec<Job> {
    let (mut bytes, mut group) = (first.write.bytes(), vec![first]);
    while group.len() < MAX_GROUP
        && bytes < MAX_GROUP_BYTES
        && let Ok(job) = jobs.try_recv()
    {
        bytes += job.write.bytes();
        group.push(job);
    }
    group
}

impl Job {
    /// Gives the write that would tidy up after this one, if it may have left a claim that nobody
    /// knows of.
    fn answer(self, verdict: Result<Verdict, StoreError>) -> Option<Self> {
        let failed = verdict.is_err();
        let is_heard = self
            .answer
            .is_some_and(|answer| answer.send(verdict).is_ok());
        let kind = match self.write.kind {
            Kind::Claim if failed || !is_heard => Kind::Release(None),
            kind @ (Kind::Release(_) | Kind::Discard) if failed => kind,
            _ => return None,
        };
        Some(Self {
            write: Write { kind, ..self.write },
            answer: None,
        })
    }
}

impl Write {
    fn bytes(&self) -> usize {
        match &self.kind {
            Kind::Append(batch) | Kind::Open(batch, _) => {
                let blobs = batch.blobs.iter().map(|(_, body)| body.len());
                batch
                    .records
                    .iter()
                    .map(|(_, body)| body.len())
                    .chain(blobs)
                    .sum()
            }
            Kind::Post(letter) | Kind::Send(letter, _) => letter.body.len(),
            _ => 0,
        }
    }
}

impl Verdict {
    fn read(row: &Row) -> Result<Self, StoreError> {
        Ok(Self {
            granted: column(row, 0)?,
            previous: column::<Option<i64>>(row, 1)?.map(i64::cast_unsigned),
            status: column::<Option<&str>>(row, 2)?
                .map(ThreadStatus::stored)
                .unwrap_or_default(),
            has_letters: column(row, 3)?,
        })
    }
}

/// A group as the arrays that `commit_group` takes.
#[derive(Default)]
struct Columns<'a> {
    kinds: Vec<&'static str>,
    threads: Vec<&'a [u8]>,
    epochs: Vec<i64>,
    batches: Vec<i64>,
    sizes: Vec<i64>,
    names: Vec<Option<&'a [u8]>>,
    bodies: Vec<Option<&'a [u8]>>,
    owners: Vec<Option<&'a [u8]>>,
    users: Vec<Option<&'a [u8]>>,
    parts: Parts<'a>,
}

#[derive(Default)]
struct Parts<'a> {
    writes: Vec<i32>,
    kinds: Vec<&'static str>,
    names: Vec<&'a [u8]>,
    bodies: Vec<&'a [u8]>,
}

impl<'a> Columns<'a> {
    fn add(
        &mut self,
        Write {
            thread,
            epoch,
            kind,
        }: &'a Write,
        node: i64,
    ) {
        let (word, batch, letter) = match kind {
            Kind::Claim => ("claim", None, None),
            Kind::Collect => ("collect", None, None),
            Kind::Open(batch, lease) if *lease == node => ("open", Some(batch), None),
            Kind::Append(batch) | Kind::Open(batch, _) => ("append", Some(batch), None),
            Kind::Post(letter) => ("post", None, Some(letter)),
            Kind::Send(letter, _) => ("send", None, Some(letter)),
            Kind::Release(_) => ("release", None, None),
            Kind::Discard => ("discard", None, None),
        };
        let (name, owner, user) = match (kind, batch) {
            (_, Some(batch)) => (
                Some(&*batch.invocation),
                batch.owner.as_deref(),
                batch.user.as_deref(),
            ),
            (Kind::Send(letter, Sender { owner, user }), _) => {
                (Some(&*letter.id), owner.as_deref(), user.as_deref())
            }
            (Kind::Release(status), _) => (status.map(ThreadStatus::as_str), None, None),
            _ => (letter.map(|letter| &*letter.id), None, None),
        };
        self.kinds.push(word);
        self.threads.push(thread.as_bytes());
        self.epochs.push(bigint(*epoch));
        self.batches.push(batch.map_or(0, |batch| bigint(batch.id)));
        self.sizes
            .push(batch.map_or(0, |batch| bigint(batch.records.len())));
        self.names.push(name.map(str::as_bytes));
        self.bodies.push(letter.map(|letter| &*letter.body));
        self.owners.push(owner.map(str::as_bytes));
        self.users.push(user.map(str::as_bytes));
        if let Some(batch) = batch {
            self.parts.add(self.kinds.len() as i32, batch);
        }
    }
}

impl<'a> Parts<'a> {
    fn add(&mut self, write: i32, batch: &'a Batch) {
        let entries = batch
            .records
            .iter()
            .map(|(invocation, body)| ("entry", invocation, &**body));
        let blobs = batch
            .blobs
            .iter()
            .map(|(hash, body)| ("blob", hash, body.as_bytes()));
        let consumed = batch.consumed.iter().map(|id| ("consumed", id, &[][..]));
        let notice = batch
            .notice
            .iter()
            .map(|notice| ("notice", &notice.id, &*notice.body));
        for (kind, name, body) in entries.chain(blobs).chain(consumed).chain(notice) {
            self.writes.push(write);
            self.kinds.push(kind);
            self.names.push(name.as_bytes());
            self.bodies.push(body);
        }
    }
}
