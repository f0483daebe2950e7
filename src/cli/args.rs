//! The commands and their options. The doc comments are the help text.

use std::path::{Path, PathBuf};

use clap::parser::ValueSource;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use greenroom::team::Team;
use greenroom::{Ask, Error, Thread};
use serde_json::Value;

use super::bench::BenchArgs;
use super::eval::EvalArgs;
use super::init::Template;
use super::models::ModelArgs;
use super::root::RootArg;
use super::schedules::SchedulesCommand;
use super::serve::ServeOptions;
use super::store::{DEFAULT_STORE, StoreCommand, StoreLocation};
use super::terminal::notice;
use super::threads::{StoreArgs, ThreadsCommand};

/// Runs a team of LLM agents as a supervision tree.
#[derive(Parser)]
#[command(name = "greenroom", version)]
#[command(
    after_help = "Exit codes: 0 answered, 1 failed, 2 bad usage or team file, 3 waiting, \
                  4 stopped at a limit, 5 too few cases passed, 130 cancelled."
)]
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
        /// The message; what is piped in follows it, or stands alone if this is absent or `-`
        prompt: Option<String>,
        /// With --thread, makes the command safe to repeat: the same key and user give the first
        /// run
        #[arg(long, requires = "thread")]
        key: Option<String>,
        /// An image or a PDF to send with the message; may be repeated
        #[arg(long, value_name = "FILE")]
        attach: Vec<PathBuf>,
        #[command(flatten)]
        ask_args: AskArgs,
    },
    /// Talk to a team, and answer its questions and approvals in place
    Chat {
        #[command(flatten)]
        team: TeamArgs,
        #[command(flatten)]
        ask_args: AskArgs,
    },
    /// Carry a run on that was interrupted, or whose timer is due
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
        place: WaitingThread,
        /// The approval's id
        #[arg(value_name = "APPROVAL_ID")]
        id: String,
        /// Arguments to use in place of the model's
        #[arg(long, value_name = "JSON", value_parser = json)]
        arguments: Option<Value>,
    },
    /// Refuse a waiting call or decline a question, and carry the run on
    Reject {
        #[command(flatten)]
        place: WaitingThread,
        /// The id of the approval or the question
        #[arg(value_name = "APPROVAL_ID")]
        id: String,
        /// What the model is told
        #[arg(
            long,
            value_name = "TEXT",
            default_value = "",
            hide_default_value = true
        )]
        reason: String,
    },
    /// Answer a question, and carry the run on
    Answer {
        #[command(flatten)]
        place: WaitingThread,
        /// The question's id
        #[arg(value_name = "WAIT_ID")]
        id: String,
        /// The answer; JSON if the question wants a type
        #[arg(allow_negative_numbers = true)]
        text: String,
    },
    /// Send a signal, and carry the run on if it waits for one
    Signal(SignalArgs),
    /// List the waits that are pending in any thread
    Waits {
        #[command(flatten)]
        store: StoreArgs,
    },
    /// List the approvals that are pending in any thread
    Approvals {
        #[command(flatten)]
        store: StoreArgs,
    },
    /// List, show, export, fork, transfer, delete and prune threads, or make cases of them
    Threads {
        #[command(subcommand)]
        command: ThreadsCommand,
        #[command(flatten)]
        store: StoreArgs,
    },
    /// List, pause, resume and fire a team's schedules
    Schedules {
        #[command(subcommand)]
        command: SchedulesCommand,
    },
    /// Move a store to PostgreSQL
    Store {
        #[command(subcommand)]
        command: StoreCommand,
    },
    /// Serve a team over HTTP, with a console at /, and fire its schedules
    Serve {
        #[command(flatten)]
        team: TeamArgs,
        #[command(flatten)]
        options: ServeOptions,
    },
    /// Offer a team's agents as MCP tools, on standard input and output
    ///
    /// `.env` and the default store are those beside the team file.
    Mcp {
        #[command(flatten)]
        team: TeamArgs,
        /// Who asks; notes are kept under it
        #[arg(long, value_name = "ID")]
        user: Option<String>,
    },
    /// Ask a team one thing many times, and print what that takes and costs
    Bench(BenchArgs),
    /// Score a team on cases, without running its tools
    Eval(EvalArgs),
    /// Check a team file, without calling a model
    Check {
        /// The team file
        team: PathBuf,
        /// Also start its MCP servers, check the names of their tools and list them
        #[arg(long)]
        connect: bool,
        #[command(flatten)]
        root: RootArg,
    },
    /// Draw a team as a Mermaid flowchart
    Graph {
        /// The team file
        team: PathBuf,
        #[command(flatten)]
        root: RootArg,
    },
    /// Write a team file to start from
    Init {
        /// Where to write it
        #[arg(default_value = "team.toml")]
        path: PathBuf,
        /// Which of the shipped teams; the files that it needs are written beside it
        #[arg(long, value_name = "NAME", default_value = "experts")]
        template: Template,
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
    #[command(flatten)]
    pub(super) models: ModelArgs,
    #[command(flatten)]
    pub(super) root: RootArg,
    /// Where threads are kept: a SQLite file, a postgres:// address, or `memory`
    #[arg(long, value_name = "STORE", default_value = DEFAULT_STORE)]
    pub(super) store: StoreLocation,
    /// Print every event as a line of JSON, in place of the answer
    #[arg(long)]
    pub(super) json: bool,
}

