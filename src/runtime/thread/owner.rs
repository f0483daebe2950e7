//! The run at work: sends the conversation to its owner, on to the next after a handoff, and again after a crash.

use std::sync::Arc;

use super::{ThreadMessage, ThreadState, Turn};
use crate::agent::RunInfo;
use crate::runtime::agent::{self, AgentMessage, AgentState, Post, Report, Ward};
use crate::runtime::replay;
use crate::runtime::restart::{Departure, Restarts};
use crate::runtime::scope::{Commit, Scope};
use crate::runtime::shared::OwnedTask;
use crate::runtime::ticket::Ticket;
use crate::turn::{Ending, Exit, Id, Input, Ledger, Machine, Opening};
use crate::util::lock;
use crate::{Error, EventKind, Outcome, State, Status, StopReason};

pub(super) struct Active {
    pub(super) scope: Arc<Scope>,
    pub(super) post: Arc<Post>,
    /// The thread's state when the owner was given the conversation.
    pub(super) state: State,
    /// Kept in case the first owner dies before it has committed it.
    opening: Option<Opening>,
    owner: Option<Ward>,
    restarts: Restarts,
    /// How the run is to end, whoever owns it by then.
    halt: Option<Ending>,
    /// A decision was sent to the owner, who may have paused before reading it.
    nudged: bool,
    backoff: Option<OwnedTask>,
    deadline: Option<OwnedTask>,
}

impl Active {
    /// Passes a decision on. An owner that starts later reads it from the ledger.
    pub(super) fn nudge(&mut self, decided: Input) {
        self.nudged = true;
        self.send(decided);
    }

    fn send(&self, input: Input) {
        if let Some(owner) = &self.owner {
            owner.actor.cast(AgentMessage::Input(input)).ok();
        }
    }

    /// Stops the run without ending it, and gives its tickets.
    pub(super) fn abandon(self) -> Vec<Arc<Ticket>> {
        if let Some(owner) = &self.owner {
            owner.actor.kill();
        }
        std::mem::take(&mut self.scope.audience())
    }
}

impl ThreadState {
    pub(super) async fn begin(&mut self, Turn { run, question, tickets }: Turn) -> Result<(), Error> {
        let scope = self.scope(self.run_info(run.clone(), &question), Ledger::default())?;
        tickets.into_iter().for_each(|ticket| scope.admit(ticket));
        self.history.runs.insert(run.clone(), self.history.position);
        self.activate(scope, Some(question.into_opening(run)));
        self.launch(false).await
    }

    /// The scope of the run that the journal leaves open, if there is one.
    pub(super) async fn open_run(&mut self) -> Result<Option<Arc<Scope>>, Error> {
        let conversation = &self.history.conversation;
        let Some(run) = conversation.turn_id().filter(|_| conversation.is_open()).cloned() else { return Ok(None) };
        let (shared, thread) = (&self.seat.shared, self.seat.id.clone());
        let origin = conversation.origin().cloned().unwrap_or_default();
        let after = self.history.runs.get(&run).copied().unwrap_or_default();
        let mut ledger = replay::ledger(&*shared.store, &thread, &run, after).await?;
        for (approval, decision) in &self.decisions {
            ledger.decide(approval, decision.clone());
        }
        Ok(Some(self.scope(RunInfo { thread, run, origin, host: shared.host.clone() }, ledger)?))
    }

    /// Carries an open run on, or ends it with `halt`.
    pub(super) async fn take_up(&mut self, scope: Arc<Scope>, halt: Option<Ending>) -> Result<(), Error> {
        let still_waits = self.history.conversation.is_paused() && scope.ledger().only_waits();
        self.activate(scope, None).halt = halt.clone();
        if still_waits && halt.is_none() {
            self.finish();
            return Ok(());
        }
        self.launch(true).await
    }

