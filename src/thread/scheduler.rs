//! Takes a thread's inputs, and gives its effects one at a time.

use std::collections::VecDeque;
use std::sync::Arc;

use super::check;
use super::command::{
    AskCommand, Caller, CancelTarget, Command, IfBusy, Placement, RequestId, ResumeMode,
    SteerCommand,
};
use super::io::{Effect, Effects, HolderEffect, Input, Rejection, Reply, Screened};
use super::rules::Rules;
use super::screening::{Incoming, Kind, ScreeningQueue};
use super::view::ThreadView;
use super::waiters::{Goal, Progress, Waiters};
use super::work::{Recovery, Work};
use crate::id::{InboxId, InvocationId, LogId, RunId, WaitId};
use crate::turn::{Decision, Ending, InboxItem, InboxMessage, Record, TaskSpec, TurnRequest};
use crate::{Error, Status, StoreError};

#[derive(Debug, Default)]
pub(crate) struct Scheduler {
    screening: ScreeningQueue,
    waiters: Waiters,
    /// Decisions that have been posted. One from another node may have got there first.
    unconfirmed: VecDeque<(RequestId, WaitId, Decision)>,
    /// Callers of [`ResumeMode::Retry`] whose runs only a holder can reopen.
    retries: Vec<(Caller, RunId)>,
    /// Present while this node holds the thread.
    work: Option<Box<Work>>,
    effects: Effects,
}

impl Scheduler {
    /// Takes one input. Follow it by calls of [`poll`](Self::poll).
    pub(crate) fn handle(&mut self, view: &ThreadView, rules: &dyn Rules, input: Input) {
        let mut step = Step {
            scheduler: self,
            view,
            rules,
        };
        match input {
            Input::Command(caller, command) => step.serve(caller, command),
            Input::Screened(screened) => step.on_screened(*screened),
            Input::Claimed(tasks) => step.on_claimed(tasks),
            input => self.handle_as_holder(view, rules, input),
        }
    }

    fn handle_as_holder(&mut self, view: &ThreadView, rules: &dyn Rules, input: Input) {
        let Some(work) = &mut self.work else { return };
        let effects = &mut self.effects;
        match input {
            Input::Received(item) => {
                if view.queue().contains_key(item.as_str()) {
                    work.take_over(view, rules, effects);
                } else if let Some((call, _)) = view.inbox().commands.get(&item) {
                    work.resume_for(call);
                } else if let Some(runs) = view.inbox().cancels.get(&item) {
                    self.waiters.cancel(view, |run| runs.contains(run));
                }
            }
            Input::Admitted => work.on_admitted(),
            Input::OwnerLeft(exit) => work.on_owner_left(view, exit, effects),
            Input::OutOfTime(reason) => work.on_out_of_time(reason, effects),
            Input::TaskStarted(spec) => work.tasks.add_new(spec),
            Input::TasksFound(specs) => work.tasks.add_found(specs),
            Input::TaskLeft(task) => work.tasks.on_left(view, &task, effects),
            Input::TaskFailed(task, ending) => work.tasks.on_failed(&task, ending),
            Input::ManageTask {
                call,
                task,
                command,
            } => {
                work.tasks
                    .manage(view, rules, (call, task), command, effects);
            }
            Input::ShutDown => work.close(),
            Input::Command(..) | Input::Screened(_) | Input::Claimed(_) => {}
        }
    }

    /// The next effect, or `None` once there is nothing to do but wait for an input.
    pub(crate) fn poll(&mut self, view: &ThreadView, rules: &dyn Rules) -> Option<Effect> {
        if self.effects.is_empty() {
            Step {
                scheduler: self,
                view,
                rules,
            }
            .advance();
        }
        let mut effect = self.effects.pop()?;
        if let Effect::Reject(rejection) = &mut effect {
            rejection
                .requests
                .extend(self.waiters.remove_run(&rejection.run));
        }
        Some(effect)
    }

