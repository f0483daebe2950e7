//! The durable store for one machine.

mod checkpoint;
#[cfg(feature = "postgres")]
pub(super) mod dump;
mod error;
mod holder;
mod items;
mod listing;
mod log;
mod peers;
mod permissions;
mod queries;
mod schedules;
mod schema;
mod search;
mod search_index;
mod vectors;
mod wake_times;
mod worker;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use checkpoint::Checkpoints;
use error::is_denied;
use holder::Holder;
use peers::PeerWatcher;
use worker::{Durability, Worker};

use super::{
    Batch, Claim, Due, Entry, Filter, ItemStore, Letter, Range, ScheduleStore, Search, Store,
    ThreadInfo, ThreadStatus,
};
use crate::StoreError;
use crate::store_files::Registration;

/// How many epochs a holder reserves at once, so that claiming a new thread needs no write.
const RESERVED_EPOCHS: u64 = 1 << 16;
/// With this many threads at work, other commits are soon to come, so each waits a moment to share
/// its sync and its pages with them. PostgreSQL's `commit_siblings` is the same rule.
const BUSY_CLAIMS: usize = 256;

/// Keeps threads and long-term memory in one SQLite file. Its clones share their connections.
///
/// Commits survive a power loss, and those that arrive together share one sync. Several processes
/// may use the same file, and one at a time may run a given thread.
///
/// It uses a write-ahead log and one writer thread. A subagent's result waits about 2 ms for its
/// siblings' results, so that they share a sync. While 256 or more threads are at work, every
/// commit waits as long for others.
///
/// Each message is stored once, and instructions and tool schemas once per thread. Waking a thread
/// reads its own conversation and its open work, not the records of finished subagents. A page of
/// the running, waiting, interrupted, parked or failed threads comes from an index, however many
/// others there are. [`Store::wait_for_peer_exit`] reports the end of another process within about
/// a second.
///
/// Only its owner can read the file, and what is deleted is overwritten within seconds. Dropping
/// the last clone blocks until all data is in the main file and the connections are closed.
#[derive(Clone)]
pub struct Sqlite(Arc<Shared>);

/// The fields are dropped in this order: the writer makes its last checkpoint when no reader is
/// left, and the registration outlasts every connection.
struct Shared {
    reader: Worker,
    /// Searches threads and long-term memory, so that a long search holds up no run.
    searcher: Worker,
    writer: Worker,
    peers: PeerWatcher,
    holder: Arc<Holder>,
    path: PathBuf,
    _registration: Registration,
}

impl Sqlite {
    /// Opens the store at `path`, making the file and its folders if they are missing.
    pub async fn open(path: impl AsRef<Path>) -> Result<Self, StoreError> {
        Self::open_with_busy_timeout(path, Duration::from_secs(10)).await
    }

    /// Like [`open`](Self::open), which waits 10 seconds for another connection's write lock.
    pub async fn open_with_busy_timeout(
        path: impl AsRef<Path>,
        busy_timeout: Duration,
    ) -> Result<Self, StoreError> {
        let path = path.as_ref().to_owned();
        let opened = tokio::task::spawn_blocking(move || {
            let explain = |cause: Box<dyn std::error::Error>| {
                let advice = if is_denied(&*cause) {
                    "; the file and its folder must be writable"
                } else {
                    ""
                };
                StoreError::Failed(format!("cannot open {}: {cause}{advice}", path.display()))
            };
            Self::open_blocking(&path, busy_timeout).map_err(explain)
        });
        opened
            .await
            .map_err(|error| StoreError::Failed(error.to_string()))?
    }

