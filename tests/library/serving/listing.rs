//! `GET /v1/threads`.

use greenroom::Agent;
use greenroom::server::{Caller, Server};
use greenroom::testing::Scripted;
use serde_json::Value;

use super::{Client, send};
use crate::support::*;

async fn served() -> Client {
    let runtime = start(&Scripted::new().always("a", "Done."), [Agent::new("a")]).await;
    for (id, user, prompt) in [
        ("b", "kim", "Refund order 7"),
        ("c", "lee", "Возврат заказа"),
        ("a", "kim", "Track my orders"),
    ] {
        runtime.thread(id).ask(prompt).user(user).await.unwrap();
    }
    let server = Server::new(runtime).authenticate(async |headers| {
        match headers.get("x-user")?.to_str().ok()? {
            "boss" => Some(Caller::operator("boss")),
            name => Some(Caller::user(name)),
        }
    });
    Client::of(server.router()).await
}

async fn list(client: &Client, user: &str, query: &str) -> (u16, Value) {
    send(
        client
            .get(&format!("/v1/threads?{query}"))
            .header("x-user", user),
    )
    .await
}

#[tokio::test]
async fn threads_come_newest_first_and_are_filtered_and_paged() {
    let client = served().await;
    for (user, query, expected) in [
        ("boss", "", "acb"),
        ("boss", "limit=2", "ac"),
        ("boss", "after=c", "b"),
        ("boss", "text=order", "ab"),
        ("boss", "text=ЗАКАЗ", "c"),
        ("boss", "text=&owner=a&user=lee", "c"),
        ("boss", "owner=b", ""),
        ("boss", "since=2020-01-01T00:00:00%2B02:00", "acb"),
        ("boss", "before=2020-01-01T00:00:00Z", ""),
        ("boss", "order=id&after=aa", "bc"),
        ("kim", "after=a", "b"),
        ("kim", "order=id", "ab"),
        ("lee", "text=order", ""),
    ] {
        let (_, page) = list(&client, user, query).await;
        let ids = page
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it["id"].as_str().unwrap());
        assert_eq!(ids.collect::<String>(), expected, "{query}");
    }
    let newest = &list(&client, "kim", "").await.1[0];
    assert_eq!(newest["title"], "Track my orders");
    assert!(newest["created"].as_str().unwrap() <= newest["updated"].as_str().unwrap());
}

#[tokio::test]
async fn a_wrong_query_is_refused_and_tells_nothing_of_another_users_thread() {
    let client = served().await;
    for (query, advice) in [
        ("since=yesterday", "RFC 3339"),
        ("order=oldest", "newest"),
        ("order=id&text=x", "cannot be used with"),
        ("after=gone", "order=id"),
    ] {
        let (status, body) = list(&client, "kim", query).await;
        assert_eq!(status, 400, "{query}");
        assert_has(body, advice);
    }
    assert_eq!(
        list(&client, "kim", "after=c").await,
        list(&client, "kim", "after=gone").await
    );
}
