//! A person's word on a call that waits.

use serde::Serialize;
use serde_json::Value;

use super::handle::check_id;
use super::ticket::Command;
use super::{Run, Thread};
use crate::runtime::untyped::Id;
use crate::state::storable;
use crate::turn::{CallCommand, Decision, Verdict};
use crate::{Error, Outcome};

/// A decision on an [`Approval`](crate::Approval) that has not been sent. Sending it carries the
/// run on: await it for the run's next [`Outcome`], or [`stream`](Self::stream) it.
#[must_use = "a decision does nothing until it is awaited or streamed"]
pub struct Decide {
    thread: Thread,
    approval: Id,
    verdict: Verdict,
    arguments: Option<Result<Value, String>>,
    by: Option<String>,
    operator: bool,
}

impl Decide {
    pub(super) fn new(thread: Thread, approval: &str, verdict: Verdict) -> Self {
        Self {
            thread,
            approval: approval.into(),
            verdict,
            arguments: None,
            by: None,
            operator: false,
        }
    }

    /// Approves the call with these arguments in place of the model's, which is told of the change.
    pub fn arguments(self, arguments: impl Serialize) -> Self {
        Self {
            arguments: Some(storable(arguments)),
            ..self
        }
    }

    /// Records who decides.
    pub fn by(self, user: impl Into<String>) -> Self {
        Self {
            by: Some(user.into()),
            operator: false,
            ..self
        }
    }

    /// Records who decides, and vouches that they may decide
    /// [reserved](crate::Tool::reserved_for_operator) approvals.
    pub fn by_operator(self, operator: impl Into<String>) -> Self {
        Self {
            by: Some(operator.into()),
            operator: true,
            ..self
        }
    }

    /// Sends it now, and gives the run's events as they come.
    pub fn stream(self) -> Run {
        self.send(true)
    }

    fn send(self, listening: bool) -> Run {
        let thread = self.thread.clone();
        thread.submit(None, self.into_command(), listening)
    }

    fn into_command(self) -> Result<Command, Error> {
        let Self {
            thread,
            approval,
            verdict,
            arguments,
            by,
            operator,
        } = self;
        by.iter().try_for_each(|user| check_id("user", user))?;
        let verdict = match (verdict, arguments) {
            (Verdict::Rejected { .. }, Some(_)) => {
                return Err(Error::Input("a rejection takes no arguments".into()));
            }
            (Verdict::Rejected { reason }, None) => {
                thread.check_size("the reason", reason.as_ref().map_or(0, String::len))?;
                Verdict::Rejected { reason }
            }
            (_, Some(arguments)) => Verdict::Edited {
                arguments: thread.check_value("the edit", arguments)?,
            },
            (verdict, None) => verdict,
        };
        Ok(Command::CallCommand(
            approval,
            CallCommand::Decide(Decision {
                verdict,
                by,
                operator,
                vault: Default::default(),
            }),
        ))
    }
}

impl IntoFuture for Decide {
    type Output = Result<Outcome, Error>;
    type IntoFuture = <Run as IntoFuture>::IntoFuture;

    fn into_future(self) -> Self::IntoFuture {
        self.send(false).into_future()
    }
}

impl std::fmt::Debug for Decide {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Decide")
            .field("thread", &self.thread.id())
            .finish_non_exhaustive()
    }
}
