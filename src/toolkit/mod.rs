//! The tools that come with greenroom, and those of MCP servers.

mod files;
#[cfg(feature = "mcp")]
pub mod mcp;
mod notes;
mod skills;

pub use files::Files;
pub use notes::notes;
pub use skills::Skills;

pub use crate::store_files::open_unless_store;
