//! An agent as its supervisor sees it: what starts it, and how it ends.

use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;
use tracing::Span;

use super::invocation::Invocation;
use crate::runtime::protocol::AgentMessage;
use crate::runtime::supervise::{Cause, ExitKind};
use crate::telemetry::spans;
use crate::turn::{Attempt, Conversation, Ending, Exit, Expense, Record, TaskInput};
use crate::{Error, State};

pub(in crate::runtime::actors) struct AgentSpec {
    pub(in crate::runtime::actors) invocation: Arc<Invocation>,
    /// What a subagent or task begins with. An owner is sent the conversation instead.
    task: Option<(TaskInput, State)>,
    attempt: Attempt,
    /// The span of its latest actor.
    pub(super) span: Span,
}

/// Why an agent stopped of its own accord.
pub(in crate::runtime::actors) enum Report {
    Exit(Exit, Box<Conversation>),
    /// Middleware turned its task down. It has no records, so its supervisor records what that cost.
    Refused(Ending, Vec<Expense>),
}

impl Report {
    pub(in crate::runtime::actors) fn exit_kind(report: Option<&Self>) -> ExitKind {
        if report.is_some() {
            ExitKind::Finished
        } else {
            ExitKind::Crashed
        }
    }
}

impl AgentSpec {
    pub(in crate::runtime::actors) fn owner(invocation: Arc<Invocation>) -> Self {
        Self {
            invocation,
            task: None,
            attempt: Attempt::First,
            span: Span::none(),
        }
    }

    pub(in crate::runtime::actors) fn with_task(
        invocation: Arc<Invocation>,
        task: TaskInput,
        state: State,
        attempt: Attempt,
    ) -> Self {
        Self {
            invocation,
            task: Some((task, state)),
            attempt,
            span: Span::none(),
        }
    }

    /// The first message to its next actor, unless it is an owner.
    pub(super) fn first_message(&mut self) -> Option<AgentMessage> {
        let (task, state) = self.task.clone()?;
        let attempt = std::mem::replace(&mut self.attempt, Attempt::Resumed);
        Some(AgentMessage::Begin {
            task,
            state,
            attempt,
        })
    }

    /// Notes a crash in the trace and the log.
    pub(in crate::runtime::actors) fn note_crash(&self, cause: &Cause) {
        let Invocation { run, source, .. } = &*self.invocation;
        spans::died(
            &self.span,
            cause.class(),
            &cause.to_string(),
            run.traces_content(),
        );
        let thread = &*run.info.thread;
        tracing::warn!(parent: None, thread, agent = source.agent, %cause, "an agent died");
    }

    pub(in crate::runtime::actors) fn record_restart(
        &self,
        supervisor: &CancellationToken,
        cause: &Cause,
    ) {
        self.invocation.record(
            supervisor,
            Record::Restarted {
                cause: cause.to_string(),
            },
        );
    }

    /// How it ends if it has crashed too often.
    pub(in crate::runtime::actors) fn given_up(&self, cause: &Cause) -> Ending {
        let agent = self.invocation.source.agent.clone();
        Ending::Failed(Error::Crashed {
            agent,
            cause: cause.to_string(),
        })
    }

    pub(in crate::runtime::actors) fn timed_out(&self, timeout: Duration) -> Ending {
        let agent = self.invocation.source.agent.clone();
        Ending::Failed(Error::Agent {
            agent,
            message: format!("it timed out after {timeout:?}"),
        })
    }
}
