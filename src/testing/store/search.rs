//! The tests of a store's search.

use super::{Checked, batch};
use crate::store::ThreadStatus::{Failed, Idle, Interrupted, Parked, Running, Waiting};
use crate::store::{Batch, Filter, Search, ThreadInfo, ThreadStatus};
use crate::{Store, StoreError};

/// Each has a status to be released with, or stays held.
const THREADS: [(&str, &str, Option<ThreadStatus>, &str); 9] = [
    ("e", "kim", Some(Idle), "Refund my ORDERS, please"),
    ("a", "lee", Some(Waiting), "Where is order 17?"),
    ("h", "kim", None, "Cancel the order"),
    ("c", "kim", Some(Failed), "Столик в РЕСТОРАНЕ"),
    ("g", "lee", Some(Parked), "请帮我查北京大学的地址"),
    ("b", "kim", Some(Interrupted), "東京タワーに行きたい"),
    ("i", "lee", None, "北京的大学，京大"),
    ("d", "lee", Some(Idle), "100% \"cotton\" OR wool"),
    ("f", "kim", Some(Idle), "An order for wool"),
];

pub(super) async fn check(store: &dyn Store) -> Checked {
    for (id, user, status, title) in THREADS {
        let id = format!("found {id}");
        let epoch = store.claim(&id).await?.epoch;
        let first = Batch {
            user: Some(user.into()),
            owner: Some("finder".into()),
            title: Some(title.into()),
            ..batch(&id, epoch, 1, "a", &[b"1"])
        };
        store.append(first.into()).await?;
        if status.is_some() {
            store.release(&id, epoch, status).await?;
        }
    }
    pages_have_what_a_listing_has(store).await?;
    // Titles are optional for a store.
    if listed(store)
        .await?
        .iter()
        .any(|thread| thread.title.is_some())
    {
        titles_are_searched(store).await?;
        the_first_title_stays_until_a_deletion(store).await?;
    }
    Ok(())
}

/// All threads, newest first.
async fn listed(store: &dyn Store) -> Result<Vec<ThreadInfo>, StoreError> {
    let mut threads = store.list(&Filter::default().limit(1000)).await?;
    threads.sort_by_key(|thread| std::cmp::Reverse((thread.created, thread.id.clone())));
    Ok(threads)
}

async fn all_pages(store: &dyn Store, search: &Search) -> Result<Vec<ThreadInfo>, StoreError> {
    let mut search = search.clone().limit(2);
    let mut threads = Vec::new();
    loop {
        let page = store.search(&search).await?;
        assert!(page.len() <= 2 && threads.len() < 1000, "{search:?}");
        let Some(last) = page.last() else {
            return Ok(threads);
        };
        search = search.after(last);
        threads.extend(page);
    }
}

async fn pages_have_what_a_listing_has(store: &dyn Store) -> Checked {
    let threads = listed(store).await?;
    let compare = async |search: Search, filter: Filter| {
        let mut expected = threads.clone();
        expected.retain(|thread| filter.matches(thread));
        assert_eq!(all_pages(store, &search).await?, expected, "{search:?}");
        Ok::<_, StoreError>(())
    };
    let search = Search::default;
    let filter = Filter::default;
    compare(search(), filter()).await?;
    compare(search().user("kim"), filter().user("kim")).await?;
    compare(search().owner("finder"), filter().owner("finder")).await?;
    for status in [Idle, Running, Waiting, Interrupted, Parked, Failed] {
        compare(search().status(status), filter().status(status)).await?;
        compare(
            search().status(status).user("lee").owner("finder"),
            filter().status(status).user("lee").owner("finder"),
        )
        .await?;
    }

    let time = threads[4].created;
    let (newer, older) = threads.split_at(threads.partition_point(|it| it.created >= time));
    assert_eq!(all_pages(store, &search().since(time)).await?, newer);
    assert_eq!(all_pages(store, &search().before(time)).await?, older);
    assert_eq!(store.search(&search().limit(usize::MAX)).await?, threads);
    assert_eq!(store.search(&search().limit(0)).await?, []);
    Ok(())
}

/// The last letters of the ids that are found, in the order of the alphabet.
async fn found(store: &dyn Store, search: Search) -> Result<String, StoreError> {
    let threads = all_pages(store, &search).await?;
    let mut letters: Vec<_> = threads
        .iter()
        .filter_map(|it| it.id.chars().last())
        .collect();
    letters.sort_unstable();
    Ok(letters.into_iter().collect())
}

async fn titles_are_searched(store: &dyn Store) -> Checked {
    for (text, expected) in [
        ("Order", "aefh"),
        ("wool, ordering", "f"),
        ("17", "a"),
        ("ресторан", "c"),
        ("столики", "c"),
        ("北京", "gi"),
        ("京大学", "g"),
        ("京", "bgi"),
        ("ーに行", "b"),
        ("タ", "b"),
        ("\"cotton", "d"),
        ("cotton OR refund", ""),
        ("ord*", ""),
        ("%", ""),
        ("'; --\0", ""),
    ] {
        assert_eq!(
            found(store, Search::default().text(text)).await?,
            expected,
            "{text}"
        );
    }
    let orders = || Search::default().text("order").user("kim");
    assert_eq!(found(store, orders()).await?, "efh");
    assert_eq!(found(store, orders().status(Running)).await?, "h");
    Ok(())
}

async fn the_first_title_stays_until_a_deletion(store: &dyn Store) -> Checked {
    for title in [None, Some("Earlier"), Some("Later")] {
        let epoch = store.claim("found z").await?.epoch;
        let titled = Batch {
            title: title.map(Into::into),
            ..batch("found z", epoch, 1, "a", &[b"1"])
        };
        store.append(titled.into()).await?;
        store.release("found z", epoch, Some(Idle)).await?;
    }
    let with = |text| found(store, Search::default().text(text));
    assert_eq!([with("earlier").await?, with("later").await?], ["z", ""]);

    let epoch = store.claim("found z").await?.epoch;
    assert_eq!(with("earlier").await?, "z", "a held thread is found once");
    store.release("found z", epoch, None).await?;
    store.delete("found z", None).await?;
    assert_eq!(with("earlier").await?, "");
    Ok(())
}
