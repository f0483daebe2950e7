//! Serves a ticket. Serving one again, after a restart of the thread's actor, does nothing twice.

use std::sync::Arc;

use super::{ThreadState, Turn};
use crate::agent::Backstage;
use crate::runtime::journal::MAIN;
use crate::runtime::replay;
use crate::runtime::ticket::{Purpose, Ticket, Wish};
use crate::turn::{Decision, Ending, Id, Input, Letter, Order, Question, Verdict, is_within, run_of};
use crate::util::{excerpt, guarded, list};
use crate::{Error, IfBusy, Status};

impl ThreadState {
    /// An error is a fault of the store. A refusal is the ticket's outcome.
    pub(super) async fn serve(&mut self, ticket: &Arc<Ticket>) -> Result<(), Error> {
        if let Err(error) = self.claim(ticket.opens_new_thread()).await {
            return self.serve_unclaimed(ticket, error).await;
        }
        match &ticket.wish {
            Wish::Say { prompt, attachments, earlier, origin, purpose, .. } => {
                let replaces = matches!(purpose, Purpose::Turn(IfBusy::Replace));
                let (prompt, origin, (updates, expenses)) = (prompt.clone(), origin.clone(), Default::default());
                let question = Question {
                    prompt,
                    attachments: attachments.clone(),
                    earlier: earlier.clone(),
                    origin,
                    updates,
                    expenses,
                    replaces,
                };
                self.say(ticket, question, purpose).await?;
            }
            Wish::Resume | Wish::Attach | Wish::Recover => {
                let run = ticket.run.get().cloned().or_else(|| self.latest_run()).unwrap_or_default();
                if !self.follow(ticket, &run).await? {
                    let run = if run.is_empty() { "to resume".into() } else { format!("`{}`", excerpt(&run, 100)) };
                    self.refuse(ticket, Error::Input(format!("thread `{}` has no run {run}", self.seat.id)));
                }
            }
            Wish::Order(call, order) => self.order(ticket, call, order).await?,
            Wish::CancelRun(feed) => {
                let waiting = self.queue.iter().chain(self.door.turns()).flat_map(|turn| turn.tickets.clone());
                let follower = waiting.chain(self.audience.tickets()).find(|other| Arc::ptr_eq(&other.feed, feed));
                self.cancel(ticket, Some(&follower.map(|follower| follower.run()).unwrap_or_default())).await?;
            }
            Wish::CancelId(run) if !self.knows(run).await? => self
                .refuse(ticket, Error::Input(format!("thread `{}` has no run `{}`", self.seat.id, excerpt(run, 100)))),
            Wish::CancelId(run) => self.cancel(ticket, Some(run)).await?,
            Wish::CancelAll => self.cancel(ticket, None).await?,
        }
        Ok(())
    }

    /// A run that has ended can be read while another process holds the thread.
    async fn serve_unclaimed(&mut self, ticket: &Arc<Ticket>, error: Error) -> Result<(), Error> {
        let (Error::Busy { .. }, Some(run)) = (&error, ticket.run.get()) else { return Err(error) };
        let outcome = replay::outcome(&*self.seat.shared.store, &self.seat.id, run).await?;
        self.conclude(ticket, outcome.filter(|outcome| outcome.status != Status::Waiting).ok_or(error)?);
        Ok(())
    }

    async fn say(&mut self, ticket: &Arc<Ticket>, question: Question, purpose: &Purpose) -> Result<(), Error> {
        if self.follow(ticket, &ticket.run()).await? {
            return Ok(());
        }
        let is_busy = self.active.is_some() || !self.door.is_empty();
        match purpose {
            Purpose::Turn(IfBusy::Refuse) if is_busy => {
                self.refuse(ticket, Error::Busy { thread: self.seat.id.to_string() })
            }
            _ => self.door.push(Turn { run: ticket.run(), question, tickets: vec![ticket.clone()] }, purpose.clone()),
        }
        Ok(())
    }

    fn is_queued(&self, run: &Id) -> bool {
        self.queue.iter().chain(self.door.turns()).any(|turn| turn.run == *run)
    }

    async fn knows(&mut self, run: &Id) -> Result<bool, Error> {
        Ok(self.is_queued(run)
            || self.history.runs.contains_key(run)
            || replay::abandoned(&*self.seat.shared.store, &self.seat.id, run).await?.is_some())
    }

    fn latest_run(&self) -> Option<Id> {
        let conversation = &self.history.conversation;
        let queued = self.queue.front().filter(|_| !conversation.is_open()).map(|turn| &turn.run);
        self.active.as_ref().map(|active| active.scope.run()).or(queued).or(conversation.turn_id()).cloned()
    }

    pub(super) fn admit(&self, ticket: Arc<Ticket>, run: &Id) {
        ticket.run.get_or_init(|| run.clone());
        self.audience.admit(ticket);
    }

