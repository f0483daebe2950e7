//! Word from another system to a thread.

use futures::future::BoxFuture;
use serde::Serialize;
use serde_json::{Value, json};

use super::checks;
use super::run::{Interest, Run};
use super::thread::Thread;
use crate::Error;
use crate::agent::check_signal_name;
use crate::id::RunId;
use crate::state::storable;
use crate::thread::{Command, SignalCommand};
use crate::turn::InboxSignal;
use crate::util::derived_id;

impl Thread {
    /// A signal for the oldest wait that wants one of this name, at any depth. If there is none it
    /// is kept for the next, up to the limit on [`signals`](crate::Limits::signals).
    pub fn signal(&self, name: impl Into<String>, value: impl Serialize) -> Signal {
        Signal {
            thread: self.clone(),
            name: name.into(),
            value: storable(value),
            key: None,
            by: None,
            operator: false,
        }
    }
}

/// A signal that has not been sent. Awaiting it returns when it is stored, and gives the run that it
/// carries on, to await, read or drop. That is `None` if the signal is kept for later, or is a repeat.
#[derive(Debug)]
#[must_use = "a signal does nothing until it is awaited"]
pub struct Signal {
    thread: Thread,
    name: String,
    value: Result<Value, String>,
    key: Option<String>,
    by: Option<String>,
    operator: bool,
}

impl Signal {
    /// Makes it safe to send again: of the signals with one name and key, a thread takes the first.
    pub fn key(self, key: impl Into<String>) -> Self {
        Self {
            key: Some(key.into()),
            ..self
        }
    }

    /// Who sends it, which must be the thread's user if it has one.
    pub fn by(self, user: impl Into<String>) -> Self {
        Self {
            by: Some(user.into()),
            operator: false,
            ..self
        }
    }

    /// Who sends it, and vouches that they may signal any user's thread.
    pub fn by_operator(self, operator: impl Into<String>) -> Self {
        Self {
            by: Some(operator.into()),
            operator: true,
            ..self
        }
    }

    fn into_command(self) -> Result<Command, Error> {
        check_signal_name(&self.name).map_err(Error::Input)?;
        if let Some(user) = &self.by {
            checks::id("user", user)?;
        }
        if self.key.as_ref().is_some_and(|key| key.trim().is_empty()) {
            return Err(Error::Input("the idempotency key is empty".into()));
        }
        let id = self.key.as_ref().map(|key| {
            let scoped = json!({"signal": self.name, "key": key});
            RunId::new(derived_id(&scoped))
        });
        let limits = &self.thread.runtime().limits;
        Ok(Command::Signal(Box::new(SignalCommand {
            id: id.unwrap_or_else(RunId::generate),
            signal: InboxSignal {
                value: checks::value(limits, "the signal's value", self.value)?,
                name: self.name,
                by: self.by,
                operator: self.operator,
                at: 0,
                vault: Default::default(),
            },
        })))
    }
}

impl IntoFuture for Signal {
    type Output = Result<Option<Run>, Error>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        let thread = self.thread.clone();
        let sent = self
            .into_command()
            .map(|command| thread.submit(command, Interest::Events));
        Box::pin(async move {
            let mut run = sent?;
            let is_taken = !run.accepted().await?.is_empty();
            Ok(is_taken.then_some(run))
        })
    }
}
