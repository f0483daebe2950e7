//! Schedules over HTTP.

use greenroom::server::{Caller, Server};
use serde_json::json;

use super::*;
use crate::serving::{Client, send};

/// The header `user` names a user. Without it, the caller is an operator.
async fn serve(world: &World) -> Client {
    let runtime = world.start(every("0 9 * * *").user("kim")).await;
    let server = Server::new(runtime).authenticate(async |headers| {
        Some(match headers.get("user") {
            Some(user) => Caller::user(user.to_str().unwrap()),
            None => Caller::operator("operator"),
        })
    });
    Client::of(axum::Router::new().nest("/{tenant}", server.router())).await
}

#[tokio::test]
async fn an_operator_lists_pauses_fires_and_resumes() {
    let world = World::at("2027-01-04T08:00");
    let client = serve(&world).await;
    let post = |path: &str| send(client.post(&format!("/x/v1/schedules/{path}"), json!({})));

    let expected = json!([{
        "name": "job", "cron": "0 9 * * *", "zone": "UTC", "paused": false,
        "next": "2027-01-04T09:00:00Z", "last": null, "skipped": 0,
    }]);
    assert_eq!(send(client.get("/x/v1/schedules")).await, (200, expected));
    assert_eq!(post("job/pause").await.1["paused"], true);
    let (status, outcome) = post("job/fire?wait=true").await;
    assert_eq!((status, &outcome["text"]), (200, &json!("Done.")));
    let (_, resumed) = post("job/resume").await;

    assert_eq!(resumed["paused"], false);
    assert_eq!(resumed["last"]["thread"], outcome["thread"]);
    assert_eq!(resumed["last"]["status"], "answered");
    for action in ["pause", "resume", "fire"] {
        assert_eq!(post(&format!("other/{action}")).await.0, 404);
    }
}

#[tokio::test]
async fn a_user_reaches_no_schedule_and_only_the_threads_of_their_own() {
    let world = World::at("2027-01-04T08:00");
    let client = serve(&world).await;

    for path in ["job/pause", "job/resume", "job/fire", "other/fire"] {
        let request = client.post(&format!("/x/v1/schedules/{path}"), json!({}));
        assert_eq!(send(request.header("user", "kim")).await.0, 403, "{path}");
    }
    let list = client.get("/x/v1/schedules").header("user", "kim");
    assert_eq!(send(list).await.0, 403);
    assert_eq!(world.answered(), NEVER);

    let (_, outcome) = send(client.post("/x/v1/schedules/job/fire?wait=true", json!({}))).await;
    let thread = format!("/x/v1/threads/{}", outcome["thread"].as_str().unwrap());
    for (user, status) in [("kim", 200), ("lee", 404)] {
        assert_eq!(
            send(client.get(&thread).header("user", user)).await.0,
            status
        );
    }
}

#[tokio::test]
async fn a_user_cannot_take_a_schedule_s_thread_before_it_fires() {
    let world = World::at("2027-01-04T08:00");
    let runtime = world.start(hourly().thread("digest")).await;
    let server = Server::new(runtime).authenticate(async |_| Some(Caller::user("kim")));
    let client = Client::of(server.router()).await;

    let ask = client.post("/v1/threads/digest/runs", json!({"prompt": "Mine."}));

    assert_eq!(send(ask).await.0, 404);
}
