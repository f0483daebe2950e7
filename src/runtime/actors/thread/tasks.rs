//! The agents of a thread's background tasks.

use std::collections::HashMap;
use std::sync::Arc;

use ractor::ActorId;
use tokio::sync::oneshot;

use crate::id::{CallId, LogId, TaskId};
use crate::journal::Commit;
use crate::runtime::actors::agent::{self, AgentSpec, Invocation, Report};
use crate::runtime::protocol::AgentMessage;
use crate::runtime::run_context::{ClaimContext, ClockGuard, RunContext};
use crate::runtime::supervise::{Cause, Children, Due, Verdict};
use crate::thread::Input;
use crate::turn::{
    self, Attempt, CallResult, Conversation, Ending, Envelope, InboxItem, InboxMessage, Record,
    TaskSpec, TurnRequest,
};
use crate::{Error, State, StoreError};

pub(super) struct TaskAgents {
    claim: Arc<ClaimContext>,
    agents: Children<TaskId, TaskAgent>,
    /// Where the owner waits for the answer to each of its calls about a task.
    calls: HashMap<CallId, oneshot::Sender<CallResult>>,
}

struct TaskAgent {
    spec: AgentSpec,
    /// How it ends at its deadline.
    too_late: Ending,
    _clock: ClockGuard,
}

impl TaskAgents {
    pub(super) fn new(claim: Arc<ClaimContext>) -> Self {
        let agents = Children::new(
            &claim.actor,
            claim.alive.clone(),
            claim.runtime.restart_policy(),
        );
        Self {
            claim,
            agents,
            calls: HashMap::new(),
        }
    }

    /// Gives the input for its failure, if the task cannot be started.
    pub(super) async fn start(
        &mut self,
        task: &TaskSpec,
        attempt: Attempt,
        run: Arc<RunContext>,
        clock: ClockGuard,
    ) -> Result<Option<Input>, Error> {
        let runtime = &self.claim.runtime;
        let Some(child) = runtime.team.background(task) else {
            let error = Error::Config(format!("the team no longer has the tool `{}`", task.tool));
            return Ok(Some(Input::TaskFailed(
                task.id.clone(),
                Ending::Failed(error),
            )));
        };
        let timeout = child.timeout.unwrap_or(runtime.limits.subagent_timeout);
        let time_limit = run.time_left().filter(|(left, _)| *left < timeout);
        let invocation = Invocation::task(run, task, child.agent);
        let spec = AgentSpec::with_task(
            invocation,
            task.text.clone().into(),
            task.state.clone(),
            attempt,
        );
        let (deadline, too_late) = match time_limit {
            Some((left, reason)) => (left, reason.into()),
            None => (timeout, spec.timed_out(timeout)),
        };
        self.agents.insert(
            task.id.clone(),
            TaskAgent {
                spec,
                too_late,
                _clock: clock,
            },
        );
        self.agents.set_due(&task.id, Due::Deadline, deadline);
        self.start_actor(&task.id).await?;
        Ok(None)
    }

    async fn start_actor(&mut self, task: &TaskId) -> Result<(), Error> {
        let started = self
            .agents
            .start(task, |task, link| agent::spawn(&mut task.spec, link));
        started.await.map_err(|_| Error::ShutDown)
    }

    pub(super) fn send(&self, task: &TaskId, input: turn::Input) {
        self.agents.send(task, AgentMessage::input(input));
    }

    /// Kills a task's agent if it has one, and commits the task's end.
    pub(super) async fn stop(&mut self, task: &TaskSpec, ending: Ending) -> Result<(), StoreError> {
        self.agents.remove(&task.id);
        // The agent may have staged an end of its own, and a task ends only once.
        self.claim.journal.sync().await?;
        if self.claim.journal.view().has_task_ended(&task.id) {
            return Ok(());
        }
        let child = self.claim.runtime.team.background(task);
        let source = task.source(
            child
                .as_ref()
                .map_or(&task.tool, |child| child.agent.name()),
        );
        let abandoned = Record::Abandoned {
            id: task.id.clone().into(),
            ending,
        };
        let envelope = Envelope::new(task.id.clone().into(), Arc::new(source), abandoned);
        self.claim.journal.commit(Commit::of(vec![envelope])).await
    }

