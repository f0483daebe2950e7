//! The SQL. Each function runs inside a transaction that the worker opened.

use std::time::{Duration, SystemTime};

use rusqlite::{Connection, OptionalExtension, params};

use super::error::QueryError;
use super::holder::Holder;
use super::{log, search_index};
use crate::StoreError;
use crate::store::{Batch, Claim, Entry, Letter, Range, ThreadStatus};

/// How far a claimed thread's `updated_us` may lag. To write its row at every commit would cost a
/// page each time. Its `head` lags too, but is never 0 once it has entries.
const MOST_LAG_US: u64 = 1_000_000;

struct ThreadRow {
    key: i64,
    epoch: u64,
    holder: Option<String>,
    head: u64,
    status: ThreadStatus,
    updated_us: u64,
    has_title: bool,
    is_indexed: bool,
}

pub(super) fn microseconds(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH)
        .unwrap_or_default()
        .as_micros()
        .min(i64::MAX as u128) as u64
}

pub(super) fn time(microseconds: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH
        .checked_add(Duration::from_micros(microseconds))
        .unwrap_or(SystemTime::UNIX_EPOCH)
}

fn thread_row(db: &Connection, thread: &str) -> rusqlite::Result<Option<ThreadRow>> {
    let mut select = db.prepare_cached(
        "SELECT key, epoch, holder, head, status, updated_us, title IS NOT NULL, is_indexed
         FROM threads WHERE id = ?",
    )?;
    let row = select.query_row([thread], |row| {
        Ok(ThreadRow {
            key: row.get(0)?,
            epoch: row.get(1)?,
            holder: row.get(2)?,
            head: row.get(3)?,
            status: ThreadStatus::stored(row.get_ref(4)?.as_str()?),
            updated_us: row.get(5)?,
            has_title: row.get(6)?,
            is_indexed: row.get(7)?,
        })
    });
    row.optional()
}

/// The thread's row, if nobody alive has a claim on it.
fn unclaimed(db: &Connection, thread: &str, me: &Holder) -> Result<Option<ThreadRow>, QueryError> {
    match thread_row(db, thread)? {
        Some(ThreadRow {
            holder: Some(holder),
            epoch,
            ..
        }) if me.is_claim_live(&holder, epoch) => {
            Err(QueryError::Refused(StoreError::Busy(thread.into())))
        }
        row => Ok(row),
    }
}

/// Reserves `count` new epochs, and returns the first.
pub(super) fn take_epochs(db: &Connection, count: u64) -> Result<u64, QueryError> {
    let latest: u64 = db
        .prepare_cached("SELECT latest FROM epochs")?
        .query_row([], |row| row.get(0))?;
    db.prepare_cached("UPDATE epochs SET latest = latest + ?")?
        .execute([count])?;
    Ok(latest + 1)
}

pub(super) fn claim(db: &Connection, thread: &str, me: &Holder) -> Result<Claim, QueryError> {
    let row = unclaimed(db, thread, me)?;
    let previous = row.as_ref().map(|row| row.epoch);
    let status = row.map(|row| row.status).unwrap_or_default();
    let epoch = take_epochs(db, 1)?;
    db.prepare_cached(
        "INSERT INTO threads (id, epoch, holder, created_us) VALUES (?1, ?2, ?3, ?4)
         ON CONFLICT (id) DO UPDATE SET epoch = ?2, holder = ?3",
    )?
    .execute(params![
        thread,
        epoch,
        me.id(),
        microseconds(SystemTime::now())
    ])?;
    me.add_claim(epoch);
    Ok(Claim::new(epoch, previous, status, inbox(db, thread)?))
}

pub(super) fn release(
    db: &Connection,
    thread: &str,
    epoch: u64,
    status: Option<ThreadStatus>,
) -> Result<(), QueryError> {
    db.prepare_cached("DELETE FROM threads WHERE id = ? AND epoch = ? AND head = 0")?
        .execute(params![thread, epoch])?;
    if let Some(row) = thread_row(db, thread)?.filter(|row| row.epoch == epoch) {
        let head = log::head(db, row.key)?.position;
        if head != row.head {
            note_change(db, row.key, head, None)?;
        }
        if !row.is_indexed {
            search_index::add(db, row.key)?;
        }
    }
    db.prepare_cached(
        "UPDATE threads SET holder = NULL, status = coalesce(?, status)
         WHERE id = ? AND epoch = ? AND holder IS NOT NULL",
    )?
    .execute(params![status.map(ThreadStatus::as_str), thread, epoch])?;
    Ok(())
}

