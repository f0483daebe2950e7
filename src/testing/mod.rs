//! Test a team without a provider.

mod scripted;

pub use scripted::{Gate, Scripted, Step};