    /// Closes an interrupted or waiting run so that the next can begin. Returns false if it waits for an operator,
    /// which a new message must not undo.
    pub(super) async fn make_way(&mut self) -> Result<bool, Error> {
        let Some(scope) = self.open_run().await? else { return Ok(true) };
        let approvals: Vec<_> = scope.ledger().undecided().cloned().collect();
        if approvals.iter().any(|approval| approval.reserved) {
            for ticket in self.queue.iter_mut().flat_map(|turn| turn.tickets.drain(..)) {
                let outcome = Outcome { approvals: approvals.clone(), ..ticket.outcome(Status::Waiting) };
                self.outcomes.push((ticket, outcome));
            }
            return Ok(false);
        }
        self.take_up(scope, Some(Ending::Superseded)).await.map(|()| true)
    }

    fn scope(&self, info: RunInfo, ledger: Ledger) -> Result<Arc<Scope>, Error> {
        Ok(Scope::new(self.seat.shared.clone(), info, self.hold()?.journal.clone(), ledger))
    }

    fn activate(&mut self, scope: Arc<Scope>, opening: Option<Opening>) -> &mut Active {
        let (shared, run) = (&self.seat.shared, scope.run().clone());
        let time_left = shared.limits.time.map(|limit| limit.saturating_sub(scope.worked()));
        let deadline = time_left.map(|left| shared.remind(&self.myself, left, ThreadMessage::OutOfTime(run.clone())));
        *lock(&self.seat.running) = Some(run);
        self.disposable = false;
        let (post, state) = (self.owner_post(&scope), self.history.conversation.state().clone());
        let (restarts, nudged) = Default::default();
        self.active.insert(Active {
            scope,
            post,
            state,
            opening,
            owner: None,
            restarts,
            halt: None,
            nudged,
            backoff: None,
            deadline,
        })
    }

    fn owner_post(&self, scope: &Arc<Scope>) -> Arc<Post> {
        let conversation = &self.history.conversation;
        let plan = self.seat.shared.roster.owner(conversation.owner()).clone();
        Post::owner(scope.clone(), plan, conversation.invocation(scope.run()))
    }

    /// Sends the conversation to a new actor for the agent that owns it, unless the run is over or is to be.
    async fn launch(&mut self, resumed: bool) -> Result<(), Error> {
        let Some(Active { scope, halt, .. }) = &self.active else { return Ok(()) };
        let conversation = &self.history.conversation;
        if conversation.turn_id() == Some(scope.run()) && !conversation.is_open() {
            self.finish();
            return Ok(());
        }
        if let Some(ending) = halt.clone() {
            return self.close(ending).await;
        }
        let (post, writers) = (self.owner_post(scope), self.hold()?.writers.clone());
        let Some(active) = &mut self.active else { return Ok(()) };
        let spawned = agent::spawn(post.clone(), self.myself.get_cell(), writers, active.restarts.count());
        let owner = spawned.await.map_err(|_| Error::ShutDown)?;
        let conversation = Box::new(std::mem::take(&mut self.history.conversation));
        (active.post, active.state, active.nudged) = (post, conversation.state().clone(), false);
        owner.actor.cast(AgentMessage::Take { conversation, opening: active.opening.clone(), resumed }).ok();
        active.owner = Some(owner);
        Ok(())
    }

    /// Ends the run while no agent has its conversation.
    async fn close(&mut self, ending: Ending) -> Result<(), Error> {
        let Some(Active { scope, post, opening, .. }) = &mut self.active else { return Ok(()) };
        let (scope, post) = (scope.clone(), post.clone());
        let conversation = std::mem::take(&mut self.history.conversation);
        let (conversation, step) = Machine::close(conversation, post.plan.name(), opening.take(), ending);
        self.history.conversation = conversation;
        let commit = Commit { records: step.records, events: step.events, ..Commit::default() };
        self.write(|_| async move { scope.commit(&post.log, &post.source, commit).await }).await?;
        self.finish();
        Ok(())
    }

