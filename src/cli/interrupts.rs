//! Ctrl-C and SIGTERM.

use tokio::sync::mpsc;

use super::exit::Failure;

/// Receives each Ctrl-C, also one that comes while nothing waits for it.
pub(super) struct Interrupts {
    receiver: mpsc::Receiver<()>,
    #[cfg_attr(not(unix), allow(dead_code))]
    sender: mpsc::Sender<()>,
}

impl Interrupts {
    pub(super) fn listen() -> Self {
        let (sender, receiver) = mpsc::channel(2);
        let forward = sender.clone();
        tokio::spawn(async move {
            while tokio::signal::ctrl_c().await.is_ok() && forward.send(()).await.is_ok() {}
        });
        Self { receiver, sender }
    }

    /// Counts SIGTERM as an interrupt too.
    pub(super) fn with_sigterm(self) -> Self {
        #[cfg(unix)]
        {
            use tokio::signal::unix::{SignalKind, signal};
            if let Ok(mut sigterm) = signal(SignalKind::terminate()) {
                let forward = self.sender.clone();
                tokio::spawn(async move {
                    while sigterm.recv().await.is_some() && forward.send(()).await.is_ok() {}
                });
            }
        }
        self
    }

    pub(super) async fn next(&mut self) {
        self.receiver.recv().await;
    }

    /// Runs `work`, and fails if an interrupt comes first.
    pub(super) async fn or<T>(
        &mut self,
        work: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        tokio::select! {
            result = work => result,
            () = self.next() => Err(Failure::interrupted()),
        }
    }
}
