use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use super::{Memory, MemoryCluster, MemoryNode};
use crate::store::{Batch, Cluster, Filter, Letter, Sender, Signal, ThreadStatus};
use crate::{Store, StoreError};

const LEASE: Duration = Duration::from_secs(2);

fn nodes() -> [MemoryNode; 2] {
    let cluster = MemoryCluster::new(Memory::new(), LEASE);
    [MemoryNode::join(&cluster), MemoryNode::join(&cluster)]
}

fn batch(epoch: u64, id: u64) -> Arc<Batch> {
    Arc::new(Batch {
        thread: "t".into(),
        epoch,
        id,
        invocation: "a".into(),
        records: vec![("a".into(), Vec::new())],
        ..Batch::default()
    })
}

fn letter(id: &str) -> Letter {
    Letter::new(id, Vec::new())
}

fn fenced<T>() -> Result<T, StoreError> {
    Err(StoreError::Fenced("t".into()))
}

/// Lets a little more than a lease pass, during which only `node` is alive.
async fn outlast_the_others(node: &MemoryNode) {
    for _ in 0..9 {
        sleep(MemoryNode::HEARTBEAT_PERIOD).await;
        node.heartbeat();
    }
}

#[tokio::test]
async fn a_node_passes_the_store_suite() {
    let [node, _] = nodes();
    crate::testing::check_store(&node).await;
}

#[tokio::test(start_paused = true)]
async fn a_silent_node_loses_its_threads_and_is_fenced() {
    let [silent, live] = nodes();
    let epoch = silent.claim("t").await.unwrap().epoch;
    silent.append(batch(epoch, 1)).await.unwrap();
    let mut signals = silent.signals();
    assert_eq!(live.claim("t").await, Err(StoreError::Busy("t".into())));

    outlast_the_others(&live).await;

    assert!(matches!(signals.try_recv(), Ok(Signal::Thread(_))));
    assert!(matches!(signals.try_recv(), Ok(Signal::Work)));
    assert_eq!(live.claim("t").await.unwrap().previous, Some(epoch));
    assert_eq!(silent.append(batch(epoch, 2)).await, fenced());
    assert_eq!(silent.post("t", letter("l")).await, fenced());
    assert_eq!(silent.collect("t", epoch).await, fenced());
    assert!(matches!(signals.try_recv(), Ok(Signal::All)));
}

#[tokio::test(start_paused = true)]
async fn a_node_that_was_away_too_gives_the_others_time_to_return() {
    let [holder, other] = nodes();
    let epoch = holder.claim("t").await.unwrap().epoch;

    sleep(2 * LEASE).await;
    other.heartbeat();

    assert_eq!(holder.append(batch(epoch, 1)).await, Ok(()));
}

#[tokio::test(start_paused = true)]
async fn a_new_thread_cannot_be_opened_under_a_lapsed_lease() {
    let [silent, live] = nodes();
    let epoch = silent.claim_new("t").await.unwrap().epoch;

    outlast_the_others(&live).await;

    assert_eq!(silent.append(batch(epoch, 1)).await, fenced());
}

#[tokio::test(start_paused = true)]
async fn an_unread_letter_keeps_a_thread_interrupted() {
    let [holder, other] = nodes();
    let idle = Some(ThreadStatus::Idle);
    let epoch = holder.claim("t").await.unwrap().epoch;
    holder.post("t", letter("posted")).await.unwrap();
    other.post("t", letter("sent")).await.unwrap();
    holder.release("t", epoch, idle).await.unwrap();

    let claim = holder.claim("t").await.unwrap();
    assert_eq!(claim.status, ThreadStatus::Interrupted);

    other.post("t", letter("later")).await.unwrap();
    let mut signals = holder.signals();
    holder.heartbeat();
    assert!(matches!(signals.try_recv(), Ok(Signal::Thread(_))));
    let collected = holder.collect("t", claim.epoch).await.unwrap();
    assert_eq!(collected, [letter("sent"), letter("later")]);
    holder.release("t", claim.epoch, idle).await.unwrap();
    assert_eq!(holder.claim("t").await.unwrap().status, ThreadStatus::Idle);
}

#[tokio::test(start_paused = true)]
async fn work_is_offered_oldest_first_and_to_one_node_for_a_lease() {
    let [one, other] = nodes();
    for thread in ["b", "a", "b"] {
        let sender = Sender {
            owner: Some("agent".into()),
            user: None,
        };
        one.send(thread, letter("l"), sender).await.unwrap();
    }
    assert_eq!(one.list(&Filter::default()).await.unwrap().len(), 2);
    assert_eq!(other.has_takers().await, Ok(false));

    assert_eq!(one.offer(1).await.unwrap(), ["b"]);
    assert_eq!(one.has_takers().await, Ok(false));
    assert_eq!(other.has_takers().await, Ok(true));
    assert_eq!(other.offer(9).await.unwrap(), ["a"]);

    outlast_the_others(&other).await;
    assert_eq!(other.offer(9).await.unwrap(), ["b", "a"]);
    assert_eq!(other.has_takers().await, Ok(false));
}
