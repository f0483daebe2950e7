//! The events of each run, numbered and kept for a while, so that a reader can come and go while
//! the run goes on.

mod sweep;

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::{Arc, Mutex};

use futures::{FutureExt, Stream, stream};
use serde_json::{Value, json};
use sweep::Rest;
use tokio::sync::watch;

use super::probes::StoreHealth;
use crate::util::{lock, new_id, now_in_milliseconds};
use crate::{Approval, Error, Event, EventKind, Outcome, Run, Status, Threads};

/// Of one run. A reader that is further behind is told how many events it missed.
const TAPE_BYTES: usize = 4 << 20;
/// Of all runs that are over. The journal stands in for a tape that is gone.
const SHELF_BYTES: usize = 64 << 20;

type Key = (String, String);

#[derive(Clone)]
pub(super) struct Tapes(Arc<Shared>);

struct Shared {
    shelf: Mutex<Shelf>,
    threads: Threads,
    health: Arc<StoreHealth>,
}

#[derive(Default)]
struct Shelf {
    tapes: HashMap<Key, Tape>,
    /// Oldest first, with what each weighed.
    finished: VecDeque<(Key, usize)>,
    bytes: usize,
    /// Whether the task that sweeps it is alive.
    is_swept: bool,
}

#[derive(Clone)]
pub(super) struct Tape(Arc<watch::Sender<Reel>>);

#[derive(Default)]
struct Reel {
    /// Part of each event's id, so that an id from before a restart is not taken for one of this
    /// tape.
    name: String,
    user: Option<String>,
    /// Each event as JSON.
    events: VecDeque<Arc<str>>,
    dropped: u64,
    bytes: usize,
    /// Absent while the run is at work.
    outcome: Option<Outcome>,
    /// Set with the outcome.
    rest: Option<Rest>,
    /// Follows the run from a request that came while it was at work, with the approval that this
    /// decided.
    next: Option<(Run, Option<String>)>,
}

/// What a request is to the run that it gives.
pub(super) enum Entry {
    /// It began the run.
    Beginning,
    Decision(String),
    Resumption,
}

impl Tapes {
    pub(super) fn new(threads: Threads, health: Arc<StoreHealth>) -> Self {
        Self(Arc::new(Shared {
            shelf: Mutex::default(),
            threads,
            health,
        }))
    }

    pub(super) fn get(&self, thread: &str, run: &str) -> Option<Tape> {
        lock(&self.0.shelf)
            .tapes
            .get(&(thread.into(), run.into()))
            .cloned()
    }

    pub(super) fn forget(&self, thread: &str) {
        lock(&self.0.shelf)
            .tapes
            .retain(|(own, _), _| own != thread);
    }

    /// A waiting run has no reader, so its tape does not show that it was cancelled or superseded.
    pub(super) fn forget_if_stale(&self, thread: &str, run: &str, pending: &[Approval]) {
        let (mut shelf, key) = (lock(&self.0.shelf), (thread.into(), run.into()));
        let is_stale = |outcome: Outcome| {
            outcome
                .approvals
                .iter()
                .any(|old| pending.iter().all(|approval| approval.id != old.id))
        };
        if shelf
            .tapes
            .get(&key)
            .and_then(Tape::outcome)
            .is_some_and(is_stale)
        {
            shelf.tapes.remove(&key);
        }
    }

    pub(super) fn forget_if_failed(&self, thread: &str, run: &str) {
        let (mut shelf, key) = (lock(&self.0.shelf), (thread.into(), run.into()));
        let outcome = shelf.tapes.get(&key).and_then(Tape::outcome);
        if let Some(Status::Failed {
            error: Error::Model(_) | Error::Parked { .. },
        }) = outcome.map(|outcome| outcome.status)
        {
            shelf.tapes.remove(&key);
        }
    }

