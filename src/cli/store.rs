//! What `--store` names, and the commands on whole stores.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use clap::Subcommand;
#[cfg(feature = "postgres")]
use greenroom::store::Postgres;
use greenroom::store::{Memory, Sqlite};
use greenroom::{RuntimeBuilder, Store, Threads};

use super::exit::{Exit, Failure};
use super::shell::quote;

pub(super) const DEFAULT_STORE: &str = ".greenroom/store.db";
/// Where `eval` keeps the threads of the trials that did not pass.
pub(super) const FAILURES_STORE: &str = ".greenroom/evals.db";

/// The SQLite stores that the command has opened, for [`close`].
static OPENED: Mutex<Vec<Sqlite>> = Mutex::new(Vec::new());

#[derive(Clone)]
pub(super) enum StoreLocation {
    Memory,
    File(PathBuf),
    /// The address is never shown, since it may hold a password.
    Address(String),
}

pub(super) enum OpenStore {
    Memory,
    Sqlite(Sqlite),
    #[cfg(feature = "postgres")]
    Postgres(Postgres),
}

#[derive(Subcommand)]
pub(super) enum StoreCommand {
    /// Copy all that a SQLite store holds to an empty PostgreSQL store
    Copy {
        /// The SQLite file, in which nothing may be at work
        from: StoreLocation,
        /// A postgres:// address
        to: StoreLocation,
    },
}

impl From<OsString> for StoreLocation {
    fn from(name: OsString) -> Self {
        match name.to_string_lossy() {
            text if text == "memory" => Self::Memory,
            text if is_address(&text) => Self::Address(text.into()),
            _ => Self::File(name.into()),
        }
    }
}

/// Whether `text` is a database's address. A mistyped one and libpq's `key=value` form count too:
/// they must not be shown or become the name of a file.
pub(super) fn is_address(text: &str) -> bool {
    ["://", "postgres:", "postgresql:", "password="]
        .iter()
        .any(|sign| text.contains(sign))
}

impl StoreLocation {
    fn is_default(&self) -> bool {
        matches!(self, Self::File(path) if path == Path::new(DEFAULT_STORE))
    }

    pub(super) async fn open(&self) -> Result<OpenStore, Failure> {
        match self {
            Self::Memory => Ok(OpenStore::Memory),
            Self::File(path) => {
                let store = Sqlite::open(path).await?;
                OPENED
                    .lock()
                    .unwrap_or_else(PoisonError::into_inner)
                    .push(store.clone());
                let ignore = path.with_file_name(".gitignore");
                let is_ours = path.ends_with(DEFAULT_STORE) || path.ends_with(FAILURES_STORE);
                if is_ours && !ignore.exists() {
                    // Conversations should not end up in a repository by accident.
                    std::fs::write(ignore, "*\n").ok();
                }
                Ok(OpenStore::Sqlite(store))
            }
            Self::Address(address) if !address.trim_start().starts_with("postgres") => {
                Err(Failure::usage(
                    "a store is the path of a SQLite file, a postgres:// address, or `memory`",
                ))
            }
            #[cfg(feature = "postgres")]
            Self::Address(address) => {
                let routing = [
                    "PGHOST",
                    "PGHOSTADDR",
                    "PGPORT",
                    "PGSSLMODE",
                    "PGSSLROOTCERT",
                ]
                .map(String::from);
                super::dotenv::check_direct_keys(&routing, &["PGPASSWORD".to_owned()])?;
                Ok(OpenStore::Postgres(Postgres::connect(address).await?))
            }
            #[cfg(not(feature = "postgres"))]
            Self::Address(_) => Err(Failure::usage(
                "this greenroom was built without the feature `postgres`",
            )),
        }
    }

    /// Makes no file. A default one that does not exist yet has no threads, and any other is a
    /// mistake.
    pub(super) async fn open_existing(&self) -> Result<OpenStore, Failure> {
        match self {
            Self::File(path) if !path.exists() && self.is_default() => Ok(OpenStore::Memory),
            Self::File(path) if !path.exists() => Err(missing(path)),
            _ => self.open().await,
        }
    }

    /// For a command whose success on an empty store would mislead.
    pub(super) fn require_existing(&self) -> Result<(), Failure> {
        match self {
            Self::File(path) if !path.exists() => Err(missing(path)),
            _ => Ok(()),
        }
    }

    /// The option that names it in a further command, unless it ends with the process.
    pub(super) fn option(&self) -> Option<String> {
        match self {
            Self::Memory => None,
            _ if self.is_default() => Some(String::new()),
            Self::File(path) => Some(format!(" --store {}", quote(&path.to_string_lossy()))),
            Self::Address(_) => Some(" --store ADDRESS".into()),
        }
    }
}

impl OpenStore {
    pub(super) fn add_to(self, builder: RuntimeBuilder) -> RuntimeBuilder {
        match self {
            Self::Memory => builder,
            Self::Sqlite(store) => builder.store(store),
            #[cfg(feature = "postgres")]
            Self::Postgres(store) => builder.store(store),
        }
    }

    pub(super) fn threads(self) -> Threads {
        match self {
            Self::Memory => Threads::new(Memory::new()),
            Self::Sqlite(store) => Threads::new(store),
            #[cfg(feature = "postgres")]
            Self::Postgres(store) => Threads::new(store),
        }
    }
}

/// Leaves all data in the main file of each SQLite store, however the command ended. It blocks, and
/// must be called outside tokio.
pub(super) fn close() {
    let stores = std::mem::take(&mut *OPENED.lock().unwrap_or_else(PoisonError::into_inner));
    // Dropping is not enough, since a task that has not stopped in time may still hold a clone.
    let Ok(tokio) = tokio::runtime::Builder::new_current_thread().build() else {
        return;
    };
    for store in stores {
        if let Err(error) = tokio.block_on(store.flush()) {
            super::terminal::notice(&format!(
                "The latest changes are only in the store's `-wal` file: {error}"
            ));
        }
    }
}

pub(super) async fn store(StoreCommand::Copy { from, to }: StoreCommand) -> Result<Exit, Failure> {
    let misuse = || {
        Failure::usage(
            "`store copy` takes the path of a SQLite file, and then a postgres:// address",
        )
    };
    let (StoreLocation::File(_), StoreLocation::Address(_)) = (&from, &to) else {
        return Err(misuse());
    };
    from.require_existing()?;
    match (from.open().await?, to.open().await?) {
        #[cfg(feature = "postgres")]
        (OpenStore::Sqlite(from), OpenStore::Postgres(to)) => {
            let threads = to.import(&from).await?;
            super::terminal::note(&format!("threads copied: {threads}"));
            Ok(Exit::Success)
        }
        _ => Err(misuse()),
    }
}

fn missing(path: &Path) -> Failure {
    Failure::usage(format!("there is no store at {}", path.display()))
}
