//! The messages that the actors take.

use std::sync::Arc;

use ractor::ActorId;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::admission::{Probation, RunPermit};
use super::request::Request;
use super::timer::Tick;
use crate::agent::Blob;
use crate::id::{CallId, TaskId, WaitId};
use crate::thread::Screened;
use crate::turn::{
    Attempt, CallResult, Conversation, Ending, Expense, FlowInput, Input, ModelReply, Opening,
    Record, TaskCommand, TaskInput, TaskSpec, WaitRequest,
};
use crate::{Agent, State, StoreError};

pub(super) enum RootMessage {
    Tick,
    /// Stop when nothing is at work any more.
    Drain,
    /// A shard that drains has lost its last thread, or has one again.
    Drained(bool),
    ShutDown,
}

pub(super) enum ShardMessage {
    Serve(Arc<Request>),
    /// A thread's actor has nothing to do after the first `served` requests that it was sent.
    Idle {
        actor: ActorId,
        served: u64,
        eviction: Eviction,
    },
    /// Stop that actor, unless it has been sent more requests since.
    Evict {
        actor: ActorId,
        served: u64,
    },
    /// Another node may have changed this thread.
    Changed(Arc<str>),
    /// Another node may have changed any thread.
    AllChanged,
    Tick,
    /// Keep no idle actors, and say when no thread is left.
    Drain,
    ShutDown,
}

/// When an idle thread loses its actor.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Eviction {
    Now,
    /// After a while, since the next turn may come soon.
    Later,
}

pub(super) enum ThreadMessage {
    Serve(Arc<Request>),
    Screened(Box<Screened>),
    /// From what works under the claim with this epoch. It is dropped if that claim has ended.
    UnderClaim(u64, ClaimMessage),
    /// Another node may have changed the thread before this moment.
    Changed(Instant),
    Tick,
    /// Unlike a stop, this waits its turn behind the requests that were sent before it.
    ShutDown,
}

pub(super) enum ClaimMessage {
    /// The thread's wait for a permit is over.
    Permitted(RunPermit),
    /// Its suspect work may be tried now.
    OnProbation(Probation),
    /// The owner has committed the start of this task.
    TaskStarted(Box<TaskSpec>),
    ManageTask {
        call: CallId,
        task: TaskId,
        command: TaskCommand,
        answer: oneshot::Sender<CallResult>,
    },
    StoreFailed(StoreError),
}

/// The large ones are boxed, since every agent keeps room for a few messages.
pub(super) enum AgentMessage {
    /// The conversation itself. Whoever sent it has it no longer.
    Take {
        conversation: Box<Conversation>,
        opening: Option<Box<Opening>>,
        attempt: Attempt,
    },
    /// A subagent's task, which is all that it learns of its parent.
    Begin {
        task: TaskInput,
        state: State,
        attempt: Attempt,
    },
    Input(Box<Input>),
    /// What a model call came to, and the instructions and tools that it was sent.
    Replied(Box<ModelReply>, Vec<Blob>),
    /// A record of the model call that is under way, and the blobs that it names.
    Noted(Box<Record>, Vec<Blob>),
    Flow(FlowInput),
    /// A tool wants the wait for its call's result opened, and to be told its id.
    Defer(
        CallId,
        Box<WaitRequest>,
        oneshot::Sender<Result<WaitId, String>>,
    ),
    /// The agent that a workflow's next ask with this id means.
    Define(CallId, Agent),
    Consulted(Expense),
    /// A commit that effects wait for is done.
    Committed,
    Tick,
    /// Middleware turned its task down.
    Refused(Ending),
    /// One of its tasks panicked, which counts as the actor's own crash.
    Panicked(String),
}

impl AgentMessage {
    pub(super) fn input(input: Input) -> Self {
        Self::Input(Box::new(input))
    }
}

pub(super) enum ConnectionMessage {
    Opened,
    Lost(String),
}

impl From<Tick> for RootMessage {
    fn from(Tick: Tick) -> Self {
        Self::Tick
    }
}

impl From<Tick> for ShardMessage {
    fn from(Tick: Tick) -> Self {
        Self::Tick
    }
}

impl From<Tick> for ThreadMessage {
    fn from(Tick: Tick) -> Self {
        Self::Tick
    }
}

impl From<Tick> for AgentMessage {
    fn from(Tick: Tick) -> Self {
        Self::Tick
    }
}

// With this feature ractor no longer takes every type for a message.
#[cfg(feature = "cluster")]
const _: () = {
    impl ractor::Message for RootMessage {}
    impl ractor::Message for ShardMessage {}
    impl ractor::Message for ThreadMessage {}
    impl ractor::Message for AgentMessage {}
    impl ractor::Message for ConnectionMessage {}
};
