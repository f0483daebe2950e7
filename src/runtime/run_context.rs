//! What the agents under one claim share, and those of one run. None of it is anyone's history.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use ractor::ActorRef;
use tokio::sync::Semaphore;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tracing::Span;

use super::admission::semaphore;
use super::context::RuntimeContext;
use super::events::Topic;
use super::protocol::{ClaimMessage, ThreadMessage};
use crate::agent::RunInfo;
use crate::id::{LogId, RunId};
use crate::journal::{Journal, replay};
use crate::limits::CallKind;
use crate::telemetry::{link, spans};
use crate::thread::Spending;
use crate::turn::{Conversation, Envelope, Expense, FinishedRun, NewWait, RunParams};
use crate::util::{lock, milliseconds};
use crate::{FailedSubagent, Outcome, State, StopReason, StoreError, Usage};

/// What all runs under one claim on a thread share.
pub(super) struct ClaimContext {
    pub(super) runtime: Arc<RuntimeContext>,
    pub(super) thread: Arc<str>,
    pub(super) epoch: u64,
    pub(super) actor: ActorRef<ThreadMessage>,
    pub(super) journal: Arc<Journal>,
    pub(super) topic: Arc<Topic>,
    /// Cancelled when the claim ends.
    pub(super) alive: CancellationToken,
}

impl ClaimContext {
    /// Sends a message to the thread's actor.
    pub(super) fn send(&self, message: ClaimMessage) {
        self.actor
            .cast(ThreadMessage::UnderClaim(self.epoch, message))
            .ok();
    }

    /// Reads the conversation in a log, with all that an earlier actor has staged for it.
    pub(super) async fn read_log(
        &self,
        log: &LogId,
        state: State,
    ) -> Result<Conversation, StoreError> {
        self.journal.sync().await?;
        replay::conversation(&*self.runtime.store, &self.thread, log, state).await
    }
}

/// A run's budget, clock and span.
pub(super) struct RunContext {
    pub(super) claim: Arc<ClaimContext>,
    pub(super) info: Arc<RunInfo>,
    /// One permit for each subagent that may be alive.
    pub(super) subagents: Arc<Semaphore>,
    budget: Mutex<Budget>,
    clock: Mutex<Clock>,
}

struct Budget {
    /// Counted as each reply arrives, since one that is never committed was still paid for.
    spending: Spending,
    /// Counted as each call begins, so that parallel agents cannot race past the limit.
    calls: u64,
    first_refusal: Option<StopReason>,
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

/// Keeps a run's clock going.
pub(super) struct ClockGuard(Arc<RunContext>);

/// The span of the request that puts a run to work.
pub(super) enum CallerSpan {
    /// The span that was made for a new turn.
    Turn(Span),
    Other(Span),
}

impl RunContext {
    pub(super) fn new(
        claim: Arc<ClaimContext>,
        run: RunId,
        params: RunParams,
        spending: Spending,
        worked: Duration,
    ) -> Arc<Self> {
        let services = claim.runtime.services.clone();
        let clock = Clock {
            worked,
            since: Instant::now(),
            workers: 0,
            span: Span::none(),
            spent_before: Usage::default(),
        };
        let budget = Budget {
            calls: spending.total.model_calls,
            spending,
            first_refusal: None,
        };
        Arc::new(Self {
            info: Arc::new(RunInfo::new(claim.thread.clone(), run, params, services)),
            subagents: semaphore(claim.runtime.limits.subagents),
            budget: Mutex::new(budget),
            clock: Mutex::new(clock),
            claim,
        })
    }

    pub(super) fn id(&self) -> &RunId {
        &self.info.run
    }

    pub(super) fn runtime(&self) -> &Arc<RuntimeContext> {
        &self.claim.runtime
    }

    pub(super) fn traces_content(&self) -> bool {
        self.runtime().services.traces_content
    }

    /// Takes one model call out of the budget.
    pub(super) fn reserve_call(&self, agent: &str, call: CallKind) -> Result<(), StopReason> {
        let mut budget = lock(&self.budget);
        let limits = &self.info.limits;
        if let Err(refusal) = limits.check_budget(agent, budget.calls, budget.spending.total, call)
        {
            budget.first_refusal.get_or_insert_with(|| refusal.clone());
            return Err(refusal);
        }
        budget.calls += 1;
        Ok(())
    }

    pub(super) fn charge(&self, agent: &str, usage: Usage) {
        lock(&self.budget).spending.charge(agent, usage);
    }

    /// Counts model calls that were made outside the run, and so were not reserved.
    pub(super) fn charge_unreserved(&self, expenses: &[Expense]) {
        let mut budget = lock(&self.budget);
        for expense in expenses {
            budget.calls = budget.calls.saturating_add(expense.usage.model_calls);
            budget.spending.charge(&expense.by, expense.usage);
        }
    }