#[derive(clap::Args)]
pub(super) struct AskArgs {
    /// The conversation to continue or begin [default: a new one]
    #[arg(long, value_name = "ID")]
    pub(super) thread: Option<String>,
    /// Who asks; notes are kept under it, and instructions can use it as {{user}}
    #[arg(long, value_name = "ID")]
    pub(super) user: Option<String>,
    /// Ask on another user's thread, which stays theirs; the model sees their history
    #[arg(long, requires = "thread")]
    share: bool,
    /// Ask on another user's thread, and make it this user's
    #[arg(long, requires_all = ["thread", "user"], conflicts_with = "share")]
    reassign: bool,
    /// A value for this run; instructions can use its keys as {{context.KEY}}
    #[arg(long, value_name = "JSON", value_parser = json)]
    context: Option<Value>,
}

#[derive(clap::Args)]
pub(super) struct WaitingThread {
    #[command(flatten)]
    pub(super) team: TeamArgs,
    /// The thread that waits
    #[arg(long, value_name = "ID")]
    pub(super) thread: String,
    /// Who sends it, for the record
    #[arg(long, value_name = "ID", default_value = "operator")]
    pub(super) user: String,
}

#[derive(clap::Args)]
pub(super) struct SignalArgs {
    #[command(flatten)]
    pub(super) place: WaitingThread,
    /// The signal's name
    pub(super) name: String,
    /// Its value; text needs JSON's quotes, as in '"done"'
    #[arg(value_name = "JSON", value_parser = json, allow_negative_numbers = true)]
    pub(super) value: Option<Value>,
    /// Makes the command safe to repeat: of the signals with one name and key, the first is taken
    #[arg(long)]
    pub(super) key: Option<String>,
}

impl Command {
    /// The command that this process was given.
    pub(super) fn read() -> Result<Self, clap::Error> {
        let matches = Args::command().try_get_matches()?;
        let mut command = Args::from_arg_matches(&matches)?.command;
        let default_store = command.folder().join(DEFAULT_STORE);
        if let Self::Mcp { team, .. } = &mut command
            && let Some((_, options)) = matches.subcommand()
            && options.value_source("store") == Some(ValueSource::DefaultValue)
        {
            team.store = StoreLocation::File(default_store);
        }
        Ok(command)
    }

    /// Where its `.env` and its default store are. An MCP client starts a server in any folder that
    /// it likes.
    pub(super) fn folder(&self) -> &Path {
        match self {
            Self::Mcp { team, .. } => team.folder(),
            _ => Path::new("."),
        }
    }

    pub(super) fn reads_dotenv(&self) -> bool {
        matches!(
            self,
            Self::Run { .. }
                | Self::Chat { .. }
                | Self::Resume { .. }
                | Self::Approve { .. }
                | Self::Reject { .. }
                | Self::Answer { .. }
                | Self::Signal(_)
                | Self::Waits { .. }
                | Self::Serve { .. }
                | Self::Mcp { .. }
                | Self::Bench(_)
                | Self::Eval(_)
                | Self::Approvals { .. }
                | Self::Threads { .. }
                | Self::Schedules { .. }
                | Self::Store { .. }
                | Self::Check { connect: true, .. }
        )
    }
}

impl TeamArgs {
    pub(super) fn load(&self) -> Result<Team, Error> {
        self.root.load(&self.path)
    }

    /// Loads the team with the root that `thread` has had, unless another is given.
    pub(super) async fn load_for(&mut self, thread: Option<&str>) -> Result<Team, Error> {
        if let Some(thread) = thread {
            self.root.recall(&self.store, thread).await?;
        }
        self.load()
    }

    pub(super) fn folder(&self) -> &Path {
        self.path
            .parent()
            .filter(|folder| !folder.as_os_str().is_empty())
            .unwrap_or(Path::new("."))
    }
}

impl AskArgs {
    pub(super) async fn load(&self, args: &mut TeamArgs) -> Result<Team, Error> {
        let team = args.load_for(self.thread.as_deref()).await?;
        if team.uses_notes() && self.user.is_none() {
            notice("Notes are kept for each user, so this team needs --user to have any.");
        }
        Ok(team)
    }

    pub(super) fn ask(&self, thread: &Thread, prompt: String) -> Ask {
        let mut ask = thread.ask(prompt).context(&self.context);
        if let Some(user) = &self.user {
            ask = ask.user(user);
        }
        if self.share {
            ask = ask.share();
        }
        if self.reassign {
            ask = ask.reassign();
        }
        ask
    }
}

pub(super) fn json(text: &str) -> serde_json::Result<Value> {
    serde_json::from_str(text)
}
