//! Keeps a script's engine on a thread of its own, so that the script blocks none of tokio's and has
//! a stack of known size.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio_util::sync::{CancellationToken, DropGuard};

use super::engine::{self, Reaction, Settled, Setup};
use crate::util::lock;

/// How soon a wait for the engine notices that nobody wants its reaction.
const CHECK_INTERVAL: Duration = Duration::from_millis(100);

/// Dropping it interrupts the script, and ends the thread.
pub(super) struct EngineThread {
    results: Sender<Settled>,
    reactions: Arc<Mutex<Reactions>>,
    _stop: DropGuard,
}

struct Reactions {
    receiver: Receiver<Reaction>,
    time_limit: Duration,
    time_used: Duration,
    stop: CancellationToken,
}

impl EngineThread {
    /// Starts the script, which may compute for `time_limit` in all.
    pub(super) fn spawn(setup: Setup, time_limit: Duration) -> std::io::Result<Self> {
        let (results, next_result) = mpsc::channel();
        let (sender, receiver) = mpsc::channel();
        let stop = CancellationToken::new();
        let interrupt = stop.child_token();
        let work = move || {
            let exchange = |reaction| {
                sender.send(reaction).ok()?;
                next_result.recv().ok()
            };
            if let Err(error) = engine::run(setup, interrupt, exchange) {
                sender.send(Reaction::failure(error.to_string())).ok();
            }
        };
        std::thread::Builder::new()
            .name("script".into())
            .stack_size(2 * engine::STACK_BYTES)
            .spawn(work)?;
        let reactions = Reactions {
            receiver,
            time_limit,
            time_used: Duration::ZERO,
            stop: stop.clone(),
        };
        Ok(Self {
            results,
            reactions: Arc::new(Mutex::new(reactions)),
            _stop: stop.drop_guard(),
        })
    }

    pub(super) fn give(&self, result: Settled) {
        self.results.send(result).ok();
    }

    /// The reaction to the start, or to the latest result.
    ///
    /// It waits in tokio's pool for blocking work, which keeps a test's paused clock from skipping
    /// ahead meanwhile.
    pub(super) async fn reaction(&self) -> Reaction {
        let reactions = self.reactions.clone();
        let reaction = tokio::task::spawn_blocking(move || lock(&reactions).next());
        reaction
            .await
            .unwrap_or_else(|error| Reaction::failure(error.to_string()))
    }

    /// Like [`reaction`](Self::reaction), but no other task runs meanwhile, as a simulation needs.
    pub(super) fn blocking_reaction(&self) -> Reaction {
        lock(&self.reactions).next()
    }
}

impl Reactions {
    fn next(&mut self) -> Reaction {
        while self.time_used < self.time_limit && !self.stop.is_cancelled() {
            let began = Instant::now();
            let time_left = self.time_limit - self.time_used;
            let received = self.receiver.recv_timeout(time_left.min(CHECK_INTERVAL));
            self.time_used += began.elapsed();
            match received {
                Ok(reaction) => return reaction,
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => {
                    return Reaction::failure("its engine has crashed".into());
                }
            }
        }
        Reaction::failure(format!(
            "it timed out after computing for {:?}",
            self.time_limit
        ))
    }
}
