//! The thread as the supervisor of its background tasks, which outlive the run that began them.
//!
//! A task's result goes into the inbox under the task's id, and the commit that shows it to the
//! owner takes it out.

use std::sync::Arc;

use indexmap::IndexMap;
use tokio::sync::oneshot;

use super::{ThreadMessage, ThreadState};
use crate::runtime::agent::{self, AgentMessage, AgentState, ChildHandle, Invocation, Report};
use crate::runtime::alarm::Timer;
use crate::runtime::journal::{Commit, MAIN};
use crate::runtime::replay;
use crate::runtime::restart::{ChildExit, Restarts};
use crate::runtime::scope::{ClockGuard, RunContext};
use crate::runtime::untyped::{Id, Retype, label, run_of};
use crate::state::Updates;
use crate::turn::{
    CallCommand, CallResult, Ending, Exit, InboxItem, InboxMessage, Input, Record, TaskCommand,
    TaskSpec,
};
use crate::{Error, EventKind, StoreError};

/// The tasks that have not ended.
#[derive(Default)]
pub(super) struct Tasks(IndexMap<Id, Task>);

struct Task {
    assignment: TaskSpec,
    scope: Arc<RunContext>,
    phase: Phase,
    /// Calls of `wait_for_task`.
    waiters: Vec<oneshot::Sender<CallResult>>,
}

enum Phase {
    /// It has work to do, and no actor yet.
    Dormant,
    Working(Box<Work>),
    Paused,
}

struct Work {
    post: Arc<Invocation>,
    /// Its latest actor, which may be dead.
    ward: ChildHandle,
    restarts: Restarts,
    backoff: Option<Timer>,
    /// An order was sent to the actor, which may have paused before reading it.
    forwarded: bool,
    _alarm: Timer,
    _shift: ClockGuard,
}

impl Tasks {
    fn dormant(&self) -> Option<&Task> {
        self.0
            .values()
            .find(|task| matches!(task.phase, Phase::Dormant))
    }

    pub(super) fn any_dormant(&self) -> bool {
        self.dormant().is_some()
    }

    pub(super) fn any_working(&self) -> bool {
        self.open().any(|id| self.is_working(id))
    }

    pub(super) fn is_working(&self, id: &str) -> bool {
        self.0
            .get(id)
            .is_some_and(|task| matches!(task.phase, Phase::Working(_)))
    }

    pub(super) fn open(&self) -> impl Iterator<Item = &Id> {
        self.0.keys()
    }

    fn work(&mut self, id: &str) -> Option<&mut Work> {
        if let Phase::Working(work) = &mut self.0.get_mut(id)?.phase {
            Some(work)
        } else {
            None
        }
    }

    /// Passes on an order that the ledger has. A task that starts later reads it there.
    pub(super) fn forward(&mut self, id: &str, call: Id, order: CallCommand) {
        match self.0.get_mut(id).map(|task| &mut task.phase) {
            Some(Phase::Working(work)) => {
                work.forwarded = true;
                work.ward
                    .actor
                    .cast(AgentMessage::Input(Input::Command(call.retype(), order)))
                    .ok();
            }
            Some(phase @ Phase::Paused) => *phase = Phase::Dormant,
            _ => {}
        }
    }

    /// Stops them all without ending any.
    pub(super) fn abandon(&mut self) {
        for (_, task) in self.0.drain(..) {
            if let Phase::Working(work) = task.phase {
                work.ward.actor.kill();
            }
        }
    }
}

impl ThreadState {
    /// Learns of the tasks in the conversation, which is at hand.
    pub(super) async fn sync_tasks(&mut self) -> Result<(), Error> {
        for assignment in self.history.conversation.tasks().clone().into_values() {
            self.adopt(assignment).await?;
        }
        Ok(())
    }

    pub(super) async fn adopt(&mut self, assignment: TaskSpec) -> Result<(), Error> {
        let id = assignment.id.clone();
        if self
            .hold
            .as_ref()
            .is_none_or(|hold| hold.journal.has_mail(&id))
            || self.tasks.0.contains_key(id.as_str())
        {
            return Ok(());
        }
        let log = match replay::subagent(
            &*self.seat.shared.store,
            &self.seat.id,
            &id,
            Default::default(),
        )
        .await
        {
            Err(damage @ StoreError::Damaged(_)) => {
                return self
                    .post_result(&assignment, CallResult::error(damage.to_string()))
                    .await;
            }
            log => log?,
        };
        // It ended just before a crash, or before this thread was forked from another.
        if let Some(result) = log.final_result() {
            return self.post_result(&assignment, result).await;
        }
        let scope = self
            .load_scope(run_of(&id).into(), assignment.params.clone())
            .await?;
        let phase = if log.is_paused() && scope.ledger().only_waits(&id.retype()) {
            Phase::Paused
        } else {
            Phase::Dormant
        };
        let cancelled = assignment.cancelled;
        self.tasks.0.insert(
            id.retype(),
            Task {
                assignment,
                scope,
                phase,
                waiters: Vec::new(),
            },
        );
        if cancelled {
            self.stop_task(&id.retype(), Ending::Cancelled).await
        } else {
            Ok(())
        }
    }

