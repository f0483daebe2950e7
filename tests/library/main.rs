//! The library, through its public API. One binary, since each costs a link.

mod approvals;
mod background;
mod chat_completions;
mod crashes;
mod events;
mod examples;
mod fan_out;
mod handoffs;
mod limits;
mod middleware;
#[path = "../common/server.rs"]
mod server;
mod simulation;
mod steering;
mod stored_threads;
mod stores;
mod supervision;
mod support;
#[cfg(feature = "team")]
mod team_files;
mod threads;
mod tools;
mod workflows;
