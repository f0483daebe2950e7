//! The two promises of `docs/guarantees.md`, held against the files in `tests/released`: what a
//! release's manual shows is kept, and what it stored opens. CONTRIBUTING.md describes those files.

mod interface;
#[path = "../../common/released.rs"]
mod lists;
mod stores;
#[cfg(feature = "script")]
mod waits;
