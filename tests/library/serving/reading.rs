//! Reading runs and approvals that the request did not start.

use std::collections::BTreeSet;

use greenroom::policy::Guardrail;
use greenroom::server::{Caller, Server};
use greenroom::testing::Scripted;
use greenroom::{Agent, Runtime};
use serde_json::json;

use super::{Client, read_until, send, types};
use crate::support::*;
use crate::watched_store::{Faults, Watched};

async fn serve(runtime: &Runtime) -> Client {
    Client::of(Server::new(runtime.clone()).no_token().router()).await
}

/// A server that has just started on a store with one finished run, and that run's path.
async fn restarted(store: &Watched) -> (Client, String) {
    let model = Scripted::new().on("a", "Hello.");
    let first = start_on(store, &model, Agent::new("a")).await;
    let run = first.thread("t").ask("Go.").await.unwrap().run;
    first.shutdown().await;
    let second = start_on(store, &model, Agent::new("a")).await;
    (serve(&second).await, format!("/v1/threads/t/runs/{run}"))
}

#[tokio::test]
async fn a_fault_of_the_store_is_an_error_and_is_not_remembered_as_an_empty_past() {
    let store = Watched::default();
    let (client, run) = restarted(&store).await;
    let events = format!("{run}/events");
    store.set(Faults::ReadsFail);

    for path in [&run, &events, "/v1/threads/t/events"] {
        let (status, fault) = send(client.get(path)).await;
        assert!(status >= 500, "{path}: {status} {fault}");
    }

    store.set(Faults::None);
    assert_eq!(send(client.get(&run)).await.1["text"], "Hello.");
    let past = read_until(client.get(&events).send().await.unwrap(), "").await;
    assert_eq!(
        types(&past),
        "run_started agent_started prompted text model_replied agent_finished run_finished"
    );
}

#[tokio::test]
async fn a_finished_run_is_not_running_however_slow_the_store_is() {
    let store = Watched::default();
    let (client, run) = restarted(&store).await;
    store.set(Faults::ReadsAreSlow);

    let (status, standing) = send(client.get(&run)).await;

    assert_eq!((status, &standing["status"]), (200, &json!("answered")));
}

#[tokio::test]
async fn a_prompt_that_a_guardrail_turned_away_can_be_read_by_its_user_alone() {
    let agent = Agent::new("a").middleware(Guardrail::keywords("topics", ["casino"]).unwrap());
    let runtime = start(&Scripted::new().always("a", "Hello."), [agent]).await;
    runtime.thread("old").ask("Hi.").user("kim").await.unwrap();
    let server = Server::new(runtime)
        .authenticate(async |headers| headers["x-user"].to_str().ok().map(Caller::user));
    let client = Client::of(server.router()).await;

    for thread in ["new", "old"] {
        let runs = format!("/v1/threads/{thread}/runs");
        let ask = client.post(&runs, json!({"prompt": "A casino?"}));
        let (_, stopped) = send(ask.header("x-user", "kim")).await;
        let run = format!("{runs}/{}", stopped["run"].as_str().unwrap());
        let events = format!("{run}/events");
        let get = |user, path: &str| client.get(path).header("x-user", user);

        assert_eq!(stopped["status"], "stopped");
        assert_eq!(send(get("kim", &run)).await, (200, stopped));
        let seen = read_until(get("kim", &events).send().await.unwrap(), "").await;
        assert_eq!(types(&seen), "run_finished");
        let again = get("kim", &events).header("last-event-id", &seen[0].0);
        assert_eq!(send(again).await.0, 204);
        for path in [&run, &events] {
            assert_eq!(send(get("lee", path)).await.0, 404);
        }
    }
}

#[tokio::test]
async fn approvals_come_in_pages_that_read_only_their_own_threads() {
    let store = Watched::default();
    let model = Scripted::new().always("a", calls(&["pay"]));
    let agent = Agent::new("a").tool(Counter::default().tool("pay").needs_approval());
    let runtime = start_on(&store, &model, agent).await;
    let mut waiting = Vec::new();
    for number in 0..50 {
        let thread = runtime.thread(format!("t{number:02}"));
        thread.ask("Go.").await.unwrap();
        if number % 2 == 0 {
            thread.cancel().await.unwrap();
        } else {
            waiting.push(thread.id().to_owned());
        }
    }
    let client = serve(&runtime).await;

    let mut after = "";
    for expected in waiting.chunks(10).chain([&[][..]]) {
        let threads: BTreeSet<_> = expected.iter().cloned().collect();
        let read_page = async {
            let path = format!("/v1/approvals?limit=10&after={after}");
            let (_, page) = send(client.get(&path)).await;
            let page = page.as_array().unwrap().iter();
            let listed: Vec<_> = page.map(|it| it["thread"].as_str().unwrap()).collect();
            assert_eq!(listed, expected);
        };
        assert_eq!(store.measure(read_page).await.threads_read, threads);
        after = expected.last().map_or("", String::as_str);
    }
}
