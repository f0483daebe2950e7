//! The actors, which are thin drivers: `thread` of the [scheduler](crate::thread), and `agent` of
//! the [machine](crate::turn).
//!
//! No handler waits for a model, a tool or a child. Those run beside the actor, and report by
//! message, so a busy actor sees a cancel, a decision or a dead child at once.

mod agent;
mod connection;
pub(super) mod peers;
pub(super) mod root;
mod shard;
mod thread;
mod waker;
