//! Imports all that a SQLite store holds.

use std::pin::pin;

use tokio_postgres::binary_copy::BinaryCopyInWriter;
use tokio_postgres::types::{ToSql, Type};

use super::Postgres;
use super::database::{QueryError, scalar};
use crate::StoreError;
use crate::store::Sqlite;
use crate::store::sqlite::dump::{Cell, Table};

impl Postgres {
    /// Copies all that `source` holds, and says how many threads that was: their records,
    /// attachments and inboxes, the notices of finished runs, long-term memory and the state of
    /// schedules. `source` keeps it all.
    ///
    /// All is copied or nothing. This store must be empty, and nothing may be at work in `source`.
    pub async fn import(&self, source: &Sqlite) -> Result<u64, StoreError> {
        Ok(self.copy(source).await?)
    }

    async fn copy(&self, source: &Sqlite) -> Result<u64, QueryError> {
        let database = &self.0.database;
        let mut connection = database.connection().await?;
        let transaction = connection.transaction().await?;
        let enter =
            "SET LOCAL search_path = @; LOCK threads, notices, items, schedules IN EXCLUSIVE MODE";
        transaction.batch_execute(&database.qualify(enter)).await?;
        let is_used = "SELECT EXISTS (SELECT FROM threads) OR EXISTS (SELECT FROM notices)
                       OR EXISTS (SELECT FROM items) OR EXISTS (SELECT FROM schedules)";
        if scalar(&transaction.query_typed(is_used, &[]).await?)? {
            let refusal = format!(
                "{} is not empty; name a new schema with `?schema=`",
                self.0.address
            );
            return Err(StoreError::Failed(refusal).into());
        }
        let mut dump = source.dump();
        for table in Table::ALL {
            let (target, types) = target(table);
            let sink = transaction
                .copy_in(&format!("COPY {target} FROM STDIN BINARY"))
                .await?;
            let mut rows = pin!(BinaryCopyInWriter::new(sink, types));
            while let Some(row) = dump.next().await? {
                rows.as_mut()
                    .write(&row.iter().map(parameter).collect::<Vec<_>>())
                    .await?;
            }
            rows.finish().await?;
        }
        // SQLite has no row for a thread that holds only letters.
        let finish = "
            SELECT setval(pg_get_serial_sequence('threads', 'key'), max(key)) FROM threads;
            INSERT INTO threads (id, status) SELECT thread, 'interrupted' FROM inbox
            ON CONFLICT DO NOTHING;
            SELECT index_title(threads) FROM threads WHERE title IS NOT NULL;
            ANALYZE threads, entries, items";
        transaction.batch_execute(finish).await?;
        let threads: i64 = scalar(
            &transaction
                .query_typed("SELECT count(*) FROM threads", &[])
                .await?,
        )?;
        transaction.commit().await?;
        Ok(threads.cast_unsigned())
    }
}

/// Text is copied as bytes, which is its binary form too.
fn target(table: Table) -> (&'static str, &'static [Type]) {
    const BYTES: Type = Type::BYTEA;
    const NUMBER: Type = Type::INT8;
    const TIME: Type = Type::TIMESTAMPTZ;
    match table {
        Table::Threads => (
            "threads (id, key, head, status, owner, asker, updated, wake, created, title, terms)",
            const {
                &[
                    BYTES,
                    NUMBER,
                    NUMBER,
                    BYTES,
                    BYTES,
                    BYTES,
                    TIME,
                    TIME,
                    TIME,
                    BYTES,
                    Type::INT4_ARRAY,
                ]
            },
        ),
        Table::Entries => (
            "entries",
            const { &[NUMBER, NUMBER, NUMBER, NUMBER, BYTES, BYTES] },
        ),
        Table::Blobs => ("blobs", const { &[NUMBER, BYTES, BYTES] }),
        Table::Inbox => ("inbox (thread, id, body)", const { &[BYTES, BYTES, BYTES] }),
        Table::Notices => ("notices", const { &[BYTES, BYTES] }),
        Table::Schedules => ("schedules", const { &[BYTES, BYTES] }),
        Table::Items => (
            "items",
            const {
                &[
                    BYTES,
                    BYTES,
                    TIME,
                    BYTES,
                    Type::BYTEA_ARRAY,
                    BYTES,
                    Type::FLOAT4_ARRAY,
                ]
            },
        ),
    }
}

fn parameter(cell: &Cell) -> &(dyn ToSql + Sync) {
    match cell {
        Cell::Number(number) => number,
        Cell::Bytes(bytes) => bytes,
        Cell::Time(time) => time,
        Cell::Terms(terms) => terms,
        Cell::TitleTerms(terms) => terms,
        Cell::Vector(values) => values,
    }
}
