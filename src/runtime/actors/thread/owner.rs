//! The conversation, and the agent that owns it: lends it to that agent, on to the next after a
//! handoff, and again from the journal after a crash.

use std::sync::Arc;
use std::time::Duration;

use ractor::ActorId;

use crate::id::{CallId, LogId};
use crate::journal::Commit;
use crate::runtime::actors::agent::{self, AgentSpec, Invocation, Report};
use crate::runtime::protocol::AgentMessage;
use crate::runtime::run_context::{ClaimContext, ClockGuard, RunContext};
use crate::runtime::supervise::{Cause, Children, Due, Verdict};
use crate::telemetry::spans;
use crate::thread::{Input, OwnerExit};
use crate::turn::{self, Attempt, CallResult, Conversation, Ending, Envelope, Exit, Expense};
use crate::turn::{Machine, Opening, Record, TaskSpec};
use crate::{Error, Outcome, State, StoreError};

/// How long a last answer may take once the run's time is up.
const GRACE: Duration = Duration::from_mins(1);

pub(super) struct Owner {
    claim: Arc<ClaimContext>,
    conversation: Slot,
    run: Option<ActiveRun>,
    /// At most one child, for as long as the conversation is lent or is to be lent again.
    agent: Children<(), AgentSpec>,
}

enum Slot {
    AtRest(Box<Conversation>),
    /// An agent has it, and was given it with this state.
    Lent(State),
}

struct ActiveRun {
    context: Arc<RunContext>,
    /// Kept in case the first owner dies before it has committed it.
    opening: Option<Opening>,
    attempt: Attempt,
    is_halting: bool,
    _clock: ClockGuard,
}

impl Owner {
    pub(super) fn new(claim: Arc<ClaimContext>, conversation: Box<Conversation>) -> Self {
        let agent = Children::new(
            &claim.actor,
            claim.alive.clone(),
            claim.runtime.restart_policy(),
        );
        Self {
            claim,
            conversation: Slot::AtRest(conversation),
            run: None,
            agent,
        }
    }

    /// The thread's state, as the owner was given it if it is at work.
    pub(super) fn state(&self) -> State {
        match &self.conversation {
            Slot::AtRest(conversation) => conversation.state().clone(),
            Slot::Lent(state) => state.clone(),
        }
    }

    pub(super) fn run(&self) -> Option<&Arc<RunContext>> {
        self.run.as_ref().map(|run| &run.context)
    }

    pub(super) fn into_conversation(self) -> Option<Box<Conversation>> {
        match self.conversation {
            Slot::AtRest(conversation) => Some(conversation),
            Slot::Lent(_) => None,
        }
    }

    fn at_rest(&mut self) -> &mut Conversation {
        match &mut self.conversation {
            Slot::AtRest(conversation) => conversation,
            Slot::Lent(_) => unreachable!("the scheduler waits until the owner has left"),
        }
    }

    /// The background tasks whose results the conversation at rest has not read.
    pub(super) fn tasks(&mut self) -> Vec<TaskSpec> {
        self.at_rest().tasks().values().cloned().collect()
    }

    fn lend(&mut self) -> Box<Conversation> {
        let conversation = std::mem::take(self.at_rest());
        self.conversation = Slot::Lent(conversation.state().clone());
        Box::new(conversation)
    }

    /// Commits a record of the thread's own to the main log.
    pub(super) async fn record(&mut self, record: Record) -> Result<(), StoreError> {
        let conversation = self.at_rest();
        conversation
            .apply(&record)
            .map_err(|fault| StoreError::Damaged(fault.into()))?;
        let envelope = Envelope::new(LogId::main(), conversation.source(), record);
        self.claim.journal.commit(Commit::of(vec![envelope])).await
    }

