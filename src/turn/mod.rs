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

pub(crate) use background::{TaskSpec, label};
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

/// The id of a run, or of a call or workflow step in one. A child's id is its parent's, a dot and a
/// suffix. A background task is no child, and has a hyphen in place of the dot.
pub(crate) type Id = std::sync::Arc<str>;

/// Whether `id` is `ancestor` or belongs to something that `ancestor` called, at any depth.
pub(crate) fn is_within(id: &str, ancestor: &str) -> bool {
    id.strip_prefix(ancestor)
        .is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

/// The run that `id` belongs to, or that began the task that it belongs to.
pub(crate) fn run_of(id: &str) -> &str {
    id.split(['.', '-']).next().unwrap_or(id)
}

/// Whether `invocation` is that of a run's first owner, or of one that a handoff led to.
pub(crate) fn is_owner(invocation: &str) -> bool {
    let rest = &invocation[run_of(invocation).len()..];
    rest.is_empty()
        || rest
            .strip_prefix(".h")
            .is_some_and(|number| number.parse::<u32>().is_ok())
}
