//! The durable store for many machines.

mod address;
mod claims;
mod database;
#[cfg(feature = "sqlite")]
mod import;
mod items;
mod lease;
mod options;
mod queries;
mod schedules;
mod schema;
mod search;
mod tls;
mod write;
mod writer;

use std::sync::Arc;
use std::time::SystemTime;

use address::Address;
use async_trait::async_trait;
use claims::{Claims, LocalClaim};
use database::{Database, QueryError};
use lease::Lease;
use queries::Letters;
use tokio::sync::broadcast;
use tokio_util::task::AbortOnDropHandle;
use write::{Write, WriteKind, WriteResult};
use writer::Writer;

use super::{
    Batch, Claim, Cluster, Due, Entry, Filter, ItemStore, Letter, Range, ScheduleStore, Search,
    Sender, Signal, Store, ThreadInfo, ThreadStatus,
};
use crate::StoreError;

/// Keeps threads and long-term memory in one schema of a PostgreSQL database, which any number of
/// nodes share. It is one node, and its clones are the same one.
///
/// One node at a time runs a thread, any node takes any request for it, and the others take over
/// from a node that dies.
#[derive(Clone)]
pub struct Postgres(Arc<Shared>);

struct Shared {
    /// The address without its password.
    address: String,
    database: Database,
    writer: Writer,
    lease: Arc<Lease>,
    claims: Claims,
    /// The schema of pgvector, if the database has that.
    vectors: Option<String>,
    _tasks: [AbortOnDropHandle<()>; 3],
}

impl Postgres {
    /// Connects to `postgres://user:password@host:port/database?option=value`, and makes or updates
    /// its schema.
    ///
    /// | option | default | |
    /// | --- | --- | --- |
    /// | `schema` | `greenroom` | nodes that share one must run the same team |
    /// | `lease` | `10s` | how long a node may be silent before the others take its threads |
    /// | `connections` | 8 | for reading; a node has three more |
    /// | `sslmode` | `prefer` | `disable`, `require`, `verify-ca`, or `verify-full` |
    /// | `sslrootcert` | | a PEM file of roots, in place of the system's |
    ///
    /// `verify-full` checks the certificate and its name. The other options are libpq's, and its
    /// variables, such as `PGPASSWORD` and `PGSSLMODE`, fill in what the address leaves out.
    pub async fn connect(address: &str) -> Result<Self, StoreError> {
        let wrong = |error| StoreError::Failed(format!("the PostgreSQL address is wrong: {error}"));
        let address = Address::parse(address, |name| std::env::var(name).ok()).map_err(wrong)?;
        let named = |cause| format!("cannot open {address}: {cause}");
        Self::open(&address)
            .await
            .map_err(|error| match error.into() {
                StoreError::Unavailable(cause) => StoreError::Unavailable(named(cause)),
                StoreError::Failed(cause) => StoreError::Failed(named(cause)),
                other => other,
            })
    }

    async fn open(address: &Address) -> Result<Self, QueryError> {
        let tls = tls::connector(&address.tls, &address.config)
            .map_err(|error| StoreError::Failed(error.to_string()))?;
        let pool = |connections| Database::new(address, &tls, connections);
        let database = pool(address.connections)?;
        schema::migrate(&database).await?;
        let vectors = items::pgvector(&database).await?;
        let lease = Lease::take(pool(1)?).await?;
        let (writer, writing) = Writer::new(pool(1)?, lease.clone());
        let listening = lease.clone().listen(address.config.clone(), tls.clone());
        let tasks = [
            tokio::spawn(writing),
            tokio::spawn(lease.clone().keep_renewing()),
            tokio::spawn(listening),
        ];
        Ok(Self(Arc::new(Shared {
            address: address.to_string(),
            database,
            writer,
            lease,
            claims: Claims::default(),
            vectors,
            _tasks: tasks.map(AbortOnDropHandle::new),
        })))
    }

    async fn write(
        &self,
        thread: &str,
        epoch: u64,
        kind: WriteKind,
    ) -> Result<WriteResult, StoreError> {
        self.0
            .writer
            .write(Write {
                thread: thread.into(),
                epoch,
                kind,
            })
            .await
    }

    /// A write that only the thread's holder may make.
    async fn write_as_holder(
        &self,
        thread: &str,
        epoch: u64,
        kind: WriteKind,
    ) -> Result<(), StoreError> {
        if self.write(thread, epoch, kind).await?.granted {
            Ok(())
        } else {
            Err(StoreError::Fenced(thread.into()))
        }
    }

    async fn end_claim(&self, thread: &str, epoch: u64, kind: WriteKind) -> Result<(), StoreError> {
        self.0.claims.remove(thread, epoch);
        self.write(thread, epoch, kind).await?;
        Ok(())
    }

    /// The lease that a claim was made under, if the claim is not in the database yet.
    fn unstored_lease(&self, thread: &str, epoch: u64) -> Option<i64> {
        self.0
            .claims
            .get(thread)
            .filter(|claim| claim.epoch == epoch)?
            .unstored_lease
    }
}

impl std::fmt::Debug for Postgres {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Postgres").field(&self.0.address).finish()
    }
}

