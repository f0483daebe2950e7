//! The state of schedules.

use async_trait::async_trait;
use rusqlite::{Connection, OptionalExtension, params};

use super::Sqlite;
use super::worker::Durability;
use crate::StoreError;
use crate::store::ScheduleStore;

#[async_trait]
impl ScheduleStore for Sqlite {
    async fn get(&self, name: &str) -> Result<Option<Vec<u8>>, StoreError> {
        let name = name.to_owned();
        let get = move |db: &Connection| {
            let mut select = db.prepare_cached("SELECT body FROM schedules WHERE name = ?")?;
            Ok(select.query_row([&name], |row| row.get(0)).optional()?)
        };
        self.0.reader.run(Durability::ReadOnly, get).await
    }

    async fn list(&self) -> Result<Vec<(String, Vec<u8>)>, StoreError> {
        let list = |db: &Connection| {
            let mut select = db.prepare_cached("SELECT name, body FROM schedules")?;
            let rows = select.query_map([], |row| Ok((row.get(0)?, row.get(1)?)))?;
            Ok(rows.collect::<Result<_, _>>()?)
        };
        self.0.reader.run(Durability::ReadOnly, list).await
    }

    async fn replace(
        &self,
        name: &str,
        old: Option<&[u8]>,
        new: &[u8],
    ) -> Result<bool, StoreError> {
        let name = name.to_owned();
        let old = old.map(<[u8]>::to_vec);
        let new = new.to_vec();
        let replace = move |db: &Connection| {
            let changed = match &old {
                Some(old) => db
                    .prepare_cached("UPDATE schedules SET body = ? WHERE name = ? AND body = ?")?
                    .execute(params![new, name, old])?,
                None => db
                    .prepare_cached("INSERT INTO schedules VALUES (?, ?) ON CONFLICT DO NOTHING")?
                    .execute(params![name, new])?,
            };
            Ok(changed > 0)
        };
        self.0.writer.run(Durability::Synced, replace).await
    }
}