    /// Records a run that has been accepted. Also gives the number of the first event that is news
    /// to its caller.
    pub(super) fn record(&self, run: Run, entry: Entry, user: Option<String>) -> (Tape, u64) {
        let key: Key = (
            run.thread().id().into(),
            run.id().unwrap_or_default().into(),
        );
        let (mut shelf, mut idle) = (lock(&self.0.shelf), None);
        // Only the journal knows whether this repeats a run that is over, or is a new one with the
        // id of a deleted one.
        if !matches!(entry, Entry::Decision(_)) && shelf.tapes.get(&key).is_some_and(Tape::is_final)
        {
            shelf.tapes.remove(&key);
        }
        let is_new = !shelf.tapes.contains_key(&key);
        let fresh = || {
            Tape(Arc::new(watch::Sender::new(Reel {
                name: new_id().split_off(24),
                user,
                ..Reel::default()
            })))
        };
        let (tape, needs_past) = (
            shelf.tapes.entry(key.clone()).or_insert_with(fresh).clone(),
            is_new && !matches!(entry, Entry::Beginning),
        );
        let start = tape.0.borrow().end();
        tape.0.send_modify(
            |reel| match (is_new || reel.outcome.take().is_some(), entry) {
                (true, _) => idle = Some(run),
                (false, Entry::Decision(approval)) => reel.next = Some((run, Some(approval))),
                (false, _) => drop(reel.next.get_or_insert((run, None))),
            },
        );
        if let Some(run) = idle {
            tokio::spawn(self.clone().pump(key, tape.clone(), run, needs_past));
        }
        (tape, start)
    }

    async fn pump(self, key: Key, tape: Tape, mut run: Run, needs_past: bool) {
        let threads = &self.0.threads;
        // Read now, since a thread cannot be deleted while its run is at work.
        let mut fingerprint = threads.fingerprint(&key.0).await.unwrap_or_default();
        let (mut backlog, rewound) = if needs_past {
            tape.rewind(threads, &key, &mut run).await
        } else {
            Default::default()
        };
        while let Some(event) = if backlog.is_empty() {
            run.next().await
        } else {
            backlog.pop_front()
        } {
            // Those of a run on another node come from the journal too.
            if event.position.is_some_and(|position| position <= rewound) {
                continue;
            }
            let json = stamped(&event);
            let EventKind::RunFinished(outcome) = event.kind else {
                tape.0.send_modify(|reel| reel.push(&json));
                continue;
            };
            if let (Status::Failed { error }, false) = (&outcome.status, is_cut_off(&outcome)) {
                tracing::warn!(parent: None, thread = key.0, run = key.1, %error, "a run failed");
                self.0.health.observe(error);
            }
            if fingerprint.is_none() {
                fingerprint = threads.fingerprint(&key.0).await.unwrap_or_default();
            }
            let mut next = None;
            tape.0.send_modify(|reel| {
                // A decision that the run has not seen came just after its pause. Any other was
                // followed already.
                let is_unseen =
                    |id: &String| outcome.approvals.iter().any(|approval| approval.id == *id);
                next = reel
                    .next
                    .take()
                    .filter(|(_, decided)| decided.as_ref().is_some_and(is_unseen));
                if next.is_none() {
                    if !is_cut_off(&outcome) {
                        reel.push(&json);
                    }
                    reel.rest = Some(Rest::new(fingerprint.clone(), &outcome));
                    reel.outcome = Some(*outcome);
                }
            });
            match next {
                Some((successor, _)) => run = successor,
                None => return self.shelve(key, &tape),
            }
        }
    }

    fn shelve(&self, key: Key, tape: &Tape) {
        let (mut shelf, bytes) = (lock(&self.0.shelf), 2 * tape.0.borrow().bytes + 1024);
        shelf.finished.push_back((key, bytes));
        shelf.bytes += bytes;
        while let Some((key, bytes)) = (shelf.bytes > SHELF_BYTES)
            .then(|| shelf.finished.pop_front())
            .flatten()
        {
            shelf.bytes -= bytes;
            if shelf
                .tapes
                .get(&key)
                .is_some_and(|tape| tape.outcome().is_some())
            {
                shelf.tapes.remove(&key);
            }
        }
        if !shelf.is_swept {
            shelf.is_swept = true;
            self.start_sweeping();
        }
    }
}

impl Shelf {
    /// Takes the tapes that are gone off the list of finished ones.
    fn drop_stale_keys(&mut self) {
        self.finished
            .retain(|(key, _)| self.tapes.contains_key(key));
        self.bytes = self.finished.iter().map(|(_, bytes)| bytes).sum();
    }
}

