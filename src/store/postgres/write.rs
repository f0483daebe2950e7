//! The writes that need a claim, and how a group of them is passed to `commit_group`.

use std::sync::Arc;
use std::time::SystemTime;

use tokio_postgres::Row;
use tokio_postgres::types::Type;

use super::database::{Database, QueryError, bigint, column, storable};
use crate::StoreError;
use crate::store::search::words::terms;
use crate::store::{Batch, Letter, Sender, ThreadStatus};

pub(super) struct Write {
    pub(super) thread: Arc<str>,
    pub(super) epoch: u64,
    pub(super) kind: WriteKind,
}

/// Every kind of write is idempotent, because a write whose answer is lost is sent again.
pub(super) enum WriteKind {
    Claim,
    Collect,
    Append(Arc<Batch>),
    /// The first batch of a new thread, and the lease that the thread was claimed under. It stores
    /// the claim too, if the node still has that lease.
    Open(Arc<Batch>, i64),
    Post(Letter),
    Send(Letter, Sender),
    Release(Option<ThreadStatus>),
    /// A release that also sets the wake time.
    ReleaseUntil(ThreadStatus, Option<SystemTime>),
    Discard,
}

/// Whether the database accepted a write, and for a claim the thread's state before it.
pub(super) struct WriteResult {
    pub(super) granted: bool,
    pub(super) previous: Option<u64>,
    pub(super) status: ThreadStatus,
    pub(super) has_letters: bool,
}

impl Write {
    pub(super) fn bytes(&self) -> usize {
        match &self.kind {
            WriteKind::Append(batch) | WriteKind::Open(batch, _) => {
                let blobs = batch.blobs.iter().map(|(_, body)| body.len());
                batch
                    .records
                    .iter()
                    .map(|(_, body)| body.len())
                    .chain(blobs)
                    .sum()
            }
            WriteKind::Post(letter) | WriteKind::Send(letter, _) => letter.body.len(),
            _ => 0,
        }
    }
}

impl WriteResult {
    pub(super) fn read(row: &Row) -> Result<Self, StoreError> {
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

/// Makes one attempt at a group of `node`'s writes, and returns a row for each.
pub(super) async fn commit_group(
    database: &Database,
    node: i64,
    serial: i64,
    writes: &[&Write],
) -> Result<Vec<Row>, QueryError> {
    let mut columns = Columns::default();
    for write in writes {
        columns.add(write, node);
    }
    let sql = "SELECT * FROM @.commit_group(
                   $1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18
               )";
    let parameters = [
        (&node as _, Type::INT8),
        (&serial as _, Type::INT8),
        (&columns.kinds as _, Type::TEXT_ARRAY),
        (&columns.threads as _, Type::BYTEA_ARRAY),
        (&columns.epochs as _, Type::INT8_ARRAY),
        (&columns.batches as _, Type::INT8_ARRAY),
        (&columns.sizes as _, Type::INT8_ARRAY),
        (&columns.names as _, Type::BYTEA_ARRAY),
        (&columns.bodies as _, Type::BYTEA_ARRAY),
        (&columns.owners as _, Type::BYTEA_ARRAY),
        (&columns.users as _, Type::BYTEA_ARRAY),
        (&columns.wake_times as _, Type::TIMESTAMPTZ_ARRAY),
        (&columns.titles as _, Type::BYTEA_ARRAY),
        (&columns.terms as _, Type::TEXT_ARRAY),
        (&columns.parts.writes as _, Type::INT4_ARRAY),
        (&columns.parts.kinds as _, Type::TEXT_ARRAY),
        (&columns.parts.names as _, Type::BYTEA_ARRAY),
        (&columns.parts.bodies as _, Type::BYTEA_ARRAY),
    ];
    database.attempt(sql, &parameters).await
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
    wake_times: Vec<Option<SystemTime>>,
    titles: Vec<Option<&'a [u8]>>,
    /// Each title's terms as an array's literal, since the rows of an array cannot differ in length.
    terms: Vec<Option<String>>,
    parts: Parts<'a>,
}

/// The entries, blobs, consumed letters and notices of the group's batches.
#[derive(Default)]
struct Parts<'a> {
    writes: Vec<i32>,
    kinds: Vec<&'static str>,
    names: Vec<&'a [u8]>,
    bodies: Vec<&'a [u8]>,
}

impl<'a> Columns<'a> {
    fn add(&mut self, write: &'a Write, node: i64) {
        self.kinds.push(match &write.kind {
            WriteKind::Claim => "claim",
            WriteKind::Collect => "collect",
            WriteKind::Open(_, lease) if *lease == node => "open",
            WriteKind::Append(_) | WriteKind::Open(..) => "append",
            WriteKind::Post(_) => "post",
            WriteKind::Send(..) => "send",
            WriteKind::Release(_) => "release",
            WriteKind::ReleaseUntil(..) => "release until",
            WriteKind::Discard => "discard",
        });
        let fields = Fields::of(&write.kind);
        self.threads.push(write.thread.as_bytes());
        self.epochs.push(bigint(write.epoch));
        self.batches.push(fields.batch);
        self.sizes.push(fields.size);
        self.names.push(fields.name.map(str::as_bytes));
        self.bodies.push(fields.body);
        self.owners.push(fields.owner.map(str::as_bytes));
        self.users.push(fields.user.map(str::as_bytes));
        self.wake_times.push(fields.wake_at.map(storable));
        self.titles.push(fields.title.map(str::as_bytes));
        self.terms.push(fields.title.map(terms_literal));
        if let WriteKind::Append(batch) | WriteKind::Open(batch, _) = &write.kind {
            self.parts.add(self.kinds.len() as i32, batch);
        }
    }
}

fn terms_literal(title: &str) -> String {
    let terms: Vec<_> = terms::of_title(title)
        .iter()
        .map(ToString::to_string)
        .collect();
    format!("{{{}}}", terms.join(","))
}

/// The values that only some kinds of write have.
#[derive(Default)]
struct Fields<'a> {
    batch: i64,
    size: i64,
    /// A batch's invocation, a letter's id or a release's status.
    name: Option<&'a str>,
    body: Option<&'a [u8]>,
    owner: Option<&'a str>,
    user: Option<&'a str>,
    title: Option<&'a str>,
    wake_at: Option<SystemTime>,
}

impl<'a> Fields<'a> {
    fn of(kind: &'a WriteKind) -> Self {
        match kind {
            WriteKind::Append(batch) | WriteKind::Open(batch, _) => Self {
                batch: bigint(batch.id),
                size: bigint(batch.records.len()),
                name: Some(&batch.invocation),
                owner: batch.owner.as_deref(),
                user: batch.user.as_deref(),
                title: batch.title.as_deref(),
                ..Self::default()
            },
            WriteKind::Post(letter) => Self::of_letter(letter),
            WriteKind::Send(letter, sender) => Self {
                owner: sender.owner.as_deref(),
                user: sender.user.as_deref(),
                ..Self::of_letter(letter)
            },
            WriteKind::Release(status) => Self {
                name: status.map(ThreadStatus::as_str),
                ..Self::default()
            },
            WriteKind::ReleaseUntil(status, wake_at) => Self {
                name: Some(status.as_str()),
                wake_at: *wake_at,
                ..Self::default()
            },
            WriteKind::Claim | WriteKind::Collect | WriteKind::Discard => Self::default(),
        }
    }

    fn of_letter(letter: &'a Letter) -> Self {
        Self {
            name: Some(&letter.id),
            body: Some(&letter.body),
            ..Self::default()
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
