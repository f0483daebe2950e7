//! What every request passes before its route: where it comes from, who sends it, and its span.

use axum::extract::{MatchedPath, Request, State};
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use tracing::{Instrument, Span};

use super::fault::Fault;
use super::{App, Caller, Server};
use crate::telemetry::{link, spans};

pub(super) async fn guard(State(server): App, route: MatchedPath, mut request: Request, next: Next) -> Response {
    let host = header(request.headers(), "host").or(request.uri().authority().map(|authority| authority.as_str()));
    let host = host.unwrap_or_default().to_owned();
    let caller = match server.admit(request.headers(), &host).await {
        Ok(caller) => caller,
        Err(fault) => return fault.into_response(),
    };
    request.extensions_mut().insert(caller);
    // A host's own span stands for the request, and a console's polling is not worth a trace.
    let is_traced = request.method() == Method::POST && Span::current().is_none();
    let span = if is_traced { spans::request(request.method().as_str(), route.as_str()) } else { Span::none() };
    header(request.headers(), "traceparent").into_iter().for_each(|parent| link::continue_trace(&span, parent));
    let mut response = next.run(request).instrument(span.clone()).await;
    spans::responded(&span, response.status().as_u16());
    response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response.headers_mut().insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

impl Server {
    async fn admit(&self, headers: &HeaderMap, host: &str) -> Result<Caller, Fault> {
        // A browser's own word counts first, since a proxy may have changed the host.
        let is_foreign = match (header(headers, "sec-fetch-site"), header(headers, "origin")) {
            (Some(site), _) => site != "same-origin" && site != "none",
            (None, origin) => {
                origin.is_some_and(|origin| origin.split_once("://").is_none_or(|(_, origin)| origin != host))
            }
        };
        if is_foreign {
            return Err(Fault::forbidden("a page of another origin may not use this server"));
        }
        match &self.authenticator {
            Some(authenticate) => {
                let unknown =
                    || Fault::new(StatusCode::UNAUTHORIZED, "unauthorized", "the credentials are missing or wrong");
                authenticate(headers.clone()).await.ok_or_else(unknown)
            }
            // Any site can give its own name a loopback address, and would then be of the same origin.
            None if !is_loopback(host) => {
                Err(Fault::forbidden("without a token, this server answers only as localhost"))
            }
            None => Ok(Caller::operator("operator")),
        }
    }
}

pub(super) fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    Some(headers.get(name)?.to_str().unwrap_or_default())
}

fn is_loopback(host: &str) -> bool {
    let Ok(authority) = host.parse::<axum::http::uri::Authority>() else { return false };
    let address = authority.host().trim_matches(['[', ']']).parse::<std::net::IpAddr>();
    authority.host().eq_ignore_ascii_case("localhost") || address.is_ok_and(|address| address.is_loopback())
}