    pub(super) async fn launch_tasks(&mut self) -> Result<(), Error> {
        while let Some(task) = self.tasks.dormant() {
            let (assignment, scope, shared) = (
                task.assignment.clone(),
                task.scope.clone(),
                self.seat.shared.clone(),
            );
            let Some(child) = shared
                .team
                .named(&assignment.starter)
                .and_then(|plan| plan.background(&assignment.tool))
            else {
                let error = Error::Config(format!(
                    "the team no longer has the tool `{}`",
                    assignment.tool
                ));
                self.stop_task(&assignment.id.retype(), Ending::Failed(error))
                    .await?;
                continue;
            };
            let (shift, timeout) = (
                scope.begin_shift(),
                child.timeout.unwrap_or(shared.limits.subagent_timeout),
            );
            let late = Error::Agent {
                agent: child.agent.name().to_string(),
                message: format!("it timed out after {timeout:?}"),
            };
            let deadline = scope.time_left().filter(|(left, _)| *left < timeout);
            let (delay, ending) = deadline
                .map_or((timeout, Ending::Failed(late)), |(left, reason)| {
                    (left, reason.into())
                });
            let alarm = Timer::set(
                &self.myself,
                delay,
                ThreadMessage::StopTask(assignment.id.retype(), ending),
            );
            let post = Invocation::task(scope, &assignment, child);
            let ward = self.spawn_task(&post, &assignment, 0).await?;
            let work = Work {
                post,
                ward,
                restarts: Restarts::default(),
                backoff: None,
                forwarded: false,
                _alarm: alarm,
                _shift: shift,
            };
            self.enter(&assignment.id, Phase::Working(Box::new(work)));
        }
        Ok(())
    }

    async fn spawn_task(
        &mut self,
        post: &Arc<Invocation>,
        assignment: &TaskSpec,
        restarts: usize,
    ) -> Result<ChildHandle, Error> {
        let spawned = agent::spawn(
            post.clone(),
            self.myself.get_cell(),
            self.hold()?.writers.clone(),
            restarts,
        );
        let ward = spawned.await.map_err(|_| Error::ShutDown)?;
        ward.actor
            .cast(AgentMessage::Begin {
                task: assignment.text.clone().into(),
                state: assignment.state.clone(),
                resumed: true,
            })
            .ok();
        Ok(ward)
    }

    /// Changes a task's phase, and answers those who wait for it to rest.
    fn enter(&mut self, id: &str, phase: Phase) {
        let Some(task) = self.tasks.0.get_mut(id) else {
            return;
        };
        task.phase = phase;
        if matches!(task.phase, Phase::Paused) {
            let progress = progress(id, Some(&task.phase));
            task.waiters
                .drain(..)
                .for_each(|waiter| drop(waiter.send(progress.clone())));
        }
    }

    pub(super) async fn task_left(
        &mut self,
        ChildExit {
            actor,
            state,
            cause,
        }: ChildExit<AgentState>,
    ) -> Result<(), Error> {
        let report = state.and_then(AgentState::into_report);
        let is_it = |task: &&Task| matches!(&task.phase, Phase::Working(work) if work.ward.actor.get_id() == actor);
        let Some(id) = self
            .tasks
            .0
            .values()
            .find(is_it)
            .map(|task| task.assignment.id.clone())
        else {
            return Ok(());
        };
        let (Some(work), shared) = (self.tasks.work(&id), &self.seat.shared) else {
            return Ok(());
        };
        work.ward.ended.clone().wait().await;
        let (scope, agent) = (work.post.scope.clone(), work.post.source.agent.clone());
        match report {
            Some((Report::StoreFailed(error), _)) => return Err(error.into()),
            Some((Report::Refused(ending, expenses), _)) => {
                if !expenses.is_empty() {
                    let writing = Commit::of(expenses.into_iter().map(Record::Consulted).collect());
                    let log = id.clone();
                    self.write(|_| async move { scope.commit(&log.retype(), writing).await })
                        .await?;
                }
                return self.stop_task(&id.retype(), ending).await;
            }
            Some((Report::Exit(Exit::Paused), _))
                if work.forwarded && !scope.ledger().only_waits(&id.retype()) =>
            {
                self.enter(&id, Phase::Dormant)
            }
            Some((Report::Exit(Exit::Paused), _)) if scope.ledger().waits(&id.retype()) => {
                scope.ledger().forget_cancels(&id.retype());
                self.enter(&id, Phase::Paused);
            }
            Some((Report::Exit(_), conversation)) => {
                return self.end_task(&id.retype(), conversation.result()).await;
            }
            None => {
                work.ward.note_death(&work.post, &cause);
                let Some(delay) = work.restarts.next(&shared.limits) else {
                    return self
                        .stop_task(
                            &id.retype(),
                            Ending::Failed(Error::Crashed { agent, cause }),
                        )
                        .await;
                };
                scope.emit(&work.post.source, [EventKind::AgentRestarted { cause }]);
                work.backoff = Some(Timer::set(
                    &self.myself,
                    delay,
                    ThreadMessage::RestartTask(id.retype()),
                ));
            }
        }
        Ok(())
    }

