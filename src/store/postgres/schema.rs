//! Makes the schema, or brings it up to date.

use super::database::{Database, Fault, column, only};
use crate::StoreError;

/// Entry `n` takes a store from format `n` to the next.
const MIGRATIONS: &[&str] = &[include_str!("1.sql")];

/// Changes nothing in a schema that holds something else, or a store of a newer format.
pub(super) async fn migrate(database: &Database) -> Result<(), Fault> {
    let mut connection = database.connection().await?;
    let transaction = connection.transaction().await?;
    // Nodes that start at once take turns, and one that freezes here is thrown out.
    let enter = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
                 SET LOCAL idle_in_transaction_session_timeout = '30s'; SET LOCAL search_path = @;
                 SELECT pg_advisory_xact_lock(hashtext('greenroom @'))";
    transaction.batch_execute(&database.qualify(enter)).await?;
    let tables = "SELECT relname::text FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
                  WHERE '\"' || nspname || '\"' = '@'";
    let tables = transaction.query_typed(&database.qualify(tables), &[]).await?;
    let found = if tables.is_empty() {
        // Looked up first, since even `IF NOT EXISTS` needs the right to make schemas.
        let schemas = database.qualify("SELECT FROM pg_namespace WHERE '\"' || nspname || '\"' = '@'");
        if transaction.query_typed(&schemas, &[]).await?.is_empty() {
            transaction.batch_execute(&database.qualify("CREATE SCHEMA @")).await?;
        }
        transaction.batch_execute("CREATE TABLE greenroom_format AS SELECT 0 AS format").await?;
        0
    } else if tables.iter().any(|table| column(table, 0) == Ok("greenroom_format")) {
        only::<i32>(&transaction.query_typed("SELECT format FROM greenroom_format", &[]).await?)? as usize
    } else {
        return Err(refusal("its schema holds something else; name another with `?schema=`".into()));
    };
    let known = MIGRATIONS.len();
    let newer =
        || format!("it has format {found}, and this version of greenroom knows up to {known}; upgrade greenroom");
    for migration in MIGRATIONS.get(found..).ok_or_else(|| refusal(newer()))? {
        transaction.batch_execute(migration).await?;
        transaction.batch_execute("UPDATE greenroom_format SET format = format + 1").await?;
    }
    Ok(transaction.commit().await?)
}

fn refusal(reason: String) -> Fault {
    StoreError::Failed(reason).into()
}
