//! Takes a thread's inputs, and gives its effects one at a time.

mod commands;
mod messages;
mod waits;

use std::collections::VecDeque;

use super::check;
use super::command::{Caller, RequestId};
use super::io::{Effect, Effects, Input};
use super::rules::Rules;
use super::screening::ScreeningQueue;
use super::view::ThreadView;
use super::waiters::{Progress, Waiters};
use super::work::Work;
use crate::Error;
use crate::id::{InvocationId, RunId, WaitId};
use crate::turn::{Resolution, TurnRequest};

#[derive(Debug, Default)]
pub(crate) struct Scheduler {
    screening: ScreeningQueue,
    waiters: Waiters,
    /// Resolutions that have been posted. One from another node may have got there first.
    unconfirmed: VecDeque<(RequestId, WaitId, Resolution)>,
    /// Callers of [`ResumeMode::Retry`] whose runs only a holder can reopen.
    retries: Vec<(Caller, RunId)>,
    /// Present while this node holds the thread.
    work: Option<Box<Work>>,
    effects: Effects,
}

impl Scheduler {
    /// Takes one input. Follow it by calls of [`poll`](Self::poll).
    pub(crate) fn handle(&mut self, view: &ThreadView, rules: &dyn Rules, input: Input) {
        let mut scheduling = Scheduling {
            scheduler: self,
            view,
            rules,
        };
        match input {
            Input::Command(caller, command) => scheduling.serve(caller, command),
            Input::Screened(screened) => scheduling.on_screened(*screened),
            Input::Claimed(tasks) => scheduling.on_claimed(tasks),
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
                } else {
                    work.attend_to_waits();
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
                work.tasks.manage(view, rules, call, task, command, effects);
            }
            Input::ShutDown => work.close(),
            Input::Command(..) | Input::Screened(_) | Input::Claimed(_) => {}
        }
    }

    /// The next effect, or `None` once there is nothing to do but wait for an input.
    pub(crate) fn poll(&mut self, view: &ThreadView, rules: &dyn Rules) -> Option<Effect> {
        if self.effects.is_empty() {
            Scheduling {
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

    /// When it must be polled again although no input comes, in milliseconds since the Unix epoch.
    pub(crate) fn next_due(&self, view: &ThreadView) -> Option<u64> {
        self.work.as_ref()?.next_due(view)
    }

    /// Whether any caller has no answer yet.
    pub(crate) fn has_waiters(&self) -> bool {
        !self.waiters.is_empty() || !self.retries.is_empty()
    }

    /// Whether a cancelled run has yet to end. To stop now would leave it looking interrupted.
    pub(crate) fn is_cancelling(&self) -> bool {
        self.work.as_ref().is_some_and(|work| work.is_cancelling())
    }
}

/// The scheduler, with what it reads during one call.
struct Scheduling<'a> {
    scheduler: &'a mut Scheduler,
    view: &'a ThreadView,
    rules: &'a dyn Rules,
}

impl Scheduling<'_> {
    /// Adds the effects of the most urgent thing that is due, if any is.
    fn advance(&mut self) {
        if let Some((request, wait, resolution)) = self.scheduler.unconfirmed.pop_front() {
            return self.confirm(request, &wait, &resolution);
        }
        if let Some(work) = &mut self.scheduler.work {
            work.advance(self.view, self.rules, &mut self.scheduler.effects);
        }
        if self.scheduler.effects.is_empty() {
            self.refuse_unwanted_steering();
        }
        let Scheduler {
            work,
            screening,
            effects,
            ..
        } = self.scheduler;
        if effects.is_empty()
            && let Some(message) = screening.poll(self.view, work.as_deref(), self.rules, effects)
        {
            return self.start_or_store(message);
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

    fn knows(&self, run: &RunId) -> bool {
        self.view.knows(run)
            || self.current_run() == Some(run)
            || self.scheduler.screening.contains(run)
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
