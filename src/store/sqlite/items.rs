//! Long-term memory: FTS5 finds terms, and a query is compared with each vector of a namespace.

use async_trait::async_trait;
use rusqlite::types::Type;
use rusqlite::{Connection, OptionalExtension, Row, params};

use super::error::QueryError;
use super::queries::{microseconds, time};
use super::worker::Durability;
use super::{Sqlite, vectors};
use crate::StoreError;
use crate::store::terms::stored_terms;
use crate::store::{Item, ItemStore, Vector};
use crate::util::digest;

impl Sqlite {
    async fn search<T: Send + 'static>(
        &self,
        namespace: &str,
        mut query: impl FnMut(&Connection, &str) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        let namespace = namespace.to_owned();
        self.0
            .searcher
            .run(Durability::ReadOnly, move |db| Ok(query(db, &namespace)?))
            .await
    }
}

#[async_trait]
impl ItemStore for Sqlite {
    async fn put(
        &self,
        namespace: &str,
        item: Item,
        terms: Vec<String>,
        vector: Option<Vector>,
    ) -> Result<(), StoreError> {
        let namespace = namespace.to_owned();
        let value = item.value.to_string();
        let space = vector.as_ref().map(|vector| vector.space.clone());
        let vector = vector.as_ref().map(vectors::encode);
        let put = move |db: &Connection| {
            remove(db, &namespace, &item.key)?;
            let id = db
                .prepare_cached("INSERT INTO items VALUES (NULL, ?, ?, ?, ?, ?, ?)")?
                .insert(params![
                    namespace,
                    item.key,
                    microseconds(item.updated),
                    space,
                    vector,
                    value
                ])?;
            Ok(index(db, id, &namespace, &terms)?)
        };
        self.0.writer.delete(Durability::Synced, put).await
    }

    async fn get(&self, namespace: &str, key: &str) -> Result<Option<Item>, StoreError> {
        let key = key.to_owned();
        self.search(namespace, move |db, namespace| get(db, namespace, &key))
            .await
    }

    async fn list(
        &self,
        namespace: &str,
        after: &str,
        limit: usize,
    ) -> Result<Vec<Item>, StoreError> {
        let sql =
            "SELECT key, value, updated_us FROM items WHERE namespace = ? AND key > ? ORDER BY key";
        let after = after.to_owned();
        self.search(namespace, move |db, namespace| {
            db.prepare_cached(sql)?
                .query_map([namespace, &after], item)?
                .take(limit)
                .collect()
        })
        .await
    }

    async fn remove(&self, namespace: &str, key: &str) -> Result<bool, StoreError> {
        let namespace = namespace.to_owned();
        let key = key.to_owned();
        self.0
            .writer
            .delete(Durability::Synced, move |db| remove(db, &namespace, &key))
            .await
    }

    async fn matching(
        &self,
        namespace: &str,
        terms: Vec<String>,
        limit: usize,
    ) -> Result<Vec<Item>, StoreError> {
        if terms.is_empty() {
            return Ok(Vec::new());
        }
        let quoted: Vec<_> = terms
            .iter()
            .map(|term| format!("\"{}\"", term.replace('"', "\"\"")))
            .collect();
        let query = format!(
            "namespace : {} AND terms : ({})",
            as_term(namespace),
            quoted.join(" OR ")
        );
        let sql = "SELECT key, value, updated_us
                   FROM item_terms CROSS JOIN items ON id = item_terms.rowid
                   WHERE item_terms MATCH ? AND items.namespace = ?
                   ORDER BY bm25(item_terms, 0, 1) LIMIT ?";
        let limit = i64::try_from(limit).unwrap_or(-1);
        self.search(namespace, move |db, namespace| {
            db.prepare_cached(sql)?
                .query_map(params![query, namespace, limit], item)?
                .collect()
        })
        .await
    }

