//! The tests that every store passes.

mod search;
mod wake_times;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use crate::store::{Batch, Entry, Filter, Letter, Range, ThreadStatus};
use crate::{Store, StoreError};

type Checked = Result<(), StoreError>;

/// Tests an empty store against the contract of [`Store`], its long-term memory included, and
/// leaves threads in it.
///
/// # Panics
///
/// At the first thing that the store gets wrong.
pub async fn check_store(store: &dyn Store) {
    let checks = async {
        claims_exclude_and_fence(store).await?;
        logs_are_numbered_whole_and_ranged(store).await?;
        siblings_append_at_once(store).await?;
        letters_wait_in_order_until_consumed(store).await?;
        threads_are_listed(store).await?;
        deletion_leaves_only_notices(store).await?;
        throw_away_threads_come_and_go(store).await?;
        search::check(store).await?;
        if store.keeps_wake_times() {
            wake_times::check(store).await?;
        }
        if let Some(schedules) = store.schedules() {
            crate::testing::schedules::check(schedules).await?;
        }
        if let Some(items) = store.items() {
            super::items::check(items).await
        } else {
            Ok(())
        }
    };
    assert_eq!(
        checks.await,
        Ok(()),
        "an operation failed that should not have"
    );
}

fn batch(thread: &str, epoch: u64, id: u64, invocation: &str, records: &[&[u8]]) -> Batch {
    let records = records
        .iter()
        .map(|record| (invocation.into(), record.to_vec()))
        .collect();
    Batch {
        thread: thread.into(),
        epoch,
        id,
        invocation: invocation.into(),
        records,
        ..Batch::default()
    }
}

async fn all(store: &dyn Store, thread: &str) -> Result<Vec<Entry>, StoreError> {
    store
        .read(
            thread,
            Range {
                invocation: None,
                after: 0,
                limit: usize::MAX,
            },
        )
        .await
}

async fn claims_exclude_and_fence(store: &dyn Store) -> Checked {
    let unused = store.claim("claims").await?;
    store.release("claims", unused.epoch, None).await?;
    let first = store.claim("claims").await?;
    assert_eq!(
        (first.previous, first.status),
        (None, ThreadStatus::Idle),
        "a thread that held nothing is forgotten"
    );
    assert_eq!(
        store.claim("claims").await,
        Err(StoreError::Busy("claims".into()))
    );
    store
        .append(batch("claims", first.epoch, 1, "a", &[b"one"]).into())
        .await?;
    store
        .release("claims", first.epoch, Some(ThreadStatus::Waiting))
        .await?;

    let late = Arc::new(batch("claims", first.epoch, 2, "a", &[b"late"]));
    let fenced = Err(StoreError::Fenced("claims".into()));
    assert_eq!(
        store.append(late.clone()).await,
        fenced,
        "a released claim commits nothing"
    );
    let second = store.claim("claims").await?;
    assert_eq!(
        (second.previous, second.status),
        (Some(first.epoch), ThreadStatus::Waiting)
    );
    assert!(
        ![unused.epoch, first.epoch].contains(&second.epoch),
        "no epoch is given out twice"
    );
    assert_eq!(
        store.append(late).await,
        fenced,
        "nor does it under its successor"
    );

    store
        .release("claims", first.epoch, Some(ThreadStatus::Idle))
        .await?;
    assert!(
        store.claim("claims").await.is_err(),
        "an old release does not end a new claim"
    );
    store
        .append(batch("claims", second.epoch, 1, "a", &[b"two"]).into())
        .await?;
    assert_eq!(
        all(store, "claims").await?.len(),
        2,
        "a batch id counts only within its epoch"
    );
    Ok(())
}

