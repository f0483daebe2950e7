//! A provider's limits slow a fan-out down, and a chain of models rides an outage out.

use std::sync::Arc;
use std::time::Duration;

use axum::response::IntoResponse;
use greenroom::model::{Fallback, Format};
use greenroom::testing::{Gate, Scripted};
use greenroom::{Agent, Flow, ModelError, ModelErrorKind as Kind};
use serde_json::json;
use tokio::sync::Semaphore;

use super::{call, provider, run_on};
use crate::server::{Server, refuses, says};
use crate::support::assert_has;

/// Asks as many experts at once as its input says, and answers with how many replied.
fn fan_out() -> Agent {
    let workflow = Agent::workflow("lead", async |flow: Flow| {
        let asks = (0..flow.input().parse()?).map(|_: usize| flow.ask("expert", flow.input()));
        Ok(flow.all(asks).await.iter().flatten().count())
    });
    workflow.subagent(Agent::new("expert"))
}

#[tokio::test]
async fn a_small_run_takes_turns_with_a_wide_one() {
    let gate = Gate::new();
    let held = gate.clone();
    let server = Server::start(move |_, _| {
        let gate = held.clone();
        async move { (gate.pass().await, says("Yes.")).1 }
    });
    let server = server.await;
    let runtime = run_on(
        provider(Format::Chat, &server.url)
            .max_in_flight(2)
            .model("m"),
        [fan_out()],
    )
    .await;
    let wide = runtime.ask("100").stream();
    gate.reached(2).await;
    let small = runtime.ask("3").stream();
    while runtime
        .actors()
        .iter()
        .filter(|actor| actor.agent() == Some("expert"))
        .count()
        < 103
    {
        tokio::task::yield_now().await;
    }
    assert_eq!(server.received().len(), 2);
    gate.open();

    assert_eq!(
        (&*small.await.unwrap().text, &*wide.await.unwrap().text),
        ("3", "100")
    );
    let last_of_small = server
        .bodies()
        .iter()
        .rposition(|body| body["messages"][0]["content"] == "3")
        .unwrap();
    assert!(last_of_small < 16, "{last_of_small}");
}

#[tokio::test]
async fn a_fan_out_that_a_server_keeps_turning_back_slows_down_and_does_not_fail() {
    let room = Arc::new(Semaphore::new(8));
    let server = Server::start(move |_, _| {
        let seat = room.clone().try_acquire_owned();
        async move {
            let Ok(_seat) = seat else {
                return ([("retry-after-ms", "50")], refuses(429, json!({}))).into_response();
            };
            tokio::time::sleep(Duration::from_millis(100)).await;
            says("Yes.")
        }
    });
    let server = server.await;
    let runtime = run_on(
        provider(Format::Chat, &server.url).retries(1).model("m"),
        [fan_out()],
    )
    .await;
    assert_eq!(runtime.ask("60").await.unwrap().text, "60");
    assert!(server.received().len() > 60);
}

#[tokio::test]
async fn all_models_of_a_provider_share_its_allowance() {
    let server = Server::replying(|_, _| says("Yes.")).await;
    for provider in [
        provider(Format::Chat, &server.url).requests_per_minute(1),
        provider(Format::Chat, &server.url).tokens_per_minute(10),
    ] {
        let before = server.received().len();
        call(provider.model("one")).await.unwrap();
        assert!(
            tokio::time::timeout(Duration::from_millis(300), call(provider.model("other")))
                .await
                .is_err()
        );
        assert_eq!(server.received().len(), before + 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_model_that_is_down_rests_and_comes_back_and_a_refusal_is_final() {
    let error = |kind| ModelError::new(kind, format!("{kind:?}"));
    let first = Scripted::new()
        .on("a", error(Kind::Unavailable))
        .on("a", "first")
        .on("a", error(Kind::Refused))
        .on("a", error(Kind::Rejected));
    let second = Scripted::new()
        .on("a", "second")
        .on("a", "second")
        .on("a", error(Kind::ContextOverflow));
    let chain = Fallback::new(first.clone()).or(second.clone());
    let answer = async || {
        call(chain.clone())
            .await
            .map(|reply| reply.answer().unwrap())
    };

    assert_eq!(
        [answer().await.unwrap(), answer().await.unwrap()],
        ["second", "second"]
    );
    tokio::time::sleep(Duration::from_secs(30)).await;
    assert_eq!(answer().await.unwrap(), "first");
    assert_eq!(answer().await.unwrap_err().kind(), Kind::Refused);
    let both = answer().await.unwrap_err();
    assert_eq!(both.kind(), Kind::ContextOverflow);
    assert_has(both, "Rejected; then ContextOverflow");
    first.assert_done();
    second.assert_done();
}
