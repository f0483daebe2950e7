//! The background tasks of a held thread, which outlive the run that started them.
//!
//! A task's result goes into the inbox under the task's id, and the commit that shows it to the
//! owner takes it out.

use indexmap::IndexMap;

use super::check;
use super::delivery::Delivery;
use super::io::{Effect, Effects, HolderEffect};
use super::rules::Rules;
use super::view::{TaskStatus, ThreadView};
use crate::id::{CallId, InvocationId, TaskId};
use crate::turn::{
    Attempt, CallResult, Ending, InboxItem, InboxMessage, Subject, TaskCommand, TaskSpec,
};

/// The tasks whose results are not in the inbox yet.
#[derive(Debug, Default)]
pub(super) struct Tasks(IndexMap<TaskId, Task>);

#[derive(Debug)]
struct Task {
    spec: Box<TaskSpec>,
    phase: Phase,
    /// The owner's calls of `wait_for_task`.
    waiting_calls: Vec<CallId>,
    /// The owner's calls of `cancel_task`.
    cancelling_calls: Vec<CallId>,
}

#[derive(Debug)]
enum Phase {
    /// It has never had an actor.
    New,
    /// It has no actor, and may have records.
    AtRest,
    Running(Delivery),
    /// It is to be ended like this.
    Stopping(Ending),
}

impl Tasks {
    pub(super) fn add_new(&mut self, spec: Box<TaskSpec>) {
        self.add(spec, Phase::New);
    }

    pub(super) fn add_found(&mut self, specs: Vec<TaskSpec>) {
        for spec in specs {
            self.add(Box::new(spec), Phase::AtRest);
        }
    }

    fn add(&mut self, spec: Box<TaskSpec>, phase: Phase) {
        self.0.entry(spec.id.clone()).or_insert(Task {
            spec,
            phase,
            waiting_calls: Vec::new(),
            cancelling_calls: Vec::new(),
        });
    }

    pub(super) fn any_running(&self) -> bool {
        self.0.keys().any(|task| self.is_running(task))
    }

    pub(super) fn is_running(&self, task: &TaskId) -> bool {
        self.0
            .get(task)
            .is_some_and(|task| matches!(task.phase, Phase::Running(_)))
    }

    /// Whether the task has work to do, and no actor.
    pub(super) fn is_dormant(&self, view: &ThreadView, task: &TaskId) -> bool {
        self.0.get(task).is_some_and(|task| task.is_dormant(view))
    }

    pub(super) fn any_dormant(&self, view: &ThreadView) -> bool {
        self.0.values().any(|task| task.is_dormant(view))
    }

    pub(super) fn start_dormant(&mut self, view: &ThreadView, effects: &mut Effects) {
        for (id, task) in self.0.iter_mut().filter(|(_, task)| task.is_dormant(view)) {
            let spec = task.spec.clone();
            effects.push(match task.phase {
                Phase::New => HolderEffect::StartTask(spec, Attempt::First),
                _ => HolderEffect::StartTask(spec, Attempt::Resumed),
            });
            task.phase = Phase::Running(Delivery::start(view, id.clone().into()));
        }
    }

    /// Like a parked run, parked tasks give way to a new message, which must not bring back what
    /// kept crashing.
    pub(super) fn supersede_dormant(&mut self, view: &ThreadView) {
        for task in self.0.values_mut().filter(|task| task.is_dormant(view)) {
            task.phase = Phase::Stopping(Ending::Superseded);
        }
    }

    pub(super) fn on_failed(&mut self, task: &TaskId, ending: Ending) {
        if let Some(task) = self.0.get_mut(task) {
            task.phase = Phase::Stopping(ending);
        }
    }

    pub(super) fn on_left(&mut self, view: &ThreadView, id: &TaskId, effects: &mut Effects) {
        let Some(task) = self.0.get_mut(id) else {
            return;
        };
        let Phase::Running(delivery) = &task.phase else {
            return;
        };
        let root = InvocationId::from(id.clone());
        let can_go_on =
            delivery.finish(view, effects) || view.pending_waits_within(&root).next().is_some();
        // A task that pauses with nothing to wait for would be started again for ever. For one that
        // has ended, the view overrules this.
        task.phase = if can_go_on {
            Phase::AtRest
        } else {
            Phase::Stopping(Ending::Cancelled)
        };
    }

    /// Does for each task whatever is due, short of starting it.
    pub(super) fn advance(&mut self, view: &ThreadView, effects: &mut Effects) {
        self.0.retain(|id, task| {
            let has_result = view.inbox().messages.contains_key(id.as_str());
            match view.task(id).filter(|_| !has_result) {
                Some(status) => {
                    task.advance(view, status, effects);
                    true
                }
                None => {
                    task.answer_calls_at_end(effects);
                    false
                }
            }
        });
    }

