//! What the holder of a thread has at work, and what it does next to match the view.
//!
//! Holding a thread starts nothing by itself: the work that a dead process left stays as it is
//! until someone wants it carried on. Only cancels, and turns that replace others, apply at once.

use std::sync::Arc;

use super::delivery::Delivery;
use super::io::{Effect, Effects, HolderEffect, OwnerExit, Rejection};
use super::rules::Rules;
use super::tasks::Tasks;
use super::view::ThreadView;
use super::{check, ready};
use crate::StopReason;
use crate::id::{InvocationId, RunId, TaskId};
use crate::turn::{Ending, InboxItem, Record, RunParams, TurnRequest};

#[derive(Debug, Default)]
pub(super) struct Work {
    /// Whether someone wants the queue and the tasks to go on.
    is_wanted: bool,
    /// Whether someone wants the open run to go on. If not, the next turn takes its place.
    resumes_run: bool,
    /// Whether something has come that may end a wait, even if nobody wants the rest to go on.
    attends_to_waits: bool,
    /// Whether the next start is a try at interrupted work, which must be counted first.
    is_recovery: bool,
    admission: Admission,
    /// Whether something would start if it were admitted.
    is_blocked: bool,
    is_closing: bool,
    /// A turn that begins without passing through the inbox.
    next: Option<(RunId, TurnRequest)>,
    active: Option<ActiveRun>,
    pub(super) tasks: Tasks,
}

#[derive(Debug, Default, PartialEq, Eq)]
enum Admission {
    #[default]
    NotRequested,
    Requested,
    Granted,
}

#[derive(Debug)]
struct ActiveRun {
    id: RunId,
    /// Those of a new run, which the view may not show yet.
    params: Option<RunParams>,
    owner: OwnerState,
    /// How the run is to end, whoever owns it by then.
    halt: Option<Ending>,
}

#[derive(Debug)]
enum OwnerState {
    /// It needs an actor, unless the run is over.
    Absent,
    Running(Delivery),
    Paused,
}

/// Whether interrupted work may be tried again.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Recovery {
    Allowed,
    Parked,
}

/// What the holder is doing.
impl Work {
    /// The run that is active or about to be.
    pub(super) fn current_run(&self) -> Option<&RunId> {
        let next = self.next.as_ref().map(|(run, _)| run);
        next.or(self.active.as_ref().map(|run| &run.id))
    }

    /// The parameters of the [current run](Self::current_run), if it was begun here.
    pub(super) fn current_params(&self) -> Option<&RunParams> {
        match &self.next {
            Some((_, turn)) => Some(&turn.params),
            None => self.active.as_ref()?.params.as_ref(),
        }
    }

    pub(super) fn user<'a>(&'a self, view: &'a ThreadView) -> Option<&'a Arc<str>> {
        self.active
            .as_ref()
            .and_then(|run| run.params.as_ref()?.thread_user())
            .or(view.user())
    }

    /// Whether a new turn would have to wait for another.
    pub(super) fn is_busy(&self) -> bool {
        self.current_run().is_some() || self.resumes_run
    }

    pub(super) fn is_idle(&self) -> bool {
        self.current_run().is_none() && !self.is_blocked && !self.tasks.any_running()
    }

    pub(super) fn is_cancelling(&self) -> bool {
        self.active
            .as_ref()
            .is_some_and(ActiveRun::is_being_cancelled)
    }

    /// Whether `run`, which has left the queue or never was in it, has yet to end or pause.
    pub(super) fn works_on_run(&self, view: &ThreadView, run: &RunId) -> bool {
        self.current_run() == Some(run) || self.resumes_run && view.runs().open() == Some(run)
    }

    pub(super) fn works_on_task(&self, view: &ThreadView, task: &TaskId) -> bool {
        self.tasks.is_running(task) || self.is_wanted && self.tasks.is_dormant(view, task)
    }

    /// Whether the queue stands still until the open run's waits have ended.
    pub(super) fn is_postponed(&self, view: &ThreadView) -> bool {
        !self.is_busy() && view.holds_queue()
    }

    /// Whether it resolves the waits that have ended. A run that is about to be replaced stays as it is.
    fn resolves_waits(&self) -> bool {
        (self.is_wanted || self.attends_to_waits) && self.next.is_none() && !self.is_closing
    }

    /// When it must next look at the clock.
    pub(super) fn next_due(&self, view: &ThreadView) -> Option<u64> {
        view.next_due().filter(|_| self.resolves_waits())
    }

    fn queue<'a>(
        &self,
        view: &'a ThreadView,
    ) -> impl Iterator<Item = (&'a RunId, &'a TurnRequest)> {
        // A turn stays in the inbox until its run's first commit.
        view.queue()
            .iter()
            .filter(|(run, _)| self.current_run() != Some(run))
    }
}

