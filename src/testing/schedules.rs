//! The tests that every store of schedules passes.

use crate::StoreError;
use crate::store::ScheduleStore;

pub(super) async fn check(store: &dyn ScheduleStore) -> Result<(), StoreError> {
    assert_eq!(store.get("a").await?, None, "a new store has no schedules");
    assert!(
        !store.replace("a", Some(b"0"), b"1").await?,
        "a value that is not there cannot be replaced"
    );
    assert!(store.replace("a", None, b"1").await?);
    assert!(store.replace("ä b", None, b"\0\xff").await?);
    for stale in [None, Some(&b"0"[..])] {
        assert!(
            !store.replace("a", stale, b"2").await?,
            "only the present value can be replaced"
        );
    }
    assert_eq!(store.get("a").await?, Some(b"1".into()));

    let values: Vec<_> = (0..8).map(|number| [b'x', number]).collect();
    let attempts = values.iter().map(|new| store.replace("a", Some(b"1"), new));
    let results = futures::future::try_join_all(attempts).await?;
    let winners: Vec<_> = values.iter().zip(results).filter(|it| it.1).collect();
    assert_eq!(winners.len(), 1, "of several replacements, one succeeds");

    let mut all = store.list().await?;
    all.sort();
    let expected = [("a", winners[0].0), ("ä b", b"\0\xff")];
    assert_eq!(all, expected.map(|(name, it)| (name.into(), it.to_vec())));
    Ok(())
}
