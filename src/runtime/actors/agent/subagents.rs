//! An agent's subagents, and what the end of each means to its machine.

use std::sync::Arc;
use std::time::Duration;

use ahash::HashMap;
use ractor::{ActorCell, ActorId, ActorRef, SpawnErr};
use tokio::sync::OwnedSemaphorePermit;
use tokio_util::sync::CancellationToken;
use tracing::Span;

use super::invocation::Invocation;
use super::spec::{AgentSpec, Report};
use crate::Agent;
use crate::agent::Child;
use crate::id::CallId;
use crate::journal::Commit;
use crate::runtime::protocol::AgentMessage;
use crate::runtime::supervise::{Cause, Children, Due, Link, Verdict};
use crate::telemetry::spans;
use crate::turn::{
    Attempt, CallResult, Conversation, Ending, Envelope, Exit, Expense, Input, Job, JobKind,
    Record, ScriptScope, TaskInput,
};

pub(super) struct Subagents {
    parent: Arc<Invocation>,
    alive: CancellationToken,
    children: Children<CallId, Subagent>,
    /// Agents that a workflow has defined for single asks.
    dynamic_agents: HashMap<CallId, Agent>,
}

struct Subagent {
    spec: AgentSpec,
    /// The span of its call. A workflow's ask has none.
    call_span: Span,
    timeout: Duration,
    /// Present if it is a script.
    scope: Option<Arc<ScriptScope>>,
    _permit: OwnedSemaphorePermit,
}

impl Subagents {
    pub(super) fn new(
        parent: Arc<Invocation>,
        actor: &ActorRef<AgentMessage>,
        alive: CancellationToken,
    ) -> Self {
        let children = Children::new(actor, alive.clone(), parent.run.runtime().restart_policy());
        Self {
            parent,
            alive,
            children,
            dynamic_agents: HashMap::default(),
        }
    }

    pub(super) fn define(&mut self, ask: CallId, agent: Agent) {
        self.dynamic_agents.insert(ask, agent);
    }

    pub(super) fn undefine(&mut self, ask: &CallId) {
        self.dynamic_agents.remove(ask);
    }

    /// Adds the subagent of `job`, if it has one, without starting it. Gives the record that
    /// announces it, or else what the model is told of the refusal.
    pub(super) fn add(&mut self, job: &Job, span: &Span) -> Result<Option<Envelope>, String> {
        let run = &self.parent.run;
        let limits = &run.runtime().limits;
        let Some((mut child, task)) = self.resolve(&job.id, &job.kind)? else {
            return Ok(None);
        };
        if let Some(scope) = &job.scope {
            child.agent = child.agent.within(scope);
        }
        // Refused rather than queued: its ancestors hold permits too, and could wait for it for ever.
        let permit = run.subagents.clone().try_acquire_owned().map_err(|_| {
            format!(
                "Not run: the run is at its limit of {} subagents at once.",
                limits.subagents
            )
        })?;
        let call_span = match &*job.kind {
            JobKind::Delegate {
                tool, arguments, ..
            } => spans::tool(span, tool, job.id.as_str(), arguments, run.traces_content()),
            _ => Span::none(),
        };
        let parent_span = if call_span.is_disabled() {
            span.clone()
        } else {
            call_span.clone()
        };
        let timeout = child.timeout.unwrap_or(limits.subagent_timeout);
        let invocation = self.parent.child(child, &job.id, parent_span);
        // A resumed subagent announces itself, unless its records show that it has finished.
        let started = (job.attempt == Attempt::First).then(|| invocation.envelope(Record::Started));
        let spec = AgentSpec::with_task(invocation, task, job.state.clone(), job.attempt);
        self.children.insert(
            job.id.clone(),
            Subagent {
                spec,
                call_span,
                timeout,
                scope: job.scope.clone(),
                _permit: permit,
            },
        );
        self.children.set_due(&job.id, Due::Deadline, timeout);
        Ok(started)
    }

    /// The record that takes up the failed subagent of `call` again, if the team still has it.
    pub(super) fn reopening(&self, call: &CallId, job: &JobKind) -> Option<Envelope> {
        let (child, _) = self.resolve(call, job).ok()??;
        let invocation = self.parent.child(child, call, Span::none());
        Some(invocation.envelope(Record::Reopened))
    }

