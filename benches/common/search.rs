//! How the time for a page of threads grows with the store.

use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use greenroom::Store;
use greenroom::store::{Batch, Search, ThreadStatus};

/// The size of a page, and the number of threads that have each rare value.
const PAGE: usize = 20;

/// Fills two empty stores, and prints for each filter how their times compare.
pub(crate) async fn compare(name: &str, stores: [&dyn Store; 2], is_full: bool) {
    let (sizes, repeats) = if is_full {
        ([1000, 100_000], 101)
    } else {
        ([100, 300], 1)
    };
    let small = searches(stores[0], sizes[0]).await;
    let large = searches(stores[1], sizes[1]).await;
    for ((filter, small), (_, large)) in small.iter().zip(&large) {
        let mut times = [Vec::new(), Vec::new()];
        for _ in 0..repeats {
            times[0].push(time(stores[0], small).await);
            times[1].push(time(stores[1], large).await);
        }
        let [base, grown] = times.map(|mut times| {
            times.sort();
            times[repeats / 2]
        });
        println!(
            "search, {name}, {filter}: {} threads take {:.2}× the {base:.0?} of {}",
            sizes[1],
            grown.div_duration_f64(base),
            sizes[0]
        );
    }
}

async fn time(store: &dyn Store, search: &Search) -> Duration {
    let start = Instant::now();
    let page = store.search(search).await.unwrap();
    let time = start.elapsed();
    assert_eq!(page.len(), PAGE, "{search:?}");
    time
}

/// Fills `store`, and gives the searches to time on it.
async fn searches(store: &dyn Store, size: usize) -> Vec<(&'static str, Search)> {
    stream::iter(0..size)
        .for_each_concurrent(size / 100, |number| add(store, number, size))
        .await;
    let page = || Search::default().limit(PAGE);
    let newer_half = store.search(&page().limit(size / 2)).await.unwrap();
    let middle = newer_half.last().unwrap();
    vec![
        ("no filter", page()),
        ("a page in the middle", page().after(middle)),
        ("a time", page().before(middle.created)),
        ("a common word", page().text("order")),
        (
            "a common word in the middle",
            page().text("order").after(middle),
        ),
        ("a rare word", page().text("возврата")),
        ("a rare Chinese substring", page().text("退款")),
        ("a common and a rare word", page().text("order возврат")),
        ("a common user", page().user("common")),
        ("a rare user", page().user("rare")),
        ("a common owner", page().owner("common")),
        ("a rare owner", page().owner("rare")),
        ("a common status", page().status(ThreadStatus::Waiting)),
        ("a rare status", page().status(ThreadStatus::Idle)),
        (
            "a common word and a rare user",
            page().text("order").user("rare"),
        ),
    ]
}

/// The rare threads are spread evenly, from the oldest on.
async fn add(store: &dyn Store, number: usize, size: usize) {
    let (name, topic, status) = if number.is_multiple_of(size / PAGE) {
        ("rare", "Возврат 申请退款", ThreadStatus::Idle)
    } else {
        ("common", "Доставка 查询物流", ThreadStatus::Waiting)
    };
    let thread = format!("customer-{number}");
    let epoch = store.claim_new(&thread).await.unwrap().epoch;
    let mut batch = Batch::default();
    batch.thread = thread.as_str().into();
    batch.epoch = epoch;
    batch.invocation = "main".into();
    batch.records = vec![("main".into(), Vec::new())];
    batch.owner = Some(name.into());
    batch.user = Some(name.into());
    batch.title = Some(format!("Where is order {number}? {topic}").into());
    store.append(batch.into()).await.unwrap();
    store.release(&thread, epoch, Some(status)).await.unwrap();
}
