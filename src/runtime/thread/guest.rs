//! Serves tickets without the claim: checks each against the journal, sends it to the holder as a
//! letter, and follows what comes of it.

use std::sync::Arc;

use super::ThreadState;
use super::door::OPERATOR_FIRST;
use super::followers::Goal;
use crate::runtime::journal::retry_store;
use crate::runtime::threads::Threads;
use crate::runtime::ticket::{Command, Purpose, Request};
use crate::runtime::untyped::{Id, Retype, is_within, run_of};
use crate::store::{self, Sender};
use crate::turn::{CallCommand, InboxItem};
use crate::util::new_id;
use crate::{Approval, Error, IfBusy, Status, StoreError};

impl ThreadState {
    pub(super) async fn serve_as_guest(&mut self, ticket: &Arc<Request>) -> Result<(), Error> {
        if matches!(ticket.command, Command::Adopt | Command::Recover) {
            self.refuse(
                ticket,
                Error::Busy {
                    thread: self.seat.id.to_string(),
                },
            );
            return Ok(());
        }
        self.refresh_view().await?;
        let run = ticket.run.get().cloned();
        match &ticket.command {
            Command::Say { .. } if self.view().knows(&ticket.run()) => {
                self.trail(ticket, ticket.run(), Goal::Rest)
            }
            Command::Say { .. } if self.is_intruder(ticket) => {
                self.refuse(ticket, self.foreign_thread())
            }
            Command::Say {
                purpose: Purpose::Turn(IfBusy::Refuse),
                ..
            } if self.view().is_busy() => self.refuse(
                ticket,
                Error::Busy {
                    thread: self.seat.id.to_string(),
                },
            ),
            Command::Say { .. } => self.enqueue(ticket),
            Command::Resume | Command::Attach | Command::Adopt | Command::Recover => {
                match run
                    .clone()
                    .or_else(|| self.view().latest_run())
                    .filter(|run| self.view().knows(run))
                {
                    Some(run) => self.trail(ticket, run, Goal::Rest),
                    None => self.refuse(ticket, self.no_run(&run.unwrap_or_default())),
                }
            }
            Command::CallCommand(call, order) => self.send_order(ticket, call, order).await?,
            Command::CancelRun(feed) => {
                let run = self.run_of_feed(feed);
                self.send_cancel(ticket, Some(&run)).await?;
            }
            Command::CancelId(run) if !self.view().knows(run) && !self.is_queued(run) => {
                self.refuse(ticket, self.no_run(run))
            }
            Command::CancelId(run) => self.send_cancel(ticket, Some(run)).await?,
            Command::CancelAll => self.send_cancel(ticket, None).await?,
        }
        self.conclude_followers().await
    }

    pub(super) async fn send(
        &mut self,
        id: &Id,
        letter: InboxItem,
        sender: Sender,
    ) -> Result<(), Error> {
        let (store, thread) = (&self.seat.shared.store, &self.seat.id);
        let cluster = store
            .cluster()
            .ok_or_else(|| StoreError::Fenced(thread.to_string()))?;
        let letter = store::Letter::new(id.clone(), letter.encode().map_err(StoreError::Failed)?);
        Ok(retry_store(|| cluster.send(thread, letter.clone(), sender.clone())).await?)
    }

    /// Sends the turn that has passed the door.
    pub(super) async fn send_turn(&mut self, run: Id) -> Result<(), Error> {
        let Some(question) = self.door.turns().next().map(|turn| turn.question.clone()) else {
            return Ok(());
        };
        let (open, is_busy) = (
            self.view().open_run().cloned().unwrap_or_default(),
            self.view().is_busy(),
        );
        let is_reserved = |approval: &Approval| approval.reserved && is_within(&approval.id, &open);
        if (!is_busy || question.replaces)
            && !open.is_empty()
            && self.stored_approvals().await?.iter().any(is_reserved)
        {
            self.finish_unstarted(
                &run,
                Status::Failed {
                    error: Error::Input(OPERATOR_FIRST.into()),
                },
            );
            return Ok(());
        }
        let owner = question
            .params
            .agent
            .clone()
            .unwrap_or_else(|| self.listener().0.name().clone());
        let sender = Sender {
            owner: Some(owner),
            user: question.params.user.clone(),
        };
        self.send(&run, InboxItem::Ask(question), sender).await?;
        for ticket in self
            .door
            .remove(&run)
            .into_iter()
            .flat_map(|turn| turn.tickets)
        {
            self.trail(&ticket, run.clone(), Goal::Rest);
        }
        Ok(())
    }

    async fn send_order(
        &mut self,
        ticket: &Arc<Request>,
        call: &Id,
        order: &CallCommand,
    ) -> Result<(), Error> {
        let (pending, params) = (self.stored_approvals().await?, self.view().origin_of(call));
        let checked = match order {
            CallCommand::Decide(decision) => self
                .check_decision(call, decision, &pending, params)
                .map(Some),
            CallCommand::Cancel => Ok(None),
        };
        let host = self.view().host_of(call).ok_or_else(|| self.nowhere(call));
        let (decision, host) = match (
            checked.and_then(|decision| Ok((decision, host?))),
            ticket.run.get(),
        ) {
            (Ok(target), _) => target,
            // It took effect before the restart.
            (Err(_), Some(run)) => {
                self.trail(ticket, run.clone(), Goal::Rest);
                return Ok(());
            }
            (Err(refusal), None) => return self.refuse_order(ticket, call, refusal).await,
        };
        let (run, after) = (
            ticket.run.get_or_init(|| run_of(call).into()).clone(),
            self.view().journal.position(),
        );
        let (id, letter) = match decision.clone() {
            Some(decision) => (call.clone(), InboxItem::Decision(decision)),
            None => (new_id().into(), InboxItem::CancelCall(call.retype())),
        };
        self.send(&id, letter, Sender::default()).await?;
        self.trail_quietly(ticket, run, Goal::Effect { host, after });
        if let Some(decision) = decision {
            self.refresh_view().await?;
            if self
                .view()
                .decision(call)
                .is_some_and(|first| *first != decision)
            {
                self.stop_trailing(ticket);
                self.refuse(ticket, self.overruled(call));
                return Ok(());
            }
        }
        ticket.accept();
        Ok(())
    }

    /// The letter names the runs, so that it cannot cancel one that comes later.
    async fn send_cancel(
        &mut self,
        ticket: &Arc<Request>,
        only: Option<&str>,
    ) -> Result<(), Error> {
        let is_doomed = |run: &str| only.is_none_or(|only| only == run);
        self.drop_turns(&|turn| is_doomed(&turn.run), true).await?;
        let mut runs: Vec<Id> = self
            .view()
            .live_runs()
            .filter(|run| is_doomed(run))
            .map(Id::from)
            .collect();
        runs.dedup();
        if !runs.is_empty() {
            self.send(
                &new_id().into(),
                InboxItem::Cancel(runs.iter().map(|run| run.retype()).collect()),
                Sender::default(),
            )
            .await?;
        }
        self.trail_quietly(ticket, Id::default(), Goal::End(runs));
        Ok(())
    }

    pub(super) async fn stored_approvals(&mut self) -> Result<Vec<Approval>, Error> {
        let pending = Threads::of(self.seat.shared.clone())
            .approvals_of(&self.seat.id)
            .await?;
        Ok(pending
            .into_iter()
            .map(|pending| pending.approval)
            .collect())
    }
}