    fn resolve(&self, call: &CallId, job: &JobKind) -> Result<Option<(Child, TaskInput)>, String> {
        let Invocation {
            agent: parent,
            run,
            source,
            ..
        } = &*self.parent;
        let team = &run.runtime().team;
        let depth = source.path.len() - usize::from(parent.is_script());
        Ok(match job {
            JobKind::Delegate {
                tool,
                arguments,
                task,
            } => Some((
                parent.delegate(tool, arguments, team, depth)?,
                task.clone().into(),
            )),
            JobKind::Ask { agent, task } => {
                let child = match self.dynamic_agents.get(call) {
                    Some(defined) => team.dynamic_agent(defined, parent, depth)?,
                    None => parent.child(agent)?,
                };
                Some((child, task.clone()))
            }
            JobKind::Tool { .. }
            | JobKind::Start { .. }
            | JobKind::Manage { .. }
            | JobKind::Wait { .. }
            | JobKind::Received { .. }
            | JobKind::Lookup(_) => None,
        })
    }

    pub(super) async fn start<F>(
        &mut self,
        call: &CallId,
        spawn: fn(&mut AgentSpec, Link) -> F,
    ) -> Result<(), SpawnErr>
    where
        F: Future<Output = Result<ActorCell, SpawnErr>>,
    {
        self.children
            .start(call, |child, link| spawn(&mut child.spec, link))
            .await
    }

    /// Passes an input on to a subagent. One that has no actor now reads it from the view later.
    pub(super) fn send(&self, call: &CallId, input: Input) {
        self.children.send(call, AgentMessage::input(input));
    }

    pub(super) fn count(&self) -> usize {
        self.children.len()
    }

    pub(super) fn next_due(&mut self) -> Option<(CallId, Due)> {
        self.children.next_due()
    }

    /// What the subagents have spent on replies that are not committed.
    pub(super) fn unused_replies(&self) -> impl Iterator<Item = Expense> {
        self.children
            .iter()
            .filter_map(|(_, child)| child.spec.invocation.unused_reply())
    }

    /// Kills a subagent whose result is no longer wanted.
    pub(super) fn cancel(&mut self, call: &CallId) {
        if let Some(child) = self.children.remove(call) {
            self.record_abort(&child, Ending::Cancelled);
        }
    }

    pub(super) fn time_out(&mut self, call: CallId) -> Vec<Input> {
        let Some(child) = self.children.remove(&call) else {
            return Vec::new();
        };
        self.give_up(call, &child, child.spec.timed_out(child.timeout))
    }

    /// Gives the inputs that the exit of a subagent's actor stands for.
    pub(super) fn on_exit(
        &mut self,
        actor: ActorId,
        report: Option<Report>,
        cause: &Cause,
    ) -> Vec<Input> {
        let Some(id) = self.children.key_of(actor) else {
            return Vec::new();
        };
        match (
            self.children
                .on_exit(&id, Report::exit_kind(report.as_ref())),
            report,
        ) {
            (Some(Verdict::Finished(_)), Some(Report::Exit(Exit::Paused, _))) => {
                vec![Input::JobPaused(id)]
            }
            (Some(Verdict::Finished(child)), Some(Report::Exit(_, conversation))) => {
                vec![self.finish(id, &child, &conversation)]
            }
            (Some(Verdict::Finished(child)), Some(Report::Refused(ending, expenses))) => {
                let result = ending.refusal();
                self.record_abort(&child, ending);
                let expenses = expenses.into_iter().map(Input::Consulted);
                expenses.chain([Input::JobEnded { id, result }]).collect()
            }
            (Some(Verdict::GaveUp(child)), _) => {
                child.spec.note_crash(cause);
                self.give_up(id, &child, child.spec.given_up(cause))
            }
            _ => {
                if let Some(child) = self.children.get(&id) {
                    child.spec.note_crash(cause);
                    child.spec.record_restart(&self.alive, cause);
                }
                Vec::new()
            }
        }
    }

    fn finish(&self, id: CallId, child: &Subagent, conversation: &Conversation) -> Input {
        let result = conversation.result();
        spans::tool_ended(&child.call_span, &result, self.parent.run.traces_content());
        match conversation.halt_of_script() {
            Some(ending) => Input::JobHalted { id, result, ending },
            None => Input::JobEnded { id, result },
        }
    }

    fn give_up(&self, id: CallId, child: &Subagent, ending: Ending) -> Vec<Input> {
        let mut result = CallResult::error(ending.refusal().text);
        if let Some(scope) = &child.scope {
            result.text += "\n[The script's calls may have taken effect.]";
            result.calls.clone_from(&scope.limits);
        }
        self.record_abort(child, ending);
        let unused = child.spec.invocation.unused_reply().map(Input::Consulted);
        unused
            .into_iter()
            .chain([Input::JobEnded { id, result }])
            .collect()
    }

    /// Stages the end of a subagent that has been removed. It is written with its call's result.
    fn record_abort(&self, child: &Subagent, ending: Ending) {
        spans::ended(
            &child.spec.span,
            &ending.status(),
            self.parent.run.traces_content(),
        );
        let aborted = child.spec.invocation.envelope(Record::Aborted { ending });
        self.parent
            .journal()
            .stage(&self.alive, Commit::of(vec![aborted]));
    }
}
