//! A connection on a thread of its own, which commits the writes that arrive together in one transaction.

use std::sync::mpsc;
use std::time::Duration;

use rusqlite::Connection;
use tokio::sync::oneshot;

use super::{Fault, store_error};
use crate::StoreError;

/// Keeps a transaction short, so that another process gets the write lock in time.
const MAX_GROUP: usize = 2048;
const UNHURRIED: Duration = Duration::from_millis(2);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Durability {
    ReadOnly,
    /// Unsynced, and waits a moment for another write to share its transaction.
    Unhurried,
    /// Survives the process, but reaches the disk only with the next synced commit.
    Unsynced,
    Synced,
}

/// Its queue is as long as the work that the runtime admitted, since every caller waits for its answer.
pub(super) struct Worker(mpsc::Sender<Box<dyn Job>>);

impl Worker {
    pub(super) fn spawn(name: &str, db: Connection) -> std::io::Result<Self> {
        let (sender, jobs) = mpsc::channel();
        std::thread::Builder::new().name(format!("greenroom-{name}")).spawn(move || serve(&db, &jobs))?;
        Ok(Self(sender))
    }

    pub(super) async fn run<T: Send + 'static>(
        &self,
        durability: Durability,
        query: impl FnMut(&Connection) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, StoreError> {
        let (reply, answer) = oneshot::channel();
        self.0.send(Box::new(Query { durability, query, result: None, reply })).ok();
        answer.await.unwrap_or_else(|_| Err(StoreError::Failed("its worker thread has stopped".into())))
    }
}

trait Job: Send {
    fn durability(&self) -> Durability;
    /// May be called again after a rollback.
    fn execute(&mut self, db: &Connection) -> rusqlite::Result<()>;
    fn answer(self: Box<Self>, committed: Result<(), StoreError>);
}

struct Query<T, F> {
    durability: Durability,
    query: F,
    result: Option<Result<T, StoreError>>,
    reply: oneshot::Sender<Result<T, StoreError>>,
}

impl<T: Send, F: FnMut(&Connection) -> Result<T, Fault> + Send> Job for Query<T, F> {
    fn durability(&self) -> Durability {
        self.durability
    }

    fn execute(&mut self, db: &Connection) -> rusqlite::Result<()> {
        self.result = Some(match (self.query)(db) {
            Ok(value) => Ok(value),
            Err(Fault::Refused(refusal)) => Err(refusal),
            Err(Fault::Sql(error)) => return Err(error),
        });
        Ok(())
    }

    fn answer(self: Box<Self>, committed: Result<(), StoreError>) {
        if let Some(result) = committed.err().map(Err).or(self.result) {
            self.reply.send(result).ok();
        }
    }
}

fn serve(db: &Connection, jobs: &mpsc::Receiver<Box<dyn Job>>) {
    let mut synchronous = None;
    while let Ok(first) = jobs.recv() {
        let others = if first.durability() == Durability::ReadOnly { 0 } else { MAX_GROUP };
        let company =
            (first.durability() == Durability::Unhurried).then(|| jobs.recv_timeout(UNHURRIED).ok()).flatten();
        let mut group: Vec<_> = std::iter::once(first).chain(company).chain(jobs.try_iter().take(others)).collect();
        let committed = commit(db, &mut group, &mut synchronous);
        // One job's fault is not its neighbours', so each gets a transaction of its own.
        let retry_alone = group.len() > 1 && matches!(committed, Err(StoreError::Failed(_) | StoreError::Damaged(_)));
        for mut job in group {
            let committed = if retry_alone {
                commit(db, std::slice::from_mut(&mut job), &mut synchronous)
            } else {
                committed.clone()
            };
            job.answer(committed);
        }
    }
}

fn commit(db: &Connection, group: &mut [Box<dyn Job>], current: &mut Option<Durability>) -> Result<(), StoreError> {
    let durability = group.iter().map(|job| job.durability()).max();
    let mut attempt = || {
        if *current != durability {
            let level = if durability == Some(Durability::Synced) { "FULL" } else { "NORMAL" };
            db.pragma_update(None, "synchronous", level)?;
            *current = durability;
        }
        let begin = if durability == Some(Durability::ReadOnly) { "BEGIN" } else { "BEGIN IMMEDIATE" };
        db.prepare_cached(begin)?.execute([])?;
        group.iter_mut().try_for_each(|job| job.execute(db))?;
        db.prepare_cached("COMMIT")?.execute([]).map(drop)
    };
    attempt().map_err(|error| {
        db.execute_batch("ROLLBACK").ok();
        store_error(&error)
    })
}