    pub(super) fn activate(
        &mut self,
        context: Arc<RunContext>,
        opening: Option<Opening>,
        clock: ClockGuard,
    ) {
        let attempt = if opening.is_some() {
            Attempt::First
        } else {
            Attempt::Resumed
        };
        self.run = Some(ActiveRun {
            context,
            opening,
            attempt,
            is_halting: false,
            _clock: clock,
        });
    }

    /// Gives the outcome of the active run, which has ended or paused.
    pub(super) fn deactivate(&mut self) -> Option<(Arc<RunContext>, Outcome)> {
        self.agent.remove(&());
        let run = self.run.take()?;
        let context = run.context.clone();
        let outcome = self.at_rest().outcome(&context.info.thread, context.id());
        spans::ended(&context.span(), &outcome.status, context.traces_content());
        Some((context, outcome))
    }

    /// The agent that the conversation names, or that a new turn does.
    fn invocation(&mut self, run: &Arc<RunContext>) -> Arc<Invocation> {
        let conversation = self.at_rest();
        let is_new = !conversation.is_turn_of(run.id());
        let chosen = run.info.params.agent.as_ref().filter(|_| is_new);
        let agent = run.runtime().team.owner(chosen.or(conversation.owner()));
        let id = conversation.owner_invocation().filter(|_| !is_new);
        let id = id.unwrap_or_else(|| run.id().owner(0));
        let agent = match &run.info.params.client_tools {
            Some(tools) => agent.with_client_tools(tools, id.handoffs() == Some(0)),
            None => agent.clone(),
        };
        Invocation::owner(run.clone(), agent, &id)
    }

    /// Lends the conversation to a new actor.
    pub(super) async fn start(&mut self) -> Result<(), Error> {
        let Some(run) = &self.run else { return Ok(()) };
        let context = run.context.clone();
        let opening = run.opening.clone();
        let attempt = run.attempt;
        let spec = AgentSpec::owner(self.invocation(&context));
        match self.agent.get_mut(&()) {
            // After a crash, so that its restarts go on counting.
            Some(last) => *last = spec,
            None => self.agent.insert((), spec),
        }
        self.agent
            .start(&(), agent::spawn)
            .await
            .map_err(|_| Error::ShutDown)?;
        if let Some((time_left, _)) = context.time_left() {
            self.agent.set_due(&(), Due::Deadline, time_left);
        }
        let conversation = self.lend();
        self.agent.send(
            &(),
            AgentMessage::Take {
                conversation,
                opening: opening.map(Box::new),
                attempt,
            },
        );
        Ok(())
    }

    /// Sends the owner an input. One that has no actor now reads what matters from the view later.
    pub(super) fn send(&self, input: turn::Input) {
        self.agent.send(&(), AgentMessage::input(input));
    }

    pub(super) fn charge(&self, expenses: Vec<Expense>) {
        let Some(run) = self.run() else { return };
        run.charge_unreserved(&expenses);
        for expense in expenses {
            self.send(turn::Input::Consulted(expense));
        }
    }

    pub(super) async fn halt(&mut self, ending: Ending) -> Result<Vec<Input>, StoreError> {
        if let Some(run) = &mut self.run {
            run.is_halting = true;
        }
        if self.agent.actor(&()).is_some() {
            self.send(turn::Input::Halt(ending));
            return Ok(Vec::new());
        }
        // The owner has crashed, and there is no need to wait for its restart.
        self.agent.remove(&());
        self.recover(OwnerExit::Gone).await
    }

    /// Ends the active run while no agent has its conversation.
    pub(super) async fn close(&mut self, ending: Ending) -> Result<(), StoreError> {
        let finished = self.finished_subagents().await?;
        let Some(run) = &mut self.run else {
            return Ok(());
        };
        let context = run.context.clone();
        let opening = run.opening.take();
        let invocation = self.invocation(&context);
        let conversation = *self.lend();
        let (conversation, step) =
            Machine::close(conversation, &*invocation.agent, opening, finished, ending);
        let commit = Commit {
            finished: context.finished(&conversation),
            ..Commit::of(invocation.envelopes(step.records))
        };
        self.conversation = Slot::AtRest(Box::new(conversation));
        self.claim.journal.commit(commit).await
    }

