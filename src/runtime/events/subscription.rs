//! One reader's place in a thread's events.

use std::sync::{Arc, Mutex};
use std::task::{Context, Waker};
use std::time::SystemTime;

use super::buffer::Buffer;
use super::replies::{Advice, Replies};
use crate::event_id::{EventId, Part};
use crate::id::{InvocationId, LogId, RunId};
use crate::turn::Envelope;
use crate::util::lock;
use crate::{Event, EventKind, Source};

pub(in crate::runtime) struct Subscription(Mutex<State>);

struct State {
    thread: Arc<str>,
    scope: Scope,
    /// The time and the log of the thread's first record, which tell the thread from any other that
    /// has had its id.
    first: Option<(u64, LogId)>,
    /// The last record that it has taken whole.
    position: u64,
    /// How many events of the next record the reader has had, on an earlier connection.
    skipped: usize,
    /// The last position that is known to be committed.
    head: u64,
    /// No event past this position is given.
    end: u64,
    /// Where the reader asked to go on from. Such a reader misses nothing by being slow: what the
    /// buffer has no room for is read from the store.
    after: Option<EventId>,
    replies: Replies,
    /// Whether it has been sent any reasoning, of which `replies` keeps no track.
    has_reasoning: bool,
    buffer: Buffer,
    waker: Option<Waker>,
}

/// Which events a reader gets.
enum Scope {
    /// None yet, since the thread has yet to say which run the request concerns.
    Pending,
    /// Those of one run, and from its start on those of all background tasks.
    Run(RunAnchor),
    Thread,
    /// No more, since another thread has taken the id of the one that it followed.
    Replaced,
}

/// Where a run stands when a reader begins to follow it.
pub(in crate::runtime) struct RunAnchor {
    pub(in crate::runtime) run: RunId,
    /// All its records lie past this position.
    pub(in crate::runtime) start: u64,
    pub(in crate::runtime) has_begun: bool,
}

/// What a reader should do next.
#[expect(
    clippy::large_enum_variant,
    reason = "it is returned, and never stored"
)]
pub(super) enum Next {
    Take(Event),
    /// Read the store past this position.
    Read(u64),
    Wait,
}

impl Subscription {
    /// For the events of a request's run. It holds up to `limit` bytes of them.
    pub(in crate::runtime) fn for_run(thread: Arc<str>, limit: usize) -> Arc<Self> {
        Arc::new(Self(Mutex::new(State {
            thread,
            scope: Scope::Pending,
            first: None,
            position: 0,
            skipped: 0,
            head: 0,
            end: u64::MAX,
            after: None,
            replies: Replies::default(),
            has_reasoning: false,
            buffer: Buffer::new(limit),
            waker: None,
        })))
    }

    pub(in crate::runtime) fn for_thread(
        thread: Arc<str>,
        limit: usize,
        after: EventId,
    ) -> Arc<Self> {
        let subscription = Self::for_run(thread, limit);
        lock(&subscription.0).scope = Scope::Thread;
        subscription.go_to(after);
        subscription
    }

    /// Begins with what follows the record at `position`, unless the reader has chosen its place.
    pub(in crate::runtime) fn follow(&self, anchor: RunAnchor, position: u64) {
        self.change(|state| {
            let has_begun = anchor.has_begun;
            state.scope = Scope::Run(anchor);
            state.position = position;
            state.head = position;
            match state.after {
                Some(after) => state.go_to(after),
                None if has_begun => state.greet(),
                None => {}
            }
        });
    }

    /// Goes on from the event with this id, in place of anything that is unread.
    pub(in crate::runtime) fn go_to(&self, after: EventId) {
        lock(&self.0).go_to(after);
    }

    /// Gives all events up to the record at `position`, or else those that it has now, and no others.
    pub(in crate::runtime) fn end_at(&self, position: Option<u64>) {
        let mut state = lock(&self.0);
        state.end = state.end.min(position.unwrap_or(state.position));
        state.head = state.head.max(state.end);
    }

    /// Whether it has seen the thread's first record.
    pub(in crate::runtime) fn has_seen_thread(&self) -> bool {
        lock(&self.0).first.is_some()
    }

