//! Takes the events of a subscription, and reads the store where it has a gap.

use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;

use super::subscription::{Next, Subscription};
use super::topic::Topic;
use crate::journal::{events, read};
use crate::runtime::context::RuntimeContext;
use crate::util::lock;
use crate::{Event, StoreError};

/// How long a store that has failed is left alone.
const PAUSE: Duration = Duration::from_millis(250);

/// A read of the store, which says whether it found any records.
type Read = BoxFuture<'static, Result<bool, StoreError>>;

pub(in crate::runtime) struct Reader {
    subscription: Arc<Subscription>,
    topic: Arc<Topic>,
    runtime: Arc<RuntimeContext>,
    /// The mutex only makes the reader `Sync`.
    read: Mutex<Option<Read>>,
    /// Whether to read on to the journal's end, although no record there is known of.
    is_probing: bool,
    has_failed: bool,
    /// Whether it is to be given the replies that are under way, once it has caught up.
    wants_unfinished: bool,
}

impl Reader {
    pub(in crate::runtime) fn new(
        subscription: Arc<Subscription>,
        topic: Arc<Topic>,
        runtime: Arc<RuntimeContext>,
    ) -> Self {
        let read = Mutex::default();
        Self {
            subscription,
            topic,
            runtime,
            read,
            is_probing: false,
            has_failed: false,
            wants_unfinished: false,
        }
    }

    pub(in crate::runtime) fn subscription(&self) -> &Arc<Subscription> {
        &self.subscription
    }

    /// Makes it begin with the start of each reply that is being streamed.
    pub(in crate::runtime) fn include_unfinished(&mut self) {
        self.wants_unfinished = true;
    }

    /// Looks for records that nobody on this node has told of.
    pub(in crate::runtime) fn probe(&mut self) {
        self.is_probing = true;
        lock(&self.read).get_or_insert_with(|| self.read_page(self.subscription.position()));
    }

    /// The next event, or `None` if the reader has caught up. It is woken when there is more.
    ///
    /// After an error it can be polled again, and has missed nothing.
    pub(in crate::runtime) fn poll_next(
        &mut self,
        task: &mut Context<'_>,
    ) -> Poll<Result<Option<Event>, StoreError>> {
        loop {
            let after = match self.subscription.next(task) {
                Next::Take(event) => return Poll::Ready(Ok(Some(event))),
                Next::Read(after) => after,
                Next::Wait if self.is_probing => self.subscription.position(),
                Next::Wait if self.wants_unfinished => {
                    self.wants_unfinished = false;
                    self.topic.send_unfinished(&self.subscription);
                    continue;
                }
                Next::Wait => return Poll::Ready(Ok(None)),
            };
            let mut read = lock(&self.read);
            let result = ready!(
                read.get_or_insert_with(|| self.read_page(after))
                    .poll_unpin(task)
            );
            *read = None;
            self.has_failed = result.is_err();
            self.is_probing &= result?;
        }
    }

    fn read_page(&self, after: u64) -> Read {
        let subscription = self.subscription.clone();
        let topic = self.topic.clone();
        let store = self.runtime.store.clone();
        let must_pause = self.has_failed;
        read::detached(&self.runtime.spawner, async move {
            if must_pause {
                tokio::time::sleep(PAUSE).await;
            }
            let head = subscription.head();
            let needed = (head > after).then(|| head - after);
            let mut page = events::page(&*store, topic.thread(), after, needed).await?;
            // After the page, so that the page cannot be of a later thread with the same id.
            if subscription.must_identify(!page.is_empty()) && after > 0 {
                match read::first(&*store, topic.thread()).await? {
                    // A damaged record is reported by the page that holds it.
                    Some(entry) => {
                        if let Ok(first) = read::decode(&entry) {
                            subscription.identify(&first);
                        }
                    }
                    None => page.clear(),
                }
            }
            for envelope in &page {
                subscription.on_read(envelope, &topic.project(envelope));
            }
            if page.is_empty() {
                subscription.on_read_nothing(after, head);
            }
            Ok(!page.is_empty())
        })
    }
}
