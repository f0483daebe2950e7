//! Ways to follow the run of a request: to its end whether or not the client does, or only for as
//! long as the client stays.

use std::sync::Arc;

use futures::{FutureExt, Stream, stream};

use super::probes::StoreHealth;
use crate::{Error, Event, EventKind, Outcome, Run, Status, Thread};

/// A run whose request has been accepted.
///
/// If it is dropped early, a task reads it to its end. So its failure is still logged, and its
/// replies are still streamed, for a client that comes back.
pub(super) struct FollowedRun {
    id: String,
    /// Absent after its last event.
    run: Option<Run>,
    peeked: Option<Event>,
    health: Arc<StoreHealth>,
}

impl FollowedRun {
    /// Waits until the request of `run` is accepted. An error is a refusal.
    pub(super) async fn accepted(mut run: Run, health: Arc<StoreHealth>) -> Result<Self, Error> {
        Ok(Self {
            id: run.accepted().await?.to_owned(),
            run: Some(run),
            peeked: None,
            health,
        })
    }

    pub(super) fn id(&self) -> &str {
        &self.id
    }

    pub(super) async fn next(&mut self) -> Option<Event> {
        if let Some(event) = self.peeked.take() {
            return Some(event);
        }
        let event = self.run.as_mut()?.next().await?;
        if let EventKind::RunFinished(outcome) = &event.kind {
            self.run = None;
            log_if_failed(&self.health, outcome);
        }
        Some(event)
    }

    pub(super) async fn peek(&mut self) -> Option<&Event> {
        self.peeked = self.next().await;
        self.peeked.as_ref()
    }

    /// The last event, if that is the only one and has come already.
    pub(super) fn finished_at_once(&mut self) -> Option<&Event> {
        let first = self.peek().now_or_never().flatten();
        first.filter(|event| matches!(event.kind, EventKind::RunFinished(_)))
    }

    pub(super) async fn outcome(mut self) -> Option<Outcome> {
        loop {
            if let EventKind::RunFinished(outcome) = self.next().await?.kind {
                return Some(*outcome);
            }
        }
    }

    pub(super) fn into_events(self) -> impl Stream<Item = Event> {
        stream::unfold(self, async |mut run| Some((run.next().await?, run)))
    }
}

impl Drop for FollowedRun {
    fn drop(&mut self) {
        let Some(mut run) = self.run.take() else {
            return;
        };
        let Ok(tokio) = tokio::runtime::Handle::try_current() else {
            return;
        };
        let health = self.health.clone();
        tokio.spawn(async move {
            while let Some(event) = run.next().await {
                if let EventKind::RunFinished(outcome) = &event.kind {
                    log_if_failed(&health, outcome);
                }
            }
        });
    }
}

pub(super) fn log_if_failed(health: &StoreHealth, outcome: &Outcome) {
    if let Status::Failed { error } = &outcome.status
        && !is_interrupted(outcome)
    {
        let Outcome { thread, run, .. } = outcome;
        tracing::warn!(parent: None, thread, run, %error, "a run failed");
        health.observe(error);
    }
}

/// Whether a shutdown stopped the run. That is no failure, since the next start carries it on.
pub(super) fn is_interrupted(outcome: &Outcome) -> bool {
    matches!(
        outcome.status,
        Status::Failed {
            error: Error::ShutDown
        }
    )
}

/// For the protocols in which closing the connection is how a client stops a run. Cancelling a run
/// that has its outcome does nothing.
pub(super) struct CancelOnDrop {
    run: Option<Run>,
    peeked: Option<Event>,
}

impl CancelOnDrop {
    /// Waits until the request of `run` is accepted. An error is a refusal.
    pub(super) async fn accepted(run: Run) -> Result<Self, Error> {
        let mut guard = Self {
            run: None,
            peeked: None,
        };
        guard.run.insert(run).accepted().await?;
        Ok(guard)
    }

    /// Whether the run was [`turned_away`].
    pub(super) fn was_turned_away(&mut self) -> bool {
        self.peeked = self.next().now_or_never().flatten();
        self.peeked.as_ref().and_then(turned_away).is_some()
    }

    pub(super) async fn next(&mut self) -> Option<Event> {
        match self.peeked.take() {
            Some(event) => Some(event),
            None => self.run.as_mut()?.next().await,
        }
    }

    pub(super) fn into_events(self) -> impl Stream<Item = Event> {
        stream::unfold(self, async |mut run| Some((run.next().await?, run)))
    }

    /// Stops following the run, and lets it go on.
    pub(super) fn detach(&mut self) {
        self.run = None;
    }

    /// Gives the run, which is then the caller's to cancel.
    pub(super) fn into_inner(mut self) -> Run {
        self.run
            .take()
            .expect("a run that was detached is not asked for")
    }
}

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        if let Some(run) = &self.run {
            run.cancel();
        }
    }
}

/// The outcome in `event`, if its run has ended without being stored, as when a guardrail stops its
/// prompt.
pub(super) fn turned_away(event: &Event) -> Option<&Outcome> {
    match (&event.kind, event.position) {
        (EventKind::RunFinished(outcome), None) if outcome.status != Status::Waiting => {
            Some(outcome)
        }
        _ => None,
    }
}

/// Waits for the first event past `after` that may have changed how `run` stands, which waits or is
/// queued. Gives that event's position.
pub(super) async fn next_change(thread: &Thread, run: &str, after: u64) -> u64 {
    let mut events = thread.events(after);
    // Attaching to the run reports any fault that ends these events.
    while let Some(Ok(event)) = events.next().await {
        let (Some(source), Some(position), Some(_)) = (&event.source, event.position, event.index)
        else {
            continue;
        };
        let is_change = match event.kind {
            EventKind::WaitStarted { .. } | EventKind::ApprovalRequested { .. } => true,
            EventKind::AgentFinished { .. } if source.parent.is_none() => true,
            _ => *event.run == *run && !source.background,
        };
        if is_change {
            return position;
        }
    }
    after
}
