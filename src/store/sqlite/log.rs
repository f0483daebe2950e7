//! The threads' logs, in a layout that is cheap to append to.
//!
//! A commit is one row of `batches`, or a few if it is large, so it writes a page of that table and
//! a page of its index. The row has its records' bodies end to end, and a `layout` that gives the
//! invocation and the length of each, as in `[["main", 120], ["ab.1", 64]]`.
//!
//! `batches_by_invocation` is written once for each [`BLOCK`] of positions, when that is full. To
//! read one invocation is to read its rows in the full blocks, and all rows after those.

use std::borrow::Cow;
use std::sync::Arc;

use rusqlite::types::Type;
use rusqlite::{Connection, OptionalExtension, Row, params};

use crate::store::{Batch, Entry, Range};

/// Part of the format: a reader relies on every full block being indexed.
const BLOCK: u64 = 128;
/// The limits of a row, so that to read one record is not to read a whole fan-out.
const ROW_RECORDS: usize = 32;
const ROW_BYTES: usize = 64 << 10;

/// The end of a thread's log.
#[derive(Default)]
pub(super) struct Head {
    /// That of the last record.
    pub(super) position: u64,
    epoch: u64,
    /// The highest id among the batches of that epoch.
    highest_batch: u64,
}

pub(super) fn head(db: &Connection, thread: i64) -> rusqlite::Result<Head> {
    let mut select = db.prepare_cached(
        "SELECT last, epoch, highest_batch FROM batches WHERE thread = ? ORDER BY last DESC",
    )?;
    let head = select.query_row([thread], |row| {
        Ok(Head {
            position: row.get(0)?,
            epoch: row.get(1)?,
            highest_batch: row.get(2)?,
        })
    });
    Ok(head.optional()?.unwrap_or_default())
}

pub(super) fn contains(
    db: &Connection,
    thread: i64,
    head: &Head,
    batch: &Batch,
) -> rusqlite::Result<bool> {
    if batch.epoch != head.epoch || batch.id > head.highest_batch {
        return Ok(false);
    }
    db.prepare_cached(
        "SELECT 1 FROM batches WHERE thread = ? AND epoch = ? AND batch = ? ORDER BY last DESC",
    )?
    .exists(params![thread, batch.epoch, batch.id])
}

/// Gives the position of the log's last record.
pub(super) fn append(
    db: &Connection,
    thread: i64,
    head: &Head,
    batch: &Batch,
) -> rusqlite::Result<u64> {
    let highest_batch = if batch.epoch == head.epoch {
        batch.id.max(head.highest_batch)
    } else {
        batch.id
    };
    let mut insert = db.prepare_cached("INSERT INTO batches VALUES (?, ?, ?, ?, ?, ?, ?)")?;
    let mut last = head.position;
    let mut records = &batch.records[..];
    while let Some(row) = take_row(&mut records) {
        let layout = Vec::from_iter(
            row.iter()
                .map(|(invocation, body)| (invocation, body.len())),
        );
        let layout = serde_json::to_string(&layout).expect("strings and numbers serialize");
        let bodies = Vec::from_iter(row.iter().map(|(_, body)| &body[..])).concat();
        last += row.len() as u64;
        insert.execute(params![
            thread,
            last,
            batch.epoch,
            batch.id,
            highest_batch,
            layout,
            bodies
        ])?;
    }
    if indexed(last) > indexed(head.position) {
        db.prepare_cached(
            "INSERT OR IGNORE INTO batches_by_invocation
             SELECT thread, value ->> 0, last FROM batches, json_each(layout)
             WHERE thread = ? AND last > ? AND last <= ?",
        )?
        .execute(params![thread, indexed(head.position), indexed(last)])?;
    }
    Ok(last)
}

type Records = [(Arc<str>, Vec<u8>)];

/// Takes as many records as fit in a row, and at least one.
fn take_row<'a>(records: &mut &'a Records) -> Option<&'a Records> {
    let mut bytes = 0;
    let fitting = records.iter().take(ROW_RECORDS).take_while(|(_, body)| {
        bytes += body.len();
        bytes <= ROW_BYTES
    });
    let count = fitting.count().max(1);
    records.split_off(..count)
}

/// The position up to which the rows of a log that ends at `head` are indexed.
fn indexed(head: u64) -> u64 {
    head - head % BLOCK
}

