//! A connection on a thread of its own, which commits the writes that arrive together in one
//! transaction.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rusqlite::Connection;
use tokio::sync::oneshot;

use super::checkpoint::Checkpoints;
use super::error::{QueryError, store_error};
use crate::StoreError;

/// Keeps a transaction short, so that another process gets the write lock in time.
const MAX_GROUP: usize = 2048;
/// A transaction with this many writes waits for no more.
const FULL_GROUP: usize = 64;
/// How long a write waits for others to share its transaction, if it waits at all.
const DEFERRAL: Duration = Duration::from_millis(2);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Durability {
    ReadOnly,
    /// Unsynced, and waits a moment for another write to share its transaction.
    Deferred,
    /// Survives the process, but reaches the disk only with the next synced commit.
    Unsynced,
    Synced,
    /// Synced, and waits a moment for others to share its sync, unless many do already.
    SyncedInGroup,
}

/// The queue needs no bound of its own: every caller waits for its answer, so it holds no more than
/// the work that the runtime has admitted.
pub(super) struct Worker {
    messages: mpsc::Sender<Message>,
    thread: Option<JoinHandle<()>>,
}

enum Message {
    Query(Box<dyn Job>),
    /// A query whose old rows are to leave the files.
    Deletion(Box<dyn Job>),
    Flush(Reply<()>),
    Close,
}

impl Message {
    fn durability(&self) -> Option<Durability> {
        match self {
            Self::Query(job) | Self::Deletion(job) => Some(job.durability()),
            Self::Flush(_) | Self::Close => None,
        }
    }
}

type Reply<T> = oneshot::Sender<Result<T, StoreError>>;

impl Worker {
    pub(super) fn spawn(
        name: &str,
        db: Connection,
        checkpoints: Checkpoints,
    ) -> std::io::Result<Self> {
        let (messages, receiver) = mpsc::channel();
        let thread = std::thread::Builder::new().name(format!("greenroom-{name}"));
        let thread = thread.spawn(move || serve(&db, &receiver, checkpoints))?;
        Ok(Self {
            messages,
            thread: Some(thread),
        })
    }

    pub(super) async fn run<T: Send + 'static>(
        &self,
        durability: Durability,
        query: impl FnMut(&Connection) -> Result<T, QueryError> + Send + 'static,
    ) -> Result<T, StoreError> {
        self.request(|reply| {
            Message::Query(Box::new(Query {
                durability,
                query,
                result: None,
                reply,
            }))
        })
        .await
    }

    /// Like [`run`](Self::run), and schedules the checkpoint that takes what `query` deleted out of
    /// the files.
    pub(super) async fn delete<T: Send + 'static>(
        &self,
        durability: Durability,
        query: impl FnMut(&Connection) -> Result<T, QueryError> + Send + 'static,
    ) -> Result<T, StoreError> {
        self.request(|reply| {
            Message::Deletion(Box::new(Query {
                durability,
                query,
                result: None,
                reply,
            }))
        })
        .await
    }

    pub(super) async fn flush(&self) -> Result<(), StoreError> {
        self.request(Message::Flush).await
    }

    async fn request<T>(&self, message: impl FnOnce(Reply<T>) -> Message) -> Result<T, StoreError> {
        let (reply, answer) = oneshot::channel();
        self.messages.send(message(reply)).ok();
        answer
            .await
            .unwrap_or_else(|_| Err(StoreError::Failed("its worker thread has stopped".into())))
    }
}

/// Waits for the connection to close, since the process may exit next.
impl Drop for Worker {
    fn drop(&mut self) {
        self.messages.send(Message::Close).ok();
        if let Some(thread) = self.thread.take() {
            thread.join().ok();
        }
    }
}

trait Job: Send {
    fn durability(&self) -> Durability;
    /// Runs the query. It may be called again after a rollback.
    fn execute(&mut self, db: &Connection) -> rusqlite::Result<()>;
    fn answer(self: Box<Self>, committed: Result<(), StoreError>);
}

struct Query<T, F> {
    durability: Durability,
    query: F,
    result: Option<Result<T, StoreError>>,
    reply: Reply<T>,
}

impl<T: Send, F: FnMut(&Connection) -> Result<T, QueryError> + Send> Job for Query<T, F> {
    fn durability(&self) -> Durability {
        self.durability
    }

    fn execute(&mut self, db: &Connection) -> rusqlite::Result<()> {
        self.result = Some(match (self.query)(db) {
            Ok(value) => Ok(value),
            Err(QueryError::Refused(refusal)) => Err(refusal),
            Err(QueryError::Sql(error)) => return Err(error),
        });
        Ok(())
    }

    fn answer(self: Box<Self>, committed: Result<(), StoreError>) {
        if let Err(error) = committed {
            self.reply.send(Err(error)).ok();
        } else if let Some(result) = self.result {
            self.reply.send(result).ok();
        }
    }
}

