//! Pages of other origins.

use greenroom::Agent;
use greenroom::server::{Origin, Server};
use greenroom::testing::Scripted;
use reqwest::Method;

use super::{Client, TOKEN};
use crate::support::*;

#[tokio::test]
async fn only_an_allowed_origin_is_let_in_and_it_still_needs_the_token() {
    const PAGE: &str = "http://localhost:5173";
    let runtime = start(&Scripted::new(), [Agent::new("a")]).await;
    let server = || Server::new(runtime.clone()).token(TOKEN);
    let closed = Client::of(server().router()).await;
    let open = Client::of(server().allow_origin(PAGE.parse().unwrap()).router()).await;

    for (client, origin, token, status, is_readable) in [
        (&closed, PAGE, TOKEN, 403, false),
        (&open, PAGE, TOKEN, 200, true),
        (&open, PAGE, "wrong", 401, true),
        (&open, "http://localhost:5174", TOKEN, 403, false),
        (&open, "null", TOKEN, 403, false),
    ] {
        let preflight = client
            .request(Method::OPTIONS, "/ag-ui")
            .header("access-control-request-method", "POST")
            .header("access-control-request-headers", "authorization");
        let request = client.get("/v1/team").bearer_auth(token);
        let mut responses = Vec::new();
        for request in [preflight, request] {
            let request = request
                .header("origin", origin)
                .header("sec-fetch-site", "cross-site");
            responses.push(request.send().await.unwrap());
        }

        assert_eq!(responses[1].status(), status, "{origin}");
        for response in responses {
            let allowed = response.headers().get("access-control-allow-origin");
            assert_eq!(
                allowed.is_some_and(|it| it == origin),
                is_readable,
                "{origin}"
            );
        }
    }
}

#[test]
fn an_origin_is_read_as_browsers_write_it() {
    let parse = |text: &str| text.parse::<Origin>();

    assert_eq!(
        parse(" HTTPS://Пример.рф:443/ "),
        parse("https://xn--e1afmkfd.xn--p1ai")
    );
    assert!(parse("https://xn--e1afmkfd.xn--p1ai").is_ok());
    for wrong in [
        "*",
        "null",
        "localhost:5173",
        "https://*.a.com",
        "https://a.com/app",
        "file:///",
    ] {
        assert_has(parse(wrong).unwrap_err(), "is no origin");
    }
}