pub(super) fn read(db: &Connection, thread: i64, range: Range<'_>) -> rusqlite::Result<Vec<Entry>> {
    let mut found = Vec::new();
    let mut after = range.after.min(i64::MAX as u64);
    if let Some(invocation) = range.invocation {
        let indexed = indexed(head(db, thread)?.position);
        let mut select = db.prepare_cached(
            "SELECT last, layout, bodies FROM batches_by_invocation CROSS JOIN batches
             USING (thread, last)
             WHERE thread = ? AND invocation = ? AND last > ? AND last <= ? ORDER BY last",
        )?;
        let rows = select.query(params![thread, invocation, after, indexed])?;
        collect(rows, range, &mut found)?;
        after = after.max(indexed);
    }
    let mut select = db.prepare_cached(
        "SELECT last, layout, bodies FROM batches WHERE thread = ? AND last > ? ORDER BY last",
    )?;
    collect(select.query(params![thread, after])?, range, &mut found)?;
    Ok(found)
}

fn collect(
    mut rows: rusqlite::Rows<'_>,
    range: Range<'_>,
    found: &mut Vec<Entry>,
) -> rusqlite::Result<()> {
    while found.len() < range.limit
        && let Some(row) = rows.next()?
    {
        let wanted = records(row)?.into_iter().filter(|record| {
            record.position > range.after
                && range.invocation.is_none_or(|it| it == record.invocation)
        });
        let entries = wanted.map(|it| Entry::new(it.position, it.invocation, it.body.to_vec()));
        found.extend(entries.take(range.limit - found.len()));
    }
    Ok(())
}

pub(super) struct Record<'a> {
    pub(super) position: u64,
    pub(super) invocation: Cow<'a, str>,
    pub(super) body: &'a [u8],
}

/// The records of a row whose first columns are `last`, `layout` and `bodies`.
pub(super) fn records<'a>(row: &'a Row<'_>) -> rusqlite::Result<Vec<Record<'a>>> {
    let damaged = || {
        let cause = "a batch's layout does not match its records";
        rusqlite::Error::FromSqlConversionFailure(1, Type::Text, cause.into())
    };
    let last: u64 = row.get(0)?;
    let layout: Vec<(Cow<'_, str>, usize)> =
        serde_json::from_slice(row.get_ref(1)?.as_bytes()?).map_err(|_| damaged())?;
    let mut bodies = row.get_ref(2)?.as_bytes()?;
    let before = last.checked_sub(layout.len() as u64).ok_or_else(damaged)?;
    let numbered = layout.into_iter().zip(before + 1..);
    numbered
        .map(|((invocation, length), position)| {
            Ok(Record {
                position,
                invocation,
                body: bodies.split_off(..length).ok_or_else(damaged)?,
            })
        })
        .collect()
}

pub(super) fn erase(db: &Connection, thread: i64) -> rusqlite::Result<()> {
    db.prepare_cached("DELETE FROM batches WHERE thread = ?")?
        .execute([thread])?;
    db.prepare_cached("DELETE FROM batches_by_invocation WHERE thread = ?")?
        .execute([thread])?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::store::sqlite::schema;

    #[test]
    fn every_range_reads_as_from_a_list_across_rows_and_blocks() {
        let folder = tempfile::tempdir().unwrap();
        let db = schema::open(&folder.path().join("store.db"), Duration::ZERO).unwrap();
        let invocations = ["main", "a \"quoted\" one", "専門家"];
        let mut all = Vec::new();
        for (count, id) in [1, 126, 1, 3, 300, 0, 40, 5].into_iter().zip(1..) {
            let mut batch = Batch {
                epoch: 1,
                id,
                ..Batch::default()
            };
            for _ in 0..count {
                let index = all.len();
                let invocation = invocations[index * index / 7 % 3];
                let length = if index % 100 == 50 {
                    ROW_BYTES + 1
                } else {
                    index % 5
                };
                let body = vec![index as u8; length];
                all.push(Entry::new(index as u64 + 1, invocation, body.clone()));
                batch.records.push((invocation.into(), body));
            }
            let before = head(&db, 7).unwrap();
            assert!(!contains(&db, 7, &before, &batch).unwrap());
            assert_eq!(append(&db, 7, &before, &batch), Ok(all.len() as u64));
            let after = head(&db, 7).unwrap();
            assert_eq!(contains(&db, 7, &after, &batch), Ok(count > 0));

            for invocation in invocations.map(Some).into_iter().chain([None]) {
                for (after, limit) in [(0, usize::MAX), (0, 0), (100, 40), (128, 1), (383, 90)] {
                    let expected = all.iter().skip(after as usize);
                    let expected = expected
                        .filter(|entry| invocation.is_none_or(|it| *it == *entry.invocation))
                        .take(limit);
                    let range = Range {
                        invocation,
                        after,
                        limit,
                    };
                    assert!(
                        read(&db, 7, range).unwrap().iter().eq(expected),
                        "{range:?}"
                    );
                }
            }
        }
    }
}