async fn logs_are_numbered_whole_and_ranged(store: &dyn Store) -> Checked {
    let thread = "'; -- %_ 相談";
    let odd = &b"\0\xff"[..];
    let large = vec![7; 1 << 20];
    let epoch = store.claim(thread).await?.epoch;
    let first = Arc::new(Batch {
        blobs: vec![("h".into(), "a\0b".into())],
        ..batch(thread, epoch, 1, "a", &[odd, b""])
    });
    store.append(first.clone()).await?;
    store
        .append(
            Batch {
                blobs: first.blobs.clone(),
                ..batch(thread, epoch, 2, "a.1", &[&large])
            }
            .into(),
        )
        .await?;
    store.append(first).await?;
    let records = vec![("a".into(), b"last".into()), ("c".into(), b"other".into())];
    store
        .append(
            Batch {
                records,
                ..batch(thread, epoch, 3, "a", &[])
            }
            .into(),
        )
        .await?;

    let log = [
        (1, "a", odd),
        (2, "a", b""),
        (3, "a.1", &large),
        (4, "a", b"last"),
        (5, "c", b"other"),
    ];
    let log = log.map(|(position, invocation, body)| Entry::new(position, invocation, body.into()));
    assert!(
        all(store, thread).await? == log,
        "entries come back as they were sent, and a repeated batch only once"
    );
    for (invocation, after, limit, expected) in [
        (Some("a"), 0, 9, &[1, 2, 4][..]),
        (Some("a"), 2, 9, &[4]),
        (Some("a"), 0, 1, &[1]),
        (None, 1, 2, &[2, 3]),
        (Some("b"), 0, 9, &[]),
        (Some("c"), 0, 9, &[5]),
        (None, u64::MAX, 9, &[]),
    ] {
        let entries = store
            .read(
                thread,
                Range {
                    invocation,
                    after,
                    limit,
                },
            )
            .await?;
        assert_eq!(
            entries
                .iter()
                .map(|entry| entry.position)
                .collect::<Vec<_>>(),
            expected
        );
    }
    assert_eq!(store.blob(thread, "h").await?, Some(b"a\0b".into()));
    assert_eq!(
        (store.blob("claims", "h").await?, all(store, "none").await?),
        (None, Vec::new())
    );
    Ok(())
}

async fn siblings_append_at_once(store: &dyn Store) -> Checked {
    let epoch = store.claim("siblings").await?.epoch;
    let appends = (0..100).map(|id| {
        store.append(batch("siblings", epoch, id, &id.to_string(), &[b"1", b"2"]).into())
    });
    futures::future::try_join_all(appends).await?;

    let entries = all(store, "siblings").await?;
    assert!(
        entries.iter().map(|entry| entry.position).eq(1..=200),
        "positions have no gaps"
    );
    assert!(
        entries
            .as_chunks()
            .0
            .iter()
            .all(|[one, two]| one.invocation == two.invocation),
        "a batch stays together"
    );
    Ok(())
}

async fn letters_wait_in_order_until_consumed(store: &dyn Store) -> Checked {
    let letters = [("z", "first"), ("a", "second"), ("z", "again")]
        .map(|(id, body)| Letter::new(id, body.into()));
    for letter in &letters {
        store.post("inbox", letter.clone()).await?;
    }
    let claim = store.claim("inbox").await?;
    assert_eq!(claim.inbox, letters[..2]);

    let consuming = |epoch| Batch {
        consumed: vec!["z".into(), "none".into()],
        ..batch("inbox", epoch, 1, "a", &[])
    };
    assert!(
        store
            .append(consuming(claim.epoch + 1).into())
            .await
            .is_err()
    );
    assert_eq!(
        store.inbox("inbox").await?,
        letters[..2],
        "a refused batch changes nothing"
    );
    store.append(consuming(claim.epoch).into()).await?;
    store.release("inbox", claim.epoch, None).await?;
    assert_eq!(store.inbox("inbox").await?, letters[1..2]);
    Ok(())
}

