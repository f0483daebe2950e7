//! The origins whose pages may use the server.

use std::str::FromStr;
use std::time::Duration;

use axum::http::{HeaderMap, HeaderValue, Method, header};
use reqwest::Url;
use tower_http::cors::{AllowHeaders, CorsLayer};

use crate::Error;
use crate::util::excerpt;

/// The origin of a front end's pages, such as `https://app.example.com`. Parse it from text.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Origin(HeaderValue);

impl FromStr for Origin {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let is_bare = |url: &Url| {
            let origin = url.origin().ascii_serialization();
            url.as_str().strip_suffix('/') == Some(&origin) && !origin.contains('*')
        };
        let url = Url::parse(text.trim()).ok().filter(is_bare);
        let origin = url.and_then(|url| url.origin().ascii_serialization().try_into().ok());
        origin.map(Self).ok_or_else(|| {
            Error::Config(format!(
                "`{}` is no origin; write one such as http://localhost:5173, without a path or a \
                 wildcard",
                excerpt(text, 200).escape_debug()
            ))
        })
    }
}

pub(super) fn is_allowed(origins: &[Origin], headers: &HeaderMap) -> bool {
    let origin = headers.get(header::ORIGIN);
    origins.iter().any(|allowed| Some(&allowed.0) == origin)
}

pub(super) fn cors(origins: &[Origin]) -> CorsLayer {
    CorsLayer::new()
        .allow_origin(Vec::from_iter(origins.iter().map(|it| it.0.clone())))
        .allow_methods([Method::GET, Method::POST, Method::DELETE])
        .allow_headers(AllowHeaders::mirror_request())
        .allow_credentials(true)
        .expose_headers([header::RETRY_AFTER, super::error::SHOULD_RETRY])
        .max_age(Duration::from_mins(10))
}