    /// Puts the result of a task that has ended into the inbox, for the owner to read.
    pub(super) async fn post_result(&mut self, task: &TaskSpec) -> Result<(), StoreError> {
        self.agents.remove(&task.id);
        let log = task.id.clone().into();
        let log = self.claim.read_log(&log, State::default()).await;
        let starter = self.claim.runtime.team.named(&task.starter);
        let wakes = starter.is_some_and(|starter| starter.wakes_on_tasks())
            && !log.as_ref().is_ok_and(Conversation::was_cancelled);
        let mut result = match log {
            Ok(log) => log.final_result().unwrap_or_else(|| log.result()),
            Err(damage @ StoreError::Damaged(_)) => CallResult::error(damage.to_string()),
            Err(error) => return Err(error),
        };
        result.cut(self.claim.runtime.limits.result_bytes);
        let label = task.id.label();
        let verdict = if result.is_error {
            "ended without a result"
        } else {
            "has finished"
        };
        let message = InboxMessage {
            to: LogId::main(),
            text: format!("[{label} ({}) {verdict}]\n{}", task.tool, result.text),
            from: Some(label.into()),
            attachments: result.attachments,
            updates: result.updates,
            is_result: true,
            wakes,
            ..InboxMessage::default()
        };
        // The turn goes first: once the result is stored, nobody does this again.
        if wakes {
            self.post_turn(&task.id).await?;
        }
        self.claim
            .journal
            .post(task.id.clone().into(), InboxItem::Message(message))
            .await
    }

    /// Queues the turn that is to read the result of `task`, unless tasks have started too many.
    async fn post_turn(&self, task: &TaskId) -> Result<(), StoreError> {
        let params = self
            .claim
            .journal
            .view()
            .runs()
            .ledger(&task.run())
            .map(|ledger| ledger.params.clone());
        let turn = TurnRequest::for_task(task, params.unwrap_or_default());
        let limit = self.claim.runtime.limits.task_turns;
        if turn.params.task_turns > limit {
            let thread = &*self.claim.thread;
            tracing::warn!(parent: None, thread, limit, "a task's result starts no turn, since too many in a row have");
            return Ok(());
        }
        let run = task.next_run().into();
        self.claim.journal.post(run, InboxItem::Ask(turn)).await
    }

    pub(super) fn await_answer(&mut self, call: CallId, answer: oneshot::Sender<CallResult>) {
        self.calls.insert(call, answer);
    }

    pub(super) fn answer(&mut self, call: &CallId, result: CallResult) {
        if let Some(answer) = self.calls.remove(call) {
            answer.send(result).ok();
        }
    }

    pub(super) async fn on_exit(
        &mut self,
        actor: ActorId,
        report: Option<Report>,
        cause: &Cause,
    ) -> Result<Option<Input>, StoreError> {
        let Some(id) = self.agents.key_of(actor) else {
            return Ok(None);
        };
        Ok(
            match (
                self.agents.on_exit(&id, Report::exit_kind(report.as_ref())),
                report,
            ) {
                (Some(Verdict::Finished(task)), Some(Report::Refused(ending, expenses))) => {
                    let records = expenses.into_iter().map(Record::Consulted);
                    let records = records.map(|record| task.spec.invocation.envelope(record));
                    // Written together with the task's end.
                    self.claim
                        .journal
                        .stage(&self.claim.alive, Commit::of(records.collect()));
                    Some(Input::TaskFailed(id, ending))
                }
                (Some(Verdict::Finished(_)), _) => Some(Input::TaskLeft(id)),
                (Some(Verdict::GaveUp(task)), _) => {
                    task.spec.note_crash(cause);
                    self.claim.journal.sync().await?;
                    Some(Input::TaskFailed(id, task.spec.given_up(cause)))
                }
                _ => {
                    if let Some(task) = self.agents.get(&id) {
                        task.spec.note_crash(cause);
                        task.spec.record_restart(&self.claim.alive, cause);
                    }
                    None
                }
            },
        )
    }

    /// Restarts the tasks that are due, and gives the inputs for those whose time is up.
    pub(super) async fn on_tick(&mut self) -> Result<Vec<Input>, Error> {
        let mut inputs = Vec::new();
        while let Some((id, due)) = self.agents.next_due() {
            match due {
                Due::Restart => self.start_actor(&id).await?,
                Due::Deadline => {
                    let task = self.agents.remove(&id);
                    inputs.extend(task.map(|task| Input::TaskFailed(id, task.too_late)));
                }
            }
        }
        Ok(inputs)
    }
}
