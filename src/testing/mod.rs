//! Test a team without a provider, try it under faults, and check a store.

mod items;
mod schedules;
mod scripted;
mod simulation;
mod store;

pub use scripted::{Gate, Scripted, Step};
pub use simulation::{Invariant, Report, Simulation, Violation, WaitReport};
pub use store::check_store;

pub use crate::agent::{Effect, Stubs};
