//! The commands that work on a store alone.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use clap::Subcommand;
use greenroom::Threads;
use greenroom::eval::Case;
use greenroom::policy::Pii;
use greenroom::team::Team;
use serde_json::{Value, json};

use super::exit::{Exit, Failure};
use super::list::{ListArgs, list};
use super::show::{ShowArgs, show};
use super::store::{DEFAULT_STORE, StoreLocation};
use super::terminal::{self, answer, note};

#[derive(clap::Args)]
pub(super) struct StoreArgs {
    /// Where threads are kept: a SQLite file, or a postgres:// address
    #[arg(long, global = true, value_name = "STORE", default_value = DEFAULT_STORE)]
    pub(super) store: StoreLocation,
    /// Print JSON, one object a line
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
pub(super) enum ThreadsCommand {
    /// List threads, newest first
    List(ListArgs),
    /// Print a thread's messages, each with its step
    Show(ShowArgs),
    /// Print a thread as JSON, with all that its subagents did
    Export {
        /// The thread
        id: String,
    },
    /// Print a thread as a case for `eval`, to append to a TOML file, or with --json to a .jsonl file
    Case {
        /// The thread
        id: String,
    },
    /// Copy a thread, and print the copy's id
    Fork {
        /// The thread
        id: String,
        /// The last step to copy, as `show` numbers them [default: all]
        #[arg(long, value_name = "STEP")]
        at: Option<u64>,
        /// The copy's id [default: a new one]
        #[arg(long, value_name = "ID")]
        to: Option<String>,
    },
    /// Give a thread to another agent
    Transfer {
        /// The thread
        id: String,
        /// The agent that takes its next turn
        agent: String,
        /// A team file to check the agent's name against
        #[arg(long)]
        team: Option<PathBuf>,
    },
    /// Delete a thread
    Delete {
        /// The thread
        id: String,
    },
    /// Delete a user's notes, and every thread that is theirs or in which they wrote
    Erase {
        /// The user
        #[arg(long, value_name = "ID")]
        user: String,
    },
    /// Delete the idle and the failed threads that have not changed for a while
    Prune {
        /// Such as 30d or 12h
        #[arg(long, value_name = "AGE", value_parser = humantime::parse_duration)]
        older_than: Duration,
    },
}

impl StoreArgs {
    pub(super) async fn open(&self) -> Result<Threads, Failure> {
        let threads = self.store.open_existing().await?.threads();
        let key = std::env::var("GREENROOM_PII_KEY")
            .ok()
            .and_then(|key| Pii::with_key(key.trim()).ok());
        Ok(match key {
            Some(key) => threads.unsealing(key),
            None => threads,
        })
    }

    pub(super) fn print_one(&self, text: &str, object: &Value) -> Result<Exit, Failure> {
        if self.json {
            answer(&terminal::json(object))
        } else {
            answer(text)
        }
    }

    /// Prints one JSON object or one row of a table for each item.
    pub(super) fn print<T, const N: usize>(
        &self,
        items: &[T],
        header: [&str; N],
        row: impl Fn(&T) -> [String; N],
        object: impl Fn(&T) -> Value,
    ) -> Result<Exit, Failure> {
        if self.json {
            return answer(
                &items
                    .iter()
                    .map(|item| terminal::json(&object(item)) + "\n")
                    .collect::<String>(),
            );
        }
        if items.is_empty() {
            note("There are none.");
            return Ok(Exit::Success);
        }
        let rows: Vec<_> = std::iter::once(header.map(String::from))
            .chain(items.iter().map(row))
            .collect();
        let width = |column: usize| {
            rows.iter()
                .map(|row| console::measure_text_width(&row[column]))
                .max()
                .unwrap_or(0)
        };
        // The last column is not padded, since it can be long.
        let widths: [_; N] =
            std::array::from_fn(|column| if column + 1 < N { width(column) + 2 } else { 0 });
        let cell = |(text, width): (&String, usize)| {
            console::pad_str(text, width, console::Alignment::Left, None).into_owned()
        };
        answer(
            &rows
                .iter()
                .map(|row| row.iter().zip(widths).map(cell).collect::<String>() + "\n")
                .collect::<String>(),
        )
    }
}

pub(super) async fn threads(command: ThreadsCommand, args: &StoreArgs) -> Result<Exit, Failure> {
    let threads = args.open().await?;
    let done = |text: String, object: Value| args.print_one(&text, &object);
    match command {
        ThreadsCommand::List(which) => list(&threads, which, args).await,
        ThreadsCommand::Show(what) => show(&threads, &what, args).await,
        ThreadsCommand::Export { id } => answer(&terminal::json(&threads.export(&id).await?)),
        ThreadsCommand::Case { id } => {
            let case = Case::from_thread(&threads, &id).await?;
            if args.json {
                return answer(&terminal::json(&case));
            }
            let toml = case.to_toml();
            let toml = toml.map_err(|error| Failure::usage(format!("{error}; use --json")))?;
            // The blank line lets it follow a file whose last line has no end.
            answer(&format!("\n{}", terminal::escaped(&toml)))
        }
        ThreadsCommand::Fork { id, at, to } => {
            let to = to.unwrap_or_else(|| uuid::Uuid::now_v7().simple().to_string());
            threads.fork(&id, &to, at).await?;
            super::root::copy_to_fork(&threads, &id, &to).await?;
            done(to.clone(), json!({"thread": to}))
        }
        ThreadsCommand::Transfer { id, agent, team } => {
            if team.is_none() {
                note(
                    "Without --team the name is not checked. If no agent has it, the entry takes \
                     the next turn.",
                );
            }
            if let Some(team) = team
                .map(Team::load)
                .transpose()?
                .filter(|team| team.agents().all(|name| name != agent))
            {
                let known = team.agents().collect::<Vec<_>>().join(", ");
                return Err(Failure::usage(format!(
                    "there is no agent `{agent}`; the team has: {known}"
                )));
            }
            threads.transfer(&id, &agent).await?;
            done(
                format!("{agent} owns {id}"),
                json!({"thread": id, "owner": agent}),
            )
        }
        ThreadsCommand::Delete { id } => {
            threads.delete(&id).await?;
            done(format!("deleted {id}"), json!({"deleted": 1}))
        }
        ThreadsCommand::Erase { user } => {
            args.store.require_existing()?;
            let erased = threads
                .erase_user(&user)
                .await
                .map_err(|error| match error {
                    greenroom::Error::Busy { .. } => Failure::failed(format!(
                        "{error}; the rest is erased, so cancel it and erase again"
                    )),
                    error => error.into(),
                })?;
            done(
                format!(
                    "threads deleted: {}\nnotes deleted: {}",
                    erased.threads.len(),
                    erased.notes
                ),
                json!(erased),
            )
        }
        ThreadsCommand::Prune { older_than } => {
            let deleted = threads.prune(older_than).await?;
            done(
                format!("threads deleted: {deleted}"),
                json!({"deleted": deleted}),
            )
        }
    }
}

pub(super) fn or_dash(text: &Option<String>) -> String {
    text.as_deref().unwrap_or("-").to_owned()
}

pub(super) fn age(time: SystemTime) -> Duration {
    time.elapsed().unwrap_or_default()
}

pub(super) fn ago(time: SystemTime) -> String {
    format!("{:#}", indicatif::HumanDuration(age(time)))
}

pub(super) fn timestamp(time: SystemTime) -> String {
    // The formatter fails past the year 9999, which only a damaged record can hold.
    humantime::format_rfc3339_seconds(
        time.min(SystemTime::UNIX_EPOCH + Duration::from_secs(253_402_300_799)),
    )
    .to_string()
}
