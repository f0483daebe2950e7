//! Classifies SQLite's errors.

use rusqlite::ErrorCode;

use crate::StoreError;

/// Why a query did not take effect.
#[derive(Debug)]
pub(super) enum QueryError {
    /// The query stopped before any write, so the transaction that it shares with others goes on.
    Refused(StoreError),
    Sql(rusqlite::Error),
}

impl From<rusqlite::Error> for QueryError {
    fn from(error: rusqlite::Error) -> Self {
        Self::Sql(error)
    }
}

pub(super) fn store_error(error: &rusqlite::Error) -> StoreError {
    match error.sqlite_error_code() {
        Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => {
            StoreError::Unavailable(error.to_string())
        }
        Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => {
            StoreError::Damaged(error.to_string())
        }
        Some(ErrorCode::DiskFull | ErrorCode::SystemIoFailure) => {
            StoreError::Failed(format!("{error}; is the disk full?"))
        }
        _ => StoreError::Failed(error.to_string()),
    }
}

pub(super) fn is_denied(cause: &(dyn std::error::Error + 'static)) -> bool {
    use std::io::ErrorKind::{PermissionDenied, ReadOnlyFilesystem};
    let code = cause
        .downcast_ref()
        .and_then(rusqlite::Error::sqlite_error_code);
    matches!(
        code,
        Some(ErrorCode::CannotOpen | ErrorCode::ReadOnly | ErrorCode::PermissionDenied)
    ) || matches!(
        cause.downcast_ref().map(std::io::Error::kind),
        Some(PermissionDenied | ReadOnlyFilesystem)
    )
}