pub(super) fn append(db: &Connection, batch: &Batch, me: &Holder) -> Result<(), QueryError> {
    let key = match thread_row(db, &batch.thread)? {
        Some(row) if row.holder.is_some() && row.epoch == batch.epoch => {
            let head = log::head(db, row.key)?;
            // A batch that is sent again changes nothing.
            if log::contains(db, row.key, &head, batch)? {
                return Ok(());
            }
            let position = log::append(db, row.key, &head, batch)?;
            update_thread(db, &row, batch, position)?;
            row.key
        }
        // The claim on a new thread is stored with its first batch.
        None if me.is_claim_live(me.id(), batch.epoch) => {
            let key = insert_thread(db, batch, me)?;
            log::append(db, key, &log::Head::default(), batch)?;
            key
        }
        _ => {
            let fenced = StoreError::Fenced(batch.thread.to_string());
            return Err(QueryError::Refused(fenced));
        }
    };
    for (hash, body) in &batch.blobs {
        db.prepare_cached("INSERT OR IGNORE INTO blobs VALUES (?, ?, ?)")?
            .execute(params![key, hash, body.as_bytes()])?;
    }
    for id in &batch.consumed {
        db.prepare_cached("DELETE FROM inbox WHERE thread = ? AND id = ?")?
            .execute(params![batch.thread, id])?;
    }
    if let Some(notice) = &batch.notice {
        db.prepare_cached("INSERT OR REPLACE INTO notices VALUES (?, ?)")?
            .execute(params![notice.id, notice.body])?;
    }
    Ok(())
}

/// Adds the row of a thread as its first batch leaves it, and gives its key.
fn insert_thread(db: &Connection, batch: &Batch, me: &Holder) -> rusqlite::Result<i64> {
    db.prepare_cached(
        "INSERT INTO threads
             (id, epoch, holder, head, status, owner, user, title, created_us, updated_us)
         VALUES (?1, ?2, ?3, ?4, 'interrupted', ?5, ?6, ?7, ?8, ?8)",
    )?
    .insert(params![
        batch.thread,
        batch.epoch,
        me.id(),
        batch.records.len(),
        batch.owner.as_deref().unwrap_or_default(),
        batch.user,
        batch.title,
        microseconds(SystemTime::now())
    ])
}

/// Writes what `batch` changes in a thread's row, which for most batches is nothing.
fn update_thread(
    db: &Connection,
    row: &ThreadRow,
    batch: &Batch,
    head: u64,
) -> rusqlite::Result<()> {
    let key = row.key;
    if let Some(user) = &batch.user {
        db.prepare_cached("UPDATE threads SET user = ?1 WHERE key = ?2 AND user IS NOT ?1")?
            .execute(params![user, key])?;
    }
    if !row.has_title
        && let Some(title) = &batch.title
    {
        db.prepare_cached("UPDATE threads SET title = ?, is_indexed = 0 WHERE key = ?")?
            .execute(params![title, key])?;
    }
    // Setting the status to what it already is would still write a page of its index.
    if row.status != ThreadStatus::Interrupted {
        db.prepare_cached("UPDATE threads SET status = 'interrupted' WHERE key = ?")?
            .execute([key])?;
    }
    let is_stale = microseconds(SystemTime::now()).abs_diff(row.updated_us) > MOST_LAG_US;
    if row.head == 0 || is_stale || batch.owner.is_some() || batch.records.is_empty() {
        note_change(db, key, head, batch.owner.as_deref())?;
    }
    Ok(())
}

fn note_change(db: &Connection, key: i64, head: u64, owner: Option<&str>) -> rusqlite::Result<()> {
    db.prepare_cached("UPDATE threads SET head = ?, updated_us = ? WHERE key = ?")?
        .execute(params![head, microseconds(SystemTime::now()), key])?;
    if let Some(owner) = owner {
        db.prepare_cached("UPDATE threads SET owner = ?1 WHERE key = ?2 AND owner != ?1")?
            .execute(params![owner, key])?;
    }
    Ok(())
}