    pub(super) async fn restart_task(&mut self, id: &Id) -> Result<(), Error> {
        let Some(assignment) = self.tasks.0.get(id).map(|task| task.assignment.clone()) else {
            return Ok(());
        };
        let Some(work) = self.tasks.work(id).filter(|work| work.backoff.is_some()) else {
            return Ok(());
        };
        let (post, restarts) = (work.post.clone(), work.restarts.count());
        let ward = self.spawn_task(&post, &assignment, restarts).await?;
        if let Some(work) = self.tasks.work(id) {
            (work.ward, work.backoff) = (ward, None);
        }
        Ok(())
    }

    /// Ends a task from outside, unless it has ended.
    pub(super) async fn stop_task(&mut self, id: &Id, ending: Ending) -> Result<(), Error> {
        let Some(task) = self.tasks.0.get(id) else {
            return Ok(());
        };
        let (scope, log, result) = (task.scope.clone(), id.clone(), ending.refusal());
        if let Phase::Working(work) = &task.phase {
            work.ward.actor.kill();
            work.ward.ended.clone().wait().await;
            scope.emit(
                &work.post.source,
                [EventKind::AgentFinished {
                    status: ending.status(),
                }],
            );
        }
        let writing = Commit::of(vec![Record::Abandoned {
            id: id.retype(),
            ending,
        }]);
        self.write(|_| async move { scope.commit(&log, writing).await })
            .await?;
        self.end_task(id, result).await
    }

    pub(super) async fn stop_dormant_tasks(&mut self) -> Result<(), Error> {
        while let Some(id) = self.tasks.dormant().map(|task| task.assignment.id.clone()) {
            self.stop_task(&id.retype(), Ending::Superseded).await?;
        }
        Ok(())
    }

    async fn end_task(&mut self, id: &Id, result: CallResult) -> Result<(), Error> {
        let Some(Task {
            assignment,
            waiters,
            ..
        }) = self.tasks.0.shift_remove(id)
        else {
            return Ok(());
        };
        self.post_result(&assignment, result).await?;
        waiters
            .into_iter()
            .for_each(|waiter| drop(waiter.send(progress(id, None))));
        Ok(())
    }

    async fn post_result(
        &mut self,
        TaskSpec { id, tool, .. }: &TaskSpec,
        mut result: CallResult,
    ) -> Result<(), Error> {
        result.cut(self.seat.shared.limits.result_bytes);
        let verdict = if result.is_error {
            "ended without a result"
        } else {
            "has finished"
        };
        let text = format!("[{} ({tool}) {verdict}]\n{}", label(id), result.text);
        let mail = InboxMessage {
            to: MAIN.retype(),
            from: Some(label(id).into()),
            text,
            updates: result.updates,
            is_result: true,
        };
        self.post(id.retype(), InboxItem::Message(mail)).await
    }

    /// Serves the owner's `call` about a task. Doing so twice does no harm.
    pub(super) async fn manage(
        &mut self,
        call: Id,
        id: Id,
        order: TaskCommand,
        answer: oneshot::Sender<CallResult>,
    ) -> Result<(), Error> {
        let result = match (order, self.tasks.0.get_mut(&id)) {
            (order, None) => CallResult {
                is_error: matches!(order, TaskCommand::Message(..)),
                ..progress(&id, None)
            },
            (TaskCommand::Wait, Some(task)) if !matches!(task.phase, Phase::Paused) => {
                task.waiters.push(answer);
                return Ok(());
            }
            (TaskCommand::Check | TaskCommand::Wait, Some(task)) => {
                progress(&id, Some(&task.phase))
            }
            (TaskCommand::Message(text, vault), Some(_)) => {
                self.message_task(call, &id, text, vault).await?
            }
            (TaskCommand::Cancel, Some(_)) => {
                self.stop_task(&id, Ending::Cancelled).await?;
                CallResult::ok(format!("Cancelled {}.", label(&id)))
            }
        };
        answer.send(result).ok();
        Ok(())
    }

    async fn message_task(
        &mut self,
        call: Id,
        id: &Id,
        text: String,
        updates: Updates,
    ) -> Result<CallResult, Error> {
        if let Some(refusal) = self.mail_refusal()? {
            return Ok(CallResult::error(format!("Not sent: {refusal}.")));
        }
        let from = self
            .active
            .as_ref()
            .map(|active| active.post.plan.name().clone());
        self.post(
            call,
            InboxItem::Message(InboxMessage {
                to: id.retype(),
                from,
                text,
                updates,
                is_result: false,
            }),
        )
        .await?;
        Ok(CallResult::ok(format!(
            "Sent. {} will read it before its next step.",
            label(id)
        )))
    }
}

/// The result itself comes only as a message, so that it comes once.
fn progress(task: &str, phase: Option<&Phase>) -> CallResult {
    let progress = match phase {
        Some(Phase::Dormant | Phase::Working(_)) => "is still at work",
        Some(Phase::Paused) => "waits for a person's approval",
        None => "has ended, and its result follows as a message",
    };
    CallResult::ok(format!("{} {progress}.", label(task)))
}
