//! The tools that come with greenroom, and those of MCP servers.

#[cfg(feature = "files")]
mod files;
#[cfg(feature = "mcp")]
pub mod mcp;
mod notes;
#[cfg(feature = "shell")]
mod shell;
#[cfg(feature = "files")]
mod skills;

#[cfg(feature = "files")]
pub use files::Files;
pub use notes::notes;
#[cfg(feature = "shell")]
pub use shell::{Command, Printer, Sandbox, Shell, SystemSandbox, Unconfined};
#[cfg(feature = "files")]
pub use skills::Skills;

pub use crate::store_files::open_unless_store;
