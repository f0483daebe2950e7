//! One simulated process: a runtime from its start until it crashes or has drained.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Mutex, MutexGuard};
use std::task::Poll;

use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use crate::Runtime;
use crate::util::lock;

pub(super) struct Process {
    /// No other process of the seed has it.
    pub(super) id: u64,
    /// The node that it is a start of.
    pub(super) node: usize,
    /// Cancelled when the process crashes or has drained. From then on it does nothing.
    pub(super) dead: CancellationToken,
    /// Cancelled when the process is told to drain.
    pub(super) draining: CancellationToken,
    state: Mutex<State>,
}

#[derive(Default)]
pub(super) struct State {
    /// Present from the end of the runtime's start until its shutdown.
    pub(super) runtime: Option<Runtime>,
    pub(super) frozen_until: Option<Instant>,
    pub(super) drain_deadline: Option<Instant>,
    pub(super) had_store_failure: bool,
    /// Whether a store call has failed that its work depends on, which a release is not.
    pub(super) had_work_fail: bool,
    pub(super) has_crashed: bool,
}

impl Process {
    pub(super) fn new(id: u64, node: usize) -> Self {
        Self {
            id,
            node,
            dead: CancellationToken::new(),
            draining: CancellationToken::new(),
            state: Mutex::default(),
        }
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    pub(super) fn crash(&self) {
        self.state().has_crashed = true;
        self.dead.cancel();
    }

    pub(super) fn is_dead(&self) -> bool {
        self.dead.is_cancelled()
    }

    /// Its runtime, if that has started and the process is alive.
    pub(super) fn runtime(&self) -> Option<Runtime> {
        self.state().runtime.clone().filter(|_| !self.is_dead())
    }

    /// Whether it was told to drain, and the deadline has come.
    pub(super) fn is_out_of_time(&self) -> bool {
        let deadline = self.state().drain_deadline;
        deadline.is_some_and(|deadline| deadline <= Instant::now())
    }

    /// When it thaws, if it is frozen.
    pub(super) fn frozen_until(&self) -> Option<Instant> {
        let until = self.state().frozen_until;
        until.filter(|until| Instant::now() < *until)
    }

    pub(super) async fn wait_while_frozen(&self) {
        while let Some(until) = self.frozen_until() {
            sleep_until(until).await;
        }
    }

    /// Runs `work`, but does not poll it while the process is frozen.
    pub(super) async fn run_unless_frozen<T>(&self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        loop {
            self.wait_while_frozen().await;
            let until_frozen = poll_fn(|task| match self.frozen_until() {
                Some(_) => Poll::Ready(None),
                None => work.as_mut().poll(task).map(Some),
            });
            if let Some(output) = until_frozen.await {
                return output;
            }
        }
    }
}
