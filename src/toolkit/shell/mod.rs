//! The tool `shell`, which runs a command in the root of an agent's files, within a sandbox.
//!
//! | file | job |
//! | --- | --- |
//! | `view.rs` | works out what a command may see and change |
//! | `reserved.rs` | undoes what a command has put in place of the host's own files |
//! | `hints.rs` | explains a failure that the sandbox may have caused |
//! | `printer.rs` | collects its output, and reports that as progress |
//! | `sandbox/` | the trait, and the sandboxes of Linux and macOS |

mod hints;
mod printer;
mod reserved;
mod sandbox;
mod view;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;
pub use printer::Printer;
use reserved::ReservedPaths;
pub use sandbox::{Command, Sandbox, SystemSandbox, Unconfined};
use schemars::JsonSchema;
use serde::Deserialize;

use super::files::KeylessFiles;
use super::{Files, Skills};
use crate::{Context, Tool, ToolError};

const DEFAULT_TIMEOUT: Duration = Duration::from_mins(2);
/// What a call may take beyond its command's time, for the search for protected files.
const PREPARATION_TIME: Duration = Duration::from_mins(5);
/// Linux takes no argument of more than 128 KiB.
const MAX_COMMAND_BYTES: usize = 100 << 10;

/// The tool `shell`, which takes a `command` and runs it in the root of some [`Files`].
///
/// The command sees the system's programs and that root, less what the file tools hide. It has none
/// of this process's variables and no network, writes only if the files are
/// [`writable`](Files::writable), and leaves no process behind.
///
/// ```no_run
/// use greenroom::toolkit::{Files, Shell, SystemSandbox};
///
/// # async fn example() -> Result<(), greenroom::Error> {
/// let files = Files::new("work/")?.writable();
/// let shell = Shell::new(&files, SystemSandbox::find().await?).env("CI", "1");
/// let agent = greenroom::Agent::new("developer").tools(files.tools()).tool(shell.tool());
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Shell {
    files: Files,
    sandbox: Arc<dyn Sandbox>,
    network: bool,
    timeout: Option<Duration>,
    env: IndexMap<String, String>,
    secrets: Vec<String>,
    readable: Vec<PathBuf>,
    instructions: String,
    keyless_files: Arc<KeylessFiles>,
}

#[derive(Deserialize, JsonSchema)]
struct Arguments {
    #[schemars(length(min = 1))]
    command: String,
}

impl Shell {
    /// A shell in the root of `files`, whose commands `sandbox` runs.
    pub fn new(files: &Files, sandbox: impl Sandbox) -> Self {
        Self {
            files: files.clone(),
            sandbox: Arc::new(sandbox),
            network: false,
            timeout: None,
            env: IndexMap::new(),
            secrets: Vec::new(),
            readable: Vec::new(),
            instructions: String::new(),
            keyless_files: Arc::default(),
        }
    }

    /// Lets commands reach whatever this machine can, its own servers included.
    #[must_use]
    pub fn network(self) -> Self {
        Self {
            network: true,
            ..self
        }
    }

    /// How long a command may run. Default: 2 minutes, or the limit for tools if that is lower.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self {
            timeout: Some(timeout),
            ..self
        }
    }

    /// Sets a variable for every command.
    #[must_use]
    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.env.insert(name.into(), value.into());
        self
    }

    /// Like [`env`](Self::env), and takes the value out of what commands print. That guards against
    /// accidents only, since a command can print it in another form.
    #[must_use]
    pub fn secret(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        let value = value.into();
        let lines = value.lines().filter(|line| !line.trim().is_empty());
        self.secrets.extend(lines.map(str::to_owned));
        self.env(name, value)
    }

    /// Lets commands read more folders, such as a toolchain's, less their protected files. The
    /// entries of this process's `PATH` that lie in them or in the root come first in that of a command.
    #[must_use]
    pub fn read(mut self, folders: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        self.readable.extend(folders.into_iter().map(Into::into));
        self
    }

    /// Lets commands read these skills and run their scripts, and tells the model where they are.
    #[must_use]
    pub fn skills(mut self, skills: &Skills) -> Self {
        for (name, folder) in skills.folders() {
            let shown = folder.display();
            self.instructions += &format!("The shell has the skill {name} in {shown}/\n");
            self.readable.push(folder);
        }
        self
    }

    /// The tool, to give to an agent.
    pub fn tool(&self) -> Tool {
        let shell = Arc::new(self.clone());
        let run = move |cx: Context, Arguments { command }| {
            let shell = shell.clone();
            async move { shell.run(cx, command).await }
        };
        let tool =
            Tool::new("shell", self.description(), run).instructions(self.instructions.trim_end());
        match self.timeout {
            Some(timeout) => tool.timeout(timeout.saturating_add(PREPARATION_TIME)),
            None => tool,
        }
    }

    fn description(&self) -> String {
        let mut description =
            "Run a shell command in the folder of the files, and get its output. \
            Each command starts afresh, has no input, and ends with all its processes."
                .to_owned();
        if !self.files.is_writable() {
            description += " The folder is read-only; use $TMPDIR.";
        }
        if !self.network {
            description += " There is no network.";
        }
        description
    }

    async fn run(&self, cx: Context, line: String) -> Result<String, ToolError> {
        if line.len() > MAX_COMMAND_BYTES || line.contains('\0') {
            return Err(format!(
                "Not run: a command may have at most {MAX_COMMAND_BYTES} bytes, and no NUL."
            )
            .into());
        }
        let (command, mut notes) = self.command(&cx, line).await?;
        let reserved = ReservedPaths::watch(&command, self.files.protection());
        let timeout = self.timeout.unwrap_or(DEFAULT_TIMEOUT);
        let printer = Printer::new(cx, self.secrets.clone());
        let end = tokio::select! {
            biased;
            fault = printer.overflow() => Err(fault),
            end = self.sandbox.run(&command, &printer) => end.map_err(|error| error.to_string()),
            () = tokio::time::sleep(timeout) => {
                Err(format!("It timed out after {timeout:?}, and was ended."))
            }
        };
        notes.extend(reserved.restore());
        let is_success = end == Ok(0);
        match end {
            Ok(0) => {}
            Ok(code) => {
                notes.push(format!("Exit code {code}."));
                notes.extend(hints::for_failure(&command, code, &printer.tail()));
            }
            Err(fault) => notes.push(fault),
        }
        let text = printer.into_text(&notes);
        if is_success {
            Ok(text)
        } else {
            Err(text.into())
        }
    }
}

/// Without the variables, which may be secret.
impl std::fmt::Debug for Shell {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Shell")
            .field("files", &self.files)
            .field("network", &self.network)
            .finish_non_exhaustive()
    }
}
