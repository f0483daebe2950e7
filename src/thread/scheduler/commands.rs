//! Checks each command against the view, and says what is to come of it.

use super::{Scheduler, Scheduling};
use crate::id::{InboxId, InvocationId, RunId, WaitId};
use crate::thread::check;
use crate::thread::command::{
    AskCommand, Caller, CancelTarget, Command, IfBusy, Placement, ResumeMode, SteerCommand,
};
use crate::thread::io::{Effect, HolderEffect, Reply};
use crate::thread::screening::{Incoming, Kind};
use crate::thread::waiters::Goal;
use crate::thread::work::Recovery;
use crate::turn::{Ending, InboxItem, Record, TaskSpec, TurnRequest};
use crate::{Error, StoreError};

impl Scheduling<'_> {
    pub(super) fn serve(&mut self, caller: Caller, command: Command) {
        if let Some(work) = &mut self.scheduler.work {
            work.on_request();
        }
        let served = match command {
            Command::Ask(ask) => self.ask(caller, *ask),
            Command::Steer(steer) => self.steer(caller, *steer),
            Command::Resolve(resolve) => self.resolve(caller, resolve),
            Command::Signal(signal) => self.signal(caller, *signal),
            Command::Cancel(target) => self.cancel(caller, target),
            Command::Resume { run, mode } => self.resume(caller, run, mode),
        };
        if let Err(refusal) = served {
            self.push(Effect::Reply(caller.request, refusal));
        }
    }

    fn ask(&mut self, caller: Caller, ask: AskCommand) -> Result<(), Reply> {
        if self.knows(&ask.run) {
            if ask.placement == Placement::AnyNode && self.scheduler.work.is_none() {
                self.acknowledge(caller, ask.run);
                return Ok(());
            }
            return self.resume(caller, Some(ask.run), ResumeMode::Attach);
        }
        // Checked before any middleware sees the message with the other user's state.
        self.check_user(&ask.turn)?;
        if let Some(work) = &mut self.scheduler.work
            && self.rules.takes_over()
            && ask.if_busy != IfBusy::Replace
            && work.is_left_over(self.view)
        {
            work.take_over(self.view, self.rules, &mut self.scheduler.effects);
        }
        let turn = self.mark_answer(ask.turn)?;
        if ask.if_busy == IfBusy::Refuse && self.would_queue(&turn) {
            return Err(check::busy(self.rules).into());
        }
        self.scheduler.screening.enqueue(Incoming {
            id: ask.run,
            kind: Kind::Turn(ask.placement),
            turn,
            callers: vec![caller],
        });
        Ok(())
    }

    fn would_queue(&self, turn: &TurnRequest) -> bool {
        let merges = turn.answers.is_some() || self.view.is_woken_by(turn, self.rules.now());
        let is_busy = self.progress().is_busy() || self.view.is_sleeping();
        is_busy && !merges || !self.scheduler.screening.is_empty()
    }

    fn steer(&mut self, caller: Caller, steer: SteerCommand) -> Result<(), Reply> {
        self.check_user(&steer.message)?;
        if self.view.knows_message(&steer.id.clone().into()) {
            self.push(Effect::Reply(caller.request, Reply::Stored));
            return Ok(());
        }
        if self.scheduler.screening.join(&steer.id, caller) {
            return Ok(());
        }
        self.scheduler.screening.enqueue(Incoming {
            id: steer.id,
            kind: Kind::Steering(steer.to),
            turn: steer.message,
            callers: vec![caller],
        });
        Ok(())
    }

    fn cancel(&mut self, caller: Caller, target: CancelTarget) -> Result<(), Reply> {
        match target {
            CancelTarget::Thread => self.cancel_runs(caller, |_| true),
            CancelTarget::Run(run) if !self.knows(&run) => {
                return Err(check::no_such_run(self.rules, Some(&run)).into());
            }
            CancelTarget::Run(run) => {
                let run = self.view.runs().merged(run);
                self.cancel_runs(caller, |other| *other == run);
            }
            CancelTarget::RunOf { request, run } => {
                let run = run.or_else(|| self.run_of(request));
                let run = run.map(|run| self.view.runs().merged(run));
                self.cancel_runs(caller, |other| Some(other) == run.as_ref());
            }
            CancelTarget::Call(call) if self.is_open(&call) => {
                // A wait's id stands for its call.
                let call = WaitId::new(call).call().invocation();
                let item = InboxItem::CancelCall(call.clone());
                self.post_for_call(caller, &call, InboxId::generate(), item);
                self.push(Effect::Accept(caller.request));
            }
            // The cancel took effect before the restart.
            CancelTarget::Call(call) if caller.is_repeat => {
                return self.resume(caller, Some(call.run()), ResumeMode::Attach);
            }
            CancelTarget::Call(call) => return Err(check::no_such_call(self.rules, &call).into()),
        }
        Ok(())
    }

    /// The stored cancel names its runs, so that it cannot hit one that comes later.
    fn cancel_runs(&mut self, caller: Caller, is_chosen: impl Fn(&RunId) -> bool) {
        let Scheduler {
            screening, effects, ..
        } = self.scheduler;
        for message in screening.remove(&is_chosen, effects) {
            let owner = self.rules.owner(self.view.owner());
            self.reject(message, owner, Ending::Cancelled);
        }
        let queued = self.view.queue().keys();
        let mut runs: Vec<_> = queued
            .chain(self.view.runs().open())
            .chain(self.current_run())
            .cloned()
            .collect();
        runs.extend(self.view.open_tasks().map(|task| task.run()));
        runs.retain(&is_chosen);
        runs.sort();
        runs.dedup();
        if !runs.is_empty() {
            self.push(Effect::Post(
                InboxId::generate(),
                InboxItem::Cancel(runs.clone()),
            ));
        }
        // No caller follows the turns that a waiting run held back, and they must still begin.
        if let Some(work) = &mut self.scheduler.work
            && work.is_postponed(self.view)
            && !work.is_left_over(self.view)
            && self.view.queue().keys().any(|run| !is_chosen(run))
        {
            work.resume_all(self.view);
        }
        self.scheduler.waiters.cancel(self.view, is_chosen);
        self.scheduler.waiters.add(caller, Goal::Cancelled(runs));
    }

    pub(super) fn post_for_call(
        &mut self,
        caller: Caller,
        call: &InvocationId,
        id: InboxId,
        item: InboxItem,
    ) {
        self.push(Effect::Attach(caller.request, call.run()));
        self.push(Effect::Post(id, item));
        self.scheduler.waiters.add(caller, Goal::of_call(call));
        if let Some(work) = &mut self.scheduler.work {
            work.resume_for(call);
        }
    }

    pub(super) fn resume(
        &mut self,
        caller: Caller,
        run: Option<RunId>,
        mode: ResumeMode,
    ) -> Result<(), Reply> {
        let is_holder = self.scheduler.work.is_some();
        if !is_holder && matches!(mode, ResumeMode::Adopt | ResumeMode::Restart) {
            return Err(check::busy(self.rules).into());
        }
        let run = run.or_else(|| self.default_run(mode));
        let run = run.map(|run| self.view.runs().merged(run));
        let Some(run) = run.clone().filter(|run| self.knows(run)) else {
            return Err(check::no_such_run(self.rules, run.as_ref()).into());
        };
        if self.scheduler.screening.join(&run, caller) {
            return Ok(());
        }
        let reopens = mode == ResumeMode::Retry && self.view.runs().may_reopen(&run);
        if is_holder && reopens {
            // The record that reopens the run has the caller's first event.
            self.push(Effect::Attach(caller.request, run.clone()));
        }
        self.carry_on(&run, mode)?;
        if !is_holder && reopens {
            self.scheduler.retries.push((caller, run));
        } else {
            self.attach(caller, run);
        }
        Ok(())
    }

    /// The run that a caller means who names none.
    fn default_run(&self, mode: ResumeMode) -> Option<RunId> {
        let runs = self.view.runs();
        let queued = self.view.queue().keys().next();
        // A parked run stays so. What there is to adopt is a turn that was sent since.
        let adopted = queued.filter(|_| mode == ResumeMode::Adopt && self.view.is_parked());
        adopted
            .or(self.current_run())
            .or(runs.open())
            .or(queued)
            .or(runs.latest())
            .cloned()
    }

    /// Has the holder carry the thread's work on, for a caller who follows `run`.
    fn carry_on(&mut self, run: &RunId, mode: ResumeMode) -> Result<(), Error> {
        let Self { view, rules, .. } = *self;
        let Scheduler {
            work: Some(work),
            effects,
            ..
        } = self.scheduler
        else {
            return Ok(());
        };
        let is_queued = view.queue().contains_key(run);
        // An old run's outcome is no reason to disturb what came after it.
        if !is_queued && view.runs().latest() != Some(run) {
            work.attend_to_waits();
            return Ok(());
        }
        let recovery = match mode {
            ResumeMode::Attach | ResumeMode::Adopt => work.recover(view, rules, effects),
            ResumeMode::Retry => work.unpark(view, rules, effects),
            ResumeMode::Restart => Recovery::Allowed,
        };
        match recovery {
            // The turn may be a new message from another node, and parked work gives way to that.
            Recovery::Parked if is_queued && rules.is_clustered() => work.skip_parked(view),
            Recovery::Parked => {
                return Err(Error::Parked {
                    thread: rules.thread().into(),
                });
            }
            Recovery::Allowed
                if mode == ResumeMode::Retry && view.runs().may_reopen(run) && !work.is_busy() =>
            {
                effects.push(HolderEffect::Record(Record::Reopened));
                work.resume_reopened();
            }
            Recovery::Allowed => work.resume_all(view),
        }
        Ok(())
    }

    /// Ties a caller to a run that is stored, or is about to be opened.
    pub(super) fn attach(&mut self, caller: Caller, run: RunId) {
        let is_stored = self.view.knows(&run);
        self.wait_for_run(caller, run);
        self.push(if is_stored {
            Effect::Accept(caller.request)
        } else {
            Effect::AcceptOnceOpened(caller.request)
        });
    }

    pub(super) fn wait_for_run(&mut self, caller: Caller, run: RunId) {
        self.push(Effect::Attach(caller.request, run.clone()));
        self.scheduler.waiters.add(caller, Goal::Run(run));
    }

    /// Answers a caller who waits only until its turn is stored.
    pub(super) fn acknowledge(&mut self, caller: Caller, run: RunId) {
        self.push(Effect::Attach(caller.request, run));
        self.push(Effect::Reply(caller.request, Reply::Stored));
    }

    /// Callers who followed the thread from its journal now need this node to do the work.
    pub(super) fn on_claimed(&mut self, tasks: Vec<TaskSpec>) {
        self.scheduler
            .work
            .insert(Box::default())
            .tasks
            .add_found(tasks);
        self.scheduler.waiters.follow_merges(self.view);
        let waiters = self.scheduler.waiters.goals();
        let waiters: Vec<_> = waiters
            .map(|(request, goal)| (request, goal.clone()))
            .collect();
        for (request, goal) in waiters {
            if let Err(refusal) = self.adopt_goal(&goal) {
                self.scheduler.waiters.remove(request);
                self.push(Effect::Reply(request, refusal.into()));
            }
        }
        for (caller, run) in std::mem::take(&mut self.scheduler.retries) {
            self.serve(
                caller,
                Command::Resume {
                    run: Some(run),
                    mode: ResumeMode::Retry,
                },
            );
        }
    }

    fn adopt_goal(&mut self, goal: &Goal) -> Result<(), Error> {
        // Another node has ended the run and deleted the thread.
        if goal.run().is_some_and(|run| !self.view.knows(&run)) {
            return Err(StoreError::Fenced(self.rules.thread().into()).into());
        }
        match (goal, &mut self.scheduler.work) {
            (Goal::Run(run), _) if !self.view.is_cancelled(run) => {
                self.carry_on(run, ResumeMode::Attach)?;
            }
            (Goal::Task(_), Some(work)) => {
                work.take_over(self.view, self.rules, &mut self.scheduler.effects);
            }
            _ => {}
        }
        Ok(())
    }
}