    fn open_blocking(
        path: &Path,
        busy_timeout: Duration,
    ) -> Result<Self, Box<dyn std::error::Error>> {
        // Made absolute so that SQLite reads no name as a URI or as `:memory:`.
        let path = std::path::absolute(path)?;
        permissions::create_missing(&path)?;
        // Every spelling of the path must lead to the same lock files.
        let path = path.canonicalize()?;
        let registration = Registration::new(path.clone());
        let writer = schema::open(&path, busy_timeout)?;
        let reader = schema::connect(&path, busy_timeout)?;
        let searcher = schema::connect(&path, busy_timeout)?;
        vectors::add_similarity_function(&searcher)?;
        // A process that died may have left deleted rows in the log.
        let mut checkpoints = Checkpoints::default();
        checkpoints.note_deletion();
        let holder = Holder::register(&path)?;
        Ok(Self(Arc::new(Shared {
            peers: PeerWatcher::spawn(&holder)?,
            holder: Arc::new(holder),
            reader: Worker::spawn("reader", reader, Checkpoints::default())?,
            searcher: Worker::spawn("searcher", searcher, Checkpoints::default())?,
            writer: Worker::spawn("writer", writer, checkpoints)?,
            path,
            _registration: registration,
        })))
    }
}

impl std::fmt::Debug for Sqlite {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Sqlite").field(&self.0.path).finish()
    }
}

// Claims and releases are not synced: a power loss that undoes one also ends its holder.
#[async_trait]
impl Store for Sqlite {
    async fn claim(&self, thread: &str) -> Result<Claim, StoreError> {
        let thread = thread.to_owned();
        let holder = self.0.holder.clone();
        self.0
            .writer
            .run(Durability::Unsynced, move |db| {
                queries::claim(db, &thread, &holder)
            })
            .await
    }

    async fn claim_new(&self, _: &str) -> Result<Claim, StoreError> {
        let Shared { holder, writer, .. } = &*self.0;
        let epoch = match holder.next_reserved_epoch() {
            Some(epoch) => epoch,
            None => {
                let first = writer
                    .run(Durability::Unsynced, |db| {
                        queries::take_epochs(db, RESERVED_EPOCHS)
                    })
                    .await?;
                holder.reserve_epochs(first + 1..first + RESERVED_EPOCHS);
                first
            }
        };
        holder.add_claim(epoch);
        Ok(Claim::new(epoch, None, ThreadStatus::Idle, Vec::new()))
    }

    async fn release(
        &self,
        thread: &str,
        epoch: u64,
        status: Option<ThreadStatus>,
    ) -> Result<(), StoreError> {
        // Forget the claim first, so that this process can claim again even if the write fails.
        self.0.holder.remove_claim(epoch);
        let thread = thread.to_owned();
        self.0
            .writer
            .run(Durability::Unsynced, move |db| {
                queries::release(db, &thread, epoch, status)
            })
            .await
    }

    async fn release_until(
        &self,
        thread: &str,
        epoch: u64,
        status: ThreadStatus,
        wake_at: Option<SystemTime>,
    ) -> Result<(), StoreError> {
        self.0.holder.remove_claim(epoch);
        let thread = thread.to_owned();
        self.0
            .writer
            .run(Durability::Unsynced, move |db| {
                wake_times::set(db, &thread, epoch, wake_at)?;
                queries::release(db, &thread, epoch, Some(status))
            })
            .await
    }

    fn keeps_wake_times(&self) -> bool {
        true
    }

    async fn take_due(
        &self,
        now: SystemTime,
        retry_at: SystemTime,
        limit: usize,
    ) -> Result<Due, StoreError> {
        // Look first, so that the write lock is taken only if a thread is due.
        let holder = self.0.holder.clone();
        let find = move |db: &_| wake_times::find_due(db, now, limit.min(1), &holder);
        let found = self.0.reader.run(Durability::ReadOnly, find).await?;
        if found.threads.is_empty() {
            return Ok(found);
        }
        let holder = self.0.holder.clone();
        let take = move |db: &_| wake_times::take_due(db, now, retry_at, limit, &holder);
        self.0.writer.run(Durability::Unsynced, take).await
    }

    async fn discard(&self, thread: &str, epoch: u64) -> Result<(), StoreError> {
        self.0.holder.remove_claim(epoch);
        let thread = thread.to_owned();
        self.0
            .writer
            .delete(Durability::Deferred, move |db| {
                queries::discard(db, &thread, epoch)
            })
            .await
    }

