//! An agent's loop as a state machine without I/O, clocks or actors.
//!
//! An [`Input`] goes into the [`Machine`], and a [`Step`] of records, events and effects comes out. The machine
//! changes its [`Conversation`] only by folding the records that it returns, so replaying them rebuilds it.

mod announce;
mod calls;
mod conversation;
mod flow;
mod io;
mod join;
mod ledger;
mod machine;
mod record;
mod rules;
mod stored;
#[cfg(test)]
mod tests;
mod view;
mod work;

pub(crate) use calls::OUTCOME_UNKNOWN;
pub(crate) use conversation::Conversation;
pub(crate) use io::{Effect, Exit, FlowInput, Input, Job, JobKind, Opening, Step};
pub(crate) use ledger::Ledger;
pub(crate) use machine::Machine;
pub(crate) use record::{
    CallResult, Decision, Ending, Envelope, Letter, Origin, Prompt, Proposal, Question, Record, Verdict,
};
pub(crate) use rules::{Gate, Route, Rules, Settings, parse_arguments};
pub(crate) use view::{Selection, paired};

/// The id of a run, or of a call or workflow step in one. A child's id is its parent's, a dot and a suffix.
pub(crate) type Id = std::sync::Arc<str>;

/// Whether `id` is `ancestor` or belongs to something that `ancestor` called, at any depth.
pub(crate) fn is_within(id: &str, ancestor: &str) -> bool {
    id.strip_prefix(ancestor).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}
