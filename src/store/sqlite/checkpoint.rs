//! Moves the write-ahead log into the main file, and empties it.
//!
//! `secure_delete` overwrites deleted rows only in the newest copy of each page. The older copies
//! stay in the log and in the main file until this has happened.

use std::time::{Duration, Instant};

use rusqlite::Connection;

use super::error::store_error;
use crate::StoreError;

/// How long a deletion waits for its checkpoint, so that others can share it.
const DELAY: Duration = Duration::from_secs(2);
/// How long one try waits for readers. All writes wait behind it.
const READER_WAIT: Duration = Duration::from_millis(50);
/// How long a flush keeps trying.
const FLUSH_WAIT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Checkpoints {
    /// Whether the log may hold a commit of this connection.
    has_writes: bool,
    due: Option<Instant>,
}

impl Checkpoints {
    pub(super) fn note_write(&mut self) {
        self.has_writes = true;
    }

    pub(super) fn note_deletion(&mut self) {
        self.has_writes = true;
        self.due.get_or_insert_with(|| Instant::now() + DELAY);
    }

    pub(super) fn due(&self) -> Option<Instant> {
        self.due
    }

    /// Tries once if a deletion has waited long enough. A try that fails is made again later.
    pub(super) fn run_if_due(&mut self, db: &Connection) {
        if self.due.is_some_and(|due| due <= Instant::now()) && self.attempt(db).is_err() {
            self.due = Some(Instant::now() + DELAY);
        }
    }

    pub(super) fn flush(&mut self, db: &Connection) -> Result<(), StoreError> {
        let deadline = Instant::now() + FLUSH_WAIT;
        while self.has_writes {
            match self.attempt(db) {
                // SQLite does not wait for another process's checkpoint.
                Err(StoreError::Unavailable(_)) if Instant::now() < deadline => {
                    std::thread::sleep(Duration::from_millis(5));
                }
                result => result?,
            }
        }
        Ok(())
    }

    fn attempt(&mut self, db: &Connection) -> Result<(), StoreError> {
        let is_blocked = truncate_log(db).map_err(|error| store_error(&error))?;
        if is_blocked {
            return Err(StoreError::Unavailable(
                "another connection keeps a transaction open".into(),
            ));
        }
        *self = Self::default();
        Ok(())
    }
}

/// Returns true if another connection kept the checkpoint from finishing.
fn truncate_log(db: &Connection) -> rusqlite::Result<bool> {
    let usual_wait: u64 = db.pragma_query_value(None, "busy_timeout", |row| row.get(0))?;
    db.busy_timeout(READER_WAIT)?;
    let is_blocked = db.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0));
    db.busy_timeout(Duration::from_millis(usual_wait))?;
    is_blocked
}
