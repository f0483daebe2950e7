//! The run at work: sends the conversation to its owner, on to the next after a handoff, and again
//! after a crash.

use std::sync::Arc;
use std::time::Duration;

use ractor::ActorId;

use super::{ThreadMessage, ThreadState, Turn};
use crate::id::CallId;
use crate::runtime::agent::{self, AgentMessage, AgentState, ChildHandle, Invocation, Report};
use crate::runtime::alarm::Timer;
use crate::runtime::journal::Commit;
use crate::runtime::replay;
use crate::runtime::restart::{ChildExit, Restarts};
use crate::runtime::scope::{ClockGuard, RunContext};
use crate::runtime::untyped::{Id, Retype, is_within};
use crate::telemetry::spans;
use crate::turn::{CallResult, Ending, Exit, Expense, Input, Ledger, Machine, Opening};
use crate::util::lock;
use crate::{Error, EventKind, Outcome, State, Status, StoreError};

/// How long a last answer may take once the run's time is up.
const GRACE: Duration = Duration::from_mins(1);

pub(super) struct Active {
    pub(super) scope: Arc<RunContext>,
    pub(super) post: Arc<Invocation>,
    /// The thread's state when the owner was given the conversation.
    pub(super) state: State,
    /// The user whose thread it is.
    pub(super) user: Option<Arc<str>>,
    /// Kept in case the first owner dies before it has committed it.
    opening: Option<Opening>,
    owner: Option<ChildHandle>,
    restarts: Restarts,
    /// How the run is to end, whoever owns it by then.
    halt: Option<Ending>,
    /// An order was sent to the owner, who may have paused before reading it.
    forwarded: bool,
    backoff: Option<Timer>,
    deadline: Option<Timer>,
    _shift: ClockGuard,
}

impl Active {
    /// Passes an order on. An owner that starts later reads it from the ledger.
    pub(super) fn forward(&mut self, ordered: Input) {
        self.forwarded = true;
        self.send(ordered);
    }

    /// Puts what middleware spent on a steering message on the run's bill.
    pub(super) fn charge(&self, expenses: &[Expense]) {
        for expense in expenses {
            self.scope.ledger().charge(&expense.by, expense.usage);
            self.send(Input::Consulted(expense.clone()));
        }
    }

    fn send(&self, input: Input) {
        if let Some(owner) = &self.owner {
            owner.actor.cast(AgentMessage::Input(input)).ok();
        }
    }

    pub(super) fn is_owned_by(&self, actor: ActorId) -> bool {
        self.owner
            .as_ref()
            .is_some_and(|owner| owner.actor.get_id() == actor)
    }

    pub(super) fn is_being_cancelled(&self) -> bool {
        matches!(self.halt, Some(Ending::Cancelled | Ending::Superseded))
    }

    /// Stops the run without ending it.
    pub(super) fn abandon(self) {
        if let Some(owner) = &self.owner {
            owner.actor.kill();
        }
    }
}

impl ThreadState {
    pub(super) async fn begin(
        &mut self,
        Turn {
            run,
            mut question,
            tickets,
        }: Turn,
    ) -> Result<(), Error> {
        // The first user of a thread gets it, even if they were ready to share it.
        question.params.shared &= self.history.conversation.user().is_some();
        tickets
            .into_iter()
            .for_each(|ticket| self.admit(ticket, &run));
        let scope = self.new_scope(
            run.clone(),
            question.params.clone(),
            Ledger::of(&question.expenses),
        )?;
        self.history.runs.insert(run.clone(), self.history.position);
        self.activate(scope, Some(question.into_opening(run.retype())), None);
        self.launch(false).await
    }

    /// The run that is at work, waits or was interrupted.
    pub(super) fn open_run(&self) -> Option<Arc<RunContext>> {
        let conversation = &self.history.conversation;
        let at_rest = || {
            self.scopes.get(
                conversation
                    .turn_id()
                    .filter(|_| conversation.is_open())?
                    .as_str(),
            )
        };
        self.active
            .as_ref()
            .map(|active| &active.scope)
            .or_else(at_rest)
            .cloned()
    }

    /// Carries an open run on, or ends it with `halt`.
    pub(super) async fn take_up(
        &mut self,
        scope: Arc<RunContext>,
        halt: Option<Ending>,
    ) -> Result<(), Error> {
        // A crash may have come between storing such a turn and acting on it.
        let halt = halt.or_else(|| {
            self.queue
                .iter()
                .any(|turn| turn.question.replaces)
                .then_some(Ending::Superseded)
        });
        let still_waits = halt.is_none() && self.only_waits(&scope);
        self.activate(scope, None, halt);
        if still_waits {
            self.finish().await
        } else {
            self.launch(true).await
        }
    }

    /// Whether the open run waits for an operator, which a new message must not undo.
    pub(super) fn waits_for_operator(&self) -> bool {
        let Some(scope) = self.open_run() else {
            return false;
        };
        scope
            .ledger()
            .undecided()
            .any(|(approval, _)| approval.reserved && is_within(&approval.id, scope.run()))
    }

