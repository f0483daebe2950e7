//! Commands without a sandbox.

use async_trait::async_trait;

use super::{Command, Sandbox, process};
use crate::ToolError;
use crate::toolkit::Printer;

/// What a command keeps of this process's variables.
const INHERITED: [&str; 4] = ["PATH", "HOME", "TMPDIR", "LANG"];

/// **No sandbox.** A command can read and change whatever this process can, its secrets and its
/// store included, and has the network. It suits a machine that is made for one job and then thrown
/// away.
#[derive(Debug, Clone, Copy)]
pub struct Unconfined;

#[async_trait]
impl Sandbox for Unconfined {
    async fn run(&self, command: &Command, printer: &Printer) -> Result<i32, ToolError> {
        let inherited = INHERITED.map(|name| Some((name, std::env::var_os(name)?)));
        let mut shell = tokio::process::Command::new("/bin/sh");
        shell
            .args(["-c", process::RUN_LINE, process::shell(), &command.line])
            .current_dir(&command.root)
            .env_clear()
            .envs(inherited.into_iter().flatten())
            .envs(command.env.clone());
        process::run(shell, |bytes| printer.print(bytes)).await
    }
}