    /// Serves the owner's `call` about a task. Doing so twice does no harm.
    pub(super) fn manage(
        &mut self,
        view: &ThreadView,
        rules: &dyn Rules,
        call: CallId,
        id: TaskId,
        command: TaskCommand,
        effects: &mut Effects,
    ) {
        let Some(task) = self.0.get_mut(&id) else {
            let is_error = matches!(command, TaskCommand::Message(..));
            effects.push(HolderEffect::AnswerCall(
                call,
                CallResult {
                    is_error,
                    ..ended(&id)
                },
            ));
            return;
        };
        let result = match command {
            TaskCommand::Wait => return task.waiting_calls.push(call),
            TaskCommand::Cancel => {
                task.phase = Phase::Stopping(Ending::Cancelled);
                return task.cancelling_calls.push(call);
            }
            TaskCommand::Check if task.only_waits(view) => paused(view, &id),
            TaskCommand::Check => CallResult::ok(format!("{} is still at work.", id.label())),
            TaskCommand::Message(text, updates) => match check::room_for_message(view, rules) {
                Err(refusal) => CallResult::error(format!("Not sent: {refusal}.")),
                Ok(()) => {
                    let message = InboxMessage {
                        to: id.clone().into(),
                        from: view.owner().cloned(),
                        text,
                        updates,
                        ..InboxMessage::default()
                    };
                    effects.push(Effect::Post(
                        call.clone().into(),
                        InboxItem::Message(message),
                    ));
                    let label = id.label();
                    CallResult::ok(format!("Sent. {label} will read it before its next step."))
                }
            },
        };
        effects.push(HolderEffect::AnswerCall(call, result));
    }
}

impl Task {
    fn only_waits(&self, view: &ThreadView) -> bool {
        matches!(self.phase, Phase::AtRest) && view.only_waits(&self.spec.id.clone().into())
    }

    fn is_dormant(&self, view: &ThreadView) -> bool {
        matches!(self.phase, Phase::New | Phase::AtRest)
            && view.task(&self.spec.id) == Some(TaskStatus::Open)
            && !self.only_waits(view)
    }

    fn is_cancelled(&self, view: &ThreadView) -> bool {
        let root = InvocationId::from(self.spec.id.clone());
        view.is_cancelled(&root.run())
            || view
                .commands_within(&root)
                .any(|(_, call, _)| *call == root)
    }

    fn advance(&mut self, view: &ThreadView, status: TaskStatus, effects: &mut Effects) {
        if status == TaskStatus::Orphaned || status == TaskStatus::Open && self.is_cancelled(view) {
            self.phase = Phase::Stopping(Ending::Cancelled);
        }
        let only_waits = self.only_waits(view);
        match &mut self.phase {
            Phase::Running(delivery) => delivery.forward(view, effects),
            _ if status == TaskStatus::Ended => {
                effects.push(HolderEffect::PostResult(self.spec.clone()));
            }
            Phase::Stopping(ending) => {
                effects.push(HolderEffect::StopTask(self.spec.clone(), ending.clone()));
            }
            Phase::AtRest if only_waits => {
                for call in self.waiting_calls.drain(..) {
                    effects.push(HolderEffect::AnswerCall(call, paused(view, &self.spec.id)));
                }
            }
            Phase::New | Phase::AtRest => {}
        }
    }

    fn answer_calls_at_end(&mut self, effects: &mut Effects) {
        let id = &self.spec.id;
        for call in self.waiting_calls.drain(..) {
            effects.push(HolderEffect::AnswerCall(call, ended(id)));
        }
        for call in self.cancelling_calls.drain(..) {
            let result = CallResult::ok(format!("Cancelled {}.", id.label()));
            effects.push(HolderEffect::AnswerCall(call, result));
        }
    }
}

fn paused(view: &ThreadView, task: &TaskId) -> CallResult {
    let first = view.pending_waits_within(&task.clone().into()).next();
    let what = match first.map(|wait| &wait.opened.subject) {
        Some(Subject::Approval { .. }) | None => "a person's approval",
        Some(Subject::Question(_)) => "a person's answer. Its result will come as a message",
        Some(_) => "a time or another system. Its result will come as a message",
    };
    CallResult::ok(format!("{} waits for {what}.", task.label()))
}

/// The result itself comes only as a message, so that it comes once.
fn ended(task: &TaskId) -> CallResult {
    CallResult::ok(format!(
        "{} has ended, and its result follows as a message.",
        task.label()
    ))
}
