//! An agent as the supervisor of its subagents: one dies, and that one is restarted.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use ractor::{ActorId, SpawnErr};
use tokio::sync::OwnedSemaphorePermit;
use tracing::Span;

use super::{AgentMessage, AgentState, ChildHandle, Invocation, Report, spawn};
use crate::agent::Child;
use crate::id::CallId;
use crate::runtime::alarm::Timer;
use crate::runtime::restart::{ChildExit, Restarts};
use crate::runtime::shared::OwnedTask;
use crate::runtime::untyped::Retype;
use crate::telemetry::spans;
use crate::turn::{CallResult, Ending, Exit, Input, Job, JobKind, TaskInput};
use crate::{Error, EventKind, State, Status};

#[derive(Default)]
pub(super) struct Children {
    by_call: HashMap<CallId, Subagent>,
    by_actor: HashMap<ActorId, CallId>,
}

struct Subagent {
    post: Arc<Invocation>,
    /// A workflow's ask has none.
    call: Span,
    task: TaskInput,
    state: State,
    /// Its latest actor, which may be dead.
    ward: ChildHandle,
    restarts: Restarts,
    restarting: Option<OwnedTask>,
    timeout: Duration,
    _alarm: Timer,
    _permit: OwnedSemaphorePermit,
}

impl Children {
    pub(super) fn posts(&self) -> Vec<Arc<Invocation>> {
        self.by_call
            .values()
            .map(|child| child.post.clone())
            .collect()
    }

    pub(super) fn send(&self, call: &str, input: Input) {
        if let Some(child) = self.by_call.get(call) {
            child.ward.actor.cast(AgentMessage::Input(input)).ok();
        }
    }
}

impl AgentState {
    pub(super) async fn spawn_child(
        &mut self,
        child: Result<Child, String>,
        task: TaskInput,
        job: &Job,
    ) -> Result<(), SpawnErr> {
        let (scope, id) = (self.post.scope.clone(), job.id.clone());
        let limits = &scope.shared().limits;
        // Refused rather than queued: its ancestors hold permits too, and could wait for it for
        // ever.
        let crowded = |_| {
            format!(
                "Not run: the run is at its limit of {} subagents at once.",
                limits.subagents
            )
        };
        let (child, permit) = match child.and_then(|child| {
            Ok((
                child,
                scope
                    .subagents
                    .clone()
                    .try_acquire_owned()
                    .map_err(crowded)?,
            ))
        }) {
            Ok(hired) => hired,
            Err(refusal) => {
                self.fail_job(id, refusal);
                return Ok(());
            }
        };
        let timeout = child.timeout.unwrap_or(limits.subagent_timeout);
        let call = match &*job.kind {
            JobKind::Delegate {
                tool, arguments, ..
            } => spans::tool(&self.span, tool, &id, arguments, scope.traces_content()),
            _ => Span::none(),
        };
        let above = if call.is_disabled() {
            self.span.clone()
        } else {
            call.clone()
        };
        let (post, state) = (
            self.post.child(child, &id.retype(), above),
            job.state.clone(),
        );
        let ward = self
            .start_child(
                &post,
                AgentMessage::Begin {
                    task: task.clone(),
                    state: state.clone(),
                    resumed: job.resumed,
                },
                0,
            )
            .await?;
        let alarm = Timer::set(&self.myself, timeout, AgentMessage::TimedOut(id.clone()));
        let restarts = Restarts::default();
        let child = Subagent {
            post,
            call,
            task,
            state,
            ward,
            restarts,
            restarting: None,
            timeout,
            _alarm: alarm,
            _permit: permit,
        };
        self.children.by_call.insert(id, child);
        Ok(())
    }

    async fn start_child(
        &mut self,
        post: &Arc<Invocation>,
        begin: AgentMessage,
        restarts: usize,
    ) -> Result<ChildHandle, SpawnErr> {
        let ward = spawn(
            post.clone(),
            self.myself.get_cell(),
            self.life.hold(),
            restarts,
        )
        .await?;
        self.children
            .by_actor
            .insert(ward.actor.get_id(), post.log.retype());
        ward.actor.cast(begin).ok();
        Ok(ward)
    }