    /// Whether the budget would allow `calls` more model calls, if each used as much as `each`.
    pub(super) fn has_room_for(&self, calls: usize, each: Usage) -> bool {
        let budget = lock(&self.budget);
        let mut begun = budget.calls;
        let mut spent = budget.spending.total;
        // A call is checked before it is made, so the last one may overshoot.
        for _ in 1..calls {
            begun = begun.saturating_add(1);
            spent.add(each);
        }
        let limits = &self.info.limits;
        limits
            .check_budget("", begun, spent, CallKind::Ordinary)
            .is_ok()
    }

    /// Why some agent of the run was refused a model call, if one was.
    pub(super) fn budget_refusal(&self) -> Option<StopReason> {
        lock(&self.budget).first_refusal.clone()
    }

    /// Puts what the run has spent so far into its outcome, and which of its subagents have failed.
    pub(super) fn complete(&self, outcome: &mut Outcome) {
        lock(&self.budget).spending.bill(outcome);
        if let Some(failures) = self.failed_subagents() {
            outcome.failed_subagents = failures;
        }
    }

    /// `None` once a later run has begun, unless this one still had tasks then.
    fn failed_subagents(&self) -> Option<Vec<FailedSubagent>> {
        let view = self.claim.journal.view();
        Some(view.runs().ledger(self.id())?.failed_subagents())
    }

    /// The run's end in the form that the host is told of it, if it has ended and this runtime or
    /// the one that began it has a hook.
    pub(super) fn finished(&self, conversation: &Conversation) -> Option<Box<FinishedRun>> {
        if !self.info.params.notifies_host && !self.runtime().notifier.wants_finished_runs() {
            return None;
        }
        let mut finished = conversation.finished_run(&self.info.thread)?;
        finished.set_usage(&lock(&self.budget).spending.by_agent);
        finished.set_failed_subagents(self.failed_subagents().unwrap_or_default());
        Some(Box::new(finished))
    }

    /// The waits that `records` open, if this runtime or the one that began the run has a hook.
    pub(super) fn new_waits(&self, records: &[Envelope]) -> Vec<NewWait> {
        if !self.info.params.notifies_of_waits && !self.runtime().notifier.wants_waits() {
            return Vec::new();
        }
        let new_wait = |envelope: &Envelope| {
            Some(NewWait {
                wait: envelope.record.wait()?.clone(),
                user: self.info.params.user.clone(),
                run: self.id().clone(),
                since: envelope.at,
            })
        };
        records.iter().filter_map(new_wait).collect()
    }

    fn clock(&self) -> MutexGuard<'_, Clock> {
        let mut clock = lock(&self.clock);
        let now = Instant::now();
        if clock.workers > 0 {
            clock.worked = clock.worked.saturating_add(now.duration_since(clock.since));
        }
        clock.since = now;
        clock
    }

    pub(super) fn worked(&self) -> Duration {
        self.clock().worked
    }

    /// How long it may still work, and why it stops then.
    pub(super) fn time_left(&self) -> Option<(Duration, StopReason)> {
        let limit = self.info.limits.time?;
        let reason = StopReason::Time {
            milliseconds: milliseconds(limit),
        };
        Some((limit.saturating_sub(self.worked()), reason))
    }

    pub(super) fn span(&self) -> Span {
        lock(&self.clock).span.clone()
    }

    /// Starts the clock, and with it a span unless the run is at work already.
    pub(super) fn start_clock(self: &Arc<Self>, caller: impl FnOnce() -> CallerSpan) -> ClockGuard {
        let spent = lock(&self.budget).spending.total;
        let mut clock = self.clock();
        if clock.workers == 0 {
            match caller() {
                // The first stretch also covers the middleware that saw the prompt.
                CallerSpan::Turn(span) if self.began_in(&span) => clock.span = span,
                CallerSpan::Turn(caller) | CallerSpan::Other(caller) => {
                    clock.span = self.later_span(&caller);
                    clock.spent_before = spent;
                }
            }
        }
        clock.workers += 1;
        ClockGuard(self.clone())
    }

    fn began_in(&self, span: &Span) -> bool {
        link::stored(span).as_deref() == self.info.params.trace.as_deref()
    }

    /// A later stretch links to the first. It joins its caller's trace if there is one, and
    /// otherwise that of the first.
    fn later_span(&self, caller: &Span) -> Span {
        let entry = self.runtime().team.entry.name();
        let span = spans::run(caller, entry, &self.info.thread, self.id().as_str());
        if let Some(first) = &self.info.params.trace {
            if caller.is_disabled() {
                link::continue_stored(&span, first);
            }
            link::link(&span, first);
        }
        span
    }
}

impl Drop for ClockGuard {
    fn drop(&mut self) {
        let spent = lock(&self.0.budget).spending.total;
        let mut clock = self.0.clock();
        clock.workers -= 1;
        if clock.workers == 0 {
            let in_this_stretch = Usage {
                input_tokens: spent
                    .input_tokens
                    .saturating_sub(clock.spent_before.input_tokens),
                output_tokens: spent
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
