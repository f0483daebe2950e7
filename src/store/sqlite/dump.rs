//! All that a store holds, as of one moment, a row at a time.

use std::time::{Duration, SystemTime};

use rusqlite::{Connection, Row};
use tokio::sync::mpsc;

use super::error::{QueryError, store_error};
use super::holder::Holder;
use super::{Sqlite, listing, log, queries, schema, vectors};
use crate::StoreError;
use crate::store::search::words::terms::{self, Term};
use crate::store::{Filter, ThreadStatus};

#[derive(Clone, Copy)]
pub(in crate::store) enum Table {
    Threads,
    Entries,
    Blobs,
    Inbox,
    Notices,
    Items,
    Schedules,
}

pub(in crate::store) enum Cell {
    Number(i64),
    Bytes(Option<Vec<u8>>),
    Time(Option<SystemTime>),
    Terms(Vec<Vec<u8>>),
    TitleTerms(Option<Vec<Term>>),
    Vector(Option<Vec<f32>>),
}

/// A row, or the end of a table.
type Next = Result<Option<Vec<Cell>>, StoreError>;

/// The rows of each of [`Table::ALL`] in turn.
pub(in crate::store) struct Dump(mpsc::Receiver<Next>);

impl Table {
    pub(in crate::store) const ALL: [Self; 7] = [
        Self::Threads,
        Self::Entries,
        Self::Blobs,
        Self::Inbox,
        Self::Notices,
        Self::Items,
        Self::Schedules,
    ];

    /// Epochs and batch ids are left behind, since they count only within the store that gave them
    /// out.
    fn select(self) -> &'static str {
        match self {
            Self::Threads => {
                "SELECT id, key, (SELECT max(last) FROM batches WHERE thread = key) AS head,
                        status, owner, user, updated_us, wake_us, created_us, title,
                        title AS title_terms
                 FROM threads WHERE threads.head > 0"
            }
            Self::Entries => "SELECT last, layout, bodies, thread FROM batches",
            Self::Blobs => "SELECT thread, hash, body FROM blobs",
            Self::Inbox => "SELECT thread, id, body FROM inbox ORDER BY sequence",
            Self::Notices => "SELECT id, body FROM notices",
            Self::Schedules => "SELECT name, body FROM schedules",
            Self::Items => {
                "SELECT items.namespace, key, updated_us, value, terms, space, vector
                 FROM items LEFT JOIN item_terms ON id = item_terms.rowid"
            }
        }
    }
}

impl Sqlite {
    pub(in crate::store) fn dump(&self) -> Dump {
        let (rows, receiver) = mpsc::channel(16);
        let store = self.clone();
        tokio::task::spawn_blocking(move || {
            let db =
                schema::connect(&store.0.path, Duration::from_secs(10)).map_err(QueryError::from);
            let error = match db.and_then(|db| send_all(&db, &store.0.holder, &rows)) {
                Ok(()) => return,
                Err(QueryError::Refused(error)) => error,
                Err(QueryError::Sql(error)) => store_error(&error),
            };
            rows.blocking_send(Err(error)).ok();
        });
        Dump(receiver)
    }
}

impl Dump {
    pub(in crate::store) async fn next(&mut self) -> Next {
        self.0
            .recv()
            .await
            .unwrap_or_else(|| Err(StoreError::Failed("its reader has stopped".into())))
    }
}

fn send_all(db: &Connection, me: &Holder, sink: &mpsc::Sender<Next>) -> Result<(), QueryError> {
    db.execute_batch("BEGIN")?;
    let running = Filter::default().status(ThreadStatus::Running).limit(1);
    if let Some(running) = listing::list(db, &running, me)?.pop() {
        return Err(QueryError::Refused(StoreError::Busy(running.id)));
    }
    for table in Table::ALL {
        let mut select = db.prepare(table.select())?;
        let columns: Vec<String> = select.column_names().map(Into::into).collect();
        let mut rows = select.query([])?;
        while let Some(row) = rows.next()? {
            let dumped = match table {
                Table::Entries => entries(row)?,
                _ => vec![cells(row, &columns)?],
            };
            for cells in dumped {
                if sink.blocking_send(Ok(Some(cells))).is_err() {
                    return Ok(());
                }
            }
        }
        sink.blocking_send(Ok(None)).ok();
    }
    Ok(())
}

/// A row for each record of a batch.
fn entries(row: &Row<'_>) -> rusqlite::Result<Vec<Vec<Cell>>> {
    let thread = row.get("thread")?;
    let entries = log::records(row)?.into_iter().map(|record| {
        vec![
            Cell::Number(thread),
            Cell::Number(record.position.cast_signed()),
            Cell::Number(0),
            Cell::Number(0),
            Cell::Bytes(Some(record.invocation.as_bytes().into())),
            Cell::Bytes(Some(record.body.into())),
        ]
    });
    Ok(entries.collect())
}

fn cells(row: &Row<'_>, columns: &[String]) -> rusqlite::Result<Vec<Cell>> {
    let named = columns.iter().enumerate();
    named.map(|(at, name)| cell(row, at, name)).collect()
}

fn cell(row: &Row<'_>, at: usize, column: &str) -> rusqlite::Result<Cell> {
    let value = row.get_ref(at)?;
    Ok(match (column, value.as_i64()) {
        ("created_us" | "updated_us" | "wake_us", _) => {
            Cell::Time(row.get::<_, Option<u64>>(at)?.map(queries::time))
        }
        ("terms", _) => Cell::Terms(
            value
                .as_str_or_null()?
                .unwrap_or("")
                .split_terminator(' ')
                .map(Into::into)
                .collect(),
        ),
        ("title_terms", _) => Cell::TitleTerms(value.as_str_or_null()?.map(terms::of_title)),
        ("vector", _) => {
            let bytes = value.as_bytes_or_null()?;
            Cell::Vector(bytes.map(|bytes| vectors::decode(bytes).collect()))
        }
        (_, Ok(number)) => Cell::Number(number),
        _ => Cell::Bytes(value.as_bytes_or_null()?.map(Into::into)),
    })
}
