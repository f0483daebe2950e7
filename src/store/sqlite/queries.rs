//! The SQL. Each function runs inside a transaction that the worker opened.

use std::time::{Duration, SystemTime};

use rusqlite::{Connection, OptionalExtension, params};

use super::error::QueryError;
use super::holder::Holder;
use super::search_index;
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
        let head = last_position(db, row.key)?;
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
    let mut row = thread_row(db, &batch.thread)?;
    // The claim on a new thread is stored with its first batch.
    if row.is_none() && me.is_claim_live(me.id(), batch.epoch) {
        db.prepare_cached(
            "INSERT INTO threads (id, epoch, holder, created_us, status)
             VALUES (?, ?, ?, ?, 'interrupted')",
        )?
        .execute(params![
            batch.thread,
            batch.epoch,
            me.id(),
            microseconds(SystemTime::now())
        ])?;
        row = thread_row(db, &batch.thread)?;
    }
    let row = row.filter(|row| row.holder.is_some() && row.epoch == batch.epoch);
    let ThreadRow {
        key,
        status,
        updated_us,
        has_title,
        ..
    } = row.ok_or_else(|| QueryError::Refused(StoreError::Fenced(batch.thread.to_string())))?;
    let latest = db
        .prepare_cached(
            "SELECT epoch, batch FROM entries WHERE thread = ? AND invocation = ?
             ORDER BY position DESC",
        )?
        .query_row(params![key, batch.invocation], |row| {
            Ok((row.get(0)?, row.get(1)?))
        });
    // A batch that is sent again changes nothing.
    if latest.optional()? == Some((batch.epoch, batch.id)) {
        return Ok(());
    }
    let mut head = last_position(db, key)?;
    let is_new = head == 0;
    let mut insert = db.prepare_cached("INSERT INTO entries VALUES (?, ?, ?, ?, ?, ?)")?;
    for (invocation, body) in &batch.records {
        head += 1;
        insert.execute(params![key, head, invocation, batch.epoch, batch.id, body])?;
    }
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
    if let Some(user) = &batch.user {
        db.prepare_cached("UPDATE threads SET user = ?1 WHERE key = ?2 AND user IS NOT ?1")?
            .execute(params![user, key])?;
    }
    if !has_title && let Some(title) = &batch.title {
        db.prepare_cached("UPDATE threads SET title = ?, is_indexed = 0 WHERE key = ?")?
            .execute(params![title, key])?;
    }
    // Setting the status to what it already is would still write a page of its index.
    if status != ThreadStatus::Interrupted {
        db.prepare_cached("UPDATE threads SET status = 'interrupted' WHERE key = ?")?
            .execute([key])?;
    }
    let is_stale = microseconds(SystemTime::now()).abs_diff(updated_us) > MOST_LAG_US;
    if is_new || is_stale || batch.owner.is_some() || batch.records.is_empty() {
        note_change(db, key, head, batch.owner.as_deref())?;
    }
    Ok(())
}

fn last_position(db: &Connection, key: i64) -> rusqlite::Result<u64> {
    db.prepare_cached("SELECT coalesce(max(position), 0) FROM entries WHERE thread = ?")?
        .query_row([key], |row| row.get(0))
}

fn note_change(db: &Connection, key: i64, head: u64, owner: Option<&str>) -> rusqlite::Result<()> {
    db.prepare_cached(
        "UPDATE threads SET head = ?, owner = coalesce(?, owner), updated_us = ? WHERE key = ?",
    )?
    .execute(params![head, owner, microseconds(SystemTime::now()), key])?;
    Ok(())
}

pub(super) fn read(
    db: &Connection,
    thread: &str,
    range: Range<'_>,
) -> Result<Vec<Entry>, QueryError> {
    let Some(ThreadRow { key, .. }) = thread_row(db, thread)? else {
        return Ok(Vec::new());
    };
    let mut select = db.prepare_cached(match range.invocation {
        Some(_) => {
            "SELECT position, invocation, body FROM entries INDEXED BY entries_by_invocation
             WHERE thread = ?1 AND invocation = ?2 AND position > ?3 ORDER BY position"
        }
        None => {
            "SELECT position, invocation, body FROM entries WHERE thread = ?1 AND position > ?3
             ORDER BY position"
        }
    })?;
    let after = i64::try_from(range.after).unwrap_or(i64::MAX);
    let entries = select.query_map(params![key, range.invocation, after], |row| {
        Ok(Entry::new(
            row.get(0)?,
            row.get::<_, String>(1)?,
            row.get(2)?,
        ))
    })?;
    Ok(entries.take(range.limit).collect::<Result<_, _>>()?)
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
        db.prepare_cached("DELETE FROM entries WHERE thread = ?")?
            .execute([key])?;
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
