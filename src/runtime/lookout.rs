//! A runtime's part among several nodes: it hears of changes to threads, and takes the work that
//! nobody holds.

use std::sync::Arc;
use std::time::Duration;

use ractor::ActorRef;
use tokio::sync::Notify;
use tokio::sync::broadcast::error::RecvError;

use super::feed::Subscription;
use super::root::RootMessage;
use super::shared::RuntimeContext;
use super::ticket::{Command, Request};
use crate::store::{Cluster, Signal};

/// Few enough that the other nodes get their share.
pub(super) const THREADS_AT_ONCE: usize = 32;
/// How often it looks for work that no signal has announced.
const PERIOD: Duration = Duration::from_millis(500);
/// How often a node that is full looks whether it has room again.
const FULL_PERIOD: Duration = Duration::from_millis(20);

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Role {
    /// Runs only what it is asked for.
    #[default]
    Passive,
    Worker,
    /// Finishes its work itself, for as long as no other node is there to take it.
    Draining,
    HandingOver,
}

pub(super) async fn watch_cluster(shared: Arc<RuntimeContext>, root: ActorRef<RootMessage>) {
    let Some(cluster) = shared.store.cluster() else {
        return;
    };
    let work = Notify::new();
    tokio::join!(
        relay(cluster, &root, &work),
        seek(cluster, &shared, &root, &work)
    );
}

async fn relay(cluster: &dyn Cluster, root: &ActorRef<RootMessage>, work: &Notify) {
    let mut signals = cluster.signals();
    loop {
        match signals.recv().await {
            Ok(Signal::Thread(thread)) => drop(root.cast(RootMessage::Changed(Some(thread)))),
            Ok(Signal::All) | Err(RecvError::Lagged(_)) => {
                drop(root.cast(RootMessage::Changed(None)))
            }
            Ok(Signal::Work) => work.notify_one(),
            Err(RecvError::Closed) => return,
        }
    }
}

/// A fault of the store is left to the next round, and the store's lease logs it.
async fn seek(
    cluster: &dyn Cluster,
    shared: &RuntimeContext,
    root: &ActorRef<RootMessage>,
    work: &Notify,
) {
    let mut roles = shared.role.subscribe();
    loop {
        let (role, room) = (
            *roles.borrow_and_update(),
            shared.admissions.available_permits().min(THREADS_AT_ONCE),
        );
        let pause = match role {
            Role::Worker if room == 0 => FULL_PERIOD,
            Role::Worker => {
                let threads = cluster.offer(room).await.unwrap_or_default();
                threads
                    .iter()
                    .for_each(|thread| adopt(shared, root, thread));
                if threads.len() == room {
                    Duration::ZERO
                } else {
                    PERIOD
                }
            }
            Role::Draining if cluster.has_takers().await == Ok(true) => {
                shared.role.send_replace(Role::HandingOver);
                root.cast(RootMessage::Changed(None)).ok();
                PERIOD
            }
            _ => PERIOD,
        };
        tokio::select! {
            () = work.notified() => {}
            _ = roles.changed() => {}
            () = tokio::time::sleep(pause) => {}
        }
    }
}

/// Takes it even if an ask has just had the last room, since no other node is offered it now.
fn adopt(shared: &RuntimeContext, root: &ActorRef<RootMessage>, thread: &str) {
    let ticket = Request::new(
        thread.into(),
        None,
        Command::Adopt,
        Subscription::new(None),
        true,
    );
    shared
        .admissions
        .clone()
        .try_acquire_owned()
        .into_iter()
        .for_each(|permit| ticket.admit(permit));
    root.cast(RootMessage::Serve(ticket)).ok();
}
