//! Writes to one thread under one claim.
//!
//! All agents of the thread stage their commits in one queue. One write is in flight at a time, and
//! all that is staged meanwhile shares the next. So the order of staging is the order in the
//! journal, and the writer knows each record's position without asking the store.
//!
//! A write that fails ends the claim's use: nothing after it is written.

use std::collections::{HashSet, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard};

use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::commit::{Commit, Encoder, Encoding};
use super::inbox;
use super::retry::retry_store;
use crate::id::{InboxId, InvocationId};
use crate::spawner::Spawner;
use crate::thread::{PendingCleanup, ThreadView};
use crate::turn::{Envelope, InboxItem, Notice, Record};
use crate::util::lock;
use crate::{Store, StoreError};

/// Hears of each write, in order, before those who wait for it.
pub(crate) trait Observer: Send + Sync {
    /// The view shows the commit already, and its records have their positions.
    fn on_committed(&self, records: &[Envelope], notice: Option<Notice>);

    /// A commit has ended a workflow that has something to undo.
    fn on_cleanup_due(&self, cleanup: PendingCleanup);

    fn on_failed(&self, error: &StoreError);
}

pub(crate) struct Journal {
    store: Arc<dyn Store>,
    thread: Arc<str>,
    spawner: Spawner,
    observer: Arc<dyn Observer>,
    queue: Mutex<Queue>,
    view: Mutex<ThreadView>,
}

/// A write's place in the queue.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct WriteId(u64);

struct Queue {
    staged: VecDeque<(WriteId, Write)>,
    last_staged: WriteId,
    /// The last write that someone has asked for. Later ones wait to share a sync.
    last_due: WriteId,
    last_written: WriteId,
    /// Taken by the task that writes, so that there is only one.
    encoder: Option<Encoder>,
    callbacks: Vec<(WriteId, Box<dyn FnOnce() + Send>)>,
    /// The tools that were started under this claim and have no result. Kept only in a cluster.
    running_tools: Option<HashSet<InvocationId>>,
    is_closed: bool,
    failure: Option<StoreError>,
}

enum Write {
    Commit(Commit),
    Post(InboxId, Box<InboxItem>),
}

impl Journal {
    /// `view` must be up to date.
    pub(crate) fn new(
        store: Arc<dyn Store>,
        thread: Arc<str>,
        epoch: u64,
        encoding: Encoding,
        view: ThreadView,
        spawner: Spawner,
        observer: Arc<dyn Observer>,
    ) -> Arc<Self> {
        let queue = Queue {
            staged: VecDeque::new(),
            last_staged: WriteId::default(),
            last_due: WriteId::default(),
            last_written: WriteId::default(),
            encoder: Some(Encoder::new(thread.clone(), epoch, encoding)),
            callbacks: Vec::new(),
            running_tools: store.cluster().map(|_| HashSet::new()),
            is_closed: false,
            failure: None,
        };
        Arc::new(Self {
            store,
            thread,
            spawner,
            observer,
            queue: queue.into(),
            view: view.into(),
        })
    }

