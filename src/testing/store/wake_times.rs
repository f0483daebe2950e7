//! The tests of a store that keeps wake times.

use std::time::{Duration, SystemTime};

use super::{Checked, batch};
use crate::store::ThreadStatus::{Idle, Interrupted, Parked, Waiting};
use crate::store::{Due, Letter, ThreadStatus};
use crate::{Store, StoreError};

pub(super) async fn check(store: &dyn Store) -> Checked {
    due_threads_are_taken_in_order_and_postponed(store).await?;
    only_free_threads_with_open_work_are_taken(store).await?;
    only_the_holder_sets_the_time(store).await?;
    no_two_callers_take_one_thread(store).await
}

/// A time far from the store's own clock.
fn at(milliseconds: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(1 << 33) + Duration::from_millis(milliseconds)
}

fn due(threads: &[&str], next: u64) -> Due {
    Due::new(
        threads.iter().map(|&id| id.into()).collect(),
        Some(at(next)),
    )
}

async fn put_to_sleep(
    store: &dyn Store,
    thread: &str,
    status: ThreadStatus,
    until: u64,
) -> Checked {
    let epoch = store.claim(thread).await?.epoch;
    store
        .append(batch(thread, epoch, 1, "a", &[b"1"]).into())
        .await?;
    store
        .release_until(thread, epoch, status, Some(at(until)))
        .await
}

async fn next_wake_time(store: &dyn Store) -> Result<Option<SystemTime>, StoreError> {
    Ok(store.take_due(at(0), at(0), 0).await?.next)
}

async fn due_threads_are_taken_in_order_and_postponed(store: &dyn Store) -> Checked {
    assert_eq!(store.take_due(at(9), at(9), 9).await?, Due::default());
    put_to_sleep(store, "third", Waiting, 3).await?;
    put_to_sleep(store, "second", Interrupted, 2).await?;
    put_to_sleep(store, "first", Waiting, 1).await?;
    for (now, retry_at, limit, expected) in [
        (0, 10, 9, due(&[], 1)),
        (3, 10, 0, due(&[], 1)),
        (3, 20, 2, due(&["first", "second"], 3)),
        (3, 10, usize::MAX, due(&["third"], 10)),
        (9, 30, 9, due(&[], 10)),
        (10, 15, 9, due(&["third"], 15)),
    ] {
        assert_eq!(
            store.take_due(at(now), at(retry_at), limit).await?,
            expected
        );
    }
    for thread in ["first", "second", "third"] {
        store.delete(thread, None).await?;
    }
    assert_eq!(
        next_wake_time(store).await?,
        None,
        "a deleted thread has no wake time"
    );
    Ok(())
}

async fn only_free_threads_with_open_work_are_taken(store: &dyn Store) -> Checked {
    put_to_sleep(store, "held", Waiting, 1).await?;
    put_to_sleep(store, "parked", Parked, 2).await?;
    put_to_sleep(store, "idle", Idle, 3).await?;
    let empty = store.claim("empty").await?.epoch;
    store
        .release_until("empty", empty, Waiting, Some(at(4)))
        .await?;
    let held = store.claim("held").await?.epoch;
    assert_eq!(store.take_due(at(9), at(10), 9).await?, Due::default());

    store.release("held", held, None).await?;
    store.post("parked", Letter::new("l", Vec::new())).await?;
    assert_eq!(
        store.take_due(at(9), at(10), 9).await?,
        due(&["held", "parked"], 10),
        "a plain release and a letter keep the time"
    );
    let held = store.claim("held").await?.epoch;
    store.discard("held", held).await?;
    store.delete("parked", None).await?;
    Ok(())
}

async fn only_the_holder_sets_the_time(store: &dyn Store) -> Checked {
    put_to_sleep(store, "sleeper", Waiting, 1).await?;
    let old = store.claim("sleeper").await?.epoch;
    store
        .release_until("sleeper", old, Waiting, Some(at(2)))
        .await?;
    store
        .release_until("sleeper", old, Waiting, Some(at(3)))
        .await?;
    let new = store.claim("sleeper").await?.epoch;
    store.release_until("sleeper", old, Waiting, None).await?;
    store.release("sleeper", new, Some(Waiting)).await?;
    assert_eq!(next_wake_time(store).await?, Some(at(2)));

    let epoch = store.claim("sleeper").await?.epoch;
    store.release_until("sleeper", epoch, Waiting, None).await?;
    assert_eq!(next_wake_time(store).await?, None, "the time was cleared");
    Ok(())
}

async fn no_two_callers_take_one_thread(store: &dyn Store) -> Checked {
    let threads: Vec<_> = (10..50).map(|number| format!("sleeper {number}")).collect();
    let sleeps = threads.iter().map(|id| put_to_sleep(store, id, Waiting, 1));
    futures::future::try_join_all(sleeps).await?;

    let takes = (0..8).map(|_| store.take_due(at(1), at(2), 7));
    let taken = futures::future::try_join_all(takes).await?;
    let mut taken: Vec<_> = taken.into_iter().flat_map(|due| due.threads).collect();
    taken.sort();
    assert_eq!(taken, threads);
    Ok(())
}
