//! Starts a command's processes so that they end with it, and with this process.

use std::io;
use std::path::Path;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::{Child, Command};

use crate::ToolError;

/// Runs the command line `$1` with the shell `$0`. Its input is open only for writing, so a command
/// that reads it fails, and does not take it for empty.
pub(super) const RUN_LINE: &str = r#""$0" -c "$1" 0>/dev/null 2>&1"#;
/// How long the output may stay open once the shell has exited.
const GRACE_PERIOD: Duration = Duration::from_millis(200);

/// Models write for bash.
pub(super) fn shell() -> &'static str {
    if Path::new("/bin/bash").exists() {
        "/bin/bash"
    } else {
        "/bin/sh"
    }
}

#[cfg(unix)]
pub(super) fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

#[cfg(not(unix))]
pub(super) fn is_root() -> bool {
    false
}

/// A process group that is killed when this is dropped.
pub(super) struct Group {
    /// It holds the group's id, and kills the group when its input ends, as that does if this
    /// process dies.
    leader: Child,
}

impl Group {
    pub(super) fn new() -> io::Result<Self> {
        let mut leader = Command::new("/bin/sh");
        leader
            .args(["-c", "read _; kill -s KILL 0"])
            .env_clear()
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        Ok(Self {
            leader: spawn_in(0, &mut leader)?,
        })
    }

    pub(super) fn spawn(&self, command: &mut Command) -> io::Result<Child> {
        spawn_in(self.id(), command)
    }

    fn id(&self) -> i32 {
        let id = self.leader.id().and_then(|id| id.try_into().ok());
        id.expect("the leader is never awaited")
    }
}

#[cfg(unix)]
fn spawn_in(group: i32, command: &mut Command) -> io::Result<Child> {
    command.process_group(group).spawn()
}

#[cfg(not(unix))]
fn spawn_in(_: i32, _: &mut Command) -> io::Result<Child> {
    Err(io::Error::other("commands run only on Linux and macOS"))
}

#[cfg(unix)]
impl Drop for Group {
    fn drop(&mut self) {
        use rustix::process::{Pid, Signal, kill_process_group};
        if let Some(group) = Pid::from_raw(self.id()) {
            kill_process_group(group, Signal::KILL).ok();
        }
    }
}

/// Runs `command` in a group of its own. A process that leaves the group is not ended.
pub(super) async fn run(mut command: Command, print: impl Fn(&[u8])) -> Result<i32, ToolError> {
    let group = Group::new()?;
    command
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::null());
    let mut child = group.spawn(&mut command)?;
    let output = child.stdout.take().ok_or("the command has no output")?;
    let mut copying = std::pin::pin!(copy(output, print));
    let status = tokio::select! {
        copied = &mut copying => {
            copied?;
            return Ok(exit_code(child.wait().await?));
        }
        status = child.wait() => status?,
    };
    match tokio::time::timeout(GRACE_PERIOD, copying).await {
        Ok(copied) => Ok(copied.map(|()| exit_code(status))?),
        Err(_) => Err(left_processes(exit_code(status))),
    }
}

pub(super) async fn copy(
    mut output: impl AsyncRead + Unpin,
    print: impl Fn(&[u8]),
) -> io::Result<()> {
    let mut buffer = vec![0; 64 << 10];
    loop {
        match output.read(&mut buffer).await? {
            0 => return Ok(()),
            read => print(&buffer[..read]),
        }
    }
}

/// A shell stands between, and gives a signal as a code. So only a kill of that shell has none.
pub(super) fn exit_code(status: ExitStatus) -> i32 {
    status.code().unwrap_or(137)
}

pub(super) fn left_processes(code: i32) -> ToolError {
    ToolError::new(format!(
        "Exit code {code}, but it left processes running, which were ended. Start, use and stop a \
         server within one command."
    ))
}
