//! What a caller can want of a thread.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::id::{InvocationId, RunId, WaitId};
use crate::turn::{InboxSignal, Resolution, TurnRequest};

#[derive(Debug, Clone)]
pub(crate) enum Command {
    Ask(Box<AskCommand>),
    Steer(Box<SteerCommand>),
    Resolve(ResolveCommand),
    Signal(Box<SignalCommand>),
    Cancel(CancelTarget),
    /// Follows `run`, or else the latest run, and carries the thread's work on.
    Resume {
        run: Option<RunId>,
        mode: ResumeMode,
    },
}

impl Command {
    /// The run that it concerns, if it says so itself.
    pub(crate) fn run(&self) -> Option<&RunId> {
        match self {
            Self::Ask(ask) => Some(&ask.run),
            Self::Steer(steer) => Some(&steer.id),
            Self::Resume { run, .. } => run.as_ref(),
            Self::Resolve(_) | Self::Signal(_) | Self::Cancel(_) => None,
        }
    }
}

/// A new turn.
#[derive(Debug, Clone)]
pub(crate) struct AskCommand {
    pub(crate) run: RunId,
    /// Whether the run's id comes from the caller's key, so that the run may exist already.
    pub(crate) is_keyed: bool,
    pub(crate) turn: TurnRequest,
    pub(crate) if_busy: IfBusy,
    pub(crate) placement: Placement,
}

/// A message to an agent at work.
#[derive(Debug, Clone)]
pub(crate) struct SteerCommand {
    /// Names the message in the inbox, and the run that middleware sees it in.
    pub(crate) id: RunId,
    /// `None` means the thread's owner.
    pub(crate) to: Option<InvocationId>,
    pub(crate) message: TurnRequest,
}

/// A decision or an answer for a pending wait.
#[derive(Debug, Clone)]
pub(crate) struct ResolveCommand {
    /// Names the run that middleware sees an answer in.
    pub(crate) id: RunId,
    pub(crate) wait: WaitId,
    pub(crate) resolution: Box<Resolution>,
}

#[derive(Debug, Clone)]
pub(crate) struct SignalCommand {
    /// Names the signal in the inbox, and the log that says when it has been taken.
    pub(crate) id: RunId,
    pub(crate) signal: InboxSignal,
}

/// What an [`Ask`](crate::Ask) does when a turn is at work on its thread.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum IfBusy {
    /// It is stored, and runs after the turns before it.
    #[default]
    Queue,
    /// It fails with [`Error::Busy`](crate::Error::Busy), and nothing is stored.
    Refuse,
    /// The turn at work and all that are queued are cancelled, and it runs next. Background tasks
    /// go on.
    Replace,
    /// It queues, and also leaves a run that waits alone: it neither answers its question, wakes it
    /// nor takes its place. This suits a message that no person has typed.
    Defer,
}

/// Which node is to run a turn.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Placement {
    /// This one, unless another holds the thread.
    Here,
    /// Whichever has room. The caller waits only until the turn is stored.
    AnyNode,
}

#[derive(Debug, Clone)]
pub(crate) enum CancelTarget {
    /// The open run, the queued runs and all background tasks.
    Thread,
    /// One run, with the tasks that it started.
    Run(RunId),
    /// The run of an earlier request, whose caller may not know the run's id yet.
    RunOf {
        request: RequestId,
        /// Present if the request was accepted by then.
        run: Option<RunId>,
    },
    /// One subagent, task or tool call. Its caller carries on.
    Call(InvocationId),
}

/// Who wants a thread's work carried on, which decides what happens to parked work.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ResumeMode {
    /// A caller who follows a run. Parked work stays parked.
    Attach,
    /// A caller who asks for it by name. This unparks, and reopens a run that a model failed.
    Retry,
    /// A node that was offered the thread because nobody holds it, or has found it due.
    Adopt,
    /// The supervisor of the thread's actor, whose restart policy has counted this try.
    Restart,
}

/// Tells the requests to one runtime apart.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct RequestId(pub(crate) u64);

/// Whoever waits for the answer to a command.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Caller {
    pub(crate) request: RequestId,
    /// Whether the answer also waits until nothing is at work on the thread.
    pub(crate) until_idle: bool,
    /// Whether an earlier actor began to serve the request, and so may have stored it.
    pub(crate) is_repeat: bool,
}
