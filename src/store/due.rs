//! The threads whose wake time has come.

use std::time::SystemTime;

/// What [`Store::take_due`](super::Store::take_due) found.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Due {
    /// The ids of the threads to wake, earliest first.
    pub threads: Vec<String>,
    /// The earliest wake time among the threads that can be taken, after the move of those above.
    pub next: Option<SystemTime>,
}

impl Due {
    /// A result with these fields.
    pub fn new(threads: Vec<String>, next: Option<SystemTime>) -> Self {
        Self { threads, next }
    }
}
