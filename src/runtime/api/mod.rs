//! The handles that a host holds.
//!
//! A handle checks its input, makes a [`Request`](super::request::Request) of it and sends that to
//! its shard (`run`). Each file adds to [`Thread`] and [`Runtime`] the methods that give its type.

mod ask;
mod builder;
mod checks;
mod decide;
mod erase;
mod events;
mod model_calls;
mod models;
mod received;
mod run;
mod run_list;
mod runtime;
mod schedules;
mod signal;
mod steer;
mod thread;
mod threads;
mod unread;
mod waits;

pub use ask::Ask;
pub use builder::RuntimeBuilder;
pub use decide::Decide;
pub use erase::Erased;
pub use events::Events;
pub use model_calls::{ModelCall, SentRequest};
pub use received::{Received, ReceivedKind};
pub use run::Run;
pub use run_list::RunSummary;
pub use runtime::Runtime;
pub use schedules::{Firing, FiringStatus, Schedule, ScheduleInfo, Schedules};
pub use signal::Signal;
pub use steer::Steer;
pub use thread::Thread;
pub use threads::{RunStatus, Snapshot, Threads};
pub use unread::UnreadMessage;
pub use waits::PendingApproval;
