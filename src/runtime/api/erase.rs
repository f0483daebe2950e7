//! Erases a user: their threads, the notices of their runs, and their notes.

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use serde::Serialize;

use super::checks;
use super::schedules::settle_stored_firings;
use super::threads::Threads;
use crate::id::InboxId;
use crate::journal::{read, retry_store};
use crate::memory::notes_namespace;
use crate::store::{Filter, ThreadInfo};
use crate::turn::{InboxItem, Notice, Record, Resolution, Verdict};
use crate::{Error, StoreError};

/// How many threads are read at once.
const READERS: usize = 4;
/// How many deletions are sent at once, so that they share their syncs.
const PAGE: usize = 256;

/// What [`Threads::erase_user`] deleted.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Erased {
    /// The ids of the threads, in order.
    pub threads: Vec<String>,
    /// How many notes.
    pub notes: usize,
}

impl Threads {
    /// Deletes every thread that is listed under `user` or in which they have asked, steered,
    /// answered or signalled, the
    /// user's [notes](crate::toolkit::notes), and their answers and waits that
    /// [`on_finished`](crate::RuntimeBuilder::on_finished) or
    /// [`on_wait`](crate::RuntimeBuilder::on_wait) has yet to hear of.
    ///
    /// A shared thread is deleted whole, with the other users' messages. So is one that waits or
    /// was interrupted. If one is running, all else is erased and this fails with
    /// [`Error::Busy`]: cancel that thread and call this again.
    ///
    /// It reads every thread in the store.
    pub async fn erase_user(&self, user: &str) -> Result<Erased, Error> {
        checks::id("user", user)?;
        let threads = self.threads_of(user).await?;
        settle_stored_firings(&*self.store).await?;
        let mut erased = Erased::default();
        let mut running = None;
        for page in threads.chunks(PAGE) {
            let deletions = page
                .iter()
                .map(|thread| retry_store(|| self.store.delete(thread, None)));
            for (thread, deleted) in page.iter().zip(futures::future::join_all(deletions).await) {
                match deleted {
                    Ok(true) => erased.threads.push(thread.clone()),
                    Ok(false) => {}
                    Err(busy @ StoreError::Busy(_)) => running = Some(busy),
                    Err(error) => return Err(error.into()),
                }
            }
        }
        self.erase_notices(user, &threads).await?;
        erased.notes = self.erase_notes(user).await?;
        match running {
            Some(busy) => Err(busy.into()),
            None => Ok(erased),
        }
    }

    async fn threads_of(&self, user: &str) -> Result<Vec<String>, Error> {
        let checks =
            stream::iter(self.all(Filter::default()).await?).map(|thread: ThreadInfo| async move {
                let is_theirs = thread.user.as_deref() == Some(user)
                    || self.has_written(user, &thread.id).await?;
                Ok::<_, Error>(is_theirs.then_some(thread.id))
            });
        let found: Vec<_> = checks.buffered(READERS).try_collect().await?;
        Ok(found.into_iter().flatten().collect())
    }

    /// Skips damaged records, or one damaged thread would keep every user from being erased.
    async fn has_written(&self, user: &str, thread: &str) -> Result<bool, StoreError> {
        // The inbox comes first, since its items move from there to the log.
        for letter in retry_store(|| self.store.inbox(thread)).await? {
            let sender = match InboxItem::decode(&letter.body) {
                Ok(InboxItem::Ask(turn)) => turn.params.user,
                Ok(InboxItem::Message(message)) if InboxId::new(letter.id).is_from_user() => {
                    message.from
                }
                Ok(InboxItem::Resolution(resolution)) => author(&resolution).map(Into::into),
                Ok(InboxItem::Signal(signal)) if !signal.operator => signal.by.map(Into::into),
                _ => None,
            };
            if sender.as_deref() == Some(user) {
                return Ok(true);
            }
        }
        let mut has_written = false;
        read::scan(&*self.store, thread, None, 0, |entry| {
            has_written =
                read::decode(entry).is_ok_and(|envelope| writer(&envelope.record) == Some(user));
            Ok(if has_written {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            })
        })
        .await?;
        Ok(has_written)
    }

    async fn erase_notices(&self, user: &str, threads: &[String]) -> Result<(), StoreError> {
        let threads: BTreeSet<_> = threads.iter().map(String::as_str).collect();
        let mut after = Arc::<str>::default();
        loop {
            let page = retry_store(|| self.store.notices(&after, PAGE)).await?;
            let Some(last) = page.last() else {
                return Ok(());
            };
            after = last.id.clone();
            for letter in &page {
                let Ok(notice) = Notice::decode(&letter.id, &letter.body) else {
                    continue;
                };
                if notice.concerns(user) || threads.contains(notice.thread()) {
                    retry_store(|| self.store.acknowledge(&letter.id)).await?;
                }
            }
        }
    }

    async fn erase_notes(&self, user: &str) -> Result<usize, StoreError> {
        let Some(items) = self.store.items() else {
            return Ok(0);
        };
        let namespace = notes_namespace(user);
        let mut count = 0;
        loop {
            let notes = retry_store(|| items.list(&namespace, "", PAGE)).await?;
            if notes.is_empty() {
                return Ok(count);
            }
            let removals = notes
                .iter()
                .map(|note| retry_store(|| items.remove(&namespace, &note.key)));
            futures::future::try_join_all(removals).await?;
            count += notes.len();
        }
    }
}

/// The user whose message `record` holds.
fn writer(record: &Record) -> Option<&str> {
    match record {
        Record::Opened {
            params: Some(params),
            ..
        } => params.user.as_deref(),
        Record::Delivered { item, message, .. } if item.is_from_user() => message.author(),
        Record::Resolved { resolution, .. } => author(resolution),
        _ => None,
    }
}

/// The user whose answer or signal it is. What an operator sends belongs to the thread's user.
fn author(resolution: &Resolution) -> Option<&str> {
    let is_users = matches!(resolution.verdict, Verdict::Answered { .. }) && !resolution.operator;
    resolution.by.as_deref().filter(|_| is_users)
}
