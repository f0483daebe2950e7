//! The console's files and the probes, which anyone may fetch.

use std::sync::Arc;

use axum::Router;
use axum::extract::OriginalUri;
use axum::http::header;
use axum::response::IntoResponse;
use axum::routing::get;

use super::{Server, probes};

/// Nothing runs or loads but these files, and no other page can frame it.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src \
                      'self'; img-src 'self'; base-uri 'self'; form-action 'none'; \
                      frame-ancestors 'none'";
const SCRIPT: &str = "text/javascript; charset=utf-8";

const FILES: [(&str, &str, &str); 7] = [
    (
        "/console/style.css",
        "text/css; charset=utf-8",
        include_str!("style.css"),
    ),
    (
        "/console/icon.svg",
        "image/svg+xml",
        include_str!("icon.svg"),
    ),
    ("/console/main.js", SCRIPT, include_str!("main.js")),
    ("/console/api.js", SCRIPT, include_str!("api.js")),
    ("/console/dom.js", SCRIPT, include_str!("dom.js")),
    ("/console/chat.js", SCRIPT, include_str!("chat.js")),
    ("/console/stage.js", SCRIPT, include_str!("stage.js")),
];

pub(super) fn routes() -> Router<Arc<Server>> {
    let router = Router::new()
        .route("/", get(page))
        .route("/health", get(probes::health))
        .route("/ready", get(probes::ready));
    FILES
        .into_iter()
        .fold(router, |router, (path, kind, text)| {
            router.route(path, get(async move || file(kind, text.into())))
        })
}

/// Its links are relative, so that it works wherever a host or a proxy has mounted it.
async fn page(OriginalUri(uri): OriginalUri) -> impl IntoResponse {
    let last = uri.path().rsplit('/').next().unwrap_or_default();
    let escaped: String = last
        .chars()
        .map(|c| {
            if c.is_ascii_alphanumeric() {
                c.to_string()
            } else {
                format!("&#{};", u32::from(c))
            }
        })
        .collect();
    let base = if last.is_empty() {
        "./".to_owned()
    } else {
        format!("./{escaped}/")
    };
    file(
        "text/html; charset=utf-8",
        include_str!("index.html").replace("{{base}}", &base),
    )
}

fn file(kind: &'static str, text: String) -> impl IntoResponse {
    let headers = [
        (header::CONTENT_TYPE, kind),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-cache"),
    ];
    (headers, text)
}
