//! The real program, against a server that the tests run.

mod bad_input;
mod commands;
#[cfg(unix)]
mod crashes;
#[cfg(feature = "local")]
mod embedded;
mod project;
mod runs;
#[allow(dead_code, reason = "the library's tests use the rest")]
#[path = "../common/server.rs"]
mod server;
mod threads;
