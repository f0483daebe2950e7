//! The transport to a server's program. rmcp's own gives no way to [prepare](incoming) what the
//! program writes.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, stream};
use rmcp::RoleClient;
use rmcp::service::{RxJsonRpcMessage, TxJsonRpcMessage};
use rmcp::transport::Transport;
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::transport::child_process::process_wrap::tokio::{
    self as wrappers, ChildWrapper, CommandWrap,
};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::{ChildStderr, ChildStdin, ChildStdout, Command};
use tokio_util::io::StreamReader;

use super::incoming::{self, MAX_MESSAGE_BYTES};
use super::process::ProcessGroup;

/// How long a program has to exit once its input is closed, and again once it is told to.
const GRACE_PERIOD: Duration = Duration::from_secs(3);

type Lines = StreamReader<BoxStream<'static, io::Result<Bytes>>, Bytes>;

pub(super) struct Program {
    // The group is dropped first, so that it is killed while its unreaped leader holds its id.
    group: ProcessGroup,
    child: Box<dyn ChildWrapper>,
    pipes: AsyncRwTransport<RoleClient, Lines, ChildStdin>,
}

impl Program {
    pub(super) fn spawn(mut command: Command) -> io::Result<(Self, ChildStderr)> {
        let piped = std::process::Stdio::piped;
        command.stdin(piped()).stdout(piped()).stderr(piped());
        let mut command = CommandWrap::from(command);
        command.wrap(wrappers::KillOnDrop);
        // A launcher such as `npx` keeps the real server as its child, which must end with it.
        #[cfg(unix)]
        command.wrap(wrappers::ProcessGroup::leader());
        #[cfg(windows)]
        command.wrap(wrappers::JobObject);
        let mut child = command.spawn()?;
        let group = ProcessGroup::led_by(child.id());
        let missing = || io::Error::other("it has no pipes");
        let stdin = child.stdin().take().ok_or_else(missing)?;
        let stdout = child.stdout().take().ok_or_else(missing)?;
        let stderr = child.stderr().take().ok_or_else(missing)?;
        let pipes = AsyncRwTransport::new(prepared_lines(stdout), stdin)
            .with_max_line_length(MAX_MESSAGE_BYTES);
        Ok((
            Self {
                group,
                child,
                pipes,
            },
            stderr,
        ))
    }

    /// Whether the program, and all that it started, ends within the grace period.
    async fn ends_soon(&mut self) -> bool {
        let end = async {
            self.child.wait().await.ok();
            self.group.emptied().await;
        };
        tokio::time::timeout(GRACE_PERIOD, end).await.is_ok()
    }
}

impl Transport<RoleClient> for Program {
    type Error = io::Error;

    fn send(
        &mut self,
        message: TxJsonRpcMessage<RoleClient>,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        self.pipes.send(message)
    }

    async fn receive(&mut self) -> Option<RxJsonRpcMessage<RoleClient>> {
        tokio::select! {
            biased;
            message = self.pipes.receive() => message,
            () = self.group.leader_exits() => None,
        }
    }

    async fn close(&mut self) -> io::Result<()> {
        self.pipes.close().await?;
        if !self.ends_soon().await {
            self.group.terminate();
            if !self.ends_soon().await {
                Box::into_pin(self.child.kill()).await?;
            }
        }
        self.group.release();
        Ok(())
    }
}

/// A line over the limit is passed on as it is, in pieces: rmcp finds its id without keeping it,
/// and fails the call.
fn prepared_lines(stdout: ChildStdout) -> Lines {
    let lines = stream::try_unfold(
        (BufReader::new(stdout), false),
        |(mut stdout, was_cut)| async move {
            let mut line = Vec::new();
            if (&mut stdout)
                .take(MAX_MESSAGE_BYTES as u64)
                .read_until(b'\n', &mut line)
                .await?
                == 0
            {
                return Ok(None);
            }
            let is_cut = line.len() == MAX_MESSAGE_BYTES && !line.ends_with(b"\n");
            if !was_cut && !is_cut {
                line = (incoming::prepare(&line, None).unwrap_or_default() + "\n").into_bytes();
            }
            Ok(Some((Bytes::from(line), (stdout, is_cut))))
        },
    );
    StreamReader::new(lines.boxed())
}