    /// Tells those whose turns are queued that these stay in the inbox until an operator has
    /// decided.
    pub(super) fn postpone_queue(&mut self) {
        let tickets: Vec<_> = self
            .queue
            .iter_mut()
            .flat_map(|turn| turn.tickets.drain(..))
            .collect();
        for ticket in tickets {
            self.conclude(
                &ticket,
                Outcome {
                    approvals: self.approvals(),
                    ..ticket.outcome(Status::Waiting)
                },
            );
        }
    }

    /// Closes an interrupted or waiting run, so that the next can begin.
    pub(super) async fn supersede(&mut self) -> Result<(), Error> {
        if let Some(scope) = self.open_run() {
            Box::pin(self.take_up(scope, Some(Ending::Superseded))).await
        } else {
            Ok(())
        }
    }

    fn activate(&mut self, scope: Arc<RunContext>, opening: Option<Opening>, halt: Option<Ending>) {
        let (shift, run) = (scope.begin_shift(), scope.run().clone());
        let alarm =
            |(left, _)| Timer::set(&self.myself, left, ThreadMessage::OutOfTime(run.clone()));
        self.active = Some(Active {
            post: self.owner_post(&scope),
            state: self.history.conversation.state().clone(),
            user: scope
                .info
                .params
                .thread_user()
                .or(self.history.conversation.user())
                .cloned(),
            opening,
            owner: None,
            restarts: Restarts::default(),
            halt,
            forwarded: false,
            backoff: None,
            deadline: scope.time_left().map(alarm),
            _shift: shift,
            scope,
        });
        *lock(&self.seat.running) = Some(run);
    }

    fn owner_post(&self, scope: &Arc<RunContext>) -> Arc<Invocation> {
        let conversation = &self.history.conversation;
        let chosen = scope
            .info
            .params
            .agent
            .as_ref()
            .filter(|_| conversation.turn_id() != Some(&scope.run().retype()));
        let plan = self
            .seat
            .shared
            .team
            .owner(chosen.or(conversation.owner()))
            .clone();
        Invocation::owner(
            scope.clone(),
            plan,
            conversation.invocation(&scope.run().retype()).retype(),
        )
    }

    /// Sends the conversation to a new actor for the agent that owns it, unless the run is over or
    /// is to be.
    async fn launch(&mut self, resumed: bool) -> Result<(), Error> {
        let Some(Active { scope, halt, .. }) = &self.active else {
            return Ok(());
        };
        let conversation = &self.history.conversation;
        if conversation.turn_id() == Some(&scope.run().retype()) && !conversation.is_open() {
            return self.finish().await;
        }
        if let Some(ending) = halt.clone() {
            return Box::pin(self.close(ending)).await;
        }
        let (post, writers) = (self.owner_post(scope), self.hold()?.writers.clone());
        let Some(active) = &mut self.active else {
            return Ok(());
        };
        let spawned = agent::spawn(
            post.clone(),
            self.myself.get_cell(),
            writers,
            active.restarts.count(),
        );
        let owner = spawned.await.map_err(|_| Error::ShutDown)?;
        let conversation = Box::new(std::mem::take(&mut self.history.conversation));
        (active.post, active.state, active.forwarded) = (post, conversation.state().clone(), false);
        owner
            .actor
            .cast(AgentMessage::Take {
                conversation,
                opening: active.opening.clone(),
                resumed,
            })
            .ok();
        active.owner = Some(owner);
        Ok(())
    }

    /// Ends the run while no agent has its conversation.
    async fn close(&mut self, ending: Ending) -> Result<(), Error> {
        let finished = self.finished_subagents().await?;
        let Some(Active {
            scope,
            post,
            opening,
            ..
        }) = &mut self.active
        else {
            return Ok(());
        };
        let (scope, post) = (scope.clone(), post.clone());
        let conversation = std::mem::take(&mut self.history.conversation);
        let (conversation, step) =
            Machine::close(conversation, &*post.plan, opening.take(), finished, ending);
        let notice = conversation
            .finished_run(&self.seat.id)
            .filter(|_| scope.is_reported())
            .map(Box::new);
        let writing = Commit {
            notice,
            ..Commit::of(step.records)
        };
        self.history.conversation = conversation;
        self.write(|_| async move {
            scope
                .commit(&post.log, writing)
                .await
                .map(|()| scope.emit(&post.source, step.events))
        })
        .await?;
        self.finish().await
    }

