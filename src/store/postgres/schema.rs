//! Makes the schema, or brings it up to date.

use std::time::Duration;

use deadpool_postgres::Transaction;

use super::database::{Database, QueryError, column, scalar};
use super::{items, search};
use crate::StoreError;

/// Entry `n` takes a store from format `n` to the next.
const MIGRATIONS: &[&str] = &[include_str!("1.sql"), include_str!("2.sql")];
pub(super) const FORMAT: usize = MIGRATIONS.len();
/// The format that began with today's search terms.
const TERMS_FORMAT: usize = 2;
/// The first format whose threads have titles and times of creation.
const TITLES_FORMAT: usize = 2;

/// Changes nothing in a schema that holds something else, or a store of a newer format.
pub(super) async fn migrate(database: &Database) -> Result<(), QueryError> {
    let mut connection = database.connection().await?;
    let transaction = connection.transaction().await?;
    // The lock makes nodes that start at once take turns. The timeout ends one that freezes.
    let enter = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
                 SET LOCAL idle_in_transaction_session_timeout = '30s'; SET LOCAL search_path = @;
                 SELECT pg_advisory_xact_lock(hashtext('greenroom @'))";
    transaction.batch_execute(&database.qualify(enter)).await?;
    let tables = "SELECT relname::text FROM pg_class
                  JOIN pg_namespace ON pg_namespace.oid = relnamespace
                  WHERE '\"' || nspname || '\"' = '@'";
    let tables = transaction
        .query_typed(&database.qualify(tables), &[])
        .await?;
    let found = if tables.is_empty() {
        // Look the schema up first, since even `IF NOT EXISTS` needs the right to make schemas.
        let schemas =
            database.qualify("SELECT FROM pg_namespace WHERE '\"' || nspname || '\"' = '@'");
        if transaction.query_typed(&schemas, &[]).await?.is_empty() {
            transaction
                .batch_execute(&database.qualify("CREATE SCHEMA @"))
                .await?;
        }
        transaction
            .batch_execute("CREATE TABLE greenroom_format AS SELECT 0 AS format")
            .await?;
        0
    } else if tables
        .iter()
        .any(|table| column(table, 0) == Ok("greenroom_format"))
    {
        scalar::<i32>(
            &transaction
                .query_typed("SELECT format FROM greenroom_format", &[])
                .await?,
        )? as usize
    } else {
        return Err(refusal(
            "its schema holds something else; name another with `?schema=`".into(),
        ));
    };
    let Some(migrations) = MIGRATIONS.get(found..) else {
        return Err(refusal(format!(
            "it has format {found}, and this version of greenroom knows up to {FORMAT}; upgrade \
             greenroom"
        )));
    };
    if (1..FORMAT).contains(&found) && has_live_nodes(&transaction).await? {
        return Err(refusal(
            "it needs an upgrade, and nodes of an older version of greenroom are using it; stop \
             them first"
                .into(),
        ));
    }
    for migration in migrations {
        transaction.batch_execute(migration).await?;
        transaction
            .batch_execute("UPDATE greenroom_format SET format = format + 1")
            .await?;
    }
    if found < TERMS_FORMAT {
        items::index_all(&transaction).await?;
    }
    if found < TITLES_FORMAT {
        search::add_titles(&transaction).await?;
    }
    Ok(transaction.commit().await?)
}

/// A node that has stopped leaves its lease behind, so this waits to see whether any lease is still
/// being renewed.
async fn has_live_nodes(transaction: &Transaction<'_>) -> Result<bool, QueryError> {
    let is_renewed =
        "SELECT EXISTS (SELECT FROM nodes WHERE renewed > clock_timestamp() - interval '2 s')";
    if !scalar::<bool>(&transaction.query_typed(is_renewed, &[]).await?)? {
        return Ok(false);
    }
    tokio::time::sleep(Duration::from_secs(2)).await;
    Ok(scalar(&transaction.query_typed(is_renewed, &[]).await?)?)
}

fn refusal(reason: String) -> QueryError {
    StoreError::Failed(reason).into()
}
