//! Serves a ticket. Serving one again, after a restart of the thread's actor, does nothing twice.

use std::sync::Arc;

use super::ThreadState;
use crate::agent::ContextHost;
use crate::runtime::feed::Subscription;
use crate::runtime::journal::MAIN;
use crate::runtime::replay;
use crate::runtime::ticket::{Command, Purpose, Request};
use crate::runtime::untyped::{Id, Retype, is_within, run_of};
use crate::turn::{CallCommand, Decision, Ending, InboxItem, Input, RunParams, Verdict};
use crate::util::{excerpt, guarded, list};
use crate::{Approval, Error, IfBusy, Status};

impl ThreadState {
    /// An error is a fault of the store. A refusal is the ticket's outcome.
    pub(super) async fn serve(&mut self, ticket: &Arc<Request>) -> Result<(), Error> {
        match self.hold {
            // What other nodes have accepted comes first.
            Some(_) if self.is_clustered() => Box::pin(self.collect()).await?,
            None if ticket.is_enqueued() || self.hands_over() && !ticket.is_throwaway() => {
                return Box::pin(self.serve_as_guest(ticket)).await;
            }
            _ => {}
        }
        if let Err(error) = self.claim(ticket.opens_new_thread()).await {
            return Box::pin(self.serve_unclaimed(ticket, error)).await;
        }
        match &ticket.command {
            Command::Say { purpose, .. } => self.say(ticket, purpose).await?,
            Command::Resume | Command::Attach | Command::Recover | Command::Adopt => {
                // A parked run stays so. What there is to adopt is a turn that was sent since.
                let is_for_queue = matches!(ticket.command, Command::Adopt)
                    && self.history.conversation.is_parked();
                let queued = self
                    .queue
                    .front()
                    .filter(|_| is_for_queue)
                    .map(|turn| &turn.run);
                let run = ticket
                    .run
                    .get()
                    .or(queued)
                    .cloned()
                    .or_else(|| self.latest_run())
                    .unwrap_or_default();
                if !self.follow(ticket, &run).await? {
                    self.refuse(ticket, self.no_run(&run));
                }
            }
            Command::CallCommand(call, order) => self.order(ticket, call, order).await?,
            Command::CancelRun(feed) => self.cancel(ticket, Some(&self.run_of_feed(feed))).await?,
            Command::CancelId(run) if !self.knows(run).await? => {
                self.refuse(ticket, self.no_run(run))
            }
            Command::CancelId(run) => self.cancel(ticket, Some(run)).await?,
            Command::CancelAll => self.cancel(ticket, None).await?,
        }
        Ok(())
    }

    pub(super) fn no_run(&self, run: &str) -> Error {
        let run = if run.is_empty() {
            "to resume".into()
        } else {
            format!("`{}`", excerpt(run, 100))
        };
        Error::NotFound(format!("thread `{}` has no run {run}", self.seat.id))
    }

    pub(super) fn nowhere(&self, call: &str) -> Error {
        Error::NotFound(format!(
            "nothing that is open in thread `{}` has the id `{}`",
            self.seat.id,
            excerpt(call, 200)
        ))
    }

    pub(super) fn overruled(&self, call: &str) -> Error {
        Error::Conflict(format!(
            "another decision on `{call}` of thread `{}` came first",
            self.seat.id
        ))
    }

    /// Refuses an order. A decision on an approval that is no longer pending is late, which callers
    /// tell from a wrong id.
    pub(super) async fn refuse_order(
        &mut self,
        ticket: &Arc<Request>,
        call: &str,
        refusal: Error,
    ) -> Result<(), Error> {
        let is_decision = matches!(
            ticket.command,
            Command::CallCommand(_, CallCommand::Decide(_))
        );
        let store = &*self.seat.shared.store;
        let refusal = match refusal {
            Error::NotFound(why)
                if is_decision
                    && replay::asked_for_approval(store, &self.seat.id, call).await? =>
            {
                Error::Conflict(format!(
                    "that call was decided already, or its run has ended: {why}"
                ))
            }
            refusal => refusal,
        };
        self.refuse(ticket, refusal);
        Ok(())
    }

    pub(super) fn run_of_feed(&self, feed: &Arc<Subscription>) -> Id {
        let waiting = self
            .queue
            .iter()
            .chain(self.door.turns())
            .flat_map(|turn| turn.tickets.clone());
        let followers = self.guest.iter().flat_map(|guest| guest.tickets().cloned());
        let mut tickets = waiting.chain(followers).chain(self.audience.tickets());
        tickets
            .find(|other| Arc::ptr_eq(&other.feed, feed))
            .map(|other| other.run())
            .unwrap_or_default()
    }

    /// Among nodes any ticket can be served while another holds the thread. Otherwise a run that
    /// has ended can be read.
    async fn serve_unclaimed(&mut self, ticket: &Arc<Request>, error: Error) -> Result<(), Error> {
        if matches!(error, Error::Busy { .. }) && self.is_clustered() {
            return self.serve_as_guest(ticket).await;
        }
        let (Error::Busy { .. }, Some(run)) = (&error, ticket.run.get()) else {
            return Err(error);
        };
        let outcome = replay::outcome(&*self.seat.shared.store, &self.seat.id, run).await?;
        self.conclude(
            ticket,
            outcome
                .filter(|outcome| outcome.status != Status::Waiting)
                .ok_or(error)?,
        );
        Ok(())
    }

