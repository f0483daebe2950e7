//! A thread's logic as a state machine without I/O, clocks or actors.
//!
//! A [`ThreadView`] is the fold of the thread's committed records and of its inbox. Any node can
//! have one. The [`Scheduler`] takes an [`Input`], such as a caller's [`Command`], and gives the
//! [`Effect`]s that its actor must perform.
//!
//! # How a command travels
//!
//! 1. It is checked against the view, on whichever node got it (`check`). A message also passes the
//!    middleware (`screening`).
//! 2. It is stored in the inbox. Only a turn that can begin at once skips that.
//! 3. The node that holds the thread's claim compares the view with the agents that it has at work,
//!    and starts, stops or informs them (`work`, `tasks`). It also resolves the waits that the clock,
//!    a signal or a message has ended (`ready`).
//! 4. The caller is answered once the view shows that its run has ended or waits (`waiters`).
//!
//! So a holder and a follower differ only in step 3, and a successor needs nothing but the store.
//!
//! # Invariants
//!
//! - At most one run is open, and at most one agent owns it.
//! - A wait's resolution has the wait's id in the inbox, so the first one stands, on any node.
//! - A request is accepted only when it is stored.
//! - Serving a request again, after a crash of the actor, does nothing twice.
//! - Each effect is finished, and shows in the view, before the next is asked for.

mod answer;
mod check;
mod command;
mod delivery;
mod inbox;
mod io;
mod ready;
mod rules;
mod runs;
mod scheduler;
mod screening;
mod tasks;
#[cfg(test)]
mod tests;
mod tree;
mod view;
mod waiters;
mod work;

pub use command::IfBusy;
pub(crate) use command::{
    AskCommand, Caller, CancelTarget, Command, Placement, RequestId, ResolveCommand, ResumeMode,
    SignalCommand, SteerCommand,
};
pub(crate) use io::{
    Effect, HolderEffect, Input, Objection, OwnerExit, Rejection, Reply, Screened, Screening,
};
pub(crate) use rules::Rules;
pub(crate) use runs::Spending;
pub(crate) use scheduler::Scheduler;
pub(crate) use tree::PendingCleanup;
pub(crate) use view::ThreadView;
