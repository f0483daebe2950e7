//! The one loop that wakes the threads whose timers and deadlines are due.
//!
//! Waking is only a hint. The thread compares its waits with the clock, and its inbox takes one
//! resolution for each, so a wake-up that is early or repeated does no harm.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::peers;
use crate::runtime::context::{NodeMode, RuntimeContext};
use crate::store::ThreadStatus;
use crate::thread::ResumeMode;
use crate::util::{milliseconds, milliseconds_of, time_of};

/// Few enough that the other nodes get their share.
const THREADS_AT_ONCE: usize = 256;
/// When a thread is woken again, unless a release has set its time anew by then.
const RETRY: Duration = Duration::from_secs(5);
/// How often a worker reads the store's index, for the times that other processes have set.
const STORE_PERIOD: Duration = Duration::from_secs(1);
/// The longest sleep towards a known time, since the clock may jump past that.
const LONGEST_SLEEP: Duration = Duration::from_secs(30);

/// Runs until the runtime drains.
pub(super) async fn run(runtime: Arc<RuntimeContext>) {
    let mut modes = runtime.mode.subscribe();
    loop {
        let mode = *modes.borrow_and_update();
        let source = match mode {
            NodeMode::Passive => Source::Own,
            NodeMode::Worker if runtime.store.keeps_wake_times() => {
                runtime.wakeups.go_by_store();
                Source::Store
            }
            NodeMode::Worker => {
                learn_times(&runtime).await;
                Source::Own
            }
            NodeMode::Draining | NodeMode::HandingOver => return,
        };
        tokio::select! {
            biased;
            _ = modes.wait_for(|current| *current != mode) => {}
            () = wake_for_ever(&runtime, source) => {}
        }
    }
}

/// Where the wake times are kept.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Source {
    Own,
    Store,
}

async fn wake_for_ever(runtime: &RuntimeContext, source: Source) {
    loop {
        let (threads, next) = take_due(runtime, source).await;
        wake(runtime, &threads).await;
        let period = (source == Source::Store).then(|| Instant::now() + STORE_PERIOD);
        let mut until = next
            .map(|due| instant_of(runtime, due))
            .into_iter()
            .chain(period)
            .min();
        loop {
            tokio::select! {
                biased;
                () = sleep_until(until.unwrap_or_else(Instant::now)), if until.is_some() => break,
                due = runtime.wakeups.new_time() => {
                    until = until.into_iter().chain([instant_of(runtime, due)]).min();
                }
            }
        }
    }
}

/// The threads to wake now, and the time of the next.
async fn take_due(runtime: &RuntimeContext, source: Source) -> (Vec<String>, Option<u64>) {
    let now = runtime.services.clock.now();
    let retry_at = now.saturating_add(milliseconds(RETRY));
    let limit = runtime.admission.room().clamp(1, THREADS_AT_ONCE);
    if source == Source::Own {
        return runtime.wakeups.take_due(now, retry_at, limit);
    }
    match runtime
        .store
        .take_due(time_of(now), time_of(retry_at), limit)
        .await
    {
        Ok(due) => (due.threads, due.next.map(milliseconds_of)),
        Err(error) => {
            tracing::debug!(parent: None, %error, "the threads that are due could not be read");
            (Vec::new(), None)
        }
    }
}

/// When to look at the clock again for something that is due at `due`.
pub(super) fn instant_of(runtime: &RuntimeContext, due: u64) -> Instant {
    let left = due.saturating_sub(runtime.services.clock.now());
    Instant::now() + Duration::from_millis(left).min(LONGEST_SLEEP)
}

async fn wake(runtime: &RuntimeContext, threads: &[String]) {
    let resume = |thread: &String| peers::unattended(runtime, thread, ResumeMode::Adopt);
    peers::resume_in_turn(runtime, threads.iter().map(resume)).await;
}

/// On a store without an index, has each thread that waits tell its time as it is released.
async fn learn_times(runtime: &RuntimeContext) {
    match peers::threads_with(&*runtime.store, ThreadStatus::Waiting).await {
        Ok(threads) => wake(runtime, &threads).await,
        Err(error) => {
            tracing::warn!(parent: None, %error, "the threads that wait could not be listed")
        }
    }
}