    pub(super) fn child_left(
        &mut self,
        ChildExit {
            actor,
            state,
            cause,
        }: ChildExit<Self>,
    ) {
        let Some(id) = self.children.by_actor.remove(&actor) else {
            return;
        };
        let Some((report, conversation)) = state.and_then(Self::into_report) else {
            return self.child_died(id, cause);
        };
        let call = self
            .children
            .by_call
            .remove(&id)
            .map(|child| child.call)
            .filter(|call| !call.is_disabled());
        if let (Some(call), Report::Exit(Exit::Ended)) = (call, &report) {
            spans::tool_ended(
                &call,
                &conversation.result(),
                self.post.scope.traces_content(),
            );
        }
        match report {
            Report::Exit(Exit::Paused) => self.step(Input::JobPaused(id)),
            Report::Exit(_) => self.step(Input::JobEnded {
                id,
                result: conversation.result(),
                journaled: true,
            }),
            Report::Refused(ending, expenses) => {
                for expense in expenses {
                    self.step(Input::Consulted(expense));
                }
                self.step(Input::JobEnded {
                    id,
                    result: ending.refusal(),
                    journaled: false,
                });
            }
            Report::StoreFailed(error) => self.quit(Report::StoreFailed(error)),
        }
    }

    fn child_died(&mut self, id: CallId, cause: String) {
        let Some(child) = self.children.by_call.get_mut(&id) else {
            return;
        };
        let (shared, agent) = (&self.post.scope.shared(), child.post.source.agent.clone());
        child.ward.note_death(&child.post, &cause);
        let Some(delay) = child.restarts.next(&shared.limits) else {
            return self.give_up(id, Error::Crashed { agent, cause });
        };
        let ended = child.ward.ended.clone();
        child.restarting = Some(shared.delegate(&self.myself, async move {
            tokio::join!(ended.wait(), tokio::time::sleep(delay));
            AgentMessage::Restart(id, cause)
        }));
    }

    pub(super) async fn restart_child(
        &mut self,
        id: &CallId,
        cause: String,
    ) -> Result<(), SpawnErr> {
        let Some(mut child) = self.children.by_call.remove(id) else {
            return Ok(());
        };
        self.post
            .scope
            .emit(&child.post.source, [EventKind::AgentRestarted { cause }]);
        let begin = AgentMessage::Begin {
            task: child.task.clone(),
            state: child.state.clone(),
            resumed: true,
        };
        child.ward = self
            .start_child(&child.post, begin, child.restarts.count())
            .await?;
        self.children.by_call.insert(id.clone(), child);
        Ok(())
    }

    pub(super) fn time_out(&mut self, id: CallId) {
        if let Some(child) = self.children.by_call.get(&id) {
            let (agent, message) = (
                child.post.source.agent.clone(),
                format!("it timed out after {:?}", child.timeout),
            );
            self.give_up(id, Error::Agent { agent, message });
        }
    }

    pub(super) fn cancel_child(&mut self, id: &str) {
        self.dismiss(id, Status::Cancelled);
    }

    fn give_up(&mut self, id: CallId, error: Error) {
        if let Some(post) = self
            .children
            .by_call
            .get(&id)
            .map(|child| child.post.clone())
        {
            self.record_unused_reply(&post);
        }
        let ending = Ending::Failed(error);
        self.dismiss(&id, ending.status());
        self.fail_job(id, ending.refusal().text);
    }

    fn fail_job(&mut self, id: CallId, text: String) {
        self.step(Input::JobEnded {
            id,
            result: CallResult::error(text),
            journaled: false,
        });
    }

    /// Kills a child for good, with all below it.
    fn dismiss(&mut self, id: &str, status: Status) {
        if let Some(Subagent { post, ward, .. }) = self.children.by_call.remove(id) {
            self.children.by_actor.remove(&ward.actor.get_id());
            spans::ended(&ward.span, &status, post.scope.traces_content());
            ward.actor.kill();
            // Announced when nothing is left of it, so that this is its last event.
            let (life, ended) = self.life.hold().child();
            self.outbox.wait_for(ended);
            self.post.scope.shared().detach(life.during(async move {
                ward.ended.wait().await;
                post.scope
                    .emit(&post.source, [EventKind::AgentFinished { status }]);
            }));
        }
    }
}
