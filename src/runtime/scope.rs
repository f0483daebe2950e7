//! What the agents of one run share: its context, journal, budget and audience. None of it is
//! anyone's history.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use ractor::ActorRef;
use tokio::sync::Semaphore;
use tokio::time::Instant;
use tracing::Span;

use super::audience::Subscribers;
use super::journal::{Commit, Journal};
use super::shared::{RuntimeContext, permits};
use super::thread::ThreadMessage;
use crate::agent::RunInfo;
use crate::limits::CallKind;
use crate::runtime::untyped::{Id, Retype};
use crate::telemetry::{link, spans};
use crate::turn::Ledger;
use crate::util::{lock, milliseconds};
use crate::{Event, EventKind, Source, StopReason, StoreError, Usage};

/// What all runs under one claim on a thread share.
pub(super) struct ClaimContext {
    pub(super) shared: Arc<RuntimeContext>,
    pub(super) thread: ActorRef<ThreadMessage>,
    pub(super) journal: Arc<Journal>,
    pub(super) audience: Arc<Subscribers>,
}

pub(super) struct RunContext {
    pub(super) stage: ClaimContext,
    pub(super) info: Arc<RunInfo>,
    /// One permit for each subagent that may be alive.
    pub(super) subagents: Arc<Semaphore>,
    ledger: Mutex<Ledger>,
    budget: Mutex<Budget>,
    clock: Mutex<Clock>,
    has_committed: AtomicBool,
}

struct Budget {
    /// Counted when a call begins, so that parallel agents cannot race past the limit.
    calls: u64,
    /// The first refusal.
    spent: Option<StopReason>,
}

/// Runs only while the run's owner or one of its tasks is at work.
struct Clock {
    worked: Duration,
    since: Instant,
    workers: usize,
    /// Covers the stretch of work that is going on.
    span: Span,
    /// What the run had spent before that stretch, which earlier spans show.
    spent_before: Usage,
}

/// The span of one stretch of a run's work. The first one also covers the middleware that saw the
/// prompt.
enum Stretch {
    First(Span),
    Later(Span),
}

/// Keeps the run's clock going.
pub(super) struct ClockGuard(Arc<RunContext>);

impl RunContext {
    pub(super) fn new(stage: ClaimContext, info: RunInfo, ledger: Ledger) -> Arc<Self> {
        Arc::new(Self {
            info: Arc::new(info),
            subagents: permits(stage.shared.limits.subagents),
            budget: Mutex::new(Budget {
                calls: ledger.usage.model_calls,
                spent: None,
            }),
            clock: Mutex::new(Clock {
                worked: Duration::from_millis(ledger.worked_ms),
                since: Instant::now(),
                workers: 0,
                span: Span::none(),
                spent_before: Usage::default(),
            }),
            has_committed: AtomicBool::new(false),
            ledger: Mutex::new(ledger),
            stage,
        })
    }

    pub(super) fn run(&self) -> &Id {
        self.info.run.as_ref()
    }

    pub(super) fn shared(&self) -> &Arc<RuntimeContext> {
        &self.stage.shared
    }