    async fn say(&mut self, ticket: &Arc<Request>, purpose: &Purpose) -> Result<(), Error> {
        if self.follow(ticket, &ticket.run()).await? {
            return Ok(());
        }
        let is_busy = self.active.is_some() || !self.door.is_empty();
        match purpose {
            _ if self.is_intruder(ticket) => self.refuse(ticket, self.foreign_thread()),
            Purpose::Turn(IfBusy::Refuse) if is_busy => self.refuse(
                ticket,
                Error::Busy {
                    thread: self.seat.id.to_string(),
                },
            ),
            Purpose::Turn(IfBusy::Queue | IfBusy::Refuse)
                if self.takes_over() && !self.driving && self.is_interrupted() =>
            {
                Box::pin(self.carry_on()).await?;
                return Box::pin(self.say(ticket, purpose)).await;
            }
            _ => self.enqueue(ticket),
        }
        Ok(())
    }

    /// Asked before any middleware sees the message, since that would see it with the other user's
    /// state.
    pub(super) fn is_intruder(&self, ticket: &Request) -> bool {
        matches!(&ticket.command, Command::Say { params, own_only: true, .. } if self.is_foreign_to(params))
    }

    pub(super) fn is_queued(&self, run: &Id) -> bool {
        self.queue
            .iter()
            .chain(self.door.turns())
            .any(|turn| turn.run == *run)
    }

    async fn knows(&mut self, run: &Id) -> Result<bool, Error> {
        Ok(self.is_queued(run)
            || self.history.runs.contains_key(run)
            || replay::abandoned(&*self.seat.shared.store, &self.seat.id, run)
                .await?
                .is_some())
    }

    fn latest_run(&self) -> Option<Id> {
        let conversation = &self.history.conversation;
        let queued = self
            .queue
            .front()
            .filter(|_| !conversation.is_open())
            .map(|turn| &turn.run);
        self.active
            .as_ref()
            .map(|active| active.scope.run())
            .or(queued)
            .or(conversation.turn_id().map(AsRef::as_ref))
            .cloned()
    }

    pub(super) fn admit(&self, ticket: Arc<Request>, run: &Id) {
        ticket.run.get_or_init(|| run.clone());
        self.audience.admit(ticket);
    }

    /// Ties the ticket to `run` and carries the thread's work on, unless the thread knows no such
    /// run.
    pub(super) async fn follow(&mut self, ticket: &Arc<Request>, run: &Id) -> Result<bool, Error> {
        let is_queued = self.is_queued(run);
        if !is_queued && !self.history.runs.contains_key(run) {
            return self.follow_abandoned(ticket, run).await;
        }
        ticket.run.get_or_init(|| run.clone());
        // An old run's outcome is no reason to disturb what came after it.
        let is_current = is_queued
            || self.latest_run().as_ref() == Some(run)
            || self.history.conversation.turn_id() == Some(&run.retype());
        let is_parked = is_current
            && !matches!(ticket.command, Command::Recover)
            && !self
                .may_recover(matches!(ticket.command, Command::Resume))
                .await?;
        if is_parked && is_queued && self.is_clustered() {
            // It may be a new message that came through the inbox, and parked work gives way to
            // that.
            self.stop_dormant_tasks().await?;
        } else if is_parked {
            self.refuse(
                ticket,
                Error::Parked {
                    thread: self.seat.id.to_string(),
                },
            );
            return Ok(true);
        }
        // One that is still at the door is accepted with the request that it repeats.
        if !self.door.turns().any(|turn| turn.run == *run) {
            ticket.accept();
        }
        self.driving |= is_current;
        if matches!(ticket.command, Command::Resume) && !is_queued {
            self.reopen(run).await?;
        }
        if let Some(turn) = self
            .queue
            .iter_mut()
            .chain(self.door.turns_mut())
            .find(|turn| turn.run == *run)
        {
            turn.tickets.push(ticket.clone());
        } else {
            self.join(ticket, run, None).await?;
        }
        // A message that was queued behind a run does not take its place.
        match self
            .open_run()
            .filter(|_| is_current && !is_parked && self.active.is_none())
        {
            Some(scope) if is_queued || scope.run() == run => {
                self.take_up(scope, None).await.map(|()| true)
            }
            _ => Ok(true),
        }
    }

    async fn follow_abandoned(&mut self, ticket: &Arc<Request>, run: &Id) -> Result<bool, Error> {
        if matches!(ticket.command, Command::Say { keyed: false, .. }) {
            return Ok(false);
        }
        let outcome = replay::abandoned(&*self.seat.shared.store, &self.seat.id, run).await?;
        Ok(outcome
            .map(|outcome| self.conclude(ticket, outcome))
            .is_some())
    }

