//! The callers who wait for an answer, and when each has one.

use super::command::{Caller, RequestId};
use super::io::{Effect, Effects, Reply};
use super::view::ThreadView;
use super::work::Work;
use crate::Status;
use crate::id::{InvocationId, RunId, TaskId};

#[derive(Debug, Default)]
pub(super) struct Waiters(Vec<Waiter>);

#[derive(Debug)]
struct Waiter {
    caller: Caller,
    goal: Goal,
}

/// What a caller waits for.
#[derive(Debug, Clone)]
pub(super) enum Goal {
    /// The run ends or pauses.
    Run(RunId),
    /// The task ends or pauses, and so does the run that started it.
    Task(TaskId),
    /// A cancel has stopped the tasks of a run that was over, which its caller was waiting for.
    TasksCancelled(RunId),
    /// Nothing is left of these runs.
    Cancelled(Vec<RunId>),
}

impl Goal {
    /// What the sender of a command for `call` waits for.
    pub(super) fn of_call(call: &InvocationId) -> Self {
        call.task()
            .map_or_else(|| Self::Run(call.run()), Self::Task)
    }

    pub(super) fn run(&self) -> Option<RunId> {
        match self {
            Self::Run(run) | Self::TasksCancelled(run) => Some(run.clone()),
            Self::Task(task) => Some(task.run()),
            Self::Cancelled(_) => None,
        }
    }
}

impl Waiters {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn add(&mut self, caller: Caller, goal: Goal) {
        self.0.push(Waiter { caller, goal });
    }

    pub(super) fn goals(&self) -> impl Iterator<Item = (RequestId, &Goal)> {
        self.0
            .iter()
            .map(|waiter| (waiter.caller.request, &waiter.goal))
    }

    pub(super) fn remove(&mut self, request: RequestId) {
        self.0.retain(|waiter| waiter.caller.request != request);
    }

    /// Takes out the callers who wait for `run`.
    pub(super) fn remove_run(&mut self, run: &RunId) -> Vec<RequestId> {
        let is_its = |waiter: &mut Waiter| matches!(&waiter.goal, Goal::Run(other) if other == run);
        self.0
            .extract_if(.., is_its)
            .map(|waiter| waiter.caller.request)
            .collect()
    }

    /// Has the callers of turns that were merged into a run wait for that run.
    pub(super) fn follow_merges(&mut self, view: &ThreadView) {
        for waiter in &mut self.0 {
            if let Goal::Run(run) = &mut waiter.goal {
                *run = view.runs().merged(run.clone());
            }
        }
    }

    /// Ends the wait of callers whose runs are over, and who only wait for tasks.
    pub(super) fn cancel(&mut self, view: &ThreadView, is_cancelled: impl Fn(&RunId) -> bool) {
        for waiter in &mut self.0 {
            let waits_for_tasks = waiter.caller.until_idle || matches!(waiter.goal, Goal::Task(_));
            if waits_for_tasks
                && let Some(run) = waiter.goal.run()
                && is_cancelled(&run)
                && view.runs().has_ended(&run)
            {
                waiter.goal = Goal::TasksCancelled(run);
            }
        }
    }

    /// Answers each caller whose goal is reached.
    pub(super) fn answer(&mut self, progress: &Progress<'_>, effects: &mut Effects) {
        self.follow_merges(progress.view);
        self.0.retain(|waiter| match waiter.reply(progress) {
            Some(reply) => {
                effects.push(Effect::Reply(waiter.caller.request, reply));
                false
            }
            None => true,
        });
    }
}

impl Waiter {
    fn reply(&self, progress: &Progress<'_>) -> Option<Reply> {
        match &self.goal {
            Goal::Cancelled(runs) => {
                let is_done = !runs.iter().any(|run| progress.is_live(run));
                is_done.then_some(Reply::Status(Status::Cancelled))
            }
            Goal::TasksCancelled(run) => {
                (!progress.is_live(run)).then(|| Reply::TasksCancelled(run.clone()))
            }
            Goal::Run(run) => self.reply_for_run(progress, run),
            Goal::Task(task) => {
                let run = task.run();
                let is_done = !progress.works_on_task(task)
                    && !progress.works_on_run(&run)
                    && (!self.caller.until_idle || progress.is_idle());
                is_done.then_some(Reply::OutcomeWithTasks(run))
            }
        }
    }

    fn reply_for_run(&self, progress: &Progress<'_>, run: &RunId) -> Option<Reply> {
        let runs = progress.view.runs();
        if progress.view.queue().contains_key(run) {
            return progress.is_postponed.then_some(Reply::Postponed);
        }
        if progress.works_on_run(run) {
            return None;
        }
        if let Some(ending) = runs.dropped(run) {
            return Some(Reply::Status(ending.status()));
        }
        let was_cancelled = runs.extent(run).is_some_and(|extent| extent.was_cancelled);
        if self.caller.until_idle && !was_cancelled {
            progress
                .is_idle()
                .then(|| Reply::OutcomeWithTasks(run.clone()))
        } else {
            Some(Reply::Outcome(run.clone()))
        }
    }
}

/// Tells what is at work. A holder knows, and a follower judges by the view: it takes whatever
/// could go on to be going on.
pub(super) struct Progress<'a> {
    view: &'a ThreadView,
    work: Option<&'a Work>,
    is_postponed: bool,
}

impl<'a> Progress<'a> {
    pub(super) fn new(view: &'a ThreadView, work: Option<&'a Work>) -> Self {
        let is_postponed =
            !view.queue().is_empty() && work.is_some_and(|work| work.is_postponed(view));
        Self {
            view,
            work,
            is_postponed,
        }
    }

    /// Whether a new turn would have to wait for another.
    pub(super) fn is_busy(&self) -> bool {
        match self.work {
            Some(work) => work.is_busy(),
            None => {
                let open = self.view.runs().open();
                !self.view.queue().is_empty() || open.is_some_and(|run| self.works_on_run(run))
            }
        }
    }

    pub(super) fn is_live(&self, run: &RunId) -> bool {
        self.view.is_live(run)
            || self
                .work
                .is_some_and(|work| work.current_run() == Some(run))
    }

    fn is_idle(&self) -> bool {
        match self.work {
            Some(work) => work.is_idle(),
            None => self.view.queue().is_empty() && !self.view.is_interrupted(),
        }
    }

    fn works_on_run(&self, run: &RunId) -> bool {
        match self.work {
            Some(work) => work.works_on_run(self.view, run),
            None => self.could_go_on(&run.clone().into()),
        }
    }

    fn works_on_task(&self, task: &TaskId) -> bool {
        match self.work {
            Some(work) => work.works_on_task(self.view, task),
            None => self.could_go_on(&task.clone().into()),
        }
    }

    fn could_go_on(&self, root: &InvocationId) -> bool {
        self.view.is_open(root) && !self.view.only_waits(root)
    }
}
