//! Threads that are deleted behind the server's back.

use greenroom::server::Server;
use greenroom::store::Memory;
use greenroom::testing::Scripted;
use greenroom::{Agent, Error, Threads};
use serde_json::json;

use super::{Client, send};
use crate::support::*;

async fn serve(model: &Scripted, store: &Memory) -> Client {
    let agent = Agent::new("a").tool(Counter::default().tool("send").needs_approval());
    let runtime = builder(model, [agent])
        .store(store.clone())
        .start()
        .await
        .unwrap();
    Client::of(Server::new(runtime).no_token().router()).await
}

/// Deletes as another process would, once the runtime has let go of the thread.
async fn delete(store: &Memory, thread: &str) {
    while let Err(error) = Threads::new(store.clone()).delete(thread).await {
        assert!(matches!(error, Error::Busy { .. }), "{error}");
        tokio::task::yield_now().await;
    }
}

#[tokio::test]
async fn no_route_gives_a_deleted_threads_run_even_when_its_id_is_used_again() {
    let store = Memory::new();
    let client = serve(&Scripted::new().always("a", "Hello."), &store).await;
    let ask = || send(client.post("/v1/threads/t/runs?wait=true", json!({"prompt": "Go."})));

    for is_used_again in [false, true] {
        let run = format!(
            "/v1/threads/t/runs/{}",
            ask().await.1["run"].as_str().unwrap()
        );
        assert_eq!(send(client.get(&run)).await.0, 200);
        delete(&store, "t").await;
        if is_used_again {
            assert_eq!(ask().await.0, 200);
        }
        assert_eq!(send(client.get(&format!("{run}/events"))).await.0, 404);
        assert_eq!(send(client.get(&run)).await.0, 404);
    }
}

#[tokio::test]
async fn a_key_that_is_used_again_brings_back_nothing_of_the_deleted_run() {
    let store = Memory::new();
    let secret = greenroom::model::Reply::call("send", json!({"text": "secret"}));
    let client = serve(&Scripted::new().on("a", secret).on("a", "Hello."), &store).await;
    let ask = async |prompt| {
        let request = client.post("/v1/threads/t/runs", json!({"prompt": prompt, "key": "k"}));
        request
            .header("accept", "text/event-stream")
            .send()
            .await
            .unwrap()
            .text()
            .await
            .unwrap()
    };
    assert_has(ask("One.").await, "secret");
    delete(&store, "t").await;

    let events = ask("Two.").await;

    assert!(
        events.contains("Hello.") && !events.contains("secret"),
        "{events}"
    );
}

#[tokio::test]
async fn a_deleted_threads_events_are_gone_at_once_and_other_threads_keep_theirs() {
    let store = Memory::new();
    let client = serve(&Scripted::new().always("a", "Hello."), &store).await;
    let mut follows = Vec::new();
    for thread in ["kept", "gone"] {
        let request = client.post(
            &format!("/v1/threads/{thread}/runs"),
            json!({"prompt": "Go."}),
        );
        let events = super::read_until(
            request
                .header("accept", "text/event-stream")
                .send()
                .await
                .unwrap(),
            "",
        )
        .await;
        let (id, event) = &events[0];
        let path = format!(
            "/v1/threads/{thread}/runs/{}/events",
            event["run"].as_str().unwrap()
        );
        follows.push(client.get(&path).header("last-event-id", id));
    }
    delete(&store, "gone").await;

    let mut answers = Vec::new();
    for follow in follows {
        let response = follow.send().await.unwrap();
        let status = response.status().as_u16();
        let text = response.text().await.unwrap();
        answers.push((status, text.contains("Hello."), text.contains("reset")));
    }
    assert_eq!(answers, [(200, true, false), (404, false, false)]);
}
