//! The routes that list and end waits.

use greenroom::model::Reply;
use greenroom::server::{Caller, Server};
use greenroom::testing::Scripted;
use greenroom::{Agent, Tool};
use serde_json::{Value, json};

use super::{Client, send};
use crate::support::*;

struct Desk(Client);

impl Desk {
    /// Kim's thread `t` waits for `first`, and the model then says what it was told.
    async fn waiting_for(first: Reply) -> (Self, Scripted) {
        let model = Scripted::new().on("a", first).on("a", "Done.");
        let agent = Agent::new("a").tools([Tool::ask_user(), Tool::wait_for_signal()]);
        let runtime = start(&model, [agent]).await;
        runtime.thread("t").ask("go").user("kim").await.unwrap();
        let server = Server::new(runtime).authenticate(async |headers| {
            match headers.get("x-user")?.to_str().ok()? {
                "boss" => Some(Caller::operator("boss")),
                name => Some(Caller::user(name)),
            }
        });
        (Self(Client::of(server.router()).await), model)
    }

    async fn get(&self, user: &str, path: &str) -> Value {
        send(self.0.get(path).header("x-user", user)).await.1
    }

    async fn post(&self, user: &str, route: &str, body: Value) -> (u16, Value) {
        let path = format!("/v1/threads/t/{route}?wait=true");
        send(self.0.post(&path, body).header("x-user", user)).await
    }
}

fn question() -> Reply {
    Reply::call(
        "ask_user",
        json!({"question": "Where?", "choices": ["eu", "us"]}),
    )
}

#[tokio::test]
async fn a_question_is_listed_and_stays_until_its_user_gives_a_fitting_answer() {
    let (desk, model) = Desk::waiting_for(question()).await;
    let listed = desk.get("kim", "/v1/waits").await[0].take();
    assert_eq!(
        json!([
            listed["kind"],
            listed["question"],
            listed["thread"],
            listed["user"]
        ]),
        json!(["question", "Where?", "t", "kim"])
    );
    assert_eq!(desk.get("lee", "/v1/waits").await, json!([]));
    assert_eq!(
        desk.get("boss", "/v1/threads").await[0]["waits"][0]["id"],
        listed["id"]
    );
    assert_eq!(
        desk.get("kim", "/v1/threads/t").await["waits"][0]["id"],
        listed["id"]
    );
    let route = format!("waits/{}", listed["id"].as_str().unwrap());

    for (user, route, body, status) in [
        ("lee", &*route, json!({"value": "eu"}), 404),
        ("kim", "waits/none", json!({"value": "eu"}), 404),
        ("kim", &route, json!({"value": "mars"}), 400),
        ("kim", &route, json!({"value": ["eu"]}), 400),
        ("kim", &route, json!({}), 400),
        ("kim", &route, json!({"value": "eu", "reject": ""}), 400),
        ("kim", &route, json!({"value": "eu", "kye": "k"}), 400),
        ("kim", &route, json!({"value": "EU", "key": "k"}), 200),
        ("kim", &route, json!({"value": "EU", "key": "k"}), 200),
        ("boss", &route, json!({"value": "us"}), 409),
    ] {
        let (got, response) = desk.post(user, route, body.clone()).await;
        assert_eq!(got, status, "{user} {body}: {response}");
    }

    assert_eq!(last_results(&model, "a"), ["eu"]);
    assert_eq!(desk.get("boss", "/v1/threads").await[0]["waits"], json!([]));
}

#[tokio::test]
async fn an_operator_can_decline_a_question() {
    let (desk, model) = Desk::waiting_for(question()).await;
    let id = desk.get("boss", "/v1/waits").await[0]["id"].take();

    let route = format!("waits/{}", id.as_str().unwrap());
    desk.post("boss", &route, json!({"reject": "Not now."}))
        .await;

    assert_has(&last_results(&model, "a")[0], "The reason: Not now.");
}

#[tokio::test]
async fn a_signal_carries_the_run_on_or_is_kept_and_a_flood_is_refused() {
    let awaited = Reply::call("wait_for_signal", json!({"name": "сборка/7"}));
    let (desk, model) = Desk::waiting_for(awaited).await;
    let route = "signals/сборка%2F7";
    let body = json!({"value": {"ok": true}, "key": "k"});
    for _ in 0..64 {
        assert_eq!(desk.post("kim", "signals/other", json!({})).await.0, 204);
    }

    assert_eq!(desk.post("kim", "signals/other", json!({})).await.0, 409);
    assert_eq!(desk.post("lee", route, body.clone()).await.0, 404);
    assert_eq!(
        desk.post("kim", route, body.clone()).await.1["text"],
        "Done."
    );
    assert_eq!(desk.post("kim", route, body).await.0, 204);

    assert_eq!(last_results(&model, "a"), [r#"{"ok":true}"#]);
}
