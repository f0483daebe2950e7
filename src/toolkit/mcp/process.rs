//! Starts a server's program, and keeps the end of what it writes to standard error.

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use secrecy::ExposeSecret;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::{ChildStderr, Command};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::Connector;
use super::stdio::Program;
use crate::util::lock;

/// What a program needs to find its files and its locale, and no more.
const INHERITED: &str = "PATH HOME USER LOGNAME SHELL LANG LC_ALL LC_CTYPE TZ TMPDIR APPDATA \
                         LOCALAPPDATA USERPROFILE HOMEDRIVE HOMEPATH SYSTEMDRIVE SYSTEMROOT \
                         PROGRAMFILES COMSPEC PATHEXT TEMP TMP";
const LINE_BYTES: u64 = 64 << 10;
const KEPT_BYTES: usize = 500;

/// The end of what a program wrote to standard error. The pipe is always read, or a noisy server
/// would block on it.
pub(super) struct StderrTail {
    text: Arc<Mutex<String>>,
    ended: CancellationToken,
    _reader: AbortOnDropHandle<()>,
}

pub(super) fn spawn(
    connector: &Arc<Connector>,
    program: &Path,
) -> Result<(Program, StderrTail), String> {
    let server = &connector.server;
    let unstartable = |error| format!("cannot be started as `{}`: {error}", program.display());
    let mut command = match &server.folder {
        Some(folder) if program.components().count() > 1 => {
            Command::new(std::path::absolute(folder.join(program)).map_err(unstartable)?)
        }
        _ => Command::new(program),
    };
    let inherited = INHERITED
        .split(' ')
        .filter_map(|name| Some((name, std::env::var_os(name)?)));
    command.args(&server.args).env_clear().envs(inherited);
    command.envs(
        server
            .env
            .iter()
            .map(|(name, value)| (name, value.expose_secret())),
    );
    if let Some(folder) = server
        .folder
        .as_ref()
        .filter(|folder| !folder.as_os_str().is_empty())
    {
        command.current_dir(folder);
    }
    let (process, stderr) = Program::spawn(command).map_err(unstartable)?;
    Ok((process, StderrTail::spawn(connector.clone(), stderr)))
}

impl StderrTail {
    fn spawn(connector: Arc<Connector>, stderr: ChildStderr) -> Self {
        let text = Arc::<Mutex<String>>::default();
        let ended = CancellationToken::new();
        let kept = text.clone();
        let end = ended.clone().drop_guard();
        let reader = tokio::spawn(async move {
            let _end = end;
            let mut stderr = BufReader::new(stderr);
            let mut line = Vec::new();
            while (&mut stderr)
                .take(LINE_BYTES)
                .read_until(b'\n', &mut line)
                .await
                .is_ok_and(|read| read > 0)
            {
                let mut kept = lock(&kept);
                kept.push_str(&connector.server.scrub(&String::from_utf8_lossy(&line)));
                let excess = kept.ceil_char_boundary(kept.len().saturating_sub(KEPT_BYTES));
                kept.drain(..excess);
                line.clear();
            }
        });
        Self {
            text,
            ended,
            _reader: AbortOnDropHandle::new(reader),
        }
    }

    /// The text, as the end of a sentence about a server that has failed.
    pub(super) async fn quote(&self) -> String {
        tokio::time::timeout(Duration::from_millis(100), self.ended.cancelled())
            .await
            .ok();
        match lock(&self.text).trim() {
            "" => String::new(),
            text => format!("; it last wrote: {text}"),
        }
    }
}

/// A process group, which is killed when this is dropped: a program that is exiting would run no
/// task to do that.
#[cfg_attr(not(unix), allow(dead_code))]
pub(super) struct ProcessGroup(Option<u32>);

impl ProcessGroup {
    pub(super) fn led_by(leader: Option<u32>) -> Self {
        Self(leader)
    }

    /// Forgets a group that has ended, whose id another may get.
    pub(super) fn release(&mut self) {
        self.0 = None;
    }

    pub(super) fn terminate(&self) {
        #[cfg(unix)]
        if let Some(leader) = self.leader() {
            rustix::process::kill_process_group(leader, rustix::process::Signal::TERM).ok();
        }
    }

    /// Waits until no process is left in the group.
    pub(super) async fn emptied(&self) {
        #[cfg(unix)]
        while self
            .leader()
            .is_some_and(|leader| rustix::process::test_kill_process_group(leader).is_ok())
        {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }

    #[cfg(unix)]
    fn leader(&self) -> Option<rustix::process::Pid> {
        rustix::process::Pid::from_raw(self.0?.try_into().ok()?)
    }

    /// Waits for the leader's end, which its pipes do not show while a child of its own holds them.
    /// It reaps nothing.
    pub(super) async fn leader_exits(&self) {
        #[cfg(unix)]
        if let Some(leader) = self.leader() {
            use rustix::process::{WaitId, WaitIdOptions as Options, waitid};
            loop {
                let status = waitid(
                    WaitId::Pid(leader),
                    Options::EXITED | Options::NOHANG | Options::NOWAIT,
                );
                // Sleep before returning, so that the program's last lines are read first.
                tokio::time::sleep(Duration::from_millis(250)).await;
                if !matches!(status, Ok(None)) {
                    return;
                }
            }
        }
        std::future::pending().await
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        #[cfg(unix)]
        if let Some(leader) = self.leader() {
            rustix::process::kill_process_group(leader, rustix::process::Signal::KILL).ok();
        }
    }
}
