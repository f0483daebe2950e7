//! Tells callers how their runs ended, each at the right moment.

use std::sync::Arc;
use std::time::Duration;

use super::{ThreadState, Turn};
use crate::runtime::journal::Commit;
use crate::runtime::scope::RunContext;
use crate::runtime::ticket::Request;
use crate::runtime::untyped::{Id, Retype};
use crate::turn::{Ending, FinishedRun, Ledger, Record};
use crate::{Approval, Error, Outcome, Status};

/// An outcome that its caller does not have yet.
pub(super) struct PendingOutcome {
    pub(super) ticket: Arc<Request>,
    outcome: Outcome,
    /// Whether the run took place, so that background tasks can still add to it.
    is_real: bool,
    /// The task whose next rest the caller waits for.
    task: Option<Id>,
}

impl ThreadState {
    pub(super) fn refuse(&mut self, ticket: &Arc<Request>, error: Error) {
        self.conclude(ticket, ticket.outcome(Status::Failed { error }));
    }

    /// Gives a ticket an outcome that is final as it stands.
    pub(super) fn conclude(&mut self, ticket: &Arc<Request>, outcome: Outcome) {
        self.outcomes
            .retain(|held| !Arc::ptr_eq(&held.ticket, ticket));
        self.outcomes.push(PendingOutcome {
            ticket: ticket.clone(),
            outcome,
            is_real: false,
            task: None,
        });
    }

    /// Gives a ticket the outcome of a run, once `task` is no longer at work.
    pub(super) fn report(&mut self, ticket: Arc<Request>, outcome: Outcome, task: Option<Id>) {
        match self
            .outcomes
            .iter_mut()
            .find(|held| Arc::ptr_eq(&held.ticket, &ticket))
        {
            // The run has moved on while its outcome was held.
            Some(held) if held.is_real => held.outcome = outcome,
            Some(_) => {}
            None => self.outcomes.push(PendingOutcome {
                ticket,
                outcome,
                is_real: true,
                task,
            }),
        }
    }

    /// Ends the wait of a caller whose run was over, and who only waited for tasks.
    pub(super) fn stop_waiting(&mut self, ticket: &Arc<Request>) {
        for held in self
            .outcomes
            .iter_mut()
            .filter(|held| Arc::ptr_eq(&held.ticket, ticket))
        {
            (held.outcome.status, held.task) = (Status::Cancelled, None);
        }
    }

    /// Ends a turn that never began. One that was queued leaves a record, so that its key does not
    /// run it after all.
    pub(super) async fn reject_turn(
        &mut self,
        turn: Turn,
        agent: Id,
        ending: Ending,
    ) -> Result<(), Error> {
        let (
            Turn {
                run,
                question,
                tickets,
            },
            shared,
        ) = (turn, self.seat.shared.clone());
        let is_queued = self.queue.iter().any(|turn| turn.run == run);
        let records = Vec::from_iter(is_queued.then(|| Record::Abandoned {
            id: run.retype(),
            ending: ending.clone(),
        }));
        let mut notice = FinishedRun::new(
            self.seat.id.clone(),
            run.retype(),
            &question.params,
            agent,
            ending.text().unwrap_or_default().into(),
            ending,
        );
        notice.set_usage(&Ledger::of(&question.expenses).usage_by_agent);
        let reported =
            (question.params.reported || shared.notifier.is_some()).then(|| notice.clone());
        if self.hold.is_none() {
            // A guest can commit nothing, so this report does not outlast a crash.
            reported
                .into_iter()
                .for_each(|notice| shared.report(notice));
        } else if is_queued || reported.is_some() {
            let writing = Commit {
                notice: reported.clone().map(Box::new),
                discarded: vec![run.clone()],
                ..Commit::of(records)
            };
            self.write(|journal| async move {
                journal.append(&run, writing, Duration::ZERO).await?;
                reported
                    .into_iter()
                    .for_each(|notice| shared.report(notice));
                Ok(())
            })
            .await?;
        }
        tickets
            .iter()
            .for_each(|ticket| self.conclude(ticket, notice.clone().into_outcome()));
        Ok(())
    }

    /// Every approval of the thread that is pending, whichever run or task asked.
    pub(super) fn approvals(&self) -> Vec<Approval> {
        let of_scope = |scope: &Arc<RunContext>| {
            scope
                .ledger()
                .undecided()
                .map(|(approval, _)| approval.clone())
                .collect::<Vec<_>>()
        };
        let mut approvals: Vec<_> = self.scopes.values().flat_map(of_scope).collect();
        approvals
            .iter_mut()
            .for_each(|approval| self.seat.shared.reveal(approval));
        approvals
    }

    /// The outcomes that are due, brought up to date.
    pub(super) fn due_outcomes(&mut self, is_idle: bool) -> Vec<(Arc<Request>, Outcome)> {
        let waits = |held: &PendingOutcome| {
            let for_all =
                held.ticket.until_idle && held.is_real && held.outcome.status != Status::Cancelled;
            !is_idle
                && (for_all
                    || held
                        .task
                        .as_ref()
                        .is_some_and(|task| self.tasks.is_working(task)))
        };
        let held = std::mem::take(&mut self.outcomes);
        let (kept, due): (Vec<_>, Vec<_>) = held.into_iter().partition(waits);
        self.outcomes = kept;
        due.into_iter().map(|held| self.refresh(held)).collect()
    }

    fn refresh(
        &self,
        PendingOutcome {
            ticket,
            mut outcome,
            is_real,
            task,
        }: PendingOutcome,
    ) -> (Arc<Request>, Outcome) {
        if let Some(scope) = self.scopes.get(outcome.run.as_str()).filter(|_| is_real) {
            let ledger = scope.ledger();
            if std::mem::replace(&mut outcome.usage, ledger.usage) != ledger.usage {
                outcome.usage_by_agent.clone_from(&ledger.usage_by_agent);
            }
        }
        if is_real {
            outcome.approvals = self.approvals();
        }
        ticket.wait_for_tasks(&mut outcome, task.is_some());
        (ticket, outcome)
    }
}
