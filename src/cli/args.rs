//! The commands and their options. The doc comments are the help text.

use std::path::PathBuf;

use clap::{Parser, Subcommand};
use greenroom::team::Team;
use greenroom::{Ask, Error, Thread};
use serde_json::Value;

use super::store::{DEFAULT_STORE, Place, StoreCommand};
use super::terminal::notice;
use super::threads::{StoreArgs, ThreadsCommand};

/// Runs a team of LLM agents as a supervision tree.
#[derive(Parser)]
#[command(name = "greenroom", version)]
#[command(after_help = "Exit codes: 0 answered, 1 failed, 2 bad usage or team file, 3 waiting for approval, \
                        4 stopped at a limit, 130 cancelled.")]
pub(super) struct Args {
    #[command(subcommand)]
    pub(super) command: Command,
}

#[derive(Subcommand)]
pub(super) enum Command {
    /// Run one turn and print the answer
    Run {
        #[command(flatten)]
        team: TeamArgs,
        /// The message; read from standard input if absent or `-`
        prompt: Option<String>,
        /// With --thread, makes the command safe to repeat: the same key and user give the first run
        #[arg(long, requires = "thread")]
        key: Option<String>,
        /// An image or a PDF to send with the message; may be repeated
        #[arg(long, value_name = "FILE")]
        attach: Vec<PathBuf>,
        #[command(flatten)]
        asking: Asking,
    },
    /// Talk to a team, and decide its approvals in place
    Chat {
        #[command(flatten)]
        team: TeamArgs,
        #[command(flatten)]
        asking: Asking,
    },
    /// Carry an interrupted run on from its last step
    Resume {
        #[command(flatten)]
        team: TeamArgs,
        /// The thread that it ran on
        #[arg(long, value_name = "ID")]
        thread: String,
    },
    /// Let a waiting call run, and carry the run on
    Approve {
        #[command(flatten)]
        decider: Decider,
        /// Arguments to use in place of the model's
        #[arg(long, value_name = "JSON", value_parser = json)]
        arguments: Option<Value>,
    },
    /// Refuse a waiting call, and carry the run on
    Reject {
        #[command(flatten)]
        decider: Decider,
        /// What the model is told
        #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
        reason: String,
    },
    /// List the approvals that are pending in any thread
    Approvals {
        #[command(flatten)]
        store: StoreArgs,
    },
    /// List, show, export, fork, transfer, delete and prune threads
    Threads {
        #[command(subcommand)]
        command: ThreadsCommand,
        #[command(flatten)]
        store: StoreArgs,
    },
    /// Move a store to PostgreSQL
    Store {
        #[command(subcommand)]
        command: StoreCommand,
    },
    /// Serve a team over HTTP, with a console at /
    Serve {
        #[command(flatten)]
        team: TeamArgs,
        /// An IP address and a port; any address but a loopback one needs GREENROOM_TOKEN
        #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:7070")]
        listen: std::net::SocketAddr,
        /// Jaeger's pages, for the console's links [default: port 16686 of the collector]
        #[arg(long, value_name = "URL")]
        jaeger: Option<String>,
        /// How long runs may go on after SIGTERM or Ctrl-C; the rest resume at the next start, or on another node
        #[arg(long, value_name = "TIME", default_value = "25s", value_parser = humantime::parse_duration)]
        drain: std::time::Duration,
    },
    /// Offer a team's agents as MCP tools, on standard input and output
    Mcp {
        #[command(flatten)]
        team: TeamArgs,
        /// Who asks; notes are kept under it
        #[arg(long, value_name = "ID")]
        user: Option<String>,
    },
    /// Check a team file, without calling a model
    Check {
        /// The team file
        team: PathBuf,
        /// Also start its MCP servers, check the names of their tools and list them
        #[arg(long)]
        connect: bool,
    },
    /// Draw a team as a Mermaid flowchart
    Graph {
        /// The team file
        team: PathBuf,
    },
    /// Write a team file to start from
    Init {
        /// Where to write it
        #[arg(default_value = "team.toml")]
        path: PathBuf,
    },
    /// Print a shell's completion script
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

#[derive(clap::Args)]
pub(super) struct TeamArgs {
    /// The team file
    #[arg(value_name = "TEAM")]
    pub(super) path: PathBuf,
    /// The model for agents that name none, such as openai:NAME, anthropic:NAME or ollama:NAME; after a comma, its fallback
    #[arg(long, value_name = "SPEC")]
    pub(super) model: Option<String>,
    /// Where threads are kept: a SQLite file, a postgres:// address, or `memory`
    #[arg(long, value_name = "STORE", default_value = DEFAULT_STORE)]
    pub(super) store: Place,
    /// Print every event as a line of JSON, in place of the answer
    #[arg(long)]
    pub(super) json: bool,
    /// Write the model calls to a file, without keys
    #[arg(long, value_name = "FILE")]
    pub(super) record: Option<PathBuf>,
    /// Answer the model calls from such a file, without a provider
    #[arg(long, value_name = "FILE", conflicts_with_all = ["record", "model"])]
    pub(super) replay: Option<PathBuf>,
}

#[derive(clap::Args)]
pub(super) struct Asking {
    /// The conversation to continue or begin [default: a new one]
    #[arg(long, value_name = "ID")]
    pub(super) thread: Option<String>,
    /// Who asks; notes are kept under it, and instructions can use it as {{user}}
    #[arg(long, value_name = "ID")]
    pub(super) user: Option<String>,
    /// A value for this run; instructions can use its keys as {{context.KEY}}
    #[arg(long, value_name = "JSON", value_parser = json)]
    context: Option<Value>,
}

#[derive(clap::Args)]
pub(super) struct Decider {
    #[command(flatten)]
    pub(super) team: TeamArgs,
    /// The thread that waits
    #[arg(long, value_name = "ID")]
    pub(super) thread: String,
    /// The approval's id
    #[arg(value_name = "APPROVAL_ID")]
    pub(super) approval: String,
    /// Who decides, for the record
    #[arg(long, value_name = "ID", default_value = "operator")]
    pub(super) user: String,
}

impl Command {
    pub(super) fn reads_dotenv(&self) -> bool {
        matches!(
            self,
            Self::Run { .. }
                | Self::Chat { .. }
                | Self::Resume { .. }
                | Self::Approve { .. }
                | Self::Reject { .. }
                | Self::Serve { .. }
                | Self::Mcp { .. }
                | Self::Approvals { .. }
                | Self::Threads { .. }
                | Self::Store { .. }
                | Self::Check { connect: true, .. }
        )
    }
}

impl Asking {
    pub(super) fn load(&self, args: &TeamArgs) -> Result<Team, Error> {
        let team = Team::load(&args.path)?;
        if team.uses_notes() && self.user.is_none() {
            notice("Notes are kept for each user, so this team needs --user to have any.");
        }
        Ok(team)
    }

    pub(super) fn ask(&self, thread: &Thread, prompt: String) -> Ask {
        self.user.iter().fold(thread.ask(prompt), Ask::user).context(&self.context)
    }
}

fn json(text: &str) -> serde_json::Result<Value> {
    serde_json::from_str(text)
}
