//! Gets what happens in a thread on this node to its subscriptions.

use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use dashmap::DashMap;
use tokio_util::sync::CancellationToken;

use super::subscription::Subscription;
use crate::agent::CompiledTeam;
use crate::journal::events;
use crate::turn::Envelope;
use crate::util::{lock, milliseconds};
use crate::{Event, EventKind, ModelError, Source};

/// The topics that are in use, by thread.
pub(in crate::runtime) struct Topics {
    by_thread: Arc<DashMap<Arc<str>, Weak<Topic>>>,
    team: Arc<CompiledTeam>,
}

impl Topics {
    pub(in crate::runtime) fn new(team: Arc<CompiledTeam>) -> Self {
        Self {
            by_thread: Arc::default(),
            team,
        }
    }

    pub(in crate::runtime) fn get(&self, thread: &Arc<str>) -> Arc<Topic> {
        let mut slot = self.by_thread.entry(thread.clone()).or_default();
        slot.upgrade().unwrap_or_else(|| {
            let topic = Arc::new(Topic {
                thread: thread.clone(),
                team: self.team.clone(),
                topics: self.by_thread.clone(),
                state: Mutex::default(),
            });
            *slot = Arc::downgrade(&topic);
            topic
        })
    }
}

/// It lives for as long as the thread has an actor or a reader.
pub(in crate::runtime) struct Topic {
    thread: Arc<str>,
    team: Arc<CompiledTeam>,
    topics: Arc<DashMap<Arc<str>, Weak<Topic>>>,
    state: Mutex<State>,
}

/// A reply that is being streamed.
pub(in crate::runtime) trait Unfinished: Send + Sync {
    /// Calls `show` with its agent, and with the reasoning and the text that it has published. It
    /// publishes nothing meanwhile.
    fn show(&self, show: &mut dyn FnMut(&Arc<Source>, &str, &str));
}

#[derive(Default)]
struct State {
    subscriptions: Vec<Weak<Subscription>>,
    unfinished: Vec<Weak<dyn Unfinished>>,
    /// The position of the last record that was published.
    position: u64,
}

impl State {
    fn for_each(&mut self, mut deliver: impl FnMut(&Subscription)) {
        self.subscriptions
            .retain(|subscription| match subscription.upgrade() {
                Some(subscription) => {
                    deliver(&subscription);
                    true
                }
                None => false,
            });
    }
}

impl Topic {
    pub(in crate::runtime) fn thread(&self) -> &Arc<str> {
        &self.thread
    }

    pub(in crate::runtime) fn subscribe(&self, subscription: &Arc<Subscription>) {
        let mut state = lock(&self.state);
        // On a thread where nothing is published, nothing else would drop the readers that left.
        if state.subscriptions.len() == state.subscriptions.capacity() {
            state
                .subscriptions
                .retain(|subscription| subscription.strong_count() > 0);
        }
        state.subscriptions.push(Arc::downgrade(subscription));
    }

    /// Lists a reply for the readers who come while it lives.
    pub(in crate::runtime) fn add_unfinished(&self, reply: Weak<dyn Unfinished>) {
        let replies = &mut lock(&self.state).unfinished;
        if replies.len() == replies.capacity() {
            replies.retain(|reply| reply.strong_count() > 0);
        }
        replies.push(reply);
    }

    /// Gives a reader that has caught up with the records each reply as far as it has come.
    pub(super) fn send_unfinished(&self, subscription: &Subscription) {
        // A reply takes its own lock before the topic's.
        let replies = lock(&self.state).unfinished.clone();
        for reply in replies.iter().filter_map(Weak::upgrade) {
            reply.show(&mut |source, reasoning, text| {
                let state = lock(&self.state);
                subscription.on_unfinished(state.position, source, reasoning, text);
            });
        }
    }

    /// Whether anyone reads events. If not, no reply need be streamed.
    pub(in crate::runtime) fn is_watched(&self) -> bool {
        lock(&self.state)
            .subscriptions
            .iter()
            .any(|subscription| subscription.strong_count() > 0)
    }

    /// The events of a record, with the real values in its wait.
    pub(super) fn project(&self, envelope: &Envelope) -> Vec<Event> {
        let mut events = events::project(&self.thread, envelope);
        if let (Some(opened), [event]) = (envelope.record.wait(), &mut events[..]) {
            event.kind = events::wait_started(self.team.revealed(opened.to_wait()));
        }
        events
    }

    /// Publishes records that this node has just committed.
    pub(in crate::runtime) fn publish(&self, records: &[Envelope]) {
        let mut state = lock(&self.state);
        for envelope in records {
            state.position = envelope.position;
            if !state.subscriptions.is_empty() {
                let events = self.project(envelope);
                state.for_each(|subscription| subscription.on_published(envelope, &events));
            }
        }
    }

    /// Says that another node has committed records up to `position`.
    pub(in crate::runtime) fn announce(&self, position: u64) {
        lock(&self.state).for_each(|subscription| subscription.on_announced(position));
    }

    /// Publishes a reply as far as it has come. What is new of it begins at `offset`.
    pub(in crate::runtime) fn publish_text(&self, source: &Arc<Source>, text: &str, offset: usize) {
        let mut state = lock(&self.state);
        let position = state.position;
        state.for_each(|subscription| subscription.on_text(position, source, text, offset));
    }

    /// Publishes the next piece of a model's reasoning.
    pub(in crate::runtime) fn publish_reasoning(&self, source: &Arc<Source>, text: &str) {
        let mut state = lock(&self.state);
        let position = state.position;
        state.for_each(|subscription| subscription.on_reasoning(position, source, text));
    }

    /// Publishes the progress of some work, unless that has `ended`.
    pub(in crate::runtime) fn publish_progress(
        &self,
        source: &Arc<Source>,
        progress: &EventKind,
        ended: &CancellationToken,
    ) {
        let mut state = lock(&self.state);
        // Checked under the lock: the record of the work's end is published under it too, later.
        if ended.is_cancelled() {
            return;
        }
        let position = state.position;
        state.for_each(|subscription| subscription.on_progress(position, source, progress.clone()));
    }

    pub(in crate::runtime) fn publish_retry(
        &self,
        source: &Arc<Source>,
        error: &ModelError,
        delay: Duration,
    ) {
        let retry = EventKind::ModelRetry {
            error: error.to_string(),
            delay_ms: milliseconds(delay),
        };
        let mut state = lock(&self.state);
        let position = state.position;
        state.for_each(|subscription| subscription.on_retry(position, source, retry.clone()));
    }
}

impl Drop for Topic {
    fn drop(&mut self) {
        // A new topic may have taken this one's place already.
        self.topics
            .remove_if(&self.thread, |_, topic| topic.strong_count() == 0);
    }
}