/// What callers and agents tell it.
impl Work {
    /// Makes room for a new turn, and gives it back if it must queue in the inbox.
    pub(super) fn offer_turn(
        &mut self,
        view: &ThreadView,
        rules: &dyn Rules,
        run: &RunId,
        turn: TurnRequest,
        effects: &mut Effects,
    ) -> Option<TurnRequest> {
        let leaves_run_open = view.holds_back(&turn);
        if leaves_run_open && self.is_left_over(view) {
            self.take_over(view, rules, effects);
        }
        if view.is_parked() && !self.is_recovery {
            self.tasks.supersede_dormant(view);
        }
        self.is_wanted = true;
        if leaves_run_open || self.is_busy() || !view.queue().is_empty() {
            return Some(turn);
        }
        self.next = Some((run.clone(), turn));
        None
    }

    /// Counts a try at interrupted work, or parks work that has been tried too often.
    pub(super) fn recover(
        &mut self,
        view: &ThreadView,
        rules: &dyn Rules,
        effects: &mut Effects,
    ) -> Recovery {
        if !self.is_left_over(view) {
            Recovery::Allowed
        } else if view.is_parked() {
            Recovery::Parked
        } else if view.recoveries() >= rules.limits().recoveries {
            effects.push(HolderEffect::Record(Record::Parked));
            Recovery::Parked
        } else {
            self.is_recovery = true;
            Recovery::Allowed
        }
    }

    /// Like [`recover`](Self::recover), but parked work gets a new series of tries.
    pub(super) fn unpark(
        &mut self,
        view: &ThreadView,
        rules: &dyn Rules,
        effects: &mut Effects,
    ) -> Recovery {
        if !view.is_parked() {
            return self.recover(view, rules, effects);
        }
        if self.is_left_over(view) {
            self.is_recovery = true;
        } else if !self.is_busy() && view.runs().open().is_some() {
            // A fork that only waits starts no agent, whose record would unpark it.
            effects.push(HolderEffect::Record(Record::Recovered));
        }
        Recovery::Allowed
    }

    /// Whether there is interrupted work that nobody has asked for under this claim.
    pub(super) fn is_left_over(&self, view: &ThreadView) -> bool {
        !self.is_wanted && self.active.is_none() && view.is_interrupted()
    }

    /// Carries on what another node has left, so that a message which comes before the failover
    /// does not take its place. Parked work still gives way.
    pub(super) fn take_over(
        &mut self,
        view: &ThreadView,
        rules: &dyn Rules,
        effects: &mut Effects,
    ) {
        match self.recover(view, rules, effects) {
            Recovery::Allowed => self.resume_all(view),
            Recovery::Parked => self.skip_parked(view),
        }
    }

    /// Carries on the open run, the tasks and the queue.
    pub(super) fn resume_all(&mut self, view: &ThreadView) {
        self.is_wanted = true;
        self.resumes_run |= self.active.is_none()
            && view
                .runs()
                .open()
                .is_some_and(|run| !view.only_waits(&run.clone().into()));
    }

    /// Carries on the run that a [`Record::Reopened`] is about to open.
    pub(super) fn resume_reopened(&mut self) {
        self.is_wanted = true;
        self.resumes_run = true;
    }

    /// Carries on the queue, in place of the parked work.
    pub(super) fn skip_parked(&mut self, view: &ThreadView) {
        self.tasks.supersede_dormant(view);
        self.is_wanted = true;
    }

    /// Carries on the run or task that a command for `call` concerns.
    pub(super) fn resume_for(&mut self, call: &InvocationId) {
        self.is_wanted = true;
        self.resumes_run |= self.active.is_none() && call.task().is_none();
    }

    pub(super) fn attend_to_waits(&mut self) {
        self.attends_to_waits = true;
    }

    pub(super) fn on_admitted(&mut self) {
        self.admission = Admission::Granted;
    }

    /// A new request may bring the permit that the work waits for.
    pub(super) fn on_request(&mut self) {
        if self.admission == Admission::Requested {
            self.admission = Admission::NotRequested;
        }
    }

    pub(super) fn on_owner_left(
        &mut self,
        view: &ThreadView,
        exit: OwnerExit,
        effects: &mut Effects,
    ) {
        let Some(run) = &mut self.active else { return };
        let last = std::mem::replace(&mut run.owner, OwnerState::Absent);
        match (exit, last) {
            (OwnerExit::Paused, OwnerState::Running(delivery)) => {
                let has_more = delivery.finish(view, effects);
                if !has_more {
                    run.owner = OwnerState::Paused;
                }
            }
            (OwnerExit::GaveUp(ending), _) => {
                run.halt.get_or_insert(ending);
            }
            _ => {}
        }
    }

