//! The SQL. Each function runs inside a transaction that the worker opened.

use rusqlite::{Connection, OptionalExtension, params};

use super::Fault;
use super::holder::Holder;
use crate::StoreError;
use crate::store::{Batch, Claim, Entry, Letter, Range};

struct ThreadRow {
    key: i64,
    epoch: u64,
    holder: Option<String>,
    head: u64,
}

fn thread_row(db: &Connection, thread: &str) -> rusqlite::Result<Option<ThreadRow>> {
    let mut select = db.prepare_cached("SELECT key, epoch, holder, head FROM threads WHERE id = ?")?;
    let row = select.query_row([thread], |row| {
        Ok(ThreadRow { key: row.get(0)?, epoch: row.get(1)?, holder: row.get(2)?, head: row.get(3)? })
    });
    row.optional()
}

/// The thread's row, if nobody alive has a claim on it.
fn unclaimed(db: &Connection, thread: &str, me: &Holder) -> Result<Option<ThreadRow>, Fault> {
    match thread_row(db, thread)? {
        Some(ThreadRow { holder: Some(holder), epoch, .. }) if me.stands(&holder, epoch) => {
            Err(Fault::Refused(StoreError::Busy(thread.into())))
        }
        row => Ok(row),
    }
}

pub(super) fn claim(db: &Connection, thread: &str, me: &Holder) -> Result<Claim, Fault> {
    let previous = unclaimed(db, thread, me)?.map(|row| row.epoch);
    db.prepare_cached("UPDATE epochs SET latest = latest + 1")?.execute([])?;
    let epoch = db.prepare_cached("SELECT latest FROM epochs")?.query_row([], |row| row.get(0))?;
    db.prepare_cached(
        "INSERT INTO threads (id, epoch, holder) VALUES (?1, ?2, ?3)
         ON CONFLICT (id) DO UPDATE SET epoch = ?2, holder = ?3",
    )?
    .execute(params![thread, epoch, me.id()])?;
    me.remember(epoch);
    Ok(Claim::new(epoch, previous, inbox(db, thread)?))
}

pub(super) fn release(db: &Connection, thread: &str, epoch: u64) -> Result<(), Fault> {
    db.prepare_cached("DELETE FROM threads WHERE id = ? AND epoch = ? AND head = 0")?
        .execute(params![thread, epoch])?;
    db.prepare_cached("UPDATE threads SET holder = NULL WHERE id = ? AND epoch = ?")?
        .execute(params![thread, epoch])?;
    Ok(())
}

pub(super) fn append(db: &Connection, batch: &Batch) -> Result<(), Fault> {
    let row = thread_row(db, &batch.thread)?.filter(|row| row.holder.is_some() && row.epoch == batch.epoch);
    let ThreadRow { key, mut head, .. } =
        row.ok_or_else(|| Fault::Refused(StoreError::Fenced(batch.thread.to_string())))?;
    let latest = db
        .prepare_cached("SELECT epoch, batch FROM entries WHERE thread = ? AND invocation = ? ORDER BY position DESC")?
        .query_row(params![key, batch.invocation], |row| Ok((row.get(0)?, row.get(1)?)));
    if latest.optional()? == Some((batch.epoch, batch.id)) {
        return Ok(());
    }
    for body in &batch.records {
        head += 1;
        db.prepare_cached("INSERT INTO entries VALUES (?, ?, ?, ?, ?, ?)")?.execute(params![
            key,
            head,
            batch.invocation,
            batch.epoch,
            batch.id,
            body
        ])?;
    }
    for (hash, body) in &batch.blobs {
        db.prepare_cached("INSERT OR IGNORE INTO blobs VALUES (?, ?, ?)")?.execute(params![
            key,
            hash,
            body.as_bytes()
        ])?;
    }
    for id in &batch.consumed {
        db.prepare_cached("DELETE FROM inbox WHERE thread = ? AND id = ?")?.execute(params![batch.thread, id])?;
    }
    db.prepare_cached("UPDATE threads SET head = ? WHERE key = ?")?.execute(params![head, key])?;
    Ok(())
}

pub(super) fn read(db: &Connection, thread: &str, range: Range<'_>) -> Result<Vec<Entry>, Fault> {
    let Some(ThreadRow { key, .. }) = thread_row(db, thread)? else { return Ok(Vec::new()) };
    let mut select = db.prepare_cached(match range.invocation {
        Some(_) => {
            "SELECT position, invocation, body FROM entries INDEXED BY entries_by_invocation
             WHERE thread = ?1 AND invocation = ?2 AND position > ?3 ORDER BY position"
        }
        None => "SELECT position, invocation, body FROM entries WHERE thread = ?1 AND position > ?3 ORDER BY position",
    })?;
    let after = i64::try_from(range.after).unwrap_or(i64::MAX);
    let entries = select.query_map(params![key, range.invocation, after], |row| {
        Ok(Entry::new(row.get(0)?, row.get::<_, String>(1)?, row.get(2)?))
    })?;
    Ok(entries.take(range.limit).collect::<Result<_, _>>()?)
}

pub(super) fn blob(db: &Connection, thread: &str, hash: &str) -> Result<Option<Vec<u8>>, Fault> {
    let mut select =
        db.prepare_cached("SELECT body FROM blobs JOIN threads ON key = thread WHERE id = ? AND hash = ?")?;
    Ok(select.query_row([thread, hash], |row| row.get(0)).optional()?)
}

pub(super) fn post(db: &Connection, thread: &str, letter: &Letter) -> Result<(), Fault> {
    db.prepare_cached("INSERT OR IGNORE INTO inbox (thread, id, body) VALUES (?, ?, ?)")?.execute(params![
        thread,
        letter.id,
        letter.body
    ])?;
    Ok(())
}

pub(super) fn inbox(db: &Connection, thread: &str) -> Result<Vec<Letter>, Fault> {
    let mut select = db.prepare_cached("SELECT id, body FROM inbox WHERE thread = ? ORDER BY sequence")?;
    let letters = select.query_map([thread], |row| Ok(Letter::new(row.get::<_, String>(0)?, row.get(1)?)))?;
    Ok(letters.collect::<Result<_, _>>()?)
}

pub(super) fn delete(db: &Connection, thread: &str, me: &Holder) -> Result<(), Fault> {
    if let Some(ThreadRow { key, .. }) = unclaimed(db, thread, me)? {
        db.prepare_cached("DELETE FROM entries WHERE thread = ?")?.execute([key])?;
        db.prepare_cached("DELETE FROM blobs WHERE thread = ?")?.execute([key])?;
        db.prepare_cached("DELETE FROM threads WHERE key = ?")?.execute([key])?;
    }
    db.prepare_cached("DELETE FROM inbox WHERE thread = ?")?.execute([thread])?;
    Ok(())
}
