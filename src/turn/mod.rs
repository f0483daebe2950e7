//! An agent's loop as a state machine without I/O, clocks or actors.
//!
//! An [`Input`] goes into the [`Machine`], and a [`Step`] of records, events and effects comes out.
//! The machine changes its [`Conversation`] only by folding the records that it returns, so
//! replaying them rebuilds it.

mod announce;
mod answer;
mod background;
mod calls;
mod conversation;
mod flow;
mod io;
mod join;
mod ledger;
mod letter;
mod machine;
mod notice;
mod record;
mod repeats;
mod rules;
mod stored;
#[cfg(test)]
mod tests;
mod view;
mod work;

pub(crate) use background::TaskSpec;
pub(crate) use calls::OUTCOME_UNKNOWN;
pub(crate) use conversation::Conversation;
pub(crate) use io::{
    CallCommand, Effect, Exit, FlowInput, Input, Job, JobKind, ModelReply, Opening, Step,
    TaskCommand, TaskInput,
};
pub(crate) use ledger::Ledger;
pub(crate) use letter::{InboxItem, InboxMessage, TurnRequest};
pub(crate) use machine::Machine;
pub(crate) use notice::FinishedRun;
pub(crate) use record::{
    CallResult, Decision, Ending, Envelope, Expense, Prompt, Record, RunParams, TransferRequest,
    Verdict,
};
pub(crate) use rules::{Gate, Route, Rules, Settings, parse_arguments};
pub(crate) use stored::failure::Kind as StoredErrorKind;
pub(crate) use view::{Selection, paired};
