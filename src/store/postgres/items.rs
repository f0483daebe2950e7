//! Long-term memory: an index finds terms, BM25 ranks them, and pgvector measures the distance to
//! each vector.

use async_trait::async_trait;
use deadpool_postgres::Transaction;
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use super::Postgres;
use super::database::{Database, Parameter, QueryError, bigint, column, text};
use crate::StoreError;
use crate::store::terms::stored_terms;
use crate::store::{Item, ItemStore, Vector};

/// The quoted name of the schema that pgvector is installed in, if it is.
pub(super) async fn pgvector(database: &Database) -> Result<Option<String>, QueryError> {
    let sql = "SELECT extnamespace::regnamespace::text FROM pg_extension WHERE extname = 'vector'";
    Ok(database
        .attempt(sql, &[])
        .await?
        .first()
        .map(|row| column(row, 0))
        .transpose()?)
}

/// Replaces the terms of every item, a page at a time. The transaction has the schema as its search
/// path.
pub(super) async fn index_all(transaction: &Transaction<'_>) -> Result<(), QueryError> {
    transaction
        .batch_execute("DECLARE all_items CURSOR FOR SELECT namespace, key, value FROM items")
        .await?;
    loop {
        let page = transaction
            .query_typed("FETCH 100 FROM all_items", &[])
            .await?;
        if page.is_empty() {
            return Ok(transaction.batch_execute("CLOSE all_items").await?);
        }
        futures::future::try_join_all(page.iter().map(|row| index(transaction, row))).await?;
    }
}

async fn index(transaction: &Transaction<'_>, row: &Row) -> Result<(), QueryError> {
    let namespace: &[u8] = column(row, 0)?;
    let key: &[u8] = column(row, 1)?;
    let terms = stored_terms(&text(row, 1)?, column(row, 2)?);
    let terms = bytes(&terms);
    let parameters: [Parameter<'_>; 3] = [
        (&namespace, Type::BYTEA),
        (&key, Type::BYTEA),
        (&terms, Type::BYTEA_ARRAY),
    ];
    transaction
        .query_typed(
            "UPDATE items SET terms = $3 WHERE namespace = $1 AND key = $2",
            &parameters,
        )
        .await?;
    Ok(())
}

impl Postgres {
    /// Runs `sql` with the namespace as its first parameter.
    async fn query_namespace(
        &self,
        namespace: &str,
        sql: &str,
        others: &[Parameter<'_>],
    ) -> Result<Vec<Row>, StoreError> {
        self.0
            .database
            .query(
                sql,
                &[&[(&namespace.as_bytes() as _, Type::BYTEA)], others].concat(),
            )
            .await
    }
}

#[async_trait]
impl ItemStore for Postgres {
    async fn put(
        &self,
        namespace: &str,
        item: Item,
        terms: Vec<String>,
        vector: Option<Vector>,
    ) -> Result<(), StoreError> {
        let sql = "INSERT INTO @.items VALUES ($1, $2, $3, $4, $5, $6, $7)
                   ON CONFLICT (namespace, key)
                   DO UPDATE SET updated = $3, value = $4, terms = $5, space = $6, vector = $7";
        let space = vector.as_ref().map(|vector| vector.space.as_bytes());
        let values = vector.as_ref().map(|vector| &vector.values);
        let parameters = [
            (&item.key.as_bytes() as _, Type::BYTEA),
            (&item.updated as _, Type::TIMESTAMPTZ),
            (&item.value.to_string().into_bytes() as _, Type::BYTEA),
            (&bytes(&terms) as _, Type::BYTEA_ARRAY),
            (&space as _, Type::BYTEA),
            (&values as _, Type::FLOAT4_ARRAY),
        ];
        self.query_namespace(namespace, sql, &parameters).await?;
        Ok(())
    }

    async fn get(&self, namespace: &str, key: &str) -> Result<Option<Item>, StoreError> {
        let sql = "SELECT key, value, updated FROM @.items WHERE namespace = $1 AND key = $2";
        self.query_namespace(namespace, sql, &[(&key.as_bytes(), Type::BYTEA)])
            .await?
            .first()
            .map(item)
            .transpose()
    }

    async fn list(
        &self,
        namespace: &str,
        after: &str,
        limit: usize,
    ) -> Result<Vec<Item>, StoreError> {
        let sql = "SELECT key, value, updated FROM @.items WHERE namespace = $1 AND key > $2 \
                   ORDER BY key LIMIT $3";
        let parameters = [
            (&after.as_bytes() as _, Type::BYTEA),
            (&bigint(limit) as _, Type::INT8),
        ];
        self.query_namespace(namespace, sql, &parameters)
            .await?
            .iter()
            .map(item)
            .collect()
    }

