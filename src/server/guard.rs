//! What every request passes before its route: where it comes from, who sends it, and its span.

use std::net::SocketAddr;

use axum::extract::{ConnectInfo, MatchedPath, Request, State};
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use tracing::{Instrument, Span};

use super::fault::Fault;
use super::{Admission, App, Caller, Server};
use crate::telemetry::{link, spans};

/// The headers by which proxies mark a request.
const FORWARDING: [&str; 6] = [
    "forwarded",
    "via",
    "x-forwarded-for",
    "x-forwarded-host",
    "x-forwarded-proto",
    "x-real-ip",
];

pub(super) async fn guard(
    State(server): App,
    route: MatchedPath,
    mut request: Request,
    next: Next,
) -> Response {
    let host = header(request.headers(), "host").or(request
        .uri()
        .authority()
        .map(|authority| authority.as_str()));
    let host = host.unwrap_or_default().to_owned();
    let peer = request
        .extensions()
        .get::<ConnectInfo<SocketAddr>>()
        .map(|peer| peer.0);
    let caller = match server.admit(request.headers(), &host, peer).await {
        Ok(caller) => caller,
        Err(fault) => return fault.into_response(),
    };
    request.extensions_mut().insert(caller);
    // A host's own span stands for the request, and a console's polling is not worth a trace.
    let is_traced = request.method() == Method::POST && Span::current().is_none();
    let span = if is_traced {
        spans::request(request.method().as_str(), route.as_str())
    } else {
        Span::none()
    };
    if let Some(traceparent) = header(request.headers(), "traceparent") {
        let states = request
            .headers()
            .get_all("tracestate")
            .iter()
            .filter_map(|value| value.to_str().ok());
        link::continue_trace_with_state(&span, traceparent, &states.collect::<Vec<_>>().join(","));
    }
    let mut response = next.run(request).instrument(span.clone()).await;
    spans::responded(&span, response.status().as_u16());
    response
        .headers_mut()
        .insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response.headers_mut().insert(
        header::X_CONTENT_TYPE_OPTIONS,
        HeaderValue::from_static("nosniff"),
    );
    response
}

impl Server {
    async fn admit(
        &self,
        headers: &HeaderMap,
        host: &str,
        peer: Option<SocketAddr>,
    ) -> Result<Caller, Fault> {
        // A browser's own word counts first, since a proxy may have changed the host.
        let is_foreign = match (header(headers, "sec-fetch-site"), header(headers, "origin")) {
            (Some(site), _) => site != "same-origin" && site != "none",
            (None, origin) => origin.is_some_and(|origin| {
                origin
                    .split_once("://")
                    .is_none_or(|(_, origin)| origin != host)
            }),
        };
        if is_foreign {
            return Err(Fault::forbidden(
                "a page of another origin may not use this server",
            ));
        }
        let unauthorized =
            |message: &str| Fault::new(StatusCode::UNAUTHORIZED, "unauthorized", message);
        match &self.admission {
            Admission::Closed(reason) => Err(unauthorized(&format!(
                "this server lets nobody in: {reason}"
            ))),
            Admission::Authenticated(authenticate) => authenticate(headers.clone())
                .await
                .ok_or_else(|| unauthorized("the credentials are missing or wrong")),
            Admission::Local if is_local(headers, host, peer) => Ok(Caller::operator("operator")),
            Admission::Local => Err(Fault::forbidden(
                "without a token, this server answers only as localhost, and through no proxy",
            )),
        }
    }
}

/// The host's name counts too, since any site can give its own name a loopback address.
fn is_local(headers: &HeaderMap, host: &str, peer: Option<SocketAddr>) -> bool {
    is_loopback(host)
        && peer.is_none_or(|peer| peer.ip().to_canonical().is_loopback())
        && !FORWARDING.iter().any(|name| headers.contains_key(*name))
}

pub(super) fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    Some(headers.get(name)?.to_str().unwrap_or_default())
}

fn is_loopback(host: &str) -> bool {
    let Ok(authority) = host.parse::<axum::http::uri::Authority>() else {
        return false;
    };
    let address = authority
        .host()
        .trim_matches(['[', ']'])
        .parse::<std::net::IpAddr>();
    authority.host().eq_ignore_ascii_case("localhost")
        || address.is_ok_and(|address| address.is_loopback())
}
