//! A runtime's part among others on the same store: it hears of their changes to threads, and takes
//! the work that nobody holds.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::sync::broadcast::error::RecvError;

use crate::journal::retry_store;
use crate::runtime::context::{NodeMode, RuntimeContext};
use crate::runtime::protocol::ShardMessage;
use crate::runtime::request::Request;
use crate::runtime::shards::Shards;
use crate::store::{Cluster, Filter, Signal, ThreadStatus};
use crate::thread::{CancelTarget, Command, ResumeMode};
use crate::{Store, StoreError};

/// Few enough that the other nodes get their share.
const THREADS_AT_ONCE: usize = 32;
/// How often a node looks for work that no signal has announced.
const PERIOD: Duration = Duration::from_millis(500);
/// How often a node that is full looks whether it has room again.
const FULL_PERIOD: Duration = Duration::from_millis(20);

/// Runs for as long as the root does.
pub(super) async fn watch(runtime: Arc<RuntimeContext>) {
    match runtime.store.cluster() {
        Some(cluster) => {
            let has_work = Notify::new();
            let signals = relay_signals(cluster, &runtime.shards, &has_work);
            tokio::join!(signals, take_offers(cluster, &runtime, &has_work));
        }
        None => take_orphans(&runtime).await,
    }
}

async fn relay_signals(cluster: &dyn Cluster, shards: &Shards, has_work: &Notify) {
    let mut signals = cluster.signals();
    loop {
        match signals.recv().await {
            Ok(Signal::Thread(thread)) => {
                shards.tell(&thread, ShardMessage::Changed(thread.clone()))
            }
            Ok(Signal::All) | Err(RecvError::Lagged(_)) => {
                shards.tell_all(|| ShardMessage::AllChanged)
            }
            Ok(Signal::Work) => has_work.notify_one(),
            Err(RecvError::Closed) => return,
        }
    }
}

/// How many threads this node would take now.
pub(in crate::runtime) fn room(runtime: &RuntimeContext) -> usize {
    runtime.admission.room().min(THREADS_AT_ONCE)
}

/// A fault of the store is left to the next round, and the store's lease logs it.
async fn take_offers(cluster: &dyn Cluster, runtime: &RuntimeContext, has_work: &Notify) {
    let mut modes = runtime.mode.subscribe();
    loop {
        let mode = *modes.borrow_and_update();
        let room = room(runtime);
        let pause = match mode {
            NodeMode::Worker if room == 0 => FULL_PERIOD,
            NodeMode::Worker => {
                let threads = cluster.offer(room).await.unwrap_or_default();
                for thread in &threads {
                    adopt(runtime, unattended(runtime, thread, ResumeMode::Adopt));
                }
                if threads.len() == room {
                    Duration::ZERO
                } else {
                    PERIOD
                }
            }
            NodeMode::Draining if cluster.has_takers().await == Ok(true) => {
                runtime.advance_mode(NodeMode::HandingOver);
                runtime.shards.tell_all(|| ShardMessage::AllChanged);
                PERIOD
            }
            _ => PERIOD,
        };
        tokio::select! {
            biased;
            _ = modes.changed() => {}
            () = has_work.notified() => {}
            () = tokio::time::sleep(pause) => {}
        }
    }
}

/// Takes an offered thread even if an ask has just had the last permit, since no other node is
/// offered it now. It then waits for the next permit.
pub(in crate::runtime) fn adopt(runtime: &RuntimeContext, request: Request) {
    if let Some(permit) = runtime.admission.try_run() {
        request.set_permit(permit.into());
    }
    runtime.shards.serve(Arc::new(request));
}

/// Without a cluster, a worker takes up what is interrupted whenever another process has gone.
async fn take_orphans(runtime: &RuntimeContext) {
    runtime
        .mode
        .subscribe()
        .wait_for(|mode| *mode >= NodeMode::Worker)
        .await
        .ok();
    loop {
        runtime.store.wait_for_peer_exit().await;
        match threads_with(&*runtime.store, ThreadStatus::Interrupted).await {
            Ok(threads) => {
                let resume = |thread: &String| unattended(runtime, thread, ResumeMode::Adopt);
                resume_in_turn(runtime, threads.iter().map(resume)).await;
            }
            Err(error) => {
                tracing::warn!(parent: None, %error, "another process's runs could not be taken up");
            }
        }
    }
}

pub(in crate::runtime) async fn threads_with(
    store: &dyn Store,
    status: ThreadStatus,
) -> Result<Vec<String>, StoreError> {
    let mut filter = Filter::default().status(status).limit(1000);
    let mut threads = Vec::new();
    loop {
        let page = retry_store(|| store.list(&filter)).await?;
        let Some(last) = page.last() else {
            return Ok(threads);
        };
        filter.after.clone_from(&last.id);
        threads.extend(page.into_iter().map(|thread| thread.id));
    }
}

/// Sends each request as soon as there is a permit for it, so that a backlog of any size wakes no
/// more threads than can work. A runtime that drains or stops leaves the rest in the store.
pub(in crate::runtime) async fn resume_in_turn(
    runtime: &RuntimeContext,
    requests: impl Iterator<Item = Request>,
) {
    let mut modes = runtime.mode.subscribe();
    for request in requests {
        tokio::select! {
            biased;
            () = runtime.stopped.cancelled() => return,
            _ = modes.wait_for(|mode| *mode >= NodeMode::Draining) => return,
            permit = runtime.admission.run() => request.set_permit(permit.into()),
        }
        let request = Arc::new(request);
        runtime.shards.serve(request.clone());
        // A cancel that came before its request has found nothing to stop.
        if request.response().is_cancelled() {
            let cancel = Command::Cancel(CancelTarget::RunOf {
                request: request.id,
                run: None,
            });
            let cancel = Request::new(runtime.next_request_id(), request.thread.clone(), cancel);
            runtime.shards.serve(Arc::new(cancel));
        }
    }
}

/// A request to carry a thread's work on, which no caller waits for.
pub(super) fn unattended(runtime: &RuntimeContext, thread: &str, mode: ResumeMode) -> Request {
    Request::new(
        runtime.next_request_id(),
        thread.into(),
        Command::Resume { run: None, mode },
    )
}
