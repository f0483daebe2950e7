//! Follows a run through the waits that will soon end by themselves.

use std::time::{Duration, SystemTime};

use greenroom::{Error, Event, EventId, EventKind, Outcome, Run, Status, Wait};
use tokio::time::{Instant, sleep_until};

/// A command stays for a wait that is due within this time.
const LONGEST_STAY: Duration = Duration::from_mins(1);
/// Keeps a wait that is due, but has yet to end, from causing a busy loop.
const SHORTEST_STAY: Duration = Duration::from_millis(50);

pub(super) struct Follower {
    run: Run,
    /// Where the run last paused, unless it has been heard from since.
    pause: Option<Pause>,
    is_cancelled: bool,
}

struct Pause {
    run: String,
    last_event: EventId,
    /// When to attach to the run again. `None` once that is done.
    until: Option<Instant>,
}

impl Follower {
    pub(super) fn new(run: Run) -> Self {
        Self {
            run,
            pause: None,
            is_cancelled: false,
        }
    }

    /// The run's next event. Only the last is a `RunFinished`. None is lost if this future is dropped.
    pub(super) async fn next(&mut self) -> Option<Event> {
        loop {
            if let Some(pause) = &mut self.pause
                && let Some(until) = pause.until
            {
                sleep_until(until).await;
                pause.until = None;
                self.run = self
                    .run
                    .thread()
                    .attach(&pause.run)
                    .events_after(pause.last_event);
            }
            let event = self.run.next().await?;
            match (&event.kind, &mut self.pause) {
                // A server on the same SQLite store has woken the run first.
                (EventKind::RunFinished(outcome), Some(pause))
                    if is_busy(outcome) && !self.is_cancelled =>
                {
                    pause.until = Some(Instant::now() + SHORTEST_STAY);
                }
                (EventKind::RunFinished(outcome), _)
                    if !self.is_cancelled
                        && let Some(time) = time_to_stay(outcome) =>
                {
                    self.pause = Some(Pause {
                        run: outcome.run.clone(),
                        last_event: event.id(),
                        until: Some(Instant::now() + time),
                    });
                }
                _ => {
                    self.pause = None;
                    return Some(event);
                }
            }
        }
    }

    /// Cancels the run, whose last event says what has come of that.
    pub(super) async fn cancel(&mut self) {
        self.is_cancelled = true;
        match &mut self.pause {
            Some(pause) => {
                self.run.thread().cancel_run(&pause.run).await.ok();
                pause.until = Some(Instant::now());
            }
            None => self.run.cancel(),
        }
    }
}

fn is_busy(outcome: &Outcome) -> bool {
    matches!(
        outcome.status,
        Status::Failed {
            error: Error::Busy { .. }
        }
    )
}

/// `None` if the run has ended, needs a person, or will not go on soon.
fn time_to_stay(outcome: &Outcome) -> Option<Duration> {
    if outcome.status != Status::Waiting || outcome.waits.iter().any(Wait::needs_person) {
        return None;
    }
    let soonest = outcome.waits.iter().filter_map(time_left).min()?;
    (soonest <= LONGEST_STAY).then(|| soonest.max(SHORTEST_STAY))
}

pub(super) fn time_left(wait: &Wait) -> Option<Duration> {
    Some(
        wait.due?
            .duration_since(SystemTime::now())
            .unwrap_or_default(),
    )
}
