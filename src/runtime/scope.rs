//! What the agents of one run share: its context, journal, budget and audience. None of it is anyone's history.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::journal::Journal;
use super::shared::{Shared, permits};
use super::ticket::Ticket;
use crate::agent::{Blob, RunInfo};
use crate::turn::{Id, Ledger, Record};
use crate::util::lock;
use crate::{Event, EventKind, Source, StopReason, StoreError};

pub(super) struct Scope {
    pub(super) shared: Arc<Shared>,
    pub(super) info: Arc<RunInfo>,
    /// One permit for each subagent that may be alive.
    pub(super) subagents: Arc<Semaphore>,
    journal: Arc<Journal>,
    ledger: Mutex<Ledger>,
    budget: Mutex<Budget>,
    audience: Mutex<Vec<Arc<Ticket>>>,
    worked_before: Duration,
    started: Instant,
}

struct Budget {
    /// Counted when a call begins, so that parallel agents cannot race past the limit.
    calls: u64,
    /// The first refusal.
    spent: Option<StopReason>,
}

/// Records to commit together, and the events that follow from them.
#[derive(Default)]
pub(super) struct Commit {
    pub(super) records: Vec<Record>,
    pub(super) blobs: Vec<Blob>,
    pub(super) events: Vec<EventKind>,
}

impl Scope {
    pub(super) fn new(shared: Arc<Shared>, info: RunInfo, journal: Arc<Journal>, ledger: Ledger) -> Arc<Self> {
        Arc::new(Self {
            info: Arc::new(info),
            subagents: permits(shared.limits.subagents),
            journal,
            budget: Mutex::new(Budget { calls: ledger.usage.model_calls, spent: None }),
            worked_before: Duration::from_millis(ledger.worked_ms),
            ledger: Mutex::new(ledger),
            audience: Mutex::default(),
            started: Instant::now(),
            shared,
        })
    }

    pub(super) fn run(&self) -> &Id {
        &self.info.run
    }

    pub(super) fn ledger(&self) -> MutexGuard<'_, Ledger> {
        lock(&self.ledger)
    }

    pub(super) fn worked(&self) -> Duration {
        self.worked_before.saturating_add(self.started.elapsed())
    }

    /// Takes one model call out of the budget.
    pub(super) fn reserve_call(&self, agent: &str) -> Result<(), StopReason> {
        let (limits, tokens) = (&self.shared.limits, self.ledger().usage.tokens());
        let mut budget = lock(&self.budget);
        let refusal = match (limits.model_calls, limits.tokens) {
            (Some(limit), _) if budget.calls >= limit => StopReason::ModelCalls { agent: agent.into(), limit },
            (_, Some(limit)) if tokens >= limit => StopReason::Tokens { agent: agent.into(), limit },
            _ => {
                budget.calls += 1;
                return Ok(());
            }
        };
        budget.spent.get_or_insert_with(|| refusal.clone());
        Err(refusal)
    }

    /// Why some agent of the run was refused a model call, if one was.
    pub(super) fn spent(&self) -> Option<StopReason> {
        lock(&self.budget).spent.clone()
    }

    pub(super) async fn commit(&self, invocation: &Id, source: &Arc<Source>, commit: Commit) -> Result<(), StoreError> {
        let records = self.journal.append(invocation, commit.records, commit.blobs, self.worked()).await?;
        {
            let mut ledger = self.ledger();
            records.iter().for_each(|record| ledger.committed(record));
        }
        self.emit(source, commit.events);
        Ok(())
    }

    /// Sends the run's events and its outcome to `ticket` from now on.
    pub(super) fn admit(&self, ticket: Arc<Ticket>) {
        ticket.run.get_or_init(|| self.run().clone());
        let mut audience = lock(&self.audience);
        ticket.feed.push(self.event(None, EventKind::RunStarted));
        audience.push(ticket);
    }

    pub(super) fn audience(&self) -> MutexGuard<'_, Vec<Arc<Ticket>>> {
        lock(&self.audience)
    }

    /// Whether anyone reads events. If not, none need be made.
    pub(super) fn is_watched(&self) -> bool {
        self.audience().iter().any(|ticket| ticket.feed.is_listening())
    }

    pub(super) fn emit(&self, source: &Arc<Source>, kinds: impl IntoIterator<Item = EventKind>) {
        for kind in kinds {
            let audience = self.audience();
            let Some((last, others)) = audience.split_last() else { return };
            let event = self.event(Some(source.clone()), kind);
            others.iter().for_each(|ticket| ticket.feed.push(event.clone()));
            last.feed.push(event);
        }
    }

    fn event(&self, source: Option<Arc<Source>>, kind: EventKind) -> Event {
        Event { kind, thread: self.info.thread.clone(), run: self.run().clone(), source }
    }
}
