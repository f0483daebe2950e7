//! A pool of connections that keep no state, not even a prepared statement, so that a pooler may
//! stand in between.

use std::time::Duration;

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

/// A server that has not answered by then is taken for gone.
const STATEMENT_TIME: Duration = Duration::from_secs(30);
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
pub(super) enum Fault {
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

    pub(super) async fn connection(&self) -> Result<Object, Fault> {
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
    ) -> Result<Vec<Row>, Fault> {
        let connection = self.connection().await?;
        let rows = match timeout(
            STATEMENT_TIME,
            connection.query_typed(&self.qualify(sql), parameters),
        )
        .await
        {
            Ok(rows) => rows.map_err(Fault::from),
            Err(_) => Err(unavailable(format!(
                "the database gave no answer within {STATEMENT_TIME:?}"
            ))),
        };
        if rows.as_ref().is_err_and(Fault::may_pass) {
            drop(Object::take(connection));
        }
        rows
    }

    /// For a statement that does no harm if it is repeated.
    pub(super) async fn query(
        &self,
        sql: &str,
        parameters: &[Parameter<'_>],
    ) -> Result<Vec<Row>, StoreError> {
        Ok(self.insist(|| self.attempt(sql, parameters)).await?)
    }

    /// Tries again for half a lease while the fault may pass.
    pub(super) async fn insist<T, F>(&self, mut attempt: impl FnMut() -> F) -> Result<T, Fault>
    where
        F: Future<Output = Result<T, Fault>>,
    {
        let (first, last) = (Duration::from_millis(10), Duration::from_millis(250));
        let mut delays = ExponentialBuilder::new()
            .with_min_delay(first)
            .with_max_delay(last)
            .build();
        let deadline = Instant::now() + self.lease / 2;
        loop {
            match attempt().await {
                Err(fault) if fault.may_pass() && Instant::now() < deadline => {
                    tokio::time::sleep(delays.next().unwrap_or(last)).await
                }
                result => return result,
            }
        }
    }
}

impl Fault {
    pub(super) fn may_pass(&self) -> bool {
        matches!(self, Self::Store(StoreError::Unavailable(_)))
    }
}

fn unavailable(cause: String) -> Fault {
    Fault::Store(StoreError::Unavailable(cause))
}

impl From<tokio_postgres::Error> for Fault {
    fn from(error: tokio_postgres::Error) -> Self {
        // The detail is left out, since it quotes stored values.
        let Some(refusal) = error.as_db_error() else {
            return unavailable(causes(&error));
        };
        let (code, message) = (refusal.code(), refusal.message().to_owned());
        // The classes of lost connections, rolled-back transactions and a server that starts or
        // stops.
        let is_passing = ["08", "40", "57"]
            .iter()
            .any(|class| code.code().starts_with(class))
            || [
                SqlState::TOO_MANY_CONNECTIONS,
                SqlState::READ_ONLY_SQL_TRANSACTION,
            ]
            .contains(code);
        match code.code() {
            NO_LEASE => Self::NoLease,
            _ if is_passing => unavailable(message),
            _ if [SqlState::DATA_CORRUPTED, SqlState::INDEX_CORRUPTED].contains(code) => {
                Self::Store(StoreError::Damaged(message))
            }
            _ => Self::Store(StoreError::Failed(message)),
        }
    }
}

impl From<StoreError> for Fault {
    fn from(error: StoreError) -> Self {
        Self::Store(error)
    }
}

impl From<Fault> for StoreError {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::NoLease => Self::Unavailable("this node's lease has ended".into()),
            Fault::Store(error) => error,
        }
    }
}

pub(super) fn column<'a, T: FromSql<'a>>(row: &'a Row, index: usize) -> Result<T, StoreError> {
    row.try_get(index)
        .map_err(|error| StoreError::Damaged(causes(&error)))
}

/// A column of the first row, of a statement that always gives one.
pub(super) fn only<'a, T: FromSql<'a>>(rows: &'a [Row]) -> Result<T, StoreError> {
    column(
        rows.first()
            .ok_or_else(|| StoreError::Failed("a statement gave no row".into()))?,
        0,
    )
}

/// A name, which is kept as bytes.
pub(super) fn text(row: &Row, index: usize) -> Result<String, StoreError> {
    Ok(String::from_utf8_lossy(column(row, index)?).into_owned())
}

/// A count or a position as the database has them.
pub(super) fn bigint(number: impl TryInto<i64>) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}
