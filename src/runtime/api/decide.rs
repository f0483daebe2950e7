//! A decision or an answer for something that waits.

use serde::Serialize;
use serde_json::{Value, json};

use super::checks;
use super::run::{Interest, Run};
use super::thread::Thread;
use crate::id::{RunId, WaitId};
use crate::state::storable;
use crate::thread::{Command, ResolveCommand};
use crate::turn::{Origin, Resolution, Verdict};
use crate::util::derived_id;
use crate::{Error, Outcome};

impl Thread {
    /// Lets the call that waits under this id run.
    pub fn approve(&self, approval: &str) -> Decide {
        Decide::new(self.clone(), approval, Decision::Approve)
    }

    /// Answers the question that waits under this id, or gives a [deferred](crate::Context::defer)
    /// call its result. An answer of the wrong type is refused, and the question stays.
    pub fn answer(&self, wait: &str, value: impl Serialize) -> Decide {
        Decide::new(self.clone(), wait, Decision::Answer(storable(value)))
    }

    /// Refuses the call that waits under this id, declines such a question, or fails such a deferred
    /// call. The model reads `reason`, which may be empty.
    pub fn reject(&self, approval: &str, reason: &str) -> Decide {
        let reason = (!reason.trim().is_empty()).then(|| reason.to_owned());
        Decide::new(self.clone(), approval, Decision::Reject(reason))
    }
}

/// A decision or an answer for a [`Wait`](crate::Wait) that has not been sent. Sending it carries the
/// run on: await it for the run's next [`Outcome`], or [`stream`](Self::stream) it.
#[must_use = "a decision does nothing until it is awaited or streamed"]
pub struct Decide {
    thread: Thread,
    wait: WaitId,
    decision: Decision,
    arguments: Option<Result<Value, String>>,
    by: Option<String>,
    operator: bool,
    from_asker: bool,
    key: Option<String>,
}

enum Decision {
    Approve,
    Reject(Option<String>),
    Answer(Result<Value, String>),
}

impl Decide {
    fn new(thread: Thread, wait: &str, decision: Decision) -> Self {
        Self {
            thread,
            wait: WaitId::new(wait),
            decision,
            arguments: None,
            by: None,
            operator: false,
            from_asker: false,
            key: None,
        }
    }

    /// Approves the call with these arguments in place of the model's, which is told of the change.
    pub fn arguments(self, arguments: impl Serialize) -> Self {
        Self {
            arguments: Some(storable(arguments)),
            ..self
        }
    }

    /// Records who decides. An answer must be from the user of the thread or of its run, if there
    /// is one. On an approval the name is only recorded, so check first that they may decide.
    pub fn by(self, user: impl Into<String>) -> Self {
        Self {
            by: Some(user.into()),
            operator: false,
            ..self
        }
    }

    /// Records who decides, and vouches that they may answer on any thread, and decide
    /// [reserved](crate::Tool::reserved_for_operator) approvals.
    pub fn by_operator(self, operator: impl Into<String>) -> Self {
        Self {
            by: Some(operator.into()),
            operator: true,
            ..self
        }
    }

    /// Makes it safe to send again. Once the thread has taken a decision or an answer with this key,
    /// another ends no wait, and only follows the run of the one that it names.
    pub fn key(self, key: impl Into<String>) -> Self {
        Self {
            key: Some(key.into()),
            ..self
        }
    }

    /// Says that it comes from whoever asked for the run, and will get the outcome. It is then no
    /// reason to [keep the thread](crate::Ask::keep_after_wait).
    pub fn as_asker(self) -> Self {
        Self {
            from_asker: true,
            ..self
        }
    }

    /// Sends it now, and gives the run's events as they come.
    pub fn stream(self) -> Run {
        self.send(Interest::Events)
    }

    fn send(self, interest: Interest) -> Run {
        let thread = self.thread.clone();
        match self.into_command() {
            Ok(command) => thread.submit(command, interest),
            Err(refusal) => thread.refuse(None, refusal),
        }
    }

    fn into_command(self) -> Result<Command, Error> {
        let limits = &self.thread.runtime().limits;
        if let Some(user) = &self.by {
            checks::id("user", user)?;
        }
        let verdict = match (self.decision, self.arguments) {
            (Decision::Approve, None) => Verdict::Approved,
            (Decision::Approve, Some(arguments)) => Verdict::Edited {
                arguments: checks::value(limits, "the edit", arguments)?,
            },
            (Decision::Answer(answer), None) => Verdict::Answered {
                value: checks::value(limits, "the answer", answer)?,
            },
            (Decision::Reject(reason), None) => {
                checks::size(limits, "the reason", reason.as_ref().map_or(0, String::len))?;
                Verdict::Rejected { reason }
            }
            (Decision::Reject(_), Some(_)) => {
                return Err(Error::Input("a rejection takes no arguments".into()));
            }
            (Decision::Answer(_), Some(_)) => {
                return Err(Error::Input("an answer takes no arguments".into()));
            }
        };
        let scoped = self
            .key
            .map(|key| json!(["resolution", self.thread.id(), key]));
        let keyed = scoped.map(|scoped| RunId::new(derived_id(&scoped)));
        let resolution = Resolution {
            origin: keyed.clone().map(|id| Origin::Keyed(id.into())),
            by: self.by,
            operator: self.operator,
            from_asker: self.from_asker,
            ..Resolution::new(verdict, 0)
        };
        Ok(Command::Resolve(ResolveCommand {
            id: keyed.unwrap_or_else(RunId::generate),
            wait: self.wait,
            resolution: Box::new(resolution),
        }))
    }
}

impl IntoFuture for Decide {
    type Output = Result<Outcome, Error>;
    type IntoFuture = <Run as IntoFuture>::IntoFuture;

    fn into_future(self) -> Self::IntoFuture {
        self.send(Interest::Outcome).into_future()
    }
}

impl std::fmt::Debug for Decide {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Decide")
            .field("thread", &self.thread.id())
            .finish_non_exhaustive()
    }
}
