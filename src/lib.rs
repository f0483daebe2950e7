//! Teams of LLM agents as a supervision tree: kill any agent, or the whole process, and the run
//! carries on from its last step.
//!
//! An [`Agent`] is plain data. A [`Runtime`] runs agents as supervised actors, a [`Thread`] is one
//! conversation, and a [`Run`] is one turn in it, to await or to read as a stream of [`Event`]s.
//!
//! ```no_run
//! use greenroom::{Agent, Runtime, model};
//!
//! # async fn run() -> Result<(), greenroom::Error> {
//! let expert = |name: &str| Agent::new(name).instructions(format!("You are a {name} expert. Be brief."));
//! let lead = Agent::new("lead")
//!     .instructions("Ask all three experts at once, then compare their answers.")
//!     .subagents(["python", "rust", "go"].map(expert));
//!
//! let runtime = Runtime::builder(model::from_env()?).agent(lead).start().await?;
//! println!("{}", runtime.ask("How are errors handled?").await?);
//! # Ok(())
//! # }
//! ```
//!
//! | feature | adds |
//! | --- | --- |
//! | `sqlite` (default) | the SQLite store |
//! | `postgres` | the PostgreSQL store, for many machines |
//! | `mcp` | the MCP client |
//! | `files` | the file tools, and skills |
//! | `shell` | the `shell` tool, in a sandbox |
//! | `script` | the `script` tool, with its JavaScript engine |
//! | `otel` | `traceparent`, and export over OTLP |
//! | `server` | the HTTP server and its console |
//! | `team` | team files |
//! | `eval` | cases, scorers and reports |
//! | `local` | the embedded model and embedder |
//! | `cli` | the `greenroom` program |
//! | `full` | all of the above |
//! | `async-trait`, `cluster` | what a build needs in which any crate turns on ractor's feature of that name |

#![forbid(unsafe_code)]

pub mod a2a;
mod agent;
mod attachment;
mod budget;
mod citation;
mod clear_text;
mod clock;
mod compaction;
mod cut;
#[cfg(any(feature = "local", feature = "otel"))]
mod environment;
mod error;
mod error_json;
#[cfg(feature = "eval")]
pub mod eval;
mod event;
mod event_id;
#[cfg(feature = "files")]
mod front_matter;
#[allow(dead_code)]
mod id;
mod journal;
mod limits;
mod memory;
mod message;
pub mod model;
mod outcome;
pub mod policy;
mod response;
mod runtime;
mod schema;
#[cfg(feature = "server")]
pub mod server;
#[cfg(any(feature = "eval", feature = "team"))]
mod source;
mod spawner;
mod state;
pub mod store;
mod store_files;
#[cfg(feature = "team")]
pub mod team;
pub mod telemetry;
pub mod testing;
mod text;
mod thread;
mod tokens;
pub mod toolkit;
mod turn;
mod util;
mod vault;
mod wait;
mod writing;

pub use agent::{
    Agent, Callable, Compaction, Context, Deferred, Flow, FlowWait, Handler, Handoff, IntoOutput,
    Member, MemberLink, MemberTool, ModelChoice, Output, Relation, Task, Tool, ToolError, Transfer,
    draw_team, middleware,
};
/// The attribute that an implementation of [`Model`], [`Store`] or
/// [`Middleware`](middleware::Middleware) needs.
pub use async_trait::async_trait;
pub use attachment::{Attachment, AttachmentInfo};
pub use budget::Budget;
pub use citation::Citation;
pub use error::{Error, ModelError, ModelErrorKind, StoreError};
pub use event::{Event, EventKind, Source};
pub use event_id::EventId;
pub use limits::Limits;
pub use memory::Memories;
pub use message::{Block, Message, Role, ToolCall, ToolResult};
pub use model::Model;
pub use outcome::{FailedSubagent, Outcome, Status, StopReason, Usage};
/// The version of ractor that the runtime is built on.
pub use ractor;
pub use runtime::{
    Activity, Ask, Decide, Erased, Events, Firing, FiringStatus, LiveActor, ModelCall,
    PendingApproval, Received, ReceivedKind, Run, RunStatus, RunSummary, Runtime, RuntimeBuilder,
    Schedule, ScheduleInfo, Schedules, SentRequest, Signal, Snapshot, Steer, Thread, Threads,
    UnreadMessage,
};
pub use schema::{check_against_schema, check_schema};
/// For arguments, schemas and contexts, without a dependency of your own.
pub use serde_json::{Value, json};
pub use state::State;
pub use store::Store;
pub use thread::IfBusy;
pub use wait::{Approval, PendingWait, Wait, WaitEnd, WaitKind};

/// Compiles and runs the code in the README and the manual.
#[cfg(doctest)]
#[cfg(feature = "full")]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/a2a.md")]
#[doc = include_str!("../docs/agents.md")]
#[doc = include_str!("../docs/coming-from.md")]
#[doc = include_str!("../docs/context.md")]
#[doc = include_str!("../docs/deployment.md")]
#[doc = include_str!("../docs/durability.md")]
#[doc = include_str!("../docs/embedded-model.md")]
#[doc = include_str!("../docs/embedding.md")]
#[doc = include_str!("../docs/evals.md")]
#[doc = include_str!("../docs/front-ends.md")]
#[doc = include_str!("../docs/guarantees.md")]
#[doc = include_str!("../docs/mcp.md")]
#[doc = include_str!("../docs/models.md")]
#[doc = include_str!("../docs/policies.md")]
#[doc = include_str!("../docs/providers.md")]
#[doc = include_str!("../docs/runs.md")]
#[doc = include_str!("../docs/schedules.md")]
#[doc = include_str!("../docs/scripts.md")]
#[doc = include_str!("../docs/security.md")]
#[doc = include_str!("../docs/server.md")]
#[doc = include_str!("../docs/shell.md")]
#[doc = include_str!("../docs/team-files.md")]
#[doc = include_str!("../docs/testing.md")]
#[doc = include_str!("../docs/toolkits.md")]
#[doc = include_str!("../docs/tracing.md")]
#[doc = include_str!("../docs/waits.md")]
struct Manual;

/// Compiles and runs the code that earlier releases showed.
#[cfg(doctest)]
#[cfg(feature = "full")]
#[doc = include_str!("../tests/released/0.1.0/manual.md")]
#[doc = include_str!("../tests/released/0.2.0/manual.md")]
struct EarlierManuals;