    /// Lets the ticket follow `run` if that is open. Otherwise it gets its outcome, once `task`
    /// rests.
    pub(super) async fn join(
        &mut self,
        ticket: &Arc<Request>,
        run: &Id,
        task: Option<Id>,
    ) -> Result<(), Error> {
        self.admit(ticket.clone(), run);
        let is_open = self.open_run().is_some_and(|scope| scope.run() == run);
        if !is_open || task.is_some() && self.active.is_none() {
            let outcome = replay::outcome(&*self.seat.shared.store, &self.seat.id, run).await?;
            self.report(
                ticket.clone(),
                outcome.unwrap_or_else(|| ticket.outcome(Status::Cancelled)),
                task,
            );
        }
        Ok(())
    }

    /// The log of the open run or task that `id` is, or lies within.
    pub(super) fn host_of(&self, id: &str) -> Option<Id> {
        let is_in_run = self
            .open_run()
            .is_some_and(|scope| is_within(id, scope.run()));
        if is_in_run {
            Some(MAIN.into())
        } else {
            self.tasks.open().find(|task| is_within(id, task)).cloned()
        }
    }

    /// Decides or cancels one call, and follows what comes of that.
    async fn order(
        &mut self,
        ticket: &Arc<Request>,
        call: &Id,
        order: &CallCommand,
    ) -> Result<(), Error> {
        let scope = self.scopes.get(run_of(call)).cloned();
        let params = scope
            .as_ref()
            .map(|scope| scope.info.params.clone())
            .unwrap_or_default();
        let checked = match order {
            CallCommand::Decide(decision) => self
                .check_decision(call, decision, &self.approvals(), params)
                .map(CallCommand::Decide),
            CallCommand::Cancel => Ok(CallCommand::Cancel),
        };
        let target = self
            .host_of(call)
            .zip(scope)
            .ok_or_else(|| self.nowhere(call));
        let (order, (host, scope)) = match (
            checked.and_then(|order| Ok((order, target?))),
            ticket.run.get(),
        ) {
            (Ok(target), _) => target,
            // It took effect before the restart.
            (Err(_), Some(run)) if self.follow(ticket, run).await? => return Ok(()),
            (Err(refusal), _) => return self.refuse_order(ticket, call, refusal).await,
        };
        ticket.run.get_or_init(|| scope.run().clone());
        if let CallCommand::Decide(decision) = &order {
            self.post(call.clone(), InboxItem::Decision(decision.clone()))
                .await?;
            if self.is_overruled(call, decision).await? {
                self.refuse(ticket, self.overruled(call));
                return self.collect().await;
            }
        }
        ticket.accept();
        self.join(
            ticket,
            scope.run(),
            Some(host).filter(|host| &**host != MAIN),
        )
        .await?;
        self.carry_out(call, order).await
    }

    /// Passes an order on to the open run or task that it concerns.
    pub(super) async fn carry_out(&mut self, call: &Id, order: CallCommand) -> Result<(), Error> {
        let Some((host, scope)) = self
            .host_of(call)
            .zip(self.scopes.get(run_of(call)).cloned())
        else {
            return Ok(());
        };
        scope.ledger().order(&call.retype(), order.clone());
        self.driving = true;
        match (Some(host).filter(|host| &**host != MAIN), &mut self.active) {
            (Some(task), _) if task == *call => self.stop_task(&task, Ending::Cancelled).await?,
            (Some(task), _) => self.tasks.forward(&task, call.clone(), order),
            (None, Some(active)) => active.forward(Input::Command(call.retype(), order)),
            (None, None) => self.take_up(scope, None).await?,
        }
        Ok(())
    }

    /// Gives the decision as it may be stored.
    pub(super) fn check_decision(
        &self,
        id: &str,
        decision: &Decision,
        pending: &[Approval],
        params: RunParams,
    ) -> Result<Decision, Error> {
        let Some(approval) = pending.iter().find(|approval| approval.id == id) else {
            let (id, pending) = (
                excerpt(id, 200),
                list(pending.iter().map(|approval| approval.id.as_str())),
            );
            let thread = &self.seat.id;
            return Err(Error::NotFound(format!(
                "thread `{thread}` has no pending approval `{id}`; pending: {pending}"
            )));
        };
        if approval.reserved && !decision.operator {
            return Err(Error::Forbidden(format!(
                "only an operator may decide on this call of `{}`",
                approval.tool
            )));
        }
        if let (Verdict::Edited { arguments }, Some(plan)) = (
            &decision.verdict,
            self.seat.shared.team.at_path(&approval.path),
        ) {
            let wrong = |fault| {
                Error::Input(format!(
                    "the new arguments for `{}` are wrong: {fault}",
                    approval.tool
                ))
            };
            plan.check_arguments(&approval.tool, arguments)
                .map_err(wrong)?;
        }
        let (cx, porter) = self.porter(
            &approval.path,
            &run_of(id).into(),
            params,
            approval.vault.clone().into(),
        );
        guarded(|| porter.middleware().screen_decision(&cx, decision.clone())).map_err(Error::Input)
    }
}
