//! The statements on threads that need no claim.

use std::time::SystemTime;

use tokio_postgres::Row;
use tokio_postgres::types::Type;

use super::database::{Database, bigint, column, scalar, storable, text};
use crate::StoreError;
use crate::store::{Due, Entry, Filter, Letter, Range, ThreadInfo, ThreadStatus};

pub(super) const COLUMNS: &str = "id, CASE WHEN node IS NULL THEN status ELSE 'running' END, owner, asker, title, created, updated";

/// Which letters of an inbox to read.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Letters {
    All,
    /// Those that were not posted by the thread's holder.
    Sent,
}

pub(super) async fn read(
    database: &Database,
    thread: &str,
    range: Range<'_>,
) -> Result<Vec<Entry>, StoreError> {
    let key = "(SELECT key FROM @.threads WHERE id = $1)";
    let sql = format!(
        "SELECT position, invocation, body FROM @.entries WHERE position > $2
         AND ($3 IS NULL AND thread = {key}
              OR int8send(thread) || sha256(invocation) = int8send({key}) || sha256($3))
         ORDER BY position LIMIT $4"
    );
    let parameters = [
        (&thread.as_bytes() as _, Type::BYTEA),
        (&bigint(range.after) as _, Type::INT8),
        (&range.invocation.map(str::as_bytes) as _, Type::BYTEA),
        (&bigint(range.limit) as _, Type::INT8),
    ];
    let entry = |row| {
        Ok(Entry::new(
            column::<i64>(row, 0)?.cast_unsigned(),
            text(row, 1)?,
            column(row, 2)?,
        ))
    };
    database
        .query(&sql, &parameters)
        .await?
        .iter()
        .map(entry)
        .collect()
}

pub(super) async fn blob(
    database: &Database,
    thread: &str,
    hash: &str,
) -> Result<Option<Vec<u8>>, StoreError> {
    let sql = "SELECT body FROM @.blobs
               WHERE thread = (SELECT key FROM @.threads WHERE id = $1) AND hash = $2";
    let rows = database
        .query(
            sql,
            &[
                (&thread.as_bytes(), Type::BYTEA),
                (&hash.as_bytes(), Type::BYTEA),
            ],
        )
        .await?;
    rows.first().map(|row| column(row, 0)).transpose()
}

pub(super) async fn inbox(
    database: &Database,
    thread: &str,
    letters: Letters,
) -> Result<Vec<Letter>, StoreError> {
    let only_sent = letters == Letters::Sent;
    let sql =
        "SELECT id, body FROM @.inbox WHERE thread = $1 AND (sent OR NOT $2) ORDER BY sequence";
    let rows = database
        .query(
            sql,
            &[(&thread.as_bytes(), Type::BYTEA), (&only_sent, Type::BOOL)],
        )
        .await?;
    rows.iter().map(letter).collect()
}

/// A thread whose first run is still in the queue is listed too, so that its user can reach it.
pub(super) async fn list(
    database: &Database,
    filter: &Filter,
) -> Result<Vec<ThreadInfo>, StoreError> {
    // Each statement is planned with its values, so the unused conditions fall away, and the one
    // on the status matches a partial index.
    let sql = format!(
        "
        SELECT {COLUMNS} FROM @.threads
        WHERE id > $1 AND (head > 0 OR owner <> '')
            AND ($2 IS NULL OR id = $2)
            AND ($3 IS NULL OR asker = $3)
            AND ($4 IS NULL OR owner = $4)
            AND ($5 IS NULL
                OR $5 = 'running' AND node IS NOT NULL
                OR $5 <> 'running' AND node IS NULL AND status = $5)
            AND ($6 IS NULL OR updated <= $6)
        ORDER BY id LIMIT $7"
    );
    let id = filter.id.as_deref().map(str::as_bytes);
    let user = filter.user.as_deref().map(str::as_bytes);
    let owner = filter.owner.as_deref().map(str::as_bytes);
    let parameters = [
        (&filter.after.as_bytes() as _, Type::BYTEA),
        (&id as _, Type::BYTEA),
        (&user as _, Type::BYTEA),
        (&owner as _, Type::BYTEA),
        (&filter.status.map(ThreadStatus::as_str) as _, Type::TEXT),
        (
            &filter.unchanged_since.map(storable) as _,
            Type::TIMESTAMPTZ,
        ),
        (&bigint(filter.limit) as _, Type::INT8),
    ];
    let rows = database.query(&sql, &parameters).await?;
    rows.iter().map(thread_info).collect()
}

