//! Keeps the indexes that a search reads.
//!
//! A thread enters them at its first release, so a throw-away thread never does, and a commit writes
//! to them only when the owner or the user changes. The row of a title's terms has the thread's
//! `created_us` as its id, which makes FTS5 give the newest first.

use rusqlite::{Connection, params};

use super::log;
use super::queries::microseconds;
use crate::id::LogId;
use crate::store::search::words::terms::{self, Term};
use crate::store::{Range, title};
use crate::util::time_of;

/// Indexes a thread. If another has its time of creation, it gets the next free microsecond.
pub(super) fn add(db: &Connection, key: i64) -> rusqlite::Result<()> {
    let (title, mut created_us): (Option<String>, u64) = db
        .prepare_cached("SELECT title, created_us FROM threads WHERE key = ?")?
        .query_row([key], |row| row.try_into())?;
    if let Some(title) = title {
        let mut taken = db.prepare_cached("SELECT 1 FROM title_terms WHERE rowid = ?")?;
        while taken.exists([created_us])? {
            created_us += 1;
        }
        db.prepare_cached("INSERT INTO title_terms (rowid, terms, thread) VALUES (?, ?, ?)")?
            .execute(params![
                created_us,
                join(&terms::of_title(&title), " "),
                key
            ])?;
    }
    db.prepare_cached("UPDATE threads SET is_indexed = 1, created_us = ? WHERE key = ?")?
        .execute(params![created_us, key])?;
    Ok(())
}

/// Removes the terms of a thread that has a title and is indexed.
pub(super) fn remove_terms(db: &Connection, key: i64) -> rusqlite::Result<()> {
    db.prepare_cached(
        "DELETE FROM title_terms WHERE rowid = (SELECT created_us FROM threads WHERE key = ?)",
    )?
    .execute([key])?;
    Ok(())
}

/// Spells terms as FTS5's tokens.
pub(super) fn join(terms: &[Term], separator: &str) -> String {
    let tokens: Vec<_> = terms.iter().map(|term| format!("{term:08x}")).collect();
    tokens.join(separator)
}

/// Gives the threads of an older format their titles and times, and indexes them.
pub(super) fn add_all(db: &Connection) -> rusqlite::Result<()> {
    let threads: Vec<(i64, u64)> = db
        .prepare("SELECT key, updated_us FROM threads ORDER BY key")?
        .query_map([], |row| row.try_into())?
        .collect::<Result<_, _>>()?;
    let main_log = LogId::main();
    let mut update = db.prepare("UPDATE threads SET title = ?, created_us = ? WHERE key = ?")?;
    for (key, updated_us) in threads {
        let mut created_us = updated_us;
        let mut title = None;
        let mut range = Range {
            invocation: Some(main_log.as_str()),
            after: 0,
            limit: 1,
        };
        while title.is_none()
            && let Some(entry) = log::read(db, key, range)?.pop()
        {
            range.after = entry.position;
            if let Some(envelope) = title::decode(&entry.body) {
                created_us = created_us.min(microseconds(time_of(envelope.at)));
                title = title::of_record(&envelope);
            }
        }
        update.execute(params![title, created_us, key])?;
        add(db, key)?;
    }
    Ok(())
}
