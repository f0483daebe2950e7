//! What goes into the machine and what comes out.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::background::TaskSpec;
use super::calls::Attempt;
use super::details::Details;
use super::details::Shown;
use super::flow::Blocked;
use super::inbox::TurnRequest;
use super::params::RunParams;
use super::prompt::Prompt;
use super::record::{CallResult, Ending, Expense, Record};
use super::script::ScriptScope;
use super::wait::{Question, Resolution, Subject, Verdict};
use crate::id::{CallId, InvocationId, RunId, TaskId, WaitId};
use crate::schema::Schema;
use crate::state::Updates;
use crate::{Attachment, Block, Message, ModelError, State, Usage};

#[derive(Debug)]
pub(crate) enum Input {
    /// Opens the turn unless the records show that it has begun, and carries it on.
    Start {
        opening: Option<Opening>,
        attempt: Attempt,
        /// Commands that were given while no actor ran.
        commands: Vec<(InvocationId, CallCommand)>,
        /// The waits of this agent and its subagents that the thread has open. Any other was
        /// withdrawn, as when its run failed, and must be opened again.
        open_waits: Vec<WaitId>,
        /// Subagents whose waits have not ended, and that so need no actor.
        waiting: HashSet<InvocationId>,
    },
    Replied(ModelReply),
    Consulted(Expense),
    /// A record of the model call that is under way: of its compaction, or of a request that gave
    /// no reply.
    Noted(Box<Record>),
    /// Middleware chose these in place of what the agent saw when the transcript had `upto`
    /// messages.
    Viewed {
        messages: Vec<Message>,
        upto: usize,
    },
    /// A tool is done, and ends the turn.
    JobHalted {
        id: CallId,
        result: CallResult,
        ending: Ending,
    },
    /// A tool or a subagent is done.
    JobEnded {
        id: CallId,
        result: CallResult,
    },
    /// A running tool is going to hand its call over. It gets an [`Effect::Deferred`].
    Defer(CallId, Box<WaitRequest>),
    /// A tool has returned, and its call waits: for this question, or else for its deferred result.
    JobSuspended {
        id: CallId,
        question: Option<Box<WaitRequest>>,
        updates: Updates,
    },
    /// A subagent waits, and its actor is gone.
    JobPaused(CallId),
    /// A command for a call of this agent, or of a subagent at any depth.
    Command(InvocationId, CallCommand),
    Flow(FlowInput),
    /// Ends the turn now.
    Halt(Ending),
}

/// A reply that has passed the middleware.
#[derive(Debug, Default)]
pub(crate) struct ModelReply {
    pub(crate) content: Vec<Block>,
    pub(crate) usage: Usage,
    pub(crate) truncated: bool,
    /// Its text as the middleware's filters show it, if that differs.
    pub(crate) shown: Option<Shown>,
    /// Whether the call was for a last answer.
    pub(crate) is_last: bool,
    /// Whether failed subagents are asked again in place of using it.
    pub(crate) is_discarded: bool,
    /// `None` for a subagent's answer that is passed on.
    pub(crate) prompt: Option<Prompt>,
    pub(crate) updates: Updates,
}

/// What is to be done about one call or wait.
#[derive(Debug, Clone)]
pub(crate) enum CallCommand {
    Resolve(Box<Resolution>),
    Cancel,
}

/// What an agent wants done about one of the thread's background tasks.
#[derive(Debug, Clone)]
pub(crate) enum TaskCommand {
    Check,
    /// A text, and updates with the vault entries that it needs.
    Message(String, Updates),
    Wait,
    Cancel,
}

/// All that it takes to open a turn.
#[derive(Debug, Clone)]
pub(crate) struct Opening {
    pub(crate) id: InvocationId,
    pub(crate) earlier: Vec<Message>,
    pub(crate) message: Message,
    pub(crate) params: Option<RunParams>,
    pub(crate) output: Option<Schema>,
    pub(crate) updates: Updates,
    pub(crate) expenses: Vec<Expense>,
}

impl TurnRequest {
    pub(crate) fn into_opening(self, run: RunId) -> Opening {
        let message = Message::asking(self.params.user.clone(), self.prompt, self.attachments);
        Opening {
            id: run.into(),
            earlier: self.earlier,
            message,
            params: Some(self.params),
            output: None,
            updates: self.updates,
            expenses: self.expenses,
        }
    }
}

