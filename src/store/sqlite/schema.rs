//! Opens a file, checks that it is a store, and brings its tables up to date.

use std::error::Error;
use std::path::Path;
use std::time::{Duration, Instant};

use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, TransactionBehavior};

use super::{holder, items, permissions, search_index};

/// "grrm", in the file's header.
const APPLICATION_ID: i32 = 0x6772_726d;

/// Entry `n` takes a store from format `n` to the next. A released entry never changes.
const MIGRATIONS: &[&str] = &[
    "
    CREATE TABLE epochs (latest INTEGER NOT NULL) STRICT;
    INSERT INTO epochs VALUES (0);
    CREATE TABLE threads (
        key INTEGER PRIMARY KEY,
        id TEXT NOT NULL UNIQUE,
        epoch INTEGER NOT NULL,
        holder TEXT,
        head INTEGER NOT NULL DEFAULT 0,
        status TEXT NOT NULL DEFAULT 'idle',
        owner TEXT NOT NULL DEFAULT '',
        user TEXT,
        updated_us INTEGER NOT NULL DEFAULT 0
    ) STRICT;
    CREATE INDEX threads_by_user ON threads (user, id) WHERE user IS NOT NULL;
    CREATE INDEX unsettled_threads ON threads (id) WHERE status != 'idle';
    CREATE TABLE notices (id TEXT PRIMARY KEY, body BLOB NOT NULL) STRICT;
    CREATE TABLE entries (
        thread INTEGER NOT NULL,
        position INTEGER NOT NULL,
        invocation TEXT NOT NULL,
        epoch INTEGER NOT NULL,
        batch INTEGER NOT NULL,
        body BLOB NOT NULL,
        UNIQUE (thread, position)
    ) STRICT;
    CREATE INDEX entries_by_invocation ON entries (thread, invocation, position);
    CREATE TABLE blobs (thread INTEGER NOT NULL, hash TEXT NOT NULL, body BLOB NOT NULL, UNIQUE \
     (thread, hash)) STRICT;
    CREATE TABLE inbox (
        sequence INTEGER PRIMARY KEY,
        thread TEXT NOT NULL,
        id TEXT NOT NULL,
        body BLOB NOT NULL,
        UNIQUE (thread, id)
    ) STRICT;
",
    "
    CREATE TABLE items (
        id INTEGER PRIMARY KEY,
        namespace TEXT NOT NULL,
        key TEXT NOT NULL,
        updated_us INTEGER NOT NULL,
        space TEXT,
        vector BLOB,
        value TEXT NOT NULL,
        UNIQUE (namespace, key)
    ) STRICT;
    CREATE INDEX items_by_space ON items (namespace, space);
    CREATE VIRTUAL TABLE item_terms USING fts5 (namespace, terms, tokenize = 'ascii');
    INSERT INTO item_terms (item_terms, rank) VALUES ('secure-delete', 1);
",
    "
    CREATE TABLE batches (
        thread INTEGER NOT NULL,
        last INTEGER NOT NULL,
        epoch INTEGER NOT NULL,
        batch INTEGER NOT NULL,
        highest_batch INTEGER NOT NULL,
        layout TEXT NOT NULL,
        bodies BLOB NOT NULL,
        UNIQUE (thread, last)
    ) STRICT;
    CREATE TABLE batches_by_invocation (
        thread INTEGER NOT NULL,
        invocation TEXT NOT NULL,
        last INTEGER NOT NULL,
        PRIMARY KEY (thread, invocation, last)
    ) STRICT, WITHOUT ROWID;
    INSERT INTO batches
        SELECT thread, position, epoch, batch, batch,
               json_array(json_array(invocation, length(body))), body
        FROM entries ORDER BY thread, position;
    INSERT INTO batches_by_invocation SELECT thread, invocation, position FROM entries;
    DROP TABLE entries;
    DROP INDEX unsettled_threads;
    CREATE INDEX active_threads ON threads (holder, status, id)
        WHERE holder IS NOT NULL OR status != 'idle';
    ALTER TABLE threads ADD wake_us INTEGER;
    CREATE INDEX sleeping_threads ON threads (wake_us)
        WHERE wake_us IS NOT NULL AND (status = 'waiting' OR status = 'interrupted');
    CREATE TABLE schedules (name TEXT PRIMARY KEY, body BLOB NOT NULL) STRICT;
    ALTER TABLE threads ADD title TEXT;
    ALTER TABLE threads ADD created_us INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE threads ADD is_indexed INTEGER NOT NULL DEFAULT 0;
    CREATE INDEX newest_by_status ON threads (status, created_us) WHERE holder IS NULL;
    CREATE INDEX newest_by_owner ON threads (owner, created_us) WHERE is_indexed;
    CREATE INDEX newest_by_user ON threads (user, created_us) WHERE is_indexed AND user IS NOT NULL;
    CREATE VIRTUAL TABLE title_terms
        USING fts5 (terms, thread UNINDEXED, tokenize = 'ascii', detail = none, columnsize = 0);
    -- Small pages, since reading a term's threads backwards decodes a whole page first.
    INSERT INTO title_terms (title_terms, rank) VALUES ('secure-delete', 1), ('pgsz', 256);
    DROP TABLE item_terms;
    CREATE VIRTUAL TABLE item_terms USING fts5 (namespace, terms, tokenize = 'ascii');
    INSERT INTO item_terms (item_terms, rank) VALUES ('secure-delete', 1);
",
];
/// The format that began with today's search terms. Its migration empties the index.
const TERMS_FORMAT: usize = 3;
/// The first format whose threads have titles and times of creation.
const TITLES_FORMAT: usize = 3;
/// The first format whose stores overwrite what they delete.
const SECURE_DELETE_FORMAT: usize = 3;

