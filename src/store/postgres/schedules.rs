//! The state of schedules.

use async_trait::async_trait;
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use super::Postgres;
use super::database::{Parameter, column, text};
use crate::StoreError;
use crate::store::ScheduleStore;

impl Postgres {
    async fn query_bytes(&self, sql: &str, values: &[&[u8]]) -> Result<Vec<Row>, StoreError> {
        let parameters: Vec<Parameter<'_>> = values
            .iter()
            .map(|value| (value as _, Type::BYTEA))
            .collect();
        self.0.database.query(sql, &parameters).await
    }
}

#[async_trait]
impl ScheduleStore for Postgres {
    async fn get(&self, name: &str) -> Result<Option<Vec<u8>>, StoreError> {
        let sql = "SELECT body FROM @.schedules WHERE name = $1";
        let rows = self.query_bytes(sql, &[name.as_bytes()]).await?;
        rows.first().map(|row| column(row, 0)).transpose()
    }

    async fn list(&self) -> Result<Vec<(String, Vec<u8>)>, StoreError> {
        let sql = "SELECT name, body FROM @.schedules";
        let rows = self.query_bytes(sql, &[]).await?;
        rows.iter()
            .map(|row| Ok((text(row, 0)?, column(row, 1)?)))
            .collect()
    }

    async fn replace(
        &self,
        name: &str,
        old: Option<&[u8]>,
        new: &[u8],
    ) -> Result<bool, StoreError> {
        let insert =
            "INSERT INTO @.schedules VALUES ($1, $2) ON CONFLICT DO NOTHING RETURNING true";
        let update =
            "UPDATE @.schedules SET body = $2 WHERE name = $1 AND body = $3 RETURNING true";
        let name = name.as_bytes();
        let changed = match old {
            Some(old) => self.query_bytes(update, &[name, new, old]).await?,
            None => self.query_bytes(insert, &[name, new]).await?,
        };
        Ok(!changed.is_empty())
    }
}