    async fn append(&self, batch: Arc<Batch>) -> Result<(), StoreError> {
        let holder = self.0.holder.clone();
        let durability = if holder.claim_count() >= BUSY_CLAIMS {
            Durability::SyncedInGroup
        } else {
            Durability::Synced
        };
        self.0
            .writer
            .run(durability, move |db| queries::append(db, &batch, &holder))
            .await
    }

    async fn read(&self, thread: &str, range: Range<'_>) -> Result<Vec<Entry>, StoreError> {
        let thread = thread.to_owned();
        let invocation = range.invocation.map(str::to_owned);
        let Range { after, limit, .. } = range;
        let read = move |db: &_| {
            queries::read(
                db,
                &thread,
                Range {
                    invocation: invocation.as_deref(),
                    after,
                    limit,
                },
            )
        };
        self.0.reader.run(Durability::ReadOnly, read).await
    }

    async fn blob(&self, thread: &str, hash: &str) -> Result<Option<Vec<u8>>, StoreError> {
        let thread = thread.to_owned();
        let hash = hash.to_owned();
        self.0
            .reader
            .run(Durability::ReadOnly, move |db| {
                queries::blob(db, &thread, &hash)
            })
            .await
    }

    async fn post(&self, thread: &str, letter: Letter) -> Result<(), StoreError> {
        let thread = thread.to_owned();
        self.0
            .writer
            .run(Durability::Synced, move |db| {
                queries::post(db, &thread, &letter)
            })
            .await
    }

    async fn inbox(&self, thread: &str) -> Result<Vec<Letter>, StoreError> {
        let thread = thread.to_owned();
        self.0
            .reader
            .run(Durability::ReadOnly, move |db| queries::inbox(db, &thread))
            .await
    }

    async fn list(&self, filter: &Filter) -> Result<Vec<ThreadInfo>, StoreError> {
        let filter = filter.clone();
        let holder = self.0.holder.clone();
        self.0
            .reader
            .run(Durability::ReadOnly, move |db| {
                listing::list(db, &filter, &holder)
            })
            .await
    }

    async fn search(&self, search: &Search) -> Result<Vec<ThreadInfo>, StoreError> {
        let search = search.clone();
        let holder = self.0.holder.clone();
        self.0
            .searcher
            .run(Durability::ReadOnly, move |db| {
                search::search(db, &search, &holder)
            })
            .await
    }

    async fn delete(
        &self,
        thread: &str,
        unchanged_since: Option<SystemTime>,
    ) -> Result<bool, StoreError> {
        let thread = thread.to_owned();
        let holder = self.0.holder.clone();
        self.0
            .writer
            .delete(Durability::Synced, move |db| {
                queries::delete(db, &thread, unchanged_since, &holder)
            })
            .await
    }

    async fn notices(&self, after: &str, limit: usize) -> Result<Vec<Letter>, StoreError> {
        let after = after.to_owned();
        self.0
            .reader
            .run(Durability::ReadOnly, move |db| {
                queries::notices(db, &after, limit)
            })
            .await
    }

    async fn replace_notice(&self, notice: Letter) -> Result<(), StoreError> {
        self.0
            .writer
            .delete(Durability::Unsynced, move |db| {
                queries::replace_notice(db, &notice)
            })
            .await
    }

    async fn acknowledge(&self, notice: &str) -> Result<(), StoreError> {
        let notice = notice.to_owned();
        self.0
            .writer
            .delete(Durability::Unsynced, move |db| {
                queries::acknowledge(db, &notice)
            })
            .await
    }

    async fn flush(&self) -> Result<(), StoreError> {
        self.0.writer.flush().await
    }

    async fn wait_for_peer_exit(&self) {
        self.0.peers.wait_for_exit().await;
    }

    fn schedules(&self) -> Option<&dyn ScheduleStore> {
        Some(self)
    }

    fn items(&self) -> Option<&dyn ItemStore> {
        Some(self)
    }
}
