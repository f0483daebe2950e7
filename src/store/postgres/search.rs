//! Finds threads, newest first.

use std::sync::Arc;

use deadpool_postgres::Transaction;
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use super::database::{Database, Parameter, QueryError, bigint, column, storable};
use super::queries::{COLUMNS, thread_info};
use crate::StoreError;
use crate::id::LogId;
use crate::store::search::scan::{Scan, Source};
use crate::store::search::words::terms;
use crate::store::{Search, ThreadInfo, ThreadStatus, title};
use crate::util::time_of;

pub(super) async fn search(
    database: &Database,
    search: &Search,
) -> Result<Vec<ThreadInfo>, StoreError> {
    let sql = format!("SELECT {COLUMNS} FROM @.newest($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)");
    let user = search.user.as_deref().map(str::as_bytes);
    let owner = search.owner.as_deref().map(str::as_bytes);
    let wants_running = matches!(search.status, None | Some(ThreadStatus::Running));
    let mut scan = Scan::new(search);
    while let Some((source, bounds, limit)) = scan.next_read() {
        let (index, terms, statuses) = match source {
            Source::Terms(terms) => ("terms", &terms[..], &[][..]),
            Source::User => ("asker", &[][..], &[][..]),
            Source::Owner => ("owner", &[][..], &[][..]),
            Source::Statuses(statuses) => ("status", &[][..], &statuses[..]),
        };
        let statuses: Vec<_> = statuses.iter().map(|status| status.as_str()).collect();
        let parameters: [Parameter<'_>; 10] = [
            (&index, Type::TEXT),
            (&terms, Type::INT4_ARRAY),
            (&statuses, Type::TEXT_ARRAY),
            (&user, Type::BYTEA),
            (&owner, Type::BYTEA),
            (&wants_running, Type::BOOL),
            (&storable(bounds.created), Type::TIMESTAMPTZ),
            (&bounds.id.as_bytes(), Type::BYTEA),
            (&storable(bounds.since), Type::TIMESTAMPTZ),
            (&bigint(limit), Type::INT8),
        ];
        let rows = database.query(&sql, &parameters).await?;
        scan.receive(rows.iter().map(thread_info).collect::<Result<_, _>>()?);
    }
    Ok(scan.into_found())
}

/// Gives the threads of an older format their titles and times, and indexes them.
pub(super) async fn add_titles(transaction: &Transaction<'_>) -> Result<(), QueryError> {
    // A prompt may have no text, and another record may have a key of this name, so a few are read.
    let prompts = r#"
        DECLARE prompts CURSOR FOR SELECT id, ARRAY(
            SELECT body FROM entries
            WHERE int8send(thread) || sha256(invocation) = int8send(key) || sha256($1)
                AND position('{"opened":'::bytea IN body) > 0
            ORDER BY position LIMIT 4
        ) FROM threads"#;
    let main: Arc<str> = LogId::main().into();
    transaction
        .query_typed(prompts, &[(&main.as_bytes(), Type::BYTEA)])
        .await?;
    loop {
        let page = transaction
            .query_typed("FETCH 100 FROM prompts", &[])
            .await?;
        if page.is_empty() {
            break;
        }
        futures::future::try_join_all(page.iter().map(|row| add_title(transaction, row))).await?;
    }
    let finish = "CLOSE prompts; SELECT index_title(threads) FROM threads WHERE title IS NOT NULL";
    Ok(transaction.batch_execute(finish).await?)
}

async fn add_title(transaction: &Transaction<'_>, row: &Row) -> Result<(), QueryError> {
    let id: &[u8] = column(row, 0)?;
    let bodies: Vec<&[u8]> = column(row, 1)?;
    let records: Vec<_> = bodies.into_iter().filter_map(title::decode).collect();
    let title = records.iter().find_map(title::of_record);
    let created = records.first().map(|first| storable(time_of(first.at)));
    let parameters: [Parameter<'_>; 4] = [
        (&id, Type::BYTEA),
        (&created, Type::TIMESTAMPTZ),
        (&title.as_deref().map(str::as_bytes), Type::BYTEA),
        (&title.as_deref().map(terms::of_title), Type::INT4_ARRAY),
    ];
    let update =
        "UPDATE threads SET created = least($2, updated), title = $3, terms = $4 WHERE id = $1";
    transaction.query_typed(update, &parameters).await?;
    Ok(())
}
