//! The example `incident`, on a scripted model and a clock that can be moved on.

#[allow(
    dead_code,
    unreachable_pub,
    reason = "the example has a `main`, and is a crate of its own"
)]
#[path = "../../../examples/incident.rs"]
mod example;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use greenroom::model::Reply;
use greenroom::store::Sqlite;
use greenroom::testing::Scripted;
use greenroom::{Runtime, WaitKind};
use serde_json::{Value, json};

use super::{Client, TOKEN, send};
use crate::support::*;

struct Service {
    runtime: Runtime,
    client: Client,
    model: Scripted,
    minutes_ahead: Arc<AtomicU64>,
    _folder: tempfile::TempDir,
}

impl Service {
    /// Sends an alert twice, and has the engineer choose a rollback. Gives the approval's route.
    async fn until_approval() -> (Self, String) {
        let finding = |cause: &str, is_likely: bool| {
            Reply::text(json!({"cause": cause, "is_likely": is_likely}).to_string())
        };
        let model = Scripted::new()
            .on("releases", finding("The 14:02 release.", true))
            .on("traffic", finding("A crawler.", false))
            .on("dependencies", finding("The database.", false))
            .on("reporter", calls(&["incidents"]))
            .on("reporter", "One incident.");
        let folder = tempfile::tempdir().unwrap();
        let store = Sqlite::open(folder.path().join("store.db")).await.unwrap();
        let minutes_ahead = Arc::new(AtomicU64::new(0));
        let ahead = minutes_ahead.clone();
        let clock = move || SystemTime::now() + Duration::from_mins(ahead.load(Ordering::Relaxed));
        let team = example::team(model.clone(), store).fire_schedules(false);
        let runtime = team.clock(clock).start().await.unwrap();
        let service = Self {
            client: Client::of(example::app(runtime.clone(), TOKEN)).await,
            runtime,
            model,
            minutes_ahead,
            _folder: folder,
        };

        let alert = json!({"id": "inc", "service": "checkout", "summary": "5xx"});
        assert_eq!(
            send(service.client.post("/alerts", alert.clone())).await.0,
            401
        );
        for _ in 0..2 {
            assert_eq!(service.post("/alerts", alert.clone()).await.0, 202);
        }
        let asked = service
            .runtime
            .thread("inc")
            .resume()
            .await
            .unwrap()
            .waits
            .remove(0);
        let WaitKind::Question { question, .. } = asked.kind else {
            panic!("{asked:?}");
        };
        assert_eq!(question, "checkout: 5xx\nThe 14:02 release.");
        let route = format!("/v1/threads/inc/waits/{}?wait=true", asked.id);
        let (_, waiting) = service.post(&route, json!({"value": "roll back"})).await;
        let approval = waiting["approvals"][0]["id"].as_str().unwrap();
        (
            service,
            format!("/v1/threads/inc/approvals/{approval}?wait=true"),
        )
    }

    async fn post(&self, path: &str, body: Value) -> (u16, Value) {
        send(self.client.post(path, body).bearer_auth(TOKEN)).await
    }

    async fn answer_after(&self, minutes: u64) -> String {
        self.minutes_ahead.store(minutes, Ordering::Relaxed);
        self.runtime.thread("inc").resume().await.unwrap().text
    }
}

#[tokio::test]
async fn a_webhook_ends_the_wait_and_the_digest_tells_of_it() {
    let (service, approval) = Service::until_approval().await;

    service.post(&approval, json!({"approved": true})).await;
    let webhook = "/v1/threads/inc/signals/recovered?wait=true";
    let (_, outcome) = service.post(webhook, json!({})).await;
    let digest = service.runtime.schedules().fire("digest").await.unwrap();
    digest.await.unwrap();

    assert_eq!(outcome["text"], "checkout has recovered.");
    assert_has(
        &last_results(&service.model, "reporter")[0],
        "checkout has recovered.",
    );
    service.model.assert_done();
}

#[tokio::test]
async fn without_the_webhook_it_gives_up_after_half_an_hour() {
    let (service, approval) = Service::until_approval().await;

    service.post(&approval, json!({"approved": true})).await;

    assert_has(service.answer_after(31).await, "still down");
}

#[tokio::test]
async fn an_overdue_rollback_cannot_be_approved() {
    let (service, approval) = Service::until_approval().await;

    service.minutes_ahead.store(16, Ordering::Relaxed);

    assert_eq!(
        service.post(&approval, json!({"approved": true})).await.0,
        409
    );
    assert_has(service.answer_after(16).await, "was not rolled back");
}

#[test]
fn it_has_at_most_200_lines() {
    assert!(
        include_str!("../../../examples/incident.rs")
            .lines()
            .count()
            <= 200
    );
}
