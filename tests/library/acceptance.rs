//! A request is accepted only once it would outlast a crash.

use futures::FutureExt;
use greenroom::testing::{Gate, Scripted};
use greenroom::{Agent, Error, Run, Runtime};

use crate::support::*;
use crate::watched_store::{Faults, Watched};

async fn is_accepted(run: &mut Run) -> bool {
    quiesce().await;
    run.accepted().now_or_never().is_some()
}

fn invocation_of(runtime: &Runtime, agent: &str) -> String {
    let actors = runtime.actors();
    let actor = actors.iter().find(|actor| actor.agent() == Some(agent));
    actor.unwrap().source().unwrap().invocation.clone()
}

#[tokio::test(start_paused = true)]
async fn a_repeated_key_is_accepted_no_sooner_than_its_first_ask_is_stored() {
    let store = Watched::default();
    let model = Scripted::new().always("a", hangs());
    let thread = start_on(&store, &model, Agent::new("a")).await.thread("t");

    // The first opens a run, and the second queues behind that.
    for key in ["opens", "queues"] {
        let gate = Gate::new();
        store.set(Faults::WritesWait(gate.clone()));
        let mut first = thread.ask("go").key(key).stream();
        gate.reached(1).await;
        let mut repeat = thread.ask("go").key(key).stream();
        let mut follower = thread.attach(first.id().unwrap());

        for run in [&mut first, &mut repeat, &mut follower] {
            assert!(!is_accepted(run).await, "{key}");
        }
        gate.open();
        let id = first.accepted().await.unwrap();
        assert_eq!(repeat.accepted().await.unwrap(), id);
        assert_eq!(follower.accepted().await.unwrap(), id);
    }
}

#[tokio::test(start_paused = true)]
async fn a_repeated_key_is_refused_with_its_first_ask_if_that_cannot_be_stored() {
    let store = Watched::default();
    let model = Scripted::new().always("a", "ok");
    let thread = start_on(&store, &model, Agent::new("a")).await.thread("t");
    store.set(Faults::AppendsFail);

    for mut run in [(); 2].map(|()| thread.ask("go").key("k").stream()) {
        assert!(matches!(run.accepted().await, Err(Error::Store(_))));
    }

    store.set(Faults::None);
    assert_eq!(thread.ask("go").key("k").await.unwrap().text, "ok");
}

#[tokio::test(start_paused = true)]
async fn the_cancel_of_a_call_is_accepted_no_sooner_than_it_is_stored() {
    let store = Watched::default();
    let model = Scripted::new()
        .on("lead", asks(&["x"]))
        .on("x", hangs())
        .on("lead", "without x");
    let runtime = start_on(&store, &model, lead(&["x"])).await;
    runtime.thread("t").ask("go").enqueue().await.unwrap();
    quiesce().await;
    let gate = Gate::new();
    store.set(Faults::WritesWait(gate.clone()));

    let call = invocation_of(&runtime, "x");
    let mut cancel = runtime.thread("t").cancel_call(&call);

    assert!(!is_accepted(&mut cancel).await);
    gate.open();
    assert_eq!(cancel.await.unwrap().text, "without x");
}

#[tokio::test(start_paused = true)]
async fn an_accepted_cancel_of_a_call_outlasts_a_crash() {
    let store = Watched::default();
    let model = Scripted::new()
        .on("lead", asks(&["x"]))
        .on("x", hangs())
        .on("lead", "without x");
    let first = start_on(&store, &model, lead(&["x"])).await;
    first.thread("t").ask("go").enqueue().await.unwrap();
    quiesce().await;
    store.set(Faults::DiesAfterPost);

    let mut cancel = first.thread("t").cancel_call(&invocation_of(&first, "x"));
    cancel.accepted().await.unwrap();
    first.cell().kill();
    first.shutdown().await;

    let second = start_on(&store.inner, &model, lead(&["x"])).await;
    let run = second.resume_interrupted().await.unwrap().remove(0);
    assert_eq!(run.await.unwrap().text, "without x");
    assert_has(&last_results(&model, "lead")[0], "ancelled");
    model.assert_done();
}
