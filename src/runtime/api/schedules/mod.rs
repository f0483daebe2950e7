//! Schedules: prompts that are asked at the times of a cron line.
//!
//! The store keeps one record for each schedule, which changes only by compare-and-swap. A firing
//! takes three steps:
//!
//! 1. **Begin.** The record moves past the due time, and names the firing's thread and run. Of
//!    several nodes only one succeeds.
//! 2. **Send.** That node asks, with the schedule's name and the due time as the key.
//! 3. **Settle.** The record notes that the ask was stored, or was refused for good.
//!
//! # Invariants
//!
//! - A record never moves back in time, so no due time begins twice, whatever the clocks do.
//! - A firing that has begun and is not settled is *pending*. Any node may send it again, which the
//!   key makes harmless for as long as the thread exists. So whatever deletes a thread first
//!   settles the pending firings whose runs are stored.
//! - No firing begins while another of the same schedule is pending.

mod definition;
mod firing;
mod handle;
mod record;
mod status;
mod ticker;
mod timing;

pub use definition::Schedule;
pub(super) use definition::{CompiledSchedule, compile};
pub use handle::{ScheduleInfo, Schedules};
pub(super) use record::settle_stored_firings;
pub use status::{Firing, FiringStatus};
pub(super) use ticker::{register, spawn_tickers};
