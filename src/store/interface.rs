//! The trait that every store implements.

use std::sync::Arc;
use std::time::SystemTime;

use async_trait::async_trait;

use super::cluster::Cluster;
use super::due::Due;
use super::items::ItemStore;
use super::listing::{Filter, ThreadInfo, ThreadStatus};
use super::log::{Batch, Claim, Entry, Letter, Range};
use super::schedules::ScheduleStore;
use super::search::Search;
use crate::StoreError;

/// An append-only log and an inbox for each thread. Bodies are bytes that only the runtime reads.
///
/// An operation that returns `Ok` is seen by every later one. What [`append`](Self::append) and
/// [`post`](Self::post) acknowledge is as durable as the store gets. Both also make the thread
/// [interrupted](ThreadStatus::Interrupted), until a release says otherwise.
///
/// [`testing::check_store`](crate::testing::check_store) tests an implementation against all of
/// this.
#[async_trait]
pub trait Store: Send + Sync + 'static {
    /// Takes the sole right to append to a thread, which need not exist yet.
    ///
    /// Fails with [`StoreError::Busy`] while an earlier claim stands. A claim ends when it is
    /// released or its holder dies.
    async fn claim(&self, thread: &str) -> Result<Claim, StoreError>;

    /// Like [`claim`](Self::claim), for an id that was made up a moment ago. The store may put off
    /// all work until the first batch, and fence that if the thread is there after all.
    async fn claim_new(&self, thread: &str) -> Result<Claim, StoreError> {
        self.claim(thread).await
    }

    /// Ends the claim with this epoch, if it still stands, and sets the thread's status if one is
    /// given. A thread that holds nothing is forgotten.
    async fn release(
        &self,
        thread: &str,
        epoch: u64,
        status: Option<ThreadStatus>,
    ) -> Result<(), StoreError>;

    /// Like [`release`](Self::release) with a status, and also sets when the thread is to be woken.
    /// `release` leaves that time as it is. By default the time is dropped.
    async fn release_until(
        &self,
        thread: &str,
        epoch: u64,
        status: ThreadStatus,
        wake_at: Option<SystemTime>,
    ) -> Result<(), StoreError> {
        let _ = wake_at;
        self.release(thread, epoch, Some(status)).await
    }

    /// Whether it keeps the times that [`release_until`](Self::release_until) is given, to the
    /// millisecond or better, and implements [`take_due`](Self::take_due).
    fn keeps_wake_times(&self) -> bool {
        false
    }

    /// Takes up to `limit` threads whose wake time is `now` or earlier, earliest first. Only a
    /// thread that is waiting or interrupted, and that nobody holds, can be taken.
    ///
    /// The same atomic step moves their wake time to `retry_at`, so that no other caller is given
    /// them until then. That move need not outlast a power loss.
    ///
    /// Every service calls this once a second, so it should write nothing while nothing is due. It
    /// never looks at a clock of its own. By default it finds nothing.
    async fn take_due(
        &self,
        now: SystemTime,
        retry_at: SystemTime,
        limit: usize,
    ) -> Result<Due, StoreError> {
        let _ = (now, retry_at, limit);
        Ok(Due::default())
    }

    /// Ends the claim with this epoch and deletes the thread, which was a throw-away one. Nobody
    /// waits for this, and it need not outlast a power loss.
    async fn discard(&self, thread: &str, epoch: u64) -> Result<(), StoreError> {
        self.release(thread, epoch, Some(ThreadStatus::Idle))
            .await?;
        self.delete(thread, None).await?;
        Ok(())
    }

    /// Commits all of a batch or none of it, numbering its records from the thread's last position
    /// on.
    ///
    /// Fails with [`StoreError::Fenced`] unless the batch has the epoch of the standing claim. The
    /// latest batch of an invocation may be sent again, and then changes nothing.
    async fn append(&self, batch: Arc<Batch>) -> Result<(), StoreError>;

    /// A thread's entries in order, or none if there is no such thread.
    async fn read(&self, thread: &str, range: Range<'_>) -> Result<Vec<Entry>, StoreError>;

    /// The blob that a batch stored under this hash.
    async fn blob(&self, thread: &str, hash: &str) -> Result<Option<Vec<u8>>, StoreError>;

    /// Adds a letter to a thread's inbox, unless one with its id is there. It needs no claim.
    async fn post(&self, thread: &str, letter: Letter) -> Result<(), StoreError>;

    /// A thread's letters, oldest first.
    async fn inbox(&self, thread: &str) -> Result<Vec<Letter>, StoreError>;

    /// The threads that have entries and pass `filter`. One with a standing claim is
    /// [running](ThreadStatus::Running).
    async fn list(&self, filter: &Filter) -> Result<Vec<ThreadInfo>, StoreError>;

    /// Those of the threads that [`list`](Self::list) gives which pass `search`, newest first. By
    /// default it lists them all to find them.
    async fn search(&self, search: &Search) -> Result<Vec<ThreadInfo>, StoreError> {
        let mut filter = Filter::default().limit(1000);
        filter.user.clone_from(&search.user);
        filter.owner.clone_from(&search.owner);
        filter.status = search.status;
        let mut found = Vec::new();
        loop {
            let page = self.list(&filter).await?;
            let Some(last) = page.last() else {
                return Ok(found);
            };
            filter.after.clone_from(&last.id);
            found = search.page_of(found.into_iter().chain(page));
        }
    }

    /// Removes all of a thread but its notices, unless it changed after `unchanged_since`. Returns
    /// whether there was one to remove. Fails with [`StoreError::Busy`] while it is claimed.
    async fn delete(
        &self,
        thread: &str,
        unchanged_since: Option<SystemTime>,
    ) -> Result<bool, StoreError>;

    /// Up to `limit` notices of any thread whose ids sort after `after`, in that order.
    async fn notices(&self, after: &str, limit: usize) -> Result<Vec<Letter>, StoreError>;

    /// Removes the notice with this id, if it is there.
    async fn acknowledge(&self, notice: &str) -> Result<(), StoreError>;

    /// Gives the notice with this id a new body, if it is there. That leaves out what the host has
    /// heard of. By default nothing changes, so another process may tell the host of it again.
    async fn replace_notice(&self, _notice: Letter) -> Result<(), StoreError> {
        Ok(())
    }

    /// Brings what is committed into its final place, as SQLite does by moving its log into the
    /// main file. [`Runtime::shutdown`](crate::Runtime::shutdown) calls it. The store stays
    /// usable.
    async fn flush(&self) -> Result<(), StoreError> {
        Ok(())
    }

    /// Returns when another process that shared the store has gone, since the last call returned
    /// or else since the store was opened. The threads that it was running are then interrupted.
    ///
    /// Several exits may be reported as one, and none is reported twice. Dropping the future loses
    /// no exit. By default this never returns.
    async fn wait_for_peer_exit(&self) {
        std::future::pending().await
    }

    /// Its long-term memory, if it has one.
    fn items(&self) -> Option<&dyn ItemStore> {
        None
    }

    /// Where it keeps the state of schedules, if it can. Without that, a runtime that is to fire
    /// schedules does not start.
    fn schedules(&self) -> Option<&dyn ScheduleStore> {
        None
    }

    /// Whether it can keep records that are not encoded. Only a store in this crate can.
    #[doc(hidden)]
    fn keeps_values(&self) -> bool {
        false
    }

    #[doc(hidden)]
    fn cluster(&self) -> Option<&dyn Cluster> {
        None
    }
}
