//! The tools that come with greenroom, and those of MCP servers.

mod files;
#[cfg(feature = "mcp")]
pub mod mcp;
mod notes;
mod skills;

pub use files::{Files, open_unless_store};
pub use notes::notes;
pub use skills::Skills;
