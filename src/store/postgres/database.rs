//! A pool of connections that keep no state, not even a prepared statement, so that a pooler may
//! stand in between.

use std::time::{Duration, SystemTime};

use backon::{BackoffBuilder, ExponentialBuilder};
use deadpool_postgres::{Manager, Object, Pool, PoolError};
use tokio::time::{Instant, timeout};
use tokio_postgres::Row;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{FromSql, ToSql, Type};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::address::Address;
use crate::StoreError;
use crate::util::causes;

/// A server that takes longer over a statement counts as unavailable.
const STATEMENT_TIMEOUT: Duration = Duration::from_secs(30);
const MIN_RETRY_DELAY: Duration = Duration::from_millis(10);
const MAX_RETRY_DELAY: Duration = Duration::from_millis(250);
/// What the functions in the schema raise when a node has no lease.
const NO_LEASE: &str = "GR001";

pub(super) type Parameter<'a> = (&'a (dyn ToSql + Sync), Type);

pub(super) struct Database {
    pool: Pool,
    schema: String,
    pub(super) lease: Duration,
}

/// Why a statement gave no rows. It may have taken effect all the same.
#[derive(Debug, Clone)]
pub(super) enum QueryError {
    NoLease,
    Store(StoreError),
}

impl Database {
    pub(super) fn new(
        address: &Address,
        tls: &MakeRustlsConnect,
        connections: usize,
    ) -> Result<Self, StoreError> {
        let pool = Pool::builder(Manager::new(address.config.clone(), tls.clone()))
            .max_size(connections)
            .build();
        let pool = pool.map_err(|error| StoreError::Failed(error.to_string()))?;
        Ok(Self {
            pool,
            schema: format!("\"{}\"", address.schema),
            lease: address.lease,
        })
    }

    /// Puts the schema's name in place of each `@`.
    pub(super) fn qualify(&self, sql: &str) -> String {
        sql.replace('@', &self.schema)
    }

    pub(super) async fn connection(&self) -> Result<Object, QueryError> {
        match timeout(self.lease, self.pool.get()).await {
            Ok(Ok(connection)) => Ok(connection),
            Ok(Err(PoolError::Backend(error))) => Err(error.into()),
            Ok(Err(error)) => Err(unavailable(error.to_string())),
            Err(_) => Err(unavailable(format!(
                "there was no connection to be had within {:?}",
                self.lease
            ))),
        }
    }

    /// One try at one statement, in a transaction of its own.
    pub(super) async fn attempt(
        &self,
        sql: &str,
        parameters: &[Parameter<'_>],
    ) -> Result<Vec<Row>, QueryError> {
        let connection = self.connection().await?;
        let rows = match timeout(
            STATEMENT_TIMEOUT,
            connection.query_typed(&self.qualify(sql), parameters),
        )
        .await
        {
            Ok(rows) => rows.map_err(QueryError::from),
            Err(_) => Err(unavailable(format!(
                "the database gave no answer within {STATEMENT_TIMEOUT:?}"
            ))),
        };
        if rows.as_ref().is_err_and(QueryError::is_retryable) {
            // The connection may be broken or still busy, so it must not return to the pool.
            drop(Object::take(connection));
        }
        rows
    }

    /// Runs an idempotent statement, with retries.
    pub(super) async fn query(
        &self,
        sql: &str,
        parameters: &[Parameter<'_>],
    ) -> Result<Vec<Row>, StoreError> {
        Ok(self.with_retries(|| self.attempt(sql, parameters)).await?)
    }

    /// Repeats `attempt` for up to half a lease, for as long as its error is retryable.
    pub(super) async fn with_retries<T, F>(
        &self,
        mut attempt: impl FnMut() -> F,
    ) -> Result<T, QueryError>
    where
        F: Future<Output = Result<T, QueryError>>,
    {
        let mut delays = ExponentialBuilder::new()
            .with_min_delay(MIN_RETRY_DELAY)
            .with_max_delay(MAX_RETRY_DELAY)
            .build();
        let deadline = Instant::now() + self.lease / 2;
        loop {
            match attempt().await {
                Err(error) if error.is_retryable() && Instant::now() < deadline => {
                    tokio::time::sleep(delays.next().unwrap_or(MAX_RETRY_DELAY)).await;
                }
                result => return result,
            }
        }
    }
}

impl QueryError {
    pub(super) fn is_retryable(&self) -> bool {
        matches!(self, Self::Store(StoreError::Unavailable(_)))
    }
}

fn unavailable(cause: String) -> QueryError {
    QueryError::Store(StoreError::Unavailable(cause))
}

impl From<tokio_postgres::Error> for QueryError {
    fn from(error: tokio_postgres::Error) -> Self {
        let Some(refusal) = error.as_db_error() else {
            return unavailable(causes(&error));
        };
        let code = refusal.code();
        // The error's detail is left out, since it quotes stored values.
        let message = refusal.message().to_owned();
        // The classes of lost connections, rolled-back transactions and a server that starts or
        // stops.
        let is_transient = ["08", "40", "57"]
            .iter()
            .any(|class| code.code().starts_with(class))
            || [
                SqlState::TOO_MANY_CONNECTIONS,
                SqlState::READ_ONLY_SQL_TRANSACTION,
            ]
            .contains(code);
        match code.code() {
            NO_LEASE => Self::NoLease,
            _ if is_transient => unavailable(message),
            _ if [SqlState::DATA_CORRUPTED, SqlState::INDEX_CORRUPTED].contains(code) => {
                Self::Store(StoreError::Damaged(message))
            }
            _ => Self::Store(StoreError::Failed(message)),
        }
    }
}

impl From<StoreError> for QueryError {
    fn from(error: StoreError) -> Self {
        Self::Store(error)
    }
}

impl From<QueryError> for StoreError {
    fn from(error: QueryError) -> Self {
        match error {
            QueryError::NoLease => Self::Unavailable("this node's lease has ended".into()),
            QueryError::Store(error) => error,
        }
    }
}

pub(super) fn column<'a, T: FromSql<'a>>(row: &'a Row, index: usize) -> Result<T, StoreError> {
    row.try_get(index)
        .map_err(|error| StoreError::Damaged(causes(&error)))
}

/// The first column of the first row, for a statement that always returns one.
pub(super) fn scalar<'a, T: FromSql<'a>>(rows: &'a [Row]) -> Result<T, StoreError> {
    column(
        rows.first()
            .ok_or_else(|| StoreError::Failed("a statement gave no row".into()))?,
        0,
    )
}

/// Reads a name, which is stored as bytes.
pub(super) fn text(row: &Row, index: usize) -> Result<String, StoreError> {
    Ok(String::from_utf8_lossy(column(row, index)?).into_owned())
}

/// Converts a count or a position to a `bigint`, saturating.
pub(super) fn bigint(number: impl TryInto<i64>) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

/// Clamps `time` to the years that a timestamp can hold.
pub(super) fn storable(time: SystemTime) -> SystemTime {
    time.clamp(
        SystemTime::UNIX_EPOCH,
        SystemTime::UNIX_EPOCH + Duration::from_secs(1 << 40),
    )
}
