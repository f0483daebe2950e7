//! The one stream of a thread's events.
//!
//! ```text
//! Journal ── committed records ──▶ Topic ──▶ Subscription ──▶ Reader ──▶ Run, Events
//! agents ─── text, retries ──────▶   ▲             ▲
//!                                one per thread    └── pages from the store, to fill any gap
//! ```
//!
//! A subscription takes each record once, in the order of the positions, from whichever side has it
//! first. So history, live events and those of another node are the same stream.
//!
//! Only text deltas, reasoning, progress and a provider's retries are transient: they reach the readers
//! on the holder's node that have caught up, and nobody else. A thread's reader who catches up there
//! in mid-reply is given its start. Every other reader gets a reply whole, at its commit (`replies`),
//! and none of its reasoning.

mod buffer;
mod reader;
mod replies;
mod subscription;
mod topic;

pub(super) use reader::Reader;
pub(super) use subscription::{RunAnchor, Subscription};
pub(super) use topic::{Topic, Topics, Unfinished};
