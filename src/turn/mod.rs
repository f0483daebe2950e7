//! An agent's loop as a state machine without I/O, clocks or actors.
//!
//! An [`Input`] goes into the [`Machine`], and a [`Step`] of records and effects comes out.
//! The agent's actor commits the records and performs the effects.
//!
//! # States
//!
//! | state | waits for | then |
//! | --- | --- | --- |
//! | `New` | [`Input::Start`] | opens or resumes the turn, and is `Acting` |
//! | `Acting` | the results of its calls, or its workflow's code | `CallingModel` |
//! | `CallingModel` | the model's reply | `Acting`, if the turn goes on |
//! | `Exited` | nothing | ignores every input |
//!
//! The machine exits when the turn ends, when the conversation is handed off, or when all its work
//! waits. A workflow never enters `CallingModel`.
//!
//! # Invariants
//!
//! - The [`Conversation`] changes only by folding the records that the machine returns, so
//!   replaying them rebuilds it. The fold refuses a record that cannot follow the ones before it.
//! - Every call gets exactly one result. A reply's results join the transcript together, in call
//!   order, and no other message comes between them and the reply. Only a result that an outage has
//!   caused is ever replaced, and only before the next reply.
//! - A tool's start is committed before the tool runs. A tool that has started runs again only if
//!   it is idempotent.
//! - A call has at most one pending wait, and a wait at most one resolution.
//! - A conversation has one owner, and at most one of a step's transfers is taken.
//! - An inbox message is read at most once, and never while a call is open.
//!
//! # Files
//!
//! | job | files |
//! | --- | --- |
//! | what is stored | `record`, `wait`, `params`, `details`, `envelope`, `inbox`, `finished`, `stored`, `selection`, `compaction`, `prompt`, `rename` |
//! | what records add up to | `conversation`, `outcome`, `progress`, `view`, `context` |
//! | the machine's interface | `io`, `rules` |
//! | the loop | `machine`, `work` |
//! | its decisions | `calls`, `waits`, `repeats`, `retry`, `join`, `answer`, `background`, `flow`, `failed_asks`, `script` |

mod answer;
mod background;
mod calls;
mod compaction;
mod context;
mod conversation;
mod details;
mod envelope;
mod failed_asks;
mod finished;
mod flow;
mod inbox;
mod io;
mod join;
mod machine;
mod notice;
mod outcome;
mod params;
mod progress;
mod prompt;
mod record;
mod rename;
mod repeats;
mod retry;
mod rules;
mod script;
mod selection;
mod stored;
#[cfg(test)]
mod tests;
mod view;
mod wait;
mod waits;
mod work;

pub(crate) use background::TaskSpec;
pub(crate) use calls::{Attempt, OUTCOME_UNKNOWN, edit_note};
pub(crate) use compaction::{Compacted, LearnedWindow, Size, StepLimit, Summary};
pub(crate) use context::{BlockId, Entry, WorkingContext};
pub(crate) use conversation::Conversation;
pub(crate) use details::{Details, Shown};
pub(crate) use envelope::Envelope;
pub(crate) use finished::FinishedRun;
pub(crate) use flow::Blocked;
pub(crate) use inbox::{Answering, InboxItem, InboxMessage, InboxSignal, TurnRequest};
pub(crate) use io::{
    CallCommand, Deadline, Effect, Exit, FlowCall, FlowInput, Input, Job, JobKind, Lookup,
    ModelReply, Opening, Recorded, Resumption, Step, TaskCommand, TaskInput, WaitRequest,
};

pub(crate) use join::handoff_note;
pub(crate) use machine::Machine;
pub(crate) use notice::{NewWait, NewWaits, Notice};
pub(crate) use params::{ClientTool, ClientTools, FirstCall, RunBudget, RunParams};
pub(crate) use prompt::{Piece, Prompt, StoredMessage};
pub(crate) use record::{CallResult, Ending, Expense, Record, TransferRequest};
pub(crate) use rules::{Callee, Driver, Gate, Route, Rules, Settings, parse_arguments};
pub(crate) use script::{CallCounts, SCRIPT, ScriptScope};
pub(crate) use selection::{Selection, paired};
pub(crate) use stored::failure::Kind as StoredErrorKind;
pub(crate) use wait::{OpenedWait, Origin, Question, Resolution, Subject, Verdict};
pub(crate) use waits::{FELL_DUE, SCREENED_SIGNAL_NAME};