    /// The run has ended, or waits for approval.
    fn finish(&mut self) {
        let Some(active) = self.active.take() else { return };
        let (scope, conversation) = (active.scope.clone(), &self.history.conversation);
        let outcome = scope.ledger().outcome(&self.seat.id, scope.run(), conversation);
        self.disposable = self.is_throwaway();
        self.decisions.clear();
        self.outcomes.extend(active.abandon().into_iter().map(|ticket| (ticket, outcome.clone())));
    }

    /// Whether the thread's only run has ended and asked to leave nothing behind.
    pub(super) fn is_throwaway(&self) -> bool {
        let conversation = &self.history.conversation;
        conversation.origin().is_some_and(|origin| origin.throwaway) && !conversation.is_open() && self.queue.is_empty()
    }

    pub(super) async fn halt(&mut self, ending: Ending) -> Result<(), Error> {
        let Some(active) = &mut self.active else { return Ok(()) };
        let ending = active.halt.get_or_insert(ending).clone();
        active.send(Input::Halt(ending));
        if active.backoff.take().is_some() { self.recover().await } else { Ok(()) }
    }

    pub(super) async fn out_of_time(&mut self, run: &Id) -> Result<(), Error> {
        let Some(active) = self.active.as_mut().filter(|active| active.scope.run() == run) else { return Ok(()) };
        let (Some(_), Some(limit)) = (active.deadline.take(), self.seat.shared.limits.time) else { return Ok(()) };
        self.halt(StopReason::Time { milliseconds: limit.as_millis().try_into().unwrap_or(u64::MAX) }.into()).await
    }

    pub(super) async fn owner_left(
        &mut self,
        Departure { actor, state, cause }: Departure<AgentState>,
    ) -> Result<(), Error> {
        let report = state.and_then(AgentState::into_report);
        let Some(active) = &mut self.active else { return Ok(()) };
        let Some(owner) = active.owner.take_if(|owner| owner.actor.get_id() == actor) else { return Ok(()) };
        owner.ended.wait().await;
        let (exit, conversation) = match report {
            Some((Report::Exit(exit), conversation)) => (exit, conversation),
            Some((Report::StoreFailed(error), _)) => return Err(error.into()),
            Some((Report::Refused(_), _)) | None => return self.owner_died(cause).await,
        };
        (self.history.conversation, active.opening) = (conversation, None);
        match exit {
            Exit::HandedOff => self.launch(false).await,
            Exit::Paused if active.halt.is_some() || active.nudged && !active.scope.ledger().only_waits() => {
                self.launch(true).await
            }
            Exit::Paused | Exit::Ended => {
                self.finish();
                Ok(())
            }
        }
    }

    async fn owner_died(&mut self, cause: String) -> Result<(), Error> {
        let (Some(active), shared) = (&mut self.active, &self.seat.shared) else { return Ok(()) };
        let agent = active.post.source.agent.clone();
        tracing::warn!(thread = &*self.seat.id, agent, cause, "an agent died");
        match (active.restarts.next(&shared.limits), &active.halt) {
            (_, Some(_)) => {}
            (None, None) => active.halt = Some(Ending::Failed(Error::Crashed { agent, cause })),
            (Some(delay), None) => {
                active.scope.emit(&active.post.source, [EventKind::AgentRestarted { cause }]);
                active.backoff =
                    Some(shared.remind(&self.myself, delay, ThreadMessage::Restart(active.scope.run().clone())));
                return Ok(());
            }
        }
        self.recover().await
    }

    pub(super) async fn restart_owner(&mut self, run: &Id) -> Result<(), Error> {
        let active = self.active.as_mut().filter(|active| active.scope.run() == run);
        if active.and_then(|active| active.backoff.take()).is_some() { self.recover().await } else { Ok(()) }
    }

    /// The conversation died with its owner. The journal has it, and knows whose it is.
    async fn recover(&mut self) -> Result<(), Error> {
        self.reload().await?;
        if let Some(active) = &self.active {
            self.history.runs.entry(active.scope.run().clone()).or_insert(self.history.position);
        }
        self.launch(true).await
    }
}