impl Tape {
    /// Whose the thread was when the tape began.
    pub(super) fn user(&self) -> Option<String> {
        self.0.borrow().user.clone()
    }

    fn is_final(&self) -> bool {
        self.0
            .borrow()
            .outcome
            .as_ref()
            .is_some_and(|outcome| outcome.approvals.is_empty())
    }

    pub(super) fn outcome(&self) -> Option<Outcome> {
        self.0.borrow().outcome.clone()
    }

    pub(super) async fn finished(&self) -> Option<Outcome> {
        self.0
            .subscribe()
            .wait_for(|reel| reel.outcome.is_some())
            .await
            .ok()?
            .outcome
            .clone()
    }

    /// The number of the event after the one with this id, if that is of this tape.
    pub(super) fn after(&self, id: &str) -> Option<u64> {
        let (reel, (name, number)) = (self.0.borrow(), id.split_once('-')?);
        number
            .parse::<u64>()
            .ok()
            .filter(|number| name == reel.name && *number < reel.end())
            .map(|number| number + 1)
    }

    pub(super) fn is_over_at(&self, number: u64) -> bool {
        let reel = self.0.borrow();
        reel.outcome.is_some() && number == reel.end()
    }

    /// Each event from number `start` on with its id, until the run rests.
    pub(super) fn play(&self, start: u64) -> impl Stream<Item = (String, Arc<str>)> + use<> {
        stream::unfold(
            (self.clone(), self.0.subscribe(), start),
            async |(tape, mut reels, at)| {
                let reel = reels
                    .wait_for(|reel| reel.end() > at || reel.outcome.is_some())
                    .await
                    .ok()?;
                let (next, json) = match at.checked_sub(reel.dropped) {
                    Some(index) => (
                        at + 1,
                        reel.events.get(usize::try_from(index).ok()?)?.clone(),
                    ),
                    None => (
                        reel.dropped,
                        json!({"type": "lagged", "missed": reel.dropped - at})
                            .to_string()
                            .into(),
                    ),
                };
                let id = format!("{}-{}", reel.name, next - 1);
                drop(reel);
                Some(((id, json), (tape, reels, next)))
            },
        )
    }

    /// Begins with what the journal has of the run. Gives the live events that came meanwhile and
    /// are not among that, and the last position that was read.
    async fn rewind(
        &self,
        threads: &Threads,
        (thread, id): &Key,
        run: &mut Run,
    ) -> (VecDeque<Event>, u64) {
        let (past, mut known) = (
            threads.events(thread, 0).await.unwrap_or_default(),
            HashSet::new(),
        );
        let rewound = past
            .last()
            .and_then(|event| event.position)
            .unwrap_or_default();
        self.0.send_modify(|reel| {
            reel.push(&json!({"type": "run_started", "thread": thread, "run": id}));
            for event in past.into_iter().filter(|event| *event.run == **id) {
                reel.push(&json!(event));
                known.insert(
                    json!(Event {
                        position: None,
                        ..event
                    })
                    .to_string(),
                );
            }
        });
        let live = std::iter::from_fn(|| run.next().now_or_never().flatten());
        let news = live.filter(|event| {
            event.kind != EventKind::RunStarted && !known.remove(&json!(event).to_string())
        });
        (news.collect(), rewound)
    }
}

impl Reel {
    fn end(&self) -> u64 {
        self.dropped + self.events.len() as u64
    }

    fn push(&mut self, event: &Value) {
        let json: Arc<str> = event.to_string().into();
        self.bytes += json.len();
        self.events.push_back(json);
        while self.bytes > TAPE_BYTES && self.events.len() > 1 {
            self.bytes -= self.events.pop_front().map_or(0, |oldest| oldest.len());
            self.dropped += 1;
        }
    }
}

/// Such a run has not failed, since the next start carries it on. Its stream just ends, and its
/// reader comes back.
pub(super) fn is_cut_off(outcome: &Outcome) -> bool {
    matches!(
        outcome.status,
        Status::Failed {
            error: Error::ShutDown
        }
    )
}

fn stamped(event: &Event) -> Value {
    let mut json = json!(event);
    json["at"] = now_in_milliseconds().into();
    json
}