    pub(super) fn on_out_of_time(&mut self, reason: StopReason, effects: &mut Effects) {
        if let Some(run) = &mut self.active {
            let ending = run.halt.clone().unwrap_or_else(|| reason.into());
            run.halt(ending, effects);
        }
    }

    pub(super) fn close(&mut self) {
        self.is_closing = true;
    }
}

/// What it does next.
impl Work {
    /// Adds the effects of the most urgent thing that is due, if any is.
    pub(super) fn advance(&mut self, view: &ThreadView, rules: &dyn Rules, effects: &mut Effects) {
        self.is_blocked = false;
        let stages = [
            Self::drop_turns,
            Self::advance_active_run,
            Self::merge_turns,
            Self::resolve_waits,
            Self::advance_tasks,
            Self::activate_next_run,
            Self::start_tasks,
            Self::discard_stale_items,
        ];
        for stage in stages {
            stage(self, view, rules, effects);
            if !effects.is_empty() {
                return;
            }
        }
    }

    /// The last queued turn that is to replace all before it.
    fn replacing_turn<'a>(&self, view: &'a ThreadView, rules: &dyn Rules) -> Option<&'a RunId> {
        let replacing = self
            .queue(view)
            .filter(|(_, turn)| turn.replaces && check::user(rules, self.user(view), turn).is_ok());
        let (run, _) = replacing.last()?;
        (!view.waits_for_operator()).then_some(run)
    }

    fn drop_turns(&mut self, view: &ThreadView, rules: &dyn Rules, effects: &mut Effects) {
        let replacing = self.replacing_turn(view, rules);
        let mut is_replaced = replacing.is_some();
        let is_postponed = !view.queue().is_empty() && self.is_postponed(view);
        for (run, turn) in self.queue(view) {
            is_replaced &= Some(run) != replacing;
            let has_result = |task| view.task(task).is_some();
            if turn
                .for_task
                .as_ref()
                .is_some_and(|task| is_replaced || !has_result(task))
            {
                effects.push(HolderEffect::Discard(vec![run.clone().into()]));
            } else if is_replaced || view.is_cancelled(run) {
                effects.push(reject(view, rules, run, turn, Ending::Cancelled));
            } else if is_postponed && let Err(error) = check::user(rules, view.user(), turn) {
                // A postponed turn's caller is shown the approvals, which are another user's.
                effects.push(reject(view, rules, run, turn, Ending::Failed(error)));
            }
        }
    }

    fn advance_active_run(&mut self, view: &ThreadView, rules: &dyn Rules, effects: &mut Effects) {
        let is_replaced = self.replacing_turn(view, rules).is_some();
        let Some(run) = &mut self.active else { return };
        if view.is_cancelled(&run.id) && run.halt != Some(Ending::Cancelled) {
            run.halt(Ending::Cancelled, effects);
        } else if is_replaced && !run.is_being_cancelled() {
            run.halt(Ending::Superseded, effects);
        }
        let has_ended = view.runs().has_ended(&run.id);
        match (&mut run.owner, &run.halt) {
            (OwnerState::Running(delivery), _) => delivery.forward(view, effects),
            (_, Some(ending)) if !has_ended => effects.push(HolderEffect::Close(ending.clone())),
            (OwnerState::Absent, None) if !has_ended => {
                run.owner = OwnerState::Running(Delivery::start(view, run.id.clone().into()));
                effects.push(HolderEffect::StartOwner);
            }
            _ => {
                self.active = None;
                effects.push(HolderEffect::Deactivate);
            }
        }
    }

    fn merge_turns(&mut self, view: &ThreadView, rules: &dyn Rules, effects: &mut Effects) {
        let Some(open) = view.runs().open().filter(|_| !view.queue().is_empty()) else {
            return;
        };
        let is_ending = view.is_cancelled(open)
            || self.replacing_turn(view, rules).is_some()
            || self.active.as_ref().is_some_and(|run| run.halt.is_some());
        if is_ending || !self.resolves_waits() {
            return;
        }
        if self
            .queue(view)
            .any(|(run, turn)| ready::merge(view, rules, run, turn, open, effects))
        {
            self.resume_for(&open.clone().into());
        }
    }

    fn resolve_waits(&mut self, view: &ThreadView, rules: &dyn Rules, effects: &mut Effects) {
        if !self.resolves_waits() {
            return;
        }
        for (wait, resolution) in ready::resolutions(view, rules) {
            self.resume_for(&wait.clone().into());
            effects.push(Effect::Post(
                wait.into(),
                InboxItem::Resolution(resolution.into()),
            ));
        }
    }

    fn advance_tasks(&mut self, view: &ThreadView, _: &dyn Rules, effects: &mut Effects) {
        self.tasks.advance(view, effects);
    }

    fn activate_next_run(&mut self, view: &ThreadView, rules: &dyn Rules, effects: &mut Effects) {
        if self.active.is_some() {
            return;
        }
        let Some(open) = view.runs().open() else {
            self.resumes_run = false;
            return self.begin_next_turn(view, rules, effects);
        };
        let has_successor = self.next.is_some() || self.is_wanted && !view.holds_queue();
        let halt = if view.is_cancelled(open) {
            Some(Ending::Cancelled)
        } else if self.is_closing {
            return;
        } else if self.resumes_run && self.replacing_turn(view, rules).is_none() {
            if !self.admit(view, rules, effects) {
                return;
            }
            None
        } else if has_successor {
            if self.reject_foreign_turn(view, rules, effects) {
                return;
            }
            Some(Ending::Superseded)
        } else {
            return;
        };
        self.resumes_run = false;
        self.active = Some(ActiveRun {
            id: open.clone(),
            params: None,
            owner: OwnerState::Absent,
            halt,
        });
        effects.push(HolderEffect::Activate {
            run: open.clone(),
            turn: None,
        });
    }

    fn begin_next_turn(&mut self, view: &ThreadView, rules: &dyn Rules, effects: &mut Effects) {
        let has_turn = self.next.is_some() || self.is_wanted && !view.queue().is_empty();
        if !has_turn
            || self.is_closing
            || self.reject_foreign_turn(view, rules, effects)
            || !self.admit(view, rules, effects)
        {
            return;
        }
        let queued = || {
            view.queue()
                .first()
                .map(|(run, turn)| (run.clone(), turn.clone()))
        };
        let Some((run, mut turn)) = self.next.take().or_else(queued) else {
            return;
        };
        // The first user of a thread gets it, even if they were ready to share it.
        turn.params.shared &= view.user().is_some();
        self.active = Some(ActiveRun {
            id: run.clone(),
            params: Some(turn.params.clone()),
            owner: OwnerState::Absent,
            halt: None,
        });
        effects.push(HolderEffect::Activate {
            run,
            turn: Some(Box::new(turn)),
        });
    }

    /// Rejects the first queued turn if the thread has become another user's since it was stored.
    fn reject_foreign_turn(
        &self,
        view: &ThreadView,
        rules: &dyn Rules,
        effects: &mut Effects,
    ) -> bool {
        let Some((run, turn)) = view.queue().first() else {
            return false;
        };
        let Err(error) = check::user(rules, view.user(), turn) else {
            return false;
        };
        effects.push(reject(view, rules, run, turn, Ending::Failed(error)));
        true
    }

    fn start_tasks(&mut self, view: &ThreadView, rules: &dyn Rules, effects: &mut Effects) {
        let is_due = self.is_wanted && !self.is_closing && self.tasks.any_dormant(view);
        if is_due && self.admit(view, rules, effects) {
            self.tasks.start_dormant(view, effects);
        }
    }

    fn discard_stale_items(&mut self, view: &ThreadView, _: &dyn Rules, effects: &mut Effects) {
        let stale = view.stale_items(|run| view.is_live(run) || self.current_run() == Some(run));
        if !stale.is_empty() {
            effects.push(HolderEffect::Discard(stale));
        }
    }

    /// Whether agents may start now. If not, this adds the effect that must come first.
    fn admit(&mut self, view: &ThreadView, rules: &dyn Rules, effects: &mut Effects) -> bool {
        if self.admission == Admission::NotRequested {
            // Work that has used half of its tries goes on probation: it is tried alone.
            let solo_tries = view.recoveries().checked_sub(rules.limits().recoveries / 2);
            effects.push(HolderEffect::Admit {
                solo_tries: solo_tries.filter(|_| self.is_recovery),
            });
            self.admission = Admission::Requested;
        }
        self.is_blocked = self.admission != Admission::Granted;
        if self.is_blocked {
            return false;
        }
        // The try is recorded before it is made, since the process may not live to record it after.
        if std::mem::take(&mut self.is_recovery) {
            effects.push(HolderEffect::Record(Record::Recovered));
            return false;
        }
        true
    }
}

impl ActiveRun {
    fn is_being_cancelled(&self) -> bool {
        matches!(self.halt, Some(Ending::Cancelled | Ending::Superseded))
    }

    fn halt(&mut self, ending: Ending, effects: &mut Effects) {
        if matches!(self.owner, OwnerState::Running(_)) {
            effects.push(HolderEffect::HaltOwner(ending.clone()));
        }
        self.halt = Some(ending);
    }
}

fn reject(
    view: &ThreadView,
    rules: &dyn Rules,
    run: &RunId,
    turn: &TurnRequest,
    ending: Ending,
) -> Effect {
    Effect::Reject(Box::new(Rejection {
        run: run.clone(),
        turn: turn.clone(),
        agent: rules.owner(view.owner()),
        ending,
        was_queued: true,
        requests: Vec::new(),
    }))
}
