//! Replies whose text is no valid Unicode, or is only once its deltas are joined.

use axum::response::IntoResponse;
use greenroom::model::Format;
use greenroom::{Agent, ModelErrorKind};
use serde_json::json;

use super::replies::{FORMATS, Say, sse};
use super::{calls, gist, provider, reply_to, run_on, text};
use crate::server::{Server, streams};
use crate::support::{assert_has, events, streamed};

/// Puts the two halves of 😀 in place of `<` and `>`, since no Rust string can hold them.
fn with_halves(json: &str) -> String {
    json.replace('<', r"\ud83d").replace('>', r"\uDE00")
}

fn bodies(say: &Say, format: Format) -> [String; 2] {
    [
        with_halves(&say.whole(format).to_string()),
        with_halves(&sse(&say.events(format, 1))),
    ]
}

#[tokio::test]
async fn halves_of_a_pair_are_joined_across_deltas_and_a_lone_one_is_replaced() {
    let cases = [
        ("a<>b", "a😀b"),
        ("<<>>", "�😀�"),
        ("a>b<", "a�b�"),
        (r"\ud83d\<>", r"\ud83d\😀"),
    ];
    for format in FORMATS {
        for (sent, read) in cases {
            let say = Say {
                text: sent.into(),
                ..calls(&[("f", json!({"x": sent}))])
            };
            for body in bodies(&say, format) {
                let reply = reply_to(format, move || body.clone().into_response())
                    .await
                    .unwrap();
                assert_eq!(
                    gist(&reply),
                    [read.to_owned(), format!("f {}", json!({"x": read}))],
                    "{format:?}"
                );
            }

            let [_, stream] = bodies(&text(sent), format);
            let server = Server::replying(move |_, _| streams(&stream, true)).await;
            let runtime = run_on(provider(format, &server.url).model("m"), [Agent::new("a")]).await;
            assert_eq!(
                streamed(&events(&mut runtime.ask("Go.").stream()).await),
                read,
                "{format:?}"
            );
        }
    }
}

#[tokio::test]
async fn reasoning_and_the_json_within_arguments_are_read_the_same_way() {
    let say = Say {
        signature: Some("<><".into()),
        ..calls(&[("f", json!({"x": "!"}))])
    };
    for body in bodies(&say, Format::Chat) {
        let body = body.replace('!', r"\\ud83d");
        let reply = reply_to(Format::Chat, move || body.clone().into_response())
            .await
            .unwrap();
        assert_eq!(
            json!(reply.content[0])["opaque"]["data"]["reasoning_content"],
            "😀�"
        );
        assert_eq!(gist(&reply), [r#"f {"x":"�"}"#]);
    }
}

#[tokio::test]
async fn bytes_that_are_no_utf_8_are_replaced() {
    for format in FORMATS {
        for body in bodies(&text("a!é"), format) {
            let bytes: Vec<_> = body
                .bytes()
                .map(|byte| if byte == b'!' { 0xff } else { byte })
                .collect();
            let reply = reply_to(format, move || bytes.clone().into_response())
                .await
                .unwrap();
            assert_eq!(reply.answer().unwrap(), "a�é", "{format:?}");
        }
    }
}

#[tokio::test]
async fn an_error_that_quotes_half_a_pair_keeps_its_class() {
    for status in [
        axum::http::StatusCode::OK,
        axum::http::StatusCode::BAD_REQUEST,
    ] {
        let body = with_halves(r#"{"error": {"code": "insufficient_quota", "message": "cut <"}}"#);
        let error = reply_to(Format::Chat, move || (status, body.clone()).into_response())
            .await
            .unwrap_err();
        assert_eq!(error.kind(), ModelErrorKind::Quota);
        assert_has(error, "cut �");
    }
}