#[async_trait]
impl Store for Postgres {
    async fn claim(&self, thread: &str) -> Result<Claim, StoreError> {
        let epoch = self.0.claims.next_epoch(&self.0.database).await?;
        let WriteResult {
            granted,
            previous,
            status,
            has_letters,
        } = self.write(thread, epoch, WriteKind::Claim).await?;
        if !granted {
            return Err(StoreError::Busy(thread.into()));
        }
        let mut inbox = Vec::new();
        if has_letters {
            match self.inbox(thread).await {
                Ok(letters) => inbox = letters,
                Err(error) => {
                    self.release(thread, epoch, None).await?;
                    return Err(error);
                }
            }
        }
        let claim = LocalClaim {
            epoch,
            unstored_lease: None,
        };
        self.0.claims.insert(thread.into(), claim);
        Ok(Claim::new(epoch, previous, status, inbox))
    }

    async fn claim_new(&self, thread: &str) -> Result<Claim, StoreError> {
        let epoch = self.0.claims.next_epoch(&self.0.database).await?;
        self.0.claims.insert(
            thread.into(),
            LocalClaim {
                epoch,
                unstored_lease: Some(self.0.lease.node()),
            },
        );
        Ok(Claim::new(epoch, None, ThreadStatus::Idle, Vec::new()))
    }

    async fn release(
        &self,
        thread: &str,
        epoch: u64,
        status: Option<ThreadStatus>,
    ) -> Result<(), StoreError> {
        self.end_claim(thread, epoch, WriteKind::Release(status))
            .await
    }

    async fn release_until(
        &self,
        thread: &str,
        epoch: u64,
        status: ThreadStatus,
        wake_at: Option<SystemTime>,
    ) -> Result<(), StoreError> {
        self.end_claim(thread, epoch, WriteKind::ReleaseUntil(status, wake_at))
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
        queries::take_due(&self.0.database, now, retry_at, limit).await
    }

    async fn discard(&self, thread: &str, epoch: u64) -> Result<(), StoreError> {
        self.end_claim(thread, epoch, WriteKind::Discard).await
    }

    async fn append(&self, batch: Arc<Batch>) -> Result<(), StoreError> {
        let thread = batch.thread.clone();
        let epoch = batch.epoch;
        let Some(lease) = self.unstored_lease(&thread, epoch) else {
            return self
                .write_as_holder(&thread, epoch, WriteKind::Append(batch))
                .await;
        };
        self.write_as_holder(&thread, epoch, WriteKind::Open(batch, lease))
            .await?;
        self.0.claims.note_stored(&thread, epoch);
        Ok(())
    }

    async fn read(&self, thread: &str, range: Range<'_>) -> Result<Vec<Entry>, StoreError> {
        queries::read(&self.0.database, thread, range).await
    }

    async fn blob(&self, thread: &str, hash: &str) -> Result<Option<Vec<u8>>, StoreError> {
        queries::blob(&self.0.database, thread, hash).await
    }

    /// What a holder posts is fenced like its batches.
    async fn post(&self, thread: &str, letter: Letter) -> Result<(), StoreError> {
        match self.0.claims.get(thread) {
            Some(LocalClaim {
                epoch,
                unstored_lease: None,
            }) => {
                self.write_as_holder(thread, epoch, WriteKind::Post(letter))
                    .await
            }
            _ => self.send(thread, letter, Sender::default()).await,
        }
    }

    async fn inbox(&self, thread: &str) -> Result<Vec<Letter>, StoreError> {
        queries::inbox(&self.0.database, thread, Letters::All).await
    }

    async fn list(&self, filter: &Filter) -> Result<Vec<ThreadInfo>, StoreError> {
        queries::list(&self.0.database, filter).await
    }

    async fn search(&self, search: &Search) -> Result<Vec<ThreadInfo>, StoreError> {
        search::search(&self.0.database, search).await
    }

    async fn delete(
        &self,
        thread: &str,
        unchanged_since: Option<SystemTime>,
    ) -> Result<bool, StoreError> {
        queries::delete(&self.0.database, thread, unchanged_since).await
    }

    async fn notices(&self, after: &str, limit: usize) -> Result<Vec<Letter>, StoreError> {
        queries::notices(&self.0.database, after, limit).await
    }

    async fn replace_notice(&self, notice: Letter) -> Result<(), StoreError> {
        queries::replace_notice(&self.0.database, &notice).await
    }

    async fn acknowledge(&self, notice: &str) -> Result<(), StoreError> {
        queries::acknowledge(&self.0.database, notice).await
    }

    fn schedules(&self) -> Option<&dyn ScheduleStore> {
        Some(self)
    }

    fn items(&self) -> Option<&dyn ItemStore> {
        Some(self)
    }

    fn cluster(&self) -> Option<&dyn Cluster> {
        Some(self)
    }
}

#[async_trait]
impl Cluster for Postgres {
    async fn send(&self, thread: &str, letter: Letter, sender: Sender) -> Result<(), StoreError> {
        self.write(thread, 0, WriteKind::Send(letter, sender))
            .await?;
        Ok(())
    }

    async fn collect(&self, thread: &str, epoch: u64) -> Result<Vec<Letter>, StoreError> {
        if self.unstored_lease(thread, epoch).is_some() {
            return Ok(Vec::new());
        }
        self.write_as_holder(thread, epoch, WriteKind::Collect)
            .await?;
        queries::inbox(&self.0.database, thread, Letters::Sent).await
    }

    async fn offer(&self, room: usize) -> Result<Vec<String>, StoreError> {
        queries::offer(&self.0.database, self.0.lease.node(), room).await
    }

    async fn has_takers(&self) -> Result<bool, StoreError> {
        queries::has_takers(&self.0.database, self.0.lease.node()).await
    }

    fn signals(&self) -> broadcast::Receiver<Signal> {
        self.0.lease.signals.subscribe()
    }
}
