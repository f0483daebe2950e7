//! Notices when another process that had the store open has gone.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::Duration;

use tokio::sync::Notify;

use super::holder::{Holder, count_exits};

const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// Polls the holders' lock files until it is dropped.
///
/// The polling has a thread of its own, on the system's clock. A tokio timer would fire without
/// pause in a test whose clock is paused.
pub(super) struct PeerWatcher {
    exited: Arc<Notify>,
    stop: mpsc::Sender<()>,
    thread: Option<JoinHandle<()>>,
}

impl PeerWatcher {
    pub(super) fn spawn(holder: &Holder) -> io::Result<Self> {
        let mut exits = Exits::since_registration_of(holder);
        let exited = Arc::new(Notify::new());
        let notify = exited.clone();
        let (stop, stopped) = mpsc::channel();
        let poll = move || {
            while stopped.recv_timeout(POLL_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                if exits.take_new() {
                    notify.notify_one();
                }
            }
        };
        let thread = std::thread::Builder::new()
            .name("greenroom-peers".into())
            .spawn(poll)?;
        Ok(Self {
            exited,
            stop,
            thread: Some(thread),
        })
    }

    /// `Notify` keeps an exit that nobody waits for, or whose waiter is dropped, for the next call.
    pub(super) async fn wait_for_exit(&self) {
        self.exited.notified().await;
    }
}

impl Drop for PeerWatcher {
    fn drop(&mut self) {
        self.stop.send(()).ok();
        if let Some(thread) = self.thread.take() {
            thread.join().ok();
        }
    }
}

/// Tells new exits from those that were seen before.
struct Exits {
    folder: PathBuf,
    seen: u64,
}

impl Exits {
    fn since_registration_of(holder: &Holder) -> Self {
        Self {
            folder: holder.folder().to_owned(),
            seen: holder.earlier_exits(),
        }
    }

    /// Whether a holder has gone since the last call. After an error, a later call catches up.
    fn take_new(&mut self) -> bool {
        match count_exits(&self.folder) {
            Ok(count) if count > self.seen => {
                self.seen = count;
                true
            }
            _ => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs::File;

    use super::*;

    fn database() -> (tempfile::TempDir, PathBuf) {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("store.db");
        File::create(&path).unwrap();
        (folder, path)
    }

    /// Leaves what a killed process leaves: a lock file that nobody has locked.
    fn kill(holder: Holder) {
        let file = holder.folder().join(format!("{}.lock", holder.id()));
        drop(holder);
        File::create(file).unwrap();
    }

    #[test]
    fn each_exit_is_seen_once_and_neither_an_arrival_nor_an_earlier_exit_is() {
        let (_folder, path) = database();
        kill(Holder::register(&path).unwrap());
        let older = Holder::register(&path).unwrap();
        let me = Holder::register(&path).unwrap();
        let mut exits = Exits::since_registration_of(&me);
        let newer = Holder::register(&path).unwrap();
        assert!(!exits.take_new());

        kill(older);
        assert!(exits.take_new());
        assert!(!exits.take_new());

        let _removes_the_dead_file = Holder::register(&path).unwrap();
        assert!(!exits.take_new());

        drop(newer);
        assert!(exits.take_new());
        assert!(!exits.take_new());
    }

    #[test]
    fn a_peer_that_came_and_went_between_two_polls_is_seen_though_its_file_is_gone() {
        let (_folder, path) = database();
        let me = Holder::register(&path).unwrap();
        let mut exits = Exits::since_registration_of(&me);

        drop(Holder::register(&path).unwrap());
        assert!(exits.take_new());

        kill(Holder::register(&path).unwrap());
        let _removes_the_dead_file = Holder::register(&path).unwrap();
        assert!(exits.take_new());
        assert!(!exits.take_new());
    }
}