pub(super) fn connect(path: &Path, busy_timeout: Duration) -> rusqlite::Result<Connection> {
    let db = Connection::open(path)?;
    db.busy_timeout(busy_timeout.min(Duration::from_millis(i32::MAX as u64)))?;
    db.set_prepared_statement_cache_capacity(64);
    // Or SQLite compiles a statement again for each new value of a parameter that might let it use
    // a partial index.
    db.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
    Ok(db)
}

/// Changes nothing in a file that is not a store, or is a store of a newer format.
pub(super) fn open(path: &Path, busy_timeout: Duration) -> Result<Connection, Box<dyn Error>> {
    let mut db = connect(path, busy_timeout)?;
    let found = format(&db, MIGRATIONS)?;
    if db.is_readonly(rusqlite::MAIN_DB)? {
        return Err(
            std::io::Error::new(std::io::ErrorKind::PermissionDenied, "it is read-only").into(),
        );
    }
    permissions::restrict(path);
    use_wal(&db, busy_timeout)?;
    db.pragma_update(None, "secure_delete", true)?;
    // Without `fullfsync`, a sync on macOS stops at the drive's cache.
    db.pragma_update(None, "fullfsync", true)?;
    if found < MIGRATIONS.len() {
        migrate(&mut db, path, MIGRATIONS)?;
    }
    // Rewriting the file drops the pages that older formats freed without overwriting. It needs
    // room for a copy.
    if (1..SECURE_DELETE_FORMAT).contains(&found)
        && let Err(error) = db.execute_batch("VACUUM")
    {
        tracing::warn!(
            parent: None,
            %error,
            "what was deleted before this upgrade stays in the file; run VACUUM on it"
        );
    }
    Ok(db)
}

fn format(db: &Connection, migrations: &[&str]) -> Result<usize, Box<dyn Error>> {
    let header = "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
                  FROM pragma_application_id, pragma_user_version";
    let header = db.query_row(header, [], |row| {
        Ok((row.get(0)?, row.get::<_, u32>(1)? as usize, row.get(2)?))
    });
    match header {
        Ok((0, 0, 0)) => Ok(0),
        Ok((APPLICATION_ID, found, _)) if found <= migrations.len() => Ok(found),
        Ok((APPLICATION_ID, found, _)) => {
            let known = migrations.len();
            Err(format!(
                "it has format {found}, and this version of greenroom knows up to {known}; \
                 upgrade greenroom"
            )
            .into())
        }
        Ok(_) => Err("it is another program's database, not a greenroom store".into()),
        Err(error) if error.sqlite_error_code() == Some(ErrorCode::NotADatabase) => {
            Err("it is not a greenroom store".into())
        }
        Err(error) => Err(error.into()),
    }
}

/// Switches to WAL mode. Two new processes can race for that, and the busy timeout does not apply.
fn use_wal(db: &Connection, busy_timeout: Duration) -> rusqlite::Result<()> {
    let start = Instant::now();
    loop {
        match db.pragma_update(None, "journal_mode", "WAL") {
            Err(error)
                if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy)
                    && start.elapsed() < busy_timeout =>
            {
                std::thread::sleep(Duration::from_millis(5));
            }
            done => return done,
        }
    }
}

fn migrate(db: &mut Connection, path: &Path, migrations: &[&str]) -> Result<(), Box<dyn Error>> {
    let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
    // Read the format again under the lock: another process may have migrated first.
    let found = format(&transaction, migrations)?;
    // Whoever has an older format open is an older release, which would go on to misread the new
    // records.
    if (1..migrations.len()).contains(&found) && holder::has_holders(path) {
        return Err(
            "it needs an upgrade, and an older version of greenroom has it open; stop that first"
                .into(),
        );
    }
    for migration in &migrations[found..] {
        transaction.execute_batch(migration)?;
    }
    if found < TERMS_FORMAT {
        items::index_all(&transaction)?;
    }
    if found < TITLES_FORMAT {
        search_index::add_all(&transaction)?;
    }
    transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
    transaction.pragma_update(None, "user_version", migrations.len() as u32)?;
    Ok(transaction.commit()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_migration_keeps_the_data_and_a_failed_one_changes_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("store.db");
        let mut db = Connection::open(&path).unwrap();
        migrate(&mut db, &path, MIGRATIONS).unwrap();
        db.execute("INSERT INTO threads (id, epoch) VALUES ('t', 1)", [])
            .unwrap();
        let next = "ALTER TABLE threads ADD COLUMN note TEXT DEFAULT 'new'";

        assert!(migrate(&mut db, &path, &[MIGRATIONS, &[next, "nonsense"]].concat()).is_err());
        assert_eq!(format(&db, MIGRATIONS).unwrap(), MIGRATIONS.len());

        migrate(&mut db, &path, &[MIGRATIONS, &[next]].concat()).unwrap();
        let row = db.query_row("SELECT id || note FROM threads", [], |row| {
            row.get::<_, String>(0)
        });
        assert_eq!(row.unwrap(), "tnew");
        assert!(
            format(&db, MIGRATIONS)
                .unwrap_err()
                .to_string()
                .contains("upgrade greenroom")
        );
    }
}
