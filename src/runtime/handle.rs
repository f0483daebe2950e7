//! The caller's end of a conversation.

use std::sync::Arc;

use serde::Serialize;
use serde_json::Value;

use super::feed::Feed;
use super::root::RootMessage;
use super::shared::Shared;
use super::ticket::{Ticket, Wish};
use super::{Ask, Decide, Run, Runtime, replay};
use crate::turn::{Id, Verdict};
use crate::{Error, Message, State};

const MAX_ID_BYTES: usize = 256;

/// One conversation. Its turns run one after another, and different threads run in parallel.
///
/// This is only a name for it, and cheap to clone: its actor wakes when there is work.
#[derive(Debug, Clone)]
pub struct Thread {
    runtime: Runtime,
    id: Arc<str>,
}

/// What a [`Thread`] held when it was read.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Snapshot {
    /// The agent that takes the next turn, unless the thread is new.
    pub owner: Option<String>,
    /// The whole conversation. Subagents' histories are not part of it.
    pub messages: Vec<Message>,
    /// Its keyed state.
    pub state: State,
}

impl Thread {
    pub(super) fn new(runtime: Runtime, id: Arc<str>) -> Self {
        Self { runtime, id }
    }

    /// Its id.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// A message to the thread's owner. It queues behind a turn at work, and takes the place of one that was
    /// interrupted or waits for approval.
    pub fn ask(&self, prompt: impl Into<String>) -> Ask {
        Ask::new(self.clone(), prompt.into(), false)
    }

    /// Carries the latest run on from its last step. If it has ended or still waits, this gives that outcome.
    pub fn resume(&self) -> Run {
        self.submit(None, Ok(Wish::Resume), true)
    }

    /// Lets the call that waits under this id run.
    pub fn approve(&self, approval: &str) -> Decide {
        Decide::new(self.clone(), approval, Verdict::Approved)
    }

    /// Refuses the call that waits under this id. The model reads `reason`, which may be empty.
    pub fn reject(&self, approval: &str, reason: &str) -> Decide {
        let reason = (!reason.trim().is_empty()).then(|| reason.to_owned());
        Decide::new(self.clone(), approval, Verdict::Rejected { reason })
    }

    /// Cancels the run that is at work, waits or was interrupted, and all that are queued. Returns when that is stored.
    pub async fn cancel(&self) -> Result<(), Error> {
        self.submit(None, Ok(Wish::CancelAll), false).await.map(drop)
    }

    /// Reads what has been committed, without waking the thread.
    pub async fn snapshot(&self) -> Result<Snapshot, Error> {
        check_id("thread", &self.id)?;
        let conversation = replay::thread(&*self.shared().store, &self.id).await?.conversation;
        let (owner, messages) = (conversation.owner().map(ToString::to_string), conversation.transcript().to_vec());
        Ok(Snapshot { owner, messages, state: conversation.state().clone() })
    }

    fn shared(&self) -> &Shared {
        &self.runtime.0.shared
    }

    /// Admits a request and sends it. A refusal is the outcome of the run that this gives.
    pub(super) fn submit(&self, run: Option<Id>, wish: Result<Wish, Error>, listening: bool) -> Run {
        let limits = &self.shared().limits;
        let feed = Feed::new(listening.then_some(limits.event_bytes));
        let ticket = |wish| Ticket::new(self.id.clone(), run, wish, feed.clone());
        // A cancel frees room, so it needs none.
        let admit = |wish| match wish {
            Wish::CancelRun(_) | Wish::CancelAll => Ok((wish, None)),
            _ => match self.shared().admissions.clone().try_acquire_owned() {
                Ok(permit) => Ok((wish, Some(permit))),
                Err(_) => Err(Error::Overloaded { limit: limits.runs }),
            },
        };
        match check_id("thread", &self.id).and(wish).and_then(admit) {
            Ok((wish, permit)) => {
                let ticket = ticket(wish);
                permit.into_iter().for_each(|permit| ticket.admit(permit));
                self.runtime.0.root.cast(RootMessage::Serve(ticket)).ok();
            }
            Err(refusal) => ticket(Wish::Resume).fail(refusal),
        }
        Run::new(self.clone(), feed)
    }

    pub(super) fn check_size(&self, what: &str, bytes: usize) -> Result<(), Error> {
        let limit = self.shared().limits.prompt_bytes;
        if bytes > limit {
            Err(Error::Input(format!("{what} has {bytes} bytes, and the limit is {limit}")))
        } else {
            Ok(())
        }
    }

    pub(super) fn check_value(&self, what: &str, value: Result<Value, String>) -> Result<Value, Error> {
        let value = value.map_err(|fault| Error::Input(format!("{what} cannot be kept: {fault}")))?;
        self.check_size(what, if value.is_null() { 0 } else { value.to_string().len() }).map(|()| value)
    }
}

pub(super) fn check_id(kind: &str, id: &str) -> Result<(), Error> {
    if id.trim().is_empty() || id.len() > MAX_ID_BYTES || id.contains(char::is_control) {
        let rule = format!("not blank, at most {MAX_ID_BYTES} bytes long and free of control characters");
        return Err(Error::Input(format!("a {kind} id must be {rule}")));
    }
    Ok(())
}