    /// The fold of all that is committed.
    pub(crate) fn view(&self) -> MutexGuard<'_, ThreadView> {
        lock(&self.view)
    }

    /// Queues a commit, which is written when it or a later one is [flushed](Self::flush).
    ///
    /// Gives `None`, and drops the commit, if its `author` is cancelled or the journal is closed.
    /// So a killed agent writes nothing after the records that tell of its end.
    pub(crate) fn stage(&self, author: &CancellationToken, commit: Commit) -> Option<WriteId> {
        let mut queue = lock(&self.queue);
        if queue.is_closed || author.is_cancelled() {
            return None;
        }
        Some(queue.push(Write::Commit(commit)))
    }

    /// Starts writing all that was staged up to `write`. A kill does not interrupt that.
    pub(crate) fn flush(self: &Arc<Self>, write: WriteId) {
        let mut queue = lock(&self.queue);
        queue.last_due = queue.last_due.max(write);
        if queue.last_due > queue.last_written
            && let Some(encoder) = queue.encoder.take()
        {
            drop(queue);
            let _detached = self.spawner.spawn_eagerly(self.clone().write_all(encoder));
        }
    }

    pub(crate) fn flush_all(self: &Arc<Self>) -> WriteId {
        let last = lock(&self.queue).last_staged;
        self.flush(last);
        last
    }

    pub(crate) fn is_written(&self, write: WriteId) -> bool {
        write <= lock(&self.queue).last_written
    }

    /// Calls `callback` once `write` is committed, and drops it if that fails.
    pub(crate) fn when_written(&self, write: WriteId, callback: impl FnOnce() + Send + 'static) {
        let mut queue = lock(&self.queue);
        if write <= queue.last_written {
            drop(queue);
            callback();
        } else if queue.failure.is_none() {
            queue.callbacks.push((write, Box::new(callback)));
        }
    }

    /// Returns when all that has been staged is committed, so that a read of the store sees it.
    pub(crate) async fn sync(self: &Arc<Self>) -> Result<(), StoreError> {
        let last = self.flush_all();
        if self.is_written(last) {
            return Ok(());
        }
        let (sender, written) = oneshot::channel();
        self.when_written(last, move || {
            sender.send(()).ok();
        });
        written.await.map_err(|_| self.refusal(&lock(&self.queue)))
    }

    /// Stages a commit of the thread's own, and waits for it.
    pub(crate) async fn commit(self: &Arc<Self>, commit: Commit) -> Result<(), StoreError> {
        self.enqueue(Write::Commit(commit))?;
        self.sync().await
    }

    /// Stores an item in the inbox, and waits for that.
    pub(crate) async fn post(
        self: &Arc<Self>,
        id: InboxId,
        item: InboxItem,
    ) -> Result<(), StoreError> {
        self.enqueue(Write::Post(id, Box::new(item)))?;
        self.sync().await
    }

    /// Takes nothing more. What is staged can still be written.
    pub(crate) fn close(&self) {
        lock(&self.queue).is_closed = true;
    }

    /// Closes the journal, unless a tool is running, whose outcome would then be unknown.
    pub(crate) fn try_close(&self) -> bool {
        let mut queue = lock(&self.queue);
        queue.is_closed |= queue.running_tools.as_ref().is_some_and(HashSet::is_empty);
        queue.is_closed
    }

    fn enqueue(&self, write: Write) -> Result<(), StoreError> {
        let mut queue = lock(&self.queue);
        if queue.is_closed {
            return Err(self.refusal(&queue));
        }
        queue.push(write);
        Ok(())
    }

    fn refusal(&self, queue: &Queue) -> StoreError {
        queue
            .failure
            .clone()
            .unwrap_or_else(|| StoreError::Fenced(self.thread.to_string()))
    }

    async fn write_all(self: Arc<Self>, mut encoder: Encoder) {
        loop {
            let (id, write) = {
                let mut queue = lock(&self.queue);
                let last_due = queue.last_due;
                match queue.staged.pop_front_if(|(id, _)| *id <= last_due) {
                    Some(next) => next,
                    None => return queue.encoder = Some(encoder),
                }
            };
            let written = match write {
                Write::Commit(commit) => self.append(&mut encoder, commit).await,
                // Boxed, or every commit would pay for the size of this rare future.
                Write::Post(id, item) => Box::pin(self.store_item(id, *item)).await,
            };
            match written {
                Ok(()) => self.on_written(id),
                Err(error) => return self.on_failed(error),
            }
        }
    }

    async fn append(&self, encoder: &mut Encoder, mut commit: Commit) -> Result<(), StoreError> {
        {
            let view = self.view();
            commit.drop_late_reports(&view);
            for (envelope, position) in commit.records.iter_mut().zip(view.position() + 1..) {
                envelope.position = position;
            }
        }
        let notice = commit.take_notice(&self.thread);
        let discarded = commit.discarded.clone();
        let batch = Arc::new(encoder.batch(commit, notice.as_ref())?);
        retry_store(|| self.store.append(batch.clone())).await?;
        let mut cleanups = Vec::new();
        {
            let mut view = self.view();
            for envelope in batch.values.iter() {
                cleanups.extend(view.cleanups_due(envelope));
                view.apply(envelope);
            }
            for item in &discarded {
                view.discard(item);
            }
        }
        for cleanup in cleanups {
            self.observer.on_cleanup_due(cleanup);
        }
        self.observer.on_committed(&batch.values, notice);
        Ok(())
    }

    async fn store_item(&self, id: InboxId, mut item: InboxItem) -> Result<(), StoreError> {
        let letter = inbox::encode(&id, &item)?;
        retry_store(|| self.store.post(&self.thread, letter.clone())).await?;
        // Of two resolutions of one wait the store keeps the first, which may be another node's.
        if matches!(item, InboxItem::Resolution(_)) && self.store.cluster().is_some() {
            let mut stored = retry_store(|| self.store.inbox(&self.thread)).await?;
            stored.retain(|other| other.id == letter.id);
            if let Some((_, first)) = inbox::decode(&self.thread, stored)?.pop() {
                item = first;
            }
        }
        self.view().receive(id, item);
        Ok(())
    }

    fn on_written(&self, write: WriteId) {
        let mut queue = lock(&self.queue);
        queue.last_written = write;
        let due: Vec<_> = queue
            .callbacks
            .extract_if(.., |(id, _)| *id <= write)
            .collect();
        drop(queue);
        for (_, callback) in due {
            callback();
        }
    }

    fn on_failed(&self, error: StoreError) {
        self.observer.on_failed(&error);
        let mut queue = lock(&self.queue);
        queue.is_closed = true;
        queue.failure = Some(error);
        queue.staged.clear();
        queue.callbacks.clear();
    }
}

impl Queue {
    fn push(&mut self, write: Write) -> WriteId {
        if let Write::Commit(commit) = &write {
            self.track_tools(commit);
        }
        match (self.staged.back_mut(), write) {
            (Some((_, Write::Commit(last))), Write::Commit(commit)) if last.can_merge(&commit) => {
                last.merge(commit);
            }
            (_, write) => {
                self.last_staged.0 += 1;
                self.staged.push_back((self.last_staged, write));
            }
        }
        self.last_staged
    }

    fn track_tools(&mut self, commit: &Commit) {
        let Some(running) = &mut self.running_tools else {
            return;
        };
        for envelope in &commit.records {
            if let Record::CallStarted { call } = &envelope.record {
                running.insert(call.clone().into());
            } else if let Record::CallSuspended { call, .. } = &envelope.record {
                running.remove(call.as_str());
            } else if let Some(closed) = envelope.record.closes() {
                running.retain(|call| !call.is_within(&closed));
            }
        }
    }
}
