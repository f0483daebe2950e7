//! The handles that a host holds, and the actors behind them. Only this module knows ractor.
//!
//! ```text
//! root
//! ├─ connection       one per MCP server
//! └─ shard            one per tokio worker; wakes, restarts and evicts its threads
//!    └─ thread        one per awake conversation; drives its scheduler
//!       ├─ agent      one per background task
//!       └─ agent      the owner of the turn; a handoff sends the conversation to the next one
//!          └─ agent   one per subagent call
//! ```
//!
//! `api/` has the handles. It makes a [`Request`](request::Request) of each call, and sends that to
//! its thread's shard. `actors/` has the five actors. Both stand on the other modules here, which
//! know neither.

mod actors;
mod admission;
mod api;
mod context;
mod events;
mod notifier;
mod protocol;
mod registry;
mod request;
mod run_context;
mod shards;
mod supervise;
mod timer;
mod wakeups;

pub use api::{
    Ask, Decide, Erased, Events, Firing, FiringStatus, ModelCall, PendingApproval, Received,
    ReceivedKind, Run, RunStatus, RunSummary, Runtime, RuntimeBuilder, Schedule, ScheduleInfo,
    Schedules, SentRequest, Signal, Snapshot, Steer, Thread, Threads, UnreadMessage,
};
pub use registry::{Activity, LiveActor};
