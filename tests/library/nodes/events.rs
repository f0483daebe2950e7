//! A reader's events while its thread moves between nodes.

use std::time::Duration;

use greenroom::{Agent, EventId, Runtime, RuntimeBuilder};

use super::postgres::Database;
use super::{node, soon, taker};
use crate::support::*;

fn team(model: &Halting) -> RuntimeBuilder {
    Runtime::builder(model.clone()).agent(Agent::new("a"))
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_handover_in_the_middle_of_a_reply_has_its_reader_discard_the_half() {
    let database = Database::start().await;
    let address = database.address("lease=1h");
    let old = Halting::default();
    let leaving = taker(team(&old), &address).await;
    let mut run = leaving.thread("t").ask("go").stream();
    old.0.reached(1).await;
    let new = Halting::default();
    new.0.open();
    let _staying = taker(team(&new), &address).await;

    let drain = leaving.drain(Duration::from_hours(1));
    let (is_drained, seen) = soon(async { tokio::join!(drain, events(&mut run)) }).await;

    assert!(is_drained);
    assert_eq!(streamed(&seen), "THE ANSTHE ANSWER");
    assert_eq!(shown(&seen), "THE ANSWER");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn readers_on_another_node_get_a_reply_whole_under_the_same_ids() {
    let database = Database::start().await;
    let model = Halting::default();
    let holder = node(team(&model), &database.address("")).await;
    let other = node(team(&model), &database.address("")).await;
    let run = holder.thread("t").ask("go").stream();
    model.0.reached(1).await;
    let thread = other.thread("t");
    let mut of_run = thread.attach(run.id().unwrap()).events_after(0);
    let mut of_thread = thread.events(0);
    of_run.accepted().await.unwrap();

    model.0.open();

    let mut seen = soon(events(&mut of_run)).await;
    let end = seen.pop().unwrap();
    assert_eq!(seen, holder.threads().events("t", 0).await.unwrap());
    for event in seen {
        assert_eq!(soon(of_thread.next()).await, Some(Ok(event)));
    }
    let far = EventId::from(u64::MAX);
    let rest = soon(events(&mut thread.attach(&end.run).events_after(far))).await;
    assert_eq!(rest[0].id(), end.id());
    assert_eq!(other.threads().events("t", u64::MAX).await.unwrap(), []);
}
