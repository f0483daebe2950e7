//! A provider that is down for minutes is waited for, and one that was never there is not.

use std::ops::Range;
use std::time::Duration;

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use futures::future::join_all;
use greenroom::ModelError;
use greenroom::ModelErrorKind as Kind;
use greenroom::model::{Embedder, Fallback, Format, Provider};
use serde_json::json;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::{call, provider};
use crate::server::{Server, dead_address, delta, refuses, says, streams};
use crate::support::assert_has;

/// Makes the paused clock advance in small steps. Otherwise it would jump to a timeout whenever a
/// request is on its way.
fn slow_clock() -> AbortOnDropHandle<()> {
    AbortOnDropHandle::new(tokio::spawn(async {
        loop {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }))
}

/// A server that gives `failure` during these seconds of its life.
async fn down_during(seconds: Range<u64>, failure: fn() -> Response) -> Server {
    let start = Instant::now();
    Server::replying(move |_, _| {
        if seconds.contains(&start.elapsed().as_secs()) {
            failure()
        } else {
            says("Back.")
        }
    })
    .await
}

fn unavailable() -> Response {
    refuses(503, json!({}))
}

fn at(server: &Server) -> Provider {
    provider(Format::Chat, &server.url)
}

async fn answer(model: impl greenroom::Model) -> Result<String, ModelError> {
    Ok(call(model).await?.answer().unwrap())
}

#[tokio::test(start_paused = true)]
async fn an_outage_of_two_minutes_is_waited_out() {
    let _clock = slow_clock();
    let failures: [fn() -> Response; 5] = [
        unavailable,
        || {
            let message = "The server had an error processing your request. Sorry about that! You \
                can retry your request, or contact us through our help center at help.openai.com \
                if you keep seeing this error. (Please include the request ID req_1 in your email.)";
            refuses(
                500,
                json!({"error": {"message": message, "type": "server_error"}}),
            )
        },
        || refuses(500, json!({"error": "internal"})),
        || refuses(429, json!({})),
        || {
            streams(
                "data: {\"error\":{\"type\":\"overloaded_error\"}}\n\n",
                true,
            )
        },
    ];
    for failure in failures {
        let server = down_during(0..120, failure).await;
        assert_eq!(answer(at(&server).model("m")).await.unwrap(), "Back.");
    }
}

#[tokio::test(start_paused = true)]
async fn a_fan_out_waits_in_one_queue_and_all_of_it_gets_through() {
    let _clock = slow_clock();
    let server = down_during(0..120, unavailable).await;
    let provider = at(&server);

    let answers = join_all((0..50).map(|_| answer(provider.model("m")))).await;

    assert!(answers.iter().all(Result::is_ok), "{answers:?}");
    // Each has three quick tries and one that works. All share the tries in between.
    let requests = server.received().len();
    assert!(requests <= 50 * 4 + 30, "{requests}");
}

#[tokio::test(start_paused = true)]
async fn a_longer_outage_fails_the_call_and_then_others_do_not_wait() {
    let _clock = slow_clock();
    let server = down_during(0..400, unavailable).await;
    let model = at(&server).model("m");

    assert_eq!(call(model.clone()).await.unwrap_err().status(), Some(503));
    let before = server.received().len();
    call(model).await.unwrap_err();
    assert_eq!(server.received().len(), before + 1);

    let patient = at(&server).longest_outage(Duration::from_mins(10));
    assert_eq!(answer(patient.model("m")).await.unwrap(), "Back.");
}

#[tokio::test(start_paused = true)]
async fn what_is_no_outage_or_is_limited_by_a_setting_gets_only_its_retries() {
    let _clock = slow_clock();
    type Case = (
        &'static str,
        fn(Provider) -> Provider,
        fn() -> Response,
        usize,
    );
    let cases: [Case; 5] = [
        ("groq", |provider| provider.retries(4), unavailable, 5),
        (
            "groq",
            |it| it.longest_outage(Duration::ZERO),
            unavailable,
            3,
        ),
        (
            "groq",
            |it| it,
            || streams(delta(json!({"content": "a"})), true),
            3,
        ),
        (
            "groq",
            |it| it,
            || refuses(500, json!({"error": "bad grammar"})),
            3,
        ),
        (
            "vllm",
            |it| it,
            || refuses(500, json!({"error": "no memory"})),
            3,
        ),
    ];
    for (profile, setting, failure, requests) in cases {
        let server = down_during(0..120, failure).await;
        let provider = setting(Provider::named_at(profile, &server.url).unwrap());
        call(provider.model("m")).await.unwrap_err();
        assert_eq!(server.received().len(), requests);
    }

    let server = down_during(0..120, unavailable).await;
    at(&server).embeddings("e").embed(&["a"]).await.unwrap_err();
    assert_eq!(server.received().len(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_server_that_refuses_connections_is_waited_for_only_if_it_has_answered_before() {
    let _clock = slow_clock();
    let (url, socket) = dead_address();
    let address = socket.local_addr().unwrap();
    let model = provider(Format::Chat, &url).model("m");
    let closing = || async { ([("connection", "close")], says("Back.")) };
    let routes = axum::Router::new().fallback(closing);
    let serve_after_a_minute = |listen: Box<dyn FnOnce() -> tokio::net::TcpListener + Send>| {
        let routes = routes.clone();
        tokio::spawn(async move {
            tokio::time::sleep(Duration::from_mins(1)).await;
            axum::serve(listen(), routes).await.unwrap();
        })
    };
    socket.set_reuseaddr(true).unwrap();
    let server = serve_after_a_minute(Box::new(|| socket.listen(8).unwrap()));

    let error = call(model.clone()).await.unwrap_err();
    assert_eq!(error.kind(), Kind::Unavailable);
    assert_has(error, "check the address");

    tokio::time::sleep(Duration::from_mins(1)).await;
    call(model.clone()).await.unwrap();
    server.abort();
    server.await.unwrap_err();
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.set_reuseaddr(true).unwrap();
    socket.bind(address).unwrap();
    let _server = serve_after_a_minute(Box::new(|| socket.listen(8).unwrap()));
    assert_eq!(answer(model).await.unwrap(), "Back.");
}

#[tokio::test(start_paused = true)]
async fn a_chain_moves_on_without_waiting_while_a_model_is_left() {
    let _clock = slow_clock();
    let down = down_during(0..120, unavailable).await;
    let up = Server::replying(|_, _| says("Second.")).await;
    let inner = Fallback::new(at(&down).model("a")).or(at(&down).model("b"));

    let chain = Fallback::new(inner).or(at(&up).model("m"));

    assert_eq!(answer(chain).await.unwrap(), "Second.");
    assert_eq!(down.received().len(), 6);

    let come_later = || ([("retry-after", "60")], refuses(429, json!({}))).into_response();
    let limited = down_during(0..50, come_later).await;
    let chain = Fallback::new(at(&limited).model("a")).or(at(&up).model("m"));
    assert_eq!(answer(chain).await.unwrap(), "Second.");
    assert_eq!(limited.received().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_chain_goes_back_to_its_first_model_after_the_cooldown_that_it_was_given() {
    let _clock = slow_clock();
    let first = down_during(0..60, unavailable).await;
    let second = Server::replying(|_, _| says("Second.")).await;
    let chain = Fallback::new(at(&first).model("a"))
        .or(at(&second).model("b"))
        .cooldown(Duration::from_secs(100));

    for (pause, expected) in [(0, "Second."), (70, "Second."), (40, "Back.")] {
        tokio::time::sleep(Duration::from_secs(pause)).await;
        assert_eq!(answer(chain.clone()).await.unwrap(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_chain_whose_models_are_all_down_waits_for_any_of_them_and_not_for_ever() {
    let _clock = slow_clock();
    let chain = |first: &str, second: &str| {
        let model = |url, name| provider(Format::Chat, url).model(name);
        Fallback::new(model(first, "a")).or(model(second, "b"))
    };
    let (dead, _socket) = dead_address();
    let gone = down_during(0..u64::MAX, unavailable).await;
    for other in [&dead, &gone.url] {
        let first = down_during(0..100, unavailable).await;
        assert_eq!(answer(chain(&first.url, other)).await.unwrap(), "Back.");
        let second = down_during(0..100, unavailable).await;
        assert_eq!(answer(chain(other, &second.url)).await.unwrap(), "Back.");
    }

    let error = call(chain(&gone.url, &gone.url)).await.unwrap_err();
    assert!(error.to_string().starts_with("model `a`"), "{error}");
    assert_eq!(error.to_string().matches("; then ").count(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_proxys_page_is_waited_out_only_if_the_server_has_answered_before() {
    let _clock = slow_clock();
    let page = || (StatusCode::BAD_GATEWAY, "<html><title>No such host</title>").into_response();
    let server = down_during(0..120, page).await;
    call(at(&server).model("m")).await.unwrap_err();
    assert_eq!(server.received().len(), 3);

    let server = down_during(30..120, page).await;
    let model = at(&server).model("m");
    call(model.clone()).await.unwrap();
    tokio::time::sleep(Duration::from_secs(30)).await;
    assert_eq!(answer(model).await.unwrap(), "Back.");
}