    async fn nearest(
        &self,
        namespace: &str,
        vector: Vector,
        limit: usize,
    ) -> Result<Vec<(Item, f32)>, StoreError> {
        let sql = "SELECT key, value, updated_us, cosine_similarity(vector, ?) AS similarity
                   FROM items WHERE namespace = ? AND space = ? ORDER BY similarity DESC LIMIT ?";
        let limit = i64::try_from(limit).unwrap_or(-1);
        self.search(namespace, move |db, namespace| {
            let parameters = params![vectors::encode(&vector), namespace, vector.space, limit];
            db.prepare_cached(sql)?
                .query_map(parameters, |row| Ok((item(row)?, row.get(3)?)))?
                .collect()
        })
        .await
    }

    async fn outside(
        &self,
        namespace: &str,
        space: &str,
        limit: usize,
    ) -> Result<Vec<Item>, StoreError> {
        let sql = "SELECT key, value, updated_us FROM items INDEXED BY items_by_space
                   WHERE namespace = ? AND space IS NOT ?";
        let space = space.to_owned();
        self.search(namespace, move |db, namespace| {
            db.prepare_cached(sql)?
                .query_map([namespace, &space], item)?
                .take(limit)
                .collect()
        })
        .await
    }

    async fn set_vector(
        &self,
        namespace: &str,
        item: Item,
        vector: Vector,
    ) -> Result<(), StoreError> {
        let namespace = namespace.to_owned();
        let set = move |db: &Connection| {
            // Compare values, not their text: the order of an object's keys depends on the build.
            if get(db, &namespace, &item.key)?.is_some_and(|kept| kept.value == item.value) {
                db.prepare_cached(
                    "UPDATE items SET space = ?, vector = ? WHERE namespace = ? AND key = ?",
                )?
                .execute(params![
                    vector.space,
                    vectors::encode(&vector),
                    namespace,
                    item.key
                ])?;
            }
            Ok(())
        };
        self.0.writer.run(Durability::Unsynced, set).await
    }
}

fn get(db: &Connection, namespace: &str, key: &str) -> rusqlite::Result<Option<Item>> {
    db.prepare_cached("SELECT key, value, updated_us FROM items WHERE namespace = ? AND key = ?")?
        .query_row([namespace, key], item)
        .optional()
}

fn index(db: &Connection, id: i64, namespace: &str, terms: &[String]) -> rusqlite::Result<()> {
    let mut insert =
        db.prepare_cached("INSERT INTO item_terms (rowid, namespace, terms) VALUES (?, ?, ?)")?;
    insert.execute(params![id, as_term(namespace), terms.join(" ")])?;
    Ok(())
}

/// Fills an empty index with the terms of every item.
pub(super) fn index_all(db: &Connection) -> rusqlite::Result<()> {
    let mut select = db.prepare("SELECT id, namespace, key, value FROM items")?;
    let mut rows = select.query([])?;
    while let Some(row) = rows.next()? {
        let terms = stored_terms(row.get_ref(2)?.as_str()?, row.get_ref(3)?.as_bytes()?);
        index(db, row.get(0)?, row.get_ref(1)?.as_str()?, &terms)?;
    }
    Ok(())
}

fn remove(db: &Connection, namespace: &str, key: &str) -> Result<bool, QueryError> {
    db.prepare_cached(
        "DELETE FROM item_terms
         WHERE rowid = (SELECT id FROM items WHERE namespace = ? AND key = ?)",
    )?
    .execute([namespace, key])?;
    let removed = db
        .prepare_cached("DELETE FROM items WHERE namespace = ? AND key = ?")?
        .execute([namespace, key])?;
    Ok(removed > 0)
}

/// Lets the index narrow a search to one namespace, whatever characters its name has.
fn as_term(namespace: &str) -> String {
    format!("n{:.16}", digest(namespace.as_bytes()))
}

fn item(row: &Row<'_>) -> rusqlite::Result<Item> {
    let value = serde_json::from_str(row.get_ref(1)?.as_str()?);
    let value = value
        .map_err(|error| rusqlite::Error::FromSqlConversionFailure(1, Type::Text, error.into()))?;
    Ok(Item::new(row.get(0)?, value, time(row.get(2)?)))
}
