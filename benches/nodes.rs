//! Several nodes on a PostgreSQL that it starts: how long a failover takes, what a run costs the
//! database, and how long a search of its threads takes.
//!
//! `POSTGRES=$(.ci/postgres) cargo bench --features postgres --bench nodes`, with `-- search`
//! for the last alone.

#[path = "../tests/common/postgres.rs"]
mod postgres;
#[path = "common/search.rs"]
mod search;
#[path = "common/team.rs"]
#[allow(dead_code, unreachable_pub, reason = "the benchmarks share it")]
mod team;

use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use greenroom::store::Postgres;
use greenroom::{Limits, Runtime};
use postgres::Database;
use team::{Script, Wait, answered, is_full};
use tokio::sync::mpsc;

const REPEATS: usize = 5;
const THREADS: usize = 200;

#[tokio::main]
async fn main() {
    let database = Database::start().await;
    if !std::env::args().any(|argument| argument == "search") {
        failovers(&database).await;
        cost(&database, if is_full() { 10_000 } else { 100 }).await;
    }
    let small = Postgres::connect(&database.address("schema=small"))
        .await
        .unwrap();
    let large = Postgres::connect(&database.address("schema=large"))
        .await
        .unwrap();
    search::compare("postgres", [&small, &large], is_full()).await;
}

async fn failovers(database: &Database) {
    for lease in if is_full() { &[2, 10][..] } else { &[1] } {
        let mut times = Vec::new();
        for repeat in 0..if is_full() { REPEATS } else { 1 } {
            times.push(
                failover(
                    &database.address(&format!("lease={lease}s&schema=failover_{lease}_{repeat}")),
                )
                .await,
            );
        }
        times.sort();
        let (median, longest) = (times[times.len() / 2], times[times.len() - 1]);
        println!(
            "failover, lease {lease} s: {THREADS} runs are at work again after {median:.2?}, at \
             most {longest:.2?}"
        );
    }
}

/// Its experts never answer, and say when they are asked.
async fn node(address: &str) -> (Runtime, mpsc::UnboundedReceiver<Instant>) {
    let (sender, calls) = mpsc::unbounded_channel();
    let team = Script {
        width: 1,
        wait: Wait::ForEver(sender),
    }
    .team(Limits::default());
    (
        team.store(Postgres::connect(address).await.unwrap())
            .start()
            .await
            .unwrap(),
        calls,
    )
}

async fn last_call(calls: &mut mpsc::UnboundedReceiver<Instant>) -> Instant {
    stream::poll_fn(|task| calls.poll_recv(task))
        .skip(THREADS - 1)
        .next()
        .await
        .unwrap()
}

/// From the death of a node to the moment when the last of its runs makes a model call on another.
async fn failover(address: &str) -> Duration {
    let (heir, mut calls) = node(address).await;
    heir.resume_interrupted().await.unwrap();
    let address = address.to_owned();
    let doomed = move || {
        // Its tasks end with this, all at once, so it releases nothing.
        let tokio = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap();
        let _node = tokio.block_on(async {
            let (runtime, mut calls) = node(&address).await;
            (0..THREADS).for_each(|_| drop(runtime.new_thread().ask("Go.").stream()));
            last_call(&mut calls).await;
            tokio::time::sleep(Duration::from_millis(300)).await;
            runtime
        });
        (Instant::now(), drop(tokio)).0
    };
    let died = tokio::task::spawn_blocking(doomed).await.unwrap();
    let time = last_call(&mut calls).await - died;
    heir.shutdown().await;
    time
}

/// Of a fan-out of three on a thread that is kept.
async fn cost(database: &Database, runs: usize) {
    let store = Postgres::connect(&database.address("")).await.unwrap();
    let runtime = Script::instant(3)
        .team(Limits::default())
        .store(store)
        .start()
        .await
        .unwrap();
    let (log, start) = (
        database.sql("SELECT pg_current_wal_lsn()").await,
        Instant::now(),
    );
    stream::iter(0..runs)
        .for_each_concurrent(1000, |_| answered(runtime.new_thread().ask("Go."), 5))
        .await;
    println!(
        "cost: {:.0} runs a second, 1,000 at once",
        runs as f64 / start.elapsed().as_secs_f64()
    );
    for (what, sql) in [
        (
            "commits",
            "SELECT count(DISTINCT (epoch, batch)) FROM greenroom.entries",
        ),
        ("records", "SELECT count(*) FROM greenroom.entries"),
        ("transactions", "SELECT max(serial) FROM greenroom.nodes"),
        (
            "bytes of WAL",
            &format!("SELECT pg_current_wal_lsn() - '{log}'"),
        ),
        (
            "bytes on disk",
            "SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables WHERE schemaname \
             = 'greenroom'",
        ),
    ] {
        println!(
            "cost: {:.2} {what} for each run",
            database.sql(sql).await.parse::<f64>().unwrap() / runs as f64
        );
    }
}
