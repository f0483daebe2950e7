//! Finds out who sends a request, and refuses those from origins that are not allowed.

use std::net::{IpAddr, SocketAddr};

use axum::extract::ConnectInfo;
use axum::http::HeaderMap;
use axum::http::request::Parts;
use axum::http::uri::Authority;
use futures::future::BoxFuture;

use super::access::Caller;
use super::error::ApiError;
use super::extract::header;
use super::origin::{self, Origin};

/// The headers by which proxies mark a request.
const FORWARDING_HEADERS: [&str; 6] = [
    "forwarded",
    "via",
    "x-forwarded-for",
    "x-forwarded-host",
    "x-forwarded-proto",
    "x-real-ip",
];

type Authenticator = Box<dyn Fn(HeaderMap) -> BoxFuture<'static, Option<Caller>> + Send + Sync>;

/// How the server authenticates requests.
pub(super) enum Auth {
    /// Every request is refused, for this reason.
    DenyAll(String),
    /// A token's check, or the host's own.
    Credentials(Authenticator),
    /// Whoever is on this machine is an operator.
    LocalOnly,
}

impl Auth {
    pub(super) async fn identify(
        &self,
        request: &Parts,
        origins: &[Origin],
    ) -> Result<Caller, ApiError> {
        if is_cross_origin(request) && !origin::is_allowed(origins, &request.headers) {
            return Err(ApiError::forbidden(
                "a page of another origin may not use this server, unless that origin is allowed",
            ));
        }
        match self {
            Self::DenyAll(reason) => Err(ApiError::unauthorized(format!(
                "this server lets nobody in: {reason}"
            ))),
            Self::Credentials(authenticate) => authenticate(request.headers.clone())
                .await
                .ok_or_else(|| ApiError::unauthorized("the credentials are missing or wrong")),
            Self::LocalOnly if is_local(request) => Ok(Caller::operator("operator")),
            Self::LocalOnly => Err(ApiError::forbidden(
                "without a token, this server answers only as localhost, and through no proxy",
            )),
        }
    }
}

pub(super) fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = header(headers, "authorization")?.trim().split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

fn is_cross_origin(request: &Parts) -> bool {
    // The browser's own verdict comes first, since a proxy may have changed the host.
    if let Some(site) = header(&request.headers, "sec-fetch-site") {
        return site != "same-origin" && site != "none";
    }
    let Some(origin) = header(&request.headers, "origin") else {
        return false;
    };
    origin
        .split_once("://")
        .is_none_or(|(_, origin)| origin != host(request))
}

/// The host's name is checked too, since any site can give its own name a loopback address.
fn is_local(request: &Parts) -> bool {
    let peer = request.extensions.get::<ConnectInfo<SocketAddr>>();
    let is_forwarded = FORWARDING_HEADERS
        .iter()
        .any(|name| request.headers.contains_key(*name));
    is_loopback(host(request))
        && peer.is_none_or(|peer| peer.ip().to_canonical().is_loopback())
        && !is_forwarded
}

pub(super) fn host(request: &Parts) -> &str {
    header(&request.headers, "host")
        .or(request.uri.authority().map(Authority::as_str))
        .unwrap_or_default()
}

fn is_loopback(host: &str) -> bool {
    let Ok(authority) = host.parse::<Authority>() else {
        return false;
    };
    let name = authority.host();
    let address = name.trim_matches(['[', ']']).parse::<IpAddr>();
    name.eq_ignore_ascii_case("localhost") || address.is_ok_and(|address| address.is_loopback())
}
