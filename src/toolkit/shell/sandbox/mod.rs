//! What confines a command: the trait, and the sandbox that the operating system has.

mod bubblewrap;
mod process;
mod seatbelt;
mod unconfined;
mod usage;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
pub use unconfined::Unconfined;
use usage::Quota;

use super::Printer;
use crate::{Error, ToolError};

/// Runs the commands of a [`Shell`](super::Shell). Implement it for a container or a remote machine.
#[async_trait]
pub trait Sandbox: Send + Sync + 'static {
    /// Runs `command` with no more access than that describes, gives its output to `printer` as it
    /// comes, and returns its exit code.
    ///
    /// No process of the command may outlive the future, which a timeout or a cancel drops.
    async fn run(&self, command: &Command, printer: &Printer) -> Result<i32, ToolError>;
}

#[async_trait]
impl<S: Sandbox + ?Sized> Sandbox for Arc<S> {
    async fn run(&self, command: &Command, printer: &Printer) -> Result<i32, ToolError> {
        S::run(self, command, printer).await
    }
}

/// A command, and all that it may reach. The paths are absolute, and without symbolic links.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Command {
    /// What the shell is to run.
    pub line: String,
    /// The folder in which it runs.
    pub root: PathBuf,
    /// Whether it may change that folder.
    pub writable: bool,
    /// Whether it may use the network.
    pub network: bool,
    /// Its variables, beside those that the sandbox sets, such as `PATH`.
    pub env: Vec<(String, String)>,
    /// The other folders that it may read, beside the system's.
    pub readable: Vec<PathBuf>,
    /// Files and folders that it may neither read, change nor move.
    pub hidden: Vec<PathBuf>,
    /// Files and folders in the root that it may neither change nor move.
    pub read_only: Vec<PathBuf>,
}

impl Command {
    /// The root and the readable folders.
    pub(super) fn folders(&self) -> impl Iterator<Item = &PathBuf> {
        [&self.root].into_iter().chain(&self.readable)
    }

    /// The folders that it must not rename, since what they hold would lose its protection.
    fn pinned_folders(&self) -> BTreeSet<&Path> {
        let protected = self.hidden.iter().chain(&self.read_only);
        let above = protected.flat_map(|path| path.ancestors().skip(1));
        above
            .filter(|folder| self.writable && folder.starts_with(&self.root))
            .filter(|folder| *folder != self.root)
            .collect()
    }

    /// All its variables, given the system's `PATH` and a folder for temporary files.
    fn variables(&self, system_path: &str, temporary: &Path) -> Vec<(String, String)> {
        let own_path = std::env::var_os("PATH").unwrap_or_default();
        let mut path = String::new();
        for entry in std::env::split_paths(&own_path).flat_map(|entry| entry.canonicalize()) {
            if self.folders().any(|folder| entry.starts_with(folder)) {
                path += &format!("{}:", entry.display());
            }
        }
        let temporary = temporary.to_string_lossy();
        let defaults = [
            ("PATH", &*(path + system_path)),
            ("HOME", &temporary),
            ("TMPDIR", &temporary),
            ("LANG", "C.UTF-8"),
            ("TERM", "dumb"),
            // Python would otherwise hold its output back, and lose it at a timeout.
            ("PYTHONUNBUFFERED", "1"),
        ]
        .map(|(name, value)| (name.to_owned(), value.to_owned()));
        defaults.into_iter().chain(self.env.clone()).collect()
    }
}

/// Without the variables, which may be secret.
impl std::fmt::Debug for Command {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Command")
            .field("root", &self.root)
            .field("writable", &self.writable)
            .field("network", &self.network)
            .finish_non_exhaustive()
    }
}

/// The operating system's sandbox: bubblewrap on Linux, and `sandbox-exec` on macOS.
#[derive(Debug, Clone)]
pub struct SystemSandbox {
    program: Program,
    quota: Quota,
}

#[derive(Debug, Clone)]
enum Program {
    Bubblewrap(PathBuf),
    Seatbelt,
}

impl SystemSandbox {
    /// Finds the sandbox, and tries it. If none works, the error says what to install.
    pub async fn find() -> Result<Self, Error> {
        let program = if cfg!(target_os = "linux") {
            bubblewrap::find().await.map(Program::Bubblewrap)
        } else if cfg!(target_os = "macos") {
            seatbelt::check().await.map(|()| Program::Seatbelt)
        } else {
            Err("this system has none; on Windows, run in WSL 2 with bubblewrap".into())
        };
        let refusal = |fault| Error::Config(format!("the shell needs a sandbox, but {fault}"));
        Ok(Self {
            program: program.map_err(refusal)?,
            quota: Quota::default(),
        })
    }

    /// How many processes a command may have at once, on Linux. It may have eight times as many
    /// threads. Default: 512.
    #[must_use]
    pub fn processes(mut self, processes: usize) -> Self {
        self.quota.processes = processes;
        self
    }

    /// How much memory the processes of a command may use together, on Linux. Default: 8 GiB.
    #[must_use]
    pub fn memory_bytes(mut self, bytes: u64) -> Self {
        self.quota.memory_bytes = bytes;
        self
    }
}

#[async_trait]
impl Sandbox for SystemSandbox {
    async fn run(&self, command: &Command, printer: &Printer) -> Result<i32, ToolError> {
        let print = |bytes: &[u8]| printer.print(bytes);
        match &self.program {
            Program::Bubblewrap(bwrap) => bubblewrap::run(bwrap, self.quota, command, print).await,
            Program::Seatbelt => seatbelt::run(command, print).await,
        }
    }
}