    async fn remove(&self, namespace: &str, key: &str) -> Result<bool, StoreError> {
        let sql = "DELETE FROM @.items WHERE namespace = $1 AND key = $2 RETURNING true";
        Ok(!self
            .query_namespace(namespace, sql, &[(&key.as_bytes(), Type::BYTEA)])
            .await?
            .is_empty())
    }

    async fn matching(
        &self,
        namespace: &str,
        terms: Vec<String>,
        limit: usize,
    ) -> Result<Vec<Item>, StoreError> {
        let sql = "
            WITH hits AS (
                SELECT key, cardinality(terms) AS length, count(*) AS times,
                    count(*) OVER (PARTITION BY term) AS holders
                FROM @.items, unnest(terms) AS term
                WHERE namespace = $1 AND terms && $2 AND term = ANY ($2)
                GROUP BY key, length, term
            ), whole AS (
                SELECT count(*) AS size, (SELECT avg(length)::float8 FROM hits) AS usual
                FROM @.items WHERE namespace = $1
            ), best AS (
                SELECT key, sum(
                    ln((size + 1)::float8 / (holders + 0.5))
                    * times / (times + 0.3 + 0.9 * length / usual)
                ) AS score
                FROM hits, whole GROUP BY key ORDER BY score DESC, key LIMIT $3
            )
            SELECT key, value, updated FROM best JOIN @.items USING (key)
            WHERE namespace = $1 ORDER BY score DESC, key";
        let parameters = [
            (&bytes(&terms) as _, Type::BYTEA_ARRAY),
            (&bigint(limit) as _, Type::INT8),
        ];
        self.query_namespace(namespace, sql, &parameters)
            .await?
            .iter()
            .map(item)
            .collect()
    }

    /// Finds nothing without pgvector, which leaves a search to the keywords.
    async fn nearest(
        &self,
        namespace: &str,
        vector: Vector,
        limit: usize,
    ) -> Result<Vec<(Item, f32)>, StoreError> {
        let Some(schema) = &self.0.vectors else {
            return Ok(Vec::new());
        };
        let sql = format!(
            "SELECT key, value, updated,
                 (1 - {schema}.cosine_distance(vector::{schema}.vector, $3::{schema}.vector))::real
             FROM @.items WHERE namespace = $1 AND space = $2 ORDER BY 4 DESC LIMIT $4"
        );
        let parameters = [
            (&vector.space.as_bytes() as _, Type::BYTEA),
            (&vector.values as _, Type::FLOAT4_ARRAY),
            (&bigint(limit) as _, Type::INT8),
        ];
        self.query_namespace(namespace, &sql, &parameters)
            .await?
            .iter()
            .map(|row| Ok((item(row)?, column(row, 3)?)))
            .collect()
    }

    async fn outside(
        &self,
        namespace: &str,
        space: &str,
        limit: usize,
    ) -> Result<Vec<Item>, StoreError> {
        let sql = "SELECT key, value, updated FROM @.items
                   WHERE namespace = $1 AND space IS DISTINCT FROM $2 LIMIT $3";
        let parameters = [
            (&space.as_bytes() as _, Type::BYTEA),
            (&bigint(limit) as _, Type::INT8),
        ];
        self.query_namespace(namespace, sql, &parameters)
            .await?
            .iter()
            .map(item)
            .collect()
    }

    async fn set_vector(
        &self,
        namespace: &str,
        item: Item,
        vector: Vector,
    ) -> Result<(), StoreError> {
        // Compare values, not their text: the order of an object's keys depends on the build.
        let Some(kept) = self
            .get(namespace, &item.key)
            .await?
            .filter(|kept| kept.value == item.value)
        else {
            return Ok(());
        };
        let sql = "UPDATE @.items SET space = $4, vector = $5 WHERE namespace = $1 AND key = $2 \
                   AND updated = $3";
        let parameters = [
            (&kept.key.as_bytes() as _, Type::BYTEA),
            (&kept.updated as _, Type::TIMESTAMPTZ),
            (&vector.space.as_bytes() as _, Type::BYTEA),
            (&vector.values as _, Type::FLOAT4_ARRAY),
        ];
        self.query_namespace(namespace, sql, &parameters).await?;
        Ok(())
    }
}

fn bytes(terms: &[String]) -> Vec<&[u8]> {
    terms.iter().map(String::as_bytes).collect()
}

fn item(row: &Row) -> Result<Item, StoreError> {
    let value = serde_json::from_slice(column(row, 1)?)
        .map_err(|error| StoreError::Damaged(error.to_string()))?;
    Ok(Item::new(text(row, 0)?, value, column(row, 2)?))
}
