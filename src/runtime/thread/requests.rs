//! Serves a ticket. Serving one again, after a restart of the thread's actor, does nothing twice.

use std::sync::Arc;

use super::{ThreadState, Turn};
use crate::runtime::feed::Feed;
use crate::runtime::replay;
use crate::runtime::scope::Scope;
use crate::runtime::ticket::{Ticket, Wish};
use crate::turn::{Decision, Ending, Id, Input, Letter, Question, Verdict};
use crate::util::{excerpt, list};
use crate::{Error, Status};

impl ThreadState {
    /// An error is a fault of the store. A refusal is the ticket's outcome.
    pub(super) async fn serve(&mut self, ticket: &Arc<Ticket>) -> Result<(), Error> {
        self.claim().await?;
        match &ticket.wish {
            Wish::Ask { prompt, origin } => {
                if !self.follow(ticket, &ticket.run()).await? {
                    let question =
                        Question { prompt: prompt.clone(), origin: origin.clone(), updates: Default::default() };
                    self.door.push(Turn { run: ticket.run(), question, tickets: vec![ticket.clone()] });
                }
            }
            Wish::Resume => {
                let run = ticket.run.get().cloned().or_else(|| self.latest_run()).unwrap_or_default();
                if !self.follow(ticket, &run).await? {
                    self.refuse(ticket, Error::Input(format!("thread `{}` has no run to resume", self.seat.id)));
                }
            }
            Wish::Decide { approval, decision } => self.decide(ticket, approval, decision).await?,
            Wish::CancelRun(feed) => self.cancel(ticket, Some(feed)).await?,
            Wish::CancelAll => self.cancel(ticket, None).await?,
        }
        Ok(())
    }

    fn latest_run(&self) -> Option<Id> {
        let conversation = &self.history.conversation;
        let queued = self.queue.front().filter(|_| !conversation.is_open()).map(|turn| &turn.run);
        self.active.as_ref().map(|active| active.scope.run()).or(queued).or(conversation.turn_id()).cloned()
    }

    /// Ties the ticket to `run` and carries that on, unless the thread knows no such run.
    async fn follow(&mut self, ticket: &Arc<Ticket>, run: &Id) -> Result<bool, Error> {
        let is_latest = self.active.is_none() && self.history.conversation.turn_id() == Some(run);
        if let Some(active) = self.active.as_ref().filter(|active| active.scope.run() == run) {
            active.scope.admit(ticket.clone());
        } else if let Some(turn) = self.queue.iter_mut().chain(self.door.turns()).find(|turn| turn.run == *run) {
            ticket.run.get_or_init(|| run.clone());
            turn.tickets.push(ticket.clone());
        } else if !self.history.runs.contains_key(run) {
            return Ok(false);
        } else if is_latest && let Some(scope) = self.open_run().await? {
            scope.admit(ticket.clone());
            self.take_up(scope, None).await?;
        } else {
            let outcome = replay::outcome(&*self.seat.shared.store, &self.seat.id, run).await?;
            self.outcomes.push((ticket.clone(), outcome));
            self.disposable |= is_latest && self.is_throwaway();
            // An old run's outcome is no reason to disturb the one that is open.
            self.driving |= is_latest;
            return Ok(true);
        }
        self.driving = true;
        Ok(true)
    }

    async fn current_scope(&mut self) -> Result<Option<Arc<Scope>>, Error> {
        match &self.active {
            Some(active) => Ok(Some(active.scope.clone())),
            None => self.open_run().await,
        }
    }

    async fn decide(&mut self, ticket: &Arc<Ticket>, approval: &Id, decision: &Decision) -> Result<(), Error> {
        let scope = self.current_scope().await?;
        let scope = match (self.check_decision(scope, approval, decision), ticket.run.get()) {
            (Ok(scope), _) => scope,
            // It was stored before the restart.
            (Err(_), Some(run)) if self.follow(ticket, run).await? => return Ok(()),
            (Err(refusal), _) => {
                self.refuse(ticket, Error::Input(refusal));
                return Ok(());
            }
        };
        ticket.run.get_or_init(|| scope.run().clone());
        let (id, letter) = (approval.clone(), Letter::Decision(decision.clone()));
        self.write(|journal| async move { journal.post(&id, &letter).await }).await?;
        scope.admit(ticket.clone());
        scope.ledger().decide(approval, decision.clone());
        self.driving = true;
        match &mut self.active {
            Some(active) => active.nudge(Input::Decided(approval.clone(), decision.clone())),
            None => self.take_up(scope, None).await?,
        }
        Ok(())
    }

    fn check_decision(&self, scope: Option<Arc<Scope>>, id: &str, decision: &Decision) -> Result<Arc<Scope>, String> {
        let pending: Vec<_> =
            scope.iter().flat_map(|scope| scope.ledger().undecided().cloned().collect::<Vec<_>>()).collect();
        let (Some(scope), Some(approval)) = (scope, pending.iter().find(|approval| approval.id == id)) else {
            let (id, pending) = (excerpt(id, 200), list(pending.iter().map(|approval| approval.id.as_str())));
            return Err(format!("thread `{}` has no pending approval `{id}`; pending: {pending}", self.seat.id));
        };
        if approval.reserved && !decision.operator {
            return Err(format!("only an operator may decide on this call of `{}`", approval.tool));
        }
        if let (Verdict::Edited { arguments }, Some(plan)) =
            (&decision.verdict, self.seat.shared.roster.at_path(&approval.path))
        {
            let wrong = |fault| format!("the new arguments for `{}` are wrong: {fault}", approval.tool);
            plan.check_arguments(&approval.tool, arguments).map_err(wrong)?;
        }
        Ok(scope)
    }

    /// Cancels the run that `only` follows, or else all runs. The ticket ends when the last of them has.
    async fn cancel(&mut self, ticket: &Arc<Ticket>, only: Option<&Arc<Feed>>) -> Result<(), Error> {
        let chosen = |tickets: &[Arc<Ticket>]| {
            only.is_none_or(|feed| tickets.iter().any(|other| Arc::ptr_eq(&other.feed, feed)))
        };
        let letters: Vec<_> =
            self.queue.iter().filter(|turn| chosen(&turn.tickets)).map(|turn| turn.run.clone()).collect();
        if !letters.is_empty() {
            self.write(|journal| async move { journal.discard(letters).await }).await?;
        }
        let mut cancelled = self.door.drain(|turn| chosen(&turn.tickets));
        self.queue.retain(|turn| {
            cancelled.extend(turn.tickets.iter().filter(|_| chosen(&turn.tickets)).cloned());
            !chosen(&turn.tickets)
        });
        for other in cancelled {
            self.conclude(&other, Status::Cancelled);
        }
        let scope = if only.is_none() || self.active.is_some() { self.current_scope().await? } else { None };
        match scope.filter(|scope| chosen(&scope.audience())) {
            Some(scope) => {
                scope.admit(ticket.clone());
                if self.active.is_some() {
                    self.halt(Ending::Cancelled).await
                } else {
                    self.take_up(scope, Some(Ending::Cancelled)).await
                }
            }
            None => {
                self.conclude(ticket, Status::Cancelled);
                Ok(())
            }
        }
    }
}