    /// Whether nothing is at work or on its way in, so that a holder can release the thread.
    pub(crate) fn is_idle(&self) -> bool {
        self.screening.is_empty() && self.work.as_ref().is_none_or(|work| work.is_idle())
    }

    /// Whether any caller waits for what another node makes of the thread.
    pub(crate) fn has_waiters(&self) -> bool {
        !self.waiters.is_empty() || !self.retries.is_empty()
    }

    /// Whether a cancelled run has yet to end. To stop now would leave it looking interrupted.
    pub(crate) fn is_cancelling(&self) -> bool {
        self.work.as_ref().is_some_and(|work| work.is_cancelling())
    }
}

/// The scheduler, with what it reads during one call.
struct Step<'a> {
    scheduler: &'a mut Scheduler,
    view: &'a ThreadView,
    rules: &'a dyn Rules,
}

/// Commands.
impl Step<'_> {
    fn serve(&mut self, caller: Caller, command: Command) {
        if let Some(work) = &mut self.scheduler.work {
            work.on_request();
        }
        let served = match command {
            Command::Ask(ask) => self.ask(caller, *ask),
            Command::Steer(steer) => self.steer(caller, *steer),
            Command::Resolve { wait, decision } => self.resolve(caller, wait, decision),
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
        let is_busy = self.progress().is_busy() || !self.scheduler.screening.is_empty();
        if ask.if_busy == IfBusy::Refuse && is_busy {
            return Err(check::busy(self.rules).into());
        }
        self.scheduler.screening.enqueue(Incoming {
            id: ask.run,
            kind: Kind::Turn(ask.placement),
            turn: ask.turn,
            callers: vec![caller],
        });
        Ok(())
    }

    fn steer(&mut self, caller: Caller, steer: SteerCommand) -> Result<(), Reply> {
        self.check_user(&steer.message)?;
        self.scheduler.screening.enqueue(Incoming {
            id: steer.id,
            kind: Kind::Steering(steer.to),
            turn: steer.message,
            callers: vec![caller],
        });
        Ok(())
    }

    fn resolve(&mut self, caller: Caller, wait: WaitId, decision: Decision) -> Result<(), Reply> {
        let call = InvocationId::from(wait.clone());
        let decision = match check::decision(self.view, self.rules, &wait, decision) {
            Ok(decision) => decision,
            // The decision took effect before the restart.
            Err(_) if caller.is_repeat => {
                return self.resume(caller, Some(call.run()), ResumeMode::Attach);
            }
            Err(refusal) => return Err(refusal),
        };
        let item = InboxItem::Decision(decision.clone());
        self.post_for_call(caller, &call, wait.clone().into(), item);
        self.scheduler
            .unconfirmed
            .push_back((caller.request, wait, decision));
        Ok(())
    }

    fn cancel(&mut self, caller: Caller, target: CancelTarget) -> Result<(), Reply> {
        match target {
            CancelTarget::Thread => self.cancel_runs(caller, |_| true),
            CancelTarget::Run(run) if !self.knows(&run) => {
                return Err(check::no_such_run(self.rules, Some(&run)).into());
            }
            CancelTarget::Run(run) => self.cancel_runs(caller, |other| *other == run),
            CancelTarget::RunOf(request) => {
                let run = self.run_of(request);
                self.cancel_runs(caller, |other| Some(other) == run.as_ref());
            }
            CancelTarget::Call(call) if self.is_open(&call) => {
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
        self.scheduler.waiters.cancel(self.view, is_chosen);
        self.scheduler.waiters.add(caller, Goal::Cancelled(runs));
    }

    fn post_for_call(&mut self, caller: Caller, call: &InvocationId, id: InboxId, item: InboxItem) {
        self.push(Effect::Follow(caller.request, call.run()));
        self.push(Effect::Post(id, item));
        self.scheduler.waiters.add(caller, Goal::of_call(call));
        if let Some(work) = &mut self.scheduler.work {
            work.resume_for(call);
        }
    }

    fn resume(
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
        let Some(run) = run.clone().filter(|run| self.knows(run)) else {
            return Err(check::no_such_run(self.rules, run.as_ref()).into());
        };
        // A repeat is accepted together with the request that it repeats.
        if let Some(message) = self.scheduler.screening.get_mut(&run) {
            message.callers.push(caller);
            return Ok(());
        }
        self.carry_on(&run, mode)?;
        if !is_holder && mode == ResumeMode::Retry && self.view.runs().may_reopen(&run) {
            self.scheduler.retries.push((caller, run));
        } else {
            self.follow(caller, run);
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
    fn follow(&mut self, caller: Caller, run: RunId) {
        let is_stored = self.view.knows(&run);
        self.wait_for_run(caller, run);
        self.push(if is_stored {
            Effect::Accept(caller.request)
        } else {
            Effect::AcceptOnceOpened(caller.request)
        });
    }

    fn wait_for_run(&mut self, caller: Caller, run: RunId) {
        self.push(Effect::Follow(caller.request, run.clone()));
        self.scheduler.waiters.add(caller, Goal::Run(run));
    }

    /// Answers a caller who waits only until its turn is stored.
    fn acknowledge(&mut self, caller: Caller, run: RunId) {
        self.push(Effect::Follow(caller.request, run));
        self.push(Effect::Reply(
            caller.request,
            Reply::Status(Status::Answered),
        ));
    }

    /// Callers who followed the thread from its journal now need this node to do the work.
    fn on_claimed(&mut self, tasks: Vec<TaskSpec>) {
        self.scheduler
            .work
            .insert(Box::default())
            .tasks
            .add_found(tasks);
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

/// Messages that have passed the middleware.
impl Step<'_> {
    fn on_screened(&mut self, screened: Screened) {
        let agent = screened.agent.clone();
        match self.scheduler.screening.finish(screened) {
            Some((message, None)) => self.accept(message),
            Some((message, Some(ending))) => self.reject(message, agent, ending),
            None => {}
        }
    }

    fn accept(&mut self, message: Incoming) {
        let Incoming {
            id,
            kind,
            turn,
            callers,
        } = message;
        // The thread may have become someone's while the message waited.
        let stored = self.check_user(&turn).and_then(|()| match kind {
            Kind::Turn(placement) => self.accept_turn(id, turn, placement, &callers),
            Kind::Steering(to) => self.accept_steering(id, turn, to, &callers),
        });
        if let Err(refusal) = stored {
            for caller in callers {
                self.push(Effect::Reply(caller.request, refusal.clone().into()));
            }
        }
    }

    fn accept_turn(
        &mut self,
        run: RunId,
        turn: TurnRequest,
        placement: Placement,
        callers: &[Caller],
    ) -> Result<(), Error> {
        if turn.replaces || !self.progress().is_busy() {
            check::operator(self.view)?;
        }
        let is_holder = self.scheduler.work.is_some();
        let queued = match &mut self.scheduler.work {
            Some(work) => work.offer_turn(self.view, &run, turn),
            None => Some(turn),
        };
        let Some(turn) = queued else {
            for &caller in callers {
                self.follow(caller, run.clone());
            }
            return Ok(());
        };
        self.push(Effect::Post(run.clone().into(), InboxItem::Ask(turn)));
        for (index, &caller) in callers.iter().enumerate() {
            // The placement is that of the first caller, and not of those who repeated its key.
            if index == 0 && placement == Placement::AnyNode && !is_holder {
                self.acknowledge(caller, run.clone());
            } else {
                self.wait_for_run(caller, run.clone());
                self.push(Effect::Accept(caller.request));
            }
        }
        Ok(())
    }

    fn accept_steering(
        &mut self,
        id: RunId,
        message: TurnRequest,
        to: Option<InvocationId>,
        callers: &[Caller],
    ) -> Result<(), Error> {
        let log = match &to {
            Some(agent) => self.is_open(agent).then(|| agent.log()),
            None => self
                .current_run()
                .or(self.view.runs().open())
                .map(|_| LogId::main()),
        };
        let log = log.ok_or_else(|| check::no_reader(self.rules, to.as_ref()))?;
        check::room_for_message(self.view, self.rules)?;
        self.push(HolderEffect::Charge(message.expenses));
        let message = InboxMessage {
            to: log,
            from: message.params.user,
            text: message.prompt,
            updates: message.updates,
            is_result: false,
        };
        self.push(Effect::Post(id.into(), InboxItem::Message(message)));
        for caller in callers {
            self.push(Effect::Reply(
                caller.request,
                Reply::Status(Status::Answered),
            ));
        }
        Ok(())
    }

    /// Ends a message that middleware has stopped, or that was cancelled on its way in.
    fn reject(&mut self, message: Incoming, agent: Arc<str>, ending: Ending) {
        let requests: Vec<_> = message.requests().collect();
        if let Kind::Turn(_) = message.kind {
            return self.push(Effect::Reject(Box::new(Rejection {
                run: message.id,
                turn: message.turn,
                agent,
                ending,
                was_queued: false,
                requests,
            })));
        }
        self.push(HolderEffect::Charge(message.turn.expenses));
        let status = match ending {
            Ending::Cancelled => Status::Cancelled,
            ending => Status::Failed {
                error: Error::Input(ending.refusal().text),
            },
        };
        for request in requests {
            self.push(Effect::Reply(request, Reply::Status(status.clone())));
        }
    }
}

impl Step<'_> {
    /// Adds the effects of the most urgent thing that is due, if any is.
    fn advance(&mut self) {
        if let Some((request, wait, decision)) = self.scheduler.unconfirmed.pop_front() {
            return self.confirm(request, &wait, &decision);
        }
        let Scheduler {
            work,
            screening,
            effects,
            ..
        } = self.scheduler;
        if let Some(work) = work {
            work.advance(self.view, self.rules, effects);
        }
        if effects.is_empty()
            && let Some(message) = screening.poll(self.view, self.rules, effects)
        {
            return self.accept(message);
        }
        // Last, so that a caller hears of a pause only if the run really rests there.
        let Scheduler {
            work,
            waiters,
            effects,
            ..
        } = self.scheduler;
        if effects.is_empty() {
            waiters.answer(&Progress::new(self.view, work.as_deref()), effects);
        }
    }

    fn confirm(&mut self, request: RequestId, wait: &WaitId, decision: &Decision) {
        if self
            .view
            .decision(wait)
            .is_some_and(|first| first != decision)
        {
            self.scheduler.waiters.remove(request);
            self.push(Effect::Reply(
                request,
                check::overruled(self.rules, wait).into(),
            ));
        } else {
            self.push(Effect::Accept(request));
        }
    }

    fn push(&mut self, effect: impl Into<Effect>) {
        self.scheduler.effects.push(effect);
    }

    fn progress(&self) -> Progress<'_> {
        Progress::new(self.view, self.scheduler.work.as_deref())
    }

    /// The run that this node has begun, which the view shows only after its first commit.
    fn current_run(&self) -> Option<&RunId> {
        self.scheduler.work.as_ref()?.current_run()
    }

    fn knows(&mut self, run: &RunId) -> bool {
        self.view.knows(run)
            || self.current_run() == Some(run)
            || self.scheduler.screening.get_mut(run).is_some()
    }

    fn is_open(&self, id: &InvocationId) -> bool {
        let current = self.current_run();
        self.view.is_open(id) || current.is_some_and(|run| id.is_within(&run.clone().into()))
    }

    fn run_of(&self, request: RequestId) -> Option<RunId> {
        let Scheduler {
            screening, waiters, ..
        } = &*self.scheduler;
        let waiter = waiters.goals().find(|(other, _)| *other == request);
        waiter
            .and_then(|(_, goal)| goal.run())
            .or_else(|| screening.run_of(request).cloned())
    }

    fn check_user(&self, turn: &TurnRequest) -> Result<(), Error> {
        let user = match &self.scheduler.work {
            Some(work) => work.user(self.view),
            None => self.view.user(),
        };
        check::user(self.rules, user, turn)
    }
}