    /// Ties the ticket to `run` and carries the thread's work on, unless the thread knows no such run.
    async fn follow(&mut self, ticket: &Arc<Ticket>, run: &Id) -> Result<bool, Error> {
        let is_queued = self.is_queued(run);
        if !is_queued && !self.history.runs.contains_key(run) {
            return self.follow_abandoned(ticket, run).await;
        }
        ticket.run.get_or_init(|| run.clone());
        // An old run's outcome is no reason to disturb what came after it.
        let is_current =
            is_queued || self.latest_run().as_ref() == Some(run) || self.history.conversation.turn_id() == Some(run);
        if is_current
            && !matches!(ticket.wish, Wish::Recover)
            && !self.may_recover(matches!(ticket.wish, Wish::Resume)).await?
        {
            self.refuse(ticket, Error::Parked { thread: self.seat.id.to_string() });
            return Ok(true);
        }
        // One that is still at the door is accepted with the request that it repeats.
        if !self.door.turns().any(|turn| turn.run == *run) {
            ticket.accept();
        }
        self.driving |= is_current;
        if matches!(ticket.wish, Wish::Resume) && !is_queued {
            self.reopen(run).await?;
        }
        if let Some(turn) = self.queue.iter_mut().chain(self.door.turns_mut()).find(|turn| turn.run == *run) {
            turn.tickets.push(ticket.clone());
        } else {
            self.join(ticket, run, None).await?;
        }
        // A message that was queued behind a run does not take its place.
        match self.open_run().filter(|_| is_current && self.active.is_none()) {
            Some(scope) if is_queued || scope.run() == run => self.take_up(scope, None).await.map(|()| true),
            _ => Ok(true),
        }
    }

    async fn follow_abandoned(&mut self, ticket: &Arc<Ticket>, run: &Id) -> Result<bool, Error> {
        if matches!(ticket.wish, Wish::Say { keyed: false, .. }) {
            return Ok(false);
        }
        let outcome = replay::abandoned(&*self.seat.shared.store, &self.seat.id, run).await?;
        Ok(outcome.map(|outcome| self.conclude(ticket, outcome)).is_some())
    }

    /// Lets the ticket follow `run` if that is open. Otherwise it gets its outcome, once `task` rests.
    async fn join(&mut self, ticket: &Arc<Ticket>, run: &Id, task: Option<Id>) -> Result<(), Error> {
        self.admit(ticket.clone(), run);
        let is_open = self.open_run().is_some_and(|scope| scope.run() == run);
        if !is_open || task.is_some() && self.active.is_none() {
            let outcome = replay::outcome(&*self.seat.shared.store, &self.seat.id, run).await?;
            self.report(ticket.clone(), outcome.unwrap_or_else(|| ticket.outcome(Status::Cancelled)), task);
        }
        Ok(())
    }

    /// The log of the open run or task that `id` is, or lies within.
    pub(super) fn host_of(&self, id: &str) -> Option<Id> {
        let is_in_run = self.open_run().is_some_and(|scope| is_within(id, scope.run()));
        if is_in_run { Some(MAIN.into()) } else { self.tasks.open().find(|task| is_within(id, task)).cloned() }
    }

    /// Decides or cancels one call, and follows what comes of that.
    async fn order(&mut self, ticket: &Arc<Ticket>, call: &Id, order: &Order) -> Result<(), Error> {
        let checked = match order {
            Order::Decide(decision) => self.check_decision(call, decision).map(Order::Decide),
            Order::Cancel => Ok(Order::Cancel),
        };
        let target = self.host_of(call).zip(self.scopes.get(run_of(call)).cloned());
        let nowhere =
            || format!("nothing that is open in thread `{}` has the id `{}`", self.seat.id, excerpt(call, 200));
        let (order, (host, scope)) =
            match (checked.and_then(|order| Ok((order, target.ok_or_else(nowhere)?))), ticket.run.get()) {
                (Ok(target), _) => target,
                // It took effect before the restart.
                (Err(_), Some(run)) if self.follow(ticket, run).await? => return Ok(()),
                (Err(refusal), _) => {
                    self.refuse(ticket, Error::Input(refusal));
                    return Ok(());
                }
            };
        ticket.run.get_or_init(|| scope.run().clone());
        if let Order::Decide(decision) = &order {
            self.post(call.clone(), Letter::Decision(decision.clone())).await?;
        }
        ticket.accept();
        let task = Some(host).filter(|host| &**host != MAIN);
        self.join(ticket, scope.run(), task.clone()).await?;
        scope.ledger().order(call, order.clone());
        self.driving = true;
        match (task, &mut self.active) {
            (Some(task), _) if task == *call => self.stop_task(&task, Ending::Cancelled).await?,
            (Some(task), _) => self.tasks.nudge(&task, call.clone(), order.clone()),
            (None, Some(active)) => active.nudge(Input::Ordered(call.clone(), order.clone())),
            (None, None) => self.take_up(scope, None).await?,
        }
        Ok(())
    }

    /// Gives the decision as it may be stored.
    fn check_decision(&self, id: &str, decision: &Decision) -> Result<Decision, String> {
        let pending = self.approvals();
        let Some(approval) = pending.iter().find(|approval| approval.id == id) else {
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
        let run: Id = run_of(id).into();
        let origin = self.scopes.get(&run).map(|scope| scope.info.origin.clone()).unwrap_or_default();
        let (cx, porter) = self.porter(&approval.path, &run, origin, approval.vault.clone().into());
        guarded(|| porter.middleware().screen_decision(&cx, decision.clone()))
    }
}
