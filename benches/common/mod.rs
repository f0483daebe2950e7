//! What the benchmarks and the Rust peers share.

pub mod peer;
pub mod process;
