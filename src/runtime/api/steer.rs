//! A message to an agent at work.

use futures::future::BoxFuture;

use super::ask::Ask;
use super::run::Interest;
use super::thread::Thread;
use crate::id::{InvocationId, RunId};
use crate::thread::{Command, SteerCommand};
use crate::{Attachment, Error, Status};

impl Thread {
    /// A message to an agent at work, which reads it before its next model call, and does not answer
    /// before it has.
    pub fn steer(&self, message: impl Into<String>) -> Steer {
        Steer {
            message: self.ask(message),
            to: None,
        }
    }
}

/// A message to an agent at work that has not been sent. Awaiting it returns when it is stored.
///
/// Middleware sees it as it does a prompt. If the run ends first, the next one reads it. A message
/// that finds no agent at work is refused before any guardrail sees it.
///
/// A guardrail that judges it with a model uses the run's [model](Ask::model), and those calls
/// count against the run's [budget](Ask::budget) once the message is read. They are in no run's
/// usage if the message is never read, or if the guardrail blocks it while its reader waits or
/// works on another node. So limit how often a user may steer.
#[derive(Debug)]
#[must_use = "a message does nothing until it is awaited"]
pub struct Steer {
    message: Ask,
    to: Option<InvocationId>,
}

impl Steer {
    /// Who sends it.
    pub fn user(self, user: impl AsRef<str>) -> Self {
        Self {
            message: self.message.user(user),
            ..self
        }
    }

    /// Adds an image or a PDF.
    pub fn attach(self, attachment: Attachment) -> Self {
        Self {
            message: self.message.attach(attachment),
            ..self
        }
    }

    /// Makes it safe to send again: a thread's owner reads only the first message of a user with this
    /// key. One for a subagent is known only until it is read.
    pub fn key(self, key: impl Into<String>) -> Self {
        Self {
            message: self.message.key(key),
            ..self
        }
    }

    /// Lets it into another user's thread, as [`Ask::share`] does.
    pub fn share(self) -> Self {
        Self {
            message: self.message.share(),
            ..self
        }
    }

    /// Sends it to the subagent or background task with this
    /// [invocation](crate::Source::invocation), not to the thread's owner. It is dropped if
    /// that ends first.
    pub fn to(self, invocation: &str) -> Self {
        Self {
            to: Some(InvocationId::new(invocation)),
            ..self
        }
    }
}

impl IntoFuture for Steer {
    type Output = Result<(), Error>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        let thread = self.message.thread.clone();
        let keyed = self.message.id_from_key(&format!("steer {}", thread.id()));
        let sent = match self.message.into_turn() {
            Ok(message) => {
                let steer = SteerCommand {
                    id: keyed.map_or_else(RunId::generate, RunId::new),
                    to: self.to,
                    message,
                };
                thread.submit(Command::Steer(Box::new(steer)), Interest::Outcome)
            }
            Err(refusal) => thread.refuse(None, refusal),
        };
        Box::pin(async move {
            match sent.await?.status {
                Status::Answered => Ok(()),
                _ => Err(Error::Input(
                    "the thread was cancelled before the message was taken".into(),
                )),
            }
        })
    }
}