async fn threads_are_listed(store: &dyn Store) -> Checked {
    use ThreadStatus::{Failed, Idle, Interrupted, Parked, Running, Waiting};
    let before = SystemTime::now() - Duration::from_mins(1);
    for (thread, user, status) in [
        ("~c", "u", None),
        ("~a", "u", Some(Idle)),
        ("~b", "v", Some(Waiting)),
        ("~D", "v", Some(Parked)),
        ("~e", "w", Some(Failed)),
    ] {
        let epoch = store.claim(thread).await?.epoch;
        let named = Batch {
            user: Some(user.into()),
            owner: Some(format!("of {user}").into()),
            ..batch(thread, epoch, 1, "a", &[b"1"])
        };
        store.append(named.into()).await?;
        store
            .append(batch(thread, epoch, 2, "a", &[b"2"]).into())
            .await?;
        store.release(thread, epoch, status).await?;
    }
    let ours = || Filter::default().after("~");
    let listed = async |filter| {
        Ok::<_, StoreError>(
            store
                .list(&filter)
                .await?
                .into_iter()
                .map(|thread| thread.id)
                .collect::<String>(),
        )
    };
    for (filter, expected) in [
        (ours(), "~D~a~b~c~e"),
        (ours().status(Failed), "~e"),
        (ours().status(Idle), "~a"),
        (ours().after("~D").limit(2), "~a~b"),
        (ours().id("~b"), "~b"),
        (ours().id("~"), ""),
        (ours().user("u"), "~a~c"),
        (ours().owner("of v").status(Waiting), "~b"),
        (ours().status(Interrupted).limit(1), "~c"),
        (ours().unchanged_since(before), ""),
    ] {
        assert_eq!(listed(filter.clone()).await?, expected, "{filter:?}");
    }
    store.claim("~a").await?;
    store.claim("~empty").await?;
    store
        .post("~b", Letter::new("decision", Vec::new()))
        .await?;
    assert_eq!(listed(ours().status(Running)).await?, "~a");
    assert_eq!(
        listed(ours().status(Interrupted)).await?,
        "~b~c",
        "a letter means that there is work"
    );
    Ok(())
}

async fn deletion_leaves_only_notices(store: &dyn Store) -> Checked {
    let epoch = store.claim("deleted").await?.epoch;
    let notices = ["n2", "n1"].map(|id| Letter::new(id, id.into()));
    for (notice, id) in notices.iter().zip(1..) {
        let notice = Some(notice.clone());
        let blobs = vec![("h".into(), "b".into())];
        store
            .append(
                Batch {
                    notice,
                    blobs,
                    ..batch("deleted", epoch, id, "a", &[b"1"])
                }
                .into(),
            )
            .await?;
    }
    store.post("deleted", Letter::new("l", Vec::new())).await?;
    assert_eq!(
        store.delete("deleted", None).await,
        Err(StoreError::Busy("deleted".into()))
    );
    store.release("deleted", epoch, None).await?;

    assert!(
        !store
            .delete("deleted", Some(SystemTime::now() - Duration::from_mins(1)))
            .await?,
        "it has changed since"
    );
    assert!(store.delete("deleted", None).await? && !store.delete("deleted", None).await?);
    let claim = store.claim("deleted").await?;
    assert_eq!(
        (
            claim.previous,
            claim.inbox,
            all(store, "deleted").await?,
            store.blob("deleted", "h").await?
        ),
        Default::default()
    );

    assert_eq!(
        (
            &store.notices("", 1).await?[..],
            &store.notices("n1", 9).await?[..]
        ),
        (&notices[1..], &notices[..1])
    );
    store.acknowledge("n1").await?;
    assert_eq!(store.notices("", 9).await?, notices[..1]);
    Ok(())
}

async fn throw_away_threads_come_and_go(store: &dyn Store) -> Checked {
    let claim = store.claim_new("passing").await?;
    let other = store.claim_new("unused").await?;
    assert_ne!(claim.epoch, other.epoch, "no epoch is given out twice");
    store.release("unused", other.epoch, None).await?;
    assert!(
        store
            .append(batch("unused", other.epoch, 1, "a", &[b"1"]).into())
            .await
            .is_err(),
        "it was released"
    );

    let blobs = vec![("h".into(), "b".into())];
    store
        .append(
            Batch {
                blobs,
                ..batch("passing", claim.epoch, 1, "a", &[b"1"])
            }
            .into(),
        )
        .await?;
    assert_eq!(
        store.claim("passing").await,
        Err(StoreError::Busy("passing".into()))
    );
    store.discard("passing", claim.epoch).await?;
    assert!(
        store
            .append(batch("passing", claim.epoch, 2, "a", &[b"2"]).into())
            .await
            .is_err(),
        "it was discarded"
    );
    assert_eq!(
        (
            all(store, "passing").await?,
            store.blob("passing", "h").await?
        ),
        Default::default()
    );

    if let Ok(mistaken) = store.claim_new("claims").await {
        let appended = store
            .append(batch("claims", mistaken.epoch, 1, "a", &[b"1"]).into())
            .await;
        assert!(
            appended.is_err(),
            "a thread that is there and held is not taken for a new one"
        );
    }
    Ok(())
}