/// Reads a row of [`COLUMNS`].
pub(super) fn thread_info(row: &Row) -> Result<ThreadInfo, StoreError> {
    let optional_text = |index| {
        let bytes = column::<Option<&[u8]>>(row, index)?;
        bytes.map(|_| text(row, index)).transpose()
    };
    Ok(ThreadInfo {
        id: text(row, 0)?,
        status: ThreadStatus::stored(column(row, 1)?),
        owner: text(row, 2)?,
        user: optional_text(3)?,
        title: optional_text(4)?,
        created: column(row, 5)?,
        updated: column(row, 6)?,
    })
}

pub(super) async fn delete(
    database: &Database,
    thread: &str,
    since: Option<SystemTime>,
) -> Result<bool, StoreError> {
    let parameters = [
        (&thread.as_bytes() as _, Type::BYTEA),
        (&since.map(storable) as _, Type::TIMESTAMPTZ),
    ];
    let removed = scalar::<Option<bool>>(
        &database
            .query("SELECT @.remove($1, $2)", &parameters)
            .await?,
    )?;
    removed.ok_or_else(|| StoreError::Busy(thread.into()))
}

pub(super) async fn notices(
    database: &Database,
    after: &str,
    limit: usize,
) -> Result<Vec<Letter>, StoreError> {
    let sql = "SELECT id, body FROM @.notices WHERE id > $1 ORDER BY id LIMIT $2";
    let rows = database
        .query(
            sql,
            &[
                (&after.as_bytes(), Type::BYTEA),
                (&bigint(limit), Type::INT8),
            ],
        )
        .await?;
    rows.iter().map(letter).collect()
}

pub(super) async fn replace_notice(database: &Database, notice: &Letter) -> Result<(), StoreError> {
    database
        .query(
            "UPDATE @.notices SET body = $2 WHERE id = $1",
            &[
                (&notice.id.as_bytes(), Type::BYTEA),
                (&notice.body, Type::BYTEA),
            ],
        )
        .await?;
    Ok(())
}

pub(super) async fn acknowledge(database: &Database, notice: &str) -> Result<(), StoreError> {
    database
        .query(
            "DELETE FROM @.notices WHERE id = $1",
            &[(&notice.as_bytes(), Type::BYTEA)],
        )
        .await?;
    Ok(())
}

pub(super) async fn offer(
    database: &Database,
    node: i64,
    room: usize,
) -> Result<Vec<String>, StoreError> {
    let rows = database
        .attempt(
            "SELECT @.offer($1, $2)",
            &[(&node, Type::INT8), (&bigint(room), Type::INT8)],
        )
        .await?;
    rows.iter().map(|row| text(row, 0)).collect()
}

/// If the answer is lost, the threads that it named are due again at `retry_at`.
pub(super) async fn take_due(
    database: &Database,
    now: SystemTime,
    retry_at: SystemTime,
    limit: usize,
) -> Result<Due, StoreError> {
    let parameters = [
        (&storable(now) as _, Type::TIMESTAMPTZ),
        (&storable(retry_at) as _, Type::TIMESTAMPTZ),
        (&bigint(limit) as _, Type::INT8),
    ];
    let sql = "SELECT taken, earliest FROM @.take_due($1, $2, $3)";
    let rows = database.attempt(sql, &parameters).await?;
    let threads = scalar::<Vec<&[u8]>>(&rows)?
        .into_iter()
        .map(|id| String::from_utf8_lossy(id).into_owned())
        .collect();
    Ok(Due::new(threads, column(&rows[0], 1)?))
}

pub(super) async fn has_takers(database: &Database, node: i64) -> Result<bool, StoreError> {
    let sql =
        "SELECT EXISTS (SELECT FROM @.nodes WHERE id <> $1 AND sought > now() - interval '2 s')";
    scalar(&database.attempt(sql, &[(&node, Type::INT8)]).await?)
}

fn letter(row: &Row) -> Result<Letter, StoreError> {
    Ok(Letter::new(text(row, 0)?, column(row, 1)?))
}
