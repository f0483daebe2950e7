//! The real program, against a server that the tests run.

mod bad_input;
mod bench;
mod commands;
#[cfg(unix)]
mod crashes;
#[cfg(feature = "local")]
mod embedded;
mod evals;
#[cfg(unix)]
mod folders;
#[cfg(target_os = "linux")]
mod https;
mod installed;
#[cfg(all(feature = "postgres", unix))]
mod nodes;
mod project;
mod released;
mod runs;
#[cfg(unix)]
mod schedules;
#[path = "../common/server.rs"]
mod server;
#[cfg(unix)]
mod services;
#[cfg(unix)]
mod serving;
mod threads;
#[cfg(unix)]
mod waits;
