//! Several runtimes on one real PostgreSQL.

mod events;
mod failover;
#[path = "../../common/postgres.rs"]
pub(crate) mod postgres;
mod requests;
mod schedules;
mod store;
mod tenants;

use std::time::Duration;

use greenroom::store::{Filter, Postgres, ThreadStatus};
use greenroom::{Runtime, RuntimeBuilder};

async fn node(team: RuntimeBuilder, address: &str) -> Runtime {
    team.store(Postgres::connect(address).await.unwrap())
        .start()
        .await
        .unwrap()
}

/// A node that takes what others leave, as a service does.
async fn taker(team: RuntimeBuilder, address: &str) -> Runtime {
    let runtime = node(team, address).await;
    runtime.resume_interrupted().await.unwrap();
    runtime
}

/// Fails a test that would otherwise hang.
async fn soon<T>(work: impl IntoFuture<Output = T>) -> T {
    tokio::time::timeout(Duration::from_mins(1), work)
        .await
        .expect("it hangs")
}

async fn until(mut holds: impl AsyncFnMut() -> bool) {
    soon(async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    })
    .await;
}

async fn until_status(runtime: &Runtime, thread: &str, status: ThreadStatus) {
    let filter = Filter::default().id(thread).status(status);
    until(async || {
        runtime
            .threads()
            .list(&filter)
            .await
            .is_ok_and(|found| !found.is_empty())
    })
    .await;
}