/// A wait that is to be opened.
#[derive(Debug, Clone)]
pub(crate) struct WaitRequest {
    pub(crate) subject: Subject,
    pub(crate) deadline: Option<Deadline>,
    /// Present if a tool asks, and is to be called again with this and the answer.
    pub(crate) memo: Option<Value>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Deadline {
    After(Duration),
    /// In milliseconds since the Unix epoch.
    At(u64),
}

impl WaitRequest {
    pub(crate) fn new(subject: Subject, timeout: Option<Duration>) -> Self {
        Self {
            subject,
            deadline: timeout.map(Deadline::After),
            memo: None,
        }
    }
}

/// What a tool is called again with, once the question that it asked has ended.
#[derive(Debug, Clone)]
#[cfg_attr(not(feature = "mcp"), allow(dead_code))]
pub(crate) struct Resumption {
    pub(crate) memo: Value,
    /// As it was stored, with placeholders.
    pub(crate) question: Question,
    /// `Answered`, `Rejected` or `Due`. Its text has placeholders.
    pub(crate) verdict: Verdict,
}

/// What a workflow's code calls, other than a subagent.
#[derive(Debug, Clone)]
pub(crate) enum FlowCall {
    Tool { tool: String, arguments: Value },
    Wait(Box<WaitRequest>),
}

/// What a workflow's code asks for. `Ask`, `Call`, `Recall` and `Record` each get one
/// [`Effect::Answer`], unless they are dropped first.
#[derive(Debug)]
pub(crate) enum FlowInput {
    Ask {
        id: CallId,
        agent: String,
        task: TaskInput,
        state: State,
        /// Whether its id is independent of its task.
        is_keyed: bool,
    },
    Call {
        id: CallId,
        call: FlowCall,
        state: State,
    },
    /// Asks for a step's recorded result, which 0.1.0 may have recorded under another id.
    Recall {
        id: CallId,
        former_id: Option<CallId>,
    },
    /// Records a step's result.
    Record(CallId, CallResult),
    /// The code has taken this ask's result, which an outage has failed or left incomplete. What
    /// it asks for from here on may depend on that.
    ReceivedOutage(CallId, ModelError),
    SetCleanup(Value),
    /// The code no longer waits for this ask or call.
    Drop(CallId),
    /// The code cannot go on before it gets an answer, or one of its steps is done.
    Blocked(Blocked),
    /// `may_transfer` is false for a subagent, which cannot hand the thread off.
    Returned {
        result: CallResult,
        may_transfer: bool,
    },
}

/// Something that runs for a call or an ask.
#[derive(Debug, Clone)]
pub(crate) struct Job {
    pub(crate) id: CallId,
    pub(crate) kind: Arc<JobKind>,
    pub(crate) state: State,
    pub(crate) attempt: Attempt,
    pub(crate) resumption: Option<Arc<Resumption>>,
    /// Present if its subagent is a script.
    pub(crate) scope: Option<Arc<ScriptScope>>,
}

#[derive(Debug, Clone)]
pub(crate) enum JobKind {
    Tool {
        tool: String,
        arguments: Value,
    },
    /// A subagent that the model called through `tool`.
    Delegate {
        tool: String,
        arguments: Value,
        task: String,
    },
    /// A subagent that the model started in the background.
    Start {
        tool: String,
        arguments: Value,
        task: String,
    },
    /// A command for the background task whose label is `task`.
    Manage {
        task: String,
        command: TaskCommand,
    },
    Lookup(Lookup),
    /// A call of a tool that only waits. It is never queued.
    Wait {
        tool: String,
        arguments: Value,
        request: Box<WaitRequest>,
    },
    /// A deferred call's result or a signal, which middleware has yet to see as the call's result.
    Received {
        tool: String,
        arguments: Value,
        result: Result<String, String>,
    },
    /// A subagent that a workflow asked.
    Ask {
        agent: String,
        task: TaskInput,
    },
}

/// A call for something that was left out of the agent's requests.
#[derive(Debug, Clone)]
pub(crate) enum Lookup {
    ReadHistory { id: String, offset: usize },
    SearchHistory { query: String, id: Option<String> },
    SearchTools { query: String },
}

/// A subagent's task.
#[derive(Debug, Clone)]
pub(crate) struct TaskInput {
    pub(crate) text: String,
    pub(crate) attachments: Vec<Attachment>,
    /// The schema that its answer must match, in place of its own.
    pub(crate) output: Option<Schema>,
}

impl From<String> for TaskInput {
    fn from(text: String) -> Self {
        Self {
            text,
            attachments: Vec::new(),
            output: None,
        }
    }
}

/// What the actor is to do once the step's records are committed.
#[derive(Debug)]
pub(crate) enum Effect {
    CallModel,
    /// Has middleware see a subagent's answer that is to be this agent's own.
    PassOn(String),
    RunWorkflow,
    Run(Job),
    /// Answers a call from the conversation or the agent's definition.
    Lookup(CallId, Lookup),
    /// Adds to the step's commit the record that reopens the subagent of this call.
    Reopen(CallId, Arc<JobKind>),
    /// Stops a job. The one effect that does not wait for the step's commit.
    Abort(CallId),
    /// Passes a command on to the running subagent above `call`.
    Forward {
        child: CallId,
        call: InvocationId,
        command: CallCommand,
    },
    /// Tells the thread of a new background task.
    Start(Box<TaskSpec>),
    /// Has the thread answer `call`.
    Manage {
        call: CallId,
        task: TaskId,
        command: TaskCommand,
    },
    /// Gives a workflow's code the result of an ask or a step. `None` if none is recorded.
    Answer(CallId, Option<CallResult>),
    /// Gives a tool the id of its call's wait, or says why there can be none.
    Deferred(CallId, Result<WaitId, String>),
    Exit(Exit),
}

/// Why an agent has nothing more to do.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Exit {
    Ended,
    Paused,
    HandedOff,
}

/// All that follows from one input.
#[derive(Debug, Default)]
pub(crate) struct Step {
    pub(crate) records: Vec<Recorded>,
    pub(crate) effects: Vec<Effect>,
    /// What was spent on the messages and answers that `records` deliver, which the run has yet to count.
    pub(crate) message_expenses: Vec<Expense>,
}

/// A record that the machine has folded in.
#[derive(Debug)]
pub(crate) struct Recorded {
    pub(crate) record: Record,
    pub(crate) details: Option<Details>,
}