    /// Whether a read of the store must find out if the thread is still the one that it follows.
    pub(super) fn must_identify(&self, has_records: bool) -> bool {
        let state = lock(&self.0);
        matches!(state.scope, Scope::Thread) && (has_records || state.first.is_none())
    }

    /// Whether the thread with this first record is the one that it follows. If not, its events end
    /// here.
    pub(in crate::runtime) fn identify(&self, first: &Envelope) -> bool {
        let mut state = lock(&self.0);
        state.identify(first);
        !matches!(state.scope, Scope::Replaced)
    }

    pub(super) fn next(&self, task: &Context<'_>) -> Next {
        let mut state = lock(&self.0);
        while let Some(event) = state.buffer.pop() {
            if event.position <= Some(state.end) || event.kind == EventKind::RunStarted {
                return Next::Take(event);
            }
        }
        if state.position < state.head.min(state.end) {
            return Next::Read(state.position);
        }
        state.waker = Some(task.waker().clone());
        Next::Wait
    }

    pub(super) fn position(&self) -> u64 {
        lock(&self.0).position
    }

    pub(super) fn on_read(&self, envelope: &Envelope, events: &[Event]) {
        let mut state = lock(&self.0);
        state.identify(envelope);
        // A run's reader stays behind its thread's actor. That may be about to give an outcome,
        // whose id must not lie before an event that the reader has had.
        if matches!(state.scope, Scope::Thread | Scope::Replaced) || envelope.position <= state.head
        {
            state.take(envelope, events, Buffer::push);
        }
    }

    /// The store has nothing past `position`, so any records that were to follow are deleted.
    pub(super) fn on_read_nothing(&self, position: u64, head: u64) {
        let mut state = lock(&self.0);
        if state.position == position && position < head {
            state.position = head;
            let lagged = state.transient(
                EventKind::Lagged {
                    missed: head - position,
                },
                None,
            );
            state.buffer.push(lagged);
        }
    }

    /// The last position that it knows it must get to.
    pub(super) fn head(&self) -> u64 {
        let state = lock(&self.0);
        state.head.min(state.end)
    }

    pub(super) fn on_published(&self, envelope: &Envelope, events: &[Event]) {
        self.change(|state| {
            state.identify(envelope);
            state.head = state.head.max(envelope.position);
            if let Some(push) = state.live_push() {
                state.take(envelope, events, push);
            }
        });
    }

    pub(super) fn on_announced(&self, position: u64) {
        self.change(|state| state.head = state.head.max(position));
    }

    pub(super) fn on_text(&self, position: u64, source: &Arc<Source>, text: &str, offset: usize) {
        self.change(|state| {
            let Some(push) = state.transient_push(position, source) else {
                return;
            };
            let unsent = match state.replies.on_text(source, text, offset) {
                Advice::Send => text,
                Advice::SendFrom(offset) => &text[offset..],
                Advice::DiscardFirst => {
                    state.send(discard(), source, push);
                    text
                }
            };
            state.send_text(unsent, source, push);
        });
    }

    pub(super) fn on_reasoning(&self, position: u64, source: &Arc<Source>, text: &str) {
        self.change(|state| {
            let Some(push) = state.transient_push(position, source) else {
                return;
            };
            // Sent with the reply's first text, it would void this reasoning too.
            if state.replies.rule_out_earlier(source) {
                state.send(discard(), source, push);
            }
            state.send_reasoning(text, source);
        });
    }

    /// Sends a reply from its start, in place of whatever the reader has of it.
    pub(super) fn on_unfinished(
        &self,
        position: u64,
        source: &Arc<Source>,
        reasoning: &str,
        text: &str,
    ) {
        if reasoning.is_empty() && text.is_empty() {
            return;
        }
        self.change(|state| {
            let Some(push) = state.transient_push(position, source) else {
                return;
            };
            if state.replies.settle(source) || state.has_reasoning {
                state.send(discard(), source, push);
            }
            state.send_reasoning(reasoning, source);
            if !text.is_empty() {
                state.replies.on_text(source, text, 0);
                state.send_text(text, source, push);
            }
        });
    }

