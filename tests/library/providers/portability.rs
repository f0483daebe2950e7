//! A thread goes from any vendor to any other, and reasoning goes back only where it is valid.

use axum::response::IntoResponse;
use greenroom::model::{Fallback, Format};
use greenroom::store::Sqlite;
use greenroom::{Agent, EventKind, Model, Runtime};
use serde_json::json;

use super::strict::{Strict, VENDORS};
use super::{calls, provider, run_on, text};
use crate::server::{Server, refuses};
use crate::support::{Counter, events};

fn worker(name: &str) -> Agent {
    Agent::new(name).tool(Counter::default().tool("work"))
}

fn reasonings(strict: &Strict) -> usize {
    strict
        .heard()
        .iter()
        .filter(|line| *line == "reasoning")
        .count()
}

#[tokio::test]
async fn a_conversation_is_handed_from_each_vendor_to_each_other_and_back() {
    for (from, to) in VENDORS
        .into_iter()
        .flat_map(|from| VENDORS.map(|to| (from, to)))
        .filter(|(from, to)| from != to)
    {
        let step = |to: &str| {
            calls(&[
                ("work", json!({})),
                (&format!("transfer_to_{to}"), json!({})),
            ])
        };
        let first = Strict::start(from, [step("b"), text("Done.")]).await;
        let second = Strict::start(to, [step("a")]).await;
        let runtime = run_on(
            first.model(),
            [
                worker("a").handoff("b"),
                worker("b").handoff("a").model(second.model()),
            ],
        )
        .await;

        assert_eq!(runtime.ask("Go.").await.unwrap().text, "Done.");

        assert_eq!(
            second.heard()[..4],
            [
                "user: Go.",
                "call: work {}",
                "call: transfer_to_b {}",
                "result: work done"
            ]
        );
        assert_eq!(
            (reasonings(&first), reasonings(&second), first.heard().len()),
            (1, 0, 10),
            "{from:?} {to:?}"
        );
    }
}

#[tokio::test]
async fn thinking_that_is_bound_to_other_instructions_stays_behind_at_a_handoff() {
    let script = [
        calls(&[("transfer_to_b", json!({}))]),
        calls(&[("work", json!({}))]),
        text("Done."),
    ];
    let strict = Strict::start(VENDORS[2], script).await;
    run_on(
        strict.model(),
        [worker("a").handoff("b"), worker("b").instructions("Be b.")],
    )
    .await
    .ask("Go.")
    .await
    .unwrap();
    assert_eq!(strict.heard()[2], "call: transfer_to_b {}");
    assert_eq!(strict.heard()[4..6], ["reasoning", "call: work {}"]);
}

#[tokio::test]
async fn a_view_of_text_alone_still_alternates_where_it_must() {
    let step = |tool| super::Say {
        text: "Wait.".into(),
        ..calls(&[(tool, json!({}))])
    };
    let strict = Strict::start(
        VENDORS[5],
        [step("work"), step("transfer_to_b"), text("Done.")],
    )
    .await;
    run_on(
        strict.model(),
        [
            worker("a").handoff(greenroom::Handoff::to("b").text_only()),
            worker("b"),
        ],
    )
    .await
    .ask("Go.")
    .await
    .unwrap();
    assert_eq!(strict.heard()[1], "assistant: Wait.\n\nWait.");
}

#[tokio::test]
async fn reasoning_outlasts_a_restart_and_a_thread_can_restart_on_any_other_vendor() {
    for (at, vendor) in VENDORS.into_iter().enumerate() {
        let folder = tempfile::tempdir().unwrap();
        let open = async |strict: &Strict| {
            let agent = Agent::new("a").tool(Counter::default().tool("send").needs_approval());
            Runtime::builder(strict.model())
                .agent(agent)
                .store(Sqlite::open(folder.path().join("db")).await.unwrap())
                .start()
                .await
                .unwrap()
        };
        let own = Strict::start(vendor, vec![calls(&[("send", json!({}))]); 2]).await;
        let other = Strict::start(VENDORS[(at + 1) % VENDORS.len()], [text("Done.")]).await;
        let mut waiting = None::<String>;
        for strict in [&own, &own, &other] {
            let runtime = open(strict).await;
            let outcome = if let Some(id) = waiting {
                runtime.thread("t").approve(&id).await
            } else {
                runtime.thread("t").ask("Go.").await
            };
            waiting = outcome.unwrap().approvals.pop().map(|approval| approval.id);
            runtime.shutdown().await;
        }
        assert_eq!(
            (reasonings(&own), reasonings(&other), other.heard().len()),
            (1, 0, 5)
        );
    }
}

#[tokio::test]
async fn a_fallback_takes_over_in_the_middle_of_a_turn_and_the_failed_model_rests() {
    for vendor in [VENDORS[0], VENDORS[3], VENDORS[5]] {
        let first = super::Say {
            signature: Some("S".into()),
            ..calls(&[("work", json!({}))])
        };
        let failing = Server::replying(move |_, number| match number {
            0 => axum::Json(first.whole(Format::Anthropic)).into_response(),
            _ => refuses(
                529,
                json!({
                    "type": "error",
                    "error": {"type": "overloaded_error", "message": "Overloaded"},
                }),
            ),
        });
        let failing = failing.await;
        let spare = Strict::start(vendor, [calls(&[("work", json!({}))]), text("Done.")]).await;
        let model = Fallback::new(
            provider(Format::Anthropic, &failing.url)
                .retries(0)
                .model("first"),
        )
        .or(spare.model());
        assert_eq!(model.name(), "first");
        let mut run = run_on(model, [worker("a")]).await.ask("Go.").stream();

        let seen = events(&mut run).await;

        let notes = seen.iter().filter_map(|event| {
            if let EventKind::ModelRetry { error, .. } = &event.kind {
                Some(error)
            } else {
                None
            }
        });
        assert!(
            notes
                .map(|note| note.ends_with("HTTP 529: Overloaded; falling back to `m`"))
                .eq([true])
        );
        assert_eq!(
            (
                &*run.await.unwrap().text,
                failing.received().len(),
                reasonings(&spare)
            ),
            ("Done.", 2, 1)
        );
    }
}

#[tokio::test]
async fn reasoning_that_a_server_no_longer_takes_is_left_out_and_the_thread_goes_on() {
    for (format, complaint) in [
        (Format::Anthropic, "Invalid `signature` in `thinking` block"),
        (
            Format::Responses,
            "The encrypted content could not be verified",
        ),
    ] {
        let server = Server::replying(move |body, _| match body.to_string().contains("SIGNED") {
            true => refuses(400, json!({"error": {"message": complaint}})),
            false => axum::Json(
                super::Say {
                    signature: Some("SIGNED".into()),
                    ..text("Yes.")
                }
                .whole(format),
            )
            .into_response(),
        });
        let server = server.await;
        let thread = run_on(provider(format, &server.url).model("m"), [Agent::new("a")])
            .await
            .thread("t");
        thread.ask("One.").await.unwrap();
        assert_eq!(
            (
                &*thread.ask("Two.").await.unwrap().text,
                server.received().len()
            ),
            ("Yes.", 3)
        );
    }
}