    /// The results that only the subagents' own records hold.
    async fn finished_subagents(&mut self) -> Result<Vec<(CallId, CallResult)>, StoreError> {
        let mut finished = Vec::new();
        for call in self.at_rest().unfinished_calls() {
            match self
                .claim
                .read_log(&call.clone().into(), State::default())
                .await
            {
                Ok(subagent) => {
                    finished.extend(subagent.final_result().map(|result| (call, result)))
                }
                // A damaged record must not keep the run from being closed.
                Err(StoreError::Damaged(_)) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(finished)
    }

    pub(super) fn supervises(&self, actor: ActorId) -> bool {
        self.agent.key_of(actor).is_some()
    }

    pub(super) async fn on_exit(
        &mut self,
        report: Option<Report>,
        cause: &Cause,
    ) -> Result<Vec<Input>, StoreError> {
        let verdict = self.agent.on_exit(&(), Report::exit_kind(report.as_ref()));
        let Some(run) = &mut self.run else {
            return Ok(Vec::new());
        };
        if let Some(Report::Exit(exit, conversation)) = report {
            run.opening = None;
            run.attempt = if exit == Exit::HandedOff {
                Attempt::First
            } else {
                Attempt::Resumed
            };
            let exit = if exit == Exit::Paused {
                OwnerExit::Paused
            } else {
                OwnerExit::Gone
            };
            return Ok(self.take_back(conversation, exit));
        }
        run.attempt = Attempt::Resumed;
        if let Some(Verdict::GaveUp(spec)) = verdict {
            spec.note_crash(cause);
            return self.recover(OwnerExit::GaveUp(spec.given_up(cause))).await;
        }
        let Some(spec) = self.agent.get(&()) else {
            return Ok(Vec::new());
        };
        spec.note_crash(cause);
        if run.is_halting {
            self.agent.remove(&());
            return self.recover(OwnerExit::Gone).await;
        }
        // Before its run has begun, or once that rests, no reader of the run expects an event.
        self.claim.journal.sync().await?;
        let is_at_work = {
            let view = self.claim.journal.view();
            let id = run.context.id();
            view.runs().open() == Some(id) && !view.runs().is_paused(id)
        };
        if is_at_work {
            spec.record_restart(&self.claim.alive, cause);
        }
        Ok(Vec::new())
    }

    /// Gives the inputs for the restart or the time limit, if one is due.
    pub(super) async fn on_tick(&mut self) -> Result<Vec<Input>, StoreError> {
        let mut inputs = Vec::new();
        while let Some(((), due)) = self.agent.next_due() {
            match due {
                Due::Restart => inputs.extend(self.recover(OwnerExit::Gone).await?),
                Due::Deadline => {
                    if self.claim.runtime.limits.last_answer {
                        self.agent.set_due(&(), Due::Deadline, GRACE);
                    }
                    let limit = self.run().and_then(|run| run.time_left());
                    inputs.extend(limit.map(|(_, reason)| Input::OutOfTime(reason)));
                }
            }
        }
        Ok(inputs)
    }

    /// The conversation died with its owner. The journal has it, and knows whose it is.
    async fn recover(&mut self, exit: OwnerExit) -> Result<Vec<Input>, StoreError> {
        if let Slot::AtRest(_) = self.conversation {
            return Ok(Vec::new());
        }
        let conversation = self
            .claim
            .read_log(&LogId::main(), State::default())
            .await?;
        Ok(self.take_back(Box::new(conversation), exit))
    }

    fn take_back(&mut self, conversation: Box<Conversation>, exit: OwnerExit) -> Vec<Input> {
        self.conversation = Slot::AtRest(conversation);
        vec![Input::TasksFound(self.tasks()), Input::OwnerLeft(exit)]
    }
}