    pub(super) fn on_progress(&self, position: u64, source: &Arc<Source>, progress: EventKind) {
        self.change(|state| {
            if state.transient_push(position, source).is_some() {
                state.send(progress, source, Buffer::push_progress);
            }
        });
    }

    pub(super) fn on_retry(&self, position: u64, source: &Arc<Source>, retry: EventKind) {
        self.change(|state| {
            if let Some(push) = state.transient_push(position, source) {
                state.replies.settle(source);
                state.send(retry, source, push);
            }
        });
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        let mut state = lock(&self.0);
        change(&mut state);
        let has_news = !state.buffer.is_empty() || state.position < state.head;
        let waker = state.waker.take_if(|_| has_news);
        drop(state);
        if let Some(waker) = waker {
            waker.wake();
        }
    }
}

type Push = fn(&mut Buffer, Event);

impl State {
    fn go_to(&mut self, after: EventId) {
        self.after = Some(after);
        self.head = self.head.max(self.position);
        self.buffer.clear();
        if let Part::Index(index) = after.part {
            self.position = after.position.saturating_sub(1);
            self.skipped = index as usize + 1;
        } else {
            self.position = after.position;
            self.skipped = 0;
        }
        self.replies = match after.part {
            Part::Index(_) | Part::Transient => Replies::after_reconnection(),
            Part::Whole | Part::End => Replies::default(),
        };
        match &mut self.scope {
            Scope::Pending => self.position = self.head,
            Scope::Run(anchor) if after.position <= anchor.start => {
                anchor.has_begun = false;
                self.position = anchor.start;
                self.skipped = 0;
                self.replies = Replies::default();
            }
            Scope::Run(anchor) => anchor.has_begun = true,
            Scope::Thread | Scope::Replaced => {}
        }
    }

    /// Stops following a thread's id if `envelope` is the first record of another thread.
    fn identify(&mut self, envelope: &Envelope) {
        if envelope.position != 1 || !matches!(self.scope, Scope::Thread) {
            return;
        }
        let first = (envelope.at, envelope.log.clone());
        if *self.first.get_or_insert_with(|| first.clone()) != first {
            self.scope = Scope::Replaced;
            self.end = self.position;
        }
    }

    /// How a live event gets into the buffer. `None` if it is left to be read from the store.
    fn live_push(&self) -> Option<Push> {
        match self.after {
            None => Some(Buffer::push_or_drop),
            Some(_) if self.buffer.is_full() => None,
            Some(_) => Some(Buffer::push),
        }
    }

    /// A transient event is given only right after the record at `position`, which came before it.
    ///
    /// A reader that is past that record gets none: this node may have lost the thread without
    /// knowing it, and its agents' text would follow what their successors have committed.
    fn transient_push(&mut self, position: u64, source: &Source) -> Option<Push> {
        self.head = self.head.max(position);
        let is_due = self.position == position && self.skipped == 0 && self.includes(source);
        self.live_push().filter(|_| is_due)
    }

    fn includes(&self, source: &Source) -> bool {
        match &self.scope {
            Scope::Pending | Scope::Replaced => false,
            Scope::Run(anchor) if source.background => anchor.has_begun,
            Scope::Run(anchor) => InvocationId::belongs_to(&source.invocation, &anchor.run),
            Scope::Thread => true,
        }
    }

    /// Takes a record if it is the next one.
    fn take(&mut self, envelope: &Envelope, events: &[Event], push: Push) {
        if envelope.position - 1 != self.position {
            return;
        }
        let skipped = std::mem::take(&mut self.skipped);
        if let Some(source) = envelope
            .source
            .as_ref()
            .filter(|source| self.includes(source))
        {
            let mut events = events.get(skipped..).unwrap_or_default();
            self.note_beginning(events.first());
            match self.replies.on_record(source, envelope) {
                // The reader was given this advice before the events that it has had.
                _ if skipped > 0 => {}
                Advice::DiscardFirst => self.send(discard(), source, push),
                Advice::SendFrom(offset) => {
                    if let Some((first, others)) = events.split_first()
                        && let EventKind::Text { text } = &first.kind
                    {
                        self.send_text(&text[offset..], source, push);
                        events = others;
                    }
                }
                Advice::Send => {}
            }
            for event in events {
                push(&mut self.buffer, event.clone());
            }
        }
        self.position = envelope.position;
        self.follow_merge(envelope);
    }