pub(super) fn read(
    db: &Connection,
    thread: &str,
    range: Range<'_>,
) -> Result<Vec<Entry>, QueryError> {
    match thread_row(db, thread)? {
        Some(row) => Ok(log::read(db, row.key, range)?),
        None => Ok(Vec::new()),
    }
}

pub(super) fn blob(
    db: &Connection,
    thread: &str,
    hash: &str,
) -> Result<Option<Vec<u8>>, QueryError> {
    let mut select = db.prepare_cached(
        "SELECT body FROM blobs JOIN threads ON key = thread WHERE id = ? AND hash = ?",
    )?;
    Ok(select
        .query_row([thread, hash], |row| row.get(0))
        .optional()?)
}

pub(super) fn post(db: &Connection, thread: &str, letter: &Letter) -> Result<(), QueryError> {
    db.prepare_cached("INSERT OR IGNORE INTO inbox (thread, id, body) VALUES (?, ?, ?)")?
        .execute(params![thread, letter.id, letter.body])?;
    db.prepare_cached("UPDATE threads SET status = 'interrupted', updated_us = ? WHERE id = ?")?
        .execute(params![microseconds(SystemTime::now()), thread])?;

    Ok(())
}

pub(super) fn inbox(db: &Connection, thread: &str) -> Result<Vec<Letter>, QueryError> {
    let mut select =
        db.prepare_cached("SELECT id, body FROM inbox WHERE thread = ? ORDER BY sequence")?;
    Ok(select
        .query_map([thread], letter)?
        .collect::<Result<_, _>>()?)
}

pub(super) fn delete(
    db: &Connection,
    thread: &str,
    unchanged_since: Option<SystemTime>,
    me: &Holder,
) -> Result<bool, QueryError> {
    let row = unclaimed(db, thread, me)?;
    if let Some(row) = &row
        && let Some(since) = unchanged_since
        && row.updated_us > microseconds(since)
    {
        return Ok(false);
    }
    erase(db, thread, row)
}

pub(super) fn discard(db: &Connection, thread: &str, epoch: u64) -> Result<(), QueryError> {
    if let Some(row) = thread_row(db, thread)?
        && row.epoch == epoch
    {
        erase(db, thread, Some(row))?;
    }
    Ok(())
}

/// Returns whether there was anything to erase.
fn erase(db: &Connection, thread: &str, row: Option<ThreadRow>) -> Result<bool, QueryError> {
    if let Some(ThreadRow {
        key,
        has_title,
        is_indexed,
        ..
    }) = row
    {
        if has_title && is_indexed {
            search_index::remove_terms(db, key)?;
        }
        log::erase(db, key)?;
        db.prepare_cached("DELETE FROM blobs WHERE thread = ?")?
            .execute([key])?;
        db.prepare_cached("DELETE FROM threads WHERE key = ?")?
            .execute([key])?;
    }
    let letters = db
        .prepare_cached("DELETE FROM inbox WHERE thread = ?")?
        .execute([thread])?;
    Ok(letters > 0 || row.is_some())
}

pub(super) fn notices(
    db: &Connection,
    after: &str,
    limit: usize,
) -> Result<Vec<Letter>, QueryError> {
    let mut select = db.prepare_cached("SELECT id, body FROM notices WHERE id > ? ORDER BY id")?;
    Ok(select
        .query_map([after], letter)?
        .take(limit)
        .collect::<Result<_, _>>()?)
}

pub(super) fn replace_notice(db: &Connection, notice: &Letter) -> Result<(), QueryError> {
    db.prepare_cached("UPDATE notices SET body = ? WHERE id = ?")?
        .execute(params![notice.body, notice.id])?;
    Ok(())
}

pub(super) fn acknowledge(db: &Connection, notice: &str) -> Result<(), QueryError> {
    db.prepare_cached("DELETE FROM notices WHERE id = ?")?
        .execute([notice])?;
    Ok(())
}

fn letter(row: &rusqlite::Row<'_>) -> rusqlite::Result<Letter> {
    Ok(Letter::new(row.get::<_, String>(0)?, row.get(1)?))
}
