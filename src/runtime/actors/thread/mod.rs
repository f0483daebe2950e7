//! One awake conversation: a thin actor around the [`Scheduler`](crate::thread::Scheduler), which
//! keeps its view up to date and performs its effects.
//!
//! # Modes
//!
//! | mode | the view comes from | effects go to |
//! | --- | --- | --- |
//! | `Idle` | nowhere; it may keep the last, to spare the next claim a read | |
//! | `Holding` | the journal's writer | the journal, the owner and the tasks (`holder`) |
//! | `Following` | the store, on each signal and once a second | the inbox (`follower`) |
//!
//! A request makes an idle actor claim the thread. If another node has it, the actor follows, and
//! claims it as soon as that node lets go.
//!
//! # Invariants
//!
//! - The claim is held only while there is work, so another process can take the next turn.
//! - Outcomes go out after the claim is released, so a caller who has one finds the thread free.
//! - After a fault of the store nothing in memory is trusted: the agents are killed, the claim is
//!   released, and the requests are served anew or fail.
//! - Its handlers wait for the store and for nothing else.

mod actor;
mod claim;
mod context;
mod follower;
mod holder;
mod mode;
mod owner;
mod permit;
mod publisher;
mod requests;
mod runs;
mod screening;
mod tasks;

pub(super) use actor::spawn;
pub(super) use context::ThreadContext;
