//! The library, through its public API. One binary, since each costs a link.

mod acceptance;
mod admission;
mod approvals;
mod background;
mod blank_answers;
mod cleanups;
mod client_tools;
mod compaction;
mod consultations;
mod crashes;
mod date;
mod delegation;
mod embedding;
#[cfg(feature = "eval")]
mod evals;
mod event_stream;
mod events;
mod examples;
mod fan_out;
mod files;
mod guardrails;
mod handoffs;
#[cfg(feature = "team")]
mod imports;
mod json;
mod layers;
mod limits;
mod loops;
#[cfg(feature = "mcp")]
mod mcp;
mod memory;
mod middleware;
#[cfg(all(feature = "postgres", unix))]
mod nodes;
mod outages;
mod pii;
mod progress;
mod providers;
#[cfg(feature = "mcp")]
mod real_servers;
mod reasoning;
mod released;
mod run_status;
mod schedules;
#[cfg(feature = "script")]
mod scripts;
mod sent_requests;
#[path = "../common/server.rs"]
mod server;
#[cfg(feature = "server")]
mod serving;
mod shards;
#[cfg(all(feature = "shell", unix))]
mod shell;
mod simulation;
mod skills;
mod steering;
mod store_traffic;
mod stored_threads;
mod stores;
mod summaries;
mod supervision;
mod support;
#[cfg(feature = "team")]
mod team_files;
#[cfg(feature = "team")]
mod team_tools;
mod tenants;
mod threads;
mod tools;
#[cfg(feature = "otel")]
mod traces;
mod typed_output;
mod users;
mod wait_hook;
mod waits;
mod watched_store;
mod workflows;