    /// The results that the owner had not committed itself. A damaged one must not keep the run
    /// from being closed.
    async fn finished_subagents(&mut self) -> Result<Vec<(CallId, CallResult)>, Error> {
        let mut finished = Vec::new();
        for call in self.history.conversation.unfinished_calls() {
            match replay::subagent(
                &*self.seat.shared.store,
                &self.seat.id,
                &call,
                State::default(),
            )
            .await
            {
                Ok(child) => finished.extend(child.final_result().map(|result| (call, result))),
                Err(StoreError::Damaged(_)) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(finished)
    }

    /// The run has ended, or waits for approval.
    async fn finish(&mut self) -> Result<(), Error> {
        let Some(Active {
            scope,
            halt,
            _shift,
            ..
        }) = self.active.take()
        else {
            return Ok(());
        };
        // Those that it began while the cancel was on its way.
        if halt == Some(Ending::Cancelled) {
            self.cancel_tasks(&|run| run == &**scope.run()).await?;
        }
        scope.ledger().forget_cancels(&scope.run().retype());
        let outcome = scope.ledger().outcome(
            &self.seat.id,
            &scope.run().retype(),
            &self.history.conversation,
        );
        spans::ended(&scope.span(), &outcome.status, scope.traces_content());
        let mut tickets = self.audience.tickets();
        tickets.retain(|ticket| ticket.run() == *scope.run());
        for (outcome, ticket) in std::iter::repeat_n(outcome, tickets.len()).zip(tickets) {
            self.report(ticket, outcome, None);
        }
        Ok(())
    }

    pub(super) async fn halt(&mut self, ending: Ending) -> Result<(), Error> {
        let Some(active) = &mut self.active else {
            return Ok(());
        };
        active.halt = Some(ending.clone());
        active.send(Input::Halt(ending));
        if active.backoff.take().is_some() {
            self.recover().await
        } else {
            Ok(())
        }
    }

    pub(super) async fn out_of_time(&mut self, run: &Id) -> Result<(), Error> {
        let Some(active) = self
            .active
            .as_mut()
            .filter(|active| active.scope.run() == run)
        else {
            return Ok(());
        };
        let (Some(_), Some((_, reason))) = (active.deadline.take(), active.scope.time_left())
        else {
            return Ok(());
        };
        if self.seat.shared.limits.last_answer {
            active.deadline = Some(Timer::set(
                &self.myself,
                GRACE,
                ThreadMessage::OutOfTime(run.clone()),
            ));
        }
        let ending = active.halt.clone().unwrap_or_else(|| reason.into());
        self.halt(ending).await
    }

    pub(super) async fn owner_left(
        &mut self,
        ChildExit { state, cause, .. }: ChildExit<AgentState>,
    ) -> Result<(), Error> {
        let report = state.and_then(AgentState::into_report);
        let Some(active) = &mut self.active else {
            return Ok(());
        };
        let Some(owner) = active.owner.take() else {
            return Ok(());
        };
        owner.ended.clone().wait().await;
        let (exit, conversation) = match report {
            Some((Report::Exit(exit), conversation)) => (exit, conversation),
            Some((Report::StoreFailed(error), _)) => return Err(error.into()),
            Some((Report::Refused(..), _)) | None => {
                owner.note_death(&active.post, &cause);
                return Box::pin(self.owner_died(cause)).await;
            }
        };
        (self.history.conversation, active.opening) = (conversation, None);
        let has_news = active.halt.is_some()
            || active.forwarded
                && !active
                    .scope
                    .ledger()
                    .only_waits(&active.scope.run().retype());
        self.sync_tasks().await?;
        match exit {
            Exit::HandedOff => self.launch(false).await,
            Exit::Paused if has_news => self.launch(true).await,
            Exit::Paused | Exit::Ended => self.finish().await,
        }
    }

    async fn owner_died(&mut self, cause: String) -> Result<(), Error> {
        let (Some(active), shared) = (&mut self.active, &self.seat.shared) else {
            return Ok(());
        };
        let agent = active.post.source.agent.clone();
        match (active.restarts.next(&shared.limits), &active.halt) {
            (_, Some(_)) => {}
            (None, None) => active.halt = Some(Ending::Failed(Error::Crashed { agent, cause })),
            (Some(delay), None) => {
                active
                    .scope
                    .emit(&active.post.source, [EventKind::AgentRestarted { cause }]);
                active.backoff = Some(Timer::set(
                    &self.myself,
                    delay,
                    ThreadMessage::Restart(active.scope.run().clone()),
                ));
                return Ok(());
            }
        }
        self.recover().await
    }

    pub(super) async fn restart_owner(&mut self, run: &Id) -> Result<(), Error> {
        let active = self
            .active
            .as_mut()
            .filter(|active| active.scope.run() == run);
        if active.and_then(|active| active.backoff.take()).is_some() {
            self.recover().await
        } else {
            Ok(())
        }
    }

    /// The conversation died with its owner. The journal has it, and knows whose it is.
    async fn recover(&mut self) -> Result<(), Error> {
        self.reload().await?;
        if let Some(active) = &self.active {
            self.history
                .runs
                .entry(active.scope.run().clone())
                .or_insert(self.history.position);
        }
        self.sync_tasks().await?;
        self.launch(true).await
    }
}
