//! When threads are to be woken.

use std::time::SystemTime;

use rusqlite::{Connection, params};

use super::error::QueryError;
use super::holder::Holder;
use super::queries::{microseconds, time};
use crate::store::Due;

/// The index has claimed threads too, since a thread whose holder has died must still be woken.
const SLEEPING: &str = "
    SELECT id, wake_us, holder, epoch FROM threads INDEXED BY sleeping_threads
    WHERE wake_us IS NOT NULL AND (status = 'waiting' OR status = 'interrupted')
    ORDER BY wake_us";

/// Sets the wake time of a thread whose claim with this epoch stands.
pub(super) fn set(
    db: &Connection,
    thread: &str,
    epoch: u64,
    wake_at: Option<SystemTime>,
) -> Result<(), QueryError> {
    db.prepare_cached(
        "UPDATE threads SET wake_us = ?1
         WHERE id = ?2 AND epoch = ?3 AND holder IS NOT NULL AND wake_us IS NOT ?1",
    )?
    .execute(params![wake_at.map(microseconds), thread, epoch])?;
    Ok(())
}

/// Finds up to `limit` due threads, and the wake time that follows theirs. It writes nothing.
pub(super) fn find_due(
    db: &Connection,
    now: SystemTime,
    limit: usize,
    me: &Holder,
) -> Result<Due, QueryError> {
    let mut select = db.prepare_cached(SLEEPING)?;
    let mut rows = select.query([])?;
    let mut threads = Vec::new();
    while let Some(row) = rows.next()? {
        if let Some(holder) = row.get::<_, Option<String>>(2)?
            && me.is_claim_live(&holder, row.get(3)?)
        {
            continue;
        }
        let wake_us = row.get(1)?;
        if wake_us > microseconds(now) || threads.len() == limit {
            return Ok(Due::new(threads, Some(time(wake_us))));
        }
        threads.push(row.get(0)?);
    }
    Ok(Due::new(threads, None))
}

pub(super) fn take_due(
    db: &Connection,
    now: SystemTime,
    retry_at: SystemTime,
    limit: usize,
    me: &Holder,
) -> Result<Due, QueryError> {
    let mut due = find_due(db, now, limit, me)?;
    let retry_us = microseconds(retry_at);
    let mut postpone = db.prepare_cached("UPDATE threads SET wake_us = ? WHERE id = ?")?;
    for thread in &due.threads {
        postpone.execute(params![retry_us, thread])?;
    }
    if !due.threads.is_empty() {
        due.next = due.next.into_iter().chain([time(retry_us)]).min();
    }
    Ok(due)
}