    /// Goes on with the run that the followed turn has gone into, if `envelope` tells of that.
    fn follow_merge(&mut self, envelope: &Envelope) {
        if let (Scope::Run(anchor), Some((turn, into))) = (&mut self.scope, envelope.record.merge())
            && turn == anchor.run
        {
            anchor.run = into.clone();
            anchor.has_begun = true;
            self.greet();
        }
    }

    /// Notes that the run has begun if `first` is an event of it, and greets if no record does.
    fn note_beginning(&mut self, first: Option<&Event>) {
        if let (Scope::Run(anchor), Some(first)) = (&mut self.scope, first)
            && !std::mem::replace(&mut anchor.has_begun, true)
            && first.kind != EventKind::RunStarted
        {
            self.greet();
        }
    }

    /// Every stream of a run's events begins with [`EventKind::RunStarted`].
    fn greet(&mut self) {
        let started = self.transient(EventKind::RunStarted, None);
        self.buffer.push(started);
    }

    fn send_text(&mut self, text: &str, source: &Arc<Source>, push: Push) {
        if !text.is_empty() && !self.buffer.extend_delta(&source.invocation, text) {
            let text = text.to_owned();
            self.send(EventKind::Text { text }, source, push);
        }
    }

    fn send_reasoning(&mut self, text: &str, source: &Arc<Source>) {
        if !text.is_empty() {
            let text = text.to_owned();
            let event = self.transient(EventKind::Reasoning { text }, Some(source.clone()));
            self.buffer.push_reasoning(event);
            self.has_reasoning = true;
        }
    }

    fn send(&mut self, kind: EventKind, source: &Arc<Source>, push: Push) {
        let event = self.transient(kind, Some(source.clone()));
        push(&mut self.buffer, event);
    }

    fn transient(&self, kind: EventKind, source: Option<Arc<Source>>) -> Event {
        let run = match (&self.scope, &source) {
            (Scope::Run(anchor), None) => anchor.run.clone(),
            (Scope::Run(anchor), Some(source)) if !source.background => anchor.run.clone(),
            (_, Some(source)) => InvocationId::new(source.invocation.as_str()).run(),
            (_, None) => RunId::default(),
        };
        Event {
            kind,
            thread: self.thread.clone(),
            run: run.into(),
            source,
            at: SystemTime::now(),
            position: Some(self.position),
            index: None,
        }
    }
}

/// Tells a reader to discard an agent's unfinished text, in the way that it knows from retries.
fn discard() -> EventKind {
    EventKind::ModelRetry {
        error: "the reply starts over".into(),
        delay_ms: 0,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::journal::events::project;
    use crate::turn::Record;

    #[test]
    fn a_run_gives_no_event_that_its_thread_has_yet_to_see() {
        let thread: Arc<str> = "t".into();
        let source = Arc::new(Source::owner("a", "ab".into()));
        let subscription = Subscription::for_run(thread.clone(), usize::MAX);
        let anchor = RunAnchor {
            run: RunId::new("ab"),
            start: 0,
            has_begun: true,
        };
        subscription.go_to(1.into());
        subscription.follow(anchor, 2);

        for (position, record) in [(2, Record::Paused), (3, Record::Resumed)] {
            let envelope = Envelope {
                position,
                ..Envelope::new(LogId::main(), source.clone(), record)
            };
            subscription.on_read(&envelope, &project(&thread, &envelope));
        }

        let task = Context::from_waker(Waker::noop());
        assert!(matches!(subscription.next(&task), Next::Take(event) if event.position == Some(2)));
        assert!(matches!(subscription.next(&task), Next::Wait));
    }
}
