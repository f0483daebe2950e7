//! Where a thread stands while nothing works on it, and the parking of work that keeps taking the
//! process down.

use std::time::Duration;

use super::ThreadState;
use crate::runtime::journal::{Commit, MAIN};
use crate::runtime::scope::RunContext;
use crate::runtime::untyped::{Id, Retype};
use crate::store::ThreadStatus;
use crate::turn::Record;
use crate::{Error, StoreError};

impl ThreadState {
    /// Whether something had begun and could go on now.
    pub(super) fn is_interrupted(&self) -> bool {
        self.tasks.any_dormant()
            || self
                .open_run()
                .is_some_and(|scope| !self.only_waits(&scope))
    }

    /// Whether the open run has paused, and taking it up would change nothing.
    pub(super) fn only_waits(&self, scope: &RunContext) -> bool {
        self.history.conversation.is_paused() && scope.ledger().only_waits(&scope.run().retype())
    }

    pub(super) fn status(&self) -> ThreadStatus {
        let conversation = &self.history.conversation;
        match self.is_interrupted() {
            // Only an interrupted thread is offered to a node.
            _ if self.is_clustered() && !self.queue.is_empty() && !self.waits_for_operator() => {
                ThreadStatus::Interrupted
            }
            true if conversation.is_parked() => ThreadStatus::Parked,
            false if conversation.is_open() => ThreadStatus::Waiting,
            false if self.queue.is_empty() && !self.approvals().is_empty() => ThreadStatus::Waiting,
            false if self.queue.is_empty() => ThreadStatus::Idle,
            _ => ThreadStatus::Interrupted,
        }
    }

    /// Records a try at interrupted work before it is made, since the process may not live to
    /// record it after. Returns false if the work is parked instead, or was and `unpark` is not
    /// set.
    pub(super) async fn may_recover(&mut self, unpark: bool) -> Result<bool, Error> {
        if self.driving || self.active.is_some() || !self.is_interrupted() {
            return Ok(true);
        }
        let tries = self
            .scopes
            .values()
            .map(|scope| scope.ledger().recoveries)
            .max()
            .unwrap_or(0);
        let record = match self.history.conversation.is_parked() {
            true if !unpark => return Ok(false),
            false if tries >= self.seat.shared.limits.recoveries => Record::Parked,
            _ => Record::Recovered,
        };
        self.commit(record).await?;
        Ok(!self.history.conversation.is_parked())
    }

    /// Carries on what another node has left, so that a message which comes before the failover
    /// does not supersede it. Parked work gives way, as ever.
    pub(super) async fn carry_on(&mut self) -> Result<(), Error> {
        let may_recover = self.may_recover(false).await?;
        self.driving = true;
        match self.open_run() {
            _ if !may_recover => self.stop_dormant_tasks().await,
            Some(scope) if self.active.is_none() && !self.only_waits(&scope) => {
                self.take_up(scope, None).await
            }
            _ => Ok(()),
        }
    }

    /// Opens `run` again if it is the latest and a model's failure ended it, so that an outage
    /// costs no finished work.
    pub(super) async fn reopen(&mut self, run: &Id) -> Result<(), Error> {
        let conversation = &self.history.conversation;
        if conversation.turn_id() == Some(&run.retype()) && conversation.may_reopen() {
            self.load_scope(
                run.clone(),
                conversation.params().cloned().unwrap_or_default(),
            )
            .await?;
            self.commit(Record::Reopened).await?;
        }
        Ok(())
    }

    /// Adds a record to the conversation while no agent has it.
    async fn commit(&mut self, record: Record) -> Result<(), Error> {
        self.history
            .conversation
            .apply(&record)
            .map_err(|fault| StoreError::Damaged(fault.into()))?;
        let writing = Commit::of(vec![record]);
        self.write(|journal| async move {
            journal
                .append(&MAIN.into(), writing, Duration::ZERO)
                .await
                .map(drop)
        })
        .await
    }
}