fn serve(db: &Connection, messages: &mpsc::Receiver<Message>, mut checkpoints: Checkpoints) {
    let mut synchronous = None;
    let mut is_open = true;
    while is_open {
        let mut group = Vec::new();
        let mut flushes = Vec::new();
        for message in receive(messages, checkpoints.due()) {
            match message {
                Message::Query(job) => group.push(job),
                Message::Deletion(job) => {
                    checkpoints.note_deletion();
                    group.push(job);
                }
                Message::Flush(reply) => flushes.push(reply),
                Message::Close => is_open = false,
            }
        }
        if group
            .iter()
            .any(|job| job.durability() != Durability::ReadOnly)
        {
            checkpoints.note_write();
        }
        if !group.is_empty() {
            commit_and_answer(db, group, &mut synchronous);
        }
        for reply in flushes {
            reply.send(checkpoints.flush(db)).ok();
        }
        checkpoints.run_if_due(db);
    }
    // SQLite makes a checkpoint when a connection closes, but only if no other process has the file
    // open.
    if let Err(error) = checkpoints.flush(db) {
        tracing::warn!(
            parent: None,
            %error,
            "the store's latest commits stay in its write-ahead log"
        );
    }
}

/// Waits for the messages that are to share a transaction. Gives none if `deadline` comes first.
fn receive(messages: &mpsc::Receiver<Message>, deadline: Option<Instant>) -> Vec<Message> {
    let first = match deadline {
        Some(deadline) => messages.recv_timeout(deadline.saturating_duration_since(Instant::now())),
        None => messages.recv().map_err(RecvTimeoutError::from),
    };
    let first = match first {
        Ok(first) => first,
        Err(RecvTimeoutError::Timeout) => return Vec::new(),
        Err(RecvTimeoutError::Disconnected) => return vec![Message::Close],
    };
    let Some(durability) = first.durability() else {
        return vec![first];
    };
    let mut received = vec![first];
    if durability == Durability::Deferred {
        received.extend(messages.recv_timeout(DEFERRAL));
    }
    if durability != Durability::ReadOnly {
        received.extend(messages.try_iter().take(MAX_GROUP));
    }
    let wants_group = |message: &Message| message.durability() == Some(Durability::SyncedInGroup);
    if received.len() < FULL_GROUP && received.iter().any(wants_group) {
        // Sleep: waiting on the queue would wake this thread for each write.
        std::thread::sleep(DEFERRAL);
        received.extend(messages.try_iter().take(MAX_GROUP));
    }
    received
}

fn commit_and_answer(
    db: &Connection,
    mut group: Vec<Box<dyn Job>>,
    synchronous: &mut Option<Durability>,
) {
    let committed = commit(db, &mut group, synchronous);
    // One bad job must not fail the others, so each is tried again in a transaction of its own.
    let retry_alone = group.len() > 1
        && matches!(
            committed,
            Err(StoreError::Failed(_) | StoreError::Damaged(_))
        );
    for mut job in group {
        let committed = if retry_alone {
            commit(db, std::slice::from_mut(&mut job), synchronous)
        } else {
            committed.clone()
        };
        job.answer(committed);
    }
}

/// `current` is the durability that the connection is set to.
fn commit(
    db: &Connection,
    group: &mut [Box<dyn Job>],
    current: &mut Option<Durability>,
) -> Result<(), StoreError> {
    let durability = group.iter().map(|job| job.durability()).max();
    let mut attempt = || {
        if *current != durability {
            let level = if durability >= Some(Durability::Synced) {
                "FULL"
            } else {
                "NORMAL"
            };
            db.pragma_update(None, "synchronous", level)?;
            *current = durability;
        }
        let begin = if durability == Some(Durability::ReadOnly) {
            "BEGIN"
        } else {
            "BEGIN IMMEDIATE"
        };
        db.prepare_cached(begin)?.execute([])?;
        for job in &mut *group {
            job.execute(db)?;
        }
        db.prepare_cached("COMMIT")?.execute([])
    };
    if let Err(error) = attempt() {
        db.execute_batch("ROLLBACK").ok();
        return Err(store_error(&error));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_write_is_synced_if_its_durability_says_so() {
        const NORMAL: u8 = 1;
        const FULL: u8 = 2;
        let folder = tempfile::tempdir().unwrap();
        let db = Connection::open(folder.path().join("store.db")).unwrap();
        let worker = Worker::spawn("writer", db, Checkpoints::default()).unwrap();
        for (durability, expected) in [
            (Durability::Unsynced, NORMAL),
            (Durability::Synced, FULL),
            (Durability::Deferred, NORMAL),
            (Durability::SyncedInGroup, FULL),
        ] {
            let level = worker.run(durability, |db| {
                Ok(db.pragma_query_value(None, "synchronous", |row| row.get::<_, u8>(0))?)
            });
            assert_eq!(level.await.unwrap(), expected, "{durability:?}");
        }
    }
}
