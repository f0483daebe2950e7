//! What goes into the scheduler and what comes out.

use std::collections::VecDeque;
use std::sync::Arc;

use super::command::{Caller, Command, RequestId};
use crate::id::{CallId, InboxId, InvocationId, RunId, TaskId, WaitId};
use crate::turn::{
    Attempt, CallCommand, CallResult, Ending, Expense, InboxItem, Record, RunParams, TaskCommand,
    TaskSpec, TurnRequest,
};
use crate::{Error, Status, StopReason, Usage};

#[derive(Debug)]
pub(crate) enum Input {
    Command(Caller, Command),
    /// The answer to [`Effect::Screen`].
    Screened(Box<Screened>),
    /// This node now holds the thread, whose conversation has these tasks. The inputs below come
    /// only after this one.
    Claimed(Vec<TaskSpec>),
    /// Another node has put this item into the inbox.
    Received(InboxId),
    /// The answer to [`HolderEffect::Admit`].
    Admitted,
    /// The run's owner has no actor any more, and the conversation is at rest.
    OwnerLeft(OwnerExit),
    OutOfTime(StopReason),
    /// The owner has just started this task.
    TaskStarted(Box<TaskSpec>),
    /// The conversation at rest has these tasks, which may have records already.
    TasksFound(Vec<TaskSpec>),
    /// The task's agent has ended or paused.
    TaskLeft(TaskId),
    /// The task has no actor any more, and cannot go on.
    TaskFailed(TaskId, Ending),
    /// The owner's `call` concerns a task, and needs an [`HolderEffect::AnswerCall`].
    ManageTask {
        call: CallId,
        task: TaskId,
        command: TaskCommand,
    },
    /// Nothing new may start.
    ShutDown,
}

#[derive(Debug)]
pub(crate) enum OwnerExit {
    /// It waits.
    Paused,
    /// It ended the run, handed off or crashed. The view says whether the run goes on.
    Gone,
    /// It crashed too often, and the run must end like this.
    GaveUp(Ending),
}

#[derive(Debug)]
pub(crate) enum Effect {
    /// Has middleware see a message, beside the actor.
    Screen(Box<Screening>),
    StopScreening,

    /// Stores an item in the inbox.
    Post(InboxId, InboxItem),
    /// Ends a turn that never began, and answers its callers.
    Reject(Box<Rejection>),

    /// Ties a request to a run, whose events its caller gets from here on.
    Attach(RequestId, RunId),
    /// Tells a caller that its request is stored.
    Accept(RequestId),
    /// The same, as soon as the active run's first record is committed.
    AcceptOnceOpened(RequestId),
    Reply(RequestId, Reply),

    Holder(HolderEffect),
}

/// What only the node that holds the thread does.
#[derive(Debug)]
pub(crate) enum HolderEffect {
    /// Takes items out of the inbox that nothing will apply.
    Discard(Vec<InboxId>),
    /// Takes a queued turn out of the inbox that has become a part of the open run.
    Merge {
        turn: RunId,
        into: RunId,
    },
    /// Commits a record to the main log, while the conversation is at rest.
    Record(Record),

    /// Asks for room to put agents to work. Work that is suspected of crashing the process must be
    /// tried alone, and `solo_tries` says how often it has been already.
    Admit {
        solo_tries: Option<u32>,
    },
    /// Makes `run` the active run. A run that has not begun comes with its turn.
    Activate {
        run: RunId,
        turn: Option<Box<TurnRequest>>,
    },
    /// Lends the conversation to a new actor for the agent that owns it.
    StartOwner,
    /// Tells the owner to end the run.
    HaltOwner(Ending),
    /// Ends the active run while the conversation is at rest.
    Close(Ending),
    /// The active run has ended or paused.
    Deactivate,
    /// Has this running task, or else the active run's owner, pay what middleware spent on a
    /// steering message that it has stopped.
    Charge(Option<TaskId>, Vec<Expense>),
    /// Passes a command on to the running task, or else the owner, that `target` lies under.
    Forward {
        target: InvocationId,
        command: CallCommand,
    },

    StartTask(Box<TaskSpec>, Attempt),
    /// Kills a task's actor if it has one, and commits its end.
    StopTask(Box<TaskSpec>, Ending),
    /// Puts the result of a task that has ended into the inbox.
    PostResult(Box<TaskSpec>),
    AnswerCall(CallId, CallResult),
}

/// The effects that are due, in order.
#[derive(Debug, Default)]
pub(super) struct Effects(VecDeque<Effect>);

impl Effects {
    pub(super) fn push(&mut self, effect: impl Into<Effect>) {
        self.0.push_back(effect.into());
    }

    pub(super) fn pop(&mut self) -> Option<Effect> {
        self.0.pop_front()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl From<HolderEffect> for Effect {
    fn from(effect: HolderEffect) -> Self {
        Self::Holder(effect)
    }
}

/// The last word to a caller.
#[derive(Debug)]
pub(crate) enum Reply {
    /// The message is stored, which is all that the caller waited for.
    Stored,
    /// An outcome that has nothing but this status.
    Status(Status),
    /// A refusal to resolve a wait that is not pending. If the journal shows that it once was, the
    /// resolution is late, which callers tell from a wrong id.
    NotPending(WaitId, String),
    /// The turn stays queued until the open run's waits have ended.
    Postponed,
    /// The outcome of the run as it stands.
    Outcome(RunId),
    /// The same, for a caller who has also waited for background tasks.
    OutcomeWithTasks(RunId),
    /// The same, for a caller whose wait for background tasks was cancelled.
    TasksCancelled(RunId),
}

impl From<Error> for Reply {
    fn from(error: Error) -> Self {
        Self::Status(Status::Failed { error })
    }
}

/// A message for middleware to see.
#[derive(Debug)]
pub(crate) struct Screening {
    pub(crate) id: RunId,
    /// The request whose span the middleware runs in.
    pub(crate) request: RequestId,
    /// The agent whose middleware it is.
    pub(crate) path: Vec<String>,
    /// Whether it is for a subagent or task, which may not have what the owner's vault has.
    pub(crate) is_for_subagent: bool,
    /// Whether it answers a question, and so passes the middleware of all agents on the path.
    pub(crate) is_answer: bool,
    /// For a steering message or an answer, the run that is to read it, whose model and budget apply.
    pub(crate) reader: Option<ReadingRun>,
    pub(crate) turn: TurnRequest,
}

/// The run that is to read a steering message or an answer.
#[derive(Debug)]
pub(crate) struct ReadingRun {
    pub(crate) params: RunParams,
    /// With what was spent on the messages that it has yet to read.
    pub(crate) spent: Usage,
}

/// What middleware made of a message.
#[derive(Debug)]
pub(crate) struct Screened {
    pub(crate) id: RunId,
    pub(crate) agent: Arc<str>,
    pub(crate) expenses: Vec<Expense>,
    pub(crate) verdict: Result<TurnRequest, Objection>,
}

/// Why a message did not pass its screening.
#[derive(Debug)]
pub(crate) enum Objection {
    /// The request itself is wrong, so it is no run.
    Refused(Error),
    /// Middleware or a limit has ended it.
    Ended(Ending),
}

/// A turn that ends before it has begun.
#[derive(Debug)]
pub(crate) struct Rejection {
    pub(crate) run: RunId,
    pub(crate) turn: TurnRequest,
    pub(crate) agent: Arc<str>,
    pub(crate) ending: Ending,
    /// A turn that was queued leaves a record, so that its key does not run it after all.
    pub(crate) was_queued: bool,
    pub(crate) requests: Vec<RequestId>,
}
