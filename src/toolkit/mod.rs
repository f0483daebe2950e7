//! The tools that come with greenroom, and those of MCP servers.

mod files;
#[cfg(feature = "mcp")]
pub mod mcp;
mod notes;
#[cfg(feature = "shell")]
mod shell;
mod skills;

pub use files::Files;
pub use notes::notes;
#[cfg(feature = "shell")]
pub use shell::{Command, Printer, Sandbox, Shell, SystemSandbox, Unconfined};
pub use skills::Skills;

pub use crate::store_files::open_unless_store;