    pub(super) fn ledger(&self) -> MutexGuard<'_, Ledger> {
        lock(&self.ledger)
    }

    fn clock(&self) -> MutexGuard<'_, Clock> {
        let (mut clock, now) = (lock(&self.clock), Instant::now());
        let passed = now.duration_since(std::mem::replace(&mut clock.since, now));
        if clock.workers > 0 {
            clock.worked = clock.worked.saturating_add(passed);
        }
        clock
    }

    pub(super) fn begin_shift(self: &Arc<Self>) -> ClockGuard {
        let spent = self.ledger().usage;
        let mut clock = self.clock();
        if clock.workers == 0 {
            match self.open_span() {
                Stretch::First(span) => clock.span = span,
                Stretch::Later(span) => {
                    clock.span = span;
                    clock.spent_before = spent;
                }
            }
        }
        clock.workers += 1;
        ClockGuard(self.clone())
    }

    /// A later stretch links to the first. It joins its caller's trace if there is one, and
    /// otherwise that of the first.
    fn open_span(&self) -> Stretch {
        let RunInfo {
            thread,
            run,
            params,
            ..
        } = &*self.info;
        let (caller, is_runs_own) = self
            .stage
            .audience
            .take_span(&run.retype())
            .unwrap_or((Span::none(), false));
        if is_runs_own && link::stored(&caller).as_deref() == params.trace.as_deref() {
            return Stretch::First(caller);
        }
        let span = spans::run(&caller, self.shared().team.entry.name(), thread, run);
        if let Some(first) = &params.trace {
            if caller.is_disabled() {
                link::continue_stored(&span, first);
            }
            link::link(&span, first);
        }
        Stretch::Later(span)
    }

    pub(super) fn span(&self) -> Span {
        lock(&self.clock).span.clone()
    }

    pub(super) fn traces_content(&self) -> bool {
        self.shared().services.traces_content
    }

    /// How long it may still work, and why it stops then.
    pub(super) fn time_left(&self) -> Option<(Duration, StopReason)> {
        let limit = self.shared().limits.time?;
        let reason = StopReason::Time {
            milliseconds: milliseconds(limit),
        };
        Some((limit.saturating_sub(self.clock().worked), reason))
    }

    /// Takes one model call out of the budget.
    pub(super) fn reserve_call(&self, agent: &str, call: CallKind) -> Result<(), StopReason> {
        let usage = self.ledger().usage;
        let mut budget = lock(&self.budget);
        if let Err(refusal) = self
            .shared()
            .limits
            .check_budget(agent, budget.calls, usage, call)
        {
            budget.spent.get_or_insert_with(|| refusal.clone());
            return Err(refusal);
        }
        budget.calls += 1;
        Ok(())
    }

    /// Why some agent of the run was refused a model call, if one was.
    pub(super) fn spent(&self) -> Option<StopReason> {
        lock(&self.budget).spent.clone()
    }

    /// Whether the host is to be told of the run's end, by this runtime or by the one that began
    /// it.
    pub(super) fn is_reported(&self) -> bool {
        self.info.params.reported || self.shared().notifier.is_some()
    }

    pub(super) async fn commit(&self, log: &Id, mut writing: Commit) -> Result<(), StoreError> {
        if let Some(notice) = &mut writing.notice {
            notice.set_usage(&self.ledger().usage_by_agent);
        }
        let (notice, worked) = (writing.notice.clone(), self.clock().worked);
        let envelopes = self.stage.journal.append(log, writing, worked).await?;
        if !self.has_committed.swap(true, Ordering::Relaxed) {
            self.stage.audience.accept(self.run());
        }
        let mut ledger = self.ledger();
        envelopes
            .iter()
            .for_each(|envelope| ledger.committed(envelope));
        notice
            .into_iter()
            .for_each(|notice| self.shared().report(*notice));
        Ok(())
    }

    pub(super) fn is_watched(&self) -> bool {
        self.stage.audience.is_listening()
    }

    pub(super) fn emit(&self, source: &Arc<Source>, kinds: impl IntoIterator<Item = EventKind>) {
        for mut kind in kinds {
            if let EventKind::ApprovalRequested { approval } = &mut kind {
                self.shared().reveal(approval);
            }
            self.stage.audience.send(Event::new(
                kind,
                self.info.thread.clone(),
                self.run().clone(),
                Some(source.clone()),
            ));
        }
    }
}

impl Drop for ClockGuard {
    fn drop(&mut self) {
        let usage = self.0.ledger().usage;
        let mut clock = self.0.clock();
        clock.workers -= 1;
        if clock.workers == 0 {
            let in_this_stretch = Usage {
                input_tokens: usage
                    .input_tokens
                    .saturating_sub(clock.spent_before.input_tokens),
                output_tokens: usage
                    .output_tokens
                    .saturating_sub(clock.spent_before.output_tokens),
                ..Usage::default()
            };
            spans::spent(
                &std::mem::replace(&mut clock.span, Span::none()),
                in_this_stretch,
            );
        }
    }
}
